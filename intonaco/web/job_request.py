"""A job as the browser requests it, with the editor's state at that moment."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..models import PIPELINE_CLASSES
from ..pipelines.presets import DEFAULT_SENSITIVITY
from .job_executor import JobStatus
from .journal import Mark, Point
from .marks import rasterize_layer
from .session import EditorSession
from .summaries import FILL_TASKS

# The fields of `Job` that a visitor may set. None of them names a path on the server.
JobOption = Literal[
    "preset", "prompt", "seed", "candidates", "grow", "repeats", "strength", "style", "style_strength",
    "style_scale", "perspective", "illumination", "veil", "false_color", "amount", "operator", "site", "object_id",
]  # fmt: skip
FileOption = Literal["style_image", "earlier"]


class JobRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    action: str
    options: dict[JobOption, Any] = {}
    files: dict[FileOption, str] = {}  # Asset names.
    point: Point | None = None  # A pixel of the filled region to which the job is restricted.
    candidate: int = Field(0, ge=0)
    sensitivity: float = Field(DEFAULT_SENSITIVITY, ge=0, le=1)
    live: bool = False
    color_source: Literal["", "sample", "reference"] = ""
    distance: str = Field("", max_length=40)  # Between the two points of the scale, with its unit.


@dataclass(frozen=True)
class JobContext:
    session: EditorSession
    request: JobRequest
    status: JobStatus
    models: dict[str, str]  # As `ProjectStore.read_models` returns them.
    marks: list[Mark]
    head: int
    is_head_live: bool

    def get_model(self, task: str) -> str | None:
        if task in FILL_TASKS and "inpainter" in self.models:
            return self.models["inpainter"]
        return self.models.get(PIPELINE_CLASSES[task].model_kind) if task in PIPELINE_CLASSES else None

    def list_marks(self, layer: str) -> list[Mark]:
        return [mark for mark in self.marks if mark.layer == layer]

    def list_points(self, layer: str) -> list[Point]:
        return [point for mark in self.list_marks(layer) for point in mark.points]

    def rasterize_layer(self, layer: str) -> Any:
        return rasterize_layer(self.marks, layer, self.session.assets)
