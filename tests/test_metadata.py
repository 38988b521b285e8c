"""Metadata survives in every format and across formats. exiv2 and Pillow read the results."""

import hashlib
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import save_image
from image_files import WIDE_GAMUT, read_with_exiv2, write_jpeg, write_png, write_with_exiv2
from images import make_image, make_mask
from PIL import Image

from intonaco import restore
from intonaco.io.images import read_image, write_image

TARGETS = [".tif", ".png", ".jpg", ".webp", ".jp2", ".psd"]
VALUES = {
    "Exif.Image.Artist": "Zoë 王",
    "Exif.Photo.ExposureTime": "10/1250",
    "Exif.Photo.LensModel": "Macro 100",
    "Exif.GPSInfo.GPSLatitude": "40/1 2/1 1401/100",
    "Exif.Iop.InteroperabilityIndex": "R98",
    "Iptc.Application2.Credit": "Dunhuang Academy",
    "Xmp.dc.source": "莫高窟 <45>",
}
IPTC = b"\x1c\x02\x00\x00\x02\x00\x04\x1c\x02\x6e\x00\x08Archives"
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" '
    'xmlns:t="http://ns.adobe.com/tiff/1.0/" {}/></rdf:RDF></x:xmpmeta>'
)
pytestmark = pytest.mark.usefixtures("working_directory")


def convert_file(source, suffix):
    image = read_image(Path(source))
    image.metadata.mark_as_composite()
    write_image(image, path := Path(source).with_name(f"{Path(source).name}{suffix}"))
    return path


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", [".tif", ".png", ".jpg", ".webp", ".jp2"])
def test_exif_iptc_and_xmp_survive(source, target):
    expected = {key: value for key, value in VALUES.items() if not (source == ".webp" and key.startswith("Iptc"))}
    result = convert_file(write_with_exiv2(save_image(f"in{source}", make_image()), expected), target)
    if target == ".webp" and source != ".webp":
        expected["Xmp.photoshop.Credit"] = expected.pop("Iptc.Application2.Credit")
    for path in (result, convert_file(result, target)):
        values = read_with_exiv2(path)
        assert {key: values.get(key) for key in expected} == expected
        assert values["Xmp.iptcExt.DigitalSourceType"].endswith("compositeWithTrainedAlgorithmicMedia")


def test_what_a_format_cannot_hold_is_reported():
    path = write_jpeg(
        "in.jpg", [(0xE5, b"Scanner\0settings"), (0xED, b"Photoshop 3.0\x008BIM\4\4\0\0\0\0\0\x14" + IPTC)]
    )
    mask_path = save_image("mask.png", make_mask())
    assert restore(path, mask_path, "out.webp").remarks == [
        "The result lacks metadata that it cannot hold: the JPEG segment APP5 Scanner, "
        "IPTC-IIM (its main fields are copied to XMP)."
    ]
    assert b"Scanner\0settings" in convert_file(path, ".jpg").read_bytes()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("byte_order", "<>")
def test_maker_note_stays_readable(byte_order, target):
    def encode_directory(*entries):
        return struct.pack(f"{byte_order}H{'HHII' * len(entries)}I", len(entries), *np.ravel(entries), 0)

    block = (b"II*\0" if byte_order == "<" else b"MM\0*") + struct.pack(f"{byte_order}I", 8)
    block += encode_directory((271, 2, 6, 38), (34665, 4, 1, 44)) + b"Canon\0" + encode_directory((37500, 7, 34, 400))
    block = block.ljust(400, b"\0") + encode_directory((6, 2, 16, 418)) + b"Canon EOS 5DS R\0"
    source = write_jpeg("in.jpg", [(0xE1, b"Exif\0\0" + block)])
    with_distant_note = convert_file(source, ".tif")  # exiv2 rewrites it with the note after a long tag.
    write_with_exiv2(with_distant_note, {"Exif.Image.ImageDescription": "x" * 20_000})
    for path in (source, with_distant_note):
        assert read_with_exiv2(convert_file(path, target))["Exif.Canon.ImageType"] == "Canon EOS 5DS R"


