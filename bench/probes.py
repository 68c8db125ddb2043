"""Models that each isolate one cost of a compiler. They count in no mean of the workloads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.workloads import Workload, regression_loss, seeded

WIDTH, HEADS, TOKENS = 64, 4, 32


class OneOp(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 2


@seeded
def one_op() -> Workload:
    return Workload(OneOp(), (torch.randn(8, requires_grad=True),), torch.sum)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def transformer(layers: int) -> Callable[[], Workload]:
    @seeded
    def build() -> Workload:
        model, shape = nn.Sequential(*(Block() for _ in range(layers))), (2, TOKENS, WIDTH)
        return Workload(model, (torch.randn(shape),), regression_loss(*shape))

    return build


@dataclass(frozen=True)
class Probe:
    models: Mapping[str, Callable[[], Workload]]
    contenders: tuple[str, ...]  # Those that are worth running, if they are chosen.


PROBES = {
    "overhead": Probe({"one_op": one_op}, ("inductor-f32", "inductor-autocast", "ampc")),
    "layers": Probe({f"{n}_layers": transformer(n) for n in (4, 40)}, ("ampc",)),
}
