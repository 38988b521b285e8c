"""Scores each inpainting method on each case."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, stats
from tqdm import tqdm

from ..metrics import (
    Lpips,
    compute_masked_psnr,
    compute_psnr,
    compute_sketch_consistency,
    compute_ssim,
    compute_style_score,
    to_signed_tensor,
)
from ..pipelines.engine.image_buffer import to_tensor
from ..reports.visualization import compute_disagreement_map, rank_by_distance_to_mean
from .cases import Case
from .methods import EvaluationMethod, transform_sketch
from .tables import MAX_SHEET_ROWS, Row, ScoreReport, format_score_table, format_spread_table


class CaseScorer:
    """Scores results for one case."""

    def __init__(self, case: Case, lpips: Lpips, for_buildings: bool) -> None:
        self.case, self.lpips, self.for_buildings = case, lpips, for_buildings
        self.target, self.mask = to_signed_tensor(case.target), to_tensor(case.mask)
        self.target_features = lpips.extract_features(self.target)

    def score_result(self, pixels: NDArray[np.uint8], method: EvaluationMethod) -> Row:
        result = to_signed_tensor(pixels)
        features = self.lpips.extract_features(result)
        scores = {
            "psnr": compute_psnr(pixels, self.case.target),
            "hole_psnr": float(compute_masked_psnr(result, self.target, self.mask)),
            "ssim": compute_ssim(pixels, self.case.target),
            "lpips": float(self.lpips.compute_distances(features, self.target_features)),
        }
        if self.for_buildings or method.sketch_kind:
            strokes = transform_sketch(self.case, method.sketch_kind or "clear")
            scores["sketch_consistency"] = compute_sketch_consistency(result, to_tensor(strokes), self.mask)
        if self.for_buildings:
            scores["style_score"] = compute_style_score(features, self.target_features, self.mask)
        return scores

    def measure_spread(
        self, method: EvaluationMethod, first: NDArray[np.uint8], first_scores: Row, additional_seeds: range
    ) -> Row:
        """Return the scores' variation over seeds, and the correlation of the fills' disagreement with the error."""
        case, results = self.case, [first, *(method.fill_case(self.case, seed) for seed in additional_seeds)]
        scores = [first_scores, *(self.score_result(result, method) for result in results[1:])]
        statistics: dict[str, Any] = {"max": np.max, "min": np.min, "mean": np.mean, "variance": np.var}
        row: Row = {
            f"{key}_{name}": statistic([score[key] for score in scores])
            for key in ("ssim", "lpips")
            for name, statistic in statistics.items()
        }
        fills = [result[case.mask] for result in results]
        error = np.abs(fills[rank_by_distance_to_mean(fills)[0]].astype(int) - case.target[case.mask]).mean(1)
        predictors = {
            "by_disagreement": compute_disagreement_map(fills, case.mask),
            "by_distance": ndimage.distance_transform_edt(case.mask),
        }
        return row | {
            name: stats.spearmanr(predictor[case.mask], error).statistic for name, predictor in predictors.items()
        }


def score_fills(
    cases: Sequence[Case], methods: Sequence[EvaluationMethod], kind: str, lpips: Lpips, seed_count: int, seed: int
) -> ScoreReport:
    scores, spreads = ScoreReport(["truth", "damaged", *(method.label for method in methods)]), []
    rows, sheet_rows, sections = scores.rows, scores.sheet_rows, scores.sections
    for case in tqdm(cases, unit="case", delay=2, leave=False):
        scorer, results = CaseScorer(case, lpips, kind == "building"), []
        for method in methods:
            start_time = time.perf_counter()
            results.append(method.fill_case(case, seed))
            seconds = {} if method.name.endswith("/") else {"seconds": time.perf_counter() - start_time}
            labels = {
                "case": case.name,
                "mask_kind": case.mask_kind,
                "share_lost": case.masked_fraction_bin,
                "way": method.label,
            }
            rows.append(labels | scorer.score_result(results[-1], method) | seconds)
            if method is methods[0] and method.is_seeded and seed_count > 1:
                spreads.append(scorer.measure_spread(method, results[0], rows[-1], range(seed + 1, seed + seed_count)))
        if len(sheet_rows) < MAX_SHEET_ROWS:
            sheet_rows.append([case.target, np.where(case.mask[..., None], np.uint8(255), case.target), *results])

    sections += [f"# {kind.capitalize()} scores", format_score_table(rows)]
    sections += [
        "## By kind of mask",
        format_score_table(rows, "mask_kind"),
        "## By masked fraction",
        format_score_table(rows, "share_lost"),
    ]
    if spreads:
        sections += [f"## Spread of {methods[0].label} over {seed_count} seeds", format_spread_table(spreads)]
    return scores
