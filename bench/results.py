"""What the benchmark finds, and the figures that follow from it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from bench.settings import CONTENDERS


class Kernel(TypedDict):
    """All the launches of one of ampc's kernels in a call."""

    origin: str
    launches: int
    seconds: float
    flops: int
    bytes: int
    flop_seconds: float  # Its matmul at the peak.
    copy_seconds: float  # A plain copy of as many bytes.


def floor(kernel: Kernel) -> float:
    return max(kernel["flop_seconds"], kernel["copy_seconds"])


@dataclass
class Outcome:
    """One contender on one workload. Times are in seconds, and None where there is none."""

    best: float | None = None
    median: float | None = None
    samples: int = 0
    compile_time: float | None = None  # Cold, and after Dynamo's capture.
    second_compile_time: float | None = None  # The same in a later process.
    peak_bytes: int | None = None
    saved_bytes: int | None = None  # By the forward, for the backward.
    raised: str | None = None
    fault: str | None = None
    kernels: list[Kernel] = field(default_factory=list)


Row = Mapping[str, Outcome]


@dataclass
class Results:
    """The rows of one mode, by the model's name."""

    workloads: dict[str, Row] = field(default_factory=dict)
    probes: dict[str, Row] = field(default_factory=dict)


def ampc_failed(row: Row) -> bool:
    return any(x.raised or x.fault for name, x in row.items() if CONTENDERS[name].engine == "ampc")


def speedup(row: Row, peers: Sequence[str]) -> float | None:
    """How many times faster ampc is than the fastest of `peers`."""
    times = [best for name in peers if (best := row[name].best) is not None]
    own = row["ampc"].best
    return min(times) / own if times and own is not None else None


def mean_speedup(rows: Mapping[str, Row], peers: Sequence[str]) -> tuple[float | None, int]:
    """The geometric mean of `speedup`, and how many workloads have one."""
    ratios = [ratio for row in rows.values() if (ratio := speedup(row, peers)) is not None]
    return statistics.geometric_mean(ratios) if ratios else None, len(ratios)


def rivals(contenders: Sequence[str]) -> dict[str, list[str]]:
    """What ampc is compared with: each peer, and the fastest of them."""
    peers = [name for name in contenders if CONTENDERS[name].engine != "ampc"]
    if "ampc" not in contenders or not peers:
        return {}
    return {**{name: [name] for name in peers}, "fastest": peers}
