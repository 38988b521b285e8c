"""What the browser is told about an image and its steps."""

from typing import Any

from ..jobs.results import describe_change, list_remarks
from .pyramid import TILE_SIZE
from .versions import ProjectVersions

FILL_TASKS = ("restore", "rebuild")
COLOR_SPACE_NAMES = {1: "gray", 3: "RGB", 4: "CMYK"}


def describe_area(pixel_count: int, size: tuple[int, int]) -> str:
    fraction = pixel_count / (size[0] * size[1])
    percentage = "less than 0.1%" if fraction < 0.001 else f"{fraction:.1%}"
    return f"{pixel_count:,} px ({percentage} of the image)"


def describe_image(versions: ProjectVersions) -> dict[str, Any]:
    image = versions.original
    return {
        "height": image.size[0],
        "width": image.size[1],
        "format": f"{8 * image.pixels.itemsize}-bit {COLOR_SPACE_NAMES[image.color_count]}",
        "tileSize": TILE_SIZE,
    }


def summarize_step(versions: ProjectVersions, number: int) -> dict[str, Any]:
    """`bounds` contains every changed pixel, so that the browser can keep its other tiles. It is None if unknown."""
    step, pyramid = versions.get_step(number), versions.pyramids.get((number, "result"))
    record = step.record
    sentences = [f"Style: {record.chosen_style}."] if record.chosen_style and not step.copied_from else []
    sentences += [] if record.task in (*FILL_TASKS, "detect") else [describe_change(record)]
    return {
        "number": number,
        "parent": step.parent,
        "bounds": pyramid and pyramid.get_changed_bounds(),
        "task": "select" if step.copied_from else record.task,
        "created": record.created,
        "roles": list(step.outputs),
        "hasFill": record.generated_share > 0,
        "remarks": [*sentences, *list_remarks(record)],
    }
