"""Encodes a survey as CSV, GeoJSON and Labelme annotations."""

import base64
import csv
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from shapely import affinity

from ..io.images import read_image
from ..io.storage import read_json
from ..pipelines.damage_map import DamageMap
from ..reports.rendering import encode_image_base64
from .measure import Survey
from .outlines import to_single_ring, trace_outlines

LABELME_VERSION, CONFIDENCE_KEY = "5.4.0", "intonacoConfidence"  # Labelme keeps a key that it does not know.
MAX_EMBEDDED_PIXELS, MAX_JPEG_SIZE = 50_000_000, 65_500
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def encode_csv(survey: Survey) -> bytes:
    """A spreadsheet needs the byte order mark to read UTF-8, and an apostrophe to read a label such as =1 as text."""
    (header, rows), text = survey.get_table(), io.StringIO()
    rows = [[f"'{x}" if isinstance(x, str) and x.startswith(FORMULA_PREFIXES) else x for x in row] for row in rows]
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode("utf-8-sig", "replace")


def encode_geojson(survey: Survey) -> bytes:
    """Coordinates are in the image's own system. Without one they are (x, -y), where a GIS places a plain image."""
    geo, document = survey.image.metadata.georeference, {"type": "FeatureCollection", "name": survey.name}
    transform, members = survey.transform, {}
    if geo and transform and (crs := geo.crs):
        authority = crs.to_authority(confidence_threshold=100)
        name = "urn:ogc:def:crs:{}::{}".format(*authority) if authority else crs.to_wkt()
        members["crs"] = {"type": "name", "properties": {"name": name}}
    matrix = transform.to_shapely() if transform else (1, 0, 0, -1, 0, 0)
    outlines = (affinity.affine_transform(survey.outlines[region.number], matrix) for region in survey.regions)
    features = [
        {
            "type": "Feature",
            "properties": survey.get_properties(region),
            "geometry": shapely.orient_polygons(outline).__geo_interface__,
        }
        for region, outline in zip(survey.regions, outlines, strict=True)
    ]
    return json.dumps(document | members | {"features": features}).encode()


def create_labelme_geometry(survey: Survey, number: int, polygon: shapely.Polygon) -> dict[str, Any]:
    """Readers disagree on the pixels of a hairline polygon, so that becomes a bitmap."""
    points = to_single_ring(polygon)
    if len(points) > 2 and (outline := shapely.Polygon(points)).area >= outline.length:
        return {"shape_type": "polygon", "points": points.tolist(), "mask": None}
    left, top, right, bottom = map(int, polygon.bounds)
    mask = Image.fromarray((survey.labels[top:bottom, left:right] == number).view(np.uint8))
    corners = [[left, top], [right - 1, bottom - 1]]
    return {"shape_type": "mask", "points": corners, "mask": encode_image_base64(mask, "PNG")}


def encode_labelme(survey: Survey) -> bytes:
    """The image is embedded as 8-bit sRGB, upright, so that Labelme shows a scan of any format."""
    (height, width), outlines = survey.image.size, trace_outlines(survey.labels, connectivity=8)
    shapes = [
        {
            "label": region.type,
            "group_id": region.number,
            "description": region.source + ("" if region.confidence is None else f", confidence {region.confidence}"),
            "flags": {},
            **create_labelme_geometry(survey, region.number, polygon),
        }
        for region in survey.regions
        for polygon in outlines[region.number].geoms
    ]
    is_embedded = height * width <= MAX_EMBEDDED_PIXELS and max(height, width) <= MAX_JPEG_SIZE
    document: dict[str, Any] = {"version": LABELME_VERSION, "flags": {}, "shapes": shapes}
    document["imagePath"] = Path(survey.name).name
    document["imageData"] = encode_image_base64(survey.image.create_preview()) if is_embedded else None
    if survey.detected:
        document[CONFIDENCE_KEY] = encode_image_base64(Image.fromarray(survey.detected.confidence), "PNG")
    return json.dumps(document | {"imageHeight": height, "imageWidth": width}).encode()


def read_embedded_detection(path: Path, size: tuple[int, int]) -> DamageMap | None:
    """Return the detection that `encode_labelme` stored in the JSON file `path`, if any."""
    document = read_json(path)
    if not (isinstance(document, dict) and isinstance(encoded := document.get(CONFIDENCE_KEY), str)):
        return None
    pixels = read_image(base64.b64decode(encoded), f"`{CONFIDENCE_KEY}` in {path}", size[0] * size[1]).pixels
    return DamageMap(pixels[..., 0]) if pixels.shape[:2] == size else None
