"""Line drawings as references: their ink, and a search for their position that needs no keypoints."""

from itertools import product

import cv2
import numpy as np

from .arrays import (
    FloatImage,
    Matrix,
    blur_array,
    correlate_centered,
    create_window_matrix,
    normalize_contrast,
    resize_array,
    scale_size,
    to_gray,
)
from .registration import MaskedImage

DRAWING_SEARCH_SIZE = 128
DRAWING_EXTENTS = 1.05 ** np.arange(-18, 15)  # Of the drawing, relative to the image.
DRAWING_ANGLES = (0, -3, 3, -6, 6)  # In degrees.


def to_edge_map(image: FloatImage) -> FloatImage:
    """Return dark lines on white along the color edges."""
    dy, dx = np.gradient(blur_array(image, 1), axis=(0, 1))
    return 1 - 4 * np.sqrt((dy**2 + dx**2).mean(2))


def extract_ink(image: FloatImage) -> FloatImage:
    """Return how much darker than the paper each pixel is. Areas wider than a stroke count as paper."""
    kernel = np.ones((max(9, max(image.shape) // 60) | 1,) * 2, np.uint8)
    return np.asarray(cv2.morphologyEx(to_gray(image), cv2.MORPH_BLACKHAT, kernel))


def search_drawing_position(image: MaskedImage, drawing: MaskedImage) -> Matrix:
    """Return the similarity transform from `image` to `drawing` with the highest normalized correlation."""

    def read_features(source: MaskedImage) -> FloatImage:
        pixels, valid = source.read_window(scale=3 * DRAWING_SEARCH_SIZE / max(source.buffer.size))
        return normalize_contrast(source.convert_gray(pixels), valid, 9, 2)

    features, template = read_features(image), read_features(drawing)
    features = resize_array(features, scale_size(features.shape, 1 / 3))
    best_score, best_matrix = -np.inf, np.eye(3)
    for extent, angle in product(DRAWING_EXTENTS, DRAWING_ANGLES):
        height, width = size = scale_size(template.shape, extent / 3)
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
        kernel = cv2.warpAffine(resize_array(template, size), rotation, (width, height))
        scores = correlate_centered(features, kernel) / (np.linalg.norm(kernel) + 1e-6)
        if scores.max() > best_score:
            best_score, (row, column) = scores.max(), np.unravel_index(scores.argmax(), scores.shape)
            placement = np.vstack([rotation, [0, 0, 1]])
            placement[:2, 2] += (column - width // 2, row - height // 2)
            to_image = create_window_matrix(image.bounds, features.shape) @ placement
            best_matrix = create_window_matrix(drawing.bounds, size) @ np.linalg.inv(to_image)
    return best_matrix
