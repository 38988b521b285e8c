"""Simulated degradations that are too fine and dense to mask. Images are float RGB in [0, 1]."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .noise import (
    FloatArray,
    apply_gaussian_blur,
    draw_paths,
    generate_fractal_noise,
    generate_noise,
    sample_count,
    sample_log_uniform,
    sample_path,
    sample_position,
)

Degradation = Callable[[FloatArray, Generator], FloatArray]


def blend_color(rgb: FloatArray, color: FloatArray, opacity: FloatArray) -> FloatArray:
    return rgb + opacity[..., None] * (color - rgb)


def sample_earth_color(rng: Generator, min_value: float, max_value: float) -> FloatArray:
    """Return a color between cool gray and warm brown."""
    warmth = rng.uniform(-0.15, 1) * abs(rng.normal(0, 0.6))
    tint = 1 - np.clip(warmth, -0.1, 1) * np.array([0, rng.uniform(0.15, 0.3), 0.55]) + rng.normal(0, 0.015, 3)
    return (rng.uniform(min_value, max_value) * tint).clip(0, 1).astype(np.float32)


def sample_density(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Return a slowly varying density in [0, 1]."""
    return (rng.uniform(0.7, 1.4) + rng.uniform(0, 0.7) * generate_noise(rng, rgb.shape, 70)).clip(0, 1)


