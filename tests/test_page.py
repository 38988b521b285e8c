"""The page in real Chromium, with the bundled weights. A missing browser is a failure, never a skip."""

import csv
import json
import re
import shutil
from pathlib import Path

import helpers
import numpy as np
import pytest
import tifffile
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from helpers import read_pixels, save_image, serve_page
from images import FLAKE_MASK, FLAKED, ROOT, WALL, assert_unmasked_unchanged, make_image, make_mask, measure_psnr
from page_driver import PageDriver, launch_browser
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage

from intonaco import EXAMPLES
from intonaco.archive.verify import verify
from intonaco.projects.project import Project
from intonaco.web.journal import Journal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("working_directory")]
SIZE = (240, 320)
FIRST_BOX, SECOND_BOX = ((40, 40), (90, 80)), ((220, 150), (270, 200))
FIRST_SLICES, SECOND_SLICES = np.s_[42:78, 42:88], np.s_[152:198, 222:268]


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return tmp_path_factory.mktemp("projects")


@pytest.fixture(scope="module")
def address(projects):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INTONACO_PROJECTS", str(projects))
        with serve_page() as address:
            yield address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_browser(playwright)


@pytest.fixture
def create_driver(browser):
    """Also fails a test whose page raises, or requests anything from another server."""
    errors, pages = [], []

    def create_driver(address, width=1280, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: address in request.url or errors.append(request.url))
        return PageDriver(page, address)

    yield create_driver
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture
def driver(create_driver, address):
    return create_driver(address)


def write_tiff(name="wall.tif", seed=0):
    tifffile.imwrite(name, pixels := make_image(*SIZE, dtype=np.uint16, seed=seed))
    return pixels


@pytest.fixture
def original(driver):
    pixels = write_tiff()
    driver.open_files("wall.tif")
    return pixels


def fill_rectangle(driver, box):
    driver.draw_rectangle(*box)
    return driver.run_job("Fill the mask", "Filled")


def download_pixels(driver, label="Image"):
    return read_pixels(driver.download_file(label))


def download_mask(driver, label="Mask"):
    return download_pixels(driver, label)[..., 0] == (0 if label == "Sketch" else 255)


def download_record(driver):
    return json.loads(driver.download_file("Record").read_text())


def test_window_drawn_with_default_tools_stays_masked_and_reaches_the_model(driver, original):
    driver.select_tab("Rebuild")
    driver.draw_rectangle((100, 60), (220, 180))
    mask = download_mask(driver)
    driver.run_job("Rebuild", "Filled")
    plain = download_pixels(driver)
    driver.click_button("Undo")
    driver.click_button("Sketch")
    driver.drag_pointer((130, 90), (190, 90), (190, 150), (130, 150), (130, 90))
    assert (download_mask(driver) == mask).all()
    assert 200 < download_mask(driver, "Sketch").sum() < 1000
    driver.run_job("Rebuild", "Filled")
    assert_unmasked_unchanged(original, result := download_pixels(driver), mask)
    assert np.abs(result.astype(int) - plain)[90:150, 130:190].mean() > 256


def test_undo_and_redo_cover_strokes_and_steps_one_at_a_time(driver, original):
    fill_rectangle(driver, FIRST_BOX)
    first = download_pixels(driver)
    fill_rectangle(driver, SECOND_BOX)
    second = download_pixels(driver)
    driver.page.keyboard.press("Control+z")
    assert (download_pixels(driver) == first).all()
    assert download_mask(driver)[SECOND_SLICES].all()
    driver.page.keyboard.press("Control+z")
    assert driver.read_canvas("mask", (240, 170))[3] == 0
    driver.page.keyboard.press("Control+Shift+z")
    driver.page.keyboard.press("Control+y")
    assert (download_pixels(driver) == second).all()
    assert (second != first)[SECOND_SLICES].any()
    assert (second == first)[FIRST_SLICES].all()


