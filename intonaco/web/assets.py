"""The files that marks and settings refer to. They are stored in the project, and never change."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..io.images import ColorManagedImage, encode_mask_png, read_image, write_image
from ..io.storage import write_atomically
from ..jobs.serving import MAX_SERVED_PIXELS
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..pipelines.masks import check_size
from .journal import EDITOR_DIRECTORY_NAME, create_identifier
from .pyramid import Pyramid

MAX_CACHED_RASTER_COUNT = 4


class AssetStore:
    """An asset's name is "DIRECTORY/FILE", which keeps the file's own name for the record."""

    def __init__(self, project_directory: Path, size: tuple[int, int]) -> None:
        self.directory, self.size = project_directory / EDITOR_DIRECTORY_NAME, size
        self.rasters: dict[str, tuple[BinaryMask, Pyramid]] = {}

    def get_path(self, name: str) -> Path:
        path = self.directory / name
        if path.resolve().parent.parent != self.directory.resolve() or not path.is_file():
            raise IntonacoError(f"The project has no file {name!r}.")
        return path

    def add_file(self, path: Path) -> str:
        name = f"{create_identifier()}/{path.name}"
        with write_atomically(self.directory / name) as temporary_path:
            shutil.move(path, temporary_path)
        return name

    def add_raster(self, mask: BinaryMask) -> str:
        name = f"{create_identifier()}/raster.png"
        with write_atomically(self.directory / name) as temporary_path:
            temporary_path.write_bytes(encode_mask_png(mask))
        self.cache_raster(name, mask)
        return name

    def add_map(self, values: NDArray[np.uint8]) -> str:
        write_image(ColorManagedImage(values), self.directory / (name := f"{create_identifier()}/map.png"))
        return name

    def read_map(self, name: str) -> NDArray[Any]:
        pixels = read_image(self.get_path(name), max_pixels=MAX_SERVED_PIXELS).pixels
        check_size(pixels, self.size, name)
        return pixels[..., 0]

    def cache_raster(self, name: str, mask: BinaryMask) -> tuple[BinaryMask, Pyramid]:
        raster = mask, Pyramid.from_mask(mask)
        self.rasters = dict([*self.rasters.items(), (name, raster)][-MAX_CACHED_RASTER_COUNT:])
        return raster

    def get_raster(self, name: str) -> tuple[BinaryMask, Pyramid]:
        if raster := self.rasters.get(name):
            return raster
        return self.cache_raster(name, self.read_map(name) > 0)
