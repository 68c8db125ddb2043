"""Makes the Python function that calls a compiled forward, and returns what eager would."""

import functools
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from ampc import _autograd, _host, _ir, _layout, _library, _torch
from ampc._autograd import Backward
from ampc._builder import Seed
from ampc._call import SYMBOLIC
from ampc._capture import Capture
from ampc._device import Device, copied
from ampc._errors import UnsupportedGraph
from ampc._program import Alias, Item, Program, Result, Same
from ampc._source import Source, spell_tuple
from ampc._stages import Owned


def launcher(
    capture: Capture,
    program: Program,
    code: _library.Program,
    backward: Backward | None,
    device: Device,
    *,
    freeze: bool,
    eager: Callable[..., Any],
) -> Callable[..., Any]:
    """`eager` runs the calls in which a written input overlaps another."""
    source = Source(code, program.externs, device, trains=backward is not None)
    call = _Generator(capture, program, source).generate(backward, freeze, eager)
    if (capture.tracked_outputs or capture.tracked_inputs) and not capture.is_grad_enabled:
        return torch.enable_grad()(call)
    return call


class FrozenWeights:
    """The prologue's results for each set of weights, since instances of a class share a graph."""

    def __init__(self, code: _library.Program, device: Device) -> None:
        self._code, self._device = code, device
        self.entries: dict[tuple[int, ...], tuple[object, object, object]] = {}
        _watched().add(self)

    def constants(self, weights: Sequence[Tensor], stamp: object, frame: bytes) -> object:
        """`stamp` holds the address and the version of each weight."""
        key = tuple(map(id, weights))
        entry = self.entries.get(key)
        if entry is None or entry[0] != stamp:
            owner = weakref.ref(self)

            def forget(_: object) -> None:
                if (frozen := owner()) is not None:
                    frozen.entries.pop(key, None)

            watchers = [weakref.ref(x, forget) for x in weights]
            entry = self.entries[key] = stamp, self._device.prepare(self._code, frame), watchers
        return entry[1]


