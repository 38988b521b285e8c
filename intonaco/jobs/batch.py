"""Runs a job on a directory of images, in one process or several."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..io.images import MAX_PIXELS
from ..io.labels import MissingLabelsError
from ..io.pairing import PairedFileIndex, normalize_name
from ..io.storage import FORMAT_NAMES, escape_name, hash_file, is_layered_name, lock_destination
from ..models import load_pipeline
from ..pipelines.errors import IntonacoError
from .inputs import JobInputs, attach_layer_inputs, read_job_inputs
from .job import MASKLESS_TASKS, MISSING_MASK_MESSAGE, Job, get_role_field
from .listing import PAIRED_ROLES, DirectoryListing, list_directory
from .outputs import get_name_in_directory, get_output_paths
from .record import get_record_path, read_sidecar_record
from .results import Result, build_request
from .runner import start_job, wrap_memory_errors

MAX_OVERLAPPED_PIXELS = 25_000_000  # Three images of this size may be in memory at once, but only one larger image.


@dataclass(frozen=True)
class BatchItemResult:
    name: str
    result: Result | None = None
    is_skipped: bool = False
    is_edited: bool = False  # A skipped result has been modified since it was written.
    error: str = ""
    lacks_labels: bool = False  # The error is that its mask has none of the selected labels.
    remarks: tuple[str, ...] = ()  # About its paired files.


class BatchResult(NamedTuple):
    items: list[BatchItemResult]
    ignored: dict[str, str]  # The reason, by the name of each file that is not an input.


@dataclass
class BatchItem:
    """An image on its way through the three stages: reading, running the model and writing."""

    outcome: BatchItemResult
    job: Job | None = None  # None once `outcome` is final.
    inputs: JobInputs | None = field(default=None, repr=False)

    def run_stage(self, stage: Callable[..., Any], *arguments: Any) -> Any:
        """Return the stage's value. If it fails, so does this item, and the run continues."""
        try:
            with wrap_memory_errors(self.outcome.name):
                return stage(*arguments)
        except Exception as error:
            is_explained = isinstance(error, IntonacoError | OSError | RuntimeError)
            message = escape_name(" ".join((str(error) if is_explained else repr(error)).split()))
            self.job, lacks_labels = None, isinstance(error, MissingLabelsError)
            self.outcome = replace(self.outcome, error=message or type(error).__name__, lacks_labels=lacks_labels)
            return None


def find_finished_result(job: Job) -> tuple[Result, bool] | None:
    """Return the existing outputs of the same request, and whether they were edited. Those edits are kept."""
    paths = get_output_paths(job)
    directory, record = paths["result"].parent, None if job.overwrite else read_sidecar_record(paths["result"])
    if record is None:
        return None
    files = {role: directory / entry.name for role, entry in record.outputs.items()} | paths
    if not all(path.is_file() for path in files.values()):
        return None
    hashes = {role: hash_file(path) for role, path in job.inputs.items()}
    if record.describe_difference(build_request(job, load_pipeline(job.task, job.model), hashes, directory)):
        return None
    is_edited = any(hash_file(files[role]) != entry.sha256 for role, entry in record.outputs.items())
    return Result(job, paths, record, get_record_path(paths["result"])), is_edited


