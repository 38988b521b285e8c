"""Sketch-guided rebuilding of historical buildings (Qi, Kang and Shan 2026)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import ImagePipelineOutput, ModelMixin

from .arguments import Generators, check_range, check_step_count, prepare_inputs, prepare_outputs
from .base import RestorationPipeline
from .engine.image_buffer import ImageInput, export_buffers
from .engine.protocols import InpaintMethod
from .errors import IntonacoError
from .inpainters.generator import GeneratorInpainter
from .inpainters.methods import create_method
from .inpainters.quilting import QuiltingStage
from .inpainters.template_matching import TemplateMatchingStage
from .legacy.building_network import BuildingGenerator
from .legacy.components import LEGACY_BUILDING_COMPONENTS
from .legacy.methods import create_legacy_building_method
from .legacy.steps import FillSteps
from .materials.painting import MaterialPlan
from .models.inpainting_network import Domain, InpaintingNetwork
from .presets import BUILDING_PRESETS, check_preset
from .progress import StepCallback, track_progress
from .style_selection import StyleRequest
from .styles import Style, StyleLibrary


@dataclass
class RebuildOutput(ImagePipelineOutput):
    styles: list[str | None] | None = None  # The library style of each image, which shows what "auto" selected.
    structures: Any = None
    uncertainties: Any = None


class SketchGuidedGANPipeline(RestorationPipeline):
    """Rebuilds the masked part of a building from a sketch and a style, and changes no other pixel."""

    network: InpaintingNetwork | BuildingGenerator
    styles: StyleLibrary | None
    component_classes = {
        "network": (InpaintingNetwork, BuildingGenerator),
        "styles": (StyleLibrary,),
        **LEGACY_BUILDING_COMPONENTS,
    }
    network_name, model_kind = "network", "building"
    _optional_components = list(component_classes)[1:]

    def __init__(
        self,
        network: ModelMixin,
        layout: ModelMixin | None = None,
        styles: ModelMixin | None = None,
        edge_detector: ModelMixin | None = None,
        settings: dict[str, Any] | None = None,
        training: dict[str, Any] | None = None,
        format_version: int = 1,
        finisher: ModelMixin | None = None,
        adapter: ModelMixin | None = None,
        kind: str = "building",
    ) -> None:
        super().__init__()
        self.register_modules(network=network, styles=styles)
        self.register_modules(layout=layout, edge_detector=edge_detector, finisher=finisher, adapter=adapter)
        self.register_metadata(settings, training, format_version)

    def library_with(self, styles: Sequence[Style]) -> StyleLibrary:
        """Return the model's styles and additional ones. Assign the result to `.styles` to save it with the model."""
        existing = [self.styles.get_style(name) for name in self.styles.names] if self.styles else []
        return StyleLibrary.from_styles([*existing, *styles])

    @torch.no_grad()
    def __call__(
        self,
        image: ImageInput,
        mask_image: ImageInput,
        sketch_image: ImageInput = None,
        style_image: ImageInput = None,
        *,
        style: str | None = None,
        style_strength: float = 1.0,
        style_scale: float = 1.0,
        style_library: StyleLibrary | None = None,
        style_map: Sequence[Mapping[str, Any]] = (),
        perspective: str = "auto",
        wall_corners: Sequence[Sequence[float]] | None = None,
        color_image: ImageInput = None,
        protect_image: ImageInput = None,
        preset: str | FillSteps = "default",
        return_structure: bool = False,
        return_uncertainty: bool = False,
        num_inference_steps: int | None = None,
        num_images_per_prompt: int = 1,
        generator: Generators = None,
        output_type: str = "pil",
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
    ) -> Any:
        """Rebuild `image` where `mask_image` is white.

        Args:
            sketch_image: Lines for the fill to follow, dark on white or on transparency.
            style_image: One or more images of a material. It covers the shapes that the strokes enclose.
                If they enclose none it covers the whole mask, except for sky above a roof line.
            style: Instead of `style_image`, a name in the library, or "auto" for the most similar one.
            style_strength: From 0, which matches the surroundings, to 1.
            style_scale: Image pixels for each pixel of the reference.
            style_library: Used instead of the model's own.
            style_map: A style for each shape, as {"point": (x, y), "style": name}, with optional "scale" and "corners".
                The name is in the library, or is surroundings, sky or opening.
            perspective: auto, for materials to follow the vanishing points of their wall, or flat.
            wall_corners: Instead of vanishing points, four (x, y) of a rectangle on the wall, clockwise from top left.
            color_image: Color strokes on transparency, which set the fill's color around them.
            protect_image: White on pixels that must not influence the fill.
            preset: default, fast, or paper for the generator alone.
            return_structure: Also return the first stage's output, as `.structures`.
            return_uncertainty: Also return maps of the expected error, as `.uncertainties`.
            num_inference_steps: Ignored, since the generator always takes one step.
        """
        if not isinstance(preset, FillSteps):
            check_preset(preset, BUILDING_PRESETS)
        if return_uncertainty and self.model_format == 1:
            raise IntonacoError("An uncertainty map needs a model of format 2.")
        check_step_count(num_inference_steps)
        check_range("style_strength", style_strength, 0, 1)
        check_range("style_scale", style_scale, 0.05, 20)
        if isinstance(style_image, str) and style is None:
            style, style_image = style_image, None
        request = StyleRequest(
            style_library or self.styles,
            style,
            style_image,
            style_strength,
            style_scale,
            style_map,
            perspective,
            wall_corners,
        )
        buffers, outputs = prepare_outputs(image, num_images_per_prompt, generator, output_type)
        inputs = prepare_inputs(buffers, mask_image, sketch_image, protect_image, color_image)
        styled_inputs, names = zip(*map(request.add_style, buffers, inputs), strict=True)
        plans: Sequence[MaterialPlan] = [MaterialPlan()] * len(buffers)
        if preset != "paper" or style_map:
            styled_inputs, plans = zip(*map(request.plan_materials, buffers, styled_inputs), strict=True)
        method = self.select_method(preset, any(x.style is not None for x in styled_inputs))
        with track_progress(self, callback_on_step_end, callback_on_step_end_tensor_inputs) as progress:
            _, *extras = self.inpaint_outputs(
                outputs, styled_inputs, method, progress, "buffer", return_structure, return_uncertainty
            )
        for index, buffer, output_generator in outputs:
            plans[index].paint_shapes(buffer, inputs[index], output_generator)
        images, *extras = (x and export_buffers(x, output_type) for x in ([slot.buffer for slot in outputs], *extras))
        output = RebuildOutput(images, [names[slot.input_index] for slot in outputs], *extras)
        return output if return_dict else output.to_tuple()

    def select_method(self, preset: str | FillSteps, is_styled: bool) -> InpaintMethod:
        if self.model_format == 1:
            return create_legacy_building_method(self, preset, is_styled)
        stages = [] if preset == "paper" else [QuiltingStage() if is_styled else TemplateMatchingStage()]
        return create_method(GeneratorInpainter(self.main_network, Domain.BUILDING), self.tiler, preset, stages)
