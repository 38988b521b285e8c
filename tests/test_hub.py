"""Exports, the hosted handler, and publishing against a mock Hub."""

import ast
import base64
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import save_image
from huggingface_hub import ModelCard, SpaceCard
from images import ROOT, assert_unmasked_unchanged, make_image, make_mask, run_pipeline
from mock_hub import COMMIT, MockHub

from intonaco import BUILDING_MODEL, EXAMPLES, MURAL_MODEL, IntonacoError
from intonaco.hub.bundle import PIPELINES_DIRECTORY
from intonaco.hub.endpoint import EndpointHandler
from intonaco.hub.export import export_model, export_space
from intonaco.models import BUNDLED_MODELS, load_pipeline

WITHOUT_PACKAGE = """
import sys
sys.modules["intonaco"] = None
import numpy as np, torch
from diffusers import DiffusionPipeline

def run(name, source, *arguments, load={}, **options):
    pipeline = DiffusionPipeline.from_pretrained(source, trust_remote_code=True, **load)
    np.save(name, pipeline(np.load("wall.npy"), *arguments, generator=torch.manual_seed(0), **options).images[0])

mask = np.load("mask.npy")
"""
pytestmark = pytest.mark.usefixtures("working_directory")


def run_python(code, *arguments, **environment):
    np.save("wall.npy", make_image())
    np.save("mask.npy", make_mask())
    run = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=os.environ | environment
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_pipelines_package_can_be_concatenated_into_one_file():
    names = Counter()
    for path in PIPELINES_DIRECTORY.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        assert "__file__" not in path.read_text(encoding="utf-8")
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                assert not (node.module or "").startswith(("intonaco", "gradio", "pipelines"))
                assert not node.level or (node in tree.body and node.module and not any(a.asname for a in node.names))
        for node in tree.body:
            targets = getattr(node, "targets", None) or ([node.target] if isinstance(node, ast.AnnAssign) else [])
            names.update(name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name))
            names.update([node.name] if hasattr(node, "name") else [])
    assert names.most_common(1)[0][1] == 1


@pytest.mark.parametrize("prefix", ["", "legacy_"])
def test_export_runs_offline_without_the_package(prefix, request):
    mural, building = (request.getfixturevalue(prefix + kind) for kind in ("mural", "building"))
    for pipeline in (mural, building):
        export_model(pipeline.model_directory, Path(pipeline.model_kind))
    cleaner = load_pipeline("clean", "mural")
    assert cleaner.model_format == mural.model_format
    calls = """
run("restore", "mural", mask)
run("clean", "mural", load={"custom_pipeline": "cleaning"})
run("auto", "building", mask, style="auto")
run("red", "building", mask, style="red")
"""
    run_python(WITHOUT_PACKAGE + calls, HF_HOME=os.path.realpath("empty"), HF_HUB_OFFLINE="1")
    assert (np.load("restore.npy") == run_pipeline(mural, make_image(), make_mask())).all()
    assert (np.load("clean.npy") == run_pipeline(cleaner, make_image())).all()
    for style in ("auto", "red"):
        assert (np.load(f"{style}.npy") == run_pipeline(building, make_image(), make_mask(), style=style)).all()


@pytest.mark.slow
def test_backbones_are_copied_only_on_request(cli):
    assert cli("export", "mural", "-o", "light")[0] == cli("export", "mural", "-o", "whole", "--self-contained")[0] == 0
    for name in ("layout", "features"):
        assert not list(Path("light", name).rglob("*.safetensors"))
    assert "ImageNet" in Path("whole/layout/autoencoder/README.md").read_text()
    assert "Apache-2.0" in Path("whole/features/dino/README.md").read_text()
    call = 'run("restore", "whole", mask)\n'
    call += 'pipeline = DiffusionPipeline.from_pretrained("whole", trust_remote_code=True)\n'
    call += 'np.save("mask", pipeline.find_damage(np.load("wall.npy")))'
    run_python(WITHOUT_PACKAGE + call, HF_HOME=os.path.realpath("empty"), HF_HUB_OFFLINE="1")
    expected = run_pipeline(load_pipeline("restore", MURAL_MODEL), make_image(), make_mask())
    assert (np.load("restore.npy") == expected).all()
    assert (np.load("mask.npy") == load_pipeline("detect", MURAL_MODEL).find_damage(make_image())).all()


