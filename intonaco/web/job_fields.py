"""Turns pins and reference marks into the fields of a `Job`. The step keeps its own copy of each file."""

import json
from math import prod
from pathlib import Path
from typing import Any

from ..io.images import encode_mask_png
from ..models import load_pipeline
from ..pipelines.errors import IntonacoError
from .job_request import JobContext

MAX_STRUCTURE_PIXELS = 16_000_000  # The structure view costs a copy of the image for each candidate.


def write_input(context: JobContext, name: str, content: bytes) -> Path:
    (path := context.session.create_export_directory() / name).write_bytes(content)
    return path


def collect_model_fields(context: JobContext, task: str) -> dict[str, Any]:
    """Return a pretrained inpainter's adapters, or else the additional outputs that the model can give."""
    if "inpainter" in context.models:
        if context.rasterize_layer("colors") is not None:
            raise IntonacoError(
                "A pretrained inpainter cannot follow color strokes; erase them, or select another model."
            )
        return {name: context.models.get(name) for name in ("lora", "controlnet")}
    model_format = load_pipeline(task, context.get_model(task)).model_format
    return {
        "uncertainty": model_format > 1 and context.request.options.get("preset") != "paper",
        "structure": task == "rebuild" and prod(context.session.versions.size) <= MAX_STRUCTURE_PIXELS,
    }


def collect_reference_fields(context: JobContext) -> dict[str, Any]:
    """A reference with fewer than two point pairs is registered automatically."""
    names, point_paths = [mark.value for mark in context.list_marks("references")], []
    for name in names:
        pairs = [sum(mark.points, ()) for mark in context.list_marks("pairs") if mark.value == name]
        point_paths.append(write_input(context, "points.json", json.dumps(pairs).encode()) if len(pairs) > 1 else None)
    return {"reference": tuple(map(context.session.assets.get_path, names)), "reference_points": tuple(point_paths)}


def collect_pin_fields(context: JobContext, task: str) -> dict[str, Any]:
    fields: dict[str, Any] = {"repeat_from": tuple((int(x), int(y)) for x, y in context.list_points("repeats"))}
    if task != "rebuild":
        return fields
    if entries := [
        {"point": point, "style": mark.value} for mark in context.list_marks("styles") for point in mark.points
    ]:
        fields["style_map"] = write_input(context, "style-map.json", json.dumps(entries).encode())
    if len(corners := context.list_points("corners")) == 4:
        fields["wall_corners"] = tuple(corners)
    return fields


def collect_color_fields(context: JobContext) -> dict[str, Any]:
    """Return the source from which an enhancement restores faded color."""
    if context.request.color_source == "reference":
        if (count := len(context.list_marks("references"))) != 1:
            raise IntonacoError(f"Color is restored from exactly one reference image; the project has {count}.")
        return collect_reference_fields(context)
    if context.request.color_source == "sample":
        if (mask := context.rasterize_layer("sample")) is None:
            raise IntonacoError("Paint a better-kept area on the Color sample layer first.")
        return {"color_area": write_input(context, "color-area.png", encode_mask_png(mask))}
    return {}
