"""Partitions a mask into regions that can each be filled from a bounded window."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..image_ops import Box, find_mask_box, round_up
from .image_buffer import BinaryMask

CELL_SIZE = 8  # Planning works on cells of this many pixels, so it is cheap on a large image.
# Fractions of the tile size:
MAX_DEPTH_FRACTION = 0.375  # The largest distance to a visible pixel that is filled without downscaling.
CONTEXT_FRACTION = 0.1875
MAX_BLOCK_FRACTION = 2.5
# Limits in pixels, which bound the memory of a downscaled region's window:
MAX_CONTEXT_SIZE, MAX_MIN_WINDOW_SIZE = 384, 2048


@dataclass(frozen=True)
class WindowLayout:
    """Sizes in cells."""

    context: int  # The margin around the cells that a window fills.
    min_size: int
    max_block_size: int  # Larger clusters are split.
    multiple: int = 1


@dataclass(frozen=True)
class Region:
    window: Box
    cells: BinaryMask  # The window's cells whose masked pixels this region fills.
    downscale_factor: int = 1  # A power of two.

    def select_target(self, mask: BinaryMask) -> BinaryMask:
        """Return the window of `mask`, restricted to this region's cells."""
        height, width = self.window.size
        return mask[self.window.slices] & self.cells.repeat(CELL_SIZE, 0)[:height].repeat(CELL_SIZE, 1)[:, :width]


def compute_cell_coverage(mask: BinaryMask) -> NDArray[np.float32]:
    """Return the masked fraction of each cell."""
    coverage = np.zeros([ceil(length / CELL_SIZE) for length in mask.shape], np.float32)
    box = find_mask_box(mask).expand_bounds(0, mask.shape, CELL_SIZE)
    counts = mask[box.slices].view(np.uint8)
    for _ in range(2):
        totals = counts[::CELL_SIZE].copy()
        for start in range(1, CELL_SIZE):
            rows = counts[start::CELL_SIZE]
            totals[: len(rows)] += rows
        counts = totals.T
    heights, widths = (np.minimum(CELL_SIZE, length - np.arange(0, length, CELL_SIZE)) for length in box.size)
    coverage[Box(*(ceil(edge / CELL_SIZE) for edge in box)).slices] = counts / np.outer(heights, widths)
    return coverage


def compute_depth(cells: BinaryMask) -> NDArray[np.float32]:
    """Return each cell's distance to the nearest false one."""
    if cells.all():
        return np.full(cells.shape, max(cells.shape), np.float32)
    depth, box = np.zeros(cells.shape, np.float32), find_mask_box(cells).expand_bounds(1, cells.shape)
    depth[box.slices] = ndimage.distance_transform_edt(cells[box.slices])
    return depth


