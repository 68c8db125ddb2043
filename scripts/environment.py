"""The conda-forge environment: made once for each environment.yml, and shared by all clones."""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scripts.process import ROOT, DevError, locked, run_quietly, say

SPECIFICATION = ROOT / "environment.yml"


def ensure_environment() -> Path:
    """Return the environment's prefix, creating it first if need be."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "ampc"
    prefix = cache / f"env-{hashlib.sha256(SPECIFICATION.read_bytes()).hexdigest()[:12]}"
    # An environment cannot be renamed into place, so a file written last marks a whole one.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise DevError("ampc needs Linux on x86-64")
    with locked(prefix.with_suffix(".lock"), "waiting for the environment to be created") as lock:
        if not complete.exists():
            say(f"creating the environment in {prefix} (once: 2 GB to download, 7 GB on disk)")
            shutil.rmtree(prefix, ignore_errors=True)
            _create(prefix, lock)
            complete.touch()
    return prefix


def _create(prefix: Path, lock: int) -> None:
    for name in ("micromamba", "mamba", "conda"):
        if tool := shutil.which(name):
            command = [tool, "env", "create", "-p", str(prefix), "-f", str(SPECIFICATION)]
            # Not every version of these accepts --yes here.
            yes = {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"}
            run_quietly(command, lock, {**os.environ, **yes})
            return
    with tempfile.TemporaryDirectory(prefix="ampc-installer-") as venv:
        python = Path(venv, "bin", "python")
        run_quietly([sys.executable, "-I", "-m", "venv", venv], lock)
        run_quietly([python, "-I", "-m", "pip", "install", "py-rattler>=0.20", "pyyaml"], lock)
        run_quietly([python, "-I", ROOT / "scripts/rattler_create.py", SPECIFICATION, prefix], lock)


def activated(prefix: Path) -> dict[str, str]:
    """Our environment variables, with the conda environment's tools in front."""
    variables = {
        **os.environ,
        "CONDA_PREFIX": str(prefix),
        "MKL_INTERFACE_LAYER": "LP64,GNU",  # As the package's activation script sets it.
        "CC": str(prefix / "bin/gcc"),
        "CXX": str(prefix / "bin/g++"),  # Inductor emits scalar code if g++ predates the CPU.
        "PYTHONNOUSERSITE": "1",  # A torch in ~/.local would shadow the environment's.
    }
    variables.pop("PYTHONHOME", None)
    variables.setdefault("PATH", os.defpath)
    return prepended(variables, "PATH", [prefix / "bin", prefix / "libexec/llvm"])


def prepended(variables: dict[str, str], name: str, paths: Sequence[Path]) -> dict[str, str]:
    """Put `paths` first in a search path, without repeats, so that nested calls do not grow it."""
    old = variables[name].split(os.pathsep) if variables.get(name) else []
    return {**variables, name: os.pathsep.join(dict.fromkeys([*map(str, paths), *old]))}
