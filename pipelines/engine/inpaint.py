"""The engine: reads each region's window, fills it from coarse to fine, and writes back only masked pixels."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import IntonacoError
from ..image_ops import (
    Box,
    compute_bounding_box,
    find_mask_box,
    interpolate_masked,
    pad_to_size,
    resize_image,
    round_up,
)
from ..masks import thin_strokes
from ..progress import ProgressTracker
from .image_buffer import BinaryMask, ImageBuffer, to_tensor
from .protocols import Conditioning, Fill, InpaintMethod, StyleReference
from .regions import Region, plan_regions

MAX_WINDOW_PIXELS_ON_GPU = 2048**2  # A larger window stays in main memory, and only its tiles are transferred.
UNCERTAINTY_GAIN = 4  # White in the map is an expected error of a quarter of the full range.


@dataclass(frozen=True)
class InpaintInputs:
    """Full-size annotations of one image."""

    mask: BinaryMask
    sketch: BinaryMask | None = None
    excluded_mask: BinaryMask | None = None  # No method sees these pixels. Those inside `mask` are still filled.
    color_hints: NDArray[np.uint8] | None = None  # RGB and a fourth channel that is 1 on strokes.
    style: StyleReference | None = None
    style_mask: BinaryMask | None = None


@dataclass(frozen=True)
class InpaintBuffers:
    image: ImageBuffer
    structure: ImageBuffer | None = None
    uncertainty: ImageBuffer | None = None


def inpaint_regions(
    buffers: InpaintBuffers,
    inputs: InpaintInputs,
    method: InpaintMethod,
    generator: torch.Generator,
    progress: ProgressTracker,
) -> None:
    """Fill `inputs.mask` in place. No other pixel is written, and no masked or excluded pixel reaches `method`."""
    if inputs.mask.all():
        raise IntonacoError("The mask covers the whole image, which leaves no pixels to restore it from.")
    hidden_mask = np.zeros(inputs.mask.shape, bool)  # The untouched pages of a large scan's mask are never allocated.
    for mask in (inputs.mask, inputs.excluded_mask):
        if mask is not None:
            slices = find_mask_box(mask).slices
            hidden_mask[slices] |= mask[slices]
    if hidden_mask.all() and inputs.mask.any():
        raise IntonacoError("Every pixel outside the mask is protected, transparent or generated, so none is context.")
    regions = plan_regions(inputs.mask, hidden_mask, method.tile_size, method.border_width)
    for region in progress.iterate_items(regions, [prod(region.window.size) for region in regions]):
        window = read_conditioning(buffers.image, inputs, hidden_mask, region, method.device)
        write_fill(buffers, region, window, fill_window(window, region.downscale_factor, method, generator, progress))
        hidden_mask[region.window.slices] &= ~region.select_target(inputs.mask)


def read_conditioning(
    buffer: ImageBuffer, inputs: InpaintInputs, hidden_mask: BinaryMask, region: Region, device: torch.device
) -> Conditioning:
    slices, multiple = region.window.slices, 4 * region.downscale_factor
    size = [max(4 * multiple, round_up(length, multiple)) for length in region.window.size]
    device = device if prod(size) <= MAX_WINDOW_PIXELS_ON_GPU else torch.device("cpu")

    def convert_array(array: NDArray[np.bool_ | np.uint8]) -> Tensor:
        return pad_to_size(to_tensor(array), size, "constant").to(device)

    mask = to_tensor(hidden_mask[slices])
    image = buffer.read_window(region.window).masked_fill_(mask.bool(), 0)
    image, mask = (pad_to_size(tensor, size).to(device) for tensor in (image, mask))
    sketch, hints = mask.new_zeros(1).expand_as(mask), None
    if inputs.sketch is not None:
        sketch = convert_array(thin_strokes(inputs.sketch[slices]))
    if inputs.color_hints is not None:
        colors, coverage = convert_array(inputs.color_hints[slices]).split([3, 1], 1)
        hints = (
            torch.cat([colors / 127.5 - 1, torch.ones_like(mask)], 1) * coverage * convert_array(inputs.mask[slices])
        )
    target_mask = convert_array(region.select_target(inputs.mask))
    source_mask = convert_array(~(inputs.mask[slices] | hidden_mask[slices]))
    style_mask = None if inputs.style_mask is None else convert_array(inputs.style_mask[slices])
    return Conditioning(image, mask, target_mask, source_mask, sketch, hints, inputs.style, style_mask)


def fill_window(
    window: Conditioning, factor: int, method: InpaintMethod, generator: torch.Generator, progress: ProgressTracker
) -> Fill:
    """Return the full-size image, with the structure and uncertainty of the coarsest scale."""
    for stage in method.stages:
        window = stage.prepare_window(window)
    if progress.is_interrupted or not window.target_mask.any():
        return Fill(interpolate_masked(window.image, window.mask))
    levels, level = [window], window
    while level.downscale_factor < factor:
        level = level.downsample_tensors()
        if level.downscale_factor in (factor, levels[-1].downscale_factor * method.max_upscale_factor):
            levels.append(level)
    fill = None
    for _ in progress.iterate_items(range(len(levels)), [level.mask.numel() for level in reversed(levels)]):
        level = levels.pop()
        if fill is None:
            fill = method.inpainter.inpaint_batch(level, generator, progress)
            continue
        coarse_image = resize_image(fill.image, level.image.shape[2:])
        level = replace(level, coarse_image=coarse_image, coarse_factor=level.image.shape[2] // fill.image.shape[2])
        fill = replace(fill, image=method.inpainter.inpaint_batch(level, generator, progress).image)
    assert fill is not None
    for stage in reversed(method.stages):
        fill = replace(fill, image=stage.finish_window(window, fill.image, factor, generator))
    return fill


def write_fill(buffers: InpaintBuffers, region: Region, window: Conditioning, fill: Fill) -> None:
    # The margin gives color correction visible pixels to interpolate from. Padding is cropped away.
    margin = 8 * region.downscale_factor
    box = compute_bounding_box(window.target_mask).expand_bounds(margin, region.window.size, 2)
    destination = box.shift_bounds(region.window.top, region.window.left)
    outputs = [
        (buffers.image, fill.image),
        (buffers.structure, fill.image if fill.structure is None else fill.structure),
        (buffers.uncertainty, None if fill.uncertainty is None else UNCERTAINTY_GAIN * fill.uncertainty - 1),
    ]
    for buffer, tensor in outputs:
        if buffer is not None and tensor is not None:
            image = box.crop_tensor(resize_image(tensor, window.image.shape[2:]))
            buffer.write_window(destination, image, box.crop_tensor(window.target_mask), box.crop_tensor(window.mask))


def read_whole_image(buffer: ImageBuffer) -> Tensor:
    return buffer.read_window(Box(0, 0, *buffer.size))
