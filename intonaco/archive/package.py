"""Writes a project or results as a BagIt bag."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import bagit
import numpy as np

from .. import __version__
from ..io.georeference import find_sidecars
from ..io.images import read_image, select_file_format, write_image
from ..io.storage import create_directory_atomically, hash_file, is_layered_name, list_images
from ..io.styles import hash_styles
from ..jobs.job import PROJECT_INDEX_NAME
from ..jobs.record import FileEntry, Record, find_record, get_record_path, read_record
from ..jobs.replay import BAG_MODELS_NAME, find_recorded_model
from ..models import BUNDLED_MODELS, load_pipeline
from ..pipelines.errors import IntonacoError
from ..projects.export import export_image
from ..projects.project import Project
from ..reports.history import trace_files
from ..reports.report import create_project_section
from ..reports.restoration import create_history_section
from ..reports.sections import Section, render_report
from .iiif import DEFAULT_BASE_URL, ManifestWriter
from .verify import list_projects, list_records, verify

BAG_INFO_KEYS = {"operator": "Contact-Name", "site": "External-Description", "object_id": "External-Identifier"}


def copy_file(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(source, target))


@dataclass
class BagWriter:
    """Each result or project gets a numbered directory under `items`."""

    root: Path
    manifest: ManifestWriter
    attribution: dict[str, str]
    sections: list[Section] = field(default_factory=list)
    item_count: int = 0
    originals: dict[Path, Path] = field(
        default_factory=dict
    )  # For each packaged record, its earliest input in the bag.

    def create_item_directory(self) -> Path:
        self.item_count += 1
        return self.root / "items" / f"{self.item_count:04}"

    def add_model(self, record: Record, directory: Path) -> None:
        """Copy a local model that is not bundled, if it can still be found."""
        target = self.root / BAG_MODELS_NAME / record.model.sha256[:16]
        if record.model.path != "bundled" and not record.model.path.startswith("hub:") and not target.exists():
            with suppress(IntonacoError):
                source = load_pipeline(record.task, find_recorded_model(record, directory, None)).model_directory
                for path in () if source in BUNDLED_MODELS.values() else source.rglob("*"):
                    if path.suffix in (".json", ".safetensors", ".md") and path.relative_to(source).parts[0] not in (
                        "training",
                        "unfinished-run",
                    ):
                        copy_file(path, target / path.relative_to(source))

    def add_views(self, title: str, original_path: Path, result_path: Path, record: Record) -> None:
        """Add the mask of generated pixels and the IIIF canvas."""
        original, result = read_image(original_path), read_image(result_path)
        versions = [("Original", original), ("Mask" if record.task == "detect" else "Restoration", result)]
        if (mask := record.decode_generated_mask(result.size)) is not None:
            versions.append(("Mask", result.create_map(mask * np.uint8(255))))
            write_image(versions[-1][1], result_path.with_name("generated-pixels.png"))
        self.manifest.add_canvas(title, versions)

    def add_project(self, source: Project) -> None:
        directory, index = self.create_item_directory(), source.read_index()
        steps = [source.read_step(number) for number in range(1, len(index.steps) + 1)]
        step_files = [file for step in steps for file in (*step.inputs.values(), *step.outputs.values())]
        original_files = (index.original, index.original_record, *index.original_sidecars)
        for file in filter(None, (*original_files, *index.steps, *step_files)):
            copy_file(source.check_file(file), directory / "project" / file.path)
        index.attribution |= self.attribution
        (directory / "project" / PROJECT_INDEX_NAME).write_text(index.model_dump_json(indent=1), encoding="utf-8")
        for step in steps:
            self.add_model(step.record, (source.directory / step.outputs["result"].path).parent)
        project = Project(directory / "project")
        title, lineage = project.original_path.name, list(project.read_lineage().values())
        if any(step.changes_image for step in lineage):
            (directory / "result").mkdir()
            paths = export_image(project, directory / "result")
            self.add_views(title, project.original_path, paths["result"], read_record(paths["record"]))
        elif lineage:  # Only detection has run, so the result is its last mask.
            mask_path = project.check_file(lineage[-1].outputs["result"])
            self.add_views(title, project.original_path, mask_path, lineage[-1].record)
        else:
            self.manifest.add_canvas(title, [("Original", read_image(project.original_path))])
        self.sections.append(create_project_section(project))

    def add_result(self, record_path: Path) -> Path:
        """Add a result after the results that it was made from. Return the path of the first one's input."""
        if (record_path := record_path.resolve()) in self.originals:
            return self.originals[record_path]
        record, source = read_record(record_path), record_path.parent
        inputs = {role: entry.find_intact_file(source) for role, entry in record.inputs.items()}
        if (image_path := inputs["image"]) is None or record.project_step:
            raise IntonacoError(f"{record_path} needs its original; for a project's export, package the project.")
        previous_path = get_record_path(image_path)
        has_previous = record.earlier and previous_path.is_file() and not verify(previous_path).problems
        original = (
            self.add_result(previous_path) if has_previous and not read_record(previous_path).project_step else None
        )
        directory = self.create_item_directory()
        self.add_model(record, source)
        record = record.hide_directories()
        for role, path in inputs.items():
            assert path is not None
            target = copy_file(path, directory / "inputs" / role / path.name)
            for sidecar in find_sidecars(path).values():
                copy_file(sidecar, target.with_name(sidecar.name))
            record.inputs[role] = FileEntry.from_path(target, directory / "result", record.inputs[role].sha256)
        input_copy = directory / "inputs/image" / image_path.name
        if record.earlier and (previous := find_record(image_path, record.inputs["image"].sha256, True)):
            get_record_path(input_copy).write_text(previous.hide_directories().model_dump_json(indent=1), "utf-8")
        if styles := read_record(record_path).styles:
            path = next(path for path in styles.find_paths(source) if hash_styles(path) == styles.sha256)
            for name in list_images(path):
                copy_file(path / name, directory / "inputs/styles" / name)
            record.styles = FileEntry.from_path(directory / "inputs/styles", directory / "result", styles.sha256)
        paths = {
            role: copy_file(source / entry.name, directory / "result" / entry.name)
            for role, entry in record.outputs.items()
        }
        self.attribute_result(record, paths["result"])
        get_record_path(paths["result"]).write_text(record.model_dump_json(indent=1), encoding="utf-8")
        self.originals[record_path] = original or input_copy
        self.add_views(paths["result"].name, original or input_copy, paths["result"], record)
        steps = trace_files(record, input_copy, paths, original)
        self.sections.append(create_history_section(paths["result"].name, steps, record.attribution))
        return self.originals[record_path]

    def attribute_result(self, record: Record, path: Path) -> None:
        """Add the attribution to the record, and to the XMP of a result that can be re-encoded without loss."""
        record.attribution = record.attribution | self.attribution
        is_editable = self.attribution and not is_layered_name(path)
        if is_editable and select_file_format(image := read_image(path), path) != "jpeg":
            image.metadata.add_attribution(**self.attribution)
            write_image(image, path, with_sidecars=False)
            record.outputs["result"] = FileEntry(path=path.name, sha256=hash_file(path))


