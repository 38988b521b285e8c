"""Times each task through each interface, on a 256 px and a 2,000 px image.

Usage: python scripts/measure_interfaces.py MURAL BUILDING
"""

import base64
import subprocess
import sys
import tempfile
import timeit
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gradio_client import Client, handle_file
from PIL import Image

from intonaco import BUILDING_MODEL, MURAL_MODEL, Job, run_job
from intonaco.data.masks import draw_box, draw_cracks
from intonaco.hub.endpoint import EndpointHandler
from intonaco.models import describe_device, load_pipeline
from intonaco.reports.markdown import format_table

PORT = 7891


def run_python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def write_inputs(source: Path, size: int) -> dict[str, Path]:
    """Mask a box and cracks in one tile of the small image, and in nine tiles of the large one."""
    rng, mask = np.random.default_rng(size), np.zeros((size, size), bool)
    for top in range(0, size - 255, 800):
        for left in range(0, size - 255, 800):
            mask[top : top + 256, left : left + 256] = draw_box(rng) | draw_cracks(rng)
    Image.open(source).convert("RGB").resize((2000, 2000)).crop((0, 0, size, size)).save("image.png")
    Image.fromarray(mask).save("mask.png")
    return {"image": Path("image.png"), "mask": Path("mask.png")}


def create_calls(task: str, files: dict[str, Path], client: Client) -> list[Any]:
    files = files if task in ("restore", "rebuild") else {"image": files["image"]}
    pipeline, arrays = load_pipeline(task), [np.asarray(Image.open(path)) for path in files.values()]
    handler = EndpointHandler(str(BUILDING_MODEL if task == "rebuild" else MURAL_MODEL))
    encoded = {role: base64.b64encode(path.read_bytes()).decode() for role, path in files.items()}
    options = [f"--{role}={path}" for role, path in files.items() if role != "image"]
    return [
        partial(pipeline.find_damage if task == "detect" else pipeline, *arrays),
        partial(run_job, Job(task=task, output="out.png", overwrite=True, **files)),
        partial(handler, {"inputs": encoded, "parameters": {"task": task}}),
        partial(client.predict, *map(handle_file, files.values()), api_name=f"/{task}"),
        partial(run_python, "-m", "intonaco", task, files["image"], *options, "-o", "out.png", "--overwrite"),
    ]


def main(mural: Path, building: Path) -> None:
    command, rows = [sys.executable, "-u", "-c", f"import intonaco.web as web; web.launch_page(port={PORT})"], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout or () if "Running on" in line)
            # The address is plain HTTP, and the client would otherwise reload its certificates for each request.
            client = Client(f"http://127.0.0.1:{PORT}", verbose=False, ssl_verify=False)
            for size in (256, 2000):
                for task in ("restore", "rebuild", "clean", "detect"):
                    calls = create_calls(task, write_inputs(building if task == "rebuild" else mural, size), client)
                    rows.append(
                        [task, size, *(f"{min(timeit.repeat(call, number=1, repeat=2)):.2f}" for call in calls)]
                    )
        finally:
            server.kill()
    print(describe_device())
    print(format_table(["Task", "Size", "Pipeline", "File function", "Handler", "Page's API", "Command, cold"], rows))
    print(f"intonaco --help: {timeit.timeit(partial(run_python, '-m', 'intonaco', '--help'), number=1):.2f} s")


if __name__ == "__main__":
    sources = [Path(name).resolve() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main(*sources)
