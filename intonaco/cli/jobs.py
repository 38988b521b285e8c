"""Commands that work on images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ..pipelines.errors import IntonacoError
from ..pipelines.presets import DEFAULT_SENSITIVITY, DEFAULT_STRENGTH
from . import evidence

Image = Annotated[Path | None, Argument(help="An image, or a directory of them. An existing --project needs none.")]
MASK_HELP = "White on the pixels to fill, a label image or an annotation file; or a directory paired by name."
Mask = Annotated[str | None, Option(help=f"{MASK_HELP} Default: the image's layer named mask.")]
Labels = Annotated[list[str] | None, Option(help="Fill only these labels of the mask, separated by commas.")]
Sketch = Annotated[Path | None, Option(help="Dark strokes on white or on transparency. A file or a directory.")]
Colors = Annotated[Path | None, Option(help="Color strokes on transparency, for the fill. A file or a directory.")]
Uncertainty = Annotated[bool, Option("--uncertainty", help="Also write a map of the expected error.")]
Output = Annotated[Path | None, Option("--output", "-o", help="A file or a directory. Default: beside the image.")]
Model = Annotated[str | None, Option(help="A directory or a Hub id. Default: the bundled model.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Steps = Annotated[int | None, Option(help="Network passes, if not the preset's own number.")]
Grow = Annotated[int, Option(help="Widen the mask by this many pixels.")]
Invert = Annotated[
    bool | None,
    Option(
        "--invert-mask/--no-invert-mask",
        help="Black, or else white, marks the pixels to fill. Default: white, unless that is in doubt.",
        show_default=False,
    ),
]
Protect = Annotated[Path | None, Option(help="A mask of pixels that the model must neither see nor clean.")]
Candidates = Annotated[int, Option(help="Write this many fills, and a map of where they disagree.")]
Layer = Annotated[bool, Option("--layer", help="Also write the fill alone, on transparency.")]
Hatched = Annotated[bool, Option("--hatched", help="Also write the fill as tratteggio.")]
Note = Annotated[str, Option(help="Text for the record.")]
ProjectOption = Annotated[Path | None, Option("--project", help="Append a step to this project, or create it.")]
Operator = Annotated[str, Option(help="Who did the work, for the record and the XMP.")]
Site = Annotated[str, Option(help="Where the object is, for the record and the XMP.")]
ObjectId = Annotated[str, Option(help="The object's identifier, for the record and the XMP.")]
Report = Annotated[Path | None, Option(help="Write a printable HTML report of all steps from the original.")]
Scale = Annotated[str | None, Option(help="For --report: a pixel's size (0.5mm), or x1,y1,x2,y2=50cm.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files that differ from this job's.")]
Format = Annotated[
    Literal["tif", "png", "jp2", "webp", "jpg", "psd", "ora"] | None,
    Option("--format", help="For a directory's results. Default: lossless."),
]
Sensitivity = Annotated[float, Option(help="Of detection: from 0, only the most certain damage, to 1.")]
Spots = Annotated[Path | None, Option(help="A mask of a spot or two of damage; only similar damage is detected.")]
StyleDirectory = Annotated[Path | None, Option(help="A directory of your own named styles.")]


@contextmanager
def show_progress() -> Iterator[Any]:
    """Yield a progress callback, whose bar appears after two seconds."""
    from tqdm import tqdm

    with tqdm(total=100, delay=2, leave=False, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        yield lambda fraction, estimate: bar.update(int(100 * fraction) - bar.n)


def print_result(result: Any) -> None:
    for remark in result.remarks:
        typer.echo(remark, err=True)
    if result.job.style == "auto" and result.record.chosen_style:
        typer.echo(f"The closest style is {result.record.chosen_style}.", err=True)
    for path in result.files.values():
        typer.echo(path)
    if result.job.project:
        typer.echo(f"{result.job.project} is at step {result.record.project_step}.")


def print_summary(items: list[Any], ignored: dict[str, str]) -> None:
    """`ignored` has the reason for each file that is not an input."""
    for name, reason in ignored.items():
        typer.echo(f"{name}: ignored: {reason}", err=True)
    for item in items:
        remarks = [f"failed: {item.error}"] if item.error else [] if item.is_skipped else item.result.remarks
        remarks = ["Its result has been edited since it was written, and is kept."] if item.is_edited else remarks
        for remark in (*remarks, *item.remarks):
            typer.echo(f"{item.name}: {remark}", err=True)
    failed_count, skipped_count = sum(bool(item.error) for item in items), sum(item.is_skipped for item in items)
    done_count = len(items) - failed_count - skipped_count
    ending = f", {len(ignored)} ignored." if ignored else "."
    typer.echo(f"{done_count} done, {skipped_count} skipped as finished, {failed_count} failed{ending}")


def run_command(
    task: str, report: Path | None, file_format: str | None, scale: str | None = None, **fields: Any
) -> None:
    from ..jobs.job import Job

    if not (fields["image"] or fields["project"]):
        raise IntonacoError("Give an IMAGE, or an existing --project.")
    job = Job(task=task, **evidence.convert_evidence_options(fields))
    is_batch = job.image.is_dir() and not job.project
    if scale and not report:
        raise IntonacoError("--scale is for --report.")
    for role, path in job.inputs.items():
        if not path.exists():
            raise IntonacoError(f"The {role} {path} does not exist.")
    if file_format and not is_batch:
        raise IntonacoError("--format is for a directory; for one image, the extension of -o sets the format.")

    from tqdm import tqdm

    from ..io.storage import escape_name
    from ..jobs.batch import BatchItemResult, run_batch
    from ..jobs.runner import run_job
    from ..reports.report import check_report_path, write_report
    from ..surveys.scale import parse_scale

    if report:
        check_report_path(report)
    meters_per_pixel = parse_scale(scale) if scale else None
    if is_batch:
        batch = run_batch(job, file_format and f".{file_format}", lambda names: tqdm(names, delay=2, unit="image"))
        if batch is None:
            return
        items = batch.items
        print_summary(items, batch.ignored)
    else:
        with show_progress() as on_progress:
            items = [BatchItemResult(escape_name(job.image.name), run_job(job, on_progress))]
        print_result(items[0].result)
    if report:
        write_report(items, report, job.overwrite, meters_per_pixel)
    if any(item.error for item in items):
        raise typer.Exit(1)


def restore(
    *,
    image: Image = None,
    mask: Annotated[str | None, Option(help=f"{MASK_HELP} Or auto. Default: the image's layer named mask.")] = None,
    labels: Labels = None,
    output: Output = None,
    sketch: Sketch = None,
    colors: Colors = None,
    reference: evidence.References = None,
    reference_mask: evidence.ReferenceMasks = None,
    reference_points: evidence.ReferencePoints = None,
    repeats: evidence.Repeats = "auto",
    repeat_from: evidence.RepeatFrom = None,
    preset: Annotated[str, Option(help="default, fast, conservative, diffusion or paper.")] = "default",
    seed: Seed = 0,
    steps: Steps = None,
    grow: Grow = 0,
    invert_mask: Invert = None,
    sensitivity: Sensitivity = DEFAULT_SENSITIVITY,
    spots: Spots = None,
    protect: Protect = None,
    candidates: Candidates = 1,
    layer: Layer = False,
    hatched: Hatched = False,
    uncertainty: Uncertainty = False,
    model: Model = None,
    prompt: evidence.Prompt = "",
    lora: evidence.Lora = None,
    controlnet: evidence.ControlNet = None,
    project: ProjectOption = None,
    note: Note = "",
    operator: Operator = "",
    site: Site = "",
    object_id: ObjectId = "",
    report: Report = None,
    scale: Scale = None,
    file_format: Format = None,
    overwrite: Overwrite = False,
) -> None:
    """Fill the masked regions of a mural. No other pixel changes."""
    run_command("restore", **locals())


def detect(
    image: Image = None,
    output: Output = None,
    sensitivity: Sensitivity = DEFAULT_SENSITIVITY,
    spots: Spots = None,
    grow: Grow = 0,
    protect: Annotated[Path | None, Option(help="A mask of what must never be detected.")] = None,
    model: Model = None,
    project: ProjectOption = None,
    note: Note = "",
    operator: Operator = "",
    site: Site = "",
    object_id: ObjectId = "",
    report: Report = None,
    scale: Scale = None,
    file_format: Format = None,
    overwrite: Overwrite = False,
) -> None:
    """Detect a mural's cracks, flakes and bare plaster, and write their mask."""
    run_command("detect", **locals())


