"""One network that is both a diffusion denoiser and a one-step adversarial generator."""

from enum import IntEnum
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from ..image_ops import interpolate_masked, to_channels_last
from .layers import (
    Downsample,
    FrequencyModulation,
    PatchAttention,
    Refinement,
    ResidualBlock,
    TransformerBlock,
    Upsample,
    compute_rotary_embedding,
    depth_to_space,
    rms_norm,
    space_to_depth,
    to_feature_map,
    to_tokens,
    zero_init,
)

SIGMA_DATA = 0.5
MIN_SIGMA, MAX_SIGMA = 0.01, 160.0  # The range of the denoiser.
GENERATOR_SIGMA = 1000.0  # Selects the one-step generator.
STYLE_REFERENCE_SIZE = 128
HINT_WEIGHT_BY_SCALE = {2: 1.0, 4: 0.8, 8: 0.6}  # For a hint that is a coarser result, enlarged by this factor.
COLOR_STROKE_WEIGHT = 0.3  # For a hint that is a flat color stroke.


class Domain(IntEnum):
    MURAL = 0
    BUILDING = 1


class Prediction(NamedTuple):
    sample: Tensor  # Clean image estimate. Valid inside the mask only.
    structure: Tensor  # First-stage output: a regression to the mean, without invented texture.
    error: Tensor  # Expected absolute error of `sample`, at a quarter of the resolution.


