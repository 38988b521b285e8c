"""Refines damage logits with whole-image context: pretrained features, and the colors of damage elsewhere."""

from typing import Any

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from ..image_ops import blur_image, call_padded, to_opponent_colors
from .plain_unet import PlainUNet

FEATURE_STRIDE = 16  # Image pixels for each patch of features.
COLOR_BIN_COUNT = 24
LOGIT_MAP_COUNT = 6


def pool_logits_by_color(image: Tensor, probabilities: Tensor) -> Tensor:
    """Return, for each channel of `probabilities`, the logit of its mean over all pixels of a similar color."""
    colors = to_opponent_colors(torch.lerp(image, blur_image(image, 1), 0.5))
    deviation, mean = torch.std_mean(colors, (2, 3), correction=0, keepdim=True)
    bins = (((colors - mean) / (deviation + 0.03) / 6 + 0.5).clamp(0, 1) * (COLOR_BIN_COUNT - 1)).round().long()
    index = ((bins[:, 0] * COLOR_BIN_COUNT + bins[:, 1]) * COLOR_BIN_COUNT + bins[:, 2]).flatten(1)[:, None]
    values = torch.cat([probabilities, torch.ones_like(probabilities[:, :1])], 1).flatten(2)
    # Integer addition is associative, which keeps the scatter deterministic on a GPU.
    sums = index.new_zeros(*values.shape[:2], COLOR_BIN_COUNT**3)
    sums = (
        sums.scatter_add_(2, index.expand_as(values), (256 * values).long()).unflatten(2, [COLOR_BIN_COUNT] * 3) / 256
    )
    sums = sums + 7 * F.avg_pool3d(sums, 3, 1, 1)
    logits = (0.96 * (sums[:, :-1] + 0.1) / (sums[:, -1:] + 2) + 0.02).logit()
    return logits.flatten(2).gather(2, index.expand(-1, probabilities.shape[1], -1)).view_as(probabilities)


def pool_logits_by_features(features: Tensor, logits: Tensor) -> Tensor:
    """Return the logit of the mean probability of the other patches with similar features."""
    patches = features.flatten(2)
    patches = F.normalize(patches - patches.mean(2, keepdim=True), dim=1)
    similarity = (8 * patches.mT @ patches - 99 * torch.eye(patches.shape[2], device=patches.device)).softmax(2)
    means = similarity @ F.avg_pool2d(logits.sigmoid(), 2).flatten(2).mT
    return F.interpolate((0.98 * means + 0.01).logit().view(len(logits), 1, *features.shape[2:]), scale_factor=2)


class ContextNetwork(ModelMixin, ConfigMixin):
    """The component `survey`: a classifier on pretrained features, and a U-Net that fuses six logit maps."""

    config: Any

    @register_to_config
    def __init__(self, feature_width: int = 1152, width: int = 48) -> None:
        super().__init__()
        self.conv_in = nn.Sequential(nn.Dropout2d(0.25), nn.Conv2d(feature_width, width, 1), nn.GELU())
        self.neighbours = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate"), nn.GELU())
        self.conv_out = nn.Conv2d(width, 4, 1)
        self.judge = PlainUNet(4 * LOGIT_MAP_COUNT, 1 + LOGIT_MAP_COUNT, (12, 16, 24))

    def classify_features(self, features: Tensor) -> Tensor:
        """Return a logit for each quarter of a patch."""
        hidden = self.conv_in(features.to(self.dtype))
        return F.pixel_shuffle(self.conv_out(hidden + self.neighbours(hidden)).float(), 2)

    def stack_logit_maps(self, image: Tensor, local_logits: Tensor, feature_maps: list[Tensor]) -> Tensor:
        """Return the input of `forward`. `feature_maps` holds the image's features at one or more scales."""
        maps = [torch.cat([x := self.classify_features(f), pool_logits_by_features(f, x)], 1) for f in feature_maps]
        semantic = torch.stack([F.interpolate(logits, image.shape[2:], mode="bilinear") for logits in maps]).mean(0)
        direct = torch.cat([local_logits.clamp(-8, 8), semantic], 1)
        pooled = torch.cat([direct[:, :2], direct.sum(1, keepdim=True) / 2], 1)
        return torch.cat([direct, pool_logits_by_color(image, pooled.sigmoid())], 1) / 3

    def get_semantic_logits(self, logit_maps: Tensor) -> Tensor:
        """Return two channels of `logit_maps` as logits: the classifier's, and the same pooled by color."""
        return 3 * logit_maps[:, [1, 4]]

    def forward(self, logit_maps: Tensor) -> Tensor:
        """Fuse the maps. No pixels are input, so the network cannot overfit to the texture of simulated damage."""
        offset, weights = call_padded(lambda x: self.judge([x]), [logit_maps], 8).split([1, LOGIT_MAP_COUNT], 1)
        return 2 * offset + ((weights + 0.4) * logit_maps).sum(1, keepdim=True)
