"""Whole models: eager autocast's types, and at most twice its error against float64."""

import functools

import pytest
import torch
from torch import nn

from bench.accuracy import find_fault, run_in_float64
from bench.workloads import WORKLOADS
from support import BF16, F16, autocast, check, compiled


@functools.lru_cache(maxsize=1)
def prepare(name):
    workload = WORKLOADS[name]()
    model = workload.model.eval()
    return model, workload.inputs, run_in_float64(model, workload.inputs)


def fault(name, dtype, **options):
    model, inputs, exact = prepare(name)
    with autocast(dtype):
        return find_fault(compiled(model, **options)(*inputs), model(*inputs), exact)


# Freezing changes how weights are stored and nothing else, so each type takes one way.
@pytest.mark.sweep(every=5)
@pytest.mark.parametrize(("dtype", "freeze"), [(BF16, True), (F16, False)], ids=["bf16", "f16"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, dtype, freeze):
    assert fault(name, dtype, freeze=freeze) is None


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("dtype", [None, BF16])
def test_fast_paths_of_pytorchs_transformer(dtype, norm_first):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(
                32, 2, 48, 0.0, "gelu", batch_first=True, norm_first=norm_first
            )

        def forward(self, x, padding):
            attended = self.layer.self_attn(x, x, x, key_padding_mask=padding)
            return self.layer(x), self.layer(x, src_key_padding_mask=padding), attended

    is_traced = torch.__version__ >= "2.13"  # Dynamo has no fake kernel for the fused layer before.
    padding = torch.arange(9) >= torch.tensor([[9], [4]])
    check(Model().eval(), torch.randn(2, 9, 32), padding, dtype=dtype, fullgraph=is_traced)
