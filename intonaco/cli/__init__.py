"""The `intonaco` command. Slow imports happen only when a subcommand runs."""

import gc
import logging
import os
import sys
from typing import Annotated

import typer

from .. import __version__
from ..pipelines.errors import IntonacoError
from . import enhance, jobs, models, projects, surveys

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
IMAGE_COMMANDS = (jobs.restore, jobs.detect, surveys.survey, jobs.clean, enhance.enhance, jobs.rebuild, jobs.styles)
ARCHIVE_COMMANDS = (projects.package, projects.verify, projects.replay)
for command in (
    *IMAGE_COMMANDS,
    *ARCHIVE_COMMANDS,
    models.train,
    models.evaluate,
    models.benchmark,
    models.export,
    models.publish,
):
    app.command()(command)
projects.project_app.command("report")(surveys.report_project)
app.add_typer(projects.project_app, name="project")


@app.command("app")
def open_page(
    host: Annotated[str | None, typer.Option(help="Default: this machine only.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: the first free one from 7860.")] = None,
) -> None:
    """Open the page for painting, sketching and comparing."""
    from ..web import launch_page

    launch_page(host, port, open_browser=True)


def show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"intonaco {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=show_version, is_eager=True)] = False,
) -> None:
    """Virtual restoration of ancient murals and historical buildings."""


def main() -> None:
    # Library logs would bury the result or the error.
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "critical")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    gc.set_threshold(10_000)  # Imports allocate many long-lived objects.
    try:
        app(prog_name="intonaco")
    except IntonacoError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
    except MemoryError:
        sys.exit("Error: There is not enough memory.")
