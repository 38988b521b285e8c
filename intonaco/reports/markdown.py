"""Markdown in which users' text stays text."""

from typing import Any


def escape_markdown(text: object) -> str:
    characters = " ".join(str(text).split())
    return "".join(f"&#{ord(character)};" if character in "<>&|`*[]\\" else character for character in characters)


def format_table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([escape_markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
