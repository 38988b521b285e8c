"""Operations on float32 HW or HWC arrays in [0, 1], and on 3 x 3 matrices that map (x, y) pixel centers."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..engine.image_buffer import BinaryMask, ImageBuffer, to_tensor
from ..image_ops import Box, interpolate_masked

FloatImage = NDArray[Any]
Matrix = NDArray[np.float64]
MAX_DIRECT_SIGMA = 6  # A wider blur is computed at a reduced resolution.


def scale_size(size: Sequence[int], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_array(array: NDArray[Any], size: Sequence[int], enlargement: int = cv2.INTER_LINEAR) -> NDArray[Any]:
    if tuple(size[:2]) == array.shape[:2]:
        return array
    interpolation = cv2.INTER_AREA if size[0] * size[1] < array.shape[0] * array.shape[1] else enlargement
    if array.ndim == 3 and array.shape[2] > 4:  # OpenCV's limit.
        return np.dstack([resize_array(array[..., i : i + 4], size, enlargement) for i in range(0, array.shape[2], 4)])
    resized = cv2.resize(array, (size[1], size[0]), interpolation=interpolation)
    return np.asarray(resized).reshape(*size[:2], *array.shape[2:])


def resize_valid_mask(valid_mask: BinaryMask, size: Sequence[int]) -> BinaryMask:
    """An output pixel is valid only if every input pixel in its area is."""
    if tuple(size[:2]) == valid_mask.shape:
        return valid_mask
    return resize_array(~valid_mask * np.uint16(65535), size) == 0


def read_srgb(
    buffer: ImageBuffer, valid_mask: BinaryMask | None = None, box: Box | None = None, scale: float = 1.0
) -> tuple[FloatImage, BinaryMask]:
    """Return `box` resized by `scale`, and its valid pixels. Invalid pixels are interpolated from valid ones."""
    box = box or Box(0, 0, *buffer.size)
    size = scale_size(box.size, scale)
    stored = buffer.get_colors(resize_array(buffer.pixels[box.slices], size))
    image = np.ascontiguousarray(buffer.to_srgb(stored)[0].permute(1, 2, 0).numpy())
    valid = np.ones(size, bool) if valid_mask is None else resize_valid_mask(valid_mask[box.slices], size).copy()
    return interpolate_invalid(image, valid), valid


def interpolate_invalid(array: FloatImage, valid_mask: BinaryMask) -> FloatImage:
    if valid_mask.all():
        return array
    invalid = to_tensor(~valid_mask)
    filled = interpolate_masked(to_tensor(array).masked_fill_(invalid.bool(), 0), invalid)
    return np.ascontiguousarray(filled[0].permute(1, 2, 0).numpy()).reshape(array.shape)


def to_gray(image: FloatImage) -> FloatImage:
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def blur_array(array: FloatImage, sigma: float) -> FloatImage:
    if sigma > MAX_DIRECT_SIGMA:
        reduced = resize_array(array, scale_size(array.shape, MAX_DIRECT_SIGMA / 2 / sigma))
        return resize_array(blur_array(reduced, MAX_DIRECT_SIGMA / 2), array.shape)
    return np.asarray(cv2.GaussianBlur(array, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)).reshape(array.shape)


def blur_weighted(array: FloatImage, weight: NDArray[Any], sigma: float, prior_weight: float = 1e-4) -> FloatImage:
    """Normalized convolution. The result tends to 0 where the local weight is below `prior_weight`."""
    weight = weight.astype(np.float32).reshape(*weight.shape, *[1] * (array.ndim - 2))
    return blur_array(array * weight, sigma) / (blur_array(weight, sigma) + prior_weight)


def normalize_contrast(gray: FloatImage, valid_mask: BinaryMask, sigma: float, fine_sigma: float = 0.8) -> FloatImage:
    """Return the band from `fine_sigma` to `sigma` with about unit local variance, and 0 on invalid pixels."""
    band = blur_weighted(gray, valid_mask, fine_sigma) - blur_weighted(gray, valid_mask, sigma)
    return band * valid_mask / np.sqrt(blur_weighted(band**2, valid_mask, 2 * sigma) + 0.01**2)


def compute_correlation(first: FloatImage, second: FloatImage, weight: NDArray[Any]) -> float:
    """Return the weighted cosine similarity of two zero-mean arrays."""
    energy = float((first**2 * weight).sum()) * float((second**2 * weight).sum())
    return float((first * second * weight).sum()) / max(energy**0.5, 1e-6)


def correlate_centered(image: FloatImage, kernel: FloatImage) -> FloatImage:
    return np.asarray(cv2.filter2D(image, -1, np.ascontiguousarray(kernel), borderType=cv2.BORDER_CONSTANT))


def compute_distance_to(mask: BinaryMask) -> FloatImage:
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5))


def create_window_matrix(box: Box, size: Sequence[int]) -> Matrix:
    """Return the map from the pixels of `box`, resized to `size`, to those of the whole image."""
    y_scale, x_scale = box.size[0] / size[0], box.size[1] / size[1]
    return np.array(
        [[x_scale, 0, box.left + x_scale / 2 - 0.5], [0, y_scale, box.top + y_scale / 2 - 0.5], [0, 0, 1.0]]
    )


def create_pixel_grid(size: Sequence[int]) -> FloatImage:
    """Return the (x, y) of each pixel, shape (H, W, 2)."""
    return np.dstack(np.meshgrid(np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)))


def transform_points(matrix: Matrix, points: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(cv2.perspectiveTransform(points.reshape(-1, 1, 2), matrix)).reshape(points.shape)


def get_corners(box: Box) -> NDArray[np.float64]:
    """Return (x, y), clockwise from the top left."""
    return np.array([(box.left, box.top), (box.right, box.top), (box.right, box.bottom), (box.left, box.bottom)], float)


def compute_jacobian(matrix: Matrix, point: NDArray[Any]) -> Matrix:
    origin, *neighbors = transform_points(matrix, point + np.array([(0.0, 0), (1, 0), (0, 1)]))
    return (np.array(neighbors) - origin).T


def sample_array(array: FloatImage, coordinates: FloatImage, interpolation: int = cv2.INTER_LINEAR) -> FloatImage:
    return np.asarray(cv2.remap(array, coordinates, None, interpolation, borderMode=cv2.BORDER_REPLICATE))


def sample_valid_mask(valid_mask: BinaryMask, coordinates: FloatImage) -> BinaryMask:
    """Return true where `coordinates` are inside the array, and depend only on valid pixels."""
    x, y = coordinates[..., 0], coordinates[..., 1]
    is_inside = (x > -1) & (y > -1) & (x < valid_mask.shape[1]) & (y < valid_mask.shape[0])
    return is_inside if valid_mask.all() else is_inside & (sample_array(valid_mask * np.float32(1), coordinates) > 0.99)
