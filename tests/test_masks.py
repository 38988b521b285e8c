"""Masks and sketches in the forms that editors save them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import read_pixels, save_image
from images import make_image, make_mask
from intonaco.pipelines.masks import skeletonize_strokes, thin_strokes
from PIL import Image
from scipy import ndimage

from intonaco import IntonacoError, restore
from intonaco.io.masks import grow_mask, read_color_hints, read_mask

MASK = make_mask()
WHITE = MASK * np.uint8(255)
BLACK = np.zeros_like(WHITE)
SOFT = (ndimage.gaussian_filter(MASK.astype(float), 0.5) * 255).round().astype(np.uint8)
SAME_MASKS = {
    "one-bit.png": MASK,
    "one-bit.tif": MASK,
    "gray.png": WHITE // 2,
    "zero-one.png": MASK.astype(np.uint8),
    "zero-one-deep.png": MASK.astype(np.uint16),
    "deep.png": MASK * np.uint16(65535),
    "anti-aliased.png": SOFT,
    "lossy.jpg": WHITE,
    "blue-on-black.png": np.dstack([BLACK, BLACK, WHITE]),
    "dark-red-on-black.png": np.dstack([WHITE // 2, BLACK, BLACK]),
    "red-on-white.png": np.dstack([~BLACK, ~WHITE, ~WHITE]),
    "black-on-clear.png": np.dstack([BLACK, BLACK, BLACK, WHITE]),
    "white-on-clear.png": np.dstack([~BLACK, SOFT]),
    "half-clear-red.png": np.dstack([WHITE, BLACK, BLACK, WHITE // 2]),
    "opaque.png": np.dstack([WHITE, WHITE, WHITE, ~BLACK]),
    "washed-out.png": WHITE // 2 + 30,
}
pytestmark = pytest.mark.usefixtures("working_directory")


def parse_file(name, pixels, role="mask", invert=False):
    return read_mask(save_image(name, pixels), role, MASK.shape, 10**6, invert)


@pytest.mark.parametrize("name", SAME_MASKS)
def test_equivalent_mask_files_parse_identically(name):
    assert (parse_file(name, SAME_MASKS[name]) == MASK).all()


def test_invert_reads_the_other_polarity():
    assert (parse_file("black-on-white.png", ~WHITE, invert=True) == MASK).all()
    assert (parse_file("erased.png", np.dstack([make_image(), ~WHITE]), invert=True) == MASK).all()


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (make_image(), "like a photograph"),
        (np.dstack([make_image(), ~WHITE]), "transparent or the opaque part"),
        (WHITE.T, "64 x 80 px but the image is 80 x 64; it may be rotated"),
    ],
)
def test_ambiguous_mask_is_rejected_with_its_cause(pixels, message):
    with pytest.raises(IntonacoError, match=message):
        parse_file("mask.png", pixels)


def test_equivalent_sketch_files_parse_identically():
    strokes = MASK & ~ndimage.binary_erosion(MASK, iterations=2)
    levels = strokes * np.uint8(255)
    sketches = {
        "one-bit.png": ~strokes,
        "lossy.jpg": ~levels,
        "pencil-on-cream.png": np.where(strokes[..., None], np.uint8([110] * 3), np.uint8([240, 232, 205])),
        "blue-on-clear.png": np.dstack([BLACK, BLACK, levels, levels]),
        "white-on-black.png": levels,
    }
    for name, pixels in sketches.items():
        assert (parse_file(name, pixels, "sketch") == strokes).all(), name
    with pytest.raises(IntonacoError, match="not a line drawing"):
        parse_file("photo.png", make_image(), "sketch")


def test_thin_strokes_narrows_only_wide_strokes():
    strokes = np.zeros_like(MASK)
    strokes[5] = strokes[20:35] = True
    assert np.flatnonzero(thin_strokes(strokes)[:, 40]).tolist() == [5, 26, 27, 28]


def test_grow_includes_the_border_that_the_mask_missed():
    image, damage = make_image(), grow_mask(MASK, 2)
    assert (damage == (ndimage.distance_transform_edt(~MASK) < 2.5)).all()
    damaged_path = save_image("spoiled.png", np.where(damage[..., None], np.uint8(255), image))
    tight = restore(damaged_path, save_image("tight.png", MASK), grow=2)
    assert (
        read_pixels(tight.path)
        == read_pixels(restore(save_image("intact.png", image), save_image("full.png", damage)).path)
    ).all()


def test_empty_mask_returns_the_image_with_a_remark():
    result = restore(
        save_image("wall.png", make_image()), save_image("mask.png", BLACK), candidates=2, layer=True, hatched=True
    )
    assert (read_pixels(result.path) == make_image()).all()
    assert result.remarks == ["The mask is empty, so the image is unchanged."]
    assert result.record.generated_share == 0


def test_skeletonize_strokes_leaves_connected_one_pixel_lines():
    rows, columns = np.indices(MASK.shape)
    for strokes in (
        abs(rows - 20) < 2,
        abs(rows - columns - 0.5) < 1,
        abs(np.hypot(rows - 32, columns - 40) - 20) < 1.5,
    ):
        lines = skeletonize_strokes(strokes)
        assert ndimage.label(lines, np.ones((3, 3)))[1] == 1
        assert not ndimage.binary_erosion(lines, np.ones((2, 2))).any()
        assert ndimage.distance_transform_edt(~lines)[strokes].max() < 3


@pytest.mark.parametrize("name", ["opaque.png", "translucent.png", "palette.png", "deep.tif", "lossless.webp"])
def test_equivalent_color_files_parse_identically(name):
    expected = MASK[..., None] * np.uint8([200, 30, 60, 255])
    if name == "deep.tif":
        tifffile.imwrite(name, expected * np.uint16(257), photometric="rgb", extrasamples=["unassalpha"])
    elif name == "palette.png":
        Image.fromarray(expected).quantize(2).save(name)
    else:
        save_image(name, expected // np.uint8([1, 1, 1, 3 if name == "translucent.png" else 1]), lossless=True)
    assert (read_color_hints(Path(name), MASK.shape, 10**6) == expected).all()


def test_color_file_without_transparency_is_rejected(cli):
    save_image("wall.png", make_image()), save_image("mask.png", MASK)
    message = cli("restore", "wall.png", "--mask", "mask.png", "--colors", save_image("colors.jpg", make_image()))[0]
    assert "colors.jpg has no transparent background" in message
