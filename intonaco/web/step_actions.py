"""The jobs that add a step. Each shows its result first, and then hashes and stores it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..io.images import read_image
from ..io.masks import grow_mask, read_color_hints
from ..jobs.inputs import JobInputs, read_job_inputs
from ..jobs.job import Job
from ..jobs.results import build_record, check_model_options
from ..jobs.serving import MAX_SERVED_PIXELS
from ..models import load_pipeline
from ..pipelines.errors import IntonacoError
from ..pipelines.image_ops import Box
from ..pipelines.masks import merge_masks
from ..projects.copies import MASK_NAME, build_copy_record, store_region_mask
from ..projects.steps import StepWriter
from .computations import compute_outputs
from .job_executor import run_model
from .job_fields import collect_color_fields, collect_model_fields, collect_pin_fields, collect_reference_fields
from .job_request import JobContext
from .journal import Entry
from .pyramid import TILE_SIZE, Pyramid, get_tile_box, list_masked_keys, list_tile_keys
from .regions import CroppedMask, Region, describe_candidate, find_region, get_step_mask
from .summaries import describe_area
from .zero_gpu import estimate_duration

# A fill takes these marks off the canvas.
CONSUMED_LAYERS: tuple[str, ...] = ("mask", "sketch", "colors", "repeats", "styles")


def create_job(context: JobContext, task: str, **fields: Any) -> Job:
    session, request = context.session, context.request
    files = {name: session.assets.get_path(asset) for name, asset in request.files.items()}
    model = context.get_model(task)
    return Job(task=task, image=session.project.original_path, model=model, **request.options | files | fields)


def run_step(context: JobContext, job: Job, parent: int, entry: Entry, message: str, **arrays: Any) -> None:
    """Run `job` on the image after step `parent`. `arrays` are fields of `JobInputs`, which replace the job's files."""
    session, versions, mask = context.session, context.session.versions, arrays.get("mask")
    pipeline, outputs = load_pipeline(job.task, job.model), {}
    check_model_options(job, pipeline)
    with session.project.lock_project() as temporary_directory:
        writer, base = StepWriter(session.project, temporary_directory, parent), versions.get_pyramid(parent)
        state = versions.check_out_image(base), versions.get_history(parent)
        inputs: JobInputs = replace(
            read_job_inputs(job.model_copy(update={"mask": None}), MAX_SERVED_PIXELS, state), **arrays
        )
        keys = list_tile_keys(Box(0, 0, *versions.size)) if mask is None else list_masked_keys(mask)
        versions.invalidate_tiles(keys)

        def handle_event(event: Any) -> None:
            if not isinstance(event, tuple):
                return context.status.report_progress(event)
            role, output = event
            outputs[role] = base.replace_tiles(output) if isinstance(output, dict) else output
            if role == "result":
                step_entry = entry.model_copy(update={"step": writer.number})
                session.publish_step(context.status, step_entry, message, outputs[role], parent)

        areas = versions.size[0] * versions.size[1], len(keys) * TILE_SIZE**2
        get_duration = partial(estimate_duration, *areas, job.preset, job.candidates)
        fields = run_model(partial(compute_outputs, job, inputs, keys), handle_event, get_duration)

        _, request = writer.store_request(job, inputs, pipeline)
        for role, output in outputs.items():
            if isinstance(output, Pyramid):
                writer.add_patch(role, output.iterate_changed_strips())
            else:
                writer.add_map(role, output)
        inputs.image = versions.check_out_image(outputs["result"])
        writer.commit_record(build_record(job, request, pipeline, inputs, writer.get_output_entries(), fields))
    if mask is not None:
        session.cache["mask", writer.number] = CroppedMask.from_mask(mask)
    versions.prune_pyramids(writer.number)


def require_region(context: JobContext) -> Region:
    if context.request.point is None or not (
        region := find_region(context.session, context.head, context.request.point)
    ):
        raise IntonacoError("There is no filled region at that point.")
    return region


def read_region_inputs(context: JobContext, region: Region) -> dict[str, Any]:
    """Return the region's mask, with the sketch and colors of its last fill and those that were drawn since."""
    project, size = context.session.project, context.session.versions.size
    stored = context.session.versions.get_step(region.fills[-1]).inputs
    sketch, hints = context.rasterize_layer("sketch"), context.rasterize_layer("colors")
    if file := stored.get("input-sketch.png"):
        sketch = merge_masks(sketch, read_image(project.check_file(file)).pixels[..., 0] == 0)
    if file := stored.get("input-colors.png"):
        earlier = read_color_hints(project.check_file(file), size, MAX_SERVED_PIXELS)
        hints = earlier if hints is None else np.where(hints[..., 3:] > 0, hints, earlier)
    return {"mask": region.area.read_box(Box(0, 0, *size)), "sketch": sketch, "color_hints": hints}


