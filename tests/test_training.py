import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from helpers import get_launch_command, save_image
from images import FIXTURES, WALL, assert_unmasked_unchanged, make_image, make_mask, run_pipeline
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from intonaco import IntonacoError
from intonaco.data.annotations import read_annotations
from intonaco.data.dataset import iterate_crops, list_entries, split_entries
from intonaco.models import FILL_TASK_BY_KIND, load_pipeline
from intonaco.training.config import CONFIG_TABLES, build_training_config
from intonaco.training.inpainting_samples import InpaintingSampleFactory, SampleKind
from intonaco.training.inpainting_task import NETWORK_SIZES, InpaintingTask
from intonaco.training.losses import compute_frequency_loss, compute_sketch_loss

QUICK = ["--set", "side=32", "--set", "batch=2"]
PIXEL_LOSSES_ONLY = ["--set", "first_stage=1"]


@pytest.fixture(autouse=True)
def collection(working_directory, monkeypatch):
    monkeypatch.setattr("intonaco.training.trainer.VALIDATION_SAMPLE_COUNT", 4)
    monkeypatch.setattr("intonaco.data.dataset.SHUFFLE_BUFFER_SIZE", 2)
    tiny_size = {"width": 16, "transformer_width": 64, "depth": 1, "sketch_width": 64, "sketch_depth": 1}
    monkeypatch.setitem(NETWORK_SIZES, "small", tiny_size)
    for seed in range(5):
        save_image(f"walls/{seed}.png", make_image(200, 300, seed=seed))


def get_last_run(task, model="out"):
    return load_pipeline(task, model).config.training["runs"][-1]


def list_changed_modules(first, second):
    weights = second.state_dict()
    return {name.split(".")[0] for name, weight in first.state_dict().items() if not torch.equal(weight, weights[name])}


def test_directories_and_tars_give_crops_and_unreadable_files_are_logged(caplog):
    Path("walls/broken.jpg").write_text("not an image")
    save_image("walls/deep.png", make_image(300, 300, dtype=np.uint16)[..., 0])
    with tarfile.open("walls.tar.gz", "w:gz") as archive:
        archive.add("walls")
    entries = list_entries([Path("walls"), Path("walls.tar.gz")])
    assert len(entries) == 14
    assert np.stack(list(islice(iterate_crops(entries, np.random.default_rng(0), 0.5, True), 30))).shape == (
        30,
        256,
        256,
        3,
    )
    assert caplog.text.count("broken.jpg") == 2


def test_validation_images_are_disjoint_even_if_a_source_is_repeated():
    training, validation = (
        {entry.name for entry in split} for split in split_entries(list_entries([Path("walls")] * 2))
    )
    assert validation
    assert len(training) == 5 - len(validation)
    assert not training & validation


def test_samples_hide_the_target_under_the_mask_except_for_hints():
    config, rng = (
        build_training_config(CONFIG_TABLES["mural"], "default", [], {"style_share": 0.2, "side": 256}, False, False),
        np.random.default_rng(0),
    )
    samples = [InpaintingSampleFactory(config, True)(iter([WALL, WALL]), rng, True) for _ in range(60)]
    assert {sample.kind for sample in samples} == set(SampleKind)
    for kind, channels, reference in samples:
        mask, hint_weight = channels[6].bool(), channels[8]
        assert torch.equal(channels[:3, ~mask], channels[3:6, ~mask])
        assert not channels[3:6, mask & (hint_weight == 0)].any()
        assert (reference is not None) == (kind == SampleKind.STYLED)


def test_frequency_loss_weights_amplitude_and_phase_as_the_paper_does():
    image = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    power = torch.fft.rfft2(image, norm="ortho").abs().square().mean().item()
    assert compute_frequency_loss(2 * image, image).item() == pytest.approx(0.2 * power, rel=1e-3)
    assert compute_frequency_loss(-image, image).item() == pytest.approx(0.8 * 4 * power, rel=1e-3)


def test_sketch_loss_is_low_only_if_an_edge_follows_the_stroke():
    image, strokes = torch.zeros(1, 3, 32, 32), torch.zeros(1, 1, 32, 32)
    image[..., 10:, :], strokes[..., 10, :] = 0.8, 1
    assert compute_sketch_loss(image, strokes) < 0.05 * compute_sketch_loss(image, strokes.roll(12, 2))


