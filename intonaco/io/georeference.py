"""Georeferencing from GeoTIFF tags or sidecar files. rasterio is imported only to convert between the two."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..pipelines.errors import IntonacoError
from .exif import Exif
from .ifd import Directory

GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
Coefficients = tuple[float, ...]  # (a, b, c, d, e, f): x = a * column + b * row + c and y = d * column + e * row + f.


@dataclass(frozen=True)
class Georeference:
    tags: Directory = field(default_factory=dict)  # If present, these are copied to a TIFF as they are.
    coefficients: Coefficients | None = None  # These take precedence over the tags.
    wkt: str | None = None
    sidecars: dict[str, bytes] = field(default_factory=dict)  # The "world" and "prj" files, which a result also gets.

    def read_dataset(self) -> dict[str, Any]:
        """Return the `transform`, `crs` and `gcps`, as rasterio's keyword arguments."""
        from rasterio import CRS, Affine

        values: dict[str, Any] = {"transform": None, "crs": None, "gcps": None}
        if self.tags:
            from .formats.tiff import encode_tags_as_tiff

            with open_memory_file(encode_tags_as_tiff(self.tags)) as file, file.open() as dataset:
                transform = None if dataset.transform.is_identity else dataset.transform
                values = {
                    "transform": transform,
                    "crs": dataset.crs or dataset.gcps[1],
                    "gcps": dataset.gcps[0] or None,
                }
        if self.coefficients:
            values |= {"transform": Affine(*self.coefficients), "gcps": None}
        try:
            return values | ({"crs": CRS.from_user_input(self.wkt)} if self.wkt else {})
        except ValueError as error:
            raise IntonacoError(f"The CRS in the image's .prj or .aux.xml file is not valid: {error}") from error

    @property
    def transform(self) -> Any:
        """The `affine.Affine` from the (column, row) of a pixel corner to map coordinates, or None."""
        return self.read_dataset()["transform"]

    @property
    def crs(self) -> Any:
        """The `rasterio.CRS`, or None."""
        return self.read_dataset()["crs"]

    @property
    def meters_per_unit(self) -> float | None:
        crs = self.crs
        if not crs or crs.is_geographic or crs.units_factor[0] == "unknown":
            return None
        return float(crs.units_factor[1])

    def measure_offset(self, other: "Georeference", size: tuple[int, int]) -> float:
        """Return the largest distance in pixels between two rasters' corners, or 0 unless they share a CRS."""
        first, second = self.read_dataset(), other.read_dataset()
        if not (first["transform"] and second["transform"] and first["crs"] and first["crs"] == second["crs"]):
            return 0
        corners = [(x, y) for x in (0, size[1]) for y in (0, size[0])]
        return max(math.dist(corner, ~first["transform"] @ second["transform"] @ corner) for corner in corners)

    def encode_tags(self) -> Directory:
        if self.tags and not (self.coefficients or self.wkt):
            return self.tags
        return create_geotiff_tags(self.read_dataset())

    def apply_orientation(self, orientation: int, height: int, width: int) -> "Georeference":
        """Return the georeference of the upright image, whose size is `height` by `width`."""
        from rasterio import Affine

        values, to_stored = self.read_dataset(), Affine.identity()
        if orientation in (2, 3, 6, 7):
            to_stored = Affine(-1, 0, width, 0, 1, 0)
        if orientation in (3, 4, 7, 8):
            to_stored = Affine(1, 0, 0, 0, -1, height) @ to_stored
        if orientation > 4:
            to_stored = Affine(0, 1, 0, 1, 0, 0) @ to_stored
        for point in values["gcps"] or ():
            point.col, point.row = ~to_stored @ (point.col, point.row)
        values["transform"] = values["transform"] and values["transform"] @ to_stored
        sidecars = self.sidecars | (
            {"world": encode_world_file(values["transform"])} if "world" in self.sidecars else {}
        )
        return Georeference(create_geotiff_tags(values), sidecars=sidecars)


@contextmanager
def open_memory_file(data: bytes | None = None) -> Iterator[Any]:
    import rasterio

    category = rasterio.errors.NotGeoreferencedWarning
    with warnings.catch_warnings(action="ignore", category=category), rasterio.MemoryFile(data) as file:
        yield file


def create_geotiff_tags(values: dict[str, Any]) -> Directory:
    with open_memory_file() as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **values).close()
        return select_geotiff_tags(Exif.from_block(file.read()).main)


def select_geotiff_tags(tags: Directory) -> Directory:
    """Remove the GeoTIFF tags from `tags`, and return them."""
    return {code: tags.pop(code) for code in GEOTIFF_TAGS if code in tags}


def get_sidecar_paths(path: Path) -> dict[str, list[Path]]:
    """Return the possible paths of each kind of sidecar. The first is the one that is written."""
    extension = path.suffix[1:].lower() or "wld"
    suffixes = {"world": [f".{extension[0]}{extension[-1]}w", f".{extension}w", ".wld"], "prj": [".prj"]}
    paths = {
        kind: [path.with_suffix(case(suffix)) for suffix in names for case in (str.lower, str.upper)]
        for kind, names in suffixes.items()
    }
    return paths | {"aux": [path.with_name(f"{path.name}.aux.xml")]}


