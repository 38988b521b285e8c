"""The wheel, the git URL, the Space and the hosted handler, each outside the checkout.

To save gigabytes, each new environment links to the installed copies of exactly the libraries that its
requirements lead to. A library that is used but not declared is therefore missing, as it would be for a user.
"""

import base64
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from gradio_client import Client, handle_file
from helpers import read_pixels, run_server, save_image, serve_page
from images import ROOT, assert_unmasked_unchanged, make_image, make_mask
from packaging.requirements import Requirement

from intonaco.hub.export import export_model, export_space

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    save_image("wall.png", make_image())
    save_image("mask.png", make_mask())


def create_environment(requirements_file):
    venv.create("env")
    python = Path("env/bin/python").absolute()
    site = Path(sysconfig.get_path("purelib", "venv", {"base": "env"}))
    # `spaces` has no build for this Python, and is imported only on a Space.
    lines = Path(requirements_file).read_text().split()
    pending = [Requirement(line) for line in lines if not line.startswith("spaces")]
    seen = set()
    while pending:
        requirement = pending.pop()
        if (key := (requirement.name, *sorted(requirement.extras))) in seen:
            continue
        seen.add(key)
        library = distribution(requirement.name)
        assert requirement.specifier.contains(library.version, prereleases=True)
        for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(library.locate_file(name))
        for dependency in map(Requirement, library.requires or []):
            if not dependency.marker or any(
                dependency.marker.evaluate({"extra": extra}) for extra in requirement.extras or [""]
            ):
                pending.append(dependency)
    return python


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_command_restores_with_the_bundled_weights(source):
    shutil.copytree(ROOT, "copy", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", "dist", "copy"], check=True)
        (target,) = Path("dist").iterdir()
    else:
        for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.org commit -qm copy"):
            subprocess.run(["git", "-C", "copy", *command.split()], check=True)
        target = f"git+{Path('copy').absolute().as_uri()}"
    python = create_environment(ROOT / "requirements.txt")
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target], check=True)
    shutil.rmtree("copy")
    assert not list(Path("env").glob("lib/*/site-packages/pipelines*"))
    Path("pipelines.py").write_text("raise SystemExit('An unrelated module was imported.')")
    for command in (["env/bin/intonaco"], [python, "-m", "intonaco"]):
        process = subprocess.run(
            [*command, "restore", "wall.png", "--mask", "mask.png", "-o", "out.png"], capture_output=True, text=True
        )
        assert (process.returncode, process.stdout) == (0, "out.png\n")
        assert not re.sub(r"[^\n\r]*\d+%\|.*", "", process.stderr).strip()  # Only a progress bar is allowed.
    assert_unmasked_unchanged(make_image(), read_pixels("out.png"), make_mask())
    subprocess.run(["env/bin/intonaco", "export", "space", "-o", "space"], check=True)
    assert {"app.py", "checkpoints", "examples", "intonaco"} <= {path.name for path in Path("space").iterdir()}
    assert not Path("space/intonaco/checkpoints").exists()


def test_container_command_serves_the_export():
    export_model("mural", Path("repository"))
    instructions = dict(line.split(" ", 1) for line in Path("repository/Dockerfile").read_text().splitlines())
    environment = dict(pair.split("=") for pair in instructions["ENV"].split())
    assert (environment["MODEL_DIRECTORY"], environment["UVICORN_PORT"]) == ("/repository", "80")
    environment |= {"MODEL_DIRECTORY": str(Path("repository").absolute()), "UVICORN_HOST": "127.0.0.1"}
    python = create_environment("repository/requirements.txt")
    command = [python, *json.loads(instructions["CMD"])[1:]]
    files = {"image": "wall.png", "mask": "mask.png"}
    inputs = {role: base64.b64encode(Path(name).read_bytes()).decode() for role, name in files.items()}
    with run_server(command, "repository/workbench", "UVICORN_PORT", "/health", **environment) as address:
        reply = httpx.post(address, json={"inputs": inputs, "parameters": {"candidates": 2}}, timeout=120).json()
        for body in (b"[1]", b"\xff not JSON"):
            response = httpx.post(address, content=body)
            assert (response.status_code, response.json()["error"][:9]) == (400, "Send JSON")
    Path("out.png").write_bytes(base64.b64decode(reply["image"]))
    assert_unmasked_unchanged(make_image(), read_pixels("out.png"), make_mask())
    subprocess.run([python, "-c", "from handler import EndpointHandler as H; H('.')"], cwd="repository", check=True)


def test_space_starts_from_its_own_requirements():
    export_space(Path("space"))
    with serve_page(create_environment("space/requirements.txt"), "space") as address:
        result, _ = Client(address).predict(handle_file("wall.png"), handle_file("mask.png"), api_name="/restore")
    assert_unmasked_unchanged(make_image(), read_pixels(result), make_mask())
