"""The request type that the command line, the page and the hosted handler share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator, model_validator

from ..io.storage import FORMAT_BY_SUFFIX, is_layered_name
from ..pipelines.errors import IntonacoError
from ..pipelines.presets import (
    BUILDING_PRESETS,
    CLEANING_PRESETS,
    DEFAULT_SENSITIVITY,
    DEFAULT_STRENGTH,
    MURAL_PRESETS,
    check_preset,
)
from ..validation import describe_validation_error

Task = Literal["restore", "clean", "rebuild", "detect", "enhance"]
PRESETS = {
    "restore": MURAL_PRESETS,
    "clean": CLEANING_PRESETS,
    "rebuild": BUILDING_PRESETS,
    "detect": ("default",),
    "enhance": ("default",),
}
REFERENCE_ROLES = ("reference", "reference_mask", "reference_points")  # Further files have the roles reference-2, ...
INPUT_ROLES = (
    "image",
    "mask",
    "sketch",
    "colors",
    "protect",
    "style_image",
    "spots",
    "style_map",
    "color_area",
    *REFERENCE_ROLES,
)
PRETRAINED_FIELDS = ("prompt", "lora", "controlnet")
STYLE_FIELDS = (
    "style",
    "style_image",
    "style_map",
    "style_strength",
    "style_scale",
    "styles",
    "perspective",
    "wall_corners",
)
ENHANCEMENT_FIELDS = ("illumination", "veil", "reference", "color_area", "false_color")
MASKLESS_TASKS = ("clean", "enhance")
FILL_FIELDS = (
    "mask",
    "labels",
    "sketch",
    "colors",
    "grow",
    "invert_mask",
    "candidates",
    "layer",
    "hatched",
    "uncertainty",
    "repeats",
    "repeat_from",
    *REFERENCE_ROLES,
    *PRETRAINED_FIELDS,
)
TASK_FIELDS = {
    "restore": (*FILL_FIELDS, "detected", "sensitivity", "spots"),
    "detect": ("sensitivity", "spots", "grow"),
    "clean": ("strength", "removed"),
    "rebuild": (*FILL_FIELDS, *STYLE_FIELDS, "structure"),
    "enhance": (*ENHANCEMENT_FIELDS, *REFERENCE_ROLES, "amount", "removed"),
}
MAX_CANDIDATE_COUNT = 16
ATTRIBUTION_FIELDS = ("operator", "site", "object_id")
AttributionText = Annotated[str, Field(max_length=500)]
Point = tuple[FiniteFloat, FiniteFloat]  # (x, y) in pixels.
Corners = tuple[Point, Point, Point, Point]
PROJECT_INDEX_NAME = "project.json"
MISSING_MASK_MESSAGE = "A mask is required: white on the pixels to fill, or a layer named mask in a PSD or ORA image"


def get_unused_fields(task: str) -> list[str]:
    """Return the fields of `Job` that apply only to other tasks."""
    return sorted({name for names in TASK_FIELDS.values() for name in names} - set(TASK_FIELDS[task]))


def get_role_field(role: str) -> str:
    return role.partition("-")[0]


def group_roles(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with those of reference, reference-2 and so on as one list, like the field of `Job`."""
    fields = {name: value for name, value in values.items() if get_role_field(name) not in REFERENCE_ROLES}
    for role in values.keys() - fields.keys():
        name, _, number = role.partition("-")
        paths, index = fields.setdefault(name, []), int(number or 1) - 1
        paths += [None] * (index + 1 - len(paths))
        paths[index] = values[role]
    return fields


