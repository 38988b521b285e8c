"""Validates and normalizes the call arguments that the pipelines share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .engine.image_buffer import OUTPUT_TYPES, ImageBuffer, ImageInput, to_image_buffers, to_pixel_arrays
from .engine.inpaint import InpaintInputs
from .errors import IntonacoError
from .masks import check_size, parse_color_hints, parse_mask, parse_sketch

Generators = torch.Generator | Sequence[torch.Generator] | None


class OutputSlot(NamedTuple):
    input_index: int
    buffer: ImageBuffer
    generator: torch.Generator


def is_reduced_by_pillow(image: ImageInput) -> bool:
    """Return whether a PIL image, or one in a list, has 8 of the 16 bits of its TIFF or PNG file."""
    if isinstance(image, list | tuple):
        return any(map(is_reduced_by_pillow, image))
    if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
        return False
    tiles = getattr(image, "tile", ())
    if image.format == "PNG" and not tiles:  # Loading has cleared them.
        with suppress(OSError), Image.open(getattr(image, "filename", "")) as reopened:
            tiles = reopened.tile
    return 16 in getattr(image, "tag_v2", {}).get(258, ()) or any(str(tile.args).endswith(";16B") for tile in tiles)


def prepare_outputs(
    image: ImageInput, count_per_image: int, generator: Generators, output_type: str
) -> tuple[list[ImageBuffer], list[OutputSlot]]:
    """Return the input images and the outputs. A single `ImageBuffer` is modified in place, to save memory."""
    if output_type not in OUTPUT_TYPES:
        raise IntonacoError(f"`output_type` must be pil, np or pt, got {output_type!r}.")
    if is_reduced_by_pillow(image):
        raise IntonacoError(
            "Pillow reads only 8 bits of this 16-bit `image`. Pass a uint16 array with output_type='np', "
            "or pass image.convert('RGB') to accept 8 bits."
        )
    buffers = to_image_buffers(image)
    if output_type == "pil" and any(b.pixels.dtype == np.uint16 and b.pixels.shape[2] > 1 for b in buffers):
        raise IntonacoError("A PIL image cannot hold the 16-bit color of `image`; use output_type='np' or 'pt'.")
    if (count := len(buffers) * count_per_image) < 1:
        raise IntonacoError("`image` and `num_images_per_prompt` must request at least one image.")
    generator = torch.default_generator if generator is None else generator
    generators = [generator] * count if isinstance(generator, torch.Generator) else list(generator)
    if len(generators) != count:
        raise IntonacoError(f"{len(generators)} generators were given for {count} images.")
    if isinstance(image, ImageBuffer) and count == 1:
        return buffers, [OutputSlot(0, image, generators[0])]
    indices = (index // count_per_image for index in range(count))
    return buffers, [OutputSlot(index, buffers[index].copy(), g) for index, g in zip(indices, generators, strict=True)]


def prepare_masks(
    images: ImageInput, buffers: Sequence[ImageBuffer], name: str, parse: Callable[..., NDArray[Any]] = parse_mask
) -> list[Any]:
    """Return one parsed array, or None, for each buffer. Boolean masks and sketches are used as they are."""
    if images is None:
        return [None] * len(buffers)
    arrays = [
        array[..., 0] if array.dtype == bool and parse is not parse_color_hints else parse(array, f"`{name}`")
        for array in to_pixel_arrays(images, name)
    ]
    if len(arrays) not in (1, len(buffers)):
        raise IntonacoError(f"`{name}` has {len(arrays)} images, but `image` has {len(buffers)}.")
    arrays *= len(buffers) // len(arrays)
    for array, buffer in zip(arrays, buffers, strict=True):
        check_size(array, buffer.size, f"`{name}`")
    return arrays


def prepare_inputs(
    buffers: Sequence[ImageBuffer], mask: ImageInput, sketch: ImageInput, protect: ImageInput, colors: ImageInput
) -> list[InpaintInputs]:
    if mask is None:
        raise IntonacoError("`mask_image` is required: white on the pixels to fill.")
    columns = (
        prepare_masks(mask, buffers, "mask_image"),
        prepare_masks(sketch, buffers, "sketch_image", parse_sketch),
        prepare_masks(protect, buffers, "protect_image"),
        prepare_masks(colors, buffers, "color_image", parse_color_hints),
    )
    return [InpaintInputs(*row) for row in zip(*columns, strict=True)]


def check_step_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise IntonacoError(f"`num_inference_steps` must be at least 1, got {count}.")


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise IntonacoError(f"`{name}` must be in [{low}, {high}], got {value}.")
