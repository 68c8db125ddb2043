"""Pooling over windows that the IR's own pools do not have."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ampc._builder import replaced
from ampc._decompositions.table import decomposes


def _adaptive_taps(size: int, count: int) -> tuple[Tensor, Tensor]:
    """The positions by (window, offset). A short window repeats its end, where the mask is off."""
    window = torch.arange(count)[:, None]
    start, end = window * size // count, ((window + 1) * size + count - 1) // count
    positions = start + torch.arange((size + 2 * count - 2) // count)
    return positions.minimum(end - 1), positions < end


def _strided_taps(size: int, window: Sequence[int], ceil_mode: bool) -> Tensor:
    """The positions by (window, offset). Those in the padding lie outside the input."""
    kernel, stride, padding, dilation = window
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (count - 1) * stride >= size + padding:
        count -= 1
    return torch.arange(count)[:, None] * stride - padding + torch.arange(kernel) * dilation


def _windows(rank: int, kernel: Any, stride: Any, *others: Any) -> list[tuple[int, ...]]:
    """The kernel size, stride, padding and dilation of each dimension."""
    lists = (list(x) * (rank if len(x) == 1 else 1) for x in (kernel, stride or kernel, *others))
    return list(zip(*lists, strict=True))


# ---- Averages ----


def _window_sums(x: Tensor, dim: int, taps: Tensor, counts: Tensor) -> Tensor:
    windows = x.index_select(dim, taps.flatten()).unflatten(dim, taps.shape)
    counts = counts.view(*taps.shape, *[1] * (x.ndim - dim - 1))
    return torch.where(counts, windows, 0).sum(dim + 1)


def _window_sizes(counts: Tensor, dim: int, rank: int) -> Tensor:
    return counts.sum(1).view(counts.shape[0], *[1] * (rank - dim - 1))


@decomposes("""adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d
_adaptive_avg_pool3d""")
def adaptive_avg_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    for dim, count in enumerate(counts, x.ndim - len(counts)):
        taps, inside = _adaptive_taps(x.shape[dim], count)
        x = _window_sums(x, dim, taps, inside) / _window_sizes(inside, dim, x.ndim)
    return x


def _avg_pool(rank: int, x: Tensor, *args: Any) -> Tensor:
    """For integers, or a divisor of the user's."""
    *sizes, ceil_mode, counts_padding, given_divisor = args
    divisor: Any = 1
    for dim, window in enumerate(_windows(rank, *sizes, [1]), x.ndim - rank):
        size = x.shape[dim]
        taps = _strided_taps(size, window, ceil_mode)
        inside = (taps >= 0) & (taps < size)
        x = _window_sums(x, dim, taps.clamp(0, size - 1), inside)
        counted = taps < size + window[2] if counts_padding else inside
        divisor = divisor * _window_sizes(counted, dim, x.ndim)
    rounding = None if x.is_floating_point() else "trunc"
    return x.div(given_divisor or divisor, rounding_mode=rounding)


# ---- Maxima, with their positions ----


def _peaks(x: Tensor, taps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each of the last dimensions has its positions by (..., window, offset)."""
    rank = len(taps)
    flat: Any = 0
    for dim, along in enumerate(taps):
        windows, offsets = (replaced([1] * rank, dim, size) for size in along.shape[-2:])
        flat = flat * x.shape[dim - rank] + along.reshape(*along.shape[:-2], *windows, *offsets)
    flat = flat.expand(*x.shape[:-rank], *flat.shape[-2 * rank :])
    values = x.flatten(-rank).gather(-1, flat.flatten(-2 * rank)).view(flat.shape)
    inner = list(range(-rank, 0))
    peaks = values.amax(inner, True)
    is_peak = (values == peaks) | values.isnan()
    return peaks.squeeze(inner), flat.where(is_peak, math.prod(x.shape[-rank:])).amin(inner)


def _adaptive_max_pool(_rank: int, x: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    pairs = zip(x.shape[-len(counts) :], counts, strict=True)
    return _peaks(x, [_adaptive_taps(*pair)[0] for pair in pairs])


def _max_pool(rank: int, x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    *sizes, ceil_mode = args
    all_taps = []
    for size, window in zip(x.shape[-rank:], _windows(rank, *sizes), strict=True):
        taps = _strided_taps(size, window, ceil_mode)
        first = torch.where(taps[:, :1] < 0, taps[:, :1] % window[3], taps[:, :1])
        all_taps.append(taps.where((taps >= 0) & (taps < size), first))
    return _peaks(x, all_taps)


def _fractional_max_pool(rank: int, x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    kernels, counts, samples = args
    samples = samples.detach()[: x.shape[0]] if x.ndim == rank + 2 else samples.detach()[0]
    shifts = samples.unsqueeze(-2).unbind(-1)[:: -1 if rank == 2 else 1]  # As PyTorch orders them.
    taps = []
    for size, kernel, count, shift in zip(x.shape[-rank:], kernels, counts, shifts, strict=True):
        window, spacing = torch.arange(count), (size - kernel) / max(count - 1, 1)
        starts = ((window + shift) * spacing).long() - (shift * spacing).long()
        taps.append(
            starts.where(window < count - 1, size - kernel)[..., None] + torch.arange(kernel)
        )
    return _peaks(x, taps)


def _register_max_pool(name: str, rank: int, pool: Callable[..., tuple[Tensor, Tensor]]) -> None:
    decomposes(name)(functools.partial(pool, rank))

    @decomposes(name, tracked=True)
    def to_the_first(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        """A maximum would share the gradient among ties."""
        _, positions = pool(rank, x.detach(), *args)
        peaks = x.flatten(-rank).gather(-1, positions.flatten(-rank))
        return peaks.view(positions.shape), positions


for _rank in (2, 3):
    decomposes(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    _register_max_pool(f"adaptive_max_pool{_rank}d", _rank, _adaptive_max_pool)
    _register_max_pool(f"max_pool{_rank}d_with_indices", _rank, _max_pool)
    _register_max_pool(f"fractional_max_pool{_rank}d", _rank, _fractional_max_pool)
