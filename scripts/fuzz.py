"""`./dev fuzz`: runs the targets of test/fuzz under libFuzzer, all at once."""

from __future__ import annotations

import argparse
import re
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.build import FUZZ_BUILD, build
from scripts.environment import activated
from scripts.process import DevError

_PROGRAM = FUZZ_BUILD / "bin/ampc-fuzz"

_VARIABLES = {
    "ASAN_OPTIONS": "quarantine_size_mb=64:malloc_context_size=2",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


def _fuzz(target: str, seconds: int, variables: Mapping[str, str]) -> bool:
    """Run one target, whose corpus is kept for the next time, and print its figures."""
    folder = FUZZ_BUILD / "targets" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [str(_PROGRAM), target, "corpus", f"-max_total_time={seconds}", "-timeout=30"]
    command += ["-rss_limit_mb=2048", "-print_final_stats=1", "-reload=0", "-mutate_depth=2"]
    log = folder / "log"
    with log.open("w") as stream:
        status = subprocess.call(command, cwd=folder, env=variables, stdout=stream, stderr=stream)
    text = log.read_text(errors="replace")

    def last(pattern: str) -> str:
        return f"{int(['0', *re.findall(pattern + ' +([0-9]+)', text)][-1]):,}"

    verdict = f"FAILED, see {log}" if status else f"{last('stat::accepted:')} accepted, clean"
    inputs, edges = last("number_of_executed_units:"), last("cov:")
    print(f"{target}: {inputs} inputs, {edges} edges, {verdict}", flush=True)
    return status == 0


def run_fuzzers(prefix: Path, arguments: Sequence[str]) -> int:
    """Fuzz the named targets, or all, and return the exit status."""
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=600, help="for each (default: 600)")
    options = parser.parse_args(arguments)
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    build(prefix, FUZZ_BUILD, ["ampc-fuzz"])
    variables = {**_VARIABLES, **activated(prefix)}
    known = subprocess.check_output([_PROGRAM, "--list"], env=variables, text=True).split()
    for target in options.targets:
        if target not in known:
            raise DevError(f"no target '{target}'; there are {', '.join(known)}", status=2)
    targets = dict.fromkeys(options.targets or known)
    with ThreadPoolExecutor(len(targets)) as pool:
        verdicts = list(pool.map(lambda target: _fuzz(target, options.seconds, variables), targets))
    return 0 if all(verdicts) else 1
