"""Builds a whole program from a capture: its MLIR, and how a call's values map onto it.

The function has an argument for each input that it reads or writes, and a result for each tensor
that must be computed. The caller makes every other output: views, and arithmetic on sizes.
"""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
import torch
from torch import Tensor

from ampc import _ir, _layout, _torch
from ampc._builder import Builder, Seed
from ampc._call import SYMBOLIC
from ampc._capture import Capture, autocast_off
from ampc._errors import UnsupportedGraph, UnsupportedOp
from ampc._extern import Extern
from ampc._ir import Block, Value
from ampc._memory import Memory, View
from ampc._mlir import Printer
from ampc._sizes import Symbols, typical_sizes
from ampc._translate import Collected, Translator

# The position of an input, a constant tensor, an integer computed from the inputs, or the seed.
Source: TypeAlias = "int | Tensor | sympy.Expr | Seed"


@dataclass(frozen=True)
class Result:
    """A result of the function. It is either stored into an input, or allocated as `fake` is."""

    fake: Tensor
    writes: int | None = None
    has_eager_strides: bool = True
    is_late: bool = False  # Its size is known only once an extern has run.
    is_tracked: bool = False  # Autograd tracks it.


@dataclass(frozen=True)
class Same:
    """An output that is an input or a result itself."""

    is_input: bool
    position: int


@dataclass(frozen=True)
class Alias:
    """An output that is a view, like `fake`, of an input or a result."""

    base: Same
    fake: Tensor
    offset: _ir.Size
    dtype: torch.dtype | None  # That of a cast which changes nothing in eager.
    is_tracked: bool


@dataclass(frozen=True)
class Item:
    """An output that is the one element of a result."""

    position: int


@dataclass
class Program:
    """An output that is none of the classes above is a scalar, symbolic or not."""

    text: str = ""
    symbols: Symbols = field(default_factory=Symbols)
    arguments: list[Source] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    externs: list[Extern] = field(default_factory=list)

    def is_number(self, argument: int) -> bool:
        return isinstance(self.arguments[argument], sympy.Expr)


def build(capture: Capture, *, outside_autocast: bool) -> Program:
    return _Assembler(capture).build(outside_autocast)


