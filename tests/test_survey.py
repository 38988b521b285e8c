"""Measurements, files and comparisons of a survey."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
from helpers import read_pixels, read_tree, save_image
from images import FLAKE_MASK, FLAKED, STONE, WALL, make_plaster
from intonaco.pipelines.damage_map import DamageMap

from intonaco import IntonacoError, detect, survey
from intonaco.data.noise import generate_fractal_noise
from intonaco.io.images import ColorManagedImage
from intonaco.io.masks import read_labels
from intonaco.surveys.files import write_survey
from intonaco.surveys.measure import survey_image
from intonaco.surveys.scale import parse_scale

ROWS, COLUMNS = np.indices(WALL.shape[:2])


def make_disk(x, y, radius):
    return np.hypot(COLUMNS - x, ROWS - y) < radius


def make_line(start, end, width=3):
    line = shapely.LineString([start, end]).buffer(width / 2, cap_style="flat")
    return shapely.contains_xy(line, COLUMNS, ROWS)


SHAPES = make_disk(60, 70, 30) | make_disk(200, 40, 6) | make_line((60, 150), (180, 240))


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", WALL, dpi=(300, 300))
    save_image("mask.png", SHAPES)


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def edit_json(path, edit):
    document = json.loads(path.read_text())
    edit(document["shapes"])
    path.write_text(json.dumps(document))


def test_regions_have_their_type_and_physical_size(cli):
    assert cli("survey", "wall.png", "--mask", "mask.png", "--scale", "10,10,40,50=2.5cm", "-o", "out")[0] == 0
    lacuna, crack, flake = rows = read_rows("out/wall.png.regions.csv")
    assert [(row["number"], row["type"], row["source"], row["confidence"]) for row in rows] == [
        (str(number), kind, "drawn", "") for number, kind in enumerate(("lacuna", "crack", "flake"), 1)
    ]
    assert float(lacuna["area_mm2"]) == pytest.approx(np.pi * 15**2, 0.01)
    assert (float(crack["length_mm"]), float(crack["width_mm"])) == pytest.approx((75, 1.5), 0.06)
    assert (flake["centroid_x_px"], flake["centroid_y_px"], flake["length_mm"]) == ("200.5", "40.5", "")
    svg = ElementTree.parse("out/wall.png.map.svg")
    assert {"1", "2", "3", "20 mm", "crack (1)"} <= {element.text for element in svg.iterfind(".//{*}text")}


@pytest.mark.parametrize("degrees", [0, 10, 22, 45, 70, 90])
def test_crack_length_is_accurate_at_any_angle(degrees):
    end = 20 + 200 * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    (region,) = survey_image(ColorManagedImage(WALL), "wall", make_line((20, 20), end)).regions
    assert region.length == pytest.approx(200, 0.06)


def test_long_patch_of_flaking_is_not_a_crack():
    lace = make_line((10, 10), (240, 240), 50) & (
        generate_fractal_noise(np.random.default_rng(0), (256, 256), 8, 0) > -0.8
    )
    assert survey_image(ColorManagedImage(WALL), "wall", lace).regions[0].type == "lacuna"


def test_resolution_tag_is_not_a_scale():
    (item,) = survey("wall.png", "out", "mask.png").items
    assert (item.unit, sum(region.area for region in item.regions)) == ("px", SHAPES.sum())


@pytest.mark.parametrize(("text", "meters"), [("0.5 mm/px", 5e-4), ("254DPI", 1e-4), ("0,0,30,40 = 1m", 0.02), (2, 2)])
def test_parse_scale(text, meters):
    assert parse_scale(text) == pytest.approx(meters)


@pytest.mark.parametrize("text", ["0.5", "0mm", "-1mm", "0dpi", "5,5,5,5=1m", "0,0,1,1=3dpi", float("nan")])
def test_parse_scale_rejects_ambiguous_and_degenerate_values(text):
    with pytest.raises(IntonacoError, match="`scale` must"):
        parse_scale(text)


@pytest.mark.parametrize(("epsg", "meters"), [(32646, 1), (2263, 1200 / 3937)])
def test_geojson_lines_up_with_a_rotated_geotiff(epsg, meters):
    transform = rasterio.Affine(0.0016, 0.0006, 654321, 0.0012, -0.0008, 4433221)
    options = {"width": 256, "height": 256, "count": 3, "dtype": "uint8", "crs": epsg, "transform": transform}
    with rasterio.open("geo.tif", "w", **options) as dataset:
        dataset.write(WALL.transpose(2, 0, 1))
    (item,) = survey("geo.tif", "out", "mask.png").items
    document = json.loads(item.files["geojson"].read_text())
    geometries = [shapely.geometry.shape(feature["geometry"]) for feature in document["features"]]
    assert rasterio.CRS.from_user_input(document["crs"]["properties"]["name"]).to_epsg() == epsg
    assert (rasterio.features.rasterize(geometries, SHAPES.shape, transform=transform) == SHAPES).all()
    for geometry, feature in zip(geometries, document["features"], strict=True):
        values = feature["properties"]
        assert geometry.is_valid
        assert values["area_mm2"] == pytest.approx(geometry.area * (1000 * meters) ** 2, 1e-3)
        assert (values["centroid_x_map"], values["centroid_y_map"]) == pytest.approx(
            geometry.centroid.coords[0], abs=1e-5
        )


@pytest.mark.parametrize("seed", range(3))
def test_annotations_read_back_as_the_same_mask(seed):
    field = generate_fractal_noise(np.random.default_rng(seed), (96, 128), 40, 0.3 + 0.3 * seed)
    mask = (field > 0.2) | np.eye(96, 128, dtype=bool)
    paths = write_survey(survey_image(ColorManagedImage(WALL[:96, :128]), "a.png", mask), Path("out"))
    assert (read_labels(paths["annotations"], mask.shape).mask == mask).all()
    assert "polygon" in {shape["shape_type"] for shape in json.loads(paths["annotations"].read_text())["shapes"]}


def test_corrections_change_the_source_and_type_and_are_never_overwritten(monkeypatch):
    monkeypatch.delenv("INTONACO_MODELS")
    (first,) = survey(save_image("flaked.png", FLAKED), "first").items
    assert {region.source for region in first.regions} == {"detected"}
    assert first.regions[0].confidence > 0.5

    def correct_shapes(shapes):
        shapes[0]["points"] = (np.array(shapes[0]["points"]) + 2).tolist()
        y, x = np.unravel_index(
            cv2.distanceTransform(1 - FLAKE_MASK.view(np.uint8), cv2.DIST_L2, 3).argmax(), (256, 256)
        )
        shapes.append({"label": "=<盐>", "shape_type": "circle", "points": [[int(x), int(y)], [int(x) + 5, int(y)]]})

    edit_json(path := first.files["annotations"], correct_shapes)
    (second,) = survey("flaked.png", "second", "first").items
    sources = [region.source for region in second.regions]
    assert (sources[0], sources.count("drawn"), "detected" in sources) == ("corrected", 1, True)
    assert [row["type"] for row in read_rows(second.files["csv"]) if row["source"] == "drawn"] == ["'=<盐>"]
    assert "=<盐> (1)" in "".join(ElementTree.parse(second.files["svg"]).getroot().itertext())
    before = read_tree()
    with pytest.raises(IntonacoError, match="exists and differs"):
        survey("flaked.png", "first")
    with pytest.raises(IntonacoError, match="is an input"):
        survey("flaked.png", "first", path, overwrite=True)
    assert read_tree() == before
    (third,) = survey("flaked.png", "third", detect("flaked.png").path).items
    assert third.regions == first.regions


@pytest.mark.parametrize("is_monochrome", [False, True])
def test_compare_finds_new_and_grown_damage_under_another_view_and_light(is_monochrome):
    old, grown = make_disk(60, 70, 14) | make_disk(190, 190, 10), make_disk(198, 190, 18)
    new = make_disk(170, 80, 9) | make_line((50, 150), (110, 210))
    plaster, mask = make_plaster((235, 230, 215)), old | grown | new | make_disk(249, 128, 5)
    earlier = np.where(old[..., None], plaster, WALL) / 255
    light = (0.65 + 0.3 * COLUMNS / 256 - 0.2 * np.exp(-((ROWS - 120) ** 2) / 3000))[..., None] * (1, 0.92, 0.8)
    earlier = (
        255 * (earlier.mean(2, keepdims=True).repeat(3, 2) if is_monochrome else earlier * light) ** 0.85
    ).astype(np.uint8)
    homography = np.array([[1.2, 0.15, 5], [-0.12, 1.15, 45], [2e-4, 1e-4, 1]])
    view = cv2.warpPerspective(earlier, homography, (290, 340), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    save_image("now.png", np.where(mask[..., None], plaster, WALL))
    result = survey(
        "now.png", "out", save_image("now-mask.png", mask), compare=save_image("1990.jpg", view, quality=90)
    )
    regions = {tuple(round(x / 10) for x in region.centroid): region for region in result.items[0].regions}
    expected = {(6, 7): "unchanged", (20, 19): "grown", (17, 8): "new", (8, 18): "new", (25, 13): "not covered"}
    assert {key: region.change for key, region in regions.items()} == expected
    assert regions[20, 19].new_area == pytest.approx((grown & ~old).sum(), 0.15)
    assert "Earlier image" in result.report.read_text()


def test_compare_adds_a_change_that_detection_missed():
    now = np.where(make_disk(128, 128, 8)[..., None], 255, WALL).astype(np.uint8)
    detected = DamageMap(np.zeros(SHAPES.shape, np.uint8))
    (region,) = survey_image(ColorManagedImage(now), "now", None, detected, None, ColorManagedImage(WALL)).regions
    assert (region.change, region.needs_review, region.pixel_count) == ("new", True, pytest.approx(200, 0.15))


def test_directory_continues_after_a_failure(cli):
    for name in ("a.png", "deep/b.tif", "unpaired.png"):
        save_image(f"scans/{name}", WALL)
    save_image("masks/deep/b.png", np.zeros_like(SHAPES))
    shutil.copy("mask.png", "masks/a.png")
    arguments = ("survey", "scans", "--mask", "masks", "-o", "scans/survey", "--site", "<b>Cave 45")
    code, output = cli(*arguments)
    assert (code, "unpaired.png: failed: There is no mask" in output) == (1, True)
    assert [len(read_rows(f"scans/survey/{name}.regions.csv")) for name in ("a.png", "deep/b.tif")] == [3, 0]
    assert Path("scans/survey/report.html").read_text().count("&lt;b&gt;Cave 45") == 2
    assert cli(*arguments) == (code, output)
    assert (
        cli("restore", "scans/a.png", "--mask", "scans/survey/a.png.labels.json", "--labels", "crack", "-o", "r.png")[0]
        == 0
    )
    assert 0 < (read_pixels("r.png") != WALL).any(2).sum() <= make_line((60, 150), (180, 240)).sum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--mask mask.png --compare stone.png", "does not show the same wall"),
        ("--mask missing.png", "does not exist"),
        ("--mask mask.png --sensitivity 1", "apply to detection"),
        ("--labels crack", "`labels` selects"),
        ("--scale 3", "`scale` must"),
    ],
)
def test_invalid_survey_is_rejected_before_writing(cli, arguments, message):
    save_image("stone.png", STONE)
    assert message in cli("survey", "wall.png", "-o", "out", *arguments.split())[0]
    assert not Path("out").exists()
