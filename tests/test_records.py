"""Candidates, records, replay and the report."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_pixels, read_tree, save_image
from images import FIXTURES, make_image, make_mask
from scipy import ndimage

from intonaco import IntonacoError, clean, rebuild, restore, run_job
from intonaco.jobs.job import ATTRIBUTION_FIELDS, INPUT_ROLES, Job
from intonaco.jobs.record import RECORD_FORMAT, read_record
from intonaco.jobs.replay import replay_record, restore_job
from intonaco.jobs.settings import RecordSettings
from intonaco.reports.visualization import compute_disagreement_map, rank_by_distance_to_mean

MASK = make_mask()
SECOND_MASK = np.roll(MASK, (20, -28), (0, 1))


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", make_image())
    save_image("mask.png", MASK)


def test_candidates_match_their_seeds_and_are_ranked_by_distance_to_the_mean():
    result = restore("wall.png", "mask.png", "out.png", candidates=4, seed=7)
    fills = [read_pixels(result.files[role]) for role in ("result", "candidate-2", "candidate-3", "candidate-4")]
    assert sorted(result.record.candidate_seeds) == [7, 8, 9, 10]
    for seed, pixels in zip(result.record.candidate_seeds, fills, strict=True):
        assert (read_pixels(restore("wall.png", "mask.png", f"{seed}.png", seed=seed).path) == pixels).all()
    distances = np.square(fills - np.mean(fills, 0)).sum((1, 2, 3))
    assert (np.diff(distances) >= 0).all()
    assert ((read_pixels(result.files["disagreement"])[..., 0] > 0) == MASK).all()


def test_disagreement_map_is_nonzero_only_where_candidates_differ():
    left = np.nonzero(MASK)[1] < 40
    fills = [np.where(left, level, 100).astype(np.uint8)[:, None] for level in (80, 100, 120)]
    disagreement = compute_disagreement_map(fills, MASK)
    assert disagreement[25, 30] == pytest.approx(8 * 20, abs=3)
    assert disagreement[25, 55] == 0
    assert rank_by_distance_to_mean(fills)[0] == 1


def test_layer_composites_to_the_result_and_hatching_keeps_the_mean_color():
    result = restore("wall.png", "mask.png", layer=True, hatched=True)
    filled, layer, hatched = (read_pixels(result.files[role]).astype(int) for role in ("result", "layer", "hatched"))
    assert (np.where(layer[..., 3:] == 255, layer[..., :3], make_image()) == filled).all()
    assert not layer[~MASK].any()
    strokes, inside = (hatched - filled).astype(float), ndimage.binary_erosion(MASK, iterations=4)
    assert not strokes[~MASK].any()
    assert np.abs(ndimage.uniform_filter(strokes, (6, 6, 1)))[inside].mean() < 2 < 10 < np.abs(strokes[inside]).mean()
    assert (
        np.abs(np.diff(strokes, axis=1, append=0))[inside].mean()
        > 10 * np.abs(np.diff(strokes, axis=0, append=0))[inside].mean()
    )


def test_cleaning_writes_its_residual():
    result = clean("wall.png", removed=True)
    expected = (4 * (make_image().astype(int) - read_pixels(result.path)) + 128).clip(0, 255)
    assert (read_pixels(result.files["removed"]) == expected).all()
    assert expected.std() > 1


def test_record_is_small_and_names_no_directory(working_directory):
    result = restore(
        save_image(working_directory / "private [1]/wall.png", make_image()),
        working_directory / "mask.png",
        working_directory / "out/a.png",
        seed=3,
        note="北壁",
    )
    text = result.record_file.read_text(encoding="utf-8")
    record = json.loads(text)
    assert '"/' not in text
    assert len(text) < 3000
    assert (record["format_version"], record["settings"]["seed"], record["note"]) == (RECORD_FORMAT, 3, "北壁")
    assert record["inputs"]["image"]["path"] == "../*/wall.png"
    assert "private" not in text
    assert record["generated_share"] == pytest.approx(MASK.mean(), abs=1e-6)


@pytest.mark.parametrize("version", range(1, RECORD_FORMAT + 1))
def test_released_record_format_loads_completely(version):
    path = FIXTURES / f"format-{version}" / "record.json"
    record = read_record(path)
    assert (record.decode_generated_mask(MASK.shape) == MASK).all()
    assert json.loads(path.read_text()) == record.model_dump(mode="json", exclude_unset=True)


def test_generated_mask_survives_renaming_and_cleaning():
    first = restore("wall.png", "mask.png", "first.png", candidates=2)
    cleaned = clean(first.files["candidate-2"].rename("chosen.png"), "cleaned.png")
    last = restore(cleaned.path, save_image("second.png", SECOND_MASK), layer=True)
    assert [step.task for step in last.record.earlier] == ["restore", "clean"]
    assert (last.record.decode_generated_mask(MASK.shape) == MASK | SECOND_MASK).all()
    assert ((read_pixels(last.files["layer"])[..., 3] > 0) == MASK | SECOND_MASK).all()


def test_generated_mask_survives_stripped_metadata():
    first = restore("wall.png", "mask.png", "first.png")
    save_image("first.png", read_pixels(first.path))
    assert (
        restore("first.png", save_image("second.png", SECOND_MASK)).record.decode_generated_mask(MASK.shape)
        == MASK | SECOND_MASK
    ).all()


def test_composite_without_a_record_is_flagged():
    restore("wall.png", "mask.png", "first.png").record_file.unlink()
    result = restore("first.png", save_image("second.png", SECOND_MASK))
    assert result.record.earlier_fills_unknown
    assert "earlier fill" in result.remarks[0]


def test_replay_reproduces_a_moved_result_and_rejects_a_changed_input(tiny_models):
    save_image("case/mine/moss.png", make_image(seed=4))
    shutil.copytree(tiny_models["building"], "case/model")
    inputs = save_image("case/wall.png", make_image()), save_image("case/mask.png", MASK), "case/out/a.png"
    original = read_pixels(
        rebuild(*inputs, model="case/model", styles="case/mine", style="moss", seed=5, candidates=2).path
    )
    record = Path("case").rename("moved") / "out/a.png.json"
    assert (read_pixels(replay_record(record).path) == original).all()
    with pytest.raises(IntonacoError, match="not the one that Intonaco"):
        replay_record(record, model=str(FIXTURES / "format-1/building"))
    save_image("moved/mask.png", SECOND_MASK)
    with pytest.raises(IntonacoError, match=r"mask \.\./mask.png has changed"):
        replay_record(record)


def test_replay_names_the_release_when_pixels_differ():
    record = restore("wall.png", "mask.png").record_file
    record.write_text(record.read_text().replace('"seed": 0', '"seed": 1'))
    with pytest.raises(IntonacoError, match=r"differs from the recorded result, which Intonaco \d"):
        replay_record(record)


def test_different_report_is_replaced_only_with_overwrite(cli):
    arguments = ["restore", "wall.png", "--mask", "mask.png", "--report", "r.html"]
    assert [cli(*arguments)[0], cli(*arguments)[0]] == [0, 0]
    page, other = Path("r.html").read_bytes(), [*arguments, "-o", "other.png", "--note", "second"]
    assert "different report" in cli(*other)[0]
    assert Path("r.html").read_bytes() == page
    assert cli(*other, "--overwrite")[0] == 0
    assert b"second" in Path("r.html").read_bytes()


def test_report_is_self_contained_and_escapes_user_text(cli):
    name = save_image("<img src=x onerror=a>.png", make_image())
    code, _ = cli("restore", name, "--mask", "mask.png", "--candidates", 2, "--note", "<script>&", "--report", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert code == 0
    assert "<script" not in page
    assert "&lt;script&gt;&amp;" in page
    assert "&lt;img src=x" in page
    assert (
        page.count("<img") + page.count("<image")
        == page.count("data:image/jpeg;base64," + base64.b64encode(b"\xff\xd8\xff").decode())
        > 4
    )


def test_record_settings_cover_every_job_setting():
    assert set(RecordSettings.model_fields) == set(Job.model_fields) - {
        *INPUT_ROLES,
        *ATTRIBUTION_FIELDS,
        "project",
        "task",
        "output",
        "model",
        "lora",
        "controlnet",
        "styles",
        "note",
        "overwrite",
    }


def test_colors_and_uncertainty_are_recorded_and_replayed(cli):
    save_image("colors.png", (np.indices(MASK.shape)[0] == 25)[..., None] * np.uint8([20, 220, 20, 255]))
    assert (
        cli("restore", "wall.png", "--mask", "mask.png", "--colors", "colors.png", "--uncertainty", "-o", "a.png")[0]
        == 0
    )
    assert read_pixels("a.png")[25, 44].argmax() == 1
    assert ((read_pixels("a.png.uncertainty.png")[..., 0] > 0) == MASK).all()
    assert "colors" in replay_record(Path("a.png.json")).record.inputs


def test_earlier_fill_has_no_effect_on_the_next_one():
    adjacent = save_image("adjacent.png", np.roll(MASK, -25, 1) & ~MASK)
    first, second = (restore("wall.png", "mask.png", f"{seed}.png", seed=seed).path for seed in (0, 1))
    results = [read_pixels(restore(path, adjacent).path) for path in (first, second)]
    assert ((results[0] != results[1]).any(2) <= MASK).all()
    assert (results[0] != results[1]).any()


def test_result_of_release_0_4_finds_its_files_and_is_not_replaced():
    shutil.copytree(FIXTURES / "format-1", "old")
    record_path, before = Path("old/job/results/wall.png.json"), read_tree("old")
    job = restore_job(read_record(record_path), record_path.parent, None, output=record_path.with_suffix(""))
    assert (job.image.name, job.model.name) == ("wall.png", "mural")
    with pytest.raises(IntonacoError, match=r"was made by Intonaco 0\.4\.0.*--overwrite"):
        run_job(job)
    with pytest.raises(IntonacoError, match=r"Intonaco 0\.4\.0 used"):
        replay_record(record_path, model="bundled")
    assert read_tree("old") == before
    assert "scans" not in restore(job.output, save_image("second.png", SECOND_MASK)).record_file.read_text()


def test_edited_result_fails_replay_and_is_flagged_in_the_next_record():
    first = restore("wall.png", "mask.png", "first.png")
    save_image("first.png", pixels := read_pixels(first.path))
    assert not restore("first.png", save_image("second.png", SECOND_MASK), "resaved.png").record.input_edited
    pixels[:5] = 0
    save_image("first.png", pixels)
    with pytest.raises(IntonacoError, match="has been edited"):
        replay_record(first.record_file)
    edited = restore("first.png", "second.png", "edited.png")
    assert edited.record.input_edited
    assert any("was edited" in remark for remark in clean(edited.path).remarks)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-40], "not valid JSON"),
        (
            lambda text: text.replace(f'"format_version": {RECORD_FORMAT}', '"format_version": 99, "threads": []'),
            "format_version 99",
        ),
        (lambda text: text.replace('"threads": ', '"threads": -'), "threads: input should be greater"),
        (lambda text: text.replace('"seed": 0', '"seed": "x"'), "seed"),
    ],
)
def test_unreadable_record_is_an_error_that_names_the_field(edit, message):
    path = restore("wall.png", "mask.png", "first.png").record_file
    path.write_text(edit(path.read_text()))
    for action in (
        lambda: clean("first.png"),
        lambda: replay_record(path),
        lambda: restore("wall.png", "mask.png", "first.png"),
    ):
        with pytest.raises(IntonacoError, match=message):
            action()


def test_sidecar_of_another_program_is_ignored_and_a_resaved_record_is_read():
    Path("wall.png.json").write_text('{"title": "wall.png"}')
    path = restore("wall.png", "mask.png", "first.png", note="北壁").record_file
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), ensure_ascii=False), encoding, newline="\r\n")
        assert clean("first.png", f"{encoding}.png").record.earlier[0].note == "北壁"


def test_cleaning_reports_the_pixels_that_really_changed(cli):
    cli("clean", "wall.png", "--strength", 0.1, "-o", "a.png", "--report", "r.html")
    change, record = np.abs(read_pixels("a.png").astype(int) - make_image()).max(2), read_record(Path("a.png.json"))
    assert 0 < record.altered_share == pytest.approx((change > 0).mean(), abs=1e-5) != 1
    assert (255 * record.mean_change, 255 * record.max_change) == pytest.approx(
        (change[change > 0].mean(), change.max()), abs=0.01
    )
    assert f"Cleaning changed {record.altered_share:.1%}" in Path("r.html").read_text()
    assert "0.0% of the pixels are generated" not in Path("r.html").read_text()
