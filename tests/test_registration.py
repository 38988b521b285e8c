import cv2
import numpy as np
import pytest
from images import FLAKE_MASK, STONE, WALL, measure_psnr
from intonaco.pipelines.engine.image_buffer import ImageBuffer
from intonaco.pipelines.evidence.arrays import create_pixel_grid, transform_points
from intonaco.pipelines.evidence.registration import MaskedImage, RegistrationError, align_window, register_images

DAMAGED = MaskedImage(ImageBuffer(WALL * ~FLAKE_MASK[..., None]), ~FLAKE_MASK)
HOMOGRAPHY = np.array([[1.3, 0.5, 10], [-0.45, 1.25, 140], [2e-4, 1e-4, 1]])
POINTS = np.array([(30.0, 30), (220, 40), (210, 230), (40, 200)])


def make_view(pixels):
    return MaskedImage(ImageBuffer(cv2.warpPerspective(pixels, HOMOGRAPHY, (480, 480), flags=cv2.INTER_CUBIC)))


def test_register_images_recovers_rotation_scale_and_perspective():
    homography = register_images(DAMAGED, make_view(WALL))
    assert np.abs(transform_points(homography, POINTS) - transform_points(HOMOGRAPHY, POINTS)).max() < 1


def test_align_window_corrects_non_rigid_warp_inside_mask():
    grid = create_pixel_grid(WALL.shape)
    warped = cv2.remap(WALL, grid + 3 * np.sin(grid[..., ::-1] / 40), None, cv2.INTER_CUBIC)
    alignment = align_window(DAMAGED, MaskedImage(ImageBuffer(warped)), np.eye(3))
    selection = FLAKE_MASK & alignment.coverage
    assert alignment.similarity > 0.9
    assert measure_psnr(255 * alignment.pixels[selection], WALL[selection]) > 28
    assert measure_psnr(warped[selection], WALL[selection]) < 22


@pytest.mark.parametrize("pair_count", [2, 3, 4])
def test_register_images_accepts_imprecise_point_pairs(pair_count):
    pairs = np.hstack([POINTS, transform_points(HOMOGRAPHY, POINTS) + np.random.default_rng(0).uniform(-2, 2, (4, 2))])
    view = make_view(WALL)
    assert align_window(DAMAGED, view, register_images(DAMAGED, view, pairs[:pair_count])).similarity > 0.85


@pytest.mark.parametrize(
    ("pixels", "pairs", "message"),
    [
        (STONE, None, "too few"),
        (np.full_like(WALL, 128), None, "too few"),
        (WALL[:1, :1], None, "too few"),
        (STONE, np.hstack([POINTS, POINTS]), "similarity"),
        (WALL, [[1, 1, 1, 1]], "at least 2"),
        (WALL, [[1, 1, 1, 1], [5, 5, 900, 5]], "outside"),
        (WALL, [[n, n, n, n] for n in (10, 50, 90, 130)], "collinear"),
    ],
)
def test_register_images_rejects_unrelated_image_and_invalid_pairs(pixels, pairs, message):
    with pytest.raises(RegistrationError, match=message):
        register_images(DAMAGED, MaskedImage(ImageBuffer(pixels)), pairs)
