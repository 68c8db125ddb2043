"""Memory stays flat. With `-s`, each test prints what it measured."""

import ctypes
import gc
import itertools
import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import ampc
from ampc import _library
from artifact_support import compile_file
from support import BF16, autocast, compiled
from train_support import REGRESSION, regression_weight

_HEAP_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class HeapInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _HEAP_FIELDS.split())


def usage():
    gc.collect()
    mallinfo = ctypes.CFUNCTYPE(HeapInfo)(("mallinfo2", ctypes.CDLL(None)))()
    return {
        "heap bytes": mallinfo.uordblks + mallinfo.hblkhd,
        "Python blocks": sys.getallocatedblocks(),
        "mappings": len(Path("/proc/self/maps").read_bytes().splitlines()),
        "files": len(list(Path("/proc/self/fd").iterdir())),
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1])
        * os.sysconf("SC_PAGESIZE"),
    }


def growth(step, warm_up, count):
    for _ in range(warm_up):
        step()
    before = usage()
    for _ in range(count):
        step()
    grown = {name: value - before[name] for name, value in usage().items()}
    print(f"\nover {count}: {grown}")
    return grown


@pytest.fixture
def samples(request):
    return request.config.getoption("--sample")


def inference(_):
    model = compiled(nn.Sequential(nn.Linear(16, 16), nn.GELU()), dynamic=True, freeze=True)
    return lambda n: model(torch.randn(n, 16))


def training(_):
    layers = nn.Sequential(nn.Linear(16, 16), nn.GELU())
    model, scaler = compiled(layers, dynamic=True), ampc.GradScaler("cpu")
    optimizer = torch.optim.SGD(layers.parameters(), 0.01)

    @torch.enable_grad()
    def step(n):
        scaler.scale(model(torch.randn(n, 16)).float().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step


def fallback(_):
    model = compiled(lambda x: (x > 0).nonzero() + 1, dynamic=True, fallback=True)
    return lambda n: model(torch.randn(n))


def errors(_):
    model = compiled(lambda x, i: x[i], dynamic=True)

    def step(n):
        with pytest.raises(ampc.Error):
            model(torch.ones(n), torch.tensor(n)[None])

    return step


def artifact(directory):
    (directory / "model.mlir").write_text(REGRESSION)
    save_file({"w": regression_weight()}, directory / "model.safetensors")
    model = ampc.load(compile_file(directory / "model.mlir", "--cpu", "host"))
    return lambda n: model(torch.randn(n, 3), torch.randn(n, 2))


@pytest.mark.sweep(every=3)
@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
@pytest.mark.parametrize("make", [training, inference, errors, artifact, fallback])
def test_calls_of_changing_sizes(make, tmp_path, samples):
    call, count = make(tmp_path), 1000 if samples else 10_000
    sizes = itertools.chain([20_000], (2 + 37 * i % 499 for i in itertools.count()))
    with autocast(BF16):
        grown = growth(lambda: call(next(sizes)), 200, count)
    # The least that a call could leak is a block of 32 bytes, or one of Python's.
    assert grown["heap bytes"] < 30 * count
    assert grown["Python blocks"] < count / 2
    assert grown["files"] == 0


def test_compilations(samples):
    count = 10 if samples else 200
    settings = [("dtype", "bf16")]
    grown = growth(lambda: _library.Program(_library.Module(REGRESSION, settings)), 3, count)
    assert grown["heap bytes"] < 200_000  # What malloc's own caches may come to hold.
    assert grown["mappings"] < count / 2
    assert grown["files"] == 0


@pytest.mark.usefixtures("with_gradients")
def test_a_reset_frees_what_was_compiled(samples):
    def live():
        return sum(type(x) in kinds for x in gc.get_objects())

    def step():
        with autocast(BF16):
            compiled(nn.Linear(4, 4))(torch.ones(2, 4)).sum().backward()
        assert live() > before
        torch.compiler.reset()

    kinds = _library.Module, _library.Program, _library.Constants
    gc.collect()
    before = live()
    growth(step, 1, 2 if samples else 200)
    assert live() == before
