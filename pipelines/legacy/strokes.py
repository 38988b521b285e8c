"""Enforces a sketch that the format-1 networks follow only weakly."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops import Box, blur_image, compute_bounding_box, compute_box_mean, compute_structure_tensor, upsample_crop
from ..poisson import solve_screened_poisson

STROKE_RADIUS, MAX_CELL_COUNT = 96, 10_000
STROKE_CONDUCTANCE = 1e-3
FULL_WEIGHT_CONTRAST = 0.33
EDGE_QUANTILE = 0.85  # Of the gradients of visible pixels.
MIN_EDGE_GRADIENT, MAX_EDGE_GRADIENT = 0.042, 0.055


def separate_stroke_sides(image: Tensor, mask: Tensor, strokes: Tensor) -> Tensor:
    """Diffuse the visible colors into the mask, with the strokes as barriers."""
    box, image = compute_bounding_box(strokes).expand_bounds(STROKE_RADIUS, mask.shape[2:], 2), image.clone()
    crop, mask = box.crop_tensor(image), box.crop_tensor(mask)
    stride = max(2, round((mask.numel() / MAX_CELL_COUNT) ** 0.5))
    cell_mask, barriers = (F.max_pool2d(plane, stride, ceil_mode=True) for plane in (mask, box.crop_tensor(strokes)))
    if cell_mask.all():
        return image
    small, data_weight = F.avg_pool2d(crop, stride, ceil_mode=True), 1000 * (1 - cell_mask)
    conductance = 1 - (1 - STROKE_CONDUCTANCE) * barriers.flatten().cpu().numpy()
    separated = solve_screened_poisson(
        small, data_weight, lambda first, second: np.minimum(conductance[first], conductance[second])
    )
    mixed = solve_screened_poisson(small, data_weight, lambda first, second: np.ones_like(first))
    weight = (
        (blur_image((separated - mixed).abs().mean(1, keepdim=True), 3) / FULL_WEIGHT_CONTRAST).square().clamp(max=0.85)
    )
    upsampled = upsample_crop(torch.cat([separated, weight], 1), stride, Box(0, 0, *box.size))
    crop.lerp_(upsampled[:, :3], upsampled[:, 3:] * mask)
    return image


def darken_faint_strokes(image: Tensor, mask: Tensor, strokes: Tensor) -> None:
    """Draw a dark line, in place, wherever a stroke has less contrast than the image's own edges."""
    box = compute_bounding_box(strokes).expand_bounds(32, mask.shape[2:])
    image, mask, strokes = map(box.crop_tensor, (image, mask, strokes))
    smooth = blur_image(blur_image(image, 1), 1)
    gradient = compute_structure_tensor(smooth)[:, :1].sqrt() / 2
    intact = gradient[mask == 0]
    threshold = float(intact.kthvalue(int(EDGE_QUANTILE * len(intact)) + 1).values) if len(intact) else 0
    threshold, local_max = min(max(threshold, MIN_EDGE_GRADIENT), MAX_EDGE_GRADIENT), F.max_pool2d(gradient, 5, 1, 2)
    faint_fraction = blur_image((local_max < threshold) * strokes, 6) / blur_image(strokes, 6).clamp(min=1e-4)
    deficit = (1.6 * threshold - local_max).clamp(min=0) * (3 * faint_fraction - 0.3).clamp(0, 1)
    deficit = blur_image(deficit * strokes, 2) / blur_image(strokes, 2).clamp(min=1e-4)
    line = (1.5 * compute_box_mean(F.pad(strokes, (1, 1, 1, 1)), 3) + strokes / 2).clamp(max=1)
    darkening = (8 * deficit * line / (smooth.mean(1, keepdim=True) + 1.1)).clamp(max=0.8)
    image -= (image + 1) * darkening * mask
