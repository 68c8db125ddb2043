"""Elementwise ops and casts."""

import math
from typing import Any

import torch
from torch import Tensor

from ampc import _torch
from ampc._builder import COMPARISONS, Builder, Operand
from ampc._ir import Value
from ampc._rules.table import rule

# The IR has these under the same name, and so does the `prims` namespace that decompositions use.
_SHARED = """abs neg floor ceil trunc sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p erf
erfc sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh mul pow fmod remainder
maximum minimum bitwise_not bitwise_and bitwise_or bitwise_xor"""

_RENAMED = {
    "round.default prims::round": "round",
    "prims::add": "add",
    "prims::sub": "sub",
    "true_divide": "div",
    "max.other": "maximum",
    "min.other": "minimum",
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    **{name: name for name in ("relu", "sigmoid", "silu", "floor_divide")},
    **{f"{name} prims::{name}": name for name in (*_SHARED.split(), *COMPARISONS)},
}


def _apply(b: Builder, out: Tensor, name: str, *operands: Operand) -> Value:
    if not any(isinstance(x, Value) for x in operands):  # The result would be a number.
        operands = (b.full(operands[0], (), out.dtype), *operands[1:])
    return b.map(name, *operands)


for _names, _op in _RENAMED.items():
    rule(_names)(lambda b, out, *operands, _op=_op: _apply(b, out, _op, *operands))


def _is_unit(alpha: Any) -> bool:
    return _torch.known(alpha == 1)


@rule("add")
def add(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Any = 1) -> Any:
    return _apply(b, out, "add", x, y) if _is_unit(alpha) else NotImplemented


@rule("sub")
def sub(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Any = 1) -> Any:
    return _apply(b, out, "sub", x, y) if _is_unit(alpha) else NotImplemented


@rule("rsub")
def rsub(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Any = 1) -> Any:
    return sub(b, out, y, x, alpha)


@rule("div")
def div(b: Builder, out: Tensor, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    name = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}[rounding_mode]
    return _apply(b, out, name, x, y)


@rule("prims::div")
def prims_div(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    return div(b, out, x, y, None if out.is_floating_point() else "trunc")


@rule("square")
def square(b: Builder, out: Tensor, x: Value) -> Value:
    return b.map("pow", x, 2, aten="pow_" if b.aten == "square_" else None)


@rule("gelu")
def gelu(b: Builder, out: Tensor, x: Value, approximate: str) -> Value:
    return b.map("gelu", x, approximate=approximate)


def _limit(b: Builder, name: str, x: Value, limit: Operand, inside: str) -> Value:
    """Where `x` is `inside` the limit, it has the whole gradient. A maximum would share a tie."""
    if limit is None:
        return x
    limited = b.map(name, b.detach(x), limit)
    if not x.is_tracked and not limited.is_tracked:
        return limited
    return b.map("where", b.map(inside, x, limit), x, limited)


@rule("clamp clip")
def clamp(b: Builder, out: Tensor, x: Value, low: Operand = None, high: Operand = None) -> Value:
    if torch.__version__ < "2.16":
        return _limit(b, "minimum", _limit(b, "maximum", x, low, "ge"), high, "le")
    # Since then, a tie with a number has no slope, and one with a tensor is shared.
    for name, limit, inside in (("maximum", low, "gt"), ("minimum", high, "lt")):
        is_tensor = isinstance(limit, Value) and not limit.is_number
        x = b.map(name, x, limit) if is_tensor else _limit(b, name, x, limit, inside)
    return x


rule("clamp_min")(clamp)


@rule("clamp_max")
def clamp_max(b: Builder, out: Tensor, x: Value, high: Operand) -> Value:
    return clamp(b, out, x, None, high)


@rule("hardtanh")
def hardtanh(b: Builder, out: Tensor, x: Value, low: Operand, high: Operand) -> Any:
    if not out.is_floating_point():
        return NotImplemented
    return _limit(b, "minimum", _limit(b, "maximum", x, low, "gt"), high, "lt")


@rule("isnan")
def isnan(b: Builder, out: Tensor, x: Value) -> Value:
    return b.map("ne", x, x)


def _largest_finite(b: Builder, x: Value) -> Value:
    """`finfo(x.dtype).max`, for whichever type autocast gives to `x`."""
    largest, *wider = (
        b.type_as(b.full(torch.finfo(dtype).max, (), torch.float64), x)
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    )
    for limit in wider:
        largest = b.map("where", b.map("lt", limit, math.inf), limit, largest)
    return largest


@rule("nan_to_num")
def nan_to_num(b: Builder, out: Tensor, x: Value, nan: Any, posinf: Any, neginf: Any) -> Any:
    """Compares with the limits, as a value that stays float32 may not have overflowed yet."""
    if not out.is_floating_point():
        return NotImplemented
    high = _largest_finite(b, x)
    low = b.map("neg", high)
    y = b.map("where", b.map("gt", x, high), high if posinf is None else posinf, x)
    y = b.map("where", b.map("lt", x, low), low if neginf is None else neginf, y)
    return b.map("where", b.map("ne", x, x), 0.0 if nan is None else nan, y)


def truth(b: Builder, x: Value) -> Value:
    return x if x.dtype == torch.bool else b.map("ne", x, 0)


for _op in ("not", "and", "or", "xor"):
    rule(f"logical_{_op}")(
        lambda b, out, *xs, _op=_op: b.map(f"bitwise_{_op}", *(truth(b, x) for x in xs))
    )


@rule("where.self where.ScalarSelf where.ScalarOther where.Scalar prims::where")
def where(b: Builder, out: Tensor, condition: Value, x: Operand, y: Operand) -> Value:
    if not isinstance(x, Value) and not isinstance(y, Value):
        x, y = b.full(x, (), out.dtype), b.full(y, (), out.dtype)
    return b.map("where", truth(b, condition), x, y)


@rule("masked_fill")
def masked_fill(b: Builder, out: Tensor, x: Value, mask: Value, fill: Operand) -> Value:
    if isinstance(fill, Value):
        fill = b.type_as(fill, x)
    elif not x.dtype.is_floating_point:
        fill = b.full(fill, (), x.dtype)
    return b.map("where", truth(b, mask), fill, x)


def _cast(b: Builder, x: Value, dtype: torch.dtype | None) -> Value:
    # A decomposition casts to the type that it was traced in, which is not the author's choice.
    return x if dtype is None or (b.is_decomposition and dtype == x.dtype) else b.cast(x, dtype)


@rule("to.dtype to.dtype_layout _to_copy prims::convert_element_type")
def to(b: Builder, out: Tensor, x: Value, dtype: torch.dtype | None, *_: Any, **__: Any) -> Value:
    return _cast(b, x, dtype)


@rule("to.device")
def to_device(b: Builder, out: Tensor, x: Value, _: Any, dtype: torch.dtype, *__: Any) -> Value:
    return _cast(b, x, dtype)


@rule("type_as to.other")
def type_as(b: Builder, out: Tensor, x: Value, other: Value, *_: Any) -> Value:
    return b.type_as(x, other)
