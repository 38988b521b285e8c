"""Inpainting pipelines of diffusers as the model. They are tiny and random, so only the plumbing is tested."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers import ImagePipelineOutput
from helpers import read_pixels, save_image
from images import assert_unmasked_unchanged, make_image, make_mask, run_pipeline
from intonaco.pipelines.pipeline_pretrained import PretrainedInpaintPipeline
from mock_hub import MockHub

import intonaco
from intonaco import IntonacoError
from intonaco.io.images import ColorManagedImage, write_image
from intonaco.jobs.record import read_record
from intonaco.models import get_model_kind

MASK = make_mask(53, 75)


@pytest.fixture(scope="module")
def inpainters(tmp_path_factory):
    from tiny_inpainters import build_tiny_inpainters

    return build_tiny_inpainters(tmp_path_factory.mktemp("inpainters"))


@pytest.fixture
def input_files(working_directory):
    write_image(ColorManagedImage(make_image(53, 75, dtype=np.uint16)), Path("wall.tif"))
    return Path("wall.tif"), save_image("mask.png", MASK)


class TintingPipeline:
    """Returns its input with a color shift, as a lossy autoencoder does."""

    default_sample_size, vae_scale_factor = 16, 4

    def __init__(self):
        self.calls = []
        self.set_progress_bar_config = self.maybe_free_model_hooks = lambda **options: None

    def __call__(self, prompt, image, mask_image, strength, generator, output_type):
        self.calls.append(SimpleNamespace(image=image, strength=strength))
        return ImagePipelineOutput(image + torch.tensor([0.1, 0, -0.08])[:, None, None])


def test_wide_mask_is_refined_in_tiles_without_color_shift_or_hidden_pixels():
    flat, mask, inner = np.full((201, 263, 3), 120, np.uint8), make_mask(201, 263), TintingPipeline()
    result = run_pipeline(PretrainedInpaintPipeline(inner, False), np.where(mask[..., None], np.uint8(255), flat), mask)
    assert np.abs(result.astype(int) - flat).max() <= 1
    assert inner.calls[0].strength == 1 > inner.calls[-1].strength
    assert all(max(call.image.shape) <= 96 and call.image.max() < 0.5 for call in inner.calls)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stable-diffusion", "flux", "half"])
def test_pretrained_model_fills_16_bits_with_candidates_and_replays(name, inpainters, input_files, cli):
    result = intonaco.rebuild(*input_files, "out.tif", model=inpainters / name, steps=2, candidates=2, prompt="a wall")
    first, second = (read_pixels(result.files[role]) for role in ("result", "candidate-2"))
    assert_unmasked_unchanged(read_pixels("wall.tif"), first, MASK)
    assert_unmasked_unchanged(first, second, MASK)
    assert result.record.settings["prompt"] == "a wall" and cli("replay", result.record_file)[0] == 0


@pytest.mark.slow
def test_prompt_lora_and_controlnet_each_change_the_fill(inpainters, input_files, cli):
    controlled = {
        "controlnet": inpainters / "controlnet",
        "sketch": save_image("a.png", np.indices(MASK.shape)[0] != 20),
    }
    other_sketch = controlled | {"sketch": save_image("b.png", np.indices(MASK.shape)[1] != 40)}
    settings = [{}, {"prompt": "gold"}, {"lora": inpainters / "lora"}, controlled, other_sketch, {}]
    results = [
        intonaco.restore(*input_files, f"{index}.tif", model=inpainters / "stable-diffusion", steps=2, **options)
        for index, options in enumerate(settings)
    ]
    hashes = [result.record.pixels_sha256 for result in results]
    assert len(set(hashes)) == 5 and hashes[0] == hashes[-1]
    assert cli("replay", "2.tif.json")[0] == cli("replay", "3.tif.json")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pickled", {}, "safetensors"),
        ("flux", {"lora": "lora"}, "no weights for this model"),
        ("flux", {"lora": "pickled/unet/diffusion_pytorch_model.bin"}, "never loaded"),
        ("flux", {"uncertainty": True}, "does not apply"),
        ("flux", {"sketch": "mask.png"}, "needs a `controlnet`"),
    ],
)
def test_unsupported_requests_are_explained(name, options, message, inpainters, input_files):
    options = {key: inpainters / value if key == "lora" else value for key, value in options.items()}
    with pytest.raises(IntonacoError, match=message):
        intonaco.restore(*input_files, model=inpainters / name, **options)


@pytest.mark.slow
def test_other_tasks_refuse_pretrained_model(inpainters, input_files):
    for call in (get_model_kind, lambda model: intonaco.clean("wall.tif", model=model)):
        with pytest.raises(IntonacoError, match="only the commands restore and rebuild"):
            call(inpainters / "flux")


@pytest.mark.slow
def test_hub_ids_download_only_the_needed_safetensors(inpainters, input_files):
    with MockHub() as hub:
        for name in ("half", "lora"):
            files, hub.created[f"lab/{name}"] = filter(Path.is_file, (inpainters / name).rglob("*")), {}
            hub.files[f"lab/{name}"] = {x.relative_to(inpainters / name).as_posix(): x.read_bytes() for x in files}
        hub.files["lab/half"]["all-in-one.safetensors"] = b"unused"
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "0"}
        arguments = "restore wall.tif --mask mask.png --model lab/half --lora lab/lora --steps 2 -o out.tif"
        subprocess.run([sys.executable, "-m", "intonaco", *arguments.split()], env=environment, check=True)
        hub.shutdown()
    record = read_record(Path("out.tif.json"))
    assert (record.model.path, record.adapters["lora"].path) == ("hub:lab/half", "hub:lab/lora")
    assert not list(Path("cache").rglob("all-in-one.*"))
