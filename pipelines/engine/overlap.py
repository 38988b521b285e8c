"""Applies a deterministic image-to-image network to an image of any size, by blending overlapping tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise, product
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from ..image_ops import call_padded, round_up

MAX_TILE_STRETCH = 1.25  # One slightly larger tile is faster and better than two.


class TileSpan(NamedTuple):
    """A tile's extent along one axis, the part of it that is nearest to its center, and its blending weights."""

    extent: slice
    core: slice
    weights: Tensor


def plan_spans(length: int, tile_size: int) -> list[TileSpan]:
    overlap = tile_size // 4
    count = max(1, ceil((length - overlap) / (MAX_TILE_STRETCH * tile_size - overlap)))
    size = length if count == 1 else ceil((length + (count - 1) * overlap) / count)
    size = min(length, max(tile_size, round_up(size, 16)))
    starts = [round(index * (length - size) / max(1, count - 1)) for index in range(count)]
    borders = [0, *((first + second + size) // 2 for first, second in pairwise(starts)), length]
    positions = torch.arange(size) + 0.5
    weights = (torch.minimum(positions, size - positions) / overlap).clamp(max=1).square()
    cores = (slice(*pair) for pair in pairwise(borders))
    return [TileSpan(slice(start, start + size), core, weights) for start, core in zip(starts, cores, strict=True)]


@dataclass(frozen=True)
class OverlapTiler:
    tile_size: int
    size_multiple: int
    device: torch.device

    @property
    def batch_size(self) -> int:
        return 4 if self.device.type == "cpu" else 16

    def __call__(self, network: Callable[..., Tensor], inputs: Sequence[Tensor], mask: Tensor | None = None) -> Tensor:
        """Blend `network(*tiles)`, which returns one or more RGB images concatenated along the channels.

        Tiles whose core does not intersect `mask` are skipped, and keep the first input.
        """
        size = inputs[0].shape[2:]
        tiles = list(product(*(plan_spans(length, self.tile_size) for length in size)))
        if len(tiles) == 1:
            return self._run_network(network, inputs)
        if mask is not None:
            tiles = [(rows, columns) for rows, columns in tiles if mask[..., rows.core, columns.core].any()]
        if not tiles:
            return inputs[0]
        total_weight, total = inputs[0].new_zeros(size), inputs[0].new_zeros(0)
        for batch in batched(tiles, self.batch_size):
            crops = [torch.cat([tensor[..., y.extent, x.extent] for y, x in batch]) for tensor in inputs]
            outputs = self._run_network(network, crops)
            if not total.numel():
                total = outputs.new_zeros(1, outputs.shape[1], *size)
            for output, (rows, columns) in zip(outputs, batch, strict=True):
                weight = (rows.weights[:, None] * columns.weights).to(output)
                total[0, :, rows.extent, columns.extent] += output * weight
                total_weight[rows.extent, columns.extent] += weight
        blended = total / total_weight.clamp(min=1e-12)
        return torch.where(total_weight > 0, blended, inputs[0].repeat(1, blended.shape[1] // 3, 1, 1))

    def _run_network(self, network: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        output = call_padded(network, [tensor.to(self.device) for tensor in inputs], self.size_multiple)
        return output.to(inputs[0].device)
