"""Extends a wide region of damage over the uniform surface that it lies on, such as a plaster repair."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from .engine.image_buffer import BinaryMask
from .image_ops import blur_image, compute_structure_tensor, to_opponent_colors

MIN_SEED_RADIUS, MIN_PASSAGE_RADIUS, MAX_SEED_COUNT = 10, 2, 16
MAX_SEED_GRADIENT = 0.08  # On values in [-1, 1]. A rough surface has no color to follow.
COLOR_TOLERANCES = np.array([0.16, 0.07, 0.07])[:, None, None]  # Luminance varies with the light.
MIN_DETECTED_FRACTION, MIN_ENCLOSED_FRACTION = 0.25, 0.8


def grow_uniform_regions(image: Tensor, core_mask: BinaryMask, detected_mask: BinaryMask) -> BinaryMask:
    """Return the surfaces that continue a wide core, end at a change of color, and are partly detected."""
    grown, interior = np.zeros_like(core_mask), ndimage.minimum_filter(core_mask, 2 * MIN_SEED_RADIUS + 1)
    if not interior.any():
        return grown
    smooth = blur_image(image, 1)
    colors, gradient = to_opponent_colors(smooth)[0].numpy(), compute_structure_tensor(smooth)[0, 0].sqrt().numpy()
    labels = ndimage.label(core_mask)[0]
    for label in np.argsort(-np.bincount(labels[interior]))[: min(MAX_SEED_COUNT, len(np.unique(labels[interior])))]:
        seed = (labels == label) & interior
        if (max_gradient := np.quantile(gradient[seed], 0.9)) > MAX_SEED_GRADIENT:
            continue
        distance = np.linalg.norm((colors - np.median(colors[:, seed], 1)[:, None, None]) / COLOR_TOLERANCES, axis=0)
        is_passable = (distance < 1) & (gradient < 0.02 + 2 * max_gradient)
        parts = ndimage.label(ndimage.binary_erosion(is_passable, iterations=MIN_PASSAGE_RADIUS, border_value=1))[0]
        surface = np.isin(parts, parts[seed]) & (parts > 0)
        surface = ndimage.binary_dilation(surface, iterations=MIN_PASSAGE_RADIUS + 4, mask=distance < 1.5)
        border = ndimage.maximum_filter(surface, 7) & ~ndimage.maximum_filter(surface, 5)
        is_enclosed = np.count_nonzero(distance[border] > 1) > MIN_ENCLOSED_FRACTION * np.count_nonzero(border)
        if is_enclosed and detected_mask[surface].mean() > MIN_DETECTED_FRACTION:
            grown |= surface
    return grown
