"""Decompositions for calls that need a gradient.

The usual ones give the right values. Differentiated part by part, though, they would share a
gradient between ties where PyTorch does not, or multiply zero by infinity in the branch of a
`where` that is not taken. Each here has its op's signature.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ampc._decompositions import elementwise, layers, reductions
from ampc._decompositions.elementwise import with_history
from ampc._decompositions.table import decomposes

# ---- Activations ----


@decomposes("softplus", tracked=True)
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    is_linear = x * beta > threshold
    return torch.where(is_linear, x, (x * beta).masked_fill(is_linear, 0).exp().log1p() / beta)


@decomposes("elu", tracked=True)
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    negative = (x.masked_fill(x > 0, 0) * input_scale).expm1() * alpha
    return torch.where(x > 0, x, negative) * scale


@decomposes("celu", tracked=True)
def celu(x: Tensor, alpha: float) -> Tensor:
    return elu(x, alpha, 1.0, 1 / alpha)


@decomposes("hardsigmoid", tracked=True)
def hardsigmoid(x: Tensor) -> Tensor:
    return (F.hardtanh(x, -3.0, 3.0) + 3) / 6


@decomposes("hardswish", tracked=True)
def hardswish(x: Tensor) -> Tensor:
    return x * hardsigmoid(x)


@decomposes("sinc", tracked=True)
def sinc(x: Tensor) -> Tensor:
    angle = x.masked_fill(x == 0, 1) * math.pi
    return torch.where(x == 0, 1, angle.sin() / angle)


@decomposes("erfinv", tracked=True)
def erfinv(x: Tensor) -> Tensor:
    root = elementwise.erfinv(x.detach())
    return with_history(root, x * ((root * root).exp() * (math.sqrt(math.pi) / 2)))


@decomposes("logit", tracked=True)
def logit(x: Tensor, eps: float | None) -> Tensor:
    fixed, low = x.detach(), eps or 0.0
    outside, bounded = (math.nan, fixed) if eps is None else (0.0, fixed.clamp(low, 1 - low))
    slope = torch.where((fixed < low) | (fixed > 1 - low), outside, 1 / (fixed * (1 - fixed)))
    return with_history((bounded / (1 - bounded)).log(), x * slope)


@decomposes("xlogy.Tensor", tracked=True)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return x * torch.where((x == 0) & ((y <= 0) | y.isinf()), 1, y).log()


@decomposes("special_xlog1py.default", tracked=True)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return x * torch.where((x == 0) & ((y <= -1) | y.isinf()), 0, y).log1p()


# ---- Reductions ----


def _root(x: Tensor, degree: float) -> Tensor:
    """Like a norm in PyTorch, it has no gradient at 0."""
    safe = x.masked_fill(x == 0, 1)
    return (safe.sqrt() if degree == 2 else safe ** (1 / degree)).masked_fill(x == 0, 0)


@decomposes("linalg_vector_norm", tracked=True)
def vector_norm(x: Tensor, degree: float, dims: Any, keepdim: bool, *, dtype: Any) -> Any:
    if degree <= 0 or degree in (1, math.inf):
        return reductions.vector_norm(x, degree, dims, keepdim, dtype=dtype)
    x = x.to(torch.promote_types(x.dtype, dtype or x.dtype))
    powers = x * x if degree == 2 else _root(x.abs(), 1 / degree)
    return _root(powers.sum(dims, keepdim), degree)


@decomposes("std.correction", tracked=True)
def std(x: Tensor, dim: Any, **options: Any) -> Tensor:
    return std_mean(x, dim, **options)[0]


@decomposes("std_mean.correction", tracked=True)
def std_mean(x: Tensor, dim: Any, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = reductions.var_mean(x, dim, **options)
    return _root(variance, 2), mean


@decomposes("logsumexp", tracked=True)
def logsumexp(x: Tensor, dims: Any, keepdim: bool) -> Any:
    if 0 in x.shape:
        return NotImplemented
    peak = x.detach().amax(dims, True)
    peak = peak.masked_fill(peak.isinf(), 0)
    total = (x - peak).exp().sum(dims, keepdim)
    return total.log() + peak.view(total.shape)


@decomposes("_safe_softmax", tracked=True)
def safe_softmax(x: Tensor, dim: int, dtype: Any) -> Tensor:
    is_blind = (x == -math.inf).all(dim, True)
    return x.masked_fill(is_blind, 0).softmax(dim, dtype).masked_fill(is_blind, 0)


def _register_extreme(name: str) -> None:
    @decomposes(f"{name}.dim", tracked=True)
    def first(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
        position = getattr(x, f"arg{name}")(dim, True)
        extreme = x.gather(dim, position)
        return (extreme, position) if keepdim else (extreme.squeeze(dim), position.squeeze(dim))


_register_extreme("max")
_register_extreme("min")


def _lengths(x: Tensor, p: float) -> Any:
    """Unlike a norm, a distance gives each of the largest differences the whole gradient."""
    if p != math.inf or not x.shape[-1]:
        return reductions.lengths(x, p)
    peak = x.abs().amax(-1, True)
    return with_history(peak.squeeze(-1), x.abs().where(x.abs() == peak, 0).sum(-1))


@decomposes("cdist", tracked=True)
def cdist(x: Tensor, y: Tensor, p: float, _mode: int | None) -> Any:
    return _lengths(reductions.row_differences(x, y), p)


@decomposes("pdist", tracked=True)
def pdist(x: Tensor, p: float) -> Any:
    return _lengths(reductions.pair_differences(x), p)


# ---- Losses ----


@decomposes("binary_cross_entropy", tracked=True)
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    """PyTorch bounds the slope apart from the value, so it is finite at 0 and 1."""
    fixed = x.detach()
    slope = (fixed - target.detach()) / (fixed * (1 - fixed)).clamp(min=1e-12)
    losses = layers.binary_cross_entropy(fixed, target, None, 0) + (x - fixed) * slope
    losses = losses if weight is None else losses * weight
    return (losses, losses.mean(), losses.sum())[reduction]
