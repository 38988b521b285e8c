"""References, repeats, style maps and enhancement as jobs: files, records, directories and projects."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_pixels, save_image
from images import STONE, WALL, make_mask, measure_psnr
from test_evidence import MOTIF, MOTIF_MASK, make_frieze

import intonaco
from intonaco import IntonacoError, Project
from intonaco.data.sketches import trace_sketch
from intonaco.io.images import ColorManagedImage, read_image, write_image
from intonaco.jobs.record import read_record

IMAGE, MASK = WALL[:160, :160], make_mask(160, 160)
OLD = (255 * (WALL[:180, :190] / 255) ** 0.7).astype(np.uint8)


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", IMAGE * ~MASK[..., None])
    save_image("mask.png", MASK)
    save_image("archive/1908.png", OLD)


def test_record_names_source_of_each_region_and_replays(cli):
    excluded = np.zeros(OLD.shape[:2], bool)
    excluded[40:100, 95:130] = True
    options = ["--reference", "archive/1908.png", "--reference-mask", save_image("excluded.png", excluded)]
    code, output = cli("restore", "wall.png", "--mask", "mask.png", *options, "-o", "out.png", "--uncertainty")
    assert code == 0 and "transferred from 1908.png" in output
    record = read_record(Path("out.png.json"))
    transferred, *generated = record.regions
    assert transferred.describe_origin() == "transferred from 1908.png" and transferred.box[0] == MASK.any(0).argmax()
    assert {region.describe_origin() for region in generated} == {"generated"}
    assert sum(region.pixel_count for region in record.regions) == MASK.sum()
    assert record.origins[0].transferred_shares == {"1908.png": pytest.approx(transferred.pixel_count / MASK.sum())}
    assert measure_psnr(read_pixels("out.png")[:, :94][MASK[:, :94]], IMAGE[:, :94][MASK[:, :94]]) > 30
    assert 0 < read_pixels("out.png.uncertainty.png")[64, 70, 0] < 30
    assert cli("replay", "out.png.json")[0] == 0
    save_image("archive/1908.png", OLD // 2)
    assert "has changed" in cli("replay", "out.png.json")[0]


def test_unrelated_reference_fails_without_output(cli):
    code, _ = cli("rebuild", "wall.png", "--mask", "mask.png", "--reference", save_image("a.png", STONE), "-o", "o.png")
    assert "a.png cannot be registered" in code and not Path("o.png").exists()


def test_project_stores_references_with_their_point_pairs(cli):
    Path("points.json").write_text("[[10, 10, 11, 9], [150, 20, 149, 21], [30, 150, 30, 152]]", encoding="utf-8-sig")
    options = ["--reference", save_image("corner.png", OLD[90:, :]), "--reference", "archive/1908.png"]
    options += ["--reference-points", "none", "--reference-points", "points.json"]
    assert cli("restore", "wall.png", "--mask", "mask.png", *options, "--project", "p")[0] == 0
    record = Project("p").read_step(1).record
    assert {"reference", "reference-2", "reference_points-2"} < set(record.inputs)
    assert "1908.png" in record.origins[0].transferred_shares
    shutil.rmtree("archive")
    Path("points.json").unlink()
    assert cli("package", "p", "-o", "bag")[0] == cli("replay", "bag")[0] == 0


def test_reference_directory_is_paired_by_name(cli):
    for name in ("east", "west"):
        save_image(f"in/{name}.png", IMAGE * ~MASK[..., None])
    save_image("references/east_ref.jpg", OLD)
    code, output = cli("restore", "in", "--mask", "mask.png", "--reference", "references", "-o", "out")
    assert code == 0 and "west.png: There is no reference file" in output
    origins = [read_record(Path(f"out/{name}.png.json")).regions[0].origin for name in ("east", "west")]
    assert origins == ["transferred", "generated"]


def test_drawing_on_transparency_guides_generated_region():
    alpha = trace_sketch(IMAGE, np.random.default_rng(0), 0.5) * np.uint8(255)
    result = intonaco.restore("wall.png", "mask.png", reference=save_image("lines.png", np.dstack([0 * alpha, alpha])))
    assert [region.describe_origin() for region in result.record.regions] == ["generated along the lines of lines.png"]


def test_each_candidate_takes_another_repeat(cli):
    image, mask = make_frieze(MOTIF, MOTIF, np.where(MOTIF_MASK[..., None], 255 - MOTIF, MOTIF))
    inputs = save_image("frieze.png", image), save_image("frieze-mask.png", mask)
    record = intonaco.restore(*inputs, candidates=2, project="p").record
    first, second = (origins.regions[0] for origins in record.origins)
    assert first.source == "this image" and first.source_boxes[0] != second.source_boxes[0]
    assert intonaco.restore(*inputs, repeats="off").record.regions[0].origin == "generated"
    assert cli("restore", inputs[0], "--mask", inputs[1], "--repeat-from", "260,60", "-o", "pointed.png")[0] == 0
    assert read_record(Path("pointed.png.json")).regions[0].describe_origin() == "transferred from this image at 256,64"
    assert cli("replay", "pointed.png.json")[0] == 0


def test_style_map_is_stored_and_replayed(cli):
    Path("map.json").write_text(json.dumps([{"point": [88.5, 64], "style": "green"}]))
    save_image("mine/green.png", np.full((40, 40, 3), (20, 160, 30), np.uint8))
    options = ["--style-map", "map.json", "--styles", "mine", "--wall-corners", "0,0,159,20,159,140,0,159"]
    assert cli("rebuild", "wall.png", "--mask", "mask.png", *options, "--project", "p", "-o", "out.png")[0] == 0
    assert read_pixels("out.png")[MASK].mean(0).argmax() == 1
    assert cli("replay", "p")[0] == 0


def test_enhance_keeps_depth_and_replays(cli):
    write_image(ColorManagedImage(IMAGE * np.uint16(180)), Path("dark.tif"))
    assert cli("enhance", "dark.tif", "--veil", "soot", "--illumination", "--removed")[0] == 0
    result = read_image(Path("dark.enhanced.tif"))
    assert result.pixels.dtype == np.uint16 and result.pixels.mean() > 195 * IMAGE.mean()
    assert b"algorithmicallyEnhanced" in result.metadata.xmp and not result.metadata.is_composite
    assert read_pixels("dark.enhanced.tif.removed.png").mean() < 120
    assert cli("replay", "dark.enhanced.tif.json")[0] == 0


def test_false_color_is_labeled_in_name_metadata_and_later_records(cli):
    result = intonaco.enhance("wall.png", false_color=True)
    assert result.path.name == "wall.false-color.png" and b"false color" in read_image(result.path).metadata.xmp
    assert "The colors are false" in cli("restore", result.path, "--mask", "mask.png")[1]


def test_enhance_is_a_project_step(cli):
    assert (
        cli("enhance", "wall.png", "--reference", "archive/1908.png", "--protect", "mask.png", "--project", "p")[0] == 0
    )
    assert (
        cli("enhance", "--project", "p", "--color-area", save_image("kept.png", np.indices((160, 160))[0] > 110))[0]
        == 0
    )
    assert measure_psnr(Project("p").read_state(1)[0].pixels[~MASK], OLD[:160, :160][~MASK]) > 32
    assert cli("package", "p", "-o", "bag")[0] == cli("replay", "bag")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["enhance"], "at least one of illumination"),
        (["restore", "--mask", "mask.png", "--reference-mask", "mask.png"], "1 files for 0 references"),
        (["restore", "--mask", "mask.png", "--repeat-from", "left"], "takes X,Y"),
        (["restore", "--mask", "mask.png", "--lora", "someone/something"], "lora needs a pretrained inpainter"),
        (["rebuild", "--mask", "mask.png", "--style-map", "mask.png"], "must be a JSON list"),
        (["rebuild", "--mask", "mask.png", "--style", "red", "--wall-corners", "0,0,9,9,9,0,0,9"], "convex"),
    ],
)
def test_invalid_options_are_explained(cli, arguments, message):
    assert message in cli(*arguments, "wall.png")[0]


def test_reference_past_pixel_limit_is_refused():
    with pytest.raises(IntonacoError, match="past the limit"):
        job = intonaco.Job(task="restore", image="wall.png", mask="mask.png", reference="archive/1908.png")
        intonaco.run_job(job, max_pixels=160 * 160)
