"""The format-1 mural denoiser: a Wiener estimate of the clean image, corrected by a U-Net."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin, UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..errors import IntonacoError
from ..image_ops import to_channels_last

MURAL_PATCH_SIZE, LAST_TIMESTEP = 4, 999
MURAL_ALPHAS_CUMPROD = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64, device="cpu")).cumprod(0)
# The power spectrum of wall paintings, in luminance and two chroma channels.
SPECTRUM_POWER, SPECTRUM_KNEE = (0.05, 0.01, 0.002), (0.7, 0.24, 0.24)


@lru_cache(maxsize=16)
def create_dct_matrix(length: int, device: torch.device) -> Tensor:
    index = torch.arange(length, device=device)
    basis = torch.cos(torch.pi / length * index[:, None] * (index + 0.5)) * (2 / length) ** 0.5
    basis[0] /= 2**0.5
    return basis


def apply_wiener_filter(noisy: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
    """Return the linear minimum-error estimate for the mural spectrum, and its root mean square error."""
    colors, rows, columns = (create_dct_matrix(length, noisy.device) for length in noisy.shape[1:])
    fy, fx = (torch.arange(length, device=noisy.device) / length for length in noisy.shape[2:])
    squared_frequency = fy[:, None] ** 2 + fx**2
    level, knee = torch.tensor([SPECTRUM_POWER, SPECTRUM_KNEE], device=noisy.device)[..., None, None]
    power = level / (squared_frequency + 0.015**2) / (1 + (squared_frequency / knee**2) ** 2) + 1e-4
    gain = power / (power + sigma**2)
    spectrum = rows @ (colors @ noisy.flatten(2)).view(noisy.shape) @ columns.T
    denoised = colors.T @ (rows.T @ (gain * spectrum) @ columns).flatten(2)
    return denoised.view(noisy.shape), (gain * sigma**2).mean((1, 2, 3), keepdim=True).sqrt()


class MuralDenoiser(ModelMixin, ConfigMixin):
    config: Any

    @register_to_config
    def __init__(
        self,
        widths: Sequence[int] = (64, 80, 96),
        layers_per_block: int = 1,
        head_width: int = 32,
        norm_groups: int = 4,
        sample_size: int = 256,
    ) -> None:
        super().__init__()
        downsample_count = len(widths) - 1
        self.unet = UNet2DModel(
            in_channels=8 * MURAL_PATCH_SIZE**2,  # Estimate, mask, sketch, patch detail.
            out_channels=7 * MURAL_PATCH_SIZE**2,  # Correction, learned variance, gate on the detail.
            block_out_channels=tuple(widths),
            down_block_types=("DownBlock2D",) * downsample_count + ("AttnDownBlock2D",),
            up_block_types=("AttnUpBlock2D",) + ("UpBlock2D",) * downsample_count,
            layers_per_block=layers_per_block,
            attention_head_dim=head_width,
            norm_num_groups=norm_groups,
            resnet_time_scale_shift="scale_shift",
            time_embedding_dim=256,
            num_class_embeds=2,  # Denoising, refinement.
        )
        self.size_multiple = MURAL_PATCH_SIZE * 2**downsample_count

    def forward(self, noisy: Tensor, timestep: int | Tensor, estimate: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
        """Return the clean image and the learned variance, concatenated."""
        alpha_cumprod = MURAL_ALPHAS_CUMPROD[timestep].view(-1, 1, 1, 1)
        signal, noise = (variance.sqrt().to(noisy) for variance in (alpha_cumprod, 1 - alpha_cumprod))
        offset, error = apply_wiener_filter(mask * (noisy / signal - estimate), noise / signal)
        estimate = estimate + mask * offset
        correction, variance, _ = self._run_unet(estimate, mask, sketch, torch.zeros_like(noisy), timestep, 0)
        return torch.cat([estimate + error * correction, variance], 1)

    def denoise_unconditional(self, noisy: Tensor, timestep: int, alpha_cumprod: float) -> Tensor:
        check_alpha_cumprod(timestep, alpha_cumprod)
        mask = torch.ones_like(noisy[:, :1])
        return self.forward(noisy, timestep, torch.zeros_like(noisy), mask, 0 * mask)

    def correct_estimate(self, estimate: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
        return self.forward(torch.zeros_like(estimate), LAST_TIMESTEP, estimate, mask, sketch)[:, :3]

    def refine_texture(self, image: Tensor, textured: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
        correction, _, gate = self._run_unet(image, mask, sketch, textured - image, LAST_TIMESTEP, 1)
        return image + (1 + gate) * (textured - image) + correction / 4

    def _run_unet(
        self, estimate: Tensor, mask: Tensor, sketch: Tensor, detail: Tensor, timestep: int | Tensor, task: int
    ) -> Sequence[Tensor]:
        inputs = torch.cat([2 * estimate, mask - 0.5, 2 * sketch * mask, 4 * detail], 1)
        inputs = to_channels_last(F.pixel_unshuffle(inputs, MURAL_PATCH_SIZE)).to(self.unet.conv_in.weight.dtype)
        output = self.unet(
            inputs,
            torch.as_tensor(timestep, device=inputs.device),
            torch.full([len(inputs)], task, device=inputs.device),
        ).sample
        return F.pixel_shuffle(output.float().contiguous(), MURAL_PATCH_SIZE).split([3, 3, 1], 1)


def check_alpha_cumprod(timestep: int, alpha_cumprod: float) -> None:
    if timestep > LAST_TIMESTEP or abs(alpha_cumprod - MURAL_ALPHAS_CUMPROD[timestep]) > 1e-4:
        raise IntonacoError("The scheduler must have the 1,000 linear steps on which this network was trained.")
