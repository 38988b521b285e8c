"""The editor's undo history of marks and steps, which is saved in the project."""

import secrets
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..io.storage import write_text
from ..jobs.record import read_versioned_json

JOURNAL_FORMAT = 1
EDITOR_DIRECTORY_NAME = "editor"
JOURNAL_PATH = Path(EDITOR_DIRECTORY_NAME, "journal.json")
MAX_POINT_COUNT = 100_000
MAX_REMEMBERED_BATCH_COUNT = 64

Identifier = Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Point = tuple[Coordinate, Coordinate]  # x and y. The top-left pixel covers [0, 1) in both.


def create_identifier() -> str:
    return secrets.token_hex(8)


class Mark(BaseModel):
    """A vector or raster annotation, in image coordinates."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: Identifier = Field(default_factory=create_identifier)
    layer: Identifier
    shape: Literal["stroke", "polygon", "point", "raster", "file"]
    points: list[Point] = Field(default=[], max_length=MAX_POINT_COUNT)
    width: float = Field(default=1, ge=1, le=10_000)
    color: str | None = Field(default=None, pattern="^#[0-9a-f]{6}$")
    erase: bool = False
    source: Literal["drawn", "loaded", "detected", "suggested"] = "drawn"
    value: str = Field(
        default="", max_length=500
    )  # For a raster or a file, its asset name. A file's point is its size.


class Entry(BaseModel):
    """One undoable edit."""

    id: Identifier = Field(default_factory=create_identifier)
    add: list[Mark] = []
    remove: list[Identifier] = []
    step: int | None = Field(default=None, ge=0)  # The project step that this edit makes the head.
    live: bool = False  # The next fill replaces that step.


class Operation(BaseModel):
    """A change from the browser."""

    id: Identifier = Field(default_factory=create_identifier)
    append: Entry | None = None
    cursor: str | None = None  # The last entry to apply; "" for none.
    settings: dict[str, Any] = {}


class Journal(BaseModel):
    format_version: int = JOURNAL_FORMAT
    entries: list[Entry] = []
    cursor: int = Field(default=0, ge=0)  # The entries from this index on are undone.
    settings: dict[str, Any] = {}
    batch_ends: list[str] = []  # The id of the last operation of each recent batch.
    epoch: str = Field(default_factory=create_identifier)  # While it stays, so do the tiles of each step number.
    revision: int = 0  # Counts the writes, so that the browser notices an edit from another window.
    project_head: int = 0  # As the editor last wrote it. If the index differs, another program has moved the head.

    @classmethod
    def read(cls, project_directory: Path) -> "Journal":
        path = project_directory / JOURNAL_PATH
        return read_versioned_json(path, cls, JOURNAL_FORMAT, "journal") if path.exists() else cls()

    def write(self, project_directory: Path) -> None:
        self.revision += 1
        write_text(project_directory / JOURNAL_PATH, self.model_dump_json())

    def append_entry(self, entry: Entry) -> None:
        self.entries = [*self.entries[: self.cursor], entry]
        self.cursor = len(self.entries)

    def apply_operations(self, operations: list[Operation]) -> None:
        """A batch whose reply was lost is sent again, perhaps extended. The part that was applied is skipped."""
        start = max((index for index, item in enumerate(operations, 1) if item.id in self.batch_ends), default=0)
        for operation in operations[start:]:
            self.settings |= operation.settings
            if operation.append:
                self.append_entry(operation.append)
            if operation.cursor in (identifiers := ["", *(entry.id for entry in self.entries)]):
                self.cursor = identifiers.index(operation.cursor)
        self.batch_ends = [*self.batch_ends, *(item.id for item in operations[-1:])][-MAX_REMEMBERED_BATCH_COUNT:]

    def drop_unsaved_steps(self, step_count: int) -> None:
        """Remove the entries of steps that were shown but never committed, which restores their marks."""
        is_kept = [(entry.step or 0) <= step_count for entry in self.entries]
        self.entries = [entry for entry, kept in zip(self.entries, is_kept, strict=True) if kept]
        self.cursor = sum(is_kept[: self.cursor])
        self.epoch = self.epoch if all(is_kept) else create_identifier()

    def get_head_entry(self) -> Entry:
        return next((entry for entry in self.entries[: self.cursor][::-1] if entry.step is not None), Entry(step=0))

    @property
    def head(self) -> int:
        return self.get_head_entry().step or 0

    def list_marks(self) -> list[Mark]:
        """Return the marks in drawing order. Detections come first, so that corrections apply to later ones too."""
        marks: dict[str, Mark] = {}
        for entry in self.entries[: self.cursor]:
            for identifier in entry.remove:
                marks.pop(identifier, None)
            marks |= {mark.id: mark for mark in entry.add}
        return sorted(marks.values(), key=lambda mark: (mark.source, mark.shape) != ("detected", "raster"))
