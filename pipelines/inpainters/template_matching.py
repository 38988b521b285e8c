"""Fills a drawn window or door with a copy of an intact one that has the same outline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..engine.image_buffer import BinaryMask, to_binary_mask, to_tensor
from ..engine.protocols import Conditioning, RegionStage
from ..image_ops import (
    Box,
    blur_image,
    compute_structure_tensor,
    compute_weighted_moments,
    dilate_mask,
    interpolate_masked,
    resize_image,
    round_up,
)
from ..masks import fill_enclosed_area

MIN_SHAPE_SIZE, MAX_SHAPE_COUNT = 12, 12
TEMPLATE_SIZE = 26  # Pixels across a shape, at the scale of the search.
SEARCH_DIAMETER = 10  # In units of the shape's size.
TEMPLATE_STRETCHES = (0.75, 0.87, 1.0, 1.15)
MIN_SIMILARITY = 0.62
MIN_OUTLINE_FRACTION = 0.3  # Of all stroke pixels. In a denser sketch, a closed outline is usually incidental.


@dataclass(frozen=True)
class DrawnShape:
    box: Box  # Includes `margin`, for a frame and the wall around it.
    interior: Tensor
    margin: int


def find_drawn_shapes(strokes: BinaryMask, mask: BinaryMask) -> Iterator[DrawnShape]:
    """Yield the mostly closed outlines that lie inside `mask` and contain no other strokes."""
    labels, _ = ndimage.label(ndimage.maximum_filter(strokes, 3), np.ones((3, 3)))
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        box, outline = Box(rows.start, columns.start, rows.stop, columns.stop), labels[rows, columns] == label
        margin = max(3, min(box.size) // 4)
        padded = box.expand_bounds(margin, mask.shape)
        if min(box.size) < MIN_SHAPE_SIZE or padded.size != tuple(length + 2 * margin for length in box.size):
            continue
        interior = fill_enclosed_area(outline)
        if interior.mean() < 0.7 or outline[interior].mean() > 0.7 or mask[box.slices].mean() < 0.9:
            continue
        interior, local_strokes = np.pad(interior, margin), strokes[padded.slices]
        border = interior & ~ndimage.binary_erosion(interior, iterations=margin + 2)
        if local_strokes[border].sum() > 0.9 * local_strokes.sum():
            yield DrawnShape(padded, to_tensor(ndimage.binary_erosion(interior)), margin)


def correlate_fft(images: Tensor, kernels: Tensor) -> Tensor:
    """Equivalent to `conv2d`, and many times faster for large kernels."""
    size = [round_up(length, 32) for length in images.shape[2:]]
    spectra = torch.fft.rfft2(images, size)[:, None] * torch.fft.rfft2(kernels, size).conj()
    height, width = (whole - part + 1 for whole, part in zip(images.shape[2:], kernels.shape[2:], strict=True))
    correlation: Tensor = torch.fft.irfft2(spectra.sum(2), size)
    return correlation[..., :height, :width]


def compute_similarity(image: Tensor, source_mask: Tensor, interior: Tensor, wall_color: Tensor) -> Tensor:
    """Score each template position: edges must follow all four sides, with `wall_color` outside them."""
    energy, *orientation = blur_image(compute_structure_tensor(image), 1).split(1, 1)
    edges = torch.cat(orientation, 1) / (energy + 0.03)
    dy, dx = torch.gradient(blur_image(interior, 1), dim=(2, 3))
    magnitude = torch.hypot(dy, dx) + 1e-6
    outline = torch.cat([dy.square() - dx.square(), 2 * dy * dx], 1) / magnitude
    sides = torch.cat([dy > dx.abs(), -dy > dx.abs(), dx > dy.abs(), -dx > dy.abs()])
    alignment = correlate_fft(edges, sides * outline / (sides * magnitude).sum((2, 3), keepdim=True))
    ring, core = 1 - dilate_mask((interior > 0.5).float(), 1), interior.pow(4)
    outside, inside = correlate_fft(image.transpose(0, 1), torch.cat([ring / ring.sum(), core / core.sum()])).unbind(1)
    contrast, wall_error = ((outside - color).abs().mean(0) for color in (inside, wall_color[0]))
    is_intact = correlate_fft(1 - source_mask, interior)[0, 0] < 0.5
    return is_intact * ((alignment.mean(1) + alignment.amin(1))[0] / 2 + 0.5 * (2 * contrast).tanh() - wall_error)


def find_best_match(shape: DrawnShape, image: Tensor, source_mask: Tensor, wall_color: Tensor) -> Box | None:
    factor = max(1, prod(shape.box.size) ** 0.5 / (1.4 * TEMPLATE_SIZE))
    template = resize_image(shape.interior, [round(length / factor) for length in shape.box.size]).clamp(0, 1).to(image)
    area = shape.box.expand_bounds(SEARCH_DIAMETER * min(shape.box.size) // 2, image.shape[2:])
    inputs = torch.cat([area.crop_tensor(image), area.crop_tensor(source_mask)], 1)
    inputs = resize_image(inputs, [min(length, round(1.5 * length / factor)) for length in area.size])
    best_score, best_box = MIN_SIMILARITY, None
    for stretch in product(TEMPLATE_STRETCHES, repeat=2):
        size = [round(length / factor / scale) for length, scale in zip(area.size, stretch, strict=True)]
        if max(stretch) > 1.2 * min(stretch) or size[0] < template.shape[2] or size[1] < template.shape[3]:
            continue
        resized = resize_image(inputs, size)
        scores = compute_similarity(resized[:, :3], resized[:, 3:].clamp(0, 1), template, wall_color)
        scores -= 0.1 * float(np.abs(np.log(stretch)).sum())
        if scores.max() > best_score:
            best_score, corner = float(scores.max()), np.array(divmod(int(scores.argmax()), scores.shape[1]))
            edges = np.array([corner, corner + template.shape[2:]]) * area.size / size + area[:2]
            best_box = Box(*edges.round().astype(int).ravel().tolist())
    return best_box


class TemplateMatchingStage(RegionStage):
    def prepare_window(self, window: Conditioning) -> Conditioning:
        """Paste each shape's best match and unmask it, so that the inpainter fills only around it."""
        strokes, target_mask = map(to_binary_mask, (window.sketch * window.target_mask, window.target_mask))
        shapes = sorted(find_drawn_shapes(strokes, target_mask), key=lambda shape: -shape.interior.sum())
        shapes = shapes[:MAX_SHAPE_COUNT]
        if window.color_hints is not None:  # A color stroke overrides the appearance of any match.
            shapes = [shape for shape in shapes if not shape.box.crop_tensor(window.color_hints).any()]
        if sum(strokes[shape.box.slices].sum() for shape in shapes) <= MIN_OUTLINE_FRACTION * strokes.sum():
            return window
        smooth, image, mask = interpolate_masked(window.image, window.mask), window.image.clone(), window.mask.clone()
        for shape in shapes:
            interior, box = shape.interior.to(image), shape.box
            exterior = 1 - dilate_mask(interior, shape.margin // 2)
            wall_color = compute_weighted_moments(box.crop_tensor(smooth), exterior)[0]
            if source := find_best_match(shape, smooth, window.source_mask, wall_color):
                patch, is_valid = (resize_image(source.crop_tensor(x), box.size) for x in (smooth, window.source_mask))
                gain = ((wall_color + 1.2) / (compute_weighted_moments(patch, exterior)[0] + 1.2)).sqrt()
                pasted = dilate_mask(interior, shape.margin - 1) * (is_valid > 0.99)
                pasted *= box.crop_tensor(mask * window.target_mask)
                box.crop_tensor(image).lerp_(((patch + 1.2) * gain - 1.2).clamp(-1, 1), pasted)
                box.crop_tensor(mask).sub_(pasted)
        sketch = window.sketch * (mask == window.mask)
        return replace(window, image=image, mask=mask, target_mask=window.target_mask * mask, sketch=sketch)
