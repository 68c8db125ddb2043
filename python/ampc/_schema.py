"""What an operator's schema says about a call: its arguments by name, and which it writes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ampc import _torch
from ampc._torch import Overload

# These update their running statistics when the named argument is true, and do not declare it.
_STATISTICS_FLAG = {
    "batch_norm": "training",
    "native_batch_norm": "training",
    "instance_norm": "use_input_stats",
}


def name(target: Any) -> str:
    """The name by which autocast and the user know an op."""
    if not isinstance(target, Overload):
        return str(getattr(target, "__name__", target))
    namespace, base, _ = _torch.op_name(target)
    if namespace != "aten":
        return f"{namespace}::{base}"
    return f"{base}_out" if any(p.is_out for p in _torch.parameters(target)) else base


def bind(op: Overload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of a call, defaults too, by name and in the schema's order."""
    return {
        p.name: args[i] if i < len(args) else kwargs.get(p.name, p.default)
        for i, p in enumerate(_torch.parameters(op))
    }


def unbind(op: Overload, bound: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The inverse of `bind`."""
    pairs = list(zip(_torch.parameters(op), bound.values(), strict=True))
    args = [value for p, value in pairs if not p.keyword_only]
    return args, {p.name: value for p, value in pairs if p.keyword_only}


def is_mutating(target: Any) -> bool:
    return isinstance(target, Overload) and any(p.written for p in _torch.parameters(target))


def written(op: Overload, bound: Mapping[str, Any]) -> list[str]:
    """The names of the arguments that a call overwrites."""
    if bound.get(_STATISTICS_FLAG.get(name(op), "")):
        return ["running_mean", "running_var"]
    return [p.name for p in _torch.parameters(op) if p.written]


@functools.cache
def functional(op: Overload) -> Overload | None:
    """The op that returns what an in-place or `out=` op stores."""
    namespace, base, _ = _torch.op_name(op)
    parameters = _torch.parameters(op)
    if namespace != "aten":
        return None
    if not any(p.is_out for p in parameters):
        if not base.endswith("_") or any(p.written for p in parameters[1:]):
            return None
        base = f"__{base[3:]}" if base.startswith("__i") else base[:-1]
        base = "normal_functional" if base == "normal" else base

    wanted = [p.type for p in parameters if not p.is_out]
    packet = getattr(torch.ops.aten, base, None)
    for overload in packet.overloads() if packet else ():
        candidate: Overload = getattr(packet, overload)
        if not is_mutating(candidate) and [p.type for p in _torch.parameters(candidate)] == wanted:
            return candidate
    return None
