"""The GAN: one generator pass of `InpaintingNetwork`."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..engine.protocols import Conditioning, Fill, StyleReference
from ..image_ops import Box, pad_to_size, resize_image, round_up, sample_integers, sample_noise
from ..masks import skeletonize_strokes
from ..models.inpainting_network import (
    COLOR_STROKE_WEIGHT,
    GENERATOR_SIGMA,
    HINT_WEIGHT_BY_SCALE,
    STYLE_REFERENCE_SIZE,
    Domain,
    InpaintingNetwork,
)
from ..progress import ProgressTracker
from .quilting import scale_reference


def crop_style_reference(style: StyleReference, downscale_factor: int, generator: torch.Generator) -> Tensor:
    """Return a crop of one reference, at the scale of the tile. A small reference is repeated."""
    image, size = style.images[int(sample_integers(len(style.images), (), generator))], STYLE_REFERENCE_SIZE
    image = scale_reference(image, style.scale / downscale_factor, (size, size))
    image = image.repeat(1, 1, *(-(-size // length) for length in image.shape[2:]))
    top, left = ((length - size) // 2 for length in image.shape[2:])
    return image[..., top : top + size, left : left + size]


@dataclass(frozen=True)
class GeneratorInpainter:
    network: InpaintingNetwork
    domain: Domain
    adds_texture: bool = True  # False returns the structure output, which estimates the mean of all plausible fills.

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        fill = self.generate_fill(conditioning, generator)
        return replace(fill, image=progress.report_result(fill.image))

    def generate_fill(self, tiles: Conditioning, generator: torch.Generator) -> Fill:
        noise = GENERATOR_SIGMA * sample_noise(tiles.image, generator)
        fill = self.run_network(tiles, noise, GENERATOR_SIGMA)
        if tiles.style is not None and tiles.style_mask is not None and tiles.coarse_image is None:
            # The network applies a style to the whole mask, so a second pass confines it to `style_mask`.
            reference = crop_style_reference(tiles.style, tiles.downscale_factor, generator).to(noise)
            styled = self.run_network(tiles, noise, GENERATOR_SIGMA, reference.expand(len(noise), -1, -1, -1))
            weight, styled_tensors = tiles.style.strength * tiles.style_mask, styled.get_tensors()
            fill = Fill(
                **{name: tensor.lerp(styled_tensors[name], weight) for name, tensor in fill.get_tensors().items()}
            )
        return fill if self.adds_texture or fill.structure is None else replace(fill, image=fill.structure)

    def run_network(self, tiles: Conditioning, noisy: Tensor, sigma: float, reference: Tensor | None = None) -> Fill:
        image, hint_weight, sketch = tiles.image, torch.zeros_like(tiles.mask), tiles.sketch * tiles.mask
        if tiles.coarse_image is not None:
            image = torch.lerp(image, tiles.coarse_image.clamp(-1, 1), tiles.mask)
            hint_weight += HINT_WEIGHT_BY_SCALE[tiles.coarse_factor]
        elif tiles.color_hints is not None:
            colors, coverage = (tiles.color_hints * tiles.mask).split([3, 1], 1)
            image, hint_weight = image + colors, COLOR_STROKE_WEIGHT * coverage
        if sketch.any():
            lines = np.stack([skeletonize_strokes(strokes) for strokes in sketch[:, 0].bool().cpu().numpy()])
            sketch = torch.from_numpy(lines)[:, None].to(sketch)

        size = [round_up(length, self.network.size_multiple) for length in image.shape[2:]]
        noisy, *inputs = (pad_to_size(tensor, size) for tensor in (noisy, image, tiles.mask, sketch, hint_weight))
        sigmas = noisy.new_full([len(noisy)], sigma)
        with self.network.create_autocast(noisy):
            sample, structure, error = self.network(
                noisy, sigmas, *inputs, torch.full_like(sigmas, self.domain), reference
            )
        box = Box(0, 0, *image.shape[2:])
        sample, structure = (tiles.image.lerp(box.crop_tensor(x).clamp(-1, 1), tiles.mask) for x in (sample, structure))
        return Fill(sample, structure, box.crop_tensor(F.interpolate(error, size, mode="bilinear")))


def condition_on_coarse(tiles: Conditioning, image: Tensor, factor: int) -> Conditioning:
    """Return `tiles` with `image`, reduced by `factor`, as the coarse result to refine."""
    coarse_image = resize_image(F.avg_pool2d(image, factor, ceil_mode=True), image.shape[2:])
    return replace(tiles, coarse_image=coarse_image, coarse_factor=factor)
