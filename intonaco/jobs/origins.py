"""The part of a record that says, for each filled region, whether it was transferred from a source or generated."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from ..pipelines.engine.components import MaskComponents
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.image_ops import Box, find_mask_box

if TYPE_CHECKING:
    from ..pipelines.evidence.transfer import Transfer

MAX_LISTED_REGION_COUNT = 200
REPEAT_SOURCE = "this image"
Bounds = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels. The last two are exclusive.


class RegionOrigin(BaseModel):
    box: Bounds
    pixel_count: int
    origin: Literal["transferred", "generated"]
    source: str | None = None  # A reference's file name, or "this image". If generated, the drawing that guided it.
    source_boxes: list[Bounds] = []  # Of a repeat: the copies, of which the first was preferred.
    similarity: float | None = None  # Of the source and the image around the region: 1 is identical, 0 is unrelated.

    def describe_origin(self) -> str:
        if self.origin == "generated":
            return f"generated along the lines of {self.source}" if self.source else "generated"
        centers = [f"{(left + right) // 2},{(top + bottom) // 2}" for left, top, right, bottom in self.source_boxes]
        return f"transferred from {self.source}" + (f" at {' and '.join(centers)}" if centers else "")


class FillOrigins(BaseModel):
    regions: list[RegionOrigin] = []  # The largest ones, in decreasing order.
    omitted_count: int = 0
    transferred_shares: dict[str, float] = {}  # Of the filled pixels, by source.
    transferred_mask: str | None = None  # A one-bit PNG in base64.


def to_bounds(box: Box) -> Bounds:
    return box.left, box.top, box.right, box.bottom


def iterate_components(mask: BinaryMask) -> Iterator[tuple[Box, BinaryMask] | None]:
    """Yield the box and the pixels of the largest components, and None for each of the others."""
    components = MaskComponents(mask)
    for index in np.argsort(-components.sum_cells(components.coverage), kind="stable")[:MAX_LISTED_REGION_COUNT]:
        box, pixels = components.extract_component(index)
        bounds = find_mask_box(pixels)
        yield bounds.shift_bounds(box.top, box.left), pixels[bounds.slices]
    yield from [None] * (len(components) - MAX_LISTED_REGION_COUNT)


def describe_origins(
    generated_mask: BinaryMask, transfers: Sequence["Transfer"], drawn_strokes: Mapping[str, BinaryMask]
) -> FillOrigins:
    """`transferred_mask` is left for the caller to encode."""
    parts: list[tuple[BinaryMask, tuple[int, ...], dict[str, Any]]] = [
        (generated_mask, (0, 0), {"origin": "generated"})
    ]
    for transfer in transfers:
        fields = {"origin": "transferred", "source": transfer.reference_name or REPEAT_SOURCE}
        details = {
            "source_boxes": list(map(to_bounds, transfer.source_boxes)),
            "similarity": round(transfer.similarity, 3),
        }
        parts.append((transfer.mask, transfer.box[:2], fields | details))
    regions, region_count = [], 0
    counts: dict[str | None, int] = {}
    for mask, offset, fields in parts:
        counts[fields.get("source")] = counts.get(fields.get("source"), 0) + int(np.count_nonzero(mask))
        for component in iterate_components(mask):
            region_count += 1
            if component:
                box, pixels = component[0].shift_bounds(*offset), component[1]
                drawing = next((name for name, x in drawn_strokes.items() if x[box.slices][pixels].any()), None)
                region = {"box": to_bounds(box), "pixel_count": np.count_nonzero(pixels), "source": drawing}
                regions.append(RegionOrigin.model_validate(region | fields))
    regions = sorted(regions, key=lambda region: -region.pixel_count)[:MAX_LISTED_REGION_COUNT]
    shares = {source: float(f"{count / sum(counts.values()):.6g}") for source, count in counts.items() if source}
    return FillOrigins(regions=regions, omitted_count=region_count - len(regions), transferred_shares=shares)
