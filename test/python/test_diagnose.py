"""`ampc.diagnose` on models with planted faults. test/lit/diagnose has the finer cases."""

import inspect
import pickle
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ampc

pytestmark = pytest.mark.usefixtures("with_gradients")

F16 = {"dtype": "f16"}


class Attention(nn.Module):
    def __init__(self, gain: float) -> None:
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.qkv.weight.data[:32] *= gain

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        mask = (hidden * -1e9).to(q.dtype)  # It overflows first, and does no harm.
        scores = q @ k.mT  # planted
        weights = (scores * 1e-5 + mask).softmax(-1)
        return x + weights @ v


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Attention(1), Attention(300)])

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, hidden)
        return x


class Normalised(nn.Module):
    """Its results stay finite: an infinite variance turns them into zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.fc = nn.Linear(16, 16)

    def forward(self, x: Tensor) -> Tensor:
        h = self.fc(x)
        variance = h.var(-1, keepdim=True)  # planted
        return h * torch.rsqrt(variance + 1e-5)


class Pooled(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc = nn.Linear(16, 16)

    def forward(self, x: Tensor) -> Tensor:
        h = self.fc(x).relu()
        total = h.sum(0)  # planted
        return total / len(x)


class Gated(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, self.head = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x: Tensor) -> Tensor:
        h = self.body(x)
        h = h * 1e-7  # planted
        return self.head(x) + h


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, x: Tensor) -> Tensor:
        h = self.first(x)  # planted
        return self.second(F.dropout(h.relu(), 0.5, self.training))


def check_fault(report: ampc.Diagnosis, planted: type, **expected: str) -> Any:
    lines, first = inspect.getsourcelines(planted)
    ((line, source),) = [(i, x.strip()) for i, x in enumerate(lines, first) if "# planted" in x]
    fault = report.json()["fault"]
    assert (fault["file"], fault["line"]) == (__file__, line), report
    assert {key: fault[key] for key in expected} == expected, report
    assert f"test_diagnose.py:{line}" in str(report)
    assert source in str(report)
    return fault


def error_of(value: Tensor, exact: Tensor) -> float:
    return float((value.detach().double() - exact.detach()).norm() / exact.detach().norm())


def check_cure(report: ampc.Diagnosis, model: nn.Module, *inputs: Tensor) -> None:
    """PyTorch's autocast fails, and torch.compile with the cure agrees with float32."""
    assert report.verdict == "precision"
    options = {**F16, "keep_f32": report.keep_f32, "exact_rounding": True}
    with torch.no_grad():
        exact = model(*inputs)
        with torch.autocast("cpu", torch.float16):
            assert not error_of(model(*inputs), exact) < 0.1
        cured = torch.compile(model, backend="ampc", options=options)(*inputs)
    assert error_of(cured, exact) < 0.01


def test_overflow_in_attention_scores() -> None:
    model, inputs = Transformer(), (torch.randn(8, 16), torch.ones(8, 8).triu(1))
    report = ampc.diagnose(model, *inputs, options=F16)
    fault = check_fault(report, Attention, kind="overflow", op="matmul", module="layers.1")
    q, k, _ = model.layers[1].qkv(model.layers[0](*inputs)).detach().chunk(3, -1)
    extremes = [float(x) for x in (q @ k.mT).aminmax()]
    assert [fault["min"], fault["max"]] == pytest.approx(extremes, rel=1e-4)
    assert report.keep_f32 == [f"test_diagnose.py:{fault['line']} in layers.1"]
    check_cure(report, model, *inputs)


def test_overflow_in_a_variance() -> None:
    model, x = Normalised(), 1000 * torch.randn(8, 16)
    report = ampc.diagnose(model, x, options=F16)
    fault = check_fault(report, Normalised, kind="overflow", op="var")
    assert report.keep_f32 == [f"test_diagnose.py:{fault['line']}"]
    check_cure(report, model, x)


def test_overflow_in_a_sum() -> None:
    model, x = Pooled(), 1000 * torch.randn(512, 16)
    report = ampc.diagnose(model, x, options=F16)
    fault = check_fault(report, Pooled, kind="overflow", op="sum")
    assert report.keep_f32 == [f"test_diagnose.py:{fault['line']}"]
    check_cure(report, model, x)


def test_underflow_in_a_gradient() -> None:
    model, x, y = Gated(), torch.randn(8, 16), torch.randn(8, 16)

    def loss(output: Tensor) -> Tensor:
        return F.mse_loss(output.float(), y)

    def gradient(run: Any, scale: float = 1) -> Tensor:
        return torch.autograd.grad(loss(run(x)) * scale, model.body.weight)[0] / scale

    report = ampc.diagnose(model, x, loss=loss, options=F16)
    check_fault(report, Gated, kind="underflow", op="mul", **{"pass": "backward"})
    options = {**F16, "keep_f32": report.keep_f32, "exact_rounding": True}
    exact = gradient(model)
    assert error_of(gradient(torch.compile(model, backend="ampc", options=options)), exact) < 0.01

    assert report.loss_scales is not None
    lowest, highest = report.loss_scales
    eager = torch.autocast("cpu", torch.float16)(model)
    assert error_of(gradient(eager, lowest), exact) < 0.1
    assert error_of(gradient(eager, lowest / 2), exact) > 0.1
    assert error_of(gradient(eager, highest), exact) < 0.1
    assert not gradient(eager, highest * 2).isfinite().all()


