"""Models of images from torchvision and timm."""

from functools import partial

import timm.models as timm
import torch
from torch import nn
from torchvision import models, ops
from torchvision.models import detection, segmentation
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.googlenet import Inception

from zoo.catalogue import Specimen, architecture, images

CLASSES = 24


def on_images(model, side=32):
    return Specimen(model, lambda: (images(side),))


def two_stages():
    """A backbone whose children `0` and `1` give 16 and 24 channels."""
    return nn.Sequential(
        ops.Conv2dNormActivation(3, 16, stride=2), ops.Conv2dNormActivation(16, 24, stride=2)
    )


@architecture("convolutional")
def vgg():
    model = models.VGG(models.vgg.make_layers([16, "M", 16, "M"]), init_weights=False)
    model.classifier = nn.Linear(16 * 7 * 7, CLASSES)
    return on_images(model)


@architecture("convolutional")
def resnext():
    model = models.ResNet(models.resnet.Bottleneck, [1] * 4, groups=4, width_per_group=8)
    model.layer2 = model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(256, CLASSES)
    return on_images(model)


@architecture("convolutional")
def densenet():
    return on_images(models.DenseNet(8, (2, 1), 16, bn_size=2, num_classes=CLASSES))


@architecture("convolutional")
def squeezenet():
    model = models.SqueezeNet("1_1", CLASSES, dropout=0.0)
    model.features = model.features[:4]
    model.classifier[1] = nn.Conv2d(128, CLASSES, 1)
    return on_images(model)


@architecture("convolutional")
def shufflenet_v2():
    model = models.ShuffleNetV2([2, 1, 1], [16, 32, 32, 32, 32], CLASSES)
    model.stage3 = model.stage4 = nn.Identity()
    return on_images(model)


@architecture("convolutional")
def mobilenet_v3():
    block = models.mobilenetv3.InvertedResidualConfig(16, 5, 32, 16, True, "HS", 1, 1, 1.0)
    return on_images(models.MobileNetV3([block], 32, CLASSES, dropout=0.0), 16)


@architecture("convolutional")
def efficientnet():
    block = models.efficientnet.MBConvConfig(2, 3, 2, 16, 24, 1)
    return on_images(models.EfficientNet([block], 0.0, 0.0, CLASSES, last_channel=32))


@architecture("convolutional")
def convnext_v2():
    model = timm.ConvNeXt(
        3, CLASSES, depths=(1,) * 4, dims=(16,) * 4, use_grn=True, ls_init_value=None
    )
    model.stages = model.stages[:1]
    return on_images(model)


@architecture("convolutional")
def inception():
    return on_images(nn.Sequential(two_stages(), Inception(24, *[16] * 6)))


@architecture("convolutional")
def nfnet():
    config = timm.nfnet.NfCfg((1,), (64,), stem_chs=16, attn_layer="eca", attn_kwargs={})
    return on_images(timm.NormFreeNet(config, CLASSES))


@architecture("convolutional")
def r2plus1d():
    video = models.video.resnet
    block = video.BasicBlock(16, 16, video.Conv2Plus1D)
    model = nn.Sequential(nn.Conv3d(3, 16, (1, 3, 3), (1, 2, 2)), block, nn.AdaptiveAvgPool3d(1))
    return Specimen(model, lambda: (torch.randn(2, 3, 4, 12, 12),))


@architecture("vision transformer")
def vit():
    sizes = {"embed_dim": 32, "depth": 1, "num_heads": 2}
    return on_images(timm.VisionTransformer(32, 8, num_classes=CLASSES, **sizes))


@architecture("vision transformer")
def swin():
    options = {"stochastic_depth_prob": 0.0, "num_classes": CLASSES}
    return on_images(models.SwinTransformer([4, 4], 16, [2], [2], [4, 4], **options))


@architecture("vision transformer")
def xcit():
    sizes = {"embed_dim": 32, "depth": 1, "num_heads": 2, "cls_attn_layers": 1}
    return on_images(timm.Xcit(32, 8, num_classes=CLASSES, **sizes))


@architecture("vision transformer")
def mlp_mixer():
    return on_images(timm.MlpMixer(CLASSES, 32, patch_size=8, num_blocks=1, embed_dim=32))


class RetinaNet(nn.Module):
    """All of it before the anchors and the suppression of boxes."""

    def __init__(self):
        super().__init__()
        self.backbone = BackboneWithFPN(two_stages(), {"0": "0", "1": "1"}, [16, 24], 16)
        self.head = detection.retinanet.RetinaNetHead(16, 3, 8, partial(nn.GroupNorm, 4))
        for head in (self.head.classification_head, self.head.regression_head):
            head.conv = head.conv[:1]

    def forward(self, x):
        return self.head(list(self.backbone(x).values()))


@architecture("detection")
def retinanet():
    return on_images(RetinaNet(), 16)


@architecture("detection")
def csp_darknet():
    stem = timm.cspnet.CspStemCfg(32, stride=1, pool="")
    stages = timm.cspnet.CspStagesCfg((1,), (32,), block_ratio=0.5, block_type="dark")
    config = timm.cspnet.CspModelCfg(stem, stages, zero_init_last=False)
    return on_images(timm.CspNet(config, num_classes=CLASSES), 16)


@architecture("segmentation")
def deeplab_v3():
    backbone = models._utils.IntermediateLayerGetter(two_stages(), {"1": "out"})
    head = nn.Sequential(segmentation.deeplabv3.ASPP(24, (2, 3), 16), nn.Conv2d(16, CLASSES, 1))
    return on_images(segmentation.DeepLabV3(backbone, head))


@architecture("segmentation")
def lraspp():
    backbone = models._utils.IntermediateLayerGetter(two_stages(), {"0": "low", "1": "high"})
    return on_images(segmentation.LRASPP(backbone, 16, 24, CLASSES, 16), 16)