@functools.cache
def _watched() -> weakref.WeakSet[FrozenWeights]:
    """Each forgets the weights that an optimizer steps, since a fused one changes no version."""
    watched = weakref.WeakSet[FrozenWeights]()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forget(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if keys := [(x, key) for x in watched for key in list(x.entries)]:
            stepped = {id(x) for group in optimizer.param_groups for x in group["params"]}
            for frozen, key in keys:
                if not stepped.isdisjoint(key):
                    frozen.entries.pop(key, None)

    register_optimizer_step_post_hook(forget)
    return watched


def _overlap(*spans: tuple[int, int, bool]) -> bool:
    """Whether a written one of these (address, bytes, is written) meets another."""
    end = written_end = 0
    for start, size, is_written in sorted(spans):
        if size <= 0:
            continue
        if start < (end if is_written else written_end):
            return True
        end = max(end, start + size)
        if is_written:
            written_end = start + size
    return False


class _Generator:
    """In the source, `a0` is an input, `p0` its address, `r0` a result and `v0` a view.

    On a GPU, `u0` is the copy of an input that is on the CPU.
    """

    def __init__(self, capture: Capture, program: Program, source: Source) -> None:
        self._capture, self._program, self._source = capture, program, source
        self._device = source.device
        self._arguments = [
            self._device.placed(x) if isinstance(x, Tensor) else x for x in program.arguments
        ]
        self._add, self._bind = self._source.lines.append, self._source.bind
        self._symbols: set[Any] = set()

    def generate(
        self, backward: Backward | None, freeze: bool, eager: Callable[..., Any]
    ) -> Callable[..., Any]:
        program, source = self._program, self._source
        parameters = [f"a{i}" for i in range(len(self._capture.inputs))]
        written = [x.writes for x in program.results if x.writes is not None]
        passed = [x for x in program.arguments if isinstance(x, int)]

        for i in passed:
            self._pass_input(i, is_written=i in written)
        if written and len(passed) > 1:
            spans = spell_tuple(f"(p{i}, {self._extent(i)}, {i in written})" for i in passed)
            run_eagerly = f"{self._bind(eager)}{spell_tuple(parameters)}"
            self._add(f"if {self._bind(_overlap)}{spans}: return {run_eagerly}")

        self._launch(backward.extra_results if backward is not None else [], freeze)
        if written:
            increment = self._bind(torch.autograd.graph.increment_version)
            self._add(f"{increment}({spell_tuple(f'a{i}' for i in written)})")
        if backward is not None:
            self._record(backward)
        self._bring_back_results()
        self._return()

        source.lines[:0] = [f"{x} = {program.symbols.sources[x]}" for x in self._symbols]
        return source.define(parameters)

    def _input(self, position: int) -> str:
        """The variable that holds an input on the device."""
        return (
            f"{'a' if self._device.holds(self._capture.inputs[position].fake) else 'u'}{position}"
        )

    def _pass_input(self, position: int, *, is_written: bool) -> None:
        given = self._capture.inputs[position]
        if not self._device.holds(given.fake):
            if is_written or given.is_tracked:
                action = "writes to" if is_written else "differentiates"
                raise UnsupportedGraph(
                    f"the graph runs on the GPU, but {action} {given.name}, which is on the CPU"
                )
            self._add(f"u{position} = {self._bind(copied)}(a{position}, allocate)")
        self._add(f"p{position} = address({self._input(position)})")

    def _bring_back_results(self) -> None:
        for i, result in enumerate(self._program.results):
            if result.writes is not None or self._device.holds(result.fake):
                continue
            if result.is_tracked:
                raise UnsupportedGraph(
                    "the graph runs on the GPU, but a result on the CPU needs a gradient"
                )
            self._add(f"r{i} = {self._bind(copied)}(r{i}, {self._bind(_torch.allocate)})")

    def _launch(self, saved: list[_autograd.Port], freeze: bool) -> None:
        program, source = self._program, self._source
        symbols = source.code.symbols()
        for name in symbols:
            if (value := self._size(program.symbols.passed(name))) != name:
                self._add(f"{name} = {value}")
        words: list[str | Owned] = [self._argument(i, x) for i, x in enumerate(self._arguments)]
        words += [self._result(i, x) for i, x in enumerate(program.results)]
        late = [i for i, x in enumerate(program.results) if x.is_late]
        for i, port in enumerate(saved, len(program.results)):
            if any(map(program.symbols.is_late, re.findall(r"\w+", " ".join(port["sizes"])))):
                late.append(i)
                words.append("0")
            else:
                words.append(Owned(f"r{i}", _autograd.allocation(source, port), is_returned=True))
        source.pack_frame(words, symbols)

        if freeze and program.weights:
            constants = self._look_up_constants()
        else:
            constants = source.prepare_constants(self._arguments)
        source.launch(constants, "{}")

        source.lines += [f"r{i} = host.late_results[{i}]" for i in late]
        for i, result in enumerate(program.results):
            if result.is_late and _ir.is_opaque(result.fake.dtype):
                self._add(f"r{i} = {self._bind(_host.from_bytes)}(r{i}, {result.fake.dtype})")

    def _look_up_constants(self) -> str:
        weights, inputs = self._program.weights, self._capture.inputs
        stamp = [f"p{i}" for i in weights]
        stamp += [_torch.version_source(f"a{i}") for i in weights if inputs[i].has_version]
        frozen = self._bind(FrozenWeights(self._source.code, self._device))
        arguments = f"{spell_tuple(f'a{i}' for i in weights)}, {spell_tuple(stamp)}, frame"
        self._add(f"constants = {frozen}.constants({arguments})")
        return "constants"

    def _record(self, backward: Backward) -> None:
        """Gives the tracked results their history."""
        program = self._program
        written = {i: x for i in backward.tracked if (x := program.results[i].writes) is not None}
        self._source.lines += [f"r{i} = a{x}.detach()" for i, x in written.items()]

        outputs = spell_tuple(f"r{i}" for i in backward.tracked)
        saved = [*map(self._tensor, backward.saved_arguments)]
        saved += [f"r{i}" for i in backward.saved_results]
        numbers = [*self._source.code.symbols(), *(f"n{i}.value" for i in backward.saved_numbers)]
        graphs = "host.graphs" if program.externs else None
        call = self._bind(backward), outputs, spell_tuple(saved), spell_tuple(numbers), graphs
        # A result needs an input for its history, even if no gradient ever reaches one.
        inputs = [*map(self._tensor, backward.differentiated)]
        inputs = inputs or [f"a{i}" for i, x in enumerate(self._capture.inputs) if x.is_tracked]
        arguments = spell_tuple([spell_tuple(call), *inputs])
        self._add(f"{outputs} = {self._bind(_autograd.record)}{arguments}")

        # Unlike mark_dirty, this works for a view too. PyTorch skips a copy onto itself.
        self._source.lines += [f"a{x}.copy_(r{i})" for i, x in written.items()]

    def _return(self) -> None:
        names: dict[int, str] = {}  # An output that is returned twice is made once.
        for x in self._program.outputs:
            if id(x) not in names:
                names[id(x)] = self._output(len(names), x)
        self._add(f"return {spell_tuple(names[id(x)] for x in self._program.outputs)}")

    def _size(self, size: Any) -> str:
        expr = _torch.current(_torch.expression(size))
        self._symbols |= expr.free_symbols
        return _torch.python_source(expr)

    def _sizes(self, sizes: Sequence[_ir.Size]) -> list[str]:
        return list(map(self._size, sizes))

    def _extent(self, position: int) -> str:
        return self._size(_layout.extent(self._capture.inputs[position].fake))

    def _tensor(self, position: int) -> str:
        """The variable that holds an argument of the function."""
        given = self._arguments[position]
        if isinstance(given, Seed):
            return "seed"
        return self._input(given) if isinstance(given, int) else self._bind(given)

    def _argument(self, position: int, given: Any) -> str:
        if isinstance(given, int):
            return f"p{given}"
        if isinstance(given, Tensor):
            return f"address({self._bind(given)})"
        if isinstance(given, Seed):
            self._add(f"seed = {self._source.seed()}")
            return "address(seed)"
        return self._source.number(position, self._size(given))

    def _result(self, position: int, result: Result) -> str | Owned:
        if result.writes is not None or result.is_late:
            return "0"
        fake, source = result.fake, self._source
        strides = fake.stride() if result.has_eager_strides else _layout.row_major(fake.shape)
        dtype = fake.dtype if _ir.is_opaque(fake.dtype) else source.code.result_dtype(position)
        allocation = source.allocation(self._sizes(fake.shape), self._sizes(strides), dtype)
        return Owned(f"r{position}", allocation, is_returned=True)

    def _output(self, number: int, x: Any) -> str:
        if isinstance(x, Same):
            return f"{'a' if x.is_input else 'r'}{x.position}"
        if isinstance(x, Item):
            return f"r{x.position}.item()"
        if not isinstance(x, Alias):
            return self._size(x) if isinstance(x, SYMBOLIC) else self._bind(x)

        base = self._output(number, x.base)
        offset = f"{base}.storage_offset() + {self._size(x.offset)}"
        if not x.is_tracked and self._requires_grad(x.base):
            base += ".detach()"
        sizes, strides = (spell_tuple(self._sizes(y)) for y in (x.fake.shape, x.fake.stride()))
        view = f"{base}.as_strided({sizes}, {strides}, {offset})"
        self._add(f"v{number} = {view}{f'.to({x.dtype})' if x.dtype else ''}")
        return f"v{number}"

    def _requires_grad(self, x: Same) -> bool:
        if x.is_input:
            return bool(self._capture.inputs[x.position].fake.requires_grad)
        return self._program.results[x.position].is_tracked
