"""Names a job's output files, and publishes them without replacing anything that differs."""

import copy
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..io.georeference import find_sidecars
from ..io.images import (
    ColorManagedImage,
    create_sidecars,
    encode_image,
    get_lossless_suffix,
    get_mask_suffix,
    select_file_format,
)
from ..io.managed_image import Layer
from ..io.storage import (
    FORMAT_BY_SUFFIX,
    escape_name,
    flush_file,
    hash_file,
    is_layered_name,
    lock_destination,
    move_exclusively,
)
from ..pipelines.errors import IntonacoError
from .job import Job
from .record import FileEntry, Record, Request, get_record_path, read_sidecar_record

DEFAULT_NAME_SUFFIXES = {
    "restore": "restored",
    "clean": "cleaned",
    "rebuild": "rebuilt",
    "detect": "mask",
    "enhance": "enhanced",
}
MAP_ROLES = ("disagreement", "uncertainty", "removed", "mask", "confidence")  # 8-bit maps, not versions of the image.
OMISSION_PREFIX = "The result lacks metadata that it cannot hold: "
OVERWRITE_HINT = "choose another output, or add --overwrite."


def get_default_name(task: str, image_path: Path, stem: str | None = None) -> str:
    extension = get_mask_suffix(image_path) if task == "detect" else get_lossless_suffix(image_path)
    return f"{escape_name(stem or image_path.stem)}.{DEFAULT_NAME_SUFFIXES.get(task, task)}{extension}"


def get_name_in_directory(image_path: Path, suffix: str | None = None) -> str:
    """A result in another format also keeps the old extension, so that `a.jpg` and `a.png` do not collide."""
    suffix = suffix or get_lossless_suffix(image_path)
    is_same_format = FORMAT_BY_SUFFIX.get(image_path.suffix.lower()) == FORMAT_BY_SUFFIX[suffix.lower()]
    is_same_format &= image_path.suffix.lower() not in (".j2k", ".j2c")  # A result is never a bare codestream.
    return escape_name(image_path.name if is_same_format else image_path.name + suffix)


def get_role_paths(result: Path, roles: Iterable[str]) -> dict[str, Path]:
    """Return the path for each role. Additional files extend the result's whole name."""
    suffixes = dict.fromkeys(MAP_ROLES, ".png") | {
        "overlay": ".jpg",
        "layer": ".png" if result.suffix.lower() == ".png" else ".tif",
    }
    image_suffix = ".tif" if is_layered_name(result) else result.suffix
    if is_layered_name(result):  # The candidates are layers of the result.
        roles = [role for role in roles if not role.startswith("candidate-")]
    additional = {role: result.with_name(f"{result.name}.{role}{suffixes.get(role, image_suffix)}") for role in roles}
    return additional | {"result": result}


def list_output_roles(job: Job) -> list[str]:
    optional = {
        **{f"candidate-{number}": True for number in range(2, job.candidates + 1)},
        "disagreement": job.candidates > 1,
        **job.model_dump(include={"uncertainty", "layer", "hatched", "structure", "removed"}),
        "mask": job.runs_detection and job.task != "detect",
        "overlay": job.runs_detection,
        "confidence": job.runs_detection,
    }
    return ["result", *(role for role, is_requested in optional.items() if is_requested)]


def get_output_paths(job: Job) -> dict[str, Path]:
    result = job.output or job.image.with_name(
        get_default_name("false-color" if job.false_color else job.task, job.image)
    )
    return get_role_paths(
        result / get_name_in_directory(job.image) if result.is_dir() else result, list_output_roles(job)
    )


