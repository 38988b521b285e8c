"""Commands for projects and archives."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .jobs import Model, ObjectId, Operator, Overwrite, Site, show_progress

project_app = typer.Typer(no_args_is_help=True, help="Show, undo, redo or export the steps of a project.")
ProjectDirectory = Annotated[Path, Argument(help="A project's directory.")]


def open_project(directory: Path) -> Any:
    from ..projects.project import Project

    return Project(directory)


@project_app.command("show")
def show_project(directory: ProjectDirectory) -> None:
    """List the steps. > marks the current one, and - those that are undone."""
    from ..jobs.results import describe_change

    project = open_project(directory)
    index, lineage = project.read_index(), project.read_lineage()
    description = " ".join([project.original_path.name, *index.attribution.values()])
    typer.echo(f"{' ' if index.head else '>'}   0  original  {description}")
    for number in range(1, len(index.steps) + 1):
        step, marker = project.read_step(number), ">" if number == index.head else " " if number in lineage else "-"
        record = step.record
        texts = [describe_change(record) if step.changes_image else f"Mask: {directory / step.outputs['result'].path}"]
        texts += [f"{len(record.candidate_seeds)} candidates."] * (len(record.candidate_seeds) > 1)
        texts += [f"Another candidate of step {step.selected_from}."] * bool(step.selected_from)
        description = " ".join([*texts, *record.note.split()])
        typer.echo(f"{marker}{number:4}  {record.task:8}  on {step.parent}  {record.created}  {description}")


@project_app.command("undo")
def undo_step(directory: ProjectDirectory) -> None:
    """Go back one step. Nothing is deleted."""
    typer.echo(f"{directory} is at step {open_project(directory).undo_step()}.")


@project_app.command("redo")
def redo_step(
    directory: ProjectDirectory,
    step: Annotated[int | None, Option(min=0, help="Go to this step, on any branch.")] = None,
) -> None:
    """Go forward one step."""
    project = open_project(directory)
    typer.echo(f"{directory} is at step {project.redo_step() if step is None else project.move_head(step)}.")


@project_app.command("choose")
def choose_candidate(directory: ProjectDirectory, candidate: Annotated[int, Argument(help="From 1.")]) -> None:
    """Continue from another candidate of the current step."""
    from ..projects.steps import select_candidate

    typer.echo(f"{directory} is at step {select_candidate(open_project(directory), candidate)}.")


@project_app.command("export")
def export_project(
    directory: ProjectDirectory,
    output: Annotated[Path, Option("--output", "-o", help="A file or a directory.")],
    step: Annotated[int | None, Option(min=0, help="Default: the current one.")] = None,
    all_files: Annotated[bool, Option("--all", help="Also write the candidates, the maps and the layer.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write the current image and its record."""
    from ..projects.export import export_image

    typer.echo("\n".join(map(str, export_image(open_project(directory), output, step, all_files, overwrite).values())))


def package(
    source: Annotated[Path, Argument(help="A project, a result, or a directory of results.")],
    output: Annotated[Path, Option("--output", "-o", help="A new directory.")],
    operator: Operator = "",
    site: Site = "",
    object_id: ObjectId = "",
    base_url: Annotated[str, Option(help="Where the bag will be served, for IIIF.")] = "http://localhost:8000",
) -> None:
    """Write a BagIt bag with the originals, masks, results, records, a report and a IIIF manifest."""
    from ..archive.package import package

    typer.echo(package(source, output, operator, site, object_id, base_url))


def verify(path: Annotated[Path, Argument(help="A result, a directory of results, a project or a bag.")]) -> None:
    """Check files against their recorded hashes, and name each one that is missing or changed."""
    from ..archive.verify import verify

    file_count, problems = verify(path)
    typer.echo("\n".join(problems) or f"All {file_count} files are intact.")
    if problems:
        raise typer.Exit(1)


def replay(
    path: Annotated[Path, Argument(help="A result or its record, a directory of results, a project or a bag.")],
    output: Annotated[Path | None, Option("--output", "-o", help="For a single result. Default: beside it.")] = None,
    model: Model = None,
) -> None:
    """Reproduce recorded results, and check that they are identical."""
    from ..archive.replay import replay_path

    with show_progress() as on_progress:
        for name in replay_path(path, output, model, on_progress):
            typer.echo(f"{name} has the same pixels as the recorded result.")