def find_sidecars(path: Path) -> dict[str, Path]:
    """Return the existing sidecars of an image, by kind. A .prj counts only beside a world file."""
    found = {kind: next(filter(os.path.isfile, paths), None) for kind, paths in get_sidecar_paths(path).items()}
    return {kind: path for kind, path in found.items() if path and (kind != "prj" or found["world"])}


def parse_world_file(path: Path) -> tuple[Coefficients, bytes]:
    """Return the transform, and the content in the form that GDAL reads: with decimal points and no byte order mark."""
    try:
        text = path.read_bytes().decode("utf-8-sig").replace(",", ".").rstrip("\x1a")
        numbers = [float(line) for line in text.splitlines() if line.strip()]
    except ValueError as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
        raise IntonacoError(f"The world file {path} must hold six numbers, one on each line: {reason}.") from error
    if len(numbers) != 6:
        raise IntonacoError(f"The world file {path} must hold six numbers, one on each line, but has {len(numbers)}.")
    a, d, b, e, x, y = numbers
    if not math.isfinite(sum(numbers)) or a * e == b * d:
        raise IntonacoError(f"The world file {path} has a pixel size of zero, or a number that is not finite.")
    return (a, b, x - (a + b) / 2, d, e, y - (d + e) / 2), text.encode()  # (x, y) is the center of the first pixel.


def encode_world_file(transform: Any) -> bytes:
    numbers = (transform.a, transform.d, transform.b, transform.e, *(transform @ (0.5, 0.5)))
    return "".join(f"{number!r}\n" for number in numbers).encode()


def parse_control_points(element: ElementTree.Element) -> Directory:
    """Return the GeoTIFF tags for the GCPList of an .aux.xml file."""
    from rasterio import CRS
    from rasterio.control import GroundControlPoint

    points = [
        GroundControlPoint(*(float(point.attrib[key]) for key in ("Line", "Pixel", "X", "Y")), float(point.get("Z", 0)))
        for point in element.iterfind("GCP")
    ]
    wkt = element.get("Projection")
    return create_geotiff_tags({"gcps": points, "crs": CRS.from_user_input(wkt) if wkt else CRS()})


def read_sidecars(path: Path, embedded: Georeference | None) -> tuple[Georeference | None, float | None]:
    """Return the georeference and any no-data value. As in GDAL: .aux.xml, else the tags, else a world file."""
    paths, georeference, nodata = find_sidecars(path), embedded or Georeference(), None
    sidecars: dict[str, bytes] = {kind: paths[kind].read_bytes() for kind in ("world", "prj") if kind in paths}
    if "world" in paths and not georeference.tags.keys() & {33922, 34264}:
        coefficients, sidecars["world"] = parse_world_file(paths["world"])
        georeference = replace(georeference, coefficients=coefficients)
    elif "world" in paths and (transform := georeference.transform):
        sidecars["world"] = encode_world_file(transform)
    if "prj" in paths and 34735 not in georeference.tags:
        georeference = replace(georeference, wkt=sidecars["prj"].decode("utf-8-sig", "replace").strip())
    if "aux" in paths:
        try:
            root = ElementTree.parse(paths["aux"])
            georeference = replace(georeference, wkt=root.findtext("SRS") or georeference.wkt)
            if text := root.findtext("GeoTransform"):
                c, a, b, f, d, e = map(float, text.split(","))
                georeference = replace(georeference, coefficients=(a, b, c, d, e, f))
            elif (points := root.find("GCPList")) is not None:
                georeference = Georeference(parse_control_points(points))
            nodata = float(text) if (text := root.findtext("PAMRasterBand/NoDataValue")) else None
        except (ElementTree.ParseError, ValueError, KeyError) as error:
            raise IntonacoError(f"{paths['aux']} is not a valid GDAL sidecar file: {error}.") from error
    is_present = georeference.tags or georeference.coefficients or georeference.wkt
    return (replace(georeference, sidecars=sidecars) if is_present else None), nodata


def encode_sidecars(
    georeference: Georeference | None, nodata: float | None, band_count: int, file_format: str
) -> dict[str, bytes]:
    """Return the content of each sidecar that a file of `file_format` needs, by kind."""
    sidecars = dict(georeference.sidecars) if georeference else {}
    root = ElementTree.Element("PAMDataset")
    if georeference and file_format not in ("tiff", "jp2"):
        values = georeference.read_dataset()
        wkt = values["crs"].to_wkt() if values["crs"] else ""
        if values["gcps"]:
            points = ElementTree.SubElement(root, "GCPList", Projection=wkt)
            for point in values["gcps"]:
                fields = {"Pixel": point.col, "Line": point.row, "X": point.x, "Y": point.y, "Z": point.z}
                ElementTree.SubElement(points, "GCP", {key: str(value) for key, value in fields.items()}, Id=point.id)
        elif wkt:
            ElementTree.SubElement(root, "SRS").text = wkt
        if values["transform"]:
            sidecars.setdefault("world", encode_world_file(values["transform"]))
    for band in range(band_count if nodata is not None and file_format != "tiff" else 0):
        element = ElementTree.SubElement(root, "PAMRasterBand", band=str(band + 1))
        ElementTree.SubElement(element, "NoDataValue").text = f"{nodata:.17g}"
    return sidecars | ({"aux": ElementTree.tostring(root)} if len(root) else {})
