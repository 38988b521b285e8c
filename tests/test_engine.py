"""Region planning, tiling and scaling, with inpainters whose behavior is known."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from images import make_generator, make_image, make_mask, run_pipeline
from intonaco.pipelines.engine.image_buffer import ImageBuffer
from intonaco.pipelines.engine.inpaint import InpaintBuffers, InpaintInputs, inpaint_regions
from intonaco.pipelines.engine.overlap import OverlapTiler
from intonaco.pipelines.engine.protocols import Fill, InpaintMethod
from intonaco.pipelines.engine.regions import plan_regions
from intonaco.pipelines.image_ops import interpolate_masked
from intonaco.pipelines.inpainters.methods import create_method
from intonaco.pipelines.legacy.packing import PackingInpainter
from intonaco.pipelines.progress import ProgressTracker
from scipy import ndimage
from tqdm import tqdm

from intonaco import InterruptedDenoisePipeline

CPU = torch.device("cpu")
RANDOM_MASKS = st.tuples(
    st.integers(1, 700),
    st.integers(1, 700),
    st.integers(0, 99),
    st.floats(0.3, 0.999),
    st.sampled_from([2, 9, 60, 150]),
)


@dataclass
class RecordingInpainter:
    """Returns white on every pixel, including those that it must not change."""

    calls: list = field(default_factory=list)

    def inpaint_batch(self, conditioning, generator, progress):
        self.calls.append(conditioning)
        return Fill(torch.ones_like(conditioning.image))


def run_engine(image, mask, excluded_mask=None, preset="default"):
    inpainter, buffer = RecordingInpainter(), image if isinstance(image, ImageBuffer) else ImageBuffer(image.copy())
    method = create_method(inpainter, OverlapTiler(256, 16, CPU), preset)
    progress = ProgressTracker(SimpleNamespace(interrupt=False), tqdm(disable=True), None, ())
    inpaint_regions(
        InpaintBuffers(buffer), InpaintInputs(mask, None, excluded_mask), method, make_generator(), progress
    )
    return buffer.pixels, inpainter.calls


def make_random_mask(height, width, seed, intact_fraction, feature_size):
    noise = ndimage.uniform_filter(np.random.default_rng(seed).random((height, width)), feature_size)
    return noise > np.quantile(noise, intact_fraction)


@settings(max_examples=30)
@given(RANDOM_MASKS)
def test_each_masked_pixel_belongs_to_exactly_one_region(parameters):
    mask = make_random_mask(*parameters)
    counts = np.zeros(mask.shape, int)
    for region in plan_regions(mask, mask | mask[::-1], 64, 8):
        assert region.select_target(mask).any()
        counts[region.window.slices] += region.select_target(mask)
    assert (counts == mask).all()


@settings(max_examples=25)
@given(RANDOM_MASKS, st.sampled_from(["default", "fast"]))
def test_engine_writes_exactly_the_mask_whatever_the_inpainter_returns(parameters, preset):
    mask = make_random_mask(*parameters)
    excluded = ~mask & mask[::-1] & (np.indices(mask.shape)[1] > 3)
    if (mask | excluded).all():
        excluded[:] = False
    image = np.where((mask | excluded)[..., None], np.uint8(0), np.full((*mask.shape, 3), 200, np.uint8))
    result, calls = run_engine(image, mask, excluded, preset)
    assert (result == np.where(mask[..., None], 255, image)).all()
    assert all(call.image.min() >= 0 and max(call.image.shape[2:]) <= 400 for call in calls)


def test_plan_regions_downscales_only_wide_regions():
    mask = np.zeros((6000, 6000), bool)
    mask[2000:3000, 2000:3000] = mask[2500:2510, 3000:] = True
    regions = plan_regions(mask, mask, 256)
    assert regions[0].downscale_factor == 8
    assert {region.downscale_factor for region in regions[1:]} == {1}
    assert max(max(region.window.size) for region in regions[1:]) <= 768


@pytest.mark.parametrize(("preset", "expected"), [("default", [(4, 1), (2, 2), (1, 2)]), ("fast", [(4, 1), (1, 4)])])
def test_wide_region_is_refined_from_coarse_to_fine(preset, expected):
    mask = np.hypot(*(np.indices((900, 900)) - 450)) < 250
    calls = run_engine(make_image(900, 900), mask, preset=preset)[1]
    assert list(dict.fromkeys((call.downscale_factor, call.coarse_factor) for call in calls)) == expected


def test_small_mask_inside_a_large_excluded_area_still_gets_context():
    mask, excluded = np.zeros((2, 3000, 3000), bool)
    mask[1490:1510, 1490:1510] = excluded[200:2800, 200:2800] = True
    first_call = run_engine(np.full((3000, 3000, 3), 90, np.uint8), mask, excluded)[1][0]
    assert first_call.mask.mean() < 1


def test_thin_components_are_batched_in_small_tiles():
    mask = np.zeros((600, 600), bool)
    mask[40::100, 40::100] = True
    calls = run_engine(make_image(600, 600), ndimage.binary_dilation(mask, iterations=2))[1]
    assert sum(call.mask.numel() for call in calls) < mask.size / 2
    assert len(calls) < mask.sum() / 4


def test_later_tile_sees_the_adjacent_fill_as_known_pixels():
    mask = np.zeros((256, 620), bool)
    mask[100:160] = True
    calls = run_engine(np.zeros((256, 620, 3), np.uint8), mask)[1]
    assert calls[0].image.max() == 0
    assert calls[-1].image.max() == 1


def test_only_windows_around_the_mask_are_read():
    class CountingBuffer(ImageBuffer):
        pixel_count = 0

        def read_window(self, box):
            self.pixel_count += np.prod(box.size)
            return super().read_window(box)

    buffer, mask = CountingBuffer(np.full((3000, 3000, 3), 90, np.uint8)), np.zeros((3000, 3000), bool)
    mask[100:120, 100:120] = mask[2800:2820, 2000:2020] = True
    run_engine(buffer, mask)
    assert 0 < buffer.pixel_count <= 2 * 256**2


def test_overlapping_tiles_blend_smoothly():
    tiler, generator, image = OverlapTiler(64, 16, CPU), make_generator(), torch.rand(1, 3, 200, 333)
    assert torch.allclose(tiler(lambda tiles: tiles, [image]), image, atol=1e-5)
    blended = tiler(lambda tiles: 0 * tiles + torch.rand(len(tiles), 1, 1, 1, generator=generator), [image])
    assert blended.max() - blended.min() > 0.5
    assert max(blended.diff(dim=dim).abs().max() for dim in (2, 3)) < 0.15


def test_cleaning_in_strips_matches_cleaning_in_one_tile(legacy_mural, monkeypatch):
    cleaner, image = InterruptedDenoisePipeline(**legacy_mural.components), make_image(320, 192)
    tiled = run_pipeline(cleaner, image).astype(int)
    monkeypatch.setattr(InterruptedDenoisePipeline, "tiler", OverlapTiler(512, 16, CPU))
    whole = run_pipeline(cleaner, image).astype(int)
    assert np.abs(tiled - whole).mean() < 0.1 * np.abs(whole - image).mean()


def test_tiled_inpainter_accepts_a_batch_of_windows():
    window = run_engine(make_image(), make_mask())[1][0]
    method = create_method(RecordingInpainter(), OverlapTiler(256, 16, CPU), "default")
    progress = ProgressTracker(SimpleNamespace(interrupt=False), tqdm(disable=True), None, ())
    batch = window.map_tensors(lambda tensor: torch.cat([tensor, tensor.flip(3)]))
    result = method.inpainter.inpaint_batch(batch, make_generator(), progress).image
    assert torch.allclose(result, batch.image + batch.mask)


def test_scattered_small_regions_are_packed_and_each_fill_returns_to_its_position():
    class SmoothInpainter(RecordingInpainter):
        def inpaint_batch(self, conditioning, generator, progress):
            self.calls.append(conditioning)
            return Fill(interpolate_masked(conditioning.image, conditioning.mask))

    image = np.random.default_rng(0).integers(256, size=(6, 7, 3), dtype=np.uint8).repeat(100, 0).repeat(100, 1)
    mask = (abs(np.indices(image.shape[:2]) % 100 - 50) < 5).all(0)
    mask[:3, :3] = mask[-3:, -3:] = mask[120:180, 120:180] = True
    inpainter, buffer = SmoothInpainter(), ImageBuffer(np.where(mask[..., None], np.uint8(0), image))
    method = InpaintMethod(PackingInpainter(inpainter, 256), 256, CPU)
    progress = ProgressTracker(SimpleNamespace(interrupt=False), tqdm(disable=True), None, ())
    inpaint_regions(InpaintBuffers(buffer), InpaintInputs(mask), method, make_generator(), progress)
    assert abs(buffer.pixels.astype(int) - image)[mask].mean() < 12
    assert abs(buffer.pixels.astype(int) - image)[mask & (np.arange(700) > 200)].max() < 12
    assert min(call.mask.numel() for call in inpainter.calls) < 256**2
