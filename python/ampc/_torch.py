"""The private PyTorch interfaces that ampc uses. A new release should break only this file."""

import contextlib
import functools
import inspect
import logging
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from unittest import mock

import sympy
import torch
import torch._decomp
import torch._dynamo
import torch._guards
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import variables
from torch._dynamo.eval_frame import OptimizeContext
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.ctx_manager import AutocastModeVariable
from torch._dynamo.variables.misc import AutogradFunctionContextVariable
from torch._functorch.autograd_function import autograd_function_apply
from torch._higher_order_ops.invoke_subgraph import invoke_subgraph
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch._subclasses import fake_impls
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.utils import _python_dispatch, _pytree
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

T = TypeVar("T")
Overload: TypeAlias = torch._ops.OpOverload
HigherOrderOp: TypeAlias = torch._ops.HigherOrderOperator

ENTER_AUTOCAST: object = _enter_autocast
EXIT_AUTOCAST: object = _exit_autocast
SET_GRAD_ENABLED: object = torch._C._set_grad_enabled
CHECKPOINT: object = tag_activation_checkpoint
CUSTOM_FUNCTION: object = autograd_function_apply
NESTED_REGION: object = invoke_subgraph
# The calls of Dynamo's graph that the capture handles by name, as a trace would miss their effects.
FOLLOWED_CALLS = (
    ENTER_AUTOCAST,
    EXIT_AUTOCAST,
    SET_GRAD_ENABLED,
    CHECKPOINT,
    CUSTOM_FUNCTION,
    NESTED_REGION,
)
GET_DATA: object = torch._C._autograd._get_data_attr  # type: ignore[attr-defined]

# Takes (sizes, strides, dtype), and skips the dispatcher.
allocate: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

leaves: Callable[[Any], list[Any]] = _pytree.tree_leaves
tree_map: Callable[[Callable[[Any], Any], Any], Any] = _pytree.tree_map


def storage_at(address: int, size: int, device: torch.device) -> torch.UntypedStorage:
    """Memory that PyTorch does not own."""
    storage: Any = torch._C._construct_storage_from_data_pointer(address, device, size)
    return storage  # type: ignore[no-any-return]


def current_cuda_stream(ordinal: int) -> int:
    return torch._C._cuda_getCurrentRawStream(ordinal)


def stored_values(x: Tensor) -> Tensor:
    """The elements that a sparse tensor stores, whether or not it is coalesced."""
    return x._values()


def replace_leaves(tree: Any, new: Sequence[Any]) -> Any:
    return _pytree.tree_unflatten(new, _pytree.tree_structure(tree))


# ---- Dynamo ----


def is_function_transform(target: object) -> bool:
    module = getattr(target, "__module__", None) or ""
    return module.startswith(("torch._functorch", "torch._C._functorch"))


def has_dual_tensors() -> bool:
    """Whether forward-mode differentiation is on. Dynamo guards on this."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_python_function(grad_fn: object) -> bool:
    """Whether it is an autograd.Function's, other than the one that serves a custom op."""
    is_generated = type(grad_fn).__name__.startswith("GeneratedBackwardFor")
    return isinstance(grad_fn, torch.autograd.function.BackwardCFunction) and not is_generated


def runs_whole(target: object, traced: Sequence[Any]) -> bool:
    """Whether a call was traced as one op that no decomposition takes apart."""
    return any(
        target in (x, getattr(x, "overloadpacket", x))
        and not (isinstance(x, Overload) and is_implicit(x))
        for x in traced
    )


def dynamo_value(node: object) -> Any:
    """The fake value that Dynamo computed for a node of its graph."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def input_source(placeholder: fx.Node) -> tuple[str, bool]:
    """The name of a graph's input, as in `state_dict`, and whether a module holds it as state."""
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    if source is None:
        return placeholder.name, False
    text = source.name() if callable(source.name) else source.name
    is_state = bool(re.search(r"\._(parameters|buffers)\[[^]]*]$", text))
    return _attribute_path(text) or text.removeprefix("L['").removesuffix("']"), is_state


def module_path(node: fx.Node) -> str:
    """The innermost module that a node ran in, as `named_modules` spells it."""
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return _attribute_path(stack[-1][0]) if stack else ""


