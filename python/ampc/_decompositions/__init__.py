"""Decompositions for the ops where PyTorch has none, or one that would not compile well.

Each has its op's signature, and may return NotImplemented to defer to PyTorch's.
"""

from ampc._decompositions import (
    differentiable,
    elementwise,
    indexing,
    layers,
    ordering,
    pooling,
    reductions,
    resampling,
)
from ampc._decompositions.table import RECURRENT, find

__all__ = [
    "RECURRENT",
    "differentiable",
    "elementwise",
    "find",
    "indexing",
    "layers",
    "ordering",
    "pooling",
    "reductions",
    "resampling",
]
