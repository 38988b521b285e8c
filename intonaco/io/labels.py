"""The named labels of a mask, and their selection."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from .managed_image import Raster
from .pairing import normalize_name

MAX_LISTED_NAMES, MAX_COLOR_COUNT, MIN_COLOR_DISTANCE = 20, 32, 40


class LabelMap(NamedTuple):
    indices: NDArray[np.unsignedinteger[Any]]  # 0 is the background, and i is `names[i - 1]`.
    names: list[str]
    missing_names: tuple[str, ...] = ()  # Those that were selected but are not in the file.

    @property
    def mask(self) -> BinaryMask:
        return self.indices > 0


class MissingLabelsError(IntonacoError):
    """A file has none of the selected labels."""


def format_label(label: Any) -> str:
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    text = "".join(c for c in " ".join(str("" if label is None else label).split()) if c.isprintable())
    return text or "unlabeled"


def normalize_label(label: str) -> str:
    return normalize_name(label).strip().removeprefix("#")


def is_label_selected(label: str, selected: Sequence[str]) -> bool:
    return normalize_label(label) in {normalize_label(part) for text in selected for part in (text, *text.split(","))}


def select_labels(aliases: list[list[str]], selected: Sequence[str], name: str) -> tuple[list[int], tuple[str, ...]]:
    """Return the positions of the selected labels, and the selected names that match none. Raise if all are such.

    Each label has one or more `aliases`. A selected text is split at commas, unless it is a label's name.
    """
    if not selected:
        return list(range(len(aliases))), ()
    keys = [{normalize_label(alias) for alias in names} for names in aliases]
    known = set[str]().union(*keys)
    parts = [
        part.strip() for text in selected for part in ([text] if normalize_label(text) in known else text.split(","))
    ]
    requested = {normalize_label(part): part for part in parts if part}
    if not known & requested.keys():
        listing = ", ".join(names[0] for names in aliases[:MAX_LISTED_NAMES]) + ", ..." * (
            len(aliases) > MAX_LISTED_NAMES
        )
        raise MissingLabelsError(f"{name} has no label {' or '.join(map(repr, parts))}; it has {listing or 'none'}.")
    missing = tuple(part for key, part in requested.items() if key not in known)
    return [index for index, names in enumerate(keys) if names & requested.keys()], missing


def format_color(color: NDArray[Any]) -> str:
    return "#" + bytes(np.broadcast_to(color[:3], 3).tolist()).hex()


def find_solid_values(codes: NDArray[Any], mask: BinaryMask) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the masked values that equal their right and lower neighbors, and the number of such pixels of each."""
    is_solid = mask[:-1, :-1] & (codes[:-1, :-1] == codes[1:, :-1]) & (codes[:-1, :-1] == codes[:-1, 1:])
    values, counts = np.unique(codes[:-1, :-1][is_solid], return_counts=True)
    return values, counts


def unpack_colors(codes: NDArray[Any]) -> NDArray[np.int64]:
    return codes.astype(np.int64)[:, None] >> [16, 8, 0] & 255


def index_raster_labels(raster: Raster, mask: BinaryMask, selected: Sequence[str], name: str) -> LabelMap:
    """Name each masked pixel by its value, its palette index or its color."""
    has_rgb = raster.palette is None and (raster.color_count or raster.pixels.shape[2]) > 2
    pixels = raster.pixels[..., : 3 if has_rgb else 1]
    is_color = has_rgb and bool((pixels[..., :2] != pixels[..., 1:]).any())
    codes = pixels[..., 0]
    if is_color:
        red, green, blue = (pixels[..., band].astype(np.uint32) >> 8 * (pixels.itemsize - 1) for band in range(3))
        codes = red << 16 | green << 8 | blue
    values, positions = np.unique(codes[mask], return_inverse=True)
    solid_values, counts = find_solid_values(codes, mask)
    if len(values) > max(8, 2 * len(solid_values)) and raster.palette is None:  # Soft edges, or compression noise.
        to_vectors = unpack_colors if is_color else lambda array: array.astype(float)[:, None]
        candidates = solid_values[np.argsort(-counts, kind="stable")][
            counts.max(initial=0) < 100 * np.sort(counts)[::-1]
        ]
        kept = list(candidates[:1] if len(candidates) else values[-1:])
        for value in candidates[1:MAX_COLOR_COUNT]:
            if np.abs(to_vectors(np.array(kept)) - to_vectors(value[None])).max(1).min() > MIN_COLOR_DISTANCE:
                kept.append(value)
        distances = np.square(to_vectors(values)[:, None] - to_vectors(np.array(kept))).sum(2)
        values, positions = np.array(kept), distances.argmin(1)[positions]
    aliases = [[format_color(color)] for color in unpack_colors(values)] if is_color else [[str(v)] for v in values]
    if raster.palette is not None:
        aliases = [
            [*names, format_color(color)]
            for names, color in zip(aliases, raster.palette.take(values, 0, mode="clip"), strict=True)
        ]
    if len(aliases) == 1 and (aliases[0][-1] in ("0", "255", "65535", "#ffffff") or raster.metadata.bit_depth == 1):
        aliases[0].insert(0, "mask")
    chosen, missing = select_labels(aliases, selected, name)
    table = np.zeros(len(aliases), np.min_scalar_type(len(chosen)))
    table[chosen] = np.arange(1, len(chosen) + 1)
    indices: NDArray[Any] = np.zeros(mask.shape, table.dtype)
    indices[mask] = table[positions]
    return LabelMap(indices, [aliases[index][0] for index in chosen], missing)
