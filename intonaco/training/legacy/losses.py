"""The losses of format-1 networks, averaged over the mask."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...pipelines.image_ops import compute_weighted_moments


def resize_mask(mask: Tensor, like: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(mask, (like.shape[2], like.shape[3]))


def compute_masked_mean(error: Tensor, mask: Tensor) -> Tensor:
    """Small masks have a slightly lower weight, since their means are noisy."""
    weight = resize_mask(mask, error)
    return ((error.float() * weight).mean((1, 2, 3)) / (weight.mean((1, 2, 3)) + 0.1)).mean()


def compute_log_error(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return one value for each image. As in PSNR, a flat image counts as much as a detailed one."""
    return ((prediction - target).square().mean((1, 2, 3)) / (mask.mean((1, 2, 3)) + 0.01) + 0.004).log()


def normalize_features(features: Tensor) -> Tensor:
    return features.float() * (features.float().square().sum(1, keepdim=True) + 1e-2).rsqrt()


def compute_perceptual_loss(fake: list[Tensor], real: list[Tensor], mask: Tensor, weights: Sequence[float]) -> Tensor:
    distances = (
        weight
        * compute_masked_mean((normalize_features(a) - normalize_features(b)).square().sum(1, keepdim=True), mask)
        for weight, a, b in zip(weights, fake, real, strict=False)
    )
    return torch.stack(list(distances)).sum()


def compute_texture_loss(fake: list[Tensor], real: list[Tensor], mask: Tensor) -> Tensor:
    """Return the relative error of the features' moments, which requires detail but not its position."""
    errors = []
    for pair in zip(fake[:4], real, strict=False):
        actual, expected = (torch.cat(compute_weighted_moments(x, resize_mask(mask, x)), 1).flatten(1) for x in pair)
        errors.append((actual - expected).abs().mean(1) / (expected.mean(1) + 0.1))
    return torch.stack(errors).mean()
