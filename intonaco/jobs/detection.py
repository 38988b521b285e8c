"""Runs detection for a job or a survey, and lists the regions that a fill leaves for review."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..io.masks import grow_mask
from ..pipelines.damage_map import CONFIDENT_LEVEL, DamageMap
from .inputs import JobInputs

MAX_RECORDED_REGION_COUNT = 200


def detect_damage_map(
    pipeline: Any,
    inputs: JobInputs,
    sensitivity: float,
    grow: int = 0,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> DamageMap:
    """Pixels that `grow` adds get the lowest confidence that keeps them in the mask that they extend."""
    damage: DamageMap = pipeline.map_damage(inputs.image, sensitivity, inputs.spots, on_progress)
    confidence = damage.confidence
    if grow:
        confidence = np.maximum(confidence, grow_mask(damage.mask, grow))
        confidence = np.maximum(confidence, grow_mask(damage.confident_mask, grow) * np.uint8(CONFIDENT_LEVEL))
    if (excluded_mask := inputs.excluded_mask) is not None:
        confidence[excluded_mask] = 0
    return DamageMap(confidence)


def get_review_fields(damage: DamageMap) -> dict[str, Any]:
    """Return the record fields for the uncertain regions."""
    regions = damage.list_review_regions()
    entries = [
        {"box": region.box, "pixel_count": region.pixel_count, "confidence": region.confidence}
        for region in regions[:MAX_RECORDED_REGION_COUNT]
    ]
    return {"review_count": len(regions), "review_regions": entries}
