"""PNG, with its text, color and private chunks."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import PngImagePlugin

from .. import photoshop
from ..exif import Exif
from ..managed_image import ColorManagedImage, Raster, check_pixel_count, create_stack_error
from ..metadata import CENTIMETER, NO_UNIT, Block, Metadata, Resolution

SIGNATURE = b"\x89PNG\r\n\x1a\n"
XMP_KEYWORD, RAW_PROFILE_PREFIX = "XML:com.adobe.xmp", "Raw profile type "
COLOR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
# Chunks that remain valid for edited pixels, although their names mark them as unsafe to copy.
KEPT_UNSAFE_CHUNKS = (b"tIME", b"mDCV", b"cLLI", b"sCAL", b"sPLT", b"sTER", b"pCAL")
MAX_TEXT_BYTES, MAX_ONE_SHOT_BYTES, STRIP_BYTES = 2**26, 2**26, 2**22


def iterate_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    position, view = len(SIGNATURE), memoryview(data)
    while position < len(data):
        length, key = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        if zlib.crc32(view[position + 4 : end]) != struct.unpack_from(">I", data, end)[0]:
            raise ValueError(f"The checksum of the chunk {key!r} is wrong")
        yield key, view[position + 8 : end]
        position = len(data) if key == b"IEND" else end + 4


def inflate(data: bytes) -> bytes:
    decompressor = zlib.decompressobj()
    inflated = decompressor.decompress(data, MAX_TEXT_BYTES)
    if not decompressor.eof:
        raise ValueError("A compressed chunk is truncated or too long")
    return inflated


def read_text_chunk(metadata: Metadata, key: bytes, data: bytes) -> None:
    keyword_bytes, _, value = data.partition(b"\0")
    keyword = keyword_bytes.decode("latin-1")
    if key == b"zTXt":
        value = inflate(value[1:])
    elif key == b"iTXt":
        value = (inflate if value[0] else bytes)(value[2:].split(b"\0", 2)[2])
    kind = keyword.removeprefix(RAW_PROFILE_PREFIX).lower() if keyword.startswith(RAW_PROFILE_PREFIX) else None
    if kind in ("exif", "app1", "iptc", "8bim", "xmp", "icc", "icm"):  # ImageMagick's form: a name, a length, and hex.
        value = bytes.fromhex(re.sub(rb"\A\n?.*\n\s*\d+\s", b"", value).decode())
        if value.startswith((b"8BIM", photoshop.PHOTOSHOP_HEADER)):
            metadata.add_resources(photoshop.parse_resources(value))
        elif kind in ("exif", "app1") and not value.startswith(b"http"):
            metadata.exif = metadata.exif if metadata.exif.main else Exif.from_block(value)
        elif kind in ("xmp", "app1"):
            metadata.xmp = metadata.xmp or value
        else:
            setattr(metadata, "iptc" if kind == "iptc" else "profile", value)
    elif keyword == XMP_KEYWORD:
        metadata.xmp = value
    else:
        metadata.texts.append((keyword, value.decode("utf-8" if key == b"iTXt" else "latin-1", "replace")))
        metadata.blocks.append(Block("png", key, data))


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    width, height, bit_depth, color_type = struct.unpack(">16xIIBB", file.read(26))
    check_pixel_count(name, width, height, max_pixels)
    file.seek(0)
    data, metadata = file.read(), Metadata()
    chunks = [(key, bytes(view)) for key, view in iterate_chunks(data) if key not in (b"IDAT", b"fdAT")]
    is_expanded = color_type == 3 or bit_depth < 8 or b"tRNS" in dict(chunks)
    for key, chunk in chunks:
        if key in (b"tEXt", b"zTXt", b"iTXt", b"iCCP"):
            try:
                if key == b"iCCP":
                    metadata.profile = inflate(chunk.partition(b"\0")[2][1:])
                else:
                    read_text_chunk(metadata, key, chunk)
            except (ValueError, IndexError, zlib.error):
                metadata.omissions.append(f"a malformed {key.decode()} chunk")
        elif key == b"eXIf":
            metadata.exif = Exif.from_block(chunk)
        elif key in (b"IHDR", *COLOR_CHUNKS):
            metadata.color_chunks[key] = chunk
        elif key == b"pHYs":
            x, y, is_metric = struct.unpack(">IIB", chunk)
            divisor, unit = (100, CENTIMETER) if is_metric else (1, NO_UNIT)
            metadata.resolution = Resolution(Fraction(x, divisor), Fraction(y, divisor), unit) if x and y else None
        elif key == b"acTL" and (frame_count := int.from_bytes(chunk[:4])) > 1:
            raise create_stack_error(name, frame_count, "frames")
        elif key in (b"bKGD", b"sBIT"):
            metadata.blocks += [Block("png", key, chunk)] * (not is_expanded)
        elif key[3:].islower() or key in KEPT_UNSAFE_CHUNKS:
            metadata.blocks.append(Block("png", key, chunk, f"the PNG chunk {key.decode()}"))
        elif key not in (b"PLTE", b"tRNS", b"hIST", b"IEND", b"acTL", b"fcTL", b"iDOT"):
            metadata.omissions.append(f"the PNG chunk {key.decode()}")
    if color_type != 3:
        return Raster(imagecodecs.png_decode(data), metadata)
    palette = np.frombuffer(dict(chunks)[b"PLTE"], np.uint8).reshape(-1, 3)
    if opacities := dict(chunks).get(b"tRNS"):
        palette = np.column_stack([palette, np.frombuffer(opacities.ljust(256, b"\xff"), np.uint8)[: len(palette)]])
    stripped = io.BytesIO(SIGNATURE)  # Pillow limits the size of text chunks.
    stripped.seek(0, 2)
    for key, view in iterate_chunks(data):
        if key.isupper():
            PngImagePlugin.putchunk(stripped, key, bytes(view))
    stripped.seek(0)
    return Raster(np.asarray(PngImagePlugin.PngImageFile(stripped)), metadata, palette=palette)


def list_chunks(metadata: Metadata) -> list[tuple[bytes, bytes]]:
    chunks = [(key, chunk) for key, chunk in metadata.color_chunks.items() if key != b"IHDR"]
    if metadata.profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.profile)))
    if resolution := metadata.resolution:
        values = resolution.convert_to_meters()
        x, y = (
            map(round, values) if values else (resolution.x / resolution.y).limit_denominator(9999).as_integer_ratio()
        )
        if (values or x != y) and 0 < min(x, y) <= max(x, y) < 2**31:
            chunks.append((b"pHYs", struct.pack(">IIB", x, y, bool(values))))
    if exif := metadata.exif.encode_block():
        chunks.append((b"eXIf", exif))
    if metadata.xmp:
        chunks.append((b"iTXt", XMP_KEYWORD.encode() + bytes(5) + metadata.xmp))
    if resources := metadata.encode_resources():
        text = f"\niptc\n{len(resources):8}\n{resources.hex(chr(10), -36)}\n"
        chunks.append((b"zTXt", f"{RAW_PROFILE_PREFIX}iptc\0\0".encode() + zlib.compress(text.encode())))
    if not metadata.blocks:  # Otherwise the texts are among the blocks, in their original form.
        chunks += [(b"iTXt", keyword.encode("latin-1") + bytes(5) + text.encode()) for keyword, text in metadata.texts]
    return chunks + [(block.key, block.data) for block in metadata.blocks]


def filter_rows(pixels: NDArray[Any]) -> Iterator[bytes]:
    """Yield strips of scanlines with the filter Up."""
    strip_height, previous = max(1, STRIP_BYTES // pixels[0].nbytes), np.zeros(pixels[0].nbytes, np.uint8)
    for top in range(0, len(pixels), strip_height):
        strip = np.ascontiguousarray(pixels[top : top + strip_height], pixels.dtype.newbyteorder(">"))
        rows = strip.reshape(len(strip), -1).view(np.uint8)
        filtered = np.empty((len(rows), rows.shape[1] + 1), np.uint8)
        filtered[:, 0], filtered[0, 1:], previous = 2, rows[0] - previous, rows[-1]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        yield filtered.tobytes()


def compress_pixels(pixels: NDArray[Any]) -> Iterator[bytes]:
    """ISA-L is three times as fast as zlib, but has no streaming interface here."""
    if pixels.ndim == 2:  # Packed bits are few, and a record embeds them.
        yield zlib.compress(b"".join(filter_rows(pixels)))
    elif pixels.nbytes <= MAX_ONE_SHOT_BYTES:
        yield bytes(imagecodecs.isal_encode(b"".join(filter_rows(pixels)), level=1))
    else:
        compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
        yield from filter(None, map(compressor.compress, filter_rows(pixels)))
        yield compressor.flush()


def encode_png(pixels: NDArray[Any], metadata: Metadata, file: Any) -> None:
    height, width, band_count = pixels.shape
    bit_depth = 1 if pixels.dtype == bool else 8 * pixels.itemsize
    header = struct.pack(">IIBB3x", width, height, bit_depth, (0, 4, 2, 6)[band_count - 1])
    is_same_type = metadata.color_chunks.get(b"IHDR", header)[8:10] == header[8:10]
    file.write(SIGNATURE)
    for key, chunk in [(b"IHDR", header), *list_chunks(metadata)]:
        if is_same_type or key not in (b"bKGD", b"sBIT"):
            PngImagePlugin.putchunk(file, key, chunk)
    for chunk in compress_pixels(np.packbits(pixels[..., 0], 1) if bit_depth == 1 else pixels):
        PngImagePlugin.putchunk(file, b"IDAT", chunk)
    PngImagePlugin.putchunk(file, b"IEND", b"")


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    with path.open("wb") as file:
        encode_png(image.get_straight_pixels(image.pixels), metadata, file)
