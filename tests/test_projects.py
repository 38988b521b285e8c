import errno
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tifffile
from helpers import read_pixels, read_tree, save_image
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from images import FIXTURES, make_image, make_mask

from intonaco import IntonacoError, Project, clean, export_image, rebuild, restore, select_candidate, verify
from intonaco.io.images import read_image
from intonaco.io.storage import flush_file
from intonaco.jobs.record import read_record
from intonaco.projects.project import PROJECT_FORMAT

MASK = make_mask()
SECOND_MASK = np.roll(MASK, (20, -28), (0, 1))


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", make_image())
    save_image("mask.png", MASK)
    save_image("second.png", SECOND_MASK)


def read_current_pixels(directory="p"):
    return Project(directory).read_state()[0].pixels


def test_project_steps_give_the_same_pixels_as_file_jobs(cli):
    save_image("styles/moss.png", make_image(seed=4))
    save_image("sketch.jpg", ~np.eye(64, 80, dtype=bool) * np.uint8(255), quality=95)
    save_image("inverted.png", ~SECOND_MASK)
    commands = [
        "restore --mask mask.png --grow 2 --sketch sketch.jpg --candidates 2 --protect second.png",
        "clean --strength 0.5 --removed",
        "rebuild --mask inverted.png --invert-mask --styles styles --style moss --structure",
    ]
    for number, command in enumerate(commands, 1):
        task, *options = command.split()
        assert cli(task, f"{number - 1}.png" if number > 1 else "wall.png", *options, "-o", f"{number}.png")[0] == 0
        code, output = cli(task, *["wall.png"] * (number < 3), *options, "--project", "p")
        assert (code, output.splitlines()[-1]) == (0, f"p is at step {number}.")
        assert (read_current_pixels() == read_pixels(f"{number}.png")).all()
    assert cli("project", "export", "p", "-o", "out/final.png", "--all")[0] == 0
    assert Path("out/final.png").read_bytes() == Path("3.png").read_bytes()
    assert Path("out/final.png.structure.png").read_bytes() == Path("3.png.structure.png").read_bytes()
    record, expected = (read_record(Path(name)) for name in ("out/final.png.json", "3.png.json"))
    assert (record.generated_mask, [step.task for step in record.earlier]) == (
        expected.generated_mask,
        ["restore", "clean"],
    )
    assert not verify("out").problems
    assert "Step 3 of" in cli("replay", "out/final.png.json")[1]

    shutil.unpack_archive(shutil.make_archive("zipped", "zip", "p"), "elsewhere/moved")
    for name in ("p", "styles"):
        shutil.rmtree(name)
    for path in Path().glob("*.*g"):
        path.unlink()
    assert cli("replay", "elsewhere/moved")[1].count("same pixels") == 3


def test_undo_and_redo_move_the_head_and_an_undone_branch_is_kept(cli):
    restore("wall.png", "mask.png", project="p", note="first")
    restore(None, "second.png", project="p")
    undone = read_current_pixels()
    assert cli("project", "undo", "p")[1] == "p is at step 1.\n"
    clean("p")
    assert [line[0] for line in cli("project", "show", "p")[1].splitlines()] == [" ", " ", "-", ">"]
    assert "nothing to redo" in cli("project", "redo", "p")[0]
    assert (read_pixels(export_image(Project("p"), "old.png", step=2)["result"]) == undone).all()
    assert [cli("project", name, "p")[1][-3] for name in ("undo", "undo", "redo", "redo")] == ["1", "0", "1", "3"]
    assert cli("project", "redo", "p", "--step", 2)[0] == 0
    assert (read_current_pixels() == undone).all()


