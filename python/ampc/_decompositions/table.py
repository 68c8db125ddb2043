"""The table of decompositions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ampc import _schema, _torch

# PyTorch's decompositions of these unroll the sequence, so they are left whole.
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Decomposition:
    function: Callable[..., Any]
    is_implicit: bool  # Whether its parts take their own policy, as they do in eager.


# By name, and whether it is only for the calls that need a gradient.
_TABLE: dict[tuple[str, bool], Decomposition] = {}


def find(op: _torch.Overload, *, is_tracked: bool) -> Decomposition | None:
    name = _schema.name(op)
    names = f"{name}.{_torch.op_name(op)[2]}", name
    keys = [(x, tracked) for tracked in (is_tracked, False) for x in names]
    return next((_TABLE[key] for key in keys if key in _TABLE), None)


def decomposes(names: str, *, implicit: bool = False, tracked: bool = False) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        _TABLE.update({(x, tracked): Decomposition(function, implicit) for x in names.split()})
        return function

    return register
