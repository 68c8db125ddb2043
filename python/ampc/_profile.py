"""Times the kernels that torch.compile runs on the CPU, for the benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ampc import _library


@dataclass(frozen=True)
class Step:
    """The totals of one call. In a loop, a step has many launches."""

    name: str
    origin: str
    seconds: float
    launches: int
    bytes: int
    flops: int


@contextmanager
def fastest_steps() -> Iterator[dict[tuple[int, int], Step]]:
    """The best call of each step that this thread runs in the block, by program and position."""
    steps: dict[tuple[int, int], Step] = {}

    def record(program: int, position: int, reported: Any) -> None:
        time, key = reported.contents, (program, position)
        if key not in steps or time.seconds < steps[key].seconds:
            name, origin = time.name.decode(), time.origin.decode(errors="replace")
            steps[key] = Step(name, origin, time.seconds, time.launches, time.bytes, time.flops)

    set_profiler = _library.function("ampc_launch_set_profiler")
    profiler = _library.Profiler(record)
    set_profiler(profiler)
    try:
        yield steps
    finally:
        set_profiler(None)
