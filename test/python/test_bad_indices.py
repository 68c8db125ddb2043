"""An index or a class label out of range is an error that names the op and its line."""

import pytest
import torch
import torch.nn.functional as F

import ampc
from gpu_support import Targets
from support import compiled, leaf

INDEXED = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i],
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "scatter": lambda x, i: x.scatter(1, i[:, None], 1.0),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[:, None], x, "mean"),
    "embedding_bag": lambda x, i: F.embedding_bag(i.view(2, 2), x),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "nll_loss": lambda x, i: F.cross_entropy(x, i, reduction="none"),
}


def refused_in(op):
    return pytest.raises(ampc.Error, match=rf"test_bad_indices\.py:\d+.*out of range.* in '{op}")


@pytest.mark.parametrize("name", INDEXED)
def test_index_out_of_range_fails_the_call(name):
    subject, x = compiled(INDEXED[name]), torch.randn(4, 4)
    for bad in (4, -5, 2**40, -(2**63), *([] if name == "index" else [-1])):
        with refused_in(name):
            subject(x, torch.tensor([0, 1, bad, 2]))
    good = torch.tensor([3, 1, 0, 2])
    torch.testing.assert_close(subject(x, good), INDEXED[name](x, good))


def test_ignored_label_is_not_out_of_range():
    x, labels = torch.randn(3, 5), torch.tensor([1, -100, 4])
    got = compiled(F.cross_entropy)(x, labels)
    torch.testing.assert_close(got, F.cross_entropy(x, labels))


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("name", ["embedding", "index_select", "index_add"])
def test_index_that_goes_bad_before_the_backward(name, monkeypatch, with_gradients):
    targets, subject = Targets(monkeypatch), compiled(INDEXED[name])

    def check():
        indices = torch.tensor([3, 1, 0, 2])
        loss = subject(leaf(4, 4), indices).sum()
        indices.data[2] = 2**40  # Autograd does not see this write.
        with refused_in(name):
            loss.backward()

    targets.on_each(check)


def test_more_positions_than_the_table_has():
    """The compiler turns this gather into a slice."""
    table = torch.randn(6, 4)
    torch._dynamo.mark_static(table)
    subject = compiled(lambda x: x + F.embedding(torch.arange(len(x)), table), dynamic=True)
    torch.testing.assert_close(subject(torch.zeros(5, 4)), table[:5])
    with refused_in("embedding"):
        subject(torch.zeros(7, 4))
