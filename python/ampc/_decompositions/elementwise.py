"""Elementwise ops."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ampc._decompositions.table import decomposes


@decomposes("__lshift__ bitwise_left_shift")
def left_shift(x: Any, count: Any) -> Any:
    return x * 2**count


@decomposes("__rshift__ bitwise_right_shift")
def right_shift(x: Any, count: Any) -> Any:
    if not isinstance(x, Tensor):
        return NotImplemented
    # Two halves, as 2 ** 63 does not fit.
    shifted = x.long() // 2 ** (count // 2) // 2 ** (count - count // 2)
    return shifted.to(torch.result_type(x, count))


@decomposes("sign sgn prims::sign")
def sign(x: Tensor) -> Tensor:
    return x.clone() if x.dtype == torch.bool else (x > 0).type_as(x) - (x < 0).type_as(x)


@decomposes("signbit")
def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0


@decomposes("copysign")
def copysign(x: Tensor, y: Any) -> Tensor:
    dtype = torch.result_type(x, y)
    size = x.to(dtype if dtype.is_floating_point else torch.get_default_dtype()).abs()
    return torch.where(signbit(y if isinstance(y, Tensor) else size.new_full((), y)), -size, size)


def _unless_nan(
    x: Tensor, y: Tensor, wins: Callable[..., Tensor], extremum: Callable[..., Tensor]
) -> Tensor:
    if torch.__version__ < "2.16":
        return torch.where(wins(x, y) | y.isnan(), x, y)
    # Since then, the two share the gradient of a tie.
    return torch.where(y.isnan(), x, torch.where(x.isnan(), y, extremum(x, y)))


@decomposes("fmax prims::fmax")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return _unless_nan(x, y, torch.ge, torch.maximum)


@decomposes("fmin prims::fmin")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return _unless_nan(x, y, torch.le, torch.minimum)


@decomposes("round.decimals")
def round_decimals(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@decomposes("angle")
def angle(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x.detach(), (x < 0).to(torch.result_type(x, 1.0)) * math.pi)


@decomposes("rrelu", implicit=True)
def rrelu(x: Tensor, low: float, high: float, is_training: bool, _generator: Any) -> Any:
    return NotImplemented if is_training else F.leaky_relu(x, (low + high) / 2)


@decomposes("hypot")
def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Scaled, so that the squares neither overflow nor vanish."""
    scale = torch.maximum(x.abs(), y.abs()).detach()
    scale = scale.masked_fill(scale == 0, 1)
    length = scale * ((x / scale).square() + (y / scale).square()).sqrt()
    return length.masked_fill(x.isinf() | y.isinf(), math.inf)


@decomposes("erfinv")
def erfinv(x: Tensor) -> Tensor:
    """Newton's method from Winitzki's approximation."""
    dtype, x = torch.result_type(x, 1.0), x.double()
    sign, logarithm = x.sign(), (-x * x).log1p()
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    root = sign * ((middle * middle - logarithm / 0.147).sqrt() - middle).abs().sqrt()
    for _ in range(4):
        tail = sign * (1 - sign * x - (sign * root).erfc())  # It keeps the digits near 1.
        excess = torch.where(x.abs() > 0.5, tail, root.erf() - x)
        root = root - excess * (root * root).exp() * (math.sqrt(math.pi) / 2)
    return torch.where(x.abs() == 1, sign * math.inf, root).to(dtype)


@decomposes("fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: Any, zero_point: Any, low: int, high: int) -> Tensor:
    """The gradient passes straight through wherever the level is in range."""
    scale = scale.detach() if isinstance(scale, Tensor) else torch.full((), scale)
    levels = (x.detach() * (1 / scale)).round() + zero_point
    quantized = (levels.clamp(low, high) - zero_point) * scale
    return with_history(quantized, torch.where((levels >= low) & (levels <= high), x, 0))


def with_history(x: Tensor, history: Tensor) -> Tensor:
    """The value of `x`, whose gradient goes to `history` instead."""
    result = history.clone()
    result.detach().copy_(x.detach())
    return result
