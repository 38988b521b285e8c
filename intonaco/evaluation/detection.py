"""Scores detection on real or simulated damage, beside a morphological top-hat at its best setting."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..data.damage import expose_plaster
from ..data.dataset import Pixels
from ..data.degradations import to_uint8
from ..pipelines.engine.image_buffer import BinaryMask
from ..reports.visualization import tint_masked
from .cases import Case
from .tables import MAX_SHEET_ROWS, Row, ScoreReport, format_score_table

TOP_HATS = list(product(("light", "dark", "either"), (5, 11, 21, 41, 81)))
FROM_SPOTS = "from two spots (chosen from the true mask)"


def apply_top_hat(pixels: Pixels, polarity: str, size: int) -> Pixels:
    gray, kernel = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    operations = {"light": [cv2.MORPH_TOPHAT], "dark": [cv2.MORPH_BLACKHAT]}
    selected = operations.get(polarity, [cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT])
    return np.asarray(np.max([cv2.morphologyEx(gray, operation, kernel) for operation in selected], 0))


def compute_iou_by_threshold(response: Pixels, target_mask: BinaryMask) -> NDArray[np.float64]:
    """Return the IoU of `response` >= level, for each of the 256 levels."""
    true_positives, false_positives = (
        np.bincount(response[part], minlength=256)[::-1].cumsum()[::-1] for part in (target_mask, ~target_mask)
    )
    return np.asarray(true_positives / (target_mask.sum() + false_positives))


def tune_top_hat(pairs: Sequence[tuple[Case, Pixels]]) -> Callable[[Pixels], BinaryMask]:
    totals = np.array(
        [
            sum(compute_iou_by_threshold(apply_top_hat(pixels, *setting), case.mask) for case, pixels in pairs)
            for setting in TOP_HATS
        ]
    )
    setting, threshold = np.unravel_index(totals.argmax(), totals.shape)
    return lambda pixels: apply_top_hat(pixels, *TOP_HATS[setting]) >= threshold


def select_two_spots(target_mask: BinaryMask) -> BinaryMask:
    """Return two disks of 9 px: at the deepest masked pixel, and at the deepest one far from it."""
    depth, spots = ndimage.distance_transform_edt(np.pad(target_mask, 1))[1:-1, 1:-1], np.zeros_like(target_mask)
    rows, columns = np.indices(target_mask.shape)
    for _ in range(2):
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        distance = np.hypot(rows - row, columns - column)
        spots |= (distance < 4.5) & (depth.max() > 0)
        depth[distance < max(target_mask.shape) / 4] = 0
    return spots


def measure_overlap(detected: BinaryMask, target_mask: BinaryMask) -> Row:
    true_positives = np.count_nonzero(detected & target_mask)
    denominators = {"precision": detected, "recall": target_mask, "iou": detected | target_mask}
    return {name: true_positives / max(1, int(denominator.sum())) for name, denominator in denominators.items()} | {
        "marked": detected.mean()
    }


def score_detection(cases: Sequence[Case], is_real: bool, pipeline: Any, seed: int) -> ScoreReport:
    """Unless the damage `is_real`, plaster is first simulated under each case's mask."""
    rng, groups = np.random.default_rng(seed), defaultdict(list)
    for case in cases:
        simulated = (
            None if is_real else expose_plaster(case.target / np.float32(255), case.mask.astype(np.float32), rng)
        )
        pixels = case.target if simulated is None else to_uint8(simulated)
        groups[case.name if is_real else case.mask_kind].append((case, pixels))
    scores = ScoreReport(["image", "true mask", "default", "confident", "from two spots", "top-hat"])
    for group, pairs in groups.items():
        baseline = tune_top_hat(pairs)
        for case, pixels in pairs:
            damage = pipeline.map_damage(pixels)
            masks = {
                "default": damage.mask,
                "confident": damage.confident_mask,
                FROM_SPOTS: pipeline.find_damage(pixels, spots=select_two_spots(case.mask)),
                "top-hat": baseline(pixels),
            }
            labels = {"case": case.name, "damage": group}
            scores.rows += [
                labels | {"way": method} | measure_overlap(mask, case.mask) for method, mask in masks.items()
            ]
            if not is_real:
                damage = pipeline.map_damage(case.target)
                scores.rows += [
                    labels | {"damage": "none", "way": method, "marked": mask.mean()}
                    for method, mask in {"default": damage.mask, "confident": damage.confident_mask}.items()
                ]
            if case is pairs[0][0] or len(scores.sheet_rows) < MAX_SHEET_ROWS // 2:
                scores.sheet_rows.append(
                    [pixels, *(tint_masked(pixels, mask) for mask in (case.mask, *masks.values()))]
                )
    title = f"# Detection of {'real' if is_real else 'simulated'} damage"
    scores.sections = [title, format_score_table(scores.rows, "damage")]
    return scores
