"""The trident discriminator: local texture on pixels, style on VGG features, and global shape on DINOv2 features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEAD_WEIGHTS = {"trident": (0.4, 0.225, 0.225, 0.15), "single": (0, 0, 0, 1)}  # Pixels, relu3_3, relu4_3, DINOv2.


class EqualizedConv(nn.Module):
    """A convolution with unit-norm filters, which bounds its gain as spectral normalization does."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.stride, self.padding = stride, (kernel_size - 1) // 2

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight * (1.4 * torch.rsqrt(self.weight.square().sum((1, 2, 3), keepdim=True)))
        return F.conv2d(x, weight, self.bias, self.stride, self.padding)


def create_head(*layers: tuple[int, int, int, int]) -> nn.Sequential:
    modules = [module for layer in layers for module in (EqualizedConv(*layer), nn.LeakyReLU(0.2))]
    return nn.Sequential(*modules, EqualizedConv(layers[-1][1], 8, 1))


class Discriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            [
                create_head((16, 64, 3, 1), (64, 128, 4, 2), (128, 192, 4, 2), (192, 192, 3, 1)),
                create_head((256, 128, 1, 1), (128, 192, 4, 2), (192, 192, 3, 1)),
                create_head((512, 256, 1, 1), (256, 256, 3, 1), (256, 256, 4, 2)),
                create_head((3 * 384, 384, 1, 1), (384, 256, 3, 1), (256, 256, 3, 1)),
            ]
        )

    def forward(self, inputs: Sequence[Tensor], mask: Tensor, head_weights: Sequence[float], label: int) -> Tensor:
        """Return the logistic loss over the masked patches, for `label` 1 (real) or -1 (generated)."""
        losses = []
        for head, x, head_weight in zip(self.heads, inputs, head_weights, strict=True):
            if head_weight:
                logits = 2 * head(x).float().mean(1, keepdim=True)
                weight = F.adaptive_avg_pool2d(mask, logits.shape[2:]).sqrt()
                losses.append(head_weight * (F.softplus(-label * logits) * weight).sum() / (weight.sum() + 1e-6))
        return torch.stack(losses).sum()
