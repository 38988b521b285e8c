"""JPEG, with the metadata segments at any position in the file."""

import hashlib
import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO
from xml.parsers.expat import ExpatError

import imagecodecs
import numpy as np
import pyvips
from PIL import Image

from ..exif import EXIF_HEADER, Exif
from ..managed_image import ColorManagedImage, Raster, check_pixel_count
from ..metadata import Block, Metadata, Resolution
from ..photoshop import PHOTOSHOP_HEADER, parse_resources
from ..xmp import XmpPacket

DHT, EOI, SOS, APP0, APP1, APP2, APP11, APP13, APP14, COM = 0xC4, 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE
FRAME_MARKERS, PROGRESSIVE = set(range(0xC0, 0xD0)) - {DHT, 0xC8, 0xCC}, 0xC2
XMP_HEADER, EXTENDED_XMP_HEADER = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
ICC_HEADER = b"ICC_PROFILE\0"
MARKER = re.compile(rb"\xff[^\x00\x01\xff\xd0-\xd8]")
HARMLESS_WARNING = re.compile(r"Invalid SOS|JFIF|Adobe|extraneous bytes before marker 0x(e.|db|c[012]|fe)")
MAX_SEGMENT_BYTES, MAX_PART_BYTES = 65533, 65000
ZERO_RUN, TAIL_LENGTH = bytes(128), 64


def iterate_segments(data: bytes) -> Iterator[tuple[int, bytes, slice]]:
    """Yield each marker, its payload, and the range of the entropy-coded data after it. Raise if EOI is missing."""
    match = MARKER.search(data)
    while match and (marker := match[0][1]) != EOI:
        end = match.end() + struct.unpack_from(">H", data, match.end())[0]
        payload, match = data[match.end() + 2 : end], MARKER.search(data, end)
        yield marker, payload, slice(end, match.start() if match else len(data))
    if match is None:
        raise ValueError("The EOI marker is missing")


def count_components(data: bytes) -> int:
    return next(payload[5] for marker, payload, _ in iterate_segments(data) if marker in FRAME_MARKERS)


def check_scans(data: bytes) -> None:
    """Raise if a scan has a run of zeros that no encoder wrote. libjpeg often decodes one without a warning."""
    is_progressive, can_code_zeros = False, True
    for marker, payload, scan in iterate_segments(data):
        is_progressive |= marker == PROGRESSIVE
        while marker == DHT and len(payload) > 17:
            # The first symbol has the all-zero code. Zeros are a flat area only if it is EOB, or a DC difference of 0.
            can_code_zeros &= payload[17] == 0
            payload = payload[17 + sum(payload[1:17]) :]
        if marker != SOS or data.find(ZERO_RUN, scan.start, scan.stop) < 0 or ZERO_RUN not in data[scan].rstrip(b"\0"):
            continue
        if is_progressive:
            is_damaged = payload[-3] > 0  # An AC scan codes a flat area as one EOB run.
        elif can_code_zeros and bytes(8) not in data[scan][-TAIL_LENGTH:]:
            # Zeros in place of real data decode to more blocks, so the end of the scan is never read.
            shortened = data[: scan.stop - TAIL_LENGTH] + data[scan.stop :]
            is_damaged = np.array_equal(imagecodecs.jpeg8_decode(shortened), imagecodecs.jpeg8_decode(data))
        else:
            is_damaged = not can_code_zeros
        if is_damaged:
            raise ValueError("A scan is partly zeroed")


def read_metadata(segments: list[tuple[int, bytes]]) -> Metadata:
    def select_payloads(expected_marker: int, header: bytes) -> list[bytes]:
        selected = [item for item in segments if item[0] == expected_marker and item[1].startswith(header)]
        segments[:] = [item for item in segments if item not in selected]
        return [payload[len(header) :] for _, payload in selected]

    metadata = Metadata(xmp=next(iter(select_payloads(APP1, XMP_HEADER)), None))
    metadata.profile = b"".join(part[2:] for part in sorted(select_payloads(APP2, ICC_HEADER))) or None
    if parts := select_payloads(APP1, EXIF_HEADER[:5]):
        metadata.exif = Exif.from_block(b"".join(part[1:] for part in parts))
    if parts := select_payloads(APP1, EXTENDED_XMP_HEADER):  # Each has a GUID, the total length and its offset.
        try:
            packet = XmpPacket(metadata.xmp)
            packet.merge_packet(XmpPacket(b"".join(part[40:] for part in sorted(parts))))
            packet.remove_property("xmpNote:HasExtendedXMP")
            metadata.xmp = packet.encode_packet()
        except (ValueError, ExpatError):
            metadata.omissions.append("malformed extended XMP")
    metadata.add_resources(parse_resources(b"".join(select_payloads(APP13, PHOTOSHOP_HEADER))))
    for part in select_payloads(APP0, b"JFIF\0"):
        unit, x, y = struct.unpack_from(">2xBHH", part)
        tagged = Resolution.from_tags(metadata.exif.main)
        if x and y and (unit or x != y) and (tagged is None or tagged.x == 72):  # Cameras write 72 for unknown.
            metadata.resolution = Resolution(Fraction(x), Fraction(y), unit + 1)
    for marker, payload in segments:
        label = re.match(rb"[\w -]{0,20}", payload)
        description = f"the JPEG segment APP{marker - APP0} {label[0].decode() if label else ''}".strip()
        if marker == COM:
            metadata.texts.append(("Comment", decode_comment(payload)))
            metadata.blocks.append(Block("jpeg", bytes([marker]), payload))
        elif marker == APP11 or payload.startswith(b"MPF\0"):  # A signature of the old pixels, or more images.
            metadata.omissions.append(description)
        elif APP0 < marker < COM and marker != APP14:
            metadata.blocks.append(Block("jpeg", bytes([marker]), payload, description))
    return metadata


