"""Resolves model names, selects the device, and caches loaded pipelines."""

import hashlib
import json
import os
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from .io.storage import hash_file
from .pipelines.errors import IntonacoError
from .pipelines.loading import INDEX_NAME, read_model_index, resolve_model_directory
from .pipelines.pipeline_denoise import InterruptedDenoisePipeline
from .pipelines.pipeline_inpaint import LosslessGuidedInpaintPipeline
from .pipelines.pipeline_sketch import SketchGuidedGANPipeline
from .pretrained import PretrainedModel, download_inpainter, is_pretrained_inpainter
from .resources import BUILDING_MODEL, MURAL_MODEL

PIPELINE_CLASSES: dict[str, Any] = {
    "restore": LosslessGuidedInpaintPipeline,
    "clean": InterruptedDenoisePipeline,
    "detect": LosslessGuidedInpaintPipeline,
    "rebuild": SketchGuidedGANPipeline,
}
BUNDLED_MODELS = {"mural": MURAL_MODEL, "building": BUILDING_MODEL}
FILL_TASK_BY_KIND = {"mural": "restore", "building": "rebuild"}
NO_MODEL = SimpleNamespace(device=torch.device("cpu"))  # The pipeline of enhance.


def select_device() -> torch.device:
    """Under `accelerate launch`, each process uses its own GPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    return torch.device("cpu")


def describe_device() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"CPU, {torch.get_num_threads()} thread(s)"


def resolve_model_name(model: str | Path | None, kind: str = "mural") -> str | Path:
    """Return a directory or a Hub id. An existing directory takes precedence over mural, building and bundled.

    The default is the first model of `kind` in INTONACO_MODELS, a comma-separated list, or else the bundled one.
    """
    if not model:
        names = filter(None, map(str.strip, os.environ.get("INTONACO_MODELS", "").split(",")))
        model = next((name for name in names if get_model_kind(name) == kind), BUNDLED_MODELS[kind])
    if isinstance(model, Path) or Path(model).is_dir():
        return Path(model)
    return BUNDLED_MODELS.get(kind if model == "bundled" else model, model)


def is_hub_inpainter(model: str | Path | None) -> bool:
    """Return whether `model` is a pretrained inpainting pipeline of diffusers, and not a model of Intonaco."""
    return bool(model) and is_pretrained_inpainter(resolve_model_name(model))


def get_model_directory(model: str | Path | None, kind: str = "mural") -> Path:
    if is_pretrained_inpainter(source := resolve_model_name(model, kind)):
        raise IntonacoError(f"{model} is a pretrained inpainter, which only the commands restore and rebuild can use.")
    return resolve_model_directory(source) if isinstance(source, Path) else download_model(source)


@cache
def download_model(name: str) -> Path:
    repository, _, revision = name.partition("@")
    return resolve_model_directory(repository, revision=revision or None)


def get_model_kind(model: str | Path) -> str:
    return str(read_model_index(get_model_directory(model))["kind"])


def load_pipeline(task: str, model: str | Path | None = None) -> Any:
    if task == "enhance":
        return NO_MODEL
    kind = PIPELINE_CLASSES[task].model_kind
    if is_pretrained := task in FILL_TASK_BY_KIND.values() and is_hub_inpainter(model):
        source = resolve_model_name(model, kind)
        directory = source.resolve() if isinstance(source, Path) else download_inpainter(source)
    else:
        directory = get_model_directory(model, kind).resolve()
    index_path = directory / INDEX_NAME  # A model that is retrained or replaced must be loaded again.
    version = index_path.stat().st_mtime_ns if index_path.is_file() else 0
    if is_pretrained:
        return PretrainedModel(directory, kind, select_device(), version)
    return load_cached_pipeline(PIPELINE_CLASSES[task], directory, version)


@lru_cache(maxsize=6)
def load_cached_pipeline(pipeline_class: Any, directory: Path, version: int) -> Any:
    components = {}
    if pipeline_class is InterruptedDenoisePipeline:
        sibling = load_cached_pipeline(LosslessGuidedInpaintPipeline, directory, version)
        components = sibling.components
    pipeline = pipeline_class.from_pretrained(directory, **components).to(select_device())
    if components:
        pipeline.component_directories = sibling.component_directories
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@lru_cache(maxsize=6)
def hash_model(pipeline: Any) -> str:
    """Hash everything in a model that affects a result: its weights, its settings and the backbones that it names."""
    if isinstance(pipeline, PretrainedModel):
        return pipeline.hash_files()
    directories = dict.fromkeys(directory for _, directory in sorted(pipeline.component_directories.items()))
    digests = [hash_file(path) for directory in directories for path in sorted(directory.glob("*.safetensors"))]
    names = [backbone.config[key] for backbone in pipeline.backbones.values() for key in ("source", "source_revision")]
    content = json.dumps([digests, pipeline.config.settings, names or None], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()
