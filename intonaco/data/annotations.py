"""Box annotations of real damage, as training tiles."""

from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ..pipelines.errors import IntonacoError
from ..validation import describe_validation_error
from .dataset import ImageEntry
from .masks import TILE_SIZE

Percent = Annotated[float, Field(ge=0, le=100)]
MAX_IMAGE_SIZE = 1024


def check_box_order(box: tuple[float, ...]) -> tuple[float, ...]:
    if box[0] > box[2] or box[1] > box[3]:
        raise ValueError("a box is given as left, top, right, bottom")
    return box


Boxes = list[Annotated[tuple[Percent, Percent, Percent, Percent], AfterValidator(check_box_order)]]


class BoxAnnotation(BaseModel):
    """Boxes in percent of the image size. Pixels outside all boxes are unlabelled."""

    model_config = ConfigDict(extra="forbid")
    lost: Boxes = []
    paint: Boxes = []

    def rasterize_boxes(self, entry: ImageEntry) -> NDArray[np.uint8]:
        """Return five channels: RGB, 255 on damage, and 255 on labelled pixels."""
        rgb = np.asarray(entry.read_image().create_preview(MAX_IMAGE_SIZE))
        labels, scale = np.zeros((*rgb.shape[:2], 2), np.uint8), np.array(rgb.shape[1::-1] * 2) / 100
        for boxes, levels in ((self.paint, (0, 255)), (self.lost, (255, 255))):
            for box in boxes:
                left, top, right, bottom = (scale * box).round().astype(int)
                labels[top:bottom, left:right] = levels
        return np.dstack([rgb, labels])


def read_annotations(path: Path) -> dict[str, BoxAnnotation]:
    try:
        return TypeAdapter(dict[str, BoxAnnotation]).validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise IntonacoError(f"The annotations {path} cannot be read as UTF-8 text.") from error
    except ValidationError as error:
        raise IntonacoError(f"In {path}: {describe_validation_error(error)}") from error


def sample_annotated_tile(channels: NDArray[np.uint8], rng: Generator) -> NDArray[np.uint8]:
    """Return the one of three random squares that has the most damage."""
    size = round(min(channels.shape[:2]) * rng.uniform(0.35, 1))
    corners = rng.integers(np.array(channels.shape[:2]) - size + 1, size=(3, 2))
    square = max(
        (channels[top : top + size, left : left + size] for top, left in corners), key=lambda s: s[..., 3].sum()
    )
    interpolation = cv2.INTER_AREA if size > TILE_SIZE else cv2.INTER_CUBIC
    parts = (
        cv2.resize(part.copy(), (TILE_SIZE, TILE_SIZE), interpolation=interpolation)
        for part in (square[..., :3], square[..., 3:])
    )
    return np.dstack(list(parts))
