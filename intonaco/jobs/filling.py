"""Fills one candidate of a job: from evidence where there is some, and with the model elsewhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.styles import load_styles
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.engine.inpaint import UNCERTAINTY_GAIN
from ..pipelines.evidence.evidence_fill import EvidenceFill
from ..pretrained import DEFAULT_PROMPTS, PretrainedModel
from .inputs import JobInputs
from .job import Job
from .origins import FillOrigins, describe_origins
from .record import encode_generated_mask


@dataclass(frozen=True)
class Candidate:
    pixels: dict[str, NDArray[Any]]  # The masked pixels of each output of the pipeline, by its name.
    origins: FillOrigins
    style: str | None


def get_pipeline_options(job: Job, pipeline: Any, inputs: JobInputs) -> dict[str, Any]:
    if isinstance(pipeline, PretrainedModel):
        return {"prompt": job.prompt or DEFAULT_PROMPTS[job.task]}
    options = {"preset": job.preset, "color_image": inputs.color_hints, "return_uncertainty": job.uncertainty}
    if job.task != "rebuild":
        return options
    return options | {
        **job.model_dump(include={"style", "style_strength", "style_scale", "perspective", "wall_corners"}),
        "style_image": inputs.style_image,
        "style_library": pipeline.library_with(load_styles(job.styles)) if job.styles else None,
        "return_structure": job.structure,
    }


class CandidateFiller:
    """Fills `inputs.image` in place."""

    def __init__(self, job: Job, pipeline: Any, inputs: JobInputs, mask: BinaryMask) -> None:
        self.inputs, self.mask, self.indices = inputs, mask, np.unravel_index(np.flatnonzero(mask), mask.shape)
        excluded_mask = inputs.excluded_mask
        self.options = get_pipeline_options(job, pipeline, inputs) | {"protect_image": excluded_mask}
        is_pretrained = isinstance(pipeline, PretrainedModel)
        self.pipeline = pipeline.load_with_adapters(job.lora, job.controlnet) if is_pretrained else pipeline
        # A repeat is not chosen automatically over what the user has asked for.
        is_directed = job.style or job.style_image or job.style_map or job.prompt or job.preset == "paper"
        repeats = "off" if is_directed and job.repeats == "auto" else job.repeats
        hinted_mask = None if inputs.color_hints is None else inputs.color_hints[..., 3] > 0
        self.evidence = EvidenceFill(
            inputs.image, mask, inputs.references, repeats, job.repeat_from, inputs.sketch, excluded_mask, hinted_mask
        )

    def fill_candidate(self, seed: int, call_options: dict[str, Any]) -> Candidate:
        calls: list[Any] = []

        def generate(mask: BinaryMask, sketch: BinaryMask | None) -> None:
            options = self.options | call_options
            if self.inputs.style_map:  # The entries of shapes that were transferred do not apply.
                options["style_map"] = [x for x in self.inputs.style_map if not self.is_transferred(x["point"], mask)]
            calls[:] = [mask, self.pipeline(self.inputs.image, mask, sketch, **options)]

        transfers = self.evidence.fill_variant(generate, seed)
        generated_mask, output = calls
        origins = describe_origins(generated_mask, transfers, self.evidence.drawn_strokes)
        if transfers:
            origins.transferred_mask = encode_generated_mask(self.mask & ~generated_mask)
        for transfer in transfers if output.get("uncertainties") else ():
            level = round(255 * min(1, UNCERTAINTY_GAIN * transfer.expected_error))
            output.uncertainties[0].pixels[transfer.box.slices][transfer.mask] = level
        pixels = {key: value[0].pixels[self.indices] for key, value in output.items() if key != "styles"}
        return Candidate(pixels, origins, output.get("styles", [None])[0])

    def is_transferred(self, point: tuple[float, float], remaining_mask: BinaryMask) -> bool:
        pixel = np.s_[int(point[1]) : int(point[1]) + 1, int(point[0]) : int(point[0]) + 1]
        return bool((self.mask[pixel] & ~remaining_mask[pixel]).any())

    def list_unused_references(self, origins: FillOrigins) -> list[str]:
        used = {*origins.transferred_shares, *(name for name, x in self.evidence.drawn_strokes.items() if x.any())}
        return [reference.name for reference in self.inputs.references if reference.name not in used]
