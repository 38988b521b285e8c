"""Reads mask, sketch and color-hint files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..pipelines.image_ops import find_mask_box
from ..pipelines.masks import check_size, parse_color_hints, parse_mask, parse_sketch
from .georeference import Georeference
from .images import MAX_PIXELS, convert_raster, read_raster
from .labels import LabelMap, index_raster_labels, is_label_selected
from .managed_image import Raster
from .storage import ANNOTATION_SUFFIXES

LAYER_BY_ROLE = {"sketch": "sketch", "protection mask": "protect", "mask of spots": "spots"}  # Otherwise "mask".


def read_mask(
    path: Path,
    role: str,
    size: tuple[int, int],
    max_pixels: int = MAX_PIXELS,
    invert: bool | None = False,
    *,
    image_path: Path | None = None,
    georeference: Georeference | None = None,
) -> BinaryMask:
    """The `role` "sketch" is parsed as strokes, and any other as a mask.

    If `invert` is None, a mask whose polarity is in doubt raises.
    `image_path` selects the image in a COCO or CVAT file, and `georeference` places a GeoJSON file.
    """
    name = f"The {role} {path.name}"
    if path.suffix.lower() in ANNOTATION_SUFFIXES:
        return read_labels(path, size, image_path=image_path, georeference=georeference, invert=invert).mask
    raster = read_mask_raster(path, role, size, max_pixels, georeference)
    return parse_sketch(get_mask_pixels(raster, name), name) if role == "sketch" else parse_raster(raster, name, invert)


def read_labels(
    path: Path,
    size: tuple[int, int],
    *,
    image_path: Path | None = None,
    georeference: Georeference | None = None,
    selected: Sequence[str] = (),
    max_pixels: int = MAX_PIXELS,
    invert: bool | None = False,
) -> LabelMap:
    """Return the labels of a mask or an annotation file: all of them, or the `selected` ones.

    With `selected` labels or an annotation file, `invert` gives their complement.
    """
    name = f"The mask {path.name}"
    if path.suffix.lower() in ANNOTATION_SUFFIXES:
        from .annotations import read_annotations

        labels = read_annotations(path, size, image_path, georeference, selected)
    else:
        raster = read_mask_raster(path, "mask", size, max_pixels, georeference)
        if not selected:
            return index_raster_labels(raster, parse_raster(raster, name, invert), (), name)
        labels = index_raster_labels(raster, find_selectable_pixels(raster, selected, name), selected, name)
    return LabelMap((~labels.mask).view(np.uint8), ["mask"], labels.missing_names) if invert else labels


def find_selectable_pixels(raster: Raster, selected: Sequence[str], name: str) -> BinaryMask:
    """The background's value is a label too if it is `selected`, so the polarity does not matter."""
    if (is_nodata := find_nodata_background(raster)) is not None:
        return ~is_nodata
    is_nodata, mask = find_nodata(raster), parse_raster(raster, name, False)
    if raster.pixels.shape[2] == 1 and not mask.all():
        background = raster.pixels[..., 0].flat[mask.argmin()]
        if is_label_selected(str(background), selected):
            mask = mask | (raster.pixels[..., 0] == background)
    return mask if is_nodata is None else mask & ~is_nodata


def read_mask_raster(
    path: Path, role: str, size: tuple[int, int], max_pixels: int, georeference: Georeference | None
) -> Raster:
    """Return the raster with whole floats as integers."""
    raster = read_raster(path, f"the {role} {path}", max_pixels, LAYER_BY_ROLE.get(role, "mask"))
    check_size(pixels := raster.pixels, size, f"The {role} {path.name}")
    if (
        georeference
        and (own := raster.metadata.georeference)
        and (offset := georeference.measure_offset(own, size)) > 1
    ):
        raise IntonacoError(f"The {role} {path.name} is georeferenced {offset:,.0f} px away from the image.")
    if pixels.dtype.kind == "f":
        if raster.metadata.nodata is not None and not abs(raster.metadata.nodata) < 2**31:  # NaN, or the lowest float.
            pixels[np.isnan(pixels) | (pixels == raster.metadata.nodata)] = raster.metadata.nodata = -9999
        np.nan_to_num(pixels, copy=False, posinf=0, neginf=0)
        raster.pixels = pixels.astype(np.int32) if np.array_equal(pixels, np.rint(pixels)) else pixels
    return raster


