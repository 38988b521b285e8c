"""The format-1 fill: an initial estimate, the network's correction, patch texture, and its refinement."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..engine.overlap import OverlapTiler
from ..engine.protocols import Conditioning, Fill, concatenate_batches
from ..image_ops import Box, blur_image, compute_bounding_box, interpolate_masked, sample_integers
from ..progress import ProgressTracker
from .correctors import Corrector, run_near_mask
from .patch_match import PatchMatches
from .patch_texture import PatchTextureSettings, synthesize_texture, upsample_with_texture
from .prior import PRIOR_VARIANT_COUNT
from .steps import FillSteps
from .strokes import darken_faint_strokes, separate_stroke_sides

BORDER_FRACTION = 0.125  # Of the tile size.
FULL_WEIGHT_DEVIATION = 0.08  # In surroundings with less contrast the networks are attenuated, since they add a tint.


def remove_grid_pattern(image: Tensor, period: int = 4) -> Tensor:
    """Remove the periodic artifact of a network that was trained on a perceptual loss."""
    phases = blur_image(F.pixel_unshuffle(image, period), 1).unflatten(1, (-1, period**2))
    return image - F.pixel_shuffle((phases - phases.mean(2, keepdim=True)).flatten(1, 2), period)


def apply_refinement(textured: Tensor, refined: Tensor) -> Tensor:
    """Keep only the luminance of a network's change to the patch texture, without its grid pattern."""
    return textured + remove_grid_pattern((refined.clamp(-1, 1) - textured).mean(1, keepdim=True))


def apply_color_hints(window: Conditioning, image: Tensor) -> Tensor:
    """Add the smooth offset that is zero on visible pixels and gives the strokes their colors."""
    if window.color_hints is None:
        return image
    colors, coverage = (window.color_hints * window.mask).split([3, 1], 1)
    return image + interpolate_masked(colors - coverage * image, window.mask * (1 - coverage))


@dataclass
class LegacyInpainter:
    """Holds the patch matches of the previous scale, so an instance serves one call of a pipeline."""

    pipeline: Any
    steps: FillSteps
    tiler: OverlapTiler
    corrector: Corrector
    is_directed: bool  # The fill is a sample or a style, and need not resemble its surroundings.
    matches: PatchMatches | None = None

    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        fills = [
            self.inpaint_window(window, generator, progress)
            if window.coarse_image is None
            else self.refine_window(window, window.coarse_image, generator)
            for window in conditioning.split_batch()
        ]
        return concatenate_batches(fills)

    def inpaint_window(self, window: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        smooth, weight = interpolate_masked(window.image, window.mask), self.compute_network_weight(window)
        fills = [Fill(apply_color_hints(window, image)) for image in self.create_estimates(window, smooth, generator)]
        if self.steps.network:
            fills = [self.corrector(window, fill.image, generator, progress) for fill in progress.iterate_items(fills)]
        image = torch.lerp(smooth, torch.stack([fill.image.clamp(-1, 1) for fill in fills]).mean(0), weight)
        image, self.matches = apply_color_hints(window, image), None
        needs_matches = window.downscale_factor > 1 and self.steps.network in ("sampled", "guided")
        if (self.steps.grain or needs_matches) and window.source_mask.any():
            settings = PatchTextureSettings(**self.pipeline.config.settings.get("grain", {}))
            textured, self.matches = synthesize_texture(
                image, window.mask, window.source_mask, window.sketch, self.compute_box(window), settings, generator
            )
            if self.steps.grain:
                if self.steps.network:
                    textured = torch.lerp(textured, self.refine_texture(window, image, textured), weight)
                image = torch.lerp(image, textured, window.mask)
        return replace(fills[-1], image=self.enforce_strokes(window, image))

    def refine_window(self, window: Conditioning, coarse_image: Tensor, generator: torch.Generator) -> Fill:
        image = torch.lerp(window.image, coarse_image, window.mask)
        if self.matches is not None:
            box = self.matches.box.scale_bounds(2)
            crop, mask = box.crop_tensor(image), box.crop_tensor(window.mask)
            textured, self.matches = upsample_with_texture(
                crop, self.matches, window.image, mask, window.source_mask, generator
            )
            crop.copy_(textured)
        strokes = window.sketch * window.target_mask
        if self.steps.network in ("once", "sampled") and strokes.any():  # Upsampling blurs the strokes.
            weight = (4 * blur_image(strokes, 2)).clamp(max=1) * window.mask
            inputs = [image, window.mask, window.sketch]
            redrawn = run_near_mask(self.tiler, self.pipeline.main_network.correct_estimate, inputs, weight)
            image.lerp_(redrawn.clamp(-1, 1), weight)
        return Fill(self.enforce_strokes(window, image))

    def compute_box(self, window: Conditioning) -> Box:
        factor = window.downscale_factor
        margin = 8 + (round(1.5 * BORDER_FRACTION * self.tiler.tile_size / factor) if factor > 1 else 0)
        return compute_bounding_box(window.target_mask).expand_bounds(margin, window.mask.shape[2:], 2)

    def compute_network_weight(self, window: Conditioning) -> Tensor:
        if self.is_directed or (window.sketch * window.mask).any():
            return window.mask
        visible = window.image[0][:, window.mask[0, 0] == 0]
        deviation = visible.std(1, correction=0).max() if visible.numel() else visible.new_zeros(())
        return window.mask * (deviation / FULL_WEIGHT_DEVIATION).clamp(max=1)

    def create_estimates(self, window: Conditioning, smooth: Tensor, generator: torch.Generator) -> list[Tensor]:
        variants, estimates = sample_integers(PRIOR_VARIANT_COUNT, [self.steps.layout], generator).tolist(), []
        for index, variant in enumerate(variants):
            shift = index / len(variants) if len(variants) > 1 else None
            prior = partial(self.pipeline.layout, view=variant, shift=shift, adapter=self.pipeline.adapter)
            estimates.append(self.tiler(prior, [smooth, window.mask, window.sketch], window.target_mask))
        if self.steps.grain and (strokes := window.sketch * window.target_mask).any():
            return [separate_stroke_sides(estimate, window.mask, strokes) for estimate in estimates or [smooth]]
        return estimates or [smooth]

    def refine_texture(self, window: Conditioning, image: Tensor, textured: Tensor) -> Tensor:
        inputs = [image, textured, window.mask, window.sketch]
        if self.pipeline.finisher is not None:
            return run_near_mask(self.tiler, self.pipeline.finisher, inputs, window.target_mask).clamp(-1, 1)
        if self.pipeline.config.settings.get("finishing_pass"):
            refined = run_near_mask(self.tiler, self.pipeline.main_network.refine_texture, inputs, window.target_mask)
            return apply_refinement(textured, refined)
        return textured

    def enforce_strokes(self, window: Conditioning, image: Tensor) -> Tensor:
        if self.steps.grain and window.downscale_factor == 1 and (strokes := window.sketch * window.target_mask).any():
            darken_faint_strokes(*map(self.compute_box(window).crop_tensor, (image, window.mask, strokes)))
        return image
