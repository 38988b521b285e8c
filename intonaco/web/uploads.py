"""Turns uploaded files into a project: an image with its annotations and record, or a project archive."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from ..io.georeference import find_sidecars
from ..io.images import ColorManagedImage, list_layer_names, read_image
from ..io.masks import read_mask
from ..io.storage import ANNOTATION_SUFFIXES, create_directory_atomically, hash_file
from ..jobs.inputs import read_history
from ..jobs.job import PROJECT_INDEX_NAME
from ..jobs.record import RECORD_SIGNATURE
from ..jobs.serving import MAX_SERVED_BYTES, MAX_SERVED_PIXELS
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..projects.project import Project, check_relative_path
from .journal import Entry, Mark, Operation
from .session import EditorSession

MAX_ARCHIVE_BYTES, MAX_ARCHIVE_FILE_COUNT = 4 * MAX_SERVED_BYTES, 50_000
# Browsers number a repeated download as "NAME (1).png", "NAME(1).png" or "NAME-1.png".
ANNOTATION_PATTERN = re.compile(r"(?:^|[._ -])(mask|sketch|protect)(?: ?\(\d+\)|-\d+)*$", re.IGNORECASE)


def open_session(directory: Path) -> EditorSession:
    project = Project(directory)
    return EditorSession(project, *project.read_state(0, MAX_SERVED_PIXELS))


def read_layer(path: Path, layer: str, image: ColorManagedImage, image_path: Path, invert: bool = False) -> BinaryMask:
    """The polarity is never refused as doubtful, since the user sees the mask before it is filled."""
    georeference = image.metadata.georeference
    return read_mask(
        path, layer, image.size, MAX_SERVED_PIXELS, invert, image_path=image_path, georeference=georeference
    )


def create_loaded_mark(session: EditorSession, layer: str, mask: BinaryMask) -> Mark:
    return Mark(layer=layer, shape="raster", source="loaded", value=session.assets.add_raster(mask))


def classify_files(paths: list[Path]) -> tuple[Path, list[tuple[str, Path]]]:
    """Return the image, and the layer of each annotation. Records and world files are found beside the image later."""
    sidecars = {sidecar for path in paths for sidecar in find_sidecars(path).values() if sidecar != path}
    images, layers = [], []
    for path in (path for path in paths if path not in sidecars):
        is_vector, match = path.suffix.lower() in ANNOTATION_SUFFIXES, ANNOTATION_PATTERN.search(path.stem)
        if is_vector and RECORD_SIGNATURE.search(path.read_bytes()):
            continue
        if is_vector or (match and len(paths) > 1):
            layers.append((match[1].lower() if match else "mask", path))
        else:
            images.append(path)
    if len(images) != 1:
        raise IntonacoError("Choose one image. Its record may come with it, and files named NAME.mask and NAME.sketch.")
    embedded = [(layer, images[0]) for layer in ("mask", "sketch") if layer in list_layer_names(images[0])]
    return images[0], embedded + layers


def import_image(paths: list[Path], directory: Path) -> EditorSession:
    """The files are in one temporary directory, from which the image is moved."""
    path, layers = classify_files(paths)
    image = read_image(path, max_pixels=MAX_SERVED_PIXELS)
    has_json = any(other.suffix.lower() == ".json" for other in paths)
    history = read_history(path, image, hash_file(path) if has_json else "")
    masks = [(layer, read_layer(source, layer, image, path)) for layer, source in layers]
    session = EditorSession(Project.create(directory, path, image.metadata.is_composite, move=True), image, history)
    for layer, mask in masks:
        if layer == "mask" and history.generated_mask is not None:  # That part has been filled.
            mask &= ~history.generated_mask
    marks = [create_loaded_mark(session, layer, mask) for layer, mask in masks if mask.any()]
    session.apply_operations([Operation(append=Entry(add=marks))] if marks else [])
    return session


def extract_project(archive: zipfile.ZipFile, name: str, directory: Path) -> None:
    members = [member for member in archive.infolist() if not member.is_dir()]
    if len(members) > MAX_ARCHIVE_FILE_COUNT or sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
        raise IntonacoError(
            f"{name} unpacks to more than {MAX_ARCHIVE_BYTES / 1e9:.0f} GB or {MAX_ARCHIVE_FILE_COUNT:,} files."
        )
    for member in members:
        try:
            check_relative_path(member.filename.replace("\\", "/"))
        except ValueError as error:
            raise IntonacoError(f"{name} has the path {member.filename!r}, which leaves the project.") from error
    paths = {PurePosixPath(member.filename): member for member in members}
    if len(roots := [path.parent for path in paths if path.name == PROJECT_INDEX_NAME]) != 1:
        raise IntonacoError(f"{name} must hold one project, but has {len(roots)} files named {PROJECT_INDEX_NAME}.")
    for path, member in paths.items():
        if path.is_relative_to(roots[0]):
            (target := directory / path.relative_to(roots[0])).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("wb") as file:  # Reads at most `file_size` bytes.
                shutil.copyfileobj(source, file)


def import_archive(path: Path, directory: Path) -> EditorSession:
    try:
        with zipfile.ZipFile(path) as archive, create_directory_atomically(directory) as root:
            extract_project(archive, path.name, root)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
        raise IntonacoError(f"{path.name} is not a readable ZIP archive.") from error
    session = open_session(directory)
    for step in map(session.versions.get_step, range(1, session.project.step_count + 1)):
        for file in (*step.inputs.values(), *step.outputs.values()):
            session.project.check_file(file)
    session.apply_operations([])
    return session


def import_files(paths: list[Path], directory: Path) -> EditorSession:
    """Create the project `directory`. Nothing is left of it if a file is refused."""
    try:
        is_archive = len(paths) == 1 and paths[0].suffix.lower() == ".zip"
        return import_archive(paths[0], directory) if is_archive else import_image(paths, directory)
    except Exception:
        shutil.rmtree(directory, ignore_errors=True)
        raise
