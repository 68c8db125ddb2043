"""Builds a function that stands alone: it takes every input and computes every result.

A program for torch.compile leaves views, repeats and sizes to the Python round it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ampc import _capture, _ir, _structure, _torch
from ampc._builder import Builder, Seed
from ampc._dims import Axis
from ampc._errors import Error
from ampc._ir import Block, Place, Value
from ampc._memory import View
from ampc._mlir import Attributes, Printer
from ampc._named_sizes import NamedSymbols
from ampc._trace import Traced
from ampc._translate import Collected, Translator
from ampc._weights import Weights


def _authors_region(place: Place) -> Attributes | None:
    if place.region is None:
        return None
    if not place.region.enabled:
        return {"enabled": False}
    return {"dtype": place.region.dtype} if place.region.dtype else {"enabled": True}


class Function:
    """Make it while the trace's modes are in force. It can be printed afterwards."""

    def __init__(
        self,
        traced: Traced,
        capture: _capture.Capture,
        input_names: list[str],
        symbols: NamedSymbols,
        weights: Weights,
    ) -> None:
        # Only a function that trains has state, and a seed is state.
        trains = any(x.is_tracked for x in capture.inputs)
        b, collected = Builder(symbols, Seed() if trains else None), Collected()
        views = [
            View.of_input(x.fake, x.is_tracked) if isinstance(x.fake, Tensor) else x.fake
            for x in capture.inputs
        ]
        starts = {i: x.memory.value for i, x in enumerate(views) if isinstance(x, View)}
        with torch.no_grad(), torch.autocast("cpu", enabled=False):  # For the decompositions.
            outputs = Translator(b, collected).run(capture.module, views)
        self.externs = collected.externs

        self._results: list[tuple[Value, Attributes]] = []
        for name, x in zip(_structure.names(traced.results), outputs, strict=True):
            if isinstance(x, View):
                check_type(x.fake, f"the result {name}")
            self._results.append((_tensor(b, x), {"amp.name": name}))
        self._inputs: list[tuple[Value, str]] = []
        for position, (name, i) in enumerate(zip(input_names, traced.inputs, strict=True)):
            self._inputs.append((starts[i], name))
            if views[i].memory.is_written:
                self._results.append((views[i].memory.value, {"amp.writes": position}))

        held, updates = [], {}
        for i, (view, given) in enumerate(zip(views, capture.inputs, strict=True)):
            if isinstance(view, View) and i not in traced.inputs:
                if view.memory.is_written and not trains:
                    raise Error(
                        f"the model updates its own {given.name}, but an artifact's weights are "
                        f"constant; call model.eval(), or make that tensor an input"
                    )
                if view.memory.is_written:
                    updates[starts[i]] = b.detach(view.memory.value)
                held.append((starts[i], traced.examples[i], given.name))
        held += [(*pair, f"constant{i}") for i, pair in enumerate(collected.constants)]
        if b.seed and any(b.seed.value in op.operands for op in b.ops):
            held.append((b.seed.value, _first_seed(), "seed"))
            updates[b.seed.value] = b.map("add", b.seed.value, 1)

        ops = _ir.live_ops(b.ops, [*(x for x, _ in self._results), *updates.values()])
        self._weights = _bind_weights(held, ops, self._results, updates, weights)
        for position, (x, _) in enumerate(self._weights, len(self._inputs)):
            if x in updates:
                self._results.append((updates[x], {"amp.writes": position}))

        self._printer = Printer(symbols, _authors_region)
        arguments = [x for x, _ in (*self._inputs, *self._weights)]
        self._printer.body(Block(arguments, ops, [x for x, _ in self._results]))

    def text(self, dims: Mapping[Axis, str | int], attributes: Attributes) -> str:
        arguments: list[tuple[Value, Attributes]] = []
        for position, (x, name) in enumerate(self._inputs):
            sizes = [dims.get((position, dim), size) for dim, size in enumerate(x.shape)]
            is_static = all(isinstance(size, int) for size in sizes)
            described: Attributes = {"amp.name": name, "amp.dims": None if is_static else sizes}
            arguments.append((x, {**described, "amp.requires_grad": ... if x.is_tracked else None}))
        for x, name in self._weights:
            mark = ... if x.is_tracked else None
            arguments.append((x, {"amp.param": name, "amp.requires_grad": mark}))
        return self._printer.module(arguments, self._results, attributes)


def check_type(x: Tensor, what: str) -> None:
    if _ir.is_opaque(x.dtype):
        raise Error(f"{what} is {x.dtype}, a type that an artifact does not have")


def _first_seed() -> Tensor:
    """What PyTorch's generator would draw next. It is left as it was."""
    with _torch.real_tensors():
        generator = torch.default_generator.clone_state()
        return torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)


def _tensor(b: Builder, output: Any) -> Value:
    if isinstance(output, View):
        return output.read(b)
    number = b.value(output)
    return b.full(number, (), number.dtype)


def _bind_weights(
    held: list[tuple[Value, Tensor, str]],
    ops: list[_ir.Op],
    results: list[tuple[Value, Attributes]],
    updates: dict[Value, Value],
    weights: Weights,
) -> list[tuple[Value, str]]:
    """Gives the weights in use their names, and has the uses of tied ones share one value."""
    used = {x for op in ops for x in op.operands} | {x for x, _ in results}
    used |= {*updates, *updates.values()}
    values: dict[str, Value] = {}
    shared: dict[Value, Value] = {}
    for value, tensor, default_name in held:
        if value in used:
            with _torch.real_tensors():
                shared[value] = values.setdefault(weights.add(tensor, default_name), value)
    for value, first in shared.items():
        if value is not first and (value in updates or first in updates):
            raise Error("the model updates a tensor that shares its memory with another")
    updates.update({x: shared.get(new, new) for x, new in updates.items()})
    for op in ops:
        op.operands = [shared.get(x, x) for x in op.operands]
    results[:] = [(shared.get(x, x), attributes) for x, attributes in results]
    return [(value, name) for name, value in values.items()]
