"""OpenRaster, which Krita, GIMP and MyPaint open. It has no layer masks, so a layer's mask is its alpha."""

import zipfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from ...pipelines.engine.image_buffer import quantize_pixels
from ...pipelines.errors import IntonacoError
from ..layers import INPUT_LAYER_NAMES, iterate_layers, normalize_layer_name
from ..managed_image import ColorManagedImage, Raster, check_pixel_count
from ..metadata import INCH, Metadata, Resolution
from . import png

MERGED_NAME, THUMBNAIL_SIZE = "mergedimage.png", 256
SOURCE_OVER, SOURCE_ATOP = "svg:src-over", "svg:src-atop"


def read_stack(archive: zipfile.ZipFile) -> ElementTree.Element:
    with archive.open("stack.xml") as file:
        return ElementTree.fromstring(file.read(2**24))


def get_name(element: ElementTree.Element) -> str:
    return normalize_layer_name(element.get("name", ""))


def list_layer_names(file: BinaryIO) -> list[str]:
    return [get_name(element) for element in read_stack(zipfile.ZipFile(file)).iterfind("stack//*")]


def iterate_visible(stack: ElementTree.Element, excluded_names: tuple[str, ...] = ()) -> Iterator[ElementTree.Element]:
    """Yield the layers and the groups, from the bottom."""
    for element in reversed(stack):
        if element.get("visibility") != "hidden" and get_name(element) not in excluded_names:
            yield element
            yield from iterate_visible(element, excluded_names)


def read_member(archive: zipfile.ZipFile, member_name: str, name: str, max_pixels: int) -> Raster:
    with archive.open(member_name) as file:
        raster = png.read_file(file, name, max_pixels)  # type: ignore[arg-type]
    pixels = np.atleast_3d(raster.pixels if raster.palette is None else raster.palette[raster.pixels])
    return Raster(pixels, raster.metadata)


def composite_layers(
    archive: zipfile.ZipFile, elements: list[ElementTree.Element], size: tuple[int, int], name: str, max_pixels: int
) -> Raster:
    """Blend with the operators src-over and src-atop. Opaque pixels are copied exactly."""
    layers = [
        (element, read_member(archive, element.attrib["src"], name, max_pixels))
        for element in elements
        if element.tag == "layer"
    ]
    dtype = np.result_type(np.uint8, *(raster.pixels for _, raster in layers))
    color_count, opaque = 3 if any(raster.pixels.shape[2] > 2 for _, raster in layers) else 1, np.iinfo(dtype).max
    canvas = np.zeros((*size, color_count + 1), dtype)
    for element, raster in layers:
        top, left = (int(float(element.get(key, 0))) for key in "yx")
        pixels = raster.pixels[max(0, -top) : max(0, size[0] - top), max(0, -left) : max(0, size[1] - left)]
        pixels = pixels if pixels.dtype == dtype else pixels.astype(dtype) * 257
        window, source = (
            canvas[max(0, top) :, max(0, left) :][: len(pixels), : pixels.shape[1]],
            add_alpha(pixels, color_count),
        )
        if (opacity := float(element.get("opacity", 1))) < 1:
            source[..., -1] = np.rint(source[..., -1] * opacity)
        if is_clipped := element.get("composite-op") == SOURCE_ATOP:
            base_alpha, window[..., -1] = window[..., -1].copy(), opaque
        is_copied = (source[..., -1] == opaque) | (window[..., -1] == 0)
        is_blended = ~is_copied & (source[..., -1] > 0)
        above, below = source[is_blended] / opaque, window[is_blended] / opaque
        weight = below[:, -1:] * (1 - above[:, -1:])
        alpha = above[:, -1:] + weight
        window[is_blended] = quantize_pixels(
            np.hstack([(above * above[:, -1:] + below * weight)[:, :-1] / alpha, alpha]), dtype
        )
        np.copyto(window, source, where=is_copied[..., None])
        if is_clipped:
            window[..., -1] = base_alpha
    return Raster(canvas, layers[0][1].metadata if layers else Metadata())


