"""Renders one shape as a material, as the wall around it, as sky or as an opening. Colors are in [0, 1]."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..engine.image_buffer import ImageBuffer, to_tensor
from ..errors import IntonacoError
from ..image_ops import Box, apply_low_pass, resize_image, sample_noise
from ..inpainters.quilting import quilt_texture, scale_reference
from .perspective import PointArray
from .surroundings import WALL_COLOR_TOLERANCE, Surroundings, sample_tensor, smooth_valid

MAX_WALL_EXTENT = 4  # Relative to the shape. Nearer to the horizon, the texture's last column is repeated.
SAMPLE_SIZES, MAX_SAMPLE_PATCHES, MIN_SAMPLE_PURITY = (64, 44, 30, 20, 14), 12, 0.93
MIN_SAMPLE_AREA = 60**2  # A smaller sample repeats visibly.
MAX_DETAIL_FACTOR = 3  # Of the median contrast. Anything stronger is part of a sill or an ornament.
DAYLIGHT_LEVEL = 0.8  # The highlights of a scene that is exposed as the references are.
MAX_OPENING_LEVEL = 0.16


def project_to_wall(wall_matrix: PointArray, bounds: Box) -> Box:
    corners = np.array([(x, y, 1.0) for x in bounds[1::2] for y in bounds[::2]]) @ np.linalg.inv(wall_matrix).T
    limit = MAX_WALL_EXTENT * max(bounds.size)
    points = (corners[:, 1::-1] / corners[:, 2:].clip(1e-3)).clip(-limit, limit)
    return Box(*(points.min(0) - 2).astype(int).tolist(), *(points.max(0) + 2).astype(int).tolist())


def project_texture(
    references: Sequence[Tensor], scale: float, wall_matrix: PointArray, bounds: Box, generator: torch.Generator
) -> Tensor:
    """Quilt `references` on the plane of the wall, and return `bounds` of its image."""
    extent = project_to_wall(wall_matrix, bounds)
    texture = quilt_texture([scale_reference(x, scale, extent.size) for x in references], extent.size, generator)
    size = np.minimum(extent.size, 1.25 * np.array(bounds.size)).astype(int).clip(1)  # Against aliasing.
    y_scale, x_scale = size / extent.size
    to_texture = np.array([[x_scale, 0, -x_scale * extent.left], [0, y_scale, -y_scale * extent.top], [0, 0, 1]])
    return sample_tensor(resize_image(texture, size.tolist()), to_texture @ np.linalg.inv(wall_matrix), bounds)


def estimate_shading(surroundings: Surroundings, bounds: Box) -> Tensor:
    """Return the light on the wall relative to its best-lit part, times the exposure of the scene."""
    luminance = surroundings.smooth_colors.mean(2)
    lit_level = np.quantile(luminance[surroundings.wall_mask], 0.75)
    exposure = np.clip(np.quantile(luminance[surroundings.solid_mask], 0.98) / DAYLIGHT_LEVEL, 0.3, 1.2) ** 0.7
    return exposure * ((surroundings.estimate_wall_colors(bounds).mean(1, True) + 0.02) / (lit_level + 0.02)).clamp(
        0.4, 1.3
    )


def sample_wall_patches(buffer: ImageBuffer, surroundings: Surroundings, wall_matrix: PointArray) -> list[Tensor]:
    """Return the largest squares of plain intact wall near the shape, rectified and divided by their smooth color."""
    is_plain = np.linalg.norm(surroundings.smooth_colors - surroundings.wall_color, axis=2) < 2 * WALL_COLOR_TOLERANCE
    max_roughness = 1.1 * np.median(surroundings.roughness[surroundings.wall_mask])  # Excludes carving and joints.
    for size in SAMPLE_SIZES:
        purity = ndimage.uniform_filter((is_plain & surroundings.wall_mask).astype(np.float32), size)
        is_intact = ndimage.minimum_filter(surroundings.solid_mask, size + 1, mode="constant")
        roughness = ndimage.uniform_filter(surroundings.roughness, size)
        is_intact &= (roughness <= max_roughness) | (size == SAMPLE_SIZES[-1])
        costs = 10 * roughness + 2e-4 * surroundings.distance
        scores = np.where(is_intact & (purity >= MIN_SAMPLE_PURITY), purity - costs, -np.inf)
        patches: list[Tensor] = []
        min_score = scores.max() - 0.15
        while len(patches) < MAX_SAMPLE_PATCHES and scores.max() > min_score:
            row, column = divmod(int(scores.argmax()), scores.shape[1])
            scores[Box(row, column, row, column).expand_bounds(size // 2, scores.shape).slices] = -np.inf
            box = (
                Box(0, 0, size, size)
                .shift_bounds(row - size // 2, column - size // 2)
                .scale_bounds(surroundings.stride)
            )
            box = box.shift_bounds(*surroundings.box[:2]).expand_bounds(0, buffer.size)
            # The wall's axes at the shape, shrunk until the parallelogram fits into `box`.
            axes = wall_matrix[:2, :2] - np.outer(wall_matrix[:2, 2], wall_matrix[2, :2])
            half_size = int(min(box.size) / 2 / max(1, np.abs(axes).sum(1).max()))
            matrix = np.vstack([np.column_stack([axes, np.divide(box.size[::-1], 2)]), [0, 0, 1]])
            patch = sample_tensor(
                buffer.read_window(box) / 2 + 0.5, matrix, Box(-half_size, -half_size, half_size, half_size)
            )
            detail = (patch + 0.05) / (apply_low_pass(patch, half_size) + 0.05) - 1
            limit = MAX_DETAIL_FACTOR * float(detail.abs().median())
            patches.append(1 + detail.clamp(-limit, limit))
        if len(patches) * size**2 >= MIN_SAMPLE_AREA or (patches and size == SAMPLE_SIZES[-1]):
            return patches
    return [torch.ones(1, 3, 16, 16)]


def render_wall(
    buffer: ImageBuffer, surroundings: Surroundings, wall_matrix: PointArray, bounds: Box, generator: torch.Generator
) -> Tensor:
    texture = project_texture(sample_wall_patches(buffer, surroundings, wall_matrix), 1, wall_matrix, bounds, generator)
    return texture * (surroundings.estimate_wall_colors(bounds) + 0.05) - 0.05


def render_sky(surroundings: Surroundings, bounds: Box, generator: torch.Generator) -> Tensor:
    if not (sky_mask := surroundings.sky_mask).any():
        x, y = surroundings.center
        raise IntonacoError(f"No sky is visible near the shape at {x:.0f},{y:.0f}; give it another style.")
    sky_mask = (
        eroded
        if (eroded := sky_mask & ~ndimage.maximum_filter(surroundings.valid_mask & ~sky_mask, 5)).any()
        else sky_mask
    )
    colors = smooth_valid(surroundings.colors, sky_mask, 1.5)
    sky = surroundings.interpolate_colors(colors, sky_mask, bounds)
    return sky + float(np.median(np.abs(surroundings.colors - colors)[sky_mask])) * sample_noise(sky[:, :1], generator)


def render_opening(surroundings: Surroundings, area: Tensor, generator: torch.Generator) -> Tensor:
    """Return the color of the darkest things nearby, darker still under the lintel."""
    colors = surroundings.smooth_colors[surroundings.solid_mask]
    color = colors[colors.mean(1) <= np.quantile(colors.mean(1), 0.02)].mean(0)
    color *= min(1, MAX_OPENING_LEVEL / (color.mean() + 1e-6))
    depth = area.cumsum(2) / area.sum(2, True).max()
    return to_tensor(color[None, None]) * (0.7 + 0.5 * depth) + 0.004 * sample_noise(area, generator)
