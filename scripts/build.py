"""Incremental builds, and the variables under which a build is the ampc that programs find."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from scripts.environment import activated, prepended
from scripts.process import ROOT, locked, run_quietly

BUILD = ROOT / "build"
SANITIZED_BUILD = BUILD / "sanitize"
FUZZ_BUILD = BUILD / "fuzz"
METADATA = BUILD / "site"

PRODUCT = ("ampc", "ampc_tool", "ampc_runtime", "ampc_runtime_static")
SIMULATED_PRODUCT = (*PRODUCT, "simulator")

_LIBRARY_DOUBLES = {
    "AMPC_CUBLASLT_LIBRARY": "libsim_cublasLt.so",
    "AMPC_CUDNN_LIBRARY": "libsim_cudnn.so",
}

# No NDEBUG, so that this build checks the assertions too.
_SANITIZE_FLAGS = ("-DAMPC_SANITIZE=ON", "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 -g1")


def build(prefix: Path, directory: Path, targets: Sequence[str]) -> None:
    """Bring `targets` up to date in BUILD, SANITIZED_BUILD or FUZZ_BUILD."""
    with locked(directory / ".lock") as lock:
        _configure(prefix, directory, lock)
        _ninja(prefix, directory, targets, lock)
        if directory == BUILD:
            _link_library()
            _register_package(prefix, lock)


def configure(prefix: Path, directory: Path) -> None:
    """Bring compile_commands.json up to date, without compiling."""
    with locked(directory / ".lock") as lock:
        _configure(prefix, directory, lock)
        _ninja(prefix, directory, ["build.ninja"], lock)


def using_build(prefix: Path, directory: Path) -> dict[str, str]:
    """Variables that put a build's `ampc` on PATH and make the Python package importable."""
    variables = prepended(_without_simulator(activated(prefix)), "PATH", [directory / "bin"])
    return prepended(variables, "PYTHONPATH", [ROOT / "python", METADATA])


def using_simulator(prefix: Path, directory: Path) -> dict[str, str]:
    """As `using_build`, with that build's simulated GPU in front of any real one."""
    variables = {**using_build(prefix, directory), **library_doubles(directory)}
    return prepended(variables, "LD_LIBRARY_PATH", [directory / "sim"])


def library_doubles(directory: Path) -> dict[str, str]:
    """The variables that have ampc load the simulator's cuBLASLt and cuDNN."""
    return {name: str(directory / "sim" / file) for name, file in _LIBRARY_DOUBLES.items()}


def _without_simulator(variables: dict[str, str]) -> dict[str, str]:
    """Undo what an enclosing `./dev sim` or `./dev test` set, and keep the user's own settings."""
    simulators = {BUILD / "sim", SANITIZED_BUILD / "sim"}
    kept = {
        name: value
        for name, value in variables.items()
        if name not in _LIBRARY_DOUBLES or Path(value).parent not in simulators
    }
    searched = kept.pop("LD_LIBRARY_PATH", "").split(os.pathsep)
    others = os.pathsep.join(path for path in searched if Path(path) not in simulators)
    return {**kept, "LD_LIBRARY_PATH": others} if others else kept


def _fuzz_flags(prefix: Path) -> list[str]:
    """Only Clang has libFuzzer. It must be told what the environment's GCC has built in."""
    sysroot = prefix / "x86_64-conda-linux-gnu/sysroot"
    return [
        "-DAMPC_FUZZ=ON",
        f"-DCMAKE_C_COMPILER={prefix}/bin/clang-21",
        f"-DCMAKE_C_FLAGS=--sysroot={sysroot} -isystem{prefix}/include",
        f"-DCMAKE_EXE_LINKER_FLAGS=-L{prefix}/lib -Wl,-rpath,{prefix}/lib",
    ]


def _configure(prefix: Path, directory: Path, lock: int) -> None:
    """Ninja reruns CMake when it must, but cannot know of a new environment or a moved clone."""
    command = [
        str(prefix / "bin/cmake"),
        "--fresh",
        "-GNinja",
        f"-S{ROOT}",
        f"-B{directory}",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_BUILD_TYPE=RelWithDebInfo",
        "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON",
        "-DAMPC_BUILD_TESTS=ON",
        "-DCMAKE_LINKER_TYPE=MOLD",  # GNU ld is slow to link the static LLVM.
        *(_SANITIZE_FLAGS if directory != BUILD else ()),
        *(_fuzz_flags(prefix) if directory == FUZZ_BUILD else ()),
    ]
    stamp = directory / ".configured"
    if stamp.exists() and stamp.read_text() == str(command):
        return
    stamp.unlink(missing_ok=True)
    run_quietly(command, lock, activated(prefix))
    stamp.write_text(str(command))


def _ninja(prefix: Path, directory: Path, targets: Sequence[str], lock: int) -> None:
    command = [str(prefix / "bin/ninja"), "--quiet", "-C", str(directory), *targets]
    run_quietly(command, lock, activated(prefix))


def _link_library() -> None:
    """The package loads the library from beside itself, as it will in a wheel."""
    link = ROOT / "python/ampc/libampc.so"
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to("../../build/lib/libampc.so")


def _register_package(prefix: Path, lock: int) -> None:
    """Declare the entry point for this clone alone: the environment is shared and stays as is."""
    project, dist_info = ROOT / "pyproject.toml", METADATA / "ampc.dist-info"
    written = dist_info / "entry_points.txt"
    if not written.exists() or written.stat().st_mtime < project.stat().st_mtime:
        script = ROOT / "scripts/write_metadata.py"
        run_quietly([prefix / "bin/python", "-I", script, project, dist_info], lock)
