"""A compiled forward and backward among PyTorch's autograd."""

import copy
import gc
import threading
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

import ampc
from ampc import _inspect
from bench.accuracy import relative_error
from support import (
    BF16,
    F16,
    Trial,
    assert_same,
    autocast,
    check,
    compiled,
    gradients,
    leaf,
    whole_numbers,
)

pytestmark = pytest.mark.usefixtures("with_gradients")


def whole_leaf(*shape):
    return whole_numbers(*shape).requires_grad_()


def layer(x, weight):
    """Exact in every type on whole numbers, and its backward needs saved values."""
    return (x @ weight).relu()


def assert_same_gradients(function, *args, subject=None, dtype=BF16):
    with autocast(dtype):
        got, expected = (subject or compiled(function))(*args), function(*args)
    assert_same(got, expected)
    leaves = [x for x in args if x.requires_grad]
    assert_same(gradients(got, leaves), gradients(expected, leaves))


# ---- Precision ----


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_disabled_region_has_the_error_of_float32_even_if_backward_runs_under_autocast(dtype):
    def function(x, weight):
        with autocast(None):
            return F.linear(x, weight).tanh()

    x, weight = leaf(9, 33), (torch.randn(17, 33) / 6).requires_grad_()
    with autocast(dtype):
        got = gradients(compiled(function)(x, weight), [x, weight])
    wide = [y.detach().double().requires_grad_() for y in (x, weight)]
    for pair in zip(got, gradients(function(*wide), wide), strict=True):
        assert relative_error(*pair) < 3e-7


def test_loss_scale_overflows_float16_as_in_eager():
    x, weight = torch.ones(4, 8), whole_leaf(8, 3)
    with autocast(F16):
        loss = compiled(lambda x, weight: (x @ weight).float().sum())(x, weight)
    (loss * 2.0**17).backward()
    assert not weight.grad.isfinite().any()


# ---- Saved values ----


def test_accumulation_retain_graph_and_freeing():
    x, weight = whole_numbers(5, 4), whole_leaf(4, 3)
    (once,) = torch.autograd.grad(layer(x, weight).sum(), weight)
    call = compiled(layer)
    first, second = call(x, weight).sum(), call(x * 2, weight).sum()
    first.backward(retain_graph=True)
    second.backward()
    first.backward()
    assert_same(weight.grad, once * 4)
    with pytest.raises(RuntimeError, match="second time"):
        first.backward()


def test_saved_values_die_with_the_backward_pass():
    held = []

    def pack(x):
        held.append(x.detach().clone())
        return held[-1]

    with saved_tensors_hooks(pack, lambda x: x):
        loss = compiled(lambda x, w: layer(layer(x, w), w).sum())(leaf(5, 4), leaf(4, 4))
    references = list(map(weakref.ref, held))
    held.clear()
    assert references
    assert all(x() is not None for x in references)
    loss.backward()
    assert all(x() is None for x in references)


def test_result_is_freed_without_a_backward_pass_or_the_collector():
    call, x = compiled(torch.exp), leaf(5)
    call(x)
    gc.disable()
    try:
        reference = weakref.ref(call(x))
        assert reference() is None
    finally:
        gc.enable()


def test_modified_input_is_detected():
    x, weight = whole_numbers(5, 4), whole_leaf(4, 3)
    loss = compiled(layer)(x, weight).sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_hooks_may_change_the_type_and_strides_of_saved_values():
    def function(x, weight):
        return layer(x * weight[0, 0], weight)

    x, weight = whole_leaf(1, 4).expand(5, 4), whole_leaf(4, 3)
    call = compiled(function)
    with saved_tensors_hooks(lambda x: x.detach().double().t().contiguous(), torch.t):
        got = call(x, weight)
    assert_same(gradients(got, [x, weight]), gradients(function(x, weight), [x, weight]))

    with saved_tensors_hooks(Tensor.detach, lambda x: x[:1]):
        loss = call(x, weight).sum()
    with pytest.raises(ampc.Error, match="when it was saved"):
        loss.backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_round_a_compiled_function_repeats_its_dropout(reentrant):
    call = compiled(lambda x, weight: F.dropout(layer(x, weight), 0.5) @ weight)
    x, weight, seen = whole_leaf(9, 4), whole_leaf(4, 4), []
    for run in (lambda *args: checkpoint(call, *args, use_reentrant=reentrant), call):
        torch.manual_seed(3)
        x.grad = weight.grad = None
        with autocast(BF16):
            run(x, weight).sum().backward()
        seen.append((x.grad, weight.grad))
    assert_same(*seen)