def decode_comment(payload: bytes) -> str:
    """JPEG specifies no encoding. Bytes that are not UTF-8 are kept as escapes."""
    return payload.rstrip(b"\0").decode(errors="backslashreplace")


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    data, segments = file.read(), []
    for marker, payload, gap in iterate_segments(data):
        if marker != SOS and 0 < gap.stop - gap.start < len(ZERO_RUN):  # Some writers pad a header segment.
            data = data[: gap.start] + b"\xff" * (gap.stop - gap.start) + data[gap.stop :]  # The legal fill byte.
        if marker in FRAME_MARKERS:
            precision, height, width, component_count = struct.unpack_from(">BHHB", payload)
            check_pixel_count(name, width, height, max_pixels)
        segments.append((marker, payload))
    check_scans(data)
    metadata = read_metadata(segments)
    if precision > 8:
        metadata.bit_depth = None if precision == 16 else precision
        return Raster(imagecodecs.jpeg8_decode(data), metadata, component_count)
    try:
        pixels = pyvips.Image.jpegload_buffer(data, access="sequential", fail_on="warning", unlimited=True).numpy()
    except pyvips.Error as error:
        if not HARMLESS_WARNING.search(str(error)):
            raise
        pixels = pyvips.Image.jpegload_buffer(data, access="sequential", fail_on="error", unlimited=True).numpy()
    return Raster(pixels.reshape(height, width, -1), metadata, component_count)


def split_payload(data: bytes) -> list[bytes]:
    return [data[start : start + MAX_PART_BYTES] for start in range(0, len(data), MAX_PART_BYTES)]


def list_segments(metadata: Metadata) -> list[tuple[int, bytes]]:
    while len(exif := metadata.exif.encode_block()) + len(EXIF_HEADER) > MAX_SEGMENT_BYTES:
        entries = [(tags, code) for tags in metadata.exif.directories.values() for code in tags]
        tags, code = max(entries, key=lambda entry: entry[0][entry[1]].values.nbytes)
        metadata.omissions.append(f"the EXIF tag {code} of {tags.pop(code).values.nbytes:,} bytes")
    segments = [(APP1, EXIF_HEADER + exif)] if exif else []
    if metadata.xmp and len(metadata.xmp) > MAX_PART_BYTES:
        packet = XmpPacket(metadata.xmp)
        extension = packet.split_packet(MAX_PART_BYTES - 1000).encode_packet(has_wrapper=False)
        guid = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
        packet.set_property("xmpNote:HasExtendedXMP", [guid])
        segments.append((APP1, XMP_HEADER + packet.encode_packet()))
        for index, part in enumerate(split_payload(extension)):
            position = struct.pack(">II", len(extension), index * MAX_PART_BYTES)
            segments.append((APP1, EXTENDED_XMP_HEADER + guid.encode() + position + part))
    elif metadata.xmp:
        segments.append((APP1, XMP_HEADER + metadata.xmp))
    segments += [(APP13, PHOTOSHOP_HEADER + part) for part in split_payload(metadata.encode_resources())]
    if not metadata.blocks:  # Otherwise the comments are among the blocks, in their original form.
        segments += [(COM, part) for _, text in metadata.texts for part in split_payload(text.encode())]
    return segments + [(block.key[0], block.data) for block in metadata.blocks]


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    extra = b"".join(
        struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in list_segments(metadata)
    )
    dpi = [value * 0.0254 for value in metadata.pixels_per_meter or ()]
    is_integer = dpi and all(1 <= round(value) < 2**16 and abs(value - round(value)) < 0.02 for value in dpi)
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[image.color_count]
    Image.frombytes(mode, image.size[::-1], image.pixels.tobytes()).save(
        path,
        "jpeg",
        quality=95,
        subsampling=0,
        icc_profile=metadata.profile,
        extra=extra,
        dpi=tuple(dpi) if is_integer else (0, 0),  # JFIF holds only integers; EXIF has the exact value.
    )
