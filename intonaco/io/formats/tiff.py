"""TIFF and BigTIFF. tifffile codes the pixels; the main directory is then rewritten with the other tags."""

import io
import re
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC

from ...pipelines.errors import IntonacoError
from .. import photoshop
from ..corruption import check_tiff_segments
from ..exif import Exif
from ..georeference import GEOTIFF_TAGS, Georeference, select_geotiff_tags
from ..ifd import BYTE, UNDEFINED, Directory, IfdCodec, Tag
from ..managed_image import ColorManagedImage, Raster, check_pixel_count, create_stack_error, resize_pixels
from ..metadata import (
    ICC_TAG,
    IPTC_TAG,
    NO_UNIT,
    PHOTOSHOP_TAG,
    RESOLUTION_UNIT,
    UNSPECIFIED,
    X_RESOLUTION,
    XMP_TAG,
    Y_RESOLUTION,
    Metadata,
    Resolution,
    TiffLayout,
)

DESCRIPTION, PHOTOSHOP_LAYERS, GDAL_METADATA, GDAL_NODATA = 270, 37724, 42112, 42113
COLOR_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
IMAGEJ_UNITS = {"m": "1", "meter": "1", "cm": "1e-2", "mm": "1e-3", "inch": "0.0254", "nm": "1e-9"}
IMAGEJ_UNITS |= dict.fromkeys(("um", "µm", "\\u00B5m", "micron", "microns"), "1e-6")
MAX_THUMBNAIL_SIZE, MAX_PAGE_COUNT, MAX_BAND_COUNT = 512, 1000, 64
READ_BUFFER_BYTES = 2**24


def list_pages(tiff: tifffile.TiffFile) -> list[Any]:
    pages: list[Any] = list(tiff.pages[:MAX_PAGE_COUNT])
    return pages + [child for page in pages for child in page.pages or ()]


def select_main_page(pages: list[Any], name: str) -> Any:
    """Return the largest image, or raise if another one is neither a thumbnail nor a level of its pyramid."""
    images = [page for page in pages if not page.is_mask]
    main = max(images, key=lambda page: (page.imagewidth * page.imagelength, not page.is_reduced))

    def is_reduced(page: Any) -> bool:
        scale = page.imagewidth / main.imagewidth
        is_level = main.is_tiled and page.is_tiled and scale < 0.55
        is_thumbnail = scale <= 1 / 3 and max(page.imagewidth, page.imagelength) <= MAX_THUMBNAIL_SIZE
        is_thumbnail &= not page.subfiletype & tifffile.FILETYPE.PAGE
        is_similar = abs(page.imagelength - scale * main.imagelength) <= 2
        return bool(page.is_reduced or (is_similar and (is_level or is_thumbnail)))

    count = 1 + sum(page is not main and not is_reduced(page) for page in images)
    count = max(count, main.imagedepth, (main.parent.imagej_metadata or {}).get("images", 1))
    if count > 1:
        raise create_stack_error(name, count, "pages")
    return main


def decode_page(file: BinaryIO, page: Any) -> NDArray[Any]:
    check_tiff_segments(file, page)
    is_jpeg, is_planar = page.compression == COMPRESSION.JPEG, page.shaped[0] > 1
    file.seek(0)
    if page.photometric == PHOTOMETRIC.YCBCR and (is_planar or not is_jpeg):  # tifffile does not convert it.
        return imagecodecs.tiff_decode(file.read(), page.index, asrgb=True)[..., :3]
    if is_jpeg and (is_planar or (page.samplesperpixel == 3 and page.photometric == PHOTOMETRIC.MINISBLACK)):
        pixels = imagecodecs.tiff_decode(file.read(), page.index)  # tifffile assumes a wrong color space for these.
        return pixels.transpose(1, 2, 0) if is_planar else pixels
    pixels = np.empty((page.imagelength, page.imagewidth, page.samplesperpixel), page.dtype)
    output = pixels.transpose(2, 0, 1) if is_planar else pixels
    page.asarray(out=output, maxworkers=torch.get_num_threads(), buffersize=READ_BUFFER_BYTES)
    pixels = pixels.view(np.uint8) if pixels.dtype == bool else pixels
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels[..., 0] ^= 2**page.bitspersample - 1
    return pixels


