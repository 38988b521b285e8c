"""Behavior that needs trained weights. These tests download the masked autoencoder and a small DDPM."""

import numpy as np
import pytest
from images import STONE, WALL, assert_unmasked_unchanged, measure_psnr, run_pipeline
from intonaco.pipelines.engine.image_buffer import to_tensor
from intonaco.pipelines.image_ops import interpolate_masked
from PIL import Image
from scipy import ndimage

from intonaco import EXAMPLES, FillSteps, LosslessGuidedInpaintPipeline
from intonaco.metrics import to_signed_tensor
from intonaco.models import load_pipeline

BAND = np.zeros((256, 256), bool)
BAND[110:150, 30:226] = True


def measure_detail(image, mask):
    return ndimage.laplace(image.mean(2))[mask].std()


def test_conservative_fill_is_closer_than_interpolation_and_smoother_than_the_default():
    default, conservative = (
        run_pipeline(load_pipeline("restore"), WALL, BAND, preset=name) for name in ("default", "conservative")
    )
    smooth = 127.5 * (interpolate_masked(to_signed_tensor(WALL), to_tensor(BAND))[0].permute(1, 2, 0).numpy() + 1)
    assert measure_psnr(conservative[BAND], WALL[BAND]) > measure_psnr(smooth[BAND], WALL[BAND])
    assert measure_detail(conservative, BAND) < 0.7 * measure_detail(default, BAND)


@pytest.mark.parametrize(("task", "image", "min_detail"), [("restore", WALL, 0.6), ("rebuild", STONE, 0.4)])
def test_default_fill_has_texture_and_is_closer_than_interpolation(task, image, min_detail):
    presets = ("default", FillSteps(layout=0, network=None, grain=False))
    result, smooth = (run_pipeline(load_pipeline(task), image, BAND, preset=preset) for preset in presets)
    assert_unmasked_unchanged(image, result, BAND)
    assert measure_psnr(result[BAND], image[BAND]) > measure_psnr(smooth[BAND], image[BAND])
    detail, smooth_detail = (measure_detail(fill, BAND) / measure_detail(image, BAND) for fill in (result, smooth))
    assert smooth_detail < min_detail < detail < 1.4


def test_wide_region_has_texture_at_full_resolution():
    image = np.asarray(Image.open(EXAMPLES / "restore/yongle.jpg"))[300:700, 200:600]
    radius = np.hypot(*(np.indices(image.shape[:2]) - 200))
    result = run_pipeline(load_pipeline("restore"), image, radius < 130)
    assert 0.5 < measure_detail(result, radius < 100) / measure_detail(image, radius < 100) < 1.5


@pytest.mark.parametrize("task", ["restore", "rebuild"])
@pytest.mark.parametrize("color", [(200, 60, 40), (128, 128, 128), (255, 255, 255)])
def test_uniform_image_is_filled_with_its_own_color(task, color):
    result = run_pipeline(load_pipeline(task), np.full((256, 256, 3), color, np.uint8), BAND)
    assert np.abs(result.astype(int) - color).max() <= 2


@pytest.mark.parametrize("task", ["restore", "rebuild"])
@pytest.mark.parametrize("stroke_width", [4, 24])
def test_color_strokes_set_the_color_of_the_fill(task, stroke_width):
    hints, colors = np.zeros((256, 256, 4), np.uint8), [(170, 40, 30), (40, 70, 160)]
    strokes = [np.s_[130 - stroke_width // 2 : 130 + stroke_width // 2, left : left + 50] for left in (50, 150)]
    for stroke, color in zip(strokes, colors, strict=True):
        hints[stroke] = (*color, 255)
    result = run_pipeline(load_pipeline(task), WALL, BAND, color_image=hints)
    for stroke, color in zip(strokes, colors, strict=True):
        assert result[stroke].mean((0, 1)) == pytest.approx(color, abs=20)


def test_style_covers_only_the_inside_of_the_drawn_lines():
    mask, sketch = np.zeros((2, 256, 256), bool)
    mask[50:206, 50:206] = sketch[80:176, [80, 176]] = sketch[[80, 176], 80:176] = True
    pipeline = load_pipeline("rebuild")
    result = run_pipeline(pipeline, STONE, mask, sketch, style="red-brick", style_scale=0.5).astype(float)
    inside, outside = result[88:168, 88:168], result[54:72, 54:200]
    gains = inside.mean((0, 1)) / np.mean(pipeline.styles.get_style("red-brick").images[0], (0, 1))
    assert np.ptp(gains) < 0.05 and 0.75 < gains.mean() < 1.25  # The wall's light scales all channels equally.
    assert (inside[..., 0] - inside[..., 1]).mean() > 15 > 3 * (outside[..., 0] - outside[..., 1]).mean()
    assert inside[..., 0].mean(1).std() > 1.5 * inside[..., 0].mean(0).std()  # The courses are horizontal.


@pytest.mark.parametrize("preset", ["default", "interrupted"])
def test_cleaning_removes_noise_and_keeps_a_line(preset):
    intact = np.full((128, 128, 3), 170, np.uint8)
    intact[60:63] = 60
    noisy = (intact + np.random.default_rng(0).normal(0, 9, (128, 128, 1))).astype(np.uint8)
    cleaned = run_pipeline(load_pipeline("clean"), noisy, preset=preset)
    assert measure_psnr(cleaned, intact) > measure_psnr(noisy, intact) + 2
    assert abs(cleaned[60:63].mean() - 60) < 0.05 * (170 - 60)


@pytest.mark.parametrize("model", [pytest.param("google/ddpm-cifar10-32", marks=pytest.mark.slow), "bundled"])
def test_guidance_brings_the_known_pixels_close_to_the_image(model):
    pipeline = load_pipeline("restore") if model == "bundled" else LosslessGuidedInpaintPipeline.from_pretrained(model)
    image, mask = np.asarray(Image.fromarray(WALL).resize((32, 32))), np.zeros((32, 32), bool)
    mask[10:22, 10:22] = True

    def measure_known_psnr(scale):
        estimates = []
        run_pipeline(
            pipeline,
            image,
            mask,
            preset="paper",
            guidance_scale=scale,
            num_inference_steps=50,
            callback_on_step_end=lambda pipeline, step, timestep, tensors: estimates.append(tensors["clean_estimate"]),
            callback_on_step_end_tensor_inputs=["clean_estimate"],
        )
        return measure_psnr((estimates[-1][0].permute(1, 2, 0).numpy()[~mask] + 1) * 127.5, image[~mask])

    assert measure_known_psnr(16) > 22 > 16 > measure_known_psnr(0)