def add_speckle(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add tiny pale flakes, and sometimes dark specks."""
    pale, dark, choice = sample_earth_color(rng, 0.55, 1), sample_earth_color(rng, 0.02, 0.25), rng.random()
    for color in [pale] * (choice < 0.88) + [dark] * (choice > 0.65):
        scale = max(1, sample_log_uniform(rng, 0.8, 5))
        field = (
            generate_noise(rng, rgb.shape, scale)
            + 0.35 * generate_noise(rng, rgb.shape, 1) * (scale > 2)
            + sample_density(rgb, rng)
        )
        level = float(np.quantile(field[::2, ::2], 1 - sample_log_uniform(rng, 0.008, 0.09)))
        opacity = ((field - level) * sample_log_uniform(rng, 2, 30) + 0.3).clip(0, 1)
        rgb = blend_color(rgb, color, opacity * rng.uniform(0.45, 1))
    return rgb


def add_specks(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add opaque pale specks, round or angular, of 1 to about 6 px, at uniformly random positions."""
    size, base_color = rgb.shape[:2], sample_earth_color(rng, 0.72, 1)
    max_radius, color_sigma, shape = rng.uniform(1.5, 3.2), rng.uniform(0, 0.08), rng.choice(3, p=[0.45, 0.4, 0.15])
    layer = np.zeros((*size, 4), np.uint8)  # Premultiplied RGBA.
    line_type = cv2.LINE_AA if rng.random() < 0.25 else cv2.LINE_8
    count = sample_count(rng, size, 100, 900)
    colors = to_uint8(np.column_stack([base_color + rng.normal(0, color_sigma, (count, 1)), np.ones(count)]))
    centers, radii = rng.integers(size[::-1], size=(count, 2)), rng.uniform(0.3, max_radius, (count, 2))
    for (x, y), (first, second), color in zip(centers.tolist(), radii.tolist(), colors.tolist(), strict=True):
        if shape == 0:
            cv2.circle(layer, (x, y), int(first), color, -1, line_type)
        elif shape == 1:
            cv2.ellipse(layer, ((x, y), (2 * first, first + second), 37 * x % 180), color, -1, line_type)
        else:
            cv2.rectangle(layer, (x, y), (x + int(1.6 * first), y + int(0.8 * (first + second))), color, -1)
    blurred = apply_gaussian_blur(layer / np.float32(255), max(0.1, rng.uniform(-0.6, 0.7)))
    blurred *= min(1, rng.uniform(0.6, 1.5))
    return rgb * (1 - blurred[..., 3:]) + blurred[..., :3]


def add_craquelure(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add the borders of warped Voronoi cells."""
    size, spacing = rgb.shape[:2], sample_log_uniform(rng, 9, 40)
    is_background = (rng.random(size) > spacing**-2).view(np.uint8)
    cells = cv2.distanceTransformWithLabels(is_background, cv2.DIST_L2, 5)[1].astype(np.float32)
    rows, columns = (
        axis + spacing / 14 * generate_noise(rng, size, spacing / 3) for axis in np.indices(size, np.float32)
    )
    cells = cv2.remap(cells, columns, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    borders = (cv2.dilate(cells, np.ones((2, 2), np.uint8)) != cells).astype(np.float32)
    opacity = apply_gaussian_blur(borders, rng.uniform(0.2, 0.65)) * (0.85 + 0.25 * generate_noise(rng, size, 12)).clip(
        0, 1
    )
    color = sample_earth_color(rng, 0.02, 0.25) if rng.random() < 0.7 else sample_earth_color(rng, 0.7, 1)
    return blend_color(rgb, color, opacity * sample_density(rgb, rng) * rng.uniform(0.3, 0.85))


def add_dust(rgb: FloatArray, rng: Generator) -> FloatArray:
    particles = (generate_fractal_noise(rng, rgb.shape, sample_log_uniform(rng, 1.3, 5), 0) - rng.uniform(0, 1.2)).clip(
        0
    )
    return blend_color(
        rgb,
        sample_earth_color(rng, 0.5, 0.95),
        (particles * rng.uniform(0.12, 0.4)).clip(0, 0.8) * sample_density(rgb, rng),
    )


def add_mold(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add clusters of blurred dark dots."""
    field = generate_noise(rng, rgb.shape, rng.uniform(1.8, 4.5)) + 0.6 * generate_noise(
        rng, rgb.shape, rng.uniform(15, 50)
    )
    dots = apply_gaussian_blur(((field - rng.uniform(1.1, 1.9)) * 2).clip(0, 1), rng.uniform(0.4, 1))
    color = rng.uniform(0.04, 0.22) * rng.uniform((0.7, 0.9, 0.5), (1.2, 1.2, 0.9))
    return blend_color(rgb, color.astype(np.float32), dots * rng.uniform(0.45, 0.95))


def add_grain(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add film or sensor noise, in luminance and in chroma."""
    scale, angle = max(1, rng.uniform(0.4, 1.8)), rng.uniform(0, np.pi / 2)
    gray, *colors = (generate_noise(rng, rgb.shape, scale) for _ in range(4))
    mixed = float(np.cos(angle)) * gray[..., None] + float(np.sin(angle)) * np.dstack(colors)
    return (rgb + sample_log_uniform(rng, 0.025, 0.1) * mixed).clip(0, 1)


def add_scratches(rgb: FloatArray, rng: Generator) -> FloatArray:
    bend = sample_log_uniform(rng, 0.02, 0.5)
    paths = [
        sample_path(rng, sample_position(rng, rgb.shape), rng.uniform(0, 7), int(rng.integers(3, 12)), 4, bend, 0.1)
        for _ in range(sample_count(rng, rgb.shape, 20, 120))
    ]
    lines = draw_paths(rgb.shape, paths, [1] * len(paths)) * (0.8 + 0.3 * generate_noise(rng, rgb.shape, 3)).clip(0, 1)
    color = sample_earth_color(rng, 0.65, 1) if rng.random() < 0.7 else sample_earth_color(rng, 0.02, 0.2)
    return blend_color(rgb, color, lines * rng.uniform(0.35, 0.9))


def add_water_streaks(rgb: FloatArray, rng: Generator) -> FloatArray:
    streaks = cv2.resize(generate_noise(rng, (rgb.shape[0] // 12 + 2, rgb.shape[1]), 2), rgb.shape[1::-1])
    color = sample_earth_color(rng, 0.7, 1) if rng.random() < 0.5 else sample_earth_color(rng, 0.1, 0.3)
    return blend_color(rgb, color, (streaks - 0.8).clip(0, 1) * rng.uniform(0.3, 0.6))


TRAINING_DEGRADATIONS: dict[str, Degradation] = {
    "speckle": add_speckle,
    "craquelure": add_craquelure,
    "dust": add_dust,
    "mould": add_mold,
    "grain": add_grain,
    "scratches": add_scratches,
    "specks": add_specks,
}
HELD_OUT_DEGRADATIONS: dict[str, Degradation] = {"runs": add_water_streaks}  # Never used for training or tuning.


def add_random_degradations(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Apply one to three kinds; speckle and specks have twice the probability of the others."""
    kinds = [add_speckle, add_specks, *TRAINING_DEGRADATIONS.values()]
    for index in rng.choice(len(kinds), rng.choice([1, 2, 3], p=[0.55, 0.3, 0.15]), replace=False):
        rgb = kinds[index](rgb, rng)
    return rgb


def to_uint8(rgb: FloatArray) -> NDArray[np.uint8]:
    return (255 * rgb + 0.5).clip(0, 255).astype(np.uint8)


def simulate_camera(images: list[FloatArray], rng: Generator) -> list[NDArray[np.uint8]]:
    """Apply the same sharpening, noise and compression to all `images`, so that these do not reveal the simulation."""
    sharpening = rng.uniform(-1, 0.7) * (rng.random() < 0.6)
    sensor_noise = (rng.uniform(0, 0.14) ** 2 * generate_noise(rng, images[0].shape, 1))[..., None]
    outputs = [
        to_uint8(image + sharpening * (image - apply_gaussian_blur(image, 0.8)) + sensor_noise) for image in images
    ]
    if rng.random() < 0.6:
        return outputs
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 98))]
    return [np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR)) for image in outputs]
