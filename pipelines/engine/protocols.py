"""The interface between the engine and an inpainting method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..image_ops import Box
from ..progress import ProgressTracker


@dataclass(frozen=True)
class TensorBatch:
    """A dataclass whose tensor fields are NCHW and share N, H and W."""

    image: Tensor

    def get_tensors(self) -> dict[str, Tensor]:
        return {field.name: value for field in fields(self) if isinstance(value := getattr(self, field.name), Tensor)}

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: function(tensor) for name, tensor in self.get_tensors().items()})

    def crop_tensors(self, box: Box) -> Self:
        return self.map_tensors(box.crop_tensor)

    def to(self, device: torch.device) -> Self:
        return self.map_tensors(lambda tensor: tensor.to(device))

    def split_batch(self) -> list[Self]:
        tensors = self.get_tensors()
        return [
            replace(self, **{name: tensor[index : index + 1] for name, tensor in tensors.items()})
            for index in range(len(self.image))
        ]


def concatenate_batches[Batch: TensorBatch](batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    names = batches[0].get_tensors()
    tensors: dict[str, Any] = {name: torch.cat([getattr(batch, name) for batch in batches]) for name in names}
    return replace(batches[0], **tensors)


@dataclass(frozen=True)
class StyleReference:
    images: Sequence[Tensor]  # Each has shape (1, 3, H, W), at any size.
    strength: float
    scale: float  # Output pixels for each reference pixel.


@dataclass(frozen=True)
class Conditioning(TensorBatch):
    """A batch of windows at one scale. `image` is in [-1, 1], and is 0 wherever `mask` is 1."""

    mask: Tensor  # Hidden pixels: those not yet filled, protected ones, and the fills of earlier jobs.
    target_mask: Tensor  # The part of `mask` whose fill the engine keeps.
    source_mask: Tensor  # Original pixels: neither hidden, nor filled in this call, nor padding.
    sketch: Tensor  # 1 on strokes, which are at most 3 px wide.
    color_hints: Tensor | None = None  # RGB premultiplied by a binary fourth channel.
    style: StyleReference | None = None
    style_mask: Tensor | None = None  # Where `style` applies.
    coarse_image: Tensor | None = None  # The previous scale's result, upsampled by `coarse_factor`.
    coarse_factor: int = 1
    downscale_factor: int = 1  # Of these tensors, relative to the input image.

    def downsample_tensors(self) -> Self:
        """Halve the resolution. Hidden pixels do not contribute to visible ones."""
        coverage, target_mask = F.avg_pool2d(self.mask, 2), F.max_pool2d(self.target_mask, 2)
        mask = (((coverage > 0.25) | (target_mask > 0)) & (coverage > coverage.min())).float()
        hints = None if self.color_hints is None else F.avg_pool2d(self.color_hints, 2)
        return replace(
            self,
            image=F.avg_pool2d(self.image, 2) / (1 - coverage).clamp(min=0.25) * (1 - mask),
            mask=mask,
            target_mask=target_mask,
            source_mask=(F.avg_pool2d(self.source_mask, 2) > 0.7).float() * (1 - mask),
            sketch=F.max_pool2d(self.sketch, 2),
            color_hints=None if hints is None else hints / hints[:, 3:].clamp(min=0.25),
            style_mask=None if self.style_mask is None else F.avg_pool2d(self.style_mask, 2),
            downscale_factor=2 * self.downscale_factor,
        )


@dataclass(frozen=True)
class Fill(TensorBatch):
    """An inpainter's output. `image` covers the whole of each window."""

    structure: Tensor | None = None  # A first-stage result, without generated texture.
    uncertainty: Tensor | None = None  # Expected absolute error, in the units of `image`.


class Inpainter(Protocol):
    def inpaint_batch(self, conditioning: Conditioning, generator: torch.Generator, progress: ProgressTracker) -> Fill:
        """Fill at least `target_mask` of each window, without modifying `conditioning`."""


class RegionStage(Protocol):
    """Pre- and post-processing of one region's window, at full resolution."""

    def prepare_window(self, window: Conditioning) -> Conditioning:
        return window

    def finish_window(
        self, window: Conditioning, image: Tensor, downscale_factor: int, generator: torch.Generator
    ) -> Tensor:
        return image


@dataclass(frozen=True)
class InpaintMethod:
    """An inpainter, and how the engine must plan regions and scales for it."""

    inpainter: Inpainter
    tile_size: int  # The side of the crops on which the network was trained.
    device: torch.device
    stages: Sequence[RegionStage] = ()
    border_width: float = 0  # Pixels at the border of a wide region that are filled last, at full resolution.
    max_upscale_factor: int = 2  # Between consecutive scales; a power of two.
