"""What the trainer needs from a model: its samples, its losses and its validation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import IterableDataset, get_worker_info

from ..data.dataset import ImageEntry, Pixels, iterate_crops

VALIDATION_SAMPLE_COUNT = 16
# (crops, random generator, whether to augment) -> one sample. It runs in loader processes, so it must pickle.
SampleFactory = Callable[[Iterator[Pixels], Generator, bool], Any]


@dataclass
class SampleStream(IterableDataset[Any]):
    entries: Sequence[ImageEntry]
    seed: Sequence[int]
    is_training: bool
    min_scale: float
    create_sample: SampleFactory

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        cv2.setNumThreads(0)
        crops = iterate_crops(self.entries, rng, self.min_scale, self.is_training)
        while True:
            yield self.create_sample(crops, rng, self.is_training)


class TrainingTask(nn.Module, ABC):
    """`forward` returns weighted losses by name, whose sum the trainer minimizes in one backward pass."""

    component_name: str  # The pipeline's name for `network`.
    min_scale: ClassVar[float]  # Of the training crops.
    network: Any
    pipeline: Any

    @abstractmethod
    def create_stream(self, entries: Sequence[ImageEntry], seed: Sequence[int], is_training: bool) -> SampleStream: ...

    @abstractmethod
    def create_batch(self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool) -> Any: ...

    @abstractmethod
    def forward(self, batch: Any, is_second_stage: bool) -> dict[str, Tensor]: ...

    @abstractmethod
    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        """Return scores by name, and the rows of a contact sheet."""

    def create_auxiliary_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return optimizers for the parameters outside `network`."""
        return []

    def get_frozen_parameters(self, is_second_stage: bool) -> list[Tensor]:
        return []

    def get_model_settings(self) -> dict[str, Any]:
        return {}

    def save_auxiliary_files(self, model_directory: Path) -> None:
        """Save what a later fine-tuning run can reuse."""


def scale_initial_weights[Network: nn.Module](network: Network, layer_name: str, factor: float) -> Network:
    """Scale the output layers, so that a new network starts near the identity."""
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if layer_name in name:
                parameter.mul_(factor)
    return network


def call_frozen(module: nn.Module, *inputs: Any) -> Tensor:
    """Call `module` with gradients for the inputs only, so that adversaries can share one backward pass."""
    parameters = {name: value.detach() for name, value in module.named_parameters()}
    output: Tensor = torch.func.functional_call(module, parameters, inputs)
    return output


def sample_window(tile: Tensor, size: int) -> Tensor:
    top, left = torch.randint(tile.shape[-1] - size + 1, [2]).tolist()
    return tile[..., top : top + size, left : left + size]
