"""Writes the small models that the tests beside it tune, with their weights and batches."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH = 32
ROWS = f"tensor<?x{WIDTH}xf32>"
SQUARE = f"tensor<{WIDTH}x{WIDTH}xf32>"
random = np.random.default_rng(0)


class Model:
    """A chain of ops. Each has a line of net.py, where a comment says what it is."""

    def __init__(self):
        self.body, self.weights, self.value = [], {}, "%x"

    def op(self, name, line, module="", operands=None, attributes="", result=ROWS):
        operands = {self.value: ROWS} if operands is None else operands
        place = f'"net.py":{line}:0'
        self.value = f"%v{len(self.body)}"
        self.body.append(
            f'{self.value} = "amp.{name}"({", ".join(operands)}) {attributes} : '
            f"({', '.join(operands.values())}) -> {result} "
            + (f'loc("{module}"({place}))' if module else f"loc({place})")
        )

    def linear(self, line, module, gain=1.0):
        weight = random.standard_normal((WIDTH, WIDTH)) * gain / WIDTH**0.5
        self.weights[f"{module}.weight"] = weight.astype(np.float32)
        self.op("linear", line, module, {self.value: ROWS, f"%{module}.weight": SQUARE})

    def disabled(self, line, fill, casts=True):
        """A region that starts with x.float(). `fill` adds its other ops."""
        name = f"%r{len(self.body)}"
        self.body.append(f'{name} = "amp.autocast"() ({{')
        if casts:
            self.op("cast", line + 1)
        fill()
        self.body.append(f'"amp.yield"({self.value}) : ({ROWS}) -> ()')
        self.body.append(f'}}) {{enabled = false}} : () -> {ROWS} loc("net.py":{line}:0)')
        self.value = name

    def save(self, name, result=ROWS):
        weights = "".join(
            f', %{x}: {SQUARE} {{amp.param = "{x}", amp.requires_grad}}' for x in self.weights
        )
        head = f'func.func @main(%x: {ROWS} {{amp.dims = ["n", {WIDTH}]}}{weights}) -> {result} {{'
        lines = [head, *self.body, f"return {self.value} : {result}", "}"]
        Path(f"{name}.mlir").write_text("\n".join(lines))
        save_file(self.weights, f"{name}.safetensors")


def normalise(m, line, module=""):
    m.op("layer_norm", line, module)


def regions(m):
    """Only the second holds values beyond f16."""
    m.disabled(1, lambda: m.linear(2, "first"))
    m.disabled(3, lambda: (m.linear(4, "second", 1e5), normalise(m, 4)))
    m.disabled(5, lambda: m.linear(6, "third"))
    m.linear(7, "head")
    m.save("regions")


def casts(m):
    """exp follows its operand under the cpu policy, so the cast alone keeps it in float32."""
    m.linear(7, "head", 5)
    m.disabled(8, lambda: (m.op("exp", 9), m.op("log", 9)))
    m.save("casts")


def typed(m):
    """The second region has no cast of its own, and counts on the first for float32."""
    m.disabled(1, lambda: m.linear(2, "first"))
    m.disabled(3, lambda: m.linear(4, "second"), casts=False)
    m.save("typed")


def layers(m, name="layers", gains=(1, 1e5, 1)):
    for i, gain in enumerate(gains):
        m.linear(10, f"blocks.{i}.up")
        m.op("relu", 11, f"blocks.{i}")
        m.linear(12, f"blocks.{i}.down", gain)
        normalise(m, 13, f"blocks.{i}.norm")
    m.save(name)


def loss(m):
    """The forward fits f16, but the gradient of the first product is too small at any scale."""
    m.linear(7, "head", 1e3)
    m.op("constant", 14, operands={}, attributes="{value = 1.0e-13 : f64}", result="f64")
    small, m.value = m.value, "%v0"
    m.op("cast", 14)
    m.op("mul", 14, operands={m.value: ROWS, small: "f64"})
    m.op("sum", 14, attributes="{dims = [0, 1]}", result="tensor<f32>")
    m.save("loss", "tensor<f32>")


SOURCE = """\
with torch.autocast("cpu", enabled=False):  # One.
    x = self.first(x.float())
with torch.autocast("cpu", enabled=False):  # Two.
    x = norm(self.second(x.float()))
with torch.autocast("cpu", enabled=False):  # Three.
    x = self.third(x.float())
x = self.head(x)
with torch.autocast("cpu", enabled=False):  # Four.
    x = x.float().exp().log()
x = self.up(x)
x = x.relu()
x = self.down(x)
x = self.norm(x)
loss = (x.float() * 1e-13).sum()
"""

if __name__ == "__main__":
    Path("net.py").write_text(SOURCE)
    for make in (regions, casts, typed, layers, loss):
        make(Model())
    layers(Model(), "everywhere", (1e5, 1e5, 1e5))
    for name, rows in (("a", 8), ("b", 5)):
        np.save(name, random.standard_normal((rows, WIDTH)).astype(np.float32))
    np.save("nan", np.full((2, WIDTH), np.nan, np.float32))
    np.save("steps", random.uniform(20, 30, (3, 4, 4)).astype(np.float32))
