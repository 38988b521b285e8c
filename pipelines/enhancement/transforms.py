"""Grids of affine color transforms: arrays of shape (H, W, 3, 4) that act on sRGB in [0, 1] and a constant 1."""

import numpy as np
from numpy.typing import ArrayLike

from ..engine.image_buffer import BinaryMask, ImageBuffer, to_tensor
from ..evidence.arrays import FloatImage, read_srgb, resize_array
from ..image_ops import Box

TransformGrid = FloatImage
STRIP_PIXELS = 2**19
ROLL_OFF_WIDTH = 0.08


def create_transform(matrix: ArrayLike, offset: ArrayLike = 0.0) -> TransformGrid:
    """`matrix` broadcasts to (H, W, 3, 3), and `offset` to (H, W, 3)."""
    matrix, offset = np.asarray(matrix, np.float32), np.asarray(offset, np.float32)
    size = np.broadcast_shapes(matrix.shape[:-2], offset.shape[:-1], (1, 1))
    return np.concatenate([np.broadcast_to(matrix, (*size, 3, 3)), np.broadcast_to(offset, (*size, 3))[..., None]], 3)


def resize_transform(transform: TransformGrid, size: tuple[int, ...]) -> TransformGrid:
    return resize_array(transform.reshape(*transform.shape[:2], 12), size).reshape(*size[:2], 3, 4)


def compose_transforms(second: TransformGrid, first: TransformGrid) -> TransformGrid:
    size = tuple(np.maximum(first.shape[:2], second.shape[:2]).tolist())
    first, second = resize_transform(first, size), resize_transform(second, size)
    composed = second[..., :3] @ first
    composed[..., 3] += second[..., 3]
    return composed


def apply_transform(transform: TransformGrid, image: FloatImage) -> FloatImage:
    transform = resize_transform(transform, image.shape)
    return np.asarray(np.einsum("hwij,hwj->hwi", transform[..., :3], image) + transform[..., 3])


def roll_off_values(before: FloatImage, after: FloatImage) -> FloatImage:
    """Compress values that were moved towards black or white, so that they keep their order instead of clipping."""
    low, high = np.minimum(before, ROLL_OFF_WIDTH), np.maximum(before, 1 - ROLL_OFF_WIDTH)
    below, above = np.maximum(low - after, 0), np.maximum(after - high, 0)
    return after.clip(low, high) - low * below / (low + below + 1e-9) + (1 - high) * above / (1 - high + above + 1e-9)


def write_transformed(buffer: ImageBuffer, transform: TransformGrid, protected_mask: BinaryMask | None) -> None:
    """Transform `buffer` in place, one strip at a time."""
    (height, width), row_count = buffer.size, len(transform)
    rows = resize_transform(transform, (row_count, width))
    strip_height = max(1, STRIP_PIXELS // width)
    for top in range(0, height, strip_height):
        box = Box(top, 0, min(height, top + strip_height), width)
        positions = ((np.arange(box.top, box.bottom) + 0.5) * row_count / height - 0.5).clip(0, row_count - 1)
        weights = np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(row_count))).astype(np.float32)
        is_used, before = weights.any(0), read_srgb(buffer, box=box)[0]
        after = roll_off_values(before, apply_transform(np.tensordot(weights[:, is_used], rows[is_used], 1), before))
        write_mask = to_tensor(np.ones(box.size, bool) if protected_mask is None else ~protected_mask[box.slices])
        buffer.write_window(box, 2 * to_tensor(after) - 1, write_mask, 0 * write_mask)
