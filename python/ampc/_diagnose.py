"""`ampc.diagnose`. docs/diagnose.md is its manual."""

import contextlib
import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_double, c_int, c_size_t
from typing import Any

from torch import Tensor

from ampc._analysis import Subject, describe
from ampc._library import DLTensor
from ampc._recorder import Step
from ampc._report import Report


class _Settings(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tolerance", c_double),
        ("loss_scale", c_double),
        ("max_trials", c_int),
        ("needs_loss", c_bool),
        ("gradients", POINTER(DLTensor)),
        ("gradient_count", c_size_t),
    )


class Diagnosis(Report):
    """What `ampc.diagnose` found."""

    @property
    def verdict(self) -> str:
        """One of "sound", "precision", "bad_data" and "fails_in_f32"."""
        return str(self.json()["verdict"])

    @property
    def keep_f32(self) -> list[str]:
        """The cure, to add to the option of this name. Empty if there is none, or no need."""
        cure = self.json()["cure"]
        return list(cure["keep_f32"]) if cure else []

    @property
    def loss_scales(self) -> tuple[float, float] | None:
        """The least and the greatest power of two that fit, if any gradient is in float16."""
        scales = self.json()["loss_scales"]
        return (scales["min"], scales["max"]) if scales else None


def diagnose(
    model: Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Tensor] | None = None,
    loss_scale: float | None = None,
    tolerance: float | None = None,
    max_trials: int | None = None,
    options: Mapping[str, Any] | None = None,
    **more_options: Any,
) -> Diagnosis:
    """Runs `model(*inputs, **kwargs)` in mixed precision and in float32, and explains any fault.

    `loss` turns the model's result into a scalar, whose backward is then diagnosed too. In place
    of the inputs, a step that an `ampc.Recorder` kept is replayed. `options`, and any other
    keywords, are those of torch.compile. The type is by default the ambient one, or else "bf16".
    """
    numbers = {"loss_scale": loss_scale, "tolerance": tolerance, "max_trials": max_trials}
    for name, value in numbers.items():
        if value is not None and not value > 0:
            raise ValueError(f"ampc: {name} must be positive, not {value}")
    if loss is not None and not callable(loss):
        raise TypeError("ampc: loss must be a function, which is given what the model returns")
    gradients: Sequence[Tensor | None] = ()
    with contextlib.ExitStack() as stack:
        options = {**(options or {}), **more_options}
        if len(inputs) == 1 and isinstance(step := inputs[0], Step):
            if kwargs:
                raise TypeError("ampc: a recorded step has its own keyword arguments")
            model = stack.enter_context(step.restored(model))
            inputs, kwargs, options = step.args, step.kwargs, step.options(options)
            gradients = step.gradients if loss is None else ()
            loss_scale = loss_scale or step.loss_scale
        subject = Subject(model, inputs, kwargs, options, loss=loss, gradients=bool(gradients))
        stack.enter_context(subject.running())
        arriving = (DLTensor * len(gradients))(
            *(DLTensor() if x is None else describe([x])[0] for x in gradients)
        )
        settings = _Settings(
            ctypes.sizeof(_Settings), tolerance or 0, loss_scale or 0, min(max_trials or 0, 2**30)
        )
        settings.needs_loss = loss is not None
        settings.gradients, settings.gradient_count = arriving, len(arriving)
        given = describe(subject.inputs)
        return Diagnosis("ampc_diagnose", subject.module.handle, given, len(given), byref(settings))
