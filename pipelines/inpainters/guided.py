"""Lossless guided sampling of an unconditional prior: Algorithm 1 of Hu, Yu and Zhou (2025)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..engine.protocols import Conditioning, Fill, Inpainter
from ..progress import ProgressTracker
from ..sampling import Denoiser, Guidance, NoiseSchedule, sample_guided


@dataclass(frozen=True)
class GuidedInpainter:
    prior: Denoiser
    schedule: NoiseSchedule
    timesteps: Sequence[int]
    guidance: Guidance
    refiner: Inpainter | None = None  # For the finer scales of a wide region, which the paper does not cover.

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        target, known_mask = conditioning.image, 1 - conditioning.mask
        if conditioning.coarse_image is not None:
            if self.refiner is None:
                return Fill(target.lerp(conditioning.coarse_image, conditioning.mask))
            return self.refiner.inpaint_batch(conditioning, generator, progress)
        if conditioning.color_hints is not None:
            colors, coverage = (conditioning.color_hints * conditioning.mask).split([3, 1], 1)
            target, known_mask = target + colors, known_mask + coverage
        sample = sample_guided(
            self.prior,
            self.schedule,
            self.timesteps,
            target,
            known_mask,
            self.guidance,
            generator,
            progress.report_step,
        )
        return Fill(sample)