def test_selected_candidate_is_exported_and_replays(cli):
    result = restore("wall.png", "mask.png", "out.png", project="p", candidates=3, layer=True)
    assert (read_pixels(result.path) == read_current_pixels()).all()
    for number in (3, 2):
        assert cli("project", "choose", "p", number)[0] == 0
        assert (read_current_pixels() == read_pixels(result.files[f"candidate-{number}"])).all()
    assert "same pixels" in cli("replay", export_image(Project("p"), "chosen.png")["record"])[1]
    with pytest.raises(IntonacoError, match=r"must be in \[1, 3\]"):
        select_candidate(Project("p"), 4)


def test_detection_step_keeps_the_image_and_its_mask_is_recorded_as_detected(cli):
    model = FIXTURES / "format-2/mural"
    mask_path = cli("detect", "wall.png", "--project", "p", "--model", model, "--sensitivity", 0)[1].splitlines()[0]
    assert (read_current_pixels() == make_image()).all()
    assert restore(None, mask_path, project="p").record.mask_detected
    assert not restore(None, "second.png", project="p").record.mask_detected


def test_original_that_is_a_result_brings_its_history():
    first = restore("wall.png", "mask.png", "first.png")
    record = restore(first.path, "second.png", project="p").record
    assert (record.decode_generated_mask(MASK.shape) == MASK | SECOND_MASK).all()
    first.record_file.unlink()
    Project("p").undo_step()
    assert len(clean("p").record.earlier) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("restore other.png --mask mask.png --project p", "neither the original nor the current image"),
        ("restore --mask mask.png --project p -o other.png", "other.png exists"),
        ("restore --mask mask.png --project p -o p/original/wall.png --overwrite", "inside the project"),
        ("restore --mask mask.png --project p -o out.bmp", "must end in"),
        ("restore wall.png --mask other.png --project new", "like a photograph"),
        ("restore wall.png --mask mask.png --project .", "not empty"),
        ("restore --mask mask.png", "Give an IMAGE"),
        ("rebuild --mask mask.png --project p --style marble", "no style"),
        ("project export p -o other.png", "other.png exists"),
        ("project export p -o a.png --step 9", "no step 9"),
        ("project show .", "not a project"),
    ],
)
def test_invalid_request_changes_no_file(cli, arguments, message):
    restore("wall.png", "mask.png", project="p")
    save_image("other.png", make_image(seed=1))
    before = read_tree()
    assert message in cli(*arguments.split())[0]
    assert read_tree() == before


def test_changed_or_foreign_file_is_never_used():
    restore("wall.png", "mask.png", project="p")
    next(Path("p").rglob("result.npz")).write_bytes(b"corrupt")
    with pytest.raises(IntonacoError, match=r"result\.npz has changed"):
        clean("p")
    index = Path("p/project.json")
    index.write_text(index.read_text().replace("original/wall.png", "../wall.png"))
    with pytest.raises(IntonacoError, match=r"original\.path: the path must stay inside"):
        Project("p")


def test_step_stores_only_changed_pixels_and_a_compact_mask():
    master = np.random.default_rng(0).integers(65536, size=(1000, 1000, 3), dtype=np.uint16)
    tifffile.imwrite("master.tif", master)
    for index in range(10):
        mask = np.zeros((1000, 1000), np.uint8)
        mask[90 * index : 90 * index + 20, 500:520] = 255
        tifffile.imwrite("mask.tif", mask)
        restore("master.tif", "mask.tif", project="p")
    assert sum(map(len, read_tree("p/steps").values())) < 0.03 * master.nbytes
    assert (tifffile.imread(export_image(Project("p"), "out.tif")["result"]) != master).any(2).sum() == 10 * 400


def test_attribution_is_given_once_and_reaches_later_records_and_xmp():
    restore("wall.png", "mask.png", project="p", operator="Zoë <&>", object_id="MG-45")
    result = rebuild(None, "second.png", "out.png", project="p", site="莫高窟")
    assert result.record.attribution == {"operator": "Zoë <&>", "object_id": "MG-45", "site": "莫高窟"}
    for path in (result.path, export_image(Project("p"), "first.tif", step=1)["result"]):
        xmp = read_image(path).metadata.xmp.decode()
        assert all(text in xmp for text in ("<rdf:li>Zoë &lt;&amp;&gt;<", "<dc:identifier>MG-45<", "Location>莫高窟<"))