@pytest.mark.parametrize("kind", ["mural", "building"])
def test_fine_tuning_writes_a_model_with_a_card_curves_and_a_discriminator(cli, kind, tiny_models):
    options = ["--from", tiny_models[kind], "--steps", 3, "--terms", "<b>ours", "--set", "learning_rate=0.1", *QUICK]
    code, output = cli("train", kind, "walls", "-o", "out", *options)
    assert code == 0, output
    tuned, original = (
        run_pipeline(load_pipeline(FILL_TASK_BY_KIND[kind], model), make_image(), make_mask())
        for model in ("out", None)
    )
    assert_unmasked_unchanged(make_image(), tuned, make_mask())
    assert (tuned != original).any()
    generic = DiffusionPipeline.from_pretrained("out", trust_remote_code=True)
    assert (run_pipeline(generic, make_image(), make_mask()) == tuned).all()
    card = Path("out/README.md").read_text(encoding="utf-8")
    assert all(text in card for text in ("3 steps", "from walls", "batch 2", "dB before", "&#60;b&#62;ours"))
    tags = EventAccumulator("out/logs").Reload().Tags()
    assert "held_out" in tags["images"]
    assert {"held_out/hole_psnr", "loss/lpips", "loss/discriminator"} <= set(tags["scalars"])
    config = build_training_config(CONFIG_TABLES[kind], "default", [], {}, False, True)
    resumed, saved = (
        InpaintingTask(kind, config, "out", "small", []).discriminator,
        load_file("out/training/discriminator.safetensors"),
    )
    assert torch.equal(resumed.heads[0][0].weight.half(), saved["heads.0.0.weight"])
    assert "not empty" in cli("train", kind, "walls", "-o", "out")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mural", "--without", "sketch"], "Only a building"),
        (["mural", "--set", "batchsize=2"], "batchsize"),
        (["building", "--without", "frequency", "--from", "bundled"], "cannot be set with --from"),
        (["mural", "--format", 2, "--from", "bundled"], "keeps its format"),
        (["finisher"], "name it with --from"),
        (["adapter", "--from", FIXTURES / "format-2/mural"], "has no adapter"),
        (
            ["mural", "--format", 2, "--steps", 20, "--set", "learning_rate=1e30", *PIXEL_LOSSES_ONLY, *QUICK],
            "not finite",
        ),
    ],
)
def test_invalid_training_request_is_rejected_and_writes_no_model(cli, arguments, message):
    assert message in cli("train", *arguments, "walls", "-o", "out")[0]
    assert not Path("out/model_index.json").exists()


def compute_gradients(ablations, is_second_stage=True):
    """Return the task, and for each loss the parameters that it reaches."""
    config = build_training_config(
        CONFIG_TABLES["building"], "paper", ablations, {"side": 64, "batch": 2}, False, False
    )
    task = InpaintingTask("building", config, None, "small", [])
    with torch.no_grad():
        for parameter in task.network.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    batch = task.create_batch(iter(task.create_stream(list_entries([Path("walls")]), [0], True)), None, True)
    names, parameters = zip(*task.named_parameters(), strict=True)
    reached = {}
    for loss_name, loss in task(batch._replace(sketch=torch.ones_like(batch.sketch)), is_second_stage).items():
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        reached[loss_name] = " ".join(
            name for name, x in zip(names, gradients, strict=True) if x is not None and x.any()
        )
    return task, reached


def test_generator_and_discriminator_losses_reach_only_their_own_parameters():
    reached = compute_gradients([])[1]
    assert set(reached) == {
        "structure",
        "l1",
        "low_frequency",
        "error",
        "frequency",
        "sketch",
        "perceptual",
        "adversarial",
        "discriminator",
    }
    assert "network.refinement" in reached["adversarial"]
    assert "discriminator" not in reached["adversarial"]
    assert "network" not in reached["discriminator"]
    assert all(f"heads.{index}" in reached["discriminator"] for index in range(4))
    assert all(name in reached["l1"] for name in ("frequency_modulation", "style_encoder"))
    assert not {"perceptual", "adversarial"} & set(compute_gradients([], is_second_stage=False)[1])


