"""The result of detection: a confidence for each damaged pixel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .engine.image_buffer import BinaryMask

CONFIDENT_LEVEL = 128  # Of 255.
MIN_REGION_PIXEL_COUNT = 12  # A smaller region is neither scored nor listed.
EIGHT_CONNECTED = np.ones((3, 3), bool)


class DetectedRegion(NamedTuple):
    box: tuple[int, int, int, int]  # Left, top, right, bottom.
    pixel_count: int
    confidence: float
    is_confident: bool


@dataclass(frozen=True)
class DamageMap:
    confidence: NDArray[np.uint8]  # 0 where nothing is detected, and otherwise 255 times the confidence.

    @property
    def mask(self) -> BinaryMask:
        return self.confidence > 0

    @property
    def confident_mask(self) -> BinaryMask:
        """The pixels that may be filled without review."""
        return self.confidence >= CONFIDENT_LEVEL

    @property
    def review_mask(self) -> BinaryMask:
        return self.mask & ~self.confident_mask

    def label_regions(self) -> tuple[NDArray[np.int32], list[DetectedRegion]]:
        """Return the components of the confident and of the review mask, largest first. Label n is region n - 1."""
        labels, count = ndimage.label(self.confident_mask, EIGHT_CONNECTED)
        review_labels = ndimage.label(review_mask := self.review_mask, EIGHT_CONNECTED)[0]
        labels[review_mask] = review_labels[review_mask] + count
        regions = []
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            levels = self.confidence[rows, columns][labels[rows, columns] == label]
            box = (columns.start, rows.start, columns.stop, rows.stop)
            regions.append(DetectedRegion(box, len(levels), round(float(levels.mean()) / 255, 3), label <= count))
        order = np.argsort([-region.pixel_count for region in regions], stable=True)
        return np.r_[0, order.argsort() + 1].astype(np.int32)[labels], [regions[index] for index in order]

    def list_review_regions(self) -> list[DetectedRegion]:
        """Return the uncertain regions, largest first, without specks and the slivers around confident regions."""
        regions = self.label_regions()[1]
        return [
            region for region in regions if not region.is_confident and region.pixel_count >= MIN_REGION_PIXEL_COUNT
        ]
