import cv2
import numpy as np
import pytest
from images import STONE, WALL, make_image, make_mask, measure_psnr
from intonaco.pipelines.engine.image_buffer import ImageBuffer
from intonaco.pipelines.evidence.evidence_fill import EvidenceFill
from intonaco.pipelines.evidence.references import Reference
from intonaco.pipelines.evidence.registration import RegistrationError
from scipy import ndimage

from intonaco import IntonacoError
from intonaco.data.references import simulate_reference
from intonaco.data.sketches import trace_sketch

MASK = make_mask(256, 256)
MOTIF = cv2.resize(WALL, (96, 96), interpolation=cv2.INTER_AREA)
MOTIF_MASK = np.hypot(*(np.indices((96, 96)) - 48)) < 24


def fill_image(image, mask, variant=0, hidden_value=0, **options):
    """Return the result, the transfers, and the mask and the sketch that were left to the model."""
    buffer, calls = ImageBuffer(np.where(mask[..., None], image.dtype.type(hidden_value), image)), []

    def generate(remaining_mask, sketch):
        calls.append((remaining_mask, sketch))
        buffer.pixels[remaining_mask] = image[~mask].mean(0)

    transfers = EvidenceFill(buffer, mask, **options).fill_variant(generate, variant)
    assert (buffer.pixels == image)[~mask].all()
    return buffer.pixels, transfers, *calls[-1]


def make_reference(pixels, name="old", **options):
    return Reference(name, ImageBuffer(pixels), **options)


def make_frieze(*motifs):
    """Return a row of `motifs`, and a mask on the center of the first."""
    image = np.pad(np.hstack(motifs), ((16, 16), (16, 16), (0, 0)), "reflect")
    mask = np.zeros(image.shape[:2], bool)
    mask[16:112, 16:112] = MOTIF_MASK
    return image, mask


@pytest.mark.parametrize(("is_gray", "min_psnr"), [(False, 24), (True, 22.5)])
def test_reference_recovers_masked_content_and_its_color(is_gray, min_psnr):
    reference = make_reference(simulate_reference(WALL, np.random.default_rng(0), is_gray))
    result, transfers, remaining_mask, _ = fill_image(WALL, MASK, references=[reference])
    assert measure_psnr(result[MASK], WALL[MASK]) > min_psnr
    assert np.abs(result[MASK].mean(0) - WALL[MASK].mean(0)).max() < 10  # Gray would be off by 25.
    assert [transfer.reference_name for transfer in transfers] == ["old"] and not remaining_mask.any()
    assert (fill_image(WALL, MASK, hidden_value=255, references=[reference])[0] == result).all()


def test_low_resolution_reference_gets_fine_texture_from_image():
    reference = make_reference(cv2.resize(WALL, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA))
    result = fill_image(WALL, MASK, references=[reference])[0]
    enlarged = cv2.resize(reference.buffer.pixels, (256, 256), interpolation=cv2.INTER_CUBIC)
    filled, blurred, expected = (ndimage.laplace(x.mean(2))[MASK].std() for x in (result, enlarged, WALL))
    assert 1.5 * blurred < filled < expected


def test_excluded_part_comes_from_next_reference_or_is_generated():
    is_left = np.indices(MASK.shape)[1] < 140
    first = make_reference(np.where((is_left & MASK)[..., None], STONE, WALL), "first", excluded_mask=is_left & MASK)
    _, _, remaining_mask, _ = fill_image(WALL, MASK, references=[first])
    assert remaining_mask[MASK & is_left].all() and not remaining_mask[:, 143:].any()
    second = make_reference(simulate_reference(WALL, np.random.default_rng(0)), "second")
    result, transfers, remaining_mask, _ = fill_image(WALL, MASK, references=[second, first])
    assert [transfer.reference_name for transfer in transfers] == ["first", "second"] and not remaining_mask.any()
    assert measure_psnr(result[MASK], WALL[MASK]) > 25


def test_reference_fills_16_bit_gray_image():
    image = (WALL.mean(2, keepdims=True) * 257).astype(np.uint16)
    result = fill_image(image, MASK, references=[make_reference(WALL)])[0]
    assert measure_psnr(result[MASK] / 257, image[MASK] / 257) > 35 and (result[MASK] % 257).any()


def test_line_drawing_becomes_sketch_and_is_not_pasted():
    strokes = trace_sketch(WALL, np.random.default_rng(0), 0.5)
    drawing = ~np.pad(strokes, ((30, 5), (10, 25)))[..., None] * np.uint8(255)
    _, transfers, remaining_mask, sketch = fill_image(WALL, MASK, references=[make_reference(drawing)])
    assert not transfers and (remaining_mask == MASK).all()
    assert ndimage.binary_dilation(strokes, iterations=2)[sketch].mean() > 0.95
    assert ndimage.binary_dilation(sketch, iterations=2)[strokes & MASK].mean() > 0.9


def test_unrelated_reference_is_refused_by_name():
    with pytest.raises(RegistrationError, match=r"reference stone\.jpg .* point pairs"):
        fill_image(WALL, MASK, references=[make_reference(STONE, "stone.jpg")])


@pytest.mark.parametrize("copy", [MOTIF[:, ::-1], cv2.resize(MOTIF, (106, 106))[5:101, 5:101] // 5 * 4])
def test_auto_repeats_finds_mirrored_and_scaled_copies(copy):
    image, mask = make_frieze(MOTIF, STONE[:96, :96], copy)
    result, (transfer,), remaining_mask, _ = fill_image(image, mask, repeats="auto")
    assert np.abs(result[mask].astype(int) - image[mask]).mean() < 8 and not remaining_mask.any()
    assert transfer.reference_name is None and 200 < transfer.source_boxes[0].left < 235


def test_auto_repeats_skips_unique_and_sketched_regions():
    assert not fill_image(*make_frieze(MOTIF, STONE[:96, :96], make_image(96, 96)), repeats="auto")[1]
    image, mask = make_frieze(MOTIF, MOTIF)
    assert not fill_image(image, mask, repeats="auto", sketch=ndimage.binary_erosion(mask, iterations=22))[1]


def test_repeats_outvote_unmasked_damage_and_fill_masked_gaps():
    copies = [MOTIF.copy() for _ in range(4)]
    for index, copy in enumerate(copies):
        copy[34:44, 32 + 8 * index : 39 + 8 * index] = 255
    image, mask = make_frieze(MOTIF, *copies)
    excluded_mask = np.zeros_like(mask)
    for index in range(4):
        excluded_mask[70:78, 148 + 104 * index : 154 + 104 * index] = True
    damaged = image * ~excluded_mask[..., None]
    result, (transfer,), remaining_mask, _ = fill_image(damaged, mask, repeats="auto", excluded_mask=excluded_mask)
    assert len(transfer.source_boxes) == 4 and not remaining_mask.any()
    assert np.abs(result[mask].astype(int) - image[mask]).max() < 40


def test_variants_and_points_select_among_copies():
    image, mask = make_frieze(MOTIF, MOTIF, np.where(MOTIF_MASK[..., None], 255 - MOTIF, MOTIF))
    lefts = [fill_image(image, mask, variant, repeats="search")[1][0].source_boxes[0].left for variant in (0, 1)]
    assert abs(abs(lefts[0] - lefts[1]) - 96) < 3
    result = fill_image(image, mask, repeat_points=[(262, 58)])[0]
    assert np.abs(result[52:76, 52:76].astype(int) - (255 - MOTIF[36:60, 36:60])).mean() < 8
    with pytest.raises(IntonacoError, match="outside the image"):
        fill_image(image, mask, repeat_points=[(999, 5)])