def find_nodata(raster: Raster) -> BinaryMask | None:
    pixels, nodata = raster.pixels[..., 0], raster.metadata.nodata
    if raster.pixels.shape[2] > 1 or not nodata:
        return None
    is_nodata: BinaryMask = pixels == nodata
    # A mask that is white on black may have inherited the no-data value 255 from its image.
    return is_nodata if nodata != 255 or ((pixels != 0) & ~is_nodata).any() else None


def find_nodata_background(raster: Raster) -> BinaryMask | None:
    """Return the no-data pixels if they are the majority, so that the value 0 may be a label."""
    is_nodata = find_nodata(raster)
    return is_nodata if is_nodata is not None and is_nodata.mean() > 0.5 and not raster.pixels.all() else None


def get_mask_pixels(raster: Raster, name: str) -> NDArray[Any]:
    """Return gray or RGB samples, with any alpha."""
    if raster.palette is None and raster.pixels.dtype not in (np.uint8, np.uint16):
        return raster.pixels[..., : raster.color_count]
    image = convert_raster(raster, name)
    return np.asarray(image.create_preview()) if image.color_count == 4 else image.get_straight_pixels(image.pixels)


def has_hidden_indices(raster: Raster) -> bool:
    """Return whether an opaque palette gives another label the color of index 0, as an incomplete one does."""
    if raster.palette is None or raster.palette.shape[1] == 4 or raster.pixels.shape[2] > 1:
        return False
    indices = np.unique(raster.pixels)
    colors = raster.palette.take(indices, 0, mode="clip")
    return bool(indices[0] == 0 and (colors[1:] == colors[0]).all(1).any())


def parse_raster(raster: Raster, name: str, invert: bool | None) -> BinaryMask:
    if invert is None and find_nodata_background(raster) is not None:
        raise IntonacoError(f"{name} is mostly no-data, so its value 0 may be a label: list the labels with --labels.")
    if (is_nodata := find_nodata(raster)) is not None:
        raster.pixels[is_nodata] = 0
    mask = parse_mask(
        raster.pixels if has_hidden_indices(raster) else get_mask_pixels(raster, name), name, bool(invert)
    )
    fraction = np.count_nonzero(mask) / mask.size if invert is None else 0
    if 0.5 < fraction < 1 and np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() > 0.5:
        raise IntonacoError(
            f"{name} marks {fraction:.0%} of the image and most of its border, so its polarity is in doubt: "
            "add --invert-mask to fill the other part, or --no-invert-mask to fill this part."
        )
    return mask


def read_color_hints(path: Path, size: tuple[int, int], max_pixels: int) -> NDArray[np.uint8]:
    """Return 8-bit sRGB with an alpha of 255 on the strokes."""
    name = f"The color image {path.name}"
    image = convert_raster(read_raster(path, f"the color image {path}", max_pixels, "colors"), name)
    check_size(image.pixels, size, name)
    alpha = image.pixels[..., :1] if image.alpha is None else np.dstack([image.alpha, image.alpha])
    strokes, hints = parse_color_hints(alpha, name)[..., 3] > 0, np.zeros((*size, 4), np.uint8)
    if strokes.any():
        colors = image.with_pixels(image.get_colors(image.pixels[strokes])[None]).create_preview()
        hints[strokes] = np.asarray(colors.convert("RGBA"))[0]
    return hints


def grow_mask(mask: BinaryMask, radius: int) -> BinaryMask:
    """Dilate with a disk."""
    if not radius or not mask.any():
        return mask
    import cv2  # A slow import that most jobs do not need.

    slices, grown = find_mask_box(mask).expand_bounds(radius, mask.shape).slices, mask.copy()
    grown[slices] = (
        cv2.distanceTransform((~mask[slices]).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < radius + 0.5
    )
    return grown
