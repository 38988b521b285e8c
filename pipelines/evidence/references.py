"""Fills from reference images: photographs and copies are transferred, and line drawings become the sketch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..engine.image_buffer import BinaryMask, ImageBuffer
from ..engine.regions import Region, plan_regions
from ..image_ops import Box
from .arrays import Matrix, normalize_contrast, to_gray
from .color_matching import blend_border, colorize_from_similar_areas, is_monochrome, match_colors
from .drawings import extract_ink, search_drawing_position, to_edge_map
from .flow import CONTRAST_SIGMA
from .registration import (
    MIN_COPY_SIMILARITY,
    MIN_OVERLAP_PIXELS,
    Alignment,
    GrayConverter,
    MaskedImage,
    RegistrationError,
    align_window,
    register_images,
    verify_homography,
)
from .texture import add_fine_texture
from .transfer import Transfer, TransferTarget, compute_proximity, measure_error

ReferenceKind = Literal["color", "monochrome", "drawing"]
REFERENCE_TILE_SIZE, OVERVIEW_SIZE, MAX_WINDOW_ATTEMPTS = 512, 1024, 4
MIN_LOCAL_SIMILARITY, GOOD_LOCAL_SIMILARITY = 0.2, 0.6  # Below the second, the window is registered by itself too.
MIN_CONTEXT_ENERGY = 0.15  # Of normalized contrast. Plainer surroundings can neither confirm nor refute an alignment.


@dataclass(frozen=True)
class Reference:
    name: str
    buffer: ImageBuffer
    excluded_mask: BinaryMask | None = None  # In the reference's own pixels.
    point_pairs: ArrayLike | None = None  # Rows of [x, y, reference x, reference y].


@dataclass(frozen=True)
class RegisteredReference:
    name: str
    kind: ReferenceKind
    source: MaskedImage
    homography: Matrix
    convert_gray: GrayConverter = to_gray  # Of the image, to the channel that resembles the reference.


def classify_reference(source: MaskedImage) -> ReferenceKind:
    image, valid = source.read_window(scale=min(1, OVERVIEW_SIZE / max(source.buffer.size)))
    if not valid.any() or not is_monochrome(image, valid):
        return "color"
    gray, ink = to_gray(image), extract_ink(image)
    darkest_paper, brightest_paper = np.quantile((gray + ink)[valid], [0.02, 0.98])
    is_plain_paper = darkest_paper > max(0.6, brightest_paper - 0.2) and (ink[valid] < 0.06).mean() > 0.55
    return "drawing" if is_plain_paper and (ink[valid] > 0.25).mean() > 0.003 else "monochrome"


def convert_transparent_drawing(alpha: NDArray[Any]) -> ImageBuffer | None:
    """Return black strokes on white if `alpha` is opaque only on thin strokes, and otherwise None."""
    is_opaque = alpha > alpha.max() / 2
    is_thin = cv2.erode(is_opaque.view(np.uint8), np.ones((15, 15), np.uint8)).sum() < 0.3 * is_opaque.sum()
    return ImageBuffer(~is_opaque[..., None] * np.uint8(255)) if is_thin else None


def plan_reference_regions(mask: BinaryMask, valid_mask: BinaryMask) -> list[Region]:
    return plan_regions(mask, ~valid_mask, REFERENCE_TILE_SIZE)


def register_reference(image: MaskedImage, reference: Reference, windows: Sequence[Box] = ()) -> RegisteredReference:
    """If the whole image does not match, try `windows`, since a reference may show only a detail of a large wall."""
    source = MaskedImage(reference.buffer, None if reference.excluded_mask is None else ~reference.excluded_mask)
    kind, errors = classify_reference(source), []
    attempts: list[Callable[[MaskedImage], Matrix]] = [
        partial(register_images, reference=source, point_pairs=reference.point_pairs)
    ]
    if reference.point_pairs is None:
        if kind == "drawing":  # Its keypoints seldom match those of a painting.
            attempts.append(
                lambda x: verify_homography(x, source, search_drawing_position(x, source), MIN_COPY_SIMILARITY)
            )
        boxes = [box for box in windows[:MAX_WINDOW_ATTEMPTS] if max(box.size) < max(image.buffer.size) / 2]
        attempts += [partial(register_images, reference=source, box=box) for box in boxes]
    for register, convert_gray in product(attempts, (to_edge_map, to_gray) if kind == "drawing" else (to_gray,)):
        try:
            homography = register(replace(image, convert_gray=convert_gray))
            return RegisteredReference(reference.name, kind, source, homography, convert_gray)
        except RegistrationError as error:
            errors.append(error)
    hint = " If it shows the same surface, give point pairs." if reference.point_pairs is None else ""
    raise RegistrationError(f"The reference {reference.name} cannot be registered: {errors[0]}.{hint}")


def align_region(image: MaskedImage, reference: RegisteredReference, box: Box, mask: BinaryMask) -> Alignment | None:
    """Return None unless the reference covers part of `mask`, and agrees with its surroundings."""
    image, weight = replace(image, convert_gray=reference.convert_gray), compute_proximity(mask, max(box.size) / 8)
    alignment = align_window(image, reference.source, reference.homography, box, weight=weight)
    if alignment is None or not (alignment.coverage & mask).any():
        return None
    if alignment.similarity < GOOD_LOCAL_SIMILARITY and box != image.bounds:  # The surface may not be one plane.
        with suppress(RegistrationError):
            homography = register_images(image, reference.source, box=box)
            local = align_window(image, reference.source, homography, box, weight=weight)
            alignment = local if local and local.similarity > alignment.similarity else alignment
    if alignment.similarity >= MIN_LOCAL_SIMILARITY:
        return alignment
    pixels, valid = image.read_window(box)
    energy = np.average(normalize_contrast(to_gray(pixels), valid, CONTRAST_SIGMA) ** 2, weights=weight * valid + 1e-9)
    return alignment if energy < MIN_CONTEXT_ENERGY else None


def trace_drawing(image: MaskedImage, drawing: RegisteredReference, mask: BinaryMask) -> BinaryMask:
    """Return the drawing's strokes inside `mask`, in the frame of the image."""
    assert image.valid_mask is not None
    strokes = np.zeros_like(mask)
    for region in plan_reference_regions(mask, image.valid_mask):
        if alignment := align_region(image, drawing, region.window, target_mask := region.select_target(mask)):
            ink = extract_ink(alignment.pixels)
            is_stroke = ink > max(0.08, 0.5 * np.quantile(ink[alignment.coverage], 0.99))
            strokes[region.window.slices] |= is_stroke & alignment.coverage & target_mask
    return strokes


