"""Gathers and scatters that are more than one `index` or `index_put`."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ampc._decompositions.table import decomposes


@decomposes("diagonal_scatter")
def diagonal_scatter(x: Tensor, source: Tensor, *where: int) -> Tensor:
    result = x.clone()
    result.diagonal(*where).copy_(source)
    return result


@decomposes("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    counts = mask.flatten().cumsum(0).view(mask.shape)
    padded = F.pad(source.flatten(), (1, 0))  # Gives the elements before the first a place to read.
    return torch.where(mask, padded[counts], x)


@decomposes("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


def _summed(x: Tensor, add: Callable[..., Tensor], source: Tensor, how: str, keeps: bool) -> Any:
    """`add` scatters with sums. `keeps` is whether an element of `x` is a term of its own."""
    if how not in ("sum", "mean") or x.dtype == torch.bool:
        return NotImplemented
    counts = add(torch.zeros_like(x, dtype=torch.int64), torch.ones_like(source, dtype=torch.int64))
    sums = add(x if keeps else x.masked_fill(counts > 0, 0), source)
    if how == "sum":
        return sums
    rounding = None if x.is_floating_point() else "floor"
    return sums.div((counts + int(keeps)).clamp(min=1), rounding_mode=rounding).to(x.dtype)


@decomposes("scatter_reduce")
def scatter_reduce(x: Tensor, dim: int, index: Tensor, *args: Any, include_self: bool) -> Any:
    source, how = args
    return _summed(x, lambda y, z: y.scatter_add(dim, index, z), source, how, include_self)


@decomposes("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Tensor, *args: Any, include_self: bool) -> Any:
    source, how = args
    return _summed(x, lambda y, z: y.index_add(dim, index, z), source, how, include_self)


@decomposes("embedding_bag")
def embedding_bag(table: Tensor, rows: Tensor, offsets: Tensor, *args: Any) -> Any:
    """Sums and means. The other three results serve only PyTorch's backward."""
    scales_by_frequency, mode, _sparse, weights, has_last_offset, padding = (*args, None)[:6]
    if mode == 2 or scales_by_frequency or rows.ndim != 1 or offsets.shape[0] == 0:
        return NotImplemented
    starts = rows.new_zeros(rows.shape[0] + 1, dtype=torch.int64)
    starts = starts.index_add(0, offsets, torch.ones_like(offsets, dtype=torch.int64))
    bags = starts.cumsum(0)[:-1] - 1
    counts = rows != (-1 if padding is None else padding % table.shape[0])
    terms = F.embedding(rows, table) * (1 if weights is None else weights[:, None])
    sums = table.new_zeros(offsets.shape[0], table.shape[1])
    sums = sums.index_add(0, bags, torch.where(counts[:, None], terms, 0))
    if mode == 1:
        sizes = bags.new_zeros(offsets.shape).index_add(0, bags, counts.long())
        sums = sums / sizes.clamp(min=1)[:, None]
    return sums[:-1] if has_last_offset else sums, None, None, None


@decomposes("histc")
def histc(x: Tensor, bins: int, low: Any, high: Any) -> Any:
    if low >= high:  # PyTorch then takes the data's range, or raises an error.
        return NotImplemented
    x = x.detach().flatten()
    inside = (x >= low) & (x <= high)
    slots = ((x - low) * bins / (high - low)).where(inside, 0).long().clamp(max=bins - 1)
    return slots.new_zeros(bins).index_add(0, slots, inside.long()).to(x.dtype)


@decomposes("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int) -> Tensor:
    if x.ndim == 0 or x.numel() == 0:
        return x.new_full((size, x.ndim), fill_value, dtype=torch.int64)
    is_set = x.flatten() != 0
    slots = torch.where(is_set, is_set.cumsum(0) - 1, size).clamp(max=size)  # The last is spare.
    positions = torch.arange(x.numel(), device=x.device)
    flat = slots.new_full((size + 1,), -1).index_put((slots,), positions)[:size]
    columns = [flat // math.prod(x.shape[d + 1 :]) % x.shape[d] for d in range(x.ndim)]
    return torch.stack(columns, 1).masked_fill(flat[:, None] < 0, fill_value)


def combinations(x: Tensor, r: int, with_replacement: bool) -> Tensor:
    """PyTorch's selects with a mask, as though the size depended on the data."""
    if r == 0:
        return x.new_empty(0)
    grids = torch.meshgrid([torch.arange(x.shape[0], device=x.device)] * r, indexing="ij")
    is_ordered = torch.ones_like(grids[0], dtype=torch.bool)
    for first, second in itertools.pairwise(grids):
        is_ordered = is_ordered & (first <= second if with_replacement else first < second)
    count = math.comb(int(x.shape[0]) + (r - 1 if with_replacement else 0), r)
    return x[nonzero_static(is_ordered, size=count, fill_value=0)]
