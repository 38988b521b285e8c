"""Loose sketches, with the bundled weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from images import assert_unmasked_unchanged, make_generator, run_pipeline
from intonaco.pipelines.inpainters.template_matching import correlate_fft, find_drawn_shapes
from intonaco.pipelines.legacy.strokes import darken_faint_strokes, separate_stroke_sides
from scipy import ndimage
from sketch_cases import SKETCHES

from intonaco.models import load_pipeline

MATERIAL_SKETCHES = (
    "pediment and door",
    "window with crossbars",
    "plain window",
    "plain window in a wall",
    "oblique wall",
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in MATERIAL_SKETCHES)) for name in SKETCHES]
)
def test_fill_has_edges_along_the_strokes(name):
    case = SKETCHES[name]
    (image, mask, sketch), result = case.create_inputs(), case.fill_case()
    assert_unmasked_unchanged(image, result, mask)
    assert case.measure_consistency(result) >= 0.8
    if name in ("window", "door"):  # The museum's are nearly black, in a pale wall.
        inside = ndimage.binary_erosion(ndimage.binary_fill_holes(np.maximum.accumulate(sketch) & mask), iterations=8)
        assert np.median(result[inside & np.maximum.accumulate(sketch[::-1].any(1))[::-1, None]]) < 80


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain window", "window with crossbars"])
def test_drawn_window_is_the_only_opening_in_a_plain_wall(name):
    case = SKETCHES[name]
    (_, mask, sketch), is_dark = case.create_inputs(), case.fill_case(preset="fast").mean(2) < 90
    window = ndimage.binary_fill_holes(ndimage.binary_dilation(sketch, iterations=2))
    assert (
        is_dark[window].mean() > 0.4 and is_dark[mask & ~ndimage.binary_dilation(window, iterations=12)].mean() < 0.01
    )


@pytest.mark.slow
def test_gap_in_roof_line_does_not_tile_the_sky():
    case = SKETCHES["roof line with a gap"]
    (_, mask, sketch), result = case.create_inputs(), case.fill_case(preset="fast")
    assert result[: sketch.any(1).argmax() - 4][mask[: sketch.any(1).argmax() - 4], 2].min() > 170


def test_generator_follows_the_strokes_without_any_other_stage():
    case, pipeline = SKETCHES["niche"], load_pipeline("rebuild")
    image, mask, sketch = case.create_inputs()
    plain, sketched = (run_pipeline(pipeline, image, mask, strokes, preset="paper") for strokes in (None, sketch))
    assert case.measure_consistency(sketched) > case.measure_consistency(plain) + 0.3


def test_only_closed_empty_outlines_are_shapes():
    strokes, mask = np.zeros((2, 120, 160), bool)
    mask[10:110, 10:150] = True
    strokes[20:60, [20, 45]] = strokes[20, 20:45] = True  # A door.
    strokes[80, 20:70] = strokes[70:100, 70] = True
    strokes[np.arange(20, 60), np.arange(90, 130)] = True
    (door,) = find_drawn_shapes(strokes, mask)
    assert door.interior.sum() == pytest.approx(40 * 26, rel=0.05)
    assert not list(find_drawn_shapes(strokes, np.roll(mask, 30, 0)))
    strokes[26:54, 32] = True
    assert not list(find_drawn_shapes(strokes, mask))


def test_fft_correlation_matches_conv2d():
    images, kernels = (torch.randn(shape, generator=make_generator()) for shape in ((3, 2, 23, 31), (4, 2, 6, 9)))
    assert torch.allclose(correlate_fft(images, kernels), F.conv2d(images, kernels), atol=1e-4)


def test_each_side_of_a_stroke_keeps_its_own_color():
    image, (mask, sketch) = torch.full((1, 3, 96, 96), 0.6), torch.zeros(2, 1, 1, 96, 96)
    image[..., 70:, :], mask[..., 16:80, 16:80] = -0.6, 1
    sketch[..., 30, 24:72] = sketch[..., 30:70, [24, 72]] = sketch[..., 70, :24] = sketch[..., 70, 72:] = 1
    separated = separate_stroke_sides(image * (1 - mask), mask, sketch)
    assert separated[..., 36:60, 30:66].mean() < -0.3 < 0 < separated[..., 18:26, 30:66].mean()


def test_only_strokes_without_an_edge_are_darkened():
    image, (mask, strokes) = torch.zeros(1, 3, 96, 96), torch.zeros(2, 1, 1, 96, 96)
    image[..., 70:, :], mask[..., 8:88, 8:88], strokes[..., [30, 70], 16:80] = -0.6, 1, 1
    darkened = image.clone()
    darken_faint_strokes(darkened, mask, strokes)
    assert darkened[..., 30, 20:76].max() < -0.3
    assert torch.equal(darkened[..., 34:, :], image[..., 34:, :])


def test_matched_template_may_cover_the_whole_mask():
    image, _, sketch = SKETCHES["window"].create_inputs()
    mask = ndimage.binary_fill_holes(ndimage.binary_dilation(sketch, iterations=4))
    result = run_pipeline(load_pipeline("rebuild"), image, mask, sketch, return_structure=True)
    assert_unmasked_unchanged(image, result, mask)
    assert np.median(result[mask]) < 80


def test_style_does_not_tint_the_wall_between_two_windows():
    case = SKETCHES["two small windows"]
    _, mask, sketch = case.create_inputs()
    wall = mask & ~ndimage.binary_dilation(ndimage.binary_fill_holes(sketch), iterations=4)
    plain, styled = (case.fill_case(**options)[wall].astype(float) for options in ({}, {"style": "red-brick"}))
    assert np.ptp(styled, axis=1).mean() < np.ptp(plain, axis=1).mean() + 5
