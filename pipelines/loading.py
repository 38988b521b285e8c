"""Finds saved models and loads their components. Only JSON and safetensors are read."""

import json
import os
from pathlib import Path
from typing import Any

import diffusers
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

from .errors import IntonacoError
from .legacy.components import FORMAT_1_CLASS_NAMES
from .models.backbone import PretrainedBackbone

MODEL_FORMAT = 2
INDEX_NAME = "model_index.json"
HUB_OPTIONS = ("revision", "cache_dir", "local_files_only", "token", "force_download")


def resolve_model_directory(source: str | os.PathLike[str], **hub_options: Any) -> Path:
    """Return a model's directory, after downloading it if `source` is a Hub id. Code and pickles are not fetched."""
    if Path(source).is_dir():
        return Path(source)
    if isinstance(source, os.PathLike) or source.startswith("."):
        raise IntonacoError(f"There is no model directory {source}.")
    try:
        return Path(snapshot_download(source, allow_patterns=["*.json", "*.safetensors", "*.md"], **hub_options))
    except HFValidationError as error:
        raise IntonacoError(f"There is no model directory {source}.") from error
    except RevisionNotFoundError as error:
        raise IntonacoError(f"The Hub repository {source} has no revision {hub_options['revision']}.") from error
    except RepositoryNotFoundError as error:
        raise IntonacoError(f"{source} is neither a directory nor a Hub repository that you can read.") from error
    except Exception as error:  # The Hub client raises many unrelated types.
        raise IntonacoError(
            f"{source} is not a directory or in the cache, and its download failed ({type(error).__name__})."
        ) from error


def check_model_format(version: int) -> None:
    if version > MODEL_FORMAT:
        raise IntonacoError(f"This model has format {version}, which needs a newer release of Intonaco.")


def read_model_index(directory: Path) -> dict[str, Any]:
    """Return the index with a `kind`. Format 1 and plain diffusers models lack it, but their components imply it."""
    try:
        index = dict(json.loads((directory / INDEX_NAME).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise IntonacoError(f"{directory} is not a model: it has no readable {INDEX_NAME}.") from error
    check_model_format(index.get("format_version", 1))
    return {"kind": "building" if "network" in index else "mural"} | index


def find_component_directory(root: Path, index: dict[str, Any], name: str) -> Path:
    """`shared_components` maps a component to one of a sibling model, so that its weights are stored once."""
    if (root / name).is_dir():
        return root / name
    if (shared := index.get("shared_components", {}).get(name)) is None:
        return root  # Early DDPM repositories are flat.
    parent = root.resolve().parent
    if not (directory := (parent / shared).resolve()).is_relative_to(parent) or not directory.is_dir():
        raise IntonacoError(f"{root} shares its {name} with {shared}, which is not beside it; copy both models.")
    return directory


def load_weights(model_class: Any, directory: Path, dtype: torch.dtype | None, variant: str | None) -> Any:
    """Load every tensor from safetensors, or raise."""
    if not any(directory.glob("*.safetensors")):
        has_pickles = any(path.suffix in (".bin", ".pt", ".pth", ".ckpt") for path in directory.iterdir())
        content = "only pickled weights, which can run code and are never loaded" if has_pickles else "no weights"
        raise IntonacoError(f"{directory} has {content}; safetensors are needed.")
    try:
        # ZeroGPU deletes memory-mapped files from the Hub cache, and a record needs their hashes.
        model, report = model_class.from_pretrained(
            directory, use_safetensors=True, disable_mmap=True, dtype=dtype, variant=variant, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise IntonacoError(f"The weights in {directory} are corrupt or do not fit their config: {reason}") from error
    for problem in ("missing", "unexpected", "mismatched"):
        if keys := report[f"{problem}_keys"]:
            raise IntonacoError(f"The weights in {directory} have {len(keys)} {problem} tensors, such as {min(keys)}.")
    model.register_to_config(_name_or_path=directory.name)  # This is saved, and a full path would leak.
    return model


def load_component(
    directory: Path, name: str, class_name: str, classes: tuple[Any, ...], hub_options: dict[str, Any], **options: Any
) -> Any:
    """`classes` are the allowed ones, and `options` are those of `load_weights`."""
    try:
        if name == "scheduler" and class_name.endswith("Scheduler") and hasattr(diffusers, class_name):
            return getattr(diffusers, class_name).from_pretrained(directory)
        for model_class in classes:
            if class_name in (model_class.__name__, FORMAT_1_CLASS_NAMES.get(model_class.__name__)):
                if issubclass(model_class, PretrainedBackbone):
                    return model_class.from_pretrained(directory, dtype=options["dtype"], **hub_options)
                return load_weights(model_class, directory, **options)
    except OSError as error:
        raise IntonacoError(f"{directory} has no readable config for the model's {name}.") from error
    raise IntonacoError(f"The model's {name} is a {class_name}, which this pipeline cannot use.")
