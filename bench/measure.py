"""Measuring one workload: compile, check the results, and only then time them."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo.config
from torch import nn

from bench.accuracy import find_fault
from bench.calls import Step, compiling, make_call
from bench.compile_time import Start, start
from bench.floors import rate_kernels
from bench.memory import peak_bytes, saved_bytes
from bench.results import Outcome, Row
from bench.settings import CONTENDERS, Contender, Settings
from bench.timing import find_hopeless, time_interleaved
from bench.workloads import Workload, regression_loss


def warm_up_compilers(settings: Settings) -> None:
    """Pay for imports and precompiled headers now, and not in the first workload's compile time."""
    model = nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1))
    workload = Workload(model, (torch.ones(8, 8),), regression_loss(8, 8)).to(settings.device)
    for name in {CONTENDERS[x].engine: x for x in reversed(settings.contenders)}.values():
        # A failure will come again, and be reported, with a workload.
        _start(CONTENDERS[name], workload, settings, Outcome())


def measure(
    workload: Workload, settings: Settings, before_timing: Callable[[], None] = lambda: None
) -> Row:
    """Run every contender."""
    torch.compiler.reset()
    workload = workload.to(settings.device)
    row = {name: Outcome() for name in settings.contenders}
    calls, starts = {}, {}
    # Only an engine's first compile is cold, so that is the one under autocast.
    cold = {"ampc", "inductor"}
    for name in sorted(row, key=lambda name: not CONTENDERS[name].autocast):
        contender = CONTENDERS[name]
        if started := _start(contender, workload, settings, row[name]):
            calls[name], starts[name] = started
            if contender.engine in cold and not contender.dynamic:
                row[name].compile_time = starts[name].compile_time
        cold.discard(contender.engine)

    _check(workload, settings, {name: x.outputs for name, x in starts.items()}, row)
    # An inaccurate peer stays in the race, with a mark. A wrong ampc gets no time.
    known = {
        name: x.second_call
        for name, x in starts.items()
        if not (CONTENDERS[name].engine == "ampc" and row[name].fault)
    }
    starts.clear()
    # Peers are held only against each other, so the one that counts is always timed in full.
    peers = {name: x for name, x in known.items() if CONTENDERS[name].engine != "ampc"}
    timings = {name: [known[name]] for name in find_hopeless(peers)}
    calls = {name: calls[name] for name in known}
    racing = {name: call.whole for name, call in calls.items() if name not in timings}

    before_timing()
    with torch._dynamo.config.patch(error_on_recompile=True):
        timings |= time_interleaved(racing, settings.seconds, device_clock(settings.device))
    for name, samples in timings.items():
        outcome = row[name]
        outcome.best, outcome.median = min(samples), statistics.median(samples)
        outcome.samples = len(samples)
    if "ampc" in calls and settings.device == "cpu":
        row["ampc"].kernels = rate_kernels(calls["ampc"], settings)
    for name, call in calls.items():
        # It takes more calls, which a slow emulation in eager PyTorch is not worth.
        is_spared = name == "eager-autocast" and name not in racing
        if settings.trains and not CONTENDERS[name].dynamic and not is_spared:
            row[name].peak_bytes = peak_bytes(call, settings.device)
            row[name].saved_bytes = saved_bytes(call.forward)
    return row


def device_clock(device: str) -> Callable[[], float]:
    def after_the_gpu() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    return after_the_gpu if device == "cuda" else time.perf_counter


def _start(
    contender: Contender, workload: Workload, settings: Settings, outcome: Outcome
) -> tuple[Step, Start] | None:
    """Return the contender's call and how it started, or record that it raised."""
    try:
        call = make_call(contender, workload, settings)
        with compiling(contender, settings):
            # The calls that are timed reuse frozen weights, so the second result is checked too.
            started = start(call)
    except Exception as error:
        outcome.raised = f"{type(error).__name__}: {error}".strip()
        return None
    return call, started


def _check(workload: Workload, settings: Settings, outputs: dict[str, list[Any]], row: Row) -> None:
    def comparable(output: Any) -> Any:
        if not settings.trains:
            return output
        # As one vector: alone, the gradient of a bias before a norm is nothing but rounding error.
        return output[0], torch.cat([x.flatten() for x in output[1] if x is not None])

    exact = comparable(make_call(CONTENDERS["eager-f32"], workload.in_float64(), settings)())
    if "eager-autocast" in outputs:
        eager = comparable(outputs["eager-autocast"][0])
    else:
        eager = comparable(_eager_autocast_output(workload, settings))
    for name, produced in outputs.items():
        same_dtypes = CONTENDERS[name].autocast
        faults = (
            find_fault(comparable(x), eager, exact, same_dtypes=same_dtypes) for x in produced
        )
        row[name].fault = next(filter(None, faults), None)


def _eager_autocast_output(workload: Workload, settings: Settings) -> Any:
    call = make_call(CONTENDERS["eager-autocast"], workload, settings)
    try:
        return call()
    except RuntimeError:
        # oneDNN refuses some 16-bit ops on some CPUs, where ATen's own kernels still work.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return call()
