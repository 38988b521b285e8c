"""The command for condition surveys."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..pipelines.presets import DEFAULT_SENSITIVITY
from .jobs import Model, ObjectId, Operator, Overwrite, Sensitivity, Site, Spots
from .projects import ProjectDirectory, open_project

SCALE_HELP = (
    "A pixel's size (0.5mm), a scan's resolution (600dpi), or two points and their distance (x1,y1,x2,y2=50cm)."
)


def survey(
    image: Annotated[Path, Argument(help="An image, or a directory of them.")],
    output: Annotated[Path, Option("--output", "-o", help="A directory.")],
    mask: Annotated[str | None, Option(help="A mask or annotations, or a directory. Default: detect.")] = None,
    labels: Annotated[list[str] | None, Option("--labels", help="Survey only these labels of the mask.")] = None,
    scale: Annotated[str | None, Option(help=SCALE_HELP)] = None,
    compare: Annotated[Path | None, Option(help="An earlier photograph of the wall, or a directory of them.")] = None,
    sensitivity: Sensitivity = DEFAULT_SENSITIVITY,
    spots: Spots = None,
    protect: Annotated[Path | None, Option(help="A mask of what must never be detected.")] = None,
    model: Model = None,
    operator: Operator = "",
    site: Site = "",
    object_id: ObjectId = "",
    overwrite: Overwrite = False,
) -> None:
    """Measure a mural's damage, and write a table, a map, annotations and a report."""
    options: dict[str, Any] = dict(locals()) | {"labels": labels or ()}
    from tqdm import tqdm

    from ..surveys import runner

    result = runner.survey(**options, track=lambda names: tqdm(names, delay=2, unit="image", disable=len(names) < 2))
    for name, reason in result.ignored.items():
        typer.echo(f"{name}: ignored: {reason}", err=True)
    for item in result.items:
        typer.echo(f"{item.name}: {f'failed: {item.error}' if item.error else ' '.join(item.remarks)}", err=True)
        for path in item.files.values():
            typer.echo(path)
    typer.echo(result.report)
    if any(item.error for item in result.items):
        raise typer.Exit(1)


def report_project(
    directory: ProjectDirectory,
    output: Annotated[Path, Option("--output", "-o", help="An HTML file.")],
    step: Annotated[int | None, Option(min=0, help="Default: the current one.")] = None,
    scale: Annotated[str | None, Option(help=SCALE_HELP)] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a printable report of all steps from the original."""
    from ..reports.report import write_project_report

    write_project_report(open_project(directory), output, step, scale, overwrite)
    typer.echo(output)