class OutputWriter:
    """Stages files in a temporary directory. `publish_files` moves all of them into place, or none."""

    def __init__(self, paths: dict[str, Path], temporary_directory: Path, inputs: list[Path], overwrite: bool) -> None:
        self.paths, self.temporary_directory, self.overwrite = paths, temporary_directory, overwrite
        self.record_path, self.directory = get_record_path(paths["result"]), paths["result"].parent
        self.entries: dict[str, FileEntry] = {}
        self.inputs, self.omissions = inputs, list[str]()
        self.sidecar_paths: dict[str, Path] = {}  # World files and the like, by roles such as "result.world".
        self.earlier_layers: list[Layer] = []  # A project's steps, which replace the bottom layer of the result.
        for path in (*paths.values(), self.record_path):
            try:
                (temporary_directory / path.name).touch()
            except OSError as error:
                raise IntonacoError(f"Cannot write {path}: {error.strerror}.") from error
            if path.is_dir():
                raise IntonacoError(f"{path} is a directory; choose another output.")
            if path.exists() and any(map(path.samefile, inputs)):
                raise IntonacoError(f"{path} is an input, and is never overwritten; choose another output.")
        self.previous: Record | None = None
        try:
            self.previous = read_sidecar_record(paths["result"])
        except IntonacoError:
            if not overwrite:
                raise

    def check_existing_files(self, request: Request) -> None:
        """Raise unless every existing file is an unmodified output of the same request."""
        if self.overwrite:
            return
        if self.previous and (difference := self.previous.describe_difference(request)):
            path = self.paths["result"] if self.paths["result"].exists() else self.record_path
            raise IntonacoError(f"{path} exists and was made {difference}; {OVERWRITE_HINT}")
        if self.record_path.exists() and not self.previous:
            raise IntonacoError(f"{self.record_path} exists; {OVERWRITE_HINT}")
        for role, path in self.paths.items():
            entry = self.previous.outputs.get(role) if self.previous else None
            if path.exists() and entry is None:
                raise IntonacoError(f"{path} exists; {OVERWRITE_HINT}")
            if path.exists() and entry and hash_file(path) != entry.sha256:
                raise IntonacoError(f"{path} has been edited since it was written; choose another output.")

    def add_image(self, role: str, image: ColorManagedImage) -> None:
        if (path := self.paths.get(role)) is None:  # A candidate, which is a layer of the result.
            return
        if self.earlier_layers and role == "result":
            image = copy.copy(image)
            image.layers = self.earlier_layers + image.layers[1:]
        file_format = select_file_format(image, path)
        omissions = encode_image(image, file_format, self.temporary_directory / path.name)
        self.omissions += omissions if role == "result" else []
        paths = {role: path}
        for kind, (sidecar_path, content) in create_sidecars(image, file_format, path).items():
            if (
                sidecar_path.exists()
                and self.is_sidecar_of_input(sidecar_path)
                and sidecar_path.read_bytes() != content
            ):
                raise IntonacoError(f"{sidecar_path} belongs to an input; choose another output.")
            paths[f"{role}.{kind}"] = self.sidecar_paths[f"{role}.{kind}"] = sidecar_path
            (self.temporary_directory / sidecar_path.name).write_bytes(content)
        for key, staged in paths.items():
            self.entries[key] = FileEntry(path=staged.name, sha256=hash_file(self.temporary_directory / staged.name))

    def is_sidecar_of_input(self, path: Path) -> bool:
        return any(path.samefile(sidecar) for source in self.inputs for sidecar in find_sidecars(source).values())

    def list_obsolete_paths(self, paths: dict[str, Path]) -> list[Path]:
        """Return the unedited outputs of the previous job that this one does not write."""
        prefixes = (self.paths["result"].name, f"{self.paths['result'].stem}.")
        return [
            path
            for role, entry in (self.previous.outputs.items() if self.previous else ())
            if entry.name == entry.path and entry.path.startswith(prefixes[role.startswith("result.")])
            if (path := self.directory / entry.path) not in paths.values() and entry.find_intact_file(self.directory)
            if not any(map(path.samefile, self.inputs)) and not self.is_sidecar_of_input(path)
        ]

    def publish_files(self, record: Record) -> Record:
        """Return the record that is now on disk. It moves first, so that a killed job can be repeated."""
        warnings = [text for text in record.warnings if not text.startswith(OMISSION_PREFIX)]
        warnings += [f"{OMISSION_PREFIX}{', '.join(self.omissions)}."] * bool(self.omissions)
        record, paths = record.model_copy(update={"warnings": warnings}), self.paths | self.sidecar_paths
        pending = [self.record_path, *self.sidecar_paths.values(), *self.paths.values()]
        if not self.overwrite:
            digests = {paths[role]: entry.sha256 for role, entry in self.entries.items()}
            pending = [path for path in pending if not (path.is_file() and hash_file(path) == digests.get(path))]
            if self.previous and self.previous.outputs == record.outputs and self.record_path.exists():
                record = self.previous
                pending.remove(self.record_path)
        (self.temporary_directory / self.record_path.name).write_text(record.model_dump_json(indent=1), "utf-8")
        for path in pending:
            flush_file(self.temporary_directory / path.name)
        with ExitStack() as rollback:
            for index, path in enumerate([*pending, *self.list_obsolete_paths(paths)] if self.overwrite else []):
                if os.path.lexists(path):
                    rollback.callback(path.replace(self.temporary_directory / f"backup-{index}").replace, path)
            for path in pending:
                try:
                    move_exclusively(self.temporary_directory / path.name, path)
                except FileExistsError as error:
                    raise IntonacoError(
                        f"{path} exists and differs from this job's output; {OVERWRITE_HINT}"
                    ) from error
                rollback.callback(path.unlink)
            rollback.pop_all()
        return record


@contextmanager
def open_outputs(paths: dict[str, Path], inputs: list[Path], overwrite: bool) -> Iterator[OutputWriter]:
    with lock_destination(paths["result"]) as temporary_directory:
        yield OutputWriter(paths, temporary_directory, [path for path in inputs if path.exists()], overwrite)
