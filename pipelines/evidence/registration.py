"""Registers two images of the same surface: a homography from keypoints, then a smooth correction for each window."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..engine.image_buffer import BinaryMask, ImageBuffer
from ..errors import IntonacoError
from ..image_ops import Box
from .arrays import (
    FloatImage,
    Matrix,
    compute_correlation,
    compute_jacobian,
    create_pixel_grid,
    create_window_matrix,
    get_corners,
    normalize_contrast,
    read_srgb,
    resize_array,
    resize_valid_mask,
    sample_array,
    sample_valid_mask,
    scale_size,
    to_gray,
    transform_points,
)
from .flow import CONTRAST_SIGMA, estimate_flow

MIN_KEYPOINT_IMAGE_SIZE, MAX_KEYPOINT_IMAGE_SIZE, MAX_KEYPOINT_COUNT = 256, 1280, 6000
MIN_INLIER_COUNT, MAX_ANISOTROPY = 7, 4
MAX_FLOW_IMAGE_SIZE = 640
MIN_OVERLAP_PIXELS = 400
# Of `Alignment.similarity`. A painted copy or a drawing correlates less than a photograph does.
MIN_REGISTERED_SIMILARITY, MIN_COPY_SIMILARITY = 0.4, 0.25
GrayConverter = Callable[[FloatImage], FloatImage]


class RegistrationError(IntonacoError):
    """The two images do not show the same surface, or no correspondence was found."""


@dataclass(frozen=True)
class MaskedImage:
    buffer: ImageBuffer
    valid_mask: BinaryMask | None = None  # Other pixels influence no result.
    convert_gray: GrayConverter = to_gray  # Returns the channel that is matched.

    @property
    def bounds(self) -> Box:
        return Box(0, 0, *self.buffer.size)

    def read_window(self, box: Box | None = None, scale: float = 1.0) -> tuple[FloatImage, BinaryMask]:
        return read_srgb(self.buffer, self.valid_mask, box, scale)


@dataclass(frozen=True)
class Alignment:
    """A reference, resampled to a window of the image."""

    pixels: FloatImage  # sRGB in [0, 1], shape (H, W, 3).
    coverage: BinaryMask  # Where the reference has valid pixels.
    similarity: float  # The correlation of local contrast where both are valid: 1 is identical, 0 is unrelated.
    pixel_size: float  # Of the reference, in pixels of the window.


def detect_keypoints(image: MaskedImage, box: Box) -> tuple[NDArray[Any], Any, float]:
    """Return the positions in the whole image, the RootSIFT descriptors, and the scale of the detection."""
    scale = float(np.clip(max(box.size), MIN_KEYPOINT_IMAGE_SIZE, MAX_KEYPOINT_IMAGE_SIZE)) / max(box.size)
    pixels, valid = image.read_window(box, scale)
    contrast = normalize_contrast(image.convert_gray(pixels), valid, 8, 0.5)
    detector = cv2.SIFT_create(MAX_KEYPOINT_COUNT, contrastThreshold=0.02, enable_precise_upscale=True)
    keypoints, descriptors = detector.detectAndCompute(
        (128 + 48 * contrast).clip(0, 255).astype(np.uint8), valid.view(np.uint8)
    )
    if len(keypoints) < MIN_INLIER_COUNT:
        return np.zeros((0, 2)), None, scale
    points = transform_points(create_window_matrix(box, valid.shape), np.array([point.pt for point in keypoints]))
    return points, np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)), scale


def is_plausible_view(homography: Matrix, points: NDArray[Any]) -> bool:
    """Return whether the map is neither mirrored nor nearly singular around `points`."""
    jacobians = np.array([compute_jacobian(homography, point) for point in points[:: max(1, len(points) // 16)]])
    if not np.isfinite(jacobians).all() or (np.linalg.det(jacobians) <= 0).any():
        return False
    singular_values = np.linalg.svd(jacobians, compute_uv=False)
    return bool((singular_values[:, 0] < MAX_ANISOTROPY * singular_values[:, 1]).all())


def match_keypoints(image: MaskedImage, reference: MaskedImage, box: Box) -> Matrix | None:
    points, descriptors, _ = detect_keypoints(image, box)
    reference_points, reference_descriptors, scale = detect_keypoints(reference, reference.bounds)
    if descriptors is None or reference_descriptors is None:
        return None
    similarities = descriptors @ reference_descriptors.T
    rows, nearest = np.arange(len(points)), similarities.argmax(1)
    is_mutual, best = similarities.argmax(0)[nearest] == rows, similarities[rows, nearest]
    similarities[rows, nearest] = -1
    is_match = is_mutual & (1 - best < 0.9**2 * (1 - similarities.max(1)))  # Lowe's ratio test.
    pairs = np.unique(np.hstack([points[is_match], reference_points[nearest[is_match]]]), axis=0)
    if len(pairs) < MIN_INLIER_COUNT:
        return None
    homography, inliers = cv2.findHomography(
        pairs[:, :2].copy(), pairs[:, 2:].copy(), cv2.USAC_MAGSAC, 4 / scale, maxIters=10_000, confidence=0.999
    )
    if homography is None or inliers.sum() < MIN_INLIER_COUNT:
        return None
    return np.asarray(homography) if is_plausible_view(homography, pairs[inliers.ravel() > 0, :2]) else None


def fit_point_pairs(point_pairs: ArrayLike, image: MaskedImage, reference: MaskedImage) -> Matrix:
    """Two pairs give a similarity transform, three an affine one, and more a homography."""
    pairs = np.asarray(point_pairs, float)
    if pairs.ndim != 2 or pairs.shape[1] != 4 or len(pairs) < 2:
        raise RegistrationError("at least 2 point pairs are needed, each [x, y, reference x, reference y]")
    if not ((pairs >= 0) & (pairs <= [*image.buffer.size[::-1], *reference.buffer.size[::-1]])).all():
        raise RegistrationError("a point pair lies outside the images; each is [x, y, reference x, reference y]")
    source, destination = pairs[:, :2].copy(), pairs[:, 2:].copy()
    if len(pairs) > 3:
        homography = cv2.findHomography(source, destination)[0]
    else:
        affine = (cv2.estimateAffine2D if len(pairs) == 3 else cv2.estimateAffinePartial2D)(source, destination)[0]
        homography = None if affine is None else np.vstack([affine, [0, 0, 1]])
    if homography is None or not is_plausible_view(homography, source):
        raise RegistrationError("its point pairs are collinear, mirrored or mismatched")
    return np.asarray(homography)


def project_box(homography: Matrix, box: Box, max_size: tuple[int, int]) -> Box | None:
    """Return the bounds of the image of `box`, clipped to `max_size`, or None if they are empty."""
    corners = get_corners(box)
    if np.ptp(np.sign(corners @ homography[2, :2] + homography[2, 2])):  # The box crosses the horizon.
        return Box(0, 0, *max_size)
    projected = transform_points(homography, corners)[:, ::-1].clip(0, max_size)
    bounds = Box(*np.floor(projected.min(0)).astype(int).tolist(), *np.ceil(projected.max(0)).astype(int).tolist())
    return bounds if min(bounds.size) > 1 else None


def align_window(
    image: MaskedImage,
    reference: MaskedImage,
    homography: Matrix,
    box: Box | None = None,
    scale: float = 1.0,
    *,
    stiffness: float = 1.0,
    weight: FloatImage | None = None,
) -> Alignment | None:
    """Resample `reference` to `box` of `image`, resized by `scale`. Return None if they do not overlap.

    `stiffness` scales the regularizer of the flow. `weight`, of any size, weights the similarity over the window.
    """
    box = box or image.bounds
    size, center = scale_size(box.size, scale), get_corners(box).mean(0)
    if (source_box := project_box(homography, box, reference.buffer.size)) is None:
        return None
    pixel_size = scale / max(1e-6, abs(np.linalg.det(compute_jacobian(homography, center)))) ** 0.5
    source_box = source_box.expand_bounds(8 + max(source_box.size) // 16, reference.buffer.size)
    source, source_valid = reference.read_window(source_box, min(1, 1.25 * pixel_size))
    matrix = np.linalg.inv(create_window_matrix(source_box, source.shape)) @ homography

    def compute_coordinates(points: FloatImage) -> FloatImage:
        return transform_points(matrix @ create_window_matrix(box, points.shape), points)

    # The flow is estimated at no more than twice the resolution of the reference.
    flow_scale = min(scale, MAX_FLOW_IMAGE_SIZE / max(box.size), 2 * scale / pixel_size)
    target, target_valid = image.read_window(box, flow_scale)
    if min(target_valid.shape) < 8:
        return None
    target_gray, grid = image.convert_gray(target), create_pixel_grid(target.shape)
    reduced_size = scale_size(source.shape, min(1, flow_scale / scale * max(1, pixel_size)))
    reduction = np.linalg.inv(create_window_matrix(Box(0, 0, *source_valid.shape), reduced_size))
    reduced_gray = reference.convert_gray(resize_array(source, reduced_size))
    reduced_valid = resize_valid_mask(source_valid, reduced_size)

    def warp_gray(points: FloatImage) -> tuple[FloatImage, BinaryMask]:
        coordinates = transform_points(reduction, compute_coordinates(points))
        return sample_array(reduced_gray, coordinates, cv2.INTER_CUBIC), sample_valid_mask(reduced_valid, coordinates)

    warped, warped_valid = warp_gray(grid)
    flow = estimate_flow(target_gray, warped, target_valid, warped_valid, stiffness)
    warped, warped_valid = warp_gray(grid + flow)
    overlap = target_valid & warped_valid
    if overlap.sum() < MIN_OVERLAP_PIXELS:
        return None
    first, second = (normalize_contrast(gray, overlap, CONTRAST_SIGMA) for gray in (target_gray, warped))
    similarity = compute_correlation(first, second, overlap if weight is None else resize_array(weight, overlap.shape))
    flow = resize_array(flow, size) * np.divide(size, overlap.shape, dtype=np.float32)[::-1]
    coordinates = compute_coordinates(create_pixel_grid(size) + flow)
    pixels = sample_array(source, coordinates, cv2.INTER_LANCZOS4).clip(0, 1)
    return Alignment(pixels, sample_valid_mask(source_valid, coordinates), similarity, pixel_size)


def verify_homography(image: MaskedImage, reference: MaskedImage, homography: Matrix, min_similarity: float) -> Matrix:
    overlap = project_box(np.linalg.inv(homography), reference.bounds, image.buffer.size)
    scale = min(1, MIN_KEYPOINT_IMAGE_SIZE / max(overlap.size)) if overlap else 1
    alignment = overlap and align_window(image, reference, homography, overlap, scale, stiffness=10)
    if (similarity := alignment.similarity if alignment else 0) < min_similarity:
        raise RegistrationError(f"its similarity to the image is {similarity:.2f}, and {min_similarity} is required")
    return homography


def register_images(
    image: MaskedImage, reference: MaskedImage, point_pairs: ArrayLike | None = None, box: Box | None = None
) -> Matrix:
    """Return the homography from (x, y) of `image` to `reference`, or raise `RegistrationError`.

    `point_pairs` has rows of [x, y, reference x, reference y], and replaces the keypoints, which are detected in `box`.
    """
    if point_pairs is not None:
        return verify_homography(image, reference, fit_point_pairs(point_pairs, image, reference), MIN_COPY_SIMILARITY)
    if (homography := match_keypoints(image, reference, box or image.bounds)) is None:
        raise RegistrationError("too few of its keypoints match the image")
    return verify_homography(image, reference, homography, MIN_REGISTERED_SIMILARITY)
