"""Simulated damage, and intact paint that resembles it, for detection. Images are float RGB in [0, 1]."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from .degradations import blend_color, sample_earth_color
from .noise import (
    FloatArray,
    Size,
    apply_gaussian_blur,
    draw_paths,
    generate_fractal_noise,
    generate_noise,
    sample_count,
    sample_log_uniform,
    sample_path,
    sample_position,
    threshold_field,
)


def sample_flake_mask(size: Size, rng: Generator) -> FloatArray:
    """Return clustered and often anisotropic regions, from small flakes to one wide area."""
    stretch = sample_log_uniform(rng, 1.3, 3.5) if rng.random() < 0.35 else 1
    field_size = (round(size[0] / stretch), size[1]) if rng.random() < 0.5 else (size[0], round(size[1] / stretch))
    field = cv2.resize(
        generate_fractal_noise(rng, field_size, sample_log_uniform(rng, 5, 170), rng.uniform(0.25, 1.25)), size[1::-1]
    )
    if rng.random() < 0.2:  # Ridges, as where paint lifts along cracks.
        field = -2 * np.abs(field)
    field += rng.uniform(0, 1) * generate_noise(rng, size, 110)
    return threshold_field(field, sample_log_uniform(rng, 0.035, 0.5)).astype(np.float32)


def sample_lacuna_mask(size: Size, rng: Generator) -> FloatArray:
    """Return wide regions with a smooth outline, like plaster repairs."""
    field = generate_fractal_noise(rng, size, sample_log_uniform(rng, 60, 260), rng.uniform(0.9, 1.7))
    return threshold_field(field, sample_log_uniform(rng, 0.04, 0.5)).astype(np.float32)


def sample_crack_mask(size: Size, rng: Generator) -> FloatArray:
    """Return jagged, branching lines of varying width."""
    paths, jitter = [], rng.uniform(0.3, 0.8)
    for _ in range(sample_count(rng, size, 1, 7)):
        heading = rng.uniform(0, 7)
        trunk = sample_path(
            rng, sample_position(rng, size), heading, int(rng.integers(15, 80)), rng.uniform(2, 6), 0.12, jitter
        )
        forks = trunk[rng.integers(len(trunk), size=rng.integers(4))]
        paths += [trunk, *(sample_path(rng, fork, heading + rng.normal(), 16, 3, 0.15, jitter) for fork in forks)]
    lines = draw_paths(size, paths, rng.choice([1, 1, 2, 3], len(paths)).tolist())
    chipped = apply_gaussian_blur(lines, 1.6) * (1 + generate_fractal_noise(rng, size, 14, 0.6)) > rng.uniform(
        0.25, 0.9
    )
    return np.maximum(lines, chipped)


def generate_plaster(size: Size, rng: Generator, max_roughness: float) -> FloatArray:
    """Return a texture between smooth plaster and rough clay, sometimes in two layers."""
    color, roughness = sample_earth_color(rng, 0.42, 1), sample_log_uniform(rng, 0.008, max_roughness)
    if rng.random() < 2 * roughness:  # Rough grounds are mostly clay and straw.
        color = rng.uniform(0.5, 0.9) * np.array([1, rng.uniform(0.75, 0.92), rng.uniform(0.4, 0.7)], np.float32)
    relief = generate_fractal_noise(rng, size, sample_log_uniform(rng, 3, 30), rng.uniform(0.3, 1.4))
    shading = np.roll(relief, rng.choice([-1, 1], 2).tolist(), (0, 1)) - relief
    pits = (generate_noise(rng, size, rng.uniform(1.2, 3)) - 1.5).clip(0)
    texture = rng.random() * shading / shading.std() + 0.8 * rng.random() * relief - 4 * rng.random() * pits
    surface = color * (1 + roughness * texture + rng.uniform(0, 0.05) * generate_noise(rng, size, 50))[..., None]
    overlay_opacity = (generate_fractal_noise(rng, size, 40, 0.7) * sample_log_uniform(rng, 0.3, 6)).clip(
        0, 1
    ) * rng.uniform(0, 0.8) ** 2
    return blend_color(surface, sample_earth_color(rng, 0.4, 1), overlay_opacity)


def generate_matching_plaster(rgb: FloatArray, rng: Generator, max_roughness: float) -> FloatArray:
    """Return plaster that may share the lighting, the noise or the stains of `rgb`."""
    ground = generate_plaster(rgb.shape[:2], rng, max_roughness)
    if rng.random() < 0.55:
        ground *= ((rgb.mean((0, 1)) + 0.05) / 0.55) ** rng.uniform(0, 0.55)
    if rng.random() < 0.6:
        grain = (rgb - apply_gaussian_blur(rgb, 1.5))[::-1, ::-1]
        ground += rng.uniform(0.4, 1.2) * grain.clip(-0.07, 0.07)
    if rng.random() < 0.3:
        ground += rng.uniform(0.1, 0.5) * (apply_gaussian_blur(rgb, 3) + 0.15 - ground)
    return ground


def sample_brush_paths(size: Size, rng: Generator, count: int) -> list[FloatArray]:
    """Return smooth, roughly parallel curves."""
    start, heading, bend = sample_position(rng, size), rng.uniform(0, 7), rng.uniform(0.002, 0.015)
    turns = rng.normal(0, 0.04, (count, 1)) + rng.normal(0, bend, (count, 50)).cumsum(1)
    headings = heading + rng.normal(0, 0.5, (count, 1)) + turns.cumsum(1)
    moves = 3 * np.stack([np.cos(headings), np.sin(headings)], 2)
    return list(start + rng.normal(0, 50, (count, 1, 2)) + moves.cumsum(1))


def add_ink_lines(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add hard negatives: lines as dark and as sharp as cracks."""
    paths = sample_brush_paths(rgb.shape, rng, sample_count(rng, rgb.shape, 2, 9))
    lines = draw_paths(rgb.shape, paths, rng.choice([1, 1, 2, 3], len(paths)).tolist())
    lines = lines.round() if rng.random() < 0.3 else lines
    return blend_color(rgb, sample_earth_color(rng, 0.03, 0.3), lines * min(1, rng.uniform(0.6, 1.3)))