def test_checkpoint_inside_a_graph_saves_less():
    def block(x, weight):
        return layer(layer(layer(x, weight), weight), weight)

    def saved_bytes(function):
        sizes = []
        with saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x.detach(), lambda x: x):
            result = compiled(function)(x, weight)
        assert_same(gradients(result, [x, weight]), gradients(block(x, weight), [x, weight]))
        return sum(sizes)

    x, weight = whole_leaf(64, 4), whole_leaf(4, 4)
    kept = saved_bytes(lambda *args: checkpoint(block, *args, use_reentrant=False))
    assert kept <= x.nbytes * 2 + weight.nbytes < saved_bytes(block)


# ---- Arriving gradients ----


def test_each_result_alone_and_together():
    def function(x, y, unused):
        return x * y, y * 3, x.argmax(), x.detach() + unused.detach()

    inputs = [whole_leaf(3, 4) for _ in range(3)]
    got, expected = compiled(function)(*inputs), function(*inputs)
    assert [z.requires_grad for z in got] == [True, True, False, False]
    for chosen in (slice(0, 1), slice(1, 2), slice(0, 2)):
        pair = (
            torch.autograd.grad(sum(z[chosen]).sum(), inputs, retain_graph=True, allow_unused=True)
            for z in (got, expected)
        )
        assert_same(*pair)


def test_gradients_of_any_layout():
    x, weight = whole_leaf(4, 6), whole_leaf(6, 3)
    got, expected = compiled(layer)(x, weight), layer(x, weight)
    dense = whole_numbers(4, 3)
    for given in (
        whole_numbers(3, 4).t(),
        whole_numbers(9, 9)[1::2, ::3],
        torch.tensor(2.0).expand(4, 3),
        torch.complex(dense, dense).conj().imag,
        dense.to_sparse(),
    ):
        ours = torch.autograd.grad(got, [x, weight], given, retain_graph=True)
        assert_same(ours, torch.autograd.grad(expected, [x, weight], given.to_dense(), True))


def test_gradient_has_the_layout_of_its_weight():
    weight = whole_numbers(3, 4, 2, 2).contiguous(memory_format=torch.channels_last)
    result = compiled(F.conv2d)(whole_numbers(2, 4, 5, 5), weight.requires_grad_())
    assert gradients(result, [weight])[0].stride() == weight.stride()


def test_backward_on_another_thread():
    x, weight = whole_numbers(5, 4), whole_leaf(4, 3)
    with autocast(BF16):
        loss = compiled(layer)(x, weight).sum()
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()
    assert_same(weight.grad, torch.autograd.grad(layer(x, weight).sum(), weight)[0])


def test_double_backward_is_refused():
    x = leaf(3)
    with pytest.raises(ampc.Error, match="create_graph=True"):
        torch.autograd.grad(compiled(torch.sin)(x).sum(), x, create_graph=True)


def test_sizes_are_those_of_each_forward():
    call = compiled(lambda x, weight, k: layer(x, weight)[1:] * k / 2, dynamic=True)
    weight, pending = whole_leaf(4, 3), []
    with _inspect.record() as graphs:
        for rows, k in ((5, 2), (9, -3), (6, 4)):
            x = whole_leaf(rows, 4)
            pending.append((x, call(x, weight, k), layer(x, weight)[1:] * k / 2))
    assert len(graphs) == 1
    for x, got, expected in pending:
        assert_same(gradients(got, [x, weight]), gradients(expected, [x, weight]))


# ---- Aliases and writes ----


def test_results_that_alias_inputs_and_each_other():
    def function(x, weight):
        y = layer(x, weight)
        return x, x[1:].t(), x.detach(), y, y, y[0], y.detach(), y.expand(2, 5, 3), y * 1, y * 1

    x, weight = whole_leaf(5, 4), whole_leaf(4, 3)
    got = check(function, x, weight, dtype=BF16)
    assert got[3] is got[4]
    assert got[3].data_ptr() == got[5].data_ptr() == got[6].data_ptr()


def test_one_tensor_as_two_arguments():
    x = whole_leaf(4, 4)
    assert_same_gradients(layer, x, x)


def test_writes_inside_the_graph():
    def function(x, weight):
        y = x @ weight
        y[:, 0] = x[:, 1]
        y[1:] += x[:-1, :3]
        total = torch.zeros(5, 3)
        total[2] = y.relu_()[0]
        return y, total

    assert_same_gradients(function, whole_leaf(5, 4), whole_leaf(4, 3), dtype=None)


