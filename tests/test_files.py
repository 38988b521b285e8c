"""Pixels and metadata are preserved from input to output."""

import io
import struct
import time
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import read_pixels, save_image
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import WIDE_GAMUT, encode_chunk
from images import assert_unmasked_unchanged, make_image, make_mask
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from intonaco import IntonacoError, clean, restore
from intonaco.io.images import read_image

MASK = make_mask()
ARTIST, RIGHTS = "Zoë (studio) 王", "© Museum"
LAYOUTS = {"gray": 1, "gray-alpha": 2, "rgb": 3, "rgb-alpha": 4, "cmyk": 4}


@pytest.fixture(autouse=True)
def mask_file(working_directory):
    save_image("mask.png", MASK)


def write_tiff(name, pixels, layout="rgb", **options):
    photometric = {"gray": "minisblack", "rgb": "rgb", "cmyk": "separated"}[layout.split("-")[0]]
    options |= {"extrasamples": ["unassalpha"], "planarconfig": "contig"} if "alpha" in layout else {}
    tifffile.imwrite(name, pixels[..., 0] if layout == "gray" else pixels, photometric=photometric, **options)


@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(2, 150), st.integers(2, 150)),
    layout=st.sampled_from(list(LAYOUTS)),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    suffix=st.sampled_from([".tif", ".png"]),
    fraction=st.floats(0, 0.9),
    seed=st.integers(0, 999),
)
def test_intact_pixels_never_change(size, layout, dtype, suffix, fraction, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(np.iinfo(dtype).max + 1, size=(*size, LAYOUTS[layout]), dtype=dtype)
    mask = make_image(*size, seed=seed)[..., 0] if seed % 2 else rng.random(size)
    mask = mask > np.quantile(mask, 1 - fraction)
    write_tiff("in.tif", pixels, layout, iccprofile=WIDE_GAMUT if layout == "rgb" else None)
    result = restore(
        "in.tif",
        save_image("random.png", mask),
        "out.tif" if layout == "cmyk" else f"out{suffix}",
        preset="fast",
        invert_mask=False,
        overwrite=True,
    )
    written = (tifffile if result.path.suffix == ".tif" else imagecodecs).imread(result.path).reshape(pixels.shape)
    assert written.dtype == dtype
    assert (written == pixels)[~mask].all()
    assert "alpha" not in layout or (written == pixels)[..., -1].all()


@pytest.mark.parametrize(
    "options",
    [{"bigtiff": True}, {"byteorder": ">"}, {"tile": (16, 16), "compression": "lzw"}, {"planarconfig": "separate"}],
)
def test_every_tiff_layout_gives_the_same_result(options):
    pixels = make_image(dtype=np.uint16)
    write_tiff("plain.tif", pixels)
    write_tiff("壁画 é [1].TIFF", pixels.transpose(2, 0, 1) if "planarconfig" in options else pixels, **options)
    result = restore("壁画 é [1].TIFF", "mask.png")
    assert result.path.name == "壁画 é [1].restored.TIFF"
    assert (tifffile.imread(result.path) == tifffile.imread(restore("plain.tif", "mask.png").path)).all()
    assert (tifffile.imread(result.path)[MASK] % 257 != 0).mean() > 0.9  # The fill has 16 bits too.


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_oriented_image_aligns_with_its_mask_and_is_saved_upright(orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    stored = make_image(80, 64) if orientation > 4 else make_image()
    path = save_image(f"in{suffix}", stored, exif=exif, lossless=True)
    displayed = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    result = Image.open(restore(path, "mask.png", preset="fast").path)
    assert result.getexif().get(274, 1) == 1
    assert_unmasked_unchanged(displayed, np.asarray(result), MASK)


@pytest.mark.parametrize("target", [".tif", ".png", ".jpg", ".webp"])
@pytest.mark.parametrize("source", [".tif", ".png", ".jpg"])
def test_profile_resolution_and_authorship_are_preserved(source, target):
    xmp = (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        b'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="Cave 45"/></rdf:RDF></x:xmpmeta>'
    )
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[315], exif[33432] = ARTIST.encode(), RIGHTS.encode()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    if source == ".tif":
        tags = [(315, "s", 0, exif[315]), (33432, "s", 0, exif[33432]), (700, 1, len(xmp), xmp)]
        write_tiff(
            "in.tif", make_image(), iccprofile=WIDE_GAMUT, resolution=(600, 300), resolutionunit=2, extratags=tags
        )
    else:
        exif[282], exif[283], exif[296] = 600, 300, 2
        save_image(
            f"in{source}", make_image(), icc_profile=WIDE_GAMUT, dpi=(600, 300), exif=exif, xmp=xmp, pnginfo=text
        )
    result = Image.open(restore(f"in{source}", "mask.png", f"out{target}").path)
    tags = result.getexif()
    assert result.info["icc_profile"] == WIDE_GAMUT
    assert [float(value) for value in result.info.get("dpi") or (tags[282], tags[283])] == pytest.approx(
        [600, 300], abs=0.1
    )
    assert [tags[code].encode("latin-1").decode() for code in (315, 33432)] == [ARTIST, RIGHTS]
    assert b"Cave 45" in result.info["xmp"]
    assert b"compositeWithTrainedAlgorithmicMedia" in result.info["xmp"]


def test_models_receive_srgb(working_directory):
    path = save_image("wide.png", make_image() // 2 + 60, icc_profile=WIDE_GAMUT)
    profile = ImageCms.ImageCmsProfile(io.BytesIO(WIDE_GAMUT))
    expected = ImageCms.profileToProfile(Image.open(path), profile, ImageCms.createProfile("sRGB"), 1)
    assert np.abs(np.asarray(read_image(path).create_preview(), int) - expected).mean() < 1
    tagged = save_image(
        "tagged.png", make_image(), icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    )
    plain = save_image("plain.png", make_image())
    assert (read_pixels(restore(tagged, "mask.png").path) == read_pixels(restore(plain, "mask.png").path)).all()


@pytest.mark.parametrize(("layout", "color"), [("rgb", (20, 240, 30)), ("cmyk", (200, 10, 180, 90))])
def test_out_of_gamut_color_is_filled_without_a_tint(legacy_mural, working_directory, layout, color):
    write_tiff("in.tif", np.full((*MASK.shape, len(color)), color, np.uint8), layout, iccprofile=WIDE_GAMUT)
    image = read_image(working_directory / "in.tif")
    image.pixels[MASK] = 0
    legacy_mural(image, MASK, output_type="buffer")
    assert np.abs(image.pixels.astype(int) - color).max() <= 1


def test_palette_transparency_and_16_bit_gray_are_preserved():
    palette = Image.fromarray(make_image()).quantize(32)
    palette.save("palette.png", transparency=3)
    expected = np.asarray(Image.open("palette.png").convert("RGBA"))
    assert_unmasked_unchanged(expected, np.asarray(Image.open(restore("palette.png", "mask.png").path)), MASK)
    gray = make_image(dtype=np.uint16)[..., 0]
    cleaned = np.asarray(Image.open(clean(save_image("gray.png", gray)).path))
    assert 0 < np.abs(cleaned.astype(int) - gray).mean() < 2000


def test_region_erased_to_transparency_becomes_opaque():
    path = save_image("erased.png", np.dstack([make_image(), ~MASK * np.uint8(255)]))
    assert (read_pixels(restore(path, "mask.png").path)[..., 3] == 255).all()


def test_default_output_is_lossless_and_matches_its_extension():
    Image.fromarray(make_image()).convert("CMYK").save("cmyk.jpg")
    formats = {
        save_image("photo.JPG", make_image()).name: "PNG",
        save_image("misnamed.png", make_image(), format="JPEG").name: "PNG",
        save_image("lossy.webp", make_image(), quality=60).name: "WEBP",
        "cmyk.jpg": "TIFF",
    }
    for name, expected in formats.items():
        result = Image.open(restore(name, "mask.png").path)
        assert result.format == expected
        assert_unmasked_unchanged(np.asarray(Image.open(name)), np.asarray(result), MASK)


def test_output_format_with_less_depth_is_rejected():
    write_tiff("deep.tif", make_image(dtype=np.uint16))
    with pytest.raises(IntonacoError, match="cannot hold 16-bit"):
        restore("deep.tif", "mask.png", "out.jpg")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_truncated_file_is_rejected(working_directory, suffix):
    path = save_image(f"cut{suffix}", make_image())
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(IntonacoError, match="truncated"):
        restore(path, "mask.png")
    assert len(list(working_directory.iterdir())) == 2


def test_unsupported_file_is_rejected_quickly(working_directory):
    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    (working_directory / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT", zlib.compress(bytes(99)))
    )
    (working_directory / "text.png").write_text("<svg/>")
    tifffile.imwrite("float.tif", make_image().astype(np.float32), photometric="rgb")
    tifffile.imwrite("stack.tif", np.stack([make_image()] * 2))
    start_time = time.monotonic()
    for name, message in {
        "huge.png": "limit",
        "text.png": "not a TIFF",
        "float.tif": "16-bit",
        "stack.tif": "2 pages",
    }.items():
        with pytest.raises(IntonacoError, match=message):
            read_image(working_directory / name)
    assert time.monotonic() - start_time < 2
