"""Assigns materials to the shapes of a sketch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..engine.components import MaskComponents
from ..engine.image_buffer import BinaryMask
from ..engine.inpaint import InpaintInputs
from ..engine.protocols import StyleReference
from ..engine.regions import CELL_SIZE, compute_cell_coverage
from ..errors import IntonacoError
from ..image_ops import Box, find_mask_box
from ..masks import thin_strokes
from .shapes import ShapeMap

BUILT_IN_STYLES = ("surroundings", "sky", "opening")
# A sketch of only windows in a plain facade implies wall around them, and an opening wherever the model paints wall.
IMPLIED_STYLES, ONLY_WINDOWS_FRACTION, MIN_PANE_COUNT = ("implied wall", "implied opening"), 0.9, 4
MAX_IMPLIED_PIXELS, MAX_STYLED_SHAPE_COUNT = 2048**2, 12  # These bound the time spent on a large scan.
MIN_WINDOW_STROKE_FRACTION = 0.3  # Of all strokes. In a denser sketch, a grid is usually not a window.


@dataclass(frozen=True)
class Material:
    style: StyleReference | str  # Or one of `BUILT_IN_STYLES` and `IMPLIED_STYLES`.
    corners: ArrayLike | None = None

    @property
    def name(self) -> str:
        return self.style if isinstance(self.style, str) else "texture"


@dataclass(frozen=True)
class PaintedShape:
    box: Box
    area: BinaryMask  # Within `box`.
    material: Material


StyleEntries = Sequence[tuple[Sequence[int], Material]]


def crop_shape(area: BinaryMask, origin: Box, material: Material) -> PaintedShape:
    box = find_mask_box(area).expand_bounds(2, area.shape)
    return PaintedShape(box.shift_bounds(origin.top, origin.left), area[box.slices], material)


def assign_materials(inputs: InpaintInputs, entries: StyleEntries) -> list[PaintedShape]:
    """`entries` have a point (x, y) in a shape. A window with bars is an opening by default."""
    if not entries and (inputs.sketch is None or not inputs.mask.any()):
        return []
    entries = [([int(value) for value in point], material) for point, material in entries]
    for (x, y), _ in entries:
        if not (0 <= y < inputs.mask.shape[0] and 0 <= x < inputs.mask.shape[1] and inputs.mask[y, x]):
            raise IntonacoError(f"The style map's point {x},{y} is outside the mask.")
    components, painted = MaskComponents(inputs.mask), []
    labels = [components.labels[y // CELL_SIZE, x // CELL_SIZE] for (x, y), _ in entries]
    stroke_counts = components.sum_cells(
        0 * components.coverage if inputs.sketch is None else compute_cell_coverage(inputs.sketch)
    )
    for index in range(len(components)):
        own_entries = [entry for entry, label in zip(entries, labels, strict=True) if label == index + 1]
        if own_entries or stroke_counts[index]:
            box, mask = components.extract_component(index, 1)
            if own_entries or mask.size <= MAX_IMPLIED_PIXELS:
                painted += assign_component(inputs, box, mask, own_entries)
    return painted


def assign_component(inputs: InpaintInputs, box: Box, mask: BinaryMask, entries: StyleEntries) -> list[PaintedShape]:
    shapes = ShapeMap.from_sketch(
        mask, np.zeros_like(mask) if inputs.sketch is None else thin_strokes(inputs.sketch[box.slices])
    )
    assigned: dict[int, tuple[Sequence[int], Material]] = {}
    for (x, y), material in entries:
        (other_x, other_y), other = assigned.setdefault(
            int(shapes.labels[y - box.top, x - box.left]), ((x, y), material)
        )
        if other is not material:
            raise IntonacoError(
                f"The points {other_x},{other_y} and {x},{y} have different styles, but no stroke separates them."
            )
    groups = [([label], material) for label, (_, material) in assigned.items() if material.name != "opening"]
    panes = {
        x for label, (_, material) in assigned.items() if material.name == "opening" for x in shapes.list_panes(label)
    }
    windows = shapes.find_windows() if (entries or inputs.style is None) and inputs.color_hints is None else []
    window_labels = [label for window in windows for label in window]
    if (window_fraction := shapes.measure_stroke_fraction(window_labels)) > MIN_WINDOW_STROKE_FRACTION:
        panes |= {label for window in windows if len(window) >= MIN_PANE_COUNT for label in window}
    if not entries and window_fraction > ONLY_WINDOWS_FRACTION:
        adjacent = np.unique(shapes.labels[ndimage.maximum_filter(np.isin(shapes.labels, window_labels), 3) & mask])
        groups += [([label], Material("implied wall")) for label in adjacent.tolist() if label not in window_labels]
        groups += [(window, Material("implied opening")) for window in windows if len(window) < MIN_PANE_COUNT]
    panes -= {labels[0] for labels, _ in groups}
    painted = [crop_shape(np.isin(shapes.labels, labels) & mask, box, material) for labels, material in groups]
    openings, opening_count = ndimage.label(np.isin(shapes.labels, list(panes)) & mask)
    return painted + [crop_shape(openings == x + 1, box, Material("opening")) for x in range(opening_count)]


def list_styled_shapes(inputs: InpaintInputs, assigned: Sequence[PaintedShape], corners: Any) -> list[PaintedShape]:
    """Return each connected part of `inputs.style_mask` that no shape of `assigned` covers."""
    if inputs.style is None or inputs.style_mask is None:
        return []
    remaining = inputs.style_mask.copy()
    for shape in assigned:
        remaining[shape.box.slices] &= ~ndimage.maximum_filter(shape.area, 3)
    merge_distance = 32
    while len(components := MaskComponents(remaining, merge_distance)) > MAX_STYLED_SHAPE_COUNT:
        merge_distance *= 2
    parts = map(components.extract_component, range(len(components)))
    return [crop_shape(area, box, Material(inputs.style, corners)) for box, area in parts]
