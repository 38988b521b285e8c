"""Smooth non-rigid alignment: Gauss-Newton on a grid of displacements, with a thin-plate regularizer."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from ..engine.image_buffer import BinaryMask
from .arrays import (
    FloatImage,
    blur_weighted,
    create_pixel_grid,
    normalize_contrast,
    resize_array,
    resize_valid_mask,
    sample_array,
    sample_valid_mask,
    scale_size,
)

MIN_GRID_SPACING, MAX_GRID_SIZE = 12, 28  # In pixels, and in nodes along the longer side.
MIN_LEVEL_SIZE, MAX_LEVEL_COUNT, ITERATION_COUNT = 40, 4, 3
BENDING_WEIGHT, STRETCH_WEIGHT, DISPLACEMENT_WEIGHT = 0.06, 0.003, 1e-5
CONTRAST_SIGMA = 4


@lru_cache(maxsize=16)
def create_regularizer(row_count: int, column_count: int) -> Any:
    """Return the quadratic penalty on a grid whose x and y displacements are interleaved."""

    def create_difference(row_order: int, column_order: int) -> Any:
        rows, columns = np.diff(np.eye(row_count), row_order, 0), np.diff(np.eye(column_count), column_order, 0)
        return sparse.kron(sparse.csr_array(rows), sparse.csr_array(columns))

    weights = {(2, 0): BENDING_WEIGHT, (0, 2): BENDING_WEIGHT, (1, 1): 2 * BENDING_WEIGHT}
    weights |= {(1, 0): STRETCH_WEIGHT, (0, 1): STRETCH_WEIGHT, (0, 0): DISPLACEMENT_WEIGHT}
    penalty = sum(weight * (matrix := create_difference(*orders)).T @ matrix for orders, weight in weights.items())
    return sparse.kron(penalty, sparse.eye_array(2)).tocsr()


def solve_grid_update(terms: FloatImage, grid: FloatImage, stiffness: float) -> FloatImage:
    """`terms` has each node's mean of dx dx, dx dy, dy dy, dx residual and dy residual."""
    regularizer, terms = stiffness * create_regularizer(*grid.shape[:2]), terms.reshape(-1, 5)
    lower = sparse.tril(regularizer, format="coo")
    bands = np.zeros((4 * grid.shape[1] + 3, grid.size))
    bands[lower.row - lower.col, lower.col] = lower.data
    bands[0] += terms[:, [0, 2]].ravel()
    bands[1, ::2] += terms[:, 1]
    update = solveh_banded(bands, terms[:, 3:].ravel() - regularizer @ grid.ravel(), lower=True, check_finite=False)
    return np.asarray(update, np.float32).reshape(grid.shape)


def estimate_flow(
    target: FloatImage, source: FloatImage, target_valid: BinaryMask, source_valid: BinaryMask, stiffness: float = 1.0
) -> FloatImage:
    """Return the (H, W, 2) displacement at which gray `source` matches gray `target`. It is smooth across holes."""
    size = target.shape
    spacing = max(MIN_GRID_SPACING, max(size) / MAX_GRID_SIZE)
    grid_size = [max(3, round(length / spacing)) for length in size]
    grid = np.zeros((*grid_size, 2), np.float32)
    level_count = int(np.clip(np.log2(min(size) / MIN_LEVEL_SIZE) + 1, 1, MAX_LEVEL_COUNT))
    for factor in reversed([2**level for level in range(level_count)]):
        level_size = scale_size(size, 1 / factor)
        fixed, moving = (resize_array(image, level_size) for image in (target, source))
        fixed_valid, moving_valid = (resize_valid_mask(mask, level_size) for mask in (target_valid, source_valid))
        pixel_grid = create_pixel_grid(level_size)
        for _ in range(ITERATION_COUNT):
            coordinates = pixel_grid + resize_array(grid, level_size, cv2.INTER_CUBIC) / factor
            # Both images are normalized over the same pixels, or the border of a hole would bias the flow.
            valid = fixed_valid & sample_valid_mask(moving_valid, coordinates)
            warped = sample_array(moving, coordinates, cv2.INTER_CUBIC)
            first, second = (normalize_contrast(image, valid, CONTRAST_SIGMA) for image in (fixed, warped))
            residual, mean = first - second, (first + second) / 2
            dx, dy = (cv2.Sobel(mean, cv2.CV_32F, *order, ksize=1, scale=0.5 / factor) for order in ((1, 0), (0, 1)))
            weight = cv2.erode(valid.view(np.uint8), None) / (blur_weighted(residual**2, valid, 3) + 0.03)
            products = (dx * dx, dx * dy, dy * dy, dx * residual, dy * residual)
            terms = np.dstack([resize_array(weight * product, grid_size) for product in products])
            grid += solve_grid_update(terms, grid, stiffness / factor).clip(-2 * factor, 2 * factor)
    return resize_array(grid, size, cv2.INTER_CUBIC)
