"""Photoshop's image resources, which carry IPTC-IIM in JPEG, PNG and PSD files, and the IIM datasets."""

from collections import defaultdict

PHOTOSHOP_HEADER = b"Photoshop 3.0\0"
RESOLUTION_RESOURCE, IPTC_RESOURCE, ICC_RESOURCE, EXIF_RESOURCE, XMP_RESOURCE = 1005, 1028, 1039, 1058, 1060
# Thumbnails, and what describes the layers or the merged image of one file.
STALE_RESOURCES = frozenset((1024, 1026, 1033, 1036, 1057, 1065, 1069, 1072))
XMP_BY_DATASET = {
    5: ("dc:title", "Alt"),
    25: ("dc:subject", "Bag"),
    40: ("photoshop:Instructions", None),
    80: ("dc:creator", "Seq"),
    90: ("photoshop:City", None),
    92: ("Iptc4xmpCore:Location", None),
    95: ("photoshop:State", None),
    101: ("photoshop:Country", None),
    105: ("photoshop:Headline", None),
    110: ("photoshop:Credit", None),
    115: ("photoshop:Source", None),
    116: ("dc:rights", "Alt"),
    120: ("dc:description", "Alt"),
}
Resources = dict[int, tuple[bytes, bytes]]  # By id: the name and the data.


def parse_resources(block: bytes) -> Resources:
    resources, position, block = {}, 0, block.removeprefix(PHOTOSHOP_HEADER)
    while block[position : position + 4] == b"8BIM" and position + 12 <= len(block):
        name_length = block[position + 6]
        start = position + 12 + name_length - name_length % 2
        length = int.from_bytes(block[start - 4 : start])
        name = block[position + 7 : position + 7 + name_length]
        resources[int.from_bytes(block[position + 4 : position + 6])] = (name, block[start : start + length])
        position = start + length + length % 2
    return resources


def encode_resources(resources: Resources) -> bytes:
    def pad_to_even(data: bytes) -> bytes:
        return data + bytes(len(data) % 2)

    return b"".join(
        b"8BIM" + key.to_bytes(2) + pad_to_even(len(name).to_bytes() + name) + pad_to_even(len(data).to_bytes(4) + data)
        for key, (name, data) in sorted(resources.items())
    )


def parse_iptc(iptc: bytes) -> dict[int, list[str]]:
    """Return the texts of the application record, by dataset number."""
    datasets, position, encoding = defaultdict(list), 0, "cp1252"
    while len(header := iptc[position : position + 5]) == 5 and header[0] == 0x1C:
        value = iptc[position + 5 : (position := position + 5 + int.from_bytes(header[3:]))]
        if header[1:3] == b"\x01\x5a" and value == b"\x1b%G":
            encoding = "utf-8"
        elif header[1] == 2:
            datasets[header[2]].append(value.decode(encoding, "replace"))
    return datasets
