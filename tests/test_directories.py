"""A directory run accounts for every file, pairs files as a person would, and overlaps its stages."""

import json
import os
import threading
from pathlib import Path

import pytest
from helpers import read_pixels, read_tree, save_image
from images import FIXTURES, assert_unmasked_unchanged, make_image, make_mask

from intonaco import IntonacoError, verify
from intonaco.io.pairing import PairedFileIndex
from intonaco.jobs import batch, outputs

MASK = make_mask()


@pytest.fixture(autouse=True)
def mask_file(working_directory):
    save_image("mask.png", MASK)


def test_every_file_is_accounted_for(cli):
    for name in (
        "a.jfif",
        "no extension",
        "scan.001",
        "[b]*\n.png",
        os.fsdecode(b"caf\xe9/\xe9.png"),
        "x" * 250 + ".png",
        ".hidden.png",
    ):
        save_image(f"in/{name}", make_image(), format="JPEG" if "jfif" in name else "PNG")
    save_image("elsewhere/linked.png", make_image()), save_image("in/old.bmp", make_image())
    Path("in/notes.txt").write_text("notes")
    for name, target in {
        "linked": "../elsewhere",
        "broken.png": "missing.png",
        "cycle": ".",
        "loop.png": "loop.png",
    }.items():
        Path("in", name).symlink_to(target)
    os.mkfifo("in/pipe.png")
    code, output = cli("restore", "in", "--mask", "mask.png", "-o", "out", "--report", "report.html")
    assert (code, "6 done, 0 skipped as finished, 4 failed, 4 ignored." in output) == (1, True), output
    assert all(f"{name}: failed" in output for name in ("old.bmp", "broken.png", "loop.png", "xx.png"))
    assert all(f"{name}: ignored" in output for name in ("notes.txt", ".hidden.png", "cycle", "pipe.png"))
    assert_unmasked_unchanged(make_image(), read_pixels("out/caf%E9/%E9.png"), MASK)
    assert not verify("out").problems
    assert cli("restore", os.fsdecode(b"in/caf\xe9/\xe9.png"), "--mask", "mask.png", "--project", "project")[0] == 0
    assert "0 done, 6 skipped" in cli("restore", "in", "--mask", "mask.png", "-o", "out")[1]


@pytest.mark.parametrize(
    ("image_names", "mask_names", "expected"),
    [
        (["\u00c9glise.JPG"], ["e\u0301glise.png"], 0),
        (["a.jpg"], ["a.png", "a mask.PNG"], 1),
        (["a.jpg"], ["Mask_A.tif", "aa.png"], 0),
        (["a.jpg"], ["a (mask).json"], 0),
        (["wall.1.tif"], ["wall.png", "wall.1.png", "wall.2.png"], 1),
        (["A.jpg", "a.jpg"], ["a.png", "A.png"], 1),
        (["Cave/a.jpg", "b/a.jpg"], ["b/a.png", "cave/a.png"], 1),
        (["cave/a.jpg"], ["a.png"], 0),
        (["east/a.jpg", "west/a.jpg"], ["a.png"], "no mask"),
        (["a.jpg"], ["a.png", "a.tif"], "Both a.png and a.tif"),
    ],
)
def test_files_are_paired_as_a_person_would(image_names, mask_names, expected):
    for name in mask_names:
        save_image(f"masks/{name}", MASK, format="PNG")
    index, name = PairedFileIndex(Path("masks"), "mask", map(Path, image_names)), Path(image_names[0])
    if isinstance(expected, int):
        assert index.find_file(name, name) == Path("masks", mask_names[expected])
    else:
        with pytest.raises(IntonacoError, match=expected):
            index.find_file(name, name)


