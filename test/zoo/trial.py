"""Runs one architecture in float64, under eager autocast and compiled, and compares the three."""

import copy
import math
import warnings
from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map

import ampc
from support import F32, F64, FloatMeansDouble, assert_accurate, autocast, duplicate, gradients

# An error is taken over this many batches together: on a few elements it is mostly chance.
BATCHES = 8


@dataclass
class Outcome:
    faults: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    graph_breaks: list[str] = field(default_factory=list)


class AllInFloat64(FloatMeansDouble):
    """For a model that names float32 as well as calling `float()`."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        args, kwargs = tree_map(lambda x: F64 if x is F32 else x, (args, kwargs))
        return super().__torch_function__(func, types, args, kwargs)


def prepare(architecture):
    """The model, with no dropout and no neutral weights, and its batches."""
    torch.manual_seed(0)
    specimen = architecture.build()
    batches = [specimen.draw() for _ in range(BATCHES)]
    for module in specimen.model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    with torch.no_grad():
        for parameter in specimen.model.parameters():
            if len(parameter.unique()) == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
        for batch in batches:  # Batch norms gather statistics.
            _call(specimen.model.train(), batch)
    return specimen.model, batches


def check(model, batches, dtype, *, trains):
    exact, eager, subject = (copy.deepcopy(model).train(trains) for _ in range(3))
    if hasattr(exact, "set_experts_implementation"):
        exact.set_experts_implementation("eager")  # The grouped matmul has no float64.
    with torch.set_grad_enabled(trains):
        with AllInFloat64():
            wide = tree_map(lambda x: duplicate(x, widen=True), batches)
            reference = _observe(exact.double(), exact, wide, None)
        # Where oneDNN has no 16-bit LSTM, eager needs it switched off.
        is_recurrent = any(isinstance(x, nn.RNNBase) for x in model.modules())
        with torch.backends.mkldnn.flags(not is_recurrent, None, None, None):
            baseline = _observe(eager, eager, batches, dtype)
        torch.compiler.reset()
        counters.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got = _observe(torch.compile(subject, backend="ampc"), subject, batches, dtype)
    outcome = Outcome(
        faults=list(_faults(got, baseline, reference)),
        fallbacks=[str(x.message) for x in caught if x.category is ampc.FallbackWarning],
        graph_breaks=[reason.splitlines()[0] for reason in counters["graph_break"]],
    )
    if not counters["stats"]["unique_graphs"]:
        outcome.faults.append("nothing was compiled")
    return outcome


def _call(model, batch):
    return model(**batch) if isinstance(batch, dict) else model(*batch)


def _observe(function, model, batches, dtype):
    """Every result, buffer and gradient by name, with the batches stacked."""
    seen = defaultdict(list)
    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    for batch in batches:
        with autocast(dtype):
            results = _call(function, batch)
        values = {f"result{keystr(path)}": x for path, x in tree_flatten_with_path(results)[0]}
        if model.training:
            values |= {f"buffer {name}": x for name, x in model.named_buffers()}
            found = gradients(results, list(weights.values()))
            values |= {f"gradient of {name}": x for name, x in zip(weights, found, strict=True)}
        for name, x in values.items():
            if isinstance(x, Tensor):
                seen[name].append(x.detach().clone())
    return {name: torch.stack(values) for name, values in seen.items()}


def _faults(got, eager, exact):
    for name in sorted(got.keys() ^ eager.keys()):
        yield f"{name}: only {'ampc' if name in got else 'eager'} has it"
    whole = math.hypot(*(x.norm() for name, x in exact.items() if name.startswith("gradient")))
    for name in (x for x in eager if x in got):
        # A gradient that is zero in theory has no relative error, and eager may hit it exactly.
        if name.startswith("gradient") and exact[name].norm() < 1e-12 * whole:
            is_negligible = got[name].norm() < torch.finfo(F32).eps * whole
            if is_negligible and got[name].dtype == eager[name].dtype:
                continue
        try:
            assert_accurate(got[name], eager[name], exact[name])
        except AssertionError as error:
            yield f"{name}: {str(error).removeprefix('result 0: ')}"
