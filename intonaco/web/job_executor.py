"""Runs models one at a time, and tracks the progress and cancellation of the editor's jobs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from threading import BoundedSemaphore, Event
from typing import Any, Literal

from ..pipelines.errors import IntonacoError
from .journal import create_identifier
from .zero_gpu import EventCallback, JobCancelled, run_on_gpu

MAX_WAITING_JOB_COUNT = 16
# One thread for all models keeps one set of OpenMP workers; with more, they would sleep between operations.
MODEL_EXECUTOR = ThreadPoolExecutor(1, "model")
MODEL_SLOTS = BoundedSemaphore(MAX_WAITING_JOB_COUNT + 1)
Phase = Literal["running", "saving", "done", "failed", "cancelled"]


def run_model(
    function: Callable[[EventCallback], Any], on_event: EventCallback, get_duration: Callable[[], int]
) -> Any:
    """Wait for the model thread, and call `run_on_gpu` on it."""
    if not MODEL_SLOTS.acquire(blocking=False):
        raise IntonacoError(f"{MAX_WAITING_JOB_COUNT} jobs are already waiting; try again in a minute.")

    def start_job() -> Any:
        on_event(0.0)  # Raises if the job was cancelled while it waited.
        return run_on_gpu(function, on_event, get_duration)

    try:
        return MODEL_EXECUTOR.submit(copy_context().run, start_job).result()
    finally:
        MODEL_SLOTS.release()


@dataclass
class JobStatus:
    """In the phase "saving", the result is already shown."""

    action: str
    id: str = field(default_factory=create_identifier)
    phase: Phase = "running"
    progress: float | None = None  # None until the model starts.
    message: str = ""
    phase_changed: Event = field(default_factory=Event)

    def set_phase(self, phase: Phase, message: str = "") -> None:
        self.phase, self.message = phase, message or self.message
        event, self.phase_changed = self.phase_changed, Event()
        event.set()

    def check_cancelled(self) -> None:
        if self.phase == "cancelled":
            raise JobCancelled

    def report_progress(self, fraction: float) -> None:
        self.check_cancelled()
        self.progress = fraction

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "action", "phase", "progress", "message")}
