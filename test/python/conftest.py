"""Every test starts with no compiled code, a fixed seed and no gradients."""

import functools
import gc
import os
from collections import Counter

import pytest
import torch

import gpu_support
from support import Trial


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    leaked = torch.is_autocast_enabled("cpu")
    torch.set_autocast_enabled("cpu", False)
    assert not leaked, "the test left autocast on"


@pytest.fixture
def with_gradients(_fresh_start):
    with torch.enable_grad():
        yield


@pytest.fixture
def gpu(request, monkeypatch):
    """The device of the tensors that go to the CUDA target: on the simulator, the CPU."""
    if request.config.getoption("--real-gpu"):
        return "cuda"
    gpu_support.simulate(monkeypatch)
    return "cpu"


@pytest.fixture
def on_every_target(request, monkeypatch):
    """Makes a Trial for the CPU and the simulator, or else for a real GPU alone."""
    if request.config.getoption("--real-gpu"):
        return functools.partial(Trial, device="cuda")
    return functools.partial(gpu_support.BothTargets, monkeypatch)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    os.environ["AMPC_CACHE_MB"] = "0"  # The user's cache must neither serve the tests nor fill up.
    # pytest would attach a handler to Dynamo's trace log, and so switch that slow log on.
    config.pluginmanager.set_blocked("logging-plugin")
    if config.getoption("--real-gpu"):
        gpu_support.trace_factories_on_the_default_device()


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="use CUDA tensors, not the simulator")
    parser.addoption("--sample", action="store_true", help="run only a part of each sweep")
    parser.addoption(
        "--shard", default="0/1", metavar="I/N", help="run every Nth test from the Ith"
    )


def sampled(items):
    seen = Counter()
    for item in items:
        sweep = item.get_closest_marker("sweep")
        if not sweep or seen[item.function] % sweep.kwargs["every"] == 0:
            yield item
        seen[item.function] += 1


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--sample"):
        items[:] = sampled(items)
    first, step = map(int, config.getoption("--shard").split("/"))
    items[:] = items[first::step]
    # Tracing makes many objects, and each collection would walk all that the imports have made.
    gc.freeze()
    gc.set_threshold(100_000)
