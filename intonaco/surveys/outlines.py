"""The outlines of labelled pixels, as polygons."""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import shapes


def trace_outlines(labels: NDArray[Any], connectivity: int = 4) -> dict[int, shapely.MultiPolygon]:
    """Return the exact outline of each nonzero label, with (0, 0) at the top left corner of the first pixel."""
    parts = defaultdict(list)
    # With 8-connectivity, rings may touch themselves, which is invalid in a GIS.
    for geometry, label in shapes(labels, labels > 0, connectivity=connectivity):
        parts[int(label)].append(shapely.geometry.shape(geometry))
    return {label: shapely.MultiPolygon(polygons) for label, polygons in sorted(parts.items())}


def to_svg_path(outline: shapely.MultiPolygon, tolerance: float) -> str:
    rings = shapely.get_rings(shapely.get_parts(outline.simplify(tolerance)))
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in ring.coords[:-1]) + "z" for ring in rings)


def cut_corners(ring: shapely.LinearRing) -> NDArray[np.float64]:
    """Return a ring with fewer vertices, around the same pixel centers."""
    points = shapely.get_coordinates(ring.segmentize(1))
    return shapely.get_coordinates(shapely.LinearRing((points[:-1] + points[1:]) / 2).simplify(0.3))[:-1]


def to_single_ring(polygon: shapely.Polygon) -> NDArray[np.float64]:
    """Join each hole to the nearest vertex by a cut of zero width, for formats that have no holes."""
    points = cut_corners(polygon.exterior)
    for hole in map(cut_corners, polygon.interiors):
        index = int(np.square(points - hole[0]).sum(1).argmin())
        points = np.concatenate([points[: index + 1], hole, hole[:1], points[index:]])
    return points
