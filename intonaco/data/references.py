"""Simulates an older photograph of an image."""

import cv2
import numpy as np
from numpy.random import Generator

from ..pipelines.evidence.arrays import (
    create_pixel_grid,
    get_corners,
    resize_array,
    scale_size,
    to_gray,
    transform_points,
)
from ..pipelines.image_ops import Box
from .dataset import Pixels

MAX_CORNER_SHIFT, MAX_WARP, WARP_SPACING = 20, 2, 64  # In pixels, along each axis.
GAMMA_RANGE, MAX_LIGHTING_GRADIENT, NOISE_LEVEL = (0.7, 1.3), 0.3, 3


def simulate_reference(target: Pixels, rng: Generator, is_gray: bool = False, keeps_tone: bool = False) -> Pixels:
    """Return another view of `target` at half its resolution, with noise, and with another tone curve and lighting."""
    size = target.shape[:2]
    corners = get_corners(Box(0, 0, *size))
    homography = cv2.findHomography(corners, corners + rng.uniform(-MAX_CORNER_SHIFT, MAX_CORNER_SHIFT, (4, 2)))[0]
    warp = rng.uniform(-MAX_WARP, MAX_WARP, (*(length // WARP_SPACING + 1 for length in size), 2)).astype(np.float32)
    coordinates = transform_points(homography, create_pixel_grid(size)) + resize_array(warp, size, cv2.INTER_CUBIC)
    view = cv2.remap(target / np.float32(255), coordinates, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    view, gamma = resize_array(view, scale_size(size, 0.5)).clip(0, 1), rng.uniform(*GAMMA_RANGE, 3).astype(np.float32)
    angle = rng.uniform(0, 2 * np.pi)
    ramp = create_pixel_grid(view.shape) @ [np.cos(angle), np.sin(angle)]
    lighting = 1 + rng.uniform(0, MAX_LIGHTING_GRADIENT) * (ramp - ramp.mean()) / np.ptp(ramp)
    if not keeps_tone:
        view = view**gamma * lighting[..., None].astype(np.float32)
    view = np.atleast_3d(to_gray(view) if is_gray else view)
    noisy = 255 * view + rng.normal(0, NOISE_LEVEL, view.shape)
    return np.broadcast_to(noisy, (*view.shape[:2], 3)).round().clip(0, 255).astype(np.uint8)
