"""Where a compiled graph runs: its memory, and how its code is launched there."""

import atexit
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from ampc import _cuda, _library, _torch
from ampc._callbacks import Allocate, host_function, lend, lender, passing_on_errors
from ampc._errors import Error, UnsupportedGraph


class Served(Protocol):
    """A host for a program's externs."""

    def serve(self, request: _library.HostRequest) -> None: ...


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
        errors: list[BaseException] = []
        serve, threads = host and host_function(host.serve, errors), torch.get_num_threads()
        if self._launch(code.handle, constants.handle, frame, threads, serve) or errors:
            raise _failure(errors)

    def launch_borrowing(
        self, code: _library.Program, constants: Any, frame: bytes, host: Served | None
    ) -> None:
        """Takes the working memory from PyTorch, which has it back for the gradients."""
        errors: list[BaseException] = []
        loan = lender(self.allocate, self.address, errors)
        serve = host and host_function(host.serve, errors)
        start = code.handle, constants.handle, frame
        if self._launch_borrowing(*start, torch.get_num_threads(), lend, loan, serve) or errors:
            raise _failure(errors)


def copied(x: Tensor, allocate: Allocate) -> Tensor:
    """A copy of `x` with its strides."""
    copy = allocate(tuple(x.shape), x.stride(), x.dtype)
    if not x.ndim:  # From the CPU, this does not wait for the GPU.
        return copy.fill_(x.detach())
    once = tuple(slice(None if stride else 1) for stride in x.stride())
    copy[once].copy_(x.detach()[once])
    return copy


def _failure(errors: list[BaseException]) -> BaseException:
    """Why a launch failed: what a callback raised, or else what the runtime says."""
    return errors.pop() if errors else Error(_library.last_error())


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
        constants = self.allocate((code.constant_bytes(),), (1,), torch.uint8)
        with passing_on_errors() as errors:
            loan = lender(self.allocate, self.address, errors)
            place = self.card.ordinal, self.card.stream(), lend, loan
            _library.call(
                "ampc_launch_cuda_prepare", code.handle, self.address(constants), frame, *place
            )
        return constants

    def launch(
        self, code: _library.Program, constants: Any, frame: bytes, host: Served | None
    ) -> None:
        errors: list[BaseException] = []
        card, loan = self.card, lender(self.allocate, self.address, errors)
        serve = host and host_function(host.serve, errors)
        start = code.handle, self.address(constants), frame
        if self._launch(*start, card.ordinal, card.stream(), lend, loan, serve) or errors:
            raise _failure(errors)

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