class StyleEncoder(nn.Module):
    """Encodes a reference image as patch tokens, and as their mean and standard deviation (AdaIN statistics)."""

    def __init__(self, patch_width: int, width: int, condition_dim: int) -> None:
        super().__init__()
        self.patches = nn.Sequential(
            Downsample(3, patch_width, 4), nn.Conv2d(patch_width, patch_width, 3, padding=1), nn.SiLU()
        )
        self.context = nn.Sequential(
            Downsample(patch_width, width),
            nn.Conv2d(width, width, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.statistics = nn.Linear(2 * width, condition_dim)

    def forward(self, reference: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        patches = self.patches(4 * reference)
        keys = to_tokens(self.context(patches))
        variance, mean = torch.var_mean(keys.float(), 1)
        embedding = self.statistics(torch.cat([mean, (variance + 1e-5).sqrt()], 1))
        return keys, to_tokens(space_to_depth(patches, 2)), embedding


class InpaintingNetwork(ModelMixin, ConfigMixin):
    """A U-Net with convolutions at strides 2 and 4, and attention at strides 8 and 16."""

    config: Any
    size_multiple = 16

    @register_to_config
    def __init__(
        self,
        width: int = 64,
        transformer_width: int = 384,
        depth: int = 8,
        condition_dim: int = 192,
        sketch_width: int = 128,
        sketch_depth: int = 6,
        sample_size: int = 256,
        use_frequency_modulation: bool = True,
        follows_sketch: bool = True,
    ) -> None:
        super().__init__()
        width2, width4, width8 = width, 2 * width, 4 * width

        def create_residual_blocks(channels: int, *dilations: int) -> nn.ModuleList:
            return nn.ModuleList(ResidualBlock(channels, condition_dim, dilation) for dilation in dilations)

        def create_transformer(channels: int, count: int, mlp_ratio: float) -> nn.ModuleList:
            return nn.ModuleList(TransformerBlock(channels, condition_dim, mlp_ratio) for _ in range(count))

        self.sigma_embedding = nn.Linear(32, condition_dim)
        self.domain_embedding = nn.Linear(len(Domain), condition_dim, bias=False)
        self.condition_mlp = nn.Sequential(nn.SiLU(), nn.Linear(condition_dim, condition_dim), nn.SiLU())
        self.style_encoder = StyleEncoder(width4, width8, condition_dim)

        self.sketch_patches = Downsample(2, sketch_width, 16)
        self.sketch_encoder = create_transformer(sketch_width, sketch_depth, 2)
        self.sketch_projection = zero_init(nn.Linear(sketch_width, transformer_width, bias=False))

        self.stem = nn.Conv2d(4 * 10, width2, 3, padding=1)
        self.encoder2 = create_residual_blocks(width2, 1)
        self.down4 = Downsample(width2, width4)
        self.encoder4 = create_residual_blocks(width4, 1)
        self.down8 = Downsample(width4, width8)
        self.encoder8 = create_residual_blocks(width8, 2, 4, 8)
        self.frequency_modulation = FrequencyModulation(width8, width) if use_frequency_modulation else nn.Identity()
        self.down16 = Downsample(width8, transformer_width)
        self.transformer16 = create_transformer(transformer_width, depth, 3)

        self.up8 = Upsample(transformer_width, width8)
        self.decoder8 = create_residual_blocks(width8, 1)
        self.transformer8 = create_transformer(width8, 2, 2)
        self.patch_attention = PatchAttention(width8, width8, 4 * width4)
        self.style_attention = PatchAttention(width8, width8, 4 * width4)
        self.up4 = Upsample(width8, width4)
        self.structure_decoder = create_residual_blocks(width4, 1)
        self.structure_head = zero_init(nn.Conv2d(width4, 3 * 16, 3, padding=1, bias=False))
        self.error_head = zero_init(nn.Conv2d(width4, 1, 1, bias=False))
        self.texture_decoder4 = create_residual_blocks(width4, 1)
        self.up2 = Upsample(width4, width2)
        self.texture_decoder2 = create_residual_blocks(width2, 1, 1)
        self.refinement = Refinement(width2, 8)

    def forward(
        self,
        noisy: Tensor,
        sigma: Tensor,
        image: Tensor,
        mask: Tensor,
        sketch: Tensor,
        hint_weight: Tensor,
        domain: Tensor,
        reference: Tensor | None = None,
    ) -> Prediction:
        """Predict the clean image. Images are in [-1, 1]; height and width are multiples of 16.

        Args:
            noisy: The clean image plus `sigma` times unit noise. For the generator, `GENERATOR_SIGMA` times noise.
            sigma: Noise level, shape (batch,).
            image: Known pixels outside the mask, and hint colors where `hint_weight` is positive.
            mask: 1 on pixels to fill. All ones gives the unconditional prior.
            sketch: 1 on one-pixel strokes. Strokes outside the mask are ignored.
            hint_weight: 0, `COLOR_STROKE_WEIGHT`, or a value of `HINT_WEIGHT_BY_SCALE`, for each pixel.
            domain: `Domain` values, shape (batch,).
            reference: Style references of 128 px for the first `len(reference)` samples.
        """
        sketch, hint_weight = sketch * mask * self.config.follows_sketch, hint_weight * mask
        base = interpolate_masked(image, mask * (hint_weight == 0), lambda weight: (4 * weight).clamp(max=1))

        # Preconditioning of Karras et al. 2022 (table 1), centered on the interpolated image.
        sigma = sigma[:, None, None, None]
        input_scale = torch.rsqrt(sigma**2 + SIGMA_DATA**2)
        residual = noisy - base
        inputs = to_channels_last(torch.cat([residual * input_scale, base / SIGMA_DATA, mask, 2 * sketch], 1))

        phases = sigma.flatten(1).log() * torch.logspace(-1, 0.7, 16, device=sigma.device)
        condition = self.sigma_embedding(torch.cat([phases.cos(), phases.sin()], 1))
        domain_one_hot = domain[:, None] == torch.arange(len(Domain), device=domain.device)
        condition = condition + self.domain_embedding(domain_one_hot.to(condition.dtype))
        if reference is not None:
            style_keys, style_values, style_embedding = self.style_encoder(reference)
            condition = condition + pad_batch(style_embedding, len(image))
        condition = self.condition_mlp(condition)

        height, width = image.shape[2] // 16, image.shape[3] // 16
        rotary16 = compute_rotary_embedding(height, width, 16, image.device)
        rotary8 = compute_rotary_embedding(2 * height, 2 * width, 8, image.device)

        # The constant channel lets the zero-padded convolutions locate the tile border.
        x = torch.cat([inputs, 2 * hint_weight, torch.ones_like(mask)], 1)
        skip2 = run_blocks(self.encoder2, self.stem(space_to_depth(x, 2)), condition)
        skip4 = run_blocks(self.encoder4, self.down4(skip2), condition)
        skip8 = self.frequency_modulation(run_blocks(self.encoder8, self.down8(skip4), condition))

        sketch_tokens = to_tokens(self.sketch_patches(torch.cat([4 * sketch, mask], 1)))
        sketch_tokens = run_blocks(self.sketch_encoder, sketch_tokens, condition, rotary16)
        tokens = to_tokens(self.down16(skip8)) + self.sketch_projection(rms_norm(sketch_tokens, -1))
        tokens = run_blocks(self.transformer16, tokens, condition, rotary16)

        x = run_blocks(self.decoder8, self.up8(to_feature_map(tokens, height), skip8), condition)
        tokens = run_blocks(self.transformer8, to_tokens(x), condition, rotary8)
        texture = self.patch_attention(tokens, tokens, to_tokens(space_to_depth(skip4, 2)))
        if reference is not None:
            style_texture = self.style_attention(tokens[: len(reference)], style_keys, style_values)
            texture = texture + pad_batch(style_texture, len(image))
        skip4 = skip4 + depth_to_space(to_feature_map(texture, 2 * height), 2)

        x = run_blocks(self.structure_decoder, self.up4(to_feature_map(tokens, 2 * height), skip4), condition)
        normalized = rms_norm(x, 1)
        structure = base + SIGMA_DATA * depth_to_space(self.structure_head(normalized), 4)
        error = 0.2 * F.softplus(self.error_head(normalized).float())

        x = run_blocks(self.texture_decoder4, x, condition)
        x = run_blocks(self.texture_decoder2, self.up2(x, skip2), condition)
        output = self.refinement(x, inputs)
        sample = base + (SIGMA_DATA * input_scale) ** 2 * residual + sigma * SIGMA_DATA * input_scale * output
        return Prediction(sample, structure, error)

    def create_autocast(self, input_tensor: Tensor) -> torch.autocast:
        """Return the inference precision: that of half-precision weights, else float16 on a GPU without gradients."""
        is_half = self.dtype != torch.float32
        is_enabled = is_half or (input_tensor.is_cuda and not input_tensor.requires_grad)
        return torch.autocast(input_tensor.device.type, self.dtype if is_half else torch.float16, is_enabled)

    def denoise_unconditional(self, noisy: Tensor, timestep: int, alpha_cumprod: float) -> Tensor:
        scaled, sigma = to_sigma_space(noisy, alpha_cumprod)
        zeros, sigmas = torch.zeros_like(noisy), noisy.new_full([len(noisy)], sigma)
        empty, domains = zeros[:, :1], torch.full_like(sigmas, Domain.MURAL)
        with self.create_autocast(noisy):
            prediction: Prediction = self(scaled, sigmas, zeros, empty + 1, empty, empty, domains)
        return prediction.sample


def to_sigma_space(noisy: Tensor, alpha_cumprod: float) -> tuple[Tensor, float]:
    """Convert a DDPM sample x_t to (x_0 + sigma * noise, sigma), within the range of the denoiser."""
    sigma = min(max((1 / max(alpha_cumprod, 1e-12) - 1) ** 0.5, MIN_SIGMA), MAX_SIGMA)
    return noisy * (1 + sigma**2) ** 0.5, sigma


def run_blocks(blocks: nn.ModuleList, x: Tensor, *arguments: Tensor) -> Tensor:
    for block in blocks:
        x = block(x, *arguments)
    return x


def pad_batch(x: Tensor, batch_size: int) -> Tensor:
    return torch.cat([x, x.new_zeros(batch_size - len(x), *x.shape[1:])])
