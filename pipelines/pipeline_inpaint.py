"""Lossless guided inpainting of murals (Hu, Yu and Zhou 2025)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import ImagePipelineOutput

from .arguments import Generators, check_step_count, prepare_inputs, prepare_outputs
from .engine.image_buffer import ImageInput
from .engine.protocols import Inpainter, InpaintMethod
from .errors import IntonacoError
from .inpainters.diffusion import DEFAULT_DIFFUSION_STEP_COUNT, DiffusionInpainter
from .inpainters.generator import GeneratorInpainter
from .inpainters.guided import GuidedInpainter
from .inpainters.methods import create_method
from .legacy.methods import create_legacy_mural_method
from .legacy.steps import FillSteps
from .models.inpainting_network import Domain
from .mural_base import MuralPipeline
from .presets import MURAL_PRESETS, check_preset
from .progress import StepCallback, track_progress
from .sampling import PAPER_GUIDANCE_SCALE, Guidance


@dataclass
class InpaintOutput(ImagePipelineOutput):
    uncertainties: Any = None


class LosslessGuidedInpaintPipeline(MuralPipeline):
    """Fills the masked pixels of a wall painting, and changes no other pixel."""

    @torch.no_grad()
    def __call__(
        self,
        image: ImageInput,
        mask_image: ImageInput,
        sketch_image: ImageInput = None,
        *,
        color_image: ImageInput = None,
        protect_image: ImageInput = None,
        preset: str | FillSteps | None = None,
        return_uncertainty: bool = False,
        num_inference_steps: int | None = None,
        guidance_scale: float = PAPER_GUIDANCE_SCALE,
        guidance_ramp: bool = True,
        num_images_per_prompt: int = 1,
        generator: Generators = None,
        output_type: str = "pil",
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
    ) -> Any:
        """Restore `image` where `mask_image` is white.

        Args:
            sketch_image: Lines for the fill to follow, dark on white or on transparency.
            color_image: Color strokes on transparency, which set the fill's color around them.
            protect_image: White on pixels that must not influence the fill.
            preset: default, fast, conservative, diffusion or paper. An unconditional network has only paper.
            return_uncertainty: Also return maps of the expected error, as `.uncertainties`.
            num_inference_steps: Network passes: 1 unless given, 8 for diffusion and 1,000 for paper.
            guidance_scale: The paper's gamma, for pixels in [-1, 1]. Only the preset paper uses it.
            guidance_ramp: Multiply gamma by alpha_bar. False keeps it constant, as the paper does.
        """
        preset = preset or ("default" if self.is_conditional else "paper")
        if not isinstance(preset, FillSteps):
            check_preset(preset, MURAL_PRESETS)
            if preset != "paper" and not self.is_conditional:
                raise IntonacoError("This network is an unconditional prior, so it needs the preset 'paper'.")
        if preset == "paper" and sketch_image is not None:
            raise IntonacoError("The preset 'paper' cannot follow a sketch; choose another preset.")
        if return_uncertainty and (preset == "paper" or self.model_format == 1):
            raise IntonacoError("An uncertainty map needs a model of format 2, and a preset other than 'paper'.")
        check_step_count(num_inference_steps)
        method = self.select_method(preset, num_inference_steps, Guidance(guidance_scale, guidance_ramp))
        buffers, outputs = prepare_outputs(image, num_images_per_prompt, generator, output_type)
        inputs = prepare_inputs(buffers, mask_image, sketch_image, protect_image, color_image)
        with track_progress(self, callback_on_step_end, callback_on_step_end_tensor_inputs) as progress:
            images, _, uncertainties = self.inpaint_outputs(
                outputs, inputs, method, progress, output_type, False, return_uncertainty
            )
        output = InpaintOutput(images, uncertainties)
        return output if return_dict else output.to_tuple()

    def select_method(self, preset: str | FillSteps, step_count: int | None, guidance: Guidance) -> InpaintMethod:
        schedule = self.noise_schedule
        sampler = (self.create_prior(), schedule, schedule.get_uniform_timesteps(step_count), guidance)
        if self.model_format == 1:
            return create_legacy_mural_method(self, preset, step_count, GuidedInpainter(*sampler))
        one_step = GeneratorInpainter(self.main_network, Domain.MURAL, adds_texture=preset != "conservative")
        step_count = step_count or (DEFAULT_DIFFUSION_STEP_COUNT if preset == "diffusion" else 1)
        inpainter: Inpainter = one_step if step_count == 1 else DiffusionInpainter(one_step, schedule, step_count)
        if preset == "paper":
            inpainter = GuidedInpainter(*sampler, refiner=one_step if self.is_conditional else None)
        return create_method(inpainter, self.tiler, preset)
