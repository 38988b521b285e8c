"""Suggests sketch strokes for a masked region."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .data.edges import detect_edges, drop_short_strokes
from .pipelines.engine.image_buffer import BinaryMask

MIN_EDGE_THRESHOLD = 500.0  # A gradient of about eight levels for each pixel.


def suggest_lines(pipeline: Any, rgb: NDArray[np.uint8], mask: BinaryMask) -> BinaryMask:
    """Return the strong edges of the structure output. It is the mean fill, so only likely edges are sharp."""
    options = {"return_structure": True} if pipeline.model_kind == "building" else {"preset": "conservative"}
    output = pipeline(rgb, mask, generator=torch.Generator().manual_seed(0), **options)
    structure = np.asarray(output.get("structures", output.images)[0])
    return drop_short_strokes(detect_edges(structure, 1.6, 0.88, MIN_EDGE_THRESHOLD) & mask, 18)
