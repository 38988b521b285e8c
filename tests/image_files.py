"""Builds image files with other libraries than the product's writers, and reads results with them."""

import io
import struct
import zlib
from pathlib import Path

import exiv2
import imagecodecs
import numpy as np
import rasterio
from images import make_image
from PIL import Image

TRANSFORM = rasterio.Affine(0.002, 0, 500_000, 0, -0.002, 4_400_000)
UTM = rasterio.CRS.from_epsg(32646)
WIDE_GAMUT = imagecodecs.cms_profile(
    "rgb",
    whitepoint=(0.3457, 0.3585, 1),
    primaries=(0.7347, 0.2653, 1, 0.1596, 0.8404, 1, 0.0366, 0.0001, 1),
    gamma=1.8,
)


def write_with_gdal(name, pixels, driver="GTiff", mask=None, overviews=(), **options):
    options = {"transform": TRANSFORM, "crs": UTM} | options
    height, width, count = np.atleast_3d(pixels).shape
    with rasterio.open(name, "w", driver, width, height, count, dtype=pixels.dtype, **options) as dataset:
        dataset.write(np.atleast_3d(pixels).transpose(2, 0, 1))
        if mask is not None:
            dataset.write_mask(mask)
        if overviews:
            dataset.build_overviews(overviews)
    return Path(name)


def read_with_gdal(path):
    with rasterio.open(path) as dataset:
        return dataset.read().transpose(1, 2, 0)


def read_with_exiv2(path):
    """Return the EXIF, IPTC and XMP values as text, by key."""
    exiv2.LogMsg.setLevel(exiv2.LogMsg.Level.mute)
    image = exiv2.ImageFactory.open(str(path))
    image.readMetadata()
    return {
        item.key(): item.toString() for data in (image.exifData(), image.iptcData(), image.xmpData()) for item in data
    }


def write_with_exiv2(path, values):
    image = exiv2.ImageFactory.open(str(path))
    image.readMetadata()
    for key, value in values.items():
        {"Exif": image.exifData, "Iptc": image.iptcData, "Xmp": image.xmpData}[key.split(".")[0]]()[key] = value
    image.writeMetadata()
    return Path(path)


def encode_chunk(key, data):
    return struct.pack(">I", len(data)) + key + data + struct.pack(">I", zlib.crc32(key + data))


def write_png(name, leading_chunks=(), trailing_chunks=(), pixels=None):
    data = imagecodecs.png_encode(make_image() if pixels is None else pixels)
    leading, trailing = (
        b"".join(encode_chunk(*chunk) for chunk in chunks) for chunks in (leading_chunks, trailing_chunks)
    )
    Path(name).write_bytes(data[:33] + leading + data[33:-12] + trailing + data[-12:])
    return Path(name)


def write_jpeg(name, segments=(), position=2, **options):
    """Insert `segments`, which are markers and payloads, at `position`."""
    Image.fromarray(make_image()).save(file := io.BytesIO(), "JPEG", **options)
    inserted = b"".join(struct.pack(">BBH", 255, marker, len(data) + 2) + data for marker, data in segments)
    Path(name).write_bytes(file.getvalue()[:position] + inserted + file.getvalue()[position:])
    return Path(name)
