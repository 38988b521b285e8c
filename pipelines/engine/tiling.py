"""Fills a window of any size in tiles. Each tile sees the output of earlier tiles as known pixels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from math import prod

import numpy as np
import torch
from scipy import ndimage

from ..image_ops import Box, find_mask_box, interpolate_masked
from ..progress import ProgressTracker
from .image_buffer import BinaryMask, to_binary_mask, to_tensor
from .protocols import Conditioning, Fill, Inpainter, concatenate_batches
from .regions import CELL_SIZE, Region, WindowLayout, compute_cell_coverage, compute_depth, plan_windows

BATCH_PIXELS_ON_CPU, BATCH_PIXELS_ON_GPU = 256**2, 16 * 320**2


@dataclass(frozen=True)
class TileClass:
    """The tile layout for components whose depth, in cells, is at most `max_depth`."""

    max_depth: float
    layout: WindowLayout


def create_full_tile_class(tile_size: int) -> TileClass:
    cell_count = max(4, tile_size // CELL_SIZE)
    return TileClass(np.inf, WindowLayout(max(1, cell_count // 8), cell_count, cell_count, 2))


def plan_tiles(target_mask: BinaryMask, hidden_mask: BinaryMask, classes: Sequence[TileClass]) -> list[Region]:
    """Cover `target_mask` with the fewest tile pixels. `classes` are ordered by decreasing `max_depth`."""
    cells = compute_cell_coverage(target_mask) > 0
    labels, count = ndimage.label(cells, np.ones((3, 3)))
    max_depths = np.zeros(count + 1, np.float32)
    np.maximum.at(max_depths, labels[cells], compute_depth(compute_cell_coverage(hidden_mask) > 0.9)[cells])

    def plan_classes(cells: BinaryMask, classes: Sequence[TileClass]) -> list[tuple[Box, BinaryMask]]:
        uniform = list(plan_windows(cells, classes[0].layout))
        if len(classes) == 1 or (seeds := cells & (max_depths[labels] > classes[1].max_depth)).sum() == cells.sum():
            return uniform
        mixed, remaining = list(plan_windows(cells, classes[0].layout, seeds=seeds)), cells.copy()
        for window, owned in mixed:
            remaining[window.slices] &= ~owned
        mixed += plan_classes(remaining, classes[1:])
        return min(uniform, mixed, key=lambda plan: sum(prod(window.size) for window, _ in plan))

    return [
        Region(window.scale_bounds(CELL_SIZE).expand_bounds(0, target_mask.shape), owned)
        for window, owned in plan_classes(cells, classes)
    ]


def group_tiles(tiles: Sequence[Region], max_pixels: int) -> Iterator[tuple[Region, ...]]:
    """Yield batches of equally sized tiles. Tiles with adjacent targets are in different batches, so no seam forms."""
    boxes = np.array([find_mask_box(tile.cells) for tile in tiles]).reshape(-1, 4)
    boxes += np.array([tile.window[:2] * 2 for tile in tiles], int).reshape(-1, 4) // CELL_SIZE
    rounds, groups = np.zeros(len(tiles), int), defaultdict(list)
    for index, (tile, box) in enumerate(zip(tiles, boxes, strict=True)):
        is_adjacent = ((boxes[:index, :2] <= box[2:]) & (boxes[:index, 2:] >= box[:2])).all(1)
        used = set(rounds[:index][is_adjacent].tolist())
        rounds[index] = min(set(range(len(used) + 1)) - used)
        groups[rounds[index], tile.window.size].append(tile)
    for (_, size), group in sorted(groups.items(), key=lambda item: item[0][0]):
        yield from batched(group, max(1, max_pixels // prod(size)))


@dataclass(frozen=True)
class TiledInpainter:
    """Adapts an inpainter that takes batches of tiles on `device` to windows of any size on any device."""

    inpainter: Inpainter
    tile_classes: Sequence[TileClass]
    device: torch.device

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        windows = conditioning.split_batch()
        return concatenate_batches([self.inpaint_window(window, generator, progress) for window in windows])

    def inpaint_window(self, window: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        target_mask, mask = to_binary_mask(window.target_mask), window.mask.clone()
        is_refinement = window.coarse_image is not None
        estimate = interpolate_masked(window.image, mask) if window.coarse_image is None else window.coarse_image
        outputs = {"image": torch.lerp(window.image, estimate, mask)}

        def read_tile(tile: Region) -> Conditioning:
            image, tile_mask = (tile.window.crop_tensor(tensor) for tensor in (outputs["image"], mask))
            target = to_tensor(tile.select_target(target_mask)).to(mask)
            cropped = window.crop_tensors(tile.window)
            return replace(cropped, image=image * (1 - tile_mask), mask=tile_mask.clone(), target_mask=target)

        tiles = plan_tiles(target_mask, to_binary_mask(mask), self.tile_classes)
        batches = list(group_tiles(tiles, BATCH_PIXELS_ON_CPU if self.device.type == "cpu" else BATCH_PIXELS_ON_GPU))
        for batch in progress.iterate_items(batches, [len(batch) * prod(batch[0].window.size) for batch in batches]):
            if progress.is_interrupted:
                continue
            inputs = [read_tile(tile) for tile in batch]
            fills = self.inpainter.inpaint_batch(concatenate_batches(inputs).to(self.device), generator, progress)
            for tile, tile_inputs, fill in zip(batch, inputs, fills.to(mask.device).split_batch(), strict=True):
                tile_mask = tile.window.crop_tensor(mask)
                for name, tensor in ({"image": fill.image} if is_refinement else fill.get_tensors()).items():
                    if name not in outputs:
                        outputs[name] = estimate.clone() if name == "structure" else torch.zeros_like(mask)
                    tile.window.crop_tensor(outputs[name]).lerp_(tensor, tile_mask)
                tile_mask *= 1 - tile_inputs.target_mask
        return Fill(**outputs)
