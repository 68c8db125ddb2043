"""Ties a compiled forward into autograd, and launches its backward.

lib/api/training.h describes the ports through which the two exchange values.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ampc import _host, _ir, _library, _torch
from ampc._device import Device
from ampc._errors import Error
from ampc._program import Program
from ampc._source import Source, spell_tuple
from ampc._stages import Owned

Port = dict[str, Any]

_DTYPES = {name: dtype for dtype, name in _ir.ELEMENT_TYPES.items()}


def allocation(source: Source, port: Port) -> str:
    return source.allocation(port["sizes"], port["strides"], _DTYPES[port["dtype"]])


class Compiled(torch.autograd.Function):
    """Records a forward that has already run. `inputs` are those of Backward.differentiated."""

    boxed_grads_call = True  # Gradients arrive in a list, so that the backward can free them.

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> Any:
        ctx.launchers, outputs, saved, ctx.numbers, ctx.graphs = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        return outputs

    @staticmethod
    # A compiled function may call `backward` itself.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *arrived: Any) -> Any:
        if torch.is_grad_enabled():
            raise Error(
                "a compiled backward pass cannot be differentiated, so create_graph=True is not "
                "supported; call the model without torch.compile for higher derivatives"
            )
        # PyTorch 2.11 knows no such list.
        gradients = arrived[0] if type(arrived[0]) is list else list(arrived)
        return ctx.launchers[tuple([x is not None for x in gradients])](ctx, gradients)


record = _torch.direct_apply(Compiled)


class Backward(dict[tuple[bool, ...], Callable[..., Any]]):
    """The launcher for each set of gradients that arrives, compiled when it is first needed.

    Positions count the arguments and results of the forward's function.
    """

    def __init__(
        self,
        program: Program,
        forward: _library.Module,
        code: _library.Program,
        settings: _library.Settings,
        device: Device,
    ) -> None:
        ports = forward.ports()
        backward = ports["backward"] or {"arguments": [], "results": []}
        self._text, self._settings, self._externs = program.text, settings, program.externs
        self._device = device
        self._ports: list[Port] = backward["arguments"]
        self._symbols = code.symbols()

        self.extra_results: list[Port] = ports["results"][len(program.results) :]
        self.tracked = [i for i, x in enumerate(program.results) if x.is_tracked]
        self.differentiated: list[int] = [x["gradient_of"] for x in backward["results"]]
        read = [x["argument"] for x in self._ports if "argument" in x]
        self.saved_numbers = [i for i in read if program.is_number(i)]
        self.saved_arguments = [i for i in read if not program.is_number(i)]
        self.saved_results: list[int] = [x["result"] for x in self._ports if "result" in x]

    def __missing__(self, arrives: tuple[bool, ...]) -> Callable[..., Any]:
        arriving = {i for i, flag in zip(self.tracked, arrives, strict=True) if flag}
        arriving &= {x.get("gradient_of") for x in self._ports}
        self[arrives] = self._generate(sorted(arriving)) if arriving else _no_gradients
        return self[arrives]

    def _generate(self, arriving: list[int]) -> Callable[..., Any]:
        """In the source, `x0` is an argument of the forward, `r0` a result, `dr0` its gradient."""
        module = _library.Module(self._text, self._settings)
        module.select_backward(arriving)
        module.use_stages()
        source = Source(_library.Program(module), self._externs, self._device, trains=True)
        results: list[Port] = module.ports()["backward"]["results"]

        self._unpack(source)
        words = [self._argument(source, *x, arriving) for x in enumerate(self._ports)]
        words += [
            Owned(f"dx{x['gradient_of']}", allocation(source, x), is_returned=True) for x in results
        ]
        symbols = [name if name in self._symbols else "0" for name in source.code.symbols()]
        source.pack_frame(words, symbols)
        source.launch(source.prepare_constants(()), "ctx.graphs")
        if self._externs:
            source.lines.append(f"if not {source.bind(_torch.keeps_graph)}(): ctx.graphs.clear()")

        reached = {x["gradient_of"] for x in results}
        gradients = (f"dx{i}" if i in reached else None for i in self.differentiated)
        source.lines.append(f"return {spell_tuple([None, *gradients])}")
        return source.define(["ctx", "gradients"])

    def _unpack(self, source: Source) -> None:
        saved = [*(f"x{i}" for i in self.saved_arguments), *(f"r{i}" for i in self.saved_results)]
        if saved or self._externs:  # Once they are freed, this raises PyTorch's own error.
            source.lines.append(f"{spell_tuple(saved)} = ctx.saved_tensors")
        source.lines.append(f"{spell_tuple(f'dr{i}' for i in self.tracked)} = gradients")
        if len(source.code.stages()) > 1:  # So that deleting a variable frees its tensor.
            source.lines += ["gradients.clear()", _torch.release_saved_source("ctx")]
        numbers = [*self._symbols, *(f"x{i}" for i in self.saved_numbers)]
        source.lines.append(f"{spell_tuple(numbers)} = ctx.numbers")
        for port in self._ports:
            if "symbol" in port and "result" in port:
                source.lines.append(f"{port['symbol']} = r{port['result']}.item()")

    def _argument(
        self, source: Source, position: int, port: Port, arriving: list[int]
    ) -> str | Owned:
        if "symbol" in port:
            return source.number(position, port["symbol"])
        if "gradient_of" in port:
            if port["gradient_of"] not in arriving:
                return "0"
            name = f"dr{port['gradient_of']}"
            is_special = f"{name}.layout is not torch.strided or {name}.is_neg()"
        else:
            name = f"x{port['argument']}" if "argument" in port else f"r{port['result']}"
            if port.get("argument") in self.saved_numbers:
                return source.number(position, name)
            # Autograd checks these of a gradient. A hook may have put anything for a saved value.
            dtype = source.bind(_DTYPES[port["dtype"]])
            is_special = (
                f"{name}.dtype is not {dtype} or {name}.shape != {spell_tuple(port['sizes'])}"
            )
        source.lines.append(
            f"if {is_special} or {name}.stride() != {spell_tuple(port['strides'])}: "
            f"{name} = {source.bind(_conformed)}({name}, {allocation(source, port)})"
        )
        return Owned(name)


def _no_gradients(ctx: Any, *_: object) -> tuple[None, ...]:
    return (None,) * len(ctx.needs_input_grad)


def _conformed(x: Tensor, target: Tensor) -> Tensor:
    """`x` with the type and strides of `target`, into which it is copied if need be."""
    x = _host.to_bytes(x) if _ir.is_opaque(x.dtype) else x.to_dense()
    if x.shape != target.shape:
        raise Error(
            f"a tensor that the backward pass needs has the shape {list(x.shape)}, "
            f"but had {list(target.shape)} when it was saved"
        )
    strides = zip(x.shape, x.stride(), target.stride(), strict=True)
    if x.dtype == target.dtype and not x.is_neg() and all(n < 2 or a == b for n, a, b in strides):
        return x
    once = tuple(slice(None if stride else 1) for stride in target.stride())
    target[once].copy_(x[once])
    return target
