"""`ampc.explain`. docs/explain.md is its manual."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ampc._analysis import Subject
from ampc._report import Report


class _ExplainOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("backward", ctypes.c_bool),
        ("dims", ctypes.c_void_p),
        ("dim_count", ctypes.c_size_t),
    )


def explain(
    model: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Tensor] | None = None,
    **options: Any,
) -> Report:
    """Says which type each op of `model(*inputs, **kwargs)` has and why, and what the casts cost.

    The model is traced, and not run. With `loss`, a function of its result, the report takes in the
    backward. `options` are those of the compiler. `report.save("graph.html")` draws the graph.
    """
    subject = Subject(model, inputs, kwargs, options, loss=loss)
    wishes = _ExplainOptions(ctypes.sizeof(_ExplainOptions), backward=loss is not None)
    return Report("ampc_explain", subject.module.handle, ctypes.byref(wishes))
