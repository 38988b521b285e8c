"""Example-based super-resolution: copies fine texture that the source lacks from similar patches of the image."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..engine.image_buffer import BinaryMask
from .arrays import FloatImage, blur_array, blur_weighted, resize_array, resize_valid_mask, scale_size, to_gray
from .color_matching import sample_indices

EXAMPLE_SIZE, EXAMPLE_STRIDE = 6, 3  # At the scale of the search.
MAX_SEARCH_PIXELS, MAX_EXAMPLE_COUNT, COMPONENT_COUNT = 1024**2, 20_000, 10
TEXTURE_GAIN = 0.6
MAX_TEXTURE_DEVIATIONS = 3  # A larger residual is damage or misalignment, and not texture.


def add_fine_texture(
    matched: FloatImage, target: FloatImage, valid_mask: BinaryMask, fill_mask: BinaryMask, pixel_size: float
) -> FloatImage:
    """Add, on `fill_mask`, the high frequencies by which `target` exceeds `matched` in similar valid patches."""
    factor = max(1, round(pixel_size / 2), int(np.ceil((valid_mask.size / MAX_SEARCH_PIXELS) ** 0.5)))
    size, patch_size = scale_size(valid_mask.shape, 1 / factor), EXAMPLE_SIZE * factor
    kernel = np.ones((EXAMPLE_SIZE, EXAMPLE_SIZE), np.uint8)
    valid = resize_valid_mask(valid_mask, size).view(np.uint8)
    is_example = cv2.erode(valid, kernel, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0
    is_query = cv2.dilate((~resize_valid_mask(~fill_mask, size)).view(np.uint8), kernel, anchor=(0, 0)) > 0
    queries = np.argwhere(is_query[::EXAMPLE_STRIDE, ::EXAMPLE_STRIDE]) * EXAMPLE_STRIDE
    if is_example.sum() < 100 or not len(queries):
        return matched
    examples = np.stack(sample_indices(is_example, MAX_EXAMPLE_COUNT), 1)

    def extract_patches(array: FloatImage, corners: FloatImage, length: int) -> FloatImage:
        padded = np.pad(array, [(0, 2 * length)] * 2, "edge")
        return np.lib.stride_tricks.sliding_window_view(padded, (length, length))[*corners.T]

    reduced = resize_array(matched, size)
    gray, colors = to_gray(reduced), blur_array(reduced, 2)
    detail = gray - blur_array(gray, 1.5)
    keys, query_keys = (extract_patches(detail, x, EXAMPLE_SIZE).reshape(len(x), -1) for x in (examples, queries))
    basis = np.linalg.eigh(keys.T @ keys)[1][:, -COMPONENT_COUNT:]
    tree = KDTree(np.hstack([keys @ basis, 0.15 * colors[*examples.T]]))
    nearest = examples[tree.query(np.hstack([query_keys @ basis, 0.15 * colors[*queries.T]]), eps=1)[1]]

    residual = to_gray(target - matched)
    residual -= blur_weighted(residual, valid_mask, max(1, 0.6 * pixel_size))
    limit = MAX_TEXTURE_DEVIATIONS * residual[valid_mask].std()
    scale = np.divide(valid_mask.shape, size)
    patches = extract_patches(
        residual.clip(-limit, limit) * valid_mask, (nearest * scale).round().astype(int), patch_size
    )
    ramp = np.sin(np.pi * (np.arange(patch_size, dtype=np.float32) + 0.5) / patch_size) ** 2  # Overlaps sum to 1.
    texture = np.zeros(np.add(valid_mask.shape, 2 * patch_size), np.float32)
    for (top, left), patch in zip((queries * scale).round().astype(int), patches * ramp * ramp[:, None], strict=True):
        texture[top : top + patch_size, left : left + patch_size] += patch
    return matched + TEXTURE_GAIN * (texture[: valid_mask.shape[0], : valid_mask.shape[1]] * fill_mask)[..., None]