class _Assembler:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._program = Program()
        seed = Seed()
        self._b = Builder(self._program.symbols, seed)
        self._inputs: dict[Memory, int] = {}
        self._sources: dict[Value, Source] = {seed.value: seed}
        self._results: list[Value] = []
        self._stored: dict[Memory, Same] = {}
        self._tracked: set[Memory] = set()  # Those of the outputs that autograd tracks.

    def build(self, outside_autocast: bool) -> Program:
        program, capture, collected = self._program, self._capture, Collected()
        inputs = [self._input(i, x.fake) for i, x in enumerate(capture.inputs)]
        with torch.no_grad(), autocast_off():  # For the decompositions.
            outputs = Translator(self._b, collected).run(capture.module, inputs)
        self._sources.update(collected.constants)
        program.externs = collected.externs

        try:
            self._add_outputs(outputs)
            self._add_writes()
            program.text = self._print(outside_autocast)
        except UnsupportedOp as error:
            raise UnsupportedGraph(str(error)) from error
        return program

    def _input(self, position: int, fake: Any) -> Any:
        sources = self._program.symbols.sources
        if isinstance(fake, Tensor):
            if not _torch.is_plain(fake):
                raise UnsupportedGraph("an input is a lazily conjugated or negated view")
            for method in ("size", "stride"):
                for dim, size in enumerate(getattr(fake, method)()):
                    if (expr := _torch.expression(size)).is_Symbol:
                        sources.setdefault(expr, f"a{position}.{method}({dim})")
            view = View.of_input(fake, self._capture.inputs[position].is_tracked)
            self._inputs[view.memory] = self._sources[view.memory.value] = position
            return view
        if isinstance(fake, torch.SymInt) and (expr := _torch.expression(fake)).is_Symbol:
            sources[expr] = f"a{position}"
            if _torch.lower_bound(expr) < 0:  # As a number it needs no guard on its sign.
                self._b.numbers[expr] = Value((), torch.int64, is_number=True)
                self._sources[self._b.numbers[expr]] = expr
        elif not isinstance(fake, SYMBOLIC):
            raise UnsupportedGraph(f"an input is a {type(fake).__name__}, not a tensor or a number")
        return fake

    def _add_outputs(self, outputs: list[Any]) -> None:
        identities, count = self._capture.identities, len(self._capture.inputs)
        distinct = [x for i, x in enumerate(outputs) if identities[i] == count + i]
        memories = [x.memory for x in distinct if isinstance(x, View)]
        made, tracked = self._program.outputs, self._capture.tracked_outputs
        self._tracked = {outputs[i].memory for i in tracked}
        for i, (x, identity) in enumerate(zip(outputs, identities, strict=True)):
            if not isinstance(x, View):
                made.append(self._scalar(x))
            elif identity < count:
                made.append(Same(True, identity))
            elif identity < count + len(made):
                made.append(made[identity - count])
            else:
                is_shared = memories.count(x.memory) > 1
                made.append(self._tensor(x, is_shared=is_shared, is_tracked=i in tracked))

    def _scalar(self, x: Any) -> Any:
        if not isinstance(x, SYMBOLIC) or self._program.symbols.is_early(x):
            return x
        number = self._b.value(x)
        fake = torch.empty((), dtype=number.dtype, device="cpu")
        return Item(self._result(self._b.full(number, (), number.dtype), fake, False).position)

    def _tensor(self, view: View, *, is_shared: bool, is_tracked: bool) -> Same | Alias:
        memory, fake = view.memory, view.fake
        offset = fake.storage_offset() - memory.fake.storage_offset()
        can_alias = self._is_early(fake) and self._program.symbols.is_early(offset)
        repeats = _layout.overlaps(fake) or any(x.name in ("unfold", "index") for x in view.steps)
        if can_alias and memory in self._inputs:
            base = Same(True, self._inputs[memory])
        elif can_alias and (is_shared or repeats) and self._can_lay_out(memory.fake):
            if memory not in self._stored:
                self._stored[memory] = self._result(
                    memory.value, memory.fake, memory in self._tracked
                )
            base = self._stored[memory]
        else:
            return self._result(view.read(self._b), fake, is_tracked)
        casts = [step.results[0].dtype for step in view.steps if step.name == "cast"]
        return Alias(base, fake, offset, casts[-1] if casts else None, is_tracked)

    def _is_early(self, fake: Tensor) -> bool:
        return all(map(self._program.symbols.is_early, (*fake.shape, *fake.stride())))

    def _can_lay_out(self, fake: Tensor) -> bool:
        return self._is_early(fake) and not _layout.overlaps(fake)

    def _result(self, value: Value, fake: Tensor, is_tracked: bool) -> Same:
        is_late = not all(map(self._program.symbols.is_early, fake.shape))
        return self._add(value, Result(fake, None, self._can_lay_out(fake), is_late, is_tracked))

    def _add(self, value: Value, result: Result) -> Same:
        self._program.results.append(result)
        self._results.append(value if result.is_tracked else self._b.detach(value))
        return Same(False, len(self._results) - 1)

    def _add_writes(self) -> None:
        for memory, position in self._inputs.items():
            if memory.is_written:
                if _layout.overlaps(memory.fake):
                    raise UnsupportedGraph("the graph writes to an input whose elements overlap")
                is_tracked = position in self._capture.tracked_inputs
                self._add(memory.value, Result(memory.fake, position, False, False, is_tracked))

    def _print(self, outside_autocast: bool) -> str:
        program, symbols = self._program, self._program.symbols
        ops = _ir.live_ops(self._b.ops, self._results)
        used = {x for op in ops for x in op.operands} | set(self._results)
        written = {x.writes for x in program.results}
        sources = {
            value: source
            for value, source in self._sources.items()
            if value in used or (isinstance(source, int) and source in written)
        }
        symbols.spelt.clear()
        off = None if outside_autocast else {"enabled": False}
        printer = Printer(symbols, lambda at: {"dtype": at.autocast} if at.autocast else off)
        printer.body(Block(list(sources), ops, self._results))

        arguments = [(x, self._attributes(x, source, written)) for x, source in sources.items()]
        strides = [
            _layout.ir_strides(x.fake) if x.has_eager_strides else None for x in program.results
        ]
        named = [
            *(y for _, x in arguments for y in x.get("amp.strides") or ()),
            *_torch.leaves(strides),
        ]
        for size in named:
            if size is not None:
                symbols.spell(size)

        # A symbol that is not the size of an argument is passed as one.
        declared = {size for _, x in arguments for size in x.get("amp.dims") or ()}
        loose = {x: name for x, name in symbols.early.items() if name in symbols.spelt - declared}
        numbers = [(Value((), torch.int64, True), {"amp.symbol": name}) for name in loose.values()]
        program.arguments = [*loose, *sources.values()]

        sizes = (size for x in sources for size in x.shape if symbols.is_early(size))
        typical = typical_sizes({symbols.spell(size): _torch.example(size) for size in sizes})
        positions: dict[int | None, int] = {
            x: i for i, x in enumerate(program.arguments) if isinstance(x, int)
        }
        results = [
            (value, {"amp.strides": given, "amp.writes": positions.get(result.writes)})
            for value, result, given in zip(self._results, program.results, strides, strict=True)
        ]
        return printer.module([*numbers, *arguments], results, typical and {"amp.typical": typical})

    def _attributes(self, value: Value, source: Source, written: set[int | None]) -> dict[str, Any]:
        if not isinstance(source, int):
            return {"amp.constant": ...} if isinstance(source, Tensor) else {}
        given = self._capture.inputs[source]
        dims = [self._program.symbols.spell(size) for size in value.shape]
        is_static = all(isinstance(size, int) for size in dims)
        is_weight = given.is_weight and is_static and given.fake.device == self._capture.device
        if is_weight and source not in written and not given.is_tracked:
            self._program.weights.append(source)
        return {
            "amp.param" if is_weight else "amp.name": given.name,
            "amp.dims": None if is_static else dims,
            "amp.strides": _layout.ir_strides(given.fake),
            "amp.requires_grad": ... if given.is_tracked else None,
        }
