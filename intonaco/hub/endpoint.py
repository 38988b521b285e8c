"""Serves an exported model under the contract of Hugging Face Inference Endpoints."""

import base64
import tempfile
from pathlib import Path
from typing import Any

from ..jobs.job import INPUT_ROLES, PRETRAINED_FIELDS, Job
from ..jobs.outputs import get_default_name
from ..jobs.record import get_record_path, read_record
from ..jobs.serving import MAX_SERVED_BYTES, hide_directories, run_served_job
from ..models import get_model_kind, load_pipeline
from ..pipelines.errors import IntonacoError

TASKS = {"mural": ("restore", "clean", "detect", "enhance"), "building": ("rebuild",)}
# Every field that could name a file or a model is excluded from requests.
PARAMETERS = set(Job.model_fields) - {
    *INPUT_ROLES,
    *PRETRAINED_FIELDS,
    "output",
    "project",
    "model",
    "styles",
    "overwrite",
}
FORMATS = ("tif", "png", "webp", "jpg")


def decode_file(role: str, text: Any) -> bytes:
    if not isinstance(text, str):
        raise IntonacoError(f"inputs.{role} must be a file in base64.")
    if len(text) > MAX_SERVED_BYTES * 4 // 3:
        raise IntonacoError(f"inputs.{role} is past the limit of {MAX_SERVED_BYTES // 10**6} MB.")
    try:
        return base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True)
    except ValueError as error:
        raise IntonacoError(f"inputs.{role} is not base64; paths and URLs are not accepted.") from error


class EndpointHandler:
    def __init__(self, path: str = "") -> None:
        self.model = Path(path).resolve()
        self.tasks = TASKS[get_model_kind(self.model)]
        load_pipeline(self.tasks[0], self.model)

    def __call__(self, data: Any) -> dict[str, Any]:
        data = data if isinstance(data, dict) else {}
        inputs, parameters = data.get("inputs"), data.get("parameters") or {}
        inputs = {"image": inputs} if isinstance(inputs, str) else inputs
        if not isinstance(inputs, dict) or "image" not in inputs or not isinstance(parameters, dict):
            raise IntonacoError('Send JSON: {"inputs": {"image": BASE64, "mask": BASE64}, "parameters": {...}}.')
        settings = {"task": self.tasks[0]} | parameters
        if inputs.get("mask") == "auto":
            inputs, settings = inputs | {"mask": None}, settings | {"detected": True}
        file_format = settings.pop("format", None)
        if unknown := sorted(set(inputs) - {*INPUT_ROLES, "record"}) + sorted(set(settings) - PARAMETERS):
            raise IntonacoError(f"A request cannot have {unknown[0]!r}.")
        if settings["task"] not in self.tasks:
            raise IntonacoError(f"This model serves the task {' or '.join(self.tasks)}.")
        if file_format not in (None, *FORMATS):
            raise IntonacoError(f"The format must be one of {', '.join(FORMATS)}.")

        with tempfile.TemporaryDirectory() as directory, hide_directories(Path(directory)):
            files = {
                role: Path(directory, role) for role, text in inputs.items() if text is not None or role == "image"
            }
            for role, path in files.items():
                path.write_bytes(decode_file(role, inputs[role]))
            if record := files.pop("record", None):  # The record of an earlier result.
                read_record(record)
                record.rename(get_record_path(files["image"]))
            suffix = (
                f".{file_format}" if file_format else Path(get_default_name(settings["task"], files["image"])).suffix
            )
            result = run_served_job(
                Job(**files, **settings, model=self.model, output=Path(directory, f"result{suffix}"))
            )
            encoded = {role: base64.b64encode(path.read_bytes()).decode() for role, path in result.files.items()}
        return {
            "image": encoded.pop("result"),
            "format": suffix[1:],
            "further": encoded,
            "record": result.record.model_dump(mode="json"),
            "remarks": result.remarks,
        }
