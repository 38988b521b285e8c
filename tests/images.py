"""Test images, and helpers that need only the pipelines."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from intonaco import EXAMPLES
from intonaco.data.noise import generate_fractal_noise

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
WALL = np.asarray(Image.open(EXAMPLES / "clean/yongle.jpg"))[100:356, 300:556]
STONE = np.asarray(Image.open(EXAMPLES / "rebuild/yuanmingyuan-arch.jpg"))[330:586, 490:746]
FLAKE_MASK = generate_fractal_noise(np.random.default_rng(0), WALL.shape, 30, 0.7) > 1.1


def make_plaster(color):
    return np.add(color, np.random.default_rng(0).normal(0, 4, (256, 256, 1))).astype(np.uint8)


FLAKED = np.where(FLAKE_MASK[..., None], make_plaster((215, 208, 195)), WALL)


def make_image(height=64, width=80, channels=3, dtype=np.uint8, seed=0):
    """Return smooth shapes with fine noise."""
    rng = np.random.default_rng(seed)
    shapes = ndimage.gaussian_filter(rng.normal(size=(height, width, channels)), (5, 5, 0), mode="wrap")
    normalized = 0.5 + 2.2 * shapes + rng.normal(0, 0.03, (height, width, 1))
    return (normalized.clip(0.02, 0.98) * np.iinfo(dtype).max).astype(dtype)


def make_mask(height=64, width=80):
    """Return an off-center ellipse."""
    rows, columns = np.indices((height, width))
    return np.hypot(rows / height - 0.4, columns / width - 0.55) < 0.2


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def run_pipeline(pipeline, image, *arguments, seed=0, **options):
    return np.asarray(pipeline(image, *arguments, generator=make_generator(seed), **options).images[0])


def measure_psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2))


def assert_unmasked_unchanged(before, after, mask):
    """Also assert that the masked pixels did change."""
    assert before.shape == after.shape
    assert (before == after)[~mask].all()
    assert (before != after)[mask].mean() > 0.4
