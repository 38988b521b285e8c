"""Results, masks and layers line up with their orthophoto when GDAL opens them."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from helpers import read_pixels, save_image
from image_files import TRANSFORM, UTM, read_with_gdal, write_with_gdal
from images import FIXTURES, assert_unmasked_unchanged, make_image, make_mask
from rasterio.control import GroundControlPoint

from intonaco import IntonacoError, Project, detect, export_image, package, restore, verify
from intonaco.io.images import read_image, write_image

MASK = make_mask()
WORLD_FILE = "0.002\n0\n0\n-0.002\n500000.001\n4399999.999\n"
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(autouse=True)
def mask_file(working_directory):
    save_image("mask.png", MASK)


def assert_lines_up(path, crs=UTM):
    with rasterio.open(path) as dataset:
        assert dataset.transform.almost_equals(TRANSFORM, 1e-7), path
        assert dataset.crs == crs, path


@pytest.mark.parametrize("suffix", [".tif", ".png", ".jp2"])
def test_results_layers_and_maps_keep_the_georeferencing(suffix):
    write_with_gdal("ortho.tif", make_image(), nodata=0)
    result = restore("ortho.tif", "mask.png", f"out/a{suffix}", layer=True, candidates=2)
    for path in (*result.files.values(), restore(result.path, "mask.png", "again.tif").path):
        assert_lines_up(path)
        with rasterio.open(path) as dataset:
            assert dataset.nodata == 0
    assert not verify("out").problems
    restore(save_image("plain.png", make_image()), "mask.png", result.path, overwrite=True)
    assert {path.name for path in Path("out").iterdir()} == {f"a{suffix}", f"a{suffix}.json"}


def test_detected_mask_is_a_geotiff_whose_damage_is_valid_data():
    result = detect(write_with_gdal("ortho.tif", make_image(), nodata=255), model=FIXTURES / "format-2/mural")
    assert result.path.name == "ortho.mask.tif"
    assert_lines_up(result.path)
    with rasterio.open(result.path) as dataset:
        assert dataset.nodata is None


@pytest.mark.parametrize(("name", "world_name"), [("a.jpg", "a.jgw"), ("a.TIF", "a.TFW"), ("a.png", "a.wld")])
def test_world_file_and_prj_follow_the_image(name, world_name):
    save_image(name, make_image())
    Path(world_name).write_text(WORLD_FILE)
    Path("a.prj").write_text(UTM.to_wkt(version="WKT1_ESRI"))
    assert_lines_up(restore(name, "mask.png", "b.tif").path)
    assert Path("b.tfw").read_text() == WORLD_FILE
    restore(name, "mask.png", project="project")
    Path(world_name).unlink()
    assert_lines_up(export_image(Project("project"), "c.png")["result"])
    assert_lines_up(next(package("project", "bag").rglob("generated-pixels.png")))


@pytest.mark.parametrize("text", [WORLD_FILE.replace(".", ","), "\ufeff" + WORLD_FILE.replace("\n", " \r\n\r\n")])
def test_world_file_as_people_save_it_gives_a_result_that_gdal_reads(text):
    Path("a.pgw").write_text(text)
    assert_lines_up(restore(save_image("a.png", make_image()), "mask.png").path, None)


@pytest.mark.parametrize(
    ("text", "message"), [("1\n0\n0\n-1\n5\n", "has 5"), ("0\n" * 6, "size of zero"), ("a\n" * 6, "six numbers")]
)
def test_invalid_world_file_is_rejected(text, message):
    Path("a.pgw").write_text(text)
    with pytest.raises(IntonacoError, match=message):
        read_image(save_image("a.png", make_image()))


@pytest.mark.parametrize("kind", ["value", "mask band"])
def test_nodata_is_never_context_and_stays_nodata(kind):
    is_valid, results = np.ones(MASK.shape, bool), []
    is_valid[:, 61:] = False
    for value in (0, 255):
        pixels = np.where(is_valid[..., None], make_image(), np.uint8(value))
        write_with_gdal(f"{value}.tif", pixels, **{"nodata": value} if kind == "value" else {"mask": is_valid})
        with rasterio.open(restore(f"{value}.tif", "mask.png").path) as dataset:
            assert (dataset.read_masks().all(0) == is_valid).all()
            results.append(dataset.read()[:, MASK].clip(1, 254))
    assert (results[0] == results[1]).all()


def test_fill_never_has_the_nodata_value():
    pixels = make_image()
    expected = read_pixels(restore(save_image("plain.png", pixels), "mask.png").path)[MASK]
    nodata = int(np.median(expected))
    filled = read_with_gdal(
        restore(write_with_gdal("ortho.tif", pixels * ~MASK[..., None], nodata=nodata), "mask.png").path
    )
    assert (expected == nodata).any()
    assert not (filled[MASK] == nodata).any()


def test_gdal_multiband_orthophoto_is_filled_in_color_and_keeps_its_overviews():
    pixels = make_image(channels=4, dtype=np.uint16)
    write_with_gdal("ortho.tif", pixels, tiled=True, blockxsize=16, blockysize=16, overviews=[2, 4])
    with rasterio.open("ortho.tif", "r+") as dataset:
        dataset.set_band_description(4, "NIR")
    with rasterio.open(result := restore("ortho.tif", "mask.png").path) as dataset:
        assert (dataset.overviews(1), dataset.descriptions[3]) == ([2, 4], "NIR")
    assert_unmasked_unchanged(pixels[..., 1:3], read_with_gdal(result)[..., 1:3], MASK)
    assert (read_with_gdal(result)[..., 3] == pixels[..., 3]).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_upright_result_of_an_oriented_geotiff_covers_the_same_ground(orientation):
    pixels = np.zeros((6, 8), np.uint8)
    pixels[1, 2] = 255
    tags = [(274, 3, 1, orientation), (33550, 12, 3, (2, 2, 0)), (33922, 12, 6, (0, 0, 0, 100, 200, 0))]
    tifffile.imwrite("in.tif", pixels, extratags=tags)
    write_image(read_image(Path("in.tif")), Path("out.tif"))
    with rasterio.open("out.tif") as dataset:
        assert dataset.read(1)[dataset.index(105, 197)] == 255


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_control_points_are_kept(suffix):
    points = [GroundControlPoint(row, column, 10 + column, 20 - row) for row, column in ((0, 0), (60, 0), (0, 70))]
    write_image(read_image(write_with_gdal("in.tif", make_image(), transform=None, gcps=points)), Path(f"out{suffix}"))
    with rasterio.open(f"out{suffix}") as dataset:
        assert ([(point.x, point.y) for point in dataset.gcps[0]], dataset.gcps[1]) == (
            [(10, 20), (10, -40), (80, 20)],
            UTM,
        )


def test_control_points_are_read_from_a_sidecar():
    points = [GroundControlPoint(*values) for values in ((0, 0, 1, 2), (60, 0, 1, 9), (0, 70, 8, 2))]
    write_with_gdal("in.png", make_image(), "PNG", transform=None, gcps=points)
    for name in ("out.png", "out.tif"):
        with rasterio.open(restore("in.png", "mask.png", name).path) as dataset:
            assert [(p.row, p.col, p.x, p.y) for p in dataset.gcps[0]] == [(p.row, p.col, p.x, p.y) for p in points]
            assert dataset.gcps[1] == UTM


def test_mask_of_another_tile_is_rejected():
    write_with_gdal("ortho.tif", make_image())
    write_with_gdal("mask.tif", MASK[..., None] * np.uint8(255))
    assert_lines_up(restore("ortho.tif", "mask.tif").path)
    with rasterio.open("mask.tif", "r+") as dataset:
        dataset.transform = TRANSFORM @ rasterio.Affine.translation(80, 0)
    with pytest.raises(IntonacoError, match="georeferenced 80 px away"):
        restore("ortho.tif", "mask.tif", "other.tif")
