"""Sorting, as a loop over the steps of a bitonic network.

Every comparison puts the earlier element at the lower place, so the places past the end, which
would fill the size up to a power of two, can be left out.
"""

from typing import Any

import torch
from torch import Tensor

from ampc import _torch
from ampc._builder import Builder
from ampc._ir import Value
from ampc._rules.table import rule
from ampc._scan import scan


def _partner_masks(b: Builder, stages: int) -> Value:
    """For each step, the bits in which the two places of a comparison differ.

    Stage `s` first mirrors blocks of 2 ** (s + 1), and then halves the distance `s` times.
    """
    steps = b.iota(stages * (stages + 1) // 2)
    root = b.map("sqrt", b.cast(b.map("add", b.map("mul", steps, 8), 1), torch.float64))
    stage = b.map("floor_divide", b.map("sub", b.cast(root, torch.int64), 1), 2)
    first = b.map("floor_divide", b.map("mul", stage, b.map("add", stage, 1)), 2)
    distance = b.map("pow", 2, b.map("sub", stage, b.map("sub", steps, first)))
    mirror = b.map("sub", b.map("mul", distance, 2), 1)
    return b.map("where", b.map("eq", steps, first), mirror, distance)


def _is_less(b: Builder, x: Value, y: Value) -> Value:
    """NaN is the largest value."""
    return b.map("bitwise_and", b.map("eq", x, x), b.map("bitwise_not", b.map("ge", x, y)))


@rule("argsort.default argsort.stable")
def argsort(b: Builder, out: Tensor, x: Value, *args: Any, **options: Any) -> Value:
    """It is stable, as a key's first position breaks ties."""
    dim, descending = args or (options["dim"], options["descending"])
    if x.rank == 0 or _torch.known(out.numel() == 0) or x.shape[dim] == 1:
        return b.full(0, out.shape, torch.int64)
    dim, size, stages = dim % x.rank, x.shape[dim], 1
    while 2**stages < size:  # A symbolic size is compiled again each time that it doubles.
        stages += 1

    def step(b: Builder, carries: list[Value], slices: list[Value]) -> tuple[Any, Any]:
        places = b.iota(size)
        partners = b.map("bitwise_xor", places, slices[0])
        partners = b.map("where", b.map("lt", partners, size), partners, places)
        (key, position), others = carries, [b.index(y, [partners], dim) for y in carries]
        low, high = (key, others[0]) if descending else (others[0], key)
        wins_tie = b.map("lt", others[1], position)
        is_earlier = b.map("where", _is_less(b, high, low), False, wins_tie)
        is_earlier = b.map("bitwise_or", _is_less(b, low, high), is_earlier)
        is_lower = b.reshape(b.map("lt", places, partners), [size, *[1] * (x.rank - dim - 1)])
        swaps = b.map("eq", is_earlier, is_lower)
        return [b.map("where", swaps, *pair) for pair in zip(others, carries, strict=True)], []

    first = [b.detach(x), b.expand(b.iota(size, dim, x.rank), x.shape)]
    (_, order), _ = scan(b, step, first, [_partner_masks(b, stages)], reverse=False)
    return order
