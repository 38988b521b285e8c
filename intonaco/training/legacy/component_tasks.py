"""Trains the adapter or the refiner of a format-1 model, with its other components frozen."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...metrics import compute_masked_psnr
from ...pipelines.errors import IntonacoError
from ...pipelines.legacy.prior import PRIOR_VARIANT_COUNT, LayoutAdapter
from ...pipelines.legacy.refiner import TextureRefiner
from ..task import scale_initial_weights
from .batches import FillBatch, sample_masked_crops
from .config import AdapterConfig, RefinerConfig
from .fill_task import FillTask, load_start_pipeline
from .losses import compute_log_error


class AdapterTask(FillTask):
    def __init__(self, kind: str, config: AdapterConfig, start: str | Path | None, size: str, entries: Any) -> None:
        pipeline = load_start_pipeline(kind, start)
        if pipeline.layout is None:
            raise IntonacoError(f"{start} has no `layout` component, so there is nothing to adapt.")
        if pipeline.adapter is None:
            autoencoder = pipeline.layout.load_network()
            adapter = LayoutAdapter(autoencoder.widths, [len(autoencoder.encoder), len(autoencoder.decoder)])
            pipeline.register_modules(adapter=scale_initial_weights(adapter, "output", 0))
        super().__init__(pipeline, config, "adapter")

    def create_batch(self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool) -> FillBatch:
        return FillBatch.from_tiles(
            list(islice(samples, self.config.batch)), self.network.device, self.config.sketch_share
        )

    def predict_image(self, network: Any, batch: FillBatch, variant: int = 0) -> Tensor:
        # Every sample of a batch decodes as many patches as the largest mask has, which is slow on a CPU.
        count = len(batch.mask) if batch.mask.is_cuda else 1
        groups = zip(*(tensor.split(count) for tensor in (batch.target, batch.mask, batch.sketch)), strict=True)
        return torch.cat([self.pipeline.layout(*group, view=variant, adapter=network) for group in groups])

    def forward(self, batch: FillBatch, is_second_stage: bool) -> dict[str, Tensor]:
        output = self.predict_image(self.network, batch, int(torch.randint(PRIOR_VARIANT_COUNT, ())))
        error, baseline = (compute_log_error(image, batch.target, batch.mask) for image in (output, batch.estimate))
        # Thin cracks bypass the adapter, and the backward pass needs a loss that depends on it.
        zero = 0 * self.network.conv_in.bias.sum()
        losses = {"error": ((error - baseline) * batch.mask.mean((1, 2, 3)).sqrt()).mean() + zero}
        if self.config.lpips:
            crops = sample_masked_crops(torch.cat([output, batch.target], 1), batch.mask, self.config.perceptual_side)
            features = self.extract_features(crops[:, :3]), self.extract_features(crops[:, 3:].detach())
            losses["lpips"] = self.config.lpips * self.compute_lpips(*features).mean()
        return losses

    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        batch = FillBatch.from_tiles(samples, network.device)
        batches = {"layout_psnr": batch._replace(sketch=0 * batch.sketch), "sketched_psnr": batch}
        outputs = {name: self.predict_image(network, inputs) for name, inputs in batches.items()}
        scores = {name: float(compute_masked_psnr(x, batch.target, batch.mask).mean()) for name, x in outputs.items()}
        return scores, [batch.estimate, *outputs.values(), batch.target]


class RefinerTask(FillTask):
    def __init__(self, kind: str, config: RefinerConfig, start: str | Path | None, size: str, entries: Any) -> None:
        pipeline = load_start_pipeline(kind, start)
        pipeline.register_modules(
            finisher=pipeline.finisher or scale_initial_weights(TextureRefiner(), "conv_out", 0.05)
        )
        super().__init__(pipeline, config, "finisher")

    def create_batch(self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool) -> FillBatch:
        return self.pool.sample_batch(samples, self.pipeline.main_network.correct_estimate)

    def predict_image(self, network: Any, batch: FillBatch) -> Tensor:
        return batch.target.lerp(network(batch.corrected, batch.textured, batch.mask, batch.sketch), batch.mask)

    def forward(self, batch: FillBatch, is_second_stage: bool) -> dict[str, Tensor]:
        output = self.predict_image(self.network, batch)
        losses = self.compute_feature_losses(
            self.extract_features(output), self.extract_features(batch.target), batch.mask
        )
        return losses | {"fidelity": self.config.fidelity * compute_log_error(output, batch.target, batch.mask).mean()}

    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        batch = self.prepare_validation_batch(samples, self.pipeline.main_network.correct_estimate)
        output = self.predict_image(network, batch).clamp(-1, 1)
        pairs = zip(output.split(1), batch.target.split(1), strict=True)
        distances = [self.lpips.compute_distances(*map(self.lpips.extract_features, pair)) for pair in pairs]
        psnr = float(compute_masked_psnr(output, batch.target, batch.mask).mean())
        return {"finished_psnr": psnr, "lpips": float(torch.cat(distances).mean())}, [
            batch.textured,
            output,
            batch.target,
        ]
