"""ampc's op lists and result types, against those of the installed PyTorch.

The CUDA policy is observed on fake tensors, which need no GPU.
"""

import contextlib
import re
from collections import defaultdict

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import ampc
from ampc import _inspect
from ampc._ir import ELEMENT_TYPES
from op_cases import CASES
from support import BF16, F16, F32, autocast, compiled

every_dtype = pytest.mark.parametrize("low", [BF16, F16], ids=["bf16", "f16"])


def moved(x, device):
    return torch.empty(x.shape, dtype=x.dtype, device=device)


class WithoutDriver(TorchFunctionMode):
    """Runs on the CPU the few calls, none with a policy, that need CUDA even for fake tensors."""

    CALLS = ("__getitem__", "__invert__", "contiguous", "tensor", "batch_norm", "unfold")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.tensor:
            kwargs = {**(kwargs or {}), "device": "cpu"}
        if function.__name__ not in self.CALLS:
            return function(*args, **kwargs or {})
        args, kwargs = tree_map_only(torch.Tensor, lambda x: moved(x, "cpu"), (args, kwargs or {}))
        with torch.device("cpu"):
            return moved(function(*args, **kwargs), "cuda")


@contextlib.contextmanager
def fake_autocast(device, dtype):
    """torch.autocast would switch itself off for a device that the machine lacks."""
    before = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    torch.set_autocast_enabled(device, True)
    torch.set_autocast_dtype(device, dtype)
    driver = WithoutDriver() if device == "cuda" else contextlib.nullcontext()
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.device(device), driver:
            yield
    finally:
        torch.set_autocast_enabled(device, before[0])
        torch.set_autocast_dtype(device, before[1])


def result_types(text, policy):
    typed = _inspect.Graph(text, (("policy", policy),)).after("autocast")
    returned = re.findall(r"^\s*(?:func\.)?return .*", typed, re.M)[-1]
    return re.findall(r"tensor<(?:[\d?]+x)*(\w+)>", returned)


# ---- The lists ----


class Reached(Exception):
    pass


class FirstKernel(TorchDispatchMode):
    """Notes the casts that autocast makes, and stops at the first other kernel."""

    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op is torch.ops.aten._to_copy.default:
            self.types.add(kwargs["dtype"])
        elif op.namespace == "aten":
            widens = op._opname in ("_softmax", "_log_softmax") and args[2]
            if widens or F32 in [
                x for x in (*args, *kwargs.values()) if isinstance(x, torch.dtype)
            ]:
                self.types.add(F32)
            raise Reached
        return op(*args, **kwargs)


def types_imposed(op, first, rest):
    """The types that autocast gives operands of these types. The other arguments hardly matter."""
    dtypes = iter([first, *[rest] * 99])

    def example(kind):
        if kind == "Tensor":
            return torch.empty(2, 2, dtype=next(dtypes))
        if kind == "List[Tensor]":
            return [example("Tensor"), example("Tensor")]
        if kind.startswith("Optional") or kind == "List[Optional[Tensor]]":
            return [] if kind.startswith("List") else None
        if kind.startswith("List"):
            return [example(kind[5:-1])]
        return {"bool": False, "float": 0.5, "str": "fro"}.get(kind, 1)

    required = [a for a in op._schema.arguments if not a.has_default_value()]
    arguments = {a.name: example(str(a.type)) for a in required}
    with FirstKernel() as seen:
        try:
            op(**arguments)
        except Reached:
            pass
        except (RuntimeError, IndexError, ValueError) as error:  # After the casts, if at all.
            if "unsafe to autocast" in str(error):
                return "banned"
    return seen.types


def pytorch_class(op, low):
    if types_imposed(op, F32, F32) == "banned":
        return "banned"
    if low in types_imposed(op, F32, F32):
        return "lower"
    if F32 in types_imposed(op, low, low):
        return "fp32"
    assert F32 in types_imposed(op, F32, low), f"cannot tell the class of {op}"
    return "promote"


