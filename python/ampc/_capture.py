"""Turns Dynamo's graph into ATen ops as they are before autocast, each with its place.

The trace is made above the autocast dispatch key, so `linear` and attention stay whole and the only
casts are the author's. Autocast still runs underneath, so the fake values have eager's types.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx

from ampc import _schema, _torch, _unseen
from ampc._errors import UnsupportedGraph
from ampc._ir import Place
from ampc._unseen import history


@dataclass(frozen=True)
class Input:
    fake: Any
    name: str
    is_weight: bool
    has_version: bool  # A tensor made in inference mode has no version counter.
    is_tracked: bool = False  # It needs a gradient.


@dataclass(frozen=True)
class Capture:
    """A graph whose calls have `meta["place"]`, and what eager execution does at its boundary."""

    module: fx.GraphModule
    inputs: list[Input]
    # For each output, the position in [*inputs, *outputs] of the first that is the same object.
    identities: list[int]
    # The positions of the outputs, and of the written inputs, that autograd would track.
    tracked_outputs: list[int]
    tracked_inputs: list[int]
    is_grad_enabled: bool  # Round the call. The graph may switch it on for itself.
    device: torch.device  # Where it runs. The graph of a GPU may hold tensors on the CPU too.


_CPU = torch.device("cpu")
_DEVICE_TYPES = "cpu", "cuda"


def autocast_dtype(device: torch.device = _CPU) -> torch.dtype | None:
    """The dtype of the autocast region that this thread is in, for tensors on `device`."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


