"""The model calls of the editor. They run through `run_model`, so they use nothing but their arguments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.images import ColorManagedImage
from ..jobs.inputs import JobInputs
from ..jobs.job import Job
from ..jobs.outputs import MAP_ROLES
from ..jobs.tasks import TaskRunner
from ..models import load_pipeline
from ..pipelines.engine.image_buffer import BinaryMask
from ..suggestions import suggest_lines
from .pyramid import TileKey, slice_tiles
from .zero_gpu import EventCallback


def compute_outputs(job: Job, inputs: JobInputs, keys: list[TileKey], emit_event: EventCallback) -> dict[str, Any]:
    """Emit the progress, and (role, output) for each map and for the tiles `keys` of each version of the image."""

    def add_image(role: str, image: ColorManagedImage) -> None:
        tiles = slice_tiles(image.pixels, keys).items()
        emit_event((role, image if role in MAP_ROLES else {key: tile.copy() for key, tile in tiles}))

    pipeline = load_pipeline(job.task, job.model)
    return TaskRunner(job, pipeline, inputs, add_image, lambda fraction, _: emit_event(fraction)).run_task()


def compute_detection(
    model: str | None, image: ColorManagedImage, sensitivity: float, spots: BinaryMask | None, emit_event: EventCallback
) -> Any:
    """Return the array of a `DamageMap`."""
    return load_pipeline("detect", model).map_damage(image, sensitivity, spots, emit_event).confidence


def compute_suggestion(
    model: str | None, rgb: NDArray[np.uint8], mask: BinaryMask, emit_event: EventCallback
) -> BinaryMask:
    return suggest_lines(load_pipeline("rebuild", model), rgb, mask)
