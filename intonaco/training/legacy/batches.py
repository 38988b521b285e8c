"""Training batches for format-1 networks. An initial estimate costs more than a training step, so it is reused."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from ...data.dataset import Pixels, augment_image
from ...data.masks import sample_mask
from ...data.sketches import loosen_strokes, trace_sketch
from ...pipelines.image_ops import compute_bounding_box, interpolate_masked
from ...pipelines.legacy.patch_texture import PatchTextureSettings, synthesize_texture
from ...pipelines.legacy.prior import PRIOR_VARIANT_COUNT, LayoutPrior
from .config import FillConfig

CorrectEstimate = Callable[[Tensor, Tensor, Tensor], Tensor]


def create_masked_tile(may_rotate: bool, crops: Iterator[Pixels], rng: Generator, is_training: bool) -> Tensor:
    """Return six uint8 channels: RGB, mask, sketch, and the edges from which the sketch is derived."""
    rgb = augment_image(next(crops), rng, may_rotate) if is_training else next(crops)
    edges = trace_sketch(rgb, rng, 0.3)
    sketch = loosen_strokes(edges, rng) if rng.random() < 0.3 else edges
    return torch.from_numpy(np.dstack([rgb, sample_mask(rng), sketch, edges]).astype(np.uint8)).permute(2, 0, 1)


class FillBatch(NamedTuple):
    target: Tensor
    mask: Tensor
    sketch: Tensor
    edges: Tensor
    estimate: Tensor
    corrected: Tensor  # By the network as it was when the tile was prepared.
    textured: Tensor

    @classmethod
    def from_tiles(cls, tiles: list[Tensor], device: torch.device, sketch_probability: float = 1) -> Self:
        rgb, mask, sketch, edges = torch.stack(tiles).to(device).float().split([3, 1, 1, 1], 1)
        target, has_sketch = rgb / 127.5 - 1, torch.rand_like(mask[..., :1, :1]) < sketch_probability
        smooth = interpolate_masked(target, mask)
        return cls(target, mask, sketch * has_sketch, edges, smooth, smooth, smooth)

    def slice_samples(self, indices: slice) -> "FillBatch":
        return FillBatch(*(tensor[indices] for tensor in self))


def sample_masked_crops(images: Tensor, masks: Tensor, size: int, masked_fraction: float = 0.75) -> Tensor:
    """Return one random crop of each image. The nearer a crop is to `masked_fraction`, the more probable it is."""
    if size >= images.shape[3]:
        return images
    fractions = F.avg_pool2d(F.avg_pool2d(masks.detach().float(), 8), size // 8, 1).cpu()
    weights = (-(((fractions - masked_fraction) / 0.3) ** 2)).exp() * (fractions + 1e-4).sqrt()
    cells = torch.stack(torch.unravel_index(weights.flatten(1).multinomial(1)[:, 0], fractions.shape[2:]), 1)
    corners = (8 * cells + torch.randint_like(cells, 8)).clamp(max=images.shape[3] - size).tolist()
    return torch.stack(
        [x[:, top : top + size, left : left + size] for x, (top, left) in zip(images, corners, strict=True)]
    )


class TilePool:
    def __init__(self, pipeline: Any, config: FillConfig) -> None:
        self.pipeline, self.config, self.prior = pipeline, config, pipeline.layout or LayoutPrior()
        self.tiles: deque[Tensor] = deque(maxlen=config.pool)
        self.pending_count, self.has_texture = 0.0, False

    @torch.no_grad()
    def prepare_tiles(self, tiles: list[Tensor], correct_estimate: CorrectEstimate | None) -> FillBatch:
        """Add the initial estimates and, given `correct_estimate`, the corrected ones and their patch texture."""
        batch = FillBatch.from_tiles(tiles, self.pipeline.device, self.config.sketch_share)
        if (uses_prior := torch.rand(len(tiles)) < self.config.layout_share).any():
            inputs = (tensor[uses_prior] for tensor in (batch.estimate, batch.mask, batch.sketch))
            variant, prior = int(torch.randint(PRIOR_VARIANT_COUNT, ())), self.prior.to(batch.mask.device)
            batch.estimate[uses_prior] = prior(*inputs, view=variant, adapter=self.pipeline.adapter)
        if correct_estimate is None:
            return batch
        corrected = batch.target.lerp(
            correct_estimate(batch.estimate, batch.mask, batch.sketch).clamp(-1, 1), batch.mask
        )
        settings, textured = PatchTextureSettings(**self.pipeline.config.settings.get("grain", {})), []
        for image, mask, sketch in zip(corrected.split(1), batch.mask.split(1), batch.sketch.split(1), strict=True):
            box = compute_bounding_box(mask).expand_bounds(8, mask.shape[2:], 2)
            textured.append(
                synthesize_texture(image, mask, 1 - mask, sketch, box, settings, torch.default_generator)[0]
            )
        return batch._replace(corrected=corrected, textured=torch.cat(textured))

    def sample_batch(self, tiles: Iterator[Tensor], correct_estimate: CorrectEstimate | None) -> FillBatch:
        config = self.config
        if self.has_texture != (correct_estimate is not None):  # The stage has changed.
            self.has_texture = not self.has_texture
            self.tiles.clear()
        self.pending_count += config.batch / config.reuse if self.tiles else config.batch
        if count := int(self.pending_count):
            self.tiles.extend(torch.cat(self.prepare_tiles(list(islice(tiles, count)), correct_estimate), 1).half())
            self.pending_count -= count
        indices = torch.randperm(len(self.tiles)).repeat(config.batch)[: config.batch].tolist()
        channels = torch.stack([self.tiles[index] for index in indices])
        channels = sample_masked_crops(channels, channels[:, 3:4], config.side, config.window_loss).float()
        channels = torch.where(torch.rand_like(channels[:, :1, :1, :1]) < 0.5, channels.flip(3), channels)
        return FillBatch(*(tensor.contiguous() for tensor in channels.split([3, 1, 1, 1, 3, 3, 3], 1)))
