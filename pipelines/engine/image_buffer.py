"""Images in their original bit depth and channels, read and written one window at a time."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from ..errors import IntonacoError
from ..image_ops import Box, interpolate_masked
from .pil_color import convert_cmyk_to_srgb, get_pil_transform

ImageInput = Any  # A PIL image, an HWC or NHWC array, a CHW or NCHW tensor, an ImageBuffer, or a list of these.
BinaryMask = NDArray[np.bool_]
OUTPUT_TYPES = ("pil", "np", "pt", "buffer")
MIN_BIT_DEPTH, MAX_BIT_DEPTH = 10, 14  # Of sensor values that are stored unscaled in 16 bits.


class SrgbTransform(Protocol):
    def to_srgb(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]: ...

    def from_srgb(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]: ...


def get_max_value(pixels: NDArray[Any]) -> float:
    return float(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else 1.0


def quantize_pixels(normalized: NDArray[Any], dtype: np.dtype[Any], max_value: float | None = None) -> NDArray[Any]:
    normalized = normalized.clip(0, 1)
    return (np.rint(normalized * (max_value or np.iinfo(dtype).max)) if dtype.kind == "u" else normalized).astype(dtype)


def to_tensor(pixels: NDArray[Any]) -> Tensor:
    """Convert an HWC or HW array to a float32 tensor of shape (1, C, H, W), without rescaling."""
    return torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1).astype(np.float32, order="C"))[None]


def to_binary_mask(mask: Tensor) -> BinaryMask:
    return mask[0, 0].bool().cpu().numpy()


class ImageBuffer:
    """An HWC array of gray or RGB pixels, with or without alpha. Only `write_window` modifies it."""

    def __init__(self, pixels: NDArray[Any], info: dict[Any, Any] | None = None) -> None:
        self.pixels, self.info = pixels, info or {}
        self.color_count = 3 if pixels.shape[2] >= 3 else 1
        self.transform: SrgbTransform | None = None
        self.nodata: float | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @cached_property
    def max_value(self) -> float:
        """The value of white."""
        return self.measure_max_value()

    def measure_max_value(self) -> float:
        """Recognize 10 to 14 bits in a 16-bit array. No-data values and damage that is painted 65535 do not count."""
        if self.pixels.dtype != np.uint16:
            return get_max_value(self.pixels)
        peak = 0
        for row in self.pixels[..., : self.color_count]:
            if (row_peak := int(row.max())) in (65535, self.nodata):
                row_peak = int(row.max(initial=0, where=(row != 65535) & (row != (self.nodata or 0))))
            if (peak := max(peak, row_peak)).bit_length() > MAX_BIT_DEPTH:
                break
        return 2 ** max(MIN_BIT_DEPTH, peak.bit_length()) - 1 if 0 < peak.bit_length() <= MAX_BIT_DEPTH else 65535

    def get_colors(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Return the color channels of a part of `self.pixels`."""
        return pixels[..., : self.color_count]

    def encode_colors(self, normalized: NDArray[np.float32], pixels: NDArray[Any]) -> NDArray[Any]:
        """Return the values that store the colors `normalized` in `pixels`, a part of `self.pixels`."""
        return quantize_pixels(normalized, pixels.dtype, self.max_value)

    def read_window(self, box: Box) -> Tensor:
        """Return sRGB in [-1, 1], shape (1, 3, H, W)."""
        return self.to_srgb(self.get_colors(self.pixels[box.slices])).mul_(2).sub_(1)

    def write_window(self, box: Box, image: Tensor, write_mask: Tensor, invalid_mask: Tensor) -> None:
        """Write `image` where `write_mask` is 1. Pixels in `invalid_mask` are excluded from color correction."""
        window, is_written = self.pixels[box.slices], to_binary_mask(write_mask)[..., None]
        stored = self.get_colors(window)
        normalized = self.from_srgb(image.cpu() / 2 + 0.5, stored, invalid_mask.cpu())
        if self.max_value < get_max_value(stored):  # Cleaning keeps a saturated value.
            is_written = is_written & ((stored <= self.max_value) | to_binary_mask(invalid_mask)[..., None])
        values = self.encode_colors(normalized[0].permute(1, 2, 0).numpy(), window)
        np.copyto(window[..., : self.color_count], values, where=is_written)

    def to_uint16(self, stored: NDArray[Any]) -> NDArray[np.uint16]:
        if self.max_value in (255, 65535):
            return stored if self.max_value == 65535 else stored.astype(np.uint16) * np.uint16(257)
        return quantize_pixels(stored / np.float32(self.max_value), np.dtype(np.uint16))

    def to_srgb(self, stored: NDArray[Any]) -> Tensor:
        if self.transform:
            return to_tensor(self.transform.to_srgb(self.to_uint16(stored))).div_(65535)
        normalized = to_tensor(stored).div_(self.max_value)
        if self.max_value < get_max_value(stored):
            normalized.clamp_(max=1)
        return normalized.expand(-1, 3, -1, -1).contiguous()

    def from_srgb(self, srgb: Tensor, stored: NDArray[Any], invalid_mask: Tensor) -> Tensor:
        if self.transform is None:
            return srgb if self.color_count == 3 else srgb.mean(1, keepdim=True)
        fill = self.transform.from_srgb(quantize_pixels(srgb[0].permute(1, 2, 0).numpy(), np.dtype(np.uint16)))
        # sRGB cannot represent wide-gamut colors or a CMYK black channel. The round-trip error of the visible
        # pixels is interpolated into the mask and added back, so that the fill has no tint.
        stored = self.to_uint16(stored)
        round_trip = self.transform.from_srgb(self.transform.to_srgb(stored))
        round_trip_error = (to_tensor(stored) - to_tensor(round_trip)).masked_fill_(invalid_mask.bool(), 0)
        if invalid_mask.any():
            round_trip_error = interpolate_masked(round_trip_error, invalid_mask)
        return (to_tensor(fill) + round_trip_error) / 65535

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate.pixels, duplicate.max_value = self.pixels.copy(), self.max_value
        return duplicate

    def to_pil(self) -> Image.Image:
        pixels = self.pixels
        if pixels.dtype != np.uint8 and (pixels.dtype != np.uint16 or pixels.shape[2] > 1):
            pixels = quantize_pixels(pixels.astype(np.float32) / get_max_value(pixels), np.dtype(np.uint8))
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.info.update(self.info)
        return image


