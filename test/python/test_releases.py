"""What keeps ampc working across releases of PyTorch. `./dev test-torch` tries other ones."""

import ast
import runpy
import warnings
from pathlib import Path

import pytest
import torch

import ampc

PACKAGE = Path(ampc.__file__).parent
# The protected members of the one class that ampc inherits from.
SCALER = {*vars(torch.amp.GradScaler), *vars(torch.amp.GradScaler("cpu"))}
NOT_PYTORCHS = {"_make", "_output_capturing_hooks_installed"}  # namedtuple's and transformers'.


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_names(source):
    """Private names that are imported from PyTorch, or are members of an object not the module's.

    ATen's op names do not count: those with an underscore are in the graphs that ampc is given.
    """
    inherited = SCALER if "GradScaler)" in source else set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names) | ast.ImportFrom(_, names):
                for path in (f"{getattr(node, 'module', '')}.{x.name}".strip(".") for x in names):
                    if path.startswith("torch.") and ("._" in path or ".experimental" in path):
                        yield path
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [owner, ast.Constant(str(name)), *_]
            ) if is_private(name) and name not in NOT_PYTORCHS:
                owner = ast.unparse(owner)
                is_own = owner in ("self", "super()") and name not in inherited
                if not is_own and owner.split(".")[-1] != "aten":
                    yield name


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils import _pytree",
        "from torch.fx.experimental import proxy_tensor",
        "torch._C.DisableTorchFunction()",
        "x.detach()._version",
        "getattr(x, '_base', None)",
        "class A(GradScaler): f = lambda self: self._scale",
    ],
)
def test_the_search_finds_a_private_name(source):
    assert list(private_names(source))


def test_one_file_uses_private_interfaces():
    found = {x: set(private_names(x.read_text())) for x in PACKAGE.rglob("*.py")}
    assert found.pop(PACKAGE / "_torch.py")
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("version", "count"), [("2.11.0+cu130", 0), ("2.13.1", 0), ("2.1.1", 1), ("3.0.0.dev1", 1)]
)
def test_an_untested_release_gets_one_warning(monkeypatch, version, count):
    monkeypatch.setattr(torch, "__version__", version)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runpy.run_path(PACKAGE / "_release.py")
    assert [f"PyTorch {version} is untested" in str(x.message) for x in caught] == [True] * count


def test_importing_ampc_checks_the_release():
    assert "_release" in vars(ampc)
