"""Runs any inpainting pipeline of diffusers behind the interface of Intonaco's own."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from diffusers import ImagePipelineOutput
from tqdm.auto import tqdm

from .arguments import Generators, check_step_count, prepare_inputs, prepare_outputs
from .engine.image_buffer import ImageInput, export_buffers
from .engine.inpaint import InpaintBuffers, inpaint_regions
from .engine.protocols import InpaintMethod
from .engine.tiling import TiledInpainter, create_full_tile_class
from .errors import IntonacoError
from .inpainters.pretrained import PretrainedInpainter, get_native_size
from .progress import StepCallback, track_progress


class PretrainedInpaintPipeline:
    """Adds any image size and depth, color matching at the border, and unchanged pixels outside the mask."""

    def __init__(self, pipeline: Any, shows_progress: bool = True) -> None:
        """`pipeline` is a result of `AutoPipelineForInpainting.from_pretrained`, with any LoRA or ControlNet."""
        parameters = inspect.signature(pipeline.__call__).parameters
        if missing := sorted({"prompt", "image", "mask_image"} - set(parameters)):
            raise IntonacoError(f"{type(pipeline).__name__} does not take {' or '.join(missing)}, so it cannot fill.")
        pipeline.set_progress_bar_config(disable=True)
        self.pipeline, self.shows_progress, self._interrupt = pipeline, shows_progress, False
        self.follows_sketch = "control_image" in parameters

    @property
    def interrupt(self) -> bool:
        return self._interrupt

    def progress_bar(self, total: int) -> Any:
        return tqdm(total=total, disable=not self.shows_progress)

    def maybe_free_model_hooks(self) -> None:
        self.pipeline.maybe_free_model_hooks()

    @torch.no_grad()
    def __call__(
        self,
        image: ImageInput,
        mask_image: ImageInput,
        sketch_image: ImageInput = None,
        *,
        prompt: str = "",
        protect_image: ImageInput = None,
        num_inference_steps: int | None = None,
        num_images_per_prompt: int = 1,
        generator: Generators = None,
        output_type: str = "pil",
        callback_on_step_end: StepCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
    ) -> Any:
        """Fill `image` where `mask_image` is white. The arguments are those of `LosslessGuidedInpaintPipeline`."""
        if sketch_image is not None and not self.follows_sketch:
            raise IntonacoError("This model needs a `controlnet` to follow a sketch or a line drawing.")
        check_step_count(num_inference_steps)
        buffers, outputs = prepare_outputs(image, num_images_per_prompt, generator, output_type)
        inputs = prepare_inputs(buffers, mask_image, sketch_image, protect_image, None)
        tile_size, device = get_native_size(self.pipeline), torch.device("cpu")  # The pipeline moves its own inputs.
        inpainter = PretrainedInpainter(self.pipeline, prompt, num_inference_steps)
        method = InpaintMethod(
            TiledInpainter(inpainter, [create_full_tile_class(tile_size)], device), tile_size, device
        )
        with track_progress(self, callback_on_step_end, callback_on_step_end_tensor_inputs) as progress:
            for index, buffer, output_generator in progress.iterate_items(outputs):
                inpaint_regions(InpaintBuffers(buffer), inputs[index], method, output_generator, progress)
        return ImagePipelineOutput(export_buffers([slot.buffer for slot in outputs], output_type))
