"""Carries out the externs of a running program in PyTorch. runtime/launch.h has the protocol."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from ampc import _ir, _layout, _torch
from ampc._call import invoke
from ampc._capture import autocast_off
from ampc._device import Device
from ampc._errors import Error
from ampc._extern import Extern, Slot
from ampc._library import DLTensor, HostRequest

_ALIGNMENT = 16  # HOST_RESULT_ALIGNMENT

# What autograd recorded for an extern, by its id: the floating results and the tracked operands.
Graphs: TypeAlias = dict[int, tuple[list[Tensor], list[Tensor]]]


class Host:
    """Serves one call of a program, and keeps what it hands out alive until that call ends."""

    def __init__(self, externs: Sequence[Extern], graphs: Graphs, device: Device) -> None:
        self._externs, self._device = externs, device
        self.graphs = graphs
        self._lent: list[Tensor] = []
        self.late_results: dict[int, Tensor] = {}

    def serve(self, request: HostRequest) -> None:
        operands = request.operands[: request.operand_count]
        results = request.results[: request.result_count]
        if request.id < 0:
            self._allocate(-1 - request.id, results[0])
        elif self._externs[request.id].gradient_of is not None:
            self._differentiate(self._externs[request.id], operands, results)
        else:
            self._run(request.id, operands, results)

    def _allocate(self, position: int, result: DLTensor) -> None:
        shape = result.shape[: result.ndim]
        tensor = self._new(shape, result.dtype.to_torch())
        self.late_results[position] = tensor
        result.data = self._device.address(tensor)

    def _new(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        strides = _layout.row_major(tuple(max(size, 1) for size in shape))
        return self._device.allocate(tuple(shape), tuple(map(int, strides)), dtype)

    def _borrow(self, x: DLTensor) -> Tensor:
        shape, strides, dtype = x.shape[: x.ndim], x.strides[: x.ndim], x.dtype.to_torch()
        view = torch.empty(0, dtype=dtype, device=self._device.torch_device)
        if 0 in shape:
            return view.view(shape)
        count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        memory = self._device.borrow(x.data + x.byte_offset, count * dtype.itemsize)
        return view.set_(memory, 0, shape, strides)

    def _run(self, id: int, operands: list[DLTensor], results: list[DLTensor]) -> None:
        extern = self._externs[id]
        count = len(extern.operands)
        pairs = zip(operands, extern.operands, strict=False)
        tensors = [_copy(self._borrow(x), *how) for x, how in pairs]
        on_gpu = (
            any(x.is_cuda for x in tensors) if tensors else self._device.torch_device.type == "cuda"
        )
        leaves = [tensors[i].requires_grad_() for i in extern.tracked]
        with torch.enable_grad():
            for i in set(extern.tracked) & set(extern.written):  # A leaf cannot be written.
                tensors[i] = tensors[i].clone()
        inputs = [*tensors, *(self._borrow(x).item() for x in operands[count:])]
        arguments = _torch.tree_map(
            lambda x: inputs[x.position] if isinstance(x, Slot) else x, extern.arguments
        )

        # The op may call others that autocast acts on, so it runs in its region as it would in
        # eager. The exception is an op to which the policy has given one new type throughout.
        types = [x.dtype for x in tensors]
        types += [x.dtype.to_torch() for x in results]
        eager = [*(dtype for dtype, *_ in extern.operands), *extern.results]
        changed = any(a != b and not _ir.is_opaque(b) for a, b in zip(types, eager, strict=True))
        is_settled = changed and len({x for x in types if x.is_floating_point}) == 1
        dtype = None if is_settled else extern.place.autocast
        region = torch.autocast(
            "cuda" if on_gpu else "cpu", dtype, dtype is not None, cache_enabled=False
        )
        with torch.set_grad_enabled(bool(leaves)), region:
            outputs = _torch.leaves(invoke(extern.target, arguments))

        produced = [*(outputs[i] for i in extern.returned), *(tensors[i] for i in extern.written)]
        if leaves:
            self.graphs[id] = [x for x in produced if x.is_floating_point()], leaves
        for tensor, result in zip(produced, results, strict=True):
            self._lend(extern, tensor.detach(), result)

    def _differentiate(
        self, extern: Extern, given: list[DLTensor], results: list[DLTensor]
    ) -> None:
        assert extern.gradient_of is not None
        outputs, leaves = self.graphs[extern.gradient_of]
        pairs = zip(outputs, given, strict=True)
        arriving = {
            x: self._borrow(y).to(x.device, x.dtype, copy=True) for x, y in pairs if x.requires_grad
        }
        gradients: Sequence[Tensor | None] = [None] * len(leaves)
        if arriving:
            with autocast_off():
                gradients = torch.autograd.grad(
                    list(arriving), leaves, list(arriving.values()), True, allow_unused=True
                )
        for leaf, x, result in zip(leaves, gradients, results, strict=True):
            self._lend(extern, torch.zeros_like(leaf) if x is None else x.to_dense(), result)

    def _lend(self, extern: Extern, tensor: Tensor, result: DLTensor) -> None:
        if _ir.is_opaque(tensor.dtype):
            tensor = to_bytes(tensor)
        tensor = tensor.resolve_neg().to(result.dtype.to_torch()).contiguous()
        expected = result.shape[: result.ndim]
        if len(expected) != tensor.ndim or any(
            size not in (-1, actual) for size, actual in zip(expected, tensor.shape, strict=True)
        ):
            raise Error(
                f"{extern.place}: {extern.name} returned the shape {list(tensor.shape)}, "
                f"but its fake kernel gave {expected}"
            )
        for dim, size in enumerate(tensor.shape):
            result.shape[dim] = size
        if not self._device.holds(tensor) or tensor.data_ptr() % _ALIGNMENT:
            tensor = self._new(tensor.shape, tensor.dtype).copy_(tensor)
        result.data = self._device.address(tensor)
        self._lent.append(tensor)


def from_bytes(data: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor of an opaque type that row-major `data` carries."""
    return data.reshape(-1).view(dtype).view(data.shape[:-1])


def to_bytes(x: Tensor) -> Tensor:
    flat = torch.empty(x.shape, dtype=x.dtype, device=x.device).copy_(x).view(-1)
    return flat.view(torch.uint8).view(*x.shape, x.dtype.itemsize)


def _copy(
    source: Tensor, eager_dtype: torch.dtype, order: list[int], device: torch.device
) -> Tensor:
    """An op may write, return or keep an operand, and may count on eager's layout."""
    if _ir.is_opaque(eager_dtype):
        source = from_bytes(source.clone(memory_format=torch.contiguous_format), eager_dtype)
    return torch.empty_permuted(source.shape, order, dtype=source.dtype, device=device).copy_(
        source
    )
