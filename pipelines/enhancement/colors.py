"""Estimates the restoration of faded colors, and the decorrelation stretch."""

import numpy as np

from ..engine.image_buffer import BinaryMask
from ..evidence.arrays import FloatImage, blur_array, blur_weighted, resize_array, to_gray
from .lighting import compute_upper_envelope, get_grid_size
from .transforms import TransformGrid, create_transform

LOCAL_RIDGE_WEIGHT, GLOBAL_RIDGE_WEIGHT = 2e-4, 1e-5
REFERENCE_GRID_SIGMA, AREA_GRID_SIGMA = 4, 8  # In grid cells.
MAX_FADING_GAIN, FADING_WEIGHT = 2.5, 1.0
STRETCHED_DEVIATION, MAX_STRETCH_GAIN = 0.17, 30


def estimate_from_reference(image: FloatImage, reference: FloatImage, valid_mask: BinaryMask) -> TransformGrid:
    """Regress the aligned `reference` on `image` around each grid cell, with the global regression as the prior.

    Pixels that the regression cannot explain, such as paint lost since the reference was made, lose their weight.
    """
    inputs, outputs = (blur_weighted(x, valid_mask, 1.5) for x in (image, reference))
    inputs = np.dstack([inputs, np.ones_like(valid_mask, np.float32)])
    grid_size, weight = get_grid_size(image), valid_mask.astype(np.float32)
    products = (inputs[..., None] * np.dstack([inputs, outputs])[:, :, None]).reshape(*valid_mask.shape, 28)

    def solve_ridge(moments: FloatImage, prior: FloatImage, ridge_weight: float) -> FloatImage:
        moments = moments.reshape(*moments.shape[:-1], 4, 7).astype(float)
        return np.linalg.solve(moments[..., :4] + ridge_weight * np.eye(4), moments[..., 4:] + ridge_weight * prior)

    for _ in range(3):
        moments = resize_array(products * weight[..., None], grid_size) / weight[valid_mask].mean()
        overall = solve_ridge(moments.mean((0, 1)), np.eye(4, 3), GLOBAL_RIDGE_WEIGHT)
        local = solve_ridge(blur_array(moments, REFERENCE_GRID_SIGMA), overall, LOCAL_RIDGE_WEIGHT).astype(np.float32)
        coefficients = resize_array(local.reshape(*grid_size, 12), image.shape).reshape(*valid_mask.shape, 4, 3)
        error = np.square(np.einsum("hwi,hwij->hwj", inputs, coefficients) - outputs).sum(2)
        weight = valid_mask / (1 + error / (9 * np.median(error[valid_mask]) + 1e-5))
    return np.ascontiguousarray(local.swapaxes(2, 3))


def estimate_from_area(image: FloatImage, valid_mask: BinaryMask, area: BinaryMask) -> TransformGrid:
    """Raise the local saturation and contrast towards those of `area`. Hues and the brightest tones stay."""
    gray, grid_size = to_gray(image), get_grid_size(image)
    chroma = blur_weighted(image - gray[..., None], valid_mask, 1)
    white_level = compute_upper_envelope(gray, valid_mask)[..., None]
    outside_weight = resize_array((valid_mask & ~area) * np.float32(1), grid_size)
    area_weight = resize_array(area * np.float32(1), grid_size)
    gains = []
    for energy in (np.square(chroma).sum(2), np.square(gray - blur_weighted(gray, valid_mask, 6))):
        outside = resize_array(energy * (valid_mask & ~area), grid_size)
        local = (blur_array(outside, AREA_GRID_SIGMA) + 1e-7) / (blur_array(outside_weight, AREA_GRID_SIGMA) + 1e-7)
        gains.append(np.log((energy[area].mean() + 1e-5) / (local + 1e-5)) / 2)
    # Fading lowers both, whereas a change of subject often moves them apart.
    saturation_gain, contrast_gain = (
        np.exp(FADING_WEIGHT * gain).clip(1, MAX_FADING_GAIN)
        for gain in ((2 * gains[0] + gains[1]) / 3, (gains[0] + gains[1]) / 4)
    )
    blend = 1 - (2 * blur_array(area_weight, 1.5)).clip(0, 1)
    saturation_gain, contrast_gain = ((1 + (gain - 1) * blend)[..., None] for gain in (saturation_gain, contrast_gain))
    luminance = np.tile(to_gray(np.eye(3, dtype=np.float32)[None]), (3, 1))
    matrix = saturation_gain[..., None] * (np.eye(3) - luminance) + contrast_gain[..., None] * luminance
    return create_transform(matrix, (1 - contrast_gain) * white_level)


def estimate_decorrelation_stretch(image: FloatImage, valid_mask: BinaryMask) -> TransformGrid:
    """Give every principal component of the colors the same variance (Gillespie, Kahle and Walker 1986)."""
    colors = image[valid_mask].astype(float)
    variances, axes = np.linalg.eigh(np.cov(colors.T, bias=True))
    matrix = axes * np.minimum(MAX_STRETCH_GAIN, STRETCHED_DEVIATION / np.sqrt(variances.clip(1e-12))) @ axes.T
    return create_transform(matrix, 0.5 - matrix @ colors.mean(0))
