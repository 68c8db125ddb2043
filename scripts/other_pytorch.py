"""`./dev test-torch`: the Python tests, with another release of PyTorch from PyPI."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from scripts.build import BUILD, SIMULATED_PRODUCT, build, using_simulator
from scripts.environment import prepended
from scripts.process import ROOT, DevError, become, locked, run_quietly, say
from scripts.suites import or_whole_suite

# These test the build and the tools round it, which no release of PyTorch changes.
_NOT_THE_FRONT_END = "test_install*", "test_bench.py", "test_dev.py"


def test_torch(prefix: Path, arguments: Sequence[str]) -> int:
    """The arguments after the release go to pytest."""
    if not arguments or not re.fullmatch(r"newest|\d+\.\d+", arguments[0]):
        raise DevError("usage: ./dev test-torch 2.11|newest [PYTEST_ARGUMENT...]", status=2)
    release, *rest = arguments
    build(prefix, BUILD, SIMULATED_PRODUCT)
    venv = _environment_with(prefix, release)
    variables = prepended(using_simulator(prefix, BUILD), "PATH", [venv / "bin"])
    # PyPI's PyTorch would load the system's, which may be too old for the inherited packages.
    variables = prepended(variables, "LD_PRELOAD", [prefix / "lib/libstdc++.so.6"])
    variables.setdefault("OMP_WAIT_POLICY", "passive")
    tests = ROOT / "test/python"
    ignored = [f"--ignore-glob={tests / name}" for name in _NOT_THE_FRONT_END]
    rest = rest or ["--sample", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"]
    become(["python", "-m", "pytest", "-q", *ignored, *or_whole_suite(rest, tests)], variables)


def _environment_with(prefix: Path, release: str) -> Path:
    """A virtual environment that takes what PyTorch does not bring from the one at `prefix`."""
    venv = prefix.with_name(f"{prefix.name}-torch-{release}")
    python, packages = prefix / "bin/python", next(prefix.glob("lib/python3.??/site-packages"))
    inheritance = venv / packages.relative_to(prefix) / "development.pth"
    wanted = "torch" if release == "newest" else f"torch=={release}.*"
    with locked(venv / ".lock", f"waiting for PyTorch {release} to be installed") as lock:
        say(f"bringing {venv} up to date (the first time: about 5 GB)")
        inheritance.unlink(missing_ok=True)  # pip would be content with the torchvision there.
        run_quietly([python, "-I", "-m", "venv", "--without-pip", venv], lock)
        install = ["-I", "-m", "pip", f"--python={venv}", "install", "--no-compile", "--upgrade"]
        run_quietly([python, *install, wanted, "torchvision"], lock)
        inheritance.write_text(f"{packages}\n")
    return venv
