"""Simulated color hints, coarse results and style references for a training tile."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..pipelines.models.inpainting_network import COLOR_STROKE_WEIGHT, HINT_WEIGHT_BY_SCALE, STYLE_REFERENCE_SIZE
from .dataset import Pixels, jitter_colors
from .masks import TILE_SIZE, MaskArray, draw_blob, draw_box


def sample_style_example(rgb: Pixels, other_rgb: Pixels, rng: Generator) -> tuple[Pixels, MaskArray, Pixels]:
    """Return (target, mask, reference). In most examples the reference alone determines the masked colors."""
    mask = draw_blob(rng) if rng.random() < 0.5 else draw_box(rng, (80, 200))
    source = (rgb, jitter_colors(rgb, rng, 3.5), other_rgb)[rng.choice(3, p=[0.3, 0.25, 0.45])]
    left, top, width, height = cv2.boundingRect(mask)
    center = np.array([top + height // 2, left + width // 2]) + rng.integers(-40, 41, 2)
    top, left = (center - STYLE_REFERENCE_SIZE // 2).clip(0, TILE_SIZE - STYLE_REFERENCE_SIZE)
    reference = source[top : top + STYLE_REFERENCE_SIZE, left : left + STYLE_REFERENCE_SIZE]
    return np.where(mask[..., None], source, rgb), mask, reference[:, ::-1] if rng.random() < 0.5 else reference


def sample_coarse_hint(target: Pixels, rng: Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a downsampled and upsampled copy of `target`, and its hint weights."""
    scale = int(rng.choice(list(HINT_WEIGHT_BY_SCALE), p=[0.45, 0.35, 0.2]))
    coarse = cv2.resize(target, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    hint = cv2.resize(coarse, target.shape[:2], interpolation=cv2.INTER_CUBIC)
    return hint, np.full(target.shape[:2], HINT_WEIGHT_BY_SCALE[scale])


def sample_color_strokes(target: Pixels, rng: Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return short strokes in the colors of `target`, and their hint weights."""
    smooth, hint, coverage = cv2.medianBlur(target, 5), np.zeros_like(target), np.zeros(target.shape[:2], np.uint8)
    for _ in range(rng.integers(4, 40)):
        start = rng.integers(0, TILE_SIZE, 2)
        end = (start + rng.integers(-14, 15, 2)).clip(0, TILE_SIZE - 1)
        color, thickness = smooth[start[1], start[0]].astype(int), int(rng.integers(3, 11))
        end = end if np.abs(smooth[end[1], end[0]] - color).max() < 30 else start
        cv2.line(hint, start.tolist(), end.tolist(), (color + rng.integers(-5, 6, 3)).tolist(), thickness)
        cv2.line(coverage, start.tolist(), end.tolist(), 1, thickness)
    return hint, coverage * COLOR_STROKE_WEIGHT
