"""Texture quilting: covers part of a fill with a reference material, and keeps the fill's shading and strokes."""

from collections.abc import Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..engine.protocols import Conditioning, RegionStage
from ..image_ops import (
    apply_low_pass,
    blur_image,
    compute_bounding_box,
    compute_weighted_moments,
    interpolate_masked,
    resize_image,
    sample_integers,
)

MIN_REFERENCE_SIZE = 16


def scale_reference(reference: Tensor, scale: float, output_size: Sequence[int]) -> Tensor:
    """Resize by `scale`, after cropping a reference that would be far larger than `output_size`."""
    max_size = max(MIN_REFERENCE_SIZE, round(max(*output_size, 512) / scale))
    height, width = (min(length, max_size) for length in reference.shape[2:])
    top, left = (reference.shape[2] - height) // 2, (reference.shape[3] - width) // 2
    reference = reference[..., top : top + height, left : left + width]
    return resize_image(reference, [max(MIN_REFERENCE_SIZE, round(length * scale)) for length in (height, width)])


def quilt_texture(references: Sequence[Tensor], size: Sequence[int], generator: torch.Generator) -> Tensor:
    """Image quilting (Efros and Freeman 2001). Large patches keep brick courses aligned."""
    patch_size = min(256, *(length * 5 // 8 for reference in references for length in reference.shape[2:]))
    overlap, key_stride = patch_size // 3, max(1, patch_size // 24)
    grids = []
    for reference in references:
        stride = max(1, round(((reference.shape[2] - patch_size) * (reference.shape[3] - patch_size) / 2000) ** 0.5))
        grids.append(reference[0].unfold(1, patch_size, stride).unfold(2, patch_size, stride).permute(1, 2, 0, 3, 4))
    keys = torch.cat([grid[..., ::key_stride, ::key_stride].flatten(0, 1).flatten(1) for grid in grids])
    squared_keys = keys.square()
    positions = [(grid, row, column) for grid in grids for row, column in product(*map(range, grid.shape[:2]))]
    texture = keys.new_zeros(3, size[0] + patch_size, size[1] + patch_size)
    ramp = ((torch.arange(patch_size, device=keys.device) - overlap / 4) / (overlap / 2)).clamp(0, 1)
    for top, left in product(*(range(0, max(1, length - overlap), patch_size - overlap) for length in size)):
        target = texture[:, top : top + patch_size, left : left + patch_size]
        overlap_mask = torch.zeros_like(target)
        overlap_mask[:, : overlap * (top > 0)] = overlap_mask[:, :, : overlap * (left > 0)] = 1
        query, weight = (x[:, ::key_stride, ::key_stride].flatten() for x in (target * overlap_mask, overlap_mask))
        cost = squared_keys @ weight - 2 * keys @ query
        choices = cost.topk(min(len(cost), 3), largest=False).indices if top or left else torch.arange(len(cost))
        grid, row, column = positions[int(choices[int(sample_integers(len(choices), (), generator))])]
        target.lerp_(grid[row, column], (ramp[:, None] if top else 1) * (ramp if left else torch.ones_like(ramp)))
    return texture[None, :, : size[0], : size[1]]


def shade_texture(texture: Tensor, image: Tensor, area: Tensor, sketch: Tensor, downscale_factor: int) -> Tensor:
    """Multiply `texture` by the low-frequency luminance of `image`, and darken a joint along each stroke."""
    luminance = (image.mean(1, keepdim=True) + 1.1) / 2
    luminance = apply_low_pass(interpolate_masked(luminance, 1 - area), 12 * downscale_factor).clamp(min=0.05)
    shading = (luminance / compute_weighted_moments(luminance, area)[0].clamp(min=0.05)).clamp(0.5, 1.6) ** 0.4
    joints = 1 - 0.55 * (1.5 * F.avg_pool2d(sketch, 3, 1, 1)).clamp(max=1)
    return ((texture + 1) * shading * joints - 1).clamp(-1, 1)


class QuiltingStage(RegionStage):
    def finish_window(
        self, window: Conditioning, image: Tensor, downscale_factor: int, generator: torch.Generator
    ) -> Tensor:
        if window.style is None or window.style_mask is None:
            return image
        box = compute_bounding_box(window.target_mask).expand_bounds(8 * downscale_factor, image.shape[2:], 2)
        crop, area, sketch = map(box.crop_tensor, (image, window.style_mask, window.sketch))
        references = [scale_reference(reference, window.style.scale, box.size) for reference in window.style.images]
        texture = quilt_texture(references, box.size, generator).to(image)
        weight = window.style.strength * area * (2 * blur_image(area, 1) - 0.4).clamp(0, 1)
        crop.lerp_(shade_texture(texture, crop, area, sketch, downscale_factor), weight)
        return image