def transfer_references(
    target: TransferTarget, references: Sequence[RegisteredReference], has_generated_fill: bool
) -> Iterator[Transfer]:
    """Fill each region from the reference that matches it best, and what that does not cover from the next.

    `has_generated_fill` states that the masked pixels hold the model's fill, from which colorization may take chroma.
    """

    def rank_alignment(item: tuple[RegisteredReference, Alignment]) -> float:
        reference, alignment = item
        return -alignment.similarity - 0.1 * (reference.kind == "color") + 0.05 * np.log2(max(1, alignment.pixel_size))

    for region in plan_reference_regions(target.remaining_mask, target.valid_mask) if references else ():
        box, mask = region.window, region.select_target(target.remaining_mask)
        aligned = [(x, alignment) for x in references if (alignment := align_region(target.image, x, box, mask))]
        for reference, alignment in sorted(aligned, key=rank_alignment):
            pixels, valid = target.image.read_window(box)
            write_mask, valid = (
                mask & target.remaining_mask[box.slices] & alignment.coverage,
                valid & alignment.coverage,
            )
            if not write_mask.any() or valid.sum() < MIN_OVERLAP_PIXELS:
                continue
            matched = match_colors(alignment.pixels, pixels, valid, alignment.pixel_size)
            error = measure_error(matched, pixels, valid * compute_proximity(write_mask, 16))
            textured = add_fine_texture(matched, pixels, valid, write_mask, alignment.pixel_size)
            if reference.kind == "monochrome":
                generated = MaskedImage(target.image.buffer).read_window(box)[0] if has_generated_fill else None
                textured += colorize_from_similar_areas(matched, pixels, valid, generated, mask) - matched
            target.write_pixels(box, blend_border(textured, pixels, valid), write_mask)
            yield Transfer(box, write_mask, alignment.similarity, error, reference.name)
