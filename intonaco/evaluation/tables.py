"""Scores as Markdown tables, and results as a contact sheet."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..io.storage import write_atomically, write_text
from ..reports.markdown import format_table

Row = dict[str, Any]
COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "hole_psnr": ("Hole PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "lpips": ("LPIPS", ".4f"),
    "sketch_consistency": ("Sketch consistency", ".3f"),
    "style_score": ("Style score", ".3f"),
    "ciede2000": ("CIEDE2000", ".2f"),
    "transferred": ("Transferred", ".1%"),
    "precision": ("Precision", ".2f"),
    "recall": ("Recall", ".2f"),
    "iou": ("IoU", ".3f"),
    "marked": ("Detected fraction", ".1%"),
    "seconds": ("Seconds", ".2f"),
}
GROUP_TITLES = {
    "mask_kind": "Mask kind",
    "share_lost": "Masked fraction",
    "wear": "Degradation",
    "damage": "Damage",
    "repeat": "Repeat",
}
THUMBNAIL_SIZE, CAPTION_HEIGHT, MAX_SHEET_ROWS = 256, 18, 12


def format_mean(rows: Sequence[Row], key: str, format_spec: str) -> str:
    values = [row[key] for row in rows if key in row and np.isfinite(row[key])]
    return format(np.mean(values), format_spec) if values else ""


def format_score_table(rows: Sequence[Row], group_key: str | None = None) -> str:
    keys = [key for key in COLUMNS if any(key in row for row in rows)]
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row[group_key][0] != "u", row[group_key]) if group_key else ()):
        groups.setdefault((row[group_key], row["way"]) if group_key else (row["way"],), []).append(row)
    header = [*([GROUP_TITLES[group_key]] if group_key else []), "Method", "Cases", *(COLUMNS[key][0] for key in keys)]
    lines = [
        [*names, len(group), *(format_mean(group, key, COLUMNS[key][1]) for key in keys)]
        for names, group in groups.items()
    ]
    return format_table(header, lines)


def format_spread_table(spreads: Sequence[Row]) -> str:
    statistics = {"max": ".4f", "min": ".4f", "mean": ".4f", "variance": ".1e"}
    lines = [
        [
            COLUMNS[score][0],
            *(format_mean(spreads, f"{score}_{name}", format_spec) for name, format_spec in statistics.items()),
        ]
        for score in ("ssim", "lpips")
    ]
    return (
        f"{format_table(['Score', 'Max', 'Min', 'Mean', 'Variance'], lines)}\n\n"
        f"Rank correlation with the true error: {format_mean(spreads, 'by_disagreement', '.3f')} for the disagreement "
        f"map, {format_mean(spreads, 'by_distance', '.3f')} for distance from the mask's edge."
    )


def create_contact_sheet(captions: Sequence[str], rows: Sequence[Sequence[NDArray[np.uint8]]]) -> Image.Image:
    sheet = Image.new(
        "RGB", (len(captions) * (THUMBNAIL_SIZE + 4), CAPTION_HEIGHT + len(rows) * (THUMBNAIL_SIZE + 4)), "white"
    )
    for column, caption in enumerate(captions):
        ImageDraw.Draw(sheet).text((column * (THUMBNAIL_SIZE + 4) + 2, 3), caption, "black")
        for index, row in enumerate(rows):
            cell = Image.fromarray(row[column])
            cell.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
            sheet.paste(cell, (column * (THUMBNAIL_SIZE + 4), CAPTION_HEIGHT + index * (THUMBNAIL_SIZE + 4)))
    return sheet


def escape_formula(value: Any) -> Any:
    """Keep a spreadsheet from evaluating a file name."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


@dataclass
class ScoreReport:
    captions: list[str]  # Of the sheet's columns.
    sheet_rows: list[list[NDArray[np.uint8]]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    sections: list[str] = field(default_factory=list)

    def save_files(self, directory: Path) -> str:
        """Return the tables."""
        text = "\n\n".join(self.sections)
        write_text(directory / "scores.md", text + "\n")
        with (
            write_atomically(directory / "scores.csv") as temporary_path,
            temporary_path.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in self.rows for key in row)))
            writer.writeheader()
            writer.writerows({key: escape_formula(value) for key, value in row.items()} for row in self.rows)
        with write_atomically(directory / "sheet.png") as temporary_path:
            create_contact_sheet(self.captions, self.sheet_rows).save(temporary_path, "PNG")
        return text
