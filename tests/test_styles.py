import json

import numpy as np
import pytest
import torch
from helpers import save_image
from images import run_pipeline
from intonaco.pipelines.inpainters.style_area import find_outlined_area

from intonaco import IntonacoError, SketchGuidedGANPipeline, load_styles

BLUE_WALL = np.full((128, 128, 3), (70, 80, 160), np.uint8)
MASK = np.zeros((128, 128), bool)
MASK[10:118, 10:118] = True


def make_frame(start, stop):
    strokes = np.zeros_like(MASK)
    strokes[start:stop, [start, stop]] = strokes[[start, stop], start:stop] = True
    return strokes


def read_ochre(mask):
    return torch.tensor([[0.8], [0.7], [0.5]]).expand(3, int(mask.sum()))


def measure_redness(pixels):
    return pixels[..., 0].mean() - pixels[..., 2].mean()


def test_style_covers_the_enclosed_area():
    open_frame = make_frame(20, 108)
    open_frame[20, 60:64] = False
    area = find_outlined_area(MASK, open_frame | make_frame(50, 76), 3, read_ochre)
    assert area[30:45, 30:100].all()
    assert not area[12:17].any()
    assert not area[55:72, 55:72].any()


@pytest.mark.parametrize("opening", [24, 40])
def test_style_excludes_the_opening_under_an_arch(opening):
    radius = np.hypot(*(np.indices(MASK.shape) - np.array([112, 64])[:, None, None]))
    area = find_outlined_area(MASK, (abs(radius - 52) < 1) | (abs(radius - opening) < 1), 3, read_ochre)
    assert area[MASK & (abs(radius - 46) < 2)].all()
    assert not area[radius < opening - 3].any()


def test_open_strokes_leave_the_whole_mask_styled():
    line = np.zeros_like(MASK)
    line[64] = True
    assert (find_outlined_area(MASK, line, 3, read_ochre) == MASK).all()


def test_style_excludes_sky_above_a_roof_line(building):
    image, line = BLUE_WALL.copy(), np.zeros_like(MASK)
    image[:64], line[64] = (150, 180, 230), True
    result = run_pipeline(building, image, MASK, line, style="red")
    assert measure_redness(result[14:56, 14:114]) < 0 < measure_redness(result[72:114, 14:114])


def test_strength_interpolates_from_surroundings_to_style(building):
    none, half, full = (
        run_pipeline(building, BLUE_WALL, MASK, style="Red", style_strength=strength) for strength in (0, 0.5, 1)
    )
    assert (none == run_pipeline(building, BLUE_WALL, MASK)).all()
    assert measure_redness(none[MASK]) + 50 < measure_redness(half[MASK]) < measure_redness(full[MASK]) - 50


def test_auto_selects_the_closest_style(building):
    assert building(BLUE_WALL, MASK, style="auto").styles == ["blue"]
    assert building(BLUE_WALL[..., ::-1], MASK, style="auto").styles == ["red"]


@pytest.mark.parametrize(("scale", "period"), [(1, 16), (0.5, 8)])
def test_scale_sets_the_pattern_period(building, scale, period):
    courses = np.tile(np.repeat(np.uint8([60, 200]), 8)[:, None], (8, 128))
    rows = run_pipeline(building, BLUE_WALL, MASK, None, courses, style_scale=scale)[16:112, 60, 0].astype(float)
    assert 96 / np.abs(np.fft.rfft(rows - rows.mean())).argmax() == period


def test_structure_output_is_returned_on_request(building):
    output = building(BLUE_WALL, MASK, return_structure=True, output_type="np")
    assert (output.structures != output.images)[0, MASK].any()
    assert (output.structures == output.images)[0, ~MASK].all()


def test_style_directory_is_saved_with_the_model(building, working_directory):
    green = np.full((40, 50, 3), (20, 160, 30), np.uint8)
    save_image("mine/青砖.PNG", green)
    save_image("mine/pair/a.png", green)
    save_image("mine/pair/b.jpg", green[:30])
    (working_directory / "mine/青砖.json").write_text(
        json.dumps({"place": "Pingyao", "period": 1370}), encoding="utf-8-sig"
    )
    extended = SketchGuidedGANPipeline(**building.components | {"styles": building.library_with(load_styles("mine"))})
    extended.save_pretrained("model")
    loaded = SketchGuidedGANPipeline.from_pretrained("model")
    assert loaded.styles.names == ["red", "blue", "pair", "青砖"]
    assert (loaded.styles.get_style("青砖").place, len(loaded.styles.get_style("pair").images)) == ("Pingyao", 2)
    assert run_pipeline(loaded, BLUE_WALL, MASK, style="pair")[64, 64].argmax() == 1
    with pytest.raises(IntonacoError, match="choose from auto, red, blue"):
        loaded(BLUE_WALL, MASK, style="marble")
