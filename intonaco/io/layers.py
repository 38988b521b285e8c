"""What the layered formats share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..pipelines.engine.image_buffer import BinaryMask
from .managed_image import ColorManagedImage, Layer

INPUT_LAYER_NAMES = ("mask", "sketch", "colors", "protect", "spots")  # These are inputs, and not part of the image.


def normalize_layer_name(name: str) -> str:
    return name.strip().casefold()


def iterate_layers(image: ColorManagedImage) -> Iterator[tuple[Layer, bool]]:
    """Yield each layer with only its colors and any unassociated alpha, and whether it is clipped to the bottom one.

    Translucent layers would add up their alphas. So unless one changes the alpha, they are opaque and clipped.
    """
    layers = image.layers or [Layer("Image", 0, 0, image.pixels)]
    is_clipped = image.alpha is not None and np.array_equal(image.alpha, layers[0].pixels[..., image.alpha_index])
    is_clipped = is_clipped and any(is_translucent(image, layer) for layer in layers[1:])
    for index, layer in enumerate(layers):
        pixels = image.get_straight_pixels(layer.pixels)
        yield layer._replace(pixels=pixels[..., :-1] if is_clipped and index else pixels), is_clipped and index > 0


def is_translucent(image: ColorManagedImage, layer: Layer) -> bool:
    alpha = layer.pixels[..., image.alpha_index][layer.mask]
    return bool(((alpha > 0) & (alpha < image.max_alpha)).any())


def compute_change_mask(before: NDArray[Any], after: NDArray[Any]) -> BinaryMask:
    mask = np.zeros(before.shape[:2], bool)
    for band in range(before.shape[2]):
        mask |= before[..., band] != after[..., band]
    return mask
