"""Finds out which ranks take a step together, so that they can agree to skip it.

A collective that one rank does not reach hangs the others, and an initialised process group says
nothing about who trains. A forward pass of DistributedDataParallel that will all-reduce its
gradients does: every rank of its group is then in the same iteration.
"""

import functools
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ampc import _torch

_clock = itertools.count()


@dataclass
class _Replica:
    parameters: frozenset[int]  # By id.
    latest_forward: int = 0


# In the order of their first forward passes, which is the same on every rank.
_replicas: weakref.WeakKeyDictionary[DistributedDataParallel, _Replica] = (
    weakref.WeakKeyDictionary()
)


def _note_forward(model: DistributedDataParallel) -> None:
    if model not in _replicas:
        _replicas[model] = _Replica(frozenset(map(id, model.parameters())))
    _replicas[model].latest_forward = next(_clock)


@functools.cache
def _watch_forward_passes() -> None:
    _torch.before_collective_forward(_note_forward)


class Ranks:
    """One scaler's view. `choice` is a group to use always, None to follow DDP, or False."""

    def __init__(self, choice: Any) -> None:
        self._choice = choice
        self._created = next(_clock)
        # For each model, a forward pass and the parameters that have been checked since.
        self._checked: weakref.WeakKeyDictionary[DistributedDataParallel, tuple[int, set[int]]] = (
            weakref.WeakKeyDictionary()
        )
        self._met: list[Any] = []  # The groups that have agreed on a step in this iteration.
        if choice is None:
            _watch_forward_passes()

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranks, (self._choice,)

    def groups_for(self, parameters: Sequence[Tensor]) -> list[Any]:
        """The groups whose ranks all check these parameters now."""
        if self._choice is not None:
            return [self._choice] if self._choice else []
        groups = dict.fromkeys(
            model.process_group for model in _replicas if self._claim(model, parameters)
        )
        self._met += [group for group in groups if group not in self._met]
        return list(groups)

    def _claim(self, model: DistributedDataParallel, parameters: Sequence[Tensor]) -> bool:
        """A forward pass accounts for one check of each parameter. Any more are a rank's own."""
        replica = _replicas[model]
        if replica.latest_forward < self._created:
            return False
        forward, checked = self._checked.get(model, (None, set()))
        checked = checked if forward == replica.latest_forward else set()
        fresh = replica.parameters.intersection(map(id, parameters)) - checked
        self._checked[model] = replica.latest_forward, checked | fresh
        return bool(fresh)

    def finish_iteration(self) -> list[Any]:
        """The groups that must still agree on the scale, as some steps may have been local."""
        groups, self._met = self._met, []
        return groups


def agree(found_inf: Tensor, groups: Sequence[Any]) -> None:
    for group in groups:
        dist.all_reduce(found_inf, dist.ReduceOp.MAX, group)
