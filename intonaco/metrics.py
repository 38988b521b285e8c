"""Scores of a result against its target. Tensors are batches in [-1, 1]; docs/evaluation.md defines each score."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors.torch import load_file
from scipy import ndimage
from skimage.metrics import structural_similarity
from torch import Tensor

from .pipelines.engine.image_buffer import to_tensor
from .pipelines.image_ops import compute_weighted_moments, dilate_mask
from .pipelines.models.vgg import DEFAULT_VGG, VggFeatureExtractor

MAX_PSNR = 100.0
EDGE_RADIUS = 2
MIN_EDGE_GRADIENT = 3 / 127.5


def to_signed_tensor(pixels: NDArray[np.uint8]) -> Tensor:
    return to_tensor(pixels) / 127.5 - 1


def compute_masked_psnr(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    error = ((prediction - target).square() * mask).sum((1, 2, 3)) / (3 * mask.sum((1, 2, 3)))
    return (10 * torch.log10(4 / error)).clamp(max=MAX_PSNR)


def compute_psnr(prediction: NDArray[np.uint8], target: NDArray[np.uint8]) -> float:
    mask = torch.ones(1, 1, *target.shape[:2])
    return float(compute_masked_psnr(to_signed_tensor(prediction), to_signed_tensor(target), mask))


def compute_ssim(prediction: NDArray[np.uint8], target: NDArray[np.uint8]) -> float:
    options = {"channel_axis": 2, "gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return float(structural_similarity(prediction, target, **options))


def compute_iou(prediction: Tensor, target: Tensor) -> float:
    return float((prediction & target).sum() / (prediction | target).sum().clamp(min=1))


def compute_sketch_consistency(prediction: Tensor, strokes: Tensor, mask: Tensor) -> float:
    """Return the fraction of the masked strokes that have an edge of `prediction` within `EDGE_RADIUS`."""
    gradient = ndimage.gaussian_gradient_magnitude(prediction[0].numpy(), 1.5, axes=(1, 2)).max(0)
    threshold = max(MIN_EDGE_GRADIENT, float(np.quantile(gradient[mask[0, 0].numpy() == 0], 0.85)))
    near_edge = dilate_mask(torch.from_numpy(gradient > threshold)[None, None].float(), EDGE_RADIUS)
    return float((near_edge * strokes * mask).sum() / (strokes * mask).sum())


def compute_style_score(prediction_features: list[Tensor], target_features: list[Tensor], mask: Tensor) -> float:
    """Return the similarity of the VGG features' moments inside the mask: 1 is identical, 0 unrelated."""
    similarities = []
    for pair in zip(prediction_features[:4], target_features, strict=False):
        weight = F.adaptive_avg_pool2d(mask.to(pair[0]), (pair[0].shape[2], pair[0].shape[3]))
        first, second = (torch.cat(compute_weighted_moments(features, weight), 1) for features in pair)
        similarities.append(1 - float((first - second).abs().sum() / (first + second).sum()))
    return float(np.mean(similarities))


class Lpips:
    """LPIPS (Zhang et al. 2018): the authors' linear weights, on VGG-16 from the Hub."""

    def __init__(self, device: torch.device) -> None:
        self.vgg, self.device = VggFeatureExtractor(DEFAULT_VGG, device), device
        weights = load_file(Path(__file__).with_name("assets") / "lpips-vgg.safetensors")
        self.weights = [weights[f"stage{index}"].to(device)[:, None, None] for index in range(len(weights))]

    def extract_features(self, image: Tensor) -> list[Tensor]:
        """Return relu1_2 to relu5_3, with unit norm along the channels."""
        return [F.normalize(layers[-1].float(), eps=1e-10) for layers in self.vgg.iterate_stages(image.to(self.device))]

    def compute_distances(self, first: list[Tensor], second: list[Tensor]) -> Tensor:
        """Return one distance for each image of the batch."""
        stages = zip(self.weights, first, second, strict=True)
        return torch.stack([(weight * (a - b).square()).sum(1).mean((1, 2)) for weight, a, b in stages]).sum(0)

    def compare_pixels(self, prediction: NDArray[np.uint8], target_features: list[Tensor]) -> float:
        return float(self.compute_distances(self.extract_features(to_signed_tensor(prediction)), target_features))