def test_numbered_downloads_reopen_without_filling_the_region_again(driver, original):
    driver.draw_rectangle(*FIRST_BOX)
    mask = driver.download_file("Mask")
    driver.run_job("Fill the mask", "Filled")
    paths = [mask, driver.download_file("Image"), driver.download_file("Record")]
    first = read_pixels(paths[1])
    driver.open_files(*(path.rename(path.with_stem(f"{path.stem} (1)")) for path in paths))
    fill_rectangle(driver, SECOND_BOX)
    assert (download_pixels(driver) == first)[FIRST_SLICES].all()
    assert len(download_record(driver)["earlier"]) == 1


def test_cancelled_or_refused_job_keeps_the_result(driver, original):
    fill_rectangle(driver, FIRST_BOX)
    first = download_pixels(driver)
    assert driver.run_job("Fill the mask", "Paint a mask first.") == 1
    driver.draw_rectangle(*SECOND_BOX)
    driver.open_details("Fill settings")
    driver.get_field("Preset").select_option("paper")  # A thousand steps.
    driver.click_button("Fill the mask")
    expect(driver.page.get_by_role("progressbar")).to_have_attribute("data-known", "")
    driver.click_button("Cancel")
    expect(driver.status).to_contain_text("Cancelled.")
    assert (download_pixels(driver) == first).all()
    driver.get_field("Preset").select_option("fast")
    assert driver.run_job("Fill the mask", "Filled") == 2


def test_job_stays_with_its_project_when_another_image_is_opened(driver, original):
    held, first_project = [], driver.wait_for_image()[0]
    driver.page.route("**/jobs/*", lambda route: held.append(route), times=1)
    driver.draw_rectangle(*FIRST_BOX)
    with driver.page.expect_request("**/jobs/*"):
        driver.click_button("Fill the mask")
    write_tiff("second.tif", 1)
    second_project = driver.open_files("second.tif")
    with driver.page.expect_response("**/jobs/*"):
        held[0].continue_()
    driver.draw_rectangle(*SECOND_BOX)
    assert driver.wait_for_image() == (second_project, 0)
    expect(driver.status).to_be_hidden()
    driver.click_button("Projects and examples")
    driver.page.locator(f'[data-id="{first_project}"] .card').click()
    expect(driver.image_canvas).to_have_attribute("data-drawn", f"{first_project}/1/result")


def test_work_survives_a_job_another_tab_a_reload_and_an_example(driver):
    driver.select_tab("Rebuild")
    driver.open_card("Yuanmingyuan wall")
    expect(driver.get_button("red brick")).to_have_attribute("aria-pressed", "true")
    write_tiff("mine.tif")
    project = driver.open_files("mine.tif")
    expect(driver.get_button("Surroundings")).to_have_attribute("aria-pressed", "true")
    driver.select_tab("Restore")
    driver.draw_rectangle(*FIRST_BOX)
    with driver.page.expect_response("**/jobs"):
        driver.click_button("Fill the mask")
    driver.draw_rectangle(*SECOND_BOX)
    expect(driver.status).to_contain_text("Filled")
    driver.select_tab("Rebuild")
    driver.wait_for_image()
    driver.page.reload()
    assert driver.wait_for_image() == (project, 1)
    expect(driver.get_button("Suggest lines")).to_be_visible()
    driver.open_card("Yuanmingyuan arch")
    driver.open_card("mine.tif")
    assert driver.wait_for_image() == (project, 1)
    assert (mask := download_mask(driver))[SECOND_SLICES].all()
    assert not mask[FIRST_SLICES].any()


def test_second_detection_keeps_corrections_and_is_recorded(driver):
    driver.open_files(save_image("wall.png", FLAKED))
    driver.run_job("Find damage", "Found damage on")
    detected = download_mask(driver)
    assert detected[FLAKE_MASK].mean() > 0.5
    erased, added = (np.argwhere(ndimage.distance_transform_edt(mask) > 5)[0] for mask in (detected, ~detected))
    driver.drag_pointer(added[::-1] + 0.5)
    driver.click_button("Eraser")
    driver.drag_pointer(erased[::-1] + 0.5)
    held = []
    driver.page.route("**/jobs/*", lambda route: held.append(route), times=1)
    driver.click_button("Find damage")
    expect(driver.get_button("Cancel")).to_be_visible()
    expect(driver.page.get_by_role("progressbar")).to_be_visible()
    held[0].continue_()
    expect(driver.status).to_contain_text("Found damage on")
    mask = download_mask(driver)
    assert mask[*added]
    assert not mask[*erased]
    driver.run_job("Fill the mask", "Filled")
    assert download_record(driver)["mask_detected"]
    assert_unmasked_unchanged(FLAKED, download_pixels(driver), mask)


