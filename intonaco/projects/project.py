"""The project directory: its index, its steps, and the image after any step."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from ..io.georeference import find_sidecars
from ..io.images import MAX_PIXELS, ColorManagedImage, read_image
from ..io.storage import create_directory_atomically, escape_name, flush_file, hash_file, lock_destination, write_text
from ..jobs.inputs import History, read_history
from ..jobs.job import PROJECT_INDEX_NAME
from ..jobs.record import Record, find_record, get_record_path, read_versioned_json
from ..jobs.tasks import mark_as_enhanced
from ..pipelines.errors import IntonacoError
from .patches import apply_patch

PROJECT_FORMAT = 1
STEP_NAME = "step.json"


def check_relative_path(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in path.replace("\\", "/").split("/") or path[1:2] == ":":
        raise ValueError("the path must stay inside the project")
    return path


class StoredFile(BaseModel):
    path: Annotated[str, AfterValidator(check_relative_path)]  # Relative to the project.
    sha256: str


class ProjectIndex(BaseModel):
    """Replacing this file commits a step or moves the head, so a project is never in between."""

    format_version: int = PROJECT_FORMAT
    original: StoredFile
    original_record: StoredFile | None = None  # If the original is itself a result.
    original_sidecars: list[StoredFile] = []  # Its world file and the like.
    keeps_associated_alpha: bool = False  # If not, the patches apply to colors that are divided by such an alpha.
    attribution: dict[str, str] = {}
    steps: list[StoredFile] = []  # Step n is at index n - 1.
    head: int = Field(default=0, ge=0)  # The current step; 0 is the original.


class StepOutput(BaseModel, frozen=True):
    """A version of the image: the result or a candidate of a step. The original is the result of step 0."""

    step: int = Field(ge=0)
    role: str = "result"


class ProjectStep(BaseModel):
    parent: int = Field(ge=0)
    record: Record
    inputs: dict[str, StoredFile]  # By role. The files of a style directory have the roles "styles/NAME".
    outputs: dict[str, StoredFile]  # By role. A version of the image is a patch on the parent's.
    selected_from: int | None = None  # The step of which this one selects another candidate.
    copied_from: StepOutput | None = None  # If set, no model ran: the pixels under the input mask are from there.

    @property
    def changes_image(self) -> bool:
        return self.record.task != "detect"


class Project:
    """An existing project. A job with `project=DIRECTORY` creates one, or appends a step to it."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self.directory = Path(directory)
        if not (self.directory / PROJECT_INDEX_NAME).is_file():
            raise IntonacoError(f"{directory} is not a project: it has no {PROJECT_INDEX_NAME}.")
        self.read_index()

    @classmethod
    def create(cls, directory: Path, image_path: Path, is_composite: bool, move: bool = False) -> "Project":
        with create_directory_atomically(directory) as root:
            (root / "original").mkdir()
            transfer_file = shutil.move if move else shutil.copyfile
            original = store_file(
                root, Path(transfer_file(image_path, root / "original" / escape_name(image_path.name)))
            )
            sidecars = [
                shutil.copyfile(path, root / "original" / escape_name(path.name))
                for path in find_sidecars(image_path).values()
            ]
            index = ProjectIndex(original=original, original_sidecars=[store_file(root, path) for path in sidecars])
            index.keeps_associated_alpha = True
            if record := find_record(image_path, original.sha256, is_composite):
                record_path = get_record_path(root / original.path)
                record_path.write_text(record.hide_directories().model_dump_json(indent=1), encoding="utf-8")
                index.original_record = store_file(root, record_path)
            write_text(root / PROJECT_INDEX_NAME, index.model_dump_json(indent=1))
        return cls(directory)

    def read_index(self) -> ProjectIndex:
        return read_versioned_json(self.directory / PROJECT_INDEX_NAME, ProjectIndex, PROJECT_FORMAT, "project")

    @property
    def head(self) -> int:
        return self.read_index().head

    @property
    def step_count(self) -> int:
        return len(self.read_index().steps)

    @property
    def original_path(self) -> Path:
        return self.directory / self.read_index().original.path

    def check_file(self, file: StoredFile) -> Path:
        """Return the path of `file`, or raise if it is missing or has changed."""
        if not (path := self.directory / file.path).is_file() or hash_file(path) != file.sha256:
            raise IntonacoError(f"{path} {'has changed' if path.exists() else 'is missing'}; restore it from a backup.")
        return path

    def read_step(self, number: int) -> ProjectStep:
        if not 1 <= number <= len(steps := self.read_index().steps):
            raise IntonacoError(f"{self.directory} has no step {number}; it has {len(steps)}.")
        step = read_versioned_json(self.check_file(steps[number - 1]), ProjectStep, PROJECT_FORMAT, "project step")
        if step.parent >= number:
            raise IntonacoError(f"The `parent` of step {number} must be an earlier step, got {step.parent}.")
        return step

    def read_lineage(self, number: int | None = None) -> dict[int, ProjectStep]:
        """Return the steps from the original to `number`, by default the head."""
        steps, number = {}, self.head if number is None else number
        while number:
            steps[number] = self.read_step(number)
            number = steps[number].parent
        return dict(reversed(steps.items()))

    def read_state(self, number: int | None = None, max_pixels: int = MAX_PIXELS) -> tuple[ColorManagedImage, History]:
        """Return the image after step `number`, by default the head, and its history."""
        index = self.read_index()
        image = read_image(path := self.check_file(index.original), max_pixels=max_pixels)
        if image.is_premultiplied and not index.keeps_associated_alpha:
            image.unpremultiply_alpha()
        if index.original_record:
            self.check_file(index.original_record)
        history = read_history(path, image, index.original.sha256)
        steps = [step for step in self.read_lineage(number).values() if step.changes_image]
        for step in steps:
            apply_patch(self.check_file(step.outputs["result"]), image.pixels)
            mark_step_in_metadata(image, step.record)
        if steps:
            record = steps[-1].record
            history = History(
                record.get_history(), record.decode_generated_mask(image.size), record.earlier_fills_unknown
            )
        return image, history

    def read_output(self, output: StepOutput) -> ColorManagedImage:
        if output.role == "result":
            return self.read_state(output.step)[0]
        step = self.read_step(output.step)
        image = self.read_state(step.parent)[0]
        apply_patch(self.check_file(step.outputs[output.role]), image.pixels)
        return image

    @contextmanager
    def lock_project(self) -> Iterator[Path]:
        """Yield a temporary directory inside the project."""
        with lock_destination(self.directory / "project") as temporary_directory:
            yield temporary_directory

    def commit_step(self, step: ProjectStep, files: Path, name: str, attribution: dict[str, str]) -> int:
        """Move the directory `files` to `name` with `step` in it, and make that the head. The lock must be held."""
        index = self.read_index()
        (files / STEP_NAME).write_text(step.model_dump_json(indent=1), encoding="utf-8")
        index.steps.append(store_file(files, files / STEP_NAME, name))
        index.head, index.attribution = len(index.steps), index.attribution | attribution
        (self.directory / name).parent.mkdir(exist_ok=True)
        files.rename(self.directory / name)
        write_text(self.directory / PROJECT_INDEX_NAME, index.model_dump_json(indent=1))
        return index.head

    def create_step_name(self) -> str:
        """The random part keeps the files of a step that was never committed from being reused or replaced."""
        return f"steps/{self.step_count + 1:04}-{uuid.uuid4().hex[:6]}"

    def move_head(self, number: int) -> int:
        with self.lock_project():
            self.read_lineage(number)
            index = self.read_index().model_copy(update={"head": number})
            write_text(self.directory / PROJECT_INDEX_NAME, index.model_dump_json(indent=1))
        return number

    def undo_step(self) -> int:
        """Move the head to its parent, and return that step's number."""
        if not (head := self.head):
            raise IntonacoError("There is nothing to undo.")
        return self.move_head(self.read_step(head).parent)

    def redo_step(self) -> int:
        """Move the head to its newest child, and return that step's number."""
        head = self.head
        children = (number for number in range(self.step_count, head, -1) if self.read_step(number).parent == head)
        if (child := next(children, None)) is None:
            raise IntonacoError("There is nothing to redo.")
        return self.move_head(child)


def mark_step_in_metadata(image: ColorManagedImage, record: Record) -> None:
    """An enhancement generates nothing, so it does not make the image a composite."""
    if record.altered_share and record.task == "enhance":
        mark_as_enhanced(image, record.settings["false_color"])
    elif record.altered_share:
        image.metadata.mark_as_composite()


def store_file(root: Path, path: Path, prefix: str = "") -> StoredFile:
    """Flush `path`, and return its entry. `prefix` is where `root` will be in the project."""
    flush_file(path)
    return StoredFile(path=PurePosixPath(prefix, path.relative_to(root).as_posix()).as_posix(), sha256=hash_file(path))