def plan_regions(mask: BinaryMask, hidden_mask: BinaryMask, tile_size: int, border_width: float = 0) -> list[Region]:
    """Assign each pixel of `mask` to exactly one region, the widest regions first.

    `hidden_mask` includes `mask`, and is true on every pixel that cannot serve as context.
    """
    remaining, hidden_coverage = compute_cell_coverage(mask) > 0, compute_cell_coverage(hidden_mask)
    solid, visible = hidden_coverage > 0.9, hidden_coverage < 1
    max_depth = max(1.0, MAX_DEPTH_FRACTION * tile_size / CELL_SIZE)
    regions: list[Region] = []

    def add_regions(cells: BinaryMask, factor: int) -> None:
        tile_cells = max(4, tile_size * factor // CELL_SIZE)
        layout = WindowLayout(
            context=min(ceil(CONTEXT_FRACTION * tile_cells), MAX_CONTEXT_SIZE // CELL_SIZE),
            min_size=min(tile_cells, MAX_MIN_WINDOW_SIZE // CELL_SIZE),
            max_block_size=round(MAX_BLOCK_FRACTION * tile_cells),
        )
        for window, owned in plan_windows(cells, layout, visible):
            regions.append(Region(window.scale_bounds(CELL_SIZE).expand_bounds(0, mask.shape), owned, factor))

    factor, depth = 1, compute_depth(solid)
    while max(mask.shape) > 1.25 * tile_size * factor:
        factor *= 2
    while factor > 1:
        min_depth = max_depth * factor / 2
        if (core := remaining & (depth > min_depth)).any():
            # The cells around the core go with it. The border and thin branches are left to a finer scale.
            nearby = remaining & (compute_depth(~core) <= 1.75 * min_depth)
            if border_width:
                nearby &= depth > border_width / CELL_SIZE
            cells = ndimage.binary_propagation(core, mask=nearby)
            add_regions(cells, factor)
            remaining, solid, visible = remaining & ~cells, solid & ~cells, visible | cells
            depth = compute_depth(solid)
        factor //= 2
    add_regions(remaining, 1)
    return regions


def label_components(cells: BinaryMask) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return the labels of the 8-connected components, starting at 1, and their bounding boxes."""
    labels, box = np.zeros(cells.shape, np.int32), find_mask_box(cells).expand_bounds(1, cells.shape)
    labels[box.slices] = ndimage.label(cells[box.slices], np.ones((3, 3)))[0]
    boxes = [(y.start, x.start, y.stop, x.stop) for y, x in ndimage.find_objects(labels[box.slices])]
    return labels, np.array(boxes, np.int64).reshape(-1, 4) + box[:2] * 2


def plan_windows(
    cells: BinaryMask, layout: WindowLayout, visible: BinaryMask | None = None, seeds: BinaryMask | None = None
) -> Iterator[tuple[Box, BinaryMask]]:
    """Yield a window and the `cells` that it fills, for each cluster or each block of a large cluster.

    A window also takes every component that lies well inside it, and grows until it has a `visible` cell.
    With `seeds`, windows are made only for that subset of `cells`.
    """
    seeds = cells if seeds is None else seeds
    components, component_boxes = label_components(cells)
    clusters, cluster_boxes = label_components(ndimage.maximum_filter(seeds, 2 * layout.context + 1))
    pending = cells.copy()
    for index in np.argsort(-(cluster_boxes[:, 2:] - cluster_boxes[:, :2]).sum(1), kind="stable"):
        for block in split_box(Box(*cluster_boxes[index].tolist()), layout.max_block_size):
            selected = pending[block.slices] & seeds[block.slices] & (clusters[block.slices] == index + 1)
            if not len(positions := np.argwhere(selected) + block[:2]):
                continue
            window = fit_window(Box(*positions.min(0).tolist(), *(positions.max(0) + 1).tolist()), layout, cells.shape)
            while visible is not None and not visible[window.slices].any() and window.size != cells.shape:
                window = window.expand_bounds(layout.context, cells.shape)
            start, stop = np.array(window[:2]), np.array(window[2:])
            # No margin is required at the image border.
            low, high = start + layout.context // 2 * (start > 0), stop - layout.context // 2 * (stop < cells.shape)
            window_labels = components[window.slices]
            labels = np.unique(window_labels[window_labels > 0])
            boxes = component_boxes[labels - 1]
            owned = np.isin(window_labels, labels[((boxes[:, :2] >= low) & (boxes[:, 2:] <= high)).all(1)])
            owned[*(positions - start).T] = True
            owned &= pending[window.slices]
            pending[window.slices] &= ~owned
            yield window, owned


def split_box(box: Box, max_size: int) -> Iterator[Box]:
    edges = (
        np.linspace(start, stop, ceil((stop - start) / max_size) + 1).round().astype(int).tolist()
        for start, stop in (box[::2], box[1::2])
    )
    for (top, bottom), (left, right) in product(*map(pairwise, edges)):
        yield Box(top, left, bottom, right)


def fit_window(box: Box, layout: WindowLayout, image_size: tuple[int, ...]) -> Box:
    starts, stops = [], []
    for start, stop, length in zip(box[:2], box[2:], image_size, strict=True):
        size = max(layout.min_size, min(length, stop + layout.context) - max(0, start - layout.context))
        size = length if length <= 1.25 * layout.min_size else min(length, round_up(size, layout.multiple))
        starts.append(min(max(0, (start + stop - size) // 2), length - size))
        stops.append(starts[-1] + size)
    return Box(*starts, *stops)
