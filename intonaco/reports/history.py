"""Finds the images of every step that led to a result, in its project or through the records beside its inputs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..io.images import ColorManagedImage, read_image
from ..io.storage import hash_file
from ..jobs.record import Record, Step, find_record, read_sidecar_record
from ..pipelines.errors import IntonacoError
from ..projects.patches import apply_patch
from ..projects.project import Project, ProjectStep

ImageReader = Callable[[], ColorManagedImage]


@dataclass
class StepImages:
    step: Step
    readers: dict[str, ImageReader] = field(default_factory=dict)  # By role: "input", and the outputs that were found.
    is_copy: bool = False  # The step switched one region of a project to other pixels, and ran no model.


def find_confidence_map(mask_path: Path) -> Path | None:
    """Return the confidence map that `detect` wrote beside `mask_path`, which may have been corrected since."""
    record = read_sidecar_record(mask_path)
    entry = record.outputs.get("confidence") if record else None
    return entry.find_intact_file(mask_path.parent) if entry else None


def trace_files(
    record: Record, input_path: Path | None, outputs: dict[str, Path], original_path: Path | None = None
) -> list[StepImages]:
    """Return the steps up to `record`, earliest first. A step whose files are gone has no readers."""
    paths = outputs | ({"input": input_path} if input_path else {})
    mask_path = record.inputs["mask"].find_intact_file(outputs["result"].parent) if "mask" in record.inputs else None
    if record.mask_detected and mask_path and (confidence_path := find_confidence_map(mask_path)):
        paths["confidence"] = confidence_path
    last = StepImages(record, {role: partial(read_image, path) for role, path in paths.items()})
    earlier = [StepImages(step) for step in record.earlier]
    if input_path and record.project_step and earlier:  # The input of a project's export is its original.
        earlier[0].readers["input"] = last.readers.pop("input")
    elif input_path and earlier:
        with suppress(IntonacoError):
            previous = find_record(input_path, hash_file(input_path), True)
            if previous and len(previous.earlier) == len(earlier) - 1:
                found = {role: entry.find_intact_file(input_path.parent) for role, entry in previous.outputs.items()}
                earlier = trace_files(
                    previous,
                    previous.inputs["image"].find_intact_file(input_path.parent),
                    {role: path for role, path in found.items() if path} | {"result": input_path},
                )
    if original_path and earlier:
        earlier[0].readers["input"] = partial(read_image, original_path)
    return [*earlier, last]


def read_project_output(project: Project, step: ProjectStep, role: str) -> ColorManagedImage:
    if (path := project.check_file(step.outputs[role])).suffix != ".npz":
        return read_image(path)
    image = project.read_state(step.parent)[0]
    apply_patch(path, image.pixels)
    return image


def trace_project(project: Project, number: int | None) -> list[StepImages]:
    """Return the steps up to `number`, by default the head, after any that the original's record lists."""
    steps = (
        [StepImages(step) for step in project.read_state(0)[1].steps] if project.read_index().original_record else []
    )
    for step in project.read_lineage(number).values():
        readers: dict[str, ImageReader] = {
            role: partial(read_project_output, project, step, role) for role in step.outputs
        }
        readers["input"] = partial(lambda parent: project.read_state(parent)[0], step.parent)
        if step.selected_from:  # The alternatives and maps are stored with the step that made them.
            source = project.read_step(step.selected_from)
            roles = {
                "candidate-1" if role == "result" else role: role for role in source.outputs if role != "uncertainty"
            }
            readers = {
                name: partial(read_project_output, project, source, role) for name, role in roles.items()
            } | readers
        steps.append(StepImages(step.record, readers, bool(step.copied_from)))
    return steps