def read_metadata(file: BinaryIO, page: Any, first_page: Any) -> Metadata:
    codec = IfdCodec(page.parent.byteorder, page.parent.is_bigtiff)
    exif = Exif.from_file(file, codec, page.offset)
    if first_page is not page:  # A thumbnail that comes first holds the file's descriptive tags.
        outer = Exif.from_file(file, codec, first_page.offset)
        for code in (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT, *GEOTIFF_TAGS):
            outer.main.pop(code, None)
        exif.directories = outer.directories | exif.directories | {0: outer.main | exif.main}
    tags = exif.main
    metadata = Metadata(exif=exif, resolution=Resolution.from_tags(tags), gdal_metadata=tags.pop(GDAL_METADATA, None))
    for code in (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT):
        tags.pop(code, None)
    description = tags[DESCRIPTION].text if DESCRIPTION in tags else ""
    if description.startswith('{"shape":') or description.endswith("OME>"):  # These describe the array's layout.
        metadata.omissions += ["the OME-XML description"] * description.endswith("OME>")
        del tags[DESCRIPTION]
    unit = IMAGEJ_UNITS.get((page.parent.imagej_metadata or {}).get("unit", ""))
    if unit and metadata.resolution and metadata.resolution.unit == NO_UNIT:
        metadata.resolution = metadata.resolution._replace(meters_per_unit=Fraction(unit))
    if tags.pop(PHOTOSHOP_LAYERS, None):
        metadata.omissions.append("the Photoshop layers of the TIFF")
    if (
        IPTC_TAG in tags
        and tags[IPTC_TAG].values.byteswap().tobytes()[:1] == b"\x1c" != tags[IPTC_TAG].values.tobytes()[:1]
    ):
        tags[IPTC_TAG] = tags[IPTC_TAG]._replace(values=tags[IPTC_TAG].values.byteswap())  # Written as integers.
    if GDAL_NODATA in tags:
        metadata.nodata = float(tags.pop(GDAL_NODATA).text.replace(",", "."))
    if geotiff_tags := select_geotiff_tags(tags):
        metadata.georeference = Georeference(geotiff_tags)
    return metadata


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        pages = list_pages(tiff)
        page = select_main_page(pages, name)
        check_pixel_count(name, page.imagewidth, page.imagelength, max_pixels)
        color_count = COLOR_COUNTS.get(page.photometric)
        if color_count is None or page.dtype is None or not color_count <= page.samplesperpixel <= MAX_BAND_COUNT:
            kind = f"{getattr(page.photometric, 'name', page.photometric)}, {page.samplesperpixel} bands"
            raise IntonacoError(
                f"{name} is not gray, palette, RGB or CMYK with at most {MAX_BAND_COUNT} bands ({kind})."
            )
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            codec_name = getattr(page.compression, "name", page.compression)
            raise IntonacoError(f"{name} has the unsupported compression {codec_name}; save it with LZW or deflate.")
        metadata = read_metadata(file, page, pages[0])
        raster = Raster(decode_page(file, page), metadata, color_count)
        for other in pages:
            if other.is_mask and other.shape[:2] == raster.pixels.shape[:2]:
                raster.nodata_mask = decode_page(file, other)[..., 0] == 0
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = (page.colormap.T >> 8 * int(page.colormap.max() > 255)).astype(np.uint8)
            raster.color_count = 3 if np.ptp(palette, axis=1).any() else 1
            raster.palette = palette[:, : raster.color_count]
    metadata.bit_depth = None if page.bitspersample in (8, 16, 32, 64) else page.bitspersample
    metadata.extra_samples = tuple(map(int, page.extrasamples))
    levels = [other for other in pages if other is not page and not other.is_mask and page.is_tiled and other.is_tiled]
    layout = metadata.tiff_layout = TiffLayout(
        (page.tilelength, page.tilewidth) if page.is_tiled else None,
        tuple(sorted({(level.imagelength, level.imagewidth) for level in levels}, reverse=True)),
        bool(page.subifds),
    )
    # GDAL tags a color orthophoto of more than 8 bits as gray with extra bands, and a GIS displays it as RGB.
    is_from_gis = metadata.georeference or metadata.gdal_metadata or metadata.nodata is not None
    if is_from_gis and page.photometric == PHOTOMETRIC.MINISBLACK and metadata.extra_samples[:2] == (UNSPECIFIED,) * 2:
        layout.is_multiband, raster.color_count, metadata.extra_samples = True, 3, metadata.extra_samples[2:]
    return raster


