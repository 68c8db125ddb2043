"""`ampc.tune`. docs/tune.md is its manual."""

import contextlib
import ctypes
import itertools
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

from ampc import _export, _library, _structure
from ampc._analysis import Subject, describe, widened
from ampc._errors import Error
from ampc._library import DLTensor
from ampc._report import Report
from ampc._trace import Example

Metric = Callable[[Any, Any], float | Tensor]

_MAX_BATCHES = 4096
_BAR_CELLS = 30


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("batch", c_size_t),
        ("count", c_size_t),
        ("names", POINTER(c_char_p)),
        ("results", POINTER(DLTensor)),
        ("references", POINTER(DLTensor)),
    )


_MetricFunction = CFUNCTYPE(c_int, c_void_p, POINTER(_Comparison), POINTER(c_double))
_ProgressFunction = CFUNCTYPE(c_int, c_void_p, c_char_p, c_double)


class _Settings(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tolerance", c_double),
        ("gradients", c_bool),
        ("metric", _MetricFunction),
        ("progress", _ProgressFunction),
        ("context", c_void_p),
    )


class Tuning(Report):
    """What `ampc.tune` found."""

    @property
    def options(self) -> dict[str, Any]:
        """The fastest assignment within the budget, as `options` for torch.compile."""
        return dict(self._assignment("chosen")["options"])

    @property
    def lowest_options(self) -> dict[str, Any]:
        """The same for the lowest, which may be slower than float32 on this CPU."""
        return dict(self._assignment("lowest")["options"])

    def save(self, path: str | os.PathLike[str], *, lowest: bool = False) -> None:
        """Writes the fastest assignment, or the lowest, as a policy file."""
        self._assignment("chosen")
        self._write("lowest-policy" if lowest else "policy", path)

    def _assignment(self, key: str) -> Any:
        if (assignment := self.json()[key]) is None:
            raise Error("no assignment is within the budget, so there is no policy")
        return assignment


def tune(
    model: Callable[..., Any],
    batches: Iterable[Any] | Tensor | Mapping[str, Any],
    *,
    tolerance: float = 0.01,
    loss: Callable[[Any], Tensor] | None = None,
    gradients: bool = False,
    metric: Metric | None = None,
    progress: bool = True,
    options: Mapping[str, Any] | None = None,
    **more_options: Any,
) -> Tuning:
    """Finds the fastest types whose error against float32 is at most `tolerance` on each batch.

    A batch is a tensor, a tuple of positional arguments or a dict of keyword arguments. The error
    is relative, or else `metric(result, float32_result)`. Gradients count too with `loss`, which
    turns the model's result into a scalar, or with `gradients` if the model returns one.
    `options`, and any other keywords, are those of torch.compile.
    """
    for name, function in (("loss", loss), ("metric", metric)):
        if function is not None and not callable(function):
            raise TypeError(f"ampc: {name} must be a function, not {function!r}")
    if not 0 <= tolerance < float("inf"):
        raise ValueError(f"ampc: the tolerance must be finite and at least 0, not {tolerance}")
    listed = _list_batches(batches)
    examples = [_export.example_of(model, batch, {}) for batch in listed]
    gradients = gradients or loss is not None
    subject = Subject(
        model,
        listed[0],
        None,
        {**(options or {}), **more_options},
        loss=loss,
        gradients=gradients,
        dynamic_shapes=_varying_sizes(examples),
    )
    tensors = [x.detach().resolve_neg() for example in examples for x in example.tensors]
    callbacks = _Callbacks(_Bar() if progress else None)
    settings = _Settings(ctypes.sizeof(_Settings), tolerance, gradients)
    settings.progress = _ProgressFunction(callbacks.guarded(callbacks.progress))
    if metric is not None:
        compare = _comparing(metric, None if gradients else subject.results)
        settings.metric = _MetricFunction(callbacks.guarded(compare))
    with callbacks.running(), subject.running():
        given = describe(tensors)
        return Tuning("ampc_tune", subject.module.handle, given, len(listed), byref(settings))


# ---- Batches ----


def _list_batches(batches: Any) -> list[Any]:
    if isinstance(batches, Tensor | Mapping):  # Iterating would give rows, or keys.
        return [batches]
    listed = list(itertools.islice(batches, _MAX_BATCHES + 1))
    if not 0 < len(listed) <= _MAX_BATCHES:
        raise ValueError(f"ampc: tuning takes from 1 to {_MAX_BATCHES} batches; a few are enough")
    return listed


