"""Captures a model for the functions of include/ampc/analysis.h."""

import contextlib
import ctypes
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ampc import _capture, _dims, _export, _library
from ampc._callbacks import host_function, passing_on_errors
from ampc._device import Device
from ampc._extern import Extern
from ampc._host import Graphs, Host
from ampc._library import DLTensor, HostRequest
from ampc._options import Options
from ampc._weights import modules_of

_DL_CPU = 1


def describe(tensors: Sequence[Tensor]) -> "ctypes.Array[DLTensor]":
    """An array of views of CPU tensors, which must outlive it."""
    views = (DLTensor * len(tensors))()
    for view, x in zip(views, tensors, strict=True):
        sizes = ctypes.c_int64 * x.ndim
        view.data, view.device_type, view.ndim = x.data_ptr(), _DL_CPU, x.ndim
        view.dtype = _library.DLDataType.of(x.dtype)
        view.shape, view.strides = sizes(*x.shape), sizes(*x.stride())
    return views


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


class Subject:
    """One call of a model as a parsed module, whose arguments are `inputs` and then its weights.

    With `loss`, the function returns `loss(model(...))`. With that or `gradients`, the arguments
    that need one are marked. So are the weights of a model in training mode.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        inputs: Any,
        kwargs: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        *,
        loss: Callable[[Any], Tensor] | None = None,
        gradients: bool = False,
        dynamic_shapes: Any = None,
    ) -> None:
        given = Options.parse(options)
        dtype = given.dtype or _capture.autocast_dtype() or torch.bfloat16
        example = _export.example_of(model, inputs, kwargs or {})
        gradients = gradients or loss is not None
        # Only a trace with gradients may draw for dropout, or update a batch norm's statistics.
        trains = gradients or any(x.training for x in modules_of(example.model))
        example = dataclasses.replace(example, loss=loss, trains=trains, tracks_inputs=gradients)
        dims = _dims.parse(dynamic_shapes, example.tree, example.tensors)
        exporter, text = _export.with_output_hooks(
            example, lambda: _export.run_once(example, dims, dtype)
        )
        settings = given.settings(dtype, {"target": dict(given.given).get("target", "cpu")})
        self.module = _library.Module(text, settings)
        given.require_matches(self.module)
        self.inputs = example.tensors
        self.results = exporter.results
        self._weights = exporter.weights.stored()  # The module reads their memory.
        name_at = _library.function("ampc_module_weight_name")
        for index in range(len(self._weights)):
            if (name := name_at(self.module.handle, index)) is not None:
                value = describe([self._weights[name.decode()]])
                _library.call("ampc_module_set_weight", self.module.handle, name, value)
        self._fallbacks = _Fallbacks(exporter.externs)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Serves the ops that fall back to PyTorch, and passes on what one of them raises."""
        with passing_on_errors() as errors:
            serve = host_function(self._fallbacks.serve, errors)
            _library.function("ampc_analysis_set_host")(self.module.handle, serve)
            yield


class _Fallbacks:
    """Runs externs in whichever types a trial gives them, with the same random numbers in all."""

    def __init__(self, externs: Sequence[Extern]) -> None:
        self._externs = externs
        self._graphs: Graphs = {}
        # A host holds its results. One run may call an extern and its float32 twin.
        self._hosts: list[deque[Host]] = [deque(maxlen=2) for _ in externs]

    def serve(self, request: HostRequest) -> None:
        id = request.id
        is_random = torch.Tag.nondeterministic_seeded in getattr(
            self._externs[id].target, "tags", ()
        )
        host = (_WideHost if is_random else Host)(self._externs, self._graphs, Device())
        self._hosts[id].append(host)
        with torch.random.fork_rng(devices=[], enabled=is_random):
            if is_random:
                torch.default_generator.manual_seed(id)
            host.serve(request)


class _WideHost(Host):
    """From one seed, PyTorch draws other numbers in a 16-bit type than in float32."""

    def _borrow(self, x: DLTensor) -> Tensor:
        return widened(super()._borrow(x))
