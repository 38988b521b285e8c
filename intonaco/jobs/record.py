"""The record beside each result: its inputs, how it was made, and which pixels are generated."""

import base64
import glob
import json
import os
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, Field, ValidationError, field_validator

from .. import __version__
from ..io.images import encode_mask_png, read_image
from ..io.storage import escape_name, hash_file
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..validation import describe_validation_error
from .job import Task
from .origins import FillOrigins, RegionOrigin
from .settings import RecordSettings

RECORD_FORMAT = 2
RECORD_SIGNATURE = re.compile(rb'"(candidate_seeds|pixels_sha256|generated_share)"')
MAX_SEARCHED_RECORD_BYTES = 2**26


class FileEntry(BaseModel):
    path: str  # Relative to the record. From format 2, "*" stands for each directory name.
    sha256: str

    @field_validator("path", mode="before")
    @classmethod
    def escape_path(cls, path: Any) -> Any:
        return escape_name(path) if isinstance(path, str) else path

    @classmethod
    def from_path(cls, path: Path, record_directory: Path, digest: str) -> "FileEntry":
        path, directory = path.resolve(), record_directory.resolve()
        relative = Path(os.path.relpath(path, directory)).as_posix() if path.drive == directory.drive else path.name
        return cls(path=relative, sha256=digest).hide_directories()

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def hide_directories(self) -> "FileEntry":
        if self.path.startswith("hub:"):
            return self
        *directories, name = self.path.split("/")
        return FileEntry(path="/".join([*(d if d == ".." else "*" for d in directories), name]), sha256=self.sha256)

    def find_paths(self, record_directory: Path) -> list[Path]:
        """Return the existing paths that match `path`, whatever their content."""
        pattern = "/".join(part if part == "*" else glob.escape(part) for part in self.path.split("/"))
        patterns = {pattern, unquote(pattern, errors="surrogateescape")} if pattern and pattern[0] != "/" else set()
        directory = record_directory.resolve()
        return sorted(path for text in patterns if escape_name(text) == pattern for path in directory.glob(text))

    def find_intact_file(self, record_directory: Path) -> Path | None:
        paths = (path for path in self.find_paths(record_directory) if path.is_file())
        return next((path for path in paths if hash_file(path) == self.sha256), None)


class Request(BaseModel):
    """Everything that was given to a job."""

    task: Task
    settings: dict[str, Any]
    note: str
    attribution: dict[str, str] = {}
    inputs: dict[str, FileEntry]
    model: FileEntry  # "bundled", "hub:" and an id, or a directory. A task without weights has an empty hash.
    styles: FileEntry | None = None
    adapters: dict[str, FileEntry] = {}  # The lora and the controlnet of a pretrained inpainter, named like `model`.
    versions: dict[str, str]

    @field_validator("settings")
    @classmethod
    def check_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        RecordSettings.model_validate(settings)
        return settings

    @property
    def release(self) -> str:
        return f"Intonaco {self.versions.get('intonaco', '(unknown release)')}"

    def describe_difference(self, other: "Request") -> str | None:
        """Return how this request differs from `other`, as a phrase that follows "was made"."""
        hashes = [{role: entry.sha256 for role, entry in request.inputs.items()} for request in (self, other)]
        adapters = [{role: entry.sha256 for role, entry in request.adapters.items()} for request in (self, other)]
        differences = {
            f"by {self.release}": self.release != other.release,
            f"by {self.task}": self.task != other.task,
            "from other input files": hashes[0] != hashes[1],
            "with other settings": self.settings != other.settings,
            "with another note": self.note != other.note,
            "with another operator, site or object id": self.attribution != other.attribution,
            "with another model": self.model.sha256 != other.model.sha256,
            "with another lora or controlnet": adapters[0] != adapters[1],
            "with other styles": (self.styles and self.styles.sha256) != (other.styles and other.styles.sha256),
        }
        return next((phrase for phrase, differs in differences.items() if differs), None)


class ReviewRegion(BaseModel):
    box: tuple[int, int, int, int]  # Left, top, right, bottom.
    pixel_count: int
    confidence: float


