"""The jobs that add marks: detected damage and suggested lines."""

from functools import partial

import numpy as np

from ..pipelines.damage_map import MIN_REGION_PIXEL_COUNT, DamageMap
from ..pipelines.errors import IntonacoError
from ..pipelines.masks import merge_masks
from .computations import compute_detection, compute_suggestion
from .job_executor import run_model
from .job_request import JobContext
from .journal import MAX_POINT_COUNT, Entry, Mark
from .marks import rasterize_layer, trace_lines, trace_polygon
from .pyramid import Pyramid
from .regions import CroppedMask
from .summaries import describe_area
from .zero_gpu import estimate_duration

SUGGESTION_SIZE, MIN_SUGGESTION_MARGIN = 1024, 256
MAX_REVIEW_COUNT = 300


def detect_damage(context: JobContext, uses_spots: bool) -> None:
    """Replace the previous detection. What the user painted or erased is drawn over it, and so is kept."""
    session, versions, spots = context.session, context.session.versions, None
    if uses_spots:
        drawn_marks = [mark for mark in context.marks if mark.source != "detected"]
        if (spots := rasterize_layer(drawn_marks, "mask", session.assets)) is None:
            raise IntonacoError("Paint a spot or two of the damage first.")
    image, pixel_count = (
        versions.check_out_image(versions.get_pyramid(context.head)),
        versions.size[0] * versions.size[1],
    )
    compute = partial(compute_detection, context.models.get("mural"), image, context.request.sensitivity, spots)
    confidence = run_model(
        compute, context.status.report_progress, partial(estimate_duration, pixel_count, pixel_count)
    )
    excluded = context.rasterize_layer("protect"), versions.get_generated_mask(context.head), image.transparent_mask
    if (excluded_mask := merge_masks(*excluded)) is not None:
        confidence[excluded_mask] = 0
    damage, assets = DamageMap(confidence), session.assets
    review_marks, review_count = create_review_marks(context, damage)
    marks = [Mark(layer="confidence", shape="file", value=assets.add_map(confidence)), *review_marks]
    sentences = ["Found no certain damage."]
    if (mask := damage.confident_mask).any():
        marks.append(Mark(layer="mask", shape="raster", source="detected", value=assets.add_raster(mask)))
        sentences = [f"Found damage on {describe_area(int(np.count_nonzero(mask)), versions.size)}."]
    if review_count > len(review_marks):
        sentences.append(
            f"The largest {len(review_marks)} of {review_count:,} uncertain regions are offered for review."
        )
    previous = [
        mark.id
        for mark in context.marks
        if mark.layer in ("review", "confidence") or (mark.source, mark.shape) == ("detected", "raster")
    ]
    session.publish_entry(context.status, Entry(add=marks, remove=previous), " ".join(sentences))


def create_review_marks(context: JobContext, damage: DamageMap) -> tuple[list[Mark], int]:
    """Return the largest uncertain regions that the user has neither painted nor erased, and the count of all such."""
    corrections = [mark.model_copy(update={"erase": False}) for mark in context.marks if mark.shape != "raster"]
    decided_mask = rasterize_layer(corrections, "mask", context.session.assets)
    (labels, regions), marks, count = damage.label_regions(), [], 0
    for label, region in enumerate(regions, 1):
        if region.is_confident or region.pixel_count < MIN_REGION_PIXEL_COUNT:
            continue
        left, top, right, bottom = region.box
        mask = labels[top:bottom, left:right] == label
        if decided_mask is not None and decided_mask[top:bottom, left:right][mask].mean() > 0.5:
            continue
        if (count := count + 1) <= MAX_REVIEW_COUNT:
            points, value = trace_polygon(mask, (left, top)), f"{region.confidence:.2f}"
            marks.append(
                Mark(layer="review", shape="polygon", source="detected", points=points[:MAX_POINT_COUNT], value=value)
            )
    return marks, count


def suggest_sketch(context: JobContext) -> None:
    """Add each suggested line as a stroke of the sketch, in place of the previous suggestions."""
    versions = context.session.versions
    if (mask := context.rasterize_layer("mask")) is None:
        raise IntonacoError("Paint a mask first.")
    box = CroppedMask.from_mask(mask).box
    box = box.expand_bounds(max(MIN_SUGGESTION_MARGIN, max(box.size) // 2), versions.size)
    pixels, origin, factor = versions.get_pyramid(context.head).read_reduced(box, SUGGESTION_SIZE)
    rgb = np.asarray(versions.original.with_pixels(pixels).create_preview())
    reduced_mask = Pyramid.from_mask(mask).read_reduced(box, SUGGESTION_SIZE)[0][..., 0] > 0
    compute = partial(compute_suggestion, context.models.get("building"), rgb, reduced_mask)
    edges = run_model(compute, context.status.report_progress, partial(estimate_duration, rgb.size, rgb.size))
    lines = [(line * factor + (origin.left, origin.top)).tolist() for line in trace_lines(edges)]
    if not lines:
        raise IntonacoError("No clear lines run into this mask, so there are none to suggest.")
    marks = [Mark(layer="sketch", shape="stroke", source="suggested", points=line, width=2 * factor) for line in lines]
    entry = Entry(add=marks, remove=[mark.id for mark in context.marks if mark.source == "suggested"])
    message = f"Added {len(lines)} yellow line(s) to the sketch. Click one with the Select tool to remove it."
    context.session.publish_entry(context.status, entry, message)