def test_suggested_lines_are_strokes_of_the_sketch(driver, projects):
    image = np.asarray(Image.open(EXAMPLES / "rebuild/yuanmingyuan-arch.jpg"))[480:720, 250:570]
    project = driver.open_files(save_image("wall.png", image), save_image("wall.mask.png", make_mask(*SIZE)))
    driver.select_tab("Rebuild")
    driver.run_job("Suggest lines", "yellow line")
    lines = json.loads((projects / project / "editor/journal.json").read_text())["entries"][-1]["add"]
    counts = [download_mask(driver, "Sketch").sum()]
    driver.click_button("Select")
    driver.drag_pointer(lines[-1]["points"][0])
    counts.append(download_mask(driver, "Sketch").sum())
    driver.click_button("Sketch")
    driver.click_button("Eraser")
    driver.drag_pointer(lines[0]["points"][0])
    counts.append(download_mask(driver, "Sketch").sum())
    assert counts[0] > counts[1] > counts[2] > 0
    assert (download_mask(driver) == make_mask(*SIZE)).all()
    driver.run_job("Rebuild", "Filled")
    assert "sketch" in download_record(driver)["inputs"]
    driver.click_button("Undo")
    driver.click_button("Clear all marks")
    expect(driver.page.locator("canvas[data-layer=sketch]")).to_be_hidden()


def test_hairline_on_a_large_scan_is_one_region_at_full_resolution(driver):
    original, paths = np.tile(make_image(300, 400), (8, 8, 1)), []
    driver.open_files(save_image("scan.png", original, compress_level=1))
    driver.page.on("request", lambda request: paths.append(request.url))
    driver.page.mouse.move(*driver.to_screen_points((2000, 1000))[0])
    driver.page.mouse.wheel(0, -1500)
    for _ in range(12):
        driver.page.keyboard.press("[")
    driver.wait_for_image()
    assert 0 < len([path for path in paths if "/tiles/result/0/" in path]) <= 4  # Of 35.
    assert driver.read_canvas("image", (2000.5, 1000.5))[:3] == original[1000, 2000].tolist()
    driver.drag_pointer((1960, 980), (1987, 1013), (2021, 991), (2040, 1030))
    mask = download_mask(driver)
    assert ndimage.label(mask)[1] == 1
    assert mask.sum() < 200
    driver.run_job("Fill the mask", f"Filled {mask.sum()} px (less than 0.1% of the image)")
    assert_unmasked_unchanged(original, download_pixels(driver), mask)


def test_selected_model_is_named_survives_a_reload_and_shows_uncertainty(driver, original, tiny_models):
    driver.select_tab("Models")
    field, name = driver.page.get_by_placeholder("A model directory"), driver.page.locator("#mural-model")
    expect(name).to_contain_text("the bundled model")
    messages = {"~/no-such-model": f"There is no directory {Path.home()}", str(ROOT / "app.py"): "is a file"}
    for text, message in (messages | {str(tiny_models["mural"].parent): "holds several models"}).items():
        field.fill(text)
        driver.click_button("Use this model")
        expect(driver.page.locator(".toast-body", has_text=message)).to_be_visible()
    field.fill(str(tiny_models["mural"]))
    try:
        field.press("Enter")
        expect(name).to_contain_text(str(tiny_models["mural"]))
        driver.page.reload()
        driver.wait_for_image()
        fill_rectangle(driver, FIRST_BOX)
        assert download_record(driver)["model"]["path"] == "mural"
        driver.get_field("View").select_option("uncertainty")
        driver.wait_for_image()
        assert np.ptp(driver.read_canvas("image", (60, 60))[:3]) > 50
        assert np.ptp(driver.read_canvas("image", (200, 60))[:3]) == 0
    finally:
        driver.select_tab("Models")
        driver.click_button("Use the defaults")
        expect(name).to_contain_text("the bundled model")


