"""Diffusion samplers, as functions over one denoiser interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .errors import IntonacoError
from .image_ops import sample_noise

# (x_t, timestep) -> the clean estimate, followed along the channels by a learned variance if the network has one.
Denoiser = Callable[[Tensor, int], Tensor]
# (completed fraction, timestep, latents, clean estimate) -> the latents to continue with, or None to stop.
StepHook = Callable[[float, int, Tensor, Tensor], Tensor | None]
PAPER_GUIDANCE_SCALE = 16.0  # The paper's 0.001 on 8-bit levels, converted to pixels in [-1, 1].


@dataclass(frozen=True)
class NoiseSchedule:
    """The stateless part of a diffusers scheduler, which concurrent calls can share."""

    alphas_cumprod: Tensor
    prediction_type: str
    has_large_variance: bool = False

    @classmethod
    def from_scheduler(cls, scheduler: Any) -> "NoiseSchedule":
        prediction_type = scheduler.config.get("prediction_type", "epsilon")
        if not hasattr(scheduler, "alphas_cumprod") or prediction_type not in ("epsilon", "v_prediction", "sample"):
            raise IntonacoError(f"{type(scheduler).__name__} has no DDPM noise schedule; use a DDPMScheduler.")
        variance_type = scheduler.config.get("variance_type") or ""
        if variance_type == "learned":
            raise IntonacoError("The scheduler's `variance_type` 'learned' is not supported; use 'learned_range'.")
        return cls(scheduler.alphas_cumprod.double().cpu(), prediction_type, variance_type.startswith("fixed_large"))

    def get_alpha_cumprod(self, timestep: int) -> float:
        return float(self.alphas_cumprod[timestep]) if timestep >= 0 else 1.0

    def find_timestep(self, sigma: float) -> int:
        """Return the timestep whose noise-to-signal ratio is nearest to `sigma`."""
        return int(((1 / self.alphas_cumprod - 1).sqrt() - sigma).abs().argmin())

    def to_clean_estimate(self, output: Tensor, noisy: Tensor, timestep: int) -> Tensor:
        """Eq. 8 of Hu et al., for each prediction type."""
        alpha_cumprod = self.get_alpha_cumprod(timestep)
        signal_scale, noise_scale = alpha_cumprod**0.5, (1 - alpha_cumprod) ** 0.5
        if self.prediction_type == "epsilon":
            return (noisy - noise_scale * output) / signal_scale
        return signal_scale * noisy - noise_scale * output if self.prediction_type == "v_prediction" else output

    def get_uniform_timesteps(self, count: int | None, last: int = 0) -> list[int]:
        """Descend to `last`, through every timestep unless `count` is smaller."""
        first = len(self.alphas_cumprod) - 1
        count = min(count or first + 1, first + 1 - last)
        return [round(timestep) for timestep in torch.linspace(first, last, count).tolist()]

    def get_log_snr_timesteps(self, count: int, log_snr_range: tuple[float, float]) -> list[int]:
        """Return the first timestep, then `count` - 1 more that are uniform in log SNR inside the open range."""
        targets = torch.linspace(*log_snr_range, count + 1)[1:-1, None]
        return [len(self.alphas_cumprod) - 1, *(self.alphas_cumprod.logit() - targets).abs().argmin(1).tolist()]

    def compute_posterior(
        self, noisy: Tensor, clean: Tensor, learned_variance: Tensor | None, timestep: int, next_timestep: int
    ) -> tuple[Tensor, Tensor]:
        """Return the mean and variance of the DDPM step. `learned_variance` is that of Nichol and Dhariwal (2021)."""
        alpha, next_alpha = self.get_alpha_cumprod(timestep), self.get_alpha_cumprod(next_timestep)
        beta = 1 - alpha / next_alpha
        mean = (next_alpha**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - next_alpha) * noisy) / (1 - alpha)
        min_variance = max(beta * (1 - next_alpha) / (1 - alpha), 1e-20)
        fraction = noisy.new_tensor(self.has_large_variance) if learned_variance is None else (learned_variance + 1) / 2
        return mean, beta**fraction * min_variance ** (1 - fraction)


@dataclass(frozen=True)
class Guidance:
    """The paper's gamma. `ramp` multiplies it by alpha_bar, since a constant overshoots in the early steps."""

    scale: float = PAPER_GUIDANCE_SCALE
    ramp: bool = True

    def __post_init__(self) -> None:
        if not self.scale >= 0:
            raise IntonacoError(f"`guidance_scale` must not be negative, got {self.scale}.")


def sample_guided(
    denoise: Denoiser,
    schedule: NoiseSchedule,
    timesteps: Sequence[int],
    target: Tensor,
    known_mask: Tensor,
    guidance: Guidance,
    generator: torch.Generator,
    on_step: StepHook,
) -> Tensor:
    """Algorithm 1 of Hu et al. Return the clean estimate at the last of `timesteps`."""
    noisy = sample_noise(target, generator)
    for index, timestep in enumerate(timesteps):
        gamma = guidance.scale * (schedule.get_alpha_cumprod(timestep) if guidance.ramp else 1)
        is_last = index + 1 == len(timesteps)
        with torch.set_grad_enabled(gamma > 0 and not is_last):
            noisy = noisy.detach().requires_grad_()
            output = denoise(noisy, timestep)
            clean = output[:, :3].clamp(-1, 1)
            distance = (known_mask * (clean - target)).square().sum()  # Eq. 9
        gradient = torch.autograd.grad(distance, noisy)[0] if distance.requires_grad else 0
        noisy, clean = noisy.detach(), clean.detach()
        if not is_last:
            learned_variance = output[:, 3:].detach() if output.shape[1] == 6 else None
            mean, variance = schedule.compute_posterior(noisy, clean, learned_variance, timestep, timesteps[index + 1])
            # The paper adds the gradient, which would increase the distance.
            noisy = mean - gamma * variance * gradient + variance.sqrt() * sample_noise(mean, generator)
        latents = on_step((index + 1) / len(timesteps), timestep, clean if is_last else noisy, clean)
        if latents is None:
            return clean
        noisy = latents
    return noisy


def sample_ddim(
    denoise: Denoiser, schedule: NoiseSchedule, timesteps: Sequence[int], noisy: Tensor, on_step: StepHook
) -> Tensor:
    """Deterministic DDIM (Song et al. 2021). Unlike `DDIMScheduler.step`, it takes unevenly spaced timesteps."""
    for index, (timestep, next_timestep) in enumerate(zip(timesteps, [*timesteps[1:], -1], strict=True)):
        alpha, next_alpha = schedule.get_alpha_cumprod(timestep), schedule.get_alpha_cumprod(next_timestep)
        clean = denoise(noisy, timestep)[:, :3].clamp(-1, 1)
        noise = (noisy - alpha**0.5 * clean) / (1 - alpha) ** 0.5
        noisy = next_alpha**0.5 * clean + (1 - next_alpha) ** 0.5 * noise
        latents = on_step((index + 1) / len(timesteps), timestep, noisy, clean)
        if latents is None:
            return clean
        noisy = latents
    return noisy