@pytest.mark.parametrize("is_view", [False, True])
def test_written_inputs_get_a_history(is_view):
    def function(state, total, weight):
        total.add_(state * weight)
        state.mul_(weight)
        return state.square()

    def run(call):
        base, total = x * 2, torch.zeros(3)
        result = call(
            base[1] if is_view else base, total if is_view else total[None] + x.detach(), weight
        )
        results = [result, base, total]
        return results, gradients(results, [x, weight])

    def reference(state, total, weight):  # Eager would find the operand of a product overwritten.
        old = state.clone()
        total.add_(old * weight)
        return state.copy_(old * weight).square()

    x, weight = whole_leaf(2, 3), whole_leaf(3)
    assert_same(run(compiled(function)), run(reference))


# ---- Weights ----


def test_freeze_keeps_only_the_weights_that_need_no_gradient():
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))
    model[2].requires_grad_(False)
    trial, x = Trial(model, freeze=True), torch.randn(16, 6)
    for _ in range(2):
        trial.check(x, dtype=BF16)
        for each in (trial.subject, trial.eager, trial.exact):
            each[0].weight.data.neg_()  # This leaves the version alone.
            with torch.no_grad():
                each[2].weight.mul_(2)


def test_frozen_weights_follow_a_fused_optimizer():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    evaluate = compiled(model, freeze=True)
    optimizer = torch.optim.AdamW(model.parameters(), 0.5, fused=True)
    for _ in range(2):
        with torch.no_grad():
            torch.testing.assert_close(evaluate(x), model(x))
        model(x).sum().backward()
        optimizer.step()


@pytest.mark.parametrize("has_running_statistics", [True, False])
def test_empty_batch_leaves_batch_norm_as_it_was(has_running_statistics):
    check(nn.BatchNorm1d(3, track_running_stats=has_running_statistics), leaf(0, 3, 5))


def test_training_follows_eager_across_a_graph_break():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Embedding(11, 8, padding_idx=2), nn.BatchNorm1d(8)

        def forward(self, tokens):
            hidden = self.norm(self.embed(tokens))
            torch._dynamo.graph_break()
            return F.cross_entropy(F.linear(hidden, self.embed.weight), tokens.flip(0))

    eager, tokens = Model(), torch.randint(11, (32,))
    subject = copy.deepcopy(eager)
    for model, call in ((eager, eager), (subject, compiled(subject, fullgraph=False))):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            call(tokens).backward()
            optimizer.step()
    torch.testing.assert_close(subject.state_dict(), eager.state_dict())


@pytest.mark.parametrize("dynamic", [False, True])
def test_distributed_data_parallel_splits_the_graph_by_bucket(dynamic, monkeypatch):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.last = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)

        def forward(self, x):
            hidden = self.first(x).tanh()
            with autocast(None):
                return self.last(self.norm(hidden.float())).view(len(x), 2, 4)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 128)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model, x = Model(), torch.randn(12, 8)
        parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=2**-12)
        call = compiled(parallel, dynamic=dynamic, fullgraph=False)
        with _inspect.record() as graphs:
            for function in (model, call, model, call):
                function(x)[1:].square().sum().backward()
    finally:
        dist.destroy_process_group()
    assert len(graphs) > 1
    pair = (torch.cat([x.grad.flatten() for x in y.parameters()]) for y in (parallel, model))
    assert relative_error(*pair) < 1e-5


def test_backward_inside_a_compiled_step():
    """Dynamo breaks the graph there, and must not go on to trace the launcher."""

    def step(x, weight):
        layer(x, weight).sum().backward()

    x, weight = whole_numbers(5, 4), whole_leaf(4, 3)
    frames, seen = torch._dynamo.utils.counters["frames"], []
    for call in (compiled(step, fullgraph=False), torch.compile(step, backend="eager")):
        torch.compiler.reset()
        before, weight.grad = frames["total"], None
        call(x, weight)
        seen.append((frames["total"] - before, weight.grad))
    assert_same(*seen)


@pytest.mark.cuda
def test_matmul_of_a_gradient_that_pooling_broadcasts(on_every_target):
    def function(x, weight):
        return (torch.tanh(x) @ weight).mean((1, 2))

    on_every_target(function).check(leaf(4, 3, 5, 32), leaf(32, 16))
