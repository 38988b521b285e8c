"""The presets of format-1 models."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FillSteps:
    """The three steps of a format-1 fill, each of which can be disabled."""

    layout: int = 1  # The number of initial estimates that are averaged; 0 uses interpolation.
    network: Literal["once", "sampled", "guided"] | None = "once"
    grain: bool = True  # Patch texture and its refiner.


FILL_STEPS_BY_PRESET = {
    "default": FillSteps(),
    "fast": FillSteps(layout=0),
    "conservative": FillSteps(layout=4, grain=False),
    "diffusion": FillSteps(network="sampled", grain=False),
}
MURAL_FILL_STEPS = FILL_STEPS_BY_PRESET | {"paper": FillSteps(layout=0, network="guided", grain=False)}
BUILDING_FILL_STEPS = FILL_STEPS_BY_PRESET | {"paper": FillSteps(layout=0, grain=False)}
