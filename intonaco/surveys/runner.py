"""Surveys an image file or a directory of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from .. import __version__
from ..io.images import MAX_PIXELS, read_image
from ..io.masks import read_labels
from ..io.pairing import PairedFileIndex
from ..io.storage import escape_name, hash_file
from ..jobs.detection import detect_damage_map
from ..jobs.inputs import read_job_inputs
from ..jobs.job import Job
from ..jobs.listing import list_directory
from ..jobs.runner import wrap_memory_errors
from ..models import hash_model, load_pipeline
from ..pipelines.damage_map import DamageMap
from ..pipelines.errors import IntonacoError
from ..pipelines.presets import DEFAULT_SENSITIVITY
from ..reports.history import find_confidence_map
from ..reports.sections import Section, render_report
from .files import REPORT_NAME, create_dated_section, encode_survey, get_survey_paths, write_files
from .formats import read_embedded_detection
from .measure import Survey, survey_image
from .regions import Region
from .scale import parse_scale

File = str | PathLike[str]


@dataclass
class SurveyItem:
    name: str
    regions: list[Region] = field(default_factory=list)  # Largest first.
    unit: str = "px"  # Of the regions' lengths, and squared of their areas: "mm" or "px".
    remarks: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)  # By role: csv, geojson, svg and annotations.
    error: str = ""


@dataclass
class SurveyResult:
    items: list[SurveyItem]
    report: Path
    ignored: dict[str, str]  # The reason, by the name of each file of a directory that is not an input.


def read_mask_detection(mask_path: Path, size: tuple[int, int]) -> DamageMap | None:
    """Return the detection from which the mask was made, if that is known."""
    if mask_path.suffix.lower() == ".json":
        return read_embedded_detection(mask_path, size)
    path = find_confidence_map(mask_path)
    return DamageMap(image.pixels[..., 0]) if path and (image := read_image(path)).size == size else None


def survey_file(
    job: Job, name: str, mask: Path | None, labels: Sequence[str], scale: float | None, earlier: Path | None
) -> Survey:
    inputs = read_job_inputs(job, MAX_PIXELS)
    image, earlier_image = inputs.image, read_image(earlier) if earlier else None
    files = job.inputs | {"mask": mask, "earlier image": earlier}
    facts = {role.capitalize(): f"{path.name}, SHA-256 {hash_file(path)}" for role, path in files.items() if path}
    if mask:
        georeference = image.metadata.georeference
        label_map = read_labels(mask, image.size, image_path=job.image, georeference=georeference, selected=labels)
        detected = read_mask_detection(mask, image.size)
    else:
        pipeline, label_map = load_pipeline("detect", job.model), None
        detected = detect_damage_map(pipeline, inputs, job.sensitivity)
        facts |= {"Model": f"SHA-256 {hash_model(pipeline)}", "Settings": f"sensitivity {job.sensitivity}"}
    survey = survey_image(image, name, label_map, detected, scale, earlier_image)
    survey.provenance = facts | {"Software": f"Intonaco {__version__}"}
    if inputs.history.generated_mask is not None or inputs.history.is_incomplete:
        survey.warnings.append("The image holds generated pixels, so it does not show the whole condition of the wall.")
    survey.warnings += [f"The mask has no label {name!r}." for name in (label_map.missing_names if label_map else ())]
    return survey


def survey(
    image: File,
    output: File,
    mask: File | None = None,
    *,
    labels: Sequence[str] = (),
    scale: str | float | None = None,
    compare: File | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    spots: File | None = None,
    protect: File | None = None,
    model: str | Path | None = None,
    operator: str = "",
    site: str = "",
    object_id: str = "",
    overwrite: bool = False,
    track: Callable[[list[Path]], Iterable[Path]] = iter,
) -> SurveyResult:
    """Measure the damage in `mask`, or the detected damage, and write it to the directory `output` with a report.

    If `image` is a directory, then `mask`, `compare`, `spots` and `protect` may be directories, paired by name, and an
    image that fails has an `error`. `scale` is as on the command line, or a number of meters per pixel.
    """
    attribution = {"operator": operator, "site": site, "object_id": object_id}
    job = Job(
        task="detect", image=image, sensitivity=sensitivity, spots=spots, protect=protect, model=model, **attribution
    )
    mask, output, labels = (
        None if mask == "auto" else mask,
        Path(output),
        [labels] if isinstance(labels, str) else labels,
    )
    paths = job.inputs | {role: Path(path) for role, path in {"mask": mask, "earlier": compare}.items() if path}
    meters = None if scale is None else parse_scale(scale)
    for role, path in paths.items():
        if not path.exists():
            raise IntonacoError(f"The {role} {'image ' * (role == 'earlier')}{path} does not exist.")
    if mask and (spots or protect or sensitivity != DEFAULT_SENSITIVITY):
        raise IntonacoError("`sensitivity`, `spots` and `protect` apply to detection, so they take no `mask`.")
    if labels and not mask:
        raise IntonacoError("`labels` selects from `mask`, which is not given.")
    if job.project:
        raise IntonacoError(f"{image} is a project; survey its original, or use `intonaco project report`.")
    if output.is_file() or output.resolve() == job.image.resolve():
        raise IntonacoError(f"`output` must be a directory of the survey's own, got {output}.")

    is_batch, names, items, ignored = job.image.is_dir(), [Path(job.image.name)], [], {}
    if is_batch:
        # The listing leaves out the files of a job's inputs.
        listing = list_directory(
            job.model_copy(update={"mask": paths.get("mask"), "styles": paths.get("earlier")}), output
        )
        names, ignored = listing.images, {escape_name(name.as_posix()): text for name, text in listing.ignored.items()}
        items = [SurveyItem(escape_name(name.as_posix()), error=text) for name, text in listing.errors.items()]
        if not names and not items:
            raise IntonacoError(f"There are no images in {job.image}.")
    if not mask:
        load_pipeline("detect", model)  # An invalid model is one error, not one for each image.
    del paths["image"]
    indices = {role: PairedFileIndex(path, role, names) for role, path in paths.items() if path.is_dir()}
    sections, report_path = [Section(item.name, error=item.error) for item in items], output / REPORT_NAME
    contents: dict[Path, bytes] = {}
    for name in track(names):
        items.append(item := SurveyItem(escape_name(name.as_posix())))
        image_path = job.image / name if is_batch else job.image
        try:
            found = {
                role: indices[role].find_file(name, image_path) if role in indices else paths[role] for role in paths
            }
            item_job = job.copy_with(image=image_path, spots=found.get("spots"), protect=found.get("protect"))
            with wrap_memory_errors(image_path):
                result = survey_file(item_job, item.name, found.get("mask"), labels, meters, found.get("earlier"))
                result.warnings += [f"There is no {role} file of its name." for role in found if not found[role]]
                section, files = create_dated_section(result, attribution), get_survey_paths(output, item.name)
                contents = encode_survey(result, files, section.map_svg)
            if not is_batch:  # A refusal then writes nothing.
                contents[report_path] = render_report([section]).encode()
            write_files(contents, filter(None, (image_path, *found.values())), overwrite)
            item.regions, item.unit, item.remarks, item.files = result.regions, result.scale.unit, result.remarks, files
        except (IntonacoError, OSError) as error:
            if not is_batch:
                raise
            item.error = escape_name(str(error))
            section = Section(item.name, error=item.error)
        sections.append(section)
    if is_batch:
        write_files({report_path: render_report(sections).encode()}, (), overwrite)
    return SurveyResult(items, report_path, ignored)
