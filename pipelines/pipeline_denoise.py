"""Mask-free cleaning of murals by interrupted sampling (Hu, Yu and Zhou 2025)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from diffusers import ImagePipelineOutput
from torch import Tensor

from .arguments import Generators, check_range, check_step_count, prepare_masks, prepare_outputs
from .cleaning import clean_in_strips, denoise_with_prior, subtract_degradation
from .engine.image_buffer import ImageInput, export_buffers
from .mural_base import MuralPipeline
from .presets import CLEANING_PRESETS, DEFAULT_STRENGTH, check_preset
from .progress import StepCallback, track_progress
from .sampling import PAPER_GUIDANCE_SCALE, Guidance, sample_guided

PAPER_STOP_TIMESTEP = 249


class InterruptedDenoisePipeline(MuralPipeline):
    """Removes faint, dense degradation. Sampling restores outlines before detail, so it is stopped early."""

    @torch.no_grad()
    def __call__(
        self,
        image: ImageInput,
        strength: float = DEFAULT_STRENGTH,
        *,
        protect_image: ImageInput = None,
        preset: str = "default",
        num_inference_steps: int | None = None,
        stop_timestep: int = PAPER_STOP_TIMESTEP,
        guidance_scale: float = PAPER_GUIDANCE_SCALE,
        guidance_ramp: bool = True,
        num_images_per_prompt: int = 1,
        generator: Generators = None,
        output_type: str = "pil",
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
    ) -> Any:
        """Clean `image`, which needs no mask.

        Args:
            strength: From 0, which changes nothing, to 1. The preset paper uses `stop_timestep` instead.
            protect_image: White on pixels that must neither change nor influence the others.
            preset: default, the degradation network; interrupted, one denoising step of the prior, which is the default
                of a model without `wear`; or paper, guided sampling from noise down to `stop_timestep`.
            num_inference_steps: Network passes: 1 unless given; for paper, every timestep.
            guidance_scale, guidance_ramp: The paper's gamma, as in LosslessGuidedInpaintPipeline.
        """
        schedule, prior, guidance = self.noise_schedule, self.create_prior(), Guidance(guidance_scale, guidance_ramp)
        check_preset(preset, CLEANING_PRESETS)
        check_range("strength", strength, 0, 1)
        check_range("stop_timestep", stop_timestep, 0, len(schedule.alphas_cumprod) - 1)
        check_step_count(num_inference_steps)
        buffers, outputs = prepare_outputs(image, num_images_per_prompt, generator, output_type)
        protected_masks = prepare_masks(protect_image, buffers, "protect_image")

        with track_progress(self, callback_on_step_end, callback_on_step_end_tensor_inputs) as progress:

            def clean_tiles(tiles: Tensor, generator: torch.Generator) -> Tensor:
                on_step, pass_count = progress.report_step, num_inference_steps or 1
                if preset == "default" and self.wear is not None:
                    return subtract_degradation(self.wear, tiles, strength, pass_count, on_step)
                if preset != "paper":
                    return denoise_with_prior(prior, schedule, tiles, strength, pass_count, on_step)
                timesteps = schedule.get_uniform_timesteps(num_inference_steps, stop_timestep)
                return sample_guided(
                    prior, schedule, timesteps, tiles, torch.ones_like(tiles), guidance, generator, on_step
                )

            for index, buffer, output_generator in progress.iterate_items(outputs if strength > 0 else []):
                clean = partial(clean_tiles, generator=output_generator)
                clean_in_strips(buffer, protected_masks[index], self.tiler, clean, progress)
        images = export_buffers([slot.buffer for slot in outputs], output_type)
        return ImagePipelineOutput(images) if return_dict else (images,)
