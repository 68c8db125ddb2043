"""Matrix products, norms and attention."""

import math
from typing import Any

import torch
from torch import Tensor

from ampc import _torch
from ampc._builder import Builder
from ampc._ir import Value
from ampc._rules.random import kept, rescaled
from ampc._rules.table import rule


def _register_product(name: str, ops: str) -> None:
    @rule(ops)
    def lower(b: Builder, out: Tensor, x: Value, y: Value) -> Value:
        return b.op(name, [b.broadcastable(x), b.broadcastable(y)], out.shape, out.dtype)


_register_product("matmul", "matmul mv dot vdot")
_register_product("mm", "mm.default")
_register_product("bmm", "bmm.default")


@rule("linear")
def linear(b: Builder, out: Tensor, x: Value, weight: Value, bias: Value | None) -> Any:
    if weight.rank != 2:
        return NotImplemented
    return b.op("linear", [x, weight, bias], out.shape, out.dtype)


@rule("addmm.default")
def addmm(b: Builder, out: Tensor, bias: Value, x: Value, y: Value, beta: Any, alpha: Any) -> Any:
    if not (_torch.known(beta == 1) and _torch.known(alpha == 1)):
        return NotImplemented
    return b.op("addmm", [b.broadcastable(bias), x, y], out.shape, out.dtype)


def _affine(weight: Value | None, bias: Value | None) -> list[Any]:
    return [1.0 if weight is None and bias is not None else weight, bias]


@rule("layer_norm")
def layer_norm(
    b: Builder, out: Tensor, x: Value, shape: Any, weight: Any, bias: Any, eps: float, _: bool
) -> Value:
    operands = [x, *_affine(weight, bias)]
    return b.op("layer_norm", operands, out.shape, out.dtype, dim=-len(shape), eps=float(eps))


@rule("rms_norm")
def rms_norm(b: Builder, out: Tensor, x: Value, shape: Any, weight: Any, eps: Any) -> Value:
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    return b.op("rms_norm", [x, weight], out.shape, out.dtype, dim=-len(shape), eps=float(eps))


@rule("group_norm")
def group_norm(
    b: Builder, out: Tensor, x: Value, groups: int, weight: Any, bias: Any, eps: float, _: bool
) -> Value:
    operands = [x, *_affine(weight, bias)]
    return b.op("group_norm", operands, out.shape, out.dtype, groups=int(groups), eps=float(eps))


@rule("batch_norm")
def batch_norm(b: Builder, out: Tensor, x: Value, *args: Any) -> Any:
    weight, bias, mean, variance, training, _momentum, eps, _cudnn = args
    if (training and mean is not None) or _torch.known(math.prod(x.shape) == 0):
        return NotImplemented
    name = "batch_norm_training" if training else "batch_norm"
    operands = [x, mean, variance, *_affine(weight, bias)]
    return b.op(name, operands, out.shape, out.dtype, eps=float(eps))


@rule("scaled_dot_product_attention")
def attention(b: Builder, out: Tensor, *args: Any, scale: Any, enable_gqa: bool) -> Any:
    query, key, value, mask, dropout, is_causal = args
    operands = [mask and b.broadcastable(mask)]
    if dropout:
        operands = [operands[0] or True, kept(b, [*out.shape[:-1], key.shape[-2]], dropout)]
    if scale == 0:  # The IR would take that for the default.
        query = b.map("mul", query, 0)
    result = b.op(
        "scaled_dot_product_attention",
        [query, key, value, *operands],
        out.shape,
        out.dtype,
        is_causal=bool(is_causal) or None,
        scale=None if scale is None else float(scale),
    )
    return rescaled(b, result, dropout) if dropout else result
