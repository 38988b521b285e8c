"""Measures what docs/scans.md reports: python scripts/measure_large_scans.py wide|master|specks IMAGE..."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import tifffile
import torch
from intonaco.pipelines.engine.image_buffer import BinaryMask
from PIL import Image

from intonaco.data.dataset import Pixels
from intonaco.io.images import encode_mask_png, read_image
from intonaco.metrics import Lpips, compute_psnr, to_signed_tensor
from intonaco.models import load_pipeline


def draw_disk(size: tuple[int, ...], diameter: float) -> BinaryMask:
    rows, columns = np.ogrid[: size[0], : size[1]]
    disk: BinaryMask = np.square(rows - size[0] / 2) < (diameter / 2) ** 2 - np.square(columns - size[1] / 2)
    return disk


@torch.no_grad()
def measure_wide_regions(images: list[Pixels], diameter: int = 400) -> None:
    lpips, radius = Lpips(torch.device("cpu")), diameter // 2 + 20
    for name, max_depth in {"coarse to fine": 0.375, "tiles at full resolution": 1e6}.items():
        scores = []
        for image in images:
            mask = draw_disk(image.shape, diameter)
            crop = tuple(slice(length // 2 - radius, length // 2 + radius) for length in mask.shape)
            with patch("intonaco.pipelines.engine.regions.MAX_DEPTH_FRACTION", max_depth):
                result = np.asarray(load_pipeline("restore")(image, mask, generator=torch.manual_seed(0)).images[0])
            distance = lpips.compare_pixels(result[crop], lpips.extract_features(to_signed_tensor(image[crop])))
            scores.append((compute_psnr(result[None, mask], image[None, mask]), distance))
        print("{}: hole PSNR {:.2f} dB, LPIPS {:.3f}".format(name, *np.mean(scores, 0)))


def measure_master(images: list[Pixels]) -> None:
    """Run the command on the first image, upscaled to 100 megapixels of 16 bits with noise."""
    rng, size = np.random.default_rng(0), 10_000
    pixels = np.asarray(Image.fromarray(images[0]).resize((size, size))) * np.uint16(250)
    pixels += rng.integers(1500, size=(size, size, 1), dtype=np.uint16)
    mask = draw_disk(pixels.shape, 2000)
    for diameter, (top, left) in zip(np.linspace(40, 240, 20), rng.integers(size - 240, size=(20, 2)), strict=True):
        mask[top : top + 240, left : left + 240] |= draw_disk((240, 240), diameter)
    with tempfile.TemporaryDirectory() as directory:
        tifffile.imwrite(Path(directory, "master.tif"), pixels)
        Path(directory, "mask.png").write_bytes(encode_mask_png(mask))
        start_time, peak_bytes = time.monotonic(), 0
        command = [sys.executable, "-m", "intonaco", "restore", "master.tif", "--mask", "mask.png", "-o", "out.tif"]
        with subprocess.Popen(command, cwd=directory) as child:
            while child.poll() is None:  # getrusage would include this process's peak in the child's.
                match = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
                peak_bytes = 1024 * int(match[1]) if match else peak_bytes
                time.sleep(0.1)
        seconds = time.monotonic() - start_time
        changed_count = np.count_nonzero((pixels != tifffile.imread(Path(directory, "out.tif"))).any(2) & ~mask)
    print(f"{seconds:.0f} s, {peak_bytes / 1e9:.2f} GB at the peak, {changed_count} intact pixels changed")


def measure_specks(images: list[Pixels]) -> None:
    """Fill 5,000 ellipses 5 to 25 px across in the first image, tiled to 60 megapixels."""
    rng, (height, width) = np.random.default_rng(0), (7500, 8000)
    pixels = np.pad(images[0], ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
    mask, pipeline = np.zeros((height, width), np.uint8), load_pipeline("restore")
    for x, y, *radii in rng.integers((0, 0, 2, 2), (width, height, 13, 13), (5000, 4)).tolist():
        cv2.ellipse(mask, (x, y), radii, 0, 0, 360, 1, -1)
    start_time = time.process_time()
    pipeline(pixels, mask > 0, preset="fast", output_type="buffer")
    print(f"{time.process_time() - start_time:.0f} CPU s")


if __name__ == "__main__":
    inputs = [np.asarray(read_image(Path(name)).create_preview()) for name in sys.argv[2:]]
    {"master": measure_master, "wide": measure_wide_regions, "specks": measure_specks}[sys.argv[1]](inputs)
