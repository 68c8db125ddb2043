"""The memory that a training step needs. Neither figure depends on the machine's load."""

import ctypes
import gc
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn


class _MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("first", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("middle", ctypes.c_size_t * 2),
        ("in_heaps", ctypes.c_size_t),
        ("last", ctypes.c_size_t * 2),
    )


def _allocated_bytes() -> int:
    gc.collect()
    info = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo2", ctypes.pythonapi))()
    return int(info.mapped + info.in_heaps)


def _kept_bytes(call: Callable[[], object]) -> int:
    """What a thread keeps from one call for the next, such as ampc's arena. It takes a new one."""

    def measure() -> int:
        before = _allocated_bytes()
        call()
        return max(_allocated_bytes() - before, 0)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(measure).result()


def _peak_tensor_bytes(call: Callable[[], object]) -> int:
    """From the record of every allocation. Sampling would miss a peak that is soon over."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile.kineto_results is not None
    changes = [x for x in profile.kineto_results.events() if x.name() == "[memory]"]
    changes.sort(key=lambda x: x.start_ns())
    return int(max(itertools.accumulate((x.nbytes() for x in changes), initial=0)))


def peak_bytes(call: Callable[[], object], device: str) -> int:
    """The most that a call holds at once, beyond its weights and inputs."""
    if device != "cuda":
        return _peak_tensor_bytes(call) + _kept_bytes(call)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def saved_bytes(forward: Callable[[], object]) -> int:
    """What autograd is given to keep for the backward. Weights do not count; copies of them do."""
    saved: list[Tensor] = []

    def note(x: Tensor) -> Tensor:
        saved.append(x)
        return x.detach()

    pack = torch.compiler.disable(note)  # It runs inside a compiled model, but is no part of it.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        forward()
    sizes = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in saved}
    for x in saved:
        if isinstance(x, nn.Parameter) or isinstance(x._base, nn.Parameter):
            sizes.pop(x.untyped_storage().data_ptr(), None)
    return sum(sizes.values())
