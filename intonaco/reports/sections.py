"""The content of a report, and the sections that a survey gives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from ..io.images import ColorManagedImage
from ..pipelines.image_ops import Box
from ..surveys.measure import Survey
from ..surveys.regions import Region
from ..surveys.svg import MAX_NUMBERED_COUNT, render_map
from .rendering import render_template, to_data_uri
from .visualization import tint_masked

PREVIEW_SIZE, STEP_PREVIEW_SIZE, DETAIL_SIZE = 1100, 600, 400
MAX_DETAIL_COUNT, MIN_DETAIL_PIXEL_COUNT, MIN_DETAIL_BOX_SIZE = 12, 300, 64
ATTRIBUTION_LABELS = {"site": "Site", "object_id": "Object", "operator": "Operator"}
Figure = tuple[str, str]  # A caption and a data URI.


@dataclass
class Table:
    caption: str
    header: list[str]
    rows: list[list[Any]]
    omitted_count: int = 0


@dataclass
class Block:
    title: str = ""
    texts: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)


@dataclass
class Section:
    """All that a report says about one image."""

    title: str
    attribution: dict[str, str] = field(default_factory=dict)
    overview: Block = field(default_factory=Block)
    map: Block | None = None
    map_svg: str = ""
    details: list[Block] = field(default_factory=list)
    steps: list[Block] = field(default_factory=list)
    is_restoration: bool = False
    error: str = ""


def render_report(sections: Sequence[Section]) -> str:
    if any(section.is_restoration for section in sections):
        title, preface = "Restoration report", "Filled regions are conjecture, unless a step names their source."
    else:
        title, preface = "Condition report", "Detected regions are a model's estimate; check them on the object."
    return str(render_template("report.html", title=title, preface=f"{preface} Images are reduced.", sections=sections))


def create_figure(caption: str, image: ColorManagedImage, size: int = PREVIEW_SIZE, box: Box | None = None) -> Figure:
    return caption, to_data_uri(image.create_preview(size, box))


def label_attribution(attribution: dict[str, str], date: str) -> dict[str, str]:
    return {label: attribution.get(key) or "not recorded" for key, label in ATTRIBUTION_LABELS.items()} | {"Date": date}


def select_details(survey: Survey) -> list[tuple[Region, Box]]:
    """Return the larger regions, each with a box around it that is as square as the image allows."""
    details, (height, width) = [], survey.image.size
    for region in survey.regions[:MAX_DETAIL_COUNT]:
        left, top, right, bottom = region.box
        size = max(MIN_DETAIL_BOX_SIZE, round(1.4 * max(right - left, bottom - top)))
        top, left = (
            max(0, min((top + bottom - size) // 2, height - size)),
            max(0, min((left + right - size) // 2, width - size)),
        )
        if region.pixel_count >= MIN_DETAIL_PIXEL_COUNT:
            details.append((region, Box(top, left, min(height, top + size), min(width, left + size))))
    return details


def create_detail(survey: Survey, region: Region, box: Box, caption: str) -> Block:
    preview = survey.image.create_preview(DETAIL_SIZE, box)
    marked = Image.fromarray(tint_masked(np.asarray(preview), survey.labels[box.slices] == region.number))
    parts = [region.type, survey.scale.format_area(region.area), region.source, region.change]
    title = f"Region {region.number}: {', '.join(filter(None, parts))}"
    return Block(title, figures=[(caption, to_data_uri(preview)), ("Region", to_data_uri(marked))])


def create_map_block(title: str, survey: Survey) -> Block:
    scale, areas = survey.scale, defaultdict(list)
    for region in survey.regions:
        areas[region.type].append(region.area)
    totals = [[name, len(values), scale.format_area(sum(values))] for name, values in sorted(areas.items())]
    header = ["No.", "Type", "Area", f"Length, width ({scale.unit})", "Centroid (px)", "Confidence", "Source"]
    header += ["Change", "New area"] * bool(survey.comparison)
    rows = [
        [
            *(region.number, region.type, scale.format_area(region.area)),
            region.length and f"{region.length:,.1f}, {region.width:.3g}",
            "{:.0f}, {:.0f}".format(*region.centroid),
            None if region.confidence is None else f"{region.confidence:.2f}",
            *(region.source, region.change, scale.format_area(region.new_area) if region.new_area else None),
        ][: len(header)]
        for region in survey.regions[:MAX_NUMBERED_COUNT]
    ]
    tables = [
        Table("Totals", ["Type", "Regions", "Area"], totals),
        Table("Regions", header, rows, len(survey.regions) - len(rows)),
    ]
    return Block(title, tables=tables if rows else [])


def create_survey_section(survey: Survey, attribution: dict[str, str], date: str) -> Section:
    section = Section(survey.name, label_attribution(attribution, date), Block(texts=survey.remarks))
    section.map, section.map_svg = create_map_block("Condition map", survey), render_map(survey)
    section.map.facts = survey.provenance
    for region, box in select_details(survey):
        section.details.append(detail := create_detail(survey, region, box, "Image"))
        if survey.comparison and (earlier := survey.comparison.create_earlier_preview(box, DETAIL_SIZE)):
            detail.figures.insert(0, ("Earlier image", to_data_uri(earlier)))
    return section
