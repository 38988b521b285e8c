"""Images that distinguish generated pixels from original ones: disagreement, hatching and residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..io.images import ColorManagedImage, to_vips
from ..pipelines.damage_map import DamageMap
from ..pipelines.engine.image_buffer import BinaryMask, quantize_pixels
from ..pipelines.image_ops import Box

DISAGREEMENT_GAIN = 8  # White in the map is a standard deviation of an eighth of the full range.
RESIDUAL_GAIN = 4
HATCHING_CONTRAST = 0.11
MASK_COLOR, REVIEW_COLOR = (255, 45, 85), (255, 200, 0)
OVERLAY_SIZE, STRIP_HEIGHT = 2048, 512


def compute_squared_deviations(
    fills: Sequence[NDArray[Any]], max_value: float | None = None
) -> list[NDArray[np.float32]]:
    """Return each candidate's squared distance from the mean. A candidate has shape (masked pixels, channels)."""
    scale = np.float32(max_value or np.iinfo(fills[0].dtype).max)
    mean = sum(fill / scale for fill in fills) / len(fills)
    return [np.square(fill / scale - mean).mean(1) for fill in fills]


def rank_by_distance_to_mean(fills: Sequence[NDArray[Any]]) -> list[int]:
    distances = [float(deviation.sum(dtype=np.float64)) for deviation in compute_squared_deviations(fills)]
    return sorted(range(len(fills)), key=lambda index: float(f"{distances[index]:.4g}"))


def compute_disagreement_map(
    fills: Sequence[NDArray[Any]], mask: BinaryMask, max_value: float | None = None
) -> NDArray[np.uint8]:
    """Return the candidates' standard deviation, smoothed within the mask because the sample is small."""
    deviation = np.sqrt(np.sum(compute_squared_deviations(fills, max_value), 0) / (len(fills) - 1))
    channels = np.zeros((*mask.shape, 2), np.uint8)
    channels[mask] = quantize_pixels(
        np.stack([DISAGREEMENT_GAIN * deviation, np.ones_like(deviation)], 1), channels.dtype
    )
    smoothed = np.zeros(mask.shape, np.uint8)
    for top in range(0, len(mask), STRIP_HEIGHT):  # Only the strips' masked columns are blurred.
        if len(columns := np.flatnonzero(mask[top : top + STRIP_HEIGHT].any(0))):
            box = Box(top, int(columns[0]), top + STRIP_HEIGHT, int(columns[-1]) + 1).expand_bounds(8, mask.shape)
            weighted, weight = to_vips(channels[box.slices]).cast("float").gaussblur(3).bandsplit()
            values = (255 * weighted / weight).cast("uchar").numpy().reshape(box.size) * mask[box.slices]
            smoothed[top : top + STRIP_HEIGHT, box.left : box.right] = values[top - box.top :][:STRIP_HEIGHT]
    return smoothed


def apply_hatching(image: ColorManagedImage, mask: BinaryMask) -> ColorManagedImage:
    """Draw tratteggio: pairs of short vertical strokes, one lighter and one darker, which keep the mean color."""
    width = max(1, round(max(image.size) / 1200))
    rows, columns = np.nonzero(mask)
    pair = columns // (2 * width)
    rng = np.random.default_rng(0)
    stroke = (rows + rng.integers(24 * width, size=image.size[1])[pair]) // (24 * width)
    stroke_gains = rng.uniform(0.6, 1, (997, 1)) * rng.uniform(0.6, 1.4, (997, image.color_count))
    normalized = image.pixels[mask, : image.color_count] / np.float32(image.max_value)
    contrast = HATCHING_CONTRAST * stroke_gains.astype(np.float32)[(131 * pair + 17 * stroke) % 997]
    contrast = np.minimum(contrast, np.minimum(normalized, 1 - normalized))
    is_lighter = (columns // width % 2 == 0)[:, None]
    pixels = image.pixels.copy()
    pixels[mask, : image.color_count] = quantize_pixels(
        np.where(is_lighter, normalized + contrast, normalized - contrast), pixels.dtype, image.max_value
    )
    return image.with_pixels(pixels)


def visualize_residual(before: ColorManagedImage, after: ColorManagedImage) -> ColorManagedImage:
    """Return the amplified difference, around middle gray."""
    first, second = (to_vips(image.pixels)[: image.color_count] for image in (before, after))
    difference = (first - second) * (RESIDUAL_GAIN * 255 / before.max_value)
    if before.color_count == 4:  # CMYK is subtractive.
        difference = -(difference[:3] + difference[3])
    return ColorManagedImage((difference + 128).cast("uchar").numpy().reshape(*before.size, -1))


def tint_masked(
    rgb: NDArray[np.uint8], mask: BinaryMask, color: tuple[int, int, int] = MASK_COLOR, opacity: float = 0.45
) -> NDArray[np.uint8]:
    """`mask` may be larger than `rgb`; it is max-pooled, so that thin lines stay visible."""
    if mask.shape != rgb.shape[:2]:
        for axis, length in enumerate(rgb.shape[:2]):
            mask = np.logical_or.reduceat(mask, np.arange(length) * mask.shape[axis] // length, axis)
    output = Image.fromarray(rgb)
    output.paste(color, mask=Image.fromarray(mask * np.uint8(round(255 * opacity))))
    return np.array(output)


def create_damage_overlay(image: ColorManagedImage, damage: DamageMap) -> ColorManagedImage:
    preview = tint_masked(np.asarray(image.create_preview(OVERLAY_SIZE)), damage.review_mask, REVIEW_COLOR)
    return ColorManagedImage(tint_masked(preview, damage.confident_mask))