def sample_glyph_paths(size: Size, rng: Generator, glyph_size: float) -> list[FloatArray]:
    """Return the short, mostly axis-aligned strokes of a block of script."""
    origin = sample_position(rng, size) - 3 * glyph_size
    pitch = glyph_size * np.array([rng.uniform(0.6, 1.2), rng.uniform(1.2, 1.7)])
    vertical_fraction, paths = rng.uniform(0.3, 0.8), []
    for cell in np.ndindex(int(rng.integers(3, 14)), int(rng.integers(1, 6))):
        for _ in range(rng.integers(2, 6)):
            heading = np.pi / 2 if rng.random() < vertical_fraction else rng.choice([0, 0, 0.8, -0.8])
            half = glyph_size * rng.uniform(0.1, 0.5) * np.array([np.cos(heading), np.sin(heading)])
            center = origin + pitch * cell + rng.uniform(-1, 1, 2) * (0.45 * glyph_size - np.abs(half)).clip(0)
            paths.append(np.stack([center - half, center + rng.normal(0, glyph_size / 25, 2), center + half]))
    return paths


def add_fine_paint(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add hard negatives as small as specks and flakes: an inscription, thin lines or strings of beads, often worn."""
    size, choice = rgb.shape[:2], rng.random()
    if choice < 0.5:
        glyph_size = sample_log_uniform(rng, 8, 36)
        paths, width = sample_glyph_paths(size, rng, glyph_size), max(1, round(glyph_size * rng.uniform(0.04, 0.14)))
    elif choice < 0.8:
        paths, width = sample_brush_paths(size, rng, sample_count(rng, size, 2, 6)), int(rng.integers(1, 4))
        paths = [path[[0, -1]] if rng.random() < 0.4 else path for path in paths]
    else:
        paths, width = sample_brush_paths(size, rng, sample_count(rng, size, 2, 6)), int(rng.integers(2, 7))
        paths = [np.stack([bead, bead]) for path in paths for bead in path[:: (width + 7) // 3]]
    opacity = apply_gaussian_blur(draw_paths(size, paths, [width] * len(paths)), rng.uniform(0.2, 0.8))
    opacity *= (rng.uniform(0.7, 1.2) + rng.uniform(0, 0.4) * generate_fractal_noise(rng, size, 10, 0.4)).clip(0, 1)
    is_pale = rgb.mean(2)[opacity > 0.3].sum() < rng.uniform(0.45, 0.75) * (opacity > 0.3).sum()
    return blend_color(rgb, sample_earth_color(rng, *((0.7, 1) if is_pale else (0.03, 0.35))), opacity)


def add_pale_paint(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Add hard negatives: plaster-colored shapes, strokes or dots, which differ only by their smooth outline."""
    size, choice = rgb.shape[:2], rng.random()
    shapes: FloatArray
    if choice < 0.3:  # A uniform background.
        shapes = (apply_gaussian_blur(generate_noise(rng, size, 130), 2) > rng.uniform(-2, -0.2)).astype(np.float32)
    elif choice < 0.6:
        shapes = (
            apply_gaussian_blur(generate_noise(rng, size, sample_log_uniform(rng, 14, 90)), 2) > rng.uniform(0.6, 1.3)
        ).astype(np.float32)
    else:
        paths = sample_brush_paths(size, rng, sample_count(rng, size, 3, 9))
        width = round(sample_log_uniform(rng, 1, 22))
        if choice > 0.9:
            width = int(rng.integers(3, 10))
            paths = [np.stack([bead, bead]) for path in paths for bead in path[:: width // 2 + 1]]
        shapes = draw_paths(size, paths, [width] * len(paths))
    shapes = apply_gaussian_blur(shapes, rng.uniform(0.4, 1))
    rgb = blend_color(rgb, generate_matching_plaster(rgb, rng, 0.06), shapes * min(1, rng.uniform(0.7, 1.4)))
    if rng.random() < 0.4:
        outline = apply_gaussian_blur(shapes, rng.uniform(0.5, 1.2))
        rgb = blend_color(
            rgb, sample_earth_color(rng, 0.05, 0.45), (4 * outline * (1 - outline)) ** 2 * rng.uniform(0.5, 1)
        )
    return rgb.clip(0, 1)


def add_plain_wash(rgb: FloatArray, rng: Generator) -> FloatArray:
    """Blend towards a uniform color, on which damage has low contrast."""
    wash = generate_plaster(rgb.shape[:2], rng, 0.08) * np.exp(0.1 * rng.standard_normal(3, np.float32))
    return (rgb + rng.uniform(0.8, 1) * (wash - rgb)).clip(0, 1)


def expose_plaster(rgb: FloatArray, mask: FloatArray, rng: Generator) -> FloatArray:
    """Show plaster where `mask` is 1, sometimes with residual paint and a shadow at the edge."""
    size, ground = mask.shape, generate_matching_plaster(rgb, rng, 0.3)
    opacity = apply_gaussian_blur(mask, sample_log_uniform(rng, 0.3, 1.1))
    if rng.random() < 0.4:
        opacity *= (rng.uniform(0.75, 1.1) + rng.uniform(0, 0.25) * generate_fractal_noise(rng, size, 12, 0.3)).clip(
            0.3, 1
        )
    rgb = blend_color(rgb, ground, opacity)
    if rng.random() < 0.55:
        step = np.roll(mask, rng.integers(-2, 3, 2).tolist(), (0, 1)) - mask
        shade = apply_gaussian_blur(np.where(step < 0, step, 0.4 * step), 0.7) * (
            1 + 0.5 * generate_noise(rng, size, 8)
        )
        rgb = rgb * (1 + rng.uniform(0.1, 0.55) * shade)[..., None]
    return rgb.clip(0, 1)


def add_random_damage(
    rgb: FloatArray,
    rng: Generator,
    negative_rate: float = 1.0,
    sample_mask: Callable[[Size, Generator], FloatArray] = sample_flake_mask,
) -> tuple[FloatArray, FloatArray]:
    """Return the damaged image and its mask, which is empty one time in six. `negative_rate` scales hard negatives."""
    size, choice = rgb.shape[:2], rng.random()
    mask: FloatArray = np.zeros(size, np.float32)
    if rng.random() < 0.45 * negative_rate:
        rgb = add_pale_paint(rgb, rng)
    if rng.random() < 0.5 * negative_rate:
        rgb = add_ink_lines(rgb, rng)
    if rng.random() < 0.7 * negative_rate:
        rgb = add_fine_paint(rgb, rng)
    if choice < 0.7:
        mask = sample_mask(size, rng)
        if rng.random() < 0.3:
            mask = np.maximum(
                mask, sample_flake_mask(size, rng) if rng.random() < 0.5 else sample_crack_mask(size, rng)
            )
        rgb = expose_plaster(rgb, mask, rng)
    if 0.48 < choice < 0.83:
        cracks = sample_crack_mask(size, rng)
        shadow = blend_color(
            rgb, sample_earth_color(rng, 0.03, 0.3), cracks * (0.8 + 0.2 * generate_noise(rng, size, 9)).clip(0, 1)
        )
        rgb, mask = shadow if rng.random() < 0.55 else expose_plaster(rgb, cracks, rng), np.maximum(mask, cracks)
    return rgb, mask
