"""What ampc cannot compile runs in PyTorch: an op alone where that is possible."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ampc
from ampc import _inspect
from support import BF16, F32, assert_same, autocast, compiled, whole_numbers

KEPT = []


@torch.library.custom_op("ampc_test::checked_square", mutates_args=())
def checked_square(x: Tensor, limit: int) -> Tensor:
    KEPT[:] = [x]
    if x.max() > limit:
        raise OverflowError("too large")
    return x @ x if limit else x[0].clone()


@checked_square.register_fake
def _(x, limit):
    return x @ x


checked_square.register_autocast("cpu", BF16)


@torch.library.custom_op("ampc_test::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor) -> None:
    total += x


def run_with_fallback(function, *inputs, **options):
    """The results, the warnings and the graphs."""
    with warnings.catch_warnings(record=True) as caught, _inspect.record() as graphs:
        warnings.simplefilter("always")
        subject = compiled(function, fallback=True, **options)
        torch.manual_seed(1)
        results = subject(*inputs)
    return results, [str(w.message) for w in caught if w.category is ampc.FallbackWarning], graphs


def middle_product(x):
    values, order = (x @ x.t()).median(1)
    return values + 1, order


MEDIAN_LINE = f"test_fallback.py:{middle_product.__code__.co_firstlineno + 1}"


def test_op_falls_back_alone_with_one_warning():
    x = whole_numbers(5, 4)
    with autocast(BF16):
        results, messages, (graph,) = run_with_fallback(middle_product, x)
        assert_same(results, middle_product(x))
    (message,) = messages
    assert f"{MEDIAN_LINE}: cannot compile median" in message
    assert graph.text.count("amp.extern") == 1
    assert "amp.matmul" in graph.text


def test_recompiling_does_not_repeat_a_warning():
    counts = [len(run_with_fallback(middle_product, whole_numbers(n, 4))[1]) for n in (5, 6)]
    assert counts == [1, 0]


def test_without_fallback_it_is_an_error():
    with pytest.raises(Exception, match=f"{MEDIAN_LINE}: cannot compile median"):
        compiled(middle_product)(whole_numbers(5, 4))


def mutate_in_pytorch(x):
    y = x * 2
    accumulate(y[1:], x[0])
    accumulate(x, y)
    y[y > 2] = y[y > 2] * 3
    return y + 1


def size_from_a_scalar(x):
    count = (x > 0).sum().item()
    return torch.ones(count) * 2, x.flatten()[:count] + 1


ALONE = {
    "random": lambda x: torch.poisson(x.abs().t() + 1).t() + torch.randint(9, (1,)),
    "random_in_place": lambda x: (x + 1).double().normal_().add_(1),
    "unused_random": lambda x: (torch.randperm(9), torch.randperm(9) + x[0, 0])[1],
    "size_argument": lambda x: (x * 2).kthvalue(x.shape[1] // 2)[1] + 1,
    "masked": lambda x: (x[x > 0] * 2, x[x > 0].sum(), x[x > 9] + 1),
    "nonzero": lambda x: ((x + 1).nonzero() * 2, x.unique().shape[0]),
    "size_from_a_scalar": size_from_a_scalar,
    "complex": lambda x: (torch.fft.rfft(x + 1).real * 2, torch.complex(x, x + 1).t() * 1j),
    "unused_results": lambda x: F.embedding_bag(
        torch.arange(4), x + 1, torch.tensor([0, 1, 4]), mode="max", include_last_offset=True
    ),
    "bits": lambda x: (x + 1).view(torch.int32) >> 23,
    "mutation": mutate_in_pytorch,
    "custom": lambda x: checked_square(x[:, : x.shape[0]] * 2, 99) + 1,
    "cond": lambda x: torch.cond(x.sum() > 0, torch.neg, torch.abs, (x + 1,)) * 2,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", ALONE.values(), ids=ALONE)
def test_extern_gives_eagers_results(function, dynamic):
    x = whole_numbers(5, 8)
    eager_x = x.clone()
    with autocast(BF16):
        results, messages, (graph,) = run_with_fallback(function, x, dynamic=dynamic)
        torch.manual_seed(1)
        assert_same((results, x), (function(eager_x), eager_x))
    assert "amp.extern" in graph.text
    assert messages
    assert not any("whole graph" in message for message in messages)


def test_complex_input():
    z = torch.randn(4, 6, dtype=torch.complex64).t()
    results, _, graphs = run_with_fallback(lambda z: z.imag * 2, z)
    assert_same(results, z.imag * 2)
    assert len(graphs) == 1


def test_extern_takes_its_policy():
    x = whole_numbers(4, 6)
    results, _, _ = run_with_fallback(
        lambda x: (x @ x.t()).cumprod(1)[:, :2].median(1)[0], x, dtype="bf16", policy="cuda"
    )
    assert results.dtype == F32
    results, _, _ = run_with_fallback(lambda x: torch.linalg.svdvals(x @ x.t()), x, dtype="bf16")
    assert_same(results, torch.linalg.svdvals(x @ x.t()))


@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
def test_failures_in_an_extern_reach_the_caller():
    subject = compiled(lambda x, limit: checked_square(x + 1, limit) * 2, fallback=True)
    with pytest.raises(OverflowError, match="too large"):
        subject(torch.full((3, 3), 20.0), 9)
    assert subject(torch.ones(3, 3), 9).tolist() == [[24] * 3] * 3
    with pytest.raises(ampc.Error, match=r"returned the shape \[3\]"):
        subject(torch.full((3, 3), -5.0), 0)


@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
def test_extern_may_keep_its_operand():
    subject = compiled(lambda x: checked_square(x + 1, 99), fallback=True)
    subject(torch.ones(3, 3))
    (first,) = KEPT
    subject(torch.zeros(3, 3))
    assert first.tolist() == [[2] * 3] * 3


def write_under_a_bit_view(x):
    y = x + 1
    bits = y.view(torch.int32)
    y.mul_(2)
    return bits + 0


WHOLE = {
    "write_under_a_bit_view": write_under_a_bit_view,
    "vmap": lambda x: torch.vmap(torch.dot)(x, x) + 1,
    "as_strided": lambda x: x.as_strided((20,), (1,), 0) + 1,
}


@pytest.mark.parametrize("function", WHOLE.values(), ids=WHOLE)
def test_what_cannot_run_alone_takes_the_graph(function):
    x = whole_numbers(5, 4)[1:]
    results, (message,), graphs = run_with_fallback(function, x)
    assert_same(results, function(x))
    assert "the whole graph runs in PyTorch" in message
    assert not graphs


def test_grad_mode_alone_needs_no_fallback():
    layer, x = nn.Linear(4, 3).requires_grad_(False), whole_numbers(5, 4)
    with torch.enable_grad():
        out, messages, graphs = run_with_fallback(layer, x)
    torch.testing.assert_close(out, layer(x))
    assert (messages, len(graphs)) == ([], 1)
