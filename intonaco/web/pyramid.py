"""Versions of a large image as tile pyramids that share their unchanged tiles."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.image_ops import Box

TILE_SIZE = 512
TileKey = tuple[int, int]  # Row and column.
Tiles = dict[TileKey, NDArray[Any]]


def get_tile_box(key: TileKey) -> Box:
    """The box may extend past the image."""
    return Box(*key, key[0] + 1, key[1] + 1).scale_bounds(TILE_SIZE)


def list_tile_keys(box: Box) -> list[TileKey]:
    ranges = (range(start // TILE_SIZE, -(-stop // TILE_SIZE)) for start, stop in (box[::2], box[1::2]))
    return [(row, column) for row, column in product(*ranges)]


def list_masked_keys(mask: BinaryMask) -> list[TileKey]:
    """Return the tiles in which the HW array `mask` has a true pixel."""
    keys = []
    for row, top in enumerate(range(0, len(mask), TILE_SIZE)):
        keys += [
            (row, int(column)) for column in np.unique(np.flatnonzero(mask[top : top + TILE_SIZE].any(0)) // TILE_SIZE)
        ]
    return keys


def slice_tiles(pixels: NDArray[Any], keys: Iterable[TileKey] | None = None) -> Tiles:
    """Return views of `pixels`, by default of all its tiles."""
    keys = list_tile_keys(Box(0, 0, *pixels.shape[:2])) if keys is None else keys
    return {key: pixels[get_tile_box(key).slices] for key in keys}


class Pyramid:
    """An immutable HWC image. Level 0 has full resolution, and each further level half that of the one before."""

    def __init__(self, size: tuple[int, int], tiles: Tiles, parent: "Pyramid | None" = None, is_mask: bool = False):
        """`tiles` replace those of `parent`. A reduced pixel of a mask is 255 if any of its pixels is."""
        self.size, self.parent, self.is_mask = size, parent, is_mask
        self.levels: list[dict[TileKey, Any]] = [dict(tiles)]  # A reduced tile is None until it is requested.
        while max(size) > TILE_SIZE << (len(self.levels) - 1):
            self.levels.append(dict.fromkeys((row // 2, column // 2) for row, column in self.levels[-1]))

    @classmethod
    def from_array(cls, pixels: NDArray[Any]) -> "Pyramid":
        return cls((pixels.shape[0], pixels.shape[1]), slice_tiles(np.atleast_3d(pixels)))

    @classmethod
    def from_mask(cls, mask: BinaryMask) -> "Pyramid":
        return cls((mask.shape[0], mask.shape[1]), slice_tiles(mask.view(np.uint8)[..., None]), is_mask=True)

    def replace_tiles(self, tiles: Tiles) -> "Pyramid":
        return Pyramid(self.size, tiles, self)

    def get_tile(self, level: int, key: TileKey) -> NDArray[Any]:
        """Raise LookupError if the tile is outside the pyramid."""
        owner = self
        while key not in owner.levels[level] and owner.parent:
            owner = owner.parent
        if owner.levels[level][key] is None:
            owner.levels[level][key] = owner.reduce_children(level, key)
        tile: NDArray[Any] = owner.levels[level][key]
        return tile

    def reduce_children(self, level: int, key: TileKey) -> NDArray[Any]:
        rows, columns = (
            [child for child in (2 * index, 2 * index + 1) if child * TILE_SIZE << (level - 1) < length]
            for index, length in zip(key, self.size, strict=True)
        )
        halves = [[self.halve_tile(self.get_tile(level - 1, (row, column))) for column in columns] for row in rows]
        return np.vstack([np.hstack(row) for row in halves])

    def halve_tile(self, tile: NDArray[Any]) -> NDArray[Any]:
        if tile.shape[0] % 2 or tile.shape[1] % 2:
            tile = np.pad(tile, ((0, tile.shape[0] % 2), (0, tile.shape[1] % 2), (0, 0)), "edge")
        source = (tile > 0) * np.uint8(255) if self.is_mask else tile
        return np.atleast_3d(cv2.resize(source, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))

    def read_box(self, box: Box, level: int = 0) -> NDArray[Any]:
        """Return a copy of `box`, which is in the pixels of `level` and inside the image."""
        tiles = {key: self.get_tile(level, key) for key in list_tile_keys(box)}
        sample = next(iter(tiles.values()))
        pixels = np.empty((*box.size, sample.shape[2]), sample.dtype)
        for key, tile in tiles.items():
            bounds = get_tile_box(key)
            source = box.shift_bounds(-bounds.top, -bounds.left).expand_bounds(0, tile.shape)
            pixels[bounds.shift_bounds(-box.top, -box.left).expand_bounds(0, box.size).slices] = tile[source.slices]
        return pixels

    def read_reduced(self, box: Box, max_size: int) -> tuple[NDArray[Any], Box, int]:
        """Return `box` from the finest level at which it fits `max_size`, the box that this covers, and the factor."""
        level = min(((max(box.size) - 1) // max_size).bit_length(), len(self.levels) - 1)
        factor = 1 << level
        reduced = Box(box.top // factor, box.left // factor, -(-box.bottom // factor), -(-box.right // factor))
        return self.read_box(reduced, level), reduced.scale_bounds(factor), factor

    def read_pixels(self) -> NDArray[Any]:
        return self.read_box(Box(0, 0, *self.size))

    def get_changed_bounds(self) -> Box:
        keys = np.array(list(self.levels[0]) or [(0, 0)])
        return Box(*keys.min(0).tolist(), *(keys.max(0) + 1).tolist()).scale_bounds(TILE_SIZE)

    def iterate_changed_strips(self) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
        """Yield the input of `write_patch`, for the change from the parent."""
        assert self.parent
        for row in sorted({row for row, _ in self.levels[0]}) or [0]:
            box = get_strip_box(row, self.size)
            yield box.top, self.parent.read_box(box), self.read_box(box)


def get_strip_box(row: int, size: tuple[int, int]) -> Box:
    return Box(row * TILE_SIZE, 0, min(size[0], (row + 1) * TILE_SIZE), size[1])
