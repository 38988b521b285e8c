"""The `enhance` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from . import jobs


def enhance(
    image: jobs.Image = None,
    output: jobs.Output = None,
    illumination: Annotated[bool, Option("--illumination", help="Even out the light.")] = False,
    veil: Annotated[Literal["soot", "dust"] | None, Option(help="Lift a dark or a pale veil.")] = None,
    reference: Annotated[Path | None, Option(help="Restore faded color from this photograph of the wall.")] = None,
    reference_mask: Annotated[Path | None, Option(help="White on what must not be used of the reference.")] = None,
    reference_points: Annotated[Path | None, Option(help="A JSON list of [x, y, reference x, reference y].")] = None,
    color_area: Annotated[Path | None, Option(help="Restore faded color from this mask's better-kept area.")] = None,
    false_color: Annotated[
        bool, Option("--false-color", help="Reveal faint traces by a decorrelation stretch.")
    ] = False,
    amount: Annotated[float, Option(help="From 0, which changes nothing, to 1.")] = 1.0,
    protect: Annotated[Path | None, Option(help="A mask of pixels to neither measure nor change.")] = None,
    removed: Annotated[bool, Option("--removed", help="Also write an image of the difference.")] = False,
    project: jobs.ProjectOption = None,
    note: jobs.Note = "",
    operator: jobs.Operator = "",
    site: jobs.Site = "",
    object_id: jobs.ObjectId = "",
    report: jobs.Report = None,
    file_format: jobs.Format = None,
    overwrite: jobs.Overwrite = False,
) -> None:
    """Correct uneven light, a veil or faded color. No model is used, and no detail is added."""
    jobs.run_command("enhance", **locals())
