"""Building blocks of the inpainting network. Feature maps are NCHW in channels-last memory format."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..image_ops import to_channels_last

HEAD_DIM = 64


def zero_init[Layer: (nn.Conv2d, nn.Linear)](layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def rms_norm(x: Tensor, dim: int) -> Tensor:
    """Normalize each position separately, so the output does not depend on tile-wide statistics."""
    return (x * torch.rsqrt(x.float().square().mean(dim, keepdim=True) + 1e-5)).to(x.dtype)


def to_tokens(x: Tensor) -> Tensor:
    return x.flatten(2).transpose(1, 2)


def to_feature_map(tokens: Tensor, height: int) -> Tensor:
    return tokens.unflatten(1, (height, -1)).permute(0, 3, 1, 2)


def space_to_depth(x: Tensor, factor: int) -> Tensor:
    """`pixel_unshuffle` with the channel index innermost, which is one copy in channels-last memory."""
    batch, channels, height, width = x.shape
    blocks = x.permute(0, 2, 3, 1).reshape(batch, height // factor, factor, width // factor, factor * channels)
    return blocks.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


def depth_to_space(x: Tensor, factor: int) -> Tensor:
    """Inverse of `space_to_depth`."""
    batch, _, height, width = x.shape
    blocks = x.permute(0, 2, 3, 1).reshape(batch, height, width, factor, -1).transpose(2, 3)
    return blocks.reshape(batch, height * factor, width * factor, -1).permute(0, 3, 1, 2)


def compute_rotary_embedding(height: int, width: int, stride: int, device: torch.device) -> Tensor:
    """Axial rotary position embedding: cosines and sines, shape (2, height * width, 1, HEAD_DIM / 2).

    A quarter of the channel pairs is not rotated, so that attention can match content at any distance.
    """
    frequency_count = HEAD_DIM * 3 // 16
    frequencies = stride * torch.logspace(-0.75, -2.5, frequency_count, device=device)
    rows, columns = torch.meshgrid(*(torch.arange(length, device=device) for length in (height, width)), indexing="ij")
    angles = torch.cat([rows[..., None] * frequencies, columns[..., None] * frequencies], -1).flatten(0, 1)
    angles = F.pad(angles, (0, HEAD_DIM // 2 - 2 * frequency_count))[:, None]
    return torch.stack([angles.cos(), angles.sin()])


def apply_rotary_embedding(x: Tensor, rotary: Tensor) -> Tensor:
    (first, second), (cos, sin) = x.chunk(2, -1), rotary
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1).to(x.dtype)


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend over (batch, token, head, channel) tensors, and return (batch, token, head * channel)."""
    output = F.scaled_dot_product_attention(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
    return output.transpose(1, 2).flatten(2)


class ResidualBlock(nn.Module):
    """Two convolutions, with the scale and shift between them computed from the conditioning vector."""

    def __init__(self, width: int, condition_dim: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False)
        self.modulation = zero_init(nn.Linear(condition_dim, 2 * width))
        kernel_size = 3 if dilation == 1 else 1
        self.conv2 = zero_init(nn.Conv2d(width, width, kernel_size, padding=kernel_size // 2, bias=False))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[:, :, None, None].chunk(2, 1)
        hidden = self.conv1(F.silu(rms_norm(x, 1)))
        return x + self.conv2(F.silu(hidden * (1 + scale) + shift))


class TransformerBlock(nn.Module):
    """Global self-attention with relative (rotary) positions, then a gated MLP."""

    def __init__(self, width: int, condition_dim: int, mlp_ratio: float = 3.0) -> None:
        super().__init__()
        hidden_dim = int(width * mlp_ratio)
        self.modulation = zero_init(nn.Linear(condition_dim, 2 * width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.query_scale = nn.Parameter(torch.full((HEAD_DIM,), 1.5))
        self.projection = zero_init(nn.Linear(width, width, bias=False))
        self.mlp_in = nn.Linear(width, 2 * hidden_dim, bias=False)
        self.mlp_out = zero_init(nn.Linear(hidden_dim, width, bias=False))

    def forward(self, tokens: Tensor, condition: Tensor, rotary: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[:, None].chunk(2, -1)
        qkv = self.qkv(rms_norm(tokens, -1) * (1 + scale) + shift)
        query, key, value = qkv.unflatten(-1, (3, -1, HEAD_DIM)).unbind(2)
        query = apply_rotary_embedding(rms_norm(query, -1) * self.query_scale.to(query.dtype), rotary)
        key = apply_rotary_embedding(rms_norm(key, -1), rotary)
        tokens = tokens + self.projection(compute_attention(query, key, value))
        gate, hidden = self.mlp_in(rms_norm(tokens, -1)).chunk(2, -1)
        return tokens + self.mlp_out(F.silu(gate) * hidden)


class PatchAttention(nn.Module):
    """Copies fine texture: each 8 px patch of the decoder gathers encoder features of similar source patches."""

    def __init__(self, query_dim: int, key_dim: int, value_dim: int, head_count: int = 4) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(query_dim, value_dim)
        self.key = nn.Linear(key_dim, value_dim)
        self.query_scale = nn.Parameter(torch.full((value_dim // head_count,), 2.0))
        self.projection = zero_init(nn.Linear(value_dim, value_dim, bias=False))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        shape = (self.head_count, -1)
        query = rms_norm(self.query(rms_norm(queries, -1)).unflatten(-1, shape), -1)
        key = rms_norm(self.key(rms_norm(keys, -1)).unflatten(-1, shape), -1)
        return self.projection(
            compute_attention(query * self.query_scale.to(query.dtype), key, values.unflatten(-1, shape))
        )


class FrequencyModulation(nn.Module):
    """Frequency-adaptive modulation (Qi et al. 2026): reweights the spectrum, then gates it against the input."""

    def __init__(self, width: int, spectral_width: int = 64) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(width, spectral_width, 1, bias=False)
        self.spectrum_mask = nn.Sequential(
            nn.Conv2d(spectral_width, spectral_width, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(spectral_width, spectral_width, 3, padding=1),
            nn.Sigmoid(),
        )
        self.gate = nn.Linear(spectral_width, spectral_width)
        self.expand = zero_init(nn.Conv2d(spectral_width, width, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        spatial = self.reduce(rms_norm(x, 1)).float().contiguous()
        spectrum = torch.view_as_real(torch.fft.rfft2(spatial, norm="ortho"))
        log_power = spectrum.square().sum(-1).log1p()
        spectrum = spectrum * (4 * self.spectrum_mask(log_power).float()[..., None])
        filtered = torch.fft.irfft2(torch.view_as_complex(spectrum.contiguous()), spatial.shape[2:], norm="ortho")
        gate = self.gate(log_power.mean((2, 3))).sigmoid().float()[:, :, None, None]
        return x + self.expand(to_channels_last(torch.lerp(filtered, spatial, gate)))


class Downsample(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, factor: int = 2) -> None:
        super().__init__()
        self.factor = factor
        self.projection = nn.Conv2d(in_channels * factor**2, out_channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.projection(space_to_depth(x, self.factor))


class Upsample(nn.Module):
    """A transposed convolution with stride 2, added to the skip connection."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(in_channels, 4 * out_channels, 1, bias=False)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return skip + depth_to_space(self.projection(x), 2)


class Refinement(nn.Module):
    """Three 3x3 convolutions with a residual connection, at full resolution."""

    def __init__(self, in_channels: int, input_channels: int, width: int = 16) -> None:
        super().__init__()
        self.projection = nn.Conv2d(in_channels, 4 * width, 1)
        self.conv1 = nn.Conv2d(width + input_channels, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.conv3 = zero_init(nn.Conv2d(width, 3, 3, padding=1, bias=False))

    def forward(self, x: Tensor, inputs: Tensor) -> Tensor:
        x = depth_to_space(self.projection(x), 2)
        hidden = self.conv1(to_channels_last(torch.cat([x, inputs.to(x.dtype)], 1)))
        return self.conv3(x + self.conv2(F.silu(hidden)))
