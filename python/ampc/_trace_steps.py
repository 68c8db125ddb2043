"""Compares two of Dynamo's traces of one model, made under other types or for other sizes.

Arithmetic on sizes is left out, since a trace has none for a static size. Where a size is used,
its value is compared.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from ampc import _structure, _torch
from ampc._call import SYMBOLIC
from ampc._ir import Place, Region
from ampc._trace import Traced

# These methods change nothing if the type and shape stay the same. Code often skips them then.
_CASTS = {"to", "type", "float", "double", "half", "bfloat16"}
_CONVERSIONS = _CASTS | {"contiguous", "expand", "expand_as", "repeat", "reshape", "view"}


@dataclass(eq=False, repr=False)
class Step:
    """An input or a call. The lists are flat. `shapes` and `dtypes` describe its results."""

    target: Any
    arguments: list[Any]  # Steps, sizes and constants.
    shapes: list[Any]
    dtypes: list[torch.dtype]
    region: Region | None = None
    place: Place = Place()  # noqa: RUF009

    @property
    def converted(self) -> "Step | None":
        """The operand of a conversion."""
        if not isinstance(self.target, str) or self.target not in _CONVERSIONS:
            return None
        return next(x for x in self.arguments if isinstance(x, Step))


def record(
    traced: Traced, ambient: torch.dtype | None, meaning: Mapping[sympy.Symbol, sympy.Expr]
) -> list[Step]:
    """Also leaves on each node, as `meta["region"]`, the autocast region that its author wrote."""
    recorder = _Recorder(ambient, meaning)
    inputs = [
        Step(_torch.input_expression(node), [], *recorder.types(node))
        for node in traced.graph.graph.find_nodes(op="placeholder")
    ]
    outputs = recorder.walk(traced.graph, inputs)
    results = [
        (path, outputs[x] if kind in ("tensor", "number") else x)
        for path, (kind, x) in _structure.leaves(traced.results)
    ]
    place = recorder.steps[-1].place if recorder.steps else Place()
    return [*recorder.steps, Step("return", recorder.flat(results), [], [], None, place)]


class _Recorder:
    def __init__(
        self, ambient: torch.dtype | None, meaning: Mapping[sympy.Symbol, sympy.Expr]
    ) -> None:
        self.steps: list[Step] = []
        self._ambient, self._meaning = ambient, meaning
        self._regions: dict[fx.Node, Region] = {}

    def walk(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        env = dict(zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True))

        def operand(node: fx.Node) -> Any:
            value = _torch.dynamo_value(node)
            return value if self._is_size(value) else env[node]

        for node in graph.graph.nodes:
            region = node.meta["region"] = next(reversed(self._regions.values()), None)
            value = _torch.dynamo_value(node)
            if node.target is _torch.ENTER_AUTOCAST:
                self._enter(node, region)
            elif node.target is _torch.EXIT_AUTOCAST:
                self._regions.pop(node.args[0], None)
            elif node.op == "get_attr":
                env[node] = getattr(graph, node.target)
            elif node.op not in ("placeholder", "output") and not self._is_size(value):
                args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
                if node.target is _torch.CHECKPOINT:
                    args, kwargs = self.walk(args[0], args[1:]), {}
                elif node.target is _torch.NESTED_REGION:
                    args, kwargs = self.walk(args[0], args[2:]), {}
                elif node.target is _torch.CUSTOM_FUNCTION:
                    args, kwargs = self._walk_halves(*args), {}
                arguments = self.flat([args, kwargs])
                place = Place(None, _torch.module_path(node), *_torch.source_line(node))
                env[node] = Step(node.target, arguments, *self.types(node), region, place)
                if not _torch.is_size_check(node.target):
                    self.steps.append(env[node])
        return fx.map_arg(graph.graph.output_node().args[0], operand)

    def _walk_halves(self, forward: fx.GraphModule, backward: fx.GraphModule, *inputs: Any) -> Any:
        outputs, saved = self.walk(forward, inputs)
        regions, self._regions = self._regions, {}  # A backward pass starts outside them.
        gradients = self.walk(backward, [*outputs, *saved])
        self._regions = regions
        return outputs, gradients

    def types(self, node: fx.Node) -> tuple[list[Any], list[torch.dtype]]:
        tensors = [x for x in _torch.leaves(_torch.dynamo_value(node)) if isinstance(x, Tensor)]
        return self.flat([x.shape for x in tensors]), [x.dtype for x in tensors]

    def _enter(self, node: fx.Node, outer: Region | None) -> None:
        arguments: Any = node.args
        device, dtype, enabled, _ = arguments
        if device == "cpu":
            dtype = dtype or (outer and outer.dtype)
            if dtype is None and self._ambient is None:
                dtype = torch.bfloat16
            number = 0 if enabled else len(self.steps)
            self._regions[node] = Region(bool(enabled), dtype, number, _torch.source_line(node))

    def _is_size(self, value: Any) -> bool:
        """Whether a value is made of scalars that follow from the sizes of the inputs."""
        if isinstance(value, tuple | list):
            return all(map(self._is_size, value))
        if isinstance(value, SYMBOLIC):
            return bool(_torch.expression(value).free_symbols <= self._meaning.keys())
        return isinstance(value, int | float)

    def flat(self, x: Any) -> list[Any]:
        if isinstance(x, slice):
            return ["slice", *self.flat([x.start, x.stop, x.step])]
        if isinstance(x, Mapping):
            return self.flat(list(x.items()))
        if isinstance(x, tuple | list):
            return [len(x), *(leaf for item in x for leaf in self.flat(item))]
        if isinstance(x, SYMBOLIC):
            return [_torch.expression(x).xreplace(self._meaning) if self._is_size(x) else "late"]
        if isinstance(x, fx.GraphModule | Tensor):
            return [type(x).__name__]
        return [x]


def first_difference(
    ours: list[Step],
    theirs: list[Step],
    ambient: torch.dtype | None,
    evaluate: Callable[[sympy.Expr], Any],
) -> Place | None:
    """Where `ours`, run as `theirs` was traced, would first compute something else."""
    counterparts: dict[Step, Step] = {}
    aliases: dict[Step, Step] = {}  # Those of their steps that change nothing, with the operand.

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Step) and isinstance(b, Step):
            a, b = counterparts.get(a, a), aliases.get(b, b)
            return a is b or (not a.arguments and not b.arguments and a.target == b.target)
        a, b = (evaluate(x) if isinstance(x, sympy.Basic) else x for x in (a, b))
        return bool(a == b or (a != a and b != b))

    def all_same(a: list[Any], b: list[Any]) -> bool:
        return len(a) == len(b) and all(map(same, a, b))

    def autocast(step: Step) -> torch.dtype | None:
        if step.region is None:
            return ambient
        return (step.region.dtype or ambient or torch.bfloat16) if step.region.enabled else None

    def matches(a: Step, b: Step) -> bool:
        alike = a.target == b.target and autocast(a) == autocast(b)
        return alike and all_same(a.arguments, b.arguments) and all_same(a.shapes, b.shapes)

    def unchanged(step: Step) -> Step | None:
        """Their step whose result this one merely passes on."""
        if (operand := step.converted) is None:
            return None
        source = counterparts.get(operand) or aliases.get(operand, operand)
        keeps_type = step.dtypes == (source if step.target in _CASTS else operand).dtypes
        return source if keeps_type and all_same(step.shapes, source.shapes) else None

    for step in theirs:
        if source := unchanged(step):
            aliases[step] = source
    position = 0
    for step in ours:
        while theirs[position] in aliases and not matches(step, theirs[position]):
            position += 1
        other = theirs[position]
        if matches(step, other):
            counterparts[step] = aliases.get(other, other)
            position += 1
        elif source := unchanged(step):
            counterparts[step] = source
        else:
            return other.place if step.target == "return" else step.place
    return None
