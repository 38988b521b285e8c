"""Bands, depths, layouts and pages of TIFF and JPEG 2000 files, and damaged files."""

import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import pyvips
import rasterio
import tifffile
from helpers import read_pixels, save_image
from image_files import WIDE_GAMUT, read_with_gdal, write_png, write_with_gdal
from images import WALL, assert_unmasked_unchanged, make_image, make_mask, run_pipeline
from PIL import Image, ImageOps

from intonaco import IntonacoError, Project, clean, restore
from intonaco.io.images import ColorManagedImage, read_image, write_image

MASK = make_mask()
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(autouse=True)
def mask_file(working_directory):
    save_image("mask.png", MASK)


@pytest.mark.parametrize("suffix", [".tif", ".jp2"])
@pytest.mark.parametrize(("photometric", "extra_samples"), [("rgb", (0,)), ("rgb", (0, 2, 0)), ("minisblack", (0, 0))])
def test_extra_bands_are_carried_through_with_their_tags(photometric, extra_samples, suffix):
    colors = make_image()[..., : 3 if photometric == "rgb" else 1]
    pixels = np.dstack(
        [colors, *(np.full(MASK.shape, 255, np.uint8) if kind else MASK.view(np.uint8) for kind in extra_samples)]
    )
    tifffile.imwrite("in.tif", pixels, photometric=photometric, extrasamples=extra_samples, planarconfig="contig")
    result = clean("in.tif", f"out{suffix}").path
    expected = read_pixels(clean(save_image("plain.png", colors.squeeze())).path)
    assert (read_with_gdal(result) == np.dstack([expected, pixels[..., colors.shape[2] :]])).all()
    with rasterio.open(result) as dataset:
        assert [band.name == "alpha" for band in dataset.colorinterp[colors.shape[2] :]] == [
            kind == 2 for kind in extra_samples
        ]
    with pytest.raises(IntonacoError, match="cannot hold extra bands"):
        clean("in.tif", "out.png")


def test_associated_alpha_keeps_its_stored_values():
    alpha = np.full(MASK.shape, 128, np.uint8)
    pixels = np.dstack([make_image() // 2, alpha])
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    with tifffile.TiffFile(restore("in.tif", "mask.png").path) as file:
        written = file.asarray()
        assert file.pages.first.extrasamples == (1,)
    assert_unmasked_unchanged(pixels, written, MASK)
    straight = read_pixels(restore(save_image("straight.png", make_image()), "mask.png").path)
    assert np.abs(2 * written[..., :3].astype(int) - straight)[MASK].mean() < 2
    result = restore("in.tif", "mask.png", "out.png")
    assert np.abs(np.asarray(Image.open("out.png"), int)[..., :3] - make_image())[~MASK].max() <= 2
    assert "associated alpha" in result.remarks[0]


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 32, "blockysize": 32, "interleave": "band"}])
@pytest.mark.parametrize(
    "options",
    [{"compress": codec} for codec in ("zstd", "lzma", "lzw", "packbits", "lerc")]
    + [{"nbits": 12}, {"compress": "deflate", "predictor": 2, "endianness": "big"}],
)
def test_tiff_codecs_and_layouts_round_trip(options, layout):
    pixels = make_image(dtype=np.uint16) >> 16 - options.get("nbits", 16)
    write_image(read_image(write_with_gdal("in.tif", pixels, photometric="rgb", **options, **layout)), Path("out.tif"))
    assert (read_with_gdal("out.tif") == pixels).all()
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages.first.bitspersample, file.pages.first.is_tiled) == (options.get("nbits", 16), bool(layout))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw")],
)
def test_tiff_color_models_decode_as_in_libtiff(mode, compression):
    Image.fromarray(make_image()).convert(mode).save("in.tif", compression=compression)
    expected = np.asarray(Image.open("in.tif").convert("RGB"), int)
    assert np.abs(read_pixels("in.tif") - expected).max() <= 1


@pytest.mark.parametrize("sub_ifds", [False, True])
def test_pyramid_comes_back_as_a_pyramid(sub_ifds):
    options = {"pyramid": True, "tile": True, "tile_width": 16, "tile_height": 16, "subifd": sub_ifds}
    pyvips.Image.new_from_array(make_image(), interpretation="srgb").tiffsave("in.tif", **options)
    result = restore("in.tif", "mask.png").path
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile(result) as after:
        assert [level.shape for level in after.series[0].levels] == [level.shape for level in before.series[0].levels]
    full, half = (
        pyvips.Image.tiffload(str(result), **options) for options in ({}, {"subifd": 0} if sub_ifds else {"page": 1})
    )
    assert (full.shrink(2, 2) - half).abs().avg() < 2


