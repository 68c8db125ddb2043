"""Names the tensors that a model holds, and lays them out for safetensors."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ampc import _ir, _structure


class Weights:
    """The tensors of one export, by name. Tied ones have the first of their names."""

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._known: dict[object, str] = {}
        self._added: dict[object, str] = {}
        self._reserved: set[str] = set()
        for name, tensor in named_tensors(model):
            if tensor.layout == torch.strided and _identity(tensor) not in self._known:
                self._known[_identity(tensor)] = self._reserve(name)

    def _reserve(self, name: str) -> str:
        name = _structure.distinct(name, self._reserved)
        self._reserved.add(name)
        return name

    def add(self, tensor: Tensor, default_name: str) -> str:
        identity = _identity(tensor)
        if identity not in self._added:
            name = self._known.get(identity) or self._reserve(default_name)
            self._added[identity], self.tensors[name] = name, tensor
        return self._added[identity]

    def stored(self) -> dict[str, Tensor]:
        """safetensors takes only row-major tensors that share no memory."""
        stored, addresses = {}, set()
        for name, given in self.tensors.items():
            tensor = given.detach().contiguous()
            if _ir.is_opaque(tensor.dtype):
                tensor = tensor.unsqueeze(-1).view(torch.uint8)
            address = tensor.untyped_storage().data_ptr()
            stored[name] = tensor.clone() if address in addresses else tensor
            addresses.add(address)
        return stored


def _identity(x: Tensor) -> object:
    return x.data_ptr(), x.dtype, x.shape, x.stride()


def named_tensors(model: Any) -> Iterator[tuple[str, Tensor]]:
    found = holders(model)
    modules = [x for x in found.values() if isinstance(x, nn.Module)]
    for name, holder in found.items():
        if isinstance(holder, Tensor):
            yield name, holder
        elif isinstance(holder, nn.Module):
            prefix = name if len(modules) > 1 else ""
            yield from itertools.chain(
                holder.named_parameters(prefix), holder.named_buffers(prefix)
            )


def modules_of(model: Any) -> list[nn.Module]:
    return [y for x in holders(model).values() if isinstance(x, nn.Module) for y in x.modules()]


def holders(model: Any) -> dict[str, Any]:
    """A module itself, or the variables that a function takes from round it."""
    if isinstance(model, functools.partial):
        return holders(model.func)
    if isinstance(owner := getattr(model, "__self__", model), nn.Module):
        return {"": owner}
    with contextlib.suppress(TypeError, ValueError):
        variables = inspect.getclosurevars(inspect.unwrap(model))
        return {**variables.globals, **variables.nonlocals}
    return {}
