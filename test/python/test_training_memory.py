"""A training step that is large enough to run in stages, and the memory that it needs."""

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ampc import _inspect
from bench.memory import peak_bytes, saved_bytes
from support import BF16, Trial, assert_same, autocast, compiled, gradients, leaf

pytestmark = pytest.mark.usefixtures("with_gradients")

MIB = 1 << 20


def deep(x, *weights):
    for weight in weights:
        x = (x @ weight).tanh()
    return x.sum(0)


def small_leaf(*shape):
    return (torch.randn(shape) / shape[0] ** 0.5).requires_grad_()


def stages_of_the_backward(graph):
    return graph.after(emit="plan").partition("@")[2].count("\nstage ")


def test_saved_values_make_room_for_gradients():
    """Each layer saves 1 MiB and has a gradient of 1 MiB."""
    x, weights = torch.randn(512, 512), [small_leaf(512, 512) for _ in range(12)]
    function = compiled(deep)

    def step():
        return gradients(function(x, *weights), weights)

    first = step()
    torch.testing.assert_close(first, gradients(deep(x, *weights), weights), rtol=1e-4, atol=1e-4)
    # Beyond those: two layers' own gradients, a packed operand, and each thread's scratch.
    assert peak_bytes(step, "cpu") < (12 + 4 + torch.get_num_threads() / 2) * MIB

    result = function(x, *weights)
    (result * 3).sum().backward(retain_graph=True)
    assert_same(gradients(result, weights), first)
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        gradients(result, weights)

    with saved_tensors_hooks(lambda y: y.double(), lambda y: y):
        result = function(x, *weights)
    assert_same(gradients(result, weights), first)


@torch.library.custom_op("ampc_memory_test::doubled", mutates_args=())
def doubled(x: Tensor) -> Tensor:
    return 2 * x


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda _, gradient: 2 * gradient)


class Tangle(nn.Module):
    """A skip connection and a small value outlive the externs, one of which takes a view."""

    def __init__(self):
        super().__init__()
        self.scales = nn.Parameter(torch.randn(3, 2048))

    def forward(self, small):
        skip = x = (small * self.scales[0]).softmax(1)
        x = (x * self.scales[1]).softmax(1) + x.flip(0)
        x = F.pad(doubled(doubled(x[:, 1:])[:, :-1]), (1, 1))
        return ((x * self.scales[2]).softmax(1) * skip * small).sum(0)


@pytest.mark.filterwarnings("ignore:ampc")
def test_views_externs_and_dynamic_sizes_cross_stages(on_every_target):
    with _inspect.record() as graphs:
        on_every_target(Tangle(), fallback=True, dynamic=True).check(leaf(3, 1))
    assert stages_of_the_backward(graphs[0]) > 1


def test_a_norms_gradient_is_stored_over_its_recomputed_input():
    def function(x, weight):
        gate, up = x.chunk(2, -1)
        y = (F.silu(gate) * up).float()
        return weight * (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    x, weight = leaf(512, 2048, dtype=BF16), leaf(1024)
    trial, arriving = Trial(function), torch.ones(512, 1024)
    trial.check(x, weight)

    def step():
        return torch.autograd.grad(trial.compiled(x, weight), [x, weight], arriving)

    # The result and the gradient of x take 2 MiB each. Of three temporaries, two are enough.
    assert peak_bytes(step, "cpu") < 6.5 * MIB


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))


def test_a_transformer_saves_under_60_percent_of_eager_float32():
    block, x = Block(64), leaf(2, 48, 64)
    with autocast(BF16):
        ours = saved_bytes(lambda: compiled(block)(x))
    assert ours < 0.6 * saved_bytes(lambda: block(x))
