"""Finds what has changed since an earlier photograph of the same wall."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from skimage.morphology import remove_small_holes, remove_small_objects

from ..data.degradations import to_uint8
from ..io.images import ColorManagedImage
from ..io.masks import grow_mask
from ..pipelines.damage_map import MIN_REGION_PIXEL_COUNT
from ..pipelines.damage_regions import iterate_blocks, select_components
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..pipelines.evidence.arrays import FloatImage, Matrix, blur_array, blur_weighted, to_gray
from ..pipelines.evidence.color_matching import is_monochrome, match_colors
from ..pipelines.evidence.registration import MaskedImage, RegistrationError, align_window, register_images
from ..pipelines.image_ops import Box
from .regions import Change

MIN_DIFFERENCE, NOISE_FACTOR = 0.06, 5  # On values in [0, 1]; times the median difference of intact paint.
LIGHTING_SIGMAS, TONE_ERROR_FRACTION = (48, 16), 0.45
MIN_INTACT_PIXEL_COUNT = 400
MIN_GROWN_FRACTION, MAX_OLD_FRACTION = 0.05, 0.08


@dataclass(frozen=True)
class Comparison:
    image: MaskedImage
    earlier: MaskedImage
    homography: Matrix
    coverage: BinaryMask
    changed_mask: BinaryMask

    def classify_change(self, mask: BinaryMask, box: Box) -> tuple[Change, int]:
        """Return the change of the region that is `mask` in `box`, and the number of its new pixels."""
        if self.coverage[box.slices][mask].mean() < 0.5:
            return "not covered", 0
        changed, covered = self.changed_mask[box.slices] & mask, self.coverage[box.slices] & mask
        new_count, covered_count = int(changed.sum()), int(covered.sum())
        interior = covered & ~grow_mask(~np.pad(mask, 1), 2)[1:-1, 1:-1]  # A mask may include a margin of paint.
        old_count = np.count_nonzero(interior & ~changed)
        if new_count > covered_count / 3 and old_count < MAX_OLD_FRACTION * covered_count:
            return "new", covered_count
        is_grown = new_count >= max(MIN_REGION_PIXEL_COUNT, MIN_GROWN_FRACTION * min(covered_count, 4000))
        return ("grown", new_count) if is_grown else ("unchanged", 0)

    def create_earlier_preview(self, box: Box, max_size: int) -> Image.Image | None:
        scale = min(1, max_size / max(box.size))
        alignment = align_window(self.image, self.earlier, self.homography, box, scale, stiffness=100)
        return Image.fromarray(to_uint8(alignment.pixels * alignment.coverage[..., None])) if alignment else None


def match_lighting(earlier: FloatImage, current: FloatImage, intact_mask: BinaryMask) -> FloatImage:
    """Apply the local gain of the intact pixels that agree, which removes soft shadows."""
    for sigma in LIGHTING_SIGMAS:
        log_gain = np.log((current + 0.1) / (earlier.clip(0) + 0.1))
        error = np.abs(log_gain).max(2)
        weight = intact_mask / (1 + (error / (3 * np.median(error[intact_mask]) + 0.01)) ** 4)
        earlier = (earlier.clip(0) + 0.1) * np.exp(blur_weighted(log_gain, weight, sigma, 0.02)) - 0.1
    return earlier


def find_changes(
    earlier: FloatImage, current: FloatImage, pixel_size: float, coverage: BinaryMask, damage_mask: BinaryMask
) -> BinaryMask:
    """Both images are in the same frame. `pixel_size` is that of `earlier` before it was resampled."""
    intact_mask = coverage & ~damage_mask
    intact_mask = intact_mask if intact_mask.sum() >= MIN_INTACT_PIXEL_COUNT else coverage
    if is_monochrome(earlier, coverage):
        current = to_gray(current)[..., None].repeat(3, 2)
    current = blur_array(current, 0.6 * max(1, pixel_size))
    earlier = match_lighting(match_colors(earlier, current, coverage, pixel_size), current, intact_mask)
    difference, kernel = np.abs(current - earlier).max(2), np.ones([2 * round(max(1, pixel_size)) + 1] * 2, np.uint8)
    noise_level = max(MIN_DIFFERENCE, NOISE_FACTOR * float(np.median(difference[intact_mask])))
    # Old damage has colors that the intact paint lacks, for which the match of tones is less exact.
    contrast = np.abs(earlier - blur_weighted(earlier, intact_mask, LIGHTING_SIGMAS[0])).max(2)
    threshold = np.maximum(noise_level, TONE_ERROR_FRACTION * contrast)
    # A misregistered edge stays within the range of the colors near it, in both directions.
    excess = np.maximum.reduce(
        [
            np.maximum(first - cv2.dilate(second, kernel), cv2.erode(second, kernel) - first).max(2)
            for first, second in ((current, earlier), (earlier, current))
        ]
    )
    changed = select_components(coverage & (difference > threshold), excess > np.where(damage_mask, 1, 2) * threshold)
    changed = remove_small_objects(changed, max_size=MIN_REGION_PIXEL_COUNT - 1, connectivity=2)
    # Blur spreads a strong change, so outside the mask its outline is taken at half of its height.
    changed &= damage_mask | (difference > 0.5 * cv2.dilate(difference, kernel))
    return np.asarray(remove_small_holes(changed, max_size=4 * MIN_REGION_PIXEL_COUNT))


def compare_images(image: ColorManagedImage, earlier: ColorManagedImage, damage_mask: BinaryMask) -> Comparison:
    """Pixels are compared, since two detections of the same damage differ more than slow decay does."""
    current, reference = (
        MaskedImage(buffer, None if buffer.transparent_mask is None else ~buffer.transparent_mask)
        for buffer in (image, earlier)
    )
    try:
        homography = register_images(current, reference)
    except RegistrationError as error:
        raise IntonacoError(f"The earlier image does not show the same wall: {error}.") from error
    coverage, changed_mask = np.zeros((2, *image.size), bool)
    for block, padded, inner in iterate_blocks(image.size):
        if alignment := align_window(current, reference, homography, padded, stiffness=10):
            pixels, valid_mask = current.read_window(padded)
            covered = ~grow_mask(~(alignment.coverage & valid_mask), 2)
            if covered.sum() >= MIN_INTACT_PIXEL_COUNT:
                changed = find_changes(
                    alignment.pixels, pixels, alignment.pixel_size, covered, damage_mask[padded.slices]
                )
                coverage[block.slices], changed_mask[block.slices] = covered[inner.slices], changed[inner.slices]
    return Comparison(current, reference, homography, coverage, changed_mask)
