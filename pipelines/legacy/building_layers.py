"""Layers of the format-1 building generator. Equation numbers are those of Qi, Kang and Shan (2026)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..image_ops import compute_weighted_moments

STYLE_CODE_WIDTH = 128
LOW_FREQUENCY, HIGH_FREQUENCY = 0.08, 0.3  # Cycles per feature pixel.
MAX_OFFSET = 15


def create_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, dilation * (kernel_size // 2), dilation)


def normalize_pixels(features: Tensor) -> Tensor:
    """Normalize each pixel separately, so that no statistic mixes masked and visible pixels."""
    energy = torch.linalg.vector_norm(features, dim=1, keepdim=True).float().square() / features.shape[1]
    return features * (energy + 1e-4).rsqrt().to(features.dtype)


class BuildingResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = create_conv(width, width)
        self.output = create_conv(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.output(F.silu(self.hidden(normalize_pixels(features))))


class DilatedBlock(nn.Module):
    """A residual block with dilations 2, 4 and 8 side by side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(create_conv(width, width // 3, dilation=step) for step in (2, 4, 8))
        self.output = create_conv(width, width)

    def forward(self, features: Tensor) -> Tensor:
        normalized = normalize_pixels(features)
        hidden = torch.cat([branch(normalized) for branch in self.branches], 1)
        return features + self.output(F.silu(hidden))


class BuildingFrequencyModulation(nn.Module):
    """Reweights the amplitude spectrum and gates the result with its input (eq. 1 to 5)."""

    def __init__(self, width: int, for_texture: bool) -> None:
        super().__init__()
        inner_width = width // 2
        self.for_texture = for_texture
        self.narrow = create_conv(width, inner_width, 1)
        self.mask_hidden = create_conv(inner_width, inner_width, 1)
        self.mask_logits = create_conv(inner_width, inner_width, 1)
        self.radial_bias = nn.Parameter(torch.zeros(inner_width))
        self.gate = nn.Linear(2 * inner_width, inner_width)
        self.output = create_conv(2 * inner_width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        dtype, device = features.dtype, features.device
        spatial = F.silu(self.narrow(normalize_pixels(features))).float()
        height, width = spatial.shape[2:]
        radius = torch.hypot(
            torch.fft.fftfreq(height, device=device)[:, None], torch.fft.rfftfreq(width, device=device)
        )
        spectrum = torch.fft.rfft2(spatial, norm="ortho")
        amplitude = torch.log1p(4 * (spectrum.real.square() + spectrum.imag.square() + 1e-6).sqrt())

        hidden = self.mask_hidden(amplitude.to(dtype)) + 4 * self.radial_bias[:, None, None] * radius
        weights = self.mask_logits(F.silu(hidden).to(dtype)).float().sigmoid()
        low = radius < LOW_FREQUENCY
        band, min_weight = (radius > HIGH_FREQUENCY, 0.7) if self.for_texture else (low, 0.6)
        weights = torch.where(band, min_weight + 0.2 * weights, weights)
        filtered = torch.fft.irfft2(spectrum * weights, (height, width), norm="ortho")

        energy = torch.cat([(amplitude * part).sum((2, 3)) / part.sum() for part in (low, ~low)], 1)
        gate = self.gate(energy.to(dtype)).float().sigmoid()[..., None, None]
        return features + self.output(torch.cat([torch.lerp(filtered, spatial, gate), spatial], 1).to(dtype))


class RelativeTransformerBlock(nn.Module):
    """Self-attention with a learned bias for each offset between two tokens."""

    def __init__(self, width: int, head_count: int = 4) -> None:
        super().__init__()
        self.head_count = head_count
        self.query_key_value = nn.Linear(width, 3 * width)
        self.attention_output = nn.Linear(width, width)
        self.hidden = nn.Linear(width, 2 * width)
        self.output = nn.Linear(2 * width, width)
        offsets = torch.arange(-MAX_OFFSET, MAX_OFFSET + 1.0)
        slopes = 0.5 ** torch.arange(2.0, head_count + 2)[:, None, None]
        self.offset_bias = nn.Parameter(-slopes * torch.hypot(offsets[:, None], offsets))

    def forward(self, tokens: Tensor, offset_index: Tensor) -> Tensor:
        width = tokens.shape[-1:]
        parts = self.query_key_value(F.layer_norm(tokens, width)).unflatten(-1, (3, self.head_count, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        bias = (4 * self.offset_bias).flatten(1).index_select(1, offset_index.flatten())
        bias = bias.view(1, self.head_count, *offset_index.shape).to(query.dtype)
        attended = F.scaled_dot_product_attention(query, key, value, bias)
        tokens = tokens + self.attention_output(attended.transpose(1, 2).flatten(2))
        return tokens + self.output(F.gelu(self.hidden(F.layer_norm(tokens, width))))


def compute_offset_index(height: int, width: int, device: torch.device) -> Tensor:
    """Return, for each pair of tokens on a grid, its index in a block's flattened `offset_bias`."""
    positions = torch.cartesian_prod(torch.arange(height, device=device), torch.arange(width, device=device))
    offsets = (positions[:, None] - positions).clamp(-MAX_OFFSET, MAX_OFFSET) + MAX_OFFSET
    return offsets[..., 0] * (2 * MAX_OFFSET + 1) + offsets[..., 1]


class MaskedAdaIN(nn.Module):
    """Applies the style's feature statistics to a region, gated by the sketch (eq. 7)."""

    def __init__(self, width: int, sketch_width: int, thresholded: bool) -> None:
        super().__init__()
        self.thresholded = thresholded
        self.output = nn.Linear(STYLE_CODE_WIDTH, 2 * width)
        self.gate = create_conv(width + sketch_width, 1, 1)

    def forward(self, features: Tensor, code: Tensor, region: Tensor, sketch_features: Tensor) -> Tensor:
        region = F.adaptive_avg_pool2d(region, (features.shape[2], features.shape[3]))
        mean, deviation = compute_weighted_moments(features, region)
        shift, scale = self.output(code).float()[..., None, None].chunk(2, 1)
        residual = (features - mean) * scale.tanh() + shift * deviation
        if self.thresholded:  # Strokes have a high response, and the style applies between them.
            response = sketch_features.float().square().mean(1, keepdim=True)
            response_mean, response_deviation = compute_weighted_moments(response, region)
            allowed = (response <= response_mean + response_deviation).float()
        else:
            allowed = (self.gate(torch.cat([normalize_pixels(features), sketch_features], 1)) + 2).sigmoid()
        return (features + allowed * region * residual).to(features.dtype)
