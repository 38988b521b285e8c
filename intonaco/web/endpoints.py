"""Named endpoints for `gradio_client`: files in, the result and its record out."""

import html
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import gradio as gr

from ..io.images import read_image
from ..io.masks import read_mask
from ..jobs.job import Job
from ..jobs.outputs import get_default_name
from ..jobs.results import Result
from ..jobs.serving import MAX_SERVED_PIXELS, hide_directories, run_served_job
from ..pipelines.errors import IntonacoError
from ..pipelines.presets import DEFAULT_SENSITIVITY, DEFAULT_STRENGTH
from .job_executor import run_model
from .pyramid import TILE_SIZE, list_masked_keys
from .zero_gpu import EventCallback, estimate_duration


@contextmanager
def convert_errors() -> Iterator[None]:
    """Show an IntonacoError to the client, as text."""
    try:
        yield
    except IntonacoError as error:
        raise gr.Error(html.escape(str(error), quote=False), title="", print_exception=False) from None


def compute_result(job: Job, emit_event: EventCallback) -> Result:
    return run_served_job(job)


def estimate_job_duration(job: Job) -> int:
    image = read_image(job.image, max_pixels=MAX_SERVED_PIXELS)
    image_pixels = processed_pixels = prod(image.size)
    if job.mask:
        with suppress(IntonacoError):  # The job itself reports what is wrong with the mask.
            mask = read_mask(job.mask, "mask", image.size, MAX_SERVED_PIXELS, job.invert_mask)
            processed_pixels = len(list_masked_keys(mask)) * TILE_SIZE**2
    return estimate_duration(image_pixels, processed_pixels, job.preset, job.candidates)


def add_endpoints() -> None:
    with gr.Column(visible=False):
        image, mask, sketch, colors, spots, result, record = (
            gr.File(label=name) for name in ("image", "mask", "sketch", "colors", "spots", "result", "record")
        )
        preset, style, seed = gr.Textbox("default"), gr.Textbox(""), gr.Number(0, precision=0)
        invert = gr.Checkbox()
        strength, sensitivity, trigger = gr.Number(DEFAULT_STRENGTH), gr.Number(DEFAULT_SENSITIVITY), gr.Button()

    def serve_job(task: str, image: str, **fields: Any) -> list[str | None]:
        with tempfile.TemporaryDirectory() as directory, hide_directories(Path(image or "").parent):
            job = Job(task=task, image=image, **fields)
            job = job.copy_with(output=Path(directory, get_default_name(task, job.image)))
            outcome = run_model(partial(compute_result, job), lambda _: None, partial(estimate_job_duration, job))
            for remark in outcome.remarks:
                gr.Warning(html.escape(remark, quote=False))
            # Gradio's cache expires its files, so they move there before the directory is removed.
            return [result.move_resource_to_block_cache(path) for path in (outcome.path, outcome.record_file)]

    def restore(
        image: str,
        mask: str,
        sketch: str | None = None,
        preset: str = "default",
        seed: int = 0,
        colors: str | None = None,
        invert_mask: bool | None = None,
    ) -> Any:
        """Fill a mural where the mask is white."""
        return serve_job(
            "restore", image, mask=mask, sketch=sketch, preset=preset, seed=seed, colors=colors, invert_mask=invert_mask
        )

    def clean(image: str, strength: float = DEFAULT_STRENGTH) -> Any:
        """Remove faint, dense degradation from a mural."""
        return serve_job("clean", image, strength=strength)

    def detect(image: str, sensitivity: float = DEFAULT_SENSITIVITY, spots: str | None = None) -> Any:
        """Return a mask of a mural's damage, or of the damage that is similar to the spots."""
        return serve_job("detect", image, sensitivity=sensitivity, spots=spots)

    def rebuild(
        image: str,
        mask: str,
        sketch: str | None = None,
        style: str = "",
        preset: str = "default",
        seed: int = 0,
        colors: str | None = None,
        invert_mask: bool | None = None,
    ) -> Any:
        """Rebuild a building where the mask is white. The style is a name in the library, or auto."""
        return serve_job(
            "rebuild",
            image,
            mask=mask,
            sketch=sketch,
            style=style or None,
            preset=preset,
            seed=seed,
            colors=colors,
            invert_mask=invert_mask,
        )

    listeners: dict[Any, list[Any]] = {
        restore: [image, mask, sketch, preset, seed, colors, invert],
        clean: [image, strength],
        detect: [image, sensitivity, spots],
        rebuild: [image, mask, sketch, style, preset, seed, colors, invert],
    }
    for listener, inputs in listeners.items():
        trigger.click(
            convert_errors()(listener), inputs, [result, record], api_name=listener.__name__, concurrency_id="api"
        )
