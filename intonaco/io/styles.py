"""Reads a style directory, in which each image is a style, and so is each subdirectory of images."""

import hashlib
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from ..pipelines.errors import IntonacoError
from ..pipelines.styles import Style
from ..validation import describe_validation_error
from .images import read_image
from .storage import hash_file, list_images, read_json

MAX_REFERENCE_SIZE = 2048


class StyleMetadata(BaseModel):
    """The schema of `NAME.json`, beside a style's image or directory."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str | None = None
    place: str | None = None
    period: str | None = None


def load_styles(directory: str | Path) -> list[Style]:
    directory = Path(directory)
    files = defaultdict(list)
    for path in list_images(directory):
        files[path.parts[0] if len(path.parts) > 1 else path.stem].append(directory / path)
    if not files:
        raise IntonacoError(f"There are no images in the style directory {directory}.")
    styles = []
    for name, paths in files.items():
        metadata_path = directory / f"{name}.json"
        try:
            metadata = StyleMetadata.model_validate(read_json(metadata_path) if metadata_path.is_file() else {})
        except ValidationError as error:
            raise IntonacoError(f"{metadata_path}: {describe_validation_error(error)}") from error
        images = [read_image(path).create_preview(MAX_REFERENCE_SIZE) for path in paths]
        styles.append(
            Style(name, images, metadata.source or paths[0].name, metadata.place or "", metadata.period or "")
        )
    return styles


def hash_styles(directory: Path) -> str:
    listing = "".join(f"{path.as_posix()} {hash_file(directory / path)}\n" for path in list_images(directory))
    return hashlib.sha256(listing.encode()).hexdigest()
