"""Models that are compiled in pieces: token by token, or one submodule alone."""

import copy

import pytest
import torch
from torch import nn

from ampc import _inspect
from support import BF16, F16, assert_accurate, autocast, compiled, gradients


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize(("cache", "expected"), [("dynamic", 3), ("static", 2)])
def test_generation_does_not_compile_each_token(cache, expected):
    import transformers

    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    model, prompts = transformers.GPT2LMHeadModel(config).eval(), torch.randint(1, 50, (2, 5))
    prompts[1, :2] = 0
    options = {"attention_mask": prompts != 0, "max_new_tokens": 12, "cache_implementation": cache}
    with autocast(F16), _inspect.record() as graphs:
        eager = model.generate(prompts, **options)
        model.forward = compiled(model.forward)
        got = model.generate(prompts, **options)
    assert len(eager[:, 5:].unique()) > 4
    assert got.tolist() == eager.tolist()
    assert len(graphs) == expected


@pytest.mark.usefixtures("with_gradients")
def test_one_submodule_between_eager_ones():
    def block():
        return nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), nn.GELU())

    def step(model, x, dtype):
        with autocast(dtype):
            y = model(x)
        return y, gradients(y, list(model.parameters()))

    model, x = nn.Sequential(nn.Linear(8, 32), block(), block(), block()), torch.randn(40, 8)
    eager, exact = step(model, x, BF16), step(copy.deepcopy(model).double(), x.double(), None)
    model[1] = compiled(model[1])
    model[2].compile(backend="ampc", options={"fallback": False})
    with _inspect.record() as graphs:
        assert_accurate(step(model, x, BF16), eager, exact)
    assert 1 <= len(graphs) <= 2