def test_missing_partners_are_reported(cli):
    save_image("in/a.png", make_image()), save_image("in/b.png", make_image()), save_image("in/b_mask.png", MASK)
    Path("in/a.json").write_text(json.dumps({"shapes": [{"label": "x", "points": [[9, 9], [30, 9], [30, 30]]}]}))
    save_image("protect/a_protection.png", ~MASK), save_image("protect/typo.png", ~MASK)
    assert cli("restore", "in", "--mask", "in", "--protect", "protect", "-o", "out")[1].splitlines() == [
        "2 done, 0 skipped as finished, 0 failed, 1 ignored.",
        "protect/typo.png: ignored: This protect file is paired with no image.",
        "b.png: There is no protect file of its name in protect, so none is used.",
    ]


def test_detected_masks_pair_with_their_images(cli):
    save_image("in/a.jpg", make_image()), save_image("in/b.png", make_image())
    assert cli("detect", "in", "-o", "masks", "--model", FIXTURES / "format-2/mural")[0] == 0
    assert (
        "2 done, 0 skipped as finished, 0 failed."
        in cli("restore", "in", "--mask", "masks", "--no-invert-mask", "-o", "out")[1]
    )


def test_reading_and_writing_overlap_the_model_except_for_large_images(cli, monkeypatch):
    for seed in range(3):
        save_image(f"in/{seed}.png", make_image(seed=seed))
    barrier = threading.Barrier(3, timeout=60)

    def wait_for_others(function, is_expected):
        return lambda *arguments: (is_expected(*arguments) and barrier.wait(), function(*arguments))[1]

    with monkeypatch.context() as patch:
        patch.setattr(
            outputs, "encode_image", wait_for_others(outputs.encode_image, lambda _, __, path: path.stem == "0")
        )
        patch.setattr(batch, "start_job", wait_for_others(batch.start_job, lambda job, _: job.image.stem == "1"))
        patch.setattr(
            batch, "read_job_inputs", wait_for_others(batch.read_job_inputs, lambda job, _: job.image.stem == "2")
        )
        assert cli("restore", "in", "--mask", "mask.png", "-o", "overlapped")[0] == 0
    published_counts, start_job = [], batch.start_job
    monkeypatch.setattr(batch, "MAX_OVERLAPPED_PIXELS", 100)
    monkeypatch.setattr(
        batch,
        "start_job",
        lambda *arguments: (published_counts.append(len(list(Path("serial").glob("*.png")))), start_job(*arguments))[1],
    )
    assert cli("restore", "in", "--mask", "mask.png", "-o", "serial")[0] == 0
    assert published_counts == [0, 1, 2]
    overlapped, serial = read_tree("overlapped"), read_tree("serial")
    assert all(overlapped[f"overlapped/{seed}.png"] == serial[f"serial/{seed}.png"] for seed in range(3))


def test_names_that_differ_in_separators_or_role_words_are_paired_only_if_unambiguous():
    expected = {
        "cave 2.png": "cave_2.png",
        "damage_3.png": "damage_3_mask.png",
        "image_7.png": "mask_7.png",
        "r_img.jpg": "r_gt.png",
        "wallA.png": "wallAMask.png",
        "8.png": "mask_8.png",
        "scan_8.png": None,
        "cave 1 2.png": None,
    }
    for name in (*filter(None, expected.values()), "cave 12.png"):
        save_image(f"masks/{name}", MASK)
    index = PairedFileIndex(Path("masks"), "mask", map(Path, expected))
    for name, mask_name in expected.items():
        assert index.find_files(Path(name), Path("in", name)) == ([Path("masks", mask_name)] if mask_name else [])


def test_image_without_the_selected_labels_fails_only_if_all_images_lack_them(cli):
    for name, label in (("a.png", 1), ("b.png", 2)):
        save_image(f"in/{name}", make_image()), save_image(f"masks/{name}", MASK.astype("uint8") * label)
    code, output = cli("restore", "in", "--mask", "masks", "--labels", "1", "-o", "out")
    assert (code, "b.png: ignored: The mask b.png has no label '1'" in output) == (0, True), output
    code, output = cli("restore", "in", "--mask", "masks", "--labels", "3", "-o", "other")
    assert (code, "2 failed" in output) == (1, True), output
