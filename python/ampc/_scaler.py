"""`ampc.GradScaler`. It replaces the arithmetic of PyTorch's class, and inherits the rest."""

import itertools
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ampc import _scaler_kernels as kernels
from ampc import _torch
from ampc._errors import ScalerWarning
from ampc._scaler_kernels import MIN_SCALE, Gradients
from ampc._scaler_ranks import Ranks, agree

# Skipping counts as permanent after this many steps in a row that could not lower the scale.
STUCK_STEPS = 20

_FLOAT32 = torch.finfo(torch.float32)


class GradScaler(_torch.GradScaler):
    """A drop-in for `torch.amp.GradScaler` that also says what overflowed.

    The scale never reaches zero or infinity. Ranks that train through DistributedDataParallel skip
    a step together; `process_group` names a group that always does, or is False for none.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        process_group: "torch.distributed.ProcessGroup | Literal[False] | None" = None,
    ) -> None:
        super().__init__(
            device, init_scale, growth_factor, backoff_factor, growth_interval, enabled
        )
        if self.is_enabled():
            self._set_initial_scale(_usable(init_scale))
        self._ranks = Ranks(process_group if self.is_enabled() else False)
        # The skipped and the stuck steps: beside the scale, and as the host last saw them.
        self._counts = self._seen_counts = torch.zeros(2, dtype=torch.int64, device="cpu")
        self._has_warned = False
        self._expects_sparse = False
        # For each optimizer of the latest iteration, a flag for each parameter on each device.
        self._flags: dict[int, tuple[Callable[[], Optimizer | None], list[Tensor]]] = {}
        self._are_flags_old = False

    # ---- Beyond PyTorch's class ----

    def get_skipped_steps(self) -> int:
        """How many iterations have overflowed. It waits for the device."""
        return int(self._counts[0])

    def get_overflowed_parameters(self, module: nn.Module | None = None) -> list[str]:
        """Those whose gradients overflowed here in the latest iteration. It waits for the device.

        A name comes from `module`, or else from an optimizer made from `named_parameters()`, or
        else is a place such as "param_groups[0][3]".
        """
        known = {id(x): name for name, x in module.named_parameters()} if module is not None else {}
        names = []
        for get_optimizer, flags in self._flags.values():
            if (optimizer := get_optimizer()) is not None:
                positions = {i for each in flags for i in each.nonzero().flatten().tolist()}
                listed = enumerate(_named_parameters(optimizer))
                names += [known.get(id(x), name) for i, (name, x) in listed if i in positions]
        return names

    # ---- Unscaling ----

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _unscale(
        self, optimizer: Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[torch.device, Tensor]:
        groups = (group["params"] for group in optimizer.param_groups)
        parameters = list(itertools.chain.from_iterable(groups))
        gradients = self._read_gradients(parameters, allow_fp16)
        flags: list[Tensor] = []
        if gradients is None:
            found = super()._unscale(optimizer, inv_scale, found_inf, allow_fp16)
        elif gradients.has_float16 and not allow_fp16:
            raise ValueError("Attempting to unscale FP16 gradients.")
        else:
            found, flags = gradients.unscale(inv_scale, found_inf)

        if self._are_flags_old:
            self._flags, self._are_flags_old = {}, False
        self._flags[id(optimizer)] = _weakly(optimizer), flags

        if ranks := self._ranks.groups_for(parameters):
            # A rank with no gradients takes part too, and so has a check on record.
            found = {found_inf.device: _total([found_inf, *found.values()], found_inf.device)}
            agree(found[found_inf.device], ranks)
        return found

    def _read_gradients(self, parameters: list[Tensor], allow_fp16: bool) -> Gradients | None:
        # Asking each gradient whether it is sparse would cost a third more, so first try without.
        if not self._expects_sparse and (dense := Gradients.read([x.grad for x in parameters])):
            return dense
        self._expects_sparse = True
        return Gradients.read([_stored_gradient(x, allow_fp16) for x in parameters])

    # ---- The scale ----

    def _allocate(self, device: torch.device) -> None:
        super()._allocate(device)
        self._counts = self._seen_counts.to(device)
        if self._counts.is_cuda:
            self._seen_counts = self._seen_counts.pin_memory()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends the iteration: adjusts the scale, or sets it to `new_scale`."""
        if not self.is_enabled():
            return
        scale, tracker = self._scale_and_tracker()
        found = self._checks()
        rule = self.get_growth_factor(), self.get_backoff_factor(), self.get_growth_interval()
        if new_scale is not None:
            super().update(_usable(new_scale) if isinstance(new_scale, float) else new_scale)
            scale.copy_(torch.where(scale >= _FLOAT32.tiny, scale, MIN_SCALE))
            scale.clamp_(max=_FLOAT32.max)
            # What follows only counts the step.
            scale, tracker, rule = scale.clone(), tracker.clone(), (1.0, 1.0, 0)
        elif not found:
            raise AssertionError("No inf checks were recorded prior to update.")

        if found:
            found_inf = _total(found, scale.device)
            agree(found_inf, self._ranks.finish_iteration())
            kernels.update(scale, tracker, self._counts, found_inf, rule)
        self._forget_checks()
        self._are_flags_old = True
        self._warn_if_stuck()

    def _warn_if_stuck(self) -> None:
        # A GPU's counts arrive some steps late, which is better than waiting for them.
        self._seen_counts.copy_(self._counts, non_blocking=True)
        if self._has_warned or self._seen_counts.tolist()[1] < STUCK_STEPS:
            return
        if self._counts.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        self._has_warned = True
        names = self.get_overflowed_parameters()
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        warnings.warn(
            f"ampc: every step is being skipped, and the scale stays at {self.get_scale():g}. "
            f"{f'The gradients of {listed}' if names else 'Some gradients'} are not finite. "
            "Check the loss and the forward pass for infinities and NaNs.",
            ScalerWarning,
            stacklevel=4,  # Past `update` and its decorator.
        )

    # ---- Saving ----

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the state of this class or of PyTorch's, even one whose scale has collapsed."""
        if self.is_enabled() and state_dict:
            state_dict = {**state_dict, "scale": _usable(state_dict["scale"])}
        super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        counts = self._counts.to("cpu", copy=True)
        return {**super().__getstate__(), "_counts": counts, "_seen_counts": counts, "_flags": {}}