def ampc_classes(names, policy, low):
    low = ELEMENT_TYPES[low]
    probes = [("f32", "f32", 0), (low, low, 0), ("f32", low, 1)]
    lines = [
        f'"amp.extern"(%{a}, %{b}) {{aten = "{name}", id = 0, shape = [2], type_from = [{source}]}}'
        f" : (tensor<2x{a}>, tensor<2x{b}>) -> tensor<2xf32>"
        for name in names
        for a, b, source in probes
    ]
    types = ", ".join(["tensor<2xf32>"] * len(lines))
    body = "\n".join(f"%v{i} = {line}" for i, line in enumerate(lines))
    text = f"""func.func @main(%f32: tensor<2xf32>, %{low}: tensor<2x{low}>) -> ({types}) {{
      %r:{len(lines)} = "amp.autocast"() ({{
        {body}
        "amp.yield"({", ".join(f"%v{i}" for i in range(len(lines)))}) : ({types}) -> ()
      }}) {{dtype = {low}}} : () -> ({types})
      return {", ".join(f"%r#{i}" for i in range(len(lines)))} : {types}
    }}"""
    classes = {
        ("f32", low, low): "none",
        (low, low, low): "lower",
        ("f32", "f32", "f32"): "fp32",
        ("f32", "f32", low): "fp32",  # By setting its dtype, which only the first operand decides.
        ("f32", low, "f32"): "promote",
    }
    results = result_types(text, policy)
    return {name: classes[tuple(results[3 * i : 3 * i + 3])] for i, name in enumerate(names)}


@every_dtype
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_lists_hold_exactly_the_ops_with_autocast_kernels(device, low):
    found = defaultdict(set)
    with fake_autocast(device, low):
        for full_name in torch._C._dispatch_get_all_op_names():
            # A CUDA build wraps _cudnn_rnn by hand, in no class. Capture sees the layer above it.
            if not full_name.startswith("aten::") or full_name == "aten::_cudnn_rnn":
                continue
            name, _, overload = full_name.removeprefix("aten::").partition(".")
            if "dimname" in overload.lower() or overload.startswith("names_"):
                continue  # For the named tensors of PyTorch 2.11, which Dynamo does not trace.
            classes = found[name]
            key = f"Autocast{device.upper()}"
            if torch._C._dispatch_has_kernel_for_dispatch_key(full_name, key):
                op = getattr(getattr(torch.ops.aten, name), overload or "default")
                classes.add(pytorch_class(op, low))
    assert sum(map(bool, found.values())) > 90

    banned = [name for name, classes in found.items() if classes == {"banned"}]
    assert banned == (["binary_cross_entropy"] if device == "cuda" else [])
    for name in banned:
        with pytest.raises(ampc.Error, match="unsafe to autocast"):
            ampc_classes([name], device, low)
    ours = ampc_classes([name for name in found if name not in banned], device, low)
    differing = {k: (v, found[k]) for k, v in ours.items() if {v} != (found[k] or {"none"})}
    assert differing == ({"rms_norm": ("fp32", set())} if lacks_rms_norm(device) else {})


def lacks_rms_norm(device):
    """The lists are those of the latest release; docs/install.md has what that means for 2.11."""
    return device == "cuda" and torch.__version__ < "2.12"


# ---- Result types ----


def captured(function, groups, low, monkeypatch):
    """The front end's MLIR for a call. No code is generated."""

    def stop(module):
        raise Reached

    monkeypatch.setattr(ampc._library, "Program", stop)
    with _inspect.record() as graphs, autocast(low), pytest.raises(Exception, match="Reached"):
        compiled(function, dynamic=False)(*groups)
    return graphs[0].text


@pytest.mark.sweep(every=4)
@every_dtype
@pytest.mark.parametrize("name", CASES)
def test_result_types(name, low, monkeypatch):
    case = CASES[name]

    def function(*groups):
        return [x.clone() for group in groups for x in tree_leaves(case.function(*group))]

    def groups():
        return [
            [torch.empty(shape, dtype=t) for shape in case.shapes_for(6, 8)] for t in (F32, low)
        ]

    text = captured(function, groups(), low, monkeypatch)
    # The fake kernel of grid_sample needs CUDA. The test of the lists covers its class.
    for device in ["cpu"] if name == "grid_sample" else ["cpu", "cuda"]:
        with fake_autocast(device, low):
            expected = [ELEMENT_TYPES[x.dtype] for x in function(*groups())]
        if name == "rms_norm" and lacks_rms_norm(device):
            expected = ["f32"] * len(expected)
        assert result_types(text, device) == expected, device
