"""The subcommands of ./dev."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from scripts.build import BUILD, PRODUCT, SIMULATED_PRODUCT, build, using_build, using_simulator
from scripts.check_wheel import check_wheel
from scripts.environment import ensure_environment, prepended
from scripts.fuzz import run_fuzzers
from scripts.gpu_bundle import gpu_bundle
from scripts.lint import run_format, run_lint
from scripts.other_pytorch import test_torch
from scripts.process import ROOT, DevError, become, say
from scripts.suites import run_tests

USAGE = """\
usage: ./dev COMMAND [ARGUMENT...]

  demo                      compile a pretrained model and run it beside PyTorch
  bench [NAME...]           time the workloads against PyTorch; see ./dev bench --help
  test [SUITE... [ARG...]]  run every suite, or some with arguments for their runner:
                            unit, lit, unit-sanitize, lit-sanitize, python
                            --full runs the long sweeps whole, not a sample of them
  fuzz [TARGET...]          run libFuzzer on the readers of files, for --seconds N (default: 600)
  test-torch RELEASE [ARG...]
                            run the front end's tests with PyPI's PyTorch: 2.11, say, or newest
  zoo [NAME...]             check many architectures against eager PyTorch and float64
  ops [NAME...]             check PyTorch's operator database; see ./dev ops --help
  check-wheel [VENV]        build the wheel and use it with PyPI's torch, in a virtual environment
                            that is kept only if it is named
  gpu-bundle [OPTION...]    pack the CUDA tests and the benchmark for a machine with a GPU
  lint [CHECK...]           run every check, or some: clang-format, clang-tidy, ruff, mypy
                            --full lets clang-tidy's analyser follow ten times as many steps
  format                    reformat all C and Python
  run CMD...                run CMD with a fresh ampc on PATH and importable
  sim CMD...                the same, on a simulated GPU
  build [TARGET...]         only build, in build/

The first call creates the environment, under ${XDG_CACHE_HOME:-~/.cache}/ampc.
"""


def _build(prefix: Path, targets: Sequence[str]) -> int:
    build(prefix, BUILD, targets)
    return 0


def _run(prefix: Path, command: Sequence[str]) -> int:
    build(prefix, BUILD, PRODUCT)
    become(command, using_build(prefix, BUILD))


def _simulate(prefix: Path, command: Sequence[str]) -> int:
    build(prefix, BUILD, SIMULATED_PRODUCT)
    become(command, using_simulator(prefix, BUILD))


def _run_module(prefix: Path, module: str, arguments: Sequence[str], *paths: Path) -> int:
    build(prefix, BUILD, PRODUCT)
    variables = prepended(using_build(prefix, BUILD), "PYTHONPATH", [ROOT, *paths])
    # -P keeps the caller's directory, which may have a `bench` of its own, off the import path.
    become(["python", "-P", "-m", module, *arguments], variables)


def _zoo(prefix: Path, arguments: Sequence[str]) -> int:
    return _run_module(prefix, "zoo", arguments, ROOT / "test", ROOT / "test/python")


COMMANDS: dict[str, Callable[[Path, Sequence[str]], int]] = {
    "demo": lambda prefix, arguments: _run_module(prefix, "examples.demo", arguments),
    "bench": lambda prefix, arguments: _run_module(prefix, "bench", arguments),
    "test": run_tests,
    "fuzz": run_fuzzers,
    "test-torch": test_torch,
    "zoo": _zoo,
    "ops": lambda prefix, arguments: _run_module(
        prefix, "operators", arguments, ROOT / "test/python"
    ),
    "check-wheel": check_wheel,
    "gpu-bundle": gpu_bundle,
    "lint": run_lint,
    "format": run_format,
    "run": _run,
    "sim": _simulate,
    "build": _build,
}


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"], ["help"]):
        print(USAGE, end="")
        return 0
    if not arguments or arguments[0] not in COMMANDS or arguments in (["run"], ["sim"]):
        print(USAGE, end="", file=sys.stderr)
        return 2
    try:
        return COMMANDS[arguments[0]](ensure_environment(), arguments[1:])
    except DevError as error:
        say(str(error))
        return error.status
    except OSError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
