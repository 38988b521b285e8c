"""Parses masks, sketches and color hints in the forms that image editors save them."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .engine.image_buffer import BinaryMask, get_max_value
from .errors import IntonacoError
from .image_ops import find_mask_box

UInt8Array = NDArray[np.uint8]
NEIGHBOR_BITS = np.array([[128, 1, 2], [64, 0, 4], [32, 16, 8]], np.uint8)  # Clockwise, starting above.
MAX_SMALL_LABEL = 31  # No editor paints a mask this dark, so such values are class numbers.
MAX_SAMPLE_COUNT, MIN_RIDGE_PIXEL_COUNT = 100_000, 8


def split_alpha(pixels: NDArray[Any]) -> tuple[UInt8Array, UInt8Array | None]:
    """Return 8-bit colors, and alpha unless it is nearly constant. Small integers, as in a 0/1 mask, are rescaled."""
    if pixels.dtype != np.uint8:
        peak = pixels.max()
        limit = 1.0 if pixels.dtype.kind in "fb" and peak <= 1 else 255.0 if peak <= 255 else get_max_value(pixels)
        scaled = np.rint(pixels.clip(0) * np.float32(255 / max(limit, peak))).astype(np.uint8)
        pixels = np.maximum(scaled, pixels > 0) if pixels.dtype.kind == "u" else scaled  # No label rounds to 0.
    if pixels.shape[2] % 2:
        return pixels, None
    color, alpha = pixels[..., :-1], pixels[..., -1]
    return color, None if alpha.min() > alpha.max() / 2 else alpha


def compute_channel_max(color: UInt8Array) -> UInt8Array:
    channels = np.moveaxis(color, 2, 0)
    return channels[0] if len(channels) == 1 else np.maximum(np.maximum(channels[0], channels[1]), channels[2])


def subsample_image(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a strided view of about one megapixel, for statistics."""
    stride = max(1, round((pixels.shape[0] * pixels.shape[1]) ** 0.5 / 1000))
    return pixels[::stride, ::stride]


def parse_mask(pixels: NDArray[Any], name: str = "The mask", invert: bool = False) -> BinaryMask:
    """Return true on every label, on white, on colors against black or white, or on paint against transparency."""
    is_wide_gray = pixels.shape[2] == 3 and pixels.itemsize > 1 and (pixels[..., 1:] == pixels[..., :1]).all()
    if (pixels.shape[2] == 1 or is_wide_gray) and pixels.dtype.kind in "iu":
        return binarize_mask(pixels[..., 0], name, invert)
    color, alpha = split_alpha(pixels)
    if alpha is None:
        return binarize_mask(compute_contrast(color), name, invert)
    mask = binarize_alpha(compute_channel_max(color), alpha, name, invert)
    return ~mask if invert else mask


def compute_contrast(color: UInt8Array) -> UInt8Array:
    """Return the distance from the background color. That of a gray image is black."""
    levels = compute_channel_max(color)
    if color.shape[2] == 1:
        return levels
    darkest = np.minimum(np.minimum(color[..., 0], color[..., 1]), color[..., 2])
    if (levels - darkest).max() < 24:
        return levels
    black_fraction, white_fraction = (subsample_image(levels) < 32).mean(), (subsample_image(darkest) > 223).mean()
    if max(black_fraction, white_fraction) > 0.1:
        return levels if black_fraction > white_fraction else ~darkest
    background = np.median(subsample_image(color), axis=(0, 1)).astype(np.uint8)
    return compute_channel_max(np.maximum(color, background) - np.minimum(color, background))


def binarize_alpha(levels: UInt8Array, alpha: UInt8Array, name: str, invert: bool) -> BinaryMask:
    opaque = binarize_mask(alpha, name)
    values = levels[opaque]
    if not values.size:
        return opaque
    dark_fraction, bright_fraction = (values < 32).mean(), (values > 200).mean()
    if min(dark_fraction, bright_fraction) > 0.01 and dark_fraction + bright_fraction > 0.9 and opaque.mean() > 0.5:
        return opaque & (levels > 127)  # A black-and-white mask with a transparent margin.
    if opaque.mean() > 0.5 and values.min() < 200 and not invert:
        raise IntonacoError(
            f"{name} is mostly opaque, so it is unclear whether to fill the transparent or the opaque part: "
            "invert it to fill the transparent part, or else save it as white on black."
        )
    return opaque


