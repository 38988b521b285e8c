"""Renders the tiles and thumbnails of each view as 8-bit sRGB."""

import io

import cv2
import numpy as np
from PIL import Image

from ..io.images import ColorManagedImage
from ..pipelines.image_ops import Box
from ..reports.visualization import apply_hatching, visualize_residual
from .pyramid import Pyramid, TileKey
from .session import EditorSession

MAP_VIEWS = ("uncertainty", "disagreement")
THUMBNAIL_SIZE = 192


def encode_picture(image: Image.Image, file_format: str) -> bytes:
    if file_format == "png":  # OpenCV's default compression is three times faster than Pillow's fastest.
        return bytes(cv2.imencode(".png", np.asarray(image)[..., [2, 1, 0, 3][: len(image.mode)]])[1])
    image.save(buffer := io.BytesIO(), file_format, quality=90, subsampling=0)
    return buffer.getvalue()


def get_generated_pyramid(session: EditorSession, number: int) -> Pyramid:
    cached = session.cache.get("generated")
    if cached is None or cached[0] != number:
        mask = session.versions.get_generated_mask(number)
        mask = np.zeros(session.versions.size, bool) if mask is None else mask
        cached = session.cache["generated"] = number, Pyramid.from_mask(mask)
    pyramid: Pyramid = cached[1]
    return pyramid


def render_tile(session: EditorSession, number: int, view: str, level: int, key: TileKey) -> Image.Image:
    versions = session.versions

    def read_tile(number: int, role: str = "result") -> ColorManagedImage:
        return versions.original.with_pixels(versions.get_pyramid(number, role).get_tile(level, key))

    if view == "result":
        return read_tile(number).create_preview()
    session.wait_for_step(number)
    if view == "structure":
        return read_tile(number, view).create_preview()
    if view == "difference":
        return visualize_residual(read_tile(versions.get_step(number).parent), read_tile(number)).create_preview()
    rgb = np.asarray(read_tile(number).create_preview())
    generated_mask = get_generated_pyramid(session, number).get_tile(level, key)[..., 0] > 0
    if view == "hatched":
        return apply_hatching(ColorManagedImage(rgb), generated_mask).create_preview()
    if view not in MAP_VIEWS:
        raise KeyError(view)
    heat = cv2.applyColorMap(versions.get_map_pyramid(number, view).get_tile(level, key), cv2.COLORMAP_PLASMA)
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None] // 2 + 16
    return Image.fromarray(np.where(generated_mask[..., None], heat[..., ::-1], gray))


def render_raster_tile(session: EditorSession, name: str, level: int, key: TileKey) -> Image.Image:
    """Return an image that is opaque on the mask. The browser gives it the layer's color."""
    alpha = (session.assets.get_raster(name)[1].get_tile(level, key) > 0) * np.uint8(255)
    return Image.fromarray(np.dstack([alpha] * 4))


def render_thumbnail(session: EditorSession, number: int, role: str, box: Box) -> Image.Image:
    """Return the square around `box`, or the part of it that is inside the image."""
    side = max(32, round(1.3 * max(box.size)))
    top, left = (box.top + box.bottom - side) // 2, (box.left + box.right - side) // 2
    square = Box(top, left, top + side, left + side).expand_bounds(0, session.versions.size)
    if min(square.size) < 1:
        raise KeyError(box)
    pixels = session.versions.get_pyramid(number, role).read_reduced(square, 2 * THUMBNAIL_SIZE)[0]
    return session.versions.original.with_pixels(pixels).create_preview(THUMBNAIL_SIZE)