@pytest.mark.parametrize("version", range(1, PROJECT_FORMAT + 1))
def test_released_project_format_opens_completely(version):
    project = Project(FIXTURES / f"project-format-{version}")
    assert not verify(project.directory).problems
    assert [step.record.task for step in project.read_lineage().values()] == ["restore", "detect", "rebuild"]
    for number in range(1, project.step_count + 1):
        paths = export_image(project, f"{number}.png", number, all_files=True)  # This checks the pixel hash.
        assert (read_pixels(paths["result"]) != make_image()).any()


class ProjectMachine(RuleBasedStateMachine):
    """Compares a project with a model of it, while the n-th write of an operation fails."""

    failing_writes = st.one_of(st.none(), st.integers(1, 16))

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(dir="."), "p")
        self.images, self.parents, self.head = [make_image()], [None], 0

    def run_operation(self, operation, failing_write):
        """Return whether `operation` completed."""
        writes = []

        def inject_failure(function):
            def call_or_fail(*arguments, **options):
                writes.append(function)
                if len(writes) == failing_write:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return function(*arguments, **options)

            return call_or_fail

        methods = {
            name: inject_failure(getattr(Path, name)) for name in ("replace", "rename", "write_text", "write_bytes")
        }
        with (
            patch.multiple(Path, **methods),
            patch("intonaco.projects.project.flush_file", inject_failure(flush_file)),
            suppress(OSError),
        ):
            operation()
            return True
        return False

    def append_step(self, parent, pixels):
        self.images.append(pixels)
        self.parents.append(parent)
        self.head = len(self.images) - 1

    @rule(top=st.integers(0, 50), left=st.integers(0, 60), failing_write=failing_writes)
    def fill_mask(self, top, left, failing_write):
        mask = np.zeros_like(MASK)
        mask[top : top + 9, left : left + 9] = True
        path = save_image(self.directory.with_name("mask.png"), mask)
        if self.run_operation(lambda: restore("wall.png", path, project=self.directory), failing_write):
            pixels = read_current_pixels(self.directory)
            assert ((pixels != self.images[self.head]).any(2) <= mask).all()
            self.append_step(self.head, pixels)

    @precondition(lambda self: self.head)
    @rule(failing_write=failing_writes)
    def undo_step(self, failing_write):
        if self.run_operation(Project(self.directory).undo_step, failing_write):
            self.head = self.parents[self.head]

    @precondition(lambda self: self.head in self.parents)
    @rule(failing_write=failing_writes)
    def redo_step(self, failing_write):
        if self.run_operation(Project(self.directory).redo_step, failing_write):
            self.head = max(number for number, parent in enumerate(self.parents) if parent == self.head)

    @invariant()
    def check_project(self):
        if len(self.images) == 1 and not self.directory.exists():
            return
        project = Project(self.directory)
        assert (project.head, project.step_count, verify(self.directory).problems) == (
            self.head,
            len(self.images) - 1,
            [],
        )
        assert all((project.read_state(number)[0].pixels == pixels).all() for number, pixels in enumerate(self.images))


def test_project_keeps_every_completed_step_under_write_failures():
    run_state_machine_as_test(ProjectMachine, settings=settings(max_examples=12, stateful_step_count=12))


def test_failure_at_each_write_of_a_first_and_a_second_step_is_recoverable():
    for failing_write in range(1, 17):
        machine = ProjectMachine()
        for failure in (failing_write, None, failing_write, None):
            machine.fill_mask(5 * len(machine.images), 30, failure)
            machine.check_project()
    assert len(machine.images) == 5  # The last index is past every write, so all of them were covered.