def add_alpha(pixels: NDArray[Any], color_count: int) -> NDArray[Any]:
    has_alpha = pixels.shape[2] % 2 == 0
    output = np.full((*pixels.shape[:2], color_count + 1), np.iinfo(pixels.dtype).max, pixels.dtype)
    output[..., :-1] = pixels[..., : pixels.shape[2] - has_alpha]
    if has_alpha:
        output[..., -1] = pixels[..., -1]
    return output


def read_size(root: ElementTree.Element, name: str, max_pixels: int) -> tuple[int, int]:
    height, width = int(root.attrib["h"]), int(root.attrib["w"])
    check_pixel_count(name, width, height, max_pixels)
    return height, width


def read_layer(file: BinaryIO, name: str, max_pixels: int, layer_name: str) -> Raster | None:
    root = read_stack(archive := zipfile.ZipFile(file))
    elements = [element for element in root.iterfind("stack//*") if get_name(element) == layer_name]
    if len(elements) > 1:
        raise IntonacoError(f"{name} has {len(elements)} layers named {layer_name}; merge or rename them.")
    if not elements:
        return None
    elements[0].set("opacity", "1")
    return composite_layers(
        archive, [*elements, *iterate_visible(elements[0])], read_size(root, name, max_pixels), name, max_pixels
    )


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    """Return the composite of the visible layers, except those that are inputs."""
    root = read_stack(archive := zipfile.ZipFile(file))
    size, elements = read_size(root, name, max_pixels), list(iterate_visible(root, INPUT_LAYER_NAMES))
    has_visible_inputs = len(elements) < len(list(iterate_visible(root)))
    if MERGED_NAME in archive.namelist() and not has_visible_inputs:
        raster = read_member(archive, MERGED_NAME, name, max_pixels)
    else:
        for element in elements:
            is_translucent_group = element.tag == "stack" and float(element.get("opacity", 1)) < 1
            if is_translucent_group or element.get("composite-op", SOURCE_OVER) not in (SOURCE_OVER, SOURCE_ATOP):
                raise IntonacoError(f"{name} has a blend mode or a translucent group; hide its mask and sketch layers.")
        raster = composite_layers(archive, elements, size, name, max_pixels)
    if raster.pixels.shape[2] % 2 == 0 and raster.pixels[..., -1].min() == np.iinfo(raster.pixels.dtype).max:
        raster.pixels = raster.pixels[..., :-1]
    if raster.metadata.resolution is None and (dpi := Fraction(root.get("xres", 0))):
        raster.metadata.resolution = Resolution(dpi, Fraction(root.get("yres", dpi)), INCH)
    return raster


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    root = ElementTree.Element("image", version="0.0.6", h=str(image.size[0]), w=str(image.size[1]))
    for key, value in zip(("xres", "yres"), metadata.pixels_per_meter or (), strict=False):
        root.set(key, str(max(1, round(value * 0.0254))))
    stack, colors = ElementTree.SubElement(root, "stack"), Metadata(metadata.profile, metadata.color_chunks)
    with zipfile.ZipFile(path, "w") as archive:  # A ZipInfo has a fixed date, so equal images give equal files.

        def write_member(member_name: str, pixels: NDArray[Any], member_metadata: Metadata) -> None:
            with archive.open(zipfile.ZipInfo(member_name), "w", force_zip64=pixels.nbytes > 2**30) as file:
                png.encode_png(pixels, member_metadata, file)

        archive.writestr(zipfile.ZipInfo("mimetype"), "image/openraster")
        for index, (layer, is_clipped) in enumerate(iterate_layers(image)):
            pixels = layer.pixels
            if layer.mask is not None:
                pixels = add_alpha(pixels, image.color_count) * layer.mask[..., None]
            attributes = {"name": layer.name, "src": f"data/{index}.png", "x": str(layer.left), "y": str(layer.top)}
            attributes |= {"composite-op": SOURCE_ATOP} if is_clipped else {}
            stack.insert(
                0, ElementTree.Element("layer", attributes, visibility="visible" if layer.is_visible else "hidden")
            )
            write_member(attributes["src"], pixels, colors)
        archive.writestr(zipfile.ZipInfo("stack.xml"), ElementTree.tostring(root, "utf-8", xml_declaration=True))
        write_member("Thumbnails/thumbnail.png", np.asarray(image.create_preview(THUMBNAIL_SIZE)), Metadata())
        write_member(MERGED_NAME, image.get_straight_pixels(image.pixels), metadata)
