"""Two small U-Nets: one estimates fine degradation, and one segments damage."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..image_ops import (
    apply_median_filter,
    blur_image,
    compute_edge_energy,
    compute_structure_tensor,
    to_opponent_colors,
)
from .plain_unet import PlainUNet


class DegradationNetwork(ModelMixin, ConfigMixin):
    """The component `wear`. Its inputs are filter responses, on which it converges faster than on pixels."""

    config: Any

    @register_to_config
    def __init__(
        self,
        cleaner_widths: Sequence[int] = (40, 48, 64),
        detector_widths: Sequence[int] = (16, 32, 64, 96),
        sample_size: int = 256,
    ) -> None:
        super().__init__()
        self.size_multiple = 2 ** max(len(cleaner_widths), len(detector_widths))
        self.cleaner, self.detector = PlainUNet(32, 7, cleaner_widths), PlainUNet(30, 1, detector_widths)

    def predict_residual(self, image: Tensor, degradation_level: Tensor | float = 0.0) -> Tensor:
        """Return what to subtract from `image`. `degradation_level`, in [0, 1], is a known lower bound."""
        median = apply_median_filter(image, 1)
        specks, spots, noise = image - median, image - apply_median_filter(median, 2), image - blur_image(image, 1)
        gray_specks, gray_spots, gray_noise = (band.mean(1, keepdim=True) for band in (specks, spots, noise))
        level = torch.zeros_like(gray_spots) + 2 * degradation_level
        output = self.cleaner([2 * to_opponent_colors(image), 8 * to_opponent_colors(spots), 12 * gray_specks, level])
        offset, *gains = output.split([3, 1, 1, 1, 1], 1)
        bands = (specks, spots, gray_noise, noise - gray_noise)
        return sum((gain * band for gain, band in zip(gains, bands, strict=True)), offset / 8)

    def predict_logits(self, image: Tensor) -> Tensor:
        """Return the logit that the paint is lost, for each pixel."""
        colors = to_opponent_colors(image)
        detail = colors - blur_image(colors, 1)
        roughness = blur_image(torch.cat([detail[:, :1].abs(), detail[:, 1:].abs().mean(1, keepdim=True)], 1), 1)
        # A painted edge has coherent gradients, and the edge of a flake has not.
        structure_tensor, coherence = F.avg_pool2d(compute_structure_tensor(image - 0.7 * detail[:, :1]), 2), []
        for radius in (1, 2, 4):
            energy, anisotropy = compute_edge_energy(structure_tensor, radius)
            coherence += [4 * anisotropy / (energy + 1e-3) - 2, (energy - anisotropy + 3e-4).log() / 2 + 2.5]
        inputs = [3 * colors, (12 * detail[:, :1]).tanh() * 2, (roughness + 0.005).log() + 3.4]
        return 4 * self.detector(inputs, coherence)
