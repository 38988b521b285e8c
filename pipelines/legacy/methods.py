"""Builds the inpainting method for a preset of a format-1 model."""

from collections.abc import Sequence
from typing import Any

from ..engine.protocols import Inpainter, InpaintMethod, RegionStage
from ..engine.tiling import TiledInpainter, create_full_tile_class
from ..errors import IntonacoError
from ..inpainters.quilting import QuiltingStage
from ..inpainters.template_matching import TemplateMatchingStage
from .correctors import BuildingCorrector, Corrector, MuralCorrector
from .inpainter import BORDER_FRACTION, LegacyInpainter
from .packing import PackingInpainter
from .steps import BUILDING_FILL_STEPS, MURAL_FILL_STEPS, FillSteps


def create_legacy_method(
    pipeline: Any, steps: FillSteps, corrector: Corrector, is_directed: bool, stages: Sequence[RegionStage] = ()
) -> InpaintMethod:
    if steps.layout and pipeline.layout is None:
        raise IntonacoError("This model has no `layout` component, so it needs the preset 'fast'.")
    tiler = pipeline.tiler
    inpainter: Inpainter = LegacyInpainter(pipeline, steps, tiler, corrector, is_directed)
    inpainter = inpainter if is_directed else PackingInpainter(inpainter, tiler.tile_size)
    border_width = 0 if is_directed else BORDER_FRACTION * tiler.tile_size
    return InpaintMethod(inpainter, tiler.tile_size, tiler.device, stages, border_width)


def create_legacy_mural_method(
    pipeline: Any, preset: str | FillSteps, step_count: int | None, guided: Inpainter
) -> InpaintMethod:
    steps, tiler = MURAL_FILL_STEPS[preset] if isinstance(preset, str) else preset, pipeline.tiler
    if steps.network == "guided":
        tiled = TiledInpainter(guided, [create_full_tile_class(tiler.tile_size)], tiler.device)
        return create_legacy_method(pipeline, steps, lambda window, _, *rest: tiled.inpaint_batch(window, *rest), True)
    if steps.network and not pipeline.is_conditional:
        raise IntonacoError("This network is an unconditional prior, so it needs the preset 'paper'.")
    step_count = step_count or (pipeline.config.settings.get("sampler_steps", 8) if steps.network == "sampled" else 1)
    corrector = MuralCorrector(pipeline.unet, tiler, pipeline.noise_schedule, step_count)
    return create_legacy_method(pipeline, steps, corrector, steps.network == "sampled")


def create_legacy_building_method(pipeline: Any, preset: str | FillSteps, is_styled: bool) -> InpaintMethod:
    steps = BUILDING_FILL_STEPS[preset] if isinstance(preset, str) else preset
    stages = [QuiltingStage() if is_styled else TemplateMatchingStage()] if steps.grain else []
    return create_legacy_method(pipeline, steps, BuildingCorrector(pipeline.network, pipeline.tiler), is_styled, stages)
