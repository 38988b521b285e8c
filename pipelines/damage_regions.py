"""Turns damage logits into regions with a confidence."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from .damage_map import CONFIDENT_LEVEL, EIGHT_CONNECTED, MIN_REGION_PIXEL_COUNT, DamageMap
from .engine.image_buffer import BinaryMask, ImageBuffer, to_binary_mask, to_tensor
from .image_ops import Box, upsample_crop
from .region_confidence import RIM_RADIUS, compute_region_confidence, compute_region_features, fit_rim
from .region_growing import grow_uniform_regions

BLOCK_SIZE, BLOCK_HALO = 768, 48
HIGH_THRESHOLD, LOW_THRESHOLD = 0.5, -0.8  # Hysteresis thresholds on the logits, at sensitivity 0.5.
MAX_SCORED_SIZE = 1024  # A larger region is scored on the reduced image.
MARGIN_LEVEL = 64  # The confidence, of 255, of a detected pixel outside all scored regions.


class DetectionContext(NamedTuple):
    image: Tensor  # Reduced by `factor`.
    logits: Tensor  # At the size of `image`; see `ContextNetwork.get_semantic_logits`.
    factor: int


def iterate_blocks(size: Sequence[int]) -> Iterator[tuple[Box, Box, Box]]:
    """Yield each block, the block with its halo, and the block relative to that."""
    for top, left in product(*(range(0, length, BLOCK_SIZE) for length in size)):
        block = Box(top, left, top + BLOCK_SIZE, left + BLOCK_SIZE).expand_bounds(0, size)
        padded = block.expand_bounds(BLOCK_HALO, size)
        yield block, padded, block.shift_bounds(-padded.top, -padded.left)


def score_region(
    buffer: ImageBuffer, logits: Tensor, context: DetectionContext, box: Box, mask: BinaryMask, bias: float
) -> float:
    """`box` is aligned to `context.factor`, and `mask` has its size."""
    crop, factor = box.crop_tensor(logits), context.factor
    if max(box.size) > MAX_SCORED_SIZE and mask[::factor, ::factor].any():
        reduced = Box(*(-(-edge // factor) for edge in box))
        image, context_logits = reduced.crop_tensor(context.image), reduced.crop_tensor(context.logits)
        mask, crop = mask[::factor, ::factor], crop[..., ::factor, ::factor]
        factor = 1
    else:
        image, context_logits = buffer.read_window(box), upsample_crop(context.logits, factor, box)
    return compute_region_confidence(compute_region_features(image, mask, crop.float(), context_logits, factor), bias)


def score_cores(
    buffer: ImageBuffer, logits: Tensor, context: DetectionContext, core_mask: BinaryMask, bias: float
) -> NDArray[np.uint8]:
    """Return the confidence of each component of `core_mask` on its pixels."""
    labels, levels = ndimage.label(core_mask, EIGHT_CONNECTED)[0], core_mask * np.uint8(MARGIN_LEVEL)
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        box = Box(rows.start, columns.start, rows.stop, columns.stop)
        box = box.expand_bounds(6 + max(box.size) // 16, buffer.size, context.factor)
        if np.count_nonzero(mask := labels[box.slices] == label) >= MIN_REGION_PIXEL_COUNT:
            levels[box.slices][mask] = max(1, round(255 * score_region(buffer, logits, context, box, mask, bias)))
    return levels


def select_components(mask: BinaryMask, seed_mask: BinaryMask) -> BinaryMask:
    labels, count = ndimage.label(mask, EIGHT_CONNECTED)
    is_selected = np.zeros(count + 1, bool)
    is_selected[labels[seed_mask & mask]] = True
    return is_selected[labels]


def build_damage_map(
    buffer: ImageBuffer, logits: Tensor, context: DetectionContext, bias: float, spots: BinaryMask | None
) -> DamageMap:
    """`bias` is added to the logits and to the score of each region. A region that touches `spots` is certain."""
    values, factor = logits[0, 0].numpy(), context.factor
    core_mask = values > HIGH_THRESHOLD - bias
    detected_mask = select_components(values > LOW_THRESHOLD - bias, core_mask)
    surfaces = grow_uniform_regions(context.image, core_mask[::factor, ::factor], detected_mask[::factor, ::factor])
    if surfaces.any():
        core_mask |= surfaces.repeat(factor, 0).repeat(factor, 1)[: buffer.size[0], : buffer.size[1]]
    levels = score_cores(buffer, logits, context, core_mask, bias)
    if spots is not None:
        levels[select_components(core_mask | spots, spots)] = 255
    confidence = np.where(core_mask & (levels < CONFIDENT_LEVEL), levels, detected_mask * np.uint8(MARGIN_LEVEL))
    for block, padded, inner in iterate_blocks(buffer.size):
        if (is_confident := (window := levels[padded.slices]) >= CONFIDENT_LEVEL).any():
            fitted = fit_rim(buffer.read_window(padded), to_tensor(is_confident), padded.crop_tensor(logits).float())
            nearby_levels = ndimage.maximum_filter(window, 2 * RIM_RADIUS + 1)
            np.copyto(confidence[block.slices], nearby_levels[inner.slices], where=to_binary_mask(fitted)[inner.slices])
    if spots is not None:
        confidence[spots] = 255
    return DamageMap(confidence)
