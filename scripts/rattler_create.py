"""Create a conda environment where there is no conda: rattler_create.py SPECIFICATION PREFIX."""

import asyncio
import subprocess
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve


async def create(specification: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(specification.read_text())
    channels = [channel for channel in wanted["channels"] if channel != "nodefaults"]
    host = VirtualPackage.detect()
    from_conda = [entry for entry in wanted["dependencies"] if isinstance(entry, str)]
    (from_pypi,) = [entry for entry in wanted["dependencies"] if isinstance(entry, dict)]
    packages = await solve(channels, from_conda, virtual_packages=host)
    await install(packages, target_prefix=prefix, show_progress=False)
    pip = [str(prefix / "bin/python"), "-I", "-m", "pip", "install"]
    subprocess.run([*pip, *from_pypi["pip"]], check=True)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
