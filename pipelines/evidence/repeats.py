"""Fills a region from other copies of its motif in the same image."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from ..engine.image_buffer import BinaryMask
from ..errors import IntonacoError
from ..image_ops import Box
from .arrays import FloatImage, blur_array, blur_weighted, compute_distance_to
from .color_matching import blend_border, match_colors
from .registration import MaskedImage, project_box
from .repeat_search import Motif, Point, RepeatMatch, RepeatSearch, align_copy, list_motifs
from .transfer import Transfer, TransferTarget, measure_error

CLEAR_SIMILARITY = 0.75
# For each mode: the minimum correlation of a peak, the minimum similarity after alignment, and the pixels searched.
REPEAT_LIMITS = {"auto": (0.5, CLEAR_SIMILARITY, 1_500_000), "search": (0.25, 0.4, 60_000_000)}
MAX_OFFERED_COUNT = 4
MAX_SIMILARITY_GAP = 0.15  # A match this much weaker than the selected one is not combined with it.
MIN_RING_PIXELS = 100
MIN_AUTO_WIDTH = 32  # In pixels. The model fills a thinner region well, and the search would delay it.
RepeatPlan = list[tuple[Motif, list[RepeatMatch]]]


def match_points(
    search: RepeatSearch, motifs: Sequence[Motif], points: Sequence[Point]
) -> dict[int, list[RepeatMatch]]:
    """Assign each point to the index of the motif that it matches best, however weak that match is."""
    matches: dict[int, list[RepeatMatch]] = {}
    height, width = search.image.buffer.size
    for x, y in points:
        if not (0 <= x < width and 0 <= y < height):
            raise IntonacoError(f"The repeat source {x},{y} is outside the image, which is {width} x {height} px.")
        found = {
            index: match for index, motif in enumerate(motifs) for match in search.find_matches(motif, 0, (x, y))[:1]
        }
        if not found:
            raise IntonacoError(f"The repeat source {x},{y} has no intact area that matches a masked region.")
        index = max(found, key=lambda index: found[index].similarity)
        matches.setdefault(index, []).append(found[index])
    return matches


def select_motifs(
    mask: BinaryMask, mode: str, directed_mask: BinaryMask | None, skipped_boxes: Sequence[Box] = ()
) -> list[Motif]:
    """Return the motifs that fit the mode's search budget. Mode auto skips a motif that touches `directed_mask`."""
    if mode == "off":
        return []
    motifs, pixel_budget = [], REPEAT_LIMITS[mode][2]
    for motif in list_motifs(mask):
        is_directed = mode == "auto" and directed_mask is not None and directed_mask[motif.box.slices][motif.mask].any()
        cost = prod(mask.shape) / motif.search_factor**2
        is_thin = mode == "auto" and compute_distance_to(~motif.mask).max() < MIN_AUTO_WIDTH / 2
        if not (is_directed or is_thin or cost > pixel_budget or motif.box in skipped_boxes):
            motifs.append(motif)
            pixel_budget -= round(cost)
    return motifs


def plan_repeats(
    image: MaskedImage, mask: BinaryMask, mode: str, points: Sequence[Point], directed_mask: BinaryMask | None
) -> RepeatPlan:
    """Return the usable matches of each motif, best first."""
    search, plan = RepeatSearch(image), []
    pointed_motifs = list_motifs(mask, 0) if points else []
    pointed = match_points(search, pointed_motifs, points)
    plan += [(pointed_motifs[index], matches) for index, matches in pointed.items()]
    for motif in select_motifs(mask, mode, directed_mask, [motif.box for motif, _ in plan]):
        min_correlation, min_similarity, _ = REPEAT_LIMITS[mode]
        if matches := [x for x in search.find_matches(motif, min_correlation) if x.similarity >= min_similarity]:
            plan.append((motif, matches))
    return plan


def remove_outliers(copies: Sequence[FloatImage], coverages: Sequence[BinaryMask]) -> FloatImage:
    """Return the first copy, with the median of all copies where it is far from that median.

    The first copy is kept elsewhere, because a median of imperfectly aligned copies is blurred.
    """
    stack = np.where(np.array(coverages)[..., None], copies, copies[0])
    median, has_majority = np.median(stack, 0), np.sum(coverages, 0) >= 3
    if not has_majority.any():
        return copies[0]
    deviation = blur_array(np.abs(copies[0] - median).max(2), 1)
    typical_deviation = np.median(np.abs(stack[1:] - copies[0]).max(3)[:, has_majority]) + 0.01
    is_outlier = blur_weighted((deviation > 2.5 * typical_deviation) * np.float32(1), has_majority, 1.5)
    return copies[0] + (4 * is_outlier).clip(0, 1)[..., None] * (median - copies[0])


def transfer_repeats(target: TransferTarget, source: MaskedImage, plan: RepeatPlan, variant: int) -> Iterator[Transfer]:
    """`variant` selects among the best matches. The others fill its gaps and outvote its unmasked damage."""
    for motif, matches in plan:
        selected, box = matches[variant % min(len(matches), MAX_OFFERED_COUNT)], motif.box
        others = [x for x in matches if x is not selected and x.similarity > selected.similarity - MAX_SIMILARITY_GAP]
        pixels, valid = target.image.read_window(box)
        copies, coverages, votes, errors, source_boxes = [], [], [], [], []
        for match in (selected, *others[:MAX_OFFERED_COUNT]):
            # Each copy is written before the next is aligned, so that they also agree inside the region.
            alignment = align_copy(target.image, source, motif, match.matrix)
            if alignment is None or (ring := valid & motif.ring & alignment.coverage).sum() < MIN_RING_PIXELS:
                continue
            is_needed = (motif.mask & target.remaining_mask[box.slices] & alignment.coverage).any()
            if not is_needed and match.similarity < CLEAR_SIMILARITY:
                continue
            matched = match_colors(alignment.pixels, pixels, ring)
            errors.append(measure_error(matched, pixels, ring))
            copies.append(blend_border(matched, pixels, ring))
            coverages.append(alignment.coverage)
            votes.append(alignment.coverage & (match.similarity >= CLEAR_SIMILARITY))
            source_boxes.append(project_box(match.matrix, box, source.buffer.size) or box)
            target.write_pixels(box, copies[-1], motif.mask & target.remaining_mask[box.slices] & alignment.coverage)
        if copies:
            composite = np.select(np.array(coverages)[..., None], copies, copies[0])
            write_mask = motif.mask & np.any(coverages, 0)
            target.write_pixels(box, remove_outliers([composite, *copies[1:]], votes), write_mask)
            yield Transfer(box, write_mask, selected.similarity, errors[0], None, tuple(source_boxes))
