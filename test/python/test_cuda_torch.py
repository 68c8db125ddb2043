"""torch.compile on the CUDA target. Tests marked `cuda` can run on a real GPU too."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ampc
import gpu_support
from ampc import _device
from support import BF16, F16, Trial, assert_same, check, compiled, leaf, whole_numbers

on_any_gpu = pytest.mark.cuda
on_real_gpu = pytest.mark.skipif("not config.getoption('--real-gpu')", reason="needs a real GPU")


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, x):
        heads = self.project(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        return x + attended.transpose(1, 2).flatten(2)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 16), nn.Linear(16, 11)

    def forward(self, ids):
        return F.cross_entropy(self.head(self.table(ids)), ids)


def convolution_block():
    return nn.Sequential(
        nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.AvgPool2d(2)
    )


def chain(x):
    return ((x @ x).relu() @ x).amax(0).cumsum(0)


MODELS = {
    "mlp": lambda: (nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 5)), leaf(7, 16)),
    "attention": lambda: (Attention(), leaf(2, 9, 16)),
    "convolution": lambda: (convolution_block(), leaf(2, 8, 6, 6)),
    "classifier": lambda: (Classifier(), torch.randint(11, (23,))),
    "lstm": lambda: (nn.LSTM(8, 8), leaf(5, 3, 8)),
}


@on_any_gpu
@pytest.mark.usefixtures("with_gradients")
@pytest.mark.parametrize("name", MODELS)
def test_gradients(gpu, name):
    check(*MODELS[name](), dtype=None if name == "lstm" else BF16, device=gpu)


@on_any_gpu
@pytest.mark.usefixtures("with_gradients")
def test_dynamic_sizes_and_numbers_reach_the_backward(gpu):
    trial = Trial(lambda x, w, k: (x @ w).tanh() * k / x.shape[0], dynamic=True, device=gpu)
    for rows, k in ((5, -3), (9, -7)):
        trial.check(leaf(rows, 8), leaf(8, 8), k, dtype=F16)


@on_any_gpu
@pytest.mark.usefixtures("with_gradients")
def test_dropout_follows_the_seed_and_keeps_its_mask(gpu):
    x, drop = torch.ones(40, 50, device=gpu, requires_grad=True), compiled(F.dropout)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert_same(drop(x), first)
    assert not torch.equal(first, second)
    assert 0.45 < (first == 0).float().mean() < 0.55
    assert_same(torch.autograd.grad(first.sum(), x)[0], first.detach())


@on_any_gpu
@pytest.mark.usefixtures("with_gradients")
def test_externs_get_the_devices_tensors(gpu):
    def function(x):
        rows = (x > 0).nonzero()[:, 0]
        return torch.median(x * 2, 1).values.sin(), x[rows] + 1

    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.warns(ampc.FallbackWarning, match="it runs in PyTorch"),
    ):
        check(function, leaf(5, 7), fallback=True, device=gpu)


@on_any_gpu
def test_writes_views_and_constants(gpu):
    def function(x, total):
        total.add_(x.sum(0) * torch.tensor([1.0, 2.0, 3.0]))
        return x.T[1:], x + total

    check(function, whole_numbers(5, 4)[1:, 1:], whole_numbers(3), device=gpu)


@on_any_gpu
def test_frozen_weights_are_never_stale(gpu):
    layer, x = nn.Linear(6, 5).to(gpu), whole_numbers(3, 6).to(gpu)
    frozen = compiled(layer, freeze=True)
    for _ in range(2):
        for parameter in layer.parameters():
            parameter.copy_(whole_numbers(*parameter.shape))
        with torch.autocast(gpu, BF16):
            for _ in range(3):
                assert_same(frozen(x), layer(x))


class ScalarsStayOnTheCpu(gpu_support.SimulatedGpu):
    def holds(self, x):
        return x.ndim > 0


@on_any_gpu
def test_a_scalar_on_the_cpu(gpu, monkeypatch):
    if gpu == "cpu":
        gpu_support.simulate(monkeypatch, ScalarsStayOnTheCpu)
    scaled, x = compiled(lambda x, scale: x * scale), whole_numbers(9).to(gpu)
    for scale in (2.0, 3.0):
        assert_same(scaled(x, torch.tensor(scale)), x * scale)


@on_any_gpu
def test_a_bad_index_is_reported_by_the_next_call_at_the_latest(gpu):
    look_up, table = compiled(lambda table, ids: table[ids]), whole_numbers(5, 3).to(gpu)
    good, bad = torch.tensor([[4, 0], [5, 0]], device=gpu)

    def bad_and_then_good():
        look_up(table, bad).cpu()
        look_up(table, good)

    with pytest.raises(ampc.Error, match=r"test_cuda_torch.py:\d+.*index is out of range"):
        bad_and_then_good()
    assert_same(look_up(table, good), table[good])


@on_any_gpu
def test_the_scaler_agrees_with_pytorchs(gpu):
    """On the simulator its CPU kernels run, as PyTorch describes the tensors to it."""
    values = whole_numbers(3, 20001).to(gpu)

    def train(kind):
        scaler, history = kind(gpu, init_scale=4.0, growth_interval=2), []
        parameters = [nn.Parameter(torch.zeros(20000, device=gpu)) for _ in values]
        optimizer = torch.optim.SGD(parameters, lr=1.0)
        for last in (1.0, torch.inf, 1.0, 1.0, torch.nan):
            scaled = scaler.scale(values)
            scaled[1, -1] = last
            for parameter, row in zip(parameters, scaled, strict=True):
                parameter.grad = row[1:]  # Two of them are not aligned.
            scaler.step(optimizer)
            scaler.update()
            history.append((scaler.get_scale(), torch.stack(parameters)))
        return history

    assert_same(train(ampc.GradScaler), train(torch.amp.GradScaler))


# ---- What only the simulator can show ----


class NeverWaits(gpu_support.SimulatedGpu):
    prepare, launch = _device.Gpu.prepare, _device.Gpu.launch


def test_a_bad_index_in_the_last_call_is_reported_at_exit(monkeypatch):
    device = NeverWaits()
    gpu_support.simulate(monkeypatch, lambda: device)
    monkeypatch.setattr(_device, "_loaded", {})
    compiled(lambda table, ids: table[ids])(torch.ones(5, 3), torch.tensor([5, 0]))
    with pytest.warns(RuntimeWarning, match="index is out of range"):
        _device.report_last_failures()
    device.card.release()


def test_steady_calls_replay_a_graph_and_neither_allocate_nor_wait(monkeypatch):
    """The memory repeats from call to call, as that of PyTorch's CUDA allocator does."""
    device, blocks = NeverWaits(), {}
    allocate = device.allocate
    device.allocate = lambda sizes, *rest: blocks.setdefault(sizes, allocate(sizes, *rest))
    gpu_support.simulate(monkeypatch, lambda: device)
    monkeypatch.setattr(_device, "_loaded", {})
    subject, x = compiled(chain), whole_numbers(8, 8)
    subject(x)
    names = "graph_launches", "allocations", "synchronizations"
    before = list(map(gpu_support.counter, names))
    for _ in range(3):
        gpu_support.simulator().sim_finish()
        result = subject(x.copy_(whole_numbers(8, 8)))
        gpu_support.simulator().sim_finish()
        assert_same(result, chain(x))
    assert [gpu_support.counter(x) - n for x, n in zip(names, before, strict=True)] == [3, 0, 0]
    device.card.release()


