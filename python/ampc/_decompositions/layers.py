"""Products, losses, norms and attention."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ampc import _torch
from ampc._builder import is_one
from ampc._decompositions.table import decomposes


@decomposes("einsum", implicit=True)
def einsum(equation: str, operands: Sequence[Tensor], **_: Any) -> Any:
    """A contraction of two operands as one matmul, with the batch dimensions left apart."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if len(operands) != 2 or not arrow or "." in equation:
        return NotImplemented
    left, right = terms.split(",")
    x, y = operands
    summed = [c for c in left if c not in result]
    if len(set(left)) < len(left) or len(set(right)) < len(right) or not summed:
        return NotImplemented
    sizes = dict(zip(left, x.shape, strict=True))
    if set(summed) != set(right) - set(result) or any(
        is_one(sizes[c]) or is_one(y.shape[right.index(c)]) for c in summed
    ):
        return NotImplemented

    def matrices(z: Tensor, labels: str, rows: list[str], columns: list[str]) -> Tensor:
        z = z.permute([labels.index(c) for c in (*batch, *rows, *columns)])
        middle = len(batch) + len(rows)
        inner = math.prod(z.shape[len(batch) : middle]), math.prod(z.shape[middle:])
        return z.reshape(*z.shape[: len(batch)], *inner)

    batch = [c for c in result if c in left and c in right]
    rows = [c for c in result if c not in right]
    columns = [c for c in result if c not in left]
    sizes |= {c: y.shape[right.index(c)] for c in columns}
    product = matrices(x, left, rows, summed) @ matrices(y, right, summed, columns)
    product = product.reshape([*product.shape[:-2], *(sizes[c] for c in (*rows, *columns))])
    return product.permute([[*batch, *rows, *columns].index(c) for c in result])


@decomposes("addbmm")
def addbmm(bias: Tensor, x: Tensor, y: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    """One product, whose depth runs through the batch."""
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes("_addmm_activation")
def addmm_activation(*operands: Tensor, beta: Any, alpha: Any, use_gelu: bool) -> Tensor:
    return (F.gelu if use_gelu else F.relu)(torch.addmm(*operands, beta=beta, alpha=alpha))


@decomposes("bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Any) -> Any:
    mixed = F.linear(y, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (mixed * x[..., None, :]).sum(-1)
    return result if bias is None else result + bias


@decomposes("conv_tbc", implicit=True)
def conv_tbc(x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    y = F.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=padding)
    return y.permute(2, 0, 1)


@decomposes("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    """Later releases' decomposition asserts the range of `x`, for which the IR has no op."""
    losses = (target - 1) * (-x).log1p().clamp(min=-100) - target * x.log().clamp(min=-100)
    losses = losses if weight is None else losses * weight
    return (losses, losses.mean(), losses.sum())[reduction]


@decomposes("batch_norm")
def training_batch_norm(x: Tensor, weight: Any, bias: Any, *args: Any) -> Tensor:
    """Updates the running statistics. Last, so that the norm's kernel supplies the batch's."""
    running_mean, running_variance, _training, momentum, eps, _cudnn = args
    if _torch.known(x.numel() == 0):  # It has no statistics, and changes no running ones.
        return x * (1 if weight is None else weight[0]) + (0 if bias is None else bias[0])
    y = torch.batch_norm(x, weight, bias, None, None, True, momentum, eps, False)
    dims = [0, *range(2, x.ndim)]
    count = math.prod(x.shape[dim] for dim in dims)
    mean = x.mean(dims, True).flatten().detach()
    unbiased = x.var(dims, correction=0, keepdim=True).flatten().detach() * count / (count - 1)
    running_mean.copy_(running_mean * (1 - momentum) + mean * momentum)
    running_variance.copy_(running_variance * (1 - momentum) + unbiased * momentum)
    return y


@decomposes("_native_multi_head_attention", implicit=True)
def multi_head_attention(query: Tensor, key: Tensor, value: Tensor, *args: Any) -> Any:
    """The fast path that nn.MultiheadAttention takes in inference."""
    _, heads, in_weight, in_bias, out_weight, out_bias, mask, need_weights, average, kind = args
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*x).unflatten(-1, (heads, -1)).transpose(1, 2) for x in projections)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:  # Kind 1 is a padding mask.
        scores = scores.masked_fill((mask[:, None, None] if kind == 1 else mask) != 0, -math.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average else weights) if need_weights else None


@decomposes("_transformer_encoder_layer_fwd", implicit=True)
def encoder_layer(x: Tensor, *args: Any) -> Tensor:
    """The fast path of nn.TransformerEncoderLayer. Its sums are in place, in the branch's type."""
    attention, (use_gelu, norm_first, eps), (mask, kind) = args[:6], args[6:9], args[17:]
    norms, up, down = (args[9:11], args[11:13]), args[13:15], args[15:17]

    def attend(y: Tensor) -> Any:
        op = torch.ops.aten._native_multi_head_attention
        return op(y, y, y, *attention, mask, False, True, kind)[0]

    def feed_forward(y: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(y, *up)), *down)

    for branch, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        norm = functools.partial(
            F.layer_norm, normalized_shape=x.shape[-1:], weight=weight, bias=bias, eps=eps
        )
        x = branch(norm(x)).add_(x) if norm_first else norm(branch(x).add_(x))
    return x
