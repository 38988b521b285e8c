"""Sketches traced from an image, from dense and exact to sparse and loose."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.masks import thin_strokes
from .edges import detect_edges, drop_short_strokes
from .masks import generate_octave_noise


def add_dark_lines(rgb: NDArray[np.uint8], edges: BinaryMask) -> BinaryMask:
    """Replace the two edges of a painted line by its center line, as a person would draw it."""
    gray = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (0, 0), 1.1)
    darkness = cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, np.ones((7, 7), np.uint8))
    lines = drop_short_strokes(skeletonize(darkness > max(np.quantile(darkness[::4, ::4], 0.87), 10)), 24)
    return lines | (edges & (cv2.dilate(lines.view(np.uint8), np.ones((9, 9), np.uint8)) == 0))


def loosen_strokes(edges: BinaryMask, rng: Generator) -> BinaryMask:
    """Straighten the strokes of a tile, and displace them by up to a few pixels."""
    contours, _ = cv2.findContours(edges.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    offsets = rng.uniform(0, 1.5) * np.stack([generate_octave_noise(rng, 7, 1, 1) for _ in range(2)], -1)
    tolerance = rng.uniform(0.8, 2.5)
    polygons = [cv2.approxPolyDP(contour, tolerance, True)[:, 0] for contour in contours]
    polygons = [(points + offsets[points[:, 1], points[:, 0]]).round().astype(np.int32) for points in polygons]
    # A contour runs along both sides of a stroke; closing and thinning merge them.
    strokes = cv2.polylines(np.zeros(edges.shape, np.uint8), polygons, True, 1)
    return np.asarray(skeletonize(cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))), bool)


def trace_sketch(
    rgb: NDArray[np.uint8], rng: Generator, line_probability: float, is_sparse: bool = False
) -> BinaryMask:
    sigma, quantile = rng.uniform((2, 0.88), (4, 0.97)) if is_sparse else rng.uniform((1.3, 0.82), (2.6, 0.92))
    edges = detect_edges(rgb, sigma, quantile, 120)
    edges = add_dark_lines(rgb, edges) if rng.random() < line_probability else edges
    return drop_short_strokes(edges, rng.uniform(30, 90) if is_sparse else 18)


def sample_sketch(
    rgb: NDArray[np.uint8], rng: Generator, line_probability: float, sparse_probability: float
) -> BinaryMask:
    is_sparse = rng.random() < sparse_probability
    edges = trace_sketch(rgb, rng, line_probability, is_sparse)
    return loosen_strokes(edges, rng) if rng.random() < (0.7 if is_sparse else 0.2) else edges


def sparsify_sketch(strokes: BinaryMask, rng: Generator) -> BinaryMask:
    """Keep about 60% of the strokes, on about two thirds of the image."""
    count, labels = cv2.connectedComponents(strokes.astype(np.uint8), connectivity=8)
    field = cv2.resize(rng.random((6, 6)), strokes.shape[::-1])
    kept: BinaryMask = strokes & (rng.random(count) < 0.6)[labels] & (field > 0.4)
    return kept


def blur_sketch(strokes: BinaryMask, rng: Generator) -> BinaryMask:
    """Displace by up to 2.5 px and blur by 1.5 px, then binarize and thin."""
    rows, columns = np.indices(strokes.shape, np.float32)
    dy, dx = (cv2.resize(rng.uniform(-2.5, 2.5, (9, 9)).astype(np.float32), strokes.shape[::-1]) for _ in range(2))
    displaced = cv2.remap(strokes.astype(np.float32), columns + dx, rows + dy, cv2.INTER_LINEAR)
    return thin_strokes(cv2.GaussianBlur(displaced, (0, 0), 1.5) > 0.17)


SKETCH_TRANSFORMS = {"clear": lambda strokes, rng: strokes, "blurred": blur_sketch, "sparse": sparsify_sketch}
