"""Removes fine degradation without a mask."""

from collections.abc import Callable, Iterator
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from .engine.image_buffer import BinaryMask, ImageBuffer, to_tensor
from .engine.overlap import OverlapTiler, plan_spans
from .image_ops import Box, blur_image, call_padded, compute_edge_energy, compute_structure_tensor, interpolate_masked
from .models.degradation_network import DegradationNetwork
from .presets import DEFAULT_STRENGTH
from .progress import ProgressTracker
from .sampling import Denoiser, NoiseSchedule, StepHook

MAX_CLEANING_SIGMA = 0.6  # The noise level that strength 1 removes, on pixels in [-1, 1].
MAX_STROKE_WIDTH = 7


def compute_edge_coherence(image: Tensor) -> Tensor:
    """Return 1 on lines and edges, whose gradients are aligned, and 0 on isotropic texture."""
    energy, anisotropy = compute_edge_energy(compute_structure_tensor(blur_image(image, 1)), 3)
    return ((anisotropy / (energy + 5e-4) - 0.25) / 0.3).clamp(0, 1)


def compute_stroke_weight(image: Tensor) -> Tensor:
    """Return 1 on narrow lines and on script, whether dark or pale, and 0 on scattered flakes."""
    gray = torch.cat([image.mean(1, keepdim=True), -image.mean(1, keepdim=True)])
    window = (MAX_STROKE_WIDTH, 1, MAX_STROKE_WIDTH // 2)
    ridges = gray - F.max_pool2d(-F.max_pool2d(-gray, *window), *window)  # A morphological top-hat.
    energy, anisotropy = compute_edge_energy(compute_structure_tensor(blur_image(ridges, 1)), 7)
    weight = ((anisotropy / (energy + 5e-4) - 0.25) / 0.15).clamp(0, 1) * (ridges / 0.06 - 1).clamp(0, 1)
    return F.max_pool2d(torch.maximum(*weight.chunk(2)), 3, 1, 1)


def repeat_passes(
    run_pass: Callable[[Tensor], Tensor], tiles: Tensor, pass_count: int, timestep: int, on_step: StepHook
) -> Tensor:
    for index in range(pass_count):
        tiles = run_pass(tiles)
        if (latents := on_step((index + 1) / pass_count, timestep, tiles, tiles)) is None:
            break
        tiles = latents
    return tiles


def subtract_degradation(
    network: DegradationNetwork, tiles: Tensor, strength: float, pass_count: int, on_step: StepHook
) -> Tensor:
    """Above the default strength, the network is conditioned on a degradation level, except on strokes."""
    gain, level = min(1, strength / DEFAULT_STRENGTH), max(0, strength - DEFAULT_STRENGTH) / (1 - DEFAULT_STRENGTH)

    def run_pass(image: Tensor) -> Tensor:
        cleaned = image - gain * network.predict_residual(image)
        if level:
            strong = image - network.predict_residual(image, level**2)
            cleaned = torch.lerp(strong, cleaned, compute_stroke_weight(cleaned))
        return cleaned.clamp(-1, 1)

    return repeat_passes(
        lambda image: call_padded(run_pass, [image], network.size_multiple), tiles, pass_count, 0, on_step
    )


def denoise_with_prior(
    prior: Denoiser, schedule: NoiseSchedule, tiles: Tensor, strength: float, pass_count: int, on_step: StepHook
) -> Tensor:
    """Take only the last step of interrupted sampling, from the image itself, to which ideal guidance would lead."""
    timestep, coherence = (
        schedule.find_timestep(MAX_CLEANING_SIGMA * strength / pass_count**0.5),
        compute_edge_coherence(tiles),
    )

    def run_pass(image: Tensor) -> Tensor:
        residual = tiles - prior(schedule.get_alpha_cumprod(timestep) ** 0.5 * image, timestep)[:, :3]
        return (tiles - (residual - blur_image(residual, 4)) * (1 - coherence)).clamp(-1, 1)

    return repeat_passes(run_pass, tiles, pass_count, timestep, on_step)


def clean_in_strips(
    buffer: ImageBuffer,
    protected_mask: BinaryMask | None,
    tiler: OverlapTiler,
    clean_tiles: Callable[[Tensor], Tensor],
    progress: ProgressTracker,
) -> None:
    """Clean in place, one row of tiles at a time. Rows are written only after their last strip has been read."""
    height, width = buffer.size
    strips = plan_spans(height, tiler.tile_size)
    batch_count = ceil(len(plan_spans(width, tiler.tile_size)) / tiler.batch_size)
    pending, stops = torch.zeros(1, 4, 0, width), [strip.extent.start for strip in strips[1:]] + [height]
    for strip, stop in progress.iterate_items(list(zip(strips, stops, strict=True))):
        top, batches = strip.extent.start, progress.iterate_items(range(batch_count))

        def clean_batch(tiles: Tensor, batches: Iterator[int] = batches) -> Tensor:
            next(batches)
            return tiles if progress.is_interrupted else clean_tiles(tiles)

        image = buffer.read_window(Box(top, 0, strip.extent.stop, width))
        hidden = torch.zeros_like(image[:, :1]) if protected_mask is None else to_tensor(protected_mask[strip.extent])
        if hidden.any():
            image = interpolate_masked(image.masked_fill_(hidden.bool(), 0), hidden)
        cleaned = tiler(clean_batch, [image])
        next(batches, None)
        total = torch.cat([cleaned, torch.ones_like(hidden)], 1) * strip.weights[:, None]
        total[:, :, : pending.shape[2]] += pending
        complete, pending, hidden = total[:, :, : stop - top], total[:, :, stop - top :], hidden[:, :, : stop - top]
        buffer.write_window(Box(top, 0, stop, width), complete[:, :3] / complete[:, 3:], 1 - hidden, hidden)
