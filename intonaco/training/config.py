"""Every setting of a training run, the papers' values, and the building paper's ablations.

Field names are the keys of `--set`, and of `recipe` in a model's training record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, ValidationError

from ..pipelines.errors import IntonacoError
from ..validation import describe_validation_error

Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
CropSize = Annotated[int, Field(ge=32, le=256, multiple_of=16)]


class TrainingConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    batch: int = Field(8, ge=2)  # For each process.
    side: CropSize = 128
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: float = Field(3e-3, gt=0)
    adam_betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    weight_decay: Weight = 0.1
    annealed: bool = True  # Linear warm-up and decay.
    start_share: Fraction = 0  # Of the initial weights, interpolated into the result.
    first_stage: Fraction = 0  # Of the run. It has no perceptual or adversarial losses.
    first_stage_steps: int = Field(0, ge=0)  # The first stage's minimum length.
    second_stage_rate: Weight = 1.0  # Multiplies the learning rate.


class DegradationConfig(TrainingConfig):
    reuse: float = Field(4, ge=1)  # Crops for each simulated tile.
    parts: tuple[Literal["cleaner", "detector"], ...] = Field(("cleaner", "detector"), min_length=1)


class ContextConfig(TrainingConfig):
    side: CropSize = 96
    reuse: float = Field(8, ge=1)
    marks: Annotated[Path, PlainSerializer(lambda path: path.name)] | None = None  # Box annotations of real damage.
    marked_share: Fraction = 0.2  # Of the tiles.


class InpaintingConfig(TrainingConfig):
    batch: int = Field(4, ge=2)
    learning_rate: float = Field(1.2e-3, gt=0)
    weight_decay: Weight = 0.05
    # Fractions of a batch. The remaining samples train the generator.
    unconditional_share: Fraction = 0.07  # 1 trains only the mural paper's prior.
    diffusion_share: Fraction = 0.13
    # Fractions of the generator's samples.
    style_share: Fraction = 0.125
    sketch_share: Fraction = 0.35
    hint_share: Fraction = 0.2
    balanced_noise: bool = True  # The noise levels and weights of Karras et al., or else plain noise prediction.
    # Loss weights.
    diffusion: Weight = 0.15
    structure: Weight = 0.15
    l1: Weight = 0.3
    low_frequency: Weight = 0.15
    error: Weight = 0.5
    frequency: Weight = 0.0
    sketch: Weight = 0.0
    lpips: Weight = 1.0
    perceptual: Weight = 0.0  # On uncalibrated VGG features.
    dino: Weight = 0.3
    adversarial: Weight = 0.026
    discriminator: Literal["trident", "single"] = "trident"
    discriminator_learning_rate: float = Field(4e-3, gt=0)
    freeze_encoders: bool = False  # In the second stage.
    # The architecture of a new network. A fine-tuned one keeps its own.
    frequency_modulation: bool = True
    follows_sketch: bool = True


@dataclass(frozen=True)
class ConfigTables:
    """A kind's settings class, and the values that replace its defaults in each situation."""

    config_class: type[TrainingConfig]
    defaults: dict[str, Any] = field(default_factory=dict)
    gpu: dict[str, Any] = field(default_factory=dict)
    fine_tuning: dict[str, Any] = field(default_factory=dict)
    paper: dict[str, Any] = field(default_factory=dict)
    ablations: dict[str, dict[str, Any]] = field(default_factory=dict)


GPU_DEFAULTS = {"batch": 32, "side": 256, "learning_rate": 1e-3}
FINE_TUNING_DEFAULTS = {"learning_rate": 1e-4, "discriminator_learning_rate": 1e-3}
COMMON_PAPER_VALUES = {"optimiser": "adam", "learning_rate": 1e-4, "annealed": False, "side": 256}
PAPER_VALUES: dict[str, dict[str, Any]] = {
    "mural": {"unconditional_share": 1, "balanced_noise": False, "adam_betas": (0.9, 0.999), "weight_decay": 0},
    "building": {
        "batch": 16,
        "adam_betas": (0.5, 0.999),
        "weight_decay": 1e-4,
        "first_stage": 0.5,
        "second_stage_rate": 0.5,
        "freeze_encoders": True,
        "sketch_share": 1,
        "style_share": 1,
        "l1": 1.0,
        "frequency": 1.0,
        "sketch": 1.2,
        "perceptual": 0.5,
        "lpips": 0,
        "adversarial": 0.1,
    },
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "frequency": {"frequency_modulation": False},
    "sketch": {"follows_sketch": False, "sketch": 0},
    "trident": {"discriminator": "single"},
    "decoupling": {"structure": 0, "first_stage": 0, "freeze_encoders": False},
}
ARCHITECTURE_FIELDS = {"frequency_modulation", "follows_sketch", "decoupled", "style_codes", "style_mask"}
CONFIG_TABLES = {
    "mural": ConfigTables(
        InpaintingConfig,
        {"style_share": 0},
        GPU_DEFAULTS,
        FINE_TUNING_DEFAULTS,
        COMMON_PAPER_VALUES | PAPER_VALUES["mural"],
    ),
    "building": ConfigTables(
        InpaintingConfig,
        {"unconditional_share": 0, "diffusion_share": 0},
        GPU_DEFAULTS,
        FINE_TUNING_DEFAULTS,
        COMMON_PAPER_VALUES | PAPER_VALUES["building"] | {"dino": 0, "discriminator_learning_rate": 5e-5},
        ABLATIONS,
    ),
    "wear": ConfigTables(DegradationConfig, gpu=GPU_DEFAULTS, fine_tuning={"learning_rate": 3e-4}),
    "survey": ConfigTables(ContextConfig, gpu=GPU_DEFAULTS, fine_tuning={"learning_rate": 3e-4}),
}


def build_training_config(
    tables: ConfigTables,
    preset: str,
    ablations: Sequence[str],
    overrides: dict[str, Any],
    on_gpu: bool,
    is_fine_tuning: bool,
) -> TrainingConfig:
    if preset not in ("default", "paper"):
        raise IntonacoError(f"There is no training preset {preset!r}; choose default or paper.")
    if preset == "paper" and not tables.paper:
        raise IntonacoError("This network is in neither paper, so it has only the default preset.")
    if set(ablations) - set(tables.ablations):
        raise IntonacoError(f"Only a building model has ablations, and they are {', '.join(ABLATIONS)}.")
    requested = tables.paper if preset == "paper" else {}
    for changes in (*(tables.ablations[name] for name in ablations), overrides):
        requested = requested | changes
    if is_fine_tuning and (names := ARCHITECTURE_FIELDS & set(requested)):
        raise IntonacoError(f"{min(names)} sets the architecture of a new network, so it cannot be set with --from.")
    defaults = tables.defaults | (tables.gpu if on_gpu else {}) | (tables.fine_tuning if is_fine_tuning else {})
    defaults = {name: value for name, value in defaults.items() if name in tables.config_class.model_fields}
    try:
        return tables.config_class.model_validate(defaults | requested)
    except ValidationError as error:
        raise IntonacoError(describe_validation_error(error)) from error
