"""The guarantees and the diffusers conventions of the three pipelines, on tiny networks."""

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, FlowMatchEulerDiscreteScheduler, UNet2DModel
from images import assert_unmasked_unchanged, make_generator, make_image, make_mask, run_pipeline
from intonaco.pipelines.presets import BUILDING_PRESETS, CLEANING_PRESETS, MURAL_PRESETS
from PIL import Image

from intonaco import FillSteps, IntonacoError, LosslessGuidedInpaintPipeline

IMAGE, MASK = make_image(), make_mask()
ALL_PRESETS = [
    (prefix + kind, preset)
    for prefix in ("", "legacy_")
    for kind, presets in (("mural", MURAL_PRESETS), ("building", BUILDING_PRESETS))
    for preset in presets
]


def invert_masked(image, mask):
    return np.where(mask[..., None], 255 - image, image)


@pytest.mark.parametrize("size", [(64, 80), (260, 260)])  # The larger mask is filled from coarse to fine.
@pytest.mark.parametrize(("model", "preset"), ALL_PRESETS)
def test_only_masked_pixels_change_and_hidden_pixels_have_no_effect(model, preset, size, request):
    pipeline, image, mask = request.getfixturevalue(model), make_image(*size), make_mask(*size)
    protected = np.roll(mask, size[1] // 8, 1)
    options = {
        "preset": preset,
        "protect_image": protected,
        # With 3 steps, the effect of guidance on an untrained prior is less than one 8-bit level.
        "num_inference_steps": {"paper": 10, "diffusion": 3}.get(preset),
    }
    result = run_pipeline(pipeline, image, mask, **options)
    assert_unmasked_unchanged(image, result, mask)
    assert (run_pipeline(pipeline, invert_masked(image, mask | protected), mask, **options) == result)[mask].all()
    assert (run_pipeline(pipeline, invert_masked(image, ~mask & ~protected), mask, **options) != result)[mask].any()


def test_protected_pixels_do_not_affect_style_selection_or_sky_detection(building):
    image, sketch, protected = np.full((64, 80, 3), (170, 50, 40), np.uint8), np.zeros_like(MASK), ~MASK
    sketch[25], protected[40:, :30] = True, False
    sky = np.where(protected[..., None], np.uint8([120, 150, 240]), image)
    first, second = (
        building(x, MASK, sketch, style="auto", protect_image=protected, generator=make_generator())
        for x in (image, sky)
    )
    assert first.styles == second.styles == ["red"]
    assert (np.asarray(first.images[0]) == np.asarray(second.images[0]))[MASK].all()


@pytest.mark.parametrize("size", [(1, 2), (5, 7), (29, 31), (37, 300), (427, 130)])
@pytest.mark.parametrize("model", ["mural", "legacy_mural", "building"])
def test_output_has_the_input_size(model, cleaner, size, request):
    image, mask = make_image(*size), make_mask(*size)
    mask[0, 0] = True
    result = run_pipeline(request.getfixturevalue(model), image, mask)
    assert result.shape == run_pipeline(cleaner, image).shape == image.shape
    assert (result == image)[~mask].all()


def test_seed_determines_the_result(inpaint_pipeline):
    first = run_pipeline(inpaint_pipeline, IMAGE, MASK)
    assert (first == run_pipeline(inpaint_pipeline, IMAGE, MASK)).all()
    assert (first != run_pipeline(inpaint_pipeline, IMAGE, MASK, seed=1)).any()


def test_each_batch_item_has_its_own_input_and_generator(inpaint_pipeline):
    images, generators = [IMAGE, make_image(seed=1)], [make_generator(seed) for seed in range(4)]
    for index, image in enumerate(inpaint_pipeline(images, MASK, num_images_per_prompt=2, generator=generators).images):
        assert (np.asarray(image) == run_pipeline(inpaint_pipeline, images[index // 2], MASK, seed=index)).all()
    with pytest.raises(IntonacoError, match="3 generators"):
        inpaint_pipeline(images, MASK, generator=generators[:3])


def test_input_and_output_types_agree(inpaint_pipeline):
    expected = run_pipeline(inpaint_pipeline, Image.fromarray(IMAGE), Image.fromarray(MASK))
    tensor, mask = torch.from_numpy(IMAGE).permute(2, 0, 1)[None] / 255, torch.from_numpy(MASK).float()
    original = tensor.clone()
    output = inpaint_pipeline(tensor, mask, generator=make_generator(), output_type="pt", return_dict=False)[0]
    array = inpaint_pipeline(IMAGE, MASK, generator=make_generator(), output_type="np").images
    assert torch.equal(tensor, original)
    assert torch.equal(output[..., mask == 0], tensor[..., mask == 0])
    assert np.abs(output[0].permute(1, 2, 0).numpy() * 255 - expected).max() <= 0.51
    assert (np.rint(array[0] * 255) == expected).all()


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "I;16"])
def test_pil_mode_is_preserved(mural, mode):
    image = (
        Image.fromarray(make_image(dtype=np.uint16)[..., 0]) if mode == "I;16" else Image.fromarray(IMAGE).convert(mode)
    )
    result = mural(image, MASK).images[0]
    assert result.mode == mode
    assert (np.asarray(result) == np.asarray(image))[~MASK].all()


def test_sketch_has_the_same_effect_on_white_and_on_transparency(inpaint_pipeline):
    on_white, on_transparency = np.full(MASK.shape, 255, np.uint8), np.zeros((*MASK.shape, 4), np.uint8)
    on_white[25], on_transparency[25, :, 3] = 0, 255
    sketched, plain = (run_pipeline(inpaint_pipeline, IMAGE, MASK, sketch) for sketch in (on_white, None))
    assert (sketched != plain).any()
    assert (sketched == run_pipeline(inpaint_pipeline, IMAGE, MASK, on_transparency)).all()
    assert (run_pipeline(inpaint_pipeline, IMAGE, MASK, np.full_like(on_white, 255)) == plain).all()


@pytest.mark.parametrize("model", ["mural", "building", "legacy_mural", "legacy_building"])
def test_color_hints_apply_only_inside_the_mask(model, request):
    pipeline, hints = request.getfixturevalue(model), np.zeros((*MASK.shape, 4), np.uint8)
    hints[:, :20] = (255, 0, 0, 255)
    assert (run_pipeline(pipeline, IMAGE, MASK, color_image=hints) == run_pipeline(pipeline, IMAGE, MASK)).all()
    hints[22:28, 36:52] = (20, 220, 20, 140)
    result = run_pipeline(pipeline, IMAGE, MASK, color_image=hints)
    assert_unmasked_unchanged(IMAGE, result, MASK)
    assert result[22:28, 36:52].mean((0, 1)) == pytest.approx([20, 220, 20], abs=40)


def test_uncertainty_map_is_zero_outside_the_mask(inpaint_pipeline):
    uncertainty = inpaint_pipeline(IMAGE, MASK, return_uncertainty=True).uncertainties[0]
    assert uncertainty.mode == "L"
    assert ((np.asarray(uncertainty) > 0) == MASK).all()


def test_callback_sees_each_step_and_can_replace_latents_or_interrupt(mural):
    calls = []

    def zero_latents(pipeline, step, timestep, tensors):
        calls.append((step, timestep))
        pipeline._interrupt = step == last_step
        return {"latents": torch.zeros_like(tensors["latents"])}

    last_step, options = None, {"preset": "diffusion", "num_inference_steps": 4, "callback_on_step_end": zero_latents}
    assert (run_pipeline(mural, IMAGE, MASK, **options)[MASK] == 128).all()
    assert [step for step, _ in calls] == [0, 1, 2, 3]
    assert calls[0][1] == 999
    last_step, calls = 1, []
    assert_unmasked_unchanged(IMAGE, run_pipeline(mural, IMAGE, MASK, **options), MASK)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_image": make_mask(80, 64)}, "64 x 80 px but the image is 80 x 64"),
        ({"mask_image": np.ones_like(MASK)}, "whole image"),
        ({"protect_image": ~MASK}, "none is context"),
        ({"mask_image": None}, "is required"),
        ({"color_image": IMAGE}, "no transparent background"),
        ({"preset": "best"}, "no preset"),
        ({"preset": FillSteps()}, "only to format-1 models"),
        ({"output_type": "latent"}, "output_type"),
        ({"num_inference_steps": 0}, "at least 1"),
        ({"image": "wall.png"}, "not str"),
        ({"image": IMAGE.astype(float)}, "floats from 0 to 1"),
        ({"callback_on_step_end_tensor_inputs": ["prompt"]}, "not prompt"),
    ],
)
def test_invalid_argument_raises_with_its_cause(inpaint_pipeline, options, message):
    with pytest.raises(IntonacoError, match=message):
        inpaint_pipeline(**{"image": IMAGE, "mask_image": MASK} | options)


