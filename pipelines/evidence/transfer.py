"""The state of a fill while pixels are transferred into it, and the provenance of those pixels."""

from dataclasses import dataclass

import numpy as np

from ..engine.image_buffer import BinaryMask, to_tensor
from ..image_ops import Box
from .arrays import FloatImage, compute_distance_to
from .registration import MaskedImage


@dataclass(frozen=True)
class Transfer:
    box: Box
    mask: BinaryMask  # The pixels of `box` that were written.
    similarity: float  # Of the source and the image, around those pixels.
    expected_error: float  # The mean absolute error around those pixels, as a fraction of the full range.
    reference_name: str | None = None  # None for a repeat.
    source_boxes: tuple[Box, ...] = ()  # Of a repeat: the copies in the same image.


class TransferTarget:
    """Written pixels leave `remaining_mask`, and become context for later transfers."""

    def __init__(self, image: MaskedImage, mask: BinaryMask) -> None:
        assert image.valid_mask is not None
        self.image, self.remaining_mask, self.valid_mask, self.is_written = image, mask, image.valid_mask, False

    def write_pixels(self, box: Box, pixels: FloatImage, write_mask: BinaryMask) -> None:
        if not self.is_written:  # Most fills transfer nothing, and need no copy of the full-size masks.
            self.remaining_mask, self.valid_mask, self.is_written = (
                self.remaining_mask.copy(),
                self.valid_mask.copy(),
                True,
            )
            self.image = MaskedImage(self.image.buffer, self.valid_mask)
        invalid_mask = to_tensor(~self.valid_mask[box.slices] | write_mask)
        self.image.buffer.write_window(box, 2 * to_tensor(pixels).clamp(0, 1) - 1, to_tensor(write_mask), invalid_mask)
        self.remaining_mask[box.slices] &= ~write_mask
        self.valid_mask[box.slices] |= write_mask


def compute_proximity(mask: BinaryMask, radius: float) -> FloatImage:
    """Return a weight that is 1 on `mask`, and decays to 1/e at `radius` from it."""
    return np.exp(-compute_distance_to(mask) / np.float32(radius))


def measure_error(matched: FloatImage, target: FloatImage, weight: FloatImage) -> float:
    return float((np.abs(matched - target).mean(2) * weight).sum() / max(weight.sum(), 1e-6))