class BatchRunner:
    def __init__(self, job: Job, output_directory: Path, names: list[Path], suffix: str | None) -> None:
        self.job, self.output_directory, self.suffix = job, output_directory, suffix
        self.input_names = {normalize_name(name.as_posix()) for name in names}
        directories = {
            role: path for role, path in job.inputs.items() if get_role_field(role) in PAIRED_ROLES and path.is_dir()
        }
        self.indices = {role: PairedFileIndex(path, get_role_field(role), names) for role, path in directories.items()}

    def list_ignored_files(self, listing: DirectoryListing) -> dict[str, str]:
        """Add the paired files that belong to no image, and remove those that do."""
        ignored = {self.job.image.resolve() / name: (name, reason) for name, reason in listing.ignored.items()}
        for role, index in self.indices.items():
            paired = {path for name in listing.images for path in index.find_files(name, self.job.image / name)}
            is_separate = index.directory.resolve() != self.job.image.resolve()
            for name in index.names:
                key, path = index.directory.resolve() / name, index.directory / name
                if path in paired:
                    ignored.pop(key, None)
                elif is_separate and not paired & {path.with_suffix(""), path.with_suffix("").with_suffix("")}:
                    ignored[key] = (path, f"This {role} file is paired with no image.")  # Nor a record or an overlay.
        return {escape_name(name.as_posix()): reason for name, reason in ignored.values()}

    def plan_item(self, item: BatchItem, name: Path) -> None:
        image_path = self.job.image / name
        target = Path(escape_name(str(name.parent)), get_name_in_directory(image_path, self.suffix))
        if target != name and normalize_name(target.as_posix()) in self.input_names:
            raise IntonacoError(f"Its result would have the same name as that of {target}; rename one of them.")
        paired = {role: index.find_file(name, image_path) for role, index in self.indices.items()}
        remarks = [
            f"There is no {role} file of its name in {escape_name(str(self.indices[role].directory))}, so none is used."
            for role, path in paired.items()
            if path is None
        ]
        item.outcome = replace(item.outcome, remarks=tuple(remarks))
        job = attach_layer_inputs(
            self.job.replace_inputs(paired | {"image": image_path}).copy_with(output=self.output_directory / target)
        )
        if finished := find_finished_result(job):
            item.outcome = replace(item.outcome, result=finished[0], is_skipped=True, is_edited=finished[1])
        else:
            item.job = job

    def read_item(self, name: Path) -> BatchItem:
        item = BatchItem(BatchItemResult(escape_name(name.as_posix())))
        item.run_stage(self.plan_item, item, name)
        if item.job:
            with suppress(Exception):  # An image that is large or invalid is read again when it is its turn.
                item.inputs = read_job_inputs(item.job, MAX_OVERLAPPED_PIXELS)
        return item

    def run_items(self, names: list[Path], track: Callable[[list[Path]], Iterable[Path]]) -> list[BatchItemResult]:
        """Read the next image and write the previous one in threads, while the model runs on this one."""
        items: list[BatchItem] = []

        def write_item(item: BatchItem, finish_job: Callable[[], Result]) -> None:
            result = item.run_stage(finish_job)
            item.outcome = replace(item.outcome, result=result)

        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            reading = reader.submit(self.read_item, names[0]) if names else None
            writing: Future[None] = writer.submit(lambda: None)
            for position, _ in enumerate(track(names), 1):
                assert reading is not None
                items.append(item := reading.result())
                reading = reader.submit(self.read_item, names[position]) if position < len(names) else None
                if is_large := bool(item.job and item.inputs is None):
                    writing.result()
                    item.inputs = item.run_stage(read_job_inputs, item.job, MAX_PIXELS)
                finish_job = item.job and item.run_stage(start_job, item.job, item.inputs)
                if finish_job:
                    previous, writing = writing, writer.submit(write_item, item, finish_job)
                    (writing if is_large else previous).result()
                item.inputs = finish_job = None
        return [item.outcome for item in items]


def run_batch(
    job: Job, suffix: str | None = None, track: Callable[[list[Path]], Iterable[Path]] = iter
) -> BatchResult | None:
    """`job.image` and `job.output` are directories. Of several processes, only the main one gets the results."""
    output_directory = job.output
    if output_directory is None or output_directory.is_file():
        raise IntonacoError("A directory of images needs a directory for its results: give one with -o.")
    for role, path in job.inputs.items():
        if path.resolve() == output_directory.resolve():
            raise IntonacoError(f"{output_directory} is the {role} directory; results need a directory of their own.")
    listing = list_directory(job, output_directory)
    if not (names := listing.images) and not listing.errors:
        raise IntonacoError(f"There are no {FORMAT_NAMES} images in {job.image}.")
    if job.task not in MASKLESS_TASKS and not (job.mask or job.runs_detection or any(map(is_layered_name, names))):
        raise IntonacoError(f"{MISSING_MASK_MESSAGE}.")
    runner = BatchRunner(job, output_directory, names, suffix)
    load_pipeline(job.task, job.model)  # An invalid model is one error, not one for each image.

    with ExitStack() as stack:
        if int(os.environ.get("RANK", 0)) == 0:
            stack.enter_context(lock_destination(output_directory / "batch"))
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            items = runner.run_items(names, track)
        else:
            from accelerate import PartialState
            from accelerate.utils import gather_object

            # One process may finish hours after another, so the default timeout for collectives is too short.
            state = PartialState(cpu=not torch.cuda.is_available(), timeout=timedelta(days=30))
            items = gather_object(runner.run_items(names[state.process_index :: state.num_processes], track))
            state.destroy_process_group()
            if not state.is_main_process:
                return None
    items += [BatchItemResult(escape_name(name.as_posix()), error=error) for name, error in listing.errors.items()]
    ignored = runner.list_ignored_files(listing)
    if any(item.result for item in items):  # Otherwise the labels are probably misspelled.
        ignored |= {item.name: item.error for item in items if item.lacks_labels}
        items = [item for item in items if not item.lacks_labels]
    return BatchResult(sorted(items, key=lambda item: Path(item.name)), ignored)
