"""The images of an open project, cached so that a small step costs little on a large scan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.images import ColorManagedImage, read_image
from ..jobs.inputs import History
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..projects.patches import read_patch
from ..projects.project import Project, ProjectStep
from .pyramid import TILE_SIZE, Pyramid, TileKey, get_strip_box, get_tile_box, list_masked_keys, slice_tiles

MAX_CACHED_MASK_COUNT = 3


class ProjectVersions:
    """Any thread may read. Only the session's worker thread may use the working image."""

    def __init__(self, project: Project, original: ColorManagedImage, history: History) -> None:
        self.project, self.original, self.original_history = project, original, history
        self.size = original.size
        self.steps: dict[int, ProjectStep] = {}
        self.pyramids = {(0, "result"): Pyramid.from_array(original.pixels)}
        self.generated_masks: dict[int, BinaryMask | None] = {}
        self.working_pixels = np.empty_like(original.pixels)  # Jobs modify this array in place.
        self.working_tiles: dict[TileKey, NDArray[Any]] = {}  # The tiles that the working image now equals.

    def get_step(self, number: int) -> ProjectStep:
        if number not in self.steps:
            self.steps[number] = self.project.read_step(number)
        return self.steps[number]

    def list_lineage(self, number: int) -> list[int]:
        """Return the steps that changed the image on the way to `number`, oldest first."""
        numbers = []
        while number:
            numbers += [number] if (step := self.get_step(number)).changes_image else []
            number = step.parent
        return numbers[::-1]

    def get_pyramid(self, number: int, role: str = "result") -> Pyramid:
        if (pyramid := self.pyramids.get((number, role))) is not None:
            return pyramid
        pyramid = self.pyramids[0, "result"]
        for ancestor in self.list_lineage(number):
            key = (ancestor, role if ancestor == number else "result")
            pyramid = self.pyramids[key] = self.pyramids.get(key) or self.apply_output(pyramid, *key)
        return pyramid

    def apply_output(self, parent: Pyramid, number: int, role: str) -> Pyramid:
        if (file := self.get_step(number).outputs.get(role)) is None:
            raise IntonacoError(f"Step {number} has no {role}.")
        patch, tiles = read_patch(self.project.check_file(file), self.original.pixels), {}
        for row in np.unique(patch.rows // TILE_SIZE).tolist():
            box = get_strip_box(row, self.size)
            patch.apply_rows(strip := parent.read_box(box), box.top)
            for (_, column), tile in slice_tiles(strip).items():
                if not np.array_equal(tile, parent.get_tile(0, (row, column))):
                    tiles[row, column] = tile.copy()
        return parent.replace_tiles(tiles)

    def get_map_pyramid(self, number: int, role: str) -> Pyramid:
        """Return the 8-bit maps `role` of all steps up to `number`, each drawn over the earlier ones."""
        pyramid = self.pyramids.get((0, role)) or Pyramid.from_array(np.zeros(self.size, np.uint8))
        self.pyramids[0, role] = pyramid
        for ancestor in self.list_lineage(number):
            if (ancestor, role) not in self.pyramids and (file := self.get_step(ancestor).outputs.get(role)):
                values = read_image(self.project.check_file(file)).pixels
                tiles = slice_tiles(values, list_masked_keys(values[..., 0]))
                self.pyramids[ancestor, role] = pyramid.replace_tiles(
                    {key: np.where(tile > 0, tile, pyramid.get_tile(0, key)) for key, tile in tiles.items()}
                )
            pyramid = self.pyramids.get((ancestor, role), pyramid)
        return pyramid

    def get_generated_mask(self, number: int) -> BinaryMask | None:
        if not (lineage := self.list_lineage(number)):
            return self.original_history.generated_mask
        masks = dict(self.generated_masks)
        if (last := lineage[-1]) not in masks:
            masks[last] = self.get_step(last).record.decode_generated_mask(self.size)
            self.generated_masks = dict(list(masks.items())[-MAX_CACHED_MASK_COUNT:])
        return masks[last]

    def get_history(self, number: int) -> History:
        if not (lineage := self.list_lineage(number)):
            return self.original_history
        record = self.get_step(lineage[-1]).record
        return History(record.get_history(), self.get_generated_mask(number), record.earlier_fills_unknown)

    def read_image(self, number: int) -> ColorManagedImage:
        return self.original.with_pixels(self.get_pyramid(number).read_pixels())

    def check_out_image(self, pyramid: Pyramid) -> ColorManagedImage:
        """Return the working image with the pixels of `pyramid`. Only the tiles that differ are copied."""
        for key in self.pyramids[0, "result"].levels[0]:
            if self.working_tiles.get(key) is not (tile := pyramid.get_tile(0, key)):
                self.working_pixels[get_tile_box(key).slices] = self.working_tiles[key] = tile
        return self.original.with_pixels(self.working_pixels)

    def invalidate_tiles(self, keys: list[TileKey]) -> None:
        """Call this before a job writes to these tiles of the working image."""
        for key in keys:
            self.working_tiles.pop(key, None)

    def prune_pyramids(self, number: int) -> None:
        """Drop the versions that do not lead to step `number`. They are read from their patches if needed again."""
        kept = {0, *self.list_lineage(number)}
        self.pyramids = {key: pyramid for key, pyramid in list(self.pyramids.items()) if key[0] in kept}
