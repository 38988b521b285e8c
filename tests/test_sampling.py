"""The samplers against a Gaussian prior, whose ideal denoiser and results have closed forms."""

import pytest
import torch
from diffusers import DDPMScheduler
from images import make_generator
from intonaco.pipelines.sampling import Guidance, NoiseSchedule, sample_ddim, sample_guided

MEAN, DEVIATION, SHAPE = 0.1, 0.2, (1, 3, 64, 64)
SCHEDULE = NoiseSchedule.from_scheduler(DDPMScheduler())


def compute_gain(timestep, variance=DEVIATION**2):
    alpha_bar = SCHEDULE.get_alpha_cumprod(timestep)
    return alpha_bar**0.5 * variance / (alpha_bar * variance + 1 - alpha_bar)


def denoise_ideal(noisy, timestep):
    return MEAN + compute_gain(timestep) * (noisy - SCHEDULE.get_alpha_cumprod(timestep) ** 0.5 * MEAN)


def pass_latents(fraction, timestep, latents, clean):
    return latents


def run_sampler(gamma, target, known, timesteps=None, denoise=denoise_ideal, hook=pass_latents):
    timesteps = timesteps or SCHEDULE.get_uniform_timesteps(None)
    return sample_guided(
        denoise, SCHEDULE, timesteps, target, known, Guidance(gamma, ramp=False), make_generator(), hook
    )


def test_unguided_samples_follow_the_prior():
    result = run_sampler(0, torch.zeros(SHAPE), torch.ones(SHAPE))
    assert result.mean().item() == pytest.approx(MEAN, abs=0.006)
    assert result.std().item() == pytest.approx(DEVIATION, rel=0.04)


def test_guided_samples_match_the_linear_recursion():
    gamma, target = 16, 0.5
    mean, variance = 0.0, 1.0
    for timestep in range(999, 0, -1):
        alpha, next_alpha, gain = (
            SCHEDULE.get_alpha_cumprod(timestep),
            SCHEDULE.get_alpha_cumprod(timestep - 1),
            compute_gain(timestep),
        )
        beta, offset = 1 - alpha / next_alpha, MEAN * (1 - gain * alpha**0.5)
        step_variance = beta * (1 - next_alpha) / (1 - alpha)
        guidance_gain = 2 * gamma * step_variance * gain
        from_clean = next_alpha**0.5 * beta / (1 - alpha) - guidance_gain
        factor = (1 - beta) ** 0.5 * (1 - next_alpha) / (1 - alpha) + from_clean * gain
        mean, variance = (
            factor * mean + from_clean * offset + guidance_gain * target,
            factor**2 * variance + step_variance,
        )
    known = torch.zeros(SHAPE)
    known[..., :32] = 1
    result = run_sampler(gamma, torch.full(SHAPE, target), known)
    assert result[..., :32].mean().item() == pytest.approx(denoise_ideal(mean, 0), abs=0.006)
    assert result[..., :32].std().item() == pytest.approx(compute_gain(0) * variance**0.5, rel=0.04)
    assert denoise_ideal(mean, 0) > 0.35
    assert result[..., 32:].mean().item() == pytest.approx(MEAN, abs=0.01)


def test_gradient_passes_through_the_network_to_unknown_pixels():
    def denoise_equal_channels(noisy, timestep):
        """A prior in which the two channels of a pixel are equal."""
        shared = compute_gain(timestep, 2 * DEVIATION**2) * noisy[:, :2].mean(1, keepdim=True)
        return shared.expand(-1, 3, -1, -1)

    known = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    assert run_sampler(16, torch.full(SHAPE, 0.5), known, denoise=denoise_equal_channels)[:, 1].mean() > 0.35


def test_ddim_converges_to_the_probability_flow():
    noise = torch.randn(SHAPE, generator=make_generator())
    result = sample_ddim(denoise_ideal, SCHEDULE, SCHEDULE.get_uniform_timesteps(None), noise, pass_latents)
    assert torch.allclose(result, (MEAN + DEVIATION * noise).clamp(-1, 1), atol=0.02)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_posterior_with_learned_variance_matches_diffusers(prediction):
    scheduler = DDPMScheduler(prediction_type=prediction, variance_type="learned_range", clip_sample=False)
    schedule, noisy = NoiseSchedule.from_scheduler(scheduler), torch.randn(SHAPE, generator=make_generator(1))
    output = torch.rand(1, 6, 64, 64, generator=make_generator(2)) * 2 - 1
    clean = schedule.to_clean_estimate(output[:, :3], noisy, 40)
    mean, variance = schedule.compute_posterior(noisy, clean, output[:, 3:], 40, 39)
    result = mean + variance.sqrt() * torch.randn(SHAPE, generator=make_generator())
    assert torch.allclose(result, scheduler.step(output, 40, noisy, generator=make_generator()).prev_sample, atol=1e-4)
