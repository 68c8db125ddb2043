"""Interpolation and grid sampling."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ampc import _torch
from ampc._decompositions.table import decomposes


def _step(size: int, count: int, align_corners: bool, scale: float | None) -> Any:
    """The distance in the input between neighbouring results."""
    if align_corners:
        return (size - 1.0) / (count - 1.0) if count > 1 else 0.0
    return 1 / scale if scale else size / count


@decomposes("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def linear(x: Tensor, counts: Any, align_corners: bool, scales: Any) -> Any:
    """Weighs both neighbours, as eager does. PyTorch's subtracts them, which infinity spoils."""
    if not x.is_floating_point():
        return NotImplemented
    sizes = x.shape[2:]
    counts = counts or [
        size * int(scale) if scale == int(scale) else torch.sym_int(size * scale)
        for size, scale in zip(sizes, scales, strict=True)
    ]
    neighbours, weights = [], []
    for dim, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        step = _step(size, count, align_corners, scales and scales[dim])
        at = torch.arange(count).to(x.dtype).view(count, *[1] * (len(sizes) - dim - 1))
        if not _torch.known(size == count):  # Eager then copies, whatever the scale.
            at = at * step if align_corners else ((at + 0.5) * step - 0.5).clamp(min=0)
        low = at.long().clamp(max=size - 1)
        neighbours.append((low, (low + 1).clamp(max=size - 1)))
        weights.append((at - low).clamp(0, 1))
    corners = itertools.product(*neighbours)
    values = [torch.ops.aten._unsafe_index(x, [None, None, *corner]) for corner in corners]
    for weight in reversed(weights):
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [low * (1 - weight) + high * weight for low, high in pairs]
    return values[0]


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel, with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
    return torch.where(distance < 1, near, far).masked_fill(distance >= 2, 0)


def _register_antialiased(name: str, kernel: Callable[[Tensor], Tensor], radius: int) -> None:
    @decomposes(f"{name}.default")
    def resize(x: Tensor, counts: Any, align_corners: bool, *scales: float | None) -> Any:
        if not x.is_floating_point():
            return NotImplemented
        for dim in (-1, -2):
            size, count = x.shape[dim], counts[dim]
            if size == count:
                continue
            step = _step(size, count, align_corners, scales[dim])
            stretch = max(step, 1.0)
            centres = (torch.arange(count, dtype=torch.float64)[:, None] + 0.5) * step
            first = (centres - radius * stretch + 0.5).long().clamp(min=0)
            taps = first + torch.arange(2 * math.ceil(radius * stretch) + 1)
            weights = kernel((taps - centres + 0.5).abs() / stretch).masked_fill(taps >= size, 0)
            total = weights.sum(1, True)
            weights = (weights / total.masked_fill(total == 0, 1)).to(x.dtype)
            windows = x.movedim(dim, -1)[..., taps.clamp(max=size - 1)]
            x = torch.where(weights == 0, 0, windows * weights).sum(-1).movedim(-1, dim)
        return x.clone()


_register_antialiased("_upsample_bilinear2d_aa", _triangle, 1)
_register_antialiased("_upsample_bicubic2d_aa", _cubic, 2)

_NEAREST = 1
_ZEROS, _REFLECTION = 0, 2


def _source_positions(at: Tensor, size: int, padding: int, align_corners: bool) -> Tensor:
    at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
    if padding == _REFLECTION and size > 1:
        edge, span = (0, size - 1) if align_corners else (-0.5, size)
        distance = (at - edge).abs()
        rest = distance.fmod(span)
        at = torch.where((distance / span).floor() % 2 == 0, rest, span - rest) + edge
    if padding == _ZEROS:
        return at
    return torch.where((at > 0) & (at < size - 1), at, at.detach().clamp(0, size - 1))


@decomposes("grid_sampler_3d")
def grid_sampler_3d(x: Tensor, grid: Tensor, mode: int, *args: Any) -> Any:
    choices: list[list[tuple[Tensor, Any]]] = []
    for size, along in zip(x.shape[2:], grid[:, None].unbind(-1)[::-1], strict=True):
        at = _source_positions(along, size, *args)
        low = at.detach().floor()
        linear = [(low, low + 1 - at), (low + 1, at - low)]
        choices.append([(at.detach().round(), 1)] if mode == _NEAREST else linear)
    batch = torch.arange(x.shape[0]).view(-1, 1, 1, 1, 1)
    channel = torch.arange(x.shape[1]).view(-1, 1, 1, 1)
    total: Any = 0
    for corner in itertools.product(*choices):
        places, weights = zip(*corner, strict=True)
        pairs = zip(places, x.shape[2:], strict=True)
        inside = functools.reduce(torch.logical_and, [(at >= 0) & (at < n) for at, n in pairs])
        values = x[(batch, channel, *(at.where(inside, 0).long() for at in places))]
        total = total + torch.where(inside, values * math.prod(weights), 0)
    return total


@decomposes("_grid_sampler_2d_cpu_fallback")
def grid_sampler_2d(*args: Any) -> Tensor:
    return torch.grid_sampler_2d(*args)