def _usable(scale: float) -> float:
    """The scale, if both it and its inverse are positive and finite in float32."""
    if _FLOAT32.tiny <= scale <= _FLOAT32.max:
        return scale
    nearest = _FLOAT32.max if scale > 1 else MIN_SCALE
    message = f"ampc: a scale of {scale:g} cannot be used, so it is set to {nearest:g}"
    warnings.warn(message, ScalerWarning, stacklevel=3)
    return nearest


def _stored_gradient(parameter: Tensor, allow_fp16: bool) -> Tensor | None:
    gradient = parameter.grad
    if gradient is None or not gradient.is_sparse:
        return gradient
    if allow_fp16 and gradient.dtype == torch.float16:  # Summing repeated entries may overflow.
        gradient = parameter.grad = gradient.coalesce()
    return _torch.stored_values(gradient)


def _total(flags: Iterable[Tensor], device: torch.device) -> Tensor:
    first, *others = flags
    total = kernels.moved(first, device, copy=True)
    for flag in others:
        total += kernels.moved(flag, device)
    return total


def _named_parameters(optimizer: Optimizer) -> Iterator[tuple[str, Tensor]]:
    for number, group in enumerate(optimizer.param_groups):
        places = (f"param_groups[{number}][{i}]" for i in itertools.count())
        yield from zip(group.get("param_names", places), group["params"], strict=False)


def _weakly(optimizer: Optimizer) -> Callable[[], Optimizer | None]:
    """The scaler must not keep a discarded model in memory."""
    try:
        return weakref.ref(optimizer)
    except TypeError:
        return lambda: optimizer
