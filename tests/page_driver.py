"""Operates the page in Chromium as a user does. Every method waits on a condition, never for a fixed time."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
TIMEOUT_MS = 120_000


def launch_browser(playwright):
    expect.set_options(timeout=TIMEOUT_MS)
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


class PageDriver:
    def __init__(self, page, address):
        self.page, self.address = page, address
        self.canvas, self.status = page.locator(".canvas"), page.locator("intonaco-editor .status")
        self.image_canvas = page.locator("canvas[data-layer=image]")
        self.region = page.get_by_role("region", name="Selected region")
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(address)
        expect(page.get_by_role("button", name="Choose a file")).to_be_visible()

    def get_button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def click_button(self, label):
        self.get_button(label).click()

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def open_details(self, title):
        self.page.locator("summary", has_text=title).filter(visible=True).click()

    def select_tab(self, title):
        self.page.get_by_role("tab", name=title).click()
        if title != "Models":
            expect(self.page.locator(f".editor[data-task={title.lower()}]")).to_be_visible()

    def choose_files(self, button, *paths):
        with self.page.expect_file_chooser() as chooser:
            self.click_button(button)
        chooser.value.set_files(paths)

    def wait_for_image(self):
        """Return the project's id and the step that the canvas shows, once all is saved and drawn."""
        expect(self.page.locator(".saving")).to_have_text("Saved")
        self.page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
        expect(self.image_canvas).to_have_attribute("data-drawn", re.compile("/"))
        identifier, step, _ = self.image_canvas.get_attribute("data-drawn").split("/")
        return identifier, int(step)

    def wait_for_other_project(self, open_project):
        previous = (self.image_canvas.get_attribute("data-drawn") or "none").split("/")[0]
        open_project()
        expect(self.image_canvas).to_have_attribute("data-drawn", re.compile(f"^(?!{previous}/).+"))
        return self.wait_for_image()[0]

    def open_files(self, *paths):
        button = "Open a file" if self.get_button("Open a file").is_visible() else "Choose a file"
        return self.wait_for_other_project(lambda: self.choose_files(button, *paths))

    def open_card(self, name):
        if not self.get_button("Choose a file").is_visible():
            self.click_button("Projects and examples")
        return self.wait_for_other_project(self.page.locator(".card", has_text=name).first.click)

    def get_camera(self):
        return json.loads(self.canvas.get_attribute("data-camera"))

    def to_screen_points(self, *points):
        """Convert (x, y) from image pixels to the browser's viewport."""
        self.canvas.scroll_into_view_if_needed()
        box, camera = self.canvas.bounding_box(), self.get_camera()
        center = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        return (np.subtract(points, (camera["x"], camera["y"])) * camera["scale"] + center).tolist()

    def drag_pointer(self, *points):
        first, *others = self.to_screen_points(*points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in others:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def draw_rectangle(self, start, end):
        self.click_button("Rectangle")
        self.drag_pointer(start, end)

    def select_region(self, point):
        self.click_button("Select")
        with self.page.expect_response(re.compile("/region")):
            self.drag_pointer(point)

    def run_job(self, button, message):
        """Return the step that is then shown."""
        with self.page.expect_response(re.compile("/jobs$")):
            self.click_button(button)
        expect(self.status).not_to_contain_text("…")
        expect(self.status).to_contain_text(message, timeout=5000)
        return self.wait_for_image()[1]

    def read_canvas(self, layer, point):
        """Return the RGBA of a canvas at an image point."""
        (position,) = self.to_screen_points(point)
        script = """async (canvas, [x, y]) => {
            await new Promise(requestAnimationFrame);
            const {left, top} = canvas.parentNode.getBoundingClientRect();
            return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
        }"""
        return self.page.locator(f"canvas[data-layer={layer}]").evaluate(script, position)

    def download_file(self, label):
        self.click_button("Download")
        with self.page.expect_download() as download:
            self.click_button(f"Download: {label}")
        download.value.save_as(path := Path("downloads", download.value.suggested_filename))
        return path
