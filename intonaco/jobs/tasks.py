"""Calls the pipeline for each task, and passes the resulting images to a sink."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..io.images import ColorManagedImage
from ..io.layers import compute_change_mask
from ..io.managed_image import Layer
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.masks import merge_masks
from ..reports import visualization
from .detection import detect_damage_map, get_review_fields
from .inputs import History, JobInputs
from .job import MASKLESS_TASKS, Job

# (completed fraction, the clean estimate of the current tiles, if any). An exception raised in it cancels the job.
ProgressCallback = Callable[[float, Tensor | None], None]
STRIP_HEIGHT = 256
ENHANCED_SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/algorithmicallyEnhanced"


def compute_fraction(mask: BinaryMask) -> float:
    return float(f"{np.count_nonzero(mask) / mask.size:.6g}")


def measure_change(before: ColorManagedImage, after: ColorManagedImage) -> dict[str, float]:
    """Return the record fields for the changed pixels. A pixel's change is that of its most changed channel."""
    count = total = maximum = 0
    for top in range(0, before.size[0], STRIP_HEIGHT):
        first, second = (image.pixels[top : top + STRIP_HEIGHT] for image in (before, after))
        change = np.maximum.reduce(list(np.moveaxis(np.maximum(first, second) - np.minimum(first, second), 2, 0)))
        count, total, maximum = (
            count + int(np.count_nonzero(change)),
            total + int(change.sum()),
            max(maximum, change.max()),
        )
    scale = after.max_value
    values = (count / (before.size[0] * before.size[1]), total / max(1, count) / scale, maximum / scale)
    return {
        name: float(f"{x:.6g}") for name, x in zip(("altered_share", "mean_change", "max_change"), values, strict=True)
    }


def mark_as_enhanced(image: ColorManagedImage, is_false_color: bool) -> None:
    if not image.metadata.is_composite:
        image.metadata.set_xmp_property("Iptc4xmpExt:DigitalSourceType", [ENHANCED_SOURCE_TYPE])
    if is_false_color:
        image.metadata.set_xmp_property("intonaco:Rendering", ["false color"])