def _varying_sizes(examples: Sequence[Example]) -> Any:
    """`dynamic_shapes` for the sizes that differ between batches. Equal ones share a Dim."""
    first = examples[0]
    names = _structure.names(first.tree)
    for number, example in enumerate(examples):
        if json.dumps(example.tree) != json.dumps(first.tree):  # NaN equals itself there.
            raise ValueError(f"ampc: batch {number} differs from batch 0 in more than its tensors")
        for name, x, like in zip(names, example.tensors, first.tensors, strict=True):
            if not x.is_cpu:
                raise ValueError(f"ampc: {name} is on {x.device}; tune the model on the CPU")
            if (x.dtype, x.ndim) != (like.dtype, like.ndim):
                raise ValueError(
                    f"ampc: {name} is {x.dtype} {list(x.shape)} in batch {number}, "
                    f"but {like.dtype} {list(like.shape)} in batch 0"
                )
    dims: dict[tuple[int, ...], Any] = {}

    def spec(tree: _structure.Tree) -> Any:
        if _structure.is_container(tree):
            return {key: spec(child) for key, child in _structure.children(tree)} or None
        if tree[0] != "tensor":
            return None
        columns = zip(*(example.tensors[tree[1]].shape for example in examples), strict=True)
        return [
            dims.setdefault(sizes, torch.export.Dim(f"n{len(dims)}"))
            if len(set(sizes)) > 1
            else None
            for sizes in columns
        ]

    return spec(first.tree)


# ---- Callbacks ----


def _copy_of(view: DLTensor) -> Tensor:
    x = torch.empty(view.shape[: view.ndim], dtype=view.dtype.to_torch(), device="cpu")
    if x.nbytes:
        ctypes.memmove(x.data_ptr(), view.data + view.byte_offset, x.nbytes)
    return widened(x)


def _comparing(metric: Metric, results: _structure.Tree | None) -> Callable[..., None]:
    """The metric is given what the model returns or, without that tree, a dict by name."""

    def compare(pointer: Any, error: Any) -> None:
        comparison = pointer.contents
        names = [x.decode() for x in comparison.names[: comparison.count]]

        def build(views: Any) -> Any:
            tensors = [_copy_of(x) for x in views[: comparison.count]]
            if results is None:
                return dict(zip(names, tensors, strict=True))
            return _structure.builder(results)(tensors)

        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            value = metric(build(comparison.results), build(comparison.references))
        try:
            error[0] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"ampc: the metric must return one number, not {value!r}") from None

    return compare


class _Bar:
    """Progress on standard error: a bar on a terminal, and otherwise a line for each stage."""

    def __init__(self) -> None:
        self._is_on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._stage = ""

    def show(self, stage: str, done: float) -> None:
        if self._is_on_terminal:
            line = f"{done:4.0%} [{'#' * int(done * _BAR_CELLS):{_BAR_CELLS}}] {stage}"
            self._draw(line[: shutil.get_terminal_size().columns - 1])
        elif stage != self._stage and done < 1:
            print(f"ampc.tune: {stage}", file=sys.stderr, flush=True)
        self._stage = stage

    def clear(self) -> None:
        if self._is_on_terminal:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)


class _Callbacks:
    """No exception can pass through C, so one is kept, stops the tuning and is raised after it."""

    def __init__(self, bar: _Bar | None) -> None:
        self._bar = bar
        self._raised: BaseException | None = None

    def progress(self, stage: bytes, done: float) -> None:
        if self._bar:
            self._bar.show(stage.decode(), done)

    def guarded(self, function: Callable[..., None]) -> Callable[..., bool]:
        def call(_context: object, *args: object) -> bool:
            try:
                function(*args)
            except BaseException as error:
                self._raised = error
            return self._raised is not None

        return call

    def _interrupt(self, *_: object) -> None:
        self._raised = KeyboardInterrupt()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # Python would raise Ctrl-C as a callback is entered, where it is printed and lost.
        catches = _library.raises_on_interrupt()
        if catches:
            signal.signal(signal.SIGINT, self._interrupt)
        try:
            yield
        except Error:
            if self._raised is None:
                raise
        finally:
            if catches:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            if self._bar:
                self._bar.clear()
        if self._raised is not None:
            raise self._raised
