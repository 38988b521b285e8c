"""Scores `enhance` on simulated degradation, beside CLAHE and gray-world white balance."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from skimage import color
from tqdm import tqdm

from ..data.dataset import Pixels
from ..data.fading import simulate_fading, simulate_uneven_light, simulate_veil, to_pixels
from ..data.references import simulate_reference
from ..pipelines.engine.image_buffer import ImageBuffer
from ..pipelines.enhancement.enhance import enhance_buffer
from ..pipelines.evidence.references import Reference
from ..pipelines.evidence.registration import RegistrationError
from .cases import Case
from .tables import MAX_SHEET_ROWS, ScoreReport, format_score_table

Degraded = tuple[Pixels, dict[str, Any]]  # With the arguments of `enhance_buffer` that correct it.


def simulate_fading_case(target: Pixels, rng: Generator, has_reference: bool) -> Degraded:
    faded, kept_area = simulate_fading(target, rng)
    reference = Reference("reference", ImageBuffer(simulate_reference(target, rng, keeps_tone=True)))
    return faded, {"reference": reference} if has_reference else {"color_area": kept_area}


DEGRADATIONS: dict[str, Callable[[Pixels, Generator], Degraded]] = {
    "uneven light": lambda target, rng: (simulate_uneven_light(target, rng), {"illumination": True}),
    "soot": lambda target, rng: (simulate_veil(target, rng, "soot"), {"veil": "soot"}),
    "dust": lambda target, rng: (simulate_veil(target, rng, "dust"), {"veil": "dust"}),
    "fading, from a reference": partial(simulate_fading_case, has_reference=True),
    "fading, from an area": partial(simulate_fading_case, has_reference=False),
}


def compute_color_error(result: Pixels, target: Pixels) -> float:
    return float(color.deltaE_ciede2000(color.rgb2lab(result), color.rgb2lab(target)).mean())


def apply_clahe(pixels: Pixels) -> Pixels:
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)
    lab[..., 0] = cv2.createCLAHE(2.0, (8, 8)).apply(lab[..., 0])
    return np.asarray(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB))


def apply_gray_world(pixels: Pixels) -> Pixels:
    means = pixels.mean((0, 1)) + 1e-6
    return to_pixels(pixels / 255 * means.mean() / means)


def apply_enhancement(pixels: Pixels, options: dict[str, Any]) -> Pixels:
    """A refused reference leaves the image as it is."""
    try:
        enhance_buffer(buffer := ImageBuffer(pixels.copy()), **options)
    except RegistrationError:
        return pixels
    return buffer.pixels


def score_enhancement(cases: Sequence[Case], seed: int) -> ScoreReport:
    names = ["unchanged", "enhance", "CLAHE", "gray-world", "enhance on the intact image"]
    report, rng = ScoreReport(["truth", *names]), np.random.default_rng(seed)
    for case in tqdm(cases, unit="case", delay=2, leave=False):
        for degradation, simulate in DEGRADATIONS.items():
            degraded, options = simulate(case.target, rng)
            results = [
                degraded,
                apply_enhancement(degraded, options),
                apply_clahe(degraded),
                apply_gray_world(degraded),
            ]
            results.append(apply_enhancement(case.target, options))
            report.rows += [
                {"case": case.name, "wear": degradation, "way": name, "ciede2000": compute_color_error(x, case.target)}
                for name, x in zip(names, results, strict=True)
            ]
            if len(report.sheet_rows) < MAX_SHEET_ROWS:
                report.sheet_rows.append([case.target, *results])
    report.sections += ["# Enhancement scores on simulated degradation", format_score_table(report.rows, "wear")]
    return report
