"""Replays a result, a project or a bag."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..io.images import MAX_PIXELS
from ..jobs.inputs import hash_pixels, read_job_inputs
from ..jobs.record import read_record
from ..jobs.replay import (
    check_replayed_pixels,
    check_result_unedited,
    find_enclosing_bag,
    replay_record,
    restore_job,
    use_thread_count,
)
from ..jobs.tasks import ProgressCallback, TaskRunner
from ..models import load_pipeline
from ..pipelines.errors import IntonacoError
from ..projects.copies import replay_copy
from ..projects.export import export_image
from ..projects.project import Project
from .verify import list_projects, list_records


def replay_step(project: Project, number: int, model: str | None, on_progress: ProgressCallback | None) -> str:
    step, name = project.read_step(number), f"Step {number} of {project.directory}"
    if step.copied_from:  # No model ran.
        check_replayed_pixels(name, hash_pixels(replay_copy(project, step)), step.record)
        return name
    directory = (project.directory / step.outputs["result"].path).parent
    job = restore_job(step.record, directory, model, image=project.original_path)
    inputs = read_job_inputs(job, MAX_PIXELS, project.read_state(step.parent))
    with use_thread_count(step.record.threads):
        TaskRunner(job, load_pipeline(job.task, job.model), inputs, lambda role, image: None, on_progress).run_task()
    check_replayed_pixels(name, hash_pixels(inputs.image), step.record)
    return name


def replay_path(
    path: Path, output: Path | None, model: str | None, on_progress: ProgressCallback | None = None
) -> Iterator[str]:
    """Yield the name of each result or step that is reproduced, and raise at the first that is not.

    Only a single result outside a bag is written, to `output` or beside its record.
    """
    if path.is_dir() and output:
        raise IntonacoError("-o is for a single result; a directory, a project or a bag is only checked.")
    projects, record_paths = list_projects(path), list_records(path)
    if not projects and not record_paths:
        raise IntonacoError(f"{path} holds no result, project or bag.")
    for project in projects:
        yield from (replay_step(project, number, model, on_progress) for number in project.read_lineage())
    for record_path in record_paths:
        record, directory = read_record(record_path), record_path.parent
        check_result_unedited(record, directory)
        if record.project_step:
            if (original := record.inputs["image"].find_intact_file(directory)) is None:
                raise IntonacoError(f"The project of {record_path} is missing; replay the project itself.")
            project = Project(original.parents[1])
            if project.read_step(record.project_step).record.pixels_sha256 != record.pixels_sha256:
                raise IntonacoError(f"{record_path} is not from step {record.project_step} of {project.directory}.")
            if project.directory.resolve() not in [other.directory.resolve() for other in projects]:
                yield replay_step(project, record.project_step, model, on_progress)
            if output:
                export_image(project, output, record.project_step)
        elif not output and (path.is_dir() or find_enclosing_bag(directory)):
            with tempfile.TemporaryDirectory() as temporary_directory:
                replay_record(record_path, Path(temporary_directory, record.outputs["result"].name), model, on_progress)
            yield str(directory / record.outputs["result"].name)
        else:
            yield str(replay_record(record_path, output, model, on_progress).path)
