"""Training samples for the inpainting network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..data.conditioning import sample_coarse_hint, sample_color_strokes, sample_style_example
from ..data.dataset import Pixels, augment_image
from ..data.masks import TILE_SIZE, draw_polylines, sample_mask
from ..data.sketches import sample_sketch
from .config import InpaintingConfig


class SampleKind(IntEnum):
    """In the order of a batch: the network takes style references for its first samples."""

    STYLED = 0
    GENERATOR = 1
    CONDITIONAL = 2
    UNCONDITIONAL = 3


class InpaintingSample(NamedTuple):
    kind: int
    channels: Tensor  # uint8: target RGB, input RGB, mask, sketch, 100 * hint weight.
    reference: Tensor | None


@dataclass(frozen=True)
class InpaintingSampleFactory:
    config: InpaintingConfig
    is_mural: bool

    def sample_kind(self, rng: Generator) -> SampleKind:
        if (value := rng.random()) < self.config.unconditional_share:
            return SampleKind.UNCONDITIONAL
        if value < self.config.unconditional_share + self.config.diffusion_share:
            return SampleKind.CONDITIONAL
        return SampleKind.STYLED if rng.random() < self.config.style_share else SampleKind.GENERATOR

    def __call__(self, crops: Iterator[Pixels], rng: Generator, is_training: bool) -> InpaintingSample:
        target, mask, reference, kind = next(crops), sample_mask(rng), None, SampleKind.GENERATOR
        if is_training:
            target, kind = augment_image(target, rng, self.is_mural, 1.5 if self.is_mural else 1), self.sample_kind(rng)
        if kind == SampleKind.STYLED:
            target, mask, reference = sample_style_example(target, next(crops), rng)
        hint, hint_weight, sketch = np.zeros_like(target), np.zeros(mask.shape), np.zeros(mask.shape, bool)
        if kind == SampleKind.UNCONDITIONAL:
            mask = np.ones_like(mask)
        elif is_training:
            if kind != SampleKind.STYLED and rng.random() < self.config.hint_share:
                is_coarse = kind == SampleKind.GENERATOR and rng.random() < 0.65
                hint, hint_weight = (sample_coarse_hint if is_coarse else sample_color_strokes)(target, rng)
                if is_coarse and rng.random() < 0.6:  # A tile of a wide region has few known pixels, or none.
                    mask = 1 - draw_polylines(rng, (20, 90), (20, 70), 1) * (rng.random() < 0.6)
            if rng.random() < self.config.sketch_share:
                sketch = sample_sketch(target, rng, 0.4 if self.is_mural else 0.15, 0.5)
        channels = np.dstack(
            [target, np.where(mask[..., None], hint, target), mask, sketch, np.rint(100 * hint_weight * mask)]
        )
        # The crop is centered on a pixel at the mask's border, so that it has both masked and known pixels.
        border = np.argwhere(np.diff(mask, axis=0, append=mask[-1:]) | np.diff(mask, axis=1, append=mask[:, -1:]))
        center, size = rng.choice(border) if len(border) else rng.integers(TILE_SIZE, size=2), self.config.side
        top, left = (center - size // 2).clip(0, TILE_SIZE - size)
        channels = channels[top : top + size, left : left + size].astype(np.uint8)
        reference_tensor = None if reference is None else torch.from_numpy(reference.copy()).permute(2, 0, 1)
        return InpaintingSample(kind, torch.from_numpy(channels).permute(2, 0, 1), reference_tensor)


class InpaintingBatch(NamedTuple):
    target: Tensor
    image: Tensor
    mask: Tensor
    sketch: Tensor
    hint_weight: Tensor
    reference: Tensor | None
    generator_count: int  # The first samples train the generator, and the others the denoiser.


def collate_samples(samples: Sequence[InpaintingSample], device: torch.device) -> InpaintingBatch:
    samples = sorted(samples, key=lambda sample: sample.kind)
    channels = torch.stack([sample.channels for sample in samples]).to(device).float()
    target, image, mask, sketch, hint_percent = channels.split([3, 3, 1, 1, 1], 1)
    references = [sample.reference for sample in samples if sample.reference is not None]
    reference = torch.stack(references).to(device) / 127.5 - 1 if references else None
    generator_count = sum(sample.kind <= SampleKind.GENERATOR for sample in samples)
    return InpaintingBatch(
        target / 127.5 - 1, image / 127.5 - 1, mask, sketch, hint_percent / 100, reference, generator_count
    )
