"""Prints a program as MLIR text."""

import itertools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ampc._ir import ELEMENT_TYPES, Block, Op, Place, Value, live_ops
from ampc._sizes import Symbols

Attributes = Mapping[str, Any]
RegionOf = Callable[[Place], Attributes | None]


def quoted(text: str) -> str:
    """A string literal. Names come from the user, and must stay text whatever they hold."""
    data = text.encode(errors="backslashreplace")
    return (
        '"'
        + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data)
        + '"'
    )


def _float(x: float) -> str:
    if not math.isfinite(x):
        return f"0x{struct.pack('>d', x).hex().upper()} : f64"
    mantissa, e, exponent = repr(x).partition("e")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}{e}{exponent}"


def _location(place: Place) -> str:
    line = f"{quoted(place.file)}:{place.line}:0" if place.file else ""
    if place.module:
        return f" loc({quoted(place.module)}{f'({line})' if line else ''})"
    return f" loc({line})" if line else ""


class Printer:
    """Prints the body first, so that the signature can declare the symbols that it used."""

    def __init__(self, symbols: Symbols, region_of: RegionOf) -> None:
        """`region_of` gives the attributes of the `amp.autocast` round an op, if it needs one."""
        self._symbols = symbols
        self._region_of = region_of
        self._names: dict[Value, str] = {}
        self._counter = itertools.count()
        self._lines: list[str] = []

    def body(self, block: Block) -> None:
        for argument in block.arguments:
            self._define(argument)
        self._in_regions(block, "    ")
        types = f" : {self._types(block.results)}" if block.results else ""
        self._lines.append(f"    return {self._uses(block.results)}{types}")

    def module(
        self,
        arguments: Sequence[tuple[Value, Attributes]],
        results: Sequence[tuple[Value, Attributes]],
        own: Attributes | None = None,
    ) -> str:
        tail = f"\n      attributes{self._dict(own)}" if own else ""
        inputs = []
        for x, attributes in arguments:
            name = self._names.get(x) or self._define(x)
            inputs.append(f"\n      {name}: {self._type(x)}{self._dict(attributes)}")
        outputs = [f"{self._type(x)}{self._dict(attributes)}" for x, attributes in results]
        return "\n".join(
            [
                "module attributes {amp.version = 1} {",
                f"  func.func @main({','.join(inputs)}) -> ({', '.join(outputs)}){tail} {{",
                *self._lines,
                "  }",
                "}\n",
            ]
        )

    def _in_regions(self, block: Block, indent: str) -> None:
        """Prints ops that the author wrote, each in its autocast region."""
        last_use = {x: op for op in block.ops for x in op.operands}
        returned = set(block.results)

        def key(op: Op) -> tuple[Attributes | None, int]:
            return self._region_of(op.place), op.place.region.number if op.place.region else 0

        for (region, _), run in itertools.groupby(block.ops, key):
            ops = list(run)
            if region is None:
                self._ops(ops, indent)
                continue
            inside = {None, *ops}
            results = [x for op in ops for x in op.results]
            escaping = [x for x in results if x in returned or last_use.get(x) not in inside]
            self._region(ops, escaping, region, indent)

    def _region(self, ops: list[Op], results: list[Value], given: Attributes, indent: str) -> None:
        first = len(self._lines)
        self._ops(ops, indent + "  ")
        self._yield(results, indent + "  ")
        self._lines.insert(first, f'{indent}{self._assignment(results)}"amp.autocast"() ({{')
        place = ops[0].place
        line = (
            place.region.line if place.region and place.region.line[0] else (place.file, place.line)
        )
        where = _location(Place(None, "", *line))
        signature = f"() -> ({self._types(results)})"
        self._lines.append(f"{indent}}}){self._dict(given)} : {signature}{where}")

    def _ops(self, ops: list[Op], indent: str) -> None:
        for op in ops:
            text = (
                f'{indent}{self._assignment(op.results)}"amp.{op.name}"({self._uses(op.operands)})'
            )
            if op.body is not None:
                self._lines.append(f"{text} ({{")
                self._block(op.body, indent, is_authors=op.name == "custom")
                text = f"{indent}}})"
            results = self._types(op.results)
            results = results if len(op.results) == 1 else f"({results})"
            signature = f"({self._types(op.operands)}) -> {results}"
            attributes = self._dict(op.attributes | {"recompute": op.place.checkpoint})
            self._lines.append(f"{text}{attributes} : {signature}{_location(op.place)}")

    def _block(self, block: Block, indent: str, *, is_authors: bool) -> None:
        arguments = (f"{self._define(x)}: {self._type(x)}" for x in block.arguments)
        self._lines.append(f"{indent}^bb0({', '.join(arguments)}):")
        ops = live_ops(block.ops, block.results)
        if is_authors:
            self._in_regions(Block(block.arguments, ops, block.results), indent + "  ")
        else:
            self._ops(ops, indent + "  ")
        self._yield(block.results, indent + "  ")

    def _yield(self, values: list[Value], indent: str) -> None:
        self._lines.append(
            f'{indent}"amp.yield"({self._uses(values)}) : ({self._types(values)}) -> ()'
        )

    def _define(self, value: Value) -> str:
        self._names[value] = f"%{next(self._counter)}"
        return self._names[value]

    def _assignment(self, values: list[Value]) -> str:
        return f"{', '.join(map(self._define, values))} = " if values else ""

    def _uses(self, values: list[Value]) -> str:
        return ", ".join(self._names[x] for x in values)

    def _types(self, values: list[Value]) -> str:
        return ", ".join(map(self._type, values))

    def _type(self, value: Value) -> str:
        if value.is_number:
            return ELEMENT_TYPES[value.dtype]
        sizes = "".join(f"{self._symbols.static(size)}x" for size in value.shape)
        return f"tensor<{sizes}{ELEMENT_TYPES[value.dtype]}>"

    def _dict(self, attributes: Attributes) -> str:
        entries = [
            key if value is ... else f"{key} = {self._attribute(value)}"
            for key, value in attributes.items()
            if value is not None
        ]
        return f" {{{', '.join(entries)}}}" if entries else ""

    def _attribute(self, x: Any) -> str:
        if isinstance(x, bool):
            return "true" if x else "false"
        if isinstance(x, float):
            return _float(float(x))
        if isinstance(x, str):
            return quoted(x)
        if isinstance(x, torch.dtype):
            return ELEMENT_TYPES[x]
        if isinstance(x, dict):
            return self._dict(x).lstrip()
        if isinstance(x, list | tuple):
            return f"[{', '.join(map(self._attribute, x))}]"
        size = self._symbols.spell(x)
        return quoted(size) if isinstance(size, str) else str(size)
