"""Patch texture: copies fine detail from intact patches onto a smooth fill."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops import (
    Box,
    apply_low_pass,
    blur_image,
    compute_box_mean,
    dilate_mask,
    interpolate_masked,
    resize_image,
    sample_noise,
)
from .patch_match import (
    PATCH_SIZE,
    PatchMatches,
    PatchSource,
    describe_patches,
    extract_patches,
    find_nearest_keys,
    gather_values,
)


@dataclass(frozen=True)
class PatchTextureSettings:
    """The keys of `settings["grain"]` in a format-1 model."""

    rounds: int = 3  # Search iterations at half resolution.
    keys: int = 2000  # Source patches in that search.
    noise: float = 0.12  # Added to the first iteration's queries, so that flat patches are not preferred.
    busyness: float = 2.5  # Weight on a source patch having the detail level around the mask.
    fatigue: float = 0.25  # Penalty for each reuse of a source patch.
    amount: float = 1.0  # Fraction of the patch detail that is used.
    trust: float = 0.5  # Weight of the network's output next to visible pixels.
    hold: float = 8.0  # Wavelengths above this many pixels come from the network.


def compute_detail_level(image: Tensor, mask: Tensor) -> Tensor:
    """Return the amplitude of fine detail, interpolated into the mask."""
    detail = (image - apply_low_pass(image, 3)).abs().mean(1, keepdim=True)
    return PATCH_SIZE * compute_box_mean(interpolate_masked(detail, mask), PATCH_SIZE)


def blend_seam(patch: Tensor, base: Tensor, mask: Tensor) -> Tensor:
    """Paste `patch` into the mask, with its border adjusted to the visible pixels."""
    interior = (mask > 0.5).float()
    border = dilate_mask(interior, 1) - interior
    difference = blur_image(torch.cat([(base - patch) * border, border], 1), 1)
    return torch.lerp(base, patch + difference[:, :3] / (difference[:, 3:] + 0.06), mask)


def synthesize_texture(
    base: Tensor,
    mask: Tensor,
    source_mask: Tensor,
    sketch: Tensor,
    box: Box,
    settings: PatchTextureSettings,
    generator: torch.Generator,
) -> tuple[Tensor, PatchMatches]:
    """Return `base` with texture inside `box`, whose edges must be even, and each patch's source."""
    near_intact = settings.trust * (2 * blur_image(box.crop_tensor(1 - mask), 2)).clamp(max=1)
    trust = torch.maximum(near_intact, (8 * blur_image(box.crop_tensor(sketch * mask), 3)).clamp(max=1))
    half_base, half_mask, half_source_mask, half_trust = (
        F.avg_pool2d(part, 2) for part in (base, mask, source_mask, trust)
    )
    half_source, half_box = PatchSource(half_base, (half_source_mask == 1).float()), box.scale_bounds(0.5)
    shapes, matches = search_patches(half_source, half_mask, half_trust, half_box, settings, generator)

    source, guide, box_mask = PatchSource(base, source_mask), box.crop_tensor(base), box.crop_tensor(mask)
    result = guide + box_mask * resize_image(shapes - half_box.crop_tensor(half_base), box.size)
    matches = matches.upsample_offsets(box_mask)
    for search in (False, True):
        if search:
            matches.propagate_offsets(source, result, generator)
        result = blend_seam(matches.blend_patches(source, result), guide, box_mask)
        result = result + box_mask * trust * apply_low_pass(guide - result, 2)
        result = result + box_mask * apply_low_pass(guide - result, settings.hold)
    output = base.clone()
    box.crop_tensor(output).lerp_(result.clamp(-1, 1), settings.amount)
    return output, matches


def search_patches(
    source: PatchSource,
    mask: Tensor,
    trust: Tensor,
    box: Box,
    settings: PatchTextureSettings,
    generator: torch.Generator,
) -> tuple[Tensor, PatchMatches]:
    """Compare every masked patch with a sample of all source patches, iteratively."""
    # Flat patches match a blurred fill best, so a source must also match the nearby detail level.
    detail_level = settings.busyness * compute_detail_level(source.image, (mask > 0.3).float())
    sources = source.sample_corners(settings.keys, generator)
    descriptors, source_detail = (
        describe_patches(extract_patches(source.image, sources)),
        gather_values(detail_level, sources),
    )
    keys = torch.cat([descriptors.flatten(1), descriptors.square().sum(1), source_detail[:, None]], 1)
    guide, mask = box.crop_tensor(source.image), box.crop_tensor(mask)
    result, uncertainty = guide, mask * (1 - trust)
    for pass_index in range(settings.rounds):
        remaining = 1 - pass_index / settings.rounds
        matches = PatchMatches.from_mask(box, mask, 2 * (pass_index % 2))
        noise = sample_noise(mask.expand(1, 4, -1, -1), generator)
        noisy = result + uncertainty * settings.noise * remaining**2 * (noise[:, :1] + 0.3 * noise[:, 1:])
        # Structure grows inwards: intact pixels count for more in the early rounds.
        weight = 1 / (1 + 4 * remaining * matches.extract_active(uncertainty))
        weight = weight / weight.mean(2, keepdim=True)
        target = gather_values(detail_level, source.clamp_corners(matches.corners))
        patches = matches.extract_active(noisy)
        patches = patches + 0.1 * (patches - patches.mean(2, keepdim=True)) * matches.extract_active(mask).mean(
            2, keepdim=True
        )
        queries = torch.cat([(weight * describe_patches(patches)).flatten(1), weight[:, 0] / -2, target[:, None]], 1)
        reuse_penalty = settings.fatigue * target.square().mean()
        matches.set_sources(sources[find_nearest_keys(queries, keys, source_detail.square(), reuse_penalty)])
        if pass_index + 1 == settings.rounds:  # Neighbors that share an offset copy larger areas.
            matches.propagate_offsets(source, result, generator)
        result = blend_seam(matches.blend_patches(source, result), guide, mask)
        result = result + mask * trust * (guide - result)
        result = result + mask * apply_low_pass(guide - result, settings.hold / 2)
    return result, matches


def upsample_with_texture(
    base: Tensor, matches: PatchMatches, image: Tensor, mask: Tensor, source_mask: Tensor, generator: torch.Generator
) -> tuple[Tensor, PatchMatches]:
    """Add detail from the same source patches to `base`, the upsampled result inside the doubled box.

    `image` and `source_mask` cover the whole window at the new scale, and `mask` covers only the box.
    """
    matches, source = matches.upsample_offsets(mask), PatchSource(image, source_mask)
    intact = matches.box.crop_tensor(image)
    result = torch.lerp(intact, base, mask)
    for search in (False, True):
        if search:
            matches.propagate_offsets(source, result, generator)
        result = torch.lerp(intact, matches.blend_patches(source, result), mask)
        # The low frequencies must stay those of the coarser result.
        result += mask * apply_low_pass(base - result, 4)
    return result.clamp_(-1, 1), matches
