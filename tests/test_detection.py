"""Detection and cleaning, with the bundled weights, on openly licensed murals."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import compute_iou, read_pixels, save_image
from images import (
    FLAKE_MASK,
    FLAKED,
    WALL,
    assert_unmasked_unchanged,
    make_generator,
    make_plaster,
    measure_psnr,
    run_pipeline,
)
from intonaco.pipelines.engine.image_buffer import to_tensor
from intonaco.pipelines.models.transformer import Int8Linear
from intonaco.pipelines.region_growing import grow_uniform_regions
from PIL import Image
from scipy import ndimage

from intonaco import EXAMPLES, MURAL_MODEL, IntonacoError, detect, restore
from intonaco.data.damage import sample_glyph_paths
from intonaco.data.degradations import blend_color
from intonaco.data.noise import draw_paths, generate_fractal_noise
from intonaco.evaluation.cleaning import FILTERS, add_degradation
from intonaco.evaluation.detection import compute_iou_by_threshold, select_two_spots
from intonaco.hub.endpoint import EndpointHandler
from intonaco.models import load_pipeline
from intonaco.reports.visualization import tint_masked


@pytest.fixture(autouse=True)
def input_files(working_directory, monkeypatch):
    monkeypatch.delenv("INTONACO_MODELS")
    save_image("wall.png", FLAKED)


def detect_damage(image, *arguments, **options):
    return load_pipeline("detect").find_damage(image, *arguments, **options)


def map_damage(image, *arguments, **options):
    return load_pipeline("detect").map_damage(image, *arguments, **options)


def make_inscribed_wall(ground, ink):
    rng = np.random.default_rng(3)
    strokes = draw_paths(
        (256, 256), paths := [p for _ in range(3) for p in sample_glyph_paths((256, 256), rng, 20)], [2] * len(paths)
    )
    strokes[200:202, 10:250] = 1
    opacity = ndimage.gaussian_filter(strokes, 0.6) * rng.uniform(0.7, 1, strokes.shape)
    return blend_color(make_plaster(ground).astype(float), np.array(ink), opacity).astype(np.uint8), strokes > 0.7


def test_confident_mask_covers_flakes_with_their_rim():
    blurred_mask = ndimage.gaussian_filter(FLAKE_MASK.astype(float), 0.8)
    image = blend_color(WALL.astype(float), make_plaster((225, 218, 200)), blurred_mask).astype(np.uint8)
    damage = map_damage(image)
    confident = damage.confident_mask
    rim = (blurred_mask > 0.35) & (blurred_mask < 0.8) & ndimage.binary_dilation(confident, iterations=4)
    assert confident[FLAKE_MASK].mean() > 0.7
    assert confident[rim].mean() > 0.85
    assert (blurred_mask[confident] > 0.1).mean() > 0.9
    labels, regions = damage.label_regions()
    assert [region.pixel_count for region in regions] == sorted(np.bincount(labels.ravel())[1:], reverse=True)
    assert (np.array([False, *(region.is_confident for region in regions)])[labels] == confident).all()


@pytest.mark.parametrize(("ground", "ink"), [((90, 60, 55), (215, 205, 190)), ((190, 190, 185), (50, 45, 50))])
def test_inscription_is_neither_confident_damage_nor_cleaned_away(ground, ink):
    image, strokes = make_inscribed_wall(ground, ink)
    assert map_damage(image).confident_mask[strokes].mean() < 0.01
    for strength, min_fraction in ((0.3, 0.95), (0.8, 0.8)):
        cleaned = run_pipeline(load_pipeline("clean"), image, strength)
        assert np.abs(cleaned[strokes] - ground).mean() > min_fraction * np.abs(image[strokes] - ground).mean()


def test_uniform_surface_is_grown_only_if_it_ends_at_an_edge():
    core, repair = np.zeros((2, 256, 256), bool)
    core[70:130, 70:150], repair[60:170, 60:160] = True, True
    for surroundings, expected in ((WALL, repair), (np.linspace(200, 120, 256)[:, None, None], np.zeros_like(core))):
        image = np.where(repair[..., None] & (surroundings is WALL), 225, np.broadcast_to(surroundings, WALL.shape))
        assert (
            grow_uniform_regions(to_tensor(image) / 127.5 - 1, core, core) != expected
        ).mean() < 0.01  # A rim of 1 px.


def test_default_cleaning_removes_specks_better_than_a_median_filter():
    degraded = add_degradation(WALL, "specks", np.random.default_rng(0))
    best = max(measure_psnr(pixels, WALL) for pixels in (degraded, *(choice(degraded) for choice in FILTERS["median"])))
    assert measure_psnr(run_pipeline(load_pipeline("clean"), degraded), WALL) > best + 4


def test_flakes_are_detected_and_masks_grow_with_sensitivity():
    low, default, high = (detect_damage(FLAKED, sensitivity) for sensitivity in (0, 0.5, 1))
    assert compute_iou(default, FLAKE_MASK) > 0.7
    assert low.sum() < default.sum() < high.sum()
    assert ((low & ~default) | (default & ~high)).mean() < 0.001  # Rims are fitted to each mask.
    assert detect_damage(WALL).mean() < 0.02


def test_painted_lines_and_white_paint_are_not_detected():
    rows, columns = np.indices(FLAKE_MASK.shape)
    radius, painted = np.hypot(rows - 128, columns - 128), make_plaster((150, 70, 50))
    painted[radius < 40], painted[abs(radius - 40) < 1.5], painted[abs(radius - 90) < 1.5] = (235, 230, 220), 30, 30
    photographed = ndimage.gaussian_filter(painted, (0.7, 0.7, 0))
    assert detect_damage(photographed).mean() < 0.005
    assert detect_damage(painted).mean() < 0.005


def test_spots_restrict_detection_to_their_color():
    left = np.indices(FLAKE_MASK.shape)[1] < 128
    image = np.where((FLAKE_MASK & ~left)[..., None], make_plaster((190, 150, 90)), FLAKED)
    detected = detect_damage(image, spots=select_two_spots(FLAKE_MASK & left))
    assert compute_iou(detected, FLAKE_MASK & left) > 0.6
    assert detected[FLAKE_MASK & ~left].mean() < 0.1


@pytest.mark.parametrize("size", [(1, 1), (7, 333), (325, 17)])
def test_mask_has_the_input_size(size):
    image = np.tile(FLAKED, (2, 2, 1))[: size[0], : size[1]]
    assert detect_damage(image).shape == detect_damage(image, spots=np.ones(size, bool)).shape == size


def test_blocks_leave_no_seam(monkeypatch):
    image = np.tile(FLAKED, (2, 2, 1))[:400, :333]
    whole = map_damage(image)
    monkeypatch.setattr("intonaco.pipelines.damage_regions.BLOCK_SIZE", 192)
    tiled = map_damage(image)
    assert compute_iou(tiled.mask, whole.mask) > 0.95
    assert compute_iou(tiled.confident_mask, whole.confident_mask) > 0.9


def test_detected_mask_is_saved_recorded_and_replayed(cli):
    code, output = cli("restore", "wall.png", "--mask", "auto", "--preset", "fast", "-o", "out.png")
    mask = read_pixels("out.png.mask.png")[..., 0] > 0
    assert code == 0
    assert all(text in output for text in ("Damage was detected on", "out.png.mask.png", "out.png.overlay.jpg"))
    assert_unmasked_unchanged(FLAKED, read_pixels("out.png"), mask)
    assert measure_psnr(read_pixels("out.png"), WALL) > measure_psnr(FLAKED, WALL) + 4
    assert json.loads(Path("out.png.json").read_text())["mask_detected"]
    assert cli("detect", "wall.png")[0] == 0
    confidence = read_pixels("wall.mask.png.confidence.png")
    assert (read_pixels("wall.mask.png") == 255 * (confidence > 0)).all()
    assert ((confidence[..., 0] >= 128) == mask).all()
    assert all("same pixels" in cli("replay", record)[1] for record in ("out.png.json", "wall.mask.png.json"))
    assert restore("wall.png", "wall.mask.png", preset="fast").record.mask_detected
    assert not restore("wall.png", save_image("own.png", mask), "second.png", preset="fast").record.mask_detected


def test_auto_mask_leaves_uncertain_regions_unfilled_and_lists_them():
    result = restore(EXAMPLES / "restore/yanshan.jpg", "auto", "out.png", preset="fast")
    is_changed, regions = read_pixels(result.job.image) != read_pixels(result.path), result.record.review_regions
    assert not is_changed[100:190, 290:360].any()  # The face.
    assert not is_changed[260:, :160].any()  # The clouds.
    assert not is_changed[290:, 380:].any()
    assert result.record.review_count == len(regions) > 0
    assert all(0 < region.confidence < 0.5 for region in regions)
    assert f"{len(regions)} uncertain region(s) were not filled" in " ".join(result.remarks)


def test_protected_and_generated_pixels_are_never_detected():
    top = np.indices(FLAKE_MASK.shape)[0] < 128
    detected = read_pixels(detect("wall.png", protect=save_image("top.png", top), grow=2).path)[..., 0] > 0
    assert detected.any()
    assert not detected[top].any()
    filled = restore("wall.png", save_image("strip.png", top & ~np.roll(top, 40, 0)), preset="fast")
    again = detect(filled.path, sensitivity=1)
    assert not read_pixels(again.path)[:40].any()
    assert again.record.generated_share == 0


def test_detected_masks_of_a_directory_pair_with_its_images(cli):
    save_image("scans/a.jpg", FLAKED[:96, :96], quality=95)
    save_image("scans/deep/b.tif", FLAKED[96:192, :96])
    assert "2 done" in cli("detect", "scans", "-o", "masks")[1]
    assert "2 skipped" in cli("detect", "scans", "-o", "masks")[1]
    corrected = save_image("masks/a.jpg.png", FLAKE_MASK[:96, :96]).read_bytes()
    code, output = cli("detect", "scans", "-o", "masks")
    assert (code, Path("masks/a.jpg.png").read_bytes()) == (0, corrected)
    assert "a.jpg: Its result has been edited since it was written, and is kept." in output
    assert "2 done" in cli("restore", "scans", "--mask", "masks", "--preset", "fast", "-o", "out")[1]
    assert "2 done" in cli("restore", "scans", "--mask", "auto", "--preset", "fast", "-o", "auto-out")[1]
    assert not (read_pixels("auto-out/deep/b.tif.mask.png") & ~read_pixels("masks/deep/b.tif")).any()


def test_handler_detects():
    handler, image = EndpointHandler(str(MURAL_MODEL)), base64.b64encode(Path("wall.png").read_bytes()).decode()
    mask = handler({"inputs": image, "parameters": {"task": "detect"}})
    filled = handler({"inputs": {"image": image, "mask": "auto"}, "parameters": {"preset": "fast"}})
    assert filled["further"]["confidence"] == mask["further"]["confidence"]
    assert filled["record"]["mask_detected"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect wall.png --sensitivity 2", "sensitivity"),
        ("detect wall.png --spots black.png", "`spots` is empty"),
        ("detect wall.png -o mask.jpg", "lossless"),
        ("detect wall.png -o wall.png --overwrite", "never overwritten"),
        ("restore wall.png --mask black.png --sensitivity 1", "need the mask auto"),
        ("restore wall.png --mask auto --invert-mask", "cannot be inverted"),
        ("rebuild wall.png --mask auto", "Only restore"),
    ],
)
def test_invalid_request_is_rejected_with_its_cause(cli, arguments, message):
    save_image("black.png", np.zeros_like(FLAKE_MASK))
    assert message in cli(*arguments.split())[0]
    assert len(list(Path().iterdir())) == 2


def test_find_damage_rejects_a_batch():
    with pytest.raises(IntonacoError, match="one image at a time"):
        detect_damage([WALL, WALL])


def test_thin_line_is_visible_on_a_reduced_overlay():
    mask = np.zeros((1000, 700), bool)
    mask[503] = True
    assert tint_masked(np.zeros((100, 70, 3), np.uint8), mask).any(2).all(1).nonzero()[0].tolist() == [50]


@pytest.mark.parametrize("kind", ["speckle", "craquelure"])
def test_cleaning_beats_total_variation_and_preserves_intact_paint(kind):
    cleaner, degraded = load_pipeline("clean"), add_degradation(WALL, kind, np.random.default_rng(1))
    best = max(measure_psnr(choice(degraded), WALL) for choice in FILTERS["total-variation"])
    assert measure_psnr(run_pipeline(cleaner, degraded), WALL) > best + 1
    gentle, default, strong = (measure_psnr(run_pipeline(cleaner, WALL, strength), WALL) for strength in (0.1, 0.3, 1))
    assert gentle > default > max(35, strong)


def test_iou_by_threshold_matches_direct_iou():
    assert compute_iou_by_threshold(FLAKED[..., 0], FLAKE_MASK)[180] == pytest.approx(
        compute_iou(FLAKED[..., 0] >= 180, FLAKE_MASK)
    )


def test_cleaning_and_detection_are_scored_beside_their_baselines(cli):
    for role, pixels in {"image": FLAKED, "mask": FLAKE_MASK}.items():
        save_image(f"real/{role}/flaked.png", pixels[:96, :96])
    for role, pixels in {"truth": WALL, "mask": FLAKE_MASK}.items():
        save_image(f"cases/{role}/0-real.png", pixels[:96, :96])
    tables = {
        ("real", "detection"): ("real damage", "| flaked | top-hat | 1 |"),
        ("cases", "detection"): ("simulated damage", "| none | default | 1 |"),
        ("cases", "cleaning"): ("simulated degradation", "| speckle | non-local-means | 1 |", "| none | default | 1 |"),
        ("real", "mural"): ("only --kind detection",),
    }
    for (source, kind), texts in tables.items():
        code, output = cli("evaluate", source, "--kind", kind, "-o", f"scores-{source}-{kind}")
        assert all(text in f"{code}{output}" for text in texts), (code, output)


def test_wide_repair_is_detected_at_any_scale():
    wall = np.asarray(Image.open(EXAMPLES / "restore/yongle.jpg"))[250:890, 60:700]
    mask = generate_fractal_noise(np.random.default_rng(2), wall.shape, 400, 1.2) > 0.9
    repaired = np.where(mask[..., None], np.tile(make_plaster((205, 198, 185)), (3, 3, 1))[:640, :640], wall)
    for factor in (1, 2):
        image, expected = (plane.repeat(factor, 0).repeat(factor, 1) for plane in (repaired, mask))
        assert compute_iou(detect_damage(image), expected) > 0.75


def test_model_without_context_network_detects_flakes():
    bundled = load_pipeline("detect")
    alone = type(bundled)(**bundled.components | {"survey": None, "features": None})
    assert compute_iou(alone.find_damage(FLAKED), FLAKE_MASK) > 0.6


@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")
def test_int8_linear_is_accurate_and_independent_across_tokens():
    weight, bias, tokens = (torch.randn(shape, generator=make_generator()) for shape in ((48, 64), (48,), (2, 5, 64)))
    tokens[0, 0], tokens[0, 1], weight[0] = 0, 1000, 3  # The largest products must not saturate.
    layer, expected = Int8Linear(weight, bias), tokens @ weight.T + bias
    assert ((layer(tokens) - expected).norm(dim=2) < 0.03 * expected.norm(dim=2)).all()
    assert torch.equal(layer(tokens[1:]), layer(tokens)[1:])
