"""Attention runs as a chain of kernels, a block of rows at a time, however it is written."""

import pytest
import torch
import torch.nn.functional as F

from ampc import _inspect
from support import AVX2, BF16, F16, Trial, compiled, leaf

pytestmark = pytest.mark.usefixtures("with_gradients")


def fused(q, k, v, bias):
    return F.scaled_dot_product_attention(q, k, v, bias)


def causal_and_grouped(q, k, v, _):
    return F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True)


def written_out(q, k, v, bias):
    scores = torch.tanh(q @ k.transpose(-1, -2) / 4) + bias
    weights = scores.masked_fill(bias[0] > 1, -torch.inf).softmax(-1)
    return (weights @ v).transpose(1, 2).flatten(2)


def with_its_weights(q, k, v, bias):
    weights = (torch.einsum("bhqd,bhkd->bhqk", q, k) + bias).softmax(-1)
    return weights @ v, weights


def operands(batch, queries, keys):
    q, k, v = leaf(batch, 4, queries, 8), leaf(batch, 4, keys, 8), leaf(batch, 4, keys, 20)
    return q, k, v, leaf(4, queries, keys)


def chains_in(graph):
    """How many the forward has, and the backward."""
    return [half.count("\nchain_") for half in graph.after(emit="plan").split("@main_backward")]


# 261 queries make several blocks and a shorter last one, in either direction.
@pytest.mark.parametrize(
    ("function", "queries", "dtype", "options"),
    [
        (fused, 261, BF16, {}),
        (causal_and_grouped, 261, F16, AVX2),
        (written_out, 17, BF16, {}),
        (with_its_weights, 288, None, {}),
    ],
)
def test_forward_and_backward_are_one_chain_each(function, queries, dtype, options):
    with _inspect.record() as graphs:
        Trial(function, **options).check(*operands(4, queries, 37), dtype=dtype)
    assert chains_in(graphs[0]) == [1, 1]


def causal(q, k, v, _):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize("lengths", [[790], [800, 101, 2]], ids=["static", "dynamic"])
def test_long_causal_attention_goes_in_bands(lengths):
    trial = Trial(causal, dynamic=len(lengths) > 1)
    with _inspect.record() as graphs:
        for n in lengths:
            trial.check(leaf(4, n, 8), leaf(4, n, 8), leaf(4, n, 6), None, dtype=BF16)
    (graph,) = graphs
    assert graph.after("autocast", "causal-bands").count("amp.scaled_dot_product_attention") == 3


def test_bands_drop_the_weights_that_whole_attention_would():
    """A mask in place of `is_causal` keeps it whole. Both draw the same random numbers."""
    q, k, v, mask = *torch.randn(3, 1, 780, 4), torch.ones(780, 780, dtype=torch.bool).tril()
    attend = compiled(lambda m: F.scaled_dot_product_attention(q, k, v, m, 0.5, m is None))
    results = []
    for given in (None, mask):
        torch.manual_seed(0)
        results.append(attend(given))
    torch.testing.assert_close(*results)


def test_one_chain_serves_every_size():
    trial = Trial(fused)
    with _inspect.record() as graphs:
        for sizes in (3, 100, 37), (2, 48, 5), (5, 2, 130), (2, 193, 16):
            trial.check(*operands(*sizes), dtype=BF16)
    assert chains_in(graphs[-1]) == [1, 1]
    assert len(graphs) == 2
