"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ampc import _torch
from ampc._builder import Builder, is_one
from ampc._ir import Size, Value
from ampc._rules.table import rule


def _each(values: Sequence[Size], count: int) -> list[int]:
    """One entry for each spatial dimension."""
    return [int(x) for x in values] * (count if len(values) == 1 else 1)


def _batched(shape: Sequence[Size], spatial: int) -> tuple[Size, ...]:
    return (*[1] * (spatial + 2 - len(shape)), *shape)


@rule("conv1d conv2d conv3d")
def conv(b: Builder, out: Tensor, x: Value, weight: Value, bias: Value | None, *args: Any) -> Value:
    stride, padding, dilation, groups = args
    count = weight.rank - 2
    x = b.reshape(x, _batched(x.shape, count))
    dilation = _each(dilation, count)
    if padding == "same":
        totals = [d * (int(size) - 1) for d, size in zip(dilation, weight.shape[2:], strict=True)]
        x = b.pad(x, [0] * count, [total % 2 for total in totals])
        padding = [total // 2 for total in totals]
    result = b.op(
        b.aten if b.aten == f"conv{count}d" else "convolution",
        [x, weight, bias],
        _batched(out.shape, count),
        out.dtype,
        stride=_each(stride, count),
        padding=_each([0] if padding == "valid" else padding, count),
        dilation=dilation,
        groups=int(groups),
    )
    return b.reshape(result, out.shape)


@rule("convolution _convolution")
def convolution(b: Builder, out: Tensor, *args: Any) -> Value:
    x, weight, bias, stride, padding, dilation, transposed, extra, groups = args[:9]
    if transposed:
        return conv_transpose(b, out, x, weight, bias, stride, padding, extra, groups, dilation)
    return conv(b, out, x, weight, bias, stride, padding, dilation, groups)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(b: Builder, out: Tensor, x: Value, weight: Value, *args: Any) -> Value:
    bias, stride, padding, extra, groups, dilation = args
    count = weight.rank - 2
    stride, padding, extra, dilation = (_each(v, count) for v in (stride, padding, extra, dilation))
    x = b.reshape(x, _batched(x.shape, count))
    # With dilation, the output padding can be long enough to hold more windows.
    x = b.pad(x, [0] * count, [e // s for e, s in zip(extra, stride, strict=True)])
    shape = _batched(out.shape, count)
    attributes = {"stride": stride, "padding": padding, "dilation": dilation, "groups": int(groups)}
    result = b.op(
        "convolution_input_gradient", [x, weight, bias], shape, out.dtype, shape=shape, **attributes
    )
    return b.reshape(result, out.shape)


def _pool(b: Builder, name: str, out: Tensor, x: Value, count: int, **given: Any) -> Value:
    given["stride"] = given["stride"] or given["kernel_size"]
    attributes = {k: v if isinstance(v, bool) else _each(v, count) for k, v in given.items()}
    x = b.reshape(x, _batched(x.shape, count))
    return b.reshape(b.op(name, [x], _batched(out.shape, count), x.dtype, **attributes), out.shape)


def _register_pools(count: int) -> None:
    @rule(f"max_pool{count}d")
    def max_pool(b: Builder, out: Tensor, x: Value, *args: Any) -> Value:
        names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
        return _pool(b, "max_pool", out, x, count, **dict(zip(names, args, strict=True)))

    @rule(f"avg_pool{count}d")
    def avg_pool(b: Builder, out: Tensor, x: Value, *args: Any) -> Any:
        names = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")
        if any(args[len(names) :]) or not out.is_floating_point():  # A divisor of the user's.
            return NotImplemented
        return _pool(b, "avg_pool", out, x, count, **dict(zip(names, args, strict=False)))

    @rule(f"adaptive_avg_pool{count}d _adaptive_avg_pool{count}d")
    def adaptive_avg_pool(b: Builder, out: Tensor, x: Value, _: Any) -> Any:
        pairs = list(zip(x.shape[-count:], out.shape[-count:], strict=True))
        if all(is_one(size) for _, size in pairs):
            dims = list(range(x.rank - count, x.rank))
            return b.op("mean", [x], out.shape, x.dtype, dims=dims, keepdim=True)
        if not all(isinstance(n, int) and _torch.known(m > 0) and n % m == 0 for n, m in pairs):
            return NotImplemented
        return avg_pool(b, out, x, [n // m for n, m in pairs], [], [0], False, True)


for _count in (1, 2, 3):
    _register_pools(_count)
