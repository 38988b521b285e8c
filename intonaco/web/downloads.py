"""Writes the files that the editor offers for download."""

import json
import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.images import get_mask_suffix, write_image
from ..jobs.outputs import get_default_name
from ..jobs.record import read_record
from ..jobs.serving import write_served_record
from ..pipelines.errors import IntonacoError
from ..projects.export import export_image
from ..reports.report import write_project_report
from ..reports.visualization import visualize_residual
from .marks import rasterize_layer
from .session import EditorSession
from .surveys import find_survey_summary


def write_archive(source: Path, path: Path, root: str, excluded_name: str = "") -> Path:
    """The files are stored without compression, since most of them are compressed images."""
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(source.rglob("*")):
            relative = file.relative_to(source)
            if (
                file.is_file()
                and file.name != excluded_name
                and not any(part.startswith(".intonaco-") for part in relative.parts)
            ):
                archive.write(file, Path(root, relative))
    return path


def export_files(session: EditorSession, head: int, all_files: bool) -> dict[str, Path]:
    """The last export is kept, so that an image and its record are written once, and match."""
    if not (lineage := session.versions.list_lineage(head)):
        raise IntonacoError("No step has changed the image yet.")
    key, paths = session.cache.get("export", (None, {}))
    if key != (head, all_files):
        if paths:
            shutil.rmtree(paths["record"].parent, ignore_errors=True)
        name = get_default_name(session.versions.get_step(lineage[-1]).record.task, session.project.original_path)
        paths = export_image(session.project, session.create_export_directory() / name, head, all_files)
        write_served_record(read_record(paths["record"]), paths["record"])
        session.cache["export"] = (head, all_files), paths
    return dict(paths)


def create_path(session: EditorSession, suffix: str) -> Path:
    return session.create_export_directory() / f"{Path(session.name).stem}.{suffix}"


def write_all_files(session: EditorSession, head: int) -> Path:
    directory, path = export_files(session, head, True)["record"].parent, create_path(session, "files.zip")
    return write_archive(directory, path, path.stem)


def write_project(session: EditorSession, head: int) -> Path:
    session.check_out_head()
    return write_archive(session.project.directory, create_path(session, "project.zip"), "project")


def write_map(session: EditorSession, name: str, values: NDArray[Any]) -> Path:
    """The map has the image's georeferencing."""
    path = create_path(session, name + get_mask_suffix(session.project.original_path))
    write_image(session.versions.original.create_map(values * np.uint8(255) if values.dtype == bool else values), path)
    return path


def write_layer(layer: str, session: EditorSession, head: int) -> Path:
    if (mask := rasterize_layer(session.journal.list_marks(), layer, session.assets)) is None:
        raise IntonacoError(f"The {layer} layer is empty.")
    return write_map(session, layer, ~mask if layer == "sketch" else mask)


def write_generated_mask(session: EditorSession, head: int) -> Path:
    mask = session.versions.get_generated_mask(head)
    return write_map(session, "generated.mask", np.zeros(session.versions.size, bool) if mask is None else mask)


def write_difference(session: EditorSession, head: int) -> Path:
    before, after = map(session.versions.read_image, (session.versions.get_step(head).parent, head))
    return write_map(session, "difference", visualize_residual(before, after).pixels)


def write_uncertainty(session: EditorSession, head: int) -> Path:
    values = session.versions.get_map_pyramid(head, "uncertainty").read_pixels()[..., 0]
    mask = session.versions.get_generated_mask(head)
    return write_map(session, "uncertainty", values * (False if mask is None else mask))


def write_layered_image(session: EditorSession, head: int) -> Path:
    return export_image(session.project, create_path(session, "layers.psd"), head)["result"]


def write_report(session: EditorSession, head: int) -> Path:
    """The report uses the scale of the last survey."""
    scale = json.loads(summary.read_bytes())["scale"] if (summary := find_survey_summary(session)) else None
    write_project_report(session.project, path := create_path(session, "report.html"), head, scale)
    return path


def write_survey_download(is_report: bool, session: EditorSession, head: int) -> Path:
    if (summary := find_survey_summary(session)) is None:
        raise IntonacoError("Measure the damage first.")
    if not is_report:
        return write_archive(summary.parent, path := create_path(session, "survey.zip"), path.stem, summary.name)
    report = session.assets.get_path(f"{summary.parent.name}/{json.loads(summary.read_bytes())['report']}")
    return Path(shutil.copyfile(report, create_path(session, "survey.html")))


# Each runs on the session's worker, after any step that is being saved.
DOWNLOADS: dict[str, Callable[[EditorSession, int], Path]] = {
    "image": lambda session, head: export_files(session, head, False)["result"],
    "record": lambda session, head: export_files(session, head, False)["record"],
    "files": write_all_files,
    "layers": write_layered_image,
    "project": write_project,
    "report": write_report,
    "survey-report": partial(write_survey_download, True),
    "survey-files": partial(write_survey_download, False),
    "mask": partial(write_layer, "mask"),
    "sketch": partial(write_layer, "sketch"),
    "generated": write_generated_mask,
    "difference": write_difference,
    "uncertainty": write_uncertainty,
}
