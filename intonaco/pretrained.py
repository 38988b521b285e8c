"""Finds, hashes and loads the pretrained inpainting models of diffusers, with their LoRA and ControlNet."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import diffusers
import huggingface_hub
import torch

from .io.storage import hash_file
from .pipelines.errors import IntonacoError
from .pipelines.loading import INDEX_NAME
from .pipelines.pipeline_pretrained import PretrainedInpaintPipeline

PRETRAINED_COMPONENTS = {"vae", "movq", "text_encoder"}  # No model of Intonaco has one of these.
ADAPTER_WEIGHT_NAMES = {"lora": "pytorch_lora_weights", "controlnet": "diffusion_pytorch_model"}
DEFAULT_PROMPTS = {
    "restore": "a well-preserved ancient wall painting",
    "rebuild": "a photograph of a historical building",
}


@contextmanager
def wrap_library_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (IntonacoError, MemoryError):
        raise
    except Exception as error:  # The Hub client, diffusers and peft raise many unrelated types.
        raise IntonacoError(f"Cannot {action}: {' '.join(str(error).split())[:300]}") from error


def split_revision(name: str) -> tuple[str, str | None]:
    repository, _, revision = name.partition("@")
    return repository, revision or None


@cache
def download_index(name: str) -> Path | None:
    repository, revision = split_revision(name)
    with suppress(Exception):  # The loader of Intonaco's own models reports the cause.
        return Path(huggingface_hub.hf_hub_download(repository, INDEX_NAME, revision=revision))
    return None


def is_pretrained_inpainter(source: str | Path) -> bool:
    """`source` is a directory or a Hub id, of which only the index is fetched."""
    path = source / INDEX_NAME if isinstance(source, Path) else download_index(source)
    with suppress(OSError, ValueError, TypeError):
        return path is not None and not PRETRAINED_COMPONENTS.isdisjoint(json.loads(path.read_bytes()))
    return False


@cache
def download_inpainter(name: str) -> Path:
    repository, revision = split_revision(name)
    options = {"revision": revision, "use_safetensors": True}
    with suppress(OSError):
        return Path(diffusers.DiffusionPipeline.download(repository, **options))
    with wrap_library_errors(f"download {name} as safetensors"):  # Some repositories have only this variant.
        return Path(diffusers.DiffusionPipeline.download(repository, variant="fp16", **options))


def hash_weights(paths: list[Path]) -> str:
    """In the Hub cache, a large file is a link to a blob that is named by its SHA-256."""
    digests = [name if re.fullmatch("[0-9a-f]{64}", name := x.resolve().name) else hash_file(x) for x in paths]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def find_adapter_weights(role: str, name: str | Path) -> Path:
    """`name` is a safetensors file, a directory, or a Hub id that may end in a file's path in the repository."""
    if (path := Path(name)).is_file():
        if path.suffix != ".safetensors":
            raise IntonacoError(f"The {role} {name} is not a .safetensors file; pickled weights are never loaded.")
        return path
    repository, revision = split_revision(str(name))
    filename = "/".join(repository.split("/")[2:])
    with wrap_library_errors(f"find the {role} {name}, as a path or on the Hub"):
        patterns = ["config.json", filename] if filename.endswith(".safetensors") else ["config.json", "*.safetensors"]
        if not path.is_dir():
            repository = "/".join(repository.split("/")[:2])
            path = Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))
    files = sorted(path.glob(patterns[1]))
    files = [file for file in files if file.stem == ADAPTER_WEIGHT_NAMES[role]] or files
    if len(files) != 1:
        raise IntonacoError(f"The {role} {name} has {len(files)} .safetensors files; exactly one must be named.")
    return files[0]


@dataclass(frozen=True)
class PretrainedModel:
    """Stands for a pipeline until its adapters are known, since a LoRA modifies the weights that it is loaded into."""

    model_directory: Path
    model_kind: str
    device: torch.device
    version: int  # The modification time of the index.

    @property
    def variant(self) -> str | None:
        paths = list(self.model_directory.glob("*/*.safetensors"))
        return "fp16" if {x.parent for x in paths} - {x.parent for x in paths if x.name.count(".") == 1} else None

    def hash_files(self) -> str:
        weights = sorted(self.model_directory.glob("*/*.safetensors"))
        variants = {x.parent for x in weights if self.variant and self.variant in x.name}
        used = [x for x in weights if ("fp16" in x.name if x.parent in variants else x.name.count(".") == 1)]
        return hash_weights(used + sorted(self.model_directory.glob("*/*config.json")))

    def load_with_adapters(self, lora: str | Path | None, controlnet: str | Path | None) -> PretrainedInpaintPipeline:
        lora_path = find_adapter_weights("lora", lora) if lora else None
        controlnet_path = find_adapter_weights("controlnet", controlnet) if controlnet else None
        versions = tuple(path.stat().st_mtime_ns for path in (lora_path, controlnet_path) if path)
        return load_inpainter(self, lora_path, controlnet_path, versions)


@lru_cache(maxsize=1)
def load_inpainter(
    model: PretrainedModel, lora: Path | None, controlnet: Path | None, versions: tuple[int, ...]
) -> PretrainedInpaintPipeline:
    if not (find_spec("transformers") and find_spec("peft")):
        raise IntonacoError('A pretrained inpainter needs the extra `hub-models`: pip install ".[hub-models]".')
    for logging in (diffusers.utils.logging, import_module("transformers.utils.logging")):
        logging.disable_progress_bar()
    dtype = (
        torch.float32
        if model.device.type == "cpu"
        else torch.bfloat16
        if torch.cuda.is_bf16_supported(False)
        else torch.float16
    )
    options: dict[str, Any] = {"use_safetensors": True, "dtype": dtype}
    if controlnet:
        with wrap_library_errors(f"load the controlnet in {controlnet.parent}"):
            variant = "fp16" if "fp16" in controlnet.name else None
            options["controlnet"] = diffusers.AutoModel.from_pretrained(
                str(controlnet.parent), variant=variant, **options
            )
    with wrap_library_errors(f"load {model.model_directory} for inpainting"):
        pipeline = diffusers.AutoPipelineForInpainting.from_pretrained(
            model.model_directory, variant=model.variant, **options
        )
    if lora:
        with wrap_library_errors(f"load the lora {lora.name}"):
            pipeline.load_lora_weights(lora.parent, weight_name=lora.name, use_safetensors=True)
        if not pipeline.get_active_adapters():
            raise IntonacoError(f"The lora {lora.name} has no weights for this model.")
    return PretrainedInpaintPipeline(pipeline.to(model.device), shows_progress=False)
