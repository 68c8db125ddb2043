"""exits_with.py STATUS COMMAND...: requires that exit status, and prints the command's errors.

No refusal may take 2 GiB. It is measured, because a cap on addresses would stop the sanitizers.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    status = subprocess.call(sys.argv[2:], stderr=sys.stdout)
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >= 2 << 20:
        sys.exit("the command took 2 GiB or more")
    sys.exit(0 if status == int(sys.argv[1]) else f"the exit status is {status}")
