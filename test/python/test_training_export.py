"""A model that returns a loss is exported with what training needs."""

import re

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

import ampc
from ampc import _inspect


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


class Model(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.frozen, self.norm = nn.Linear(4, 6).requires_grad_(False), nn.BatchNorm1d(6)
        self.dropout, self.finish = nn.Dropout(0.25), finish

    def forward(self, x, labels):
        return self.finish(Halve.apply(self.dropout(self.norm(self.frozen(x)))), labels)


def export(folder, model):
    ampc.export(model, (torch.randn(8, 4), torch.randint(6, (8,))), folder / "model.mlir")
    text = (folder / "model.mlir").read_text()
    return text, safetensors.torch.load_file(folder / "model.safetensors")


def test_weights_state_and_custom_backward(tmp_path):
    def finish(logits, labels):
        return {"logits": logits, "loss": F.cross_entropy(logits, labels)}

    text, weights = export(tmp_path, Model(finish))
    assert re.findall(r'param = "(\S+)", amp.requires_grad', text) == ["norm.weight", "norm.bias"]
    names = re.findall(r'%\d+: tensor<\w+> \{amp.(?:name|param) = "(\S+)"', text)
    written = {names[int(i)] for i in re.findall(r"amp.writes = (\d+)", text)}
    assert written == {"seed", *(f"norm.{x}" for x, _ in nn.BatchNorm1d(6).named_buffers())}
    assert (weights["seed"].dtype, weights["seed"].shape) == (torch.int64, ())
    assert "amp.tied_to_dtype" not in text
    assert all(f"amp.{op}" in text for op in ("custom", "random", "batch_norm_training"))
    assert "amp.custom" not in _inspect.Graph(text, ()).after("autocast", "autodiff")


def test_model_without_a_loss_is_for_inference(tmp_path):
    text, _ = export(tmp_path, Model(lambda logits, _: logits).eval())
    assert not re.search("requires_grad|amp.custom|amp.writes|amp.detach", text)


def test_loss_that_cannot_be_differentiated_is_exported_for_inference(tmp_path):
    model = Model(lambda logits, _: (logits * 2).detach().add_(logits).sum()).eval()
    with pytest.warns(UserWarning, match="detached tensor; the exported model cannot be trained"):
        text, _ = export(tmp_path, model)
    assert "requires_grad" not in text


def test_model_of_transformers_that_logs_on_the_way_to_its_loss(tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, use_cache=False)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (2, 6))
    ampc.export(model, {"input_ids": tokens, "labels": tokens}, tmp_path / "model.mlir")
    trained = re.findall(r'"(\S+)", amp.requires_grad', (tmp_path / "model.mlir").read_text())
    assert sorted(trained) == sorted(name for name, _ in model.named_parameters())
