"""The connected components of a mask. They are labeled on cells, so no full-size array is allocated."""

import numpy as np
from scipy import ndimage

from ..image_ops import Box
from .image_buffer import BinaryMask
from .regions import CELL_SIZE, compute_cell_coverage, label_components


class MaskComponents:
    def __init__(self, mask: BinaryMask, merge_distance: int = 0) -> None:
        """Components are merged if they are in adjacent cells, or within about `merge_distance` pixels."""
        self.mask, self.coverage = mask, compute_cell_coverage(mask)
        self.labels, self.boxes = label_components(
            ndimage.maximum_filter(self.coverage > 0, merge_distance // CELL_SIZE | 1)
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def sum_cells(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values`, which has one for each cell, over each component."""
        return np.bincount(self.labels.ravel(), values.ravel(), len(self) + 1)[1:]

    def extract_component(self, index: int, margin: int = 0) -> tuple[Box, BinaryMask]:
        """Return a box of whole cells with at least `margin` pixels around the component, and its pixels in it."""
        cells = Box(*self.boxes[index].tolist()).expand_bounds(-(-margin // CELL_SIZE), self.labels.shape)
        box = cells.scale_bounds(CELL_SIZE).expand_bounds(0, self.mask.shape)
        is_member = (self.labels[cells.slices] == index + 1).repeat(CELL_SIZE, 0).repeat(CELL_SIZE, 1)
        return box, self.mask[box.slices] & is_member[: box.size[0], : box.size[1]]
