"""Kernels for fake tensors, where PyTorch's are wrong or keep Dynamo from tracing a loop as one op.

They apply only in the traces made for ampc.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ampc import _torch
from ampc._decompositions import indexing, reductions


def _recurrent(original: Callable[..., Any], x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """PyTorch's unrolls the sequence, which is slow and fixes its length. One step will do."""
    *middle, batch_first = args
    x = x.transpose(0, 1) if batch_first else x
    # Given an input that needs a gradient, it would choose another kernel than eager does.
    output, *states = original(x.detach()[:1], *middle, False)
    output = output.expand(x.shape[0], -1, -1).clone(memory_format=torch.contiguous_format)
    # PyTorch 2.11 gives an LSTM's states a dimension too many, except through oneDNN.
    states = [y.view(first.shape) for y, first in zip(states, _torch.leaves(args[0]), strict=True)]
    results = output.transpose(0, 1) if batch_first else output, *states
    if x.is_cuda and torch.is_autocast_enabled("cuda") and x.dtype != torch.float64:
        results = tuple(y.to(torch.get_autocast_dtype("cuda")) for y in results)  # As cuDNN's are.
    return tuple(y + x.sum().to(y.dtype) for y in results) if x.requires_grad else results


def _ctc(log_probs: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
    """PyTorch has none: the size of the second result, which ampc never makes, depends on data."""
    frames, batch, _classes = log_probs.shape
    return log_probs.new_empty(batch), log_probs.new_empty(batch, frames, 1)


def _ctc_of_lists(_: Any, log_probs: Tensor, targets: Tensor, *args: Any, **kwargs: Any) -> Any:
    frames, lengths = (log_probs.new_empty(len(x), dtype=torch.int64) for x in args[:2])
    return torch.ops.aten.ctc_loss.Tensor(log_probs, targets, frames, lengths, *args[2:], **kwargs)


def _vector_norm(x: Tensor, order: Any = 2, dims: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_right = not dims or min(dims) >= 0
    return NotImplemented if is_right else reductions.vector_norm(x, order, dims, *args, **kwargs)


def _unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None
) -> Any:
    """PyTorch's miscounts a dimension that is named from the end."""
    if dim is None or dim >= 0 or x.ndim == 0:
        return NotImplemented
    return torch.ops.aten.unique_consecutive.default(x, inverse, counts, dim % x.ndim)


def _combinations(_: Any, x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    return indexing.combinations(x, r, with_replacement)


def _softmax_gradient_type(result: Tensor, gradient: Tensor, *_: Any) -> torch.dtype:
    """Only the GPU's kernel heeds `input_dtype`."""
    return result.dtype if result.is_cuda else gradient.dtype


def _matmul_type(result: Tensor, *_: Any) -> torch.dtype:
    """For a kernel that ends in a matmul, which autocast lowers."""
    device = result.device.type
    is_lowered = result.dtype == torch.float32 and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_lowered else result.dtype


def register() -> None:
    aten = torch.ops.aten
    if torch.__version__ < "2.13":
        _torch.add_fake_kernel(aten.linalg_vector_norm.default, _vector_norm)
    for layer in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
        _torch.wrap_fake_composite(layer.input, _recurrent)
    _torch.retype_fake_result(aten.linalg_pinv.atol_rtol_tensor, _matmul_type)
    _torch.add_fake_kernel(aten.unique_consecutive.default, _unique_consecutive)
    _torch.wrap_fake_composite(aten.combinations.default, _combinations)
    for gradient in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        _torch.retype_fake_result(gradient.default, _softmax_gradient_type)
    _torch.wrap_fake_composite(aten.ctc_loss.IntList, _ctc_of_lists)
    for overload in ("default", "Tensor"):
        _torch.add_fake_kernel(getattr(aten._ctc_loss, overload), _ctc)
        _torch.add_fake_kernel(getattr(aten._use_cudnn_ctc_loss, overload), lambda *_, **__: False)
