"""The schema of a record's `settings`. It is independent of `Job`, whose names and defaults may change."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from .job import Job, get_unused_fields


class RecordSettings(BaseModel):
    """Keys and defaults are part of the record format. A default is what a record without that key means.

    If a field of `Job` is renamed, give the field here the new name, and the stored key as its alias.
    """

    model_config = ConfigDict(extra="forbid", validate_by_name=True, serialize_by_alias=True)

    preset: str = "default"
    seed: int = 0
    steps: int | None = None
    grow: int = 0
    invert_mask: bool = False
    labels: list[str] = []
    detected: bool = False
    sensitivity: float = 0.5
    candidates: int = 1
    strength: float = 0.3
    style: str | None = None
    style_strength: float = 1.0
    style_scale: float = 1.0
    layer: bool = False
    hatched: bool = False
    removed: bool = False
    structure: bool = False
    uncertainty: bool = False
    repeats: str = "off"
    repeat_from: list[list[int]] = []
    prompt: str = ""
    perspective: str = "flat"
    wall_corners: list[list[float]] | None = None
    illumination: bool = False
    veil: str | None = None
    false_color: bool = False
    amount: float = 1.0


OMITTED_IF_DEFAULT = ("labels", "repeats", "repeat_from", "prompt", "perspective", "wall_corners")


def encode_settings(job: Job) -> dict[str, Any]:
    names = set(RecordSettings.model_fields) - set(get_unused_fields(job.task))
    settings = RecordSettings.model_validate(job.model_dump(include=names) | {"invert_mask": bool(job.invert_mask)})
    omitted = {
        name for name in OMITTED_IF_DEFAULT if getattr(settings, name) == RecordSettings.model_fields[name].default
    }
    return settings.model_dump(include=names - omitted)


def decode_settings(settings: dict[str, Any], task: str) -> dict[str, Any]:
    """Return the keyword arguments for `Job`."""
    return RecordSettings.model_validate(settings).model_dump(by_alias=False, exclude=set(get_unused_fields(task)))
