import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from images import ROOT
from PIL import Image

from intonaco.io.images import read_image


def save_image(name, pixels, **options):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def read_pixels(name):
    return read_image(Path(name)).pixels


def read_tree(directory="."):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def get_launch_command(*options):
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {find_free_port()}"
    return [sys.executable, *launch.split(), *map(str, options), "-m", "intonaco"]


@contextmanager
def run_server(command, directory, port_variable, health_path="", **environment):
    port = find_free_port()
    environment = os.environ | environment | {port_variable: str(port)}
    with subprocess.Popen(command, cwd=directory, env=environment) as server:
        try:
            for _ in range(1200):
                assert server.poll() is None
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}{health_path}"):
                    break
                time.sleep(0.25)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def serve_page(python=sys.executable, directory=ROOT, **environment):
    return run_server([python, "app.py"], directory, "GRADIO_SERVER_PORT", **environment)


def compute_iou(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)
