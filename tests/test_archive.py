"""Bags, their IIIF manifest, and verification."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import bagit
import numpy as np
import pytest
from helpers import read_pixels, read_tree, save_image
from images import FIXTURES, make_image, make_mask
from PIL import Image

from intonaco import IntonacoError, Project, clean, detect, package, rebuild, restore, verify

MASK = make_mask()


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("private/壁 100%.png", make_image())
    save_image("private/mask.png", MASK)
    save_image("private/second.png", np.roll(MASK, (20, -28), (0, 1)))
    save_image("private/styles/moss.png", make_image(seed=4))


def create_work(kind):
    """Return a project, or a chain of results, with three steps."""
    options = [{"project": "work"}] * 3 if kind == "project" else [{"output": f"work/{n}.png"} for n in (1, 2, 3)]
    images = ["private/壁 100%.png", *([None] * 2 if kind == "project" else ["work/1.png", "work/2.png"])]
    restore(images[0], "private/mask.png", candidates=2, operator="Zoë", **options[0])
    clean(images[1], operator="Zoë", **options[1])
    rebuild(images[2], "private/second.png", styles="private/styles", style="moss", operator="Zoë", **options[2])
    return "work"


@pytest.mark.parametrize("kind", ["project", "results"])
def test_bag_is_valid_complete_and_replays_after_it_is_moved(cli, kind, monkeypatch):
    options = ["--site", "<b>Cave 45</b>", "--object-id", "MG-45", "--base-url", "https://example.org/bag/"]
    assert cli("package", create_work(kind), "-o", "bag", *options) == (0, "bag\n")
    original = Path("private/壁 100%.png").read_bytes()
    for name in ("work", "private"):
        shutil.rmtree(name)
    monkeypatch.delenv("INTONACO_MODELS")
    bag = Path(shutil.move("bag", "moved"))
    before, reference = read_tree(bag), bagit.Bag(str(bag))
    reference.validate()
    assert (reference.info["Contact-Name"], reference.info["External-Identifier"]) == ("Zoë", "MG-45")
    assert original in before.values()
    assert not any(b"private" in data for name, data in before.items() if name.endswith((".json", ".html", ".txt")))
    assert "files are intact" in cli("verify", bag)[1]
    assert cli("replay", bag)[1].count("same pixels") == 3
    record_path = sorted(bag.glob("data/items/*/result/*.json"))[-1]
    assert not verify(record_path).problems
    assert "same pixels" in cli("replay", record_path)[1]
    assert read_tree(bag) == before

    assert json.loads(record_path.read_bytes())["attribution"] == {
        "operator": "Zoë",
        "site": "<b>Cave 45</b>",
        "object_id": "MG-45",
    }
    xmp = ElementTree.fromstring(Image.open(record_path.with_suffix("")).info["xmp"])
    assert xmp.findtext(".//{*}Location") == "<b>Cave 45</b>"
    assert "<b>" not in (bag / "data/report.html").read_text()

    canvas = json.loads((bag / "data/iiif/manifest.json").read_bytes())["items"][-1]
    choice = canvas["items"][0]["items"][0]["body"]
    assert (choice["type"], canvas["width"], canvas["height"]) == ("Choice", 80, 64)
    images = {
        item["label"]["en"][0]: read_pixels(bag / item["id"].removeprefix("https://example.org/bag/"))
        for item in choice["items"]
    }
    assert list(images) == ["Original", "Restoration", "Mask"]
    assert np.abs(images["Original"].astype(int) - make_image()).mean() < 5
    assert ((images["Mask"][..., 0] > 0) == MASK | np.roll(MASK, (20, -28), (0, 1))).all()


@pytest.mark.parametrize("kind", ["project", "results", "bag"])
def test_verify_names_each_missing_or_changed_file_without_a_model(cli, kind, monkeypatch):
    path = Path(package(create_work("project"), "bag") if kind == "bag" else create_work(kind))
    monkeypatch.setattr("intonaco.models.load_cached_pipeline", None)
    assert cli("verify", path)[0] == 0
    missing, changed = (
        next(path.rglob("*candidate-2*")),
        sorted(path.rglob("3.png" if kind == "results" else "input-mask.png"))[0],
    )
    missing.unlink()
    changed.write_bytes(changed.read_bytes()[:-1] + b"x")
    code, output = cli("verify", path)
    assert (code, sorted(output.splitlines())) == (1, [f"changed: {changed}", f"missing: {missing}"])
    with pytest.raises(IntonacoError, match="2 file"):
        package(path, "second-bag")


def test_verify_of_one_result_also_checks_its_inputs():
    result = restore("private/壁 100%.png", "private/mask.png", "out.png")
    assert verify(result.path) == (3, [])
    Path("private/mask.png").unlink()
    assert verify(result.path).problems == ["missing: */mask.png"]
    result.record_file.unlink()
    assert verify(result.path).problems == ["missing: out.png.json"]


def test_project_without_a_changed_image_is_packaged():
    detect(save_image("wall.png", make_image()), project="project", model=FIXTURES / "format-2/mural")
    for name, expected in (("detected", ["1-mask.png", "1-original.jpg"]), ("undone", ["1-original.jpg"])):
        bag = package("project", name)
        assert bagit.Bag(str(bag)).is_valid()
        assert sorted(path.name for path in bag.glob("data/iiif/1-*")) == expected
        Project("project").move_head(0)