@contextmanager
def autocast_off() -> Iterator[None]:
    with (
        torch.autocast("cpu", enabled=False, cache_enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def _devices(tree: Any) -> set[torch.device]:
    return {x.device for x in _torch.leaves(tree) if isinstance(x, Tensor)}


def _device_of(graph: fx.GraphModule) -> torch.device:
    graphs = [x.graph for x in graph.modules() if isinstance(x, fx.GraphModule)]
    values = [_torch.dynamo_value(node) for x in graphs for node in x.nodes]
    gpus = sorted((x for x in _devices(values) if x.type == "cuda"), key=str)
    if len(gpus) > 1:
        raise UnsupportedGraph(f"the graph has tensors on both {gpus[0]} and {gpus[1]}")
    return gpus[0] if gpus else _CPU


def lift_tensors(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """Makes last inputs of the tensors that a graph holds itself, as an optimizer's step does."""
    attributes = module.graph.find_nodes(op="get_attr")
    values = {x: operator.attrgetter(x.target)(module) for x in attributes}
    held = {node: x for node, x in values.items() if isinstance(x, Tensor)}
    if not held:
        return module, []
    graph = fx.Graph()
    copies = {x: graph.node_copy(x) for x in module.graph.find_nodes(op="placeholder")}
    for node in held:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = node.meta
    graph.output(graph.graph_copy(module.graph, copies))
    return fx.GraphModule(module, graph), list(held.values())


def capture(graph: fx.GraphModule, examples: Sequence[Any], fakes: Sequence[Any]) -> Capture:
    """Call this inside the backend, where the modes of the compiled call are in force."""
    placeholders = graph.graph.find_nodes(op="placeholder")
    inputs = []
    for node, example, fake in zip(placeholders, examples, fakes, strict=True):
        name, is_state = _torch.input_source(node)
        is_weight = is_state or isinstance(example, torch.nn.Parameter)
        has_version = isinstance(example, Tensor) and not example.is_inference()
        inputs.append(Input(fake, name, is_weight, has_version))
        check_tensors(fake, f"the input {name}")

    if _torch.has_dual_tensors():
        raise UnsupportedGraph("it is called in forward-mode differentiation")
    device = _device_of(graph)
    histories = list(map(history, fakes))
    requires_grad = [isinstance(x, Tensor) and x.requires_grad for x in fakes]
    with _same_modes_after():
        try:
            module, results = _trace(graph, device, Place(), itertools.count(1), fakes)
        except UnsupportedGraph:
            raise
        except Exception as error:  # Dynamo has run this graph already, so the program is valid.
            raise UnsupportedGraph(f"cannot trace the graph: {error}") from error

    outputs = [_torch.dynamo_value(x) for x in graph.graph.output_node().args[0]]  # type: ignore[union-attr]
    objects = [id(x) for x in (*map(_torch.dynamo_value, placeholders), *outputs)]
    identities = [objects.index(id(x)) for x in outputs]
    # Dynamo gives no history to the results of a nested region that it has seen before.
    tracked = [
        i
        for i, (x, traced) in enumerate(zip(outputs, results, strict=True))
        if identities[i] >= len(inputs)
        and (history(x) or (history(traced) and getattr(x, "requires_grad", False)))
    ]
    written = [i for i, x in enumerate(fakes) if history(x) is not histories[i]]
    if tracked or written:
        inputs = [replace(x, is_tracked=y) for x, y in zip(inputs, requires_grad, strict=True)]
    return Capture(module, inputs, identities, tracked, written, torch.is_grad_enabled(), device)


def check_tensors(tree: Any, what: str) -> None:
    """Refuses tensors that compiled code cannot address."""
    for x in _torch.leaves(tree):
        if not isinstance(x, Tensor):
            continue
        if x.device.type not in _DEVICE_TYPES:
            raise UnsupportedGraph(
                f"{what} is on {x.device}, but ampc compiles for the CPU and CUDA"
            )
        if x.layout != torch.strided or (not _torch.is_plain(x) and not x.is_complex()):
            raise UnsupportedGraph(f"{what} is not a plain dense tensor")


@contextmanager
def _same_modes_after() -> Iterator[None]:
    """Undoes what a trace does to this thread. Compiled code cannot leave a mode switched."""

    def modes() -> tuple[object, ...]:
        return torch.is_grad_enabled(), *(autocast_dtype(torch.device(x)) for x in _DEVICE_TYPES)

    before = modes()
    with ExitStack() as restored:
        for x in _DEVICE_TYPES:
            enabled = torch.is_autocast_enabled(x)
            restored.enter_context(torch.autocast(x, enabled=enabled, cache_enabled=False))
        restored.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        yield
        if modes() != before:
            raise UnsupportedGraph("the graph switches autocast or grad mode and leaves it so")


def _trace(
    graph: fx.GraphModule,
    device: torch.device,
    outer: Place,
    checkpoints: Iterator[int],
    fakes: Sequence[Any],
) -> tuple[fx.GraphModule, Any]:
    """The trace, and the fake results."""
    results = None

    def run(*args: Any) -> Any:
        nonlocal results
        with _unseen.NoHooks():
            results = _Placer(graph, device, outer, checkpoints).run(*args)
        return results

    return _torch.trace(run, fakes), results


class _Placer(fx.Interpreter):
    """Runs a Dynamo graph under the tracer, and marks the ATen nodes that each node leaves."""

    def __init__(
        self, graph: fx.GraphModule, device: torch.device, outer: Place, checkpoints: Iterator[int]
    ) -> None:
        """`outer` is the place of the node that calls this graph. `checkpoints` numbers those."""
        super().__init__(graph)
        self.extra_traceback = False
        self._tracer = _torch.Tracer()
        self._device = device
        self._outer = self._place = outer
        self._checkpoints = checkpoints
        self._regions: list[torch.autocast] = []
        self._checker = _unseen.Checker()

    def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().run(*args, **kwargs)
        except BaseException:
            for region in reversed(self._regions):
                region.__exit__(None, None, None)
            raise

    def run_node(self, n: fx.Node) -> Any:
        path = _torch.module_path(n) or self._outer.module
        self._place = Place(
            None,
            path,
            *_torch.source_line(n),
            n.meta.get("region"),
            checkpoint=self._outer.checkpoint,
        )
        operands = [self.env[x] for x in n.all_input_nodes]
        slots = {id(x): self._tracer.slot(x) for x in operands if isinstance(x, Tensor)}
        result = super().run_node(n)

        # An x.float() that changes nothing returns x, which would send every later use of x
        # through the cast. It keeps the history of x even under no_grad.
        old = slots.get(id(result))
        is_passed_on = old is not None and old is not self._tracer.slot(result)
        is_passed_on = is_passed_on and not _schema.is_mutating(self._tracer.node(result).target)

        no_grad = not torch.is_grad_enabled() and not is_passed_on
        device = _CPU if _devices([operands, result]) == {_CPU} else self._device
        place = replace(self._place, autocast=autocast_dtype(device), no_grad=no_grad)
        parts = []
        for node in reversed(self._tracer.graph.nodes):
            if node.op == "placeholder" or "place" in node.meta:
                break
            node.meta["place"] = place
            parts.append(node)
        self._checker.check(n, operands, result, parts, place)
        return self._tracer.split(result, old) if is_passed_on else result

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is _torch.ENTER_AUTOCAST:  # The tracer would record this call and not make it.
            self._regions.append(torch.autocast(*args[:3], cache_enabled=False))  # type: ignore[misc]
            self._regions[-1].__enter__()
            return self._regions[-1]
        if target is _torch.EXIT_AUTOCAST:
            self._regions.remove(args[0])
            return args[0].__exit__(None, None, None)
        if target is _torch.GET_DATA:  # The tracer would not see it.
            return args[0].detach()
        if target is _torch.CHECKPOINT:
            place = self._place
            if torch.is_grad_enabled() and place.checkpoint is None:
                place = replace(place, checkpoint=next(self._checkpoints))
            return _Placer(args[0], self._device, place, self._checkpoints).run(*args[1:])
        if target is _torch.NESTED_REGION:
            return _Placer(args[0], self._device, self._place, self._checkpoints).run(*args[2:])
        if target is _torch.CUSTOM_FUNCTION:
            return self._custom_function(*args, **kwargs)
        if _torch.is_function_transform(target):  # The tracer would lose track of its tensors.
            raise UnsupportedGraph("it uses torch.vmap or another function transform")
        return super().call_function(target, args, kwargs)

    def _custom_function(
        self, forward: fx.GraphModule, backward: fx.GraphModule, *inputs: Any, **marks: Any
    ) -> tuple[Any, ...]:
        """Inlines the forward of an autograd.Function, and leaves one node for its backward.

        The forward returns (outputs, saved). The backward takes a gradient for each output and then
        the saved values, and returns a gradient or None for each input.
        """
        with torch.no_grad():
            outputs, saved = _Placer(forward, self._device, self._place, self._checkpoints).run(
                *inputs
            )
        results = [x.detach() if getattr(x, "requires_grad", False) else x for x in outputs]
        positions = [
            i
            for i, x in enumerate(outputs)
            if isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())
            if i not in marks["non_differentiable_idx"]
        ]
        if not positions or not torch.is_grad_enabled():
            return tuple(results)

        with self._tracer.paused():
            tracked = [results[i].detach().requires_grad_().clone() for i in positions]
            gradients = [torch.empty_like(x) if isinstance(x, Tensor) else None for x in results]
            with torch.no_grad(), autocast_off():  # As in a backward pass.
                outer = replace(self._place, checkpoint=None)
                module, _ = _trace(
                    backward, self._device, outer, self._checkpoints, [*gradients, *saved]
                )
        arguments = list(inputs), results, positions, list(saved)
        self._tracer.record(_torch.CUSTOM_FUNCTION, module, arguments, tracked)
        for i, x in zip(positions, tracked, strict=True):
            results[i] = outputs[i].copy_(x) if i in marks.get("dirty_idx", ()) else x
        return tuple(results)
