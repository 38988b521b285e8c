"""Annotated shapes, and their rasterization. A pixel belongs to a shape that holds its center."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import rasterio.features
import shapely

from ..pipelines.engine.image_buffer import BinaryMask

LINE_WIDTH = 3
Size = tuple[int, int]


class Runs(NamedTuple):
    """A run-length encoded rectangle, whose first run is background."""

    counts: list[int]
    top: int
    left: int
    size: Size
    order: Any

    def decode_mask(self) -> BinaryMask:
        if min(self.counts) < 0 or sum(self.counts) > self.size[0] * self.size[1]:
            raise ValueError("the run lengths do not fit the size of their mask")
        counts = [*self.counts, self.size[0] * self.size[1] - sum(self.counts)]
        values = np.append(np.arange(len(self.counts)) % 2 == 1, False)
        return values.repeat(counts).reshape(self.size, order=self.order)


class Bitmap(NamedTuple):
    mask: BinaryMask
    top: int
    left: int


Shapes = Iterator[tuple[str, Any]]  # A label, and a shapely geometry in pixels, a Runs, a Bitmap or None.


def create_shape(kind: str, points: Any, line_width: float = LINE_WIDTH) -> Any:
    points = np.asarray(points, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    if kind == "rectangle" and len(points) == 2:
        return shapely.box(*points.min(0), *points.max(0))
    if kind == "circle":
        return shapely.Point(points[0]).buffer(float(np.linalg.norm(points[1] - points[0])), quad_segs=64)
    if kind in ("polygon", "rectangle", "oriented_rectangle", "rotation") and len(points) > 2:
        return shapely.Polygon(points)
    if kind in ("point", "points") or len(points) < 2:
        return shapely.MultiPoint(points).buffer(line_width / 2)
    if kind in ("line", "linestrip", "polyline", "polygon"):
        return shapely.LineString(points).buffer(line_width / 2)
    raise ValueError(f"the shape type {kind!r} is not supported")


def rasterize_shape(shape: Any, size: Size) -> Bitmap:
    if isinstance(shape, Runs | Bitmap):
        return shape if isinstance(shape, Bitmap) else Bitmap(shape.decode_mask(), shape.top, shape.left)
    left, top, right, bottom = np.add(np.floor(shape.bounds), (0, 0, 1, 1)).clip(0, size[::-1] * 2).astype(int).tolist()
    if left == right or top == bottom:
        return Bitmap(np.zeros((0, 0), bool), 0, 0)
    is_thin = shape.area < shape.length  # It may pass between the centers of the pixels.
    mask = rasterio.features.geometry_mask(
        [shape], (bottom - top, right - left), rasterio.Affine.translation(left, top), all_touched=is_thin, invert=True
    )
    return Bitmap(mask, top, left)
