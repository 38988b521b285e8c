"""Scores a detected region, since damage and paint that look alike pixel by pixel differ as wholes."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, special
from torch import Tensor

from .engine.image_buffer import BinaryMask, to_tensor
from .image_ops import blur_image, compute_edge_energy, compute_structure_tensor, dilate_mask

MIN_REGION_SIZE, MAX_REGION_SIZE = 16, 64  # The square root of a region's area after downsampling.
# A logistic regression, with its bias lowered until 0.5 is the point of 90% precision. See docs/wear.md.
CONFIDENCE_WEIGHTS = {"peak": 0.09, "semantic": 0.52, "color": 0.62, "edge_strength": 1.58, "edge_coherence": -3.11}
CONFIDENCE_BIAS = 2.94
MAX_LINE_WIDTH, MIN_LINE_COHERENCE, MAX_LINE_CONFIDENCE = 7, 0.45, 0.4
RIM_RADIUS, MIN_RIM_OPACITY = 3, 0.3
MIN_RIM_SQUARED_CONTRAST = 0.02  # Below it, the detected outline outweighs the colors.


def compute_region_features(
    image: Tensor, mask: BinaryMask, logits: Tensor, context_logits: Tensor, context_factor: int
) -> dict[str, float]:
    """The arguments are crops around one region. `context_logits` has a semantic and a color-pooled channel."""
    (semantic, pooled), region = context_logits[0].numpy()[:, mask], to_tensor(mask)
    size = len(pooled) ** 0.5
    # The weights were fitted at the context's resolution, and an edge is less steep in a larger scan.
    if (factor := max(round(size / MAX_REGION_SIZE), min(context_factor, int(size / MIN_REGION_SIZE)))) > 1:
        image, region = F.avg_pool2d(image, factor, ceil_mode=True), F.max_pool2d(region, factor, ceil_mode=True)
    outline, structure_tensor = dilate_mask(region, 2) * dilate_mask(1 - region, 2), compute_structure_tensor(image)

    def average_outline(values: Tensor) -> float:
        return float((values * outline).sum() / outline.sum().clamp(min=1))

    def measure_coherence(radius: int) -> float:
        energy, anisotropy = map(average_outline, compute_edge_energy(structure_tensor, radius))
        return anisotropy / (energy + 1e-6)

    # Paint breaks off at a sharp edge, whose direction is less steady than that of a painted one.
    return {
        "peak": float(logits[0, 0].numpy()[mask].max()),
        "semantic": float(np.quantile(semantic, 0.2)),
        "color": float(pooled.mean()),
        "edge_strength": math.log(average_outline(structure_tensor[:, :1].sqrt()) + 0.01),
        "edge_coherence": measure_coherence(1),
        "line_coherence": 0 if ndimage.minimum_filter(mask, MAX_LINE_WIDTH).any() else measure_coherence(4),
    }


def compute_region_confidence(features: dict[str, float], bias: float) -> float:
    score = sum(weight * features[name] for name, weight in CONFIDENCE_WEIGHTS.items())
    # A narrow region along a steady direction may be a worn painted line, whatever the networks say.
    is_line = features["line_coherence"] > MIN_LINE_COHERENCE
    return min(float(special.expit(score + CONFIDENCE_BIAS + bias)), MAX_LINE_CONFIDENCE if is_line else 1)


def fit_rim(image: Tensor, mask: Tensor, logits: Tensor) -> Tensor:
    """Move the outline of `mask` to include each pixel whose color is partly that of the damage beside it."""

    def average_colors(weight: Tensor) -> Tensor:
        totals = blur_image(torch.cat([image * weight, weight], 1), RIM_RADIUS)
        return totals[:, :3] / (totals[:, 3:] + 1e-6)

    paint = average_colors((1 - dilate_mask(mask, 1)) * torch.sigmoid(-1 - logits))
    contrast = average_colors(mask * (logits - 0.3).clamp(min=0.2)) - paint
    projection = ((image - paint) * contrast).sum(1, keepdim=True) + 0.7 * MIN_RIM_SQUARED_CONTRAST * mask
    opacity = projection / (contrast.square().sum(1, keepdim=True) + MIN_RIM_SQUARED_CONTRAST)
    allowed = torch.maximum((opacity > MIN_RIM_OPACITY).float(), 1 - dilate_mask(1 - mask, RIM_RADIUS))
    for _ in range(RIM_RADIUS):  # One pixel at a time, so that the rim does not jump over intact paint.
        mask = dilate_mask(mask * allowed, 1) * allowed
    return mask
