"""Reads and writes image files without losing bit depth, bands, color space or metadata."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..pipelines.errors import IntonacoError
from .formats import png
from .georeference import encode_sidecars, get_sidecar_paths, read_sidecars
from .managed_image import ColorManagedImage, Raster
from .managed_image import to_vips as to_vips
from .metadata import UNSPECIFIED, Metadata
from .storage import FORMAT_BY_SUFFIX, FORMAT_NAMES, SIGNATURE_LENGTH, identify_format, write_atomically

MAX_PIXELS = 2_000_000_000
MAX_SIZE_BY_FORMAT = {"webp": 16383, "jpeg": 65500}
MAX_PSD_SIZE, MAX_PSD_BYTES = 30_000, 2**30  # The file holds the pixels twice or more, and may have 2 GB.
for library_name in ("tifffile", "imagecodecs", "psd_tools"):  # Their warnings would be printed between the results.
    logging.getLogger(library_name).addHandler(logging.NullHandler())


def import_format(file_format: str) -> Any:
    return import_module(f".formats.{file_format}", __package__)


@contextmanager
def open_image(source: Path | bytes, name: str) -> Iterator[tuple[BinaryIO, str]]:
    """Yield the file and the format of its content. An error of a decoder becomes an IntonacoError."""
    try:
        file: BinaryIO = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    except OSError as error:
        raise IntonacoError(f"Cannot read {name}: {error.strerror}.") from error
    with file:
        if (file_format := identify_format(file.read(SIGNATURE_LENGTH))) is None:
            raise IntonacoError(f"{name} is not a {FORMAT_NAMES} image.")
        file.seek(0)
        try:
            yield file, file_format
        except (IntonacoError, MemoryError, ImportError):
            raise
        except Exception as error:  # Each library has its own types.
            if re.search("out of memory|allocat", str(error)):
                raise MemoryError from error
            raise IntonacoError(f"{name} is truncated or corrupt, and cannot be read.") from error


def read_raster(source: Path | bytes, name: str, max_pixels: int, layer_name: str | None = None) -> Raster:
    """Return the upright samples. Of a layered file, `layer_name` selects a layer if there is one of that name."""
    with open_image(source, name) as (file, file_format):
        module = import_format(file_format)
        raster: Raster | None = None
        if layer_name and hasattr(module, "read_layer"):
            raster = module.read_layer(file, name, max_pixels, layer_name)
        raster = raster or module.read_file(file, name, max_pixels)
        metadata = raster.metadata
        orientation = metadata.finish_reading()
    if isinstance(source, Path):
        metadata.georeference, nodata = read_sidecars(source, metadata.georeference)
        metadata.nodata = metadata.nodata if nodata is None else nodata
    raster.pixels = apply_orientation(np.atleast_3d(raster.pixels), orientation)
    if raster.nodata_mask is not None:
        raster.nodata_mask = apply_orientation(raster.nodata_mask, orientation)
    if metadata.georeference and orientation > 1:
        metadata.georeference = metadata.georeference.apply_orientation(orientation, *raster.pixels.shape[:2])
    return raster


def read_image(source: Path | bytes, name: str | None = None, max_pixels: int = MAX_PIXELS) -> ColorManagedImage:
    name = name or str(source)
    return convert_raster(read_raster(source, name, max_pixels), name)


def convert_raster(raster: Raster, name: str) -> ColorManagedImage:
    pixels, metadata = raster.pixels, raster.metadata
    if raster.palette is not None:
        colors, bands = raster.palette.take(pixels[..., 0], 0, mode="clip"), pixels[..., 1:]
        pixels = (
            np.dstack([colors * bands.dtype.type(257 if bands.itemsize > 1 else 1), bands]) if bands.size else colors
        )
        metadata = replace(metadata, bit_depth=None, nodata=None)
        if raster.metadata.nodata is not None:
            raster.nodata_mask = raster.pixels[..., 0] == raster.metadata.nodata
    elif pixels.dtype not in (np.uint8, np.uint16):
        raise IntonacoError(f"{name} has {pixels.dtype} samples; save it as 8- or 16-bit unsigned integers.")
    elif metadata.bit_depth and metadata.bit_depth < 8:
        levels = np.linspace(0, 255, 2**metadata.bit_depth).round().astype(np.uint8)
        pixels, metadata = levels[pixels], replace(metadata, bit_depth=None)
    image = ColorManagedImage(pixels, metadata, raster.color_count)
    image.nodata_mask = raster.nodata_mask
    return image


def list_layer_names(path: Path) -> list[str]:
    """Return the normalized names of the layers of a layered file."""
    with open_image(path, str(path)) as (file, file_format):
        module = import_format(file_format)
        return list(module.list_layer_names(file)) if hasattr(module, "list_layer_names") else []


def apply_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return np.require(pixels, requirements=["C", "W"])


def get_lossless_suffix(path: Path) -> str:
    """Return the extension for a result: the input's own, unless that is lossy or does not match the content."""
    with open_image(path, str(path)) as (file, file_format):
        if file_format == "jpeg":
            return ".tif" if import_format("jpeg").count_components(file.read()) == 4 else ".png"
    if FORMAT_BY_SUFFIX.get(path.suffix.lower()) == file_format:
        return ".jp2" if path.suffix.lower() in (".j2k", ".j2c") else path.suffix
    return ".png" if file_format in ("png", "webp", "ora") else ".tif"


