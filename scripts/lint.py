"""`./dev lint` and `./dev format`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.build import BUILD, configure
from scripts.environment import activated
from scripts.process import ROOT, DevError
from scripts.tally import Tally, summarize

# The analyser follows a tenth as many steps from each function as it would by default.
_SHORT_ANALYSIS = ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=22500")


def _files(*patterns: str) -> list[str]:
    """The files that git tracks or would add."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({name for name in names if (ROOT / name).is_file()})


def _succeeds(prefix: Path, *command: str) -> bool:
    return subprocess.call(command, cwd=ROOT, env=activated(prefix)) == 0


def _clang_format(prefix: Path) -> bool:
    return _succeeds(prefix, "clang-format", "--dry-run", "--Werror", *_files("*.c", "*.h"))


def _clang_tidy(prefix: Path, flags: Sequence[str] = _SHORT_ANALYSIS) -> bool:
    configure(prefix, BUILD)
    command = [
        "clang-tidy",
        "--quiet",
        f"-p={BUILD}",
        # The environment's gcc has these two built in, so compile_commands.json omits them.
        f"--extra-arg=--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot",
        f"--extra-arg=-isystem{prefix}/include",
        f"--extra-arg=-I{ROOT}/include",  # Plugins are not in it at all.
        "--extra-arg=-UNDEBUG",  # Assertions tell the analyser which paths cannot happen.
        *(f"--extra-arg={flag}" for flag in flags),
    ]

    def check(file: str) -> bool:
        result = subprocess.run(
            [*command, file],
            cwd=ROOT,
            env=activated(prefix),
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(check, _files("*.c")))
    return all(verdicts)


def _ruff(prefix: Path) -> bool:
    checked = _succeeds(prefix, "ruff", "check", "--quiet")
    return _succeeds(prefix, "ruff", "format", "--check", "--quiet") and checked


def _mypy(prefix: Path) -> bool:
    return _succeeds(prefix, "mypy", "--no-error-summary")


CHECKS: dict[str, Callable[[Path], bool]] = {
    "clang-format": _clang_format,
    "clang-tidy": _clang_tidy,
    "ruff": _ruff,
    "mypy": _mypy,
}


def run_lint(prefix: Path, arguments: Sequence[str]) -> int:
    """Run the named checks, or all, and return the exit status."""
    names, checks = [x for x in arguments if x != "--full"], dict(CHECKS)
    if "--full" in arguments:
        checks["clang-tidy"] = lambda prefix: _clang_tidy(prefix, ())
    for name in names:
        if name not in CHECKS:
            raise DevError(f"no check '{name}'; there are {', '.join(CHECKS)}", status=2)
    tallies = {}
    for name in names or CHECKS:
        print(f"== {name}", flush=True)
        tallies[name] = Tally(passed=1) if checks[name](prefix) else Tally(failed=1)
    return summarize(tallies)


def run_format(prefix: Path, arguments: Sequence[str]) -> int:
    """Rewrite every C and Python file in the project's style, and return the exit status."""
    if arguments:
        raise DevError("format takes no arguments", status=2)
    verdicts = [
        _succeeds(prefix, "clang-format", "-i", *_files("*.c", "*.h")),
        _succeeds(prefix, "ruff", "check", "--quiet", "--select=I", "--fix"),
        _succeeds(prefix, "ruff", "format", "--quiet"),
    ]
    return 0 if all(verdicts) else 1
