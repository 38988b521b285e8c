"""Sixteen loose sketches. `python tests/sketch_cases.py DIRECTORY` scores them, and saves a contact sheet for each."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from images import FIXTURES, run_pipeline
from intonaco.pipelines.engine.image_buffer import to_tensor
from intonaco.pipelines.masks import thin_strokes
from PIL import Image, ImageDraw
from scipy import ndimage

from intonaco import EXAMPLES
from intonaco.metrics import compute_sketch_consistency, to_signed_tensor
from intonaco.models import load_pipeline

MUSEUM, TOWER = FIXTURES / "sketches/museum.jpg", FIXTURES / "sketches/tower.jpg"
RUIN, IMMORTALS = EXAMPLES / "rebuild/yuanmingyuan-arch.jpg", EXAMPLES / "restore/yongle.jpg"
STYLES = ("red-brick", "sandstone-ashlar", "carved-grey-brick")
UNITS = 512  # Along an image's longer side.


def make_arc(x, y, x_radius, y_radius, start=180, end=360):
    angles = np.radians(np.linspace(start, end, 24))
    return list(zip(x + x_radius * np.cos(angles), y + y_radius * np.sin(angles), strict=True))


def make_frame(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top + 1)]


class SketchCase(NamedTuple):
    image: Path
    box: tuple  # left, top, right, bottom
    stroke_width: int  # pixels
    strokes: list
    style: str | None = None
    style_map: tuple = ()  # Of (x, y, style).

    def create_inputs(self):
        image = Image.open(self.image).convert("RGB")
        scale, rng = max(image.size) / UNITS, np.random.default_rng(0)
        mask, sketch = Image.new("1", image.size), Image.new("1", image.size)
        ImageDraw.Draw(mask).rectangle([scale * edge for edge in self.box], 1)
        for stroke in self.strokes:
            points = scale * ndimage.zoom(np.array(stroke, float), (8, 1), order=1)
            points += ndimage.gaussian_filter1d(rng.normal(0, 3, points.shape), 3, 0)  # Hand tremor.
            ImageDraw.Draw(sketch).line(points.ravel().tolist(), 1, self.stroke_width, "curve")
        return np.array(image), np.array(mask), np.array(sketch)

    def fill_case(self, **options):
        scale = max(Image.open(self.image).size) / UNITS
        entries = [{"point": (round(scale * x), round(scale * y)), "style": style} for x, y, style in self.style_map]
        if entries or self.style:
            options = {"style": self.style, "style_scale": 0.3, "style_map": entries} | options
        return run_pipeline(
            load_pipeline("restore" if self.image == IMMORTALS else "rebuild"), *self.create_inputs(), **options
        )

    def measure_consistency(self, result):
        """Return the fraction of the strokes that has an edge within 2 px."""
        _, mask, sketch = self.create_inputs()
        return compute_sketch_consistency(to_signed_tensor(result), to_tensor(thin_strokes(sketch)), to_tensor(mask))


SKETCHES = {
    "window": SketchCase(
        MUSEUM, (88, 147, 128, 180), 3, [[(104, 174), *make_arc(110, 158, 6, 6), (116, 174), (105, 174)]]
    ),
    "two small windows": SketchCase(
        MUSEUM, (321, 146, 358, 174), 2, [make_frame(326, 152, 333, 167), make_frame(345, 153, 353, 167)]
    ),
    "door": SketchCase(MUSEUM, (72, 190, 106, 222), 6, [[(83, 220), *make_arc(90, 204, 7, 6), (97, 220)]]),
    "roof line": SketchCase(MUSEUM, (325, 58, 375, 100), 3, [[(322, 76), (338, 75), (350, 64), (362, 75), (378, 76)]]),
    "eaves": SketchCase(
        TOWER, (60, 168, 130, 226), 5, [[(132, 180), (105, 186), (70, 190), (84, 207), (104, 214), (104, 228)]]
    ),
    "arch": SketchCase(RUIN, (122, 25, 335, 124), 5, [make_arc(212, 124, 88, 88), make_arc(212, 124, 46, 48)]),
    "niche": SketchCase(
        RUIN, (290, 184, 356, 300), 9, [[(303, 290), *make_arc(322, 216, 19, 20), (341, 290), (304, 291)]]
    ),
    "pediment and door": SketchCase(
        RUIN,
        (135, 62, 285, 380),
        4,
        [
            [(146, 124), (208, 72), (268, 120)],
            [(150, 126), (262, 122)],
            [(174, 376), (175, 300), *make_arc(208, 250, 32, 36), (241, 300), (240, 374)],
        ],
        style_map=((208, 105, "red-brick"), (208, 170, "surroundings"), (208, 300, "opening"), (145, 70, "sky")),
    ),
    "window with crossbars": SketchCase(
        MUSEUM,
        (318, 112, 364, 146),
        2,
        [make_frame(331, 116, 351, 142), [(341, 117), (341, 141)], [(332, 128), (350, 128)]],
    ),
    "plain window": SketchCase(MUSEUM, (66, 112, 186, 182), 3, [make_frame(116, 128, 136, 164)]),
    "plain window in a wall": SketchCase(
        MUSEUM,
        (66, 112, 186, 182),
        3,
        [make_frame(116, 128, 136, 164)],
        style_map=((126, 146, "opening"), (80, 120, "surroundings")),
    ),
    "roof line with a gap": SketchCase(
        MUSEUM,
        (322, 48, 376, 100),
        3,
        [[(322, 76), (336, 75), (344, 68)], [(349, 64), (362, 75), (373, 76)]],
        "grey-roof-tiles",
    ),
    "oblique wall": SketchCase(TOWER, (232, 266, 368, 318), 3, [make_frame(240, 272, 360, 314)], "red-brick"),
    "halo": SketchCase(IMMORTALS, (70, 132, 148, 162), 3, [make_arc(109, 174, 36, 36, 200, 340)]),
    "folds": SketchCase(
        IMMORTALS, (98, 335, 142, 392), 2, [[(104, 332), (106, 360), (120, 393)], [(118, 332), (120, 356), (134, 393)]]
    ),
    "sleeve": SketchCase(IMMORTALS, (298, 212, 350, 268), 6, [[(300, 206), (322, 228), (332, 250), (346, 272)]]),
}

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name, case in SKETCHES.items():
        image, mask, sketch = case.create_inputs()
        is_unstyled = case.image != IMMORTALS and not (case.style or case.style_map)
        results = [case.fill_case(), *(case.fill_case(style=style) for style in STYLES if is_unstyled)]
        print(name, *(f"{case.measure_consistency(result):.2f}" for result in results))
        slices = ndimage.find_objects(ndimage.maximum_filter(mask, 121).astype(int))[0]
        preview = np.where(mask[..., None], np.uint8(255) * ~sketch[..., None], image)
        Image.fromarray(np.hstack([part[slices] for part in (preview, *results)])).save(
            Path(sys.argv[1], f"{name}.png")
        )