def test_nan_in_the_input() -> None:
    model, x = Classifier().eval(), torch.randn(8, 16)
    x[3, 5] = torch.nan
    report = ampc.diagnose(model, x, options=F16)
    check_fault(report, Classifier, kind="nan", argument="x")
    assert (report.verdict, report.keep_f32) == ("bad_data", [])


def test_a_gradient_that_is_zero_in_theory_does_not_hide_the_scales() -> None:
    """That is the first bias. The norm also detaches what it keeps."""
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    x = torch.randn(8, 4, requires_grad=True)

    def loss(y: Tensor) -> Tensor:
        return 1e-8 * y.float().square().sum()

    report = ampc.diagnose(model, x, loss=loss, dtype="f16", max_trials=1)
    assert "The gradient of 'input' has lost" in " ".join(str(report).split())
    assert report.loss_scales is not None
    lowest = report.loss_scales[0]
    (exact,) = torch.autograd.grad(loss(model(x)), x)
    (scaled,) = torch.autograd.grad(loss(torch.autocast("cpu", torch.half)(model)(x)) * lowest, x)
    assert error_of(scaled / lowest, exact) < 0.1


def test_ops_that_run_in_pytorch() -> None:
    fc, x = nn.Linear(16, 16).requires_grad_(False), torch.randn(8, 16)

    def model(x: Tensor) -> Tensor:
        h = fc(x).exp().digamma()
        return h + torch.randn_like(h)

    assert ampc.diagnose(model, x, dtype="f16", tolerance=0.01).verdict == "sound"
    with pytest.raises(torch.linalg.LinAlgError):
        ampc.diagnose(lambda x: torch.linalg.cholesky(-x), torch.eye(2))
    with pytest.raises(ampc.Error, match="what 'index' gives depends on the data"):
        ampc.diagnose(lambda x: x[x > 0].sum(), x)


def test_a_recorded_step_is_replayed_as_it_was() -> None:
    model, labels = Classifier(), torch.arange(8) % 4
    scaler = ampc.GradScaler("cpu", init_scale=2.0**8)
    recorder = ampc.Recorder(torch.compile(model, backend="ampc"), scaler)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.empty(8, 16)

    def train(size: float) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            logits = recorder(batch.normal_(std=size))
        scaler.scale(F.cross_entropy(logits.float(), labels)).backward()
        scaler.step(optimizer)
        scaler.update()
        return logits.detach()

    train(1)
    assert recorder.failure is None
    model.second.weight.data *= 1e4
    with pytest.warns(RuntimeWarning, match="the gradients of step 2 are not finite"):
        train(0.1)
    overflowed = pickle.loads(pickle.dumps(recorder.failure))
    with pytest.warns(RuntimeWarning, match="the results of step 3 are not finite"):
        logits = train(20)
    model.second.weight.data /= 1e4
    train(1)
    model.eval()
    weight = model.second.weight.clone()

    report = ampc.diagnose(model, overflowed, max_trials=1)
    assert (report.json()["fault"]["pass"], report.json()["loss_scale"]) == ("backward", 2**8)
    assert report.loss_scales is not None
    assert report.loss_scales[1] < 2**8

    # The same logits overflow only if the batch, the weights and dropout's mask are the same.
    fault = ampc.diagnose(model, recorder.failure).json()["fault"]
    assert (fault["module"], fault["infinities"]) == ("second", logits.isinf().sum())
    assert torch.equal(model.second.weight, weight)
    assert not model.training
    with pytest.raises(ValueError, match="recorded from another model"):
        ampc.diagnose(Pooled(), overflowed)


def test_the_step_that_spoils_the_weights_stays_recorded() -> None:
    model = nn.Linear(4, 4)
    recorder, optimizer = ampc.Recorder(model), torch.optim.SGD(model.parameters(), lr=0.1)

    def train(gain: float) -> None:
        (recorder(torch.ones(4)) * gain).sum().backward()
        optimizer.step()

    with pytest.warns(RuntimeWarning, match="the gradients of step 1"):
        train(torch.inf)
    train(1)
    assert recorder.failure is not None
    assert recorder.failure.number == 1
    assert recorder.failure.weights["weight"].isfinite().all()


def test_a_model_without_source_lines_is_cured_by_name() -> None:
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), 1000 * torch.randn(3, 4)
    model[1].weight.data *= 1000
    report = ampc.diagnose(model, x, dtype="f16")
    assert (report.json()["fault"]["file"], report.keep_f32) == (None, ["1"])


def test_bad_arguments() -> None:
    with pytest.raises(ValueError, match="loss_scale must be positive"):
        ampc.diagnose(torch.exp, torch.ones(2), loss_scale=0)
    with pytest.raises(ampc.Error, match="the tolerance must be between 0 and 1"):
        ampc.diagnose(lambda x: x.exp(), torch.ones(2), tolerance=2)
    with pytest.raises(ampc.Error, match="gradients need a loss"):
        ampc.diagnose(Pooled(), torch.ones(2, 16), loss=lambda y: y)
