"""Checks one op: its results, arguments and gradients, against eager autocast and float64."""

import math
import re
import time
import warnings
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import ampc
from bench.accuracy import relative_error
from operators import samples
from support import F32, F64, assert_accurate, autocast, compiled, duplicate, tracked

_DRAWS = 32
_UNINITIALISED = r"(new_)?empty.*|resize_.*"


@dataclass
class Outcome:
    name: str
    settings: dict
    calls: int = 0
    is_real: bool = True  # No tensor is complex or sparse.
    fallbacks: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    seconds: float = 0.0


def _applying(op, calls):
    """A function of each call's tensors. It copies results, or a view would reach no kernel."""
    function = op.op
    holes = [tree_map_only(Tensor, lambda _: Tensor, (x.args, x.kwargs)) for x in calls]

    def filled(x, tensors):
        if type(x) in (list, tuple):
            return type(x)([filled(y, tensors) for y in x])
        return tensors.pop(0) if x is Tensor else x

    def apply(groups):
        results = []
        for (args, kwargs), group in zip(holes, groups, strict=True):
            tensors = list(group)
            result = function(
                *filled(args, tensors), **{key: filled(x, tensors) for key, x in kwargs.items()}
            )
            parts = result if isinstance(result, tuple | list) else [result]
            results.append([x.clone() if isinstance(x, Tensor) else x for x in parts])
        return results

    return apply


def _copy(x, widen):
    if x.layout != torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    return duplicate(x, widen=widen)


def _weights(results):
    """Exact in every type, and the same whichever other calls share the graph."""
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(-8, 9, x.shape, generator=generator).to(x.dtype) / 8 for x in results]


def _comparable(x):
    x = x.detach().to_dense().resolve_conj()
    return torch.view_as_real(x) if x.is_complex() else x


def _run(function, calls, region, *, widen=False):
    """For each call: its results, its arguments afterwards, and their gradients."""
    groups = [[_copy(x, widen) for x in call.tensors()] for call in calls]
    with autocast(region):
        results = function(groups)
    weights = [weight for x in results for weight in _weights(tracked(x))]
    if weights and tracked(groups):
        torch.autograd.backward(tracked(results), weights, inputs=tracked(groups))
    states = []
    for result, group in zip(results, groups, strict=True):
        # A gradient that is all zeros may be absent: see docs/training.md.
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in tracked(group)]
        flags = [x.requires_grad for x in tree_leaves(result) if isinstance(x, Tensor)]
        state = {"result": result, "argument": group, "gradient": gradients, "tracking": flags}
        states.append(tree_map_only(Tensor, _comparable, state))
    return states


