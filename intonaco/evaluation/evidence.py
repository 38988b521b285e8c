"""Scores fills from simulated references, and fills from repeats in whole images."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..data.dataset import Pixels, iterate_images, list_entries
from ..data.references import simulate_reference
from ..metrics import Lpips
from ..pipelines.engine.image_buffer import BinaryMask, ImageBuffer
from ..pipelines.errors import IntonacoError
from ..pipelines.evidence.evidence_fill import EvidenceFill
from ..pipelines.evidence.references import Reference
from ..pipelines.evidence.registration import RegistrationError
from ..pipelines.image_ops import Box
from .cases import GENERATED_CASE_COUNT, Case
from .inpainting import CaseScorer
from .methods import EvaluationMethod, create_generator, run_telea
from .tables import MAX_SHEET_ROWS, Row, ScoreReport, format_score_table

MIN_WHOLE_IMAGE_SIZE, MAX_WHOLE_IMAGE_SIZE = 480, 2048
RADIUS_RANGE, SCORED_SIZE = (20, 48), 128  # Of an elliptic mask, and of the square around it that is scored.
UNSKETCHED = EvaluationMethod("", run_telea)


def fill_with_evidence(
    pipeline: Any, target: Pixels, mask: BinaryMask, seed: int, **sources: Any
) -> tuple[Pixels, Row]:
    """Return the result, with its time and its transferred fraction."""
    buffer, start_time = ImageBuffer(target * ~mask[..., None]), time.perf_counter()

    def generate(remaining_mask: BinaryMask, sketch: BinaryMask | None) -> None:
        pipeline(buffer, remaining_mask, sketch, generator=create_generator(seed), output_type="buffer")

    transfers = EvidenceFill(buffer, mask, **sources).fill_variant(generate)
    fraction = sum(transfer.mask.sum() for transfer in transfers) / mask.sum()
    return buffer.pixels, {"transferred": fraction, "seconds": time.perf_counter() - start_time}


def is_accepted(case: Case, reference: Reference) -> bool:
    try:
        return bool(EvidenceFill(ImageBuffer(case.damaged), case.mask, [reference]).registered)
    except RegistrationError:
        return False


def score_references(cases: Sequence[Case], pipeline: Any, lpips: Lpips, seed: int) -> ScoreReport:
    """A refused reference scores as no reference. The unrelated one for each case is that of the previous case."""
    names = ["no reference", "color reference", "gray reference"]
    report, rng = ScoreReport(["truth", "damaged", *names]), np.random.default_rng(seed)
    references = [
        [Reference(case.name, ImageBuffer(simulate_reference(case.target, rng, is_gray))) for is_gray in (False, True)]
        for case in cases
    ]
    refused_count = 0
    for case, pair in zip(tqdm(cases, unit="case", delay=2, leave=False), references, strict=True):
        scorer, fills = CaseScorer(case, lpips, False), [fill_with_evidence(pipeline, case.target, case.mask, seed)]
        for reference in pair:
            try:
                fills.append(fill_with_evidence(pipeline, case.target, case.mask, seed, references=[reference]))
            except RegistrationError:
                fills.append(fills[0])
                refused_count += 1
        for name, (result, row) in zip(names, fills, strict=True):
            report.rows.append({"case": case.name, "way": name} | scorer.score_result(result, UNSKETCHED) | row)
        if len(report.sheet_rows) < MAX_SHEET_ROWS:
            report.sheet_rows.append([case.target, case.damaged, *(result for result, _ in fills)])
    unrelated = [is_accepted(case, references[index - 1][0]) for index, case in enumerate(cases) if len(cases) > 1]
    report.sections += [
        "# Scores with simulated references",
        format_score_table(report.rows),
        f"{refused_count} of {2 * len(cases)} true references were refused. "
        f"{sum(unrelated)} of {len(unrelated)} unrelated references were accepted.",
    ]
    return report


def generate_whole_cases(source: Path, count: int, seed: int) -> Iterator[tuple[Pixels, BinaryMask, Box]]:
    """Yield an image, an elliptic mask at a random position, and the square around the mask."""
    rng, entries = np.random.default_rng(seed), list_entries([source])
    images = islice(iterate_images(entries, rng), count * len(entries))
    for image in islice((image for image in images if min(image.size) >= MIN_WHOLE_IMAGE_SIZE), count):
        target = np.array(
            image.create_preview(max(MAX_WHOLE_IMAGE_SIZE, max(image.size) * MIN_WHOLE_IMAGE_SIZE // min(image.size)))
        )
        top, left = rng.integers(np.subtract(target.shape[:2], SCORED_SIZE)).tolist()
        box, mask = Box(0, 0, SCORED_SIZE, SCORED_SIZE).shift_bounds(top, left), np.zeros(target.shape[:2], bool)
        mask[box.slices] = (
            np.hypot(*((np.indices(box.size) - SCORED_SIZE / 2) / rng.uniform(*RADIUS_RANGE, (2, 1, 1)))) < 1
        )
        yield target, mask, box


def score_repeats(source: Path, count: int | None, pipeline: Any, lpips: Lpips, seed: int) -> ScoreReport:
    """Group the cases by the strictest mode that finds a repeat, and compare that repeat with the generated fill."""
    report, cases = (
        ScoreReport(["truth", "generated", "repeat"]),
        generate_whole_cases(source, count or GENERATED_CASE_COUNT, seed),
    )
    for index, (target, mask, box) in enumerate(tqdm(cases, unit="case", delay=2, leave=False)):
        fills, group = {"generated": fill_with_evidence(pipeline, target, mask, seed)}, "none found"
        for mode in ("auto", "search"):
            if (fill := fill_with_evidence(pipeline, target, mask, seed, repeats=mode))[1]["transferred"]:
                fills["repeat"], group = fill, f"found by {mode}"
                break
        scorer = CaseScorer(Case("", target[box.slices], mask[box.slices], mask[box.slices]), lpips, False)
        for name, (result, row) in fills.items():
            scores = scorer.score_result(result[box.slices], UNSKETCHED)
            report.rows.append({"case": str(index), "repeat": group, "way": name} | scores | row)
        if group == "found by auto" and len(report.sheet_rows) < MAX_SHEET_ROWS:
            report.sheet_rows.append([target[box.slices], *(result[box.slices] for result, _ in fills.values())])
    if not report.rows:
        raise IntonacoError(f"{source} has no image with sides of {MIN_WHOLE_IMAGE_SIZE} px or more.")
    report.sections += ["# Scores with repeats", format_score_table(report.rows, "repeat")]
    return report
