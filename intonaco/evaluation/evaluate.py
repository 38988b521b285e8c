"""Selects the cases and the kind of score, and writes the tables."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from ..metrics import Lpips
from ..models import get_model_kind, load_pipeline, select_device
from ..pipelines.errors import IntonacoError
from .cases import has_cases, has_real_damage, load_cases, save_cases
from .cleaning import score_cleaning
from .detection import score_detection
from .enhancement import score_enhancement
from .evidence import score_references, score_repeats
from .inpainting import score_fills
from .methods import create_directory_method, create_named_method, list_default_methods

OUTPUT_NAMES = {"scores.md", "scores.csv", "sheet.png", "cases"}
TASKS = {"mural": "restore", "building": "rebuild", "cleaning": "clean", "detection": "detect"}
SIMULATED_KINDS = ("reference", "repeats", "enhancement")


@torch.no_grad()
def run_evaluation(
    source: Path,
    output: Path,
    kind: str | None = None,
    model: str | None = None,
    method_names: Sequence[str] = (),
    result_directories: Sequence[Path] = (),
    count: int | None = None,
    heavy: bool = False,
    seed_count: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> str:
    """Return the tables, and save them in `output` with every score and a contact sheet."""
    if output.exists() and {path.name for path in output.iterdir()} - OUTPUT_NAMES:
        raise IntonacoError(f"{output} holds other files; choose a new directory for the scores.")
    if not overwrite and any(output.glob("*")):
        raise IntonacoError(f"{output} holds an earlier evaluation; choose a new directory, or pass --overwrite.")
    model_kind = get_model_kind(model) if model else "mural"
    if (kind := kind or model_kind) in SIMULATED_KINDS and (method_names or result_directories or seed_count):
        raise IntonacoError(f"--way, --results and --seeds do not apply to --kind {kind}.")
    is_real = has_real_damage(source)
    if is_real and (kind != "detection" or heavy):
        raise IntonacoError(f"{source} has no truth/, so it serves only --kind detection, with its own masks.")
    if kind in ("cleaning", "detection") and (
        result_directories or seed_count or (method_names and kind == "detection")
    ):
        raise IntonacoError("--results and --seeds are for fills, and --way for fills and cleaning.")
    pipeline = partial(load_pipeline, TASKS.get(kind, TASKS[model_kind]), model)
    if kind == "repeats":
        return score_repeats(source, count, pipeline(), Lpips(select_device()), seed).save_files(output)
    cases = load_cases(source, count, heavy, seed)
    if kind == "enhancement":
        return score_enhancement(cases, seed).save_files(output)
    if kind == "reference":
        return score_references(cases, pipeline(), Lpips(select_device()), seed).save_files(output)
    if kind == "detection":
        return score_detection(cases, is_real, pipeline(), seed).save_files(output)
    if kind == "cleaning":
        return score_cleaning(cases, method_names, pipeline, Lpips(select_device()), seed).save_files(output)
    names = dict.fromkeys(method_names or ([] if result_directories else list_default_methods(kind)))
    methods = [
        *(create_named_method(name, kind, pipeline) for name in names),
        *map(create_directory_method, result_directories),
    ]
    if (heavy or not has_cases(source)) and not source.resolve().is_relative_to(output.resolve()):
        save_cases(cases, output / "cases")
    return score_fills(
        cases, methods, kind, Lpips(select_device()), seed_count or (4 if kind == "mural" else 1), seed
    ).save_files(output)
