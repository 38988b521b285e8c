"""The editor's server, without a browser."""

import gc
import importlib
import io
import multiprocessing
import os
import pickle
import sys
import types
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from fastapi.testclient import TestClient
from helpers import read_pixels, save_image
from images import assert_unmasked_unchanged, make_image, make_mask
from intonaco.pipelines.image_ops import Box
from PIL import Image
from scipy import ndimage

from intonaco import Project, restore, verify
from intonaco.archive.replay import replay_path
from intonaco.io.images import ColorManagedImage
from intonaco.projects.steps import StepWriter
from intonaco.web import build_page, store, store_routes, uploads, zero_gpu
from intonaco.web.journal import Journal, Mark, Operation, create_identifier
from intonaco.web.marks import draw_vector, trace_polygon
from intonaco.web.pyramid import Pyramid
from intonaco.web.server import MAX_JSON_BYTES, create_editor_app

pytestmark = pytest.mark.usefixtures("working_directory")
ORIGINAL = make_image(96, 600, dtype=np.uint16)  # Two tiles wide.


class EditorClient:
    def __init__(self, is_public=False, host="127.0.0.1"):
        self.store = store.ProjectStore(Path("projects").resolve(), is_public)
        self.http = TestClient(create_editor_app(self.store), f"http://{host}", headers={"X-Intonaco": "1"})

    def upload_files(self, *paths):
        upload = create_identifier()
        for path in map(Path, paths):
            self.http.put(f"/uploads/{upload}/{path.name}", content=path.read_bytes()).raise_for_status()
        return upload

    def open_files(self, *paths):
        reply = self.http.post(f"/uploads/{self.upload_files(*paths)}")
        self.id = reply.json().get("id")
        self.path, self.directory = f"/projects/{self.id}", self.store.directory / str(self.id)
        return reply

    def get_state(self):
        return self.http.get(self.path).json()

    def add_marks(self, *marks):
        self.http.post(f"{self.path}/operations", json=[{"append": {"add": marks}}]).raise_for_status()

    def add_boxes(self, *lefts):
        corners = ([(left, 20), (left + 30, 20), (left + 30, 50), (left, 50)] for left in lefts)
        self.add_marks(*({"layer": "mask", "shape": "polygon", "points": points} for points in corners))

    def run_job(self, action, expected="done", **request):
        job = self.http.post(f"{self.path}/jobs", json={"action": action, **request}).raise_for_status().json()
        while job["phase"] in ("running", "saving"):
            job = self.http.get(f"{self.path}/jobs/{job['id']}", params={"phase": job["phase"]}).json()["job"]
        assert job["phase"] == expected, job
        self.store.get_session(self.id).worker.submit(int).result()
        return job["message"]

    def download_file(self, kind):
        head = self.store.get_session(self.id).journal.head
        name = self.http.post(f"{self.path}/steps/{head}/downloads/{kind}").raise_for_status().json()[0]
        (path := Path(Path(name).name)).write_bytes(self.http.get(f"{self.path}/downloads/{name}").content)
        return path


def create_client(**options):
    tifffile.imwrite("wall.tif", ORIGINAL)
    (client := EditorClient(**options)).open_files("wall.tif").raise_for_status()
    return client


@pytest.fixture
def client():
    return create_client()


def test_pyramid_version_shares_tiles_and_equals_a_new_pyramid():
    pixels = np.random.default_rng(0).integers(256, size=(1031, 2049, 3), dtype=np.uint8)
    base, changed = Pyramid.from_array(pixels), pixels.copy()
    changed[512:1024, 1024:1536] = 7
    version, expected = base.replace_tiles({(1, 2): changed[512:1024, 1024:1536]}), Pyramid.from_array(changed)
    assert version.get_tile(1, (0, 0)) is base.get_tile(1, (0, 0))
    assert version.get_tile(3, (0, 0)).shape == (129, 257, 3)
    assert (version.get_tile(3, (0, 0)) == expected.get_tile(3, (0, 0))).all()
    assert (version.read_box(Box(500, 1000, 1031, 1600)) == changed[500:, 1000:1600]).all()
    assert Pyramid.from_mask(np.eye(4000, dtype=bool)).get_tile(3, (0, 0)).diagonal().all()


@pytest.mark.parametrize("width", [1, 2, 3, 4, 9, 30])
def test_stroke_is_connected_and_has_its_width(width):
    canvas, points = np.zeros((200, 200), np.uint8), np.random.default_rng(width).uniform(20, 180, (6, 2)).tolist()
    draw_vector(canvas, Mark(layer="mask", shape="stroke", points=points, width=width), (1,))
    assert ndimage.label(canvas)[1] == 1
    canvas[:] = 0
    draw_vector(canvas, Mark(layer="mask", shape="stroke", points=[(50, 100.3), (150, 100.3)], width=width), (1,))
    assert width <= canvas[:, 100].sum() <= width + 1


