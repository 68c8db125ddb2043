"""`ampc.export`. docs/ahead-of-time.md is its manual."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import sympy
import torch

from ampc import _capture, _dims, _library, _shapes, _standalone, _structure, _torch, _trace_steps
from ampc._dims import Axis, Dims, Point
from ampc._errors import Error, FallbackWarning
from ampc._extern import Extern
from ampc._files import replacing
from ampc._ir import Place
from ampc._named_sizes import NamedSymbols
from ampc._options import Options
from ampc._shapes import Outline
from ampc._sizes import typical_sizes
from ampc._trace import Example, Traced, TraceFailed, trace
from ampc._transformers import install_output_hooks
from ampc._weights import Weights, holders

T = TypeVar("T")


def export(
    model: Callable[..., Any],
    inputs: Any,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dtype: str | torch.dtype | None = None,
    dynamic_shapes: Any = None,
    policy: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a model's IR to `path`, and its weights beside it with the suffix `.safetensors`.

    `inputs` is a tensor, a tuple of positional arguments or a dict of keyword arguments. `dtype`
    is autocast's type, by default the ambient one or else "bf16".
    `dynamic_shapes` is spelt as for torch.export. `policy`, a name or a policy file, is copied into
    the IR as its default.
    """
    ir_path = Path(path)
    if ir_path.suffix == ".safetensors":
        raise ValueError(
            f"ampc: the weights would overwrite {ir_path}; give a name like model.mlir"
        )
    if not ir_path.parent.is_dir():
        raise FileNotFoundError(f"ampc: there is no directory {ir_path.parent}")
    options = Options.parse({"dtype": dtype, "policy": policy})
    given = options.dtype or _capture.autocast_dtype() or torch.bfloat16
    example = example_of(model, inputs, kwargs or {})
    dims = _dims.parse(dynamic_shapes, example.tree, example.tensors)
    exporter, text = with_output_hooks(example, lambda: _run(example, dims, given, options))
    # IR that does not verify must not replace a good file.
    options.require_matches(_library.Module(text, ()))
    for warning, category in exporter.warnings.items():
        warnings.warn(f"ampc: {warning}", category, stacklevel=2)
    with replacing(ir_path) as ir:
        ir.write_text(text, encoding="ascii")
        with replacing(ir_path.with_suffix(".safetensors")) as weights:
            safetensors.torch.save_file(exporter.weights.stored(), weights, {"format": "pt"})
            weights.chmod(ir.stat().st_mode)  # safetensors ignores the umask.


def example_of(model: Any, inputs: Any, kwargs: Mapping[str, Any]) -> Example:
    if not callable(model):
        raise TypeError(f"ampc: the model must be a module or a function, not {type(model)}")
    if isinstance(inputs, Mapping):
        inputs, kwargs = (), dict(**inputs, **kwargs)
    args = inputs if isinstance(inputs, tuple | list) else (inputs,)
    example = Example.of(_torch.uncompiled(model), args, kwargs)
    for name, x in zip(_structure.names(example.tree), example.tensors, strict=True):
        _capture.check_tensors(x, f"the input {name}")
        _standalone.check_type(x, f"the input {name}")
    return example


def with_output_hooks(example: Example, run: Callable[[], T]) -> T:
    """Runs again if the trace failed where Transformers installs its hooks."""
    try:
        return run()
    except TraceFailed as error:
        if not install_output_hooks(error.place, holders(example.model).values()):
            raise
        return run()


def run_once(example: Example, dims: Dims, dtype: torch.dtype) -> tuple["_Exporter", str]:
    """Exports one trace, without learning whether other types would be traced alike."""
    exporter = _Exporter(example, dims, dtype)
    return exporter, exporter.run(finds_tie=False)


class _ReturnsLoss(Exception):
    """The model must be traced again, with gradients."""


def _run(
    example: Example, dims: Dims, dtype: torch.dtype, options: Options
) -> tuple["_Exporter", str]:
    """Exports for training if the model returns a loss, unless only inference is possible."""
    policy = options.policy_text()
    with contextlib.suppress(_ReturnsLoss):
        exporter = _Exporter(example, dims, dtype, refuses_loss=True)
        return exporter, exporter.run(policy=policy)
    try:
        exporter = _Exporter(dataclasses.replace(example, trains=True), dims, dtype)
        return exporter, exporter.run(policy=policy)
    except Error as error:
        exporter = _Exporter(example, dims, dtype)
        exporter.warnings[f"{error}; the exported model cannot be trained"] = UserWarning
        with contextlib.suppress(Error):
            return exporter, exporter.run(policy=policy)
        raise