def fill_mask(context: JobContext, task: str) -> None:
    """Fill the mask layer, or else generate more candidates for the region at the request's point."""
    request, versions, parent = context.request, context.session.versions, context.head
    fields = collect_model_fields(context, task) | collect_reference_fields(context) | collect_pin_fields(context, task)
    fields["mask"] = Path(MASK_NAME)  # `run_step` stores the array under this name.
    if request.point:
        region, layers = require_region(context), CONSUMED_LAYERS[1:]
        records = [versions.get_step(number).record for number in region.fills]
        seed = max(seed for record in records for seed in record.candidate_seeds) + 1
        job = create_job(
            context, task, **fields, seed=seed, grow=0, detected=task == "restore" and records[-1].mask_detected
        )
        arrays = read_region_inputs(context, region)
    else:
        if (mask := context.rasterize_layer("mask")) is None:
            raise IntonacoError("Paint a mask first.")
        is_detected = task == "restore" and any(
            mark.source == "detected" and not mark.erase for mark in context.list_marks("mask")
        )
        job = create_job(context, task, **fields, detected=is_detected)
        layers = () if request.live else CONSUMED_LAYERS
        parent = versions.get_step(parent).parent if context.is_head_live else parent
        arrays = {
            "mask": grow_mask(mask, job.grow),
            "sketch": context.rasterize_layer("sketch"),
            "color_hints": context.rasterize_layer("colors"),
        }
    # Erased parts of the mask stay, so that a later detection does not bring them back.
    consumed = [mark.id for mark in context.marks if mark.layer in layers and not (mark.erase and mark.layer == "mask")]
    message = f"Filled {describe_area(int(np.count_nonzero(arrays['mask'])), versions.size)}."
    entry = Entry(remove=consumed, live=request.live)
    run_step(context, job, parent, entry, message, **arrays, protected_mask=context.rasterize_layer("protect"))


def clean_image(context: JobContext) -> None:
    job = create_job(context, "clean")
    run_step(context, job, context.head, Entry(), "Done.", protected_mask=context.rasterize_layer("protect"))


def enhance_image(context: JobContext) -> None:
    fields = collect_color_fields(context)
    if not fields and not any(context.request.options.get(name) for name in ("illumination", "veil", "false_color")):
        raise IntonacoError("Select at least one correction.")
    job = create_job(context, "enhance", **fields)
    run_step(context, job, context.head, Entry(), "Done.", protected_mask=context.rasterize_layer("protect"))


def select_candidate(context: JobContext) -> None:
    """Copy one candidate into the region. Candidate 0 is the image before the fill, which rejects it."""
    session, versions, index = context.session, context.session.versions, context.request.candidate
    region, parent = require_region(context), context.head
    if index >= len(region.candidates):
        raise IntonacoError(f"`candidate` must be less than {len(region.candidates)}, got {index}.")
    area, source = region.area, region.candidates[index]
    # Stepping through the candidates of one region leaves only the last choice in the record.
    if (head_step := versions.get_step(parent)).copied_from and area.contains_mask(get_step_mask(session, parent)):
        parent = head_step.parent
    base, candidate = versions.get_pyramid(parent), versions.get_pyramid(source.step, source.role)
    tiles = {}
    for key in list_tile_keys(area.box):
        tile_mask = area.read_box(get_tile_box(key).expand_bounds(0, versions.size))[..., None]
        tiles[key] = np.where(tile_mask, candidate.get_tile(0, key), base.get_tile(0, key))
    result, position = base.replace_tiles(tiles), f"the region at x={area.box.left}, y={area.box.top}"
    note = f"Rejected the fill of {position}."
    if index:
        description = describe_candidate(session, source, area.box)
        note = f"Selected candidate {index} for {position}{description and ': '}{description}."
    with session.project.lock_project() as temporary_directory:
        writer = StepWriter(session.project, temporary_directory, parent)
        session.publish_step(context.status, Entry(step=writer.number), note, result, parent)

        mask, history = area.read_box(Box(0, 0, *versions.size)), versions.get_history(parent)
        generated_mask = np.zeros_like(mask) if history.generated_mask is None else history.generated_mask.copy()
        source_mask = versions.get_generated_mask(source.step)
        generated_mask[mask] = False if source_mask is None else source_mask[mask]
        store_region_mask(writer, mask)
        writer.add_patch("result", result.iterate_changed_strips())
        fill, image = (
            versions.get_step(source.step if index else region.fills[0]).record,
            versions.check_out_image(result),
        )
        record = build_copy_record(writer, fill, note, mask, image, replace(history, generated_mask=generated_mask))
        writer.commit_record(record, source)
    session.cache["mask", writer.number] = area
