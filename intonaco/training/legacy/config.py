"""The training settings of format-1 networks. Field names are the keys of `--set`."""

from typing import Annotated, Literal

from pydantic import Field

from ...pipelines.models.vgg import DEFAULT_VGG
from ..config import (
    ABLATIONS,
    COMMON_PAPER_VALUES,
    GPU_DEFAULTS,
    PAPER_VALUES,
    ConfigTables,
    CropSize,
    Fraction,
    TrainingConfig,
    Weight,
)


class AdapterConfig(TrainingConfig):
    batch: int = Field(4, ge=2)  # Of whole tiles, each used once.
    learning_rate: float = Field(2e-3, gt=0)
    weight_decay: Weight = 0.02
    sketch_share: Fraction = 0.45
    lpips: Weight = 0.0
    perceptual_side: int = Field(96, ge=32, multiple_of=16)


class FillConfig(TrainingConfig):
    learning_rate: float = Field(1.5e-3, gt=0)
    first_stage: Fraction = 0.6
    reuse: float = Field(12, ge=1)  # Crops for each prepared tile.
    pool: int = Field(160, ge=1)  # Prepared tiles, of 2 MB each.
    layout_share: Fraction = 0.7  # Of the initial estimates that the autoencoder makes; the others are interpolated.
    sketch_share: Fraction = 0.35
    window_loss: Fraction = 0.35  # The most probable masked fraction of a crop.
    finishing_share: Fraction = 0.5  # Of a second-stage batch, which trains the refinement of patch texture.
    vgg: str = DEFAULT_VGG  # Unused by the losses if `lpips` is positive, since they then share its VGG-16.
    perceptual_layers: tuple[Weight, Weight, Weight, Weight] = (0, 0.15, 0.3, 0.55)  # relu1_2 to relu4_2.
    perceptual_side: int = Field(96, ge=32, multiple_of=16)  # The size of the crop that VGG sees.
    # Loss weights.
    lpips: Weight = 3.0
    perceptual: Weight = 0.0  # On uncalibrated features.
    texture: Weight = 0.0  # On the features' moments.
    l1: Weight = 0.8


class RefinerConfig(FillConfig):
    batch: int = Field(6, ge=2)
    side: CropSize = 80
    learning_rate: float = Field(3e-3, gt=0)
    reuse: float = Field(24, ge=1)
    pool: int = Field(600, ge=1)
    window_loss: Fraction = 0.65
    sketch_share: Fraction = 0.25
    lpips: Weight = 1.0
    fidelity: Weight = 0.05  # On the logarithm of the squared error.


class MuralConfig(FillConfig):
    batch: int = Field(12, ge=2)
    first_stage_steps: int = Field(2000, ge=0)
    finishing_share: Fraction = 0.6
    second_stage_diffusion: Weight = 0.25  # At full weight it would dominate the refinement losses.
    unconditional_share: Fraction = 0.2  # 1 trains only the mural paper's prior.
    mean_share: Fraction = 0.35  # Of the conditional samples, at the last timestep, which the default preset uses.
    balanced_noise: bool = True  # Favor medium noise and normalize each level, or else plain noise prediction.


class BuildingConfig(FillConfig):
    sketch_share: Fraction = 0.6
    style_share: Fraction = 0.3
    texture_share: Fraction = 0.7  # Of a second-stage batch, which VGG and the discriminator see.
    l1: Weight = 1.3
    frequency: Weight = 1.0
    low_frequency: Weight = 1.0
    sketch: Weight = 1.2
    adversarial: Weight = 0.05
    gradient_penalty: Weight = 0.0
    sketch_target: Literal["truth", "sketch"] = "truth"  # The source of the edges expected around the strokes.
    discriminator: Literal["trident", "single"] = "trident"
    local_crops: tuple[Annotated[int, Field(ge=16)], ...] = Field((64,), min_length=1)
    freeze_encoders: bool = False  # In the second stage.
    edge_steps: int = Field(300, ge=0)  # The first steps, which also train a new edge detector.
    style_pretraining_steps: int = Field(0, ge=0)  # The first steps, which add a contrastive loss on style codes.
    # The architecture of a new network. A fine-tuned one keeps its own.
    style_codes: Literal["learned", "vgg"] = "learned"
    style_mask: Literal["learned", "thresholded"] = "learned"
    frequency_modulation: bool = True
    follows_sketch: bool = True
    decoupled: bool = True


FINE_TUNING_DEFAULTS = {"learning_rate": 3e-4, "first_stage": 0, "first_stage_steps": 0}
PAPER_FILL_VALUES = COMMON_PAPER_VALUES | {"layout_share": 0, "reuse": 1, "finishing_share": 0, "lpips": 0}
BUILDING_PAPER_VALUES = {
    "texture_share": 1,
    "perceptual_layers": (0, 0, 0.5, 0.5),
    "perceptual_side": 256,
    "sketch_target": "sketch",
    "gradient_penalty": 10,
    "local_crops": (64, 128),
    "style_codes": "vgg",
    "style_mask": "thresholded",
    "style_pretraining_steps": 100,
}
GPU_FILL_DEFAULTS = GPU_DEFAULTS | {"perceptual_side": 256, "reuse": 4}
FORMAT_1_TABLES = {
    "adapter": ConfigTables(AdapterConfig, gpu=GPU_FILL_DEFAULTS),
    "finisher": ConfigTables(RefinerConfig, gpu=GPU_FILL_DEFAULTS),
    "mural": ConfigTables(
        MuralConfig,
        gpu=GPU_FILL_DEFAULTS,
        fine_tuning=FINE_TUNING_DEFAULTS | {"batch": 8, "finishing_share": 0, "mean_share": 0.7},
        paper=PAPER_FILL_VALUES | PAPER_VALUES["mural"],
    ),
    "building": ConfigTables(
        BuildingConfig,
        gpu=GPU_FILL_DEFAULTS,
        fine_tuning=FINE_TUNING_DEFAULTS | {"finishing_share": 0},
        paper=PAPER_FILL_VALUES | PAPER_VALUES["building"] | BUILDING_PAPER_VALUES,
        ablations=ABLATIONS
        | {"decoupling": {"decoupled": False, "first_stage": 0, "low_frequency": 0, "freeze_encoders": False}},
    ),
}
