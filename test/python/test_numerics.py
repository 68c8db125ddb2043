"""Casts bit by bit, and the vector maths functions against float64."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import AVX2, BF16, F16, F32, assert_same, autocast, check, compiled

every_cpu = pytest.mark.parametrize("cpu", [{}, AVX2], ids=["host", "avx2"])
every_dtype = pytest.mark.parametrize("low", [BF16, F16], ids=["bf16", "f16"])


def every_pattern(low):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(low)


def assert_same_bits(got, expected):
    """Zeros keep their sign. A NaN may change its payload."""
    assert_same(got, expected)
    assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | expected.isnan())


@every_cpu
@every_dtype
def test_every_pattern_converts(low, cpu):
    def convert(x):
        return x.float(), x.double(), x.float().to(low), x.to(F16 if low == BF16 else BF16)

    x = every_pattern(low)
    for got, expected in zip(compiled(convert, **cpu)(x), convert(x), strict=True):
        assert_same_bits(got, expected)


@every_cpu
@every_dtype
def test_narrowing_rounds_to_nearest_even(low, cpu):
    """At every 16-bit value, midway to the next, and one float32 step either side of both."""
    values = every_pattern(low).double()
    midpoints = (values + values.roll(-1)) / 2
    past_largest = torch.finfo(low).max * (
        1 + torch.finfo(low).eps / (4 - 2 * torch.finfo(low).eps)
    )
    bits = torch.cat([values, midpoints, torch.tensor([past_largest])]).float().view(torch.int32)
    x = torch.cat([bits - 1, bits, bits + 1]).view(F32)
    narrow, widened = compiled(lambda x: (x.to(low), x.to(low).float() * 1.0), **cpu)(x)
    assert_same_bits(narrow, x.to(low))
    assert_same_bits(widened, x.to(low).float())


SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 1e-45, -1e-45, 1e-39, 1.2e-38]
SPECIAL += [3.4e38, -3.4e38, 88.72, 88.73, -87.3, -87.4, -103.9, -104.0, 9.0, 9.1, 3.9, 4.0]


@every_cpu
@pytest.mark.parametrize("function", [torch.exp, torch.log, torch.tanh, torch.erf])
def test_vector_function_is_within_four_ulps(function, cpu):
    spread = torch.arange(-(2**31), 2**31, 8191).to(torch.int32).view(F32)
    x = torch.cat([torch.tensor(SPECIAL), spread, torch.linspace(-10, 10, 100_003)])
    got, exact = compiled(function, **cpu)(x), function(x.double())
    rounded = exact.float()
    special = ~rounded.isfinite() | (exact == 0) & (x.abs() < 2)
    assert_same_bits(got[special], rounded[special])
    magnitude = rounded.abs()
    ulp = magnitude.nextafter(torch.tensor(math.inf)) - magnitude
    assert ((got.double() - exact).abs() / ulp)[~special].max() <= 4


@every_cpu
def test_activations_at_special_values(cpu):
    def activations(x):
        return x.sigmoid(), F.silu(x), x.relu(), x.clamp(-1, 1), x.maximum(-x), x.sqrt(), 1 / x

    x = torch.tensor(SPECIAL).repeat(3)
    for got, expected in zip(compiled(activations, **cpu)(x), activations(x), strict=True):
        torch.testing.assert_close(got, expected, equal_nan=True, rtol=1e-6, atol=1e-35)


def test_reductions_propagate_nan():
    def reduce(x):
        return x.amax(1), x.amin(1), x.argmax(1), x.sum(1), F.max_pool1d(x, 2)

    x = torch.randint(-9, 9, (4, 50)).float()
    x[1, 3] = x[2, 49] = math.nan
    assert_same(compiled(reduce)(x), reduce(x))


def test_infinities_reach_only_their_own_windows():
    def convolve(x, weight):
        return (
            F.conv_transpose2d(x, weight, None, 2, 1, 1),
            F.conv_transpose2d(x, weight, weight[0, :, 0, 0], (2, 1), 0, (2, 1), 1, (3, 2)),
            F.conv2d(x.bfloat16(), weight.bfloat16(), None, 2, 1),
        )

    x, weight = torch.randint(1, 3, (1, 3, 6, 7)).float(), torch.randint(1, 3, (3, 3, 3, 3)).float()
    x[0, 0, 2, 4] = math.inf
    expected = convolve(x.double(), weight.double())
    for got, wanted in zip(compiled(convolve)(x, weight), expected, strict=True):
        assert_same(got.double(), wanted.double())


@every_dtype
def test_long_sums_accumulate_in_float32(low):
    x = torch.ones(2, 8192, dtype=low)
    with autocast(low):
        total, product = compiled(lambda x: (x.sum(1), x @ x.t()))(x)
    assert total.tolist() == [8192] * 2
    assert product.tolist() == [[8192] * 2] * 2


@every_dtype
def test_fully_masked_attention_row_is_zero(low):
    q, mask = torch.randn(1, 2, 6, 8), torch.ones(6, 6, dtype=torch.bool).tril(-1)
    with autocast(low):
        out = compiled(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask))(q, mask)
    assert out.isfinite().all()
    assert not out[:, :, 0].any()


def test_large_integers_are_exact():
    def function(x):
        return x * 3 + 1, x // 7, x % 7, x > 2**55 + 3, x.sum()

    x = 2**55 + torch.arange(19)
    assert_same(compiled(function)(x), function(x))


@every_cpu
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_long_sums_stay_accurate(dynamic, cpu):
    """Running float32 sums of this length are off by ten roundings or more."""
    x = 1000 + torch.randn(4, 2**20)
    rows, columns = compiled(lambda x: (x.sum(1), x.view(-1, 64).sum(0)), dynamic=dynamic, **cpu)(x)
    for got, exact in (rows, x.double().sum(1)), (columns, x.double().view(-1, 64).sum(0)):
        torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(F32).eps, atol=0)


@every_dtype
def test_nan_to_num_keeps_to_the_limits_of_each_type(low):
    def replace(x, weight):
        operands = x, x.to(low), x.double(), x[0].to(low), x[:, None] @ weight
        replaced = [
            (y.nan_to_num(), y.nan_to_num(1.0, 2.0), y.clone().nan_to_num_()) for y in operands
        ]
        return [y for group in replaced for y in group]

    x = torch.tensor([math.inf, -math.inf, math.nan, 1.5, -0.0, 4096.0, -4096.0])
    weight = torch.tensor([[64.0, 1.0]])  # The first product overflows float16.
    with autocast(low):
        for got, expected in zip(compiled(replace)(x, weight), replace(x, weight), strict=True):
            assert_same(got, expected)


@pytest.mark.parametrize("depth", [2049, 3072, 9001])
def test_products_of_great_depth(depth):
    a, b, row = torch.randn(32, depth), torch.randn(depth, 400), torch.randn(depth)
    check(lambda a, b, row: (a @ b[:, :48], (a @ b).relu(), row @ b), a, b, row, dtype=BF16)
