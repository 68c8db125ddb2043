"""The binding to libampc. It mirrors include/ampc/*.h, lib/api/training.h and runtime/launch.h."""

import ctypes
import functools
import itertools
import json
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

from ampc._errors import Error, UnsupportedGraph

_UNSUPPORTED = 2

# DLPack's (code, bits) for each element type of the IR.
_DTYPES = {
    (0, 8): torch.int8,
    (0, 16): torch.int16,
    (0, 32): torch.int32,
    (0, 64): torch.int64,
    (1, 8): torch.uint8,
    (2, 16): torch.float16,
    (2, 32): torch.float32,
    (2, 64): torch.float64,
    (4, 16): torch.bfloat16,
    (6, 8): torch.bool,
}


class DLDataType(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))

    def to_torch(self) -> torch.dtype:
        return _DTYPES[self.code, self.bits]

    @staticmethod
    def of(dtype: torch.dtype) -> "DLDataType":
        return next(DLDataType(*key, 1) for key, known in _DTYPES.items() if known == dtype)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _FileSetting(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("value", c_char_p),
        ("file", c_char_p),
        ("line", c_int),
        ("column", c_int),
    )


class KernelTime(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("origin", c_char_p),
        ("seconds", ctypes.c_double),
        ("launches", ctypes.c_uint64),
        ("bytes", ctypes.c_uint64),
        ("flops", ctypes.c_uint64),
    )


class HostRequest(ctypes.Structure):
    _fields_ = (
        ("id", c_int64),
        ("operands", POINTER(DLTensor)),
        ("results", POINTER(DLTensor)),
        ("operand_count", c_int),
        ("result_count", c_int),
    )


Profiler = ctypes.CFUNCTYPE(None, c_void_p, c_int, POINTER(KernelTime))

_HANDLE, _OUT = c_void_p, POINTER(c_void_p)
_LENDER = c_void_p, ctypes.py_object
_ON_GPU = c_int, _HANDLE, c_void_p, c_char_p, c_int, c_void_p, *_LENDER
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "ampc_last_error": (c_char_p,),
    "ampc_options_create": (c_int, _OUT),
    "ampc_options_free": (None, _HANDLE),
    "ampc_options_set": (c_int, _HANDLE, c_char_p, c_char_p),
    "ampc_module_parse": (c_int, c_char_p, c_char_p, c_size_t, _HANDLE, _OUT),
    "ampc_module_free": (None, _HANDLE),
    "ampc_module_run_pass": (c_int, _HANDLE, c_char_p),
    "ampc_module_emit": (c_int, _HANDLE, c_char_p, POINTER(c_char_p)),
    "ampc_module_compile": (c_int, _HANDLE, _OUT),
    "ampc_module_weight_name": (c_char_p, _HANDLE, c_size_t),
    "ampc_module_set_weight": (c_int, _HANDLE, c_char_p, POINTER(DLTensor)),
    "ampc_analysis_set_host": (None, _HANDLE, c_void_p),
    "ampc_explain": (c_int, _HANDLE, c_void_p, _OUT),
    "ampc_report_render": (c_int, _HANDLE, c_char_p, POINTER(c_char_p)),
    "ampc_diagnose": (c_int, _HANDLE, POINTER(DLTensor), c_size_t, c_void_p, _OUT),
    "ampc_report_free": (None, _HANDLE),
    "ampc_tune": (c_int, _HANDLE, POINTER(DLTensor), c_size_t, c_void_p, _OUT),
    "ampc_policy_setting": (POINTER(_FileSetting), _HANDLE, c_size_t),
    "ampc_policy_pattern_applies": (c_int, _HANDLE, c_char_p, c_char_p, POINTER(ctypes.c_bool)),
    "ampc_training_describe": (c_int, _HANDLE, POINTER(c_char_p)),
    "ampc_training_use_stages": (None, _HANDLE),
    "ampc_training_select_backward": (c_int, _HANDLE, POINTER(c_int), c_int),
    "ampc_program_free": (None, _HANDLE),
    "ampc_program_load": (c_int, c_char_p, _OUT),
    "ampc_program_input_count": (c_size_t, _HANDLE),
    "ampc_program_result_count": (c_size_t, _HANDLE),
    "ampc_program_input": (c_void_p, _HANDLE, c_size_t),
    "ampc_program_result": (c_void_p, _HANDLE, c_size_t),
    "ampc_program_device": (c_int, _HANDLE),
    "ampc_program_metadata": (c_char_p, _HANDLE),
    "ampc_session_create": (c_int, _HANDLE, c_void_p, _OUT),
    "ampc_session_free": (None, _HANDLE),
    "ampc_session_run": (c_int, _HANDLE, POINTER(DLTensor), c_size_t, _OUT, c_size_t),
    "ampc_scaler_unscale": (c_int, c_void_p, c_size_t, c_void_p, c_size_t),
    "ampc_scaler_update": (c_int, c_void_p, c_void_p),
    "ampc_binding_describe_gradients": (None,),  # Only its address is used.
    "ampc_binding_stop_on_interrupt": (None, ctypes.c_bool),
    "ampc_launch_reads_argument": (ctypes.c_bool, _HANDLE, c_int),
    "ampc_launch_constant_bytes": (c_size_t, _HANDLE),
    "ampc_launch_symbol_count": (c_int, _HANDLE),
    "ampc_launch_symbol_name": (c_char_p, _HANDLE, c_int),
    "ampc_launch_result_dtype": (None, _HANDLE, c_int, POINTER(DLDataType)),
    "ampc_launch_prepare": (c_int, _HANDLE, c_char_p, c_int, _OUT),
    "ampc_launch_stage_count": (c_int, _HANDLE),
    "ampc_launch_port_count": (c_int, _HANDLE),
    "ampc_launch_stage_ports": (None, _HANDLE, c_int, c_void_p),
    "ampc_launch_loan_bytes": (c_char_p, _HANDLE, c_int),
    "ampc_launch_free_constants": (None, _HANDLE),
    "ampc_launch": (c_int, _HANDLE, _HANDLE, c_char_p, c_int, c_void_p),
    "ampc_launch_set_profiler": (None, c_void_p),
    "ampc_launch_borrowing": (c_int, _HANDLE, _HANDLE, c_char_p, c_int, *_LENDER, c_void_p),
    "ampc_launch_cuda_prepare": _ON_GPU,
    "ampc_launch_cuda": (*_ON_GPU, c_void_p),
    "ampc_launch_cuda_wait": (c_int, _HANDLE, c_int, c_void_p),
}

