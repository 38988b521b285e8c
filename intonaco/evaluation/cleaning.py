"""Scores cleaning on simulated degradations, beside three filters at their best setting for each kind."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from skimage.restoration import denoise_tv_chambolle
from tqdm import tqdm

from ..data.dataset import Pixels
from ..data.degradations import HELD_OUT_DEGRADATIONS, TRAINING_DEGRADATIONS, to_uint8
from ..metrics import Lpips, compute_psnr, to_signed_tensor
from ..pipelines.errors import IntonacoError
from ..pipelines.presets import CLEANING_PRESETS
from .cases import Case
from .methods import create_generator
from .tables import ScoreReport, format_score_table

Filter = Callable[[Pixels], Any]
DEGRADATIONS = TRAINING_DEGRADATIONS | HELD_OUT_DEGRADATIONS


def denoise_total_variation(pixels: Pixels, weight: float) -> Pixels:
    return to_uint8(denoise_tv_chambolle(pixels / np.float32(255), weight, max_num_iter=40, channel_axis=2))


FILTERS: dict[str, list[Filter]] = {
    "median": [partial(cv2.medianBlur, ksize=size) for size in (3, 5)],
    "non-local-means": [
        partial(cv2.fastNlMeansDenoising, h=strength, templateWindowSize=size, searchWindowSize=15)
        for strength in (4, 8, 12, 17, 24)
        for size in (3, 5)
    ],
    "total-variation": [
        partial(denoise_total_variation, weight=weight) for weight in (0.005, 0.012, 0.025, 0.045, 0.08)
    ],
}


def add_degradation(target: Pixels, kind: str, rng: np.random.Generator) -> Pixels:
    return to_uint8(DEGRADATIONS[kind](target / np.float32(255), rng))


def score_cleaning(
    cases: Sequence[Case], method_names: Sequence[str], pipeline: Callable[[], Any], lpips: Lpips, seed: int
) -> ScoreReport:
    """The cases cycle through the kinds of degradation, and each is also cleaned without any."""
    methods = dict.fromkeys(["untouched", *(method_names or ["default", *FILTERS])])
    if unknown := set(methods) - {"untouched", *CLEANING_PRESETS, *FILTERS}:
        raise IntonacoError(
            f"There is no method {min(unknown)!r}; choose from {', '.join([*CLEANING_PRESETS, *FILTERS])}."
        )
    rng, scores = np.random.default_rng(seed), ScoreReport(["truth", *methods])

    def create_cleaner(method: str, pairs: list[tuple[Case, Pixels]]) -> Filter:
        if method in FILTERS:
            return max(
                FILTERS[method],
                key=lambda choice: sum(compute_psnr(choice(degraded), case.target) for case, degraded in pairs),
            )
        if method == "untouched":
            return np.asarray
        model = pipeline()
        return lambda degraded: model(degraded, preset=method, generator=create_generator(seed)).images[0]

    for kind_index, kind in enumerate(tqdm(list(DEGRADATIONS)[: len(cases)], unit="kind", delay=2, leave=False)):
        pairs = [(case, add_degradation(case.target, kind, rng)) for case in cases[kind_index :: len(DEGRADATIONS)]]
        cleaners = {method: create_cleaner(method, pairs) for method in methods}
        for case_index, (case, degraded) in enumerate(pairs):
            features, results = lpips.extract_features(to_signed_tensor(case.target)), []
            runs = [(kind, method, degraded) for method in methods]
            runs += [
                ("none", method, case.target) for method in methods if method in CLEANING_PRESETS and method != "paper"
            ]
            for degradation, method, source in runs:
                start_time = time.perf_counter()
                results.append(np.asarray(cleaners[method](source)))
                row = {
                    "case": case.name,
                    "wear": degradation,
                    "way": method,
                    "seconds": time.perf_counter() - start_time,
                }
                distance = lpips.compare_pixels(results[-1], features)
                scores.rows.append(row | {"psnr": compute_psnr(results[-1], case.target), "lpips": distance})
            if case_index == 0:
                scores.sheet_rows.append([case.target, *results[: len(methods)]])
    scores.sections = [
        "# Cleaning of simulated degradation",
        format_score_table([row for row in scores.rows if row["wear"] in TRAINING_DEGRADATIONS]),
        "## By kind of degradation",
        f"The first table omits intact images and the held-out kind, {', '.join(HELD_OUT_DEGRADATIONS)}.",
        format_score_table(scores.rows, "wear"),
    ]
    return scores
