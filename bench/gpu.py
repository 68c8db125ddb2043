"""The CUDA tests and the benchmark on a GPU machine, within a time limit.

Compiling takes most of the time, so every measurement is prepared at once in a process of its own.
They are then taken one at a time, with the others waiting.
"""

import argparse
import dataclasses
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from bench import report
from bench.machine import describe_machine
from bench.results import Outcome, Results, Row, ampc_failed
from bench.settings import MODES, Settings
from bench.workloads import WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
CONTENDERS = ("eager-autocast", "inductor-autocast", "ampc")
PREPARING_SHARE = 0.7  # Of the time limit.
SPARE_SECONDS = 15


def job_environment() -> dict[str, str]:
    """The bundle does not lie beside NVIDIA's wheels, so its `ampc` command is shown the way."""
    wheels = Path(torch.__file__).parents[1].glob("nvidia/*/lib")
    searched = filter(None, [*map(str, wheels), os.environ.get("LD_LIBRARY_PATH")])
    return {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(searched),
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }


class Job:
    """A process, with the messages that it has sent."""

    def __init__(self, name: str, command: Sequence[str], log: Path, *, talks: bool) -> None:
        self.name, self.log = name, log
        self.message: dict[str, Any] = {}
        self._messages: queue.Queue[dict[str, Any]] = queue.Queue()
        with log.open("w") as file:
            self._process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=ROOT,
                env=job_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if talks else file,
                stderr=file,
                text=True,
                start_new_session=True,  # So that its compilers stop with it.
            )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            self._messages.put(json.loads(line))
        self._messages.put({"status": self._process.wait()})

    def receive(self, deadline: float) -> None:
        """Takes the next message. A process that has nothing more to do is stopped."""
        try:
            self.message = self._messages.get(timeout=max(deadline - time.monotonic(), 0))
        except queue.Empty:
            self.message = {"late": True}
        if "ready" not in self.message:
            self.stop()

    def take_turn(self, deadline: float) -> None:
        with suppress(BrokenPipeError):
            print(file=self._process.stdin, flush=True)
        self.receive(deadline)

    def stop(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    @property
    def trouble(self) -> str | None:
        if "late" in self.message:
            return f"{self.name} ran out of time; see {self.log}"
        return f"{self.name} failed; see {self.log}" if self.message.get("status") else None


def start_tests(shards: int, device: str, out: Path) -> Iterator[Job]:
    # Other files import packages that the machine may lack.
    files = [str(x) for x in sorted(ROOT.glob("test/python/*.py")) if "mark.cuda" in x.read_text()]
    for shard in range(shards):
        command = ["pytest", "-q", "-m", "cuda", f"--shard={shard}/{shards}", *files]
        command += ["--real-gpu"] if device == "cuda" else []
        yield Job(f"tests {shard}", command, out / f"tests-{shard}.log", talks=False)


def start_measurement(name: str, kind: str, settings: Settings, out: Path) -> Job:
    command = ["bench.gpu_job", name, kind, json.dumps(dataclasses.asdict(settings))]
    return Job(f"{name} ({kind})", command, out / f"{name}-{kind}.log", talks=True)


def show_results(jobs: dict[tuple[str, str], Job], settings: Settings) -> bool:
    """Returns whether ampc was right in every one."""
    results = {key: job.message["result"] for key, job in jobs.items() if "result" in job.message}
    is_right = True
    for mode in MODES:
        own = dataclasses.replace(settings, mode=mode)
        rows: dict[str, Row] = {
            name: {who: Outcome(**fields) for who, fields in result.items()}
            for (name, kind), result in results.items()
            if kind == mode
        }
        lines = (report.time_line(name, row) for name, row in rows.items())
        print(*report.times_heading(own), *lines, *report.summary(Results(rows)), sep="\n")
        is_right &= not any(map(ampc_failed, rows.values()))
    for (name, kind), result in results.items():
        if kind == "kernels":
            print(*report.bandwidth_table(name, **result), sep="\n")
    missing = {name: job.message.get("missing") for (name, _), job in jobs.items()}
    for name, package in missing.items():
        if package:
            print(f"\n{name} was skipped: it needs the package {package}")
    return is_right


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads (default: all)")
    add("--dtype", choices=["bf16", "f16"], default=Settings.dtype, help="autocast's type")
    add("--minutes", type=float, default=8, help="the time limit (default: %(default)s)")
    add("--out", type=Path, default=Path("results"), help="the folder for logs and results.json")
    add("--rehearse", action="store_true", help="use the CPU and the simulated GPU instead")
    return parser


def main() -> int:
    start = time.monotonic()
    parser = _parser()
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORKLOADS]:
        parser.error(f"no workload '{unknown[0]}'; there are {', '.join(WORKLOADS)}")
    if not arguments.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    device = "cpu" if arguments.rehearse else "cuda"
    settings = Settings(CONTENDERS, device=device, dtype=arguments.dtype, seconds=0.3)
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    machine = describe_machine(device)
    print(*report.heading(machine, settings), sep="\n", flush=True)

    seconds = arguments.minutes * 60 - SPARE_SECONDS
    with ExitStack() as stack:
        tests = list(start_tests(max(len(os.sched_getaffinity(0)) // 3, 1), device, out))
        jobs = {
            (name, kind): start_measurement(name, kind, settings, out)
            for kind in (*MODES, "kernels")
            for name in arguments.names or WORKLOADS
        }
        everything = [*tests, *jobs.values()]
        for job in everything:
            stack.callback(job.stop)
        for job in everything:
            job.receive(start + seconds * PREPARING_SHARE)
        for job in jobs.values():
            if "ready" in job.message:
                job.take_turn(start + seconds)

    document = {"machine": dataclasses.asdict(machine), **{x.name: x.message for x in everything}}
    (out / "results.json").write_text(json.dumps(document, indent=1))
    is_right = show_results(jobs, settings)
    print()
    for job in tests:
        print(f"{job.name}:", *job.log.read_text().splitlines()[-1:])
    troubles = [job.trouble for job in everything if job.trouble]
    print(*troubles, f"This took {time.monotonic() - start:.0f} s.", sep="\n")
    return 0 if is_right and not troubles else 1


if __name__ == "__main__":
    sys.exit(main())
