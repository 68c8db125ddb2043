"""ampc's compile time in another process, which finds on disk what this one has compiled."""

import dataclasses
import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor

import torch

from bench.calls import make_call
from bench.compile_time import start
from bench.measure import warm_up_compilers
from bench.results import Outcome
from bench.settings import CONTENDERS, Settings
from bench.workloads import Workload

_warm_up_once = functools.cache(warm_up_compilers)


def second_process() -> Executor:
    """It starts at the first request and serves them all, as importing PyTorch is slow."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def compile_again(
    process: Executor, build: Callable[[], Workload], settings: Settings, outcome: Outcome
) -> None:
    try:
        outcome.second_compile_time = process.submit(_compile_time, build, settings).result()
    except Exception as error:
        outcome.raised = f"in a second process {type(error).__name__}: {error}"


def _compile_time(build: Callable[[], Workload], settings: Settings) -> float:
    _warm_up_once(dataclasses.replace(settings, contenders=("ampc",)))
    torch.compiler.reset()
    return start(make_call(CONTENDERS["ampc"], build().to(settings.device), settings)).compile_time
