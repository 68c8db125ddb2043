"""`./dev test`: the test suites, each of which reports in JUnit's format."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from scripts.build import BUILD, SANITIZED_BUILD, SIMULATED_PRODUCT, build, using_simulator
from scripts.process import ROOT, DevError, say
from scripts.tally import Tally, read_tally, summarize

_TEST_VARIABLES = {
    # Idle OpenMP threads spin by default, and would take the cores from the other tests.
    "OMP_WAIT_POLICY": "passive",
    # LLVM's OpenMP leaks a block when it reads an Intel CPU's topology, which no test needs.
    "KMP_TOPOLOGY_METHOD": "flat",
    # A sanitizer exits with status 1 by default, which a test of bad input would take for success.
    "ASAN_OPTIONS": "abort_on_error=1",
    "UBSAN_OPTIONS": "abort_on_error=1:print_stacktrace=1",
}


class Invocation(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    has_groups: bool = False  # The program lists them after --list, and runs one that it is given.


class Suite(NamedTuple):
    directory: Path
    targets: Sequence[str]
    invocation: Callable[[Path, Path, Sequence[str]], Invocation]
    sampling: Sequence[str] = ()  # The arguments that cut its long sweeps to a sample.


def or_whole_suite(arguments: Sequence[str], tests: Path) -> list[str]:
    """Add the suite's directory, unless the arguments already name something in it."""
    paths = [Path(argument.partition("::")[0]).resolve() for argument in arguments]
    named = any(path == tests or tests in path.parents for path in paths)
    return [*arguments] if named else [str(tests), *arguments]


def _unit(directory: Path, reports: Path, arguments: Sequence[str]) -> Invocation:
    return Invocation(
        [str(directory / "bin/ampc-unit-tests"), *arguments],
        {"CMOCKA_MESSAGE_OUTPUT": "STANDARD,XML", "CMOCKA_XML_FILE": str(reports / "%g.xml")},
        has_groups=not arguments,
    )


def _lit(directory: Path, reports: Path, arguments: Sequence[str]) -> Invocation:
    command = ["lit", "--succinct", "--verbose", "--no-progress-bar"]
    command += [f"--param=exec_root={directory / 'lit'}", f"--xunit-xml-output={reports}/lit.xml"]
    return Invocation(command + or_whole_suite(arguments, ROOT / "test/lit"), {})


def _pytest(_directory: Path, reports: Path, arguments: Sequence[str]) -> Invocation:
    command = ["python", "-m", "pytest", "-q", f"--junitxml={reports}/pytest.xml"]
    if not arguments:
        command += ["--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"]
    return Invocation(command + or_whole_suite(arguments, ROOT / "test/python"), {})


SUITES = {
    "unit": Suite(BUILD, ["ampc-unit-tests"], _unit, ["--seeds=120"]),
    "lit": Suite(BUILD, SIMULATED_PRODUCT, _lit),
    "unit-sanitize": Suite(SANITIZED_BUILD, ["ampc-unit-tests"], _unit, ["--seeds=30"]),
    "lit-sanitize": Suite(SANITIZED_BUILD, SIMULATED_PRODUCT, _lit),
    "python": Suite(BUILD, SIMULATED_PRODUCT, _pytest, ["--sample"]),
}


def run_tests(prefix: Path, arguments: Sequence[str]) -> int:
    """Run the suites that `arguments` begin with, or all, and pass them the rest.

    Sweeps are sampled, unless there is `--full` or an argument for the runner.
    """
    rest, names = [x for x in arguments if x != "--full"], []
    while rest and rest[0] in SUITES:
        names.append(rest.pop(0))
    if rest and not names:
        raise DevError(f"name a suite before '{rest[0]}': {', '.join(SUITES)}", status=2)
    # A job in the background inherits an ignored SIGINT, and so would the tests of Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    samples = not rest and "--full" not in arguments
    return summarize({name: _run_suite(prefix, name, rest, samples) for name in names or SUITES})


def _run_suite(prefix: Path, name: str, arguments: Sequence[str], samples: bool) -> Tally:
    print(f"== {name}", flush=True)
    suite = SUITES[name]
    try:
        build(prefix, suite.directory, suite.targets)
    except DevError as error:
        say(str(error))
        return Tally(failed=1)
    with tempfile.TemporaryDirectory(prefix="ampc-reports-") as reports:
        command, extra, has_groups = suite.invocation(suite.directory, Path(reports), arguments)
        command += suite.sampling if samples else ()
        variables = {**_TEST_VARIABLES, **using_simulator(prefix, suite.directory), **extra}
        run = _run_groups if has_groups else subprocess.call
        return read_tally(Path(reports), run(command, env=variables))


def _run_groups(command: list[str], env: Mapping[str, str]) -> int:
    """Give each group a process, the last and slowest first, and show the output of failures."""

    def run(group: str) -> bool:
        start = time.monotonic()
        result = subprocess.run(
            [*command, group],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        output = result.stdout.decode(errors="replace") if result.returncode else ""
        verdict = "FAILED" if result.returncode else "ok"
        print(f"{output}{group}: {verdict} in {time.monotonic() - start:.0f} s", flush=True)
        return result.returncode == 0

    groups = subprocess.check_output([command[0], "--list"], env=env, text=True).split()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(run, reversed(groups)))
    return 0 if all(verdicts) else 1
