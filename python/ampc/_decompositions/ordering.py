"""Sorting, searching and running results. They guard on the bits in a dimension's size."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ampc._builder import replaced
from ampc._decompositions.table import decomposes

# ---- Sorting ----


@decomposes("sort.default sort.stable")
def sort(x: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    dim, descending = args or (options["dim"], options["descending"])
    order = x.argsort(dim=dim, descending=descending, stable=True)
    return x.gather(dim, order), order


def _candidates(x: Tensor, k: int, largest: bool) -> Tensor:
    """Fewer positions among which the top `k` lie: the best `k` blocks, and what fills no block."""
    width = math.isqrt(x.shape[-1] // k)
    end = x.shape[-1] // width * width
    blocks = x[..., :end].unflatten(-1, (-1, width))
    if largest or not x.is_floating_point():
        best = blocks.amax(-1) if largest else blocks.amin(-1)
    else:  # NaN is the largest value.
        best = blocks.masked_fill(blocks.isnan(), math.inf).amin(-1)
        best = best.masked_fill(blocks.isnan().all(-1), math.nan)
    chosen = best.argsort(dim=-1, descending=largest, stable=True)[..., :k, None]
    rest = torch.arange(end, x.shape[-1]).expand(*x.shape[:-1], -1)
    return torch.cat([(chosen * width + torch.arange(width)).flatten(-2), rest], -1)


@decomposes("topk")
def topk(x: Tensor, k: int, dim: int, largest: bool, _sorted: bool) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return sort(x, dim, largest)
    rows = x.detach().movedim(dim, -1)
    size = rows.shape[-1]
    if isinstance(size, int) and isinstance(k, int) and 0 < 16 * k < size:
        candidates = _candidates(rows, k, largest)
        order = candidates.gather(-1, sort(rows.gather(-1, candidates), -1, largest)[1][..., :k])
    else:
        order = sort(rows, -1, largest)[1].narrow(-1, 0, k)
    order = order.movedim(-1, dim)
    return x.gather(dim, order), order


# ---- Searching ----


@decomposes("searchsorted")
def searchsorted(table: Tensor, x: Any, *, out_int32: bool, right: bool, **options: Any) -> Tensor:
    """A binary search."""
    is_right = right or options["side"] == "right"
    table = table if options["sorter"] is None else table.gather(-1, options["sorter"])
    size, shape = table.shape[-1], x.shape if isinstance(x, Tensor) else ()
    start, end, reach = torch.zeros(shape, dtype=torch.int64), torch.full(shape, size), 0
    while reach < size:
        middle = ((start + end) // 2).clamp(max=size - 1)
        value = table.take(middle) if table.ndim == 1 else table.gather(-1, middle)
        is_before = value > x if is_right else value >= x
        start = torch.where(is_before, start, (middle + 1).minimum(end))
        end, reach = torch.where(is_before, middle, end), 2 * reach + 1
    return start.int() if out_int32 else start


@decomposes("bucketize.Tensor")
def bucketize(x: Tensor, boundaries: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    before = x[..., None] < boundaries if right else x[..., None] <= boundaries
    return (~before).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


# ---- Running results ----


def _running(
    combine: Callable[..., Sequence[Tensor]], dim: int, *parts: Tensor
) -> Sequence[Tensor]:
    """Each round doubles how far back an element has seen. `combine` takes earlier, then later."""
    size, reach = parts[0].shape[dim] if parts[0].ndim else 1, 1
    while reach < size:
        earlier, later = ([x.narrow(dim, at, size - reach) for x in parts] for at in (0, reach))
        pairs = zip(parts, combine(*earlier, *later), strict=True)
        parts = tuple(torch.cat([x.narrow(dim, 0, reach), rest], dim) for x, rest in pairs)
        reach *= 2
    return parts


@decomposes("cumprod")
def cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None) -> Any:
    if x.ndim and not isinstance(x.shape[dim], int):  # PyTorch's is quadratic, but needs no guard.
        return NotImplemented
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    wide = x.to(dtype).double() if dtype.is_floating_point else x.to(dtype)
    return _running(lambda a, b: [a * b], dim, wide)[0].to(dtype, copy=True)


@decomposes("logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """Carries a peak, and the sum of the terms over its exponential."""

    def combine(peak: Tensor, total: Tensor, later: Tensor, more: Tensor) -> list[Tensor]:
        top = peak.maximum(later)
        weights = (torch.where(y == top, 1, (y - top).exp()) for y in (peak, later))
        return [top, total * next(weights) + more * next(weights)]

    fixed = x.detach()
    peak, total = _running(combine, dim, fixed, torch.where(x.isinf(), 0, x - fixed).exp())
    return peak + total.log()


def _register_running_extreme(name: str, prefers: Callable[[Tensor, Tensor], Tensor]) -> None:
    def combine(earlier: Tensor, at: Tensor, later: Tensor, later_at: Tensor) -> list[Tensor]:
        takes_later = prefers(later, earlier) | later.isnan()
        return [later.where(takes_later, earlier), later_at.where(takes_later, at)]

    @decomposes(name)
    def extreme(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        if x.ndim == 0:
            return x.clone(), torch.zeros_like(x, dtype=torch.int64)
        dim %= x.ndim
        positions = torch.arange(x.shape[dim]).view(replaced([1] * x.ndim, dim, x.shape[dim]))
        positions = _running(combine, dim, x.detach(), positions.expand(x.shape))[1]
        return x.gather(dim, positions), positions


_register_running_extreme("cummax", torch.ge)
_register_running_extreme("cummin", torch.le)
