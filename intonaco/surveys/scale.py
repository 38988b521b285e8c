"""The physical size of a pixel. Resolution tags are not read, since a camera writes a nominal value into them."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..pipelines.errors import IntonacoError

if TYPE_CHECKING:
    from ..io.images import ColorManagedImage

METERS_BY_UNIT = {"um": 1e-6, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "in": 0.0254}
NUMBER = r"(\d+\.?\d*|\.\d+)"
SCALE_PATTERN = re.compile(rf"(?:{','.join([NUMBER] * 4)}=)?{NUMBER}(dpi|{'|'.join(METERS_BY_UNIT)})(?:/px|/pixel)?")


def parse_scale(scale: str | float) -> float:
    """Return meters per pixel for "0.5mm", "600dpi", "x1,y1,x2,y2=50cm", or a number of meters."""
    if isinstance(scale, str):
        if not (match := SCALE_PATTERN.fullmatch("".join(scale.lower().split()))) or (match[1] and match[6] == "dpi"):
            raise IntonacoError(
                "`scale` must be the size of a pixel (0.5mm), a scanner's resolution (600dpi), "
                f"or two points and their distance (x1,y1,x2,y2=50cm), got {scale!r}."
            )
        x1, y1, x2, y2 = map(float, match.groups()[:4]) if match[1] else (0, 0, 1, 0)
        meters, pixels = float(match[5]) * METERS_BY_UNIT.get(match[6], 0), math.hypot(x2 - x1, y2 - y1)
        if match[6] == "dpi":
            meters, pixels = METERS_BY_UNIT["in"], float(match[5])
        scale = meters / pixels if pixels else math.inf
    if not 0 < scale < math.inf:
        raise IntonacoError(f"`scale` must give a positive, finite pixel size, got {scale} m.")
    return float(scale)


@dataclass(frozen=True)
class Scale:
    matrix: NDArray[np.float64]  # Maps (dx, dy) in pixels to `unit`.
    unit: str  # "mm" or "px".
    description: str

    @classmethod
    def from_image(cls, image: "ColorManagedImage", scale: str | float | None) -> "Scale":
        """`scale` takes precedence over the georeferencing of `image`."""
        geo = image.metadata.georeference
        if scale is not None:
            matrix, source = parse_scale(scale) * np.eye(2), "as given"
        elif geo and geo.transform and geo.meters_per_unit:
            matrix, source = geo.meters_per_unit * np.reshape(geo.transform, (3, 3))[:2, :2], "from the georeferencing"
        else:
            cause = "The georeferencing has no unit of length" if geo else "The image has no scale"
            return cls(np.eye(2), "px", f"{cause}, so sizes are in pixels.")
        sizes = dict.fromkeys(f"{1000 * size:.4g}" for size in np.linalg.norm(matrix, axis=0))
        return cls(1000 * matrix, "mm", f"A pixel is {' x '.join(sizes)} mm, {source}.")

    @property
    def pixel_area(self) -> float:
        return abs(float(np.linalg.det(self.matrix)))

    def measure_length(self, dx: float, dy: float) -> float:
        return float(np.linalg.norm(self.matrix @ (dx, dy)))

    def format_length(self, length: float) -> str:
        factor, unit = (1000, "m") if self.unit == "mm" and length >= 1000 else (1, self.unit)
        return f"{length / factor:g} {unit}"

    def format_area(self, area: float) -> str:
        if self.unit == "px":
            return f"{area:,.0f} px"
        factor, unit = (1e6, "m²") if area >= 1e6 else (100, "cm²") if area >= 100 else (1, "mm²")
        return f"{area / factor:,.2f} {unit}"