@functools.lru_cache(maxsize=64)  # Neighbouring nodes share their module.
def _attribute_path(source: str) -> str:
    """Turns `L['self']._modules['layers'][0].fc` into `layers.0.fc`."""
    # A function that Dynamo inlines reaches its variables by a longer way.
    source = re.sub(r"^.*\.(?:cell_contents|__globals__\['\w+'\]|__self__)", "root", source)
    source = re.sub(r"^G\['__import_\w+'\]\.\w+", "root", source)
    path = re.sub(r"^(?:[LG]\['\w+'\]|\w+)", "", source)
    path = re.sub(r"\._(?:modules|parameters|buffers)(?=\[)", "", path)
    return re.sub(r"\['(.*?)'\]|\[(\d+)\]", r".\1\2", path).removeprefix(".")


def source_line(node: fx.Node) -> tuple[str, int]:
    """The innermost frame of a node that is not PyTorch's own or ampc's, or ("", 0)."""
    return _authors_line(node.meta.get("stack_trace") or "")


def failing_line(error: BaseException | None) -> tuple[str, int]:
    """The same for the code that Dynamo could not trace."""
    return _authors_line("".join(traceback.format_list(getattr(error, "real_stack", None) or [])))


@functools.lru_cache(maxsize=1024)  # Layers repeat their lines.
def _authors_line(stack: str) -> tuple[str, int]:
    frames = re.findall(r'^\s*File "(.+)", line (\d+)', stack, re.M)
    ours = f"{torch.__path__[0]}/", f"{Path(__file__).parent}/"
    frames = [frame for frame in frames if not frame[0].startswith(ours)]
    return (frames[-1][0], int(frames[-1][1])) if frames else ("", 0)


# ---- Tracing ----


@contextlib.contextmanager
def lines_on_regions() -> Iterator[None]:
    """Gives the node that enters an autocast region the line of its `with`, as Dynamo does not."""
    variable: Any = AutocastModeVariable
    original = variable.enter

    def enter(self: Any, tx: Any) -> Any:
        result = original(self, tx)
        # The line of a context manager's own `with` would stand for all its uses.
        if not tx.f_code.co_flags & inspect.CO_GENERATOR:
            self.proxy.meta["stack_trace"] = f'File "{tx.f_code.co_filename}", line {tx.lineno}'
        return result

    variable.enter = enter
    try:
        yield
    finally:
        variable.enter = original


@contextlib.contextmanager
def fake_inputs(inputs: Sequence[Any]) -> Iterator[list[Any]]:
    """Enters the fake mode of the running compilation, and gives `inputs` with Dynamo's sizes."""
    context = torch._guards.TracingContext.get()
    mode = context.fake_mode
    assert mode is not None

    def fake(x: Any) -> Any:
        # DDP's parts of a graph get fake inputs.
        if not isinstance(x, Tensor) or getattr(x, "fake_mode", None) is mode:
            return x
        sizes = context.tensor_to_context.get(x)
        source = getattr(sizes, "tensor_source", None)
        return mode.from_tensor(x, symbolic_context=sizes, source=source)

    fakes = [fake(x) for x in inputs]
    # The caller's saved-tensor hooks, such as a checkpoint's, must not see the fake calls.
    no_hooks = torch._dynamo.utils._disable_saved_tensors_hooks_during_tracing()
    with mode, enable_python_dispatcher(), no_hooks:
        yield fakes