@dataclass(frozen=True)
class TaskRunner:
    """Afterwards, `inputs.image` is the result and `inputs.mask` is the mask that was filled."""

    job: Job
    pipeline: Any
    inputs: JobInputs
    add_image: Callable[[str, ColorManagedImage], None]
    on_progress: ProgressCallback | None

    def run_task(self) -> dict[str, Any]:
        """Return the record fields that depend on the task."""
        if self.job.task in MASKLESS_TASKS:
            return self.clean_image()
        mask, fields = self.detect_damage() if self.job.runs_detection else (self.inputs.mask, {})
        assert mask is not None
        if self.job.task == "detect":  # A mask inherits none of the history of its image.
            self.inputs.image, self.inputs.history = self.inputs.image.create_map(mask * np.uint8(255)), History()
            return {"altered_share": 0, "candidate_seeds": []} | fields
        self.inputs.mask = mask
        return self.fill_mask(mask) | fields

    def get_call_options(self, candidate_index: int = 0) -> dict[str, Any]:
        def report_step(pipeline: Any, step: int, timestep: int, tensors: dict[str, Tensor]) -> None:
            if self.on_progress:
                fraction = (candidate_index + float(tensors["progress"])) / self.job.candidates
                self.on_progress(fraction, tensors["clean_estimate"])

        return {
            "num_inference_steps": self.job.steps,
            "generator": torch.Generator().manual_seed(self.job.seed + candidate_index),
            "output_type": "buffer",
            "callback_on_step_end": report_step,
            "callback_on_step_end_tensor_inputs": ["progress", "clean_estimate"],
        }

    def detect_damage(self) -> tuple[BinaryMask, dict[str, Any]]:
        """Return the mask, which for a fill has only the confident regions, and its record fields."""
        job, inputs = self.job, self.inputs

        def report_progress(fraction: float) -> None:
            if self.on_progress and job.task == "detect":
                self.on_progress(fraction, None)

        damage = detect_damage_map(self.pipeline, inputs, job.sensitivity, job.grow, report_progress)
        mask = damage.mask if job.task == "detect" else damage.confident_mask
        self.add_image("result" if job.task == "detect" else "mask", inputs.image.create_map(mask * np.uint8(255)))
        self.add_image("overlay", visualization.create_damage_overlay(inputs.image, damage))
        self.add_image("confidence", inputs.image.create_map(damage.confidence))
        return mask, {"detected_share": compute_fraction(mask), **get_review_fields(damage)}

    def clean_image(self) -> dict[str, Any]:
        """Clean or enhance."""
        job, image, original = self.job, self.inputs.image, self.inputs.image.copy()
        protected_mask = merge_masks(self.inputs.protected_mask, image.transparent_mask)
        if job.task == "enhance":
            self.enhance_image(protected_mask)
        else:
            self.pipeline(
                image, job.strength, protect_image=protected_mask, preset=job.preset, **self.get_call_options()
            )
            if job.strength:
                image.metadata.mark_as_composite()
        if job.writes_layers:
            name = "Cleaning" if job.task == "clean" else "False color" if job.false_color else "Enhancement"
            change_mask = compute_change_mask(original.pixels, image.pixels)
            image.layers = [Layer("Original", 0, 0, original.pixels), image.extract_layer(name, change_mask)]
        self.add_image("result", image)
        if job.removed:
            self.add_image("removed", image.create_map(visualization.visualize_residual(original, image).pixels))
        return measure_change(original, image) | {"candidate_seeds": [job.seed]}

    def enhance_image(self, protected_mask: BinaryMask | None) -> None:
        from ..pipelines.enhancement.enhance import enhance_buffer  # It imports OpenCV.

        enhance_buffer(
            self.inputs.image,
            **self.job.model_dump(include={"illumination", "veil", "false_color", "amount"}),
            reference=next(iter(self.inputs.references), None),
            color_area=self.inputs.color_area,
            protected_mask=protected_mask,
        )
        if self.job.amount:
            mark_as_enhanced(self.inputs.image, self.job.false_color)

    def fill_mask(self, mask: BinaryMask) -> dict[str, Any]:
        """Fill each candidate in place and keep only its masked pixels, so that a large image is in memory once."""
        from .filling import CandidateFiller  # It imports OpenCV.

        job, image = self.job, self.inputs.image
        filler = CandidateFiller(job, self.pipeline, self.inputs, mask)
        image.layers = [image.extract_layer("Original")] if job.writes_layers else []
        if mask.any():
            image.metadata.mark_as_composite()
            image.make_erased_region_opaque(mask)
        candidates = [filler.fill_candidate(job.seed + x, self.get_call_options(x)) for x in range(job.candidates)]
        indices, outputs = filler.indices, [candidate.pixels for candidate in candidates]
        fills, order = [output["images"] for output in outputs], list(range(job.candidates))
        if job.candidates > 1 and not filler.evidence.repeat_plan:  # Repeats are in the order of their similarity.
            order = visualization.rank_by_distance_to_mean(fills)
        for name in filler.list_unused_references(candidates[order[0]].origins) if mask.any() else ():
            self.inputs.warnings.append(
                f"The reference {name} was not used: it adds nothing that fits the masked regions."
            )
        variants = {f"candidate-{number}": fills[index] for number, index in enumerate(order[1:], 2)}
        variants |= {"structure": outputs[order[0]]["structures"]} if job.structure else {}
        for role, pixels in (variants | {"result": fills[order[0]]}).items():
            image.pixels[indices] = pixels
            if job.writes_layers and role != "structure":
                name = "Fill" if role == "result" else role.replace("-", " ").capitalize()
                image.layers.append(image.extract_layer(name, mask, role == "result"))
            self.add_image(role, image)
        if job.candidates > 1:
            colors = [fill[:, : image.color_count] for fill in fills]
            self.add_image(
                "disagreement", image.create_map(visualization.compute_disagreement_map(colors, mask, image.max_value))
            )
        if job.uncertainty:
            uncertainty = np.zeros((*mask.shape, 1), np.uint8)
            uncertainty[indices] = outputs[order[0]]["uncertainties"]
            self.add_image("uncertainty", image.create_map(uncertainty))
        earlier_mask = self.inputs.history.generated_mask
        generated_mask = mask if earlier_mask is None else mask | earlier_mask
        if job.layer:
            self.add_image("layer", image.create_layer(generated_mask))
        if job.hatched:
            self.add_image("hatched", visualization.apply_hatching(image, generated_mask))
        return {
            "altered_share": compute_fraction(mask),
            "candidate_seeds": [job.seed + index for index in order],
            "chosen_style": candidates[0].style,
            "origins": [candidates[index].origins for index in order],
        }
