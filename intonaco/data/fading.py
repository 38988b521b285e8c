"""Simulates what `enhance` corrects: uneven light, a veil of soot or dust, and faded colors."""

import numpy as np
from numpy.random import Generator
from skimage import color

from ..pipelines.engine.image_buffer import BinaryMask, quantize_pixels
from .dataset import Pixels
from .noise import FloatArray, Size, generate_noise

DISPLAY_GAMMA = 2.2
VEIL_COLORS = {"soot": (0.12, 0.1, 0.08), "dust": (0.76, 0.72, 0.65)}
KEPT_FRACTION = 0.25


def to_pixels(image: FloatArray) -> Pixels:
    return quantize_pixels(image.astype(np.float32), np.dtype(np.uint8))


def generate_smooth_field(rng: Generator, size: Size) -> FloatArray:
    """Return values from 0 to 1, with features half as wide as the image."""
    field = generate_noise(rng, size, max(size[:2]) / 2)
    return (field - field.min()) / np.ptp(field)


def simulate_uneven_light(target: Pixels, rng: Generator) -> Pixels:
    """A lamp at a random position, under which the linear light varies by a factor of 2 to 5 about its mean."""
    positions = np.moveaxis(np.indices(target.shape[:2]), 0, 2) / target.shape[:2]
    falloff = 1 / (0.5 + np.square(positions - rng.uniform(-0.2, 1.2, 2)).sum(2))
    light = rng.uniform(2, 5) ** ((falloff - falloff.mean()) / np.ptp(falloff))
    return to_pixels(target / 255 * light[..., None] ** (1 / DISPLAY_GAMMA))


def simulate_veil(target: Pixels, rng: Generator, kind: str) -> Pixels:
    """A layer whose opacity varies smoothly from 0-20% to 40-65%."""
    low, high = rng.uniform(0, 0.2), rng.uniform(0.4, 0.65)
    opacity = (low + (high - low) * generate_smooth_field(rng, target.shape))[..., None]
    return to_pixels(target / 255 * (1 - opacity) + np.array(VEIL_COLORS[kind]) * opacity)


def simulate_fading(target: Pixels, rng: Generator) -> tuple[Pixels, BinaryMask]:
    """Remove 35-65% of the chroma, and lighten by half as much. Return also the quarter that is left as it was."""
    field = generate_smooth_field(rng, target.shape)
    threshold = np.quantile(field, KEPT_FRACTION)
    loss = rng.uniform(0.35, 0.65) * ((field - threshold) / 0.15).clip(0, 1)[..., None]
    lab = color.rgb2lab(target)
    return to_pixels(color.lab2rgb(lab + loss * [0.5, 1, 1] * ([80, 2, 8] - lab))), field <= threshold
