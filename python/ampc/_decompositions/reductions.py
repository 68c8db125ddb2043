"""Reductions and distances."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ampc import _torch
from ampc._builder import replaced
from ampc._decompositions.table import decomposes


def _first(x: Tensor, extreme: Tensor, dim: int, keepdim: bool) -> Tensor:
    """The first position along `dim` at which `x` has its extreme. NaN is the most extreme."""
    if x.ndim == 0:
        return torch.zeros_like(x, dtype=torch.int64)
    dim %= x.ndim
    positions = torch.arange(x.shape[dim]).view(replaced([1] * x.ndim, dim, x.shape[dim]))
    return torch.where((x == extreme) | x.isnan(), positions, x.shape[dim]).amin(dim, keepdim)


def _register_extreme(name: str, reduce: Callable[..., Tensor]) -> None:
    @decomposes(f"{name}.dim")
    def with_position(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
        extreme = reduce(x, dim, True)
        return extreme if keepdim else extreme.squeeze(dim), _first(x, extreme, dim, keepdim)

    @decomposes(f"arg{name}")
    def position(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is not None:
            return with_position(x, dim, keepdim)[1]
        return with_position(x.flatten(), 0, False)[1].view([1] * x.ndim if keepdim else [])


_register_extreme("max", torch.amax)
_register_extreme("min", torch.amin)


@decomposes("var_mean.correction")
def var_mean(x: Tensor, dim: Any, *, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    dims = list(dim or range(x.ndim))
    count = math.prod(x.shape[d] for d in dims) if x.ndim else 1
    mean = x.mean(dims, True)
    deviations = x - mean
    squares = (deviations * deviations).sum(dims, keepdim)
    divisor = torch.sym_max(0, count - (1 if correction is None else correction))
    return squares / divisor, mean.view(squares.shape)


@decomposes("var.correction")
def var(x: Tensor, dim: Any, **options: Any) -> Tensor:
    return var_mean(x, dim, **options)[0]


@decomposes("std.correction")
def std(x: Tensor, dim: Any, **options: Any) -> Tensor:
    return var(x, dim, **options).sqrt()


@decomposes("std_mean.correction")
def std_mean(x: Tensor, dim: Any, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = var_mean(x, dim, **options)
    return variance.sqrt(), mean


@decomposes("prims::var")
def primitive_var(x: Tensor, dims: Any, correction: Any, **_: Any) -> Tensor:
    return var(x, dims, correction=correction, keepdim=False)


@decomposes("linalg_vector_norm.default")
def vector_norm(x: Tensor, order: Any = 2, dims: Any = None, *args: Any, dtype: Any = None) -> Any:
    if dims and x.ndim:  # PyTorch 2.11's keeps a dimension of size 1 that is named from the end.
        dims = [dim % x.ndim for dim in dims]
    dtype = dtype and torch.promote_types(x.dtype, dtype)  # `x` may stand in for a 16-bit tensor.
    theirs = _torch.decomposition(torch.ops.aten.linalg_vector_norm.default)
    return theirs and theirs(x, order, dims, *args, dtype=dtype)


def row_differences(x: Tensor, y: Tensor) -> Tensor:
    return x[..., :, None, :] - y[..., None, :, :]


def pair_differences(x: Tensor) -> Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1).unbind()
    return x[first] - x[second]


def lengths(x: Tensor, p: float) -> Any:
    return torch.linalg.vector_norm(x, p, -1) if x.shape[-1] else x.sum(-1)


@decomposes("cdist")
def cdist(x: Tensor, y: Tensor, p: float, _mode: int | None) -> Any:
    return lengths(row_differences(x, y), p)


@decomposes("pdist")
def pdist(x: Tensor, p: float) -> Any:
    return lengths(pair_differences(x), p)
