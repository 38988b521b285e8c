"""Resolves the style arguments of a call into the references and the area for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .engine.image_buffer import ImageBuffer, ImageInput, to_image_buffers, to_tensor
from .engine.inpaint import InpaintInputs, read_whole_image
from .engine.protocols import StyleReference
from .engine.regions import CELL_SIZE, compute_cell_coverage, label_components
from .errors import IntonacoError
from .image_ops import Box
from .inpainters.style_area import compute_style_mask
from .materials.assignment import BUILT_IN_STYLES, Material, assign_materials, list_styled_shapes
from .materials.painting import MaterialPlan
from .styles import StyleLibrary


@dataclass(frozen=True)
class StyleRequest:
    library: StyleLibrary | None
    name: str | None
    images: ImageInput
    strength: float
    scale: float
    style_map: Sequence[Mapping[str, Any]] = ()
    perspective: str = "auto"
    wall_corners: Any = None

    def __post_init__(self) -> None:
        if self.perspective not in ("auto", "flat"):
            raise IntonacoError(f"`perspective` must be auto or flat, got {self.perspective!r}.")
        if self.name is not None and self.images is not None:
            raise IntonacoError("Give `style` or `style_image`, not both.")
        if self.name is not None and not (self.library and self.library.names):
            raise IntonacoError("This model has no style library; give an image as the style.")

    @property
    def is_active(self) -> bool:
        return (self.name is not None or self.images is not None) and self.strength > 0

    def add_style(self, buffer: ImageBuffer, inputs: InpaintInputs) -> tuple[InpaintInputs, str | None]:
        """Return `inputs` with the style, and the style's name if it is from the library."""
        name, images = self.name, self.images
        if name == "auto" and not inputs.mask.any():
            return inputs, None
        if name is not None and self.library is not None:
            style = self.library.get_style(select_style(self.library, buffer, inputs) if name == "auto" else name)
            name, images = style.name, list(style.images)
        if not self.is_active:
            return inputs, name
        references = [read_whole_image(reference) for reference in to_image_buffers(images, "style_image")]
        reference = StyleReference(references, self.strength, self.scale)
        return replace(inputs, style=reference, style_mask=compute_style_mask(buffer, inputs)), name

    def create_material(self, name: str, scale: float, corners: Any) -> Material:
        if name in BUILT_IN_STYLES:
            return Material(name, corners)
        if not self.library:
            raise IntonacoError(f"This model has no style library; a style map can use {', '.join(BUILT_IN_STYLES)}.")
        images = to_image_buffers(list(self.library.get_style(name).images))
        return Material(StyleReference([read_whole_image(image) for image in images], self.strength, scale), corners)

    def plan_materials(self, buffer: ImageBuffer, inputs: InpaintInputs) -> tuple[InpaintInputs, MaterialPlan]:
        """Return the inputs for the model, and the shapes to paint afterwards.

        A single style on a wall of unknown perspective stays in the inputs, and is shaded by the model's fill.
        """
        materials: dict[str, Material] = {}  # Equal entries share one material.
        entries = []
        for entry in self.style_map:
            values = (entry["style"], entry.get("scale") or self.scale, entry.get("corners") or self.wall_corners)
            entries.append((entry["point"], materials.setdefault(repr(values), self.create_material(*values))))
        shapes = assign_materials(inputs, entries)
        if entries or self.perspective == "auto" or self.wall_corners is not None:
            shapes = list_styled_shapes(inputs, shapes, self.wall_corners) + shapes
        plan = MaterialPlan.from_shapes(buffer, inputs, shapes, self.perspective == "auto")
        if inputs.style is not None and not entries and all(matrix is None for *_, matrix in plan.shapes):
            return inputs, MaterialPlan()
        return replace(inputs, style=None, style_mask=None), plan


def select_style(library: StyleLibrary, buffer: ImageBuffer, inputs: InpaintInputs) -> str:
    """Return the style that is most similar to the visible pixels around the largest masked component."""
    labels, boxes = label_components(compute_cell_coverage(inputs.mask) > 0)
    box = Box(*boxes[np.bincount(labels.ravel())[1:].argmax()].tolist()).scale_bounds(CELL_SIZE)
    box = box.expand_bounds(max(24, min(box.size) // 8), buffer.size)
    visible = ~inputs.mask[box.slices]
    if inputs.excluded_mask is not None:
        visible &= ~inputs.excluded_mask[box.slices]
    weight = to_tensor(visible)
    return library.find_closest_style(buffer.read_window(box).masked_fill_(weight == 0, 0), weight)
