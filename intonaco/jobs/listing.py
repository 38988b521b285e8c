"""Sorts the files of a directory run into images, failures and files that are not inputs."""

import mimetypes
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..io.georeference import find_sidecars
from ..io.pairing import get_stem, remove_role_word
from ..io.storage import FORMAT_NAMES, SIGNATURE_LENGTH, identify_format, is_hidden_name, is_image_name, list_files
from .job import INPUT_ROLES, Job, get_role_field
from .record import get_record_path

PAIRED_ROLES = tuple(
    role for role in INPUT_ROLES if role not in ("image", "style_image", "style_map", "reference_points")
)
ADDITIONAL_OUTPUT = re.compile(r"(.+\.\w+)\.[a-z][\w-]*\.\w+")  # As in out.png.layer.png.


@dataclass
class DirectoryListing:
    """Names are relative to the directory of images."""

    images: list[Path] = field(default_factory=list)
    errors: dict[Path, str] = field(default_factory=dict)
    ignored: dict[Path, str] = field(default_factory=dict)  # With the reason.


def has_image_content(path: Path) -> bool:
    with path.open("rb") as file:
        return identify_format(file.read(SIGNATURE_LENGTH)) is not None


def list_directory(job: Job, output_directory: Path) -> DirectoryListing:
    """The job's own inputs and outputs are left out, and so are the sidecar files and the records of the images."""
    root, listing = job.image.resolve(), DirectoryListing()
    other_paths = [path.resolve() for path in (output_directory, job.styles, *job.inputs.values()) if path]
    excluded = [path for path in other_paths if not root.is_relative_to(path)]
    roles_in_root = [
        field
        for role, path in job.inputs.items()
        if (field := get_role_field(role)) in PAIRED_ROLES and path.resolve() == root
    ]
    names = list_files(root)
    for name in names:
        path, match = root / name, ADDITIONAL_OUTPUT.fullmatch(name.name)
        try:
            location = path.resolve() if path.parent.resolve() != path.parent else path  # Inside a linked directory.
            if any(map(location.is_relative_to, excluded)):
                continue
            if is_hidden_name(name):
                listing.ignored[name] = "It is hidden."
            elif not path.exists():
                listing.errors[name] = "It is a link to a file that does not exist."
            elif path.is_dir():
                next(path.iterdir(), None)
                listing.ignored[name] = "It is a link to a directory that contains it."
            elif not path.is_file():
                listing.ignored[name] = "It is not a regular file."
            elif not is_image_name(name) and not has_image_content(path):
                is_image = (mimetypes.guess_type(name.name)[0] or "").startswith("image/")
                (listing.errors if is_image else listing.ignored)[name] = f"It is not a {FORMAT_NAMES} image."
            elif match and is_listed_output(path, path.with_name(match[1])):
                listing.ignored[name] = f"It is an additional output of {match[1]}."
            elif name.suffix.lower() in (".ovr", ".msk") and path.with_suffix("").exists():
                listing.ignored[name] = f"It is GDAL's overview or mask of {name.stem}."
            elif roles := [role for role in roles_in_root if remove_role_word(get_stem(name), role) != get_stem(name)]:
                listing.ignored[name] = f"Its name marks it as a {roles[0]} file, but no image has that name."
            else:
                listing.images.append(name)
        except OSError as error:
            listing.errors[name] = f"It cannot be read: {error.strerror}."
    for name in listing.images:
        for path in (get_record_path(root / name), *find_sidecars(root / name).values()):
            listing.ignored.pop(path.relative_to(root), None)
    return listing


def is_listed_output(path: Path, result_path: Path) -> bool:
    record_path = get_record_path(result_path)
    return record_path.is_file() and f'"{path.name}"'.encode(errors="replace") in record_path.read_bytes()
