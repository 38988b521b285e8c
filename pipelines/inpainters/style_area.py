"""Decides from the sketch which part of the mask a style covers."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..engine.image_buffer import BinaryMask, ImageBuffer
from ..engine.inpaint import InpaintInputs
from ..image_ops import find_mask_box
from ..masks import fill_enclosed_area, thin_strokes
from ..materials.shapes import close_stroke_gaps

MIN_GAP_RADIUS = 3  # Gaps in an outline up to twice this many pixels are closed.


def is_sky(colors: Tensor) -> bool:
    """Return whether most of a (3, n) run of sRGB pixels in [0, 1] are bright, uniform and not warmer than gray."""
    red, _, blue = colors
    is_uniform = colors.diff(dim=1, prepend=colors[:, :1]).abs().amax(0) < 0.015
    return bool(((blue > 0.55) & (blue > red - 0.02) & is_uniform).float().mean() > 0.6)


def find_outlined_area(
    mask: BinaryMask, strokes: BinaryMask, gap_radius: int, read_colors: Callable[[BinaryMask], Tensor]
) -> BinaryMask:
    """Return the shapes that `strokes` enclose inside `mask`, without inner windows or the opening under an arch.

    If they enclose none, return `mask` without any sky above a roof line.
    """
    if not (strokes & mask).any():
        return mask
    barriers = ndimage.maximum_filter(strokes, 2 * gap_radius + 1)
    labels, count = ndimage.label(mask & ~barriers)
    closed_lengths, open_lengths = (
        np.bincount(labels[ndimage.maximum_filter(neighbor, 3)], minlength=count + 1) for neighbor in (barriers, ~mask)
    )
    areas = np.bincount(labels.ravel(), minlength=count + 1)
    is_large = areas > 16 * gap_radius**2
    is_large[0] = False
    is_selected = (closed_lengths > 2 * open_lengths) & is_large
    for label, slices in enumerate(ndimage.find_objects(labels), 1):
        if is_selected[label]:
            enclosed = np.bincount(labels[slices][fill_enclosed_area(labels[slices] == label)], minlength=count + 1)
            is_inner = (enclosed > 0.8 * areas) & ((areas < areas[label]) | (open_lengths > 0.2 * closed_lengths))
            is_inner[label] = False
            is_selected &= ~is_inner
    if not is_selected.any():
        top_row_counts = np.bincount(labels[mask.any(1).argmax()], minlength=count + 1)[1:]
        top_label = top_row_counts.argmax() + 1 if top_row_counts.any() else 0
        is_selected = is_large & (np.arange(count + 1) != top_label)
        border_colors = read_colors(ndimage.maximum_filter(labels == top_label, 3) & ~mask)
        if not (top_label and is_selected.any() and border_colors.numel() and is_sky(border_colors)):
            return mask
    area: BinaryMask = mask & ndimage.maximum_filter(is_selected[labels], 2 * gap_radius + 3)
    return area


def compute_style_mask(buffer: ImageBuffer, inputs: InpaintInputs) -> BinaryMask:
    if inputs.sketch is None or not inputs.mask.any():
        return inputs.mask
    box = find_mask_box(inputs.mask).expand_bounds(1, buffer.size)

    def read_colors(selection: BinaryMask) -> Tensor:
        if inputs.excluded_mask is not None:
            selection = selection & ~inputs.excluded_mask[box.slices]
        pixels = buffer.get_colors(buffer.pixels[box.slices][selection][None])
        return buffer.to_srgb(pixels)[0, :, 0] if pixels.size else torch.zeros(3, 0)

    area, strokes = np.zeros_like(inputs.mask), thin_strokes(inputs.sketch[box.slices])
    gap_radius = max(MIN_GAP_RADIUS, min(box.size) // 100)
    strokes = close_stroke_gaps(strokes, inputs.mask[box.slices])
    area[box.slices] = find_outlined_area(inputs.mask[box.slices], strokes, gap_radius, read_colors)
    return area
