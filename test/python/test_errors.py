"""Bad programs and bad data get a message, and names from the user stay text."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ampc
from ampc import _inspect
from support import BF16, F32, assert_same, autocast, compiled


def test_tensor_on_another_device():
    x = torch.ones(3, device="meta")
    with pytest.raises(Exception, match="the input x is on meta, but ampc compiles for the CPU"):
        compiled(lambda x: x + 1)(x)
    with pytest.warns(ampc.FallbackWarning, match="is on meta"):
        assert compiled(lambda x: x + 1, fallback=True)(x).is_meta


def test_op_that_the_policy_bans():
    subject = compiled(lambda p: F.binary_cross_entropy(p, p), dtype="f16", policy="cuda")
    with pytest.raises(Exception, match=r"test_errors\.py:\d+.*unsafe to autocast"):
        subject(torch.rand(4))


def test_failed_compilation_leaves_the_thread_as_it_was():
    def function(x):
        with autocast(BF16), torch.enable_grad():
            return x.lgamma()

    with pytest.raises(Exception, match="cannot compile lgamma"):
        compiled(function)(torch.ones(3))
    assert not torch.is_autocast_enabled("cpu")
    assert not torch.is_grad_enabled()


def test_names_stay_text():
    name = 'a") loc("\\ é{%0}'
    model = nn.Sequential()
    model.add_module(name.replace("\\", "/"), nn.Linear(3, 3))
    scope = {}
    exec(compile("def f(model, x):\n    return model(x).relu()", f"{name}.py", "exec"), scope)
    x = torch.randn(2, 3)
    with _inspect.record() as graphs, autocast(BF16):
        out = compiled(scope["f"], keep_f32=f"{name}.py:2")(model, x)
    assert out.dtype == F32
    torch.testing.assert_close(out, model(x).relu())
    assert r"a\22) loc(\22\5C \C3\A9{%0}.py" in graphs[0].text


def test_graph_with_nothing_to_compute():
    x = torch.randn(4, 3)
    assert_same(compiled(lambda x: x.t()[1:])(x), x.t()[1:])
