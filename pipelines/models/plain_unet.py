"""A small U-Net without normalization that works at half resolution."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..image_ops import to_channels_last


class PlainBlock(nn.Module):
    """A residual block. Normalization would discard the amplitude of a defect, which the network must estimate."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.output = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.output(self.hidden(features).relu_())


class PlainUNet(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int], upscale_factor: int = 2) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor
        self.conv_in = nn.Conv2d(in_channels, widths[0], 3, padding=1)
        self.encoder, self.decoder = (nn.ModuleList(map(PlainBlock, widths[:-1])) for _ in range(2))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.middle = nn.Sequential(PlainBlock(widths[-1]), PlainBlock(widths[-1], 2))
        self.conv_out = nn.Conv2d(widths[0], upscale_factor**2 * out_channels, 1)

    def forward(self, inputs: Sequence[Tensor], half_size_inputs: Sequence[Tensor] = ()) -> Tensor:
        features = torch.cat([F.pixel_unshuffle(torch.cat(list(inputs), 1), 2), *half_size_inputs], 1)
        features = self.conv_in(to_channels_last(features).to(self.conv_in.weight.dtype))
        skips = []
        for block, down in zip(self.encoder, self.down, strict=True):
            skips.append(block(features))
            features = down(skips[-1].relu())
        features = self.middle(features)
        for block, up in zip(self.decoder[::-1], self.up[::-1], strict=True):
            features = block(skips.pop() + F.interpolate(up(features), scale_factor=2, mode="bilinear"))
        return F.pixel_shuffle(self.conv_out(features).float().contiguous(), self.upscale_factor)
