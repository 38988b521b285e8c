"""The format-1 generator, after Qi, Kang and Shan (2026), and its edge detector."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from ..image_ops import compute_weighted_moments, to_channels_last
from ..models.vgg import VggFeatureExtractor
from .building_layers import (
    STYLE_CODE_WIDTH,
    BuildingFrequencyModulation,
    BuildingResidualBlock,
    DilatedBlock,
    MaskedAdaIN,
    RelativeTransformerBlock,
    compute_offset_index,
    create_conv,
    normalize_pixels,
)


class GeneratorOutput(NamedTuple):
    structure: Tensor
    final: Tensor


class SketchEncoder(nn.Module):
    """Six Transformer blocks turn sparse strokes into features at 1/2, 1/4 and 1/8 size."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        half, quarter, eighth = widths
        layers = ((4, half, 3, 1), (half, quarter, 3, 2), (quarter, eighth, 3, 2), (eighth, 2 * eighth, 3, 2))
        self.stem = nn.ModuleList(create_conv(*layer) for layer in layers)
        self.blocks = nn.ModuleList(RelativeTransformerBlock(2 * eighth) for _ in range(6))
        self.densify = nn.ConvTranspose2d(2 * eighth, eighth, 2, 2)

    def forward(self, sketch: Tensor) -> list[Tensor]:
        levels = [to_channels_last(F.pixel_unshuffle(4 * sketch, 2))]
        for layer in self.stem:
            levels.append(F.silu(layer(levels[-1])))
        _, half, quarter, eighth, grid = levels
        tokens = grid.flatten(2).mT
        offset_index = compute_offset_index(grid.shape[2], grid.shape[3], grid.device)
        for block in self.blocks:
            tokens = block(tokens, offset_index)
        return [half, quarter, eighth + self.densify(normalize_pixels(tokens.mT.reshape(grid.shape)))]


@cache
def load_shared_vgg(source: str, device: torch.device) -> VggFeatureExtractor:
    return VggFeatureExtractor(source, device)


