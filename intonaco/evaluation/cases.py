"""Test cases: read from a directory, or generated from intact images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..data.dataset import iterate_images, list_entries, sample_crop
from ..data.masks import draw_box, draw_flakes, draw_strokes, sample_mask_in_range
from ..data.sketches import trace_sketch
from ..io.images import ColorManagedImage, read_image, write_image
from ..io.masks import read_mask
from ..io.pairing import PairedFileIndex
from ..io.storage import list_images
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError

GENERATED_CASE_COUNT = 48
MASK_KINDS: dict[str, Callable[..., Any]] = {"flaking": draw_flakes, "stroke": draw_strokes, "block": draw_box}
MASKED_FRACTION_RANGES = ((0.05, 0.2), (0.2, 0.4), (0.4, 0.6), (0.61, 0.8))
MIN_CASE_SIZE = 32


@dataclass(frozen=True)
class Case:
    name: str  # Ends in "-" and the kind of mask.
    target: NDArray[np.uint8]
    mask: BinaryMask
    sketch: BinaryMask  # Traced from the target.

    @property
    def mask_kind(self) -> str:
        kind = self.name.rpartition("-")[2]
        return kind if "-" in self.name and kind.isalpha() else "other"

    @property
    def masked_fraction_bin(self) -> str:
        return ("up to 20%", "20-40%", "40-60%", "over 60%")[int(np.searchsorted([0.2, 0.4, 0.6], self.mask.mean()))]

    @property
    def damaged(self) -> NDArray[np.uint8]:
        return self.target * ~self.mask[..., None]


def has_real_damage(directory: Path) -> bool:
    """Return whether `directory` has damaged images in image/, their masks, and no truth/."""
    return (directory / "image").is_dir() and (directory / "mask").is_dir() and not (directory / "truth").is_dir()


def has_cases(directory: Path) -> bool:
    return has_real_damage(directory) or ((directory / "truth").is_dir() and (directory / "mask").is_dir())


def replace_mask(case: Case, index: int, fraction_range: tuple[float, float], rng: np.random.Generator) -> Case:
    kind = list(MASK_KINDS)[index % len(MASK_KINDS)]
    mask = sample_mask_in_range(MASK_KINDS[kind], *fraction_range, rng)
    mask = cv2.resize(mask, case.target.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return replace(case, name=f"{index:02}-{kind}", mask=mask > 0)


def read_cases(directory: Path, rng: np.random.Generator) -> Iterator[Case]:
    masks, sketches = (PairedFileIndex(directory / role, role) for role in ("mask", "sketch"))
    images = directory / ("image" if has_real_damage(directory) else "truth")
    for name in list_images(images):
        path = images / name
        target = np.array(read_image(path).create_preview())
        size = (target.shape[0], target.shape[1])
        try:
            mask = read_mask(masks.find_file(name, path) or path, "mask", size)
            if min(size) < MIN_CASE_SIZE or not 0 < mask.mean() < 1:
                raise IntonacoError(
                    f"A case needs sides of {MIN_CASE_SIZE} px or more, and both masked and intact pixels."
                )
            sketch_path = sketches.find_file(name, path)
        except IntonacoError as error:
            raise IntonacoError(f"{name}: {error}") from error
        sketch = read_mask(sketch_path, "sketch", size) if sketch_path else trace_sketch(target, rng, 0.5)
        yield Case(name.with_suffix("").as_posix(), target, mask, sketch)


def generate_cases(source: Path, rng: np.random.Generator) -> Iterator[Case]:
    """Yield tiles at the images' own scale. Every twelve cases cover each kind of mask and masked fraction."""
    for index, image in enumerate(iterate_images(list_entries([source]), rng)):
        target = sample_crop(image, rng)
        intact = Case("", target, np.zeros(target.shape[:2], bool), trace_sketch(target, rng, 0.5))
        yield replace_mask(intact, index, MASKED_FRACTION_RANGES[index % len(MASKED_FRACTION_RANGES)], rng)


def load_cases(source: Path, count: int | None, heavy: bool, seed: int) -> list[Case]:
    rng = np.random.default_rng(seed)
    stream = (
        islice(read_cases(source, rng), count)
        if has_cases(source)
        else islice(generate_cases(source, rng), count or GENERATED_CASE_COUNT)
    )
    cases = [
        replace_mask(case, index, MASKED_FRACTION_RANGES[-1], rng) if heavy else case
        for index, case in enumerate(stream)
    ]
    if not cases:
        raise IntonacoError(f"There are no images in {source}.")
    return cases


def save_cases(cases: Sequence[Case], directory: Path) -> None:
    """Write the cases, so that other tools can be run on them."""
    for case in cases:
        arrays = {
            "truth": case.target,
            "damaged": case.damaged,
            "mask": case.mask * np.uint8(255),
            "sketch": ~case.sketch * np.uint8(255),
        }
        for role, pixels in arrays.items():
            write_image(ColorManagedImage(pixels), directory / role / f"{case.name}.png")
