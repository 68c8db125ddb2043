"""The list of architectures, which the modules beside this one fill."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Specimen:
    model: nn.Module
    draw: Callable[[], dict | tuple]  # New arguments, by name or by position, of the same sizes.


@dataclass(frozen=True)
class Architecture:
    family: str
    build: Callable[[], Specimen]


ARCHITECTURES: dict[str, Architecture] = {}


def architecture(family):
    def register(build):
        ARCHITECTURES[build.__name__] = Architecture(family, build)
        return build

    return register


def images(side=32, batch=4):
    return torch.randn(batch, 3, side, side)
