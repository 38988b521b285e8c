"""An image with the color space, bands and metadata of its file."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyvips
import torch
from numpy.typing import NDArray
from PIL import Image

from ..pipelines.engine.image_buffer import BinaryMask, ImageBuffer, quantize_pixels, to_tensor
from ..pipelines.errors import IntonacoError
from ..pipelines.image_ops import Box
from .color import get_color_transform
from .metadata import ASSOCIATED_ALPHA, UNASSOCIATED_ALPHA, UNSPECIFIED, Metadata, TiffLayout


@dataclass
class Raster:
    """What a format's reader returns: HWC samples of any type, as they are stored."""

    pixels: NDArray[Any]
    metadata: Metadata = field(default_factory=Metadata)
    color_count: int | None = None  # By default 1 or 3, from the number of bands.
    palette: NDArray[Any] | None = None  # If set, `pixels` holds indices into it.
    nodata_mask: BinaryMask | None = None


class Layer(NamedTuple):
    name: str
    top: int
    left: int
    pixels: NDArray[Any]  # With all the bands of the image.
    mask: BinaryMask | None = None
    is_visible: bool = True


class ColorManagedImage(ImageBuffer):
    """A file's pixels, with its orientation applied, in its own depth and color space. Windows are read as sRGB."""

    def __init__(self, pixels: NDArray[Any], metadata: Metadata | None = None, color_count: int | None = None) -> None:
        super().__init__(np.atleast_3d(pixels))
        self.metadata = metadata or Metadata()
        self.color_count = color_count or self.color_count
        self.transform = get_color_transform(self.metadata.effective_profile, self.color_count)
        self.nodata = self.metadata.nodata
        self.nodata_mask: BinaryMask | None = None  # GDAL's mask band, inverted.
        self.layers: list[Layer] = []  # For a layered output, from the bottom. Their composite is `pixels`.

    @property
    def extra_samples(self) -> tuple[int, ...]:
        count, kinds = self.pixels.shape[2] - self.color_count, self.metadata.extra_samples
        return (*((UNASSOCIATED_ALPHA,) if kinds is None else kinds), *[UNSPECIFIED] * count)[:count]

    @property
    def alpha_index(self) -> int | None:
        indices = (index for index, kind in enumerate(self.extra_samples, self.color_count) if kind != UNSPECIFIED)
        return next(indices, None)

    @property
    def alpha(self) -> NDArray[Any] | None:
        return None if self.alpha_index is None else self.pixels[..., self.alpha_index]

    @property
    def is_premultiplied(self) -> bool:
        return (
            self.alpha_index is not None and self.extra_samples[self.alpha_index - self.color_count] == ASSOCIATED_ALPHA
        )

    @property
    def max_alpha(self) -> int:
        return 2 ** (self.metadata.bit_depth or 8 * self.pixels.itemsize) - 1

    @property
    def transparent_mask(self) -> BinaryMask | None:
        """The pixels that have an alpha of 0 or no data."""
        mask = self.nodata_mask
        if self.alpha is not None:
            mask = self.alpha == 0 if mask is None else mask | (self.alpha == 0)
        if self.nodata is not None and 0 <= self.nodata <= self.max_alpha:
            is_nodata = self.pixels[..., 0] == int(self.nodata)
            for band in range(1, self.color_count):
                is_nodata &= self.pixels[..., band] == int(self.nodata)
            mask = is_nodata if mask is None else mask | is_nodata
        return mask

    def measure_max_value(self) -> float:
        return self.max_alpha if self.metadata.bit_depth else super().measure_max_value()

    def make_erased_region_opaque(self, mask: BinaryMask) -> None:
        """If the masked damage was erased to transparency or to no data, its fill must be visible."""
        if self.alpha is not None and (self.alpha[mask] == 0).mean() > 0.9:
            self.alpha[mask] = self.max_alpha
        if self.nodata_mask is not None:
            self.nodata_mask = self.nodata_mask & ~mask

    def unpremultiply_alpha(self) -> None:
        """Divide the colors by their associated alpha, as libvips does when it loads a TIFF."""
        premultiplied = to_vips(self.pixels)
        self.pixels = premultiplied.unpremultiply(max_alpha=self.max_alpha).cast(premultiplied.format).numpy()
        self.metadata.extra_samples = None

    def with_pixels(self, pixels: NDArray[Any]) -> "ColorManagedImage":
        """Return an image of other `pixels` in the same color space and range."""
        image = ColorManagedImage(pixels, self.metadata.copy(), self.color_count)
        image.max_value = self.max_value
        image.nodata_mask = self.nodata_mask if image.size == self.size else None
        return image

    def create_map(self, pixels: NDArray[Any]) -> "ColorManagedImage":
        """Return a mask or another map of this image, with its georeferencing and resolution."""
        source = self.metadata
        nodata = 0 if source.nodata == 0 else None  # Another value would hide valid pixels of the map.
        resolution = source.convert_to_format("png").resolution
        return ColorManagedImage(
            pixels, Metadata(resolution=resolution, georeference=source.georeference, nodata=nodata)
        )

    def create_layer(self, mask: BinaryMask) -> "ColorManagedImage":
        """Return the colors under `mask`, on transparency."""
        pixels = np.zeros((*self.size, self.color_count + 1), self.pixels.dtype)
        if self.nodata is not None and 0 < self.nodata <= self.max_alpha:
            pixels[..., :-1] = self.nodata
        pixels[mask, :-1], pixels[mask, -1] = self.get_colors(self.pixels[mask]), np.iinfo(pixels.dtype).max
        metadata = self.metadata.copy()
        metadata.extra_samples = metadata.bit_depth = metadata.gdal_metadata = None
        metadata.tiff_layout = TiffLayout()
        return ColorManagedImage(pixels, metadata, self.color_count)

    def get_colors(self, pixels: NDArray[Any]) -> NDArray[Any]:
        colors = super().get_colors(pixels)
        if not self.is_premultiplied:
            return colors
        alpha = np.maximum(pixels[..., self.alpha_index, None], 1).astype(np.float32)
        return quantize_pixels(colors / alpha, colors.dtype, self.max_alpha)

    def encode_colors(self, normalized: NDArray[np.float32], pixels: NDArray[Any]) -> NDArray[Any]:
        if self.is_premultiplied:
            normalized = normalized.clip(0, 1) * (pixels[..., self.alpha_index, None] / np.float32(self.max_alpha))
        values = super().encode_colors(normalized, pixels)
        if self.nodata is not None and 0 <= self.nodata <= self.max_value:  # A new value must not read as no data.
            is_all_nodata = (values == self.nodata).all(-1, keepdims=True)
            is_changed = (values != pixels[..., : self.color_count]) | is_all_nodata
            values[(values == self.nodata) & is_changed] = self.nodata - 1 if self.nodata else 1
        return values

    def get_straight_pixels(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Return the colors of `pixels` and any unassociated alpha, without other bands."""
        if self.extra_samples in ((), (UNASSOCIATED_ALPHA,)):
            return pixels
        alpha = [] if self.alpha_index is None else [pixels[..., self.alpha_index]]
        return np.dstack([self.get_colors(pixels), *alpha])

    def create_preview(self, max_size: int | None = None, box: Box | None = None) -> Image.Image:
        """Return an 8-bit sRGB image, with transparency composited over gray."""
        pixels = self.pixels[box.slices] if box else self.pixels
        if max_size and max(pixels.shape[:2]) > max_size:
            scale = max_size / max(pixels.shape[:2])
            pixels = resize_pixels(pixels, tuple(max(1, round(length * scale)) for length in pixels.shape[:2]))
        if pixels.dtype == np.uint8 and pixels.shape[2] == self.color_count == 3 and self.transform is None:
            return Image.fromarray(pixels)
        normalized = self.to_srgb(self.get_colors(pixels))
        if self.alpha_index is not None:
            normalized = torch.lerp(
                torch.tensor(0.5), normalized, to_tensor(pixels[..., self.alpha_index]) / self.max_alpha
            )
        return Image.fromarray(quantize_pixels(normalized[0].permute(1, 2, 0).numpy(), np.dtype(np.uint8)))

    def extract_layer(self, name: str, mask: BinaryMask | None = None, is_visible: bool = True) -> Layer:
        """Copy the bounding box of `mask`, or the whole image."""
        if mask is None:
            return Layer(name, 0, 0, self.pixels.copy())
        rows, columns = (np.flatnonzero(mask.any(axis)).tolist() or [0] for axis in (1, 0))
        slices = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Layer(name, rows[0], columns[0], self.pixels[slices].copy(), mask[slices].copy(), is_visible)


def to_vips(pixels: NDArray[Any]) -> pyvips.Image:
    """Return a view of the array's memory."""
    height, width, bands = pixels.shape
    depth = "uchar" if pixels.dtype == np.uint8 else "ushort"
    return pyvips.Image.new_from_memory(
        np.ascontiguousarray(pixels).reshape(-1).view(np.uint8).data, width, height, bands, depth
    )


def resize_pixels(pixels: NDArray[Any], size: tuple[int, ...], kernel: str = "lanczos3") -> NDArray[Any]:
    resized = to_vips(pixels).resize(size[1] / pixels.shape[1], vscale=size[0] / pixels.shape[0], kernel=kernel)
    array: NDArray[Any] = resized.numpy().reshape(*size, -1)
    return array


def check_pixel_count(name: str, width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise IntonacoError(f"{name} is {width} x {height} px, past the limit of {max_pixels / 1e6:,.0f} megapixels.")


def create_stack_error(name: str, count: int, noun: str) -> IntonacoError:
    return IntonacoError(f"{name} has {count} {noun}; save the one to restore by itself.")