def make_upright(image: Image.Image) -> Image.Image:
    image.load()  # Loading applies a TIFF's orientation.
    return ImageOps.exif_transpose(image) if image.getexif().get(ExifTags.Base.Orientation, 1) != 1 else image


def convert_pil_image(image: Image.Image) -> NDArray[Any]:
    image = make_upright(image)
    if image.mode == "CMYK":
        image = convert_cmyk_to_srgb(image)
    if image.mode == "I" and image.getextrema()[1] > 65535:  # type: ignore[operator]
        return np.asarray(image)
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "L" if image.mode == "1" else "RGB")
    return np.asarray(image)


def to_pixel_arrays(images: ImageInput, name: str) -> list[NDArray[Any]]:
    """Return each image as an HWC array, sharing memory where possible. `name` is the argument's, for errors."""
    if isinstance(images, list | tuple):
        return [array for image in images for array in to_pixel_arrays(image, name)]
    if isinstance(images, Image.Image):
        images = convert_pil_image(images)
    elif isinstance(images, Tensor):
        tensor = images.detach().cpu()
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        images = (tensor.movedim(-3, -1) if tensor.ndim > 2 else tensor).numpy()
    if not isinstance(images, np.ndarray):
        raise IntonacoError(f"`{name}` must be a PIL image, an array or a tensor, not {type(images).__name__}.")
    arrays = list(images) if images.ndim == 4 else [np.atleast_3d(images)]
    if not arrays or any(array.ndim != 3 or array.shape[2] > 4 or not array.size for array in arrays):
        raise IntonacoError(f"`{name}` must be an image with 1 to 4 channels, got shape {images.shape}.")
    return arrays


def to_image_buffers(images: ImageInput, name: str = "image") -> list[ImageBuffer]:
    """Return buffers that share their pixels with `images`."""
    if isinstance(images, list | tuple):
        return [buffer for image in images for buffer in to_image_buffers(image, name)]
    if isinstance(images, ImageBuffer):
        return [images]
    images = make_upright(images) if isinstance(images, Image.Image) else images
    arrays = to_pixel_arrays(images, name)
    for array in arrays:
        if array.dtype.kind == "f":
            is_valid = not ((array < -1e-3) | (array > 1.001)).any()
        else:
            is_valid = array.dtype in (np.uint8, np.uint16)
        if not is_valid:
            raise IntonacoError(f"`{name}` must hold uint8, uint16, or floats from 0 to 1.")
    keeps_profile = isinstance(images, Image.Image) and images.mode not in ("CMYK", "LAB")
    info = {key: value for key, value in images.info.items() if key != "transparency"} if keeps_profile else None
    buffers = [ImageBuffer(array, info) for array in arrays]
    if info and info.get("icc_profile"):
        buffers[0].transform = get_pil_transform(info["icc_profile"], buffers[0].color_count)
    return buffers


def export_buffers(buffers: Sequence[ImageBuffer], output_type: str) -> Any:
    if output_type == "buffer":
        return list(buffers)
    if output_type == "pil":
        return [buffer.to_pil() for buffer in buffers]
    if len({buffer.pixels.shape for buffer in buffers}) > 1:
        raise IntonacoError("Images of different sizes need output_type='pil'.")
    batch = np.stack([buffer.pixels.astype(np.float32) / get_max_value(buffer.pixels) for buffer in buffers])
    return batch if output_type == "np" else torch.from_numpy(batch).permute(0, 3, 1, 2)
