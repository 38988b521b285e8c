"""Segments cracks, flakes and bare plaster in an image of any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from .damage_map import DamageMap
from .damage_regions import DetectionContext, build_damage_map, iterate_blocks
from .engine.image_buffer import BinaryMask, ImageBuffer
from .image_ops import Box, blur_image, call_padded, to_opponent_colors, upsample_crop
from .models.context_network import FEATURE_STRIDE, ContextNetwork
from .models.degradation_network import DegradationNetwork
from .models.dino import DinoFeatureExtractor
from .poisson import FlatIndices, solve_screened_poisson

MAX_COARSEST_SIZE = 320  # The pyramid ends at this size.
SENSITIVITY_RANGE = 3.0  # The thresholds' shift between sensitivity 0 and 1.
COMPRESSION_THRESHOLD = -2.0
LOCAL_ONLY_BIAS = -1.0  # Without the context network, local logits give too many false positives.
SMOOTHING_CELL_SIZE, SMOOTHING_RADIUS, SMOOTHING_COLOR_SIGMA = 4, 40, 0.022  # Pixels; cells; on values in [-1, 1].
MAX_SPOT_COUNT = 8
COLOR_TOLERANCE = 0.05
WindowReader = Callable[[Box], Tensor]


def downsample_image(read_window: WindowReader, size: Sequence[int]) -> Tensor:
    half = torch.empty(1, 3, *(-(-length // 2) for length in size), dtype=torch.half)
    for block, _, _ in iterate_blocks(size):
        Box(*((edge + 1) // 2 for edge in block)).crop_tensor(half).copy_(
            F.avg_pool2d(read_window(block), 2, ceil_mode=True)
        )
    return half


def compress_negative_logits(logits: Tensor) -> Tensor:
    """Reduce the range of confident negatives, so that a residual can overturn them."""
    return F.leaky_relu(logits - COMPRESSION_THRESHOLD, 0.25) + COMPRESSION_THRESHOLD


def smooth_logits_edge_aware(image: Tensor, logits: Tensor) -> Tensor:
    """Average the probabilities within uniform areas, since damage cannot end where the image has no edge."""
    means, squares, probabilities = (
        F.avg_pool2d(x, SMOOTHING_CELL_SIZE, ceil_mode=True) for x in (image, image.square(), logits.sigmoid())
    )
    variance, colors = (squares - means.square()).mean(1).flatten().numpy(), means[0].flatten(1).numpy()

    def compute_edge_weight(first: FlatIndices, second: FlatIndices) -> NDArray[np.floating]:
        distance = np.square(colors[:, first] - colors[:, second]).mean(0) + (variance[first] + variance[second]) / 4
        return np.asarray(SMOOTHING_RADIUS**2 * np.exp(-distance / SMOOTHING_COLOR_SIGMA**2))

    smoothed = solve_screened_poisson(probabilities, torch.ones_like(probabilities), compute_edge_weight)
    residual = smoothed.logit(0.02) - probabilities.logit(0.02)
    return logits + upsample_crop(residual, SMOOTHING_CELL_SIZE, Box(0, 0, *logits.shape[2:]))


def condition_logits_on_spots(buffer: ImageBuffer, logits: Tensor, spots: BinaryMask) -> Tensor:
    """Return the logit that a pixel is damage with the color of one of the largest `spots`."""
    boxes = [Box(y.start, x.start, y.stop, x.stop) for y, x in ndimage.find_objects(ndimage.label(spots)[0])]
    samples = []
    for box in sorted(boxes, key=lambda box: -prod(box.size))[:MAX_SPOT_COUNT]:
        inside = torch.from_numpy(spots[box.slices].copy())
        spot_logits = box.crop_tensor(logits)[0, 0][inside].float()
        # A brush stroke also covers some paint, so only its more likely half is sampled.
        colors = to_opponent_colors(buffer.read_window(box))[0][:, inside][:, spot_logits >= spot_logits.median()]
        median = colors.median(1, keepdim=True).values
        tolerance = COLOR_TOLERANCE + 1.5 * (colors - median).abs().median(1).values
        samples.append((median[..., None], tolerance[:, None, None], spot_logits.median().clamp(max=0)))
    conditioned = torch.empty_like(logits)
    for block, padded, inner in iterate_blocks(buffer.size):
        colors = inner.crop_tensor(to_opponent_colors(blur_image(buffer.read_window(padded), 1)))
        prior = block.crop_tensor(logits).float().clamp(max=1.5)  # Confident damage must still match a color.
        scores = [
            2.5 + 1.2 * (prior - ((colors - median) / tolerance).square().sum(1, True).sqrt()) - 0.8 * bias
            for median, tolerance, bias in samples
        ]
        block.crop_tensor(conditioned).copy_(torch.stack(scores).amax(0))
    return conditioned


@dataclass(frozen=True)
class DamageDetector:
    local_network: DegradationNetwork
    context_network: ContextNetwork | None
    feature_extractor: DinoFeatureExtractor | None
    on_progress: Callable[[float], None]

    def map_damage(self, buffer: ImageBuffer, sensitivity: float, spots: BinaryMask | None) -> DamageMap:
        logits, context = self.run_networks(buffer)
        if spots is not None:
            logits = condition_logits_on_spots(buffer, logits, spots)
        bias = SENSITIVITY_RANGE * (sensitivity - 0.5)
        return build_damage_map(buffer, logits, context, bias, spots)

    def predict_logits(self, buffer: ImageBuffer) -> Tensor:
        return self.run_networks(buffer)[0]

    def run_networks(self, buffer: ImageBuffer) -> tuple[Tensor, DetectionContext]:
        """Return float16 logits of shape (1, 1, H, W), and the reduced image that gave their context."""
        levels: list[tuple[WindowReader, Sequence[int]]] = [(buffer.read_window, buffer.size)]
        while max(levels[-1][1]) > MAX_COARSEST_SIZE:
            half = downsample_image(*levels[-1])
            levels.append((partial(lambda image, box: box.crop_tensor(image).float(), half), half.shape[2:]))
        context_level, logits = max(0, len(levels) - 2), None
        for level, (read_window, size) in reversed(list(enumerate(levels))):
            logits = self.predict_local_logits(read_window, size, logits, 4**-level)
            if level == context_level:
                image = read_window(Box(0, 0, *size))
                residual, context_logits = self.predict_context_residual(image, logits.float())
        assert logits is not None
        context = DetectionContext(image, context_logits, 2**context_level)
        if residual is None:
            return logits.add_(LOCAL_ONLY_BIAS), context
        for block, _, _ in iterate_blocks(buffer.size):
            crop = block.crop_tensor(logits)
            crop.copy_(compress_negative_logits(crop.float()) + upsample_crop(residual, context.factor, block))
        return logits, context

    def predict_local_logits(
        self, read_window: WindowReader, size: Sequence[int], coarse_logits: Tensor | None, end_progress: float
    ) -> Tensor:
        """Return the logits of one pyramid level, combined with those of the coarser ones."""
        logits, blocks = torch.empty(1, 1, *size, dtype=torch.half), list(iterate_blocks(size))
        network = self.local_network
        for index, (block, padded, inner) in enumerate(blocks):
            self.on_progress(end_progress * (1 + 3 * index / len(blocks)) / 4)
            image = read_window(padded).to(network.device)
            fine = inner.crop_tensor(call_padded(network.predict_logits, [image], network.size_multiple)).cpu()
            if coarse_logits is not None:
                # Wide damage is only recognized at a coarse level, and a crack only at a fine one.
                fine = torch.maximum(fine, torch.lerp(fine, upsample_crop(coarse_logits, 2, block), 0.6))
            block.crop_tensor(logits).copy_(fine)
        return logits

    def predict_context_residual(self, image: Tensor, local_logits: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return the residual that the context network, if any, adds to `local_logits`, and the context logits."""
        if self.context_network is None or self.feature_extractor is None:
            return None, (local_logits + LOCAL_ONLY_BIAS).clamp(max=1).expand(-1, 2, -1, -1)
        size, network = image.shape[2:], self.context_network
        strides = [FEATURE_STRIDE, 2 * FEATURE_STRIDE][: 1 + (max(size) > MAX_COARSEST_SIZE)]
        features = [self.feature_extractor(image, [max(1, round(n / stride)) for n in size]) for stride in strides]
        maps = network.stack_logit_maps(image.to(features[0]), local_logits.to(features[0]), features)
        logits = smooth_logits_edge_aware(image, compress_negative_logits(network(maps).cpu()))
        return logits - compress_negative_logits(local_logits), network.get_semantic_logits(maps).cpu()
