"""Preset names and default values. This module does not import torch, so the command line can read it cheaply."""

from collections.abc import Collection

from .errors import IntonacoError

MURAL_PRESETS = ("default", "fast", "conservative", "diffusion", "paper")
BUILDING_PRESETS = ("default", "fast", "paper")
CLEANING_PRESETS = ("default", "interrupted", "paper")
DEFAULT_STRENGTH = 0.3
DEFAULT_SENSITIVITY = 0.5


def check_preset(preset: object, presets: Collection[str]) -> None:
    if preset not in presets:
        raise IntonacoError(f"There is no preset {preset!r}; choose from {', '.join(presets)}.")
