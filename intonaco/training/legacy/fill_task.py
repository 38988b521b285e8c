"""What the training tasks of format-1 networks share."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...data.dataset import ImageEntry
from ...metrics import Lpips, compute_masked_psnr
from ...models import FILL_TASK_BY_KIND, PIPELINE_CLASSES, get_model_directory, get_model_kind
from ...pipelines.errors import IntonacoError
from ...pipelines.models.vgg import VggFeatureExtractor
from ..task import SampleStream, TrainingTask
from .batches import FillBatch, TilePool, create_masked_tile
from .losses import compute_perceptual_loss, compute_texture_loss, normalize_features


def load_start_pipeline(kind: str, start: str | Path | None) -> Any:
    if not start:
        raise IntonacoError(f"The {kind} is trained for one model: name it with --from.")
    model_kind = kind if kind in FILL_TASK_BY_KIND else get_model_kind(start)
    pipeline = PIPELINE_CLASSES[FILL_TASK_BY_KIND[model_kind]].from_pretrained(get_model_directory(start, model_kind))
    if pipeline.model_format != 1:
        raise IntonacoError(f"{start} has model format {pipeline.model_format}, which has no {kind}.")
    if kind != "adapter" and not hasattr(pipeline.main_network, "correct_estimate"):
        raise IntonacoError(f"{start} is a plain diffusers U-Net, which can be run but not trained.")
    return pipeline


class FillTask(TrainingTask):
    min_scale = 0.6
    step_count: Tensor
    second_stage_step_count: Tensor

    def __init__(self, pipeline: Any, config: Any, component_name: str) -> None:
        super().__init__()
        self.pipeline, self.config, self.component_name = pipeline, config, component_name
        self.network = getattr(pipeline, component_name)
        self.register_buffer("step_count", torch.tensor(0))
        self.register_buffer("second_stage_step_count", torch.tensor(0))

    @cached_property
    def pool(self) -> TilePool:
        return TilePool(self.pipeline, self.config)

    @cached_property
    def lpips(self) -> Lpips:
        return Lpips(self.network.device)

    @cached_property
    def vgg(self) -> VggFeatureExtractor:
        return self.lpips.vgg if self.config.lpips else VggFeatureExtractor(self.config.vgg, self.network.device)

    def create_stream(self, entries: Sequence[ImageEntry], seed: Sequence[int], is_training: bool) -> SampleStream:
        create_tile = partial(create_masked_tile, self.pipeline.model_kind == "mural")
        return SampleStream(entries, seed, is_training, self.min_scale, create_tile)

    def create_batch(self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool) -> FillBatch:
        self.step_count += 1
        self.second_stage_step_count += is_second_stage
        needs_texture = is_second_stage and self.config.finishing_share
        return self.pool.sample_batch(samples, ema_network.correct_estimate if needs_texture else None)

    def get_model_settings(self) -> dict[str, Any]:
        return {"finishing_pass": True} if self.second_stage_step_count and self.config.finishing_share else {}

    def extract_features(self, image: Tensor) -> list[Tensor]:
        stages = self.vgg.iterate_stages(image)
        return [layers[-1 if self.config.lpips else 1] for layers in stages]

    def compute_lpips(self, fake: list[Tensor], real: list[Tensor]) -> Tensor:
        return self.lpips.compute_distances(*([*map(normalize_features, features)] for features in (fake, real)))

    def compute_feature_losses(self, fake: list[Tensor], real: list[Tensor], mask: Tensor) -> dict[str, Tensor]:
        config, losses = self.config, {}
        if config.lpips:
            losses["lpips"] = config.lpips * (self.compute_lpips(fake, real) / (mask.mean((1, 2, 3)) + 0.3)).mean()
        if config.perceptual:
            losses["perceptual"] = config.perceptual * compute_perceptual_loss(
                fake, real, mask, config.perceptual_layers
            )
        if config.texture:
            losses["texture"] = config.texture * compute_texture_loss(fake, real, mask)
        return losses

    def prepare_validation_batch(self, samples: list[Any], correct_estimate: Any = None) -> FillBatch:
        with torch.random.fork_rng():  # Every validation has the same inputs.
            torch.manual_seed(0)
            return self.pool.prepare_tiles(samples, correct_estimate)

    def predict_image(self, network: Any, batch: FillBatch) -> Tensor:
        image: Tensor = network.correct_estimate(batch.estimate, batch.mask, batch.sketch)
        return image

    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        batch = self.prepare_validation_batch(samples)
        output = batch.target.lerp(self.predict_image(network, batch).clamp(-1, 1), batch.mask)
        rows = [batch.target.lerp(1 - 2 * batch.sketch, batch.mask), batch.estimate, output, batch.target]
        return {"hole_psnr": float(compute_masked_psnr(output, batch.target, batch.mask).mean())}, rows