def test_candidates_are_numbered_and_chosen_for_each_region(driver, original):
    driver.open_details("Fill settings")
    driver.get_field("Seed").fill("")
    driver.get_field("Candidates").fill("3")
    driver.draw_rectangle(*FIRST_BOX)
    fill_rectangle(driver, SECOND_BOX)
    first = download_pixels(driver)
    driver.select_region((60, 60))
    expect(driver.region.locator(".candidates button")).to_have_text(["1", "2", "3"])
    expect(driver.get_button("Candidate 1")).to_have_attribute("aria-pressed", "true")
    driver.run_job("Candidate 2", "Selected candidate 2")
    expect(driver.get_button("Candidate 2")).to_have_attribute("aria-pressed", "true")
    second = download_pixels(driver)
    assert (second != first)[FIRST_SLICES].any()
    assert (second == first)[SECOND_SLICES].all()
    driver.run_job("Generate more", "Filled")
    expect(driver.get_button("Candidate 4")).to_have_attribute("aria-pressed", "true")
    driver.run_job("Reject", "Rejected")
    assert_unmasked_unchanged(original, download_pixels(driver), mask := download_mask(driver, "Generated pixels"))
    assert mask[SECOND_SLICES].all()
    assert not mask[FIRST_SLICES].any()


@pytest.mark.parametrize("width", [375, 1280])
def test_no_control_covers_the_image_and_no_text_is_cut(create_driver, address, width):
    driver = create_driver(address, width, color_scheme="dark")
    driver.select_tab("Rebuild")
    driver.open_card("Yuanmingyuan wall")
    driver.click_button("Color")
    driver.canvas.scroll_into_view_if_needed()
    assert driver.canvas.evaluate("""(canvas) => {
        const {left, top, width, height} = canvas.getBoundingClientRect(), steps = [0.01, 0.25, 0.5, 0.75, 0.99];
        const findElement = (x, y) => canvas.getRootNode().elementFromPoint(left + x * width, top + y * height);
        return steps.every((x) => steps.every((y) => canvas.contains(findElement(x, y))));
    }""")
    is_cut = "(items) => items.filter((item) => item.scrollWidth > item.clientWidth).map((item) => item.textContent)"
    assert driver.page.locator(".swatches button").count() > 10
    assert not driver.page.locator("intonaco-editor button, html").evaluate_all(is_cut)
    driver.select_tab("Models")
    expect(scores := driver.page.locator(".model-card td", has_text=re.compile(r"^\d+\.\d+$"))).not_to_have_count(0)
    assert scores.evaluate_all("""(cells) => cells.every((cell) => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length === 1;
    })""")


def test_cleaning_spares_protected_pixels_and_can_be_compared(driver):
    original = np.asarray(Image.open(EXAMPLES / "clean/panjikent.jpg"))[:240, :320]
    driver.select_tab("Clean")
    driver.open_files(save_image("wall.png", original))
    driver.draw_rectangle(*FIRST_BOX)
    driver.get_field("Strength").fill("1")
    driver.run_job("Clean", "Cleaning changed")
    change = np.abs((cleaned := download_pixels(driver)).astype(int) - original).max(2)
    assert not change[FIRST_SLICES].any()
    row, column = np.unravel_index(change.argmax(), SIZE)
    assert download_pixels(driver, "Difference")[row, column].tolist() != [128] * 3
    driver.page.mouse.move(*driver.to_screen_points(point := (column + 0.5, row + 0.5))[0])
    driver.page.mouse.wheel(0, -500)
    driver.page.keyboard.down("o")
    assert driver.read_canvas("image", point)[:3] == original[row, column].tolist()
    driver.page.keyboard.up("o")
    driver.click_button("Compare")
    for x, expected in ((1279, original), (0, cleaned)):
        driver.page.get_by_role("slider", name="Divider").hover(position={"x": 5 if x == 0 else 14, "y": 100})
        driver.page.mouse.down()
        driver.page.mouse.move(x, 400)
        driver.page.mouse.up()
        assert driver.read_canvas("image", point)[:3] == expected[row, column].tolist()


