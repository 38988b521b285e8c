"""The network step of a format-1 fill. A corrector improves an initial estimate of one window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..engine.overlap import OverlapTiler
from ..engine.protocols import Conditioning, Fill
from ..image_ops import compute_bounding_box, resize_image, sample_noise
from ..progress import ProgressTracker
from ..sampling import NoiseSchedule, sample_ddim
from .mural_network import LAST_TIMESTEP, check_alpha_cumprod

Corrector = Callable[[Conditioning, Tensor, torch.Generator, ProgressTracker], Fill]


def run_near_mask(
    tiler: OverlapTiler, network: Callable[..., Tensor], inputs: Sequence[Tensor], mask: Tensor
) -> Tensor:
    """Run `network` on the surroundings of `mask`, at least half a tile wide. Elsewhere, keep the first input."""
    if not mask.any():
        return inputs[0]
    box = compute_bounding_box(mask)
    margin = max(tiler.tile_size // 8, (tiler.tile_size // 2 - min(box.size)) // 2)
    box = box.expand_bounds(margin, mask.shape[2:], tiler.size_multiple)
    crop = tiler(network, [box.crop_tensor(tensor) for tensor in inputs], box.crop_tensor(mask))
    output = inputs[0].repeat(1, crop.shape[1] // 3, 1, 1)
    box.crop_tensor(output).copy_(crop)
    return output


@dataclass(frozen=True)
class MuralCorrector:
    network: Any
    tiler: OverlapTiler
    schedule: NoiseSchedule
    step_count: int

    def __call__(
        self, window: Conditioning, estimate: Tensor, generator: torch.Generator, progress: ProgressTracker
    ) -> Fill:
        if self.step_count == 1:
            inputs = [estimate, window.mask, window.sketch]
            image = run_near_mask(self.tiler, self.network.correct_estimate, inputs, window.target_mask)
            return Fill(progress.report_result(image, LAST_TIMESTEP))

        def denoise(noisy: Tensor, timestep: int) -> Tensor:
            def denoise_tiles(estimate: Tensor, noisy: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
                return torch.lerp(estimate, self.network(noisy, timestep, estimate, mask, sketch)[:, :3], mask)

            check_alpha_cumprod(timestep, self.schedule.get_alpha_cumprod(timestep))
            return self.tiler(denoise_tiles, [estimate, noisy, window.mask, window.sketch], window.target_mask)

        timesteps = self.schedule.get_log_snr_timesteps(self.step_count, (-5, 6))
        noise = sample_noise(estimate, generator)
        return Fill(sample_ddim(denoise, self.schedule, timesteps, noise, progress.report_step))


@dataclass(frozen=True)
class BuildingCorrector:
    network: Any
    tiler: OverlapTiler

    def __call__(
        self, window: Conditioning, estimate: Tensor, generator: torch.Generator, progress: ProgressTracker
    ) -> Fill:
        code = None
        if style := window.style:
            size, device = (self.tiler.tile_size,) * 2, self.tiler.device
            references = torch.cat([resize_image(image, size) for image in style.images]).to(device)
            codes = self.network.style_encoder(references, torch.ones_like(references[:, :1]))
            code = style.strength * codes.mean(0, keepdim=True)

        def generate_tiles(estimate: Tensor, mask: Tensor, sketch: Tensor, area: Tensor) -> Tensor:
            output = torch.cat(self.network(estimate, mask, sketch, code, area), 1)
            if code is None or not sketch.any():
                return output
            # The generator lets a style's color bleed out of `area`.
            return torch.lerp(torch.cat(self.network(estimate, mask, sketch), 1), output, area)

        inputs = [estimate, window.mask, window.sketch, window.mask if window.style_mask is None else window.style_mask]
        structure, image = run_near_mask(self.tiler, generate_tiles, inputs, window.target_mask).chunk(2, 1)
        return Fill(progress.report_result(image), torch.lerp(window.image, structure, window.mask))
