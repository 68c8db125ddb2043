"""How the compiler's CPU time and peak memory grow with the number of ops.

./dev run python -m bench.scaling [SHAPE...] [--ops N...]
"""

import argparse
import json
import os
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

SIDE = 16
MATRIX = f"tensor<{SIDE}x{SIDE}xf32>"


class Function:
    """The text of a function whose every weight is a square matrix that needs a gradient."""

    def __init__(self) -> None:
        self.weights: list[str] = []
        self.lines: list[str] = []
        self.types = {"%x": MATRIX}

    def weight(self) -> str:
        self.weights.append(f"w{len(self.weights)}")
        self.types[f"%{self.weights[-1]}"] = MATRIX
        return f"%{self.weights[-1]}"

    def op(self, name: str, *operands: str, attributes: str = "", result: str = MATRIX) -> str:
        value = f"%{len(self.lines)}"
        self.types[value] = result
        signature = f"({self._types(*operands)}) -> {result}"
        self.lines.append(
            f'{value} = "amp.{name}"({", ".join(operands)}) {attributes}: {signature}'
        )
        return value

    def _types(self, *values: str) -> str:
        return ", ".join(self.types[value] for value in values)

    def text(self, results: list[str]) -> str:
        arguments = [f"%x: {MATRIX} {{amp.requires_grad}}"]
        arguments += [
            f'%{w}: {MATRIX} {{amp.param = "{w}", amp.requires_grad}}' for w in self.weights
        ]
        head = f"func.func @main({', '.join(arguments)}) -> ({self._types(*results)}) {{"
        end = f"return {', '.join(results)} : {self._types(*results)}\n}}\n"
        return "\n".join([head, *self.lines, end])

    def safetensors(self) -> bytes:
        size = 4 * SIDE * SIDE
        entries = {
            name: {
                "dtype": "F32",
                "shape": [SIDE, SIDE],
                "data_offsets": [i * size, i * size + size],
            }
            for i, name in enumerate(self.weights)
        }
        header = json.dumps(entries).encode()
        return struct.pack("<Q", len(header)) + header + bytes(size * len(self.weights))


def chain(f: Function, ops: int) -> list[str]:
    y = "%x"
    for _ in range(ops // 2):
        y = f.op("abs", f.op("mul", y, y))
    return [y]


def layers(f: Function, ops: int) -> list[str]:
    y = "%x"
    for _ in range(ops // 4):
        y = f.op("layer_norm", f.op("add", y, f.op("relu", f.op("linear", y, f.weight()))))
    return [y]


def fan_out(f: Function, ops: int) -> list[str]:
    shared = total = f.op("tanh", "%x")
    for product in [f.op("mul", shared, f.weight()) for _ in range(ops // 2)]:
        total = f.op("add", total, product)
    return [total]


def ports(f: Function, ops: int) -> list[str]:
    return [f.op("mul", "%x", f.weight()) for _ in range(ops)]


def cat(f: Function, ops: int) -> list[str]:
    parts = ["%x"]
    for _ in range(ops - 1):
        parts.append(f.op("mul", parts[-1], "%x"))
    whole = f"tensor<{SIDE * ops}x{SIDE}xf32>"
    return [f.op("cat", *parts, attributes="{dim = 0} ", result=whole)]


SHAPES: dict[str, Callable[[Function, int], list[str]]] = {
    "chain": chain,
    "layers": layers,
    "fan-out": fan_out,
    "ports": ports,
    "cat": cat,
}

COMMANDS = {
    "compile": [
        "ampc",
        "compile",
        "f.mlir",
        "--dtype",
        "bf16",
        "--cpu",
        "x86-64-v3",
        "-o",
        "f.ampc",
    ],
    "autodiff": ["ampc", "opt", "f.mlir", "--dtype", "bf16", "--emit", "plan"],
}


def measure(command: list[str], folder: Path) -> str:
    variables = {**os.environ, "AMPC_CACHE_MB": "0", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss // 1024:,} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling")
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", choices=SHAPES)
    parser.add_argument("--ops", nargs="+", type=int, default=[10_000, 100_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for shape in options.shapes or SHAPES:
            for ops in options.ops:
                f = Function()
                (folder / "f.mlir").write_text(f.text(SHAPES[shape](f, ops)))
                (folder / "f.safetensors").write_bytes(f.safetensors())
                figures = [f"{what} {measure(line, folder)}" for what, line in COMMANDS.items()]
                print(f"{shape}, {ops:,} ops: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