def real_tensors() -> AbstractContextManager[Any]:
    """Leaves the fake mode."""
    return _python_dispatch._disable_current_modes()


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """For fake calls that may fail: keeps their errors out of the log, and drops their symbols."""
    log = logging.getLogger("torch._subclasses.fake_tensor")

    def drop(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        with _shape_env().ignore_fresh_unbacked_symbols():
            yield
    finally:
        log.removeFilter(drop)


def trace(function: Callable[..., Any], inputs: Sequence[Any]) -> fx.GraphModule:
    """Records the ATen ops that `function` calls, before autocast or decomposition sees them."""

    def dropout(x: Tensor, p: float, train: bool) -> Any:
        return NotImplemented if train and p else x  # The fake kernel copies; the real one aliases.

    table: Any = {torch.ops.aten.dropout.default: dropout}
    with contextlib.ExitStack() as stack:
        if torch.__version__ < "2.13":  # Else another thread's compiled call thinks it is traced.
            stack.enter_context(mock.patch.object(torch.compiler, "_is_compiling_flag", True))
        return proxy_tensor.make_fx(function, table, pre_dispatch=True)(*inputs)


class Tracer:
    """The state of the running `trace`."""

    def __init__(self) -> None:
        mode: Any = proxy_tensor.get_proxy_mode()
        self._tracer = mode.tracer
        self.graph: fx.Graph = mode.tracer.graph
        self._slots = mode.tracer.tensor_tracker

    def node(self, x: Tensor) -> fx.Node:
        """The node that later uses of `x` will read."""
        node: fx.Node = self._slots[x].proxy.node
        return node

    def slot(self, x: Tensor) -> object:
        return self._slots.get(x)

    def split(self, x: Tensor, old_slot: object) -> Tensor:
        """Gives the present node of `x` to a new alias, and `x` its old one back."""
        # A pause alone would still record the change of grad mode.
        with self.paused(), torch._C.DisableTorchFunction(), torch.enable_grad():
            alias = x.view_as(x)
        self._slots[alias], self._slots[x] = self._slots[x], old_slot
        return alias

    def paused(self) -> AbstractContextManager[Any]:
        return proxy_tensor.disable_proxy_modes_tracing()

    def record(self, target: object, module: fx.GraphModule, args: Any, results: Any) -> None:
        """Adds a call of `target(module, *args)` that gives `results`, without making it."""
        tracer = self._tracer
        name = tracer.get_fresh_qualname("subgraph")
        tracer.root.register_module(name, module)
        operands = (
            tracer.create_proxy("get_attr", name, (), {}),
            *tree_map(tracer.unwrap_proxy, args),
        )
        proxy = tracer.create_proxy("call_function", target, operands, {})
        proxy_tensor.track_tensor_tree(results, proxy, constant=None, tracer=tracer)


def is_fake(x: Tensor) -> bool:
    return isinstance(x, torch._subclasses.FakeTensor)


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


def is_plain(x: Tensor) -> bool:
    """Whether the elements of `x` lie in memory as its strides say."""
    special = x.is_nested or x.is_quantized or x.is_conj() or x.is_neg()
    wrapped = _python_dispatch.is_traceable_wrapper_subclass(x)
    return x.layout == torch.strided and not special and not wrapped


def keeps_graph() -> bool:
    """Whether the running backward pass was given `retain_graph`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def release_saved_source(context: str) -> str:
    """Python that has a running backward node drop its saved tensors, unless the graph is kept."""
    return f"{context}.maybe_clear_saved_tensors()"


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, without the Python that serves torch.func."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply


def version_source(name: str) -> str:
    """Python that reads the version counter of the tensor in a variable."""
    return f"{name}._version"


# ---- Operators ----


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: Any
    keyword_only: bool
    written: bool
    is_out: bool


@functools.cache
def parameters(op: Overload) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(
            a.name,
            str(a.type),
            a.default_value,
            a.kwarg_only,
            bool(a.alias_info and a.alias_info.is_write),
            a.is_out,
        )
        for a in op._schema.arguments
    )


def op_name(op: Overload) -> tuple[str, str, str]:
    """The namespace, name and overload of an op, such as ("aten", "add", "Tensor")."""
    return op.namespace, op._opname, op._overloadname


def is_implicit(op: Overload) -> bool:
    """Whether eager PyTorch runs the op as a sequence of other ops."""
    return _has_kernel(op, "CompositeImplicitAutograd")


def has_autocast_kernel(op: Overload, device: torch.device) -> bool:
    return _has_kernel(op, f"Autocast{device.type.upper()}")


def _has_kernel(op: Overload, key: str) -> bool:
    name = op.name()
    if not torch._C._dispatch_has_kernel(name):
        return False
    return torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def decomposition(op: Overload) -> Callable[..., Any] | None:
    """PyTorch's own definition of the op in terms of others."""
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    if not is_implicit(op):
        return torch._decomp.decomposition_table.get(op)

    def decompose(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():  # The tracer's mode would call the op itself.
            return op.decompose(*args, **kwargs)

    return decompose


# ---- Symbolic sizes ----

DataDependentError: type[Exception] = symbolic_shapes.GuardOnDataDependentSymNode


def known(condition: Any) -> bool:
    """Whether a condition on sizes holds for every call. It adds no guard."""
    return symbolic_shapes.statically_known_true(condition)


def holds(condition: Any) -> bool:
    """Whether a condition holds now, guarding on the answer. False if it depends on data."""
    return symbolic_shapes.guard_or_false(condition)


def expression(x: Any) -> sympy.Expr:
    return (
        x.node.expr if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) else _sympy(x)
    )


def _sympy(x: Any) -> sympy.Expr:
    return x if isinstance(x, sympy.Basic) else sympy.sympify(x, strict=True)


def example(size: Any) -> int:
    """The value of a size in the call being compiled; 2 for one that depends on data."""
    if isinstance(size, int):
        return size
    return 2 if size.node.hint is None else int(size.node.hint)


def _shape_env() -> Any:
    mode: Any = torch._guards.TracingContext.get().fake_mode
    return mode.shape_env


def current(expr: sympy.Expr) -> sympy.Expr:
    """`expr` with the equalities that have been learnt since it was made."""
    return _shape_env().replace(expr)


def lower_bound(expr: sympy.Expr) -> Any:
    return _shape_env().bound_sympy(expr).lower


def guard(condition: sympy.Expr) -> bool:
    return bool(_shape_env().evaluate_expr(condition))


def python_source(expr: sympy.Expr) -> str:
    """Python that computes `expr`, given its symbols, `math` and `torch`."""
    return str(PythonPrinter().doprint(expr))


# ---- Export ----

DynamoError: type[Exception] = torch._dynamo.exc.TorchDynamoException
mark_dynamic: Callable[[Tensor, int], None] = torch._dynamo.maybe_mark_dynamic


def after_backward(callback: Callable[[], None]) -> None:
    """Has it called once the backward pass that is running has stored every gradient."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def without_logging() -> AbstractContextManager[Any]:
    """Has Dynamo drop the calls of loggers, which would break the graph."""

    def call_method(*_: Any) -> Any:
        return variables.ConstantVariable.create(None)

    return mock.patch.object(variables.misc.LoggingLoggerVariable, "call_method", call_method)


def listing_attributes() -> AbstractContextManager[Any]:
    """Lets the Dynamo of PyTorch 2.11 trace `x.__dict__.keys()`, as later ones do."""
    if torch.__version__ >= "2.13":
        return contextlib.nullcontext()
    original: Any = variables.GetAttrVariable.call_method

    def call_method(self: Any, tx: Any, name: str, *args: Any) -> Any:
        is_object = isinstance(self.obj, variables.UserDefinedObjectVariable)
        if not is_object or (self.name, name) != ("__dict__", "keys"):
            return original(self, tx, name, *args)
        assigned = tx.output.side_effects.store_attr_mutations.get(self.obj, {})
        keys = [
            x for x in vars(self.obj.value) | assigned if self.obj.has_key_in_generic_dict(tx, x)
        ]
        return variables.TupleVariable(list(map(variables.ConstantVariable.create, keys)))

    return mock.patch.object(variables.GetAttrVariable, "call_method", call_method)


def uncompiled(model: Any) -> Any:
    """The module that torch.compile wrapped, whose names are those of the `state_dict`."""
    return model._orig_mod if isinstance(model, torch._dynamo.OptimizedModule) else model


def input_expression(placeholder: fx.Node) -> str:
    """Python that reads a graph's input from the frame."""
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    if source is None:
        return placeholder.name
    return str(source.name() if callable(source.name) else source.name)


def is_size_check(target: object) -> bool:
    """Whether a call only asserts something. Dynamo drops it where the sizes are static."""
    return target in (torch._check, torch._assert, torch.ops.aten._assert_scalar.default)


def shape_guards() -> list[sympy.Expr]:
    """What the running compilation has assumed of its sizes, other than that none is 0 or 1."""
    env = _shape_env()
    asserted = [x for group in env.deferred_runtime_asserts.values() for x in group]
    return [env.replace(x.expr) for x in (*env.guards, *asserted)]


def holds_within(condition: sympy.Expr, bounds: Mapping[Any, tuple[int, int | None]]) -> bool:
    """Whether the bounds of its symbols prove a condition."""
    ranges = {x: ValueRanges(low, high or int_oo) for x, (low, high) in bounds.items()}
    return bound_sympy(condition, ranges).lower is sympy.true


@dataclass(frozen=True)
class Dim:
    """A size of `scale * symbol + offset`, where the symbol has this name and range."""

    kind: str  # "named", "dynamic", "auto" or "static"
    name: str
    min: int
    max: int | None
    scale: int = 1
    offset: int = 0


def read_dim(x: Any) -> Dim | None:
    """None unless `x` is a torch.export.Dim, an expression in one, or a hint such as Dim.AUTO."""
    if isinstance(x, type(torch.export.Dim.AUTO)):
        return Dim(x.type.name.lower(), "", x.min or 0, x.max)
    if not isinstance(x, torch.export.Dim):
        return None
    root, size = getattr(x, "root", x), getattr(x, "fn", int)
    high = root.max if isinstance(root.max, int) else None
    return Dim("named", root.__name__, root.min, high, int(size(1) - size(0)), int(size(0)))


# ---- Loss scaling ----


class GradScaler(torch.amp.GradScaler):
    """PyTorch's class, with names for the protected parts that a subclass needs."""

    def _unscale_grads_(self, *args: Any, **kwargs: Any) -> dict[torch.device, Tensor]:
        return self._unscale(*args, **kwargs)

    def _unscale(self, *args: Any, **kwargs: Any) -> dict[torch.device, Tensor]:
        """Unscales an optimizer's gradients, and says for each device whether any overflowed."""
        return super()._unscale_grads_(*args, **kwargs)

    def _lazy_init_scale_growth_tracker(self, dev: torch.device) -> None:
        self._allocate(dev)

    def _allocate(self, device: torch.device) -> None:
        super()._lazy_init_scale_growth_tracker(device)

    def _set_initial_scale(self, scale: float) -> None:
        self._init_scale = scale

    def _scale_and_tracker(self) -> tuple[Tensor, Tensor]:
        return self._check_scale_growth_tracker("update")

    def _checks(self) -> list[Tensor]:
        """The overflow flags of this iteration."""
        states = self._per_optimizer_states.values()
        return [x for state in states for x in state["found_inf_per_device"].values()]

    def _forget_checks(self) -> None:
        self._per_optimizer_states.clear()


# ---- Changes to PyTorch's own classes and tables, where it offers no hook ----


def before_collective_forward(note: Callable[[Any], None]) -> None:
    """Has `note(model)` called for each forward pass whose backward pass needs every rank."""
    prepare: Callable[..., Any] = torch.nn.parallel.DistributedDataParallel._pre_forward
    untraced: Callable[[Any], None] = torch.compiler.disable(note)

    def note_and_prepare(model: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            torch.is_grad_enabled()
            and model.require_backward_grad_sync
            and not model._join_config.enable  # A rank that has joined answers only DDP itself.
            and not torch.compiler.is_compiling()
        ):
            untraced(model)
        return prepare(model, *args, **kwargs)

    torch._dynamo.eval_frame.skip_code(note_and_prepare.__code__)
    torch.nn.parallel.DistributedDataParallel._pre_forward = note_and_prepare  # type: ignore[method-assign, assignment]


def allow_recurrent_layers() -> None:
    """Dynamo otherwise breaks the graph at nn.LSTM before any backend is asked."""
    torch._dynamo.config.allow_rnn = True


def _innermost(backend: Any) -> Any:
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    return backend


def _is_tracing_for_ampc() -> bool:
    try:
        backend = _innermost(InstructionTranslator.current_tx().output.compiler_fn)
    except AttributeError:  # Dynamo is not at work.
        return False
    return str(getattr(backend, "compiler_fn", backend).__module__).startswith("ampc.")


def break_graphs_at_lost_mark_dirty() -> None:
    """The Dynamo of PyTorch 2.11 forgets `ctx.mark_dirty`, and so skips the Function's backward."""
    variable: Any = AutogradFunctionContextVariable
    if "dirty_tensors" in inspect.signature(variable.__init__).parameters:
        return
    original = variable.var_getattr

    def var_getattr(self: Any, tx: Any, name: str) -> Any:
        if name == "mark_dirty" and _is_tracing_for_ampc():
            self.call_method(tx, name, [], {})  # It refuses the methods that it does not know.
        return original(self, tx, name)

    variable.var_getattr = var_getattr


def keep_fake_casts_out_of_cache() -> None:
    """Autocast locks its cache of weights, and with a fake one inside needs the GIL to clear it.

    A thread that traces holds the GIL while it waits for that lock, so the two could deadlock.
    """
    run_node = torch._dynamo.utils.run_node

    def run_uncached(*args: Any) -> Any:
        if not torch.is_autocast_cache_enabled() or not _is_tracing_for_ampc():
            return run_node(*args)
        torch.set_autocast_cache_enabled(False)
        try:
            return run_node(*args)
        finally:
            torch.set_autocast_cache_enabled(True)

    torch._dynamo.utils.run_node = run_uncached  # type: ignore[assignment]


def add_fake_kernel(op: Overload, kernel: Callable[..., Any]) -> None:
    """Gives an op that has none a kernel for fake tensors, but only in the traces made for ampc."""

    def run(mode: Any, _op: Overload, *args: Any, **kwargs: Any) -> Any:
        if not _is_tracing_for_ampc():
            return NotImplemented
        with mode:
            return kernel(*args, **kwargs)

    fake_impls.op_implementations_checks.insert(0, (lambda other: other is op, run))


def wrap_fake_composite(op: Overload, kernel: Callable[..., Any]) -> None:
    """The same for an op that is made of others. `kernel` takes PyTorch's as its first argument."""

    def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            if _is_tracing_for_ampc():
                return kernel(original, *args, **kwargs)
            return original(*args, **kwargs)

        return run

    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    op.py_kernels.setdefault(composite, functools.partial(op._op_dk, composite))
    for key in op.py_kernels.keys() & {composite, torch._C.DispatchKey.Autograd}:
        op.py_kernels[key] = wrapped(op.py_kernels[key])
    op._dispatch_cache.clear()


def retype_fake_result(op: Overload, dtype_of: Callable[..., torch.dtype]) -> None:
    """Corrects the type of an op's fake result. `dtype_of` takes it and then the arguments."""
    key = torch._C.DispatchKey.PythonTLSSnapshot  # Here autocast is still as the caller has it.

    def run(*args: Any, **kwargs: Any) -> Any:
        result = op._op_dk(key, *args, **kwargs)
        return result.to(dtype_of(result, *args)) if _is_tracing_for_ampc() else result

    op.py_kernels[key] = run
    op._dispatch_cache.clear()


def wrap_compiled_functions(
    backend: object,
    parse: Callable[[Any], T],
    wrap: Callable[[Callable[..., Any], T], Callable[..., Any]],
) -> None:
    """Has torch.compile give `wrap(compiled, options)` for the functions that `backend` compiles.

    The options are parsed once. Dynamo then compares the parsed ones to decide whether it can reuse
    a graph, so it tells two versions of a policy file apart.

    Dynamo traces before it calls a backend, so nothing that a backend does can affect the trace.
    Its `backend_ctx_ctor` hook is no help: whatever that does to autocast is never undone.
    """
    decorate = OptimizeContext.__call__

    def decorate_and_wrap(context: Any, function: Any) -> Any:
        compiled, inner = decorate(context, function), _innermost(context.callback)
        # A module comes back here with its forward.
        if getattr(inner, "compiler_fn", None) is not backend or not inspect.isfunction(compiled):
            return compiled
        options = inner.kwargs["options"] = parse(inner.kwargs.get("options", {}))
        return wrap(compiled, options)

    OptimizeContext.__call__ = decorate_and_wrap  # type: ignore[method-assign, assignment]
