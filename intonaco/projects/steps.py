"""Appends steps to a project."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ..io.images import ColorManagedImage, encode_image, encode_mask_png, read_image, select_file_format
from ..io.storage import escape_name, hash_file, list_images
from ..jobs.inputs import JobInputs, hash_pixels, read_job_inputs
from ..jobs.job import PROJECT_INDEX_NAME, REFERENCE_ROLES, Job, get_role_field, group_roles
from ..jobs.outputs import MAP_ROLES, list_output_roles
from ..jobs.record import FileEntry, Record, Request
from ..jobs.results import Result, build_record, build_request
from ..jobs.tasks import ProgressCallback, TaskRunner
from ..models import load_pipeline
from ..pipelines.errors import IntonacoError
from .export import DERIVED_OUTPUTS, open_export, relocate_record
from .patches import Strip, write_patch
from .project import STEP_NAME, Project, ProjectStep, StepOutput, StoredFile, store_file


def read_project_inputs(project: Project, job: Job, max_pixels: int) -> JobInputs:
    """Apply `job` to the head. If it names an image, that must be the original or have the head's pixels."""
    state = project.read_state(None, max_pixels)
    if job.image.resolve() != project.directory.resolve() and not (
        job.image.is_file()
        and (
            hash_file(job.image) == project.read_index().original.sha256
            or np.array_equal(read_image(job.image, max_pixels=max_pixels).pixels, state[0].pixels)
        )
    ):
        raise IntonacoError(
            f"{job.image} is neither the original nor the current image of the project {project.directory}."
        )
    return read_job_inputs(job.copy_with(image=project.original_path), max_pixels, state)


def store_inputs(job: Job, inputs: JobInputs, directory: Path) -> dict[str, Any]:
    """Write the parsed inputs as compact PNG files, and return the fields of the equivalent job."""
    fields: dict[str, Any] = {"grow": 0, "invert_mask": False, "labels": ()} if job.mask else {}
    masks = {
        "mask": inputs.mask,
        "sketch": None if inputs.sketch is None else ~inputs.sketch,
        "protect": inputs.protected_mask,
        "spots": inputs.spots,
    }
    for role, array in (masks | {"colors": inputs.color_hints, "style_image": inputs.style_image}).items():
        if array is not None:
            path = fields[role] = directory / f"input-{role}.png"
            if role in masks:
                path.write_bytes(encode_mask_png(np.asarray(array)))
            else:
                encode_image(ColorManagedImage(np.asarray(array)), "png", path)
    copies = {}
    for role, source in job.inputs.items():  # These are kept as they are, under the name that the record cites.
        if get_role_field(role) in (*REFERENCE_ROLES, "style_map", "color_area"):
            (directory / role).mkdir()
            copies[role] = Path(shutil.copyfile(source, directory / role / escape_name(source.name)))
    return fields | group_roles(copies)


def store_styles(job: Job, styles: Path, directory: Path) -> Path:
    """Copy the style that `job` names, or all of them if it selects one automatically."""
    names = list_images(styles)
    selected = [name for name in names if job.style in (name.parts[0], name.with_suffix("").parts[0])]
    for name in selected or names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(styles / name, directory / name)
    return directory


class StepWriter:
    """Stages the files of a child of step `parent`. `temporary_directory` is from `lock_project`."""

    def __init__(self, project: Project, temporary_directory: Path, parent: int) -> None:
        self.project, self.parent, self.index = project, parent, project.read_index()
        # This is as deep in the project as the step's directory will be, so relative paths stay valid.
        self.directory, self.name = temporary_directory / "step", project.create_step_name()
        self.directory.mkdir()
        self.number, self.attribution = len(self.index.steps) + 1, self.index.attribution
        self.inputs: dict[str, StoredFile] = {}
        self.outputs: dict[str, StoredFile] = {}

    def store_request(self, job: Job, inputs: JobInputs, pipeline: Any) -> tuple[Job, Request]:
        """Store the inputs, and return the job that reads the stored files, and its request."""
        self.attribution = self.attribution | job.attribution
        fields = store_inputs(job, inputs, self.directory) | self.attribution
        if job.styles:
            fields["styles"] = store_styles(
                job.copy_with(style=None) if job.style_map else job, job.styles, self.directory / "styles"
            )
        stored_job = job.copy_with(**fields, image=self.project.original_path)
        self.register_inputs()
        hashes = {
            role: hash_file(path) if role != "image" else self.index.original.sha256
            for role, path in stored_job.inputs.items()
        }
        return stored_job, build_request(stored_job, pipeline, hashes, self.directory)

    def register_inputs(self) -> None:
        """Call this before any output is added."""
        for path in filter(Path.is_file, self.directory.rglob("*")):
            self.inputs[path.relative_to(self.directory).as_posix()] = store_file(self.directory, path, self.name)

    def add_map(self, role: str, image: ColorManagedImage) -> None:
        path = self.directory / f"{role}{'.jpg' if role == 'overlay' else '.png'}"
        encode_image(image, select_file_format(image, path), path)
        self.outputs[role] = store_file(self.directory, path, self.name)

    def add_patch(self, role: str, strips: Iterable[Strip]) -> None:
        write_patch(path := self.directory / f"{role}.npz", strips)
        self.outputs[role] = store_file(self.directory, path, self.name)

    def get_output_entries(self) -> dict[str, FileEntry]:
        return {role: FileEntry(path=Path(file.path).name, sha256=file.sha256) for role, file in self.outputs.items()}

    def commit_record(self, record: Record, copied_from: StepOutput | None = None) -> ProjectStep:
        record = record.model_copy(update={"project_step": self.number})
        step = ProjectStep(
            parent=self.parent, record=record, inputs=self.inputs, outputs=self.outputs, copied_from=copied_from
        )
        self.project.commit_step(step, self.directory, self.name, self.attribution)
        return step