def test_main_page_is_selected_and_a_stack_is_rejected():
    def write_pages(*pages):
        with tifffile.TiffWriter("in.tif") as writer:
            for pixels, options in pages:
                writer.write(pixels, metadata=None, **options)

    image, thumbnail = make_image(), make_image()[::4, ::4]
    for pages in (
        [(thumbnail, {"subfiletype": 1, "subifds": 1, "extratags": [(315, "s", 0, "Zoe")]}), (image, {})],
        [(thumbnail, {}), (image, {"extratags": [(315, "s", 0, "Zoe")]})],
    ):
        write_pages(*pages)
        result = Image.open(restore("in.tif", "mask.png", overwrite=True).path)
        assert_unmasked_unchanged(image, np.asarray(result), MASK)
        assert result.tag_v2[315] == "Zoe"
    write_pages(
        *((level, {"subfiletype": 2, "tile": (16, 16)}) for level in (image, image[::2, ::2]))
    )  # As ImageMagick.
    assert (read_pixels("in.tif") == image).all()
    for other in (image[:60, :75], image[:10, :70], image[::2, ::2]):
        write_pages((image, {}), (other, {}))
        with pytest.raises(IntonacoError, match="2 pages"):
            read_pixels("in.tif")


@pytest.mark.parametrize("bit_depth", [8, 12, 16])
@pytest.mark.parametrize("band_count", [1, 3])
def test_jpeg_2000_round_trips(bit_depth, band_count):
    pixels = (
        make_image(channels=band_count)
        if bit_depth == 8
        else make_image(channels=band_count, dtype=np.uint16) >> 16 - bit_depth
    )
    write_with_gdal("in.jp2", pixels, "JP2OpenJPEG", reversible=True, quality=100, nbits=bit_depth)
    result = restore("in.jp2", "mask.png").path
    assert result.name == "in.restored.jp2"
    assert_unmasked_unchanged(pixels, read_with_gdal(result), MASK)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 4), (1030, 1025, 1)])
@pytest.mark.parametrize("suffix", [".jp2", ".png", ".tif", ".psd", ".ora"])
def test_image_of_any_size_round_trips(suffix, shape):
    pixels = (np.indices(shape).sum(0) % 200 + 1).astype(np.uint8)
    write_image(ColorManagedImage(pixels), Path(f"out{suffix}"))
    assert np.array_equal(read_pixels(f"out{suffix}"), pixels)


def test_bare_codestream_gives_a_jp2_file():
    Path("in.j2k").write_bytes(imagecodecs.jpeg2k_encode(make_image(), codecformat="j2k", reversible=True))
    assert_unmasked_unchanged(make_image(), np.asarray(Image.open(restore("in.j2k", "mask.png").path)), MASK)


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_sensor_values_are_processed_at_their_real_range(bit_depth):
    scale, full = 65535 / (2**bit_depth - 1), make_image(dtype=np.uint16)
    narrow = (full / scale).round().astype(np.uint16)
    tifffile.imwrite("full.tif", full, iccprofile=WIDE_GAMUT)
    tifffile.imwrite("narrow.tif", narrow, iccprofile=WIDE_GAMUT)
    tifffile.imwrite("painted.tif", np.where(MASK[..., None], np.uint16(65535), narrow), iccprofile=WIDE_GAMUT)
    first, second = clean("full.tif", strength=1), clean("narrow.tif", strength=1)
    assert np.abs(read_pixels(first.path) - scale * read_pixels(second.path)).mean() < 65
    assert second.record.mean_change == pytest.approx(first.record.mean_change, rel=0.1)
    first, second = restore("full.tif", "mask.png"), restore("painted.tif", "mask.png")
    assert np.abs(read_pixels(first.path) - scale * read_pixels(second.path))[MASK].mean() < 200


DAMAGEABLE_FILES = {
    "lzw.tif": {"compression": "tiff_lzw"},
    "deflate.tif": {"compression": "tiff_adobe_deflate"},
    "jpeg.tif": {"compression": "jpeg"},
    "plain.jpg": {"quality": 90},
    "optimized.jpg": {"quality": 90, "optimize": True},
    "coarse.jpg": {"quality": 20, "optimize": True},
    "restarts.jpg": {"restart_marker_rows": 1},
    "plain.png": {},
    "progressive.jpg": {"quality": 90, "progressive": True},
    "packbits.tif": {"compression": "packbits"},
    "zstd.tif": {"compression": "zstd"},
    "lossy.webp": {"quality": 90},
    "lossless.webp": {"lossless": True},
    "lossless.jp2": {},
}


@pytest.mark.parametrize("name", DAMAGEABLE_FILES)
def test_partly_zeroed_file_is_rejected(name):
    data = save_image(name, WALL, **DAMAGEABLE_FILES[name]).read_bytes()
    assert read_image(data).size == WALL.shape[:2]
    for offset in np.linspace(700, len(data) - 1400, 8).astype(int):
        with pytest.raises(IntonacoError, match="truncated or corrupt"):
            read_image(data[:offset] + bytes(512) + data[offset + 512 :], name)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "lzma", "jpeg", "packbits", "jp2", "psd", "ora"])