def get_mask_suffix(path: Path) -> str:
    """Return the extension for the mask of an image: a GeoTIFF's mask is a GeoTIFF."""
    with open_image(path, str(path)) as (file, file_format):
        return ".tif" if file_format == "tiff" and import_format("tiff").is_geotiff(file) else ".png"


def select_file_format(image: ColorManagedImage, path: Path) -> str:
    """Return the format of `path`, or raise if it cannot store the pixels of `image` completely."""
    suffix = path.suffix.lower()
    file_format = None if suffix in (".j2k", ".j2c") else FORMAT_BY_SUFFIX.get(suffix)
    if file_format is None:
        raise IntonacoError(f"{path.name} must end in .tif, .png, .jp2, .webp, .jpg, .psd, .psb or .ora.")
    has_bands = UNSPECIFIED in image.extra_samples or len(image.extra_samples) > 1
    unsupported = {
        "16-bit pixels": image.pixels.dtype == np.uint16 and file_format in ("jpeg", "webp"),
        "CMYK": image.color_count == 4 and file_format in ("png", "webp", "ora"),
        "extra bands": has_bands and file_format not in ("tiff", "jp2", "psd"),
        "transparency": image.alpha is not None and file_format == "jpeg",
        f"{image.metadata.bit_depth}-bit alpha": (
            image.alpha is not None and image.metadata.bit_depth and file_format not in ("tiff", "jp2")
        ),
        "a gray profile": image.color_count == 1 and image.metadata.effective_profile and file_format == "webp",
        "an image of this size": max(image.size) > MAX_SIZE_BY_FORMAT.get(file_format, MAX_PIXELS),
    }
    for feature, applies in unsupported.items():
        if applies:
            raise IntonacoError(f"A {path.suffix} file cannot hold {feature}; write a .tif.")
    if suffix == ".psd" and (max(image.size) > MAX_PSD_SIZE or image.pixels.nbytes > MAX_PSD_BYTES):
        raise IntonacoError("A .psd file cannot hold an image of this size; write a .psb.")
    return file_format


def encode_image(image: ColorManagedImage, file_format: str, path: Path) -> list[str]:
    """Write the file without its sidecars, and return descriptions of the metadata that it cannot hold."""
    metadata = image.metadata.convert_to_format("png" if file_format == "ora" else file_format)
    if image.nodata_mask is not None and file_format != "tiff":
        metadata.omissions.append("GDAL's mask band")
    if image.is_premultiplied and file_format not in ("tiff", "jp2"):
        metadata.omissions.append("associated alpha (the colors are divided by it)")
    import_format(file_format).write_file(image, metadata, path)
    return metadata.omissions


def create_sidecars(image: ColorManagedImage, file_format: str, path: Path) -> dict[str, tuple[Path, bytes]]:
    """Return the path and the content of each georeferencing file that belongs beside `path`, by kind."""
    contents = encode_sidecars(image.metadata.georeference, image.nodata, image.pixels.shape[2], file_format)
    return {kind: (get_sidecar_paths(path)[kind][0], content) for kind, content in contents.items()}


def write_image(image: ColorManagedImage, path: Path, with_sidecars: bool = True) -> None:
    file_format = select_file_format(image, path)
    with write_atomically(path) as temporary_path:
        encode_image(image, file_format, temporary_path)
    for sidecar_path, content in create_sidecars(image, file_format, path).values() if with_sidecars else ():
        with write_atomically(sidecar_path) as temporary_path:
            temporary_path.write_bytes(content)


def encode_mask_png(mask: NDArray[np.bool_]) -> bytes:
    """Encode as white on black, with one bit for each pixel."""
    file = io.BytesIO()
    png.encode_png(mask[..., None], Metadata(), file)
    return file.getvalue()
