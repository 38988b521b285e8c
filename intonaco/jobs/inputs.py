"""Reads and validates a job's input files, before any model is loaded."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..io.images import ColorManagedImage, list_layer_names, read_image
from ..io.masks import grow_mask, read_color_hints, read_labels, read_mask
from ..io.storage import hash_file, is_layered_name
from ..io.styles import MAX_REFERENCE_SIZE
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..pipelines.masks import merge_masks
from .evidence_inputs import read_references, read_style_map
from .job import MISSING_MASK_MESSAGE, TASK_FIELDS, Job
from .record import Step, find_record


@dataclass
class History:
    """The jobs that led to an image."""

    steps: list[Step] = field(default_factory=list)
    generated_mask: BinaryMask | None = None
    is_incomplete: bool = False  # The image has generated pixels whose positions are unknown.
    is_edited: bool = False  # The image differs from the result of the last step.


@dataclass
class JobInputs:
    image: ColorManagedImage
    history: History
    hashes: dict[str, str]
    mask: BinaryMask | None = None
    sketch: BinaryMask | None = None
    color_hints: NDArray[np.uint8] | None = None
    protected_mask: BinaryMask | None = None
    spots: BinaryMask | None = None
    style_image: Image.Image | None = None
    references: list[Any] = field(default_factory=list)
    style_map: list[dict[str, Any]] = field(default_factory=list)
    color_area: BinaryMask | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def excluded_mask(self) -> BinaryMask | None:
        """The pixels that are neither context for a fill nor detected as damage."""
        return merge_masks(self.protected_mask, self.history.generated_mask, self.image.transparent_mask)


def hash_pixels(image: ColorManagedImage) -> str:
    return hashlib.sha256(image.pixels.data).hexdigest()


def read_history(path: Path, image: ColorManagedImage, digest: str) -> History:
    record = find_record(path, digest, image.metadata.is_composite)
    if record is None:
        return History(is_incomplete=image.metadata.is_composite)
    generated_mask = record.decode_generated_mask(image.size)
    is_incomplete = record.earlier_fills_unknown or (generated_mask is None and record.generated_mask is not None)
    is_listed = any(entry.sha256 == digest for entry in record.outputs.values())
    is_edited = not is_listed and hash_pixels(image) != record.pixels_sha256
    return History(record.get_history(), generated_mask, is_incomplete, is_edited)


def attach_layer_inputs(job: Job) -> Job:
    """Use the layers of a layered image for the inputs of their names that `job` does not give."""
    roles = [role for role in ("mask", "sketch", "colors", "protect") if role in (*TASK_FIELDS[job.task], "protect")]
    roles = [role for role in roles if not getattr(job, role) and not (role == "mask" and job.detected)]
    if roles and is_layered_name(job.image) and job.image.is_file():
        job = job.copy_with(**dict.fromkeys(set(roles) & set(list_layer_names(job.image)), job.image))
    if "mask" in roles and not job.mask:
        raise IntonacoError(f"{MISSING_MASK_MESSAGE}.")
    return job


def read_job_inputs(job: Job, max_pixels: int, state: tuple[ColorManagedImage, History] | None = None) -> JobInputs:
    """`state` replaces the content of `job.image`."""
    image = state[0] if state else read_image(job.image, max_pixels=max_pixels)
    inputs, size = JobInputs(image, History(), {}), image.size
    target: dict[str, Any] = {"image_path": job.image, "georeference": image.metadata.georeference}
    if job.mask:
        if job.labels:
            labels = read_labels(
                job.mask, size, selected=job.labels, max_pixels=max_pixels, invert=job.invert_mask, **target
            )
            inputs.warnings += [f"The mask has no label {name!r}." for name in labels.missing_names]
        mask = labels.mask if job.labels else read_mask(job.mask, "mask", size, max_pixels, job.invert_mask, **target)
        inputs.mask = grow_mask(mask, job.grow)
        if inputs.mask.all():
            raise IntonacoError(
                f"The mask {job.mask.name} covers the whole image: only the pixels to fill must be white."
            )
    if job.sketch:
        inputs.sketch = read_mask(job.sketch, "sketch", size, max_pixels, **target)
    if job.colors:
        inputs.color_hints = read_color_hints(job.colors, size, max_pixels)
    if job.protect:
        inputs.protected_mask = read_mask(job.protect, "protection mask", size, max_pixels, **target)
    if job.spots:
        inputs.spots = read_mask(job.spots, "mask of spots", size, max_pixels, **target)
    if job.style_image:
        inputs.style_image = read_image(job.style_image, max_pixels=max_pixels).create_preview(MAX_REFERENCE_SIZE)
    if job.style_map:
        inputs.style_map = read_style_map(job.style_map)
    if job.color_area:
        inputs.color_area = read_mask(job.color_area, "color area", size, max_pixels, **target)
    inputs.references = read_references(job, max_pixels)
    if not state:
        inputs.hashes = {role: hash_file(path) for role, path in job.inputs.items()}
    inputs.history = state[1] if state else read_history(job.image, image, inputs.hashes["image"])
    return inputs
