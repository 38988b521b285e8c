"""Gives an aligned source the tone, color and sharpness of the image, as measured where both are valid."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from ..engine.image_buffer import BinaryMask
from .arrays import FloatImage, blur_array, blur_weighted, create_pixel_grid, resize_array, scale_size, to_gray

MAX_REGRESSION_PIXELS = 30_000
COLOR_RIDGE_WEIGHT, BAND_RIDGE_WEIGHT = 2e-4, 1e-7
MAX_MONOCHROME_DEVIATION = 1.5 / 255
MIN_CONTRAST_RATIO = 0.85  # Least squares lowers the contrast of a source that correlates weakly, such as a copy.
BLEND_PRIOR_WEIGHT = 0.3
COLORIZATION_SIZE, COLOR_NEIGHBOR_COUNT = 112, 24
POSITION_WEIGHT = 0.45
MODEL_COLOR_WEIGHT = 0.6


def sample_indices(mask: BinaryMask, max_count: int = MAX_REGRESSION_PIXELS) -> tuple[np.ndarray, ...]:
    indices = np.flatnonzero(mask)
    if len(indices) > max_count:
        indices = indices[np.sort(np.random.default_rng(0).integers(len(indices), size=max_count))]
    return np.unravel_index(indices, mask.shape)


def is_monochrome(image: FloatImage, valid_mask: BinaryMask) -> bool:
    """Return whether color is a function of luminance, as in a black-and-white or sepia print."""
    colors = blur_array(image, 2)[sample_indices(valid_mask)]
    basis = np.vander(colors.mean(1), 4)
    residual = colors - basis @ np.linalg.lstsq(basis, colors)[0]
    deviation = np.abs(residual).max(1)
    return bool(deviation.mean() < MAX_MONOCHROME_DEVIATION and np.quantile(deviation, 0.99) < 0.02)


def iterate_features(source: FloatImage, pixel_size: float | None) -> Iterator[tuple[FloatImage, float]]:
    """Yield each regressor with its ridge weight: tone curves, lighting gradients and a sharpening filter."""
    gray = to_gray(source)
    x, y = np.moveaxis(create_pixel_grid(gray.shape) / np.float32(max(gray.shape)) - 0.5, 2, 0)
    yield np.ones_like(gray), 0
    for feature in (x, y, gray * x, gray * y, 4 * (gray - 0.5) ** 3):
        yield feature, COLOR_RIDGE_WEIGHT
    for channel in np.moveaxis(source, 2, 0):
        yield channel, COLOR_RIDGE_WEIGHT
        yield (channel - 0.5) ** 2, COLOR_RIDGE_WEIGHT
    if pixel_size is not None:
        for channel, factor in (
            *((x, 0.8) for x in np.moveaxis(source, 2, 0)),
            (gray, 0.35),
            (gray, 0.55),
            (gray, 1.6),
        ):
            yield channel - blur_array(channel, factor * max(1, pixel_size)), BAND_RIDGE_WEIGHT


def match_colors(
    source: FloatImage, target: FloatImage, valid_mask: BinaryMask, pixel_size: float | None = None
) -> FloatImage:
    """Fit one robust linear model from `source` to `target` on `valid_mask`, and apply it to all of `source`.

    The ridge prior is a gain for each channel, so a color that occurs only outside `valid_mask` is kept.
    With `pixel_size`, that of the source in pixels of the target, the model includes a sharpening filter.
    """
    indices, sigma = sample_indices(valid_mask), max(1, pixel_size or 1)
    columns, ridge_weights = zip(
        *((x[indices], weight) for x, weight in iterate_features(source, pixel_size)), strict=True
    )
    features = np.stack(columns, 1).astype(float)
    gain = ((target[indices].std(0) + 0.01) / (source[indices].std(0) + 0.01)).astype(np.float32)
    residual, weight = target[indices] - gain * source[indices], np.ones(len(features))
    for _ in range(4):
        weighted = features.T * weight / weight.sum()
        coefficients = np.linalg.solve(weighted @ features + np.diag(ridge_weights), weighted @ residual)
        error = np.square(residual - features @ coefficients).sum(1)
        weight = 1 / (1 + error / (16 * np.median(error) + 1e-5))
    matched = gain * source
    for (feature, _), row in zip(iterate_features(source, pixel_size), coefficients.astype(np.float32), strict=True):
        matched += feature[..., None] * row

    def measure_contrast(image: FloatImage) -> float:
        gray = to_gray(image)
        band = blur_weighted(gray, valid_mask, sigma) - blur_weighted(gray, valid_mask, 4 * sigma)
        return float(np.abs(band[indices]).mean()) + 1e-3

    if (contrast_gain := MIN_CONTRAST_RATIO * measure_contrast(target) / measure_contrast(matched)) > 1:
        matched += (min(contrast_gain, 2.5) - 1) * (matched - blur_array(matched, 6 * sigma))
    return matched


def colorize_from_similar_areas(
    matched: FloatImage,
    target: FloatImage,
    valid_mask: BinaryMask,
    generated: FloatImage | None,
    generated_mask: BinaryMask,
) -> FloatImage:
    """Add the residual of the valid pixels that are nearest in luminance, contrast and position.

    `generated` has the model's fill on `generated_mask`. Its chroma is used where its luminance agrees with `matched`.
    """
    size = scale_size(valid_mask.shape, min(1, COLORIZATION_SIZE / min(valid_mask.shape), 400 / max(valid_mask.shape)))
    weight = resize_array(valid_mask * np.float32(1), size)
    if (is_known := weight > 0.7).sum() < COLOR_NEIGHBOR_COUNT:
        return matched
    residual = resize_array((target - matched) * valid_mask[..., None], size)[is_known] / weight[is_known, None]
    gray = resize_array(to_gray(matched), size)
    contrast = np.sqrt(blur_array((gray - blur_array(gray, 1)) ** 2, 2))
    appearance = np.dstack([gray, blur_array(gray, 1.2), 0.6 * blur_array(gray, 4), contrast])
    features = np.dstack(
        [appearance * 0.2 / (gray.std() + 0.05), POSITION_WEIGHT * create_pixel_grid(size) / min(size)]
    )
    _, neighbors = KDTree(features[is_known]).query(features, COLOR_NEIGHBOR_COUNT, eps=0.5)
    colorized = matched + resize_array(residual[neighbors].mean(2), valid_mask.shape)
    if generated is None:
        return colorized
    difference = (generated - colorized) * generated_mask[..., None]
    luminance_difference, sigma = to_gray(difference), valid_mask.shape[0] / size[0]
    agreement = np.exp(-blur_array(luminance_difference**2, sigma) / 0.12**2) * generated_mask
    chroma_difference = blur_weighted(difference - luminance_difference[..., None], agreement, 1.5 * sigma, 0.2)
    return colorized + MODEL_COLOR_WEIGHT * chroma_difference


def blend_border(matched: FloatImage, target: FloatImage, valid_mask: BinaryMask) -> FloatImage:
    """Extend the residual on `valid_mask` into its holes, from coarse to fine, so that no seam remains."""
    sigma = max(valid_mask.shape) / 10
    while sigma > 0.6:
        matched = matched + blur_weighted(target - matched, valid_mask, sigma, BLEND_PRIOR_WEIGHT)
        sigma /= 2.5
    return matched