def test_running_out_of_memory_raises_pytorchs_error(monkeypatch):
    device = gpu_support.SimulatedGpu()
    gpu_support.simulate(monkeypatch, lambda: device)
    subject, x = compiled(lambda x: x @ x @ x), whole_numbers(8, 8)
    subject(x)

    def refuse(*_):
        raise torch.OutOfMemoryError("no room for the arena")

    with monkeypatch.context() as patch:
        patch.setattr(device, "allocate", refuse)
        with pytest.raises(torch.OutOfMemoryError, match="no room"):
            subject(x)
    assert_same(subject(x), x @ x @ x)


# ---- What only a real GPU can show ----


@on_any_gpu
@on_real_gpu
def test_the_current_stream_orders_the_work():
    subject, x = compiled(chain), torch.zeros(8, 8, device="cuda")
    values = whole_numbers(8, 8).cuda()
    subject(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert_same(subject(x.copy_(values)), chain(values))


@on_any_gpu
@on_real_gpu
def test_pytorch_may_capture_a_call():
    subject, x, graph = compiled(chain), whole_numbers(8, 8).cuda(), torch.cuda.CUDAGraph()
    for _ in range(3):
        subject(x)
    with torch.cuda.graph(graph):
        result = subject(x)
    x.copy_(whole_numbers(8, 8))
    graph.replay()
    assert_same(result, chain(x))
