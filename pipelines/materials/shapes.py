"""Divides a mask into the shapes that a loose sketch encloses."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..engine.image_buffer import BinaryMask
from ..masks import skeletonize_strokes

MIN_BRIDGE_LENGTH, BRIDGE_FRACTION = 10, 0.25  # The longest gap ahead of a stroke: in pixels, and of the mask's size.
MAX_OPENING_FRACTION = 0.35  # The ends of one stroke are joined if their distance is below this part of its length.
DIRECTION_RADIUS, MIN_DIRECTION_COSINE, MAX_ENDPOINT_COUNT = 10, 0.85, 200
MIN_SHAPE_AREA, MAX_PANE_AREA_RATIO = 6, 3
SQUARE_STRUCTURE = np.ones((3, 3), np.uint8)


def close_stroke_gaps(strokes: BinaryMask, mask: BinaryMask) -> BinaryMask:
    """Extend each free end to a stroke or to the border of `mask` shortly ahead, or else to its stroke's other end."""
    skeleton, closed = skeletonize_strokes(ndimage.maximum_filter(strokes, 3)), strokes.copy()
    is_endpoint = skeleton & (ndimage.correlate(skeleton.view(np.uint8), SQUARE_STRUCTURE, mode="constant") == 2)
    endpoints = np.argwhere(is_endpoint & mask)
    if not 0 < len(endpoints) <= MAX_ENDPOINT_COUNT:  # More are a traced edge map, whose gaps are not accidental.
        return closed
    labels = ndimage.label(skeleton, SQUARE_STRUCTURE)[0]
    lengths, stroke_points = np.bincount(labels.ravel()), np.argwhere(skeleton)
    targets = np.vstack(
        [
            stroke_points,
            np.argwhere(np.pad(~mask, 1, constant_values=True) & ndimage.maximum_filter(np.pad(mask, 1), 3)) - 1,
        ]
    )
    max_length = max(MIN_BRIDGE_LENGTH, BRIDGE_FRACTION * mask.sum() ** 0.5)
    for point in endpoints:
        label = labels[*point]
        own = stroke_points[labels[*stroke_points.T] == label]
        direction = point - own[np.abs(own - point).max(1) <= DIRECTION_RADIUS].mean(0)
        distances = np.linalg.norm(targets - point, axis=1)
        is_ahead = (targets - point) @ direction > MIN_DIRECTION_COSINE * distances * np.linalg.norm(direction)
        options = targets[is_ahead & (distances <= min(max_length, lengths[label]))]
        gaps = np.linalg.norm(endpoints - point, axis=1)  # Ends that nearly meet are joined in any direction.
        options = np.vstack([options, endpoints[(gaps > 0) & (gaps <= min(MIN_BRIDGE_LENGTH, lengths[label] / 2))]])
        if not len(options):
            ends = endpoints[(labels[*endpoints.T] == label) & (endpoints != point).any(1)]
            options = ends[
                (len(ends) == 1) & (np.linalg.norm(ends - point, axis=1) < MAX_OPENING_FRACTION * lengths[label])
            ]
        if len(options):
            end = options[np.linalg.norm(options - point, axis=1).argmin()]
            line = np.linspace(point, end, 2 * np.abs(end - point).max() + 1).round().astype(int)
            closed[*line.clip(0, np.subtract(mask.shape, 1)).T] = True
    return closed


@dataclass(frozen=True)
class ShapeMap:
    labels: NDArray[np.int32]  # 0 outside the mask. A stroke's pixels belong to the nearest shape.
    strokes: BinaryMask  # With their gaps closed.
    outlines: NDArray[np.int32]  # For each shape, the connected stroke that encloses it, or 0 if it is open.
    areas: NDArray[np.int64]

    @classmethod
    def from_sketch(cls, mask: BinaryMask, strokes: BinaryMask) -> "ShapeMap":
        strokes = close_stroke_gaps(strokes, mask)
        barriers = ndimage.maximum_filter(strokes, 3)
        labels, count = ndimage.label(mask & ~barriers)
        labels[np.bincount(labels.ravel())[labels] < MIN_SHAPE_AREA] = 0
        outlines, stroke_labels = np.zeros(count + 1, np.int32), ndimage.label(barriers, SQUARE_STRUCTURE)[0]
        values, first_indices = np.unique(labels, return_index=True)  # The outer outline is above the first pixel.
        outlines[values] = stroke_labels.ravel()[np.maximum(first_indices - mask.shape[1], 0)]
        outlines[labels[ndimage.maximum_filter(~mask, 3)]] = outlines[0] = 0
        if labels.any():
            nearest = ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
            labels = labels[*nearest] * mask
        return cls(labels, strokes, outlines, np.bincount(labels.ravel(), minlength=count + 1))

    def list_panes(self, label: int) -> list[int]:
        """Return the shapes of similar area inside the same outline, including `label`."""
        ratios = np.maximum(self.areas / self.areas[label], self.areas[label] / self.areas.clip(1))
        is_pane = (self.outlines == self.outlines[label]) & (self.outlines > 0) & (ratios <= MAX_PANE_AREA_RATIO)
        return sorted({label, *np.flatnonzero(is_pane).tolist()})

    def find_windows(self) -> list[list[int]]:
        """Return the panes of each upright outline that is empty, or that bars divide into similar rectangles."""
        windows, boxes = [], ndimage.find_objects(self.labels)
        for outline in np.unique(self.outlines[self.outlines > 0]):
            members = np.flatnonzero(self.outlines == outline).tolist()
            if self.list_panes(members[0]) != members or any(
                (self.labels[boxes[x - 1]] == x).mean() < 0.6 for x in members
            ):
                continue
            area = np.isin(self.labels, members)
            height, width = area.any(1).sum(), area.any(0).sum()
            if area.sum() > 0.75 * height * width and width < 1.5 * height:
                windows.append(members)
        return windows

    def measure_stroke_fraction(self, labels: list[int]) -> float:
        """Return the fraction of the masked strokes that outline the shapes `labels`."""
        is_adjacent = ndimage.maximum_filter(np.isin(self.labels, labels), 7)[self.strokes & (self.labels > 0)]
        return float(is_adjacent.mean()) if is_adjacent.size else 0.0
