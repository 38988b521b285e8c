"""The options for references, repeats, materials and pretrained inpainters."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from ..pipelines.errors import IntonacoError

References = Annotated[
    list[Path] | None,
    Option(help="An older photograph, a copy or a line drawing of the same wall, or a directory. Repeatable."),
]
ReferenceMasks = Annotated[
    list[Path] | None, Option(help="White on what must not be taken from the reference. One for each, or 'none'.")
]
ReferencePoints = Annotated[
    list[Path] | None,
    Option(help="A JSON list of [x, y, reference x, reference y]. One for each reference, or 'none'."),
]
Repeats = Annotated[
    Literal["auto", "search", "off"],
    Option(
        help="Copy the same motif from elsewhere in the image: auto for clear matches only, search for weaker ones."
    ),
]
RepeatFrom = Annotated[list[str] | None, Option(metavar="X,Y", help="The center of an intact copy. Repeatable.")]
StyleMap = Annotated[Path | None, Option(help='A JSON list of {"point": [x, y], "style": name}, one for each shape.')]
Perspective = Annotated[Literal["auto", "flat"], Option(help="auto lays materials along the wall's vanishing points.")]
WallCorners = Annotated[
    str | None, Option(metavar="X,Y,...", help="The four corners of a rectangle on the wall, clockwise from top left.")
]
Prompt = Annotated[str, Option(help="For a pretrained --model: what to paint.")]
Lora = Annotated[str | None, Option(help="For a pretrained --model: a LoRA, as a path or a Hub id.")]
ControlNet = Annotated[str | None, Option(help="For a pretrained --model: a ControlNet that follows the sketch.")]


def parse_points(option: str, text: str, point_count: int) -> list[tuple[int, int]]:
    try:
        values = [round(float(value)) for value in text.replace(",", " ").split()]
    except (ValueError, OverflowError):
        values = []
    if len(values) != 2 * point_count:
        raise IntonacoError(f"{option} takes {','.join(['X,Y'] * point_count)} in pixels, got {text!r}.")
    return list(zip(values[::2], values[1::2], strict=True))


def convert_evidence_options(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with the values that `Job` takes."""
    converted = {
        name: [None if path == Path("none") else path for path in paths]
        for name in ("reference_mask", "reference_points")
        if isinstance(paths := fields.get(name), list)
    }
    points = {"repeat_from": [parse_points("--repeat-from", text, 1)[0] for text in fields.get("repeat_from") or ()]}
    corners = fields.get("wall_corners")
    return (
        fields | converted | points | {"wall_corners": parse_points("--wall-corners", corners, 4) if corners else None}
    )