class BuildingStyleEncoder(nn.Module):
    """A style is the mean and deviation of features: the encoder's own, or a VGG's as in the paper."""

    def __init__(self, vgg: str | None) -> None:
        super().__init__()
        self.vgg = vgg
        layers = () if vgg else ((12, 32, 3, 1), (32, 64, 3, 2), (64, 96, 3, 2))
        self.layers = nn.ModuleList(create_conv(*layer) for layer in layers)
        channels = 3 + (64 + 128 + 256 + 512 if vgg else 32 + 64 + 96)
        self.hidden = nn.Linear(2 * channels, 256)
        self.code = nn.Linear(256, STYLE_CODE_WIDTH)

    def forward(self, image: Tensor, weight: Tensor) -> Tensor:
        dtype = self.code.weight.dtype
        levels = [image]
        if self.vgg:
            stages = load_shared_vgg(self.vgg, image.device).iterate_stages(image * weight)
            levels += [layers[1] / 8 for layers in islice(stages, 4)]
        features = F.pixel_unshuffle(image * weight, 2).to(dtype)
        for layer in self.layers:
            features = F.silu(layer(features))
            levels.append(features)
        statistics = [
            moment
            for level in levels
            for moment in compute_weighted_moments(level, F.avg_pool2d(weight, weight.shape[3] // level.shape[3]))
        ]
        return self.code(F.silu(self.hidden(2 * torch.cat(statistics, 1).flatten(1).to(dtype))))


class BuildingGenerator(ModelMixin, ConfigMixin):
    """Corrects an initial estimate in two stages: structure from the sketch, then texture from the style."""

    config: Any
    size_multiple = 16

    @register_to_config
    def __init__(
        self,
        width: int = 8,
        sample_size: int = 256,
        style_vgg: str | None = None,
        thresholded_style_mask: bool = False,
        frequency_modulation: bool = True,
        follows_sketch: bool = True,
        decoupled: bool = True,
    ) -> None:
        super().__init__()
        half, quarter, eighth = 3 * width, 6 * width, 12 * width
        sketch_widths = (16, 2 * width, 4 * width)

        def create_modulation(channels: int, for_texture: bool) -> nn.Module:
            return BuildingFrequencyModulation(channels, for_texture) if frequency_modulation else nn.Identity()

        self.sketch_encoder = SketchEncoder(sketch_widths)
        self.style_encoder = BuildingStyleEncoder(style_vgg)
        self.content_encoder = nn.ModuleList(
            [
                nn.Sequential(create_conv(8 * 4, half), nn.SiLU(), create_conv(half, half)),
                nn.Sequential(create_conv(half, quarter, stride=2), BuildingResidualBlock(quarter)),
                nn.Sequential(create_conv(quarter, eighth, stride=2), DilatedBlock(eighth), DilatedBlock(eighth)),
            ]
        )
        self.join = create_conv(eighth + sketch_widths[2], eighth, 1)
        self.bottleneck = nn.ModuleList(
            nn.Sequential(create_modulation(eighth, False), block(eighth))
            for block in (DilatedBlock, DilatedBlock, DilatedBlock, BuildingResidualBlock, BuildingResidualBlock)
        )
        self.stylise = nn.ModuleList(
            MaskedAdaIN(*widths, thresholded_style_mask)
            for widths in zip((eighth, quarter, half), sketch_widths[::-1], strict=True)
        )
        self.upsample = nn.ModuleList(
            nn.ConvTranspose2d(*widths, 4, 2, 1) for widths in ((eighth, quarter), (quarter, half), (half, width))
        )
        self.skip = nn.ModuleList(
            [create_conv(quarter + sketch_widths[1], quarter, 1), create_conv(half + sketch_widths[0], half, 1)]
        )
        self.structure_block = BuildingResidualBlock(quarter)
        self.structure_output = create_conv(quarter, 3 * 4**2)
        self.texture_blocks = nn.ModuleList(
            [
                nn.Sequential(
                    create_modulation(quarter, True), BuildingResidualBlock(quarter), BuildingResidualBlock(quarter)
                ),
                BuildingResidualBlock(half),
            ]
        )
        self.refine_input = create_conv(11, width)
        self.refine_hidden = create_conv(width, width)
        self.refine_output = create_conv(width, 4)  # Correction, and a gate on the patch detail.

    def forward(
        self,
        estimate: Tensor,
        mask: Tensor,
        sketch: Tensor,
        style: Tensor | None = None,
        style_region: Tensor | None = None,
        textured: Tensor | None = None,
    ) -> GeneratorOutput:
        """Without a `style` code, or with a zero one, the fill matches its surroundings."""
        dtype = self.join.weight.dtype
        sketch = sketch * mask * self.config.follows_sketch
        detail = torch.zeros_like(estimate) if textured is None else textured - estimate
        style = (mask.new_zeros(1, STYLE_CODE_WIDTH) if style is None else style).to(dtype)
        region = mask if style_region is None else style_region
        conditioning = torch.cat([2 * estimate, mask - 0.5, 2 * sketch, 4 * detail], 1).to(dtype)

        features, skips = to_channels_last(F.pixel_unshuffle(conditioning, 2)), []
        for level in self.content_encoder:
            features = level(features)
            skips.append(features)
        sketch_features = self.sketch_encoder(sketch.to(dtype))
        features = self.join(torch.cat([features, sketch_features[2]], 1))
        for index, block in enumerate(self.bottleneck):
            if index == 3:
                features = self.stylise[0](features, style, region, sketch_features[2])
            features = block(features)

        features = self.upsample[0](normalize_pixels(features)) + self.skip[0](
            torch.cat([skips[1], sketch_features[1]], 1)
        )
        features = self.structure_block(features)
        structure = estimate
        if self.config.decoupled:
            structure = estimate + F.pixel_shuffle(self.structure_output(normalize_pixels(features)), 4).float() / 2

        features = self.texture_blocks[0](self.stylise[1](features, style, region, sketch_features[1]))
        features = self.upsample[1](normalize_pixels(features)) + self.skip[1](
            torch.cat([skips[0], sketch_features[0]], 1)
        )
        features = self.texture_blocks[1](self.stylise[2](features, style, region, sketch_features[0]))

        images = to_channels_last(torch.cat([conditioning, 2 * structure.to(dtype)], 1))
        features = self.upsample[2](normalize_pixels(features)) + self.refine_input(images)
        features = features + self.refine_hidden(F.silu(features))
        correction, gate = self.refine_output(F.silu(features)).float().split([3, 1], 1)
        return GeneratorOutput(structure, structure + correction / 2 + (1 + gate) * detail)

    def correct_estimate(self, estimate: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
        return self.forward(estimate, mask, sketch).final

    def refine_texture(self, image: Tensor, textured: Tensor, mask: Tensor, sketch: Tensor) -> Tensor:
        return self.forward(image, mask, sketch, textured=textured).final


class EdgeDetector(ModelMixin, ConfigMixin):
    """A small holistically-nested edge detector (HED), for the sketch loss of training."""

    config: Any

    @register_to_config
    def __init__(self, widths: Sequence[int] = (16, 32, 64)) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(
                create_conv(in_channels, out_channels, 5, 2),
                nn.SiLU(),
                create_conv(out_channels, out_channels),
                nn.SiLU(),
            )
            for in_channels, out_channels in zip([3, *widths], widths, strict=False)
        )
        self.sides = nn.ModuleList(create_conv(width, 4**depth, 1) for depth, width in enumerate(widths, 1))
        self.fusion = nn.Parameter(torch.full((len(widths), 1, 1), 0.4))

    def forward(self, image: Tensor) -> Tensor:
        """Return edge logits: one channel for each side output, then their fusion."""
        features, outputs = to_channels_last(image).to(self.fusion.dtype), []
        for depth, (stage, side) in enumerate(zip(self.stages, self.sides, strict=True), 1):
            features = stage(features)
            outputs.append(F.pixel_shuffle(side(features), 2**depth).float())
        logits = torch.cat(outputs, 1)
        return torch.cat([logits, (logits * self.fusion).sum(1, keepdim=True)], 1)
