"""Captures a model for the functions of include/ampc/analysis.h."""

import ctypes
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ampc import _capture, _dims, _export, _library
from ampc._library import DLTensor
from ampc._options import Options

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


class Subject:
    """One call of a model as a parsed module, whose arguments are `inputs` and then its weights.

    With `loss`, the function returns `loss(model(...))`. With that or `trains`, it is traced with
    gradients, and the weights that need one are marked.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        inputs: Any,
        kwargs: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        *,
        loss: Callable[[Any], Tensor] | None = None,
        trains: bool = False,
        dynamic_shapes: Any = None,
    ) -> None:
        given = Options.parse(options)
        dtype = given.dtype or _capture.autocast_dtype() or torch.bfloat16
        example = _export.example_of(model, inputs, kwargs or {})
        example = dataclasses.replace(example, loss=loss, trains=trains or loss is not None)
        dims = _dims.parse(dynamic_shapes, example.tree, example.tensors)
        exporter, self.text = _export.with_output_hooks(
            example, lambda: _export.run_once(example, dims, dtype)
        )
        self.settings = given.settings(dtype, {"target": dict(given.given).get("target", "cpu")})
        self.module = _library.Module(self.text, self.settings)
        given.require_matches(self.module)
        self.inputs = example.tensors
        self.weights, self.results = exporter.weights, exporter.results

    def set_weights(self) -> None:
        """Gives the module the weights' values, for an analysis that runs it."""
        self._stored = self.weights.stored()  # The module reads their memory.
        name_at = _library.function("ampc_module_weight_name")
        for index in range(len(self._stored)):
            if (name := name_at(self.module.handle, index)) is not None:
                value = describe([self._stored[name.decode()]])
                _library.call("ampc_module_set_weight", self.module.handle, name, value)
