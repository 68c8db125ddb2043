"""Dropout and other random ops, from the IR's counter-based generator."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ampc._builder import Builder, Operand
from ampc._errors import UnsupportedOp
from ampc._ir import Size, Value
from ampc._rules.table import rule


def kept(b: Builder, shape: Sequence[Size], p: float) -> Value:
    return b.map("ge", b.random(shape), float(p))


def rescaled(b: Builder, x: Value, p: float) -> Value:
    return b.map("mul", x, 1 / (1 - p) if p < 1 else 0.0)


def dropped(b: Builder, x: Value, p: float, shape: Sequence[Size] | None = None) -> Value:
    """`shape` is that of the mask. As in eager, a NaN that is dropped stays a NaN."""
    if p == 0:
        return x
    return rescaled(b, b.map("mul", x, kept(b, x.shape if shape is None else shape, p)), p)


@rule("dropout")
def dropout(b: Builder, out: Tensor, x: Value, p: float, train: bool) -> Value:
    return dropped(b, x, p) if train else x


@rule("feature_dropout")
def feature_dropout(b: Builder, out: Tensor, x: Value, p: float, train: bool) -> Value:
    return dropped(b, x, p, [*x.shape[:2], *[1] * (x.rank - 2)]) if train else x


@rule("native_dropout")
def native_dropout(b: Builder, out: Any, x: Value, p: float, train: bool | None) -> list[Value]:
    p = 0.0 if train is False else p
    mask = kept(b, x.shape, p)
    return [rescaled(b, b.map("mul", x, mask), p), mask]


def _draw(b: Builder, out: Tensor, generator: object) -> Value:
    if generator is not None:
        raise UnsupportedOp("it draws random numbers from a generator of its own")
    return b.random(out.shape)


def _typed(b: Builder, out: Tensor, x: Value, like: object, options: dict[str, Any]) -> Value:
    if isinstance(like, Value) and options.get("dtype") is None:
        return b.type_as(x, like)
    return b.cast(x, out.dtype)


@rule("bernoulli")
def bernoulli(b: Builder, out: Tensor, x: Value, p: Operand = None, *, generator: object) -> Value:
    return b.type_as(b.map("lt", _draw(b, out, generator), x if p is None else p), x)


def _real(b: Builder, out: Tensor, options: dict[str, Any]) -> Value:
    if out.dtype == torch.float64:
        raise UnsupportedOp("it draws random numbers of more than 24 bits")
    return _draw(b, out, options.get("generator"))


@rule("rand rand_like")
def rand(b: Builder, out: Tensor, like: object, **options: Any) -> Value:
    x = _real(b, out, options)
    if out.dtype != torch.float32:  # Rounding could give 1.
        step = torch.finfo(out.dtype).eps / 2
        x = b.map("mul", b.map("floor", b.map("div", x, step)), step)
    return _typed(b, out, x, like, options)


def _exponential(b: Builder, out: Tensor, options: dict[str, Any]) -> Value:
    return b.map("neg", b.map("log", b.map("sub", 1.0, _real(b, out, options))))


def _normal(b: Builder, out: Tensor, options: dict[str, Any]) -> Value:
    """The Box-Muller transform."""
    radius = b.map("sqrt", b.map("mul", _exponential(b, out, options), 2.0))
    angle = b.map("mul", _real(b, out, options), 2 * math.pi)
    return b.map("mul", radius, b.map("cos", angle))


def _scaled(b: Builder, x: Value, centre: Operand, scale: Operand) -> Value:
    return b.map("add", b.map("mul", x, scale), centre)


@rule("randn randn_like")
def randn(b: Builder, out: Tensor, like: object, **options: Any) -> Value:
    return _typed(b, out, _normal(b, out, options), like, options)


@rule("uniform")
def uniform(b: Builder, out: Tensor, x: Value, low: Any, high: Any, **options: Any) -> Value:
    return _scaled(b, rand(b, out, x, **options), low, high - low)


@rule("normal_functional")
def normal(b: Builder, out: Tensor, x: Value, mean: Any, deviation: Any, **options: Any) -> Value:
    return b.type_as(_scaled(b, _normal(b, out, options), mean, deviation), x)


@rule("log_normal")
def log_normal(b: Builder, out: Tensor, x: Value, *moments: Any, **options: Any) -> Value:
    return b.type_as(b.map("exp", _scaled(b, _normal(b, out, options), *moments)), x)


@rule("exponential")
def exponential(b: Builder, out: Tensor, x: Value, rate: Any, **options: Any) -> Value:
    """Never 0, whose logarithm Gumbel noise would take."""
    positive = b.map("maximum", _exponential(b, out, options), 2.0**-24)
    return b.type_as(b.map("div", positive, rate), x)


@rule("cauchy")
def cauchy(b: Builder, out: Tensor, x: Value, median: Any, width: Any, **options: Any) -> Value:
    angle = _scaled(b, _real(b, out, options), -math.pi / 2, math.pi)
    return b.type_as(_scaled(b, b.map("tan", angle), median, width), x)


@rule("geometric")
def geometric(b: Builder, out: Tensor, x: Value, p: float, **options: Any) -> Value:
    failures = b.map("floor", b.map("div", _exponential(b, out, options), -math.log1p(-p)))
    return b.type_as(b.map("add", failures, 1.0), x)
