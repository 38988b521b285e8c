"""TIFF's image file directories (IFDs), which TIFF files and EXIF blocks share. Values are copied uninterpreted."""

import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16
DTYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4", 10: "i4", 11: "f4"}
DTYPES |= {12: "f8", 13: "u4", 16: "u8", 17: "i8", 18: "u8", 129: "u1"}
RATIONAL_TYPES, IFD_TYPES = (5, 10), (13, 18)


class Tag(NamedTuple):
    type: int
    values: NDArray[Any]  # In the byte order of their file. A rational is two values.
    offset: int = 0  # Of the values in their file, if they are outside the entry.

    @classmethod
    def from_values(cls, tag_type: int, values: Any) -> "Tag":
        array = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else np.array(values, DTYPES[tag_type])
        return cls(tag_type, array.reshape(-1))

    @classmethod
    def from_text(cls, text: str) -> "Tag":
        return cls.from_values(ASCII, text.encode() + b"\0")

    @property
    def text(self) -> str:
        return self.values.tobytes().rstrip(b"\0").decode(errors="replace")


Directory = dict[int, Tag]


@dataclass(frozen=True)
class IfdCodec:
    byte_order: str = "<"
    is_bigtiff: bool = False

    @property
    def count_format(self) -> struct.Struct:
        return struct.Struct(self.byte_order + ("Q" if self.is_bigtiff else "H"))

    @property
    def offset_format(self) -> struct.Struct:
        return struct.Struct(self.byte_order + ("Q" if self.is_bigtiff else "I"))

    @property
    def entry_format(self) -> struct.Struct:
        return struct.Struct(self.byte_order + ("HHQ8s" if self.is_bigtiff else "HHI4s"))

    def read_directory(self, file: BinaryIO, offset: int) -> tuple[Directory, int, list[int]]:
        """Return the tags, the offset of the next directory, and the codes of the tags that are unreadable."""
        file_size = file.seek(0, 2)
        file.seek(offset)
        [count] = self.count_format.unpack(file.read(self.count_format.size))
        entries = file.read(min(count, 65535) * self.entry_format.size)
        next_offset = int.from_bytes(file.read(self.offset_format.size), "little" if self.byte_order == "<" else "big")
        tags, unreadable_codes = {}, []
        for code, tag_type, value_count, field in self.entry_format.iter_unpack(entries):
            dtype = np.dtype(self.byte_order + DTYPES.get(tag_type, "u1"))
            length = value_count * dtype.itemsize * (2 if tag_type in RATIONAL_TYPES else 1)
            value_offset = self.offset_format.unpack(field)[0] if length > len(field) else 0
            if tag_type not in DTYPES or value_offset + length > file_size:
                unreadable_codes.append(code)
                continue
            file.seek(value_offset)
            data = field[:length] if length <= len(field) else file.read(length)
            tags[code] = Tag(tag_type, np.frombuffer(data, dtype), value_offset)
        return tags, next_offset, unreadable_codes

    def encode_directory(
        self, tags: Directory, offset: int, next_offset: int = 0, value_offsets: dict[int, int] | None = None
    ) -> bytes:
        """Encode for the even `offset`. The values of the tags in `value_offsets` are already in the file."""
        field_size, entries, data = self.offset_format.size, [], bytearray()
        data_offset = offset + self.count_format.size + len(tags) * self.entry_format.size + field_size
        for code, tag in sorted(tags.items()):
            field = tag.values.astype(self.byte_order + DTYPES[tag.type]).tobytes()
            if value_offsets and code in value_offsets:
                field = self.offset_format.pack(value_offsets[code])
            elif len(field) > field_size:
                value_offset = data_offset + len(data)
                data += field + bytes(len(field) % 2)
                field = self.offset_format.pack(value_offset)
            value_count = tag.values.size // (2 if tag.type in RATIONAL_TYPES else 1)
            entries.append(self.entry_format.pack(code, tag.type, value_count, field))
        return b"".join([self.count_format.pack(len(tags)), *entries, self.offset_format.pack(next_offset), data])