def test_lasso_eyedropper_and_straight_line_draw_on_their_layers(driver, projects):
    original = make_image(*SIZE)
    project = driver.open_files(save_image("wall.png", original))
    driver.click_button("Lasso")
    driver.drag_pointer((100, 50), (200, 50), (100, 150))
    driver.page.keyboard.press("s")
    driver.drag_pointer((100, 70.5), (150, 200), (180, 70.5))
    driver.page.keyboard.press("i")
    driver.drag_pointer((30.5, 30.5))
    driver.drag_pointer((120, 90))
    assert download_mask(driver).sum() == pytest.approx(5000, rel=0.05)
    assert download_mask(driver, "Sketch").any(1).sum() == 1
    driver.run_job("Fill the mask", "Filled")
    (hints,) = (projects / project).glob("steps/*/input-colors.png")
    assert read_pixels(hints)[90, 120] == pytest.approx([*original[30, 30], 255], abs=8)


def test_touch_pen_and_keyboard_draw_and_navigate(create_driver, address):
    driver = create_driver(address, 375, has_touch=True)
    driver.open_files(save_image("wall.png", make_image(*SIZE)))
    devtools, scale = driver.page.context.new_cdp_session(driver.page), driver.get_camera()["scale"]

    def send_touches(*frames):
        for index, positions in enumerate([*(driver.to_screen_points(*frame) for frame in frames), []]):
            points = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(positions)]
            kind = "touchEnd" if not points else "touchMove" if index else "touchStart"
            devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    send_touches([(40, 40)], [(100, 40)])
    send_touches([(140, 200), (180, 200)], [(120, 200), (200, 200)])
    assert driver.get_camera()["scale"] == pytest.approx(2 * scale, rel=0.05)
    driver.click_button("Fit the image")
    start, end = driver.to_screen_points((240, 40), (300, 40))
    for kind, (x, y) in {"mousePressed": start, "mouseMoved": end, "mouseReleased": end}.items():
        devtools.send(
            "Input.dispatchMouseEvent", {"type": kind, "x": x, "y": y, "button": "left", "pointerType": "pen"}
        )
    for key in ("Enter", "ArrowRight", "ArrowRight", "Enter"):
        driver.canvas.press(key)
    x = driver.get_camera()["x"]
    driver.page.keyboard.down("Space")
    driver.drag_pointer((200, 200), (250, 200))
    assert driver.get_camera()["x"] == pytest.approx(x - 50, abs=2)
    mask = download_mask(driver)
    assert mask[[40, 40, 120], [70, 270, 180]].all()
    assert ndimage.label(mask)[1] == 3


def test_live_mode_rebuilds_after_each_stroke_from_the_same_image(driver, original):
    project = driver.wait_for_image()[0]
    driver.select_tab("Rebuild")
    driver.get_field("Live: rebuild after each stroke").check()
    driver.draw_rectangle((100, 60), (220, 180))
    expect(driver.image_canvas).to_have_attribute("data-drawn", f"{project}/1/result")
    driver.click_button("Sketch")
    driver.drag_pointer((100, 90), (220, 90))
    expect(driver.image_canvas).to_have_attribute("data-drawn", f"{project}/2/result")
    record = download_record(driver)
    assert "sketch" in record["inputs"]
    assert not record["earlier"]
    driver.click_button("Undo")
    assert driver.wait_for_image()[1] == 1
    expect(driver.page.locator("canvas[data-layer=sketch]")).to_be_hidden()


def test_downloaded_project_verifies_reopens_and_can_be_deleted(driver, original, projects):
    fill_rectangle(driver, FIRST_BOX)
    driver.draw_rectangle(*SECOND_BOX)
    shutil.unpack_archive(archive := driver.download_file("Project"))
    assert not verify(Path("project"))[1]
    assert (Project("project").read_state()[0].pixels == download_pixels(driver)).all()
    project = driver.open_files(archive)
    assert driver.wait_for_image()[1] == 1
    assert download_mask(driver)[SECOND_SLICES].all()
    driver.click_button("Projects and examples")
    driver.page.on("dialog", lambda dialog: dialog.accept())
    (card := driver.page.locator(f'[data-id="{project}"]')).get_by_label("Delete").click()
    expect(card).to_have_count(0)
    assert not (projects / project).exists()