def test_traced_polygon_fills_exactly_its_region_with_holes():
    mask = make_mask(60, 80) & ~ndimage.binary_erosion(make_mask(60, 80), iterations=5)
    canvas = np.zeros((70, 100), np.uint8)
    draw_vector(canvas, Mark(layer="mask", shape="polygon", points=trace_polygon(mask, (20, 10))), (1,))
    assert (canvas[10:, 20:] == mask).all()


def test_resent_operations_have_no_further_effect():
    fields = [{"append": {"id": "a"}}, {"append": {"id": "b"}}, {"cursor": "a"}, {"append": {"id": "c"}}]
    journal, operations = Journal(), [Operation(**item) for item in fields]
    for count in (3, 4, 4):
        journal.apply_operations(operations[:count])
    assert ([entry.id for entry in journal.entries], journal.cursor) == (["a", "c"], 2)


def test_region_choices_verify_and_replay(client):
    client.add_boxes(100, 500)
    client.run_job("restore", options={"candidates": 3})
    first = read_pixels(client.download_file("image"))
    client.run_job("select", point=(510, 30), candidate=2)
    client.run_job("select", point=(510, 30), candidate=3)
    client.run_job("rebuild", point=(110, 30), options={"style": "red"})
    region = client.http.get(f"{client.path}/steps/4/region", params={"x": 97, "y": 30, "radius": 5}).json()
    assert (region["selected"], region["candidates"][4]["description"]) == (4, "generated, red")
    client.run_job("select", point=(110, 30), candidate=0)
    project, result = Project(client.directory), read_pixels(client.download_file("image"))
    assert list(project.read_lineage()) == [1, 3, 4, 5]
    assert_unmasked_unchanged(ORIGINAL, result, mask := project.read_state()[1].generated_mask)
    assert not mask[:, :400].any()
    assert (result != first)[mask].any()
    assert not verify(client.directory).problems
    assert len(list(replay_path(client.directory, None, None))) == 4


def test_tiles_are_the_same_after_the_session_is_released(client):
    def read_tiles():
        views = ("result", "hatched", "difference", "uncertainty", "disagreement")
        replies = (client.http.get(f"{client.path}/steps/2/tiles/{view}/0/0/0").raise_for_status() for view in views)
        return [np.asarray(Image.open(io.BytesIO(reply.content))).tobytes() for reply in replies]

    for left in (100, 500):
        client.add_boxes(left)
        client.run_job("restore", options={"candidates": 2})
    tiles, pixels = read_tiles(), weakref.ref(client.store.get_session(client.id).versions.original.pixels)
    client.http.post(f"{client.path}/close")
    client.store.sessions[client.id].last_used -= 11
    client.store.collect_garbage()
    gc.collect()
    assert pixels() is None
    assert read_tiles() == tiles
    assert len(set(tiles)) == len(tiles)
    assert client.http.get(f"{client.path}/steps/2/tiles/result/0/0/2").status_code == 404


def test_step_that_cannot_be_saved_is_withdrawn_and_its_marks_return(client, monkeypatch):
    client.add_boxes(100)
    epoch = client.get_state()["epoch"]
    with monkeypatch.context() as patch:
        patch.setattr(StepWriter, "commit_record", lambda *arguments: Path("missing").read_bytes())
        client.run_job("restore", "failed")
    assert (state := client.get_state())["steps"] == []
    assert state["epoch"] != epoch
    assert "Filled 9" in client.run_job("restore")


