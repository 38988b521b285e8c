"""The condition map: the image, its numbered regions, a scale bar and a legend."""

import math
from collections import Counter
from itertools import batched, cycle

import numpy as np
import shapely
from markupsafe import Markup

from ..reports.rendering import render_template, to_data_uri
from .measure import Survey
from .outlines import to_svg_path, trace_outlines

BACKGROUND_SIZE, MAX_NUMBERED_COUNT = 1600, 60
COLORS_BY_TYPE = {"crack": "#00b4ff", "flake": "#ff2d55", "lacuna": "#a040ff"}
LABEL_COLORS = ("#00c080", "#ff8000", "#2050ff", "#ff70d0", "#80d000", "#00d0d0", "#905020", "#606060")
CHANGE_COLOR = "#ffe600"


def round_down_length(length: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that is at most `length`."""
    power = 10.0 ** math.floor(math.log10(length))
    return max((step * power for step in (2, 5) if step * power <= length), default=power)


def place_numbers(survey: Survey, font_size: float) -> list[tuple[int, float, float]]:
    """Put each number inside its region, or beside a small one, and away from earlier numbers."""
    numbers: list[tuple[int, float, float]] = []
    offsets = font_size * np.array([(0, 0), (0, -1.1), (0, 1.1), (1.4, 0), (-1.4, 0), (1.4, 1.1), (-1.4, -1.1)])
    for region in survey.regions[:MAX_NUMBERED_COUNT]:
        anchor = np.array(survey.outlines[region.number].representative_point().coords[0])
        positions = anchor + offsets[int(region.pixel_count < 2 * font_size**2) :]
        positions = positions.clip(0.7 * font_size, np.array(survey.image.size[::-1]) - 0.7 * font_size).round(1)
        free = (p for p in positions if all(math.dist(p, other[1:]) > 1.2 * font_size for other in numbers))
        x, y = next(free, positions[0]).tolist()
        numbers.append((region.number, x, y))
    return numbers


def render_map(survey: Survey) -> Markup:
    (height, width), scale = survey.image.size, survey.scale
    page_width, tolerance = max(width, 0.7 * height), max(height, width) / 3000
    font_size, counts = page_width / 54, Counter(region.type for region in survey.regions)
    colors = dict(zip(sorted(counts.keys() - COLORS_BY_TYPE), cycle(LABEL_COLORS))) | COLORS_BY_TYPE
    shapes = [
        (region, colors[region.type], to_svg_path(survey.outlines[region.number], tolerance), region.needs_review)
        for region in survey.regions
    ]
    legend = [(f"{name} ({count})", colors[name], False) for name, count in sorted(counts.items())]
    legend += [("low confidence: review", "#000", True)] * any(region.needs_review for region in survey.regions)
    change_path = ""
    if survey.comparison:
        is_changed = np.array([False, *(region.change in ("new", "grown") for region in survey.regions)])
        changed = (survey.comparison.changed_mask & is_changed[survey.labels]).view(np.uint8)
        change_path = to_svg_path(trace_outlines(changed).get(1, shapely.MultiPolygon()), tolerance)
        legend.append(("new since the earlier image", CHANGE_COLOR, False))
    bar_length = round_down_length(scale.measure_length(page_width / 3, 0))
    return render_template(
        "map.svg",
        name=survey.name,
        width=width,
        height=height,
        page_width=page_width,
        em=round(font_size, 3),
        background=to_data_uri(survey.image.create_preview(BACKGROUND_SIZE)),
        shapes=shapes,
        numbers=place_numbers(survey, font_size),
        change_path=change_path,
        change_color=CHANGE_COLOR,
        legend_rows=list(batched(legend, 3)),
        bar_length=bar_length / scale.measure_length(1, 0),
        bar_label=scale.format_length(bar_length),
    )
