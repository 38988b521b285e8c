"""Reads Labelme, COCO, CVAT and GeoJSON annotations as labels."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely import affinity

from ..pipelines.errors import IntonacoError
from .geojson import iterate_geojson
from .georeference import Georeference
from .images import read_image
from .labels import LabelMap, format_label, is_label_selected, select_labels
from .pairing import normalize_name
from .shapes import Bitmap, Runs, Shapes, Size, create_shape, rasterize_shape
from .storage import read_json

LABELME_LINE_WIDTH = 10  # That of Labelme's own export.
ERASING_LABELS = ("_background_", "__background__", "__ignore__")
BACKGROUND_LABELS = (*ERASING_LABELS, "background")
ROBOFLOW_NAME, LABEL_STUDIO_PREFIX = re.compile(r"(.+)_([a-z]+)\.rf\.\w+\.\w+"), re.compile(r"^[0-9a-f]{8}-")


def check_annotated_size(width: Any, height: Any, size: Size, name: str) -> None:
    if width and height and (int(height), int(width)) != size:
        raise IntonacoError(f"{name} is for an image of {width} x {height} px but the image is {size[1]} x {size[0]}.")


def select_image(names: list[str], image_path: Path | None, name: str) -> int:
    """Return the index of the name that matches most of `image_path`, from its end."""
    if image_path is None and len(names) == 1:
        return 0
    image_name = image_path.name if image_path else "as expected"
    expected = [normalize_name(part) for part in reversed(image_path.absolute().parts)] if image_path else [""]

    def score_name(text: str) -> tuple[int, ...]:
        parts = [normalize_name(part) for part in reversed(PureWindowsPath(text).parts)] or ["?"]
        # Some tools rename an upload. wall.jpg also stands for wall.tif and wall.cleaned.png.
        variants = (parts[0], ROBOFLOW_NAME.sub(r"\1.\2", parts[0]), LABEL_STUDIO_PREFIX.sub("", parts[0]))
        stems = [PureWindowsPath(variant).stem for variant in variants]
        if (stem := next((stem for stem in stems if f"{expected[0]}.".startswith(f"{stem}.")), None)) is None:
            return ()
        matches = [part == other for part, other in zip(parts[1:], expected[1:], strict=False)]
        return len(stem), stem == stems[0], [*matches, False].index(False), parts[0] == expected[0]

    scores = [score_name(text) for text in names]
    if not any(scores):
        raise IntonacoError(f"{name} lists {len(names)} image(s), and none is named {image_name}.")
    if scores.count(max(scores)) > 1:
        raise IntonacoError(f"{name} lists {scores.count(max(scores))} images that could be {image_name}.")
    return scores.index(max(scores))


def iterate_labelme(document: Any, size: Size, name: str) -> Shapes:
    check_annotated_size(document.get("imageWidth"), document.get("imageHeight"), size, name)
    for shape in document["shapes"]:
        if (kind := shape.get("shape_type") or "polygon") == "mask":
            mask = (
                read_image(base64.b64decode(shape["mask"]), f"A mask in {name}", 4 * size[0] * size[1]).pixels[..., 0]
                > 0
            )
            yield shape["label"], Bitmap(mask, int(shape["points"][0][1]), int(shape["points"][0][0]))
        else:
            yield shape["label"], create_shape(kind, shape["points"], LABELME_LINE_WIDTH)


def decode_coco_counts(text: str) -> list[int]:
    """Each count is signed, in groups of five bits, and from the fourth on is relative to the second before it."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            counts.append(value - (1 << shift if code & 16 else 0) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def iterate_coco(document: Any, size: Size, image_path: Path | None, name: str) -> Shapes:
    image = document["images"][select_image([entry["file_name"] for entry in document["images"]], image_path, name)]
    check_annotated_size(image.get("width"), image.get("height"), size, name)
    labels = {str(category["id"]): category["name"] for category in document.get("categories", [])}
    yield from ((label, None) for label in labels.values())
    for annotation in document["annotations"]:
        if str(annotation["image_id"]) != str(image["id"]):
            continue
        category, segmentation = str(annotation.get("category_id", "mask")), annotation.get("segmentation")
        label = labels.get(category, category)
        if isinstance(segmentation, dict):
            check_annotated_size(segmentation["size"][1], segmentation["size"][0], size, name)
            counts = segmentation["counts"]
            yield label, Runs(decode_coco_counts(counts) if isinstance(counts, str) else counts, 0, 0, size, "F")
        elif segmentation and any(segmentation):
            is_one_polygon = all(np.shape(item) in ((), (2,)) for item in segmentation)  # Of numbers, or of points.
            polygons = [segmentation] if is_one_polygon else segmentation
            yield from ((label, create_shape("polygon", points)) for points in polygons)
        else:
            left, top, width, height = map(float, annotation["bbox"])
            yield label, create_shape("rectangle", [left, top, left + width, top + height])