def test_sampler_follows_a_replaced_scheduler_or_rejects_it(mural, legacy_mural):
    def sample_with(pipeline, scheduler):
        replaced = LosslessGuidedInpaintPipeline(pipeline.unet, scheduler)
        return run_pipeline(replaced, IMAGE, MASK, preset="paper", num_inference_steps=4)

    expected, cosine = sample_with(mural, mural.scheduler), DDPMScheduler(beta_schedule="squaredcos_cap_v2")
    assert (sample_with(mural, DDIMScheduler.from_config(mural.scheduler.config)) == expected).all()
    assert (sample_with(mural, cosine) != expected)[MASK].mean() > 0.5
    with pytest.raises(IntonacoError, match="1,000 linear steps"):
        sample_with(legacy_mural, cosine)
    with pytest.raises(IntonacoError, match="use a DDPMScheduler"):
        sample_with(mural, FlowMatchEulerDiscreteScheduler())


@pytest.mark.parametrize(("prediction_type", "channels"), [("epsilon", 3), ("v_prediction", 3), ("epsilon", 6)])
def test_paper_preset_runs_on_a_plain_unet(prediction_type, channels):
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = UNet2DModel(32, out_channels=channels, block_out_channels=(8, 8), norm_num_groups=2, **blocks)
    pipeline = LosslessGuidedInpaintPipeline(unet, DDPMScheduler(prediction_type=prediction_type))
    assert_unmasked_unchanged(IMAGE, run_pipeline(pipeline, IMAGE, MASK, num_inference_steps=3), MASK)
    with pytest.raises(IntonacoError, match="needs the preset 'paper'"):
        pipeline(IMAGE, MASK, preset="fast")