class Job(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    task: Task
    image: Path
    output: Path | None = None  # By default beside the image, in a lossless format.
    project: Path | None = None  # Append a step to this project, and write files only if `output` is given.
    mask: Path | None = None  # Or "auto". By default the layer of that name in a layered image, like `sketch`.
    labels: tuple[str, ...] = ()  # The labels of the mask to fill; by default all.
    sketch: Path | None = None
    colors: Path | None = None
    protect: Path | None = None
    reference: tuple[Path | None, ...] = ()  # Photographs, copies or line drawings of the same surface.
    reference_mask: tuple[Path | None, ...] = ()  # For each reference, what must not be used.
    reference_points: tuple[Path | None, ...] = ()  # For each reference, a JSON file of point pairs.
    repeats: Literal["auto", "search", "off"] = "auto"
    repeat_from: tuple[tuple[int, int], ...] = ()  # The (x, y) of intact copies.
    model: str | Path | None = None  # A directory or a Hub id.
    # For a pretrained inpainter of diffusers as the model.
    prompt: str = Field("", max_length=2000)
    lora: str | Path | None = None
    controlnet: str | Path | None = None
    preset: str = "default"
    seed: int = Field(0, ge=0, lt=2**62)
    steps: int | None = Field(None, ge=1, le=1000)
    grow: int = Field(0, ge=0, le=500)
    invert_mask: bool | None = None  # If None, a mask whose polarity is in doubt is rejected.
    detected: bool = False  # Without a mask, detect one. With a mask, record that it came from detection.
    sensitivity: float = Field(DEFAULT_SENSITIVITY, ge=0, le=1)
    spots: Path | None = None  # A mask of sample damage, to which detection is restricted by color.
    candidates: int = Field(1, ge=1, le=MAX_CANDIDATE_COUNT)
    strength: float = Field(DEFAULT_STRENGTH, ge=0, le=1)
    style: str | None = None  # A name in the library, or "auto".
    style_image: Path | None = None
    styles: Path | None = None  # A directory of additional named styles.
    style_strength: float = Field(1.0, ge=0, le=1)
    style_scale: float = Field(1.0, ge=0.05, le=20)
    style_map: Path | None = None  # A JSON file with a style for each shape of the sketch.
    perspective: Literal["auto", "flat"] = "auto"
    wall_corners: Corners | None = None
    # The corrections of enhance. A reference restores color, like `color_area`.
    illumination: bool = False
    veil: Literal["soot", "dust"] | None = None
    color_area: Path | None = None  # A mask of a better-kept area.
    false_color: bool = False
    amount: float = Field(1.0, ge=0, le=1)
    # Additional images to write beside the result.
    layer: bool = False
    hatched: bool = False
    removed: bool = False
    structure: bool = False
    uncertainty: bool = False
    note: str = Field("", max_length=10_000)
    # Attribution, for the record and the XMP. A project keeps it for its later steps.
    operator: AttributionText = ""
    site: AttributionText = ""
    object_id: AttributionText = ""
    overwrite: bool = False  # Never applies to an input.

    def __init__(self, **fields: Any) -> None:
        if fields.get("mask") == "auto":
            fields |= {"mask": None, "detected": True}
        if isinstance(image := fields.get("image"), str | Path) and Path(image, PROJECT_INDEX_NAME).is_file():
            fields["project"] = fields.get("project") or image
        fields["image"] = image or fields.get("project")
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise IntonacoError(describe_validation_error(error)) from error

    @field_validator("labels", mode="before")
    @classmethod
    def convert_labels(cls, labels: Any) -> tuple[str, ...]:
        return tuple(map(str, labels if isinstance(labels, list | tuple | set) else [] if labels is None else [labels]))

    @field_validator(*REFERENCE_ROLES, mode="before")
    @classmethod
    def convert_paths(cls, paths: Any) -> Any:
        return paths if isinstance(paths, list | tuple) else () if paths is None else (paths,)

    @model_validator(mode="after")
    def check_references(self) -> Self:
        for name in REFERENCE_ROLES[1:]:
            if (count := len(getattr(self, name))) > len(self.reference):
                raise ValueError(f"{name} has {count} files for {len(self.reference)} references")
        if self.task == "enhance" and not any(getattr(self, name) for name in ENHANCEMENT_FIELDS):
            raise ValueError(f"enhance needs at least one of {', '.join(ENHANCEMENT_FIELDS)}")
        if self.task == "enhance" and len(self.reference) + bool(self.color_area) > 1:
            raise ValueError("enhance restores color from one reference, or else from color_area")
        return self

    @model_validator(mode="after")
    def check_task(self) -> Self:
        check_preset(self.preset, PRESETS[self.task])
        if self.detected and self.task != "restore":
            raise ValueError("Only restore can detect its own mask")
        for name in get_unused_fields(self.task):
            if getattr(self, name) != Job.model_fields[name].default and getattr(self, name) is not False:
                raise ValueError(f"{name} does not apply to {self.task}")
        may_have_layers = is_layered_name(self.image) or (self.image.is_dir() and not self.project)
        if self.task not in MASKLESS_TASKS and self.mask is None and not self.runs_detection and not may_have_layers:
            raise ValueError(MISSING_MASK_MESSAGE)
        if self.labels and self.runs_detection:
            raise ValueError("labels need a mask file")
        if not self.runs_detection and (self.spots or self.sensitivity != DEFAULT_SENSITIVITY):
            raise ValueError("spots and sensitivity need the mask auto")
        if self.task == "detect" and self.output and FORMAT_BY_SUFFIX.get(self.output.suffix.lower()) == "jpeg":
            raise ValueError("A mask needs a lossless format, such as .png")
        if self.runs_detection and self.invert_mask:
            raise ValueError("A detected mask cannot be inverted")
        return self

    @property
    def runs_detection(self) -> bool:
        return self.task == "detect" or (self.detected and self.mask is None)

    @property
    def writes_layers(self) -> bool:
        if self.task == "detect" or (self.project and not self.output):
            return False
        return is_layered_name(self.output if self.output and not self.output.is_dir() else self.image)

    @property
    def inputs(self) -> dict[str, Path]:
        return {
            f"{name}-{number}" if number > 1 else name: path
            for name in INPUT_ROLES
            for number, path in enumerate(getattr(self, name) if name in REFERENCE_ROLES else [getattr(self, name)], 1)
            if path
        }

    @property
    def attribution(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in ATTRIBUTION_FIELDS if getattr(self, name)}

    def copy_with(self, **changes: Any) -> "Job":
        return Job(**dict(self) | changes)

    def replace_inputs(self, paths: Mapping[str, Path | None]) -> "Job":
        """`paths` are by role, as in `inputs`."""
        return self.copy_with(**group_roles({**self.inputs, **paths}))
