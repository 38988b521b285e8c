"""Nothing that differs from a job's own output is replaced or deleted without `overwrite`."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest
import pyvips
from helpers import read_tree, save_image
from images import ROOT, make_image, make_mask

from intonaco import IntonacoError, Job, restore, run_job
from intonaco.jobs.runner import start_job


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", make_image())
    save_image("mask.png", make_mask())


def run_with_hook(hook, **fields):
    """Run a job that calls `hook` in the middle of its fill."""
    job = Job(task="restore", image="wall.png", mask="mask.png", output="out.png", **fields)
    return run_job(job, lambda fraction, estimate: hook())


def test_same_names_from_another_directory_or_task_do_not_replace_results(cli):
    save_image("east/IMG_0.png", make_image()), save_image("west/IMG_0.png", make_image(seed=1))
    assert cli("restore", "east", "--mask", "mask.png", "-o", "site")[0] == 0
    before = read_tree("site")
    assert "was made from other input files" in cli("restore", "west", "--mask", "mask.png", "-o", "site")[1]
    assert "was made by restore" in cli("clean", "east", "-o", "site")[1]
    assert read_tree("site") == before


def test_identical_job_changes_nothing_and_a_different_one_needs_overwrite():
    settings = {"candidates": 3, "layer": True, "note": "X"}
    restore("wall.png", "mask.png", "out/a.png", **settings)
    before = read_tree("out")
    Path("out/a.png.layer.png").unlink()
    restore("wall.png", "mask.png", "out/a.png", **settings)
    for changed in ({"seed": 5}, settings | {"note": ""}):
        with pytest.raises(IntonacoError, match="--overwrite"):
            restore("wall.png", "mask.png", "out/a.png", **changed)
    assert read_tree("out") == before
    save_image("out/a.png.candidate-2.png", make_image(seed=2))
    restore("wall.png", "mask.png", "out/a.png", seed=5, overwrite=True)
    assert set(read_tree("out")) == {"out/a.png", "out/a.png.json", "out/a.png.candidate-2.png"}


def test_file_that_appears_during_a_job_is_kept():
    with pytest.raises(IntonacoError, match="exists and differs"):
        run_with_hook(lambda: Path("out.png.layer.png").write_text("mine"), layer=True)
    assert set(read_tree()) == {"wall.png", "mask.png", "out.png.layer.png"}
    assert Path("out.png.layer.png").read_text() == "mine"


def test_second_job_for_the_same_output_is_rejected_while_the_first_runs():
    def start_second_job():
        with pytest.raises(IntonacoError, match="Another run"):
            restore("wall.png", "mask.png", "out.png", seed=1, overwrite=True)
        restore("wall.png", "mask.png", "other.png")

    assert run_with_hook(start_second_job).path.read_bytes() == Path("other.png").read_bytes()


def test_second_batch_for_the_same_directory_is_rejected_while_the_first_runs(cli, monkeypatch):
    save_image("in/a.png", make_image())
    messages = []

    def start_second_batch(*arguments):
        monkeypatch.setattr("intonaco.jobs.batch.start_job", start_job)
        messages.append(cli("clean", "in", "-o", "out")[0])
        return start_job(*arguments)

    monkeypatch.setattr("intonaco.jobs.batch.start_job", start_second_batch)
    assert cli("restore", "in", "--mask", "mask.png", "-o", "out")[0] == 0
    assert "Another run" in messages[0]


@pytest.mark.parametrize("failing_call", range(1, 8))  # Four files move away, and three move into place.
def test_failure_at_any_rename_restores_the_previous_files(monkeypatch, failing_call):
    restore("wall.png", "mask.png", "out.png", layer=True, hatched=True)
    before, calls, replace = read_tree(), [], Path.replace

    def replace_or_fail(path, target):
        calls.append(target)
        if len(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    def reject_hard_link(path, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    monkeypatch.setattr(Path, "hardlink_to", reject_hard_link)  # As on exFAT.
    with pytest.raises(OSError, match="No space"):
        restore("wall.png", "mask.png", "out.png", layer=True, seed=1, overwrite=True)
    assert read_tree() == before


def test_no_output_exists_before_it_is_complete():
    sizes, is_active = [], True

    def record_sizes(event, arguments):  # A kill at any of these calls would leave the files as they are now.
        if is_active and event in ("os.rename", "os.link"):
            sizes.extend(path.stat().st_size for path in map(Path, ("out.png", "out.png.json")) if path.exists())

    sys.addaudithook(record_sizes)
    restore("wall.png", "mask.png", "out.png")
    is_active = False
    assert sizes
    assert all(sizes)


def test_temporary_files_of_a_killed_process_are_removed_by_the_next_job():
    code = """
import os, pathlib, signal
from intonaco.io.storage import write_atomically
with write_atomically(pathlib.Path("killed.png")) as path:
    path.write_text("partial")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(ROOT)})
    assert list(Path().glob(".*.part/*"))
    restore("wall.png", "mask.png", "out.png")
    assert not list(Path().glob(".*"))


def test_unwritable_output_is_rejected_before_the_model_is_loaded(monkeypatch):
    def deny_access(*arguments, **options):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("intonaco.jobs.runner.load_pipeline", None)
    with pytest.raises(IntonacoError, match="name too long"):
        restore("wall.png", "mask.png", "a" * 237 + ".png", candidates=2)
    monkeypatch.setattr("intonaco.io.storage.FileLock.acquire", deny_access)  # Permission bits do not bind root.
    with pytest.raises(IntonacoError, match=r"Cannot write to .*Permission denied"):
        restore("wall.png", "mask.png", "out.png")
    assert set(read_tree()) == {"wall.png", "mask.png"}


@pytest.mark.parametrize(
    ("target", "error"),
    [
        (
            "imagecodecs.png_decode",
            pyvips.Error("unable to write to memory", "vips_tracked: out of memory -- size == 600MB"),
        ),
        ("numpy.flatnonzero", MemoryError()),
        ("torch.cat", RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes.")),
    ],
)
def test_allocation_failure_is_reported_as_such(cli, monkeypatch, target, error):
    def raise_error(*arguments, **options):
        raise error

    monkeypatch.setattr(target, raise_error)
    assert (
        cli("restore", "wall.png", "--mask", "mask.png")[0] == "Error: There is not enough memory to process wall.png."
    )
