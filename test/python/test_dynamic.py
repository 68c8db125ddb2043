"""Symbolic sizes and scalars: one compilation serves them all."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ampc import _inspect
from support import BF16, Trial, assert_same, compiled, whole_numbers


def count_compilations(function, calls, dtype=None, **options):
    trial = Trial(function, **options)
    with _inspect.record() as graphs:
        for args in calls:
            trial.check(*args, dtype=dtype)
    return len(graphs)


@pytest.mark.parametrize(("dynamic", "expected"), [(None, 2), (True, 1)])
def test_transformer_layer_at_many_sizes(dynamic, expected):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv = nn.LayerNorm(24), nn.Linear(24, 72)

        def forward(self, x):
            batch, length, _ = x.shape
            q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, 12).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return x + attended.transpose(1, 2).reshape(batch, length, 24)

    calls = [[torch.randn(b, n, 24)] for b, n in ((4, 7), (5, 9), (2, 70), (9, 2), (3, 3))]
    assert count_compilations(Layer(), calls, BF16, dynamic=dynamic) == expected


@pytest.mark.parametrize("columns", [40, 400], ids=["batched", "in_turn"])
def test_a_deep_product_at_depths_round_its_runs(columns):
    calls = [[torch.randn(n, 32), torch.randn(n, columns)] for n in (2600, 5, 1024, 3071)]
    assert count_compilations(lambda a, b: a.T @ b, calls, BF16, dynamic=True) == 1


def test_a_size_whose_half_meets_a_weight_is_static():
    with _inspect.record() as graphs:
        trial = Trial(nn.Sequential(nn.GLU(), nn.LayerNorm(10)), dynamic=True)
        for rows in (3, 5):
            trial.check(torch.randn(rows, 20))
    (graph,) = graphs
    assert "tensor<?x20xf32>" in graph.text


def test_convolutions_at_many_sizes():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 4, 2, 2),
        nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d(1),
    )
    calls = [[torch.randn(b, 3, h, w)] for b, h, w in ((2, 17, 20), (4, 32, 15), (5, 23, 23))]
    expected = 1 if torch.__version__ >= "2.13" else 2  # Its max_pool2d guards on a size's parity.
    assert count_compilations(model, calls, BF16, dynamic=True) == expected


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_position_of_a_long_row_counts_once(dynamic):
    def function(marked, x):
        return marked.amax(1), marked.amin(1), x.sum(1)

    subject = compiled(function, dynamic=dynamic)
    for length in (517, 512, 3):
        x = whole_numbers(length, length)
        marked = torch.cat([x, x.clone().fill_diagonal_(math.nan)])
        assert_same(subject(marked, x), function(marked, x))


def test_arithmetic_on_sizes():
    def function(x):
        rows, columns = x.shape
        scaled = x / math.sqrt(columns) + rows // 2 - (rows % 3) * rows**-0.5
        return scaled, x[: rows // 2, columns - 3 :] * 1, x.new_ones(int(rows * 1.5)), rows * 2 + 1

    calls = [[torch.randn(shape)] for shape in ((6, 9), (11, 5), (40, 33))]
    assert count_compilations(function, calls, dynamic=True) == 1


def test_integer_argument_of_either_sign():
    calls = [[whole_numbers(5), k] for k in (3, 8, -4, 2**40)]
    assert count_compilations(lambda x, k: (x.long() * k + k // 3, k - 1), calls, dynamic=True) == 1


def test_integer_argument_as_a_position():
    subject, x = (
        compiled(lambda x, k: (x[k] * 1, x[k:] * 1, x.tril(k)), dynamic=True),
        torch.randn(9, 4),
    )
    for k in (2, 5, -3, -6):
        assert_same(subject(x, k), (x[k], x[k:], x.tril(k)))


def test_float_argument():
    calls = [[torch.randn(4, 6).to(BF16), scale] for scale in (0.5, 1.25, -3.0)]
    assert count_compilations(lambda x, s: (x * s + 1 / s, s * 2), calls, dynamic=True) == 1


def test_derived_size_of_one_broadcasts():
    subject = compiled(lambda x, y: x[::3] + y, dynamic=True)
    for rows in (3, 2, 12):
        x, y = whole_numbers(rows, 5), whole_numbers(4, 5)
        assert_same(subject(x, y), x[::3] + y)


def test_scalar_read_from_a_tensor():
    def function(x):
        peak, count = x.max().item(), (x > 0).sum().item()
        return F.leaky_relu(x) * peak + count, count + 1, peak

    assert count_compilations(function, [[whole_numbers(4, 5)] for _ in range(3)]) == 1


def test_code_is_tuned_for_the_first_sizes_and_right_for_others():
    trial = Trial(lambda x: x.exp().sum(), dynamic=True)
    with _inspect.record() as graphs:
        for length in 200_000, 5:
            trial.check(torch.randn(length))
    # So long a sum is shared among threads, which takes a second kernel.
    assert [x.after(emit="plan").count("\nreduce_") for x in graphs] == [2]
