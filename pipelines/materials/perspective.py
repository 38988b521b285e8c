"""The plane of a wall, from its vanishing points or from four corners. Points are homogeneous (x, y, w)."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..engine.image_buffer import BinaryMask
from ..errors import IntonacoError

PointArray = NDArray[np.float64]
ORIENTATION_BIN_COUNT, MIN_SEGMENT_GRADIENT, MIN_SEGMENT_LENGTH = 12, 0.012, 14
MAX_HYPOTHESIS_SEGMENTS, MIN_SUPPORT_COUNT, MIN_SUPPORT_FRACTION = 48, 6, 0.45
ANGLE_TOLERANCE = np.radians(1.5)
MIN_CONVERGENCE_GAIN = 1.2  # In support, over that of parallel lines.
MAX_HORIZONTAL_TILT, MAX_VERTICAL_TILT = np.radians(50), np.radians(20)
FOCAL_LENGTH_FACTOR = 1.1  # Of the image's longer side. It sets only the foreshortening, not the direction of courses.


def detect_line_segments(gray: NDArray[Any], valid_mask: BinaryMask) -> tuple[PointArray, PointArray]:
    """Return the center and the extent of each line of pixels with one gradient direction (Burns et al. 1986)."""
    dy, dx = (ndimage.gaussian_filter(gray, 1, order) for order in ((1, 0), (0, 1)))
    magnitude = np.hypot(dx, dy) * ndimage.minimum_filter(valid_mask, 7)
    bins = np.round(np.arctan2(dy, dx) * ORIENTATION_BIN_COUNT / np.pi) % (2 * ORIENTATION_BIN_COUNT)
    centers, vectors = [], []
    for index in range(2 * ORIENTATION_BIN_COUNT):  # Overlapping pairs of bins, so that no direction is on a boundary.
        is_member = ((bins - index) % (2 * ORIENTATION_BIN_COUNT) < 2) & (magnitude > MIN_SEGMENT_GRADIENT)
        labels = ndimage.label(is_member, np.ones((3, 3)))[0][is_member] - 1
        (y, x), weight = np.nonzero(is_member), magnitude[is_member].astype(float)
        total, *sums = (np.bincount(labels, weight * term) for term in (1, x, y, x * x, x * y, y * y))
        mean_x, mean_y, xx, xy, yy = (value / total for value in sums)
        xx, xy, yy = xx - mean_x**2, xy - mean_x * mean_y, yy - mean_y**2
        spread, angle = np.hypot((xx - yy) / 2, xy), np.arctan2(2 * xy, xx - yy) / 2
        length, width = (np.sqrt(12 * ((xx + yy) / 2 + sign * spread).clip(0)) for sign in (1, -1))
        is_line = (length > MIN_SEGMENT_LENGTH) & (length > 5 * width)
        centers.append(np.stack([mean_x, mean_y], 1)[is_line])
        vectors.append((length * np.array([np.cos(angle), np.sin(angle)])).T[is_line])
    return np.concatenate(centers), np.concatenate(vectors)


def find_vanishing_point(centers: PointArray, vectors: PointArray, weights: PointArray) -> PointArray | None:
    """Return the point at which the most weight converges. `centers` are relative to the shape, and about 1 in size."""
    if len(centers) < MIN_SUPPORT_COUNT:
        return None
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    lines = np.cross(np.insert(centers, 2, 1, 1), np.insert(directions, 2, 0, 1))
    first, second = np.array(list(combinations(np.argsort(-weights)[:MAX_HYPOTHESIS_SEGMENTS], 2))).T
    points = np.cross(lines[first], lines[second])
    distances = np.linalg.norm(points[:, None, :2] - points[:, None, 2:] * centers, axis=2)
    is_inlier = np.abs(points @ lines.T) < np.sin(ANGLE_TOLERANCE) * distances
    is_inlier &= (np.linalg.norm(points[:, :2], axis=1) > np.abs(points[:, 2]))[:, None]  # Outside the surroundings.
    is_parallel = np.abs(directions @ directions.T) > np.cos(ANGLE_TOLERANCE)
    support, parallel_support = (rows[(rows @ weights).argmax()] for rows in (is_inlier, is_parallel))
    # Beside nearly collinear segments, a single stray one would otherwise decide the convergence.
    converges = weights[support].sum() > MIN_CONVERGENCE_GAIN * weights[parallel_support].sum()
    support = support if converges else parallel_support
    if support.sum() < MIN_SUPPORT_COUNT or weights[support].sum() < MIN_SUPPORT_FRACTION * weights.sum():
        return None
    # Collinear segments do not locate the point along their line, so a weak prior puts it at infinity.
    scatter = np.average(lines[support, :, None] * lines[support, None], 0, weights[support]) + np.diag([0, 0, 1e-3])
    if not converges:
        return np.append(np.linalg.eigh(scatter[:2, :2])[1][:, 0], 0)
    return np.asarray(np.linalg.eigh(scatter)[1][:, 0])


def create_wall_matrix(
    horizontal: PointArray, vertical: PointArray, center: ArrayLike, size: tuple[int, int]
) -> PointArray:
    """Return the homography from the wall to an image of `size`. At `center`, the origin, a unit is one pixel high."""
    focal_length, origin = FOCAL_LENGTH_FACTOR * max(size), np.append(center, 1.0)
    camera = np.array([[focal_length, 0, size[1] / 2], [0, focal_length, size[0] / 2], [0, 0, 1]])
    axes = np.stack([point / np.linalg.norm(np.linalg.solve(camera, point)) for point in (horizontal, vertical)], 1)
    jacobian = axes[:2] - np.outer(origin[:2], axes[2])
    return np.column_stack([axes * np.copysign(1, np.diag(jacobian)) / np.linalg.norm(jacobian[:, 1]), origin])


def fit_wall_to_corners(corners: ArrayLike, center: ArrayLike, size: tuple[int, int]) -> PointArray:
    points = np.asarray(corners, float)
    if points.shape != (4, 2):
        raise IntonacoError("`corners` must be four points [x, y].")
    points = np.insert(points, 2, 1, 1)
    top, right, bottom, left = sides = np.cross(points, np.roll(points, -1, 0))
    if not ((sides * np.roll(points, -2, 0)).sum(1) > 0).all():
        raise IntonacoError("`corners` must be a convex quadrilateral, clockwise from the top left.")
    return create_wall_matrix(np.cross(top, bottom), np.cross(left, right), center, size)


def estimate_vanishing_points(
    gray: NDArray[Any], valid_mask: BinaryMask, area: BinaryMask
) -> tuple[PointArray, PointArray] | None:
    """Return those of the horizontal and the vertical lines around `area`, or None if no horizontal ones agree."""
    centers, vectors = detect_line_segments(gray, valid_mask)
    origin, radius = np.argwhere(area).mean(0)[::-1], max(area.shape) / 2
    distances = ndimage.distance_transform_edt(~area)[*centers.round().astype(int).T[::-1]]
    weights = np.linalg.norm(vectors, axis=1) * np.exp(-4 * distances / radius)
    tilts = np.arctan2(np.abs(vectors[:, 1]), np.abs(vectors[:, 0]))
    horizontal, vertical = (
        find_vanishing_point((centers[selection] - origin) / radius, vectors[selection], weights[selection])
        for selection in (tilts < MAX_HORIZONTAL_TILT, tilts > np.pi / 2 - MAX_VERTICAL_TILT)
    )
    if horizontal is None:
        return None
    to_pixels = np.array([[radius, 0, origin[0]], [0, radius, origin[1]], [0, 0, 1]])
    return to_pixels @ horizontal, to_pixels @ (np.array([0, 1.0, 0]) if vertical is None else vertical)
