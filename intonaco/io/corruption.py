"""Finds the runs of zeros that a failing disk leaves in compressed data that has no checksum.

The decoders often accept one. Each check raises ValueError only for a run that no encoder would have written.
"""

import math
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

LZW, JPEG, PACKBITS, ZSTD, WEBP = 5, 7, 32773, 50000, 50001  # TIFF's Compression.
ZERO_RUN, SHORT_ZERO_RUN, TAIL_LENGTH = bytes(256), bytes(32), 64


def check_tiff_segments(file: BinaryIO, page: Any) -> None:
    file_size = file.seek(0, 2)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("The table of segments is incomplete")
    for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        if offset + length > file_size and not page.is_contiguous:
            raise ValueError("A segment is truncated")
        if not length or page.compression not in (LZW, JPEG, PACKBITS, ZSTD, WEBP):
            continue
        file.seek(offset)
        data = file.read(length)
        if page.compression == JPEG:
            from .formats.jpeg import check_scans

            check_scans(page.jpegtables[:-2] + data[2:] if page.jpegtables else data)
        elif page.compression == WEBP:
            check_webp_stream(data)
        elif ZERO_RUN in data and not (page.compression == ZSTD and is_regular_zstd_stream(data)):
            raise ValueError("A segment is partly zeroed")  # LZW and PackBits code a repeated value once.


def is_regular_zstd_stream(data: bytes) -> bool:
    """Return whether the content is so regular that it compresses to zeros again."""
    content = imagecodecs.zstd_decode(data)
    return any(SHORT_ZERO_RUN in imagecodecs.zstd_encode(content, level) for level in (1, 9, 19))


def find_webp_chunks(data: bytes) -> dict[bytes, slice]:
    chunks, position = {}, 12
    while position + 8 <= min(len(data), int.from_bytes(data[4:8], "little") + 8):
        key, length = struct.unpack_from("<4sI", data, position)
        chunks[key] = slice(position + 8, position + 8 + length)
        position += 8 + length + length % 2
    return chunks


def check_webp_stream(data: bytes) -> None:
    chunks = find_webp_chunks(data)
    chunk = chunks.get(b"VP8 ") or chunks.get(b"VP8L") or slice(0)
    if ZERO_RUN not in (stream := data[chunk]):
        return
    if b"VP8 " in chunks and ZERO_RUN in stream[: 10 + (int.from_bytes(stream[:3], "little") >> 5)]:
        raise ValueError("The prediction modes are partly zeroed")
    pixels, altered = imagecodecs.webp_decode(data), np.frombuffer(data, np.uint8).copy()
    if b"VP8L" in chunks and all(
        ZERO_RUN not in imagecodecs.webp_encode(pixels, lossless=True, method=m) for m in (0, 4)
    ):
        raise ValueError("The content is not regular enough to compress to zeros")
    # Zeros code a flat area. In place of real data they cover more pixels, so the end of the stream is never read.
    altered[chunk][-TAIL_LENGTH:] ^= 0x5A
    with suppress(imagecodecs.WebpError):
        if np.array_equal(imagecodecs.webp_decode(altered.tobytes()), pixels):
            raise ValueError("The image data is partly zeroed")


def check_jpeg2000_stream(codestream: bytes, band_count: int) -> None:
    """The arithmetic coder writes no long run of zeros, but an empty packet is one zero, and raw bits may be any."""
    position = 2
    while codestream[position : position + 2] != b"\xff\x52":  # COD
        position += 2 + struct.unpack_from(">H", codestream, position + 2)[0]
    style, layer_count, level_count, block_style = struct.unpack_from(">4xBxHxB2xB", codestream, position)
    has_precincts, has_packet_markers, has_raw_bits = style & 1, style & 6, block_style & 0x41
    if has_raw_bits or (has_precincts and not has_packet_markers):
        return
    run_length = len(ZERO_RUN) + (0 if has_packet_markers else layer_count * (level_count + 1) * band_count)
    if codestream.find(bytes(run_length), codestream.find(b"\xff\x93"), -run_length - 2) >= 0:  # From SOD.
        raise ValueError("A tile is partly zeroed")
