"""Builds seeded models of the current format that are small enough for quick tests."""

import numpy as np
import torch
from diffusers import DDPMScheduler
from intonaco.pipelines.models.inpainting_network import InpaintingNetwork
from intonaco.pipelines.styles import Style, StyleLibrary
from PIL import Image

from intonaco import LosslessGuidedInpaintPipeline, SketchGuidedGANPipeline


@torch.no_grad()
def build_tiny_models(directory, **mural_components):
    torch.manual_seed(0)
    network = InpaintingNetwork(16, 64, 1, 16, sketch_width=64, sketch_depth=1, sample_size=64)
    for parameter in network.parameters():  # Zero-initialized layers would hide the inputs' effect.
        parameter += 0.1 * torch.randn_like(parameter) / parameter[0].numel() ** 0.5
    noise = np.random.default_rng(0).integers(30, size=(32, 32, 1))
    colors = {"red": (170, 50, 40), "blue": (50, 60, 150)}
    styles = [
        Style(name, [Image.fromarray((noise + rgb).astype(np.uint8))], "generated noise")
        for name, rgb in colors.items()
    ]
    LosslessGuidedInpaintPipeline(network.half(), DDPMScheduler(), **mural_components).save_pretrained(
        directory / "mural"
    )
    SketchGuidedGANPipeline(network, styles=StyleLibrary.from_styles(styles)).save_pretrained(directory / "building")
    return {kind: directory / kind for kind in ("mural", "building")}
