"""Searches the whole image for the surroundings of a region, also mirrored and slightly scaled."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ..engine.components import MaskComponents
from ..engine.image_buffer import BinaryMask
from ..engine.regions import CELL_SIZE
from ..image_ops import Box
from .arrays import (
    FloatImage,
    Matrix,
    compute_distance_to,
    correlate_centered,
    create_pixel_grid,
    create_window_matrix,
    normalize_contrast,
    resize_array,
    scale_size,
    to_gray,
    transform_points,
)
from .registration import Alignment, MaskedImage, align_window

Point = tuple[int, int]  # (x, y)
MIN_SOLID_CELL_COUNT = 4  # A thinner region is filled well without a source.
MAX_MOTIF_COUNT, MAX_MOTIF_FRACTION = 16, 0.4
MIN_RING_WIDTH, RING_FRACTION = 14, 0.3  # In pixels, and of the region's size.
MIN_SEARCH_TEMPLATE_SIZE, VERIFICATION_SIZE = 28, 128
SEARCH_SCALES = (1.0, 0.89, 1.12)
MAX_PEAK_COUNT, MIN_SOURCE_COVERAGE = 6, 0.6
MIN_RING_ENERGY = 0.1  # Of normalized contrast. Plain surroundings, such as sky, identify no motif.
REPEAT_STIFFNESS = 8  # The flow must not deform a different motif until it fits.


@dataclass(frozen=True)
class Motif:
    """A masked component and the ring of pixels around it."""

    box: Box
    mask: BinaryMask  # Within `box`, like `ring`.
    ring: BinaryMask

    @property
    def search_factor(self) -> int:
        return int(2 ** max(0, int(np.log2(prod(self.box.size) ** 0.5 / MIN_SEARCH_TEMPLATE_SIZE))))


@dataclass(frozen=True)
class RepeatMatch:
    matrix: Matrix  # From the motif's (x, y) to those of its copy.
    similarity: float


def list_motifs(mask: BinaryMask, min_solid_count: int = MIN_SOLID_CELL_COUNT) -> list[Motif]:
    """Return the widest components of `mask`, in decreasing order."""
    components, motifs = MaskComponents(mask), []
    solid_counts = components.sum_cells(components.coverage > 0.9)
    for index in np.argsort(-solid_counts, kind="stable")[:MAX_MOTIF_COUNT]:
        cell_count = prod(Box(*components.boxes[index].tolist()).size)
        if solid_counts[index] < min_solid_count or cell_count > MAX_MOTIF_FRACTION * components.labels.size:
            continue
        width = max(MIN_RING_WIDTH, round(RING_FRACTION * CELL_SIZE * solid_counts[index] ** 0.5))
        box, component = components.extract_component(index, width)
        motifs.append(Motif(box, component, (compute_distance_to(component) <= width) & ~component))
    return motifs


def align_copy(
    image: MaskedImage, source: MaskedImage, motif: Motif, matrix: Matrix, scale: float = 1
) -> Alignment | None:
    weight = motif.ring * np.float32(1)
    return align_window(image, source, matrix, motif.box, scale, stiffness=REPEAT_STIFFNESS, weight=weight)


class RepeatSearch:
    """Masked normalized cross-correlation on a reduced image, verified by alignment at a higher resolution."""

    def __init__(self, image: MaskedImage) -> None:
        self.image = image
        self.levels: dict[int, tuple[FloatImage, BinaryMask]] = {}

    def read_features(self, box: Box, factor: float) -> tuple[FloatImage, BinaryMask]:
        pixels, valid = self.image.read_window(box, 1 / factor)
        return normalize_contrast(to_gray(pixels), valid, 3, 0.6), valid

    def find_peaks(self, motif: Motif, point: Point | None = None) -> list[tuple[float, Matrix]]:
        """Return the best correlations in decreasing order: anywhere, or within a third of the motif from `point`."""
        factor, area = motif.search_factor, self.image.bounds
        if point:
            area = Box(*point[::-1], *point[::-1]).expand_bounds(max(motif.box.size), area.size)
        if area == self.image.bounds and factor not in self.levels:
            self.levels[factor] = self.read_features(area, factor)
        features, valid = self.levels[factor] if area == self.image.bounds else self.read_features(area, factor)
        template, template_valid = self.read_features(motif.box, factor)
        ring, hole = (resize_array(mask * np.float32(1), template.shape) for mask in (motif.ring, motif.mask))
        ring = ring * template_valid
        if not point and (template**2 * ring).sum() <= MIN_RING_ENERGY * ring.sum():
            return []
        area_matrix, scores, variants = create_window_matrix(area, valid.shape), [], []
        for direction in (1, -1):
            energy = correlate_centered(features**2, ring[:, ::direction]).clip(0.05 * ring.sum() + 1e-3)
            coverage = correlate_centered(valid * np.float32(1), hole[:, ::direction]) / hole.sum()
            weight = (coverage > MIN_SOURCE_COVERAGE) / np.sqrt(energy * (template**2 * ring).sum() + 1e-3)
            for scale in SEARCH_SCALES:
                kernel = resize_array(template * ring, scale_size(template.shape, scale))
                scores.append(
                    correlate_centered(features, kernel[:, ::direction]) * weight * template.size / kernel.size
                )
                variants.append((direction, kernel.shape))
        best_scores, best_variants = np.max(scores, 0), np.argmax(scores, 0)
        if point:
            distance = np.linalg.norm(transform_points(area_matrix, create_pixel_grid(valid.shape)) - point, axis=2)
            best_scores *= distance <= max(motif.box.size) / 3
        peaks: list[tuple[float, Matrix]] = []
        radius = max(2, min(template.shape) // 5)
        while len(peaks) < MAX_PEAK_COUNT and best_scores.max() > 0:
            row, column = np.unravel_index(best_scores.argmax(), valid.shape)
            direction, (height, width) = variants[best_variants[row, column]]
            left = column - width // 2 + (width - 1 if direction < 0 else 0)
            placement = np.array([[direction, 0, left], [0, 1, row - height // 2], [0, 0, 1]])
            matrix = area_matrix @ placement @ np.linalg.inv(create_window_matrix(motif.box, (height, width)))
            peaks.append((float(best_scores[row, column]), matrix))
            best_scores[Box(row, column, row + 1, column + 1).expand_bounds(radius, valid.shape).slices] = 0
        return peaks

    def find_matches(self, motif: Motif, min_correlation: float, point: Point | None = None) -> list[RepeatMatch]:
        """Return the peaks that reach `min_correlation`, in order of decreasing similarity after alignment."""
        matches, scale = [], min(1, VERIFICATION_SIZE / prod(motif.box.size) ** 0.5)
        for correlation, matrix in self.find_peaks(motif, point):
            if correlation >= min_correlation and (
                alignment := align_copy(self.image, self.image, motif, matrix, scale)
            ):
                ring = resize_array(motif.ring * np.float32(1), alignment.coverage.shape)
                # A match that is known on only part of the ring is weaker evidence.
                known_fraction = float(np.average(alignment.coverage, weights=ring))
                matches.append(RepeatMatch(matrix, alignment.similarity * min(1, known_fraction / 0.8) ** 0.5))
        return sorted(matches, key=lambda match: -match.similarity)
