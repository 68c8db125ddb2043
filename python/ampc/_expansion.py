"""Traces the decomposition of a call."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from ampc import _decompositions, _result_types, _schema, _torch
from ampc._builder import Builder
from ampc._call import Call, invoke
from ampc._errors import UnsupportedOp
from ampc._memory import View

_NO_KERNEL = "the compiler has no kernel for it"


@dataclass
class Traced:
    """A graph that takes the call's tensors, like `tensors`, and then its symbolic scalars."""

    module: fx.GraphModule
    tensors: list[Tensor]
    is_implicit: bool
    _types: _result_types.ResultTypes | None = None

    def result_types(self, call: Call) -> _result_types.ResultTypes:
        self._types = self._types or _result_types.probe(call)
        return self._types


class Cache:
    """Tracing is slow, and the layers of a model repeat."""

    def __init__(self) -> None:
        self._traced: dict[tuple[Any, ...], Traced] = {}

    def trace(self, b: Builder, call: Call, *, exact: bool) -> Traced:
        """Traces with eager's types and strides if `exact`, else on row-major float32."""
        is_tracked = call.is_tracked(b)

        def describe(x: View) -> object:
            return x.fake.shape, x.fake.dtype, x.fake.stride() if exact else None

        types = [getattr(x, "dtype", None) for x in _torch.leaves(call.out)]
        key = call.target, exact, is_tracked, repr(call.with_views(describe)), *types
        if key not in self._traced:
            self._traced[key] = _trace(call, exact, is_tracked)
        return self._traced[key]


def _trace(call: Call, exact: bool, is_tracked: bool) -> Traced:
    op = call.target
    own, theirs = _decompositions.find(op, is_tracked=is_tracked), _torch.decomposition(op)
    is_implicit = _torch.is_implicit(op)
    if _schema.name(op).startswith(("as_strided", "prims::as_strided")):
        raise UnsupportedOp("it depends on the layout of its operand")
    is_random = torch.Tag.nondeterministic_seeded in op.tags and not is_implicit
    if not (own or theirs) or is_random or _schema.name(op) in _decompositions.RECURRENT:
        raise UnsupportedOp("it draws random numbers" if is_random else _NO_KERNEL)

    def parts(*inputs: Any) -> Any:
        nonlocal is_implicit
        arguments = {name: _plain(name, x) for name, x in call.with_inputs(inputs).items()}
        if own and (result := invoke(op, arguments, own.function)) is not NotImplemented:
            is_implicit = own.is_implicit
            return _torch.leaves(result)
        if theirs and (result := invoke(op, arguments, theirs)) is not NotImplemented:
            return _torch.leaves(result)
        raise UnsupportedOp(_NO_KERNEL)

    tensors = [_stand_in(x.fake, exact) for x in call.views()]
    try:
        with _torch.probing():
            module = _torch.trace(parts, [*tensors, *call.scalars()])
    except UnsupportedOp:
        raise
    except Exception as error:  # The op itself may well take what its decomposition does not.
        raise UnsupportedOp(f"its decomposition fails with {type(error).__name__}") from error
    return Traced(module, tensors, is_implicit)


def _plain(name: str, argument: Any) -> Any:
    """An argument as a decomposition, which is Python, expects it."""
    if isinstance(argument, torch.device):  # So that every target gets the same parts.
        return torch.device("cpu")
    if name == "dtype" and isinstance(argument, int):
        return torch.int64  # A schema's default, which is only ever this.
    return list(argument) if isinstance(argument, list) else argument  # FX's are immutable.


def _stand_in(x: Tensor, exact: bool) -> Tensor:
    if exact:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu")
    # Traced on 16-bit operands, a decomposition would bring casts that look like the author's.
    dtype = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else x.dtype
    return torch.empty(x.shape, dtype=dtype, device="cpu")
