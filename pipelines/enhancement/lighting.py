"""Estimates uneven illumination, and a veil of soot or dust."""

import numpy as np
from scipy import ndimage

from ..engine.image_buffer import BinaryMask
from ..evidence.arrays import FloatImage, blur_array, resize_array, scale_size, to_gray
from .transforms import TransformGrid, create_transform

GRID_SIZE = 48  # Along the longer side.
PAIR_COUNT, BASIS_SIZE = 40_000, 9
CHROMATICITY_TOLERANCE, LUMINANCE_TOLERANCE, LIGHTING_RIDGE_WEIGHT = 0.03, 0.12, 0.002
MAX_LIGHTING_GAIN, MAX_VEIL_GAIN, MAX_HIGHLIGHT_LEVEL = 3.0, 2.5, 0.9
ENVELOPE_FRACTION = 0.35  # The side of the window in which the darkest and the brightest paint are found.
BLACK_LEVEL, WHITE_LEVEL = 0.12, 0.75  # What an unveiled painting is assumed to reach.
DUST_LEVEL = 0.7
VEIL_WEIGHTS = {"soot": 1.0, "dust": 0.75}  # Few paintings have black everywhere, so dust is overestimated.


def get_grid_size(image: FloatImage) -> tuple[int, int]:
    return scale_size(image.shape, min(1, GRID_SIZE / max(image.shape[:2])))


def compute_lighting_basis(positions: FloatImage) -> FloatImage:
    """Return the non-constant 2-D Legendre polynomials of positions in [-1, 1], each divided by its degree."""
    degrees = np.add.outer(np.arange(BASIS_SIZE), np.arange(BASIS_SIZE)).ravel()
    basis = np.polynomial.legendre.legvander2d(positions[..., 0], positions[..., 1], [BASIS_SIZE - 1] * 2)
    return np.asarray(basis[..., 1:] / degrees[1:])


def estimate_illumination(image: FloatImage, valid_mask: BinaryMask) -> TransformGrid:
    """Fit a smooth gain under which pixels of the same chromaticity, so probably of one pigment, are equally bright."""
    rng, logarithm = np.random.default_rng(0), np.log(blur_array(image, 1) + 0.02)
    size = np.array(valid_mask.shape)
    first = rng.integers(size, size=(PAIR_COUNT, 2))
    second = (first + rng.normal(size=first.shape) * size.max() * rng.uniform(0.03, 0.4, (PAIR_COUNT, 1))).astype(int)
    is_inside = ((second >= 0) & (second < size)).all(1)
    first, second = first[is_inside], second[is_inside]
    difference = logarithm[*first.T] - logarithm[*second.T]
    similarity = np.exp(-difference.var(1) / CHROMATICITY_TOLERANCE**2) * valid_mask[*first.T] * valid_mask[*second.T]
    basis = compute_lighting_basis(2 * first / size - 1) - compute_lighting_basis(2 * second / size - 1)
    coefficients, observed = np.zeros(basis.shape[1]), difference.mean(1)
    for tolerance in LUMINANCE_TOLERANCE * np.geomspace(4, 1, 8):
        weight = similarity / (1 + np.square((observed - basis @ coefficients) / tolerance))
        weighted = basis.T * weight / (weight.sum() + 1)
        ridge = LIGHTING_RIDGE_WEIGHT * np.eye(len(coefficients))
        coefficients = np.linalg.solve(weighted @ basis + ridge, weighted @ observed)
    grid_size = get_grid_size(image)
    positions = 2 * (np.moveaxis(np.indices(grid_size), 0, 2) + 0.5) / grid_size - 1
    gain = np.exp(-compute_lighting_basis(positions) @ coefficients).astype(np.float32)
    gray = to_gray(image)
    gain *= gray[valid_mask].mean() / ((gray * resize_array(gain, gray.shape))[valid_mask].mean() + 1e-6)
    highlights = blur_array(ndimage.maximum_filter(resize_array(image.max(2), grid_size), 5), 2)
    gain = np.minimum(gain, np.maximum(1, MAX_HIGHLIGHT_LEVEL / (highlights + 1e-6)))
    return create_transform(gain.clip(1 / MAX_LIGHTING_GAIN, MAX_LIGHTING_GAIN)[..., None, None] * np.eye(3))


def compute_upper_envelope(values: FloatImage, valid_mask: BinaryMask) -> FloatImage:
    """Return a smooth grid of the local maxima. The percentile keeps a single flake from setting it."""
    grid_size, window = get_grid_size(values), max(3, round(ENVELOPE_FRACTION * GRID_SIZE)) | 1
    cell_size = max(1, round(values.shape[0] / grid_size[0]))
    maxima = ndimage.maximum_filter(np.where(valid_mask, values, np.median(values[valid_mask])), cell_size)
    envelope = ndimage.percentile_filter(resize_array(maxima, grid_size), 95, window)
    return blur_array(ndimage.minimum_filter(envelope, window // 2), window / 3)


def estimate_veil(image: FloatImage, valid_mask: BinaryMask, kind: str) -> TransformGrid:
    """Invert image = paint * t + veil * (1 - t). Dust raises the local minima, and soot lowers the local maxima."""
    sign, unveiled_level = (1, WHITE_LEVEL) if kind == "soot" else (-1, -BLACK_LEVEL)
    values = sign * to_gray(image)  # Decreases with the opacity of the veil.
    envelope = compute_upper_envelope(values, valid_mask)
    color = image[valid_mask & (values <= np.quantile(values[valid_mask], 0.03))].mean(0)
    color = np.minimum(color, BLACK_LEVEL) if kind == "soot" else color + max(0, DUST_LEVEL - color.mean())
    color = (color + color.mean()) / 2
    deficit = (envelope.max() + max(envelope.max(), unveiled_level)) / 2 - envelope
    gain = 1 + VEIL_WEIGHTS[kind] * deficit / np.maximum(envelope - sign * color.mean(), 0.15)
    gain = gain.clip(max=MAX_VEIL_GAIN)[..., None]
    return create_transform(gain[..., None] * np.eye(3), (1 - gain) * color)