def test_each_ablation_removes_its_part():
    assert "frequency_modulation" not in compute_gradients(["frequency"])[1]["l1"]
    assert "heads.0" not in compute_gradients(["trident"])[1]["discriminator"]
    task, reached = compute_gradients(["decoupling"])
    assert ("structure" in reached, task.config.first_stage, task.get_frozen_parameters(True)) == (False, 0, [])
    task, reached = compute_gradients(["sketch"])
    results = [
        run_pipeline(task.pipeline, make_image(), make_mask(), sketch, preset="paper")
        for sketch in (None, np.eye(64, 80, dtype=bool))
    ]
    assert "sketch" not in reached
    assert np.array_equal(*results)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mural", "building"])
def test_format_1_training_from_scratch_lowers_validation_error(cli, kind):
    options = ["--set", "side=64", "--set", "batch=4", "--set", "layout_share=0", *PIXEL_LOSSES_ONLY]
    assert cli("train", kind, "walls", "-o", "out", "--size", "small", "--steps", 120, *options)[0] == 0
    before, after = get_last_run(FILL_TASK_BY_KIND[kind])["held_out_hole_psnr"]
    assert after > before + 0.02


@pytest.mark.parametrize("model_kind", ["mural", "building"])
@pytest.mark.parametrize("component", ["main", "adapter", "finisher"])
def test_format_1_fine_tuning_changes_only_the_trained_component(cli, model_kind, component):
    start, task = FIXTURES / "format-1" / model_kind, FILL_TASK_BY_KIND[model_kind]
    options = ["--from", start, "--steps", 2, "--set", "learning_rate=1", "--set", "lpips=1", *QUICK]
    options += ["--set", "finishing_share=0.5"] * (component == "main")
    code, output = cli("train", model_kind if component == "main" else component, "walls", "-o", "out", *options)
    assert code == 0, output
    assert "dB before" in output
    before, after = (load_pipeline(task, model) for model in (start, "out"))
    names = {"main": before.network_name, "adapter": "adapter", "finisher": "finisher"}
    changed = {key for key, name in names.items() if list_changed_modules(getattr(before, name), getattr(after, name))}
    assert (changed, after.config.format_version) == ({component}, 1)
    assert_unmasked_unchanged(make_image(), run_pipeline(after, make_image(), make_mask()), make_mask())


@pytest.mark.slow
def test_new_adapter_and_finisher_are_added_to_a_format_1_paper_model(cli):
    options = ["--steps", 2, "--set", "learning_rate=1", *QUICK]
    assert cli("train", "building", "walls", "-o", "paper", "--preset", "paper", "--steps", 2, *QUICK)[0] == 0
    assert cli("train", "finisher", "walls", "-o", "refined", "--from", "paper", *options)[0] == 0
    assert cli("train", "adapter", "walls", "-o", "out", "--from", "refined", *options)[0] == 0
    pipeline = load_pipeline("rebuild", "out")
    assert [run["kind"] for run in pipeline.config.training["runs"]] == ["building", "finisher", "adapter"]
    assert None not in (pipeline.adapter, pipeline.finisher)
    assert_unmasked_unchanged(make_image(), run_pipeline(pipeline, make_image(), make_mask()), make_mask())


@pytest.mark.slow
def test_format_1_mural_paper_preset_trains_an_unconditional_prior(cli):
    assert cli("train", "mural", "walls", "-o", "out", "--preset", "paper", "--steps", 2, *QUICK)[0] == 0
    with pytest.raises(IntonacoError, match="needs the preset 'paper'"):
        load_pipeline("restore", "out")(make_image(), make_mask(), preset="fast")


@pytest.mark.slow
def test_mural_paper_preset_trains_an_unconditional_prior(cli):
    assert (
        cli(
            "train",
            "mural",
            "walls",
            "-o",
            "out",
            "--preset",
            "paper",
            "--format",
            2,
            "--steps",
            80,
            "--set",
            "learning_rate=0.002",
            *QUICK,
        )[0]
        == 0
    )
    pipeline, (before, after) = load_pipeline("restore", "out"), get_last_run("restore")["held_out_denoised_psnr"]
    assert after > before + 1
    assert_unmasked_unchanged(
        make_image(), run_pipeline(pipeline, make_image(), make_mask(), num_inference_steps=2), make_mask()
    )
    with pytest.raises(IntonacoError, match="needs the preset 'paper'"):
        pipeline(make_image(), make_mask(), preset="fast")


