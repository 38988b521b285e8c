import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_pixels, save_image
from huggingface_hub import hf_hub_download
from images import FIXTURES, STONE, WALL, make_image, make_mask, measure_psnr
from intonaco.pipelines.engine.image_buffer import to_tensor
from safetensors.torch import load_file

from intonaco import IntonacoError
from intonaco.evaluation.cases import load_cases
from intonaco.evaluation.speed import count_repaint_passes
from intonaco.metrics import Lpips, compute_masked_psnr, compute_sketch_consistency, to_signed_tensor

MASK = make_mask()
pytestmark = pytest.mark.usefixtures("working_directory")


def test_masked_psnr_matches_its_definition():
    target, other = make_image(), make_image(seed=1)
    first, second = to_signed_tensor(target), to_signed_tensor(other)
    assert compute_masked_psnr(first, second, to_tensor(MASK)).item() == pytest.approx(
        measure_psnr(target[MASK], other[MASK]), abs=1e-3
    )


def test_sketch_consistency_counts_strokes_on_an_edge():
    image, strokes = np.full((64, 80, 3), 60, np.uint8), np.zeros_like(MASK)
    image[25:] = 200
    strokes[26, 40:50] = strokes[35, 40:50] = True
    assert compute_sketch_consistency(to_signed_tensor(image), to_tensor(strokes), to_tensor(MASK)) == 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lpips_matches_the_reference_package_and_never_uses_random_weights(monkeypatch):
    import lpips

    reference, weights = (
        lpips.LPIPS(net="vgg", pnet_rand=True, pretrained=False),
        load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")),
    )
    reference.net.load_state_dict(
        {name: weights[f"features.{name.split('.', 1)[1]}"] for name in reference.net.state_dict()}
    )
    # The installed package's own file has a legacy format, which `weights_only` rejects.
    reference.load_state_dict(
        torch.load(Path(lpips.__file__).parent / "weights/v0.1/vgg.pth", "cpu", weights_only=False), strict=False
    )
    metric, first, second = (
        Lpips(torch.device("cpu")),
        to_signed_tensor(make_image()),
        to_signed_tensor(make_image(seed=1)),
    )
    assert metric.compare_pixels(make_image(), metric.extract_features(second)) == pytest.approx(
        reference(first, second).item(), abs=1e-5
    )
    monkeypatch.setattr("intonaco.pipelines.models.vgg.hf_hub_download", lambda *arguments: 1 / 0)
    with pytest.raises(IntonacoError, match="VGG weights"):
        Lpips(torch.device("cpu"))


def test_generated_cases_are_seeded_and_cover_all_masked_fractions():
    save_image("intact/a.jpg", make_image(300, 400))
    first, again, other = (load_cases(Path("intact"), 12, False, seed) for seed in (0, 0, 1))
    assert len({(case.mask_kind, case.masked_fraction_bin) for case in first}) == 12
    assert all((a.mask == b.mask).all() and (a.target == b.target).all() for a, b in zip(first, again, strict=True))
    assert (first[0].mask != other[0].mask).any()


@pytest.mark.parametrize("kind", ["mural", "building"])
def test_models_baselines_and_directories_are_scored_together(cli, kind):
    for seed, name in enumerate(["=1+1", "1-block"]):
        save_image(f"cases/truth/{name}.png", make_image(seed=seed))
        save_image(f"cases/mask/{name}.png", MASK)
        save_image(f"perfect/{name}.tif", make_image(seed=seed))
    method_options = [
        part for method in ("default", "fast+sparse", "telea", "patchmatch") for part in ("--way", method)
    ]
    code, output = cli("evaluate", "cases", "--kind", kind, *method_options, "--results", "perfect")
    assert code == 0, output
    with Path("evaluation/scores.csv").open(encoding="utf-8") as file:
        all_rows = list(csv.DictReader(file))
    rows = {row["way"]: row for row in all_rows}
    assert {row["case"] for row in all_rows} == {"'=1+1", "1-block"}
    assert [float(rows["perfect/"][key]) for key in ("hole_psnr", "ssim", "lpips")] == [100, 1, 0]
    assert all(
        10 < float(rows[method]["hole_psnr"]) < float(rows[method]["psnr"]) < 40
        for method in ("default", "telea", "patchmatch")
    )
    assert "fast+sparse (sketch traced from the truth)" in rows
    assert ("Variance" in output, "Style score" in output) == (kind == "mural", kind == "building")
    assert Path("evaluation/scores.md").read_text(encoding="utf-8") in output
    assert read_pixels("evaluation/sheet.png").shape[1] == 7 * 260


def test_benchmark_times_every_method_and_scores_only_complete_runs(cli):
    save_image("cases/truth/0.png", make_image())
    save_image("cases/mask/0.png", make_mask())
    code, output = cli("benchmark", "cases", "--slow-share", 0.004)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if line.startswith("| ")][
        2:
    ]
    assert code == 0
    assert {"fast", "conservative", "diffusion", "patchmatch", "RePaint"} < {row[0].partition(",")[0] for row in rows}
    assert [row[-1] == "" for row in rows] == ["extrapolated" in row[0] for row in rows]
    assert output.count("extrapolated") == 3
    assert count_repaint_passes(250) == 250 + 9 * 240


def test_earlier_scores_are_replaced_only_with_overwrite(cli):
    save_image("intact/wall.png", make_image(256, 256))
    scores = Path("scores/scores.md")
    scores.parent.mkdir()
    scores.write_text("earlier")
    arguments = ["evaluate", "intact", "--way", "no-grain", "--count", 1, "--seeds", 1, "-o", "scores"]
    arguments += ["--model", FIXTURES / "format-1/mural"]
    assert "earlier evaluation" in cli(*arguments)[0]
    assert scores.read_text() == "earlier"
    assert cli(*arguments, "--overwrite")[0] == 0
    assert "no-grain" in scores.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "better", "worse", "column"),
    [
        ("reference", "color reference", "no reference", "hole_psnr"),
        ("enhancement", "unchanged", "enhance", "ciede2000"),
    ],
)
def test_simulated_kinds_rank_their_methods(cli, kind, better, worse, column):
    for name, pixels in (("wall", WALL), ("stone", STONE)):
        save_image(f"cases/truth/{name}.png", pixels)
        save_image(f"cases/mask/{name}.png", make_mask(256, 256))
    code, output = cli("evaluate", "cases", "--kind", kind)
    rows = list(csv.DictReader(Path("evaluation/scores.csv").read_text().splitlines()))
    first, second = (np.mean([float(row[column]) for row in rows if row["way"] == way]) for way in (better, worse))
    assert code == 0 and first > second + 1
    assert kind != "reference" or "0 of 4 true references were refused. 0 of 2 unrelated" in output


@pytest.mark.slow
def test_repeats_are_scored_on_whole_images(cli):
    save_image("whole/tiled.png", np.tile(WALL[:170, :170], (3, 3, 1)))
    save_image("small/tile.png", WALL)
    assert "found by auto | repeat" in " ".join(cli("evaluate", "whole", "--kind", "repeats", "--count", 2)[1].split())
    assert "no image with sides" in cli("evaluate", "small", "--kind", "repeats", "-o", "other")[0]
