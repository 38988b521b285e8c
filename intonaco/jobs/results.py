"""Builds the record and the result of a job."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from ..io.storage import FORMAT_BY_SUFFIX
from ..io.styles import hash_styles
from ..models import BUNDLED_MODELS, hash_model, resolve_model_name
from ..pipelines.errors import IntonacoError
from ..pipelines.masks import merge_masks
from ..pretrained import ADAPTER_WEIGHT_NAMES, PretrainedModel, find_adapter_weights, hash_weights
from .inputs import JobInputs, hash_pixels
from .job import PRETRAINED_FIELDS, Job
from .origins import REPEAT_SOURCE
from .record import FileEntry, Record, Request, Step, encode_generated_mask, get_library_versions, read_sidecar_record
from .settings import encode_settings
from .tasks import compute_fraction


@dataclass(frozen=True)
class Result:
    job: Job
    files: dict[str, Path]  # By role: result, candidate-2, disagreement, layer, ...
    record: Record
    record_file: Path

    @property
    def path(self) -> Path:
        if "result" not in self.files:
            raise IntonacoError("The result is stored in the project; give `output`, or call `export_image`.")
        return self.files["result"]

    @property
    def remarks(self) -> list[str]:
        return list_remarks(self.record)


def list_remarks(record: Record) -> list[str]:
    is_fill = record.task in ("restore", "rebuild")
    is_jpeg = FORMAT_BY_SUFFIX.get(Path(record.outputs["result"].path).suffix.lower()) == "jpeg"
    remarks = {
        "The mask is empty, so the image is unchanged.": is_fill and record.altered_share == 0,
        "The mask covers more than half of the image; if white is the intact part, invert it.": (
            "mask" in record.inputs and record.altered_share > 0.5
        ),
        "JPEG is lossy, so intact pixels change slightly; PNG and TIFF keep them exactly.": is_jpeg,
        "The image holds an earlier fill whose record was not found beside it.": record.earlier_fills_unknown,
        "The image was edited after its last recorded step, so the record does not cover every change.": any(
            step.input_edited for step in (*record.earlier, record)
        ),
        "The colors are false: they were stretched to reveal traces, and do not show the pigments.": any(
            step.settings.get("false_color") and step.altered_share for step in (*record.earlier, record)
        ),
        f"Damage was detected on {record.detected_share or 0:.1%} of the image; check it on the overlay.": (
            record.detected_share is not None
        ),
        f"{record.review_count} uncertain region(s) {'were not filled' if is_fill else 'are in the mask too'}: "
        "they are amber on the overlay, and listed in the record.": record.review_count > 0,
    }
    return [text for text, applies in remarks.items() if applies] + describe_sources(record) + record.warnings


def describe_sources(step: Step) -> list[str]:
    shares = step.origins[0].transferred_shares if step.origins else {}
    names = {source: "repeats elsewhere in the image" if source == REPEAT_SOURCE else source for source in shares}
    return [f"{share:.1%} of the fill was transferred from {names[source]}." for source, share in shares.items()]


def describe_change(step: Step) -> str:
    if step.mean_change is None or step.max_change is None:
        verb = "open to cleaning" if step.task == "clean" else "filled"
        return " ".join([f"{step.altered_share:.1%} of the pixels were {verb}.", *describe_sources(step)])
    subject = (
        "Cleaning" if step.task == "clean" else "False color" if step.settings.get("false_color") else "Enhancement"
    )
    return (
        f"{subject} changed {step.altered_share:.1%} of the pixels, by {255 * step.mean_change:.1f} of 255 levels "
        f"on average and {255 * step.max_change:.0f} at most."
    )


def check_model_options(job: Job, pipeline: Any) -> None:
    is_pretrained = isinstance(pipeline, PretrainedModel)
    own_fields = ("preset", "colors", "uncertainty", "structure", "style", "style_image", "style_map", "wall_corners")
    for name in own_fields if is_pretrained else PRETRAINED_FIELDS:
        if getattr(job, name) != Job.model_fields[name].default:
            raise IntonacoError(
                f"{name} {'does not apply to' if is_pretrained else 'needs'} a pretrained inpainter as the model."
            )
    if is_pretrained and job.runs_detection:
        raise IntonacoError("A pretrained inpainter cannot detect damage; run detect first, and give its mask.")


def describe_model(job: Job, pipeline: Any, directory: Path) -> FileEntry:
    if job.task == "enhance":
        return FileEntry(path="bundled", sha256="")
    source, digest = resolve_model_name(job.model, pipeline.model_kind), hash_model(pipeline)
    if isinstance(source, str):
        return FileEntry(path=f"hub:{source}", sha256=digest)
    if source.resolve() == BUNDLED_MODELS[pipeline.model_kind].resolve():
        return FileEntry(path="bundled", sha256=digest)
    return FileEntry.from_path(source, directory, digest)


def describe_adapter(role: str, name: str | Path, directory: Path) -> FileEntry:
    digest = hash_weights([find_adapter_weights(role, name)])
    return (
        FileEntry.from_path(Path(name), directory, digest)
        if Path(name).exists()
        else FileEntry(path=f"hub:{name}", sha256=digest)
    )


def build_request(job: Job, pipeline: Any, hashes: dict[str, str], directory: Path) -> Request:
    check_model_options(job, pipeline)
    return Request(
        task=job.task,
        settings=encode_settings(job),
        note=job.note,
        attribution=job.attribution,
        inputs={role: FileEntry.from_path(path, directory, hashes[role]) for role, path in job.inputs.items()},
        model=describe_model(job, pipeline, directory),
        adapters={
            role: describe_adapter(role, name, directory)
            for role in ADAPTER_WEIGHT_NAMES
            if (name := getattr(job, role))
        },
        styles=FileEntry.from_path(job.styles, directory, hash_styles(job.styles)) if job.styles else None,
        versions=get_library_versions(),
    )


def build_record(
    job: Job, request: Request, pipeline: Any, inputs: JobInputs, outputs: dict[str, FileEntry], fields: dict[str, Any]
) -> Record:
    history, is_cuda = inputs.history, pipeline.device.type == "cuda"
    generated_mask = merge_masks(inputs.mask, history.generated_mask)
    mask_record = read_sidecar_record(job.mask) if job.mask else None
    return Record(
        **dict(request),
        **fields,
        mask_detected=job.detected or job.runs_detection or (mask_record is not None and mask_record.task == "detect"),
        input_edited=history.is_edited,
        outputs=outputs,
        pixels_sha256=hash_pixels(inputs.image),
        device=f"cuda {torch.cuda.get_device_name()}" if is_cuda else f"cpu {torch.backends.cpu.get_cpu_capability()}",
        threads=torch.get_num_threads(),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        generated_share=0 if generated_mask is None else compute_fraction(generated_mask),
        generated_mask=None if generated_mask is None else encode_generated_mask(generated_mask),
        warnings=inputs.warnings,
        earlier=history.steps,
        earlier_fills_unknown=history.is_incomplete,
    )
