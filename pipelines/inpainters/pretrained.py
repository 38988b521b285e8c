"""Adapts an inpainting pipeline of diffusers to the engine."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..engine.protocols import Conditioning, Fill
from ..errors import IntonacoError
from ..image_ops import blur_image, dilate_mask, interpolate_masked, resize_image, round_up
from ..progress import ProgressTracker

REFINEMENT_STRENGTH = 0.4  # The fraction of the noise schedule that a finer scale repeats.
MIN_REFINEMENT_STEP_COUNT = 3
NATIVE_SIZE_FALLBACK = 512


def get_latent_scale(pipeline: Any) -> int:
    return int(getattr(pipeline, "vae_scale_factor", 8))


def get_native_size(pipeline: Any) -> int:
    """Return the side in pixels of the images on which `pipeline` was trained."""
    size = getattr(pipeline, "default_sample_size", None)
    if size is None and hasattr(pipeline, "unet") and hasattr(pipeline, "vae"):
        size = pipeline.unet.config.sample_size
    return size * get_latent_scale(pipeline) if isinstance(size, int) else NATIVE_SIZE_FALLBACK


def match_border_colors(output: Tensor, image: Tensor, mask: Tensor) -> Tensor:
    """Remove the color shift of an autoencoder: interpolate the smoothed error on visible pixels into `mask`."""
    visible = 1 - mask
    error = blur_image((image - output) * visible, 2) / blur_image(visible, 2).clamp(min=1e-6)
    return image.lerp((output + interpolate_masked(error * visible, mask)).clamp(-1, 1), mask)


@dataclass(frozen=True)
class PretrainedInpainter:
    pipeline: Any
    prompt: str
    step_count: int | None  # None keeps the pipeline's default.

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        tiles = progress.iterate_items(conditioning.split_batch())
        return Fill(torch.cat([self.inpaint_tile(tile, generator, progress) for tile in tiles]))

    def inpaint_tile(self, tile: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Tensor:
        estimate = interpolate_masked(tile.image, tile.mask) if tile.coarse_image is None else tile.coarse_image
        image, latent_scale = tile.image.lerp(estimate, tile.mask), get_latent_scale(self.pipeline)
        scale = max(1, get_native_size(self.pipeline) / max(image.shape[2:]))
        height, width = size = [round_up(round(scale * length), 8 * latent_scale) for length in image.shape[2:]]

        def resize_input(tensor: Tensor) -> Tensor:
            return resize_image(tensor, size).clamp(0, 1)

        def report_step(pipeline: Any, index: int, timestep: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            fraction = min(1, (index + 1) / getattr(pipeline, "num_timesteps", index + 1))
            pipeline._interrupt = progress.report_step(fraction, int(timestep), image, image) is None
            return tensors

        step_count, is_refinement = self.step_count, tile.coarse_image is not None
        options = {
            "height": height,
            "width": width,
            "strength": REFINEMENT_STRENGTH if is_refinement else 1.0,
            "num_inference_steps": step_count and max(step_count, MIN_REFINEMENT_STEP_COUNT * is_refinement),
            "control_image": resize_input(tile.sketch).expand(-1, 3, -1, -1),  # White on black, like a scribble map.
            "controlnet_conditioning_scale": float(tile.sketch.any()),
            "callback_on_step_end": report_step,
        }
        parameters = inspect.signature(self.pipeline.__call__).parameters
        output = self.pipeline(
            prompt=self.prompt,
            image=resize_input(image / 2 + 0.5),
            # A thin mask would vanish at the resolution of the latents.
            mask_image=dilate_mask((resize_input(tile.mask) > 0.1).float(), latent_scale // 2),
            generator=generator,
            output_type="pt",
            **{name: value for name, value in options.items() if name in parameters and value is not None},
        )
        if any(output.get("nsfw_content_detected") or ()):
            raise IntonacoError("The model's safety checker rejected a fill; try another seed or prompt.")
        if not (result := output.images.to(image)).isfinite().all():
            raise IntonacoError("The model returned non-finite pixels.")
        return match_border_colors(2 * resize_image(result, image.shape[2:]) - 1, tile.image, tile.mask)