def test_cleaning_changes_more_with_strength(cleaner):
    changes = [np.abs(run_pipeline(cleaner, IMAGE, strength).astype(int) - IMAGE).mean() for strength in (0, 0.3, 1)]
    assert 0 == changes[0] < changes[1] < changes[2]


@pytest.mark.parametrize("preset", CLEANING_PRESETS)
def test_cleaning_neither_changes_nor_sees_protected_pixels(cleaner, preset):
    options = {"protect_image": MASK, "preset": preset, "num_inference_steps": 2}
    result = run_pipeline(cleaner, IMAGE, 1, **options)
    assert_unmasked_unchanged(IMAGE, result, ~MASK)
    assert (run_pipeline(cleaner, invert_masked(IMAGE, MASK), 1, **options) == result)[~MASK].all()


def test_paper_cleaning_stops_at_timestep_249(cleaner):
    timesteps = []

    def record_timestep(pipeline, step, timestep, tensors):
        timesteps.append(timestep)

    run_pipeline(cleaner, IMAGE, preset="paper", num_inference_steps=4, callback_on_step_end=record_timestep)
    assert timesteps == [999, 749, 499, 249]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("model", ["mural", "building", "legacy_mural", "legacy_building"])
def test_half_precision_gives_a_similar_result(model, dtype, request):
    pipeline = request.getfixturevalue(model)
    half = type(pipeline).from_pretrained(pipeline.model_directory, dtype=dtype)
    assert {half.dtype, *(backbone.load_network().dtype for backbone in half.backbones.values())} == {dtype}
    assert np.abs(run_pipeline(half, IMAGE, MASK).astype(int) - run_pipeline(pipeline, IMAGE, MASK))[MASK].mean() < 12
