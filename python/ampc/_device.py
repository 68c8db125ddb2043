"""Where a compiled graph runs: its memory, and how its code is launched there."""

import atexit
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from ampc import _cuda, _library, _torch
from ampc._errors import Error, UnsupportedGraph

Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]


class Served(Protocol):
    """A host for a program's externs."""

    serve: Callable[..., int]
    error: BaseException | None


def choose(device: torch.device) -> "Device":
    """The one for a graph whose tensors are on `device`."""
    card = _cuda.card_for(device)
    return Device() if card is None else Gpu(card)


class Device:
    """The CPU."""

    def __init__(self) -> None:
        self.torch_device = torch.device("cpu")
        self.allocate: Allocate = _torch.allocate
        self.address: Callable[[Tensor], int] = Tensor.data_ptr
        self.reads_cpu_memory = True
        self._launch = _library.function("ampc_launch")
        self._launch_borrowing = _library.function("ampc_launch_borrowing")

    def settings(self) -> dict[str, str]:
        """The options that follow from the device."""
        return {"target": "cpu"}

    def holds(self, x: Tensor) -> bool:
        return x.device == self.torch_device

    def placed(self, x: Tensor) -> Tensor:
        """`x`, or a copy on this device with its strides."""
        return x if self.holds(x) else copied(x, self.allocate)

    def borrow(self, address: int, size: int) -> torch.UntypedStorage:
        return _torch.storage_at(address, size, self.torch_device)

    def prepare(self, code: _library.Program, frame: bytes) -> Any:
        """Runs the prologue, and returns the constants for `launch`."""
        return _library.Constants(code, frame)

    def launch(
        self, code: _library.Program, constants: Any, frame: bytes, host: Served | None
    ) -> None:
        serve = host and _library.HostFunction(host.serve)
        if self._launch(code.handle, constants.handle, frame, torch.get_num_threads(), serve):
            raise (host and host.error) or Error(_library.last_error())

    def launch_borrowing(
        self, code: _library.Program, constants: Any, frame: bytes, host: Served | None
    ) -> None:
        """Takes the working memory from PyTorch, which has it back for the gradients."""
        loan = _Loan(self.allocate, self.address, [])
        serve = host and _library.HostFunction(host.serve)
        start = code.handle, constants.handle, frame
        if self._launch_borrowing(*start, torch.get_num_threads(), _lend, loan, serve):
            raise loan.error or (host and host.error) or Error(_library.last_error())


def copied(x: Tensor, allocate: Allocate) -> Tensor:
    """A copy of `x` with its strides."""
    copy = allocate(tuple(x.shape), x.stride(), x.dtype)
    if not x.ndim:  # From the CPU, this does not wait for the GPU.
        return copy.fill_(x.detach())
    once = tuple(slice(None if stride else 1) for stride in x.stride())
    copy[once].copy_(x.detach()[once])
    return copy


@dataclass
class _Loan:
    """The working memory of one launch. PyTorch reuses it only behind the work on its stream."""

    allocate: Allocate
    address: Callable[[Tensor], int]
    tensors: list[Tensor]
    error: BaseException | None = None


def _allocate_for(loan: _Loan, size: int, _alignment: int) -> int:
    try:
        loan.tensors.append(loan.allocate((size,), (1,), torch.uint8))
    except BaseException as error:  # It cannot pass through C, so the caller raises it again.
        loan.error = error
        return 0
    return loan.address(loan.tensors[-1])


_lend = _library.LendMemory(_allocate_for)


class Gpu(Device):
    def __init__(self, card: _cuda.Card) -> None:
        self.card = card
        self.torch_device, self.allocate, self.address = card.device, card.allocate, card.address
        self.reads_cpu_memory = False
        self._launch = _library.function("ampc_launch_cuda")

    def settings(self) -> dict[str, str]:
        """A GPU that the compiler does not know runs the code of an earlier one."""
        major, minor = self.card.capability()
        for number in range(10 * major + minor, 0, -1):
            if _library.accepts("arch", f"sm_{number}"):
                return {"target": "cuda", "arch": f"sm_{number}"}
        raise UnsupportedGraph(f"the GPU is an sm_{major}{minor}, and ampc needs sm_75 or later")

    def prepare(self, code: _library.Program, frame: bytes) -> Tensor:
        _loaded[code] = self
        loan = _Loan(self.allocate, self.address, [])
        constants = self.allocate((code.constant_bytes(),), (1,), torch.uint8)
        place = self.card.ordinal, self.card.stream(), _lend, loan
        try:
            _library.call(
                "ampc_launch_cuda_prepare", code.handle, self.address(constants), frame, *place
            )
        except Error as error:
            raise loan.error or error from None
        return constants

    def launch(
        self, code: _library.Program, constants: Any, frame: bytes, host: Served | None
    ) -> None:
        card, loan = self.card, _Loan(self.allocate, self.address, [])
        serve = host and _library.HostFunction(host.serve)
        start = code.handle, self.address(constants), frame
        if self._launch(*start, card.ordinal, card.stream(), _lend, loan, serve):
            raise loan.error or (host and host.error) or Error(_library.last_error())

    def launch_borrowing(
        self, code: _library.Program, constants: Any, frame: bytes, host: Served | None
    ) -> None:
        self.launch(code, constants, frame, host)  # It always does.

    def wait(self, code: _library.Program) -> None:
        """Waits for the stream, and raises the error of a check that has failed."""
        _library.call("ampc_launch_cuda_wait", code.handle, self.card.ordinal, self.card.stream())


# Unloading waits for the GPU, which would spoil a capture that the garbage collector interrupts.
_loaded: dict[_library.Program, Gpu] = {}


@atexit.register
def report_last_failures() -> None:
    """A check that fails in a program's last call has no later call to report it."""
    for code, gpu in _loaded.items():
        try:
            gpu.wait(code)
        except UnsupportedGraph:  # A forked process has no GPU.
            return
        except Error as error:
            warnings.warn(f"ampc: {error}", RuntimeWarning, stacklevel=1)
