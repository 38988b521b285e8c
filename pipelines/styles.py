"""A library of named reference images: bricks, tiles, carving and painted decoration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from PIL import Image
from torch import Tensor

from .errors import IntonacoError
from .image_ops import blur_image, compute_weighted_moments, interpolate_masked


@dataclass(frozen=True)
class Style:
    name: str
    images: Sequence[Image.Image]
    source: str = ""
    place: str = ""
    period: str = ""


def compute_style_descriptor(image: Tensor, weight: Tensor) -> Tensor:
    """Return the color moments and the fine and coarse contrast of the weighted pixels."""
    image = interpolate_masked(image, (weight == 0).float())
    red, green, blue = image.split(1, 1)
    gray = image.mean(1, keepdim=True)
    mean, deviation = compute_weighted_moments(torch.cat([gray / 2, red - green, green - blue], 1), weight)
    detail = torch.cat([(gray - blur_image(gray, radius)).abs() for radius in (1, 3)], 1)
    return torch.cat([mean, deviation, 2 * compute_weighted_moments(detail, weight)[0]], 1).flatten()


def get_style_tensor_key(style_index: int, image_index: int) -> str:
    return f"picture_{style_index}_{image_index}"  # The key in saved models.


class StyleLibrary(ModelMixin, ConfigMixin):
    """Stores its images as buffers, so that it is saved and loaded like any component."""

    config: Any

    @register_to_config
    def __init__(self, entries: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__()
        for style_index, entry in enumerate(entries):
            for image_index, (width, height) in enumerate(entry["sizes"]):
                key = get_style_tensor_key(style_index, image_index)
                self.register_buffer(key, torch.zeros(height, width, 3, dtype=torch.uint8))

    @classmethod
    def from_styles(cls, styles: Sequence[Style]) -> "StyleLibrary":
        """A later style replaces an earlier one of the same name."""
        styles = list({style.name: style for style in styles}.values())
        entries = [
            {"name": style.name, "source": style.source, "place": style.place, "period": style.period}
            | {"sizes": [list(image.size) for image in style.images]}
            for style in styles
        ]
        library = cls(entries)
        for buffer, image in zip(library.buffers(), (image for style in styles for image in style.images), strict=True):
            buffer.copy_(torch.from_numpy(np.array(image.convert("RGB"))))
        return library

    @property
    def names(self) -> list[str]:
        return [entry["name"] for entry in self.config.entries]

    def get_style(self, name: str) -> Style:
        normalized_name = "-".join(name.casefold().replace("_", " ").split())
        for style_index, entry in enumerate(self.config.entries):
            if name == entry["name"] or normalized_name == entry["name"].casefold():
                keys = (get_style_tensor_key(style_index, index) for index in range(len(entry["sizes"])))
                images = [Image.fromarray(self.get_buffer(key).cpu().numpy()) for key in keys]
                return Style(entry["name"], images, entry["source"], entry["place"], entry["period"])
        raise IntonacoError(f"There is no style {name!r}; choose from auto, {', '.join(self.names)}.")

    def find_closest_style(self, image: Tensor, weight: Tensor) -> str:
        """Return the name of the style that is most similar to the weighted pixels of `image`."""
        query, distances = compute_style_descriptor(image.cpu(), weight.cpu()), []
        names = (entry["name"] for entry in self.config.entries for _ in entry["sizes"])
        for name, buffer in zip(names, self.buffers(), strict=True):
            reference = buffer.cpu().permute(2, 0, 1)[None] / 127.5 - 1
            descriptor = compute_style_descriptor(reference, torch.ones_like(reference[:, :1]))
            distances.append((float((descriptor - query).norm()), name))
        return str(min(distances)[1])
