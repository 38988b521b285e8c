"""A IIIF Presentation 3 manifest that offers the versions of each image as a Choice."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..io.images import ColorManagedImage

MAX_DERIVATIVE_SIZE = 4096
DEFAULT_BASE_URL = "http://localhost:8000"  # Where `python -m http.server` serves the bag.
METADATA_LABELS = {"operator": "Operator", "site": "Site", "object_id": "Object id"}


def format_text(text: str) -> dict[str, list[str]]:
    """Viewers render a value as HTML if it starts with "<" and ends with ">", so the leading space keeps it text."""
    return {"none": [f" {text}" if text.startswith("<") else text]}


class ManifestWriter:
    def __init__(self, directory: Path, url: str) -> None:
        """`url` is where `directory` will be served."""
        self.directory, self.url = directory, url
        self.canvases: list[dict[str, Any]] = []
        directory.mkdir()

    def add_canvas(self, title: str, versions: Iterable[tuple[str, ColorManagedImage]]) -> None:
        """Write an sRGB derivative of each labelled version. A viewer shows the first by default."""
        number, bodies = len(self.canvases) + 1, []
        for label, image in versions:
            name, preview = (
                f"{number}-{label.lower()}.{'png' if label == 'Mask' else 'jpg'}",
                image.create_preview(MAX_DERIVATIVE_SIZE),
            )
            preview.save(self.directory / name, quality=92)
            media_type = "image/png" if label == "Mask" else "image/jpeg"
            size = {"width": preview.width, "height": preview.height}
            bodies.append(
                {"id": f"{self.url}/{name}", "type": "Image", "format": media_type, "label": {"en": [label]}} | size
            )
        canvas_id = f"{self.url}/canvas/{number}"
        annotation = {"id": f"{canvas_id}/image", "type": "Annotation", "motivation": "painting", "target": canvas_id}
        annotation_page = {
            "id": f"{canvas_id}/page",
            "type": "AnnotationPage",
            "items": [annotation | {"body": {"type": "Choice", "items": bodies}}],
        }
        self.canvases.append(
            {
                "id": canvas_id,
                "type": "Canvas",
                "label": format_text(title),
                "height": image.size[0],
                "width": image.size[1],
                "items": [annotation_page],
            }
        )

    def write_manifest(self, title: str, attribution: dict[str, str]) -> None:
        manifest = {
            "@context": "http://iiif.io/api/presentation/3/context.json",
            "id": f"{self.url}/manifest.json",
            "type": "Manifest",
            "label": format_text(title),
            "requiredStatement": {
                "label": {"en": ["Note"]},
                "value": {"en": ["The masked regions of a restoration are conjecture made by a model."]},
            },
            "metadata": [
                {"label": {"en": [METADATA_LABELS[key]]}, "value": format_text(value)}
                for key, value in attribution.items()
            ],
            "items": self.canvases,
        }
        (self.directory / "manifest.json").write_text(
            json.dumps(manifest, ensure_ascii=False, indent=1), encoding="utf-8"
        )
