"""The report of a run, a directory or a project: one self-contained HTML file for A4."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from ..io.storage import write_text
from ..jobs.batch import BatchItemResult
from ..pipelines.errors import IntonacoError
from ..projects.project import Project
from .history import trace_files, trace_project
from .restoration import create_history_section
from .sections import Block, Section, create_figure, label_attribution, render_report


def check_report_path(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if b'content="Intonaco"' not in file.read(200):
                raise IntonacoError(f"{path} exists and is not a report; choose another name.")
    elif path.suffix.lower() not in (".html", ".htm"):
        raise IntonacoError(f"The report {path.name} must end in .html.")


def save_report(sections: Sequence[Section], path: Path, overwrite: bool) -> None:
    page = render_report(sections)
    if not overwrite and path.exists() and path.read_text(encoding="utf-8") != page:
        raise IntonacoError(f"The results are saved, but {path} is a different report; choose another name.")
    write_text(path, page)


def create_project_section(project: Project, step: int | None = None, scale: str | float | None = None) -> Section:
    if not (steps := trace_project(project, step)) or "result" not in steps[-1].readers:
        figure = create_figure("Original", project.read_state(0)[0])
        attribution = label_attribution(project.read_index().attribution, "not recorded")
        return Section(project.original_path.name, attribution, Block(texts=["No step has run."], figures=[figure]))
    return create_history_section(project.original_path.name, steps, project.read_index().attribution, scale)


def create_item_section(item: BatchItemResult, scale: str | float | None) -> Section:
    if (result := item.result) is None:
        return Section(item.name, error=item.error)
    if result.job.project:
        return create_project_section(Project(result.job.project), result.record.project_step, scale)
    steps = trace_files(result.record, result.job.image, result.files)
    section = create_history_section(item.name, steps, result.record.attribution, scale)
    section.overview.texts += ["The result has been edited since it was written."] * item.is_edited
    return section


def write_report(
    items: Sequence[BatchItemResult], path: Path, overwrite: bool, scale: str | float | None = None
) -> None:
    save_report([create_item_section(item, scale) for item in items], path, overwrite)


def write_project_report(
    project: Project,
    path: str | PathLike[str],
    step: int | None = None,
    scale: str | float | None = None,
    overwrite: bool = False,
) -> None:
    """Report the steps from the original to `step`, by default the head. `scale` is as for `survey`."""
    check_report_path(Path(path))
    save_report([create_project_section(project, step, scale)], Path(path), overwrite)