def test_edits_survive_a_dropped_connection_and_a_server_restart(create_driver, monkeypatch, working_directory):
    port, original = helpers.find_free_port(), write_tiff()
    monkeypatch.setattr(helpers, "find_free_port", lambda: port)
    monkeypatch.setenv("INTONACO_PROJECTS", str(working_directory / "projects"))
    with serve_page() as address:
        driver = create_driver(address)
        driver.open_files("wall.tif")
        fill_rectangle(driver, FIRST_BOX)
    driver.draw_rectangle(*SECOND_BOX)
    expect(driver.page.locator(".saving")).to_contain_text("Offline")
    driver.page.goto("about:blank")
    with serve_page():
        driver.page.goto(address)
        assert driver.wait_for_image()[1] == 1
        assert driver.run_job("Fill the mask", "Filled") == 2
        result = download_pixels(driver)
    assert all((result != original)[slices].any() for slices in (FIRST_SLICES, SECOND_SLICES))


def test_uncertain_detections_are_filled_only_once_accepted(driver, projects):
    def list_review_marks():
        driver.wait_for_image()
        return [mark for mark in Journal.read(projects / project).list_marks() if mark.layer == "review"]

    project = driver.open_files(
        save_image("wall.png", np.asarray(Image.open(EXAMPLES / "restore/yanshan.jpg"))[:400, :500])
    )
    driver.run_job("Find damage", "Found")
    accepted, rejected, *others = list_review_marks()
    pixels = [(int(mark.points[0][1]), int(mark.points[0][0])) for mark in (accepted, rejected, others[0])]
    driver.click_button("Review them")
    driver.click_button("Damage")
    driver.click_button("Not damage")
    expect(driver.page.get_by_role("region", name="Uncertain regions")).to_contain_text(f"1 of {len(others)}")
    driver.run_job("Find damage", "Found")
    assert [mark.points for mark in list_review_marks()] == [mark.points for mark in others]
    mask = download_mask(driver)
    assert [mask[pixel] for pixel in pixels] == [True, False, False]


def test_reference_with_clicked_points_is_transferred(driver):
    mask = make_mask(256, 256)
    driver.open_files(save_image("wall.png", WALL * ~mask[..., None]), save_image("wall.mask.png", mask))
    driver.open_details("Fill from evidence")
    driver.choose_files("Add a reference image", save_image("1908.png", np.rot90(WALL)))
    driver.click_button("Points")
    reference = driver.page.get_by_alt_text("Reference image")
    for x, y in ((20, 30), (230, 40), (60, 220)):
        expect(reference).to_have_js_property("naturalWidth", 256)
        driver.drag_pointer((x, y))
        scale = reference.bounding_box()["width"] / 256
        reference.click(position={"x": y * scale, "y": (256 - x) * scale})
    driver.click_button("Done")
    expect(driver.page.locator(".reference").first).to_contain_text("3 point pairs")
    driver.run_job("Fill the mask", "Filled")
    expect(driver.region).to_contain_text("transferred from 1908.png")
    assert "reference_points" in download_record(driver)["inputs"]
    assert measure_psnr(download_pixels(driver)[mask], WALL[mask]) > 28


def test_clicked_source_motif_is_transferred(driver):
    image, mask = np.tile(WALL[64:192, 64:192], (2, 3, 1)), np.zeros((256, 384), bool)
    mask[40:90, 40:90] = True
    driver.open_files(save_image("wall.png", image * ~mask[..., None]), save_image("wall.mask.png", mask))
    driver.open_details("Fill from evidence")
    driver.click_button("Point at a source motif")
    driver.drag_pointer((318, 195))
    driver.run_job("Fill the mask", "Filled")
    expect(driver.region).to_contain_text(re.compile(r"transferred from this image at 3[12]\d,19\d"))
    assert measure_psnr(download_pixels(driver)[mask], image[mask]) > 28


