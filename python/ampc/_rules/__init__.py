"""Rules that map an ATen op onto ops of the IR.

A rule takes a Builder, eager's result as fake tensors, and the op's arguments with their defaults
filled in. It returns Values, or NotImplemented to leave the call to a decomposition. Each op that
it computes with carries the ATen op's name, and so takes that op's policy.
"""

from ampc._rules import (
    creation,
    ctc,
    elementwise,
    indexing,
    layers,
    movement,
    random,
    recurrent,
    reductions,
    sorting,
    windows,
)
from ampc._rules.table import find

__all__ = [
    "creation",
    "ctc",
    "elementwise",
    "find",
    "indexing",
    "layers",
    "movement",
    "random",
    "recurrent",
    "reductions",
    "sorting",
    "windows",
]
