"""The bundled models on a GPU, against the same call on the CPU: pytest -m cuda"""

import numpy as np
import pytest
import torch
from images import WALL, assert_unmasked_unchanged, make_mask, measure_psnr, run_pipeline
from intonaco.pipelines.pipeline_denoise import InterruptedDenoisePipeline
from intonaco.pipelines.pipeline_inpaint import LosslessGuidedInpaintPipeline
from intonaco.pipelines.pipeline_sketch import SketchGuidedGANPipeline

from intonaco import BUILDING_MODEL, MURAL_MODEL

pytestmark = pytest.mark.cuda
IMAGE = np.tile(WALL, (2, 2, 1))
MASK = make_mask(512, 512) | (np.indices((512, 512))[0] % 250 < 4)
CALLS = {
    "default": (LosslessGuidedInpaintPipeline, MURAL_MODEL, {"mask_image": MASK}),
    "diffusion": (
        LosslessGuidedInpaintPipeline,
        MURAL_MODEL,
        {"mask_image": MASK, "preset": "diffusion", "num_inference_steps": 3},
    ),
    "rebuild": (SketchGuidedGANPipeline, BUILDING_MODEL, {"mask_image": MASK}),
    "styled": (
        SketchGuidedGANPipeline,
        BUILDING_MODEL,
        {"mask_image": MASK, "sketch_image": np.eye(512, dtype=bool), "style": "red-brick", "style_strength": 0.5},
    ),
    "clean": (InterruptedDenoisePipeline, MURAL_MODEL, {}),
    "interrupted": (InterruptedDenoisePipeline, MURAL_MODEL, {"preset": "interrupted"}),
}


@pytest.mark.parametrize("name", CALLS)
def test_gpu_result_matches_cpu_and_is_deterministic(name):
    pipeline_class, model, options = CALLS[name]
    expected = run_pipeline(pipeline_class.from_pretrained(model), IMAGE, **options)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        pipeline = pipeline_class.from_pretrained(model, dtype=dtype).to("cuda")
        result = run_pipeline(pipeline, IMAGE, **options)
        assert measure_psnr(result, expected) > 25  # Rounding can change which patches a fill selects.
        assert (result == run_pipeline(pipeline, IMAGE, **options)).all()
        if "mask_image" in options:
            assert_unmasked_unchanged(IMAGE, result, MASK)


def test_guided_sampling_accepts_a_gpu_generator():
    pipeline, mask = LosslessGuidedInpaintPipeline.from_pretrained(MURAL_MODEL).to("cuda"), make_mask(256, 256)
    output = pipeline(WALL, mask, preset="paper", num_inference_steps=10, generator=torch.Generator("cuda"))
    assert_unmasked_unchanged(WALL, np.asarray(output.images[0]), mask)
