"""Writes a Python function that launches compiled code.

One is generated for each program, so that a call does no more than allocate the results, pack the
frame and enter C once for each stage. Its source holds only numbers and names made here, never the
user's text. Every tensor that outlasts a launch is allocated here.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ampc import _host, _library, _stages
from ampc._device import Device
from ampc._extern import Extern
from ampc._stages import Owned


def spell_tuple(items: Iterable[object]) -> str:
    return f"({''.join(f'{x}, ' for x in items)})"


class Source:
    """Sizes and strides are given as source too."""

    def __init__(
        self, code: _library.Program, externs: Sequence[Extern], device: Device, *, trains: bool
    ) -> None:
        self.code, self._externs, self.device = code, externs, device
        self.lines: list[str] = []
        self._stages: list[_stages.Stage] = []
        self._symbols: Sequence[str] = ()
        self._globals: dict[str, Any] = {
            "math": math,
            "torch": torch,
            "c_int64": ctypes.c_int64,
            "addressof": ctypes.addressof,
            "allocate": device.allocate,
            "address": device.address,
            "launch": device.launch_borrowing if trains else device.launch,
            "Host": _host.Host,
            "device": device,
            "program": code,
            "externs": externs,
        }

    def bind(self, x: object) -> str:
        """The name of a global that holds `x`."""
        name = f"g{len(self._globals)}"
        self._globals[name] = x
        return name

    def allocation(self, sizes: Iterable[str], strides: Iterable[str], dtype: torch.dtype) -> str:
        return f"allocate({spell_tuple(sizes)}, {spell_tuple(strides)}, {self.bind(dtype)})"

    def seed(self) -> str:
        """A tensor drawn from PyTorch's generator."""
        return f"{self.allocation((), (), torch.int64)}.random_()"

    def number(self, argument: int, value: str) -> str:
        """Stores an integer in `n0` or the like, and returns an address where C can read it."""
        name = f"n{argument}"
        self.lines.append(f"{name} = c_int64({value})")
        if self.device.reads_cpu_memory or not self.code.reads_argument(argument):
            return f"addressof({name})"
        self.lines.append(f"u{name} = {self.allocation((), (), torch.int64)}.fill_({name}.value)")
        return f"address(u{name})"

    def pack_frame(self, ports: Sequence[str | Owned], symbols: Sequence[str]) -> None:
        """Allocates for the first stage, and sets `frame` to its words."""
        loans = [
            Owned(f"loan{i}", self.allocation([size], ["1"], torch.uint8))
            for i, size in enumerate(self.code.loans(len(ports)))
        ]
        self._stages = _stages.schedule([*ports, *loans], self.code.stages())
        self._symbols = symbols
        self._start_stage(0)

    def _start_stage(self, number: int) -> None:
        stage = self._stages[number]
        if stage.dead:
            self.lines.append(f"del {', '.join(stage.dead)}")
        self.lines += stage.allocations
        words = [*stage.words, *self._symbols, *([str(number)] if len(self._stages) > 1 else [])]
        frame = struct.Struct("".join("q" if x else "8x" for x in words))
        self.lines.append(f"frame = {self.bind(frame.pack)}{spell_tuple(filter(None, words))}")

    def prepare_constants(self, arguments: Sequence[object]) -> str:
        """Runs the prologue now, on those of the arguments that are tensors."""
        size = len(self._stages[0].words)
        words = [self.device.address(x) if isinstance(x, Tensor) else 0 for x in arguments]
        frame = struct.pack(f"{size}q", *words, *[0] * (size - len(words)))
        return self.bind(self.device.prepare(self.code, frame))

    def launch(self, constants: str, graphs: str) -> None:
        """Runs the program from `frame` on. If it has externs, `host` serves them with `graphs`."""
        for number in range(len(self._stages)):
            if self._externs:  # The last one goes, with the results that it held.
                shared = "host.graphs" if number else graphs
                self.lines.append(f"host = Host(externs, {shared}, device)")
            if number:
                self._start_stage(number)
            self.lines.append(
                f"launch(program, {constants}, frame, {'host' if self._externs else None})"
            )

    def define(self, parameters: Iterable[str]) -> Callable[..., Any]:
        source = "\n    ".join([f"def call{spell_tuple(parameters)}:", *self.lines])
        exec(compile(source, "<ampc launcher>", "exec"), self._globals)
        call: Callable[..., Any] = self._globals.pop("call")
        return call
