"""Combines an inpainter of format 2 with the tile sizes and scale steps of a preset."""

from collections.abc import Sequence

from ..engine.overlap import OverlapTiler
from ..engine.protocols import Inpainter, InpaintMethod, RegionStage
from ..engine.regions import WindowLayout
from ..engine.tiling import TileClass, TiledInpainter, create_full_tile_class
from ..errors import IntonacoError

# A thin component needs less context than a full tile. Sizes are in cells of 8 px.
SMALL_TILE_CLASSES = {
    "default": (TileClass(2, WindowLayout(4, 16, 24, 4)), TileClass(1, WindowLayout(2, 8, 16, 4))),
    "fast": (TileClass(6, WindowLayout(2, 8, 36, 2)), TileClass(1, WindowLayout(1, 4, 16, 2))),
}


def create_method(
    inpainter: Inpainter, tiler: OverlapTiler, preset: object, stages: Sequence[RegionStage] = ()
) -> InpaintMethod:
    if not isinstance(preset, str):
        raise IntonacoError("`FillSteps` applies only to format-1 models; give the name of a preset.")
    classes = [create_full_tile_class(tiler.tile_size)]
    if preset != "paper":
        small_classes = SMALL_TILE_CLASSES["fast" if preset == "fast" else "default"]
        classes += [small for small in small_classes if small.layout.min_size < classes[0].layout.min_size]
    inpainter = TiledInpainter(inpainter, classes, tiler.device)
    return InpaintMethod(
        inpainter, tiler.tile_size, tiler.device, stages, max_upscale_factor=4 if preset == "fast" else 2
    )
