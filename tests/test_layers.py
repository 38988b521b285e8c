"""PSD and OpenRaster files, as outputs and as inputs."""

import io
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import read_pixels, save_image
from images import assert_unmasked_unchanged, make_image, make_mask
from PIL import Image
from psd_tools import PSDImage
from psd_tools.api.layers import PixelLayer
from psd_tools.composite import composite

from intonaco import IntonacoError, Project, clean, export_image, package, restore, verify

MASK = make_mask()
STROKES = np.zeros_like(MASK)
STROKES[25, 30:60] = True


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", make_image())
    save_image("mask.png", MASK)


def read_layers(path):
    """Return the name, the visibility, the colors from 0 to 1 and the mask of each layer, from the bottom."""
    if Path(path).suffix != ".ora":
        document = PSDImage.open(path)
        assert all(layer.has_mask() for layer in document[1:])
        rows = [
            (
                layer.name,
                layer.visible,
                layer.top,
                layer.left,
                np.dstack([layer.numpy("color"), layer.numpy("mask" if layer.has_mask() else "shape")]),
            )
            for layer in document
        ]
    else:
        archive, rows = zipfile.ZipFile(path), []
        for layer in reversed(ElementTree.fromstring(archive.read("stack.xml"))[0]):
            pixels = imagecodecs.png_decode(archive.read(layer.get("src")))
            pixels = pixels / np.iinfo(pixels.dtype).max
            pixels = pixels if pixels.shape[2] == 4 else np.dstack([pixels, np.ones(MASK.shape)])
            rows.append(
                (
                    layer.get("name"),
                    layer.get("visibility") == "visible",
                    int(layer.get("y")),
                    int(layer.get("x")),
                    pixels,
                )
            )
    for name, is_visible, top, left, pixels in rows:
        canvas = np.zeros((*MASK.shape, pixels.shape[2]))
        canvas[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
        yield name, is_visible, canvas[..., :-1], canvas[..., -1] > 0


def flatten_layers(layers, max_value=255):
    flattened = 0
    for _, is_visible, colors, mask in layers:
        flattened = np.where(mask[..., None] & is_visible, colors, flattened)
    return np.rint(flattened * max_value)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", [".psd", ".psb", ".ora"])
def test_candidates_are_masked_layers_above_the_original(suffix, dtype):
    tifffile.imwrite("in.tif", pixels := make_image(dtype=dtype))
    flat, layered = (restore("in.tif", "mask.png", f"out{ending}", candidates=2) for ending in (".tif", suffix))
    layers, max_value = list(read_layers(layered.path)), np.iinfo(dtype).max
    assert [layer[:2] for layer in layers] == [("Original", True), ("Candidate 2", False), ("Fill", True)]
    assert all((layer[3] == MASK).all() for layer in layers[1:])
    assert (flatten_layers(layers[:1], max_value) == pixels).all()
    assert (np.rint(layers[1][2] * max_value) == read_pixels(flat.files["candidate-2"]))[MASK].all()
    assert (flatten_layers(layers, max_value) == read_pixels(flat.path)).all()
    assert (read_pixels(layered.path) == read_pixels(flat.path)).all()


@pytest.mark.parametrize(
    ("photometric", "extra_samples"),
    [("minisblack", ()), ("separated", ()), ("rgb", (2,)), ("rgb", (0,)), ("rgb", (2, 0))],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_psd_keeps_color_modes_and_bands(photometric, extra_samples, dtype):
    color_count = {"minisblack": 1, "separated": 4, "rgb": 3}[photometric]
    pixels = make_image(channels=color_count + len(extra_samples), dtype=dtype)
    tifffile.imwrite("in.tif", pixels.squeeze(), photometric=photometric, extrasamples=extra_samples)
    result = restore("in.tif", "mask.png", "out.psd").path
    assert_unmasked_unchanged(pixels, read_pixels(result), MASK)
    colors = composite(PSDImage.open(result))[0]
    colors = np.rint((1 - colors if color_count == 4 else colors) * np.iinfo(dtype).max)
    assert (colors == pixels[..., :color_count])[~MASK].all()


@pytest.mark.parametrize("suffix", [".psd", ".ora"])
def test_each_step_of_a_project_is_a_layer(suffix):
    cleaned = clean("wall.png", f"cleaned{suffix}", project="project")
    assert [layer[0] for layer in read_layers(cleaned.path)] == ["Original", "Cleaning"]
    restore(None, "mask.png", project="project", candidates=2)
    layers = list(read_layers(export_image(Project("project"), f"out{suffix}")["result"]))
    assert [layer[0] for layer in layers] == ["Original", "Step 1: clean", "Step 2: candidate 2", "Step 2: restore"]
    assert (flatten_layers(layers[:2]) == read_pixels(cleaned.path)).all()
    assert (flatten_layers(layers) == read_pixels(export_image(Project("project"), "out.png")["result"])).all()


def test_pillow_reads_the_composite_and_packaging_keeps_the_layers():
    result = restore("wall.png", "mask.png", "out.psd")
    assert_unmasked_unchanged(make_image(), np.asarray(Image.open(result.path)), MASK)
    bag = package(result.path, "bag", operator="Zoe")
    assert len(PSDImage.open(next(bag.rglob("out.psd")))) == 2
    assert not verify(bag).problems


def write_layered_file(path, layers):
    """`layers` are names, PIL images, (left, top) and visibilities, from the bottom."""
    if path.suffix == ".psd":
        document = PSDImage.new("RGB", MASK.shape[::-1])
        for name, image, (left, top), is_visible in layers:
            PixelLayer.frompil(image, document, name, top, left).visible = is_visible
        return document.save(path)
    merged, root = Image.new("RGBA", MASK.shape[::-1]), ElementTree.Element("image", w="80", h="64")
    stack = ElementTree.SubElement(root, "stack")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "image/openraster")
        for name, image, (left, top), is_visible in layers:
            archive.writestr(f"data/{name}.png", imagecodecs.png_encode(np.asarray(image)))
            attributes = {"name": name, "src": f"data/{name}.png", "x": str(left), "y": str(top)}
            stack.insert(0, ElementTree.Element("layer", attributes, visibility="visible" if is_visible else "hidden"))
            if is_visible:
                merged.alpha_composite(image.convert("RGBA"), (left, top))
        merged.save(encoded := io.BytesIO(), "PNG")
        archive.writestr("mergedimage.png", encoded.getvalue())
        archive.writestr("stack.xml", ElementTree.tostring(root))


@pytest.mark.parametrize(("is_visible", "has_retouch"), [(True, False), (True, True), (False, True)])
@pytest.mark.parametrize("suffix", [".psd", ".ora"])
def test_mask_and_sketch_layers_are_inputs_and_not_part_of_the_image(cli, suffix, is_visible, has_retouch):
    wall, retouch = make_image(), make_image(8, 8, seed=1)
    layers = [
        ("Background", Image.fromarray(wall.copy()), (0, 0), True),
        *[("Retouch", Image.fromarray(retouch), (3, 50), True)] * has_retouch,
        ("Mask", Image.fromarray(MASK[5:, 20:, None] * np.uint8([255, 0, 0, 255])), (20, 5), is_visible),
        ("sketch", Image.fromarray(STROKES[..., None] * np.uint8([0, 0, 0, 255])), (0, 0), is_visible),
    ]
    write_layered_file(path := Path(f"in{suffix}"), layers)
    if has_retouch:
        wall[50:58, 3:11] = retouch
    expected = restore(save_image("flat.png", wall), "mask.png", sketch=save_image("sketch.png", ~STROKES))
    assert cli("restore", path) == (0, f"in.restored{suffix}\n")
    assert (flatten_layers(read_layers(f"in.restored{suffix}")) == read_pixels(expected.path)).all()
    assert_unmasked_unchanged(make_image(), read_pixels(restore("wall.png", path).path), MASK)
    with pytest.raises(IntonacoError, match="layer named mask"):
        restore(f"in.restored{suffix}")


@pytest.mark.parametrize("suffix", [".psd", ".ora"])
def test_layers_above_a_translucent_original_do_not_add_opacity(suffix):
    save_image("in.png", np.dstack([make_image(), np.full(MASK.shape, 150, np.uint8)]))
    flat, layered = (restore("in.png", "mask.png", f"out{ending}").path for ending in (".png", suffix))
    if suffix == ".psd":
        colors, _, alpha = composite(PSDImage.open(layered))
        assert np.abs(np.dstack([colors, alpha]) * 255 - read_pixels(flat)).max() < 1
    else:
        fill, _ = ElementTree.fromstring(zipfile.ZipFile(layered).read("stack.xml"))[0]
        assert fill.get("composite-op") == "svg:src-atop"
        assert set(imagecodecs.png_decode(zipfile.ZipFile(layered).read(fill.get("src")))[..., 3].flat) == {0, 255}
        with zipfile.ZipFile(layered) as source, zipfile.ZipFile(layered := Path("unmerged.ora"), "w") as target:
            for name in source.namelist()[:-1]:  # Without the stored composite.
                target.writestr(name, source.read(name))
    assert (read_pixels(layered) == read_pixels(flat)).all()
