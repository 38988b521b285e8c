"""Trains the context network on simulated damage, and on any annotated real damage."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from ..data.annotations import BoxAnnotation, read_annotations, sample_annotated_tile
from ..data.damage import add_plain_wash, add_random_damage, sample_flake_mask, sample_lacuna_mask
from ..data.dataset import ImageEntry, Pixels, augment_geometry, augment_image, jitter_colors
from ..data.degradations import add_random_degradations, simulate_camera, to_uint8
from ..data.masks import TILE_SIZE
from ..data.noise import FloatArray
from ..metrics import compute_iou
from ..models import PIPELINE_CLASSES, get_model_directory
from ..pipelines.errors import IntonacoError
from ..pipelines.models.context_network import FEATURE_STRIDE, ContextNetwork
from ..pipelines.models.dino import DinoFeatureExtractor
from .config import ContextConfig
from .losses import compute_segmentation_loss
from .task import SampleStream, TrainingTask, sample_window, scale_initial_weights

FEATURE_POOL_SIZE, LOGIT_POOL_SIZE = 3000, 400  # An item is 0.6 and 1 MB.
UNLABELLED_WEIGHT = 0.25  # Boxes cover only some of the damage, but most pixels outside them are paint.


@dataclass
class ContextSampleFactory:
    annotated: list[tuple[ImageEntry, BoxAnnotation]]
    annotated_fraction: float
    cache: dict[int, Pixels] = field(default_factory=dict)

    def __call__(self, crops: Iterator[Pixels], rng: Generator, is_training: bool) -> Tensor:
        """Return five uint8 channels: RGB, the damage mask, and the mask of labelled pixels."""
        image: FloatArray
        if self.annotated and rng.random() < self.annotated_fraction:
            if (index := int(rng.integers(len(self.annotated)))) not in self.cache:
                entry, annotation = self.annotated[index]
                self.cache[index] = annotation.rasterize_boxes(entry)
            tile = augment_geometry(sample_annotated_tile(self.cache[index], rng), rng, may_rotate=True)
            image, labels = jitter_colors(tile[..., :3], rng) / np.float32(255), tile[..., 3:]
        else:
            image = augment_image(next(crops), rng) / np.float32(255)
            image = add_plain_wash(image, rng) if rng.random() < 0.12 else image
            image = add_random_degradations(image, rng) if rng.random() < 0.25 else image  # These are negatives.
            image, mask = add_random_damage(
                image, rng, 0.25, sample_lacuna_mask if rng.random() < 0.25 else sample_flake_mask
            )
            labels = to_uint8(np.dstack([mask, np.ones_like(mask)]))
        return torch.from_numpy(np.dstack([*simulate_camera([image], rng), labels])).permute(2, 0, 1)


class ContextBatch(NamedTuple):
    features: Tensor
    patch_labels: Tensor
    logit_maps: Tensor
    labels: Tensor


class ContextTask(TrainingTask):
    """Logit maps are computed before their tile is trained on, so they are as uncertain as at inference."""

    component_name, min_scale = "survey", 0.25

    def __init__(self, kind: str, config: ContextConfig, start: str | Path | None, size: str, entries: Any) -> None:
        super().__init__()
        self.config, self.pipeline = (
            config,
            PIPELINE_CLASSES["restore"].from_pretrained(get_model_directory(start or "bundled")),
        )
        if self.pipeline.wear is None:
            raise IntonacoError(f"{start} has no wear network; add one with `intonaco train wear` first.")
        self.pipeline.register_modules(features=self.pipeline.features or DinoFeatureExtractor())
        self.network = (start and self.pipeline.survey) or scale_initial_weights(ContextNetwork(), "conv_out", 0.2)
        self.annotations = read_annotations(config.marks) if config.marks else {}
        if unknown_names := set(self.annotations) - {entry.name for entry in entries}:
            raise IntonacoError(f"{config.marks} annotates {min(unknown_names)}, which is not among the images.")
        self.feature_pool: deque[tuple[Tensor, Tensor]] = deque(maxlen=FEATURE_POOL_SIZE)
        self.logit_pool: deque[Tensor] = deque(maxlen=LOGIT_POOL_SIZE)

    def create_stream(self, entries: Sequence[ImageEntry], seed: Sequence[int], is_training: bool) -> SampleStream:
        pairs = [(entry, self.annotations[entry.name]) for entry in entries if entry.name in self.annotations]
        factory = ContextSampleFactory([pair for pair in pairs if pair[1] != BoxAnnotation()], self.config.marked_share)
        intact = [entry for entry in entries if entry.name not in self.annotations] or entries
        return SampleStream(intact, seed, is_training, self.min_scale, factory)

    @torch.no_grad()
    def encode_tiles(self, samples: Sequence[Tensor], network: Any) -> ContextBatch:
        tiles = torch.stack(list(samples)).to(network.device)
        image, labels = tiles[:, :3] / 127.5 - 1, tiles[:, 3:] / 255
        features = self.pipeline.features(image, [TILE_SIZE // FEATURE_STRIDE] * 2)
        logit_maps = network.stack_logit_maps(image, self.pipeline.wear.predict_logits(image), [features])
        return ContextBatch(features, F.avg_pool2d(labels, FEATURE_STRIDE // 2), logit_maps, labels)

    def create_batch(self, samples: Iterator[Any], ema_network: Any, is_second_stage: bool) -> ContextBatch:
        count = self.config.batch
        new = self.encode_tiles(list(islice(samples, max(1, round(count / self.config.reuse)))), ema_network)
        self.feature_pool.extend(zip(new.features.half(), new.patch_labels, strict=True))
        self.logit_pool.extend(torch.cat([new.logit_maps, new.labels], 1).half())
        selected = [self.feature_pool[index] for index in torch.randint(len(self.feature_pool), [2 * count]).tolist()]
        features, patch_labels = map(torch.stack, zip(*selected, strict=True))
        indices = torch.randint(len(self.logit_pool), [count]).tolist()
        windows = torch.stack([sample_window(self.logit_pool[index], self.config.side) for index in indices]).float()
        return ContextBatch(features, patch_labels, windows[:, :-2], windows[:, -2:])

    def forward(self, batch: ContextBatch, is_second_stage: bool) -> dict[str, Tensor]:
        def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
            mask, labelled = labels.split(1, 1)
            positive_weight = torch.where(
                labelled.amin((1, 2, 3), keepdim=True) < 0.5, 3, 1
            )  # Real damage counts more.
            return compute_segmentation_loss(
                logits, mask * positive_weight, labelled - mask + UNLABELLED_WEIGHT * (1 - labelled)
            )

        return {
            "classifier": compute_loss(self.network.classify_features(batch.features), batch.patch_labels),
            "fusion": compute_loss(self.network(batch.logit_maps), batch.labels),
        }

    def compute_validation_metrics(self, network: Any, samples: list[Any]) -> tuple[dict[str, float], list[Tensor]]:
        batch = self.encode_tiles(samples, network)
        logits, (mask, labelled) = network(batch.logit_maps), (batch.labels > 0.5).split(1, 1)
        image = torch.stack(samples)[:, :3].to(logits) / 127.5 - 1
        rows = [image, *((2 * x - 1).expand_as(image) for x in (logits.sigmoid(), mask.float()))]
        return {"survey_iou": compute_iou((logits > 0) & labelled, mask)}, rows
