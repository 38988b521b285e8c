"""Label images and annotation files as masks."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import compute_iou, read_pixels, save_image
from image_files import TRANSFORM, UTM, write_with_gdal
from images import assert_unmasked_unchanged, make_image
from intonaco.pipelines.masks import parse_mask
from PIL import Image
from rasterio.warp import transform_geom
from scipy import ndimage

from intonaco import IntonacoError, load_styles, restore
from intonaco.io.images import read_image
from intonaco.io.masks import read_labels, read_mask

SIZE = (64, 80)
CLASSES = np.zeros(SIZE, np.uint8)
CLASSES[10:30, 20:50], CLASSES[40, 5:70], CLASSES[30:36, 20:30] = 3, 1, 2
FLAKE, OTHER = np.zeros(SIZE, bool), np.zeros(SIZE, bool)
FLAKE[10:30, 20:50], OTHER[40:50, 5:15] = True, True
RING = [[20, 10], [50, 10], [50, 30], [20, 30], [20, 10]]
COLORS = np.uint8([[0, 0, 0], [92, 40, 120], [0, 0, 128], [250, 50, 83]])
pytestmark = pytest.mark.usefixtures("working_directory")


def write_json(name, content, encoding="utf-8"):
    Path(name).write_text(json.dumps(content, ensure_ascii=False), encoding)
    return Path(name)


@pytest.mark.parametrize(
    "values", [(0, 1, 2, 3), (0, 1, 2, 255), (0, 40, 85, 127), (1, 2, 3, 4), (0, 1, 300, 70_000), (-1, 0, 1, 2)]
)
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u8", "f4"])
def test_every_label_of_any_type_is_filled(dtype, values):
    if np.array_equal(table := np.array(values).astype(dtype), values):
        tifffile.imwrite("labels.tif", table[CLASSES])
        assert (read_mask(Path("labels.tif"), "mask", SIZE) == (CLASSES > 0)).all()
        assert (read_labels(Path("labels.tif"), SIZE, selected=[str(values[1])]).mask == (CLASSES == 1)).all()


@pytest.mark.parametrize("count", [20, 250, 600])
def test_every_numbered_flake_is_filled(count):
    labels = np.zeros((40, 40), np.uint8 if count < 256 else np.uint16)
    labels.flat[np.random.default_rng(0).permutation(1600)[:count]] = np.arange(1, count + 1)
    labels = labels.repeat(2, 0).repeat(3, 1)
    result = read_labels(save_image("flakes.png", labels), labels.shape)
    assert (result.indices == labels).all()
    assert result.names == list(map(str, range(1, count + 1)))


@pytest.mark.parametrize("background", [0, 255])
@pytest.mark.parametrize("form", ["rgb.png", "palette.png", "palette.tif", "soft.png", "lossy.jpg"])
def test_every_color_is_filled(form, background):
    colors, classes = np.vstack([np.full(3, background, np.uint8), COLORS[1:]]), ndimage.grey_dilation(CLASSES, 5)
    image = Image.fromarray(classes if "palette" in form else colors[classes])
    if "palette" in form:
        image.putpalette(colors.tobytes())
    if form == "soft.png":
        image = Image.fromarray(ndimage.gaussian_filter(colors[classes], (0.6, 0.6, 0)))
    image.save(form, **{"quality": 95, "subsampling": 0} if "jpg" in form else {})
    minimum = 1 if form[0] in "rp" else 0.93
    assert compute_iou(read_mask(Path(form), "mask", SIZE), classes > 0) >= minimum
    if form != "lossy.jpg":
        assert compute_iou(read_labels(Path(form), SIZE, selected=["#FA3253"]).mask, classes == 3) >= minimum


@pytest.mark.parametrize("quality", [30, 60, 75, 90, 100])
def test_compression_noise_is_not_a_label(quality):
    for name in ("mask.jpg", "mask.webp"):
        assert (read_mask(save_image(name, FLAKE * np.uint8(255), quality=quality), "mask", SIZE) == FLAKE).all()


@pytest.mark.parametrize("sigma", [1, 3])
def test_feathered_edge_is_cut_at_half(sigma):
    soft = ndimage.gaussian_filter(FLAKE * 255.0, sigma).round().astype(np.uint8)
    assert compute_iou(read_mask(save_image("mask.png", soft), "mask", SIZE), soft > 127) > 0.97


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 255), ("i2", -9999), ("f4", np.nan)])
def test_nodata_is_background(dtype, nodata):
    labels = CLASSES.astype(dtype)
    labels[:, :3] = nodata
    assert (read_mask(write_with_gdal("margin.tif", labels, nodata=nodata), "mask", SIZE) == (CLASSES > 0)).all()
    path = write_with_gdal("from-zero.tif", np.where(CLASSES, labels - 1, nodata).astype(dtype), nodata=nodata)
    with pytest.raises(IntonacoError, match="0 may be a label"):
        read_mask(path, "mask", SIZE, invert=None)
    assert (read_labels(path, SIZE, selected=["0,2"]).mask == np.isin(CLASSES, (1, 3))).all()


def test_labels_option_selects_and_replays(cli):
    save_image("wall.png", make_image()), save_image("classes.png", CLASSES)
    arguments = ("restore", "wall.png", "--mask", "classes.png", "--labels")
    assert "no label '7'" in cli(*arguments, "1, 2,7", "-o", "out.png")[1]
    assert_unmasked_unchanged(make_image(), read_pixels("out.png"), np.isin(CLASSES, (1, 2)))
    assert "same pixels" in cli("replay", "out.png")[1]
    assert "has no label 'crack'; it has 1, 2, 3" in cli(*arguments, "crack")[0]
    assert cli(*arguments, "3", "--project", "project")[0] == 0
    assert "same pixels" in cli("replay", "project")[1]


def test_doubtful_polarity_needs_a_choice(cli):
    save_image("wall.png", make_image()), save_image("mask.png", ~FLAKE)
    assert "polarity is in doubt" in cli("restore", "wall.png", "--mask", "mask.png")[0]
    for option, expected in (("--invert-mask", FLAKE), ("--no-invert-mask", ~FLAKE)):
        assert cli("restore", "wall.png", "--mask", "mask.png", option, "-o", "out.png", "--overwrite")[0] == 0
        assert_unmasked_unchanged(make_image(), read_pixels("out.png"), expected)
    assert "same pixels" in cli("replay", "out.png")[1]


def write_labelme():
    bitmap = base64.b64encode(save_image("bitmap.png", np.ones((10, 10), np.uint8)).read_bytes()).decode()
    shapes = [
        {"label": "écaille", "points": RING[:4], "shape_type": "polygon"},
        {"label": "hole", "points": [[5, 40], [14, 49]], "shape_type": "mask", "mask": bitmap},
    ]
    return write_json("a.json", {"shapes": shapes, "imageHeight": 64, "imageWidth": 80}, "utf-16")


def write_coco(counts):
    images = [
        {"id": 1, "file_name": "west/wall.png"},
        {"id": 2, "file_name": "East\\Wall.JPG", "width": 80, "height": 64},
    ]
    annotations = [
        {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]},
        {"image_id": 2, "category_id": 1, "segmentation": [np.ravel(RING).tolist()]},
        {"image_id": 2, "category_id": 2, "segmentation": {"size": SIZE, "counts": counts}},
    ]
    categories = [{"id": 1, "name": "écaille"}, {"id": 2, "name": "hole"}]
    return write_json("a.json", {"images": images, "annotations": annotations, "categories": categories}, "utf-8-sig")


def write_cvat():
    text = """<?xml version="1.0" encoding="ISO-8859-1"?><annotations><image name="other.png"/>
    <image name="wall.png" width="80" height="64">
    <box label="écaille" xtl="25" ytl="5" xbr="45" ybr="35" rotation="90"/>
    <mask label="hole" rle="0, 100" left="5" top="40" width="10" height="10"/>
    <tag label="north"/></image></annotations>"""
    Path("a.xml").write_text(text, "latin-1")
    return Path("a.xml")


def write_geojson(convert_point, crs=None, **members):
    features = []
    for key, label, ring in (
        ("Class", "écaille", RING),
        ("name", "hole", [[5, 40], [15, 40], [15, 50], [5, 50], [5, 40]]),
    ):
        geometry = {"type": "MultiPolygon", "coordinates": [[[convert_point(point) for point in ring]]]}
        features.append(
            {
                "type": "Feature",
                "properties": {key: label},
                "geometry": transform_geom(UTM, crs, geometry) if crs else geometry,
            }
        )
    return write_json("a.geojson", {"type": "FeatureCollection", "features": features} | members)


ANNOTATION_WRITERS = {
    "labelme": write_labelme,
    "coco runs": lambda: write_coco([360, *[10, 54] * 9, 10, 4174]),
    "coco string": lambda: write_coco("X;:f1" + "0" * 17 + "hP4"),
    "cvat": write_cvat,
    "geojson in pixels": lambda: write_geojson(tuple),
    "geojson from qgis": lambda: write_geojson(lambda point: (point[0], -point[1])),
    "geojson on the map": lambda: write_geojson(lambda point: TRANSFORM @ tuple(point)),
    "geojson in degrees on the map": lambda: write_geojson(lambda point: TRANSFORM @ tuple(point), "EPSG:4326"),
    "geojson in pixels on the map": lambda: write_geojson(tuple),
}


@pytest.mark.parametrize("kind", ANNOTATION_WRITERS)
def test_annotation_files_give_the_same_labels(kind):
    georeference = (
        read_image(write_with_gdal("ortho.tif", make_image())).metadata.georeference if "map" in kind else None
    )
    path, options = ANNOTATION_WRITERS[kind](), {"image_path": Path("east/wall.png"), "georeference": georeference}
    labels = read_labels(path, SIZE, **options)
    assert labels.names == ["écaille", "hole"]
    assert (labels.indices == FLAKE + 2 * OTHER).all()
    assert (read_labels(path, SIZE, selected=["E\u0301caille"], **options).mask == FLAKE).all()


def test_label_names_are_cleaned():
    shapes = [{"label": label, "points": RING} for label in (" crack\0", "crack ", None, "")]
    assert read_labels(write_json("a.json", {"shapes": shapes}), SIZE).names == ["crack", "unlabeled"]


def test_lines_points_and_slivers_are_filled():
    shapes = {
        "linestrip": [[5, 5], [70, 5]],
        "point": [[10, 30]],
        "circle": [[50, 40], [56, 40]],
        "polygon": [[5, 60.6], [70, 60.7], [70, 60.9]],
    }
    path = write_json(
        "a.json", {"shapes": [{"label": kind, "shape_type": kind, "points": points} for kind, points in shapes.items()]}
    )
    indices = read_labels(path, SIZE).indices
    assert indices[[5, 30, 40, 60], [40, 10, 54, 40]].tolist() == [1, 2, 3, 4]
    assert (indices == 3).sum() == pytest.approx(np.pi * 36, rel=0.05)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"shapes": [], "imageWidth": 40, "imageHeight": 32}, "40 x 32 px but the image is 80 x 64"),
        ({"shapes": [{"label": "a"}]}, "lacks the field 'points'"),
        ({"images": [{"file_name": "wall2.png"}], "annotations": []}, "none is named wall.png"),
        ({"type": "Point", "coordinates": [500_000, 4_400_000]}, "no feature inside the image"),
        ({"shapes": [], "imageWidth": np.inf, "imageHeight": 64}, "is not valid"),
        ({"regions": []}, "not a Labelme, COCO or GeoJSON"),
    ],
)
def test_invalid_annotation_file_is_rejected_with_its_cause(content, message):
    with pytest.raises(IntonacoError, match=message):
        restore(save_image("wall.png", make_image()), write_json("a.json", content))


def test_style_notes_are_never_garbled():
    save_image("styles/mine.png", make_image())
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        write_json("styles/mine.json", {"place": "Église", "period": None}, encoding)
        assert load_styles("styles")[0].place == "Église"
    write_json("styles/mine.json", {"place": "Église"}, "cp1252")
    with pytest.raises(IntonacoError, match=r"mine\.json is not UTF-8"):
        load_styles("styles")


@pytest.mark.parametrize("density", [0.03, 0.3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_dither_is_not_a_label(dtype, density):
    noise = (np.random.default_rng(0).random(SIZE) < density) * (np.iinfo(dtype).max // 255)
    levels = np.where(FLAKE, np.iinfo(dtype).max - noise, noise).astype(dtype)
    assert (read_mask(save_image("mask.png", levels), "mask", SIZE) == FLAKE).all()


def test_labels_of_similar_values_or_equal_colors_are_filled():
    tifffile.imwrite("close.tif", CLASSES + 100)
    tifffile.imwrite("wide.tif", np.dstack([np.uint16([0, 1, 2, 1000])[CLASSES]] * 3), photometric="rgb")
    image = Image.fromarray(CLASSES)
    image.putpalette([0, 0, 0, 200, 0, 0] + [0] * 6)
    image.save("palette.png")
    for name in ("close.tif", "wide.tif", "palette.png"):
        assert (read_mask(Path(name), "mask", SIZE) == (CLASSES > 0)).all(), name


@pytest.mark.parametrize("values", [(255, 1, 2, 3), (2, 0, 1, 3), (0, 1, 2, 3)])
def test_selected_labels_are_independent_of_the_polarity(values):
    path = save_image("labels.png", np.uint8(values)[CLASSES])
    for index, value in enumerate(values):
        assert (read_labels(path, SIZE, selected=[str(value)], invert=None).mask == (index == CLASSES)).all()
        assert (read_labels(path, SIZE, selected=[str(value)], invert=True).mask == (index != CLASSES)).all()


@pytest.mark.parametrize("name", ["wall_png.rf.0a1b2c3d4e5f6071.jpg", "images/1/0a1b2c3d-wall.png"])
@pytest.mark.parametrize("segmentation", [RING, [RING], np.ravel(RING).tolist()])
def test_coco_dialects_give_the_same_mask(name, segmentation):
    images = [{"id": 1, "file_name": name}, {"id": 2, "file_name": "east-wall.png"}]
    path = write_json("a.json", {"images": images, "annotations": [{"image_id": 1, "segmentation": segmentation}]})
    assert (read_labels(path, SIZE, image_path=Path("wall.png")).mask == FLAKE).all()


def test_background_label_is_filled_only_if_selected():
    path = write_json("a.json", {"shapes": [{"label": "Background", "points": RING}]})
    assert not read_labels(path, SIZE).mask.any()
    assert (read_labels(path, SIZE, selected=["background"]).mask == FLAKE).all()


@pytest.mark.parametrize("label", ["2", "annotation", "Riss"])
def test_geojson_label_is_selected_from_any_property(label):
    properties = {"class": 2.0, "type": "annotation", "Schaden": "Riss"}
    features = [
        {"type": "Feature", "properties": properties, "geometry": {"type": "Polygon", "coordinates": [RING[:-1]]}},
        {"type": "Feature", "properties": {"id": 2}, "geometry": {"type": "Point", "coordinates": [5, 5]}},
    ]
    assert (read_labels(write_json("a.geojson", features), SIZE, selected=[label]).mask == FLAKE).all()


def test_geojson_crs_is_read_from_a_code_and_degrees_need_a_georeference():
    georeference = read_image(write_with_gdal("ortho.tif", make_image())).metadata.georeference
    path = write_geojson(lambda point: TRANSFORM @ tuple(point), "EPSG:3857")
    write_json(path, json.loads(path.read_bytes()) | {"crs": {"type": "EPSG", "properties": {"code": 3857}}})
    assert (read_labels(path, SIZE, georeference=georeference).mask == FLAKE | OTHER).all()
    with pytest.raises(IntonacoError, match="not georeferenced"):
        read_labels(write_geojson(lambda point: (12 + point[0] / 1e6, 41 + point[1] / 1e6)), SIZE)


def test_dark_label_of_a_16_bit_color_mask_is_kept():
    pixels = np.zeros((40, 40, 3), np.uint16)
    pixels[5:10, 5:10], pixels[20:30, 20:30] = (0, 0, 1), (65535, 0, 0)
    assert (parse_mask(pixels) == pixels.any(2)).all()