def run_project_job(job: Job, directory: Path, on_progress: ProgressCallback | None, max_pixels: int) -> Result:
    with ExitStack() as stack:
        inputs = None
        if not (directory / PROJECT_INDEX_NAME).exists():
            if not job.image.is_file():
                raise IntonacoError(f"{directory} is not a project yet; give one image file as its original.")
            inputs = read_job_inputs(job, max_pixels)
            Project.create(directory, job.image, inputs.image.metadata.is_composite)
        project = Project(directory)
        writer = StepWriter(project, stack.enter_context(project.lock_project()), project.head)
        inputs = inputs if inputs and not writer.parent else read_project_inputs(project, job, max_pixels)
        pipeline = load_pipeline(job.task, job.model)
        stored_job, request = writer.store_request(job, inputs, pipeline)
        inputs.image.metadata.add_attribution(**writer.attribution)

        exported = None
        if job.output:
            exported = stack.enter_context(
                open_export(project, job.output, list_output_roles(job), job.inputs.values(), job.overwrite)
            )
            exported.check_existing_files(request)
            if job.task != "detect":
                select_file_format(inputs.image, exported.paths["result"])
        parent_pixels = None if job.task == "detect" else inputs.image.pixels.copy()

        def add_image(role: str, image: ColorManagedImage) -> None:
            if exported:
                exported.add_image(role, image)
            if role in DERIVED_OUTPUTS:
                return
            if parent_pixels is None or role in (*MAP_ROLES, "overlay"):
                writer.add_map(role, image)
            else:
                writer.add_patch(role, [(0, parent_pixels, image.pixels)])

        task_fields = TaskRunner(stored_job, pipeline, inputs, add_image, on_progress).run_task()
        record = build_record(job, request, pipeline, inputs, writer.get_output_entries(), task_fields)
        record.mask_detected |= job.mask is not None and is_detected_mask(project, job.mask)
        step = writer.commit_record(record)
        if exported:
            record = relocate_record(project, step, exported.directory).model_copy(update={"outputs": exported.entries})
            return Result(job, exported.paths, exported.publish_files(record), exported.record_path)
    images = {role: directory / file.path for role, file in step.outputs.items() if not file.path.endswith(".npz")}
    return Result(job, images, step.record, directory / writer.name / STEP_NAME)


def is_detected_mask(project: Project, path: Path) -> bool:
    digest = hash_file(path)
    return any(
        not step.changes_image and step.outputs["result"].sha256 == digest for step in project.read_lineage().values()
    )


def select_candidate(project: Project, candidate: int) -> int:
    """Append a sibling of the head whose result is its candidate number `candidate`. Return the new step's number."""
    with project.lock_project() as files:
        if not project.head:
            raise IntonacoError("The project is at its original, which has no candidates.")
        number = project.read_step(project.head).selected_from or project.head
        source = project.read_step(number)
        if not 1 <= candidate <= len(seeds := source.record.candidate_seeds):
            raise IntonacoError(f"`candidate` must be in [1, {len(seeds)}] for step {number}, got {candidate}.")
        role = "result" if candidate == 1 else f"candidate-{candidate}"
        file, image = source.outputs[role], project.read_output(StepOutput(step=number, role=role))
        changes = {
            "settings": source.record.settings
            | {"seed": seeds[candidate - 1]}
            | ({"candidates": 1} if len(seeds) > 1 else {}),
            "candidate_seeds": [seeds[candidate - 1]],
            "origins": source.record.origins[candidate - 1 : candidate],
            "outputs": {"result": FileEntry(path=Path(file.path).name, sha256=file.sha256)},
            "pixels_sha256": hash_pixels(image),
            "project_step": project.step_count + 1,
        }
        step = source.model_copy(
            update={
                "record": source.record.model_copy(update=changes),
                "outputs": {"result": file},
                "selected_from": number,
            }
        )
        (files / "step").mkdir()
        return project.commit_step(step, files / "step", project.create_step_name(), {})
