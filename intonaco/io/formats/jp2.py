"""JPEG 2000: JP2 files with their metadata boxes, and bare codestreams. Results are lossless JP2."""

import math
import struct
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import torch

from ...pipelines.errors import IntonacoError
from ..corruption import check_jpeg2000_stream
from ..exif import Exif
from ..georeference import Georeference, create_geotiff_tags, open_memory_file, select_geotiff_tags
from ..managed_image import ColorManagedImage, Raster, check_pixel_count
from ..metadata import ASSOCIATED_ALPHA, CENTIMETER, UNASSOCIATED_ALPHA, UNSPECIFIED, Block, Metadata, Resolution

CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
XMP_UUID, IPTC_UUID = (
    bytes.fromhex("be7acfcb97a942e89c71999491e3afac"),
    bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38"),
)
EXIF_UUID, ADOBE_EXIF_UUID = b"JpgTiffExif->JP2", bytes.fromhex("0537cdab9d0c4431a72afa561f2a113e")
GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
ENUMERATED_SPACES = {1: 17, 3: 16, 4: 12}  # By the number of colors: gray, sRGB and CMYK.
COLOR_COUNTS = {17: 1, 16: 3, 18: 3, 12: 4, b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}
CHANNEL_TYPES = {UNASSOCIATED_ALPHA: 1, ASSOCIATED_ALPHA: 2, UNSPECIFIED: 65535}
TILE_SIZE = 1024


def iterate_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the content of each box. The header's boxes replace their superboxes."""
    while len(data) >= 8:
        (length, key), start = struct.unpack_from(">I4s", data), 8
        if length == 1:
            length, start = int.from_bytes(data[8:16]), 16
        if not start <= (length := length or len(data)) <= len(data):
            raise ValueError(f"The box {key!r} is truncated")
        yield from iterate_boxes(data[start:length]) if key in (b"jp2h", b"res ") else [(key, data[start:length])]
        data = data[length:]


def read_box(metadata: Metadata, key: bytes, content: bytes) -> None:
    uuid, payload = (content[:16], content[16:]) if key == b"uuid" else (None, b"")
    if key == b"colr" and content[0] in (2, 3):
        metadata.profile = content[3:]
    elif key == b"resc" or (key == b"resd" and not metadata.resolution):
        y, y_divisor, x, x_divisor, y_exponent, x_exponent = struct.unpack(">4H2b", content)
        if x and y and x_divisor and y_divisor:
            x, y = (
                Fraction(x, x_divisor) * Fraction(10) ** x_exponent,
                Fraction(y, y_divisor) * Fraction(10) ** y_exponent,
            )
            metadata.resolution = Resolution(x / 100, y / 100, CENTIMETER)
    elif uuid == XMP_UUID:
        metadata.xmp = payload
    elif uuid == IPTC_UUID:
        metadata.iptc = payload
    elif uuid in (EXIF_UUID, ADOBE_EXIF_UUID):
        metadata.exif = Exif.from_block(payload)
    elif uuid == GEOTIFF_UUID and (tags := select_geotiff_tags(Exif.from_block(payload).main)):
        metadata.georeference = Georeference(tags)
    elif key in (b"xml ", b"uuid", b"uinf", b"asoc", b"jp2i"):
        description = "" if b"gml.data" in content[:32] else f"the JPEG 2000 box {key.decode().strip()}"
        metadata.blocks.append(Block("jp2", key, content, description))


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    data, metadata = file.read(), Metadata()
    view = memoryview(data)
    boxes = [(b"jp2c", view)] if data.startswith(CODESTREAM_SIGNATURE) else list(iterate_boxes(view))
    contents = dict(reversed(boxes))
    right, bottom, left, top, band_count, precision = struct.unpack_from(">8x4I16xHB", contents[b"jp2c"])
    check_pixel_count(name, right - left, bottom - top, max_pixels)
    if b"\xff\xd9" not in bytes(contents[b"jp2c"][-16:]):
        raise ValueError("The EOC marker is missing")
    check_jpeg2000_stream(bytes(contents[b"jp2c"]), band_count)
    for key, content in boxes:
        if key != b"jp2c":
            read_box(metadata, key, bytes(content))
    if metadata.georeference is None and any(b"gml.data" in block.data[:32] for block in metadata.blocks):
        with open_memory_file(data) as memory_file, memory_file.open() as dataset:
            metadata.georeference = Georeference(
                create_geotiff_tags({"transform": dataset.transform, "crs": dataset.crs})
            )
    space = metadata.profile[16:20] if metadata.profile else int.from_bytes(contents.get(b"colr", b"")[3:7])
    if space == 14:
        raise IntonacoError(f"{name} is not gray, RGB or CMYK (CIELAB).")
    pixels = imagecodecs.jpeg2k_decode(data, planar=False, applyicc=False, numthreads=torch.get_num_threads())
    band_count = 1 if pixels.ndim == 2 else pixels.shape[2]
    color_count = COLOR_COUNTS.get(space, 3)
    color_count = color_count if color_count <= band_count else 1
    if color_count == 1 and band_count >= 3 and metadata.georeference:  # As for GDAL's TIFF files.
        color_count = 3
    types = {index: kind for index, kind, _ in struct.iter_unpack(">3H", contents.get(b"cdef", b"")[2:])}
    kinds = {channel_type: kind for kind, channel_type in CHANNEL_TYPES.items()}
    metadata.extra_samples = tuple(
        kinds.get(types.get(index, 0), UNSPECIFIED) for index in range(color_count, band_count)
    )
    metadata.bit_depth = None if precision + 1 in (8, 16) or b"pclr" in contents else precision + 1
    return Raster(pixels, metadata, color_count)


