"""Paints the materials of a sketch's shapes over the model's fill."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..engine.image_buffer import ImageBuffer, to_tensor
from ..engine.inpaint import InpaintInputs
from ..image_ops import blur_image, dilate_mask
from ..masks import thin_strokes
from .assignment import IMPLIED_STYLES, PaintedShape
from .perspective import PointArray, fit_wall_to_corners
from .rendering import estimate_shading, project_texture, render_opening, render_sky, render_wall
from .surroundings import MIN_SHADOW_RATIO, Surroundings, detect_sky, read_strided

JOINT_DARKENING, MIN_WINDOW_DETAIL = 0.45, 0.06


@dataclass(frozen=True)
class MaterialPlan:
    """Everything that is estimated from the intact pixels, once for all outputs of an image."""

    shapes: Sequence[tuple[PaintedShape, Surroundings, PointArray | None]] = ()

    @classmethod
    def from_shapes(
        cls, buffer: ImageBuffer, inputs: InpaintInputs, shapes: Sequence[PaintedShape], estimates_perspective: bool
    ) -> "MaterialPlan":
        if not shapes:
            return cls()
        hidden_mask = inputs.mask if inputs.excluded_mask is None else inputs.mask | inputs.excluded_mask
        sky, planned = detect_sky(buffer, hidden_mask), []
        for shape in shapes:
            surroundings, matrix = Surroundings.read_around(buffer, hidden_mask, sky, shape.box, shape.area), None
            if shape.material.corners is not None:
                matrix = fit_wall_to_corners(shape.material.corners, surroundings.center, buffer.size)
            elif estimates_perspective and shape.material.name not in ("sky", "opening", "implied opening"):
                matrix = surroundings.estimate_wall_matrix()
            planned.append((shape, surroundings, matrix))
        if not all(around.is_plain_facade() for shape, around, _ in planned if shape.material.name == "implied wall"):
            planned = [item for item in planned if item[0].material.name not in IMPLIED_STYLES]
        return cls(planned)

    def paint_shapes(self, buffer: ImageBuffer, inputs: InpaintInputs, generator: torch.Generator) -> None:
        kept_windows = [
            x for x, around, _ in self.shapes if x.material.name == "implied opening" and has_window(buffer, x, around)
        ]
        paintable = inputs.mask.copy() if kept_windows else inputs.mask
        for shape in kept_windows:  # With their frames and sills.
            box = shape.box.expand_bounds(max(1, min(shape.box.size) // 8), buffer.size)
            paintable[box.slices] = False
        # Sky is painted first and openings last, so that each outline belongs to the shape in front.
        order = {"sky": 0, "opening": 2, "implied opening": 2}
        for shape, surroundings, matrix in sorted(self.shapes, key=lambda x: order.get(x[0].material.name, 1)):
            if matrix is None:
                matrix = np.column_stack([np.eye(3, 2), np.append(surroundings.center.round(), 1)])
            box, area = shape.box, to_tensor(shape.area & paintable[shape.box.slices])
            strokes = 0 * area if inputs.sketch is None else to_tensor(thin_strokes(inputs.sketch[box.slices]))
            colors, mask = (
                render_shape(buffer, shape, surroundings, matrix, strokes, generator),
                to_tensor(inputs.mask[box.slices]),
            )
            # The edge is anti-aliased outwards, so that no strip of the model's fill remains between two shapes.
            weight = torch.maximum(area, 1.5 * blur_image(area, 1) - 0.1).clamp(0, 1) * mask
            weight *= 1 if isinstance(style := shape.material.style, str) else style.strength
            image = buffer.read_window(box).lerp(2 * colors.clamp(0, 1) - 1, weight)
            buffer.write_window(box, image, (weight > 0).float(), mask)


def has_window(buffer: ImageBuffer, shape: PaintedShape, surroundings: Surroundings) -> bool:
    """Return whether the model has filled `shape` with something dark or detailed, and not with wall or a smear."""
    colors = read_strided(buffer, shape.box, 1)
    gray = colors.mean(2)
    is_dark = np.median(gray[shape.area]) < MIN_SHADOW_RATIO * surroundings.wall_color.mean()
    is_detailed = np.median(np.abs(gray - ndimage.gaussian_filter(gray, 2))[shape.area]) > MIN_WINDOW_DETAIL
    return surroundings.measure_wall_fraction(colors[shape.area]) < 0.5 and bool(is_dark or is_detailed)


def render_shape(
    buffer: ImageBuffer,
    shape: PaintedShape,
    surroundings: Surroundings,
    wall_matrix: PointArray,
    strokes: Tensor,
    generator: torch.Generator,
) -> Tensor:
    style, box, area = shape.material.style, shape.box, to_tensor(shape.area)
    lines = (strokes / 2 + 1.5 * blur_image(strokes, 1)).clamp(max=1)
    if style == "sky":
        return render_sky(surroundings, box, generator)
    if style in ("opening", "implied opening"):  # Strokes inside it are bars, in the color of the wall.
        bars = lines * (1 - dilate_mask(1 - area, 2))
        return render_opening(surroundings, area, generator).lerp(
            to_tensor(surroundings.wall_color[None, None]), 0.8 * bars
        )
    if isinstance(style, str):
        colors = render_wall(buffer, surroundings, wall_matrix, box, generator)
    else:
        texture = project_texture(style.images, style.scale, wall_matrix, box, generator)
        colors = (texture / 2 + 0.5) * estimate_shading(surroundings, box)
    return colors if style == "implied wall" else colors * (1 - JOINT_DARKENING * lines)
