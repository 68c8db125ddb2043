"""Rates ampc's kernels against this CPU: their matmuls at its peak, their bytes as a plain copy."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable

import torch
from torch import nn

from ampc import _profile
from bench.calls import make_call
from bench.compile_time import start
from bench.results import Kernel
from bench.settings import CONTENDERS, Settings
from bench.timing import Call, find_hopeless, time_interleaved
from bench.workloads import Workload

PEAK_ROWS, PEAK_INNER, PEAK_COLUMNS = 384, 1024, 1536  # Whole tiles on every instruction set.
PEAK_SECONDS = 0.15
PROFILED_CALLS = 5
COPIES = 8
SMALLEST_COPY = 2**19  # Below this, the call would be timed and not the copy.
COPY_SIZES_PER_DOUBLING = 4


def peak_flops(dtype: str, isa: str) -> float:
    """The best rate of anyone's large matmul, per second."""
    settings = Settings(dtype=dtype, isa=isa)
    layer = nn.Linear(PEAK_INNER, PEAK_COLUMNS, bias=False)
    workload = Workload(layer, (torch.randn(PEAK_ROWS, PEAK_INNER),), torch.sum)
    names = "eager-f32", "eager-autocast", "ampc"
    calls = {name: make_call(CONTENDERS[name], workload, settings) for name in names}
    hopeless = find_hopeless({name: start(call).second_call for name, call in calls.items()})
    racing = {name: call for name, call in calls.items() if name not in hopeless}
    with _profile.fastest_steps() as steps:
        samples = time_interleaved(racing, PEAK_SECONDS)
    # ampc's kernel is timed alone, as those that it is a floor for are.
    best = min(*map(min, samples.values()), *(x.seconds for x in steps.values() if x.flops))
    return 2 * PEAK_ROWS * PEAK_INNER * PEAK_COLUMNS / best


def _copy_bandwidth(moved: int) -> float:
    """Of a copy that reads and writes this many bytes in all, which decides what caches hold."""
    source = torch.ones(moved // 8)
    target = torch.zeros_like(source)
    best = math.inf
    for _ in range(COPIES):
        began = time.perf_counter()
        target.copy_(source)
        best = min(best, time.perf_counter() - began)
    return moved / best


def _copy_seconds(step: _profile.Step, bandwidth: Callable[[int], float]) -> float:
    doublings = math.log2(max(step.bytes / step.launches, SMALLEST_COPY))
    nearest = round(doublings * COPY_SIZES_PER_DOUBLING) / COPY_SIZES_PER_DOUBLING
    return step.bytes / bandwidth(round(2**nearest))


def rate_kernels(call: Call, settings: Settings) -> list[Kernel]:
    """Those that `call` launches on the CPU. Steps that share their code count as one."""
    with _profile.fastest_steps() as steps:
        for _ in range(PROFILED_CALLS):
            call()
    merged: dict[tuple[int, str], _profile.Step] = {}
    for (program, _), step in steps.items():
        known = merged.get((program, step.name))
        merged[program, step.name] = _sum(known, step) if known else step

    # Both are measured anew for each workload, as a shared machine's speed drifts.
    bandwidth = functools.cache(_copy_bandwidth)
    peak = functools.cache(functools.partial(peak_flops, settings.dtype, settings.isa))
    return [
        Kernel(
            origin=f"{step.name}: {step.origin}",
            launches=step.launches,
            seconds=step.seconds,
            flops=step.flops,
            bytes=step.bytes,
            flop_seconds=step.flops and step.flops / peak(),
            copy_seconds=_copy_seconds(step, bandwidth),
        )
        for step in merged.values()
    ]


def _sum(a: _profile.Step, b: _profile.Step) -> _profile.Step:
    totals = {x: getattr(a, x) + getattr(b, x) for x in ("seconds", "launches", "bytes", "flops")}
    return dataclasses.replace(a, **totals)