def iterate_cvat(root: ElementTree.Element, size: Size, image_path: Path | None, name: str) -> Shapes:
    if not (images := root.findall("image")):
        raise IntonacoError(f"{name} has no <image> element: export it from CVAT as 'CVAT for images'.")
    image = images[select_image([element.attrib["name"] for element in images], image_path, name)]
    check_annotated_size(image.get("width"), image.get("height"), size, name)
    yield from ((element.text or "", None) for element in root.iterfind("meta//labels/label/name"))
    for element in sorted(image, key=lambda element: int(element.get("z_order", 0))):
        values = element.attrib
        if element.tag == "tag":
            continue
        if element.tag == "mask":
            top, left, height, width = (int(values[key]) for key in ("top", "left", "height", "width"))
            if height * width > 4 * size[0] * size[1]:
                raise ValueError(f"a mask of {width} x {height} px is larger than the image")
            yield values["label"], Runs(list(map(int, values["rle"].split(","))), top, left, (height, width), "C")
            continue
        if element.tag == "box":
            shape = create_shape("rectangle", [values[key] for key in ("xtl", "ytl", "xbr", "ybr")])
        elif element.tag == "ellipse":
            x, y, x_radius, y_radius = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
            shape = affinity.scale(create_shape("circle", [x, y, x + 1, y]), x_radius, y_radius)
        elif "points" in values:
            shape = create_shape(element.tag, values["points"].replace(";", ",").split(","))
        else:
            raise ValueError(f"the shape type {element.tag!r} is not supported")
        yield values["label"], affinity.rotate(shape, float(values["rotation"])) if "rotation" in values else shape


def iterate_shapes(
    path: Path,
    size: Size,
    image_path: Path | None,
    georeference: Georeference | None,
    selected: Sequence[str],
    name: str,
) -> Shapes:
    if path.suffix.lower() == ".xml":
        return iterate_cvat(ElementTree.parse(path).getroot(), size, image_path, name)
    document = read_json(path)
    fields = document[0] if isinstance(document, list) and document else document
    fields = fields if isinstance(fields, dict) else {}
    if "shapes" in fields:
        return iterate_labelme(document, size, name)
    if "annotations" in fields and "images" in fields:
        return iterate_coco(document, size, image_path, name)
    if "type" in fields:
        return iterate_geojson(document, size, georeference, selected, name)
    raise IntonacoError(f"{name} is not a Labelme, COCO or GeoJSON file.")


def read_annotations(
    path: Path, size: Size, image_path: Path | None, georeference: Georeference | None, selected: Sequence[str]
) -> LabelMap:
    """Where selected labels overlap, the later shape wins. A background label is filled only if selected."""
    name = f"The annotation file {path.name}"
    try:
        shapes = [
            (format_label(label), shape)
            for label, shape in iterate_shapes(path, size, image_path, georeference, selected, name)
        ]
        names = [
            label
            for label in dict(shapes)
            if label.casefold() not in BACKGROUND_LABELS or is_label_selected(label, selected)
        ]
        chosen, missing = select_labels([[label] for label in names], selected, name)
        numbers = {names[position]: number for number, position in enumerate(chosen, 1)}
        indices = np.zeros(size, np.min_scalar_type(len(chosen)))
        for label, shape in shapes:
            is_drawn = label in numbers or label.casefold() in ERASING_LABELS
            if shape is not None and is_drawn and not getattr(shape, "is_empty", False):
                mask, top, left = rasterize_shape(shape, size)
                mask, window = mask[max(0, -top) :, max(0, -left) :], indices[max(0, top) :, max(0, left) :]
                height, width = np.minimum(mask.shape, window.shape)
                window[:height, :width][mask[:height, :width]] = numbers.get(label, 0)
    except IntonacoError:
        raise
    except OSError as error:
        raise IntonacoError(f"Cannot read {path}: {error.strerror}.") from error
    except KeyError as error:
        raise IntonacoError(f"{name} lacks the field {error}.") from error
    except (
        ValueError,
        OverflowError,
        TypeError,
        LookupError,
        AttributeError,
        SyntaxError,
        shapely.errors.ShapelyError,
    ) as error:
        raise IntonacoError(f"{name} is not valid: {error}.") from error
    return LabelMap(indices, list(numbers), missing)
