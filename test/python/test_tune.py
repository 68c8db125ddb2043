"""`ampc.tune`. The search itself is tested through the command, in test/lit/tune."""

import inspect
import json
import signal

import pytest
import torch
from torch import nn

import ampc

UNTIMED = {"target": "cuda", "policy": "cpu"}  # With no clock, the lowest assignment is chosen.


class Guarded(nn.Module):
    """Of its three float32 regions, only the second holds values beyond float16."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.third = (nn.Linear(16, 16) for _ in range(3))
        self.second.weight.data *= 1e6

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            x = self.first(x.float())
        with torch.autocast("cpu", enabled=False):
            x = self.second(x.float()) / 1e6
        with torch.autocast("cpu", enabled=False):
            return {"scores": self.third(x.float())}


def relative_error(x, exact):
    return float((x.double() - exact.double()).norm() / exact.double().norm())


def test_tells_the_needed_region_and_saves_a_policy_that_compiles(tmp_path, capsys):
    model, batches = Guarded(), [torch.randn(4, 16), torch.randn(7, 16)]
    report = ampc.tune(model, iter(batches), tolerance=5e-3, dtype=torch.float16)

    source, start = inspect.getsourcelines(Guarded)
    lines = [start + i for i, text in enumerate(source) if "torch.autocast" in text]
    verdicts = [(x["line"], x["needed"]) for x in report.json()["regions"]]
    assert verdicts == list(zip(lines, (False, True, False), strict=True))
    assert f"test_tune.py:{lines[1]}: needed" in str(report)
    assert '| with torch.autocast("cpu", enabled=False):' in str(report)
    assert "ampc.tune: timing" in capsys.readouterr().err

    report.save(tmp_path / "fastest.json")
    assert json.loads((tmp_path / "fastest.json").read_text())["dtype"] == report.options["dtype"]
    report.save(tmp_path / "lowest.json", lowest=True)
    compiled = torch.compile(model, backend="ampc", options={"policy": tmp_path / "lowest.json"})
    with torch.no_grad():
        scores = compiled(batches[1])["scores"]
        assert scores.dtype == torch.float16
        assert relative_error(scores, model(batches[1])["scores"]) <= 5e-3


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.watched, self.other = nn.Linear(16, 4), nn.Linear(16, 4)

    def forward(self, x):
        return self.watched(x), self.other(x)


def test_a_metric_takes_the_place_of_the_relative_error():
    model, x, references = TwoHeads(), torch.randn(4, 16), []

    def metric(result, reference):
        references.append(reference[0])
        return (result[0] - reference[0]).abs().max()

    report = ampc.tune(model, [(x,)], tolerance=1e-5, metric=metric, options=UNTIMED)
    assert report.options["keep_f32"] == ["watched"]
    torch.testing.assert_close(references[0], model.watched(x))


def test_gradients_count_with_a_loss():
    """The second head adds nothing to the loss, and nearly all of the gradient."""
    model, x = TwoHeads(), torch.randn(4, 16)

    def loss(heads):
        return 1e-3 * heads[0].float().sum() + (heads[1] - heads[1].detach()).float().sum() + 100

    report = ampc.tune(model, {"x": x}, tolerance=1e-4, loss=loss, options=UNTIMED)
    assert report.options["keep_f32"] == ["other"]
    assert 0 < report.json()["chosen"]["error"] <= 1e-4


def test_ops_without_a_source_line_are_kept_by_name():
    model, x = nn.TransformerEncoderLayer(8, 1, 8, dropout=0), torch.randn(4, 8)
    model.linear1.weight.data *= 1e6
    report = ampc.tune(model, x, dtype="f16", options=UNTIMED)
    assert sorted(report.options["keep_f32"]) == ["linear1", "linear2"]  # relu follows the first.
    assert "'linear': in linear1, not finite in f16" in str(report)


def interrupt(*_):
    signal.raise_signal(signal.SIGINT)
    return 0


@pytest.mark.parametrize(
    ("metric", "raised"),
    [
        (lambda *_: 1 / 0, ZeroDivisionError),
        (lambda x, _: x, TypeError),
        (interrupt, KeyboardInterrupt),
    ],
)
def test_what_a_callback_raises_reaches_the_caller(metric, raised):
    with pytest.raises(raised):
        ampc.tune(nn.Linear(2, 2), torch.ones(1, 2), metric=metric, progress=False)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("batches", "tolerance", "message"),
    [
        ([], 0.01, "from 1 to 4096 batches"),
        ([torch.ones(2)], float("nan"), "tolerance must be finite"),
        ([torch.ones(2), torch.ones(1, 2)], 0.01, r"\[1, 2\] in batch 1"),
        ([torch.ones(2), {"input": 3}], 0.01, "batch 1 differs"),
    ],
)
def test_bad_arguments(batches, tolerance, message):
    with pytest.raises(ValueError, match=message):
        ampc.tune(nn.Linear(2, 2), batches, tolerance=tolerance)