def is_geotiff(file: BinaryIO) -> bool:
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        return any(code in tiff.pages.first.tags for code in GEOTIFF_TAGS)


def collect_tags(metadata: Metadata) -> Directory:
    blobs = {
        XMP_TAG: (BYTE, metadata.xmp),
        IPTC_TAG: (UNDEFINED, metadata.iptc),
        PHOTOSHOP_TAG: (BYTE, photoshop.encode_resources(metadata.resources)),
        ICC_TAG: (UNDEFINED, metadata.profile),
    }
    tags = {code: Tag.from_values(tag_type, blob) for code, (tag_type, blob) in blobs.items() if blob}
    tags |= metadata.resolution.encode_tags() if metadata.resolution else {}
    tags |= metadata.georeference.encode_tags() if metadata.georeference else {}
    if metadata.gdal_metadata:  # Statistics of the old pixels would be wrong.
        text = re.sub(r'<Item name="STATISTICS_[^>]*>[^<]*</Item>', "", metadata.gdal_metadata.text)
        tags[GDAL_METADATA] = Tag.from_text(text)
    return tags | ({} if metadata.nodata is None else {GDAL_NODATA: Tag.from_text(f"{metadata.nodata:.17g}")})


def append_directory(file: BinaryIO, codec: IfdCodec, exif: Exif, note_end: int = 0) -> None:
    """Replace the first directory by one that also has the tags of `exif`."""
    pointer_offset = codec.offset_format.size
    file.seek(pointer_offset)
    tags, next_offset, _ = codec.read_directory(file, *codec.offset_format.unpack(file.read(pointer_offset)))
    for code in (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT):  # tifffile writes these for every image.
        del tags[code]
    exif.main.update(tags)
    file.write(bytes(file.seek(0, 2) % 2))
    data, main_offset = exif.encode_directories(codec, file.tell(), note_end, next_offset)
    file.write(data)
    file.seek(pointer_offset)
    file.write(codec.offset_format.pack(main_offset))


def encode_tags_as_tiff(tags: Directory) -> bytes:
    """Return a TIFF of one pixel."""
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((1, 1), np.uint8), byteorder="<", metadata=None, software=False)
    append_directory(file, IfdCodec(), Exif(directories={0: dict(tags)}))
    return file.getvalue()


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    pixels, layout, exif = image.pixels, metadata.tiff_layout, metadata.exif
    byte_count = pixels.nbytes + pixels.shape[2] * pixels.itemsize * sum(h * w for h, w in layout.level_sizes)
    codec = IfdCodec(exif.byte_order if exif.depends_on_byte_order else "<", byte_count > 2**32 - 2**27)
    is_multiband = layout.is_multiband and image.color_count == 3
    options: dict[str, Any] = {"tile": layout.tile_size, "metadata": None, "software": False}
    color_options: dict[str, Any] = options | {
        "photometric": "minisblack" if is_multiband else {1: "minisblack", 3: "rgb", 4: "separated"}[image.color_count],
        "planarconfig": "contig" if pixels.shape[2] > 1 else None,
        "extrasamples": (UNSPECIFIED,) * 2 * is_multiband + image.extra_samples,
        "maxworkers": torch.get_num_threads(),
        "buffersize": READ_BUFFER_BYTES,
    }
    if metadata.bit_depth:
        color_options["bitspersample"] = metadata.bit_depth
    else:
        color_options |= {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": True}
    with tifffile.TiffWriter(path, bigtiff=codec.is_bigtiff, byteorder=codec.byte_order) as writer:  # type: ignore[arg-type]
        header_length = writer.filehandle.tell()
        note = exif.encode_maker_note(header_length)
        writer.filehandle.write(note + bytes(len(note) % 2))
        for index, size in enumerate((image.size, *layout.level_sizes)):
            if index:
                pixels = resize_pixels(pixels, size, "linear" if image.nodata is None else "nearest")
            sub_ifd_count = len(layout.level_sizes) if layout.has_sub_ifds and not index else 0
            data = pixels if pixels.shape[2] > 1 else pixels[..., 0]
            writer.write(data, subfiletype=int(index > 0), subifds=sub_ifd_count or None, **color_options)
        if image.nodata_mask is not None:
            writer.write(~image.nodata_mask, photometric="mask", subfiletype=4, compression="zlib", **options)
    exif.main.update(collect_tags(metadata))
    with path.open("r+b") as file:
        append_directory(file, codec, exif, header_length + len(note))
