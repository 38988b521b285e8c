"""The inpainting methods that can be compared: presets, other tools, and other tools' files."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from ..data.dataset import Pixels
from ..data.sketches import SKETCH_TRANSFORMS
from ..io.images import read_image
from ..io.pairing import PairedFileIndex
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.errors import IntonacoError
from ..pipelines.legacy.steps import FillSteps
from ..pipelines.masks import check_size
from ..pipelines.presets import BUILDING_PRESETS, MURAL_PRESETS
from ..suggestions import suggest_lines
from .cases import Case

STEP_ABLATIONS = {
    "no-layout": FillSteps(layout=0),
    "no-network": FillSteps(network=None),
    "no-grain": FillSteps(grain=False),
}


@dataclass(frozen=True)
class EvaluationMethod:
    name: str
    fill_case: Callable[[Case, int], Pixels]  # From a case and a seed.
    sketch_kind: str = ""
    is_seeded: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} (sketch traced from the truth)" if self.sketch_kind else self.name


def create_generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def run_telea(case: Case, seed: int) -> Pixels:
    return np.asarray(cv2.inpaint(case.damaged, case.mask.astype(np.uint8), 3, cv2.INPAINT_TELEA))


def run_patchmatch(case: Case, seed: int) -> Pixels:
    from patchmatch import patch_match

    return np.asarray(patch_match.inpaint(case.damaged, case.mask * np.uint8(255), patch_size=3))


def transform_sketch(case: Case, kind: str) -> BinaryMask:
    return SKETCH_TRANSFORMS[kind](case.sketch, np.random.default_rng(0))


def list_optional_baselines() -> list[str]:
    return ["patchmatch"] if find_spec("patchmatch") else []


def list_default_methods(kind: str) -> list[str]:
    sketched = [f"default+{sketch_kind}" for sketch_kind in SKETCH_TRANSFORMS] if kind == "building" else []
    return ["default", *sketched, "telea", *list_optional_baselines()]


def create_named_method(name: str, kind: str, load_pipeline: Callable[[], Any]) -> EvaluationMethod:
    if name == "patchmatch" and not list_optional_baselines():
        raise IntonacoError("PatchMatch is not installed; it comes with the extra `peers`.")
    if name in ("telea", "patchmatch"):
        return EvaluationMethod(name, run_telea if name == "telea" else run_patchmatch)
    preset, _, sketch_kind = name.partition("+")
    presets = [*(MURAL_PRESETS if kind == "mural" else BUILDING_PRESETS), *STEP_ABLATIONS]
    if preset not in presets or sketch_kind not in ("", "suggested", *SKETCH_TRANSFORMS):
        raise IntonacoError(
            f"There is no method {name!r}; choose telea, patchmatch or one of {', '.join(presets)}, "
            f"to which you may add +{', +'.join(SKETCH_TRANSFORMS)} or +suggested."
        )
    pipeline = load_pipeline()

    def fill_case(case: Case, seed: int) -> Pixels:
        strokes = transform_sketch(case, sketch_kind) if sketch_kind in SKETCH_TRANSFORMS else None
        strokes = suggest_lines(pipeline, case.damaged, case.mask) if sketch_kind == "suggested" else strokes
        output = pipeline(
            case.damaged,
            case.mask,
            strokes,
            preset=STEP_ABLATIONS.get(preset, preset),
            generator=create_generator(seed),
        )
        return np.asarray(output.images[0])

    return EvaluationMethod(name, fill_case, sketch_kind if sketch_kind in SKETCH_TRANSFORMS else "", is_seeded=True)


def create_directory_method(directory: Path) -> EvaluationMethod:
    index = PairedFileIndex(directory, "result")

    def read_result(case: Case, seed: int) -> Pixels:
        if (path := index.find_file(Path(f"{case.name}.png"), directory)) is None:
            raise IntonacoError(f"{directory} has no result named {case.name}.")
        pixels = np.asarray(read_image(path).create_preview())
        check_size(pixels, case.mask.shape[:2], str(path))
        return pixels

    return EvaluationMethod(f"{directory.resolve().name}/", read_result)