@pytest.mark.slow
def test_building_paper_preset_freezes_the_encoders_in_its_second_stage(cli):
    options = ["--preset", "paper", "--set", "first_stage=0", "--set", "learning_rate=0.01", "--steps", 2, *QUICK]
    assert (
        cli("train", "building", "walls", "--from", load_pipeline("rebuild").model_directory, *options, "-o", "out")[0]
        == 0
    )
    changed = list_changed_modules(*(load_pipeline("rebuild", model).network for model in (None, "out")))
    assert {"transformer16", "style_encoder", "refinement"} <= changed
    assert not changed & {"stem", "encoder8", "sketch_encoder"}


def get_train_arguments(tiny_models, step_count):
    return [
        "train",
        "mural",
        "walls",
        "-o",
        "out",
        "--from",
        str(tiny_models["mural"]),
        "--steps",
        str(step_count),
        *QUICK,
    ]


@pytest.mark.slow
def test_killed_run_resumes_from_its_checkpoint(cli, tiny_models):
    arguments = get_train_arguments(tiny_models, 12)
    with subprocess.Popen([sys.executable, "-m", "intonaco", *arguments, "--save-every", "0"]) as process:
        while not Path("out/model_index.json").exists():
            assert process.poll() is None
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGKILL)
    step_count = json.loads(Path("out/unfinished-run/state.json").read_text())["step_count"]
    assert 0 < step_count < 12
    assert "another seed" in cli(*arguments, "--seed", 1)[0]
    assert f"Resuming at step {step_count}." in cli(*arguments)[1]
    assert get_last_run("restore")["steps"] == 12
    assert not Path("out/unfinished-run").exists()


@pytest.mark.slow
def test_two_processes_train_one_model(tiny_models):
    arguments = [*get_train_arguments(tiny_models, 4), "--save-every", "0"]
    process = subprocess.run([*get_launch_command(), *arguments], capture_output=True, text=True)
    assert process.stdout.count("4 steps") == 1, process.stderr
    assert get_last_run("restore")["hardware"].startswith("2 x")


def test_training_one_part_leaves_the_other_components_and_the_format_unchanged(cli):
    start = FIXTURES / "format-1/mural"
    options = ["--from", start, "--steps", 3, "--set", 'parts=["detector"]', "--set", "learning_rate=1", *QUICK]
    assert "IoU on simulated damage" in cli("train", "wear", "walls", "-o", "out", *options)[1]
    before, after = (load_pipeline("clean", model) for model in (start, "out"))
    assert list_changed_modules(before.wear, after.wear) == {"detector"}
    assert not any(
        list_changed_modules(getattr(before, name), getattr(after, name)) for name in ("unet", "survey", "adapter")
    )
    assert after.config.format_version == 1


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "score"), [("wear", "iou"), ("survey", "survey_iou")])
def test_detection_networks_learn(cli, kind, score, monkeypatch):
    monkeypatch.setattr("intonaco.training.trainer.VALIDATION_SAMPLE_COUNT", 12)
    options = ["--set", 'parts=["detector"]', "--steps", 250] if kind == "wear" else ["--steps", 80]
    assert cli("train", kind, "walls", "-o", "out", "--set", "side=64", *options)[0] == 0
    before, after = get_last_run("detect")[f"held_out_{score}"]
    assert after > before + 0.02


def test_context_network_trains_on_annotations_whose_path_is_not_recorded(cli):
    path = Path("private/marks.json").resolve()
    path.parent.mkdir()
    arguments = [
        "train",
        "survey",
        "walls",
        "--from",
        FIXTURES / "format-1/mural",
        "--steps",
        2,
        *QUICK,
        "--set",
        f"marks={path}",
        "-o",
        "out",
    ]
    errors = {
        '{"9.png": {}}': "9.png, which is not among",
        '{"1.png": {"lost": [[0, 0, 140, 9]]}}': "100",
        '{"1.png": {"lost": [[50, 0, 40, 9]]}}': "left, top, right, bottom",
    }
    for text, message in errors.items():
        path.write_text(text)
        assert message in cli(*arguments)[0]
    path.write_text('{"1.png": {"lost": [[10, 20, 50, 40]], "paint": [[0, 0, 100, 50]]}}')
    channels = read_annotations(path)["1.png"].rasterize_boxes(list_entries([Path("walls/1.png")])[0])
    assert (channels[..., 3:] / 255).mean((0, 1)) == pytest.approx([0.08, 0.5])
    assert "IoU on simulated and annotated damage" in cli(*arguments, "--set", "marked_share=0.5")[1]
    assert "marks.json" in Path("out/README.md").read_text()
    assert not any("private" in Path("out", name).read_text() for name in ("README.md", "model_index.json"))
