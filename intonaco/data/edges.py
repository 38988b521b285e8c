"""Edge detection with a threshold that adapts to the image's contrast."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..pipelines.engine.image_buffer import BinaryMask


def detect_edges(rgb: NDArray[Any], blur_sigma: float, quantile: float, min_threshold: float) -> BinaryMask:
    """Return Canny edges. A threshold of 64 is a gradient of one level for each pixel."""
    smooth = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), blur_sigma)
    dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, *order, scale=8) for order in ((1, 0), (0, 1)))
    threshold = max(float(np.quantile(np.hypot(dx[::4, ::4], dy[::4, ::4]).max(2), quantile)), min_threshold)
    return cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), threshold / 2, threshold, L2gradient=True) > 0


def drop_short_strokes(edges: BinaryMask, min_length: float) -> BinaryMask:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(edges.astype(np.uint8), connectivity=8)
    kept: BinaryMask = edges & (statistics[:, cv2.CC_STAT_AREA] >= min_length)[labels]
    return kept
