"""The convolutions of a pretrained VGG, for LPIPS, perceptual losses and format-1 style codes."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from ..errors import IntonacoError
from ..image_ops import to_channels_last

DEFAULT_VGG = "timm/vgg16.tv_in1k"


class VggFeatureExtractor:
    """`source` is a Hub id or a safetensors file, in timm's layout. It is no module, so it is never saved."""

    def __init__(self, source: str, device: torch.device) -> None:
        try:
            weights = load_file(source if Path(source).is_file() else hf_hub_download(source, "model.safetensors"))
        except Exception as error:  # The Hub client raises many unrelated types.
            raise IntonacoError(f"Could not download the VGG weights {source} ({type(error).__name__}).") from error
        indices = sorted({int(name.split(".")[1]) for name in weights if name.startswith("features.")})
        self.stages: list[list[tuple[Tensor, Tensor]]] = []
        for index in indices:
            if index - 2 not in indices:  # A pooling layer precedes it.
                self.stages.append([])
            weight, bias = (weights[f"features.{index}.{kind}"].to(device, copy=True) for kind in ("weight", "bias"))
            self.stages[-1].append((to_channels_last(weight), bias))
        statistics = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]], device=device)
        self.mean, self.deviation = statistics[..., None, None]

    def iterate_stages(self, image: Tensor) -> Iterator[list[Tensor]]:
        """Yield the ReLU outputs of each stage's layers, for an image in [-1, 1]."""
        features = to_channels_last((image - self.mean) / self.deviation)
        for index, stage in enumerate(self.stages):
            features = F.max_pool2d(features, 2) if index else features
            yield [features := F.conv2d(features, weight, bias, padding=1).relu_() for weight, bias in stage]
