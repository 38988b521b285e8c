"""Divides a mask into numbered regions, and measures them."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from ..io.images import ColorManagedImage
from ..io.labels import LabelMap
from ..pipelines.damage_map import EIGHT_CONNECTED, DamageMap
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..pipelines.image_ops import Box
from .comparison import Comparison, compare_images
from .outlines import trace_outlines
from .regions import Region, classify_shape, classify_source, measure_crack_length
from .scale import Scale

MAX_REGION_COUNT = 100_000
UNLABELLED_NAMES = ("mask", "unlabeled")


@dataclass
class Survey:
    name: str
    image: ColorManagedImage
    scale: Scale
    labels: NDArray[np.int32]  # The number of each pixel's region, or 0.
    regions: list[Region]  # Largest first.
    detected: DamageMap | None
    comparison: Comparison | None
    provenance: dict[str, str] = field(default_factory=dict)  # Inputs, model and settings, for the report.
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def transform(self) -> Any:
        """The `affine.Affine` from pixels to map coordinates, or None."""
        return (georeference := self.image.metadata.georeference) and georeference.transform

    @cached_property
    def outlines(self) -> dict[int, shapely.MultiPolygon]:
        return trace_outlines(self.labels)

    @property
    def remarks(self) -> list[str]:
        regions, format_area = self.regions, self.scale.format_area
        fraction = sum(region.pixel_count for region in regions) / self.labels.size
        area = format_area(sum(region.area for region in regions))
        texts = [f"{len(regions)} region(s) cover {area}, or {fraction:.1%} of the image.", self.scale.description]
        if self.comparison:
            counts = Counter(region.change for region in regions)
            texts.append(
                f"Since the earlier image, {counts['new']} region(s) are new and {counts['grown']} have grown, by "
                f"{format_area(sum(region.new_area or 0 for region in regions))} in all. "
                f"It covers {self.comparison.coverage.mean():.0%} of this image."
            )
        return texts + self.warnings

    def get_properties(self, region: Region) -> dict[str, Any]:
        """Return the columns of `region`, with the unit in their names."""
        unit, (x, y) = self.scale.unit, region.centroid
        area_unit = "px" if unit == "px" else f"{unit}2"
        properties = {
            **{name: getattr(region, name) for name in ("number", "type", "source", "confidence")},
            f"area_{area_unit}": region.pixel_count if unit == "px" else round_significant(region.area),
            f"length_{unit}": round_significant(region.length),
            f"width_{unit}": round_significant(region.width),
            "centroid_x_px": round(x, 1),
            "centroid_y_px": round(y, 1),
        }
        if self.transform:
            properties |= dict(zip(("centroid_x_map", "centroid_y_map"), self.transform @ (x, y), strict=True))
        if self.comparison:
            properties |= {"change": region.change, f"new_area_{area_unit}": round_significant(region.new_area)}
        return properties

    def get_table(self) -> tuple[list[str], list[list[Any]]]:
        header = list(self.get_properties(Region(0, "", "drawn", None, 0, 0, None, None, (0, 0), (0, 0, 0, 0))))
        return header, [list(self.get_properties(region).values()) for region in self.regions]


def round_significant(value: float | None) -> float | None:
    return value and float(f"{value:.5g}")


def label_components(indices: NDArray[Any]) -> NDArray[np.int32]:
    """Number the 8-connected components of equal nonzero value, largest first."""
    labels, count = np.zeros(indices.shape, np.int32), 0
    for index, slices in enumerate(ndimage.find_objects(indices), 1):
        if slices:
            components, component_count = ndimage.label(mask := indices[slices] == index, EIGHT_CONNECTED)
            labels[slices][mask], count = components[mask] + count, count + component_count
    if count > MAX_REGION_COUNT:
        raise IntonacoError(f"The mask has {count:,} separate regions, past the limit of {MAX_REGION_COUNT:,}.")
    mask = labels > 0
    ranks = np.argsort(-np.bincount(labels[mask], minlength=count + 1)[1:], stable=True).argsort()
    labels[mask] = ranks[labels[mask] - 1] + 1
    return labels


def measure_region(survey: Survey, number: int, box: Box, label: str) -> Region:
    mask, scale = survey.labels[box.slices] == number, survey.scale
    rows, columns = np.nonzero(mask)
    region = Region(
        number=number,
        type=classify_shape(mask, scale) if label in UNLABELLED_NAMES else label,
        source="drawn",
        confidence=None,
        pixel_count=len(rows),
        area=len(rows) * scale.pixel_area,
        length=None,
        width=None,
        centroid=(box.left + float(columns.mean()) + 0.5, box.top + float(rows.mean()) + 0.5),
        box=(box.left, box.top, box.right, box.bottom),
    )
    if "crack" in region.type.casefold():
        region.length = measure_crack_length(mask, scale)
        region.width = region.area / region.length
    if survey.detected:
        slices = box.expand_bounds(1, survey.labels.shape).slices
        labels, confidence = survey.labels[slices], survey.detected.confidence[slices]
        inside, removed = labels == number, (labels == 0) & (confidence > 0)
        is_whole = not (removed.any() and removed[ndimage.binary_dilation(inside, EIGHT_CONNECTED)].any())
        region.source = classify_source(inside, confidence, is_whole)
        if region.source != "drawn":
            region.confidence = round(float(confidence[inside & (confidence > 0)].mean()) / 255, 2)
    if survey.comparison:
        region.change, new_count = survey.comparison.classify_change(mask, box)
        region.new_area = new_count * scale.pixel_area
    return region


def survey_image(
    image: ColorManagedImage,
    name: str,
    mask: BinaryMask | LabelMap | None = None,
    detected: DamageMap | None = None,
    scale: str | float | None = None,
    earlier: ColorManagedImage | None = None,
) -> Survey:
    """Survey `mask`, or without one `detected` and whatever else differs from `earlier`.

    With both `mask` and `detected`, their difference gives the source of each region.
    """
    is_automatic = mask is None
    if mask is None:
        if detected is None:
            raise IntonacoError("`survey_image` needs `mask` or `detected`.")
        mask = detected.mask
    indices, names = (
        (mask.indices, mask.names) if isinstance(mask, LabelMap) else (mask * np.uint8(1), UNLABELLED_NAMES)
    )
    if indices.shape != image.size:
        raise IntonacoError(f"`mask` must have the shape {image.size} of the image, got {indices.shape}.")
    comparison = None if earlier is None else compare_images(image, earlier, indices > 0)
    if comparison and detected and is_automatic:
        # A change that detection missed is damage of the lowest confidence.
        indices = indices | comparison.changed_mask
        detected = DamageMap(np.maximum(detected.confidence, comparison.changed_mask))
    survey = Survey(name, image, Scale.from_image(image, scale), label_components(indices), [], detected, comparison)
    for number, (rows, columns) in enumerate(ndimage.find_objects(survey.labels), 1):
        index = indices[rows.start, columns][survey.labels[rows.start, columns] == number][0]
        box = Box(rows.start, columns.start, rows.stop, columns.stop)
        survey.regions.append(measure_region(survey, number, box, names[index - 1]))
    return survey
