import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import get_launch_command, read_pixels, read_tree, save_image
from images import ROOT, assert_unmasked_unchanged, make_image, make_mask

MASK = make_mask()


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", make_image())
    save_image("mask.png", MASK)


def test_each_command_writes_its_result(cli):
    save_image("green.jpg", np.full((40, 40, 3), (20, 170, 20), np.uint8))
    assert cli("restore", "wall.png", "--mask", "mask.png", "-o", "a.png") == (0, "a.png\n")
    assert cli("clean", "wall.png", "--strength", 1, "-o", "b.png")[0] == 0
    assert (
        cli("rebuild", "wall.png", "--mask", "mask.png", "--style", "green.jpg", "--structure", "-o", "c.png")[0] == 0
    )
    assert "closest style is" in cli("rebuild", "wall.png", "--mask", "mask.png", "--style", "auto")[1]
    assert_unmasked_unchanged(make_image(), read_pixels("a.png"), MASK)
    assert (read_pixels("b.png") != make_image()).any()
    assert read_pixels("c.png")[25, 44].argmax() == 1
    assert "same pixels" in cli("replay", "c.png.json")[1]
    assert "generated noise" in cli("styles")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("restore missing.png --mask mask.png", "missing.png does not exist"),
        ("restore wall.png --mask mask.png -o wall.png --overwrite", "never overwritten"),
        ("restore wall.png --mask mask.png -o link.png --overwrite", "never overwritten"),
        ("restore wall.png --mask mask.png -o precious.png", "exists"),
        ("restore wall.png --mask mask.png --report precious.png", "not a report"),
        ("restore wall.png --mask mask.png -o out.bmp", "must end in"),
        ("restore wall.png --mask mask.png -o wall.png/out.png", "wall.png"),
        ("restore wall.png --mask mask.png --preset best", "no preset"),
        ("restore wall.png --mask mask.png --model ./typo", "no model directory"),
        ("restore wall.png --mask mask.png --candidates 999", "less than or equal to 16"),
        ("restore wall.png --mask precious.png", "is 9 x 9 px"),
        ("clean wall.png --strength nan", "strength"),
        ("rebuild wall.png --mask mask.png --style marble", "no style 'marble'"),
        ("rebuild wall.png --mask mask.png --style marble.jpg", "marble.jpg does not exist"),
        ("replay mask.png", "not a readable Intonaco record"),
    ],
)
def test_invalid_input_gives_one_line_and_changes_no_file(cli, arguments, message):
    save_image("precious.png", make_image(9, 9))
    Path("link.png").symlink_to("wall.png")
    before = read_tree()
    error, _ = cli(*arguments.split())
    assert message in error
    assert "\n" not in error
    assert read_tree() == before


def test_help_does_not_import_torch():
    code = (
        "import sys, atexit, intonaco.cli; atexit.register(lambda: print('torch' in sys.modules)); intonaco.cli.main()"
    )
    output = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, cwd=ROOT).stdout
    assert "restore" in output
    assert output.endswith("False\n")


@pytest.fixture
def batch_arguments():
    for seed, name in enumerate(["a.jpg", "a.png", "cave 2/壁.TIF", "b.png"]):
        save_image(f"in/{name}", make_image(seed=seed))
    for name in ["a.png", "cave 2/壁.png", "b_mask.png"]:
        save_image(f"masks/{name}", MASK)
    return ["restore", "in", "--mask", "masks", "-o"]


def test_batch_continues_after_errors_and_resumes(cli, batch_arguments):
    Path("in/broken.png").write_text("not an image")
    Path("in/._a.jpg").write_text("left by macOS")
    save_image("in/unpaired.png", make_image())
    code, output = cli(*batch_arguments, "out", "--report", "report.html")
    assert code == 1
    assert "4 done, 0 skipped as finished, 2 failed" in output
    assert "unpaired.png: failed: There is no mask" in output
    for source, result in {"a.jpg": "a.jpg.png", "a.png": "a.png", "cave 2/壁.TIF": "cave 2/壁.TIF"}.items():
        assert_unmasked_unchanged(read_pixels(f"in/{source}"), read_pixels(f"out/{result}"), MASK)
    Path("out/b.png").unlink()
    assert "1 done, 3 skipped" in cli(*batch_arguments, "out")[1]
    assert "4 done, 0 skipped" in cli(*batch_arguments, "out", "--seed", 1, "--overwrite")[1]


def test_one_mask_serves_a_directory_and_nested_results_are_not_inputs(cli, batch_arguments):
    arguments = ("rebuild", "in", "--mask", save_image("in/all.png", MASK), "--layer", "-o", "in/results")
    assert "4 done" in cli(*arguments)[1]
    assert "0 done, 4 skipped" in cli(*arguments)[1]
    assert "4 done" in cli("clean", "in/results", "-o", "cleaned", "--format", "jpg")[1]
    assert "directory of their own" in cli("clean", "in", "-o", "in")[0]


@pytest.mark.slow
def test_two_processes_write_the_same_files_as_one(cli, batch_arguments):
    assert cli(*batch_arguments, "one")[0] == 0
    command = get_launch_command("--num_cpu_threads_per_process", torch.get_num_threads())
    run = subprocess.run([*command, *batch_arguments, "two"], capture_output=True, text=True)
    assert run.stdout.count("4 done") == 1, run.stderr
    one, two = (
        [data for name, data in sorted(read_tree(directory).items()) if ".json" not in name]
        for directory in ("one", "two")
    )
    assert len(one) == 4
    assert one == two
