"""Concatenates a module of `pipelines` and its imports into one file, which is what diffusers can load."""

import ast
import json
from importlib.util import resolve_name
from pathlib import Path

from .. import pipelines
from ..pipelines.base import RestorationPipeline
from ..pipelines.loading import INDEX_NAME
from ..pipelines.pipeline_denoise import InterruptedDenoisePipeline

PIPELINES_DIRECTORY = Path(pipelines.__path__[0])
HEADER = "# Generated from Intonaco's `pipelines` package (Apache-2.0). Do not edit.\n"


def is_bundled(value: type) -> bool:
    return value.__module__.startswith(f"{pipelines.__name__}.")


def bundle_module(module_name: str) -> str:
    sources: dict[str, str] = {}

    def add_module(name: str) -> None:
        path = PIPELINES_DIRECTORY.joinpath(*name.removeprefix(f"{pipelines.__name__}.").split(".")).with_suffix(".py")
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        for node in ast.parse("".join(lines)).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                if (
                    imported := resolve_name("." * node.level + str(node.module), name.rpartition(".")[0])
                ) not in sources:
                    add_module(imported)
                lines[node.lineno - 1 : node.end_lineno] = [""] * len(lines[node.lineno - 1 : node.end_lineno])
        sources[name] = "".join(lines)

    add_module(module_name)
    return "\n\n".join([HEADER, *sources.values()])


def bundle_class(target: type, stored_name: str | None = None) -> str:
    """The file does not expose the base classes, since diffusers requires exactly one pipeline class in it."""
    bases = [base.__name__ for base in target.__mro__[1:] if is_bundled(base)]
    footer = [f"del {', '.join(bases)}\n"] if bases else []
    footer += [f"{stored_name} = {target.__name__}\n"] if stored_name not in (None, target.__name__) else []
    return "\n\n".join([bundle_module(target.__module__), *footer])


def write_pipeline_code(pipeline: RestorationPipeline, directory: Path) -> None:
    """Make the model that is saved in `directory` loadable by `DiffusionPipeline`, without this package."""
    index = json.loads((directory / INDEX_NAME).read_bytes()) | {"_class_name": ["pipeline", type(pipeline).__name__]}
    texts = {"pipeline.py": bundle_class(type(pipeline))}
    if pipeline.model_kind == "mural":
        texts["cleaning.py"] = bundle_class(InterruptedDenoisePipeline)
    for name, component in pipeline.components.items():
        if is_bundled(type(component)):
            # diffusers puts all local code in one namespace, so the file name must be unique.
            index[name] = [f"modeling_intonaco_{name}", pipeline.get_stored_class_name(component)]
            texts[f"{name}/{index[name][0]}.py"] = bundle_class(type(component), index[name][1])
    for name, text in (texts | {INDEX_NAME: json.dumps(index, indent=2) + "\n"}).items():
        (directory / name).write_text(text, encoding="utf-8")