def encode_box(key: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", len(content) + 8, key) + content


def encode_header(image: ColorManagedImage, metadata: Metadata, bit_depth: int) -> bytes:
    band_count = image.pixels.shape[2]
    boxes = {b"ihdr": struct.pack(">IIH4B", *image.size, band_count, bit_depth - 1, 7, 0, 0)}
    enumerated = struct.pack(">B2xI", 1, ENUMERATED_SPACES[image.color_count])
    boxes[b"colr"] = b"\2\0\0" + metadata.profile if metadata.profile else enumerated
    if image.extra_samples:
        channels = [(index, 0, index + 1) for index in range(image.color_count)]
        for index, kind in enumerate(image.extra_samples, image.color_count):
            channels.append((index, CHANNEL_TYPES[kind], 65535 if kind == UNSPECIFIED else 0))
        boxes[b"cdef"] = band_count.to_bytes(2) + b"".join(struct.pack(">3H", *channel) for channel in channels)
    if metadata.resolution and (values := metadata.resolution.convert_to_meters()):
        exponents = [math.floor(math.log10(value)) + 1 for value in values[::-1]]
        mantissas = [value / Fraction(10) ** exponent for value, exponent in zip(values[::-1], exponents, strict=True)]
        terms = [term for mantissa in mantissas for term in mantissa.limit_denominator(65535).as_integer_ratio()]
        content = struct.pack(">4H2b", *terms, *exponents)
        boxes[b"res "] = encode_box(b"resc", content) + encode_box(b"resd", content)
    return encode_box(b"jp2h", b"".join(encode_box(*box) for box in boxes.items()))


def encode_codestream(image: ColorManagedImage, bit_depth: int) -> bytes:
    """GDAL encodes one tile at a time, which imagecodecs cannot; that takes less memory, and viewers zoom faster."""
    height, width, band_count = image.pixels.shape
    options = {"codec": "J2K", "reversible": True, "quality": 100, "nbits": bit_depth, "1bit_alpha": False}
    options |= {"blockxsize": TILE_SIZE, "blockysize": TILE_SIZE, "ycc": image.color_count == 3}
    with open_memory_file() as file:
        with file.open("JP2OpenJPEG", width, height, band_count, dtype=image.pixels.dtype, **options) as dataset:
            for top in range(0, height, TILE_SIZE):
                strip = image.pixels[top : top + TILE_SIZE]
                dataset.write(strip.transpose(2, 0, 1), window=((top, top + len(strip)), (0, width)))
        return bytes(file.read())


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    bit_depth = metadata.bit_depth or 8 * image.pixels.itemsize
    payloads = {XMP_UUID: metadata.xmp, IPTC_UUID: metadata.iptc, EXIF_UUID: metadata.exif.encode_block()}
    if metadata.georeference:
        from .tiff import encode_tags_as_tiff

        payloads[GEOTIFF_UUID] = encode_tags_as_tiff(metadata.georeference.encode_tags())
    codestream = encode_codestream(image, bit_depth)
    with path.open("wb") as file:
        file.write(encode_box(b"jP  ", b"\r\n\x87\n") + encode_box(b"ftyp", b"jp2 \0\0\0\0jp2 "))
        file.write(encode_header(image, metadata, bit_depth))
        file.writelines(encode_box(b"uuid", uuid + payload) for uuid, payload in payloads.items() if payload)
        file.writelines(encode_box(block.key, block.data) for block in metadata.blocks)
        length = len(codestream) + 8
        file.writelines([struct.pack(">I4s", length if length < 2**32 else 0, b"jp2c"), codestream])
