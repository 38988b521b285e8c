"""Renders the templates, in which every value is escaped, and encodes their images."""

import base64
import io
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image


def replace_unprintable(value: Any) -> Any:
    """XML forbids control characters, and UTF-8 cannot encode the surrogates of an undecodable file name."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "".join(c if c.isprintable() or c in "\n\u200c\u200d" else " " if c.isspace() else "\ufffd" for c in value)


@cache
def get_environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=replace_unprintable,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_template(name: str, /, **values: Any) -> Markup:
    return Markup(get_environment().get_template(name).render(values))


def encode_image_base64(image: Image.Image, file_format: str = "JPEG") -> str:
    encoded = io.BytesIO()
    image.save(encoded, file_format, quality=88)
    return base64.b64encode(encoded.getvalue()).decode()


def to_data_uri(image: Image.Image) -> str:
    return f"data:image/jpeg;base64,{encode_image_base64(image)}"
