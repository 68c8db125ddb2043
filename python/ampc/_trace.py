"""Has Dynamo trace a model, and stops before anything runs.

Each trace is of a new function, so it is in no cache and counts towards no limit. It sees stand-ins
for the inputs, so the caller's tensors get no marks.
"""

import inspect
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, fx

from ampc import _structure, _torch
from ampc._dims import Axis
from ampc._errors import Error
from ampc._ir import Place
from ampc._structure import Tree

T = TypeVar("T")


@dataclass(frozen=True)
class Example:
    """A model and the arguments of one call: `values` has them by name, `tree` their nesting."""

    model: Callable[..., Any]
    values: dict[str, Any]
    positional: int
    tree: Tree
    tensors: list[Tensor]
    trains: bool = False  # Whether it is traced with gradients.
    loss: Callable[[Any], Any] | None = None  # Is applied to what the model returns.
    tracks_inputs: bool = False  # Whether those that require a gradient get one.

    @staticmethod
    def of(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Example":
        values = dict(zip(_parameter_names(model, args, kwargs), args, strict=True)) | dict(kwargs)
        tree, tensors = _structure.number(
            _structure.describe(values), lambda x: "tensor" if isinstance(x, Tensor) else None
        )
        return Example(model, values, len(args), tree, tensors)


def _parameter_names(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    try:
        signature = inspect.signature(getattr(model, "forward", model))
    except ValueError:  # A builtin has none.
        signature = inspect.signature(lambda *args, **kwargs: None)
    try:
        signature.bind_partial(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"ampc: the inputs do not fit the model: {error}") from None
    parameters = signature.parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    for position in range(len(names), len(args)):
        names.append(_structure.distinct(f"input{position}", {*names, *kwargs}))
    return names[: len(args)]


@dataclass(frozen=True)
class Traced:
    """Dynamo's graph, with the leaves of `results` as its outputs."""

    graph: fx.GraphModule
    examples: Sequence[Any]  # The real value of each placeholder.
    inputs: list[int]  # The placeholder of each of the caller's tensors.
    results: Tree
    keeps_tensors: bool  # The model also stores tensors in objects that outlive the call.

    def returns_loss(self) -> bool:
        """Whether there are weights to train, and a real scalar comes first or is called `loss`."""
        names = _structure.names(self.results)
        outputs: Any = self.graph.graph.output_node().args[0]
        if not names or not any(getattr(x, "requires_grad", False) for x in self.examples):
            return False
        loss = _torch.dynamo_value(outputs[names.index("loss") if "loss" in names else 0])
        return isinstance(loss, Tensor) and loss.ndim == 0 and loss.is_floating_point()

    def size(self, axis: Axis) -> Any:
        placeholder = self.graph.graph.find_nodes(op="placeholder")[self.inputs[axis[0]]]
        return _torch.dynamo_value(placeholder).shape[axis[1]]


class TraceFailed(Error):
    """The graph breaks, or the model raises."""

    def __init__(self, error: Exception) -> None:
        self.place = Place(None, "", *_torch.failing_line(error))
        super().__init__(f"{self.place}: cannot export the model as one graph: {error}")


class _Finished(BaseException):
    """Ends a compilation once the graph has been seen. Dynamo would wrap an Exception."""


def _boundary(tensors: list[Tensor], results: Tree) -> Tensor:
    """Leaves a node that lists the inputs, unused ones included, and the results."""
    return torch.empty(0)


torch.compiler.allow_in_graph(_boundary)


def _call(
    model: Any, tensors: list[Tensor], args: Sequence[Any], kwargs: dict[str, Any], loss: Any
) -> None:
    if not torch.compiler.is_compiling():
        raise Error("export needs torch.compile, which is switched off")
    results = model(*args, **kwargs)
    _boundary(tensors, _structure.describe(results if loss is None else loss(results)))


def trace(
    example: Example,
    dtype: torch.dtype | None,
    sizes: Mapping[Axis, int],
    dynamic: Iterable[Axis],
    finish: Callable[[Traced], T],
) -> T:
    """Returns what `finish` makes of the trace, while Dynamo's sizes and modes are in force.

    `sizes` replace those of the example.
    """
    outcome: Future[T] = Future()

    def backend(graph: fx.GraphModule, examples: Sequence[Any]) -> NoReturn:
        try:
            outcome.set_result(finish(_cut(graph, examples)))
        except Exception as error:
            outcome.set_exception(error)
        raise _Finished

    function = types.FunctionType(_call.__code__.replace(), dict(globals()))
    with torch.inference_mode(False), torch.set_grad_enabled(example.trains):
        tensors = [_stand_in(x, i, sizes) for i, x in enumerate(example.tensors)]
        for x, given in zip(tensors, example.tensors, strict=True):
            x.requires_grad_(example.tracks_inputs and given.requires_grad)
        for position, dim in dynamic:
            _torch.mark_dynamic(tensors[position], dim)
        values = list(_structure.substitute(example.values, example.tree, tensors).items())
        args = [x for _, x in values[: example.positional]]
        kwargs = dict(values[example.positional :])
        compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=False)
        try:
            with (
                torch.autocast("cpu", dtype or torch.bfloat16, enabled=dtype is not None),
                # Choosing a library for a convolution would add guards on its sizes.
                torch.backends.mkldnn.flags(False, None, None, None),
                torch.backends.nnpack.flags(False),
                _torch.lines_on_regions(),
                _torch.without_logging(),
                _torch.listing_attributes(),
            ):
                compiled(example.model, tensors, args, kwargs, example.loss)
        except _Finished:
            pass
        except _torch.DynamoError as error:
            raise TraceFailed(error) from error
    return outcome.result(timeout=0)


def _stand_in(x: Tensor, position: int, sizes: Mapping[Axis, int]) -> Tensor:
    shape = [sizes.get((position, dim), size) for dim, size in enumerate(x.shape)]
    # The model may call view() in a way that only this order of dimensions allows.
    order = range(x.ndim) if x.is_contiguous() or 0 in x.stride() else x.dim_order()
    return torch.empty_permuted(shape, tuple(order), dtype=x.dtype, device="cpu")


def _cut(graph: fx.GraphModule, examples: Sequence[Any]) -> Traced:
    (boundary,) = graph.graph.find_nodes(op="call_function", target=_boundary)
    tensors, described = boundary.args

    def kind(x: Any) -> str | None:
        if not isinstance(x, fx.Node):
            return None
        return "tensor" if isinstance(_torch.dynamo_value(x), Tensor) else "number"

    results, nodes = _structure.number(described, kind)
    output = graph.graph.output_node()
    keeps_tensors = bool(output.all_input_nodes)
    output.args = (tuple(nodes),)
    graph.graph.erase_node(boundary)
    placeholders = graph.graph.find_nodes(op="placeholder")
    return Traced(graph, examples, list(map(placeholders.index, tensors)), results, keeps_tensors)
