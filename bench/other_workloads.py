"""Ordinary models outside the twelve, run only by name: `./dev bench mobilenet`.

Each has a kind of convolution, matmul or attention that the twelve lack.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.workloads import Workload, classification_loss, regression_loss, seeded


def _classifier(model: nn.Module, batch: int, side: int) -> Workload:
    images = torch.randn(batch, 3, side, side)
    return Workload(model, (images,), classification_loss(torch.randint(1000, (batch,))))


@seeded
def mobilenet() -> Workload:
    """Depthwise convolutions of 3 and 5 taps, between thin pointwise ones."""
    import torchvision

    return _classifier(torchvision.models.mobilenet_v3_large(weights=None, dropout=0.0), 4, 160)


@seeded
def convnext() -> Workload:
    """Depthwise convolutions of 7 x 7 taps, and layer norms over the channels."""
    import timm

    return _classifier(timm.create_model("convnext_femto", pretrained=False), 2, 160)


@seeded
def regnet() -> Workload:
    """Groups of 8 channels, with squeeze and excitation."""
    import torchvision

    return _classifier(torchvision.models.regnet_y_400mf(weights=None), 4, 160)


@seeded
def densenet() -> Workload:
    """Every layer reads the cat of all those before it."""
    import torchvision

    return _classifier(torchvision.models.DenseNet(block_config=(4, 6, 8, 4)), 2, 128)


class UNet(nn.Module):
    """Upsamples by transposed convolutions, but for the deepest level, which interpolates."""

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        steps = list(zip((3, *widths), widths, strict=False))
        self.down = nn.ModuleList(self._block(narrow, wide) for narrow, wide in steps)
        self.up = nn.ModuleList(self._block(2 * narrow, narrow) for narrow, _ in steps[1:])
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(w, n, 2, 2) for n, w in steps[1:-1])
        self.upsample.append(
            nn.Sequential(
                nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(widths[-1], widths[-2], 1)
            )
        )
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def _block(c_in: int, c_out: int) -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(c_in, c_out, 3, padding=1, bias=False), nn.BatchNorm2d(c_out), nn.ReLU()),
            *(nn.Conv2d(c_out, c_out, 3, padding=1, bias=False), nn.BatchNorm2d(c_out), nn.ReLU()),
        )

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            x = self.up[level](torch.cat([skips[level], self.upsample[level](x)], 1))
        return self.head(x)


@seeded
def unet() -> Workload:
    model = UNet((16, 32, 64, 128), classes=2)
    return Workload(model, (torch.randn(2, 3, 128, 128),), regression_loss(2, 2, 128, 128))


class Encoder(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs).last_hidden_state


@seeded
def wav2vec2() -> Workload:
    """Strided 1-d convolutions of raw audio, and a grouped one of 128 taps for the positions."""
    import transformers

    config = transformers.Wav2Vec2Config(
        hidden_size=384,
        num_hidden_layers=2,
        num_attention_heads=6,
        intermediate_size=1536,
        conv_dim=(256,) * 7,
        apply_spec_augment=False,
        mask_time_prob=0.0,
        layerdrop=0.0,
        hidden_dropout=0.0,
        activation_dropout=0.0,
        attention_dropout=0.0,
    )
    model = Encoder(transformers.Wav2Vec2Model(config))
    return Workload(model, (torch.randn(2, 16000),), regression_loss(2, 49, 384))


@seeded
def swin() -> Workload:
    """Attention in shifted windows, written out, with a learnt bias for each relative position."""
    from torchvision.models import SwinTransformer

    model = SwinTransformer(
        [4, 4], 96, [2, 2], [3, 6], [7, 7], stochastic_depth_prob=0.0, num_classes=1000
    )
    return _classifier(model, 2, 168)


@seeded
def t5() -> Workload:
    """Attention over 512 tokens, with a bias that all layers share."""
    import transformers

    config = transformers.T5Config(
        vocab_size=1000, d_model=256, d_ff=1024, num_layers=2, num_heads=4, dropout_rate=0.0
    )
    model = Encoder(transformers.T5EncoderModel(config))
    return Workload(model, (torch.randint(1000, (2, 512)),), regression_loss(2, 512, 256))


class LongAttention(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)


@seeded
def long_attention() -> Workload:
    """Causal attention over 2,048 tokens, and nothing else."""
    shape = 1, 8, 2048, 64
    inputs = tuple(torch.randn(shape, requires_grad=True) for _ in range(3))
    return Workload(LongAttention(), inputs, regression_loss(*shape))


class DecoderStep(nn.Module):
    """The matmuls of one token. Weights lie as (in, out), as in GPT-2, and as (out, in)."""

    def __init__(self, dim: int, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.up = nn.ParameterList(torch.randn(dim, 4 * dim) / dim**0.5 for _ in range(layers))
        self.down = nn.ModuleList(nn.Linear(4 * dim, dim) for _ in range(layers))
        self.head = nn.Linear(dim, vocabulary, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        for up, down in zip(self.up, self.down, strict=True):
            x = x + down(F.gelu(F.layer_norm(x, x.shape[-1:]) @ up))
        return self.head(x)


@seeded
def decoder_step() -> Workload:
    model = DecoderStep(dim=512, layers=4, vocabulary=4000)
    return Workload(model, (torch.randn(1, 512),), classification_loss(torch.randint(4000, (1,))))


OTHER_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mobilenet": mobilenet,
    "convnext": convnext,
    "regnet": regnet,
    "densenet": densenet,
    "unet": unet,
    "wav2vec2": wav2vec2,
    "swin": swin,
    "t5": t5,
    "long_attention": long_attention,
    "decoder_step": decoder_step,
}
