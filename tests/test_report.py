"""The report of a chain of results, a project and a detection."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_pixels, save_image
from images import FIXTURES, WALL, measure_psnr
from PIL import Image

from intonaco import Project, clean, restore, select_candidate, write_project_report

IMAGE, LEFT_MASK = WALL[:64, :96], np.pad(np.ones((20, 20), bool), ((20, 24), (10, 66)))


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_image("wall.png", IMAGE)
    save_image("left.png", LEFT_MASK)
    save_image("right.png", LEFT_MASK[:, ::-1])


def read_figures(path):
    matches = re.findall(r'<img alt="([^"]*)" src="data:image/jpeg;base64,([^"]*)"', Path(path).read_text("utf-8"))
    return [(caption, np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))) for caption, data in matches]


def test_report_follows_a_chain_of_files_to_the_original(cli):
    first = restore("wall.png", "left.png", "a.png", candidates=2, uncertainty=True)
    clean("a.png", "b.png")
    arguments = [
        "restore",
        "b.png",
        "--mask",
        "right.png",
        "-o",
        "c.png",
        "--site",
        "Cave 45",
        "--scale",
        "1mm",
        "--report",
    ]
    assert cli(*arguments, "r.html")[0] == 0
    figures, page = read_figures("r.html"), Path("r.html").read_text("utf-8")
    captions, before = [caption for caption, _ in figures], figures[0][1]
    assert measure_psnr(before, IMAGE) > measure_psnr(before, read_pixels("b.png"))
    assert [captions.count(text) for text in ("Hatched", "Alternative 2, step 1", "What was removed, amplified")] == [
        2,
        1,
        1,
    ]
    assert any(caption.startswith("Expected error") and caption.endswith("step 1") for caption in captions)
    texts = (
        "Cave 45",
        "8.00 cm²",
        "Step 3: restore",
        "Cleaning changed",
        "supplied by the operator",
        first.record.model.sha256,
    )
    assert all(text in page for text in (*texts, first.record.inputs["image"].sha256))
    Path("wall.png").unlink()
    assert cli(*arguments, "partial.html")[0] == 0
    assert "Before is the input of step 2" in Path("partial.html").read_text("utf-8")


def test_project_report_has_the_scale_and_the_alternatives_of_a_selected_candidate(cli):
    restore("wall.png", "left.png", project="p", candidates=3, operator="<i>Wu", detected=True)
    select_candidate(project := Project("p"), 2)
    assert cli("project", "report", "p", "-o", "r.html", "--scale", "2mm")[0] == 0
    captions, page = [caption for caption, _ in read_figures("r.html")], Path("r.html").read_text("utf-8")
    assert [caption for caption in captions if "Alternative" in caption] == ["Alternative 1", "Alternative 3"]
    assert all(
        text in page
        for text in ("&lt;i&gt;Wu", "16.00 cm²", "came from detection", "<td>not recorded", "<td>generated")
    )
    write_project_report(project, "original.html", step=0)
    assert [caption for caption, _ in read_figures("original.html")] == ["Original"]


def test_format_1_project_has_a_report():
    project = Project(shutil.copytree(FIXTURES / "project-format-1", "p"))
    write_project_report(project, "r.html")
    assert len(re.findall(r"<h4>Step \d", Path("r.html").read_text("utf-8"))) == len(project.read_lineage())


def test_detection_report_has_no_after(cli, monkeypatch):
    monkeypatch.delenv("INTONACO_MODELS")
    assert cli("detect", "wall.png", "--sensitivity", 1, "--report", "r.html")[0] == 0
    page = Path("r.html").read_text("utf-8")
    assert "Condition map" in page
    assert not re.search(r'"After"|are generated|Restoration report', page)


@pytest.mark.slow
def test_report_prints_on_a4_without_overflow(cli):
    from playwright.sync_api import sync_playwright

    cli("restore", "wall.png", "--mask", "left.png", "--candidates", 6, "--note", "w" * 500, "--report", "r.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": round(180 / 25.4 * 96), "height": 1000})
        page.emulate_media(media="print")
        page.goto(Path("r.html").resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        sizes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", page.pdf(prefer_css_page_size=True))
    assert 1 < len(sizes) < 5
    assert np.allclose(np.array(sizes).astype(float), (595, 842), atol=1.5)
