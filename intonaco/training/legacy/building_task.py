"""Trains the format-1 building generator, with its edge detector and its discriminator."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models import load_pipeline
from ...pipelines.image_ops import compute_weighted_moments, dilate_mask
from ...pipelines.legacy.building_network import BuildingGenerator, EdgeDetector
from ...pipelines.legacy.inpainter import apply_refinement
from ...pipelines.legacy.prior import LayoutPrior
from ...pipelines.pipeline_sketch import SketchGuidedGANPipeline
from ...resources import BUILDING_MODEL
from ..losses import compute_frequency_loss
from ..task import call_frozen, scale_initial_weights
from .batches import FillBatch, sample_masked_crops
from .config import BuildingConfig
from .discriminator import TridentDiscriminator
from .fill_task import FillTask, load_start_pipeline
from .losses import compute_masked_mean

NETWORK_WIDTHS = {"small": 8, "base": 16}


def create_building_pipeline(size: str, config: BuildingConfig) -> SketchGuidedGANPipeline:
    network = BuildingGenerator(
        NETWORK_WIDTHS[size],
        style_vgg=config.vgg if config.style_codes == "vgg" else None,
        thresholded_style_mask=config.style_mask == "thresholded",
        frequency_modulation=config.frequency_modulation,
        follows_sketch=config.follows_sketch,
        decoupled=config.decoupled,
    )
    styles = load_pipeline("rebuild", BUILDING_MODEL).styles
    return SketchGuidedGANPipeline(scale_initial_weights(network, "output", 0.1), LayoutPrior(), styles)


class BuildingTask(FillTask):
    def __init__(self, kind: str, config: BuildingConfig, start: str | Path | None, size: str, entries: Any) -> None:
        pipeline = load_start_pipeline(kind, start) if start else create_building_pipeline(size, config)
        super().__init__(pipeline, config, "network")
        self.edge_step_count = config.edge_steps if pipeline.edge_detector is None else 0
        self.edge_detector = pipeline.edge_detector or EdgeDetector()
        pipeline.register_modules(edge_detector=self.edge_detector)
        self.discriminator = TridentDiscriminator(config.discriminator)

    def create_auxiliary_optimizers(self) -> list[torch.optim.Optimizer]:
        learning_rate = self.config.learning_rate if self.config.optimiser == "adam" else 4e-4
        return [
            torch.optim.Adam(self.edge_detector.parameters(), 2e-3),
            torch.optim.Adam(self.discriminator.parameters(), learning_rate, (0.5, 0.999)),
        ]

    def get_frozen_parameters(self, is_second_stage: bool) -> list[Tensor]:
        encoders = [*self.network.content_encoder.parameters(), *self.network.sketch_encoder.parameters()]
        return encoders if is_second_stage and self.config.freeze_encoders else []

    def sample_styles(self, batch: FillBatch, may_be_styled: Tensor) -> tuple[Tensor, Tensor]:
        """Return style codes and their targets.

        A code is zero, that of the masked area, or that of another tile, whose colors the target then has.
        """
        value = torch.rand_like(may_be_styled)
        is_styled, is_foreign = ((value < self.config.style_share / divisor) * may_be_styled for divisor in (1, 3))
        reference, weight = batch.target.lerp(batch.target.roll(1, 0), is_foreign), batch.mask.maximum(is_foreign)
        mean, deviation = compute_weighted_moments(batch.target, batch.mask)
        new_mean, new_deviation = compute_weighted_moments(reference, weight)
        recolored = ((batch.target - mean) * (new_deviation / deviation).clamp(0.5, 1.5) + new_mean).clamp(-1, 1)
        codes = self.network.style_encoder(reference, weight) * is_styled[..., 0, 0]
        return codes, batch.target.lerp(recolored, is_foreign * batch.mask)

    def compute_initial_losses(self, batch: FillBatch) -> dict[str, Tensor]:
        """Return the losses of the first steps, for the edge detector and the style encoder."""
        losses = {}
        if self.step_count <= self.edge_step_count:
            logits = self.edge_detector(batch.target)
            edges = dilate_mask(batch.edges, 1).expand_as(logits)
            losses["edges"] = F.binary_cross_entropy_with_logits(logits, edges, pos_weight=logits.new_tensor(2))
        if self.step_count <= self.config.style_pretraining_steps:  # The two halves of a tile are a positive pair.
            halves = torch.cat(batch.target.chunk(2, 3))
            left, right = F.normalize(self.network.style_encoder(halves, torch.ones_like(halves[:, :1])).float()).chunk(
                2
            )
            losses["style"] = F.cross_entropy(left @ right.T / 0.1, torch.arange(len(left), device=left.device))
        return losses

    def forward(self, batch: FillBatch, is_second_stage: bool) -> dict[str, Tensor]:
        config, count, mask = self.config, len(batch.mask), batch.mask
        is_refined = torch.arange(count) < round(count * config.finishing_share) * is_second_stage
        is_refined = is_refined.view(-1, 1, 1, 1).to(mask)
        codes, target = self.sample_styles(batch, 1 - is_refined)
        estimate = batch.estimate.lerp(batch.corrected, is_refined)
        structure, final = self.network(
            estimate, mask, batch.sketch, codes, textured=estimate.lerp(batch.textured, is_refined)
        )
        final = target.lerp(final.lerp(apply_refinement(batch.textured, final), is_refined), mask)
        error = (structure - target) * mask
        with torch.no_grad():
            edges = self.edge_detector(target)[:, -1:].sigmoid() if config.sketch_target == "truth" else batch.sketch
        logits = call_frozen(self.edge_detector, final)[:, -1:]
        # Edges away from the strokes are not penalized.
        sketch_loss = F.binary_cross_entropy_with_logits(logits, edges, dilate_mask(batch.sketch * mask, 1))
        low_frequency_loss = compute_masked_mean(F.avg_pool2d(error, 4).square(), mask)
        losses = self.compute_initial_losses(batch) | {
            "l1": config.l1 * compute_masked_mean((final - target).abs(), mask),
            "frequency": config.frequency * compute_frequency_loss(final, target),
            "low_frequency": config.low_frequency * (low_frequency_loss + 0.3 * compute_masked_mean(error.abs(), mask)),
            "sketch": config.sketch * sketch_loss,
        }
        if is_second_stage:
            texture_count = max(1, round(count * config.texture_share))
            texture_losses = self.compute_texture_losses(torch.cat([final, target, mask], 1)[:texture_count])
            losses |= {name: loss * texture_count / count for name, loss in texture_losses.items()}
        return losses

    def compute_texture_losses(self, channels: Tensor) -> dict[str, Tensor]:
        """`channels` holds the output, the target and the mask, so that they are cropped alike."""
        config, discriminator = self.config, self.discriminator
        first, *crops = (
            sample_masked_crops(channels, channels[:, 6:], size)
            for size in (config.perceptual_side, config.side, *config.local_crops)
        )
        fake_features, real_features = (
            self.extract_features(first[:, :3]),
            self.extract_features(first[:, 3:6].detach()),
        )
        losses = self.compute_feature_losses(fake_features, real_features, first[:, 6:].detach())
        if not config.adversarial:
            return losses
        fake = discriminator.create_inputs([(x[:, :3], x[:, 6:].detach()) for x in crops], fake_features[3])
        real = discriminator.create_inputs([(x[:, 3:6].detach(), x[:, 6:].detach()) for x in crops], real_features[3])
        detached = [(name, x.detach(), mask) for name, x, mask in fake]
        losses["adversarial"] = config.adversarial * call_frozen(discriminator, fake, 1)
        losses["discriminator"] = discriminator(real, 1) + discriminator(detached, -1)
        if config.gradient_penalty:
            losses["gradient_penalty"] = config.gradient_penalty * discriminator.compute_gradient_penalty(
                real, detached
            )
        return losses
