"""Reproduces a recorded result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..io.images import read_image
from ..io.storage import hash_file
from ..io.styles import hash_styles
from ..models import BUNDLED_MODELS, PIPELINE_CLASSES, hash_model, load_pipeline, resolve_model_name
from ..pipelines.errors import IntonacoError
from ..pretrained import find_adapter_weights, hash_weights
from .inputs import hash_pixels
from .job import Job, group_roles
from .record import FileEntry, Record, read_record
from .results import Result
from .runner import run_job
from .settings import decode_settings
from .tasks import ProgressCallback

BAG_MODELS_NAME = "models"


def find_enclosing_bag(directory: Path) -> Path | None:
    return next((parent for parent in directory.resolve().parents if (parent / "bagit.txt").is_file()), None)


def find_recorded_model(record: Record, directory: Path, override: str | None) -> str | Path | None:
    """Try the recorded location, any copy in an enclosing bag, and the default models."""
    if record.task == "enhance":
        return None
    name, kind = record.model.path, PIPELINE_CLASSES[record.task].model_kind
    bag = find_enclosing_bag(directory)
    candidates: list[Any] = [
        *([bag / "data" / BAG_MODELS_NAME / record.model.sha256[:16]] if bag else []),
        *([name.removeprefix("hub:")] if name.startswith("hub:") else record.model.find_paths(directory)),
        *([BUNDLED_MODELS[kind]] if name == "bundled" else [None, BUNDLED_MODELS[kind]]),
    ]
    for candidate in [override] if override else candidates:
        try:
            if hash_model(load_pipeline(record.task, candidate)) == record.model.sha256:
                return resolve_model_name(candidate, kind)
        except IntonacoError:
            if override:
                raise
    raise IntonacoError(
        f"The model ({override or name}) is not the one that {record.release} used for this record; "
        "give that one with --model, or install that release."
    )


def find_recorded_adapter(role: str, entry: FileEntry, directory: Path) -> str | Path:
    names: list[Any] = (
        [entry.path.removeprefix("hub:")] if entry.path.startswith("hub:") else entry.find_paths(directory)
    )
    for name in names:
        if hash_weights([find_adapter_weights(role, name)]) == entry.sha256:
            return name
    raise IntonacoError(f"The {role} {entry.path} is missing or has changed since the record was made.")


def restore_job(record: Record, directory: Path, model: str | None, **fields: Any) -> Job:
    """Return the job of `record`, or raise if an input or the model is missing or has changed."""
    for role, entry in record.inputs.items():
        if role not in fields:
            fields[role] = entry.find_intact_file(directory)
        if fields[role] is None:
            state = "has changed" if entry.find_paths(directory) else "is missing"
            raise IntonacoError(f"The {role} {entry.path} {state} since the record was made.")
    if record.styles:
        paths = (path for path in record.styles.find_paths(directory) if hash_styles(path) == record.styles.sha256)
        if (styles := next(paths, None)) is None:
            raise IntonacoError(f"The style directory {record.styles.path} has changed since the record was made.")
        fields["styles"] = styles
    fields = group_roles(fields) | {
        role: find_recorded_adapter(role, x, directory) for role, x in record.adapters.items()
    }
    fields |= decode_settings(record.settings, record.task) | record.attribution
    return Job(task=record.task, model=find_recorded_model(record, directory, model), note=record.note, **fields)


@contextmanager
def use_thread_count(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def check_replayed_pixels(name: object, pixels_sha256: str, record: Record) -> None:
    if pixels_sha256 != record.pixels_sha256:
        libraries = ", ".join(f"{key} {value}" for key, value in record.versions.items() if key != "intonaco")
        raise IntonacoError(
            f"{name} differs from the recorded result, which {record.release} made on {record.device} with {libraries}."
        )


def check_result_unedited(record: Record, directory: Path) -> None:
    entry = record.outputs["result"]
    path = directory / entry.name
    if path.is_file() and hash_file(path) != entry.sha256 and hash_pixels(read_image(path)) != record.pixels_sha256:
        raise IntonacoError(f"The result {entry.name} has been edited since the record was made.")


def replay_record(
    record_path: Path, output: Path | None = None, model: str | None = None, on_progress: ProgressCallback | None = None
) -> Result:
    """Raise if a recorded file has changed, or if the job now gives other pixels."""
    record, directory = read_record(record_path), record_path.resolve().parent
    check_result_unedited(record, directory)
    path = directory / record.outputs["result"].name
    job = restore_job(record, directory, model, output=output or path.with_stem(f"{path.stem}.replayed"))
    with use_thread_count(record.threads):
        result = run_job(job, on_progress)
    check_replayed_pixels(result.path, result.record.pixels_sha256, record)
    return result
