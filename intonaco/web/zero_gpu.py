"""Runs a function on ZeroGPU. Only an exported Space installs `spaces`, which must be imported before CUDA is used."""

import os
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from math import ceil
from queue import SimpleQueue
from threading import Event
from typing import Any

import cv2
import pyvips

from ..pipelines.errors import IntonacoError

IS_SPACE = "SPACE_ID" in os.environ

# ZeroGPU multiplies a duration by 1.5, and an anonymous visitor has 120 s a day.
MIN_DURATION_SECONDS, MAX_DURATION_SECONDS = 10, 75
SECONDS_PER_MEGAPIXEL, SECONDS_PER_PASS = 0.25, 0.04
PASS_PIXELS = 256**2
PASS_COUNTS = {"diffusion": 8, "paper": 1000}
EventCallback = Callable[[Any], None]


class JobCancelled(Exception):
    pass


def estimate_duration(image_pixels: int, processed_pixels: int, preset: str = "default", candidates: int = 1) -> int:
    """Return the seconds to reserve. `processed_pixels` is the area that the network sees for one candidate."""
    pass_count = ceil(processed_pixels / PASS_PIXELS) * PASS_COUNTS.get(preset, 1)
    seconds = candidates * (SECONDS_PER_MEGAPIXEL * image_pixels / 1e6 + SECONDS_PER_PASS * pass_count)
    return min(MAX_DURATION_SECONDS, MIN_DURATION_SECONDS + ceil(seconds))


def stream_events(function: Callable[..., Any], duration: int) -> Generator[tuple[str, Any]]:
    """Runs in the forked worker. An error is yielded, since `spaces` replaces any raised one except gr.Error."""
    queue: SimpleQueue[tuple[str, Any]] = SimpleQueue()
    is_closed = Event()

    def emit_event(event: Any) -> None:
        if is_closed.is_set():
            raise JobCancelled
        queue.put(("event", event))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, emit_event)
        future.add_done_callback(lambda _: queue.put(("done", None)))
        try:
            yield from iter(queue.get, ("done", None))
            yield "result", future.result()
        except IntonacoError as error:
            yield "error", str(error)
        finally:
            is_closed.set()


def disable_vips_threads() -> None:
    """After a fork, libvips would wait forever for its parent's workers. A region is computed on the calling thread."""
    pyvips.Image.write_to_memory = lambda image: pyvips.Region.new(image).fetch(0, 0, image.width, image.height)


if IS_SPACE:
    import spaces

    os.register_at_fork(after_in_child=disable_vips_threads)
    cv2.setNumThreads(0)  # Its workers would not survive the fork either.
    stream_on_gpu = spaces.GPU(duration=lambda function, duration: duration)(stream_events)


def run_on_gpu(
    function: Callable[[EventCallback], Any], on_event: EventCallback, get_duration: Callable[[], int]
) -> Any:
    """Return `function(on_event)`. In a Space, `function`, its events and its result must pickle."""
    if not IS_SPACE:
        return function(on_event)
    result = None
    try:
        with closing(stream_on_gpu(function, get_duration())) as stream:
            for kind, value in stream:
                if kind == "event":
                    on_event(value)
                elif kind == "error":
                    raise IntonacoError(value)
                else:
                    result = value
    except spaces.zero.ZeroGPUException as error:  # For example, the visitor's quota is used up.
        raise IntonacoError(f"{error.detail['title']}: {error}") from error
    return result
