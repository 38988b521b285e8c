"""Writes the directories that become Hub repositories."""

import json
import re
import shutil
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import SpaceCardData

from ..io.storage import create_directory_atomically
from ..models import BUNDLED_MODELS, FILL_TASK_BY_KIND, get_model_kind, load_pipeline
from ..pipelines.errors import IntonacoError
from ..pipelines.loading import INDEX_NAME
from ..reports.model_card import render_model_card
from ..resources import EXAMPLES, PACKAGE_DIRECTORY, RESOURCE_DIRECTORY
from .bundle import PIPELINES_DIRECTORY, write_pipeline_code
from .requirements import ENDPOINT_REQUIREMENTS, SPACE_REQUIREMENTS, format_requirements

PACKAGE_FILE_PATTERNS = ("**/*.py", "**/*.js", "**/*.css", "**/*.html", "**/*.svg", "assets/*lpips*")
COMPONENT_FILE_PATTERNS = ("*config.json", "diffusion_pytorch_model*")
HANDLER = '''"""The entry point for Hugging Face Inference Endpoints."""

import sys
from pathlib import Path

if sys.version_info < (3, 12):
    raise RuntimeError("This model needs Python 3.12 or later; deploy the container that its Dockerfile builds.")
sys.path.insert(0, str(Path(__file__).parent / "workbench"))

from intonaco.hub.endpoint import EndpointHandler

__all__ = ["EndpointHandler"]
'''
DOCKERFILE = """# A custom container for Hugging Face Inference Endpoints, which mounts the model at /repository.
FROM python:3.15-slim
COPY requirements.txt /app/
RUN pip install --no-cache-dir -r /app/requirements.txt
COPY workbench /app
WORKDIR /app
ENV MODEL_DIRECTORY=/repository UVICORN_HOST=0.0.0.0 UVICORN_PORT=80
EXPOSE 80
CMD ["python", "-m", "uvicorn", "--factory", "intonaco.hub.server:create_app"]
"""
SPACE_TEXT = """# Intonaco

Virtual restoration of ancient murals and historical buildings. The code is under Apache-2.0. The cards in
`checkpoints/` give the weights' terms, and `examples/README.md` credits the images.
"""


def copy_files(source: Path, target: Path, patterns: Iterable[str], excluded: Iterable[str] = ()) -> None:
    """Copy only what `patterns` name, so that no other file of the user's is published."""
    for path in {path.relative_to(source) for pattern in patterns for path in source.glob(pattern)}:
        if path.parts[0] not in excluded:
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / path, target / path)


def copy_package(directory: Path) -> None:
    excluded = ("checkpoints", "examples", "pipelines", "pipelines.py", "app.py")
    copy_files(PACKAGE_DIRECTORY, directory / "intonaco", PACKAGE_FILE_PATTERNS, excluded)
    copy_files(PIPELINES_DIRECTORY, directory / "intonaco/pipelines", ["**/*.py"])
    copy_files(RESOURCE_DIRECTORY, directory, ["LICENSE"])


def export_model(model: str | Path, output: Path, self_contained: bool = False, repository: str | None = None) -> None:
    pipeline = load_pipeline(FILL_TASK_BY_KIND[get_model_kind(model)], model)
    if pipeline.model_directory in pipeline.component_directories.values():
        raise IntonacoError(f"{model} has no directory for each component; save it with save_pretrained first.")
    index = json.loads((pipeline.model_directory / INDEX_NAME).read_bytes())
    index.pop("shared_components", None)
    texts = {
        "handler.py": HANDLER,
        "Dockerfile": DOCKERFILE,
        "requirements.txt": format_requirements(ENDPOINT_REQUIREMENTS),
        "README.md": render_model_card(pipeline, repository or "path/to/this/directory"),
        INDEX_NAME: json.dumps(index),
    }
    with create_directory_atomically(output) as directory:
        for name, source in pipeline.component_directories.items():
            copy_files(source, directory / name, COMPONENT_FILE_PATTERNS)
        for name, backbone in pipeline.backbones.items():
            if self_contained or backbone.is_self_contained:
                backbone.save_pretrained(directory / name, self_contained=True)
                texts[f"{name}/{backbone.copy_directory_name}/README.md"] = f"{backbone.credit}\n"
        for name, text in texts.items():
            (directory / name).write_text(text, encoding="utf-8")
        write_pipeline_code(pipeline, directory)
        copy_package(directory / "workbench")


def list_credited_examples() -> list[str]:
    stems = re.findall(r"`(\w+/[\w-]+)\.jpg`", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
    return ["README.md", *(stem + suffix for stem in stems for suffix in (".jpg", ".mask.png", ".sketch.png"))]


def export_space(output: Path) -> None:
    pipelines = {model: load_pipeline(FILL_TASK_BY_KIND[kind], model) for kind, model in BUNDLED_MODELS.items()}
    configs = [backbone.config for pipeline in pipelines.values() for backbone in pipeline.backbones.values()]
    revisions = {config.source: config.source_revision for config in configs}
    header = SpaceCardData(
        title="Intonaco",
        sdk="gradio",
        sdk_version=version("gradio"),
        python_version="3.12",
        app_file="app.py",
        license="other",
        short_description="Virtual restoration of murals and historical buildings",
        models=list(revisions),
        preload_from_hub=[f"{name} config.json,model.safetensors {revision}" for name, revision in revisions.items()],
    )
    with create_directory_atomically(output) as directory:
        copy_package(directory)
        for model, pipeline in pipelines.items():
            patterns = [f"{name}/{file}" for name in pipeline.component_directories for file in COMPONENT_FILE_PATTERNS]
            copy_files(model, directory / "checkpoints" / model.name, [INDEX_NAME, "README.md", *patterns])
        copy_files(EXAMPLES, directory / "examples", list_credited_examples())
        copy_files(RESOURCE_DIRECTORY, directory, ["app.py"])
        (directory / "requirements.txt").write_text(format_requirements(SPACE_REQUIREMENTS), encoding="utf-8")
        (directory / "README.md").write_text(f"---\n{header.to_yaml()}\n---\n\n{SPACE_TEXT}", encoding="utf-8")
