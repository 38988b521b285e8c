"""Stores an image as its differences from another one of the same shape."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..pipelines.errors import IntonacoError

Strip = tuple[int, NDArray[Any], NDArray[Any]]  # The index of the first row, and the rows before and after a change.
NPY_HEADER_BYTES = 4096


class Patch(NamedTuple):
    rows: NDArray[np.intp]  # The indices of the changed rows, ascending.
    mask: NDArray[np.uint8]  # The changed pixels of those rows, bit-packed along each row.
    values: NDArray[Any]

    def apply_rows(self, pixels: NDArray[Any], top: int = 0) -> None:
        """Patch `pixels`, which are the image's rows from `top`."""
        start, stop = np.searchsorted(self.rows, (top, top + len(pixels)))
        rows = self.rows[start:stop] - top
        mask = np.unpackbits(self.mask[start:stop], 1, count=pixels.shape[1]).view(bool)
        offset, changed_rows = int(np.bitwise_count(self.mask[:start]).sum()), pixels[rows]
        changed_rows[mask] = self.values[offset : offset + np.count_nonzero(mask)]
        pixels[rows] = changed_rows


def compute_patch(top: int, before: NDArray[Any], after: NDArray[Any]) -> Patch:
    rows = np.array([index for index in range(len(before)) if not np.array_equal(before[index], after[index])], int)
    changed_rows = after[rows]
    mask = np.logical_or.reduce(list(np.moveaxis(before[rows] != changed_rows, 2, 0)))
    return Patch(rows + top, np.packbits(mask, 1), changed_rows[mask])


def write_patch(path: Path, strips: Iterable[Strip]) -> None:
    """Write a NumPy archive of the fields of `Patch`. `strips` has at least one item, and is ordered by row."""
    columns = zip(*(compute_patch(*strip) for strip in strips), strict=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, parts in zip(Patch._fields, columns, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.concatenate(parts))


def read_patch(path: Path, pixels: NDArray[Any]) -> Patch:
    """Return the patch, or raise if it does not fit an image like `pixels`."""
    max_bytes = max(pixels.nbytes, 8 * len(pixels)) + NPY_HEADER_BYTES
    try:
        with np.load(path) as arrays:
            if all(member.file_size <= max_bytes for member in arrays.zip.infolist()):
                rows, mask, values = patch = Patch(*(arrays[name] for name in Patch._fields))
                shapes = (len(rows), -(-pixels.shape[1] // 8)), (np.bitwise_count(mask).sum(), pixels.shape[2])
                if (mask.shape, values.shape) == shapes and ((rows >= 0) & (rows < len(pixels))).all():
                    return patch
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise IntonacoError(f"{path} is not a readable patch.") from error
    raise IntonacoError(f"{path} is not a patch for an image of shape {pixels.shape}.")


def apply_patch(path: Path, pixels: NDArray[Any]) -> None:
    read_patch(path, pixels).apply_rows(pixels)