def package(
    source: str | PathLike[str],
    output: str | PathLike[str],
    operator: str = "",
    site: str = "",
    object_id: str = "",
    base_url: str = DEFAULT_BASE_URL,
) -> Path:
    """Write a bag of a project, a result, or a directory of either. `base_url` is where the bag will be served."""
    source, output = Path(source), Path(output)
    if problems := verify(source).problems:
        raise IntonacoError(
            f"{source} cannot be packaged, since {len(problems)} file(s) do not verify ({problems[0]})."
        )
    attribution = {key: value for key, value in zip(BAG_INFO_KEYS, (operator, site, object_id), strict=True) if value}
    projects, record_paths = list_projects(source), list_records(source)
    with create_directory_atomically(output) as root:
        writer = BagWriter(root, ManifestWriter(root / "iiif", f"{base_url.rstrip('/')}/data/iiif"), attribution)
        records = [read_record(path) for path in record_paths]
        for project in projects:
            writer.add_project(project)
        for path, record in zip(record_paths, records, strict=True):
            if not (projects and record.project_step):  # An export is made again from its project.
                writer.add_result(path)
        # What all items agree on also describes the bag.
        sources = [
            *(project.read_index().attribution for project in projects),
            *(record.attribution for record in records),
        ]
        attribution = dict(sorted(set.intersection(*(set(values.items()) for values in sources)))) | attribution
        writer.manifest.write_manifest(attribution.get("object_id") or writer.sections[0].title, attribution)
        (root / "report.html").write_text(render_report(writer.sections), encoding="utf-8")
        info = {BAG_INFO_KEYS[key]: " ".join(value.split()) for key, value in attribution.items()}
        bagit.make_bag(str(root), info | {"Bag-Software-Agent": f"Intonaco {__version__}"}, checksums=["sha256"])
    return output
