"""Trains the format-1 mural denoiser: diffusion with learned variance, and the refinement of patch texture."""

from math import ceil
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import DDPMScheduler
from torch import Tensor

from ...pipelines.legacy.inpainter import apply_refinement
from ...pipelines.legacy.mural_network import LAST_TIMESTEP, MURAL_ALPHAS_CUMPROD, MuralDenoiser
from ...pipelines.legacy.prior import LayoutPrior
from ...pipelines.pipeline_inpaint import LosslessGuidedInpaintPipeline
from ..task import scale_initial_weights
from .batches import FillBatch, sample_masked_crops
from .config import MuralConfig
from .fill_task import FillTask, load_start_pipeline
from .losses import compute_masked_mean

NETWORK_SIZES: dict[str, dict[str, Any]] = {
    "small": {},
    "base": {"widths": (128, 192, 256), "layers_per_block": 2, "head_width": 64, "norm_groups": 16},
}
NOISE_BAND_COUNT, VALIDATION_TIMESTEP = 16, 249
LOG_SNR = MURAL_ALPHAS_CUMPROD.logit()
PREVIOUS_ALPHAS_CUMPROD = F.pad(MURAL_ALPHAS_CUMPROD[:-1], (1, 0), value=1.0)
BETAS = 1 - MURAL_ALPHAS_CUMPROD / PREVIOUS_ALPHAS_CUMPROD
POSTERIOR_VARIANCES = (BETAS * (1 - PREVIOUS_ALPHAS_CUMPROD) / (1 - MURAL_ALPHAS_CUMPROD)).clamp(min=5e-5)
POSTERIOR_MEAN_COEFFICIENTS = BETAS * PREVIOUS_ALPHAS_CUMPROD.sqrt() / (1 - MURAL_ALPHAS_CUMPROD)


def create_mural_pipeline(size: str) -> LosslessGuidedInpaintPipeline:
    network = MuralDenoiser(**NETWORK_SIZES[size])
    # conv_in is scaled up because three eighths of its inputs are zero at first.
    factors = {"conv2.": 0.2, "conv_out": 0.2, "to_out": 0.2, "class_embedding": 0, "conv_in.weight": 1.6**0.5}
    for layer_name, factor in factors.items():
        scale_initial_weights(network, layer_name, factor)
    scheduler = DDPMScheduler(prediction_type="v_prediction", variance_type="learned_range")
    return LosslessGuidedInpaintPipeline(network, scheduler, LayoutPrior())


