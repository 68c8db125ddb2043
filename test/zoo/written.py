"""The architectures that none of the three libraries has."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from zoo.catalogue import Specimen, architecture, images

WIDTH, VOCABULARY = 16, 67


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * WIDTH, 24)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0]).log_softmax(-1)


@architecture("recurrent")
def lstm_tagger():
    return Specimen(Tagger(), lambda: (torch.randint(VOCABULARY, (3, 9)),))


class Translator(nn.Module):
    """A GRU encoder, and a decoder with additive attention that takes one step at a time."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.encoder = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.query, self.score = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1, bias=False)
        self.cell = nn.GRUCell(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, source, target):
        memory, last = self.encoder(self.embedding(source))
        state, logits = last[0], []
        for word in self.embedding(target).unbind(1):
            weights = self.score(torch.tanh(memory + self.query(state)[:, None])).softmax(1)
            state = self.cell(torch.cat([word, (weights * memory).sum(1)], 1), state)
            logits.append(self.head(state))
        return torch.stack(logits, 1)


@architecture("recurrent")
def gru_translator():
    return Specimen(Translator(), lambda: tuple(torch.randint(VOCABULARY, (3, n)) for n in (9, 2)))


class TimedBlock(nn.Module):
    """A residual block whose features are scaled and shifted by the time step."""

    def __init__(self, channels):
        super().__init__()
        self.norm, self.time = nn.GroupNorm(4, channels), nn.Linear(WIDTH, 2 * channels)
        self.conv = nn.Conv2d(channels, WIDTH, 3, padding=1)
        self.skip = nn.Identity() if channels == WIDTH else nn.Conv2d(channels, WIDTH, 1)

    def forward(self, x, time):
        scale, shift = self.time(time)[:, :, None, None].chunk(2, 1)
        return self.skip(x) + self.conv(F.silu(self.norm(x) * (1 + scale) + shift))


class DenoisingUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.stem, self.head = nn.Conv2d(3, WIDTH, 3, padding=1), nn.Conv2d(WIDTH, 3, 1, bias=False)
        self.encode, self.decode = TimedBlock(WIDTH), TimedBlock(2 * WIDTH)
        self.down = nn.Conv2d(WIDTH, WIDTH, 3, 2)
        self.attention = nn.MultiheadAttention(WIDTH, 2, kdim=24, vdim=24, batch_first=True)

    def forward(self, x, steps, prompt):
        rates = torch.exp(torch.arange(WIDTH // 2) * (-2 * math.log(10_000) / WIDTH))
        angles = steps[:, None].float() * rates
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        skip = self.encode(self.stem(x), time)
        low = self.down(F.pad(skip, (0, 1, 0, 1)))
        attended, _ = self.attention(low.flatten(2).mT, prompt, prompt, need_weights=False)
        up = F.interpolate(low + attended.mT.reshape(low.shape), scale_factor=2.0)
        return self.head(self.decode(torch.cat([up, skip], 1), time))


@architecture("diffusion")
def denoising_unet():
    return Specimen(
        DenoisingUNet(), lambda: (images(12), torch.randint(1000, (4,)), torch.randn(4, 5, 24))
    )
