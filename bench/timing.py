"""Timing several calls side by side, so that a change in the machine's load hits them all."""

import gc
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]
Clock = Callable[[], float]

MIN_ROUNDS = 3
# A turn has at least two calls, because the first finds the caches full of another's data.
MIN_CALLS_PER_TURN = 2
TURN_SECONDS = 0.05

# A call this far behind the fastest, and this slow, is not worth timing again.
HOPELESS_RATIO = 3
HOPELESS_SECONDS = 1.0


def find_hopeless(times: Mapping[str, float]) -> set[str]:
    limit = max(HOPELESS_RATIO * min(times.values(), default=0.0), HOPELESS_SECONDS)
    return {name for name, seconds in times.items() if seconds > limit}


def time_interleaved(
    calls: Mapping[str, Call], seconds: float, clock: Clock = time.perf_counter
) -> dict[str, list[float]]:
    """Time calls that have run before, for about `seconds` each."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        samples: dict[str, list[float]] = {name: [] for name in calls}
        order = list(calls)
        deadline = clock() + seconds * len(order)
        rounds = 0
        while order and (rounds < MIN_ROUNDS or clock() < deadline):
            for name in order:
                samples[name] += _take_turn(calls[name], clock)
            order.reverse()  # Nobody always follows the same neighbour.
            rounds += 1
        return samples
    finally:
        if collecting:
            gc.enable()


def _take_turn(call: Call, clock: Clock) -> list[float]:
    samples: list[float] = []
    end = clock() + TURN_SECONDS
    while len(samples) < MIN_CALLS_PER_TURN or clock() < end:
        samples.append(_time(call, clock))
    return samples


def _time(call: Call, clock: Clock) -> float:
    start = clock()
    call()
    return clock() - start
