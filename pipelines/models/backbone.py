"""A component that names a pretrained transformer on the Hub, and downloads it on first use."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import ConfigMixin, ModelMixin
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from ..errors import IntonacoError
from .transformer import TRANSFORMER_FILES, TransformerWeights


@lru_cache(maxsize=3)  # Models that name the same backbone share it.
def load_shared_backbone(architecture: type, *weight_arguments: Any) -> Any:
    return architecture(TransformerWeights(*weight_arguments))


class PretrainedBackbone(ModelMixin, ConfigMixin):
    config: Any
    color_statistics: Tensor
    architecture: ClassVar[type]
    copy_directory_name: ClassVar[str]  # Holds the weights in a self-contained model.
    credit_template: ClassVar[str]
    download_hint: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        # ImageNet's mean and standard deviation. The buffer also tracks `.to()` before the weights are loaded.
        statistics = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        self.register_buffer("color_statistics", statistics[..., None, None], persistent=False)
        self.weights_directory: Path | None = None
        self.hub_options: dict[str, Any] = {}
        self.is_self_contained = False

    @classmethod
    def from_pretrained(cls, directory: str | os.PathLike[str], **options: Any) -> Self:
        backbone: Self = cls.from_config(cls.load_config(directory))
        backbone.hub_options = {
            key: options[key] for key in ("cache_dir", "local_files_only", "token") if key in options
        }
        if (copy_directory := Path(directory, cls.copy_directory_name)).is_dir():
            backbone.weights_directory, backbone.is_self_contained = copy_directory, True
        return nn.Module.to(backbone, options.get("dtype") or options.get("torch_dtype") or torch.float32)

    def save_pretrained(self, directory: str | os.PathLike[str], self_contained: bool = False) -> None:
        """Save the backbone's name, and its weights only if the model is self-contained."""
        self.save_config(directory)
        if self_contained or self.is_self_contained:
            source, target = self._download_weights(), Path(directory, self.copy_directory_name)
            target.mkdir(exist_ok=True)
            for name in () if target.samefile(source) else TRANSFORMER_FILES:
                shutil.copyfile(source / name, target / name)

    @property
    def credit(self) -> str:
        return self.credit_template.format(source=self.config.source)

    def _download_weights(self) -> Path:
        source = self.config.source
        if self.weights_directory is None and Path(source).is_dir():
            self.weights_directory = Path(source)
        if self.weights_directory is None:
            with self._wrap_load_errors():
                for name in TRANSFORMER_FILES:
                    path = hf_hub_download(source, name, revision=self.config.source_revision, **self.hub_options)
            self.weights_directory = Path(path).parent
        return self.weights_directory

    @contextmanager
    def _wrap_load_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The Hub client raises many unrelated types.
            raise IntonacoError(
                f"Could not download or load {self.config.source} ({type(error).__name__}). {self.download_hint}"
            ) from error

    def load_network(self, reduce_precision: bool = True) -> Any:
        directory, like = self._download_weights().resolve(), self.color_statistics
        with self._wrap_load_errors():
            return load_shared_backbone(self.architecture, directory, like.device, like.dtype, reduce_precision)

    def normalize_image(self, image: Tensor) -> Tensor:
        mean, deviation = self.color_statistics.float()
        return (image / 2 + 0.5 - mean) / deviation
