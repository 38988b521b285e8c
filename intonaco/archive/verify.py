"""Checks a result, a directory of results, a project or a bag against its hashes. No model is loaded."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import bagit

from ..io.storage import hash_file
from ..io.styles import hash_styles
from ..jobs.job import PROJECT_INDEX_NAME
from ..jobs.record import RECORD_SIGNATURE, get_record_path, read_record
from ..pipelines.errors import IntonacoError
from ..projects.project import Project, StoredFile


class Verification(NamedTuple):
    file_count: int
    problems: list[str]  # One line for each file that is missing, changed or unreadable.


def list_records(path: Path) -> list[Path]:
    """Return the record of a result, or all records under a directory, except those inside projects."""
    if not path.is_dir():
        return [path if path.suffix == ".json" else get_record_path(path)]
    paths = [
        item
        for item in sorted(path.rglob("*.json"))
        if not any(part[0] == "." for part in item.relative_to(path).parts)
    ]
    projects = [item.parent for item in paths if item.name == PROJECT_INDEX_NAME]
    if (path / "bagit.txt").is_file():  # Records beside a bag's inputs only carry their history.
        paths = [item for item in paths if item.parent.name == "result"]
    return [
        item
        for item in paths
        if not any(map(item.is_relative_to, projects)) and RECORD_SIGNATURE.search(item.read_bytes())
    ]


def list_projects(path: Path) -> list[Project]:
    return [Project(index.parent) for index in sorted(path.rglob(PROJECT_INDEX_NAME))]


def verify_record(path: Path) -> Verification:
    try:
        record, directory, problems = read_record(path), path.parent, []
    except IntonacoError as error:
        return Verification(1, [str(error) if path.exists() else f"missing: {path}"])
    entries = [*record.outputs.values(), *record.inputs.values()]
    for entry in entries:
        if not entry.find_intact_file(directory):
            paths = entry.find_paths(directory)
            problems.append(f"{'changed' if paths else 'missing'}: {directory / entry.path}")
    if record.styles and record.styles.sha256 not in map(hash_styles, paths := record.styles.find_paths(directory)):
        problems.append(f"{'changed' if paths else 'missing'}: {directory / record.styles.path}")
    return Verification(len(entries), problems)


def verify_project(project: Project) -> Verification:
    index, states = project.read_index(), {}

    def check_file(file: StoredFile) -> bool:
        path = project.directory / file.path
        states[path] = "missing" if not path.is_file() else "" if hash_file(path) == file.sha256 else "changed"
        return not states[path]

    for file in filter(None, (index.original, index.original_record, *index.original_sidecars)):
        check_file(file)
    for number, file in enumerate(index.steps, 1):
        if check_file(file):
            step = project.read_step(number)
            for step_file in (*step.inputs.values(), *step.outputs.values()):
                check_file(step_file)
    return Verification(len(states), [f"{state}: {path}" for path, state in states.items() if state])


def verify_bag(directory: Path) -> Verification:
    try:
        bag = bagit.Bag(str(directory))
    except (bagit.BagError, ValueError) as error:
        return Verification(1, [f"unreadable: {directory}: {error}"])
    problems = [f"unexpected: {directory / name}" for name in sorted(set(bag.payload_files()) - set(bag.entries))]
    for name, digests in bag.entries.items():
        if not (path := directory / name).is_file() or hash_file(path) != digests.get("sha256"):
            problems.append(f"{'changed' if path.exists() else 'missing'}: {path}")
    problems += [
        f"missing: {path}" for kind in ("", "tag") if not (path := directory / f"{kind}manifest-sha256.txt").exists()
    ]
    return Verification(len(bag.entries), problems)


def verify(path: str | PathLike[str]) -> Verification:
    """Check a result or its record, a directory of results or projects, a project, or a bag."""
    path = Path(path)
    if any((path / name).is_file() for name in ("bagit.txt", "manifest-sha256.txt")):
        return verify_bag(path)
    if not path.exists() and not get_record_path(path).exists():
        raise IntonacoError(f"{path} does not exist.")
    parts = [*map(verify_project, list_projects(path)), *map(verify_record, list_records(path))]
    if not parts:
        raise IntonacoError(f"{path} holds no result, project or bag.")
    problems = dict.fromkeys(problem for part in parts for problem in part.problems)
    return Verification(sum(part.file_count for part in parts), list(problems))