class _Exporter:
    """Translates one trace, and makes others to learn which types and sizes it is right for."""

    def __init__(
        self, example: Example, dims: Dims, dtype: torch.dtype, *, refuses_loss: bool = False
    ) -> None:
        self._example, self._dims, self._dtype = example, dims, dtype
        self._refuses_loss = refuses_loss
        self._ambient = None if dtype == torch.float32 else dtype
        self._point = _shapes.general_point(dims)
        self._sizes = _shapes.at(dims.sizes, self._point)
        self.weights = Weights(example.model)
        self.results: _structure.Tree = ()
        self.externs: list[Extern] = []
        self.warnings: dict[str, type[Warning]] = {}

    def run(self, *, finds_tie: bool = True, policy: str | None = None) -> str:
        function, main, self.results = trace(
            self._example, self._ambient, self._sizes, self._sizes, self._translate
        )
        declared = _shapes.declared_sizes(self._dims, main)
        symbols = NamedSymbols(declared.values(), {})
        conditions = _shapes.requirements(
            self._dims, main, lambda sizes, point: self._retrace(main, self._ambient, sizes, point)
        )
        for condition in conditions:
            if not _shapes.evaluate(condition, self._dims.example):
                raise Error(
                    f"the trace needs {symbols.condition(condition)}, which a size of 1 in the "
                    f"example does not meet; give a larger example, or leave that size static"
                )
        requires = [*symbols.conditions, *map(symbols.condition, conditions)]
        tie = self._tie(main) if finds_tie else None
        spelt = {axis: symbols.size(x) for axis, x in declared.items()}
        examples = {x: self._example.tensors[i].shape[dim] for (i, dim), x in spelt.items()}
        attributes = {
            "amp.dtype": self._dtype,
            "amp.tied_to_dtype": tie and str(tie),
            "amp.policy": policy,
            "amp.requires": list(dict.fromkeys(requires)) or None,
            "amp.typical": typical_sizes(examples),
            "amp.metadata": _structure.Signature(self._example.tree, self.results).to_json(),
        }
        return function.text(spelt, attributes)

    def _translate(self, traced: Traced) -> tuple[_standalone.Function, Outline, _structure.Tree]:
        _check_results(traced.results)
        if self._refuses_loss and traced.returns_loss():
            raise _ReturnsLoss
        sizes, unnamed = self._dims.sizes, self._dims.unnamed
        meaning = _shapes.meaning(traced, sizes, unnamed)
        steps = _trace_steps.record(traced, self._ambient, meaning)
        with _torch.fake_inputs(traced.examples) as fakes:
            capture = _capture.capture(traced.graph, traced.examples, fakes)
            if capture.device.type != "cpu":
                raise Error(
                    f"the model uses {capture.device}; export it on the CPU, whatever the target"
                )
            declared = _shapes.declared_sizes(
                self._dims, _shapes.outline(traced, [], sizes, unnamed)
            )
            symbols = NamedSymbols(declared.values(), meaning)
            names = _structure.names(self._example.tree)
            function = _standalone.Function(traced, capture, names, symbols, self.weights)

        self.externs = function.externs
        for x in function.externs:
            text = f"{x.place}: cannot compile {x.name}: {x.reason}; `ampc compile` will refuse it"
            self.warnings[text] = FallbackWarning
        if traced.keeps_tensors:
            text = "the model stores a tensor in an object, which the exported model will not do"
            self.warnings[text] = UserWarning
        return function, _shapes.outline(traced, steps, sizes, unnamed), traced.results

    def _tie(self, main: Outline) -> Place | None:
        """The first line that would be traced otherwise under another type."""
        static = {axis: sympy.Integer(size) for axis, size in self._sizes.items()}
        for other in (torch.bfloat16, torch.float16, None):
            if other != self._ambient:
                place, _ = self._retrace(main, other, static, self._point)
                if place is not None:
                    return place
        return None

    def _retrace(
        self, main: Outline, dtype: torch.dtype | None, sizes: dict[Axis, sympy.Expr], point: Point
    ) -> tuple[Place | None, Outline | None]:
        """Where the trace for this type and these sizes first differs, or else its outline."""

        def finish(traced: Traced) -> Outline:
            steps = _trace_steps.record(traced, dtype, _shapes.meaning(traced, sizes, set()))
            return _shapes.outline(traced, steps, sizes, set())

        dynamic = {axis for axis, size in sizes.items() if size.free_symbols}
        try:
            other = trace(self._example, dtype, _shapes.at(sizes, point), dynamic, finish)
        except TraceFailed as error:  # The model rejects the type or the size.
            return error.place, None
        place = _trace_steps.first_difference(
            main.steps, other.steps, dtype, lambda x: _shapes.evaluate(x, point)
        )
        return place, None if place else other


def _check_results(tree: _structure.Tree) -> None:
    if not _structure.names(tree):
        raise Error("the model returns no tensor")
    for path, (kind, name) in _structure.leaves(tree):
        if kind == "other":
            where = f" as {_structure.dotted(path)}" if path else ""
            raise Error(f"the model returns a {name}{where}, which an artifact cannot return")
