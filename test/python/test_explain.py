"""ampc.explain. test/lit/explain has the cases that need no PyTorch."""

import inspect
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ampc


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(16), nn.Linear(16, 16)
        self.register_buffer("causal", torch.full((8, 8), -1e6).triu(1))

    def forward(self, x, *, mask):
        q = self.project(self.norm(x))
        scores = (q @ q.mT).masked_fill(mask, -1e9)
        with torch.autocast("cpu", enabled=False):
            shares = scores.float().softmax(-1)
        return x + F.scaled_dot_product_attention(q, q, shares @ q, self.causal)


def example():
    return Attention(), torch.randn(2, 8, 16), {"mask": torch.zeros(8, 8, dtype=torch.bool)}


def line_with(text):
    lines, first = inspect.getsourcelines(Attention)
    return first + next(i for i, line in enumerate(lines) if text in line)


def test_types_are_those_of_eager_autocast(tmp_path):
    model, x, kwargs = example()
    eager = {}
    for name, module in model.named_modules():
        module.register_forward_hook(lambda _, __, y, name=name: eager.update({name: y.dtype}))
    with torch.autocast("cpu", torch.bfloat16):
        model(x, **kwargs)
        report = ampc.explain(Attention(), x, kwargs=kwargs)

    found = report.json()
    dtypes = {"bf16": torch.bfloat16, "f32": torch.float32}
    assert {op["module"]: dtypes[op["dtype"]] for op in found["ops"]} == eager  # Of its last op.
    reasons = {op["name"]: op["reason"] for op in found["ops"]}
    assert [reasons[x] for x in ("linear", "softmax", "add")] == ["list", "region", "promotion"]
    linear, product = 2 * (2 * 8) * 16 * 16, 2 * (2 * 8) * 8 * 16
    assert found["summary"]["low_flops"] == linear + 4 * product
    assert {x["kind"] for x in found["warnings"]} <= {"island"}

    for name in "report.txt", "report.json", "report.html":
        report.save(tmp_path / name)
    assert (tmp_path / "report.txt").read_text() == f"{report}\n"
    assert json.loads((tmp_path / "report.json").read_text()) == found
    assert (tmp_path / "report.html").read_text().startswith("<!DOCTYPE html>")
    with pytest.raises(FileNotFoundError, match="no directory"):
        report.save(tmp_path / "absent" / "report.html")


def test_masks_that_overflow_are_quoted():
    model, x, kwargs = example()
    report = ampc.explain(model, x, kwargs=kwargs, dtype="f16", loss=lambda y: y.sum())
    found = report.json()
    literal, buffer = (x for x in found["warnings"] if x["kind"] == "overflow")
    assert literal["line"] == line_with("-1e9")
    assert buffer["line"] == line_with("self.causal)")
    assert "-1e+06 in 'causal'" in buffer["message"]
    assert f"test_explain.py:{literal['line']}: warning: overflow\n    | scores = (q" in str(report)
    assert any(kernel["backward"] for kernel in found["kernels"])


def test_a_fallback_is_listed():
    found = ampc.explain(lambda x: x.exp().lgamma(), torch.randn(4)).json()
    assert [found["ops"][i]["name"] for i in found["fallbacks"]] == ["lgamma"]


def test_a_model_in_training_mode_is_left_alone(with_gradients):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
    found = ampc.explain(model, torch.randn(2, 3, 5, 5)).json()
    assert {op["module"] for op in found["ops"]} >= {"0", "1", "2"}
    assert not found["fallbacks"]
    assert not any(kernel["backward"] for kernel in found["kernels"])
    assert model[1].num_batches_tracked == 0