Settings = Iterable[tuple[str, str]]


@functools.cache
def _library() -> ctypes.CDLL:
    path = Path(__file__).with_name("libampc.so")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f"cannot load {path} ({error}); in a checkout, use ./dev run") from error


@functools.cache
def function(name: str) -> Any:
    """The C function of this name, with its prototype."""
    if not hasattr(_library(), name):
        raise UnsupportedGraph(f"ampc was built without CUDA, and so lacks {name}")
    bound = getattr(_library(), name)
    bound.restype, *bound.argtypes = _PROTOTYPES[name]
    return bound


def last_error() -> str:
    return str(function("ampc_last_error")().decode(errors="replace"))


def raises_on_interrupt() -> bool:
    """Whether Ctrl-C would become a KeyboardInterrupt in this thread."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def call(name: str, *args: object) -> None:
    # A call that Ctrl-C has stopped needs no error of its own: Python raises as soon as it returns.
    function("ampc_binding_stop_on_interrupt")(raises_on_interrupt())
    status = function(name)(*args)
    if status:
        raise (UnsupportedGraph if status == _UNSUPPORTED else Error)(last_error())


class Handle:
    """Owns what the C function `create` returns through its last parameter."""

    handle = c_void_p()  # For an object whose construction or copying failed.

    def __init__(self, create: str, free: str, *args: object) -> None:
        self.handle = c_void_p()
        self._free = function(free)  # Held here, as globals may be gone when Python shuts down.
        call(create, *args, byref(self.handle))

    def __del__(self) -> None:
        if self.handle:
            self._free(self.handle)


@contextmanager
def _options(settings: Settings) -> Iterator[c_void_p]:
    options = Handle("ampc_options_create", "ampc_options_free")
    for name, value in settings:
        if function("ampc_options_set")(options.handle, name.encode(), os.fsencode(value)):
            raise ValueError(f"ampc: {last_error()}")
    yield options.handle


def check_settings(settings: Settings) -> None:
    """Raises ValueError for an option that the compiler does not accept."""
    with _options(settings):
        pass


def read_policy(policy: str) -> dict[tuple[str, str], str]:
    """The options and values that a policy stands for, each with its place if it is in a file."""
    found = {}
    with _options([("policy", policy)]) as options:
        for index in itertools.count():
            if not (pointer := function("ampc_policy_setting")(options, index)):
                break
            x = pointer.contents
            found[x.name.decode(), x.value.decode()] = f"{os.fsdecode(x.file)}:{x.line}:{x.column}"
    is_file = found.pop(("version", "1"), None)
    return found if is_file else {("policy", policy): ""}


def accepts(name: str, value: str) -> bool:
    try:
        check_settings([(name, value)])
    except ValueError:
        return False
    return True


class Module(Handle):
    """Parsed IR."""

    def __init__(self, text: str, settings: Settings) -> None:
        self.handle = c_void_p()  # For __del__, should an option be refused.
        data = text.encode()
        with _options(settings) as options:
            super().__init__(
                "ampc_module_parse", "ampc_module_free", b"<graph>", data, len(data), options
            )

    def run_pass(self, name: str) -> None:
        call("ampc_module_run_pass", self.handle, name.encode())

    def emit(self, form: str) -> str:
        text = c_char_p()
        call("ampc_module_emit", self.handle, form.encode(), byref(text))
        return (text.value or b"").decode(errors="replace")

    def pattern_applies(self, option: str, pattern: str) -> bool:
        """Ask before any pass has run."""
        applies = ctypes.c_bool()
        names = option.encode(), os.fsencode(pattern)
        call("ampc_policy_pattern_applies", self.handle, *names, byref(applies))
        return applies.value

    def use_stages(self) -> None:
        function("ampc_training_use_stages")(self.handle)

    def select_backward(self, arriving: Sequence[int]) -> None:
        """Has this module compile to the backward for the gradients of these results."""
        positions = (c_int * len(arriving))(*arriving)
        call("ampc_training_select_backward", self.handle, positions, len(arriving))

    def ports(self) -> Any:
        """The results of the forward, and the arguments and results of the backward."""
        text = c_char_p()
        call("ampc_training_describe", self.handle, byref(text))
        return json.loads(text.value or b"")


class Program(Handle):
    """Compiled code."""

    def __init__(self, module: Module) -> None:
        super().__init__("ampc_module_compile", "ampc_program_free", module.handle)

    def symbols(self) -> list[str]:
        count = function("ampc_launch_symbol_count")(self.handle)
        return [function("ampc_launch_symbol_name")(self.handle, i).decode() for i in range(count)]

    def reads_argument(self, index: int) -> bool:
        return bool(function("ampc_launch_reads_argument")(self.handle, index))

    def stages(self) -> list[set[int]]:
        """For each launch, the positions of the ports whose addresses it needs."""
        ports = range(function("ampc_launch_port_count")(self.handle))
        count = function("ampc_launch_stage_count")(self.handle)
        if count == 1:
            return [set(ports)]
        stages, is_used = [], (ctypes.c_bool * len(ports))()
        for stage in range(count):
            function("ampc_launch_stage_ports")(self.handle, stage, is_used)
            stages.append({i for i in ports if is_used[i]})
        return stages

    def loans(self, first_port: int) -> list[str]:
        """The sizes of the ports from this one on, which must be loans."""
        ports = range(first_port, function("ampc_launch_port_count")(self.handle))
        return [function("ampc_launch_loan_bytes")(self.handle, i).decode() for i in ports]

    def constant_bytes(self) -> int:
        return int(function("ampc_launch_constant_bytes")(self.handle))

    def result_dtype(self, index: int) -> torch.dtype:
        dtype = DLDataType()
        function("ampc_launch_result_dtype")(self.handle, index, byref(dtype))
        return dtype.to_torch()


class Constants(Handle):
    """What a program's prologue computed from the constant arguments in `frame`."""

    def __init__(self, program: Program, frame: bytes) -> None:
        self._program = program
        threads = torch.get_num_threads()
        super().__init__(
            "ampc_launch_prepare", "ampc_launch_free_constants", program.handle, frame, threads
        )
