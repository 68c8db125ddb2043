"""Who competes, and under which conditions. It does not import torch: see isa.py."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Contender:
    engine: Literal["eager", "inductor", "ampc"]
    autocast: bool
    title: str
    dynamic: bool = False


CONTENDERS = {
    "eager-f32": Contender("eager", autocast=False, title="eager float32"),
    "eager-autocast": Contender("eager", autocast=True, title="eager autocast"),
    "inductor-f32": Contender("inductor", autocast=False, title="Inductor float32"),
    "inductor-autocast": Contender("inductor", autocast=True, title="Inductor autocast"),
    "ampc": Contender("ampc", autocast=True, title="ampc"),
    "ampc-dynamic": Contender("ampc", autocast=True, title="ampc, dynamic", dynamic=True),
}


MODES = ("inference", "training")


@dataclass(frozen=True)
class Settings:
    contenders: tuple[str, ...] = tuple(CONTENDERS)
    mode: str = "inference"
    device: str = "cpu"
    dtype: str = "bf16"
    isa: str = "host"
    seconds: float = 1.0
    second_process: bool = False

    @property
    def trains(self) -> bool:
        return self.mode == "training"

    def uses(self, engine: str) -> bool:
        return any(CONTENDERS[name].engine == engine for name in self.contenders)
