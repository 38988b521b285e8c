"""The survey of a project's damage. Its files are assets, and a mark in the history refers to them."""

import json
from pathlib import Path
from typing import Any

from ..io.images import read_image
from ..io.storage import write_text
from ..jobs.serving import MAX_SERVED_PIXELS
from ..pipelines.damage_map import DamageMap
from ..pipelines.errors import IntonacoError
from ..pipelines.masks import merge_masks
from ..surveys.files import write_survey
from ..surveys.measure import Survey, survey_image
from ..surveys.regions import Region
from ..surveys.scale import parse_scale
from .job_request import JobContext
from .journal import Entry, Mark, create_identifier
from .session import EditorSession

SUMMARY_NAME = "page-summary.json"
MAX_LISTED_REGION_COUNT = 500


def compute_scale(context: JobContext) -> float | None:
    """Return the meters for each pixel, or None if neither the points nor their distance is given."""
    points, distance = context.list_points("scale"), context.request.distance
    if not points and not distance:
        return None
    if len(points) != 2 or not distance:
        raise IntonacoError("A scale needs two points and their distance; give both, or remove them.")
    return parse_scale(f"{','.join(f'{value:.2f}' for point in points for value in point)}={distance}")


def describe_region(survey: Survey, region: Region) -> dict[str, Any]:
    left, top, right, bottom = region.box
    cells = [region.number, region.type, survey.scale.format_area(region.area), region.source]
    cells += [region.change] if survey.comparison else []
    return {"cells": cells, "centroid": region.centroid, "box": (top, left, bottom, right)}


def survey_damage(context: JobContext) -> None:
    """Measure the mask and the regions that have been filled, on the original."""
    session, request, assets = context.session, context.request, context.session.assets
    mask = merge_masks(context.rasterize_layer("mask"), session.versions.get_generated_mask(context.head))
    if mask is None:
        raise IntonacoError("Find or paint the damage first.")
    scale, earlier_name = compute_scale(context), request.files.get("earlier")
    detected = next((DamageMap(assets.read_map(mark.value)) for mark in context.list_marks("confidence")), None)
    earlier = (
        read_image(assets.get_path(earlier_name), Path(earlier_name).name, MAX_SERVED_PIXELS) if earlier_name else None
    )
    result = survey_image(
        session.versions.original, name=session.name, mask=mask, detected=detected, scale=scale, earlier=earlier
    )
    context.status.check_cancelled()
    directory = assets.directory / create_identifier()
    paths = write_survey(
        result, directory, attribution={key: str(value) for key, value in request.options.items() if value}
    )
    regions = [describe_region(result, region) for region in result.regions[:MAX_LISTED_REGION_COUNT]]
    remarks = {
        f"The largest {len(regions)} are listed here.": len(regions) < len(result.regions),
        "Uncertain regions are left out until you accept them.": bool(context.list_marks("review")),
    }
    summary = {
        "header": ["No.", "Type", "Area", "Source", *(["Change"] if earlier else [])],
        "regions": regions,
        "remarks": [*result.remarks, *(text for text, applies in remarks.items() if applies)],
        "scale": scale,
        "report": paths["report"].name,
    }
    write_text(directory / SUMMARY_NAME, json.dumps(summary))
    mark = Mark(layer="survey", shape="file", value=f"{directory.name}/{SUMMARY_NAME}")
    entry = Entry(add=[mark], remove=[previous.id for previous in context.list_marks("survey")])
    session.publish_entry(context.status, entry, f"Measured {len(result.regions):,} region(s).")


def find_survey_summary(session: EditorSession) -> Path | None:
    return next(
        (session.assets.get_path(mark.value) for mark in session.journal.list_marks() if mark.layer == "survey"), None
    )
