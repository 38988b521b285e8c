"""Trains the inpainting network as a denoiser and as an adversarial generator, on the same batch."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import DDPMScheduler
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..data.dataset import ImageEntry
from ..metrics import Lpips, compute_masked_psnr
from ..models import FILL_TASK_BY_KIND, PIPELINE_CLASSES, get_model_directory, load_pipeline
from ..pipelines.models.dino import DinoFeatureExtractor
from ..pipelines.models.inpainting_network import (
    GENERATOR_SIGMA,
    MAX_SIGMA,
    MIN_SIGMA,
    Domain,
    InpaintingNetwork,
    Prediction,
)
from ..pipelines.models.layers import rms_norm, space_to_depth
from ..resources import BUILDING_MODEL
from .config import InpaintingConfig
from .discriminator import HEAD_WEIGHTS, Discriminator
from .inpainting_samples import InpaintingBatch, InpaintingSampleFactory, collate_samples
from .losses import compute_diffusion_loss, compute_frequency_loss, compute_root_mean_square, compute_sketch_loss
from .task import SampleStream, TrainingTask, call_frozen

NETWORK_SIZES: dict[str, dict[str, Any]] = {
    "small": {"width": 32, "transformer_width": 192, "depth": 4, "condition_dim": 96, "sketch_width": 64},
    "base": {},
}
ENCODER_PREFIXES = ("stem", "encoder", "down", "sketch_")
DISCRIMINATOR_PATH = Path("training", "discriminator.safetensors")
VALIDATION_SIGMA = 0.5


class InpaintingTask(TrainingTask):
    min_scale = 0.4

    def __init__(self, kind: str, config: InpaintingConfig, start: str | Path | None, size: str, entries: Any) -> None:
        super().__init__()
        self.config, self.domain, self.discriminator = config, Domain[kind.upper()], Discriminator()
        pipeline_class = PIPELINE_CLASSES[FILL_TASK_BY_KIND[kind]]
        if start:
            self.pipeline = pipeline_class.from_pretrained(get_model_directory(start, kind))
            path = self.pipeline.component_directories[pipeline_class.network_name].parent / DISCRIMINATOR_PATH
            if path.is_file():
                self.discriminator.load_state_dict(load_file(path))
        else:
            architecture = {
                "use_frequency_modulation": config.frequency_modulation,
                "follows_sketch": config.follows_sketch,
            }
            network = InpaintingNetwork(**NETWORK_SIZES[size], **architecture)
            extra = (
                {"scheduler": DDPMScheduler()}
                if kind == "mural"
                else {"styles": load_pipeline("rebuild", BUILDING_MODEL).styles}
            )
            self.pipeline = pipeline_class(network, **extra)
        self.network, self.component_name = self.pipeline.main_network, pipeline_class.network_name

    @cached_property
    def lpips(self) -> Lpips:
        return Lpips(self.network.device)

    @cached_property
    def extract_dino_tokens(self) -> Any:
        extractor = DinoFeatureExtractor().to(self.network.device)
        dino = extractor.load_network(reduce_precision=False)
        return lambda image: dino(extractor.normalize_image(image), extractor.config.depths)

    def create_stream(self, entries: Sequence[ImageEntry], seed: Sequence[int], is_training: bool) -> SampleStream:
        factory = InpaintingSampleFactory(self.config, self.domain == Domain.MURAL)
        return SampleStream(entries, seed, is_training, self.min_scale, factory)

    def create_batch(self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool) -> InpaintingBatch:
        return collate_samples(list(islice(samples, self.config.batch)), self.network.device)

    def create_auxiliary_optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.discriminator.parameters(), self.config.discriminator_learning_rate, (0.0, 0.99))]

    def get_frozen_parameters(self, is_second_stage: bool) -> list[Tensor]:
        is_frozen = is_second_stage and self.config.freeze_encoders
        return [
            value for name, value in self.network.named_parameters() if is_frozen and name.startswith(ENCODER_PREFIXES)
        ]

    def get_model_settings(self) -> dict[str, Any]:
        return {"unconditional": self.config.unconditional_share == 1}

    def save_auxiliary_files(self, model_directory: Path) -> None:
        (model_directory / DISCRIMINATOR_PATH).parent.mkdir()
        weights = {name: value.half().contiguous() for name, value in self.discriminator.state_dict().items()}
        save_file(weights, model_directory / DISCRIMINATOR_PATH)

    def sample_sigmas(self, count: int) -> Tensor:
        if self.config.balanced_noise:
            return (0.2 + 1.7 * torch.randn(count)).exp().clamp(MIN_SIGMA, MAX_SIGMA)
        alphas_cumprod: Tensor = DDPMScheduler().alphas_cumprod
        return (1 / alphas_cumprod[torch.randint(len(alphas_cumprod), [count])] - 1).sqrt()

    def run_network(self, network: Any, batch: InpaintingBatch, sigma: Tensor, noise: Tensor) -> Prediction:
        noisy = sigma[:, None, None, None] * noise + batch.target * (sigma < GENERATOR_SIGMA)[:, None, None, None]
        domain = torch.full_like(sigma, self.domain)
        prediction: Prediction = network(
            noisy, sigma, batch.image, batch.mask, batch.sketch, batch.hint_weight, domain, batch.reference
        )
        return prediction

    def forward(self, batch: InpaintingBatch, is_second_stage: bool) -> dict[str, Tensor]:
        config, count, losses = self.config, batch.generator_count, {}
        sigma = self.sample_sigmas(len(batch.target)).to(batch.target)
        sigma[:count] = GENERATOR_SIGMA
        prediction = self.run_network(self.network, batch, sigma, torch.randn_like(batch.target))
        difference = (prediction.sample - batch.target) * batch.mask
        if count < len(sigma):
            losses["diffusion"] = compute_diffusion_loss(
                difference[count:], batch.mask[count:], sigma[count:], config.balanced_noise
            )
        if count:
            difference, target, mask = difference[:count], batch.target[:count], batch.mask[:count]
            absolute_error = F.avg_pool2d(difference.detach().abs().mean(1, keepdim=True), 4)
            losses |= {
                "structure": compute_root_mean_square((prediction.structure[:count] - target) * mask, 1e-5),
                "l1": difference.abs().mean(),
                "low_frequency": compute_root_mean_square(F.avg_pool2d(difference, 8), 1e-6),
                "error": F.mse_loss(prediction.error[:count] * F.avg_pool2d(mask, 4), absolute_error),
            }
            if config.frequency:
                losses["frequency"] = compute_frequency_loss(target + difference, target)
            if config.sketch:
                losses["sketch"] = compute_sketch_loss(target + difference, batch.sketch[:count] * mask)
            if is_second_stage:
                losses |= self.compute_feature_losses(target + difference, target, mask)
        weights = config.model_dump() | {"discriminator": 1}
        return {name: weights[name] * loss for name, loss in losses.items() if weights[name]}

    def extract_features(self, image: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the LPIPS features, and the inputs of the discriminator's heads."""
        vgg, margin = self.lpips.extract_features(image), image.shape[3] % 14 // 2
        tokens = self.extract_dino_tokens(F.pad(image, (-margin,) * 4))
        dino = torch.cat([rms_norm(x, -1) for x in tokens], 3).permute(0, 3, 1, 2)
        pixels = space_to_depth(torch.cat([3 * image, mask], 1), 2)
        return vgg, [pixels, *(x * x.shape[1] ** 0.5 for x in vgg[2:4]), dino]

    def compute_feature_losses(self, output: Tensor, target: Tensor, mask: Tensor) -> dict[str, Tensor]:
        # One random shift for both images keeps the extractors' grids from being imprinted on the output.
        (dy, dx), size = torch.randint(16, [2]).tolist(), output.shape[3]
        shifted = F.pad(torch.cat([output, target, mask], 1), (8,) * 4, "reflect")[..., dy : dy + size, dx : dx + size]
        output, target, mask = shifted[:, :3], shifted[:, 3:6].detach(), shifted[:, 6:].detach()
        (fake_vgg, fake), (real_vgg, real) = (self.extract_features(image, mask) for image in (output, target))
        losses = {
            "lpips": self.lpips.compute_distances(fake_vgg, real_vgg).mean(),
            "perceptual": torch.stack(
                [(a - b).square().sum(1).mean() for a, b in zip(fake_vgg[2:4], real_vgg[2:4], strict=True)]
            ).mean(),
            "dino": 0.5 * F.mse_loss(fake[3].float(), real[3].float()),
        }
        if not self.config.adversarial:
            return losses
        weights = HEAD_WEIGHTS[self.config.discriminator]
        classify = partial(self.discriminator, mask=mask, head_weights=weights)
        return losses | {
            "adversarial": call_frozen(self.discriminator, fake, mask, weights, 1),
            "discriminator": classify(real, label=1) + classify([x.detach() for x in fake], label=-1),
        }

    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        batch, is_unconditional = collate_samples(samples, network.device), self.config.unconditional_share == 1
        if is_unconditional:
            batch = batch._replace(image=torch.zeros_like(batch.image), mask=torch.ones_like(batch.mask))
        noise = torch.randn(batch.target.shape, generator=torch.Generator().manual_seed(0)).to(batch.target)
        sigma = noise.new_full([len(noise)], VALIDATION_SIGMA if is_unconditional else GENERATOR_SIGMA)
        output = batch.target.lerp(self.run_network(network, batch, sigma, noise).sample.clamp(-1, 1), batch.mask)
        psnr, rows = (
            float(compute_masked_psnr(output, batch.target, batch.mask).mean()),
            [batch.image, output, batch.target],
        )
        if is_unconditional:
            return {"denoised_psnr": psnr}, rows[1:]
        distances = self.lpips.compute_distances(*map(self.lpips.extract_features, (output, batch.target)))
        return {"hole_psnr": psnr, "lpips": float(distances.mean())}, rows