class _Checker:
    def __init__(self, op, outcome):
        self._op, self._outcome = op, outcome
        self._low = getattr(torch, outcome.settings["dtype"])

    def eager(self, call):
        return _run(_applying(self._op, [call]), [call], self._low)[0]

    def eager_accepts(self, call):
        try:
            self.eager(call)
        except Exception:  # Kernels refuse a type with any kind of exception.
            return False
        return True

    def _exact(self, call, eager):
        """Eager's own results stand in where there is no float64 kernel, which is stricter."""
        args, kwargs = tree_map(lambda x: F64 if x is F32 else x, (call.args, call.kwargs))
        wide = replace(call, args=args, kwargs=kwargs)
        torch.set_default_dtype(F64)
        try:
            return _run(_applying(self._op, [wide]), [wide], None, widen=True)[0]
        except Exception:
            return eager
        finally:
            torch.set_default_dtype(F32)

    def _references(self, call):
        """Eager's state and float64's, and whether the values are determined at all."""
        before = torch.get_rng_state()
        eager = self.eager(call)
        is_random = not torch.equal(before, torch.get_rng_state())
        is_determined = not is_random and not re.fullmatch(_UNINITIALISED, self._op.name)
        return eager, self._exact(call, eager), is_determined

    def _compile_and_run(self, calls, *, fullgraph):
        torch.compiler.reset()
        dynamic = self._outcome.settings["dynamic"]
        function = _applying(self._op, calls)
        subject = compiled(function, fallback=True, fullgraph=fullgraph, dynamic=dynamic)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ampc.FallbackWarning)
            states = _run(subject, calls, self._low)
        messages = [str(x.message) for x in caught if x.category is ampc.FallbackWarning]
        return subject, states, [re.sub(r"^ampc: (\S+:\d+: )?", "", x) for x in messages]

    def check(self, calls):
        """One graph holds all the calls, unless one of them keeps the others from compiling."""
        try:
            try:
                subject, states, fallbacks = self._compile_and_run(calls, fullgraph=True)
            except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
                if len(calls) > 1:
                    raise
                subject, states, fallbacks = self._compile_and_run(calls, fullgraph=False)
                fallbacks.append("Dynamo breaks the graph")
            is_spoilt = any("the whole graph" in x for x in fallbacks)
        except Exception as error:
            if len(calls) == 1:
                self._fault(calls[0], f"{type(error).__name__}: {error}")
                return
            self._check_apart(calls, error)
            return
        if is_spoilt and len(calls) > 1:
            self._check_apart(calls, None)
            return
        self._outcome.fallbacks = sorted({*self._outcome.fallbacks, *fallbacks})
        for position, state in enumerate(states):
            if fault := self._judge(subject, calls, position, state):
                self._fault(calls[position], fault)

    def _check_apart(self, calls, error):
        for call in calls:
            self.check([call])
        if error and not self._outcome.faults and not self._outcome.fallbacks:
            self._fault("the samples together", f"{type(error).__name__}: {error}")

    def _fault(self, call, text):
        self._outcome.faults.append(f"{call}: {' '.join(text.split())[:300]}")

    def _judge(self, subject, calls, position, got):
        call = calls[position]
        eager, exact, is_determined = self._references(call)
        if not is_determined:
            got, eager, exact = tree_map_only(Tensor, torch.zeros_like, (got, eager, exact))
        fault = _difference(got, eager, exact)
        if not fault or not re.search(r"\d, eager \d", fault):
            return fault

        # On a few elements either error is mostly luck, so measure both on more. These stay in.
        draws = [(got, eager, exact)]
        for seed in range(1, _DRAWS):
            other = samples.redrawn(self._op, call, self._outcome.settings["seed"] + seed)
            if other and self.eager_accepts(other):
                batch = [*calls[:position], other, *calls[position + 1 :]]
                state = _run(subject, batch, self._low)[position]
                draws.append((state, *self._references(other)[:2]))
        return _difference(*(tree_map(_joined, *states) for states in zip(*draws, strict=True)))


def _joined(*parts):
    return torch.cat([x.flatten() for x in parts]) if isinstance(parts[0], Tensor) else parts[0]


def _references_for(got, eager, exact):
    """An infinite error of eager's would bound nothing, so it is taken out of the references."""
    tensors = got, eager, exact
    if not all(isinstance(x, Tensor) and x.is_floating_point() for x in tensors):
        return eager, exact
    if not got.shape == eager.shape == exact.shape:
        return eager, exact
    exact = torch.where(eager.isinf() & (got == eager), eager.to(exact.dtype), exact)
    is_same = torch.equal(got.nan_to_num(), eager.nan_to_num())
    if not is_same and math.isinf(relative_error(eager, exact)):
        return exact.to(eager.dtype), exact
    return eager, exact


def _difference(got, eager, exact):
    for part in got:
        try:
            leaves = zip(*(tree_leaves(x[part]) for x in (got, eager, exact)), strict=True)
            pairs = [_references_for(*x) for x in leaves]
            assert_accurate(got[part], [x for x, _ in pairs], [x for _, x in pairs])
        except (AssertionError, ValueError) as error:
            types = [[getattr(x, "dtype", x) for x in y[part]] for y in (got, eager)]
            detail = f" (types {types[0]}, eager {types[1]})" if types[0] != types[1] else ""
            return f"{part} {str(error).removeprefix('result ')}{detail}"
    return None


def _is_real(op, call, low):
    tensors = call.tensors()
    with autocast(low):
        results = _applying(op, [call])([[_copy(x, False) for x in tensors]])
    tensors += [x for x in tree_leaves(results) if isinstance(x, Tensor)]
    return all(x.layout == torch.strided and not x.is_complex() for x in tensors)


def check(name, settings):
    start, op, outcome = time.process_time(), samples.OPS[name], Outcome(name, settings)
    checker = _Checker(op, outcome)
    low = getattr(torch, settings["dtype"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        calls = samples.choose(
            op, settings["samples"], low, settings["seed"], checker.eager_accepts
        )
        outcome.calls = len(calls)
        if calls:
            outcome.is_real = _is_real(op, calls[0], low)
            checker.check(calls)
    outcome.seconds = round(time.process_time() - start, 2)
    return outcome
