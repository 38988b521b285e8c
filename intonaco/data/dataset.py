"""Image collections in directories and tar files, as an endless stream of augmented crops."""

import logging
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import get_worker_info

from ..io.images import ColorManagedImage, read_image
from ..io.storage import is_image_name, list_images
from ..pipelines.errors import IntonacoError
from ..pipelines.image_ops import Box
from .masks import TILE_SIZE

logger = logging.getLogger(__name__)
SHUFFLE_BUFFER_SIZE = 48
MAX_CROPS_PER_READ = 48
Pixels = NDArray[np.uint8]


@lru_cache(maxsize=32)
def open_tar(path: Path, worker_index: int) -> tarfile.TarFile:
    """Each worker has its own handle, since forked ones would share a file position."""
    return tarfile.open(path)


@dataclass(frozen=True)
class ImageEntry:
    source: Path
    name: str
    member: tarfile.TarInfo | None = None

    def read_image(self) -> ColorManagedImage:
        if self.member is None:
            return read_image(self.source / self.name)
        worker = get_worker_info()
        try:
            file = open_tar(self.source, worker.id if worker else -1).extractfile(self.member)
            return read_image(file.read() if file else b"", f"{self.name} in {self.source}")
        except tarfile.TarError as error:
            raise IntonacoError(f"{self.name} in {self.source} is truncated.") from error


def list_entries(sources: Sequence[Path]) -> list[ImageEntry]:
    entries: list[ImageEntry] = []
    for source in sources:
        if source.is_dir():
            entries += [ImageEntry(source, name.as_posix()) for name in list_images(source)]
        elif not source.exists():
            raise IntonacoError(f"There is no directory or tar file {source}.")
        elif is_image_name(Path(source.name)):
            entries.append(ImageEntry(source.parent, source.name))
        else:
            try:
                with tarfile.open(source) as archive:
                    for member in archive:
                        if member.isfile() and is_image_name(Path(member.name)):
                            entries.append(ImageEntry(source, member.name, member))
            except (tarfile.TarError, EOFError):
                logger.warning("%s is not a complete tar file; its readable part is used.", source)
    return entries


def split_entries(entries: Sequence[ImageEntry]) -> tuple[list[ImageEntry], list[ImageEntry]]:
    """Return the training and the validation entries. A hash of the name selects a tenth, so all runs agree."""
    names = sorted({entry.name for entry in entries})
    if len(names) < 2:
        raise IntonacoError(f"Training needs at least 2 images, since one is held out; found {len(names)}.")
    held_out = {name for name in names if zlib.crc32(name.encode()) % 10 == 0}
    held_out = held_out if 0 < len(held_out) < len(names) else {names[0]}
    return [entry for entry in entries if entry.name not in held_out], [
        entry for entry in entries if entry.name in held_out
    ]


def iterate_images(entries: Sequence[ImageEntry], rng: Generator) -> Iterator[ColorManagedImage]:
    """Yield in endless shuffled epochs. An unreadable image is logged once and skipped."""
    unreadable: set[int] = set()
    while len(unreadable) < len(entries):
        for index in rng.permutation(len(entries)).tolist():
            if index in unreadable:
                continue
            try:
                image = entries[index].read_image()
                if min(image.size) < TILE_SIZE // 4:
                    raise IntonacoError(f"{entries[index].name} is smaller than {TILE_SIZE // 4} px.")
            except IntonacoError as error:
                unreadable.add(index)
                logger.warning("Skipped: %s", error)
            else:
                yield image
    raise IntonacoError("None of the images could be read.")


def sample_crop(image: ColorManagedImage, rng: Generator, min_scale: float = 1.0, size: int = TILE_SIZE) -> Pixels:
    """Return a random 8-bit sRGB square, downscaled by a factor in [min_scale, 1], or upscaled if necessary."""
    source_size = min(*image.size, round(size / min_scale ** rng.random()))
    top, left = (int(rng.integers(length - source_size + 1)) for length in image.size)
    square = image.create_preview(2 * size, Box(top, left, top + source_size, left + source_size))
    return np.array(square.resize((size, size), Image.Resampling.LANCZOS))


def iterate_crops(entries: Sequence[ImageEntry], rng: Generator, min_scale: float, shuffle: bool) -> Iterator[Pixels]:
    """Hold one decoded image and a small buffer of crops at a time. Without `shuffle`, each image gives one crop."""
    buffer: list[Pixels] = []
    for image in iterate_images(entries, rng):
        tile_area = image.size[0] * image.size[1] / TILE_SIZE**2
        count = min(MAX_CROPS_PER_READ, int(tile_area**0.8 / 2 + rng.random())) if shuffle else 1
        buffer += [sample_crop(image, rng, min(min_scale, 1000 / min(image.size))) for _ in range(count)]
        while len(buffer) > SHUFFLE_BUFFER_SIZE * shuffle:
            yield buffer.pop(rng.integers(len(buffer)))


def augment_geometry(pixels: Pixels, rng: Generator, may_rotate: bool) -> Pixels:
    pixels = pixels[:, ::-1] if rng.random() < 0.5 else pixels
    return np.ascontiguousarray(
        np.rot90(pixels, int(rng.integers(1, 4))) if may_rotate and rng.random() < 0.2 else pixels
    )


def jitter_colors(rgb: Pixels, rng: Generator, strength: float = 1.0) -> Pixels:
    """Randomize saturation, contrast, hue, brightness and white balance."""
    saturation = 0 if rng.random() < 0.03 else np.exp(rng.normal(-0.05, 0.18) * strength)
    contrast, mixing = np.exp(rng.normal(-0.04, 0.1) * strength), rng.normal(0, 0.06 * strength, (3, 3))
    matrix = contrast * (saturation * np.eye(3) + (1 - saturation) / 3 + mixing - mixing.mean(1, keepdims=True))
    offset = 128 * (1 - contrast) + strength * (rng.normal(0, 9) + rng.normal(0, 3, 3))
    return np.asarray(cv2.transform(np.ascontiguousarray(rgb), np.column_stack([matrix, offset])))


def augment_image(rgb: Pixels, rng: Generator, may_rotate: bool = True, strength: float = 1.0) -> Pixels:
    rgb = augment_geometry(rgb, rng, may_rotate)
    return jitter_colors(rgb, rng, strength) if rng.random() < 0.7 else rgb