def test_file_without_its_last_bytes_is_rejected(compression):
    if compression in ("jp2", "psd", "ora"):
        write_image(read_image(save_image("in.png", WALL)), path := Path(f"in.{compression}"))
    else:
        tifffile.imwrite(path := Path("in.tif"), WALL, compression=compression)
    with pytest.raises(IntonacoError, match="truncated or corrupt"):
        read_image(path.read_bytes()[:-200], path.name)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_flat_jpeg_is_not_mistaken_for_a_zeroed_one(level, options):
    pixels = np.full((600, 800, 3), level, np.uint8)
    pixels[300:364, 100:180] = make_image()
    for image in (pixels, pixels[:364], pixels[..., 0]):
        assert read_pixels(save_image("flat.jpg", image, **options))[0, 0, 0] == level


@pytest.mark.parametrize("name", ["lossy.webp", "lossless.webp", "lossless.jp2", "zstd.tif", "packbits.tif"])
def test_wide_margin_is_not_mistaken_for_zeroed_data(name):
    pixels = np.pad(WALL, ((800, 0), (0, 1000), (0, 0)))
    assert np.abs(read_pixels(save_image(name, pixels, **DAMAGEABLE_FILES[name])) - pixels.astype(int)).mean() < 1


def test_project_of_an_earlier_release_keeps_its_unassociated_colors():
    pixels = np.dstack([make_image() // 2, np.full(MASK.shape, 153, np.uint8)])
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    project = Project.create(Path("project"), Path("in.tif"), False)
    assert (project.read_state()[0].pixels == pixels).all()
    index = project.read_index().model_dump_json(exclude={"keeps_associated_alpha"})
    Path("project/project.json").write_text(index)
    assert (project.read_state()[0].pixels == pyvips.Image.tiffload("in.tif").numpy()).all()


def test_image_with_a_profile_survives_pickling():
    image = read_image(save_image("in.png", make_image(), icc_profile=WIDE_GAMUT))
    data, expected = pickle.dumps(image), image.create_preview()
    assert pickle.loads(data).create_preview() == expected


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_pipeline_applies_orientation_and_profile_as_the_commands_do(mural, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = (make_image(80, 64) if orientation == 6 else make_image()) // 2 + 60
    path = save_image("in.png", stored, exif=exif, icc_profile=WIDE_GAMUT)
    filled, expected = run_pipeline(mural, Image.open(path), MASK), read_pixels(restore(path, "mask.png").path)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert_unmasked_unchanged(upright, filled, MASK)
    unmanaged_error = np.abs(run_pipeline(mural, upright, MASK) - expected.astype(int))[MASK].mean()
    assert np.abs(filled - expected.astype(int))[MASK].mean() < min(1, unmanaged_error / 2)


def test_pipeline_never_reduces_16_bits_silently(mural):
    pixels = make_image(dtype=np.uint16)
    Path("in.png").write_bytes(imagecodecs.png_encode(pixels))
    tifffile.imwrite("in.tif", pixels)
    (loaded := Image.open("in.png")).load()
    for image in (pixels, Image.open("in.png"), loaded, [Image.open("in.tif")]):
        with pytest.raises(IntonacoError, match="16-bit"):
            mural(image, MASK)
    assert_unmasked_unchanged(pixels, np.rint(run_pipeline(mural, pixels, MASK, output_type="np") * 65535), MASK)


@pytest.mark.parametrize(
    "options", [{"interleave": "band"}, {"photometric": "minisblack"}, {"nbits": 12}, {"photometric": "ycbcr"}]
)
def test_jpeg_tiff_has_the_values_that_gdal_reads(options):
    pixels = make_image(dtype=np.uint16) >> 4 if "nbits" in options else make_image()
    path = write_with_gdal("in.tif", pixels, compress="jpeg", **options)
    assert np.abs(read_pixels(path) - read_with_gdal(path).astype(int)).max() <= 2


def test_palette_tiff_keeps_its_alpha():
    image = Image.fromarray(make_image()).convert("P").convert("PA")
    image.putalpha(Image.fromarray(make_image(seed=1)[..., 0]))
    image.save("in.tif")
    result = np.asarray(Image.open(restore("in.tif", "mask.png").path))
    assert_unmasked_unchanged(np.asarray(image.convert("RGBA")), result, MASK)


@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xc4", b"\xff\xda"])
def test_jpeg_with_padded_header_is_read(marker):
    data = save_image("in.jpg", make_image()).read_bytes()
    assert (read_image(data.replace(marker, bytes(2) + marker, 1), "in.jpg").pixels == read_pixels("in.jpg")).all()


def test_malformed_png_profile_is_reported():
    result = restore(write_png("in.png", [(b"iCCP", b"name\0\0invalid")]), "mask.png")
    assert "malformed iCCP" in result.record.warnings[0]


@pytest.mark.parametrize("fraction", [0.2, 0.6])
def test_zeroed_lossless_webp_of_the_fastest_method_is_rejected(fraction):
    data = bytearray(save_image("in.webp", WALL, lossless=True, method=0).read_bytes())
    start = int(fraction * len(data))
    data[start : start + 512] = bytes(512)
    with pytest.raises(IntonacoError, match="truncated or corrupt"):
        read_image(bytes(data), "in.webp")
