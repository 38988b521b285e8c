"""Converts between vector marks and full-size arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..pipelines.engine.image_buffer import BinaryMask
from .assets import AssetStore
from .journal import Mark, Point

SUBPIXEL_BITS = 4
OUTLINE_TOLERANCE = 0.6  # In pixels.


def to_fixed_point(points: Any) -> NDArray[np.int32]:
    """OpenCV puts integer coordinates at the centers of pixels."""
    fixed: NDArray[np.int32] = np.rint((np.asarray(points) - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
    return fixed


def draw_vector(canvas: NDArray[np.uint8], mark: Mark, value: tuple[int, ...]) -> None:
    if mark.shape == "polygon":
        cv2.fillPoly(canvas, [to_fixed_point(mark.points)], value, shift=SUBPIXEL_BITS)
        return
    segments = pairwise([mark.points[0], *mark.points])
    if mark.width < 2.5:  # OpenCV widens a thick line by one pixel, and a thin one is connected only without `shift`.
        for offset in [(0, 0)] if mark.width < 1.5 else [(-0.5, -0.5), (-0.5, 0.5), (0.5, -0.5), (0.5, 0.5)]:
            points = np.floor(np.add([mark.points[0], *mark.points], offset)).astype(np.int32)
            cv2.polylines(canvas, [points], False, value, lineType=cv2.LINE_4)
        return
    for segment in segments:
        start, end = to_fixed_point(segment).tolist()
        cv2.line(canvas, start, end, value, round(mark.width) - 1, shift=SUBPIXEL_BITS)


def rasterize_layer(marks: Sequence[Mark], layer: str, assets: AssetStore) -> Any:
    """Return a boolean mask, or RGBA for the layer "colors". Return None if the layer is empty."""
    marks = [mark for mark in marks if mark.layer == layer and (mark.points or mark.shape == "raster")]
    if all(mark.erase for mark in marks):
        return None
    is_color = layer == "colors"
    canvas = np.zeros((*assets.size, 4) if is_color else assets.size, np.uint8)
    for mark in marks:
        if mark.shape != "raster":
            value = (*bytes.fromhex((mark.color or "#000000")[1:]), 255) if is_color else (1,)
            draw_vector(canvas, mark, (0,) * len(value) if mark.erase else value)
        elif not is_color:
            canvas |= assets.get_raster(mark.value)[0]
    array = canvas if is_color else canvas.view(bool)
    return array if array.any() else None


def trace_polygon(mask: BinaryMask, offset: tuple[int, int]) -> list[Point]:
    """Return a polygon through the border pixels of one component, at `offset` (x, y). A seam joins each hole to it."""
    contours, _ = cv2.findContours(np.pad(mask, 1).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygon, *holes = sorted((contour[:, 0] for contour in contours), key=cv2.contourArea, reverse=True)
    for hole in holes:
        index = int(np.square(polygon - hole[0]).sum(1).argmin())
        polygon = np.vstack([polygon[: index + 1], hole, hole[:1], polygon[index:]])
    points: list[Point] = (polygon - 0.5 + offset).tolist()
    return points


def trace_lines(edges: BinaryMask) -> list[NDArray[np.float64]]:
    """Return one polyline of (x, y) for each connected line. It runs out and back along each branch."""
    contours, hierarchy = cv2.findContours(edges.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer = (contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] < 0)
    polygons = (cv2.approxPolyDP(contour, OUTLINE_TOLERANCE, True)[:, 0] + 0.5 for contour in outer)
    return [np.vstack([polygon, polygon[:1]]) for polygon in polygons]
