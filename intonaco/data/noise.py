"""Random fields and lines of any size, from which masks and degradations are simulated."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]
Size = tuple[int, ...]
SUBPIXEL_BITS = 3


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def generate_noise(rng: Generator, size: Size, scale: float) -> FloatArray:
    """Return noise of about unit variance, with features `scale` pixels wide."""
    cells = rng.standard_normal([int(length / scale) + 3 for length in size[:2]], np.float32)
    return np.asarray(cv2.resize(cells, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)[: size[0], : size[1]])


def generate_fractal_noise(rng: Generator, size: Size, max_scale: float, smoothness: float) -> FloatArray:
    """Sum octaves up to `max_scale`. A lower `smoothness` gives rougher contours."""
    scales = max_scale / 2.3 ** np.arange(max(1, np.log(max_scale / 1.2) / np.log(2.3)))
    field: FloatArray = np.sum([generate_noise(rng, size, scale) * float(scale**smoothness) for scale in scales], 0)
    return (field - field.mean()) / field.std()


def apply_gaussian_blur(array: FloatArray, sigma: float) -> FloatArray:
    return np.asarray(cv2.GaussianBlur(array, (0, 0), sigma))


def threshold_field(field: FloatArray, fraction: float) -> NDArray[np.uint8]:
    """Return 1 on the highest `fraction` of `field`."""
    return (field > np.quantile(field[::4, ::4], 1 - fraction)).astype(np.uint8)


def draw_paths(size: Size, paths: list[NDArray[np.floating]], widths: list[int]) -> FloatArray:
    """Draw anti-aliased lines through points given as (x, y)."""
    canvas = np.zeros(size[:2], np.uint8)
    for path, width in zip(paths, widths, strict=True):
        points = (path * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(canvas, [points], False, 255, width, cv2.LINE_AA, SUBPIXEL_BITS)
    return canvas / np.float32(255)


def sample_path(
    rng: Generator,
    start: NDArray[np.floating],
    heading: float,
    step_count: int,
    stride: float,
    curvature: float,
    jitter: float,
) -> NDArray[np.floating]:
    """Return a random walk. `curvature` accumulates in its heading, and `jitter` does not."""
    headings = heading + rng.normal(0, curvature, step_count).cumsum() + rng.normal(0, jitter, step_count)
    moves = stride * rng.uniform(0.4, 1.6, (step_count, 1)) * np.stack([np.cos(headings), np.sin(headings)], 1)
    return start + moves.cumsum(0)


def sample_position(rng: Generator, size: Size) -> NDArray[np.floating]:
    return rng.random(2) * size[1::-1]


def sample_count(rng: Generator, size: Size, low: float, high: float) -> int:
    """Return a count for an image of `size`, given its range for 256 x 256 px."""
    return max(1, round(sample_log_uniform(rng, low, high) * size[0] * size[1] / 256**2))