def add_noise(image: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
    alphas_cumprod = MURAL_ALPHAS_CUMPROD[timesteps].view(-1, 1, 1, 1)
    return alphas_cumprod.sqrt().to(image) * image + (1 - alphas_cumprod).sqrt().to(image) * noise


def compute_variance_loss(variance_code: Tensor, squared_error: Tensor, timesteps: Tensor) -> Tensor:
    """Return the KL term of Nichol and Dhariwal (2021), which trains only the variance."""
    tables = (POSTERIOR_VARIANCES, BETAS, POSTERIOR_MEAN_COEFFICIENTS)
    lower, upper, coefficient = (table[timesteps].view(-1, 1, 1, 1).to(variance_code) for table in tables)
    log_variance = torch.lerp(lower.log(), upper.log(), (variance_code + 1) / 2)
    return (log_variance - lower.log() - 1 + (lower + coefficient**2 * squared_error.detach()) / log_variance.exp()) / 2


class MuralTask(FillTask):
    error_statistics: Tensor

    def __init__(self, kind: str, config: MuralConfig, start: str | Path | None, size: str, entries: Any) -> None:
        super().__init__(load_start_pipeline(kind, start) if start else create_mural_pipeline(size), config, "unet")
        # The running error and weight of each noise band, for conditional and for unconditional samples.
        self.register_buffer("error_statistics", torch.tensor([[0.01], [0.1]]).repeat(1, 2 * NOISE_BAND_COUNT))
        density = (-(((LOG_SNR + 0.8) / 3) ** 2) / 2).exp() * -torch.gradient(LOG_SNR)[0]
        self.timestep_weights = 0.85 * config.balanced_noise * density / density.sum() + 0.15 / len(density)

    def get_model_settings(self) -> dict[str, Any]:
        return super().get_model_settings() | {"unconditional": self.config.unconditional_share == 1}

    def predict_image(self, network: Any, batch: FillBatch) -> Tensor:
        if self.config.unconditional_share < 1:
            return super().predict_image(network, batch)
        noise = torch.randn(batch.target.shape, generator=torch.Generator().manual_seed(0)).to(batch.target)
        noisy, mask = add_noise(batch.target, noise, torch.tensor(VALIDATION_TIMESTEP)), torch.ones_like(batch.mask)
        output: Tensor = network(noisy, VALIDATION_TIMESTEP, 0 * noise, mask, 0 * mask)
        return output[:, :3]

    def forward(self, batch: FillBatch, is_second_stage: bool) -> dict[str, Tensor]:
        count = min(len(batch.mask) - 1, ceil(len(batch.mask) * self.config.finishing_share)) * is_second_stage
        losses = self.compute_diffusion_losses(batch.slice_samples(slice(count, None)))
        if not count:
            return losses
        losses["diffusion"] = self.config.second_stage_diffusion * losses["diffusion"]
        return losses | self.compute_refinement_losses(batch.slice_samples(slice(count)))

    def compute_diffusion_losses(self, batch: FillBatch) -> dict[str, Tensor]:
        config, count = self.config, len(batch.mask)
        is_unconditional = torch.rand(count) < config.unconditional_share
        timesteps = self.timestep_weights.multinomial(count, replacement=True)
        timesteps[~is_unconditional & (torch.rand(count) < config.mean_share)] = LAST_TIMESTEP
        is_conditional = (~is_unconditional).view(-1, 1, 1, 1).to(batch.mask)
        mask, noisy = (
            batch.mask.maximum(1 - is_conditional),
            add_noise(batch.target, torch.randn_like(batch.target), timesteps),
        )
        output = self.network(noisy, timesteps, batch.estimate * is_conditional, mask, batch.sketch * is_conditional)
        squared_error, alphas_cumprod = (output[:, :3] - batch.target).square(), MURAL_ALPHAS_CUMPROD[timesteps]
        error = (squared_error * mask).mean((1, 2, 3)) / (1 - alphas_cumprod).to(mask)  # That of v-prediction.
        if config.balanced_noise:
            bands = ((LOG_SNR[timesteps] + 10.2) / 19.5 * NOISE_BAND_COUNT).long().clamp(0, NOISE_BAND_COUNT - 1)
            indices = (bands + NOISE_BAND_COUNT * is_unconditional).to(mask.device)
            coverage = mask.mean((1, 2, 3)).clamp(min=0.02)
            self.error_statistics.mul_(0.995).index_add_(1, indices, torch.stack([error.detach(), coverage]))
            error = error / (self.error_statistics[0] / self.error_statistics[1])[indices] / coverage.sqrt()
        else:
            error = error * alphas_cumprod.to(mask)  # That of noise prediction.
        variance_loss = compute_variance_loss(output[:, 3:], squared_error, timesteps)
        return {"diffusion": error.mean(), "variance": (variance_loss * mask).mean()}

    def compute_refinement_losses(self, batch: FillBatch) -> dict[str, Tensor]:
        refined = self.network.refine_texture(batch.corrected, batch.textured, batch.mask, batch.sketch)
        refined = batch.target.lerp(apply_refinement(batch.textured, refined), batch.mask)
        channels = torch.cat([refined, batch.target, batch.mask], 1)
        fake, real, mask = sample_masked_crops(channels, batch.mask, self.config.perceptual_side).split([3, 3, 1], 1)
        losses = self.compute_feature_losses(
            self.extract_features(fake), self.extract_features(real.detach()), mask.detach()
        )
        return losses | {"l1": self.config.l1 * compute_masked_mean((refined - batch.target).abs(), batch.mask)}
