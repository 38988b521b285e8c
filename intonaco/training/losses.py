"""Loss functions. Images are in [-1, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..pipelines.image_ops import blur_image, compute_structure_tensor
from ..pipelines.models.inpainting_network import SIGMA_DATA

UNLABELLED_DAMAGE_RATE = 0.2  # Real walls have damage of their own, so a detection on "intact" paint may be correct.


def compute_root_mean_square(difference: Tensor, epsilon: float) -> Tensor:
    """The root keeps low-contrast images from being outweighed by high-contrast ones."""
    return (difference.square().mean((1, 2, 3)) + epsilon).sqrt().mean()


def compute_diffusion_loss(difference: Tensor, mask: Tensor, sigma: Tensor, is_balanced: bool) -> Tensor:
    """Weight the clean estimate's error as Karras et al. (2022) do, or so that it equals that of noise prediction."""
    weight = (sigma**2 + SIGMA_DATA**2) / (sigma * SIGMA_DATA) ** 2 if is_balanced else sigma**-2
    return (weight * difference.square().mean((1, 2, 3)) / (mask.mean((1, 2, 3)) + 0.15)).mean()


def compute_frequency_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Eq. 12 of Qi et al. Phase is compared on the circle, and weighted by amplitude to suppress noise."""
    first, second = (torch.view_as_real(torch.fft.rfft2(image.float(), norm="ortho")) for image in (prediction, target))
    first_amplitude, second_amplitude = ((spectrum.square().sum(-1) + 1e-8).sqrt() for spectrum in (first, second))
    phase = 2 * (first_amplitude * second_amplitude - (first * second).sum(-1))
    return (0.2 * (first_amplitude - second_amplitude).square() + 0.8 * phase).mean()


def compute_sketch_loss(prediction: Tensor, strokes: Tensor) -> Tensor:
    """Return the cross-entropy of an edge within 1 px of each stroke. Edges that were not drawn are not penalized."""
    energy = F.max_pool2d(compute_structure_tensor(blur_image(prediction, 1))[:, :1], 3, 1, 1)
    return (F.softplus(-((energy + 1e-4) / 0.01).log()) * strokes).mean()


def compute_segmentation_loss(logits: Tensor, positive_weight: Tensor, negative_weight: Tensor) -> Tensor:
    negative_loss = -torch.log1p(-(1 - UNLABELLED_DAMAGE_RATE) * logits.sigmoid())
    return (positive_weight * F.softplus(-logits) + negative_weight * negative_loss).mean()
