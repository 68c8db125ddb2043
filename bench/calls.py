"""How each contender runs a workload."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch._dynamo.config
import torch._inductor.config
from torch import nn

from bench.isa import ISAS
from bench.settings import Contender, Settings
from bench.workloads import Workload

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}


# Every contender scales its loss by this, as a GradScaler would, or f16 gradients would underflow.
LOSS_SCALE = 128.0


@dataclass(frozen=True)
class Step:
    whole: Callable[[], Any]
    forward: Callable[[], Any]  # Without the loss and the backward.

    def __call__(self) -> Any:
        return self.whole()


def make_call(contender: Contender, workload: Workload, settings: Settings) -> Step:
    """One inference or training step, on the contender's own weights and inputs.

    Call it first in `compiling`. A training step returns the output and all the gradients.
    """
    own = copy.deepcopy(workload.model).train(settings.trains)
    model = _compile(contender, own, settings)
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in workload.inputs]
    leaves = [x for x in (*inputs, *own.parameters()) if x.requires_grad]
    region = functools.partial(
        torch.autocast, settings.device, DTYPES[settings.dtype], enabled=contender.autocast
    )

    def forward() -> Any:
        with torch.set_grad_enabled(settings.trains), region():
            return model(*inputs)

    def train() -> Any:
        output = forward()
        with torch.enable_grad():
            loss = workload.loss(output) * LOSS_SCALE
        return output, torch.autograd.grad(loss, leaves, allow_unused=True)

    return Step(train if settings.trains else forward, forward)


@contextlib.contextmanager
def compiling(contender: Contender, settings: Settings) -> Iterator[None]:
    """Global settings that one compiler needs and the others must not see."""
    with contextlib.ExitStack() as stack:
        if contender.engine == "inductor":
            # Dynamo reads this too, so torch.compile's options would set it too late.
            stack.enter_context(torch._inductor.config.patch(freezing=not settings.trains))
            # Importing ampc turns this on. Inductor's users have it off, and get oneDNN's LSTM.
            stack.enter_context(torch._dynamo.config.patch(allow_rnn=False))
        yield


def _compile(contender: Contender, model: nn.Module, settings: Settings) -> Callable[..., Any]:
    if contender.engine == "eager":
        return model
    # The copies share their code, so they would otherwise share Dynamo's cache and its limit.
    alike: dict[str, Any] = {"dynamic": contender.dynamic}
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:
        alike["isolate_recompiles"] = True
    if contender.engine == "inductor":
        return torch.compile(model, **alike)
    options: dict[str, Any] = {
        "freeze": not settings.trains,
        "fallback": False,
        "cpu": ISAS[settings.isa].ampc_cpu,
    }
    # With fullgraph, nothing can escape to eager PyTorch unseen.
    return torch.compile(model, backend="ampc", options=options, fullgraph=True, **alike)