def has_discrete_labels(levels: NDArray[Any], low: int, high: int) -> bool:
    """Return whether the values between `low` and `high` are labels, and not soft edges or compression noise."""
    is_between = ((levels > low) & (levels < high)).reshape(-1)
    if high <= MAX_SMALL_LABEL or not (count := np.count_nonzero(is_between)):
        return True
    stride = count // MAX_SAMPLE_COUNT | 1
    rows, columns = np.unravel_index(np.flatnonzero(is_between[::stride]) * stride, levels.shape)

    def get_neighbors(dy: int, dx: int) -> NDArray[np.int64]:
        indices = ((rows + dy).clip(0, levels.shape[0] - 1), (columns + dx).clip(0, levels.shape[1] - 1))
        return levels[indices].astype(np.int64)

    center = get_neighbors(0, 0)
    values, value_indices = np.unique(center, return_inverse=True)
    margin = max(8, (high - low) // 32)
    if not values.size or (values.size <= 4 and low + margin < values[0] and values[-1] < high - margin):
        return True
    equal_counts = np.sum([get_neighbors(dy, dx) == center for dy in (-1, 0, 1) for dx in (-1, 0, 1)], 0) - 1
    counts, is_flat = np.bincount(value_indices), equal_counts >= 2
    densities = counts * stride / levels.size
    correlations = np.bincount(value_indices, equal_counts) / (8 * counts) - densities
    if ((values <= low + margin) & (densities > 0.005) & (correlations < 0.15 * (1 - densities))).any():
        return False  # The background is dithered: a level next to it is scattered at random.
    is_on_ramp = np.zeros_like(is_flat)
    for dy, dx in ((0, 1), (1, 0), (0, 2), (2, 0)):
        is_on_ramp |= np.sign(get_neighbors(dy, dx) - center) * np.sign(center - get_neighbors(-dy, -dx)) > 0
    scores = np.bincount(value_indices, is_flat & ~is_on_ramp) / counts
    return bool((scores > 0.5).mean() > 0.6)


def binarize_mask(levels: NDArray[Any], name: str, invert: bool = False) -> BinaryMask:
    """The background is the lowest level, or with `invert` the highest."""
    low, high = int(levels.min()), int(levels.max())
    is_discrete = has_discrete_labels(levels, low, high)
    is_near_white = any(0.875 * white < high <= white for white in (255, 65535))
    if high == low or (high > MAX_SMALL_LABEL and high - low < high // 4 and (is_near_white or not is_discrete)):
        return np.full(levels.shape, (high > 127 or high == 1) != invert)
    if is_discrete:
        if low < 0 and np.count_nonzero(levels == 0) > np.count_nonzero(levels == low):
            low = 0
        return np.not_equal(levels, high if invert else low)
    if levels.dtype != np.uint8:
        levels, low, high = (
            np.rint((levels - np.float32(low)) * np.float32(255 / (high - low))).astype(np.uint8),
            0,
            255,
        )
    sample = (subsample_image(levels) - np.float32(low)) / (high - low)
    midtones = (sample > 0.15) & (sample < 0.85)
    if midtones.mean() > 0.3 and ndimage.binary_erosion(midtones, np.ones((3, 3))).mean() > 0.15:
        raise IntonacoError(f"{name} is mostly midtones, like a photograph: save the mask as white on black.")
    return threshold_soft_mask(high - levels if invert else levels - low, high - low)


def threshold_soft_mask(contrast: UInt8Array, peak: int) -> BinaryMask:
    """Threshold each painted area at half of its own level, so that a dim color counts like a bright one."""
    mask = contrast > peak // 2
    is_painted = contrast > peak // 5
    slices = find_mask_box(is_painted).slices
    contrast, components = contrast[slices], ndimage.label(is_painted[slices], np.ones((3, 3)))[0]
    for index, box in enumerate(ndimage.find_objects(components), 1):
        levels = contrast[box] * (components[box] == index)
        ridge_levels = levels[(levels > 0) & (ndimage.maximum_filter(levels, 3) - levels <= 1)]
        if len(ridge_levels) > MIN_RIDGE_PIXEL_COUNT:  # The dimmest color of the area, and not a speck of noise.
            level = np.partition(ridge_levels, MIN_RIDGE_PIXEL_COUNT)[MIN_RIDGE_PIXEL_COUNT]
            mask[slices][box] |= levels > level // 2
        elif (level := levels.max()) > peak // 3:
            mask[slices][box] |= levels > level // 2
    return mask


def parse_sketch(pixels: NDArray[Any], name: str = "The sketch") -> BinaryMask:
    """Return true on the pixels that differ from the background color, or from transparency."""
    if pixels.dtype == np.uint8 and pixels.max() == 1:
        pixels = pixels * 255
    color, alpha = split_alpha(pixels)
    if alpha is not None and (alpha > 127).mean() < 0.35:
        contrast = alpha
    else:
        background = np.median(subsample_image(color), axis=(0, 1)).astype(np.uint8)
        contrast = compute_channel_max(np.maximum(color, background) - np.minimum(color, background))
        contrast = contrast if alpha is None else contrast * (alpha > 127)
    if (subsample_image(contrast) > max(24, 0.15 * int(contrast.max()))).mean() > 0.45:
        raise IntonacoError(f"{name} is not a line drawing: it must be dark strokes on white or on transparency.")
    strokes: BinaryMask = contrast > max(24, 0.45 * int(contrast.max()))
    return strokes


def parse_color_hints(pixels: NDArray[Any], name: str = "The color image") -> UInt8Array:
    """Return RGB and a fourth channel that is 1 on the strokes, which may be translucent or anti-aliased."""
    color, alpha = split_alpha(pixels)
    if alpha is None:
        raise IntonacoError(f"{name} has no transparent background: save only the color strokes, as a PNG with alpha.")
    # Strokes of different opacity all count; a soft edge counts where it exceeds half of the nearby opacity.
    strokes = alpha > np.maximum(ndimage.maximum_filter(alpha, 9) // 2, 24)
    return np.dstack([np.broadcast_to(color, (*alpha.shape, 3)), strokes])


def merge_masks(*masks: BinaryMask | None) -> BinaryMask | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def check_size(array: NDArray[Any], image_size: tuple[int, int], name: str) -> None:
    if array.shape[:2] != image_size:
        hint = "; it may be rotated" if array.shape[:2] == image_size[::-1] else ""
        raise IntonacoError(
            f"{name} is {array.shape[1]} x {array.shape[0]} px but the image is "
            f"{image_size[1]} x {image_size[0]}{hint}."
        )


def thin_strokes(strokes: BinaryMask) -> BinaryMask:
    """Reduce wide strokes to the ridge of their distance transform, which is at most 3 px wide."""
    thinned = np.zeros_like(strokes)
    if strokes.any():
        slices = find_mask_box(strokes).expand_bounds(1, strokes.shape).slices
        depth = ndimage.distance_transform_edt(strokes[slices])
        thinned[slices] = strokes[slices] & (depth > ndimage.maximum_filter(depth, 5) - 1.5)
    return thinned


def skeletonize_strokes(strokes: BinaryMask) -> BinaryMask:
    """Reduce strokes to one-pixel lines (Zhang and Suen 1984, with the neighbor count of Lu and Wang 1986)."""
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    is_removable = (bits.sum(1) >= 3) & (bits.sum(1) <= 6) & ((bits < np.roll(bits, 1, 1)).sum(1) == 1)
    up, right, down, left = bits[:, ::2].T
    tables = [is_removable & (right * down * (up | left) == 0), is_removable & (up * left * (right | down) == 0)]
    strokes, previous_count = strokes.copy(), -1
    while previous_count != (previous_count := int(strokes.sum())):
        for table in tables:
            strokes &= ~table[ndimage.correlate(strokes.view(np.uint8), NEIGHBOR_BITS, mode="constant")]
    return strokes


def fill_enclosed_area(outline: BinaryMask) -> BinaryMask:
    """Return the pixels that have `outline` to their left, to their right and above. An arch needs no sill."""
    enclosed: BinaryMask = np.maximum.accumulate(outline, 1) & np.maximum.accumulate(outline[:, ::-1], 1)[:, ::-1]
    return enclosed & np.maximum.accumulate(outline, 0)
