"""Matches masked patches to source patches, and blends the matches into an image."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops import Box, compute_box_mean, sample_integers

PATCH_SIZE, PATCH_STRIDE = 8, 4
PATCH_CHUNK_SIZE = 4096
MEAN_WEIGHT = 0.5  # A patch's mean color is partly corrected afterwards.
INVALID_COST = 200.0
SEARCH_PASS_COUNT = 11


def extract_patches(image: Tensor, corners: Tensor) -> Tensor:
    """Return the patches of one image at `corners` (n, 2), as (n, channels, pixels)."""
    _, channels, height, width = image.shape
    flat = image.contiguous().view(-1)
    # Whole rows of a patch are copied at once, which is several times faster than pixel by pixel.
    rows = flat.as_strided((len(flat) - PATCH_SIZE + 1, PATCH_SIZE), (1, 1))
    device = image.device
    starts = torch.arange(channels, device=device)[:, None] * height + torch.arange(PATCH_SIZE, device=device)
    index = (corners[:, 0] * width + corners[:, 1])[:, None] + starts.flatten() * width
    return rows.index_select(0, index.flatten()).view(len(corners), channels, PATCH_SIZE**2)


def describe_patches(patches: Tensor) -> Tensor:
    return patches - (1 - MEAN_WEIGHT) * patches.mean(-1, keepdim=True)


def gather_values(tensor: Tensor, corners: Tensor) -> Tensor:
    return tensor[0, 0, corners[..., 0], corners[..., 1]]


class PatchSource:
    """An image at one scale, of which only the pixels in `source_mask` may be copied."""

    def __init__(self, image: Tensor, source_mask: Tensor) -> None:
        self.image, self.source_mask = image.contiguous(), source_mask.contiguous()
        self.invalid_fraction = 1 - compute_box_mean(source_mask, PATCH_SIZE)
        self.last_corner = torch.tensor(self.invalid_fraction.shape[2:], device=image.device) - 1

    def clamp_corners(self, corners: Tensor) -> Tensor:
        return torch.minimum(corners.clamp(min=0), self.last_corner)

    def sample_corners(self, count: int, generator: torch.Generator) -> Tensor:
        """Return the corners of up to `count` valid patches, or of the most valid ones if few are."""
        invalid_fraction = self.invalid_fraction[0, 0]
        subsampled = invalid_fraction[::2, ::2].flatten()
        limit = subsampled.kthvalue(len(subsampled) // 20 + 1).values
        corners = (invalid_fraction <= limit).nonzero()
        order = torch.randperm(len(corners), generator=generator, device=generator.device)
        return corners[order[:count].to(corners.device)]


@dataclass
class PatchMatches:
    """A grid of overlapping patches over `box`, and for each the offset to its source."""

    box: Box
    start: int  # The grid origin, within the box padded by a patch on each side.
    active: Tensor  # (n, 2) grid cells whose patch intersects the mask.
    offsets: Tensor  # (rows, columns, 2)

    @classmethod
    def from_mask(cls, box: Box, mask: Tensor, shift: int = 0) -> "PatchMatches":
        start = PATCH_SIZE - PATCH_STRIDE - shift
        is_active = (
            F.max_pool2d(F.pad(mask, (PATCH_SIZE,) * 4)[..., start:, start:], PATCH_SIZE, PATCH_STRIDE)[0, 0] > 0
        )
        offsets = torch.zeros(*is_active.shape, 2, dtype=torch.long, device=mask.device)
        return cls(box, start, is_active.nonzero(), offsets)

    @property
    def corners(self) -> Tensor:
        """The corners of the active patches, in image coordinates."""
        return self.active * PATCH_STRIDE + self.start - PATCH_SIZE + self.active.new_tensor(self.box[:2])

    @property
    def sources(self) -> Tensor:
        return self.corners + self.get_offsets(self.active)

    def set_sources(self, sources: Tensor) -> None:
        self.offsets[self.active[:, 0], self.active[:, 1]] = sources - self.corners

    def get_offsets(self, cells: Tensor) -> Tensor:
        rows, columns = self.offsets.shape[:2]
        return self.offsets[cells[..., 0].clamp(0, rows - 1), cells[..., 1].clamp(0, columns - 1)]

    def extract_active(self, image: Tensor) -> Tensor:
        """Return the active patches of an image of the box's size."""
        padded = F.pad(image, (PATCH_SIZE,) * 4, mode="replicate")
        return extract_patches(padded, self.active * PATCH_STRIDE + self.start)

    def upsample_offsets(self, mask: Tensor) -> "PatchMatches":
        """Return the same offsets for twice the resolution."""
        upsampled = PatchMatches.from_mask(self.box.scale_bounds(2), mask)
        centers = (upsampled.active * PATCH_STRIDE + upsampled.start - PATCH_SIZE / 2) / 2
        cells = ((centers + PATCH_SIZE / 2 - self.start) / PATCH_STRIDE).round().long()
        upsampled.set_sources(upsampled.corners + 2 * self.get_offsets(cells))
        return upsampled

    def propagate_offsets(self, source: PatchSource, target: Tensor, generator: torch.Generator) -> None:
        """One round of PatchMatch: each patch tries its neighbours' offsets and some small moves."""
        count, device = len(self.active), self.active.device
        steps = self.active.new_tensor([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])
        offsets = self.get_offsets(self.active[:, None] + steps)
        moves = offsets[:, :1] + sample_integers(3, (count, 3, 2), generator).to(device) - 1
        choices = source.clamp_corners(self.corners[:, None] + torch.cat([offsets, moves], 1))
        best_indices = []
        padded, positions = F.pad(target, (PATCH_SIZE,) * 4, mode="replicate"), self.active * PATCH_STRIDE + self.start
        chunk = 256 if device.type == "cpu" else PATCH_CHUNK_SIZE  # Fits a CPU cache.
        for position, options in zip(positions.split(chunk), choices.split(chunk), strict=True):
            query = extract_patches(padded, position)
            patches = extract_patches(source.image, options.flatten(0, 1)).unflatten(0, options.shape[:2])
            cost = torch.linalg.vector_norm(describe_patches(patches.sub_(query[:, None])).flatten(2), dim=2).square()
            best_indices.append((cost + INVALID_COST * gather_values(source.invalid_fraction, options)).argmin(1))
        self.set_sources(choices[torch.arange(count, device=device), torch.cat(best_indices)])

    def blend_patches(self, source: PatchSource, current: Tensor) -> Tensor:
        """Overlap-add the source patches, each shifted halfway to the mean color of its destination."""
        axis = torch.linspace(-1, 1, PATCH_SIZE, device=current.device)
        window = torch.exp(-4 * (axis[:, None] ** 2 + axis**2)).flatten()
        sources = source.clamp_corners(self.sources)
        padded = F.pad(current, (PATCH_SIZE,) * 4, mode="replicate")
        total = current.new_zeros(1, 4, *padded.shape[2:])
        rows, columns = self.offsets.shape[:2]
        band = max(1, PATCH_CHUNK_SIZE // columns)
        # Folding a band of the grid at a time is deterministic on a GPU, where scattering is not.
        for first in range(0, rows, band):
            selected = (self.active[:, 0] >= first) & (self.active[:, 0] < first + band)
            cells, band_rows = self.active[selected], min(band, rows - first)
            patches, source_mask = (
                extract_patches(tensor, sources[selected]) for tensor in (source.image, source.source_mask)
            )
            difference = (extract_patches(padded, cells * PATCH_STRIDE + self.start) - patches) * source_mask
            patches += (
                (1 - MEAN_WEIGHT) * difference.sum(2, keepdim=True) / source_mask.sum(2, keepdim=True).clamp(min=1)
            )
            weight = source_mask * window
            weighted = current.new_zeros(band_rows, columns, 4 * PATCH_SIZE**2)
            weighted[cells[:, 0] - first, cells[:, 1]] = torch.cat([patches * weight, weight], 1).flatten(1)
            # A patch is two strides wide, so each of its quarters tiles the plane without overlap.
            quarters = weighted.view(band_rows, columns, 4, 2, PATCH_STRIDE, 2, PATCH_STRIDE).permute(
                3, 5, 2, 0, 4, 1, 6
            )
            for dy, dx in product(range(2), repeat=2):
                top, left = self.start + (first + dy) * PATCH_STRIDE, self.start + dx * PATCH_STRIDE
                position = total[0, :, top : top + band_rows * PATCH_STRIDE, left : left + columns * PATCH_STRIDE]
                position.view(quarters.shape[2:]).add_(quarters[dy, dx])
        total = total[..., PATCH_SIZE:-PATCH_SIZE, PATCH_SIZE:-PATCH_SIZE]
        del padded
        return total[:, :3].add(current, alpha=1e-6).div_(total[:, 3:] + 1e-6)


def find_nearest_keys(queries: Tensor, keys: Tensor, key_costs: Tensor, reuse_penalty: Tensor) -> Tensor:
    """Return, for each query, the key with the least `key_cost - 2 * query . key`.

    Each use raises a key's cost by `reuse_penalty`, which prevents visible repeats in a uniform area.
    """
    best_indices = torch.empty(len(queries), dtype=torch.long, device=queries.device)
    for pass_index in range(SEARCH_PASS_COUNT):
        selected = torch.addmm(key_costs, queries[pass_index::SEARCH_PASS_COUNT], keys.T, alpha=-2).min(1).indices
        best_indices[pass_index::SEARCH_PASS_COUNT] = selected
        key_costs = key_costs + reuse_penalty * torch.bincount(selected, minlength=len(keys))
    return best_indices
