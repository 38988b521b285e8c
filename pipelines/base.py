"""What the three pipelines share: loading, saving, and running the engine on a batch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from diffusers import DiffusionPipeline

from .arguments import OutputSlot
from .engine.image_buffer import ImageBuffer, export_buffers
from .engine.inpaint import InpaintBuffers, InpaintInputs, inpaint_regions
from .engine.overlap import OverlapTiler
from .engine.protocols import InpaintMethod
from .errors import IntonacoError
from .legacy.components import FORMAT_1_CLASS_NAMES
from .loading import (
    HUB_OPTIONS,
    check_model_format,
    find_component_directory,
    load_component,
    read_model_index,
    resolve_model_directory,
)
from .models.backbone import PretrainedBackbone
from .models.protocols import PriorNetwork, UnifiedNetwork
from .progress import CALLBACK_TENSORS, ProgressTracker


class RestorationPipeline(DiffusionPipeline):
    config: Any
    model_directory: Path  # Set by `from_pretrained`, like `component_directories`.
    component_directories: dict[str, Path]
    component_classes: ClassVar[dict[str, tuple[Any, ...]]]
    network_name: ClassVar[str]
    model_kind: ClassVar[str]
    _callback_tensor_inputs = CALLBACK_TENSORS
    _interrupt = False

    def register_metadata(self, settings: dict[str, Any] | None, training: dict[str, Any] | None, version: int) -> None:
        check_model_format(version)
        self.register_to_config(settings=settings or {}, training=training or {}, format_version=self.model_format)
        if self.model_format > 1:
            self.register_to_config(kind=self.model_kind)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Self:
        """Load a directory or a Hub repository into the installed classes, without running any of its code."""
        hub_options = {name: options.pop(name) for name in HUB_OPTIONS if name in options}
        weight_options = {
            "dtype": options.pop("dtype", None) or options.pop("torch_dtype", None),
            "variant": options.pop("variant", None),
        }
        for ignored_name in ("trust_remote_code", "use_safetensors", "low_cpu_mem_usage"):
            options.pop(ignored_name, None)
        root = resolve_model_directory(pretrained_model_name_or_path, **hub_options) / options.pop("subfolder", "")
        index = read_model_index(root)
        if index["kind"] != cls.model_kind or cls.network_name not in index:
            raise IntonacoError(f"{pretrained_model_name_or_path} is not a {cls.model_kind} model.")

        arguments: dict[str, Any] = {name: index.get(name) for name in ("settings", "training")}
        directories = {}
        for name, classes in cls.component_classes.items():
            if name not in options and (class_name := index.get(name, (None, None))[1]):
                directory = directories[name] = find_component_directory(root, index, name)
                arguments[name] = load_component(directory, name, class_name, classes, hub_options, **weight_options)
        pipeline = cls(**arguments | options)
        pipeline.model_directory, pipeline.component_directories = root, directories
        return pipeline

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Save in the format of the main network, so a format-1 model stays readable by the release that made it."""
        if not options.pop("safe_serialization", True):
            raise IntonacoError("`safe_serialization` must be True: models are saved as safetensors only.")
        self.register_metadata(self.config.settings, self.config.training, self.model_format)
        for name, component in self.components.items():
            if component is not None:
                self.register_to_config(**{name: (self.config[name][0], self.get_stored_class_name(component))})
        super().save_pretrained(os.fspath(save_directory), **options)

    def get_stored_class_name(self, component: Any) -> str:
        name = type(component).__name__
        return FORMAT_1_CLASS_NAMES.get(name, name) if self.model_format == 1 else name

    @property
    def main_network(self) -> Any:
        return getattr(self, self.network_name)

    @property
    def model_format(self) -> int:
        return 2 if isinstance(self.main_network, UnifiedNetwork) else 1

    @property
    def dtype(self) -> Any:
        return self.main_network.dtype

    @property
    def backbones(self) -> dict[str, PretrainedBackbone]:
        components = {name: getattr(self, name) for name in self.component_classes}
        return {name: value for name, value in components.items() if isinstance(value, PretrainedBackbone)}

    @property
    def interrupt(self) -> bool:
        return self._interrupt

    @property
    def tiler(self) -> OverlapTiler:
        network, multiple = self.main_network, 16
        if isinstance(network, PriorNetwork):
            multiple = network.size_multiple
        elif "block_out_channels" in network.config:  # A plain UNet2DModel.
            multiple = 2 ** (len(network.config.block_out_channels) - 1)
        size = network.config.sample_size or 256
        return OverlapTiler(size if isinstance(size, int) else min(size), multiple, next(network.parameters()).device)

    def inpaint_outputs(
        self,
        outputs: Sequence[OutputSlot],
        inputs: Sequence[InpaintInputs],
        method: InpaintMethod,
        progress: ProgressTracker,
        output_type: str,
        return_structure: bool,
        return_uncertainty: bool,
    ) -> list[Any]:
        """Return the images, the structure outputs and the uncertainty maps. What is not requested is None."""
        results = []
        for index, buffer, generator in progress.iterate_items(outputs):
            structure = buffer.copy() if return_structure else None
            uncertainty = ImageBuffer(np.zeros((*buffer.size, 1), np.uint8)) if return_uncertainty else None
            inpaint_regions(InpaintBuffers(buffer, structure, uncertainty), inputs[index], method, generator, progress)
            results.append((buffer, structure, uncertainty))
        return [column[0] and export_buffers(column, output_type) for column in zip(*results, strict=True)]
