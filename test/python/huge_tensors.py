"""Tensors of more than 2^31 elements. They take up to 9 GB, so pytest must be given this file.

./dev test python test/python/huge_tensors.py
"""

import pytest
import torch
import torch.nn.functional as F

from support import BF16, assert_same, compiled

ROWS, COLUMNS = 32_801, 65_539
EDGE = 2**31
SAMPLE = torch.tensor([0, EDGE // COLUMNS - 1, EDGE // COLUMNS, EDGE // COLUMNS + 1, ROWS - 1])


@pytest.fixture(scope="module")
def terms():
    """x is their sum, so any part of it and its sums are cheap to compute."""
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randint(-50, 51, shape, generator=generator, dtype=torch.int8)
        for shape in [(ROWS, 1), (1, COLUMNS)]
    ]


@pytest.fixture(scope="module")
def x(terms):
    return terms[0] + terms[1]


ROW_BY_ROW = {
    "map": lambda x: x * 3 + 1,
    "pad": lambda x: F.pad(x, (1, 2), value=7),
    "cat": lambda x: torch.cat([x[:, 5:], -x[:, :5]], 1),
    "row_maxima": lambda x: x.amax(1),
}


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_row_by_row(name, x):
    assert_same(compiled(ROW_BY_ROW[name])(x)[SAMPLE], ROW_BY_ROW[name](x[SAMPLE]))


def test_one_dynamic_dimension(x):
    got = compiled(lambda x: x + 1, dynamic=True)(x.flatten())
    assert_same(got.view_as(x)[SAMPLE], x[SAMPLE] + 1)


def test_sums(x, terms):
    rows, columns = (term.long().flatten() for term in terms)
    total, of_columns = compiled(lambda x: (x.sum(), x.sum(0)))(x)
    assert_same(of_columns, rows.sum() + ROWS * columns)
    assert_same(total, COLUMNS * rows.sum() + ROWS * columns.sum())


def test_position_of_the_maximum(x):
    flat, position = x.flatten(), EDGE + 12_345
    old = flat[position].item()
    flat[position] = 127
    found = compiled(torch.argmax)(flat).item()
    flat[position] = old
    assert found == position


def test_gathers(x):
    positions = torch.tensor([3, EDGE - 1, EDGE, -1] * 8)
    rows = SAMPLE.int()

    def function(x, positions, rows):
        return x.flatten()[positions], F.embedding(rows, x)

    assert_same(compiled(function)(x, positions, rows), function(x, positions, rows))


def test_scatter(x):
    rows = SAMPLE[2:]
    got = compiled(lambda x, rows: x.index_add(0, rows, x[:3]))(x, rows)
    assert_same(got[SAMPLE], torch.cat([x[SAMPLE[:2]], x[rows] + x[:3]]))


@pytest.mark.parametrize("dtype", [torch.int8, BF16])
def test_transpose(x, dtype):
    """Floats go through tiles, and integers lane by lane."""
    wide = x.flatten()[: x.numel() // 32 * 32].view(32, -1).to(dtype)
    got = compiled(lambda x: (x.t() > 0).contiguous())(wide)
    for part in (slice(100), slice(-100, None)):
        assert_same(got[part], wide[:, part].t() > 0)


def test_mask_by_position(x):
    def function(x, first):
        return torch.where(torch.arange(x.numel()) >= first, x.flatten(), 0)

    got = compiled(function)(x, torch.tensor(EDGE + 5))
    assert_same(got[EDGE + 5 :], x.flatten()[EDGE + 5 :])
    assert not got[:100].any()
    assert not got[EDGE - 100 : EDGE + 5].any()


def test_matmul_with_a_huge_operand(x):
    """Each column of the weight picks two of x, so the sums are exact."""
    weight = torch.zeros(COLUMNS, 16)
    weight[:16], weight[-16:] = torch.eye(16), torch.eye(16)
    got = compiled(lambda x, weight: x.float() @ weight)(x, weight)
    assert_same(got, x[:, :16].float() + x[:, -16:])


def test_matmul_with_a_huge_result(x, terms):
    left, right = F.pad(terms[0], (0, 1), value=1), F.pad(terms[1], (0, 0, 1, 0), value=1)
    got = compiled(torch.matmul)(left.to(BF16), right.to(BF16))
    assert_same(got[SAMPLE], x[SAMPLE].to(BF16))
