"""The refiner: predicts a local gain for each of seven frequency bands of the patch texture."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..image_ops import blur_image, compute_box_mean, compute_structure_tensor, interpolate_masked, to_opponent_colors
from ..models.plain_unet import PlainUNet

BAND_COUNT = 7


def compute_second_differences(image: Tensor) -> list[Tensor]:
    """Return the axial and the diagonal saddle filter's responses."""
    x = F.pad(image, (1, 1, 1, 1), mode="replicate")
    axial = x[..., 1:-1, 2:] + x[..., 1:-1, :-2] - x[..., 2:, 1:-1] - x[..., :-2, 1:-1]
    return [axial, (x[..., 2:, 2:] + x[..., :-2, :-2] - x[..., 2:, :-2] - x[..., :-2, 2:]) / 2]


class TextureRefiner(ModelMixin, ConfigMixin):
    """The component `finisher`."""

    config: Any

    @register_to_config
    def __init__(self, widths: Sequence[int] = (24, 40, 64)) -> None:
        super().__init__()
        self.unet = PlainUNet(30, 2 + BAND_COUNT, widths, upscale_factor=1)

    def forward(self, image: Tensor, textured: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
        gray, base = textured.mean(1, keepdim=True), image.mean(1, keepdim=True)
        fine = compute_box_mean(compute_box_mean(F.pad(gray, (1, 1, 1, 1), mode="replicate"), 2), 2)
        detail = gray - base
        coarse, coarse_detail = blur_image(fine, 1), blur_image(detail, 2)
        differences = [gray - fine, fine - coarse, detail - coarse_detail, coarse_detail, base - blur_image(base, 2)]
        bands = torch.cat([*differences, *compute_second_differences(fine)], 1)

        coverage, roughness = F.avg_pool2d(mask, 2), F.avg_pool2d(bands[:, :2].abs(), 2)
        visible_roughness = blur_image(roughness * (1 - coverage), 1) / (blur_image(1 - coverage, 1) + 1e-3)
        visible_roughness = interpolate_masked(visible_roughness, (coverage > 0).float())
        tensors = [blur_image(F.avg_pool2d(compute_structure_tensor(x), 2), 2) for x in (base, gray)]
        half_size_inputs = [
            2 * to_opponent_colors(F.avg_pool2d(image, 2)),
            6 * to_opponent_colors(F.avg_pool2d(textured - image, 2))[:, 1:],
            (torch.cat([blur_image(roughness, 1), visible_roughness], 1) + 0.003).log() + 3.6,
            *(2 * tensor[:, 1:] / (tensor[:, :1] + 2e-3) for tensor in tensors),
            2 * blur_image(coverage, 4) - 1,
        ]
        inputs = [2 * (8 * (gray - coarse)).tanh(), 6 * detail, 2 * mask - 1, 2 * sketch * mask]
        output = F.interpolate(self.unet(inputs, half_size_inputs), scale_factor=2, mode="bilinear")
        offset, desaturation, gains = output.split([1, 1, BAND_COUNT], 1)
        refined: Tensor = textured + (offset / 16 + (gains * bands).sum(1, keepdim=True))
        return refined - (2 * desaturation - 1.5).sigmoid() * (textured - image - detail)