class Step(Request):
    """One completed job."""

    mask_detected: bool = False  # The mask may have been corrected afterwards.
    detected_share: float | None = None  # Of the pixels, if this job ran detection.
    review_count: int = 0  # Of the detected regions of low confidence, which a fill leaves as they are.
    review_regions: list[ReviewRegion] = []  # The largest of them.
    input_edited: bool = False  # The input's pixels differ from those of the earlier result.
    chosen_style: str | None = None
    candidate_seeds: list[int]  # In the order of the files: nearest to the mean first.
    origins: list[FillOrigins] = []  # Of a fill, in the order of `candidate_seeds`.
    altered_share: float  # For a fill, the masked fraction. For cleaning, the changed one (format 1: the allowed one).
    mean_change: float | None = None  # Of the pixels that cleaning changed, as a fraction of the full range.
    max_change: float | None = None
    outputs: dict[str, FileEntry]
    pixels_sha256: str
    device: str
    threads: int = Field(ge=1, le=4096)  # Rounding on a CPU depends on it.
    created: str

    @property
    def regions(self) -> list[RegionOrigin]:
        return self.origins[0].regions if self.origins else []

    @field_validator("outputs")
    @classmethod
    def check_outputs(cls, outputs: dict[str, FileEntry]) -> dict[str, FileEntry]:
        if "result" not in outputs:
            raise ValueError("no result is listed")
        return outputs


class Record(Step):
    format_version: int = RECORD_FORMAT
    generated_share: float  # By this job and all earlier ones.
    earlier_fills_unknown: bool = False  # The input was already a composite, but had no record.
    project_step: int | None = None  # If set, the input image is that step's parent, and `inputs` names the original.
    warnings: list[str] = []  # Such as metadata that the result's format cannot hold.
    earlier: list[Step] = []
    generated_mask: str | None = None  # A one-bit PNG in base64.

    def decode_generated_mask(self, size: tuple[int, int]) -> BinaryMask | None:
        """Return None if there is none, or if it is unreadable or not of `size`."""
        if self.generated_mask is None:
            return None
        try:
            pixels = read_image(base64.b64decode(self.generated_mask), "mask", size[0] * size[1]).pixels
        except ValueError:
            return None
        return pixels[..., 0] > 0 if pixels.shape[:2] == size else None

    def hide_directories(self) -> "Record":
        """Return a copy without the directory names that a format-1 record has."""
        record = self.model_copy(update={"format_version": RECORD_FORMAT}, deep=True)
        for step in (*record.earlier, record):
            step.inputs = {role: entry.hide_directories() for role, entry in step.inputs.items()}
            step.model, step.styles = step.model.hide_directories(), step.styles and step.styles.hide_directories()
        return record

    def get_history(self) -> list[Step]:
        """Return all steps, for the `earlier` of the next record."""
        record = self.hide_directories()
        return [*record.earlier, Step(**record.model_dump(include=set(Step.model_fields)))]


def read_versioned_json[Model: BaseModel](path: Path, schema: type[Model], max_format: int, kind: str) -> Model:
    try:
        content = json.loads(path.read_bytes())
        found = content.get("format_version") if isinstance(content, dict) else None
        if not (isinstance(found, int) and found > max_format):
            return schema.model_validate(content)
    except ValidationError as error:
        raise IntonacoError(f"{path} is not a readable Intonaco {kind}: {describe_validation_error(error)}") from error
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not valid JSON"
        raise IntonacoError(f"{path} is not a readable Intonaco {kind}: {reason}.") from error
    raise IntonacoError(f"{path} has format_version {found}, which needs a newer release of Intonaco.")


def read_record(path: Path) -> Record:
    return read_versioned_json(path, Record, RECORD_FORMAT, "record")


def get_record_path(image_path: Path) -> Path:
    return image_path.with_name(f"{image_path.name}.json")


def read_sidecar_record(image_path: Path, is_expected: bool = False) -> Record | None:
    """An unreadable record raises. Unless one `is_expected`, another program's sidecar file is ignored."""
    path = get_record_path(image_path)
    return read_record(path) if path.is_file() and (is_expected or RECORD_SIGNATURE.search(path.read_bytes())) else None


def find_record(image_path: Path, digest: str, is_composite: bool) -> Record | None:
    """Return any record in the directory that lists this content, or else that of the image's name."""
    sidecar = read_sidecar_record(image_path, is_composite)
    if not is_composite or (sidecar and sidecar.outputs["result"].sha256 == digest):
        return sidecar
    for path in sorted(image_path.parent.glob("*.json")):
        content = path.read_bytes() if path.is_file() and path.stat().st_size < MAX_SEARCHED_RECORD_BYTES else b""
        if digest.encode() in content and RECORD_SIGNATURE.search(content):
            record = read_record(path)
            if any(entry.sha256 == digest for entry in record.outputs.values()):
                return record
    return sidecar


def encode_generated_mask(mask: BinaryMask) -> str:
    return base64.b64encode(encode_mask_png(mask)).decode()


@cache
def get_library_versions() -> dict[str, str]:
    return {"intonaco": __version__} | {name: version(name) for name in ("torch", "diffusers")}
