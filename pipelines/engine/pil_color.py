"""Converts the 8-bit pixels of a PIL image between its ICC profile and sRGB."""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms


class PilColorTransform:
    def __init__(self, profile: bytes, mode: str) -> None:
        spaces = (ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB"))
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        self.forward = ImageCms.buildTransform(spaces[0], spaces[1], mode, "RGB", intent)
        self.inverse = ImageCms.buildTransform(spaces[1], spaces[0], "RGB", mode, intent)

    def to_srgb(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]:
        return self._convert(pixels, self.forward)

    def from_srgb(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]:
        return self._convert(pixels, self.inverse)

    @staticmethod
    def _convert(pixels: NDArray[np.uint16], transform: ImageCms.ImageCmsTransform) -> NDArray[np.uint16]:
        if transform.input_mode == "L":  # An interpolated table, which keeps 16-bit gray.
            levels = np.arange(256, dtype=np.uint8)[None]
            table = np.asarray(transform.apply(Image.fromarray(levels)))[0, :, 1]
            return np.interp(pixels, 257.0 * levels[0], 257.0 * table).round().astype(np.uint16).repeat(3, 2)
        if transform.output_mode == "L":
            levels = np.arange(256, dtype=np.uint8)[None]
            table = np.asarray(transform.apply(Image.fromarray(np.dstack([levels] * 3))))[0]
            return np.interp(pixels.mean(2, keepdims=True), 257.0 * levels[0], 257.0 * table).round().astype(np.uint16)
        image = Image.fromarray(np.rint(pixels / np.float32(257)).astype(np.uint8))
        return np.asarray(transform.apply(image)).astype(np.uint16) * np.uint16(257)


@lru_cache(maxsize=8)
def get_pil_transform(profile: bytes | None, color_count: int) -> PilColorTransform | None:
    """Return None if the values can be used as sRGB, or if `profile` is not valid for them."""
    try:
        transform = PilColorTransform(profile or b"", "RGB" if color_count == 3 else "L")
    except (OSError, ImageCms.PyCMSError):
        return None
    probe = np.random.default_rng(0).integers(8000, 60000, (8, 8, color_count), dtype=np.uint16)
    return None if np.abs(transform.to_srgb(probe).astype(int) - probe).max() < 600 else transform


def convert_cmyk_to_srgb(image: Image.Image) -> Image.Image:
    try:
        profile, srgb = io.BytesIO(image.info.get("icc_profile") or b""), ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, ImageCms.Intent.RELATIVE_COLORIMETRIC, "RGB") or image
    except ImageCms.PyCMSError:
        return image.convert("RGB")
