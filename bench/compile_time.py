"""A compiler's own time: what a first call takes beyond Dynamo's capture and a later call."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from torch._dynamo import convert_frame
from torch._dynamo.output_graph import OutputGraph


@dataclass
class Stopwatch:
    seconds: float = 0.0


@dataclass(frozen=True)
class Start:
    outputs: list[Any]  # Of the first two calls.
    compile_time: float
    second_call: float


def start(call: Callable[[], Any]) -> Start:
    """Calls twice. Both compilers leave work, such as the backward, until the call needs it."""
    with (
        _time_in(convert_frame, "_compile") as dynamo,
        _time_in(OutputGraph, "call_user_compiler") as backend,
    ):
        began = time.perf_counter()
        first = call()
        between = time.perf_counter()
    again = time.perf_counter()
    second = call()
    second_call = time.perf_counter() - again
    after_backend = between - began - dynamo.seconds - second_call
    return Start([first, second], backend.seconds + max(after_backend, 0.0), second_call)


@contextmanager
def _time_in(owner: object, name: str) -> Iterator[Stopwatch]:
    function, watch = getattr(owner, name), Stopwatch()

    def timed(*args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter() - watch.seconds  # So that a nested call counts once.
        try:
            return function(*args, **kwargs)
        finally:
            watch.seconds = time.perf_counter() - began

    with mock.patch.object(owner, name, timed):
        yield watch
