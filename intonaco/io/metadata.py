"""Everything in an image file except its pixels, in a form that every format's writer can use."""

import copy
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple
from xml.parsers.expat import ExpatError

from . import photoshop
from .color import create_png_profile
from .exif import EXIF_POINTER, ORIENTATION, Exif
from .georeference import Georeference
from .ifd import RATIONAL, SHORT, Directory, Tag
from .xmp import XmpPacket

X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
XMP_TAG, IPTC_TAG, PHOTOSHOP_TAG, ICC_TAG = 700, 33723, 34377, 34675
NO_UNIT, INCH, CENTIMETER = 1, 2, 3
METERS_PER_UNIT = {INCH: Fraction(254, 10000), CENTIMETER: Fraction(1, 100)}
UNSPECIFIED, ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA = 0, 1, 2  # TIFF's ExtraSamples.
TAG_BY_KEYWORD = {"Title": 269, "Description": 270, "Software": 305, "Author": 315, "Copyright": 33432}
COMPOSITE = "http://cv.iptc.org/newscodes/digitalsourcetype/compositeWithTrainedAlgorithmicMedia"
ATTRIBUTION_PROPERTIES = {
    "operator": ("intonaco:RestorationOperator", "dc:contributor", "Bag"),
    "site": ("intonaco:RestorationSite", "Iptc4xmpCore:Location", None),
    "object_id": ("intonaco:RestorationObjectId", "dc:identifier", None),
}


