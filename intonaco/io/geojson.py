"""Converts GeoJSON features to shapes in the pixels of an image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import rasterio
import shapely
import shapely.geometry

from ..pipelines.errors import IntonacoError
from .georeference import Georeference
from .labels import format_label, is_label_selected
from .shapes import LINE_WIDTH, Shapes, Size

GEOJSON_LABEL_KEYS = ("label", "class", "classification", "category", "damage", "type", "name")


def list_labels(features: list[Any], selected: Sequence[str]) -> list[Any]:
    """Return the value of the first property that holds a `selected` label, or else of the first usual one."""
    rows = [
        {
            key.casefold(): value.get("name") if isinstance(value, dict) else value
            for key, value in (feature.get("properties") or {}).items()
            if value not in (None, "")
        }
        for feature in features
    ]
    text_keys = [key for row in rows for key, value in row.items() if isinstance(value, str)]
    for key in dict.fromkeys([*GEOJSON_LABEL_KEYS, *text_keys] if selected else ()):
        if any(is_label_selected(format_label(row[key]), selected) for row in rows if key in row):
            return [row.get(key, get_usual_label(row)) for row in rows]
    return list(map(get_usual_label, rows))


def get_usual_label(properties: dict[str, Any]) -> Any:
    return next((properties[key] for key in GEOJSON_LABEL_KEYS if key in properties), None)


def convert_to_pixels(
    geometries: Any, crs_name: str | None, size: Size, georeference: Georeference | None
) -> Iterator[Any]:
    """Yield `geometries` in pixels, for each coordinate system that they may be in, the most likely first."""
    transform, crs = (georeference.transform, georeference.crs) if georeference else (None, None)
    bounds = shapely.total_bounds(geometries)
    extent = (bounds[2:] - bounds[:2]).max()
    if transform is None:
        if 0 < extent < 1:  # These are degrees.
            return
        yield geometries
        yield shapely.transform(geometries, lambda points: points * (1, -1))  # As QGIS places a plain image.
        return
    from rasterio.warp import transform as reproject_points

    def invert_transform(points: Any) -> Any:
        return np.column_stack(~transform @ tuple(points.T))

    is_in_degrees = (np.abs(bounds) <= (180, 90, 180, 90)).all() and (crs_name or extent < 1)
    source = rasterio.CRS.from_user_input(crs_name or "OGC:CRS84")
    if crs and (crs.is_projected or crs.is_geographic) and (is_in_degrees or source.is_projected):
        projected = shapely.transform(geometries, lambda xy: np.column_stack(reproject_points(source, crs, *xy.T)))
        yield shapely.transform(projected, invert_transform)
        if crs_name:
            return
    yield shapely.transform(geometries, invert_transform)
    if not crs_name and not (crs and is_in_degrees):  # QuPath and similar tools write pixel coordinates.
        yield geometries


def iterate_geojson(
    document: Any, size: Size, georeference: Georeference | None, selected: Sequence[str], name: str
) -> Shapes:
    features = document if isinstance(document, list) else document.get("features", [document])
    features = [feature if "geometry" in feature else {"geometry": feature} for feature in features]
    if not (features := [feature for feature in features if feature["geometry"]]):
        return
    geometries = shapely.force_2d([shapely.geometry.shape(feature["geometry"]) for feature in features])
    crs = {} if isinstance(document, list) else (document.get("crs") or {}).get("properties", {})
    crs_name = f"EPSG:{crs['code']}" if "code" in crs else crs.get("name")
    bounds = shapely.box(0, 0, size[1], size[0])
    candidates = convert_to_pixels(geometries, crs_name, size, georeference)
    placed = next(
        (array for array in candidates if shapely.intersects(shapely.envelope(array), bounds.buffer(-0.01)).any()), None
    )
    if placed is None:
        cause = "check its CRS" if georeference else "the image is not georeferenced, so they must be in pixels"
        raise IntonacoError(f"{name} has no feature inside the image; {cause}.")
    for label, geometry in zip(list_labels(features, selected), placed, strict=True):
        for part in shapely.get_parts(shapely.get_parts(geometry)):
            yield label, part if part.geom_type == "Polygon" else part.buffer(LINE_WIDTH / 2)
