"""Writes the files of a survey. An existing file may hold corrections, so it is replaced only on request."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from ..io.pairing import is_same_file
from ..io.storage import write_atomically
from ..pipelines.errors import IntonacoError
from ..reports.sections import Section, create_survey_section, render_report
from .formats import encode_csv, encode_geojson, encode_labelme
from .measure import Survey

REPORT_NAME = "report.html"
SUFFIX_BY_ROLE = {
    "csv": ".regions.csv",
    "geojson": ".regions.geojson",
    "svg": ".map.svg",
    "annotations": ".labels.json",
}


def get_survey_paths(directory: Path, name: str) -> dict[str, Path]:
    """The image's whole name is kept, so that `a.jpg` and `a.tif` do not collide. `--mask directory` pairs by it."""
    return {role: directory / f"{name}{suffix}" for role, suffix in SUFFIX_BY_ROLE.items()}


def encode_survey(survey: Survey, paths: dict[str, Path], svg: str) -> dict[Path, bytes]:
    encoders = {"csv": encode_csv, "geojson": encode_geojson, "annotations": encode_labelme}
    return {paths[role]: encode(survey) for role, encode in encoders.items()} | {paths["svg"]: svg.encode()}


def write_files(contents: dict[Path, bytes], inputs: Iterable[Path], overwrite: bool) -> None:
    """Write nothing unless every file may be written."""
    inputs = list(inputs)
    contents = {path: data for path, data in contents.items() if not (path.is_file() and path.read_bytes() == data)}
    for path in contents:
        if any(is_same_file(path, other) for other in inputs):
            raise IntonacoError(f"{path} is an input, and is never overwritten; choose another output.")
        if path.exists() and not (overwrite and path.is_file()):
            raise IntonacoError(f"{path} exists and differs; choose another output, or add --overwrite.")
    for path, data in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)


def create_dated_section(survey: Survey, attribution: dict[str, str]) -> Section:
    return create_survey_section(survey, attribution, datetime.now().astimezone().date().isoformat())


def write_survey(
    survey: Survey, directory: Path, attribution: dict[str, str] | None = None, overwrite: bool = False
) -> dict[str, Path]:
    """Write the files and the report of one survey, and return their paths by role."""
    section = create_dated_section(survey, attribution or {})
    paths = get_survey_paths(directory, survey.name) | {"report": directory / REPORT_NAME}
    contents = encode_survey(survey, paths, section.map_svg) | {paths["report"]: render_report([section]).encode()}
    write_files(contents, (), overwrite)
    return paths
