"""The descriptive tags of a TIFF file or an EXIF block, in their original bytes."""

import io
import struct
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from .ifd import DTYPES, IFD_TYPES, LONG, LONG8, RATIONAL_TYPES, Directory, IfdCodec, Tag

EXIF_POINTER, GPS_POINTER, INTEROPERABILITY_POINTER = 34665, 34853, 40965
ORIENTATION, MAKER_NOTE, USER_COMMENT = 274, 37500, 37510
EXIF_HEADER = b"Exif\0\0"
# These describe how the pixels of one file are stored, so the writer of another file sets its own.
STORAGE_TAGS = frozenset(
    (254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289, 292, 293, 297, 317)
) | {320, *range(322, 335), 338, 339, 340, 341, 347, 400, *range(512, 522), 529, 530, 531, 532, 32997, 32998, 50674}
MAX_MAKER_NOTE_OFFSET = 16384
MAKER_NOTE_HEADER_LENGTHS = (0, 6, 8, 12, 14, 18)


@dataclass
class Exif:
    byte_order: str = "<"
    directories: dict[int, Directory] = field(default_factory=lambda: {0: {}})  # By pointer tag; 0 is the main one.
    is_incomplete: bool = False

    @classmethod
    def from_file(cls, file: BinaryIO, codec: IfdCodec, offset: int) -> "Exif":
        exif, offsets = cls(codec.byte_order), {0: offset}
        for pointer in (0, EXIF_POINTER, GPS_POINTER, INTEROPERABILITY_POINTER):
            try:
                tags, _, unreadable_codes = (
                    codec.read_directory(file, offsets[pointer]) if pointer in offsets else ({}, 0, [])
                )
            except struct.error:
                tags, unreadable_codes = {}, [pointer]
            for code in tags.keys() & {EXIF_POINTER, GPS_POINTER, INTEROPERABILITY_POINTER}:
                if (pointed_offset := int(tags.pop(code).values[:1].sum())) > 0:
                    offsets[code] = pointed_offset
            exif.is_incomplete |= bool(unreadable_codes)
            if tags:
                dropped_codes = () if pointer else STORAGE_TAGS
                exif.directories[pointer] = {
                    code: tag for code, tag in tags.items() if code not in dropped_codes and tag.type not in IFD_TYPES
                }
        return exif

    @classmethod
    def from_block(cls, block: bytes) -> "Exif":
        block = block.removeprefix(EXIF_HEADER)
        if len(block) < 8 or block[:2] not in (b"II", b"MM"):
            return cls(is_incomplete=True)
        codec = IfdCodec("<" if block[:2] == b"II" else ">")
        return cls.from_file(io.BytesIO(block), codec, codec.offset_format.unpack_from(block, 4)[0])

    @property
    def main(self) -> Directory:
        return self.directories[0]

    @property
    def depends_on_byte_order(self) -> bool:
        tags = self.directories.get(EXIF_POINTER, {})
        return MAKER_NOTE in tags or (USER_COMMENT in tags and tags[USER_COMMENT].text.startswith("UNICODE"))

    def encode_maker_note(self, start: int) -> bytes:
        """Return padding and the maker note, for the offset `start`, which follows the file's header.

        Many maker notes hold offsets from that header, so one keeps its position if that is near.
        """
        note = self.directories.get(EXIF_POINTER, {}).get(MAKER_NOTE)
        if note is None or note.values.nbytes <= 8:
            return b""
        if start <= note.offset <= MAX_MAKER_NOTE_OFFSET:
            return bytes(note.offset - start) + note.values.tobytes()
        return relocate_maker_note(note, start, self.byte_order)

    def encode_directories(
        self, codec: IfdCodec, offset: int, note_end: int, next_offset: int = 0
    ) -> tuple[bytes, int]:
        """Return the directories, for the even `offset`, and the offset of the main one.

        The result of `encode_maker_note` is in the file, and ends at `note_end`.
        """
        data, directories = b"", {pointer: dict(tags) for pointer, tags in self.directories.items()}
        for pointer, parent in ((INTEROPERABILITY_POINTER, EXIF_POINTER), (EXIF_POINTER, 0), (GPS_POINTER, 0)):
            if tags := directories.get(pointer):
                note_length = tags[MAKER_NOTE].values.nbytes if pointer == EXIF_POINTER and MAKER_NOTE in tags else 0
                value_offsets = {MAKER_NOTE: note_end - note_length} if note_length > 8 else {}
                pointer_tag = Tag.from_values(LONG8 if codec.is_bigtiff else LONG, offset + len(data))
                directories.setdefault(parent, {})[pointer] = pointer_tag
                data += codec.encode_directory(tags, offset + len(data), 0, value_offsets)
        return data + codec.encode_directory(directories[0], offset + len(data), next_offset), offset + len(data)

    def encode_block(self) -> bytes:
        """Return b"" if there are no tags."""
        if not any(self.directories.values()):
            return b""
        codec, note = IfdCodec(self.byte_order), self.encode_maker_note(8)
        padding = bytes(len(note) % 2)
        data, main_offset = self.encode_directories(codec, 8 + len(note + padding), 8 + len(note))
        signature = b"II*\0" if self.byte_order == "<" else b"MM\0*"
        return signature + codec.offset_format.pack(main_offset) + note + padding + data


def relocate_maker_note(note: Tag, new_offset: int, byte_order: str) -> bytes:
    """Shift the offsets of a maker note that is a directory whose offsets point into it. Any other is unchanged."""
    data = bytearray(note.values.tobytes())
    entry_dtype = np.dtype(
        [(name, byte_order + kind) for name, kind in zip("ctno", ("u2", "u2", "u4", "u4"), strict=True)]
    )
    for start in MAKER_NOTE_HEADER_LENGTHS:
        count = int.from_bytes(data[start : start + 2], "little" if byte_order == "<" else "big")
        if not count or start + 2 + 12 * count > len(data):
            continue
        entries = np.frombuffer(data, entry_dtype, count, start + 2)
        if not all(tag_type in DTYPES for tag_type in entries["t"].tolist()):
            continue
        sizes = [np.dtype(DTYPES[kind]).itemsize * (1 + (kind in RATIONAL_TYPES)) for kind in entries["t"].tolist()]
        has_offset = entries["n"] * np.array(sizes) > 4
        offsets = entries["o"].astype(np.int64)
        is_inside = has_offset & (offsets >= note.offset) & (offsets < note.offset + len(data))
        if is_inside.sum() > has_offset.sum() / 2:
            entries["o"][is_inside] = offsets[is_inside] + new_offset - note.offset
        break
    return bytes(data)
