"""Dropout and the other random ops. Statistics are held to five standard deviations."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import BF16, F16, F64, assert_same, autocast, check, compiled, gradients, leaf

pytestmark = pytest.mark.usefixtures("with_gradients")


def assert_share(mask, p):
    assert abs(mask.double().mean() - p) < 5 * math.sqrt(p * (1 - p) / mask.numel())


def test_manual_seed_reproduces_a_sequence_of_calls():
    call, x = compiled(lambda x: (F.dropout(x, 0.5), F.dropout(x, 0.5))), torch.ones(64, 65)
    runs = []
    for seed in (7, 7, 8):
        torch.manual_seed(seed)
        runs.append([*call(x), *call(x)])
    assert_same(runs[0], runs[1])
    masks = [y != 0 for y in (*runs[0], *runs[2])]
    for i, mask in enumerate(masks):
        assert_share(mask[1:] == mask[:-1], 0.5)
        for other in masks[:i]:
            assert_share(mask == other, 0.5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_dropouts_and_their_gradients(dynamic):
    def function(x):
        inside = checkpoint(lambda y: F.dropout(y * 1, 0.75), x, use_reentrant=False)
        return (
            F.dropout(x, 0.75),
            F.dropout(x * 1, 0.75, inplace=True),
            inside,
            torch.native_dropout(x, 0.75, True)[0],
            F.dropout2d(x, 0.75),
            F.dropout1d(x.flatten(2), 0.75).view(x.shape),
            F.dropout(x, 1.0),
        )

    x = torch.ones(30, 20, 2, 3, dtype=F16, requires_grad=True)
    results = compiled(function, dynamic=dynamic)(x)
    for y in results[:6]:
        assert (y.dtype, y.unique().tolist()) == (F16, [0, 4])
        assert_share(y[..., 0, 0] != 0, 0.25)
    for y in results[4:6]:
        assert_same(y, y[..., :1, :1].expand_as(y))
    assert not results[6].any()
    total = sum(y * 2**i for i, y in enumerate(results))
    assert_same(torch.autograd.grad(total.sum(), x)[0], total.detach())


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_drops_the_same_weights_in_both_directions(is_causal):
    """Values that include an identity matrix reveal the weights, and so the mask."""

    def function(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, None, 0.25, is_causal)

    query, key, rest = (leaf(2, 3, 16, 8, dtype=F64) for _ in range(3))
    value = torch.cat([torch.eye(16).expand(2, 3, 16, 16), rest], -1)
    got = compiled(function)(query, key, value)
    visible = torch.ones(16, 16, dtype=torch.bool).tril(0 if is_causal else 16)
    kept = got[..., :16] != 0
    assert_share(kept[:, :, visible], 0.75)

    scores = (query @ key.mT / math.sqrt(8)).masked_fill(~visible, -math.inf)
    expected = (scores.softmax(-1) * kept / 0.75) @ value
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(gradients(y, [query, key, value]) for y in (got, expected)))


def test_dropout_between_recurrent_layers():
    """Dropping everything is the one case that must match eager."""
    check(nn.GRU(5, 6, num_layers=2, dropout=1.0), leaf(4, 3, 5))


def test_distributions():
    def function(x):
        return (
            (torch.rand(x.shape), torch.rand_like(x), torch.randn_like(x, dtype=torch.float32)),
            (
                torch.bernoulli(x),
                x.new_empty(x.shape).bernoulli_(0.9),
                F.alpha_dropout(x, 0.5, True),
            ),
        )

    x = torch.full((200, 100), 0.25, dtype=BF16)
    with autocast(BF16):
        got, expected = compiled(function)(x), function(x)
    assert [[y.dtype for y in z] for z in got] == [[y.dtype for y in z] for z in expected]
    (wide, narrow, normal), (chosen, filled, alpha) = got
    for uniform in (wide, narrow):
        assert 0 <= uniform.min() <= uniform.max() < 1
        assert_share(uniform < 0.375, 0.375)
    for limit in (-2.0, 0.0, 1.0):
        assert_share(normal < limit, float(torch.special.ndtr(torch.tensor(limit))))
    assert_share(chosen, 0.25)
    assert_share(filled, 0.9)
    assert_share(alpha > 0, 0.5)
    torch.testing.assert_close(alpha.unique(), expected[1][2].unique())


def test_fills_have_eagers_quartiles():
    def function(x):
        return [
            x.clone().uniform_(-1, 3),
            x.clone().normal_(2, 3),
            x.clone().log_normal_(0.5, 0.25),
            x.clone().exponential_(4),
            x.clone().cauchy_(1, 2),
            x.clone().geometric_(0.001),
        ]

    got, expected = compiled(function)(torch.ones(10_000)), function(torch.ones(200_000))
    for y, reference in zip(got, expected, strict=True):
        for share in (0.25, 0.5, 0.75):
            assert_share(y <= reference.quantile(share), share)


def test_storage_policy_leaves_the_odds_alone():
    """Rounded to bfloat16, one draw in 512 would be 1, which no probability exceeds."""
    call = compiled(torch.bernoulli, dtype="bf16", policy="true", exact_rounding=True)
    assert call(torch.ones(20000)).all()