def clean(
    image: Image = None,
    output: Output = None,
    strength: Annotated[float, Option(help="From 0, which changes nothing, to 1.")] = DEFAULT_STRENGTH,
    preset: Annotated[str, Option(help="default, interrupted, or the slow published paper.")] = "default",
    seed: Seed = 0,
    steps: Steps = None,
    protect: Protect = None,
    removed: Annotated[bool, Option("--removed", help="Also write an image of what was removed.")] = False,
    model: Model = None,
    project: ProjectOption = None,
    note: Note = "",
    operator: Operator = "",
    site: Site = "",
    object_id: ObjectId = "",
    report: Report = None,
    scale: Scale = None,
    file_format: Format = None,
    overwrite: Overwrite = False,
) -> None:
    """Remove faint, dense degradation from a mural, with no mask."""
    run_command("clean", **locals())


def rebuild(
    *,
    image: Image = None,
    mask: Mask = None,
    labels: Labels = None,
    output: Output = None,
    sketch: Sketch = None,
    colors: Colors = None,
    reference: evidence.References = None,
    reference_mask: evidence.ReferenceMasks = None,
    reference_points: evidence.ReferencePoints = None,
    repeats: evidence.Repeats = "auto",
    repeat_from: evidence.RepeatFrom = None,
    style: Annotated[str | None, Option(help="A name, an image, or auto. Default: match the surroundings.")] = None,
    style_strength: Annotated[float, Option(help="From 0, the surroundings, to 1, the style.")] = 1.0,
    style_scale: Annotated[float, Option(help="Below 1 makes the bricks or tiles smaller.")] = 1.0,
    styles: StyleDirectory = None,
    style_map: evidence.StyleMap = None,
    perspective: evidence.Perspective = "auto",
    wall_corners: evidence.WallCorners = None,
    preset: Annotated[str, Option(help="default, fast or paper.")] = "default",
    seed: Seed = 0,
    grow: Grow = 0,
    invert_mask: Invert = None,
    protect: Protect = None,
    candidates: Candidates = 1,
    layer: Layer = False,
    hatched: Hatched = False,
    uncertainty: Uncertainty = False,
    structure: Annotated[bool, Option("--structure", help="Also write the coarse first stage.")] = False,
    model: Model = None,
    prompt: evidence.Prompt = "",
    lora: evidence.Lora = None,
    controlnet: evidence.ControlNet = None,
    steps: Annotated[int | None, Option(help="For a pretrained --model: its denoising steps.")] = None,
    project: ProjectOption = None,
    note: Note = "",
    operator: Operator = "",
    site: Site = "",
    object_id: ObjectId = "",
    report: Report = None,
    scale: Scale = None,
    file_format: Format = None,
    overwrite: Overwrite = False,
) -> None:
    """Rebuild part of a building from a sketch and a style."""
    fields = dict(locals())
    from ..io.storage import FORMAT_BY_SUFFIX

    if style and (Path(style).is_file() or Path(style).suffix.lower() in FORMAT_BY_SUFFIX):
        fields |= {"style": None, "style_image": Path(style)}
    run_command("rebuild", **fields)


def styles(model: Model = None, styles: StyleDirectory = None) -> None:
    """List the named styles for rebuild."""
    from ..io.styles import load_styles
    from ..models import load_pipeline

    for entry in load_pipeline("rebuild", model).library_with(load_styles(styles) if styles else []).config.entries:
        typer.echo(f"{entry['name']:26} {'; '.join(filter(None, (entry['place'], entry['period'], entry['source'])))}")
