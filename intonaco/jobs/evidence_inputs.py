"""Reads the files that direct a fill: references, with their masks and point pairs, and the style map."""

from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError

from ..io.images import read_image
from ..io.masks import read_mask
from ..io.storage import escape_name
from ..pipelines.errors import IntonacoError
from ..pipelines.masks import merge_masks
from ..validation import describe_validation_error
from .job import Corners, Job

if TYPE_CHECKING:
    from ..pipelines.evidence.references import Reference

PointPairs = list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]


class StyleMapEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    point: tuple[FiniteFloat, FiniteFloat]
    style: str
    scale: float | None = Field(None, ge=0.05, le=20)
    corners: Corners | None = None


def read_json_input(path: Path, schema: Any, expected: str) -> Any:
    try:
        return TypeAdapter(schema).validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        raise IntonacoError(f"{path.name} must be {expected}; {describe_validation_error(error)}") from error
    except OSError as error:
        raise IntonacoError(f"Cannot read {path}: {error.strerror}.") from error


def read_style_map(path: Path) -> list[dict[str, Any]]:
    entries = read_json_input(path, list[StyleMapEntry], 'a JSON list of {"point": [x, y], "style": name}')
    return [entry.model_dump() for entry in entries]


def read_references(job: Job, max_pixels: int) -> list["Reference"]:
    references = []
    for path, mask_path, points_path in zip_longest(job.reference, job.reference_mask, job.reference_points):
        if path is None:
            continue
        from ..pipelines.evidence.references import Reference, convert_transparent_drawing  # These import OpenCV.

        image = read_image(path, f"the reference {path}", max_pixels)
        mask = read_mask(mask_path, "reference mask", image.size, max_pixels) if mask_path else None
        expected = "a JSON list of [x, y, reference x, reference y]"
        pairs = read_json_input(points_path, PointPairs, expected) if points_path else None
        drawing = None if image.alpha is None else convert_transparent_drawing(image.alpha)
        excluded_mask = mask if drawing else merge_masks(mask, image.transparent_mask)
        references.append(Reference(escape_name(path.name), drawing or image, excluded_mask, pairs))
    return references
