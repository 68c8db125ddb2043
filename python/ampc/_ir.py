"""The program that the front end builds, in the terms of docs/ir.md. `_mlir` prints it."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

# An int or a torch.SymInt. Comparing a SymInt in an `if` adds a guard; `_torch.known` does not.
Size: TypeAlias = Any

ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.uint8: "ui8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


def is_opaque(dtype: torch.dtype) -> bool:
    """Whether the IR lacks this type. Such a tensor travels between externs as bytes."""
    return dtype not in ELEMENT_TYPES


def carrier(tensor: torch.Tensor) -> tuple[tuple[Size, ...], torch.dtype]:
    """The shape and type that stand for a tensor in the IR."""
    if is_opaque(tensor.dtype):
        return (*tensor.shape, tensor.dtype.itemsize), torch.uint8
    return tuple(tensor.shape), tensor.dtype


@dataclass(frozen=True)
class Region:
    """A `torch.autocast` in the model's own code. With no dtype it takes the caller's."""

    enabled: bool
    dtype: torch.dtype | None
    number: int = 0  # Keeps neighbouring disabled regions apart, for `tune` to try each.
    line: tuple[str, int] = field(
        default=("", 0), compare=False
    )  # Of its `with`, if that is known.


@dataclass(frozen=True)
class Place:
    """Where the author put an op. `autocast` is the region's dtype, or None if it is off."""

    autocast: torch.dtype | None = None
    module: str = ""
    file: str = ""
    line: int = 0
    region: Region | None = None  # Known to export only, which leaves the ambient region out.
    no_grad: bool = False
    checkpoint: int | None = None  # The number of the torch.utils.checkpoint call round the op.

    def __str__(self) -> str:
        if self.file:
            return f"{self.file}:{self.line}"
        return f"module {self.module}" if self.module else "<unknown line>"


@dataclass(eq=False)
class Value:
    """A tensor or a number. A floating dtype is provisional, since autocast infers it anew."""

    shape: tuple[Size, ...]
    dtype: torch.dtype
    is_number: bool = False
    op: "Op | None" = field(default=None, repr=False)
    is_tracked: bool = False  # A gradient may flow from it to an argument that needs one.

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: "list[Op]"
    results: list[Value]

    def close(self) -> list[Value]:
        """Gives the block an argument for each outer value that it uses, and returns those."""
        self.ops = live_ops(self.ops, self.results)
        own = {*self.arguments, *(x for op in self.ops for x in op.results)}
        uses = (*(x for op in self.ops for x in op.operands), *self.results)
        inner = {x: replace(x, op=None) for x in uses if x not in own}
        for op in self.ops:
            op.operands = [inner.get(x, x) for x in op.operands]
        self.results = [inner.get(x, x) for x in self.results]
        self.arguments = [*self.arguments, *inner.values()]
        return list(inner)


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    attributes: dict[str, Any]
    results: list[Value]
    place: Place
    body: Block | None = None


def live_ops(ops: list[Op], results: list[Value]) -> list[Op]:
    """The ops that the results need, and every extern."""
    needed = set(results)
    live = []
    for op in reversed(ops):
        if op.name == "extern" or not needed.isdisjoint(op.results):
            needed.update(op.operands)
            live.append(op)
    return live[::-1]
