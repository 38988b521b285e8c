"""The shape, type and source of one region of damage."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import remove_small_holes, skeletonize

from ..pipelines.damage_map import CONFIDENT_LEVEL
from ..pipelines.engine.image_buffer import BinaryMask
from .scale import Scale

MAX_PINHOLE_PIXEL_COUNT = 100
MAX_CRACK_WIDTH_RATIO = 1.7  # Of its largest width to its mean width.
MIN_CRACK_ELONGATION = 7  # The diagonal of the bounding box over the diameter of the largest inscribed disk.
MIN_LACUNA_WIDTH = {"mm": 20, "px": 24}  # The diameter of the largest inscribed disk.
# Kulpa's factor: a chain of axial and diagonal steps overestimates the length of a curve by 5.5% on average.
CHAIN_LENGTH_FACTOR = 0.948
Source = Literal["detected", "corrected", "drawn", "not recorded"]
Change = Literal["new", "grown", "unchanged", "not covered"]


@dataclass
class Region:
    """Sizes are in the survey's unit. Positions are in pixels from the top left corner of the image."""

    number: int
    type: str
    source: Source
    confidence: float | None  # The mean over the pixels that detection found.
    pixel_count: int
    area: float
    length: float | None  # Of a crack, with its branches.
    width: float | None
    centroid: tuple[float, float]
    box: tuple[int, int, int, int]  # Left, top, right, bottom.
    change: Change | None = None
    new_area: float | None = None

    @property
    def needs_review(self) -> bool:
        return self.source == "detected" and 255 * (self.confidence or 0) < CONFIDENT_LEVEL - 1

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.box[1], self.box[3]), slice(self.box[0], self.box[2])


def classify_shape(mask: BinaryMask, scale: Scale) -> str:
    """Return crack, flake or lacuna. `mask` is cropped to its bounding box."""
    # Pinholes are closed, or a lacy patch of flaking would count as a network of cracks.
    closed = cv2.morphologyEx(np.pad(mask, 4).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    closed = remove_small_holes(closed > 0, max_size=MAX_PINHOLE_PIXEL_COUNT).view(np.uint8)
    distances = cv2.distanceTransform(closed, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    max_width, mean_width = 2 * float(distances.max()), 4 * float(distances[closed > 0].mean())
    is_wide = max_width * scale.pixel_area**0.5 >= MIN_LACUNA_WIDTH[scale.unit]
    is_linear = max_width <= min(np.hypot(*mask.shape) / MIN_CRACK_ELONGATION, MAX_CRACK_WIDTH_RATIO * mean_width)
    if is_linear and not (is_wide and max_width >= MIN_LACUNA_WIDTH["px"]):
        return "crack"
    return "lacuna" if is_wide else "flake"


def measure_crack_length(mask: BinaryMask, scale: Scale) -> float:
    """Return the length of the skeleton, extended to the ends of `mask`."""
    skeleton = np.pad(skeletonize(mask), 1)
    top_left, top_right = skeleton[:-1, :-1], skeleton[:-1, 1:]
    bottom_left, bottom_right = skeleton[1:, :-1], skeleton[1:, 1:]
    steps = {
        (1, 0): top_left & top_right,
        (0, 1): top_left & bottom_left,
        (1, 1): top_left & bottom_right & ~top_right & ~bottom_left,
        (1, -1): bottom_left & top_right & ~top_left & ~bottom_right,
    }
    length = sum(scale.measure_length(*step) * np.count_nonzero(starts) for step, starts in steps.items())
    mean_width = np.count_nonzero(mask) / np.count_nonzero(skeleton) * scale.pixel_area**0.5
    return float(CHAIN_LENGTH_FACTOR * length + mean_width)


def classify_source(mask: BinaryMask, confidence: NDArray[np.uint8], is_whole_detection: bool) -> Source:
    """`is_whole_detection` says that no detected pixel next to `mask` was removed."""
    levels = confidence[mask]
    return "detected" if levels.all() and is_whole_detection else "corrected" if levels.any() else "drawn"