def test_cards_have_valid_headers_and_dry_run_needs_no_login(cli):
    assert cli("export", "building", "-o", "model")[0] == cli("export", "space", "-o", "space")[0] == 0
    card, space = ModelCard.load("model/README.md"), SpaceCard.load("space/README.md").data
    assert (card.data.license, card.data.pipeline_tag) == ("other", "image-to-image")
    assert all(text in card.text for text in ("buildings.tar", "CC BY-NC 4.0", "Alex Amies", "from_pretrained"))
    assert (space.sdk, space.python_version) == ("gradio", "3.12")
    assert len(space.short_description) <= 60
    assert space.preload_from_hub[0].startswith("facebook/vit-mae-base config.json,model.safetensors 25b184")
    assert space.preload_from_hub[1].startswith("facebook/dinov2-small config.json,model.safetensors ed25f3")
    assert "not empty" in cli("export", "mural", "-o", "model")[0]
    code, output = cli("publish", "mural", "museum/mural", "--dry-run")
    assert code == 0
    assert all(text in output for text in ("handler.py", "cleaning.py", "(private"))


def test_space_holds_the_whole_package_and_no_other_file_of_the_user(monkeypatch):
    examples = shutil.copytree(EXAMPLES, Path("examples"))
    model = shutil.copytree(BUILDING_MODEL.parent, Path("checkpoints").absolute()) / "building"
    for directory in (examples / "restore", model, model / "styles"):
        for name in ("private.jpg", "private.json", "private.safetensors"):
            (directory / name).write_text("private")
    monkeypatch.setattr("intonaco.hub.export.EXAMPLES", examples)
    monkeypatch.setitem(BUNDLED_MODELS, "building", model)
    export_space(Path("space"))
    assert not list(Path("space").rglob("private*"))
    for name in ("examples", "intonaco"):
        expected = {path.relative_to(ROOT) for path in (ROOT / name).rglob("[!.]*.*") if path.suffix != ".pyc"}
        missing = {path.name for path in expected if not ("space" / path).exists()}
        assert missing <= {"pipelines.py", "py.typed"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loaded_model_maps_no_weight_file(tiny_models):
    directory = shutil.copytree(tiny_models["building"], Path("model").absolute())
    assert load_pipeline("rebuild", directory).styles.names
    assert str(directory) not in Path("/proc/self/maps").read_text()


def encode_file(path):
    return base64.b64encode(Path(path).read_bytes()).decode()


def test_handler_preserves_depth_and_continues_a_record(tiny_models):
    master, handler = make_image(dtype=np.uint16), EndpointHandler(str(tiny_models["mural"]))
    tifffile.imwrite("master.tif", master)
    first = handler(
        {"inputs": {"image": encode_file("master.tif"), "mask": encode_file(save_image("mask.png", make_mask()))}}
    )
    assert_unmasked_unchanged(master, tifffile.imread(io.BytesIO(base64.b64decode(first["image"]))), make_mask())
    record = base64.b64encode(json.dumps(first["record"]).encode()).decode()
    second = handler(
        {"inputs": {"image": first["image"], "record": record}, "parameters": {"task": "clean", "removed": True}}
    )
    assert [step["task"] for step in second["record"]["earlier"]] == ["restore"]
    assert list(second["further"]) == ["removed"]
    assert second["record"]["model"]["path"] == "mural"


@pytest.mark.parametrize(
    ("inputs", "parameters", "message"),
    [
        ({"image": "wall.png"}, {}, "not base64"),
        ({"image": "http://127.0.0.1:9/wall.png"}, {}, "not base64"),
        ({"image": "AAAA"}, {}, "^image is not a TIFF"),
        ({"mask": None}, {}, "mask is required"),
        ({"record": "AAAA"}, {}, "^record is not a readable"),
        ({"../x": "AAAA"}, {}, "cannot have"),
        ({}, {"style": "wall.png"}, "no style 'wall.png'"),
        ({}, {"project": "."}, "cannot have 'project'"),
        ({}, {"model": "."}, "cannot have 'model'"),
        ({}, {"lora": "."}, "cannot have 'lora'"),
        ({}, {"reference": "wall.png"}, "cannot have 'reference'"),
        ({}, {"styles": "."}, "cannot have 'styles'"),
        ({}, {"output": "x.png"}, "cannot have 'output'"),
        ({}, {"format": "png/../x"}, "format must be"),
        ({}, {"task": "restore"}, "serves the task rebuild"),
        ({}, {"candidates": 500}, "candidates"),
    ],
)
def test_request_text_is_never_used_as_a_path(inputs, parameters, message, tiny_models):
    files = {
        "image": encode_file(save_image("wall.png", make_image())),
        "mask": encode_file(save_image("mask.png", make_mask())),
    }
    with pytest.raises(IntonacoError, match=message):
        EndpointHandler(str(tiny_models["building"]))({"inputs": files | inputs, "parameters": parameters})


@pytest.fixture
def hub():
    with MockHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_publish_download_and_run(hub):
    environment = {
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": "test",
        "HF_HOME": os.path.realpath("cache"),
        "HF_HUB_DISABLE_XET": "1",
    }
    publishing = """
import pytest
from intonaco.hub.publish import publish_repository as publish
publish("mural", "museum/mural", False, False, False)
publish("building", "museum/building", True, False, False)
publish(None, "museum/demo", False, False, False)
with pytest.raises(ValueError, match="exists and is public"):
    publish("building", "museum/building", False, False, False)
"""
    run_python(publishing, **environment, PYTHONPATH=str(ROOT))
    assert [request.get("visibility") for request in hub.created.values()] == ["private", "public", "private"]
    assert (hub.created["museum/demo"]["sdk"], "app.py" in hub.files["museum/demo"]) == ("gradio", True)

    calls = """
run("restore", "museum/mural", mask, preset="fast")
run("clean", "museum/mural", load={"custom_pipeline": "cleaning"})
run("rebuild", "museum/building", mask, style="auto", preset="fast")
"""
    run_python(WITHOUT_PACKAGE + calls, **environment)

    expected = run_pipeline(load_pipeline("restore", MURAL_MODEL), make_image(), make_mask(), preset="fast")
    assert (np.load("restore.npy") == expected).all()
    assert (np.load("clean.npy") == run_pipeline(load_pipeline("clean", MURAL_MODEL), make_image())).all()
    assert (
        np.load("rebuild.npy")
        == run_pipeline(
            load_pipeline("rebuild", BUILDING_MODEL), make_image(), make_mask(), style="auto", preset="fast"
        )
    ).all()

    installed = f"""
import sys, numpy as np, pytest, torch
from intonaco import LosslessGuidedInpaintPipeline as Pipeline
from intonaco.models import load_pipeline
pipeline = Pipeline.from_pretrained("museum/mural", revision="{COMMIT}")
output = pipeline(np.load("wall.npy"), np.load("mask.npy"), preset="fast", generator=torch.manual_seed(0))
np.save("installed", output.images[0])
assert "museum--mural" in str(load_pipeline("clean").model_directory)
with pytest.raises(ValueError, match=sys.argv[1]):
    Pipeline.from_pretrained("museum/typo")
"""
    environment |= {
        "HF_HOME": os.path.realpath("second-cache"),
        "INTONACO_MODELS": "museum/mural",
        "PYTHONPATH": str(ROOT),
    }
    run_python(installed, "neither a directory nor a Hub repository", **environment)
    assert not list(Path("second-cache").rglob("*.py"))
    Path("installed.npy").unlink()
    run_python(installed, "its download failed", **environment, HF_HUB_OFFLINE="1")
    assert (np.load("installed.npy") == expected).all()
