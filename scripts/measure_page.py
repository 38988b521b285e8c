"""Times the editor in Chromium on scans of several sizes, and measures the memory that closed visits keep.

Usage: python scripts/measure_page.py [MEGAPIXELS ...]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tifffile
import torch
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from intonaco import EXAMPLES
from intonaco.io.images import read_image
from intonaco.models import describe_device, load_pipeline
from intonaco.reports.markdown import format_table
from intonaco.web.server import COLLECTION_INTERVAL_SECONDS
from intonaco.web.store_routes import CLOSE_DELAY_SECONDS

PORT, REPEAT_COUNT, BRUSH_SIZE, STROKE_LENGTH = 7892, 5, 24, 60
# Records when the file is chosen or the button clicked, when the image is next drawn completely, and for each
# pointer move whether the mask has a pixel under the pointer once the next frame is drawn.
PROBE_SCRIPT = """() => {
    const root = document.querySelector("intonaco-editor").shadowRoot;
    const [image, mask] = ["image", "mask"].map((name) => root.querySelector(`canvas[data-layer=${name}]`));
    window.probe = {drawn: {}, strokes: []};
    root.querySelector(".main").addEventListener("click", () => (probe.start = performance.now()), true);
    const open = XMLHttpRequest.prototype.open;
    XMLHttpRequest.prototype.open = function (...parameters) {
        probe.start = performance.now();
        return open.apply(this, parameters);
    };
    new MutationObserver(() => (probe.drawn[image.dataset.drawn.split("/")[1]] ??= performance.now() - probe.start))
        .observe(image, {attributeFilter: ["data-drawn"]});
    root.addEventListener("pointermove", ({buttons, offsetX, offsetY}) => buttons && requestAnimationFrame(() =>
        probe.strokes.push(mask.getContext("2d").getImageData(offsetX, offsetY, 1, 1).data[3] > 0)));
}"""


def write_scan(path: Path, megapixels: float) -> int:
    side, tile = round(1000 * megapixels**0.5), np.asarray(Image.open(EXAMPLES / "restore/yongle.jpg"))
    tifffile.imwrite(path, np.pad(tile, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side])
    return side


def read_draw_seconds(page: Page, step: int) -> float:
    return float(page.wait_for_function(f"probe.drawn[{step}]", polling=250).json_value()) / 1000


def measure_visit(page: Page, path: Path) -> tuple[float, list[bool], float]:
    """Return the seconds until the scan is visible, the strokes' frames, and the median seconds of a fill."""
    page.set_default_timeout(300_000)
    page.goto(f"http://127.0.0.1:{PORT}")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    page.evaluate(PROBE_SCRIPT)
    chooser.value.set_files(path)
    visible_seconds, fill_seconds = read_draw_seconds(page, 0), []
    page.keyboard.press("1")
    for step in range(1, REPEAT_COUNT + 2):
        page.mouse.move(140 * step, 400)
        page.mouse.down()
        page.mouse.move(140 * step + STROKE_LENGTH, 400, steps=3)
        page.mouse.up()
        expect(page.locator(".saving")).to_have_text("Saved", timeout=300_000)
        time.sleep(2)  # As a user would look at the result. The server prepares the next job meanwhile.
        page.get_by_role("button", name="Fill the mask").click()
        fill_seconds.append(read_draw_seconds(page, step))
    expect(page.locator(".saving")).to_have_text("Saved", timeout=300_000)
    strokes = page.evaluate("probe.strokes")
    page.goto("about:blank")
    return visible_seconds, strokes, statistics.median(fill_seconds[1:])


def measure_pipeline(path: Path, side: int) -> float:
    """Fill a region like the page's stroke, in place."""
    pipeline, image, seconds = load_pipeline("restore"), read_image(path), []
    mask = np.zeros(image.size, bool)
    mask[side // 2 :, side // 2 :][:BRUSH_SIZE, : STROKE_LENGTH + BRUSH_SIZE] = True
    for _ in range(REPEAT_COUNT + 1):
        start = time.perf_counter()
        pipeline(image, mask, generator=torch.Generator().manual_seed(0), output_type="buffer")
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def main(sizes: list[float], directory: Path) -> None:
    command, rows = [sys.executable, "-u", "-c", f"import intonaco.web as web; web.launch_page(port={PORT})"], []
    environment = os.environ | {"INTONACO_PROJECTS": str(directory / "projects")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            next(line for line in server.stdout or () if "Running on" in line)
            process = psutil.Process(server.pid)
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                for megapixels in sizes:
                    side = write_scan(path := directory / "scan.tif", megapixels)
                    visible, strokes, fill = measure_visit(
                        browser.new_page(viewport={"width": 1440, "height": 900}), path
                    )
                    open_bytes = process.memory_info().rss
                    time.sleep(CLOSE_DELAY_SECONDS + 2 * COLLECTION_INTERVAL_SECONDS)
                    memory = (f"{count / 1e6:.0f}" for count in (open_bytes, process.memory_info().rss))
                    seconds = (f"{value:.2f}" for value in (visible, fill, measure_pipeline(path, side)))
                    rows.append([f"{megapixels:g}", f"{sum(strokes)} of {len(strokes)}", *seconds, *memory])
        finally:
            server.kill()
    header = [
        "MP",
        "Strokes in the next frame",
        "Visible, s",
        "Click to result, s",
        "Pipeline, s",
        "Open, MB",
        "Closed, MB",
    ]
    print(describe_device(), format_table(header, rows), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main([float(size) for size in sys.argv[1:]] or [1, 60, 100], Path(temporary_directory))
