"""An open project: its journal, its cached images, and the worker thread that runs its jobs in order."""

import logging
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from threading import Event, RLock
from typing import Any

from ..io.images import ColorManagedImage
from ..jobs.inputs import History
from ..jobs.runner import wrap_memory_errors
from ..jobs.serving import hide_directories
from ..pipelines.errors import IntonacoError
from ..projects.project import Project
from .assets import AssetStore
from .job_executor import JobStatus
from .journal import Entry, Journal, Operation, create_identifier
from .pyramid import Pyramid
from .summaries import describe_image, summarize_step
from .versions import ProjectVersions
from .zero_gpu import JobCancelled

MAX_REMEMBERED_JOB_COUNT = 8
logger = logging.getLogger(__name__)


class EditorSession:
    def __init__(self, project: Project, original: ColorManagedImage, history: History) -> None:
        self.project, self.versions = project, ProjectVersions(project, original, history)
        self.name, self.assets = project.original_path.name, AssetStore(project.directory, original.size)
        self.journal = Journal.read(project.directory)
        self.journal.drop_unsaved_steps(project.step_count)
        self.lock, self.worker = RLock(), ThreadPoolExecutor(1, "project")
        self.jobs: dict[str, JobStatus] = {}
        self.unsaved_step: dict[str, Any] | None = None  # The summary of the step that is shown and being committed.
        self.is_saved = Event()
        self.is_saved.set()
        self.cache: dict[Any, Any] = {}  # Values that other modules derive from committed steps.
        self.export_directory = tempfile.TemporaryDirectory(prefix="intonaco-")
        self.last_used = time.monotonic()
        self.adopt_project_head()

    def adopt_project_head(self) -> None:
        """Add the steps that the command line has made to the undo history."""
        with self.lock:
            if not self.is_busy and (head := self.project.head) not in (self.journal.project_head, self.journal.head):
                known = self.versions.list_lineage(self.journal.head)
                for number in [*(number for number in self.versions.list_lineage(head) if number not in known), head]:
                    if number != self.journal.head:
                        self.journal.append_entry(Entry(step=number))
                self.journal.project_head = head

    @property
    def epoch(self) -> str:
        return f"{self.project.directory.name}/{self.journal.epoch}"

    @property
    def is_busy(self) -> bool:
        return any(job.phase in ("running", "saving") for job in list(self.jobs.values()))

    def get_state(self) -> dict[str, Any]:
        with self.lock:
            unsaved = [self.unsaved_step] if self.unsaved_step else []
            count = unsaved[0]["number"] - 1 if unsaved else self.project.step_count
            return {
                "id": self.project.directory.name,
                "epoch": self.epoch,
                "name": self.name,
                **describe_image(self.versions),
                **self.journal.model_dump(include={"entries", "cursor", "settings", "revision", "batch_ends"}),
                "steps": [*(summarize_step(self.versions, number) for number in range(1, count + 1)), *unsaved],
                "jobs": [job.to_json() for job in self.jobs.values() if job.phase in ("running", "saving")],
            }

    def apply_operations(self, operations: list[Operation]) -> None:
        with self.lock:
            head = self.journal.head
            self.journal.apply_operations(operations)
            self.journal.drop_unsaved_steps(
                self.unsaved_step["number"] if self.unsaved_step else self.project.step_count
            )
            self.journal.write(self.project.directory)
            if self.journal.head != head:
                self.worker.submit(self.check_out_head)

    def check_out_head(self) -> None:
        """Write the journal's head to the project, and prepare the next job's inputs. Runs on the worker."""
        head = self.journal.head
        with self.lock:
            if self.project.head == self.journal.project_head != head:  # Otherwise another program has moved it.
                self.journal.project_head = self.project.move_head(head)
                self.journal.write(self.project.directory)
        self.versions.check_out_image(self.versions.get_pyramid(head))
        self.versions.get_generated_mask(head)

    def wait_for_step(self, number: int) -> None:
        """Return once the files of step `number` can be read."""
        if (step := self.unsaved_step) and step["number"] == number:
            self.is_saved.wait()

    def publish_entry(self, status: JobStatus, entry: Entry, message: str) -> None:
        with self.lock:
            status.check_cancelled()
            self.journal.append_entry(entry)
            self.journal.write(self.project.directory)
            status.set_phase("saving", message)

    def publish_step(self, status: JobStatus, entry: Entry, message: str, result: Pyramid, parent: int) -> None:
        """Show `result` as the step of `entry`, which the job commits afterwards."""
        assert entry.step
        with self.lock:
            status.check_cancelled()
            self.is_saved.clear()
            self.versions.pyramids[entry.step, "result"] = result
            self.unsaved_step = {"number": entry.step, "parent": parent, "bounds": result.get_changed_bounds()}
            self.publish_entry(status, entry, message)

    def start_job(self, action: str, run_action: Callable[[JobStatus], None]) -> JobStatus:
        with self.lock:
            if any(job.phase == "running" for job in self.jobs.values()):
                raise IntonacoError("A job is already running in this project; wait for it, or cancel it.")
            status = JobStatus(action)
            self.jobs = dict([*self.jobs.items(), (status.id, status)][-MAX_REMEMBERED_JOB_COUNT:])
            self.worker.submit(copy_context().run, self.run_job, status, run_action)
        return status

    def run_job(self, status: JobStatus, run_action: Callable[[JobStatus], None]) -> None:
        error_message = ""
        try:
            with suppress(JobCancelled), wrap_memory_errors(self.name), hide_directories(self.project.directory):
                run_action(status)
        except IntonacoError as error:
            error_message = str(error)
        except Exception as error:
            logger.exception("The job %s failed.", status.action)
            error_message = f"The job failed with {type(error).__name__}; the server's log has the details."
        with self.lock:
            try:
                self.finish_unsaved_step()
            finally:
                self.is_saved.set()
                self.last_used = time.monotonic()
                if status.phase != "cancelled":
                    status.set_phase("failed" if error_message else "done", error_message)
        self.check_out_head()

    def finish_unsaved_step(self) -> None:
        if (step := self.unsaved_step) is None:
            return
        self.unsaved_step = None
        if step["number"] <= self.project.step_count:
            self.journal.project_head = step["number"]
        else:
            self.versions.pyramids.pop((step["number"], "result"), None)
            self.journal.drop_unsaved_steps(self.project.step_count)
            self.journal.epoch = create_identifier()
        self.journal.write(self.project.directory)

    def cancel_job(self, status: JobStatus) -> None:
        with self.lock:
            if status.phase == "running":
                status.set_phase("cancelled", "Cancelled.")

    def create_export_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.export_directory.name))

    def close(self) -> None:
        for status in list(self.jobs.values()):
            self.cancel_job(status)
        self.worker.shutdown()
        self.export_directory.cleanup()
