"""Saved models of every released format load completely, or not at all."""

import json
import shutil

import numpy as np
import pytest
import torch
from images import FIXTURES, make_image, make_mask, measure_psnr, run_pipeline
from intonaco.pipelines.detection import DamageDetector
from intonaco.pipelines.engine.image_buffer import ImageBuffer
from intonaco.pipelines.legacy.prior import LayoutPrior
from intonaco.pipelines.loading import MODEL_FORMAT
from safetensors.torch import load_file, save_file

from intonaco import (
    BUILDING_MODEL,
    MURAL_MODEL,
    FillSteps,
    IntonacoError,
    LosslessGuidedInpaintPipeline,
    SketchGuidedGANPipeline,
)
from intonaco.models import PIPELINE_CLASSES, get_model_kind

WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
FORMATS = range(1, MODEL_FORMAT + 1)


def compute_stored_output(directory, name):
    """Repeat the call whose output the format's own release stored under `name`."""
    task, _, variant = name.partition("-")
    pipeline_class = PIPELINE_CLASSES.get(task, LosslessGuidedInpaintPipeline)
    overrides = {"finisher": None, "adapter": None} if variant == "no-refiner" else {}
    pipeline = pipeline_class.from_pretrained(directory / pipeline_class.model_kind, **overrides)
    if task == "logits":
        detector = DamageDetector(pipeline.wear, pipeline.survey, pipeline.features, lambda fraction: None)
        return detector.predict_logits(ImageBuffer(make_image()))[0, 0].numpy()
    options = {"preset": "default" if variant in ("styled", "no-refiner") else variant}
    if task != "clean":
        options["mask_image"] = make_mask()
        extras = {"restore-paper": {"num_inference_steps": 3}, "rebuild-styled": {"style": "red"}}
        options |= extras.get(name, {"sketch_image": np.eye(64, 80, dtype=bool)})
    return run_pipeline(pipeline, make_image(), **options)


@pytest.mark.parametrize("version", FORMATS)
@torch.no_grad()
def test_released_format_reproduces_its_stored_outputs(version):
    directory = FIXTURES / f"format-{version}"
    for name, expected in np.load(directory / "outputs.npz").items():
        result = compute_stored_output(directory, name)
        if name == "logits":
            assert np.abs(result - expected).mean() < 0.05 * expected.std()
        else:  # Another CPU may round differently, and so select some other patches.
            assert (result == expected).all() or measure_psnr(result, expected) > 40, name


@pytest.mark.parametrize("kind", ["mural", "building"])
@pytest.mark.parametrize("version", FORMATS)
def test_saving_a_loaded_model_keeps_its_format_names_and_tensors(version, kind, tmp_path):
    source, pipeline_class = (
        FIXTURES / f"format-{version}" / kind,
        PIPELINE_CLASSES["restore" if kind == "mural" else "rebuild"],
    )
    pipeline_class.from_pretrained(source).save_pretrained(tmp_path)
    before, after = (json.loads((directory / "model_index.json").read_text()) for directory in (source, tmp_path))
    before, after = (
        {key: value[1] if isinstance(value, list) else value for key, value in index.items() if key[0] != "_"}
        for index in (before, after)
    )
    assert before == after
    assert (after["format_version"], get_model_kind(tmp_path)) == (version, kind)
    assert {path.relative_to(tmp_path) for path in tmp_path.rglob("*")} == {
        path.relative_to(source) for path in source.rglob("*")
    }
    for path in source.rglob("*.safetensors"):
        saved = load_file(tmp_path / path.relative_to(source))
        assert all(torch.equal(saved[key].float(), tensor.float()) for key, tensor in load_file(path).items())
    assert not any(str(FIXTURES) in path.read_text() for path in tmp_path.rglob("*.json"))


def test_format_1_fixtures_have_every_component(legacy_mural, legacy_building):
    assert None not in [*legacy_mural.components.values(), *legacy_building.components.values()]


