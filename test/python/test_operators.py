"""A sample of PyTorch's operator database, and the cases that its samples leave out."""

import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from operators import workers
from support import BF16, assert_same, check, compiled, gradients, leaf, whole_numbers

INF, NAN = math.inf, math.nan


def test_seeded_sample(tmp_path):
    """It has a process of its own, as importing the database changes PyTorch's global state."""
    here = Path(__file__).parent
    path = os.pathsep.join([str(here), str(here.parents[1]), os.environ.get("PYTHONPATH", "")])
    arguments = ["--pick=6", "--samples=2", "--seed=1", "--jobs=1", f"--log={tmp_path / 'log'}"]
    run = subprocess.run(
        [sys.executable, "-m", "operators", *arguments],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "| All | 6 |" in run.stdout


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_crash_or_a_hang_costs_only_its_own_op():
    def function(item):
        while item == "hang":
            pass
        return signal.raise_signal(signal.SIGKILL) if item == "crash" else len(item)

    items = ["a", "crash", "bb", "hang", "ccc"]
    results = dict(workers.run(function, items, jobs=2, cpu_seconds=0.1))
    assert results.pop("crash").cause == "it crashed with SIGKILL"
    assert results.pop("hang").cause == "it ran for more than 0.1 s"
    assert results == {"a": 1, "bb": 2, "ccc": 3}


@pytest.mark.usefixtures("with_gradients")
def test_products_with_no_elements():
    check(lambda x, y, z: (x @ y, y.t() @ z), leaf(0, 5), leaf(5, 10), leaf(5, 0), dtype=BF16)


def test_interpolation_keeps_infinities():
    def function(x):
        return F.interpolate(x, scale_factor=2, mode="linear")

    x = torch.tensor([[[1.0, 2.0, INF, 3.0, 5.0, -INF, 4.0]]])
    assert_same(compiled(function)(x), function(x))


@pytest.mark.usefixtures("with_gradients")
def test_gradients_at_corners():
    def function(x, y):
        blind = torch.ops.aten._safe_softmax(x - INF, 1)
        return torch.cdist(x, x.detach().flip(0) * 2, INF), y.logit(), blind

    x = torch.tensor([[1.0, -1.0, 0.5], [0.0, 0.0, 0.0]], requires_grad=True)
    y = torch.tensor([0.0, 1.0, 0.5, 0.0, -1.0, 2.0], requires_grad=True)
    results = compiled(function)(x, y), function(x, y)
    assert_same(*((z, gradients(z, [x, y])) for z in results))


@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
def test_ops_whose_fake_kernels_are_wrong():
    def function(x):
        return torch.linalg.pinv(x), x[0].unique_consecutive(dim=-1), torch.combinations(x[1])

    check(function, whole_numbers(3, 5), dtype=BF16, fallback=True)


def with_special_values(*shape):
    x = whole_numbers(*shape)
    return x.masked_fill(x == 3, NAN).masked_fill(x == -3, -INF).masked_fill(x == 2, INF)


def top_values(x):
    return [x.topk(3, largest=largest).values for largest in (True, False)]


def pooled(x):
    return F.max_pool2d(x, 3, 2, 1, 2, ceil_mode=True, return_indices=True)


def bags(table, weights):
    rows, offsets = torch.tensor([4, 0, 2, 2, 1, 0]), torch.tensor([0, 3, 3, 6])
    return (
        F.embedding_bag(rows, table, offsets, mode="mean", padding_idx=2),
        F.embedding_bag(
            rows, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        ),
    )


def cells(x, state, weight, recurrent):
    return (
        torch.lstm_cell(x, (state, state * 2), weight, recurrent),
        torch.gru_cell(x, state, weight[:12], recurrent[:12]),
        torch.rnn_tanh_cell(x, state, weight[:4], recurrent[:4]),
        torch.rnn_relu_cell(x, state, weight[:4], recurrent[:4]),
    )


def resized(x):
    return [F.interpolate(x, (4, 13), mode=y, antialias=True) for y in ("bilinear", "bicubic")]


# A function, and what makes its arguments.
BEYOND_THE_DATABASE = {
    "top_of_long_rows": (top_values, lambda: [with_special_values(2, 211) * torch.rand(211)]),
    "sort": (lambda x: x.sort(dim=0, stable=True), lambda: [with_special_values(67, 3)]),
    "long_sort": (lambda x: x.sort(stable=True), lambda: [leaf(8000, dtype=BF16)]),
    "running_extremes": (lambda x: (x.cummax(0), x.cummin(0)), lambda: [with_special_values(9, 7)]),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), lambda: [with_special_values(5, 9)]),
    "erfinv": (torch.erfinv, lambda: [torch.tensor([0, 1e-30, -0.3, 0.9999999, 1, -1, 2, NAN])]),
    "hypot": (torch.hypot, lambda: torch.tensor([[3e30, 3e-30, INF, 0], [4e30, 4e-30, NAN, 0]])),
    "pool_with_ties": (pooled, lambda: [whole_numbers(2, 8, 9).requires_grad_()]),
    "bags": (bags, lambda: [leaf(5, 8), leaf(6)]),
    "histc": (lambda x: x.histc(4, -1, 2), lambda: [with_special_values(9, 9)]),
    "antialiasing": (resized, lambda: [leaf(2, 3, 11, 6)]),
    "cells": (cells, lambda: [leaf(9, 5), leaf(9, 4), leaf(16, 5), leaf(16, 4)]),
    "conv_tbc": (
        lambda *x: torch.conv_tbc(*x, 1),
        lambda: [leaf(9, 2, 4), leaf(3, 4, 5), leaf(5)],
    ),
    "addmm_activation": (
        lambda *x: torch._addmm_activation(*x, use_gelu=True),
        lambda: [torch.randn(7), torch.randn(6, 5), torch.randn(5, 7)],
    ),
    "chains_and_norms": (
        lambda x: (torch.chain_matmul(x, x, x), torch.frobenius_norm(x, [1])),
        lambda: [leaf(9, 9)],
    ),
    "fake_quantize": (
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 3, -8, 7),
        lambda: [leaf(6, 7)],
    ),
}


@pytest.mark.sweep(every=9)
@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.usefixtures("with_gradients")
@pytest.mark.parametrize("name", BEYOND_THE_DATABASE)
def test_beyond_the_database(name):
    function, arguments = BEYOND_THE_DATABASE[name]
    check(function, *arguments(), dtype=BF16)
