"""What the intact pixels around a shape show: sky, the wall's color and light, and its perspective."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ..engine.image_buffer import BinaryMask, ImageBuffer, to_tensor
from ..image_ops import Box, interpolate_masked
from .perspective import PointArray, create_wall_matrix, estimate_vanishing_points

MAX_SURROUNDINGS_SIZE, MIN_SURROUNDINGS_MARGIN = 640, 96
MAX_SKY_GRADIENT, SKY_SEED_FRACTION = 0.012, 0.15  # Sky reaches into this top part of the image.
WALL_COLOR_TOLERANCE, WALL_CHROMATICITY_TOLERANCE = 0.1, 0.07
MIN_SHADOW_RATIO = 0.4  # Anything darker is an opening, and not shadow on the wall.


def read_strided(buffer: ImageBuffer, box: Box, stride: int) -> NDArray[Any]:
    """Return sRGB in [0, 1], shape (H, W, 3)."""
    pixels = buffer.get_colors(buffer.pixels[box.slices][::stride, ::stride])
    return buffer.to_srgb(np.ascontiguousarray(pixels))[0].permute(1, 2, 0).numpy()


def smooth_valid(array: NDArray[Any], valid_mask: BinaryMask, sigma: float) -> NDArray[Any]:
    weight = np.atleast_3d(valid_mask).astype(np.float32)
    weighted, total = (ndimage.gaussian_filter(x, sigma, axes=(0, 1)) for x in (array * weight, weight))
    return np.asarray(weighted / total.clip(1e-6))


def interpolate_along_axes(colors: NDArray[Any], source_mask: BinaryMask) -> tuple[NDArray[Any], BinaryMask]:
    """Interpolate along rows and columns, preferring the one whose ends agree, so that a shadow's edge continues.

    Return also the pixels that have a source on both sides along some axis.
    """
    total, total_weight = np.zeros_like(colors), np.zeros_like(colors[..., :1])
    for axis, length in enumerate(source_mask.shape):
        indices, is_source = np.atleast_3d(np.indices(source_mask.shape)[axis]), source_mask[..., None]
        before = np.maximum.accumulate(np.where(is_source, indices, -1), axis)
        after = np.flip(np.minimum.accumulate(np.flip(np.where(is_source, indices, length), axis), axis), axis)
        first, second = (np.take_along_axis(colors, ends.clip(0, length - 1), axis) for ends in (before, after))
        span, disagreement = (after - before).clip(1), np.abs(first - second).max(2, keepdims=True)
        weight = ((before >= 0) & (after < length)) / (span * (disagreement + 0.04) ** 2)
        total += weight * (first + (second - first) * (indices - before) / span)
        total_weight += weight
    return total / total_weight.clip(1e-12), total_weight[..., 0] > 0


def detect_sky(buffer: ImageBuffer, hidden_mask: BinaryMask) -> tuple[BinaryMask, int]:
    """Return the bright, smooth, cool pixels that are connected to the top of the image, and their stride."""
    stride = ceil(max(buffer.size) / MAX_SURROUNDINGS_SIZE)
    valid = ~hidden_mask[::stride, ::stride]
    colors = smooth_valid(read_strided(buffer, Box(0, 0, *buffer.size), stride), valid, 0.7)
    is_smooth = (
        np.abs(np.gradient(np.pad(colors, [(1, 1), (1, 1), (0, 0)], "edge"), axis=(0, 1))).max((0, 3))[1:-1, 1:-1]
        < MAX_SKY_GRADIENT
    )
    labels = ndimage.label(valid & is_smooth & (colors[..., 2] > 0.5) & (colors[..., 2] > colors[..., 0] - 0.02))[0]
    is_seed = np.zeros(labels.max() + 1, bool)
    is_seed[labels[: ceil(SKY_SEED_FRACTION * len(labels))]] = True
    is_seed &= np.bincount(labels.ravel()) > 0.002 * labels.size
    return is_seed[labels] & (labels > 0), stride


@dataclass(frozen=True)
class Surroundings:
    """Arrays are `box` of the image, at every `stride`-th pixel."""

    box: Box
    stride: int
    image_size: tuple[int, int]
    colors: NDArray[Any]  # Black on invalid pixels.
    area: BinaryMask  # The shape.
    valid_mask: BinaryMask
    sky_mask: BinaryMask

    @classmethod
    def read_around(
        cls, buffer: ImageBuffer, hidden_mask: BinaryMask, sky: tuple[BinaryMask, int], bounds: Box, area: BinaryMask
    ) -> "Surroundings":
        """`area` is the shape within `bounds`, and `sky` is from `detect_sky`."""
        box = bounds.expand_bounds(max(MIN_SURROUNDINGS_MARGIN, *bounds.size), buffer.size)
        stride = ceil(max(box.size) / MAX_SURROUNDINGS_SIZE)
        valid = ~hidden_mask[box.slices][::stride, ::stride]
        reduced_area = np.zeros_like(valid)
        reduced_area[*((np.argwhere(area) + bounds[:2] - box[:2]) // stride).T] = True
        rows, columns = (np.arange(start, stop, stride) // sky[1] for start, stop in (box[::2], box[1::2]))
        sky_mask = sky[0][np.ix_(rows, columns)] & valid
        return cls(
            box,
            stride,
            buffer.size,
            read_strided(buffer, box, stride) * valid[..., None],
            reduced_area,
            valid,
            sky_mask,
        )

    @cached_property
    def to_image(self) -> PointArray:
        return np.array([[self.stride, 0, self.box.left], [0, self.stride, self.box.top], [0, 0, 1.0]])

    @cached_property
    def center(self) -> PointArray:
        return (self.to_image @ np.append(np.argwhere(self.area).mean(0)[::-1], 1))[:2]

    @cached_property
    def distance(self) -> NDArray[Any]:
        return np.asarray(ndimage.distance_transform_edt(~self.area))

    @cached_property
    def solid_mask(self) -> BinaryMask:
        """The valid pixels that are not sky, or all of them if there are too few."""
        solid: BinaryMask = self.valid_mask & ~ndimage.maximum_filter(self.sky_mask, 9)
        return solid if solid.sum() > 64 else self.valid_mask

    @cached_property
    def smooth_colors(self) -> NDArray[Any]:
        return smooth_valid(self.colors, self.valid_mask, 1.2)

    @cached_property
    def roughness(self) -> NDArray[Any]:
        """The local mean of the absolute high-pass."""
        detail = np.abs(self.colors - smooth_valid(self.colors, self.valid_mask, 3)).mean(2, keepdims=True)
        return smooth_valid(detail, self.valid_mask, 2)[..., 0]

    @cached_property
    def wall_color(self) -> NDArray[Any]:
        """The most frequent color near the shape, by mean shift."""
        colors, distances = self.smooth_colors[self.solid_mask], self.distance[self.solid_mask]
        nearest = np.argsort(distances, kind="stable")[: max(1000, len(colors) // 6)]
        colors = colors[nearest[:: max(1, len(nearest) // 600)]]
        is_near = np.linalg.norm(colors[:, None] - colors, axis=2) < WALL_COLOR_TOLERANCE
        return np.asarray(colors[is_near[is_near.sum(1).argmax()]].mean(0))

    @cached_property
    def wall_mask(self) -> BinaryMask:
        """The intact pixels of the wall's hue, whether lit or in shadow."""
        ratios = np.log((self.smooth_colors + 0.05) / (self.wall_color + 0.05))
        is_wall = (ratios.std(2) < WALL_CHROMATICITY_TOLERANCE) & (np.abs(ratios.mean(2)) < -np.log(MIN_SHADOW_RATIO))
        wall: BinaryMask = self.solid_mask & is_wall
        return wall if wall.any() else self.solid_mask

    def estimate_wall_matrix(self) -> PointArray | None:
        if (points := estimate_vanishing_points(self.colors.mean(2), self.valid_mask, self.area)) is None:
            return None
        return create_wall_matrix(self.to_image @ points[0], self.to_image @ points[1], self.center, self.image_size)

    def interpolate_colors(self, colors: NDArray[Any], source_mask: BinaryMask, bounds: Box) -> Tensor:
        """Extend `colors` from `source_mask`, and return `bounds` of the image at full resolution."""
        unknown = to_tensor(~source_mask)
        field = interpolate_masked(to_tensor(colors) * (1 - unknown), unknown)
        return sample_tensor(field, np.linalg.inv(self.to_image), bounds)

    def estimate_wall_colors(self, bounds: Box) -> Tensor:
        """Return the wall without its texture. Joints, frames and moldings are excluded by their roughness."""
        is_plain = self.wall_mask & (self.roughness <= np.quantile(self.roughness[self.wall_mask], 0.6) + 0.005)
        is_plain &= ndimage.uniform_filter(is_plain.astype(np.float32), 15) > 0.4  # Not a thin band under a cornice.
        is_plain = is_plain if is_plain.any() else self.wall_mask
        colors, is_known = interpolate_along_axes(smooth_valid(self.colors, is_plain, 4), is_plain)
        return self.interpolate_colors(smooth_valid(colors, is_known, 3), is_known, bounds)

    def measure_wall_fraction(self, colors: NDArray[Any]) -> float:
        return float((np.linalg.norm(colors - self.wall_color, axis=-1) < 2 * WALL_COLOR_TOLERANCE).mean())

    def is_plain_facade(self) -> bool:
        """Return whether the shape borders on plain wall nearly everywhere, and that wall has dark openings."""
        border = self.valid_mask & (self.distance <= 4)
        is_dark = self.smooth_colors[self.solid_mask].mean(1) < MIN_SHADOW_RATIO * self.wall_color.mean()
        return bool(border.any() and is_dark.mean() > 0.05 and self.wall_mask[border].mean() > 0.7)


def sample_tensor(tensor: Tensor, matrix: PointArray, box: Box) -> Tensor:
    """Return `tensor` at the image of each (x, y) of `box` under the homography `matrix`."""
    axes = (torch.arange(start, stop, dtype=torch.float32) for start, stop in (box[1::2], box[::2]))
    x, y = torch.meshgrid(*axes, indexing="xy")
    points = torch.stack([x, y, torch.ones_like(x)], 2) @ torch.from_numpy(matrix.T).float()
    grid = (2 * points[..., :2] / points[..., 2:].clamp(min=1e-6) + 1) / torch.tensor(tensor.shape[:1:-1]) - 1
    return F.grid_sample(tensor, grid[None], padding_mode="border", align_corners=False)
