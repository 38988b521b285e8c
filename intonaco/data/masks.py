"""Random square masks: uint8 arrays with 1 on the pixels to fill."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .noise import threshold_field

TILE_SIZE = 256
MaskArray = NDArray[np.uint8]


def generate_octave_noise(rng: Generator, cell_count: int, octave_count: int, roughness: float) -> NDArray[np.float32]:
    field = np.zeros((TILE_SIZE, TILE_SIZE), np.float32)
    for octave in range(octave_count):
        noise = rng.standard_normal((min(cell_count << octave, TILE_SIZE),) * 2, np.float32)
        field += roughness**octave * cv2.resize(noise, field.shape, interpolation=cv2.INTER_CUBIC)
    return field


def draw_flakes(rng: Generator) -> MaskArray:
    field = generate_octave_noise(rng, int(rng.choice([2, 3, 4, 6, 10, 16])), 5, rng.uniform(0.4, 0.75))
    return threshold_field(field, rng.uniform(0.06, 0.45))


def draw_polylines(rng: Generator, widths: tuple[int, int], steps: tuple[int, int], max_turn: float) -> MaskArray:
    mask = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    for _ in range(rng.integers(1, 5)):
        point_count = rng.integers(3, 10) * 70 // steps[1]
        angles = rng.uniform(0, 2 * np.pi) + rng.uniform(-max_turn, max_turn, point_count).cumsum()
        offsets = rng.uniform(*steps, (point_count, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
        points = (rng.uniform(0, TILE_SIZE, 2) + offsets.cumsum(0)).clip(-8, TILE_SIZE + 8).astype(np.int32)
        cv2.polylines(mask, [points], False, 1, int(rng.integers(*widths)))
    return mask


def draw_strokes(rng: Generator) -> MaskArray:
    return draw_polylines(rng, (8, 44), (20, 70), np.pi)


def draw_cracks(rng: Generator) -> MaskArray:
    return draw_polylines(rng, (1, 9), (4, 14), 0.5) | draw_polylines(rng, (2, 14), (4, 14), 0.5)


def draw_box(rng: Generator, sizes: tuple[int, int] = (48, 160)) -> MaskArray:
    mask, (height, width) = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8), rng.integers(*sizes, size=2)
    top, left = (max(0, int(rng.integers(-12, TILE_SIZE - size + 12))) for size in (height, width))
    mask[top : top + height, left : left + width] = 1
    return mask


def draw_blob(rng: Generator) -> MaskArray:
    """Return one large region with a rough outline."""
    mask = np.asarray(cv2.blur(draw_box(rng, (80, 200)).astype(np.float32), (45, 45)))
    return (mask + 0.15 * generate_octave_noise(rng, 6, 4, 0.55) * (mask > 0) > 0.5).astype(np.uint8)


def sample_mask(rng: Generator) -> MaskArray:
    """Combine one or two kinds, covering 4% to 70% of the tile."""
    kinds = (draw_flakes, draw_strokes, draw_box, draw_blob, draw_cracks)
    while True:
        indices = rng.choice(len(kinds), 1 + (rng.random() < 0.35), p=[0.25, 0.27, 0.23, 0.15, 0.1])
        mask: MaskArray = np.maximum.reduce([kinds[index](rng) for index in indices])
        if 0.04 < mask.mean() < 0.7:
            return mask


def sample_mask_in_range(draw: Callable[[Generator], MaskArray], low: float, high: float, rng: Generator) -> MaskArray:
    """Accumulate masks of one kind until the masked fraction is in [low, high]."""
    mask = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    while mask.mean() < low:
        mask |= draw(rng)
        if mask.mean() > high:
            mask[:] = 0
    return mask
