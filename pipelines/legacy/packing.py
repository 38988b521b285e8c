"""Fills the scattered small regions of a window in one mosaic of their surroundings, which has far fewer pixels."""

from dataclasses import dataclass, replace
from math import ceil, prod, sqrt

import numpy as np
import torch
from torch import Tensor

from ..engine.image_buffer import to_binary_mask, to_tensor
from ..engine.protocols import Conditioning, Fill, Inpainter, concatenate_batches
from ..engine.regions import CELL_SIZE, WindowLayout, compute_cell_coverage, fit_window, label_components
from ..image_ops import Box, find_mask_box
from ..progress import ProgressTracker

MAX_PACKED_CELLS, CONTEXT_CELLS = 6, 1
MAX_AREA_RATIO = 0.6  # Of the pixels that are processed with packing, to those without.
MIN_PACKED_COUNT = 6


def join_crops(tensor: Tensor, boxes: list[Box], column_count: int) -> Tensor:
    """Arrange the equally sized crops in a grid. Its last row is completed with the first crops."""
    count = ceil(len(boxes) / column_count) * column_count
    crops = torch.cat([box.crop_tensor(tensor) for box in (boxes * 2)[:count]]).unflatten(0, (-1, column_count))
    return crops.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)[None]


@dataclass(frozen=True)
class PackingInpainter:
    inpainter: Inpainter
    tile_size: int

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        windows = conditioning.split_batch()
        return concatenate_batches([self.inpaint_window(window, generator, progress) for window in windows])

    def inpaint_window(self, window: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        is_plain = window.downscale_factor == 1 and window.coarse_image is None and window.style is None
        if not is_plain or min(window.mask.shape[2:]) <= self.tile_size:
            return self.inpainter.inpaint_batch(window, generator, progress)
        cells = compute_cell_coverage(to_binary_mask(window.target_mask)) > 0
        labels, bounds = label_components(cells)
        sides = (bounds[:, 2:] - bounds[:, :2]).max(1)
        indices = np.flatnonzero(sides <= MAX_PACKED_CELLS)
        side = int(sides[indices].max(initial=0)) + 2 * CONTEXT_CELLS
        area = len(indices) * side**2 + prod(find_mask_box(cells & ~np.isin(labels, indices + 1)).size)
        if len(indices) < MIN_PACKED_COUNT or area > MAX_AREA_RATIO * prod(find_mask_box(cells).size):
            return self.inpainter.inpaint_batch(window, generator, progress)

        height, width = window.mask.shape[2:]
        layout, grid_size = WindowLayout(0, side, side), (height // CELL_SIZE, width // CELL_SIZE)
        boxes = [fit_window(Box(*bounds[i].tolist()), layout, grid_size).scale_bounds(CELL_SIZE) for i in indices]
        pixel_labels = to_tensor(labels.repeat(CELL_SIZE, 0)[:height].repeat(CELL_SIZE, 1)[:, :width])
        pixel_labels = pixel_labels.to(window.mask) * window.target_mask
        large_mask, targets = window.target_mask.clone(), []
        for index, box in zip(indices.tolist(), boxes, strict=True):
            targets.append((box.crop_tensor(pixel_labels) == index + 1).float())
            box.crop_tensor(large_mask).sub_(targets[-1])
        column_count, size = ceil(sqrt(len(boxes))), side * CELL_SIZE
        mosaic = window.map_tensors(lambda tensor: join_crops(tensor, boxes, column_count))
        mosaic.source_mask[..., ::size, :] = mosaic.source_mask[..., ::size] = 0  # No patch spans two crops.

        outputs = {"image": window.image.clone()}
        for is_packed in progress.iterate_items([False, True] if large_mask.any() else [True]):
            if not is_packed:
                large_window = replace(window, target_mask=large_mask)
                outputs = self.inpainter.inpaint_batch(large_window, generator, progress).get_tensors()
                continue
            for name, tensor in self.inpainter.inpaint_batch(mosaic, generator, progress).get_tensors().items():
                output = outputs.setdefault(name, window.image.clone())
                for position, (box, target) in enumerate(zip(boxes, targets, strict=True)):
                    top, left = (size * index for index in divmod(position, column_count))
                    box.crop_tensor(output).lerp_(Box(top, left, top + size, left + size).crop_tensor(tensor), target)
        return Fill(**outputs)
