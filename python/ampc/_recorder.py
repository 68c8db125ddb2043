"""`ampc.Recorder`, which keeps the first step that is not finite for `ampc.diagnose` to replay."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ampc import _capture, _structure, _torch
from ampc._options import Options
from ampc._weights import modules_of, named_tensors


@dataclass
class Step:
    """One call of a model, with its tensors on the CPU. It can be pickled."""

    number: int  # Calls count from 1.
    args: tuple[Any, ...] = field(repr=False)
    kwargs: dict[str, Any] = field(repr=False)
    weights: dict[str, Tensor] = field(repr=False)
    modes: list[bool] = field(repr=False)  # Whether each module was training.
    random_state: Tensor = field(repr=False)
    device: str
    dtype: torch.dtype | None  # Autocast's.
    loss_scale: float = 1.0
    # Those that arrived at each result, unscaled. Empty if the forward failed.
    gradients: list[Tensor | None] = field(default_factory=list, repr=False)

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options of the replay: those that are given, or else the step's."""
        dtype = Options.parse(given).dtype or self.dtype or _capture.autocast_dtype()
        if dtype is None:
            raise ValueError(
                'ampc: the step was recorded outside autocast, so give options={"dtype": ...}'
            )
        return {"target": "cuda" if self.device == "cuda" else "cpu", **given, "dtype": dtype}

    @contextlib.contextmanager
    def restored(self, model: Any) -> Iterator[Any]:
        """Puts the model and the generator back as they were for a while, and gives the model."""
        model = _bare(model)
        tensors, modules = dict(named_tensors(model)), modules_of(model)
        layout = {name: (x.shape, x.dtype) for name, x in self.weights.items()}
        if len(modules) != len(self.modes) or any(
            name not in tensors or (tensors[name].shape, tensors[name].dtype) != expected
            for name, expected in layout.items()
        ):
            raise ValueError("ampc: the step was recorded from another model")
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.set_rng_state(self.random_state)
            for module, mode in zip(modules, self.modes, strict=True):
                stack.callback(setattr, module, "training", module.training)
                module.training = mode
            for name, kept in self.weights.items():
                stack.callback(setattr, tensors[name], "data", tensors[name].data)
                tensors[name].data = kept
            yield model


class Recorder:
    """Calls `model`, and keeps as `failure` the first step with results or gradients not finite.

    A loss scaler makes gradients overflow on purpose, so the first step with such results replaces
    one with such gradients, unless those have spoilt the weights. Give the `scaler`, if there is
    one, for the scale to be recorded.
    """

    def __init__(
        self, model: Callable[..., Any], scaler: torch.amp.GradScaler | None = None
    ) -> None:
        self.failure: Step | None = None
        self._model, self._scaler = model, scaler
        self._calls = 0
        self._masked: set[int] | None = None

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._calls += 1
        if self.failure is not None and not self.failure.gradients:
            return self._model(*args, **kwargs)
        call = _Call(self._calls, _bare(self._model), args, kwargs)
        output = self._model(*args, **kwargs)
        _, results = _split(output)
        if self._has_failed(results):
            if self.failure is None or _are_finite(call.parameters.values()):
                self._keep(call.step(self._scale()), "results")
        elif self.failure is None:
            call.await_backward(results, self._check_gradients)
        return output

    def _has_failed(self, results: list[Tensor]) -> bool:
        """A result that holds minus infinity from the first call on is taken to be masked."""
        floats = {i: x.detach() for i, x in enumerate(results) if x.is_floating_point()}
        if self._masked is None:
            self._masked = {i for i, x in floats.items() if x.numel() > 1 and x.isneginf().any()}
        return not _are_finite(
            x.clamp(min=0) if i in self._masked else x for i, x in floats.items()
        )

    def _check_gradients(self, call: "_Call") -> None:
        if self.failure is None and not _are_finite(x.grad for x in call.parameters.values()):
            self._keep(call.step(self._scale()), "gradients")

    def _scale(self) -> float:
        return float(self._scaler.get_scale()) if self._scaler else 1.0

    def _keep(self, step: Step, what: str) -> None:
        self.failure = step
        warnings.warn(
            f"ampc: the {what} of step {step.number} are not finite; "
            "ampc.diagnose(model, recorder.failure) replays it",
            RuntimeWarning,
            stacklevel=4,  # Past the wrapper of torch.compiler.disable.
        )


class _Call:
    """What may have changed by the time that a step is known to have failed."""

    def __init__(self, number: int, model: Any, args: Any, kwargs: Any) -> None:
        self._number = number
        self._arguments = args, kwargs
        self._tree, inputs = _split(self._arguments)
        self._inputs = [x.detach().clone() for x in inputs]
        tensors = dict(named_tensors(model))
        self.parameters = {name: x for name, x in tensors.items() if isinstance(x, nn.Parameter)}
        self._buffers = {
            name: x.detach().clone() for name, x in tensors.items() if name not in self.parameters
        }
        self._modes = [x.training for x in modules_of(model)]
        self._random_state = torch.get_rng_state()
        devices = (x.device for x in (*self.parameters.values(), *inputs))
        self._device = next(devices, torch.device("cpu"))
        self._dtype = _capture.autocast_dtype(self._device)
        self._gradients: list[Tensor | None] = []

    def await_backward(self, results: list[Tensor], finish: Callable[["_Call"], None]) -> None:
        """Has `finish` called at the end of each backward pass through the results."""
        count = len(results)

        def note(position: int, gradient: Tensor | None) -> None:
            if not self._gradients:
                self._gradients = [None] * count
                _torch.after_backward(end)
            self._gradients[position] = gradient

        def end() -> None:
            finish(self)
            self._gradients = []

        for position, x in enumerate(results):
            if x.grad_fn is not None:
                x.register_hook(functools.partial(note, position))

    def step(self, scale: float) -> Step:
        args, kwargs = _structure.substitute(
            self._arguments, self._tree, [x.cpu() for x in self._inputs]
        )
        weights = {**self.parameters, **self._buffers}
        return Step(
            self._number,
            args,
            kwargs,
            {name: x.detach().to("cpu", copy=True) for name, x in weights.items()},
            self._modes,
            self._random_state,
            self._device.type,
            self._dtype,
            scale,
            [x if x is None else x.detach().float().cpu() / scale for x in self._gradients],
        )


def _bare(model: Any) -> Any:
    model = _torch.uncompiled(model)
    return _bare(model.module) if isinstance(model, nn.parallel.DistributedDataParallel) else model


def _split(nested: Any) -> tuple[_structure.Tree, list[Tensor]]:
    return _structure.number(
        _structure.describe(nested), lambda x: "tensor" if isinstance(x, Tensor) else None
    )


def _are_finite(tensors: Iterable[Tensor | None]) -> bool:
    """It waits for the device once."""
    present = (x.detach() for x in tensors if x is not None)
    values = (_torch.stored_values(x) if x.is_sparse else x for x in present)
    flags = [x.isfinite().all() for x in values]
    return not flags or bool(torch.stack([x.to(flags[0].device) for x in flags]).all())