def test_step_from_the_command_line_joins_the_history(client):
    client.add_boxes(100)
    client.run_job("restore")
    restore(None, save_image("mask.png", make_mask(96, 600)), project=client.directory)
    assert [entry["step"] for entry in client.get_state()["entries"]] == [None, 1, 2]
    client.http.post(f"{client.path}/operations", json=[{"cursor": ""}])
    client.download_file("project")
    assert Project(client.directory).head == 0


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"project.json": "{}", "../outside.txt": ""}, "leaves the project"),
        ({"project.json": "{}", "/outside.txt": ""}, "leaves the project"),
        ({"project.json": "{}", "large.bin": "0" * 20_000}, "unpacks to more than"),
        ({"notes.txt": ""}, "must hold one project"),
        ({"project.json": "{}"}, "not a readable Intonaco project"),
    ],
)
def test_invalid_archive_is_refused_and_leaves_nothing(monkeypatch, members, message):
    monkeypatch.setattr(uploads, "MAX_ARCHIVE_BYTES", 10_000)
    with zipfile.ZipFile("wall.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    detail = EditorClient().open_files("wall.zip").json()["detail"]
    assert message in detail
    assert str(Path.cwd()) not in detail
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["wall.zip"]


def test_public_projects_are_unlisted_and_expire_but_local_ones_stay():
    local, public = create_client(), create_client(is_public=True)
    assert [project["id"] for project in local.http.post("/projects", json=[]).json()] == [local.id]
    assert public.http.post("/projects", json=[local.id]).json() == []
    assert EditorClient(host="gallery.test").http.post("/projects", json=[]).json() == []
    assert len(public.http.post("/projects", json=[public.id]).json()) == 1
    assert {"directory": None, "retentionHours": 24}.items() <= public.http.get("/catalog").json().items()
    for client in (local, public):
        client.download_file("project")  # Waits for the worker.
        os.utime(client.directory, (0, 0))
        client.store.collect_garbage()
    assert local.directory.exists()
    assert not public.directory.exists()
    assert "expired" in public.get_state()["detail"]


def test_requests_cannot_name_a_server_path(client):
    client.add_boxes(100)
    assert (
        client.http.post(f"{client.path}/jobs", json={"action": "restore", "options": {"model": "."}}).status_code
        == 422
    )
    assert "has no file" in client.run_job("rebuild", "failed", files={"style_image": "../original/wall.tif"})
    assert client.http.put("/uploads/a/..%5Cwall.tif", content=b"").status_code == 400
    assert TestClient(client.http.app).delete(client.path).status_code == 403


def test_requests_past_the_size_limits_are_refused(client, monkeypatch):
    monkeypatch.setattr(store_routes, "MAX_SERVED_BYTES", 100)
    assert "past the limit" in client.http.put("/uploads/a/wall.tif", content=iter([b"0" * 101])).json()["detail"]
    assert client.http.post(f"{client.path}/operations", content=b" " * (MAX_JSON_BYTES + 1)).status_code == 413


def test_only_a_local_page_can_select_a_model():
    def list_placeholders(is_public):
        blocks = build_page(store.ProjectStore(Path("projects"), is_public)).blocks.values()
        return str([getattr(block, "placeholder", "") for block in blocks])

    assert "Hub id" in list_placeholders(is_public=False)
    assert "Hub id" not in list_placeholders(is_public=True)


@pytest.fixture
def gpu_durations(monkeypatch):
    """Installs a stand-in for `spaces`, in which all values are pickled and a raised error loses its message."""
    durations, error_type = [], type("ZeroGPUException", (Exception,), {"detail": {"title": "ZeroGPU worker error"}})

    def create_decorator(duration):
        def run_worker(function, *arguments):
            durations.append(duration(*arguments))
            try:
                for value in function(*pickle.loads(pickle.dumps(arguments))):
                    yield pickle.loads(pickle.dumps(value))
            except Exception as error:
                raise error_type(type(error).__name__) from None

        return lambda function: lambda *arguments: run_worker(function, *arguments)

    spaces = types.SimpleNamespace(GPU=create_decorator, zero=types.SimpleNamespace(ZeroGPUException=error_type))
    monkeypatch.setitem(sys.modules, "spaces", spaces)
    monkeypatch.setenv("SPACE_ID", "owner/space")
    monkeypatch.setattr(os, "register_at_fork", lambda after_in_child: None)
    monkeypatch.setattr(zero_gpu.cv2, "setNumThreads", lambda count: None)
    namespace = dict(vars(zero_gpu))
    importlib.reload(zero_gpu)
    yield durations
    vars(zero_gpu).update(namespace)


def test_results_and_input_errors_cross_the_zero_gpu_fork(client, gpu_durations):
    client.add_boxes(100)
    assert "There is no style 'marble'" in client.run_job("rebuild", "failed", options={"style": "marble"})
    client.run_job("restore")
    assert (read_pixels(client.download_file("image")) != ORIGINAL).any()
    assert len(gpu_durations) == 2
    assert max(gpu_durations) < 15 < zero_gpu.estimate_duration(10**8, 10**6, candidates=3) <= 120 / 1.5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_worker_decodes_and_converts_colors_after_its_parent_did():
    def convert_images():
        cmyk = ColorManagedImage(make_image(channels=4), None, 4).create_preview(32)
        return read_pixels("wall.jpg").tobytes() + cmyk.tobytes()

    save_image("wall.jpg", make_image())
    expected = convert_images()

    def run_worker():
        zero_gpu.disable_vips_threads()
        with ThreadPoolExecutor(1) as pool:  # As in `stream_events`.
            Path("worker.bin").write_bytes(pool.submit(convert_images).result())

    (worker := multiprocessing.get_context("fork").Process(target=run_worker)).start()
    worker.join(60)
    worker.kill()
    assert Path("worker.bin").read_bytes() == expected
