"""Writes the image of a project step as an ordinary result, with its record."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from ..io.images import ColorManagedImage, read_image
from ..io.layers import compute_change_mask
from ..io.managed_image import Layer
from ..io.storage import is_layered_name
from ..jobs.inputs import hash_pixels
from ..jobs.outputs import MAP_ROLES, OutputWriter, get_name_in_directory, get_role_paths, open_outputs
from ..jobs.record import FileEntry, Record
from ..jobs.tasks import mark_as_enhanced
from ..pipelines.errors import IntonacoError
from ..reports.visualization import apply_hatching
from .patches import apply_patch
from .project import Project, ProjectStep

DERIVED_OUTPUTS = {"layer": ColorManagedImage.create_layer, "hatched": apply_hatching}  # These are computed on export.


def read_step_layers(project: Project, number: int | None) -> list[Layer]:
    """Return the original, and above it each step up to `number`, over its hidden candidates."""
    image = project.read_state(0)[0]
    layers = [image.extract_layer("Original")]
    for step_number, step in project.read_lineage(number).items():
        if not step.changes_image:
            continue
        mask_file, parent_pixels = step.inputs.get("input-mask.png") or step.outputs.get("mask"), image.pixels
        mask = None if mask_file is None else read_image(project.check_file(mask_file)).pixels[..., 0] > 0
        for role in [*(role for role in step.outputs if role.startswith("candidate-")), "result"]:
            image.pixels = parent_pixels.copy()
            apply_patch(project.check_file(step.outputs[role]), image.pixels)
            name = f"Step {step_number}: {step.record.task if role == 'result' else role.replace('-', ' ')}"
            layer_mask = compute_change_mask(parent_pixels, image.pixels) if mask is None else mask
            layers.append(image.extract_layer(name, layer_mask, role == "result"))
    return layers


@contextmanager
def open_export(
    project: Project,
    output: Path,
    roles: Iterable[str],
    inputs: Iterable[Path],
    overwrite: bool,
    step: int | None = None,
) -> Iterator[OutputWriter]:
    """A layered `output` gets the layers up to `step`, by default the head."""
    output = output / get_name_in_directory(project.original_path) if output.is_dir() else output
    if output.resolve().is_relative_to(project.directory.resolve()):
        raise IntonacoError(f"{output} is inside the project; choose an output outside it.")
    with open_outputs(get_role_paths(output, roles), [project.original_path, *inputs], overwrite) as outputs:
        outputs.earlier_layers = read_step_layers(project, step) if is_layered_name(output) else []
        yield outputs


def relocate_record(project: Project, step: ProjectStep, directory: Path) -> Record:
    """Return the step's record, with paths relative to `directory`."""
    record, step_directory = step.record, (project.directory / step.outputs["result"].path).parent

    def relocate_entry(entry: FileEntry) -> FileEntry:
        paths = entry.find_paths(step_directory)
        return FileEntry.from_path(paths[0], directory, entry.sha256) if paths else entry

    changes = {
        "inputs": {role: relocate_entry(entry) for role, entry in record.inputs.items()},
        "adapters": {role: relocate_entry(entry) for role, entry in record.adapters.items()},
        "model": relocate_entry(record.model),
        "styles": record.styles and relocate_entry(record.styles),
    }
    return record.model_copy(update=changes)


def export_image(
    project: Project,
    output: str | PathLike[str],
    step: int | None = None,
    all_files: bool = False,
    overwrite: bool = False,
) -> dict[str, Path]:
    """Write the image after `step`, by default the head, and return the written paths by role.

    `all_files` adds that step's candidates and maps, and the generated pixels as a layer.
    """
    steps = [value for value in project.read_lineage(step).values() if value.changes_image]
    if not steps:
        raise IntonacoError(f"No step has changed the image; the original is {project.original_path}.")
    last, attribution = steps[-1], project.read_index().attribution
    derived = [role for role in DERIVED_OUTPUTS if last.record.generated_share]
    roles = [*last.outputs, *derived] if all_files else []
    with open_export(project, Path(output), roles, [], overwrite, step) as outputs:
        record = relocate_record(project, last, outputs.directory).model_copy(update={"attribution": attribution})
        outputs.check_existing_files(record)
        parent = project.read_state(last.parent)[0]
        parent.metadata.add_attribution(**attribution)
        if last.record.altered_share and last.record.task == "enhance":
            mark_as_enhanced(parent, last.record.settings["false_color"])
        elif last.record.altered_share:
            parent.metadata.mark_as_composite()
        if parent.nodata_mask is not None and (filled_mask := record.decode_generated_mask(parent.size)) is not None:
            parent.nodata_mask &= ~filled_mask
        for role in outputs.paths:
            path = project.check_file(last.outputs["result" if role in DERIVED_OUTPUTS else role])
            if path.suffix != ".npz":
                stored = read_image(path)
                outputs.add_image(role, parent.create_map(stored.pixels) if role in MAP_ROLES else stored)
                continue
            image = parent.copy() if all_files else parent
            apply_patch(path, image.pixels)
            if role == "result" and hash_pixels(image) != record.pixels_sha256:
                raise IntonacoError(
                    f"{project.original_path} now decodes to other pixels than when {record.release} read it."
                )
            mask = record.decode_generated_mask(image.size) if role in DERIVED_OUTPUTS else None
            outputs.add_image(role, image if mask is None else DERIVED_OUTPUTS[role](image, mask))
        outputs.publish_files(record.model_copy(update={"outputs": outputs.entries}))
    return outputs.paths | {"record": outputs.record_path}
