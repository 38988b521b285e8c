"""Operations on NCHW tensors. Images are in [-1, 1], and a mask is 1 on the pixels to fill."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from diffusers.utils.torch_utils import randn_tensor
from numpy.typing import NDArray
from torch import Tensor


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def crop_tensor(self, tensor: Tensor) -> Tensor:
        return tensor[..., self.top : self.bottom, self.left : self.right]

    def scale_bounds(self, factor: float) -> "Box":
        return Box(*(round(edge * factor) for edge in self))

    def shift_bounds(self, dy: int, dx: int) -> "Box":
        return Box(self.top + dy, self.left + dx, self.bottom + dy, self.right + dx)

    def expand_bounds(self, margin: int, max_size: Sequence[int], multiple: int = 1) -> "Box":
        """Add `margin` on each side, round outwards to `multiple`, and clip to an image of `max_size`."""
        top, left = (max(0, (edge - margin) // multiple * multiple) for edge in self[:2])
        bottom, right = (round_up(edge + margin, multiple) for edge in self[2:])
        return Box(top, left, min(bottom, max_size[0]), min(right, max_size[1]))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def find_mask_box(mask: NDArray[np.bool_]) -> Box:
    """Return the bounding box of the true values, which is empty if there are none."""
    if not len(rows := np.flatnonzero(mask.any(1))):
        return Box(0, 0, 0, 0)
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(0))
    return Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)


def compute_bounding_box(mask: Tensor) -> Box:
    """Return the smallest box around the nonzero pixels of a single mask."""
    return find_mask_box(mask.reshape(mask.shape[-2:]).bool().cpu().numpy())


def resize_image(image: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(size) == image.shape[2:]:
        return image
    return F.interpolate(image, tuple(size), mode="bicubic", antialias=True)


def upsample_crop(image: Tensor, factor: int, box: Box) -> Tensor:
    """Return `box` of the image upsampled by `factor`, without upsampling the rest."""
    source = Box(*(edge // factor for edge in box)).expand_bounds(2, image.shape[2:])
    upsampled = F.interpolate(source.crop_tensor(image).float(), scale_factor=factor, mode="bilinear")
    return box.shift_bounds(-factor * source.top, -factor * source.left).crop_tensor(upsampled)


def apply_low_pass(image: Tensor, factor: float) -> Tensor:
    """Downsample by `factor`, and upsample again."""
    size = image.shape[2:]
    return resize_image(resize_image(image, [max(1, round(length / factor)) for length in size]), size)


def compute_box_mean(image: Tensor, kernel_size: int) -> Tensor:
    """Apply a separable box filter without padding."""
    for dim in (2, 3):
        length = image.shape[dim] - kernel_size + 1
        total = image.narrow(dim, 0, length).clone()
        for start in range(1, kernel_size):
            total += image.narrow(dim, start, length)
        image = total
    return image / kernel_size**2


def blur_image(image: Tensor, radius: int) -> Tensor:
    """Apply a triangle filter whose support extends 2 * `radius` pixels."""
    padded = F.pad(image, (2 * radius,) * 4, mode="replicate")
    return compute_box_mean(compute_box_mean(padded, 2 * radius + 1), 2 * radius + 1)


def apply_median_filter(image: Tensor, dilation: int) -> Tensor:
    """Apply a separable three-tap median filter."""
    image = F.pad(image, (dilation,) * 4, mode="replicate")
    for dim in (2, 3):
        first, middle, last = (image.narrow(dim, tap * dilation, image.shape[dim] - 2 * dilation) for tap in range(3))
        image = middle.clamp(torch.minimum(first, last), torch.maximum(first, last))
    return image


def dilate_mask(mask: Tensor, radius: int) -> Tensor:
    return (compute_box_mean(F.pad(mask, (radius,) * 4), 2 * radius + 1) > 0).to(mask.dtype)


def to_opponent_colors(image: Tensor) -> Tensor:
    """Return luminance and two chroma channels, which have about equal variance in paintings."""
    red, green, blue = image.split(1, 1)
    return torch.cat([(red + green + blue) / 3, red - blue, red + blue - 2 * green], 1)


def to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def compute_structure_tensor(image: Tensor) -> Tensor:
    """Return the unsmoothed structure tensor as three channels: dy^2 + dx^2, dy^2 - dx^2 and 2 dy dx."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    terms = (dy.square() + dx.square(), dy.square() - dx.square(), 2 * dy * dx)
    return torch.cat([term.mean(1, keepdim=True) for term in terms], 1)


def compute_edge_energy(structure_tensor: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Return the total gradient energy, and its anisotropic part."""
    energy, axial, diagonal = blur_image(structure_tensor, radius).split(1, 1)
    return energy, torch.hypot(axial, diagonal)


def compute_weighted_moments(features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's weighted spatial mean and standard deviation, in float32."""
    features, weight = features.float(), weight.float()
    weight = weight / (weight.sum((2, 3), keepdim=True) + 1e-3)
    mean = (features * weight).sum((2, 3), keepdim=True)
    variance = ((features - mean).square() * weight).sum((2, 3), keepdim=True)
    return mean, (variance + 1e-4).sqrt()


def pad_to_size(image: Tensor, size: Sequence[int], mode: str = "replicate") -> Tensor:
    """Pad the bottom and right edges."""
    padding = (0, size[1] - image.shape[3], 0, size[0] - image.shape[2])
    return F.pad(image, padding, mode=mode) if any(padding) else image


def call_padded(network: Callable[..., Tensor], inputs: Sequence[Tensor], multiple: int) -> Tensor:
    """Call a network whose height and width must be a `multiple` on inputs of any size."""
    height, width = inputs[0].shape[2:]
    size = [round_up(length, multiple) for length in (height, width)]
    return network(*(pad_to_size(tensor, size) for tensor in inputs))[..., :height, :width]


def interpolate_masked(image: Tensor, mask: Tensor, confidence: Callable[[Tensor], Tensor] = torch.sqrt) -> Tensor:
    """Fill the masked pixels by push-pull interpolation.

    `confidence` maps a pyramid cell's unmasked fraction to its weight against the next coarser level.
    """
    weight = 1 - mask
    pyramid = [(image * weight, weight)]
    while max(weight.shape[2:]) > 1:
        color, weight = (F.avg_pool2d(part, 2, ceil_mode=True) for part in pyramid[-1])
        pyramid.append((color, weight))
    color, weight = pyramid.pop()
    filled = color / weight.clamp(min=1e-12)
    for color, weight in reversed(pyramid):
        filled = F.interpolate(filled, weight.shape[2:], mode="bilinear")
        filled = torch.lerp(filled, color / weight.clamp(min=1e-12), confidence(weight))
    return torch.lerp(image, filled, mask)


def sample_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    noise: Tensor = randn_tensor(like.shape, generator, generator.device)
    return noise.to(like.device)


def sample_integers(high: int, shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return torch.randint(high, tuple(shape), generator=generator, device=generator.device).cpu()
