"""Converts between a file's color space and sRGB, in which the models work."""

import struct
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pyvips
from numpy.typing import NDArray

PROFILE_SPACES = {1: b"GRAY", 3: b"RGB ", 4: b"CMYK"}
INTERPRETATIONS = {1: "grey16", 3: "rgb16", 4: "cmyk"}
SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # The white point, red, green and blue.
CHROMATICITIES_BY_CICP = {  # ITU-T H.273, table 2.
    5: (0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    7: (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
GAMMA_BY_CICP = {1: 2.4, 4: 2.2, 5: 2.8, 6: 2.4, 8: 1.0, 14: 2.4, 15: 2.4, 17: 2.6}  # Others use sRGB's curve.
pyvips.cache_set_max(0)  # The cache would retain large images, and serve stale pixels for a rewritten file.


class ColorTransform:
    """Converts 16-bit pixels through an ICC profile; without one, through a generic CMYK profile."""

    def __init__(self, profile: bytes | None) -> None:
        self.profile, self.profile_bytes = "cmyk", profile
        if profile:  # libvips takes an output profile only as a file.
            self.directory = tempfile.TemporaryDirectory()
            self.profile = str(Path(self.directory.name, "profile.icc"))
            Path(self.profile).write_bytes(profile)

    def __reduce__(self) -> tuple[Any, ...]:
        return ColorTransform, (self.profile_bytes,)

    def to_srgb(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]:
        return self._convert(pixels, self.profile, "srgb")

    def from_srgb(self, pixels: NDArray[np.uint16]) -> NDArray[np.uint16]:
        return self._convert(pixels, "srgb", self.profile)

    @staticmethod
    def _convert(pixels: NDArray[np.uint16], source: str, target: str) -> NDArray[np.uint16]:
        image = pyvips.Image.new_from_array(pixels, interpretation=INTERPRETATIONS[pixels.shape[2]])
        return np.atleast_3d(image.icc_transform(target, input_profile=source, intent="relative", depth=16).numpy())


@lru_cache(maxsize=8)
def get_color_transform(profile: bytes | None, color_count: int) -> ColorTransform | None:
    """Return None if the values can be used as sRGB."""
    generic = ColorTransform(None) if color_count == 4 else None
    if not profile or profile[16:20] != PROFILE_SPACES[color_count]:
        return generic
    transform = ColorTransform(profile)
    probe = np.random.default_rng(0).integers(8000, 60000, (8, 8, color_count), dtype=np.uint16)
    try:
        srgb = transform.to_srgb(probe)
        transform.from_srgb(srgb)
    except pyvips.Error:  # A scanner profile may convert in one direction only.
        return generic
    return None if color_count < 4 and np.abs(srgb.astype(int) - probe).max() < 600 else transform


def create_png_profile(chunks: dict[bytes, bytes], profile: bytes | None) -> bytes | None:
    """Return the ICC profile of a PNG, whose `chunks` include the IHDR.

    In order of precedence, its color space is cICP, `profile`, sRGB, or gAMA and cHRM.
    """
    gamma, chromaticities = None, SRGB_CHROMATICITIES
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        gamma, chromaticities = GAMMA_BY_CICP.get(cicp[1]), CHROMATICITIES_BY_CICP.get(cicp[0], chromaticities)
    elif profile or b"sRGB" in chunks:
        return profile
    else:
        if (inverse_gamma := int.from_bytes(chunks.get(b"gAMA", b""))) and abs(inverse_gamma - 45455) > 500:
            gamma = 100_000 / inverse_gamma
        if len(chunks.get(b"cHRM", b"")) == 32 and all((values := struct.unpack(">8I", chunks[b"cHRM"]))[1::2]):
            chromaticities = tuple(value / 100_000 for value in values)
    if gamma is None and np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=1e-3):
        return None
    levels = np.linspace(0, 1, 1024)
    curve = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    options: dict[str, Any] = (
        {"gamma": gamma} if gamma else {"transferfunction": np.rint(curve * 65535).astype(np.uint16)}
    )
    is_gray = chunks[b"IHDR"][9] in (0, 4)
    if not is_gray:
        options["primaries"] = [value for index in (2, 4, 6) for value in (*chromaticities[index : index + 2], 1)]
    try:
        created = imagecodecs.cms_profile("gray" if is_gray else "rgb", whitepoint=(*chromaticities[:2], 1), **options)
    except imagecodecs.CmsError:  # The chromaticities span no gamut.
        return profile
    return created[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + created[36:]  # A fixed date, for equal outputs.
