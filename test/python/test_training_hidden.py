"""Calls whose effect on autograd or autocast does not show in a trace of their ATen ops."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import ampc
from support import BF16, check, compiled, leaf

pytestmark = pytest.mark.usefixtures("with_gradients")


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


library = torch.library.Library("ampc_hidden", "DEF")
library.define("reverse(Tensor x) -> Tensor")
library.impl("reverse", lambda x: Reverse.apply(x * 2), "CompositeImplicitAutograd")


@torch.compiler.allow_in_graph
def whole_function(x):
    return Reverse.apply(x).exp()


@torch.compiler.allow_in_graph
def whole_no_grad(x):
    with torch.no_grad():
        y = x.cos()
    return x * y


@torch.compiler.allow_in_graph
def whole_region(x):
    with torch.autocast("cpu", enabled=False):
        return x @ x


@torch.compiler.allow_in_graph
def whole_hook(x):
    x.register_hook(lambda gradient: -gradient)
    return x.exp()


def in_cond(x):
    return torch.cond(x.sum() > 0, lambda x: Reverse.apply(x * 2) * 2, lambda x: x * 3, (x.abs(),))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (whole_function, "autograd.Function"),
        (torch.ops.ampc_hidden.reverse, "autograd.Function"),
        (in_cond, "autograd.Function"),
        (whole_no_grad, "grad mode"),
        (whole_region, "autocast region"),
        (whole_hook, "hook"),
    ],
)
def test_hidden_effect_runs_in_pytorch(call, reason):
    with pytest.warns(ampc.FallbackWarning, match=reason):
        check(lambda x: call(x.sin()), leaf(4, 4), dtype=BF16, fallback=True)


@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")  # Dynamo's handling varies by release.
def test_hook_on_a_computed_tensor():
    def function(x):
        y = x.sin()
        y.register_hook(lambda gradient: gradient * 2)
        return y.exp()

    check(function, leaf(4), fallback=True, fullgraph=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_keeps_its_tangent():
    call = compiled(lambda x: x.sin(), fallback=True, fullgraph=False)
    x = torch.randn(4)
    with forward_ad.dual_level():
        with pytest.warns(ampc.FallbackWarning, match="forward-mode"):
            call(x)
        y = call(forward_ad.make_dual(x, torch.ones(4)))  # PyTorch 2.16 breaks the graph for this.
        torch.testing.assert_close(forward_ad.unpack_dual(y).tangent, x.cos())


def test_cast_that_changes_nothing_hides_nothing():
    check(lambda x: x.float() * x, leaf(4))


def test_nested_region_is_compiled_in_place():
    region = torch.compiler.nested_compile_region(lambda x: x.sin())
    check(lambda x: region(region(x)), leaf(4))


@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
def test_compiled_optimizer_takes_each_step_once():
    def train(model, prepare):
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        step = prepare(optimizer.step)
        for _ in range(3):
            model(torch.ones(4)).square().sum().backward()
            step()
            optimizer.zero_grad()
        return model.state_dict(), optimizer.state_dict()["state"]

    model = nn.Linear(4, 3)
    expected = train(copy.deepcopy(model), lambda step: step)
    got = train(model, lambda step: compiled(step, fullgraph=False, fallback=True))
    torch.testing.assert_close(got, expected)