@pytest.mark.parametrize("target", [".tif", ".png", ".jpg"])
def test_big_endian_iptc_and_private_tags_survive(target):
    tags = [(33723, 4, 5, np.frombuffer(IPTC, ">u4").tolist()), (65000, 3, 3, (1, 2, 3)), (315, 2, 4, b"Zo\xeb\0")]
    tifffile.imwrite("in.tif", make_image(), byteorder=">", extratags=tags)
    result = convert_file("in.tif", target)
    assert read_with_exiv2(result)["Iptc.Application2.Credit"] == "Archives"
    assert [Image.open(result).getexif()[code] for code in (65000, 315)] == [(1, 2, 3), "Zoë"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32-le"])
def test_xmp_in_any_encoding_and_with_any_prefix_survives(encoding):
    xmp = XMP.format('dc:source="Église" t:Orientation="6"').encode(encoding)
    tifffile.imwrite("in.tif", make_image(), extratags=[(700, 1, len(xmp), xmp)])
    values = read_with_exiv2(convert_file("in.tif", ".png"))
    assert values["Xmp.dc.source"] == "Église"
    assert not any("Orientation" in key for key in values)


def test_extended_xmp_and_segments_after_the_scan_survive():
    extension = XMP.format(f'dc:source="{"long" * 20_000}"').encode()
    header = b"http://ns.adobe.com/xmp/extension/\0" + hashlib.md5(extension).hexdigest().upper().encode()
    parts = [
        header + struct.pack(">II", len(extension), start) + extension[start : start + 50_000] for start in (50_000, 0)
    ]
    main = b"http://ns.adobe.com/xap/1.0/\0" + XMP.format('dc:identifier="45"').encode()
    source = write_jpeg("in.jpg", [*((0xE1, part) for part in (main, *parts)), (0xFE, "Église".encode())], position=-2)
    jpeg = convert_file(source, ".jpg")
    assert read_with_exiv2(jpeg)["Xmp.dc.identifier"] == "45"
    for path in (convert_file(source, ".png"), convert_file(jpeg, ".png")):
        assert read_with_exiv2(path)["Xmp.dc.source"] == "long" * 20_000
        assert Image.open(path).info["Comment"] == "Église"


def test_png_texts_and_chunks_survive_in_any_position():
    leading = [(b"tEXt", b"Author\0Zo\xeb"), (b"prVt", b"private")]
    trailing = [(b"zTXt", b"Shelf mark\0\0" + zlib.compress(b"MG 17")), (b"iTXt", "Title\0\0\0zh\0标题\0飞天".encode())]
    source = write_png("in.png", leading, trailing)
    assert all(key + data in convert_file(source, ".png").read_bytes() for key, data in leading + trailing)
    values = read_with_exiv2(convert_file(source, ".tif"))
    assert [values["Exif.Image.Artist"], values["Exif.Image.DocumentName"]] == ["Zoë", "飞天"]
    assert values["Xmp.intonaco.Texts"] == "Shelf mark: MG 17"


@pytest.mark.parametrize(
    ("chunks", "stored", "expected"),
    [
        ([(b"gAMA", struct.pack(">I", 100_000))], [55], [128, 128, 128]),
        ([(b"gAMA", struct.pack(">I", 45455))], [90, 128, 30], [90, 128, 30]),
        ([(b"gAMA", struct.pack(">I", 100_000)), (b"sRGB", b"\0")], [55, 55, 55], [55, 55, 55]),
        ([(b"cICP", bytes([12, 13, 0, 1]))], [200, 100, 50], [215, 93, 31]),
        (
            [(b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000))],
            [200, 100, 50],
            [215, 93, 31],
        ),
    ],
)
def test_png_color_chunks_are_kept_and_honored(chunks, stored, expected):
    source = write_png("in.png", chunks, pixels=np.full((8, 8, len(stored)), stored, np.uint8))
    assert all(key + data in convert_file(source, ".png").read_bytes() for key, data in chunks)
    for path in (source, convert_file(source, ".tif")):
        assert read_image(path).create_preview().getpixel((0, 0)) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("middle", [*TARGETS, ".ora"])
def test_resolution_and_profile_are_unchanged(middle):
    exif = Image.Exif()
    exif.update({282: 600, 283: 300, 296: 2})
    result = Image.open(
        convert_file(
            convert_file(save_image("in.webp", make_image(), exif=exif, icc_profile=WIDE_GAMUT), middle), ".tif"
        )
    )
    assert result.info["dpi"] == pytest.approx((600, 300), abs=0.02)
    assert result.info["icc_profile"] == WIDE_GAMUT
    plain = Image.open(convert_file(convert_file(save_image("plain.tif", make_image()), middle), ".tif"))
    assert not {282, 283, 296} & set(plain.tag_v2)


def test_resolution_in_other_units_is_unchanged():
    tifffile.imwrite("imagej.tif", make_image(), imagej=True, resolution=(400, 400), metadata={"unit": "m"})
    with tifffile.TiffFile(convert_file("imagej.tif", ".tif")) as file:
        page = file.pages.first
        assert (page.resolution, page.resolutionunit, file.imagej_metadata["unit"]) == ((400, 400), 1, "m")
    assert b"pHYs" + struct.pack(">IIB", 400, 400, 1) in convert_file("imagej.tif", ".png").read_bytes()
    assert Image.open(convert_file("imagej.tif", ".jpg")).getexif()[282] == 4
    aspect_ratio = (b"pHYs", struct.pack(">IIB", 2, 1, 0))
    assert b"".join(aspect_ratio) in convert_file(write_png("in.png", [aspect_ratio]), ".png").read_bytes()


def test_raw_profile_of_a_png_survives():
    text = b"Raw profile type iptc\0\nIPTC profile\n      20\n" + IPTC.hex("\n", 8).encode() + b"\n"
    source = write_png("in.png", [(b"tEXt", text), (b"zTXt", b"Malformed\0\0text")])
    assert read_with_exiv2(convert_file(source, ".jpg"))["Iptc.Application2.Credit"] == "Archives"


def test_malformed_metadata_is_reported_and_does_not_fail_the_job():
    path = write_jpeg("in.jpg", [(0xE1, b"Exif\0\0II*\0\xff\xff\0\0"), (0xE1, b"http://ns.adobe.com/xap/1.0/\0<a>")])
    [remark] = restore(path, save_image("mask.png", make_mask())).remarks
    assert remark.endswith("malformed EXIF tags, malformed XMP.")
