import numpy as np
import pytest
from images import WALL, make_image, make_mask
from intonaco.pipelines.engine.image_buffer import ImageBuffer
from intonaco.pipelines.enhancement.enhance import enhance_buffer
from intonaco.pipelines.evidence.references import Reference

from intonaco import IntonacoError
from intonaco.evaluation.enhancement import DEGRADATIONS, compute_color_error

ALL_OPERATIONS = {"illumination": True, "veil": "dust", "color_area": make_mask(256, 256), "false_color": True}


def enhance_pixels(pixels, **options):
    enhance_buffer(buffer := ImageBuffer(pixels.copy()), **options)
    return buffer.pixels


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_enhancement_reduces_simulated_color_error(name):
    degraded, options = DEGRADATIONS[name](WALL, np.random.default_rng(0))
    error = compute_color_error(enhance_pixels(degraded, **options), WALL)
    assert error < 0.85 * compute_color_error(degraded, WALL)


def test_enhancement_is_deterministic_and_keeps_16_bit_gradations():
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint16)[:, None] * 8 + 30000, (256, 256, 3))
    first, second = (enhance_pixels(ramp, veil="soot") for _ in range(2))
    assert (first == second).all() and (first != ramp).all() and len(np.unique(first[100, :, 0] % 257)) > 100


def test_protected_pixels_neither_change_nor_influence_others():
    mask = make_mask(256, 256)[::-1, ::-1]
    results = [
        enhance_pixels(np.where(mask[..., None], np.uint8(value), WALL), protected_mask=mask, **ALL_OPERATIONS)
        for value in (0, 255)
    ]
    assert (results[0][mask] == 0).all() and (results[1][mask] == 255).all()
    assert (results[0] == results[1])[~mask].all()


def test_amount_scales_the_change():
    full, half, none = (enhance_pixels(WALL, veil="soot", amount=x).astype(int) - WALL for x in (1, 0.5, 0))
    assert not none.any() and 0.4 < half.sum() / full.sum() < 0.65


def test_color_reference_contributes_no_detail():
    faded = (0.6 * WALL + 0.4 * 200).astype(np.uint8)
    faded[100:130, 100:130] = 180
    result = enhance_pixels(faded, reference=Reference("old", ImageBuffer(WALL)))
    assert result[100:130, 100:130].std((0, 1)).max() < 3 < WALL[100:130, 100:130].std((0, 1)).min()


def test_decorrelation_stretch_reveals_faint_trace():
    image = np.repeat(make_image(channels=1), 3, 2)
    image[30:34, :, 0] += 2
    redness = np.subtract(*np.moveaxis(enhance_pixels(image, false_color=True)[..., :2].astype(int), 2, 0))
    assert redness[30:34].mean() - redness[:30].mean() > 40


@pytest.mark.parametrize("value", [0, 128, 255])
def test_flat_image_stays_flat(value):
    result = enhance_pixels(np.full((256, 256, 3), value, np.uint8), **ALL_OPERATIONS)
    assert np.ptp(result, (0, 1)).max() <= 1


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (WALL[..., :1], {"false_color": True}, "grayscale"),
        (WALL, {"color_area": np.zeros((256, 256), bool)}, "color area"),
        (WALL, {"reference": Reference("old", ImageBuffer(WALL[..., :1]))}, "monochrome"),
        (WALL[:4, :4], {"illumination": True}, "too few"),
    ],
)
def test_enhancement_rejects_unusable_inputs(pixels, options, message):
    with pytest.raises(IntonacoError, match=message):
        enhance_pixels(pixels, **options)
