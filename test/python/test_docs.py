"""Runs the examples of the README and the manual, each page in order, on tiny models.

A page finds the variables and the files that its examples take for granted.
"""

import ctypes
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

import ampc
from ampc import _library
from train_support import command

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}

# The others develop or install ampc, or measure it.
COMMANDS = ("ampc ", "python -c ", "cc -shared ")
# These need a real GPU, a trainer or a language model.
ONLY_PARSED = (".cuda()", "Trainer(", ".generate(")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    return [x for x in text.replace("\\\n", " ").splitlines() if x.startswith(COMMANDS)]


def pages_with(language):
    return sorted(page for page in PAGES if blocks(page, language))


# ---- What the pages take for granted ----

# Its loss overflows in f16.
ONE_INPUT = """
!x = tensor<?x4xf32>
func.func @main(%x: !x {amp.name = "x", amp.dims = ["batch", 4]},
                %w: tensor<4x4xf32> {amp.param = "w", amp.requires_grad}) -> tensor<f32> {
  %h = "amp.linear"(%x, %w) : (!x, tensor<4x4xf32>) -> !x
  %e = "amp.exp"(%h) : (!x) -> !x
  %l = "amp.mean"(%e) : (!x) -> tensor<f32>
  return %l : tensor<f32>
}
"""

TWO_INPUTS = """
!x = tensor<?x4xf32>
func.func @main(%x: !x {amp.name = "ids", amp.dims = ["batch", 4]},
                %m: !x {amp.name = "mask", amp.dims = ["batch", 4]}) -> !x {
  %y = "amp.mul"(%x, %m) : (!x, !x) -> !x
  return %y : !x
}
"""

# The policy file names a module, an op and the lines of a region.
POLICY_MODEL = (
    "\n" * 37
    + """def forward(self, x):
    x = self.blocks[7].feed_forward(x)
    x = x.softmax(-1)
    with torch.autocast("cpu", enabled=False):
        return x.float() + 1
"""
)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 4)

    def forward(self, x, mask=None):
        return self.head(x) if mask is None else self.head(x) * mask


class Tags(NamedTuple):
    logits: torch.Tensor


class Tagger(nn.Embedding):
    def forward(self, ids, mask):
        return Tags(super().forward(ids) * mask[..., None])


def policy_model():
    scope = {"torch": torch}
    exec(compile(POLICY_MODEL, "model.py", "exec"), scope)
    model = type("Model", (nn.Module,), {"forward": scope["forward"]})()
    model.blocks = nn.ModuleList(nn.ModuleDict({"feed_forward": nn.Linear(4, 4)}) for _ in range(8))
    return model


def set_up(page):
    model, x, labels = Classifier(), torch.ones(2, 4), torch.tensor([0, 3])
    scope = {"torch": torch, "F": F, "ampc": ampc, "ctypes": ctypes}
    scope |= {"load_file": load_file, "save_file": save_file, "criterion": F.cross_entropy}
    scope |= {"model": model, "x": x, "inputs": x, "images": x, "mask": x.clone(), "ids": x}
    batch = x if "ampc.tune(model, batches" in PAGES[page] else (x, labels)
    scope |= {"y": labels, "labels": labels, "batches": [batch]}
    scope |= {"optimizer": torch.optim.SGD(model.parameters()), "scaler": ampc.GradScaler("cpu")}
    if page == "ahead-of-time":
        scope |= {"model": Tagger(4, 4), "ids": x.long()}
    if page == "policy-files":
        scope["model"] = policy_model()

    Path("model.mlir").write_text(TWO_INPUTS if page in ("command-line", "tune") else ONE_INPUT)
    save_file({"w": torch.full((4, 4), 3.0)}, "model.safetensors")
    save_file({"x": x}, "data.safetensors")
    for name in ("x", "a", "b", "m", "mask", "ids"):
        np.save(f"{name}.npy", scope.get(name, x).numpy())
    Path("examples").symlink_to(ROOT / "examples")
    Path("PREFIX").symlink_to(ROOT)
    if page == "diagnose":
        command("compile", "model.mlir", "--train", "--dtype", "f16", "--cpu", "host")
    return scope


def run_command(line, scope):
    if found := re.fullmatch(r"python -c 'import ampc, my; (.*)'", line):  # Without a new Python.
        exec(found[1], {"ampc": ampc, "my": type("my", (), scope)})
        return
    run = subprocess.run(
        line, shell=True, input=ONE_INPUT, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, f"{line}\n{run.stderr}"


# ---- The tests ----

RUNNABLE = [
    page
    for page in sorted(PAGES)
    if blocks(page, "python") or any(commands(text) for _, text in blocks(page, "sh"))
]


@pytest.mark.usefixtures("with_gradients")
@pytest.mark.parametrize("page", RUNNABLE)
def test_python_and_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = set_up(page)
    given = scope["model"]
    for language, text in blocks(page, "python", "sh", "json"):
        if language == "json":
            Path("policy.json").write_text(text)
        elif language == "sh":
            for line in commands(text):
                run_command(line, scope)
        else:
            code = compile(text.replace('"cuda"', '"cpu"'), f"{page}.md", "exec")
            if not any(part in text for part in ONLY_PARSED):
                exec(code, scope)
                scope["model"] = given


@pytest.mark.parametrize("page", pages_with("mlir"))
def test_whole_modules_verify(page):
    for _, text in blocks(page, "mlir"):
        if "func.func" in text:
            assert "func.func" in _library.Module(text, ()).emit("mlir")


C_CONTEXT = """
#include <ampc/analysis.h>
#include <ampc/scaler.h>
#include <stdio.h>
extern void *pixels, *stream;
extern ampc_module *module;
extern DLTensor *gradients;
extern size_t count;
void use(const DLTensor *), apply(DLTensor *, size_t);
int report(const char *);
"""


@pytest.mark.parametrize("page", pages_with("c"))
def test_c_compiles(page):
    texts = [text for _, text in blocks(page, "c")]
    if page == "writing-a-pass":  # It quotes the example.
        example = "".join((ROOT / "examples/pass/grappler.c").read_text().split())
        for line in "".join(texts).splitlines():
            assert "".join(line.partition("...")[0].split()) in example
        return
    source = C_CONTEXT + "".join(f"int f{i}(void) {{\n{x}return 0; }}" for i, x in enumerate(texts))
    flags = "-std=c17", "-Werror", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"
    subprocess.run(["cc", *flags], input=source, text=True, check=True)
