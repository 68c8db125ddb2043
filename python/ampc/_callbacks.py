"""Python functions that a running program calls. An exception cannot pass through C.

No `try` in a function would do: Ctrl-C during a kernel is raised as the next function is entered,
and ctypes would print it and hand C an undefined result. A generator resumes inside its `try`.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_void_p, py_object
from types import GeneratorType
from typing import Any

import torch
from torch import Tensor

from ampc._errors import Error
from ampc._library import HostRequest

Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]
Answers = Generator[int, Any, None]

_HostFunction = CFUNCTYPE(c_int, POINTER(HostRequest))

# A LendMemory whose context is a `lender`. It leaves out the alignment, as PyTorch's is enough.
lend = CFUNCTYPE(c_void_p, py_object, c_size_t)(GeneratorType.send)


@contextmanager
def passing_on_errors() -> Iterator[list[BaseException]]:
    """Gives callbacks their `errors`, and raises one of those in place of the library's own."""
    errors: list[BaseException] = []
    try:
        yield errors
    except Error:
        if not errors:
            raise
    if errors:
        raise errors.pop()


def lender(
    allocate: Allocate, address: Callable[[Tensor], int], errors: list[BaseException]
) -> Answers:
    """Holds the working memory of one launch. PyTorch reuses it only behind its stream's work."""
    tensors = []

    def answer(size: int) -> int:
        tensors.append(allocate((size,), (1,), torch.uint8))
        return address(tensors[-1])

    return _started(_answers(answer, errors, refusal=0))


def host_function(serve: Callable[[HostRequest], None], errors: list[BaseException]) -> Any:
    def answer(request: Any) -> int:
        serve(request.contents)
        return 0

    return _HostFunction(_started(_answers(answer, errors, refusal=1)).send)


def _answers(answer: Callable[[Any], int], errors: list[BaseException], refusal: int) -> Answers:
    result = refusal
    try:
        while True:
            result = answer((yield result))
    except GeneratorExit:
        return
    except BaseException as error:
        errors.append(error)  # For the caller to raise again.
    while True:
        yield refusal


def _started(answers: Answers) -> Answers:
    next(answers)
    return answers
