"""Estimates the requested corrections on a reduced image, and applies their composition at full size and depth."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..engine.image_buffer import BinaryMask, ImageBuffer
from ..errors import IntonacoError
from ..evidence.arrays import FloatImage, resize_array
from ..evidence.references import Reference, register_reference
from ..evidence.registration import MaskedImage, align_window
from .colors import estimate_decorrelation_stretch, estimate_from_area, estimate_from_reference
from .lighting import estimate_illumination, estimate_veil
from .transforms import TransformGrid, apply_transform, compose_transforms, create_transform, write_transformed

ESTIMATION_SIZE, MIN_ESTIMATION_PIXELS = 384, 64
Estimator = Callable[[FloatImage, BinaryMask], TransformGrid]


def create_reference_estimator(image: MaskedImage, reference: Reference, scale: float) -> Estimator:
    registered = register_reference(image, reference)
    if registered.kind != "color":
        raise IntonacoError(f"The reference {reference.name} is monochrome, so it cannot restore color.")
    if (alignment := align_window(image, registered.source, registered.homography, scale=scale)) is None:
        raise IntonacoError(f"The reference {reference.name} covers too little of the image to restore its color.")
    return lambda pixels, valid: estimate_from_reference(pixels, alignment.pixels, valid & alignment.coverage)


def enhance_buffer(
    buffer: ImageBuffer,
    *,
    illumination: bool = False,
    veil: str | None = None,
    reference: Reference | None = None,
    color_area: BinaryMask | None = None,
    false_color: bool = False,
    amount: float = 1.0,
    protected_mask: BinaryMask | None = None,
) -> None:
    """Correct `buffer` in place. `veil` is soot or dust. Pixels of `protected_mask` neither change nor are read."""
    if buffer.color_count == 1 and (false_color or reference or color_area is not None):
        raise IntonacoError("A grayscale image has no color to restore or to stretch.")
    image = MaskedImage(buffer, None if protected_mask is None else ~protected_mask)
    scale = min(1, ESTIMATION_SIZE / max(buffer.size))
    pixels, valid = image.read_window(scale=scale)
    if valid.sum() < MIN_ESTIMATION_PIXELS:
        raise IntonacoError("The image has too few unprotected pixels to estimate a correction from.")
    estimators: list[Estimator] = [estimate_illumination] if illumination else []
    if veil:
        estimators.append(partial(estimate_veil, kind=veil))
    if reference:
        estimators.append(create_reference_estimator(image, reference, scale))
    if color_area is not None:
        area = valid & (resize_array(color_area * np.uint8(255), valid.shape) > 127)
        if min(area.sum(), (valid & ~area).sum()) < MIN_ESTIMATION_PIXELS:
            raise IntonacoError("The color area must be white on a well-kept part of the image, and black on the rest.")
        estimators.append(partial(estimate_from_area, area=area))
    transform = identity = create_transform(np.eye(3))
    for estimate in estimators + [estimate_decorrelation_stretch] * false_color:
        transform = compose_transforms(estimate(apply_transform(transform, pixels).clip(0, 1), valid), transform)
    if amount > 0:
        write_transformed(buffer, identity + np.float32(amount) * (transform - identity), protected_mask)