def test_each_clicked_shape_gets_its_material(driver):
    driver.open_files(
        save_image("wall.png", np.asarray(Image.open(EXAMPLES / "rebuild/yuanmingyuan-arch.jpg"))[480:720, 250:570])
    )
    driver.select_tab("Rebuild")
    driver.draw_rectangle((40, 50), (280, 190))
    driver.open_details("Shapes and perspective")
    for left, style in ((60, "yellow-glazed-roof-tiles"), (180, "opening")):
        driver.click_button("Sketch")
        driver.drag_pointer((left, 70), (left + 80, 70), (left + 80, 170), (left, 170), (left, 70))
        driver.page.get_by_role("combobox", name="Material").select_option(style)
        driver.click_button("Click shapes")
        driver.drag_pointer((left + 40, 120))
    driver.run_job("Rebuild", "Filled")
    tiles, opening = (download_pixels(driver)[90:150, left : left + 40].mean((0, 1)) for left in (80, 200))
    assert tiles[0] > tiles[2] + 25
    assert opening.mean() < 70


def test_enhancement_is_a_step_that_generates_nothing(driver):
    shaded = (np.tile(WALL[:64, :64], (4, 5, 1)) * np.linspace(0.5, 1, 320)[:, None]).astype(np.uint8)
    driver.open_files(save_image("wall.png", shaded))
    driver.select_tab("Clean")
    assert driver.run_job("Enhance", "Done") == 1
    result = download_pixels(driver)
    assert result[:, :64].mean() / result[:, -64:].mean() > 0.1 + shaded[:, :64].mean() / shaded[:, -64:].mean()
    assert {"task": "enhance", "generated_share": 0}.items() <= download_record(driver).items()


def test_survey_measures_with_a_clicked_scale_and_reports_download(driver, original):
    fill_rectangle(driver, FIRST_BOX)
    driver.select_tab("Survey")
    driver.draw_rectangle(*SECOND_BOX)
    driver.click_button("Click two points")
    driver.drag_pointer((100, 20))
    driver.drag_pointer((300, 20))
    driver.run_job("Measure", "two points and their distance")
    driver.get_field("Distance").fill("20")
    driver.run_job("Measure", "Measured 2 region")
    expect(driver.page.locator("intonaco-editor tr")).to_have_count(3)
    shutil.unpack_archive(driver.download_file("Survey data"))
    (path,) = Path("wall.survey").glob("*.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    areas = [float(row["area_mm2"]) for row in rows]
    assert areas == pytest.approx([2500, 2000], rel=0.06)  # 50 x 50 and 50 x 40 px of 1 mm.
    assert "wall.tif" in driver.download_file("Survey report").read_text()
    assert "wall.tif" in driver.download_file("Report").read_text()
    driver.draw_rectangle((100, 100), (120, 120))
    expect(driver.page.get_by_text("measure again")).to_be_visible()


def test_invalid_file_is_named_as_text_without_a_server_path(driver):
    Path("<b>notes.png").write_text("not an image")
    driver.choose_files("Choose a file", "<b>notes.png")
    expect(driver.status).to_contain_text("<b>notes.png is not a")
    assert "/" not in driver.status.inner_text()


def test_named_endpoints_take_and_return_files(address):
    client, original = Client(address), write_tiff()
    image, mask = handle_file("wall.tif"), handle_file(save_image("mask.png", make_mask(*SIZE)))
    endpoints = client.view_api(return_format="dict")["named_endpoints"]
    assert set(endpoints) == {"/restore", "/clean", "/detect", "/rebuild"}
    for name, options in {"/restore": {"seed": 2}, "/rebuild": {"style": "red-brick"}}.items():
        result, record = client.predict(image, mask, **options, api_name=name)
        assert_unmasked_unchanged(original, read_pixels(result), make_mask(*SIZE))
        assert options.items() <= json.loads(Path(record).read_text())["settings"].items()
    assert (read_pixels(client.predict(image, 1, api_name="/clean")[0]) != original).any()
    assert read_pixels(client.predict(image, api_name="/detect")[0]).shape == (*SIZE, 1)
    _, record = client.predict(image, handle_file(save_image("empty.png", np.zeros(SIZE, bool))), api_name="/restore")
    assert json.loads(Path(record).read_text())["remarks"] == ["The mask is empty, so the image is unchanged."]
    with pytest.raises(AppError, match="no style"):
        client.predict(image, mask, style=str(ROOT / "examples/clean/yongle.jpg"), api_name="/rebuild")