class Resolution(NamedTuple):
    x: Fraction
    y: Fraction
    unit: int  # TIFF's ResolutionUnit.
    meters_per_unit: Fraction | None = None  # For NO_UNIT, if an ImageJ description names one.

    @classmethod
    def from_tags(cls, tags: Directory) -> "Resolution | None":
        values = [tags[code].values.tolist() for code in (X_RESOLUTION, Y_RESOLUTION) if code in tags]
        if not values or not all(pair and all(value > 0 for value in pair) for pair in values):
            return None
        x, y = (Fraction(pair[0]) / Fraction(pair[1] if len(pair) > 1 else 1) for pair in (values[0], values[-1]))
        return cls(x, y, int(tags[RESOLUTION_UNIT].values.sum()) if RESOLUTION_UNIT in tags else INCH)

    def convert_to_meters(self) -> tuple[Fraction, Fraction] | None:
        length = METERS_PER_UNIT.get(self.unit, self.meters_per_unit)
        return (self.x / length, self.y / length) if length else None

    def encode_tags(self) -> Directory:
        x, y = (value.limit_denominator(max(1, 2**31 // (int(value) + 1))) for value in (self.x, self.y))
        return {
            X_RESOLUTION: Tag.from_values(RATIONAL, x.as_integer_ratio()),
            Y_RESOLUTION: Tag.from_values(RATIONAL, y.as_integer_ratio()),
            RESOLUTION_UNIT: Tag.from_values(SHORT, self.unit),
        }


class Block(NamedTuple):
    """A chunk, segment or box that only its own format can hold."""

    file_format: str
    key: bytes
    data: bytes
    description: str = ""  # Empty if another format holds the same information, or needs none.


@dataclass
class TiffLayout:
    tile_size: tuple[int, int] | None = None
    level_sizes: tuple[tuple[int, int], ...] = ()  # Of the reduced images of a pyramid.
    has_sub_ifds: bool = False
    is_multiband: bool = False  # The colors are tagged as a gray band and two extra bands, as GDAL does.


@dataclass
class Metadata:
    profile: bytes | None = None
    color_chunks: dict[bytes, bytes] = field(default_factory=dict)  # PNG's gAMA, cHRM, sRGB and cICP.
    resolution: Resolution | None = None
    exif: Exif = field(default_factory=Exif)
    xmp: bytes | None = None
    iptc: bytes | None = None
    resources: photoshop.Resources = field(default_factory=dict)
    texts: list[tuple[str, str]] = field(default_factory=list)  # PNG's keywords and texts, and JPEG's comments.
    blocks: list[Block] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)  # What the file had that no result can keep.
    georeference: Georeference | None = None
    nodata: float | None = None
    gdal_metadata: Tag | None = None  # Band names and other XML items.
    extra_samples: tuple[int, ...] | None = None  # The kind of each band after the colors. By default, one is alpha.
    bit_depth: int | None = None  # If the file declares one that is not 8 or 16.
    tiff_layout: TiffLayout = field(default_factory=TiffLayout)

    def copy(self) -> "Metadata":
        return copy.deepcopy(self)

    @property
    def effective_profile(self) -> bytes | None:
        """The ICC profile, or one that is equivalent to the PNG color chunks."""
        return create_png_profile(self.color_chunks, self.profile)

    @property
    def pixels_per_meter(self) -> tuple[float, float] | None:
        values = self.resolution.convert_to_meters() if self.resolution else None
        return (float(values[0]), float(values[1])) if values else None

    @property
    def is_composite(self) -> bool:
        return COMPOSITE.encode() in (self.xmp or b"")

    def add_resources(self, resources: photoshop.Resources) -> None:
        data = {key: value for key, (_, value) in resources.items()}
        self.iptc = self.iptc or data.pop(photoshop.IPTC_RESOURCE, None)
        self.profile = self.profile or data.get(photoshop.ICC_RESOURCE)
        self.xmp = self.xmp or data.get(photoshop.XMP_RESOURCE)
        if photoshop.EXIF_RESOURCE in data and not self.exif.main:
            self.exif = Exif.from_block(data[photoshop.EXIF_RESOURCE])
        parsed = {photoshop.IPTC_RESOURCE, photoshop.ICC_RESOURCE, photoshop.XMP_RESOURCE, photoshop.EXIF_RESOURCE}
        for key in resources.keys() - parsed - photoshop.STALE_RESOURCES - {photoshop.RESOLUTION_RESOURCE}:
            self.resources[key] = resources[key]

    def finish_reading(self) -> int:
        """Move embedded blocks from the tags to their fields, make all upright, and return the orientation."""
        tags = self.exif.main
        blobs = {
            code: tags.pop(code).values.tobytes() for code in tags.keys() & {XMP_TAG, IPTC_TAG, PHOTOSHOP_TAG, ICC_TAG}
        }
        self.xmp, self.profile = self.xmp or blobs.get(XMP_TAG), self.profile or blobs.get(ICC_TAG)
        self.iptc = self.iptc or blobs.get(IPTC_TAG)  # Its type is often LONG, but it is a byte stream.
        self.add_resources(photoshop.parse_resources(blobs.get(PHOTOSHOP_TAG, b"")))
        if not (self.resolution and self.resolution.convert_to_meters()):
            self.resolution = Resolution.from_tags(tags) or self.resolution
        if self.exif.is_incomplete:
            self.omissions.append("malformed EXIF tags")
        if self.xmp:
            try:
                packet = XmpPacket(self.xmp)
                packet.remove_property("tiff:Orientation")
                self.xmp = packet.encode_packet()
            except (ValueError, ExpatError):
                self.xmp = None
                self.omissions.append("malformed XMP")
        orientation = int(tags.pop(ORIENTATION).values.sum()) if ORIENTATION in tags else 1
        if 5 <= orientation <= 8:
            self.resolution = self.resolution and self.resolution._replace(x=self.resolution.y, y=self.resolution.x)
            self.tiff_layout.level_sizes = tuple(size[::-1] for size in self.tiff_layout.level_sizes)
            sizes = self.exif.directories.get(EXIF_POINTER, {})
            for directory, first, second in ((tags, X_RESOLUTION, Y_RESOLUTION), (sizes, 40962, 40963)):
                if first in directory and second in directory:
                    directory[first], directory[second] = directory[second], directory[first]
        return orientation if 1 <= orientation <= 8 else 1

    def set_xmp_property(
        self, name: str, values: list[str], container: str | None = None, replace: bool = True
    ) -> None:
        packet = XmpPacket(self.xmp)
        if replace or not packet.find_properties(name):
            packet.set_property(name, values, container)
            self.xmp = packet.encode_packet()

    def mark_as_composite(self) -> None:
        """Add IPTC's source type for an image that is partly generated."""
        self.set_xmp_property("Iptc4xmpExt:DigitalSourceType", [COMPOSITE])

    def add_attribution(self, **attribution: str) -> None:
        """Write each value to this package's property, and to the standard one unless the image has that already."""
        for key, value in attribution.items():
            own_name, standard_name, container = ATTRIBUTION_PROPERTIES[key]
            self.set_xmp_property(own_name, [value])
            self.set_xmp_property(standard_name, [value], container, replace=False)

    def convert_to_format(self, file_format: str) -> "Metadata":
        """Return a copy in which what `file_format` has no field for is moved to another, or is in `omissions`."""
        metadata = self.copy()
        metadata.omissions += [block.description for block in self.blocks if block.file_format != file_format]
        metadata.blocks = [block for block in self.blocks if block.file_format == file_format]
        if file_format != "png":
            metadata.profile, metadata.color_chunks = self.effective_profile, {}
            metadata.move_texts(("Comment",) if file_format == "jpeg" else ())
        if file_format != "tiff":
            if self.resolution and self.resolution.meters_per_unit and (values := self.resolution.convert_to_meters()):
                metadata.resolution = Resolution(values[0] / 100, values[1] / 100, CENTIMETER)
            metadata.omissions += ["GDAL's band metadata"] * (self.gdal_metadata is not None)
        if file_format in ("webp", "jp2") and self.resources:
            metadata.omissions.append("Photoshop's resources")
        if file_format == "webp" and self.iptc:
            for dataset, texts in photoshop.parse_iptc(self.iptc).items():
                if dataset in photoshop.XMP_BY_DATASET:
                    name, container = photoshop.XMP_BY_DATASET[dataset]
                    metadata.set_xmp_property(name, texts, container, replace=False)
            metadata.omissions.append("IPTC-IIM (its main fields are copied to XMP)")
        if file_format in ("jpeg", "webp") and metadata.resolution and X_RESOLUTION not in self.exif.main:
            metadata.exif.main.update(metadata.resolution.encode_tags())
        metadata.omissions = list(dict.fromkeys(filter(None, metadata.omissions)))
        return metadata

    def move_texts(self, kept_keywords: tuple[str, ...]) -> None:
        """Move each other text to the tag of the same meaning, or else to an XMP list."""
        others = []
        for keyword, text in self.texts:
            code = TAG_BY_KEYWORD.get(keyword)
            if code and self.exif.main.setdefault(code, Tag.from_text(text)).text == text:
                continue
            others += [f"{keyword}: {text}"] * (keyword not in kept_keywords)
        self.texts = [entry for entry in self.texts if entry[0] in kept_keywords]
        if others:
            self.set_xmp_property("intonaco:Texts", others, "Bag")

    def encode_resources(self) -> bytes:
        """Return the Photoshop resources, with the IPTC."""
        return photoshop.encode_resources(
            self.resources | ({photoshop.IPTC_RESOURCE: (b"", self.iptc)} if self.iptc else {})
        )
