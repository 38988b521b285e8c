"""Trains the degradation network to clean simulated degradation and to segment simulated damage."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from ..data.damage import add_random_damage
from ..data.dataset import ImageEntry, Pixels, augment_image
from ..data.degradations import add_random_degradations, simulate_camera, to_uint8
from ..metrics import compute_iou, compute_masked_psnr
from ..models import PIPELINE_CLASSES, get_model_directory
from ..pipelines.image_ops import blur_image
from ..pipelines.models.degradation_network import DegradationNetwork
from .config import DegradationConfig
from .losses import compute_root_mean_square, compute_segmentation_loss
from .task import SampleStream, TrainingTask, sample_window, scale_initial_weights

TILE_POOL_SIZE = 600
MAX_DEGRADATION_RMS = 0.2  # On pixels in [-1, 1]; it corresponds to degradation level 1.
NEGLIGIBLE_MSE = 1e-3  # 36 dB


def create_degraded_tile(crops: Iterator[Pixels], rng: Generator, is_training: bool) -> Tensor:
    """Return seven uint8 channels: RGB with damage and degradation, RGB with damage only, and the damage mask."""
    rgb = augment_image(next(crops), rng) if is_training else next(crops)
    damaged, mask = add_random_damage(rgb / np.float32(255), rng)
    degraded = add_random_degradations(damaged, rng) if rng.random() < 0.8 else damaged
    return torch.from_numpy(np.dstack([*simulate_camera([degraded, damaged], rng), to_uint8(mask)])).permute(2, 0, 1)


class DegradationBatch(NamedTuple):
    degraded: Tensor
    clean: Tensor
    mask: Tensor

    @classmethod
    def from_tiles(cls, tiles: Sequence[Tensor], device: torch.device) -> "DegradationBatch":
        degraded, clean, mask = (torch.stack(list(tiles)).to(device) / 255).split([3, 3, 1], 1)
        return cls(2 * degraded - 1, 2 * clean - 1, mask)


class DegradationTask(TrainingTask):
    component_name = "wear"
    min_scale = 0.35  # Downscaled images are sharp, and sharp paint must not be classified as degradation.

    def __init__(self, kind: str, config: DegradationConfig, start: str | Path | None, size: str, entries: Any) -> None:
        super().__init__()
        self.config, self.pipeline = (
            config,
            PIPELINE_CLASSES["restore"].from_pretrained(get_model_directory(start or "bundled")),
        )
        self.network = (start and self.pipeline.wear) or scale_initial_weights(DegradationNetwork(), "conv_out", 0.2)
        self.pool: deque[Tensor] = deque(maxlen=TILE_POOL_SIZE)

    def create_stream(self, entries: Sequence[ImageEntry], seed: Sequence[int], is_training: bool) -> SampleStream:
        return SampleStream(entries, seed, is_training, self.min_scale, create_degraded_tile)

    def sample_windows(self, count: int, size: int) -> DegradationBatch:
        indices = torch.randperm(len(self.pool)).repeat(count)[:count].tolist()
        windows = [sample_window(self.pool[index], size).rot90(int(torch.randint(4, ())), (1, 2)) for index in indices]
        degraded, clean, mask = DegradationBatch.from_tiles(windows, self.network.device)
        gain = (0.12 * torch.randn(count, 1, 1, 1) + 0.05 * torch.randn(count, 3, 1, 1)).exp().to(mask)
        saturation = (0.25 * torch.randn(count, 1, 1, 1)).exp().to(mask)
        degraded, clean = (
            ((x.mean(1, keepdim=True).lerp(x, saturation) + 1) * gain - 1).clamp(-1, 1) for x in (degraded, clean)
        )
        return DegradationBatch(degraded, clean, mask)

    def create_batch(
        self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool
    ) -> dict[str, DegradationBatch]:
        """Degradation is local, so the cleaner gets twice as many windows of half the size."""
        count, size = self.config.batch, self.config.side
        self.pool.extend(islice(samples, max(1, round(count / self.config.reuse), count - len(self.pool))))
        shapes = {"cleaner": (2 * count, size // 32 * 16), "detector": (count, size)}
        return {part: self.sample_windows(*shapes[part]) for part in self.config.parts}

    def forward(self, batch: dict[str, DegradationBatch], is_second_stage: bool) -> dict[str, Tensor]:
        functions = {"cleaner": self.compute_cleaning_loss, "detector": self.compute_detection_loss}
        return {part: functions[part](windows) for part, windows in batch.items()}

    def compute_cleaning_loss(self, batch: DegradationBatch) -> Tensor:
        residual = batch.degraded - batch.clean
        level = (residual.square().mean((1, 2, 3), keepdim=True).sqrt() / MAX_DEGRADATION_RMS).clamp(max=1)
        prediction = self.network.predict_residual(
            batch.degraded, level * (2 * torch.rand_like(level) - 1).clamp(min=0)
        )
        return 5 * compute_root_mean_square(prediction - residual, NEGLIGIBLE_MSE)

    def compute_detection_loss(self, batch: DegradationBatch) -> Tensor:
        # A speck is tiny damage, so it gets no label, and most inputs have none.
        image = torch.where(torch.rand_like(batch.mask[..., :1, :1]) < 0.35, batch.degraded, batch.clean)
        intact = (1 - batch.mask) * ((image - batch.clean).abs().amax(1, keepdim=True) < 0.25)
        # The interior of wide damage is downweighted, or it would dominate cracks and flakes.
        weight = 1.6 - 1.2 * F.interpolate(blur_image(F.avg_pool2d(batch.mask, 4), 2), scale_factor=4, mode="bilinear")
        return compute_segmentation_loss(self.network.predict_logits(image), weight * batch.mask, intact)

    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        degraded, clean, mask = DegradationBatch.from_tiles(samples, network.device)
        cleaned, logits = degraded - network.predict_residual(degraded), network.predict_logits(clean)
        psnr = compute_masked_psnr(cleaned, clean, torch.ones_like(mask))[(degraded != clean).flatten(1).any(1)]
        scores = {"cleaned_psnr": float(psnr.mean()), "iou": compute_iou(logits > 0, mask > 0.5)}
        return scores, [
            degraded,
            cleaned.clamp(-1, 1),
            *((2 * x - 1).expand_as(cleaned) for x in (logits.sigmoid(), mask)),
        ]
