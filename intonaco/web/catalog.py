"""What the editor offers before a project is open: examples, styles, presets and defaults."""

from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from ..io.images import read_image
from ..jobs.job import PRESETS
from ..models import load_pipeline
from ..pipelines.presets import DEFAULT_SENSITIVITY, DEFAULT_STRENGTH
from ..resources import EXAMPLES
from .store import PUBLIC_RETENTION_SECONDS, ProjectStore
from .views import THUMBNAIL_SIZE, encode_picture

EXAMPLE_STYLES = {"rebuild/yuanmingyuan-arch": "sandstone-ashlar", "rebuild/yuanmingyuan-wall": "red-brick"}


@cache
def list_examples() -> dict[str, list[Path]]:
    """Return the files of each example, the image first, by "TASK/NAME"."""
    return {
        f"{path.parent.name}/{path.stem}": [path, *sorted(path.parent.glob(f"{path.stem}.*.png"))]
        for path in sorted(EXAMPLES.glob("*/*.jpg"))
    }


@cache
def render_example(name: str) -> bytes:
    return encode_picture(read_image(list_examples()[name][0]).create_preview(2 * THUMBNAIL_SIZE), "jpeg")


def render_swatch(model: str | None, name: str) -> bytes:
    image: Image.Image = load_pipeline("rebuild", model).styles.get_style(name).images[0]
    return encode_picture(image.convert("RGB"), "jpeg")


def describe_catalog(store: ProjectStore, is_local: bool) -> dict[str, Any]:
    library = load_pipeline("rebuild", store.read_models().get("building")).styles
    return {
        "examples": list(list_examples()),
        "styles": library.names if library else [],
        "hasInpainter": "inpainter" in store.read_models(),
        "presets": PRESETS,
        "defaults": {"strength": DEFAULT_STRENGTH, "sensitivity": DEFAULT_SENSITIVITY},
        "directory": str(store.directory) if is_local else None,
        "retentionHours": PUBLIC_RETENTION_SECONDS // 3600 if store.is_public else None,
    }
