"""Conditional diffusion: DDIM samples the coarse content, and one generator pass adds the texture."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..engine.protocols import Conditioning, Fill
from ..image_ops import sample_noise
from ..models.inpainting_network import to_sigma_space
from ..progress import ProgressTracker
from ..sampling import NoiseSchedule, sample_ddim
from .generator import GeneratorInpainter, condition_on_coarse

DEFAULT_DIFFUSION_STEP_COUNT = 8
LOG_SNR_RANGE = (-8.0, 1.0)  # Lower noise levels only decide texture, which the generator replaces.
COARSE_FACTOR = 8


@dataclass(frozen=True)
class DiffusionInpainter:
    one_step: GeneratorInpainter
    schedule: NoiseSchedule
    step_count: int  # Network passes, including that of the generator.

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        if conditioning.coarse_image is not None or self.step_count == 1:
            return self.one_step.inpaint_batch(conditioning, generator, progress)
        uncertainties = []

        def denoise(noisy: Tensor, timestep: int) -> Tensor:
            alpha_cumprod = self.schedule.get_alpha_cumprod(timestep)
            fill = self.one_step.run_network(conditioning, *to_sigma_space(noisy, alpha_cumprod))
            uncertainties.append(fill.uncertainty)
            return fill.image

        def report_step(fraction: float, timestep: int, latents: Tensor, clean: Tensor) -> Tensor | None:
            return progress.report_step(fraction * (1 - 1 / self.step_count), timestep, latents, clean)

        timesteps = self.schedule.get_log_snr_timesteps(self.step_count - 1, LOG_SNR_RANGE)
        image = sample_ddim(denoise, self.schedule, timesteps, sample_noise(conditioning.image, generator), report_step)
        if progress.is_interrupted:
            return Fill(image)
        fill = self.one_step.inpaint_batch(condition_on_coarse(conditioning, image, COARSE_FACTOR), generator, progress)
        return replace(fill, uncertainty=uncertainties[0])
