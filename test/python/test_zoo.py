"""`./dev zoo` must see what it is there to report."""

from pathlib import Path

import pytest
import torch
from torch import nn

from support import BF16


class Skewed(nn.Linear):
    """Its gradient is wrong by a tenth once it is compiled."""

    def forward(self, x):
        y = super().forward(x)
        y = y + (y - y.detach()) * (0.1 if torch.compiler.is_compiling() else 0.0)
        values = torch.linalg.eigvalsh(x)
        torch._dynamo.graph_break()
        return y, values


@pytest.mark.parametrize("trains", [False, True])
def test_a_trial_reports_faults_fallbacks_and_graph_breaks(monkeypatch, trains):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from zoo import trial

    outcome = trial.check(Skewed(8, 24), [(torch.randn(8, 8),)], BF16, trains=trains)
    wrong = ["gradient of weight", "gradient of bias"] if trains else []
    assert [x.partition(":")[0] for x in outcome.faults] == wrong
    assert ["eig" in x for x in outcome.fallbacks] == [True]
    assert len(outcome.graph_breaks) == 1