def test_format_1_model_accepts_fill_steps_and_has_no_uncertainty(legacy_mural):
    fast = run_pipeline(legacy_mural, make_image(), make_mask(), preset="fast")
    assert (run_pipeline(legacy_mural, make_image(), make_mask(), preset=FillSteps(layout=0)) == fast).all()
    with pytest.raises(IntonacoError, match="format 2"):
        legacy_mural(make_image(), make_mask(), return_uncertainty=True)


def test_format_1_model_without_its_autoencoder_has_only_the_fast_preset(legacy_mural, tmp_path):
    layout = LayoutPrior()
    layout.hub_options = {"cache_dir": tmp_path, "local_files_only": True}
    pipeline = LosslessGuidedInpaintPipeline(**legacy_mural.components | {"layout": layout})
    assert run_pipeline(pipeline, make_image(), make_mask(), preset="fast").shape == make_image().shape
    with pytest.raises(IntonacoError, match=r"facebook/vit-mae-base.*'fast'"):
        pipeline(make_image(), make_mask())


@pytest.mark.parametrize(("task", "directory"), [("restore", MURAL_MODEL), ("rebuild", BUILDING_MODEL)])
def test_bundled_model_has_format_1_and_float16_weights_and_loads_alone(task, directory, tmp_path):
    dtypes = {tensor.dtype for path in directory.rglob("*.safetensors") for tensor in load_file(path).values()}
    assert dtypes - {torch.uint8} == {torch.float16}  # The style images are uint8.
    assert PIPELINE_CLASSES[task].from_pretrained(shutil.copytree(directory, tmp_path / "copied")).model_format == 1


def test_shared_component_is_loaded_from_the_sibling_model_and_saved_with_each_model(tmp_path):
    models = shutil.copytree(FIXTURES / "format-2", tmp_path / "models")
    shutil.rmtree(models / "building/network")
    edit_index(shared_components={"network": "mural/unet"})(models / "building")
    SketchGuidedGANPipeline.from_pretrained(models / "building").save_pretrained(tmp_path / "saved")
    saved = SketchGuidedGANPipeline.from_pretrained(tmp_path / "saved")
    assert saved.model_format == 2
    weights, expected = saved.network.state_dict(), load_file(models / "mural" / WEIGHTS)
    assert all(torch.equal(weights[key].float(), tensor.float()) for key, tensor in expected.items())
    with pytest.raises(IntonacoError, match="copy both models"):
        SketchGuidedGANPipeline.from_pretrained(shutil.copytree(models / "building", tmp_path / "copied"))


def edit_weights(edit):
    return lambda directory: save_file(edit(load_file(directory / WEIGHTS)), directory / WEIGHTS)


def edit_index(**changes):
    def corrupt_model(directory):
        path = directory / "model_index.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return corrupt_model


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (edit_weights(lambda weights: dict(list(weights.items())[1:])), "1 missing tensors"),
        (edit_weights(lambda weights: weights | {"extra": torch.ones(1)}), "1 unexpected tensors"),
        (edit_weights(lambda weights: weights | {"stem.bias": torch.ones(1)}), "do not fit"),
        (lambda directory: (directory / WEIGHTS).write_bytes(b"version https://git-lfs"), "corrupt"),
        (lambda directory: (directory / WEIGHTS).rename((directory / WEIGHTS).with_suffix(".bin")), "pickled"),
        (lambda directory: (directory / "model_index.json").unlink(), "not a model"),
        (
            lambda directory: (directory / "scheduler/scheduler_config.json").unlink(),
            "config for the model's scheduler",
        ),
        (edit_index(format_version=99), "newer release"),
        (edit_index(kind="building"), "not a mural model"),
        (edit_index(unet=["os", "system"]), "cannot use"),
        (edit_index(wear=["x", "DegradationNetwork"], shared_components={"wear": ".."}), "not beside it"),
        (shutil.rmtree, "no model directory"),
    ],
)
def test_from_pretrained_rejects_corrupt_checkpoint(tiny_models, tmp_path, corrupt_model, message):
    directory = shutil.copytree(tiny_models["mural"], tmp_path / "model")
    corrupt_model(directory)
    with pytest.raises(IntonacoError, match=message):
        LosslessGuidedInpaintPipeline.from_pretrained(str(directory))
