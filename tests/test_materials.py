import cv2
import numpy as np
import pytest
from images import assert_unmasked_unchanged, run_pipeline
from intonaco.pipelines.materials.shapes import ShapeMap
from PIL import Image, ImageDraw

from intonaco import IntonacoError

SKY, OCHRE = (150, 185, 235), (200, 170, 110)
COURSES = np.tile(np.repeat(np.uint8([60, 200]), 6)[:, None], (12, 144))
CORNERS = [(0, 0), (239, 60), (239, 179), (0, 239)]
HOMOGRAPHY = cv2.getPerspectiveTransform(np.float32([(0, 0), (239, 0), (239, 239), (0, 239)]), np.float32(CORNERS))
MASK = np.zeros((240, 240), bool)
MASK[50:190, 70:170] = True


def draw_strokes(*lines):
    image = Image.new("1", (240, 240))
    for line in lines:
        ImageDraw.Draw(image).line(line, 1, 2)
    return np.array(image)


def make_house():
    image = np.where(np.arange(240)[:, None, None] < 100, SKY, OCHRE) + np.zeros((240, 240, 1))
    image[100:] += np.random.default_rng(0).normal(0, 5, (140, 240, 1))
    return image.astype(np.uint8)


# A pediment with a gap at its apex, a roof line that stops short of the mask's border, and a door without a sill.
HOUSE_SKETCH = draw_strokes(
    [(76, 100), (164, 100)],
    [(84, 99), (114, 70)],
    [(121, 67), (156, 99)],
    [(105, 183), (105, 130), (135, 130), (135, 183)],
)


def measure_course_error(result):
    """Return the variation along the wall's courses, relative to that across them."""
    rectified, mask = (cv2.warpPerspective(x, np.linalg.inv(HOMOGRAPHY), (240, 240)) for x in (result, MASK * 1.0))
    columns = np.nonzero(mask > 0.99)[1]
    patch = rectified[60:180, columns.min() + 3 : columns.max() - 3, 0].astype(float)
    return patch.std(1).mean() / patch.std(0).mean()


def test_each_shape_gets_its_own_material(building):
    points = {(120, 90): "red", (85, 150): "surroundings", (120, 160): "opening", (75, 55): "sky"}
    style_map = [{"point": point, "style": style} for point, style in points.items()]
    image = make_house()
    result = run_pipeline(building, image, MASK, HOUSE_SKETCH, style_map=style_map)
    assert_unmasked_unchanged(image, result, MASK)
    red, _, blue = result[85:95, 110:130].mean((0, 1))
    assert red > 2 * blue and result[135:185, 110:130].max() < 70
    for wall in (result[105:188, 72:100], result[105:188, 140:168]):
        assert np.abs(wall.mean((0, 1)) - OCHRE).max() < 4 and 2.5 < wall[..., 0].std() < 7
    assert np.abs(result[50:62, 70:170].astype(int) - SKY).max() <= 2
    hidden = np.where(MASK[..., None], np.uint8(255), image)
    assert (run_pipeline(building, hidden, MASK, HOUSE_SKETCH, style_map=style_map) == result).all()


def test_unmapped_shapes_take_the_default_style(building):
    style_map = [{"point": (120, 90), "style": "red"}]
    result = run_pipeline(building, make_house(), MASK, HOUSE_SKETCH, style="blue", style_map=style_map)
    assert result[85:95, 110:130].mean((0, 1)).argmax() == 0 and result[140:180, 110:130].mean((0, 1)).argmax() == 2


def test_one_point_opens_all_panes_and_keeps_the_bars(building):
    sketch = draw_strokes([(100, 120), (140, 120), (140, 170), (100, 170), (100, 120)], [(120, 123), (120, 167)])
    result = run_pipeline(building, make_house(), MASK, sketch, style_map=[{"point": (110, 140), "style": "opening"}])
    assert result[130:160, [110, 130]].max() < 70 and result[130:160, 119:122, 0].max(1).min() > 120


@pytest.mark.parametrize("options", [{}, {"wall_corners": CORNERS, "perspective": "flat"}])
def test_courses_follow_vanishing_point_or_corners(building, options):
    lines = np.full((240, 240), 190, np.uint8)
    lines[np.arange(240) % 20 < 4] = 190 if options else 90
    wall = np.dstack([cv2.warpPerspective(lines, HOMOGRAPHY, (240, 240), borderValue=190)] * 3)
    aligned, flat = (run_pipeline(building, wall, MASK, None, COURSES, **x) for x in (options, {"perspective": "flat"}))
    assert measure_course_error(aligned) < 0.5 * measure_course_error(flat)


def test_material_takes_shadow_of_its_wall(building):
    wall = (np.where(np.arange(240)[:, None, None] < 120, 0.55, 1) * np.full((240, 240, 3), OCHRE)).astype(np.uint8)
    result = run_pipeline(building, wall, MASK, style_map=[{"point": (120, 120), "style": "red"}])
    assert 0.5 < result[95:110, 75:165].mean() / result[130:145, 75:165].mean() < 0.65


def test_distant_stroke_ends_stay_open():
    shapes = ShapeMap.from_sketch(MASK, draw_strokes([(105, 120), (135, 120)]))
    assert np.unique(shapes.labels[MASK]).size == 1


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({(5, 5): "red"}, "outside the mask"),
        ({(80, 150): "red", (160, 150): "blue"}, "no stroke separates"),
        ({(80, 150): "marble"}, "no style 'marble'"),
        ({(80, 150): "sky"}, "No sky is visible"),
    ],
)
def test_invalid_style_map_is_explained(building, points, message):
    with pytest.raises(IntonacoError, match=message):
        style_map = [{"point": point, "style": style} for point, style in points.items()]
        building(np.full((240, 240, 3), OCHRE, np.uint8), MASK, style_map=style_map)
