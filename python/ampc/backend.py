"""The backend behind `torch.compile(backend="ampc")`. docs/pytorch.md is its manual."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx

from ampc import (
    _autograd,
    _capture,
    _device,
    _inspect,
    _launch,
    _library,
    _program,
    _sizes,
    _torch,
    _unmatched,
)
from ampc._errors import Error, FallbackWarning, UnsupportedGraph
from ampc._extern import Extern
from ampc._options import Options

__all__ = ["compile_graph"]

_in_dtype_region = ContextVar("in_dtype_region", default=False)
_warned: set[str] = set()


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs."""
    if mode is not None:
        raise ValueError(f"ampc: there is no mode {mode!r}; ampc takes options={{...}}")
    parsed = Options.parse(options or {})
    if parsed.dtype is not None and not _in_dtype_region.get():
        raise ValueError("ampc: give the dtype option to torch.compile, which must trace under it")
    graph, held = _capture.lift_tensors(graph)
    try:
        compiled = _compile(graph, [*example_inputs, *held], parsed)
    except UnsupportedGraph as error:
        if not parsed.fallback:
            raise
        _warn(f"{error}; the whole graph runs in PyTorch")
        compiled = graph.forward
    return (lambda *inputs: compiled(*inputs, *held)) if held else compiled


def _compile(
    graph: fx.GraphModule, examples: Sequence[Any], options: Options
) -> Callable[..., Any]:
    with _torch.fake_inputs(examples) as fakes:
        _sizes.fix_implied_sizes()
        capture = _capture.capture(graph, examples, fakes)
        ambient = _capture.autocast_dtype(capture.device)
        outside_autocast = ambient is None and options.dtype in (None, torch.float32)
        program = _program.build(capture, outside_autocast=outside_autocast)
    _announce(program.externs, options)
    return _launcher(graph, capture, program, options, _device.choose(capture.device))


def _launcher(
    graph: fx.GraphModule,
    capture: _capture.Capture,
    program: _program.Program,
    options: Options,
    device: _device.Device,
) -> Callable[..., Any]:
    settings = options.settings(_capture.autocast_dtype(capture.device), device.settings())
    _inspect.report(_inspect.Graph(program.text, settings))
    module = _library.Module(program.text, settings)
    _unmatched.note_graph(options, module)
    trains = any(x.is_tracked for x in program.results)
    if trains:
        module.use_stages()
    code = _library.Program(module)
    backward = None
    if trains:
        backward = _autograd.Backward(program, module, code, settings, device)
    with _torch.real_tensors():  # DDP calls a backend in a fake mode.
        return _launch.launcher(
            capture, program, code, backward, device, freeze=options.freeze, eager=graph.forward
        )


def _announce(externs: Sequence[Extern], options: Options) -> None:
    for text in dict.fromkeys(f"{x.place}: cannot compile {x.name}: {x.reason}" for x in externs):
        if not options.fallback:
            raise Error(f"{text}; without fallback=False it would run in PyTorch")
        _warn(f"{text}; it runs in PyTorch")


def _warn(text: str) -> None:
    """Python's own record of warnings would not do, as every compilation clears it."""
    if text not in _warned:
        warnings.warn(f"ampc: {text}", FallbackWarning, stacklevel=1)
        _warned.add(text)


def _in_region(compiled: Callable[..., Any], options: Options) -> Callable[..., Any]:
    """Puts the region of the dtype option round a compiled call, graph breaks and all."""
    dtype = options.dtype
    if dtype is None:
        return compiled
    low = None if dtype == torch.float32 else dtype

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        token = _in_dtype_region.set(True)
        try:
            with torch.autocast("cpu", low, enabled=low is not None):
                if not torch.cuda.is_initialized():  # Then no tensor is on a GPU.
                    return compiled(*args, **kwargs)
                with torch.autocast("cuda", low, enabled=low is not None):
                    return compiled(*args, **kwargs)
        finally:
            _in_dtype_region.reset(token)

    return call


def _wrap(compiled: Callable[..., Any], options: Options) -> Callable[..., Any]:
    return _unmatched.warning_after(_in_region(compiled, options), options)


def _reset() -> None:
    _warned.clear()
    _unmatched.forget()


compile_graph.reset = _reset  # type: ignore[attr-defined]  # For torch.compiler.reset.
_torch.wrap_compiled_functions(compile_graph, Options.parse, _wrap)
