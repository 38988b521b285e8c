"""The directory of projects, and the sessions of those that are open."""

import ctypes
import gc
import json
import os
import platform
import re
import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from ..io.storage import write_text
from ..jobs.job import PROJECT_INDEX_NAME
from ..jobs.serving import MAX_SERVED_BYTES, hide_directories
from ..pipelines.errors import IntonacoError
from ..pipelines.image_ops import Box
from ..projects.project import Project
from .journal import EDITOR_DIRECTORY_NAME
from .session import EditorSession
from .uploads import import_files, open_session
from .views import encode_picture, render_thumbnail

PUBLIC_RETENTION_SECONDS = 24 * 3600
UPLOAD_RETENTION_SECONDS = 3600
SESSION_IDLE_SECONDS = 300
MAX_OPEN_PIXEL_BYTES = 1_500_000_000  # Of the originals. Above it, the least recently used sessions are closed.
THUMBNAIL_PATH = Path(EDITOR_DIRECTORY_NAME, "thumbnail.jpg")


class ProjectNotFound(IntonacoError):
    pass


def get_projects_directory() -> Path:
    return Path(os.environ.get("INTONACO_PROJECTS") or "~/Intonaco").expanduser().resolve()


class ProjectStore:
    """A public project's id is a secret that only its visitor has. It expires; a local project does not."""

    def __init__(self, directory: Path, is_public: bool) -> None:
        self.directory, self.is_public = directory / ".visitors" if is_public else directory, is_public
        self.sessions: dict[str, EditorSession] = {}
        self.locks: defaultdict[str, Any] = defaultdict(RLock)
        self.has_closed_sessions = False

    def get_directory(self, identifier: str) -> Path:
        directory = self.directory / identifier
        if (
            re.search(r"^\.|[/\\:\0]", identifier)
            or len(identifier) > 200
            or not (directory / PROJECT_INDEX_NAME).is_file()
        ):
            raise ProjectNotFound(f"This project has been deleted{' or has expired' if self.is_public else ''}.")
        return directory

    def get_upload_directory(self, identifier: str) -> Path:
        return self.directory / ".uploads" / identifier

    def check_free_space(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        if self.is_public and shutil.disk_usage(self.directory).free < 2 * MAX_SERVED_BYTES:
            raise IntonacoError("The server's disk is full; try again later.")

    @contextmanager
    def consume_upload(self, identifier: str) -> Iterator[list[Path]]:
        """Yield the uploaded files, and then delete them."""
        directory = self.get_upload_directory(identifier)
        try:
            if not (paths := sorted(directory.glob("*"))):
                raise IntonacoError("The upload is empty or has expired.")
            with hide_directories(directory):
                yield paths
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def create_project(self, paths: list[Path]) -> EditorSession:
        stem = re.sub(r"\W+", "-", min((path.stem for path in paths), key=len))[:40].strip("-") or "project"
        identifier = secrets.token_hex(16) if self.is_public else f"{stem}-{secrets.token_hex(3)}"
        with hide_directories(self.directory / identifier):
            return self.add_session(import_files(paths, self.directory / identifier))

    def add_session(self, session: EditorSession) -> EditorSession:
        self.sessions[session.project.directory.name] = session
        session.worker.submit(write_thumbnail, session)
        session.worker.submit(session.check_out_head)
        byte_count = 0
        for identifier, other in sorted(self.sessions.items(), key=lambda item: -item[1].last_used):
            byte_count += other.versions.original.pixels.nbytes
            if byte_count > MAX_OPEN_PIXEL_BYTES and other is not session:
                self.release_session(identifier)
        return session

    def get_session(self, identifier: str) -> EditorSession:
        directory = self.get_directory(identifier)
        with self.locks[identifier], hide_directories(directory):
            session = self.sessions.get(identifier) or self.add_session(open_session(directory))
            session.last_used = time.monotonic()
        if self.is_public:
            os.utime(directory)
        return session

    def release_session(self, identifier: str) -> None:
        """Free the memory of a project that runs no job, unless it is being opened. A later request reopens it."""
        if identifier in self.sessions and (lock := self.locks[identifier]).acquire(blocking=False):
            try:
                if (session := self.sessions.get(identifier)) and not session.is_busy:
                    self.sessions.pop(identifier).close()
                    self.has_closed_sessions = True
            finally:
                lock.release()

    def delete_project(self, identifier: str) -> None:
        directory = self.get_directory(identifier)
        with self.locks[identifier]:
            if session := self.sessions.pop(identifier, None):
                session.close()
                self.has_closed_sessions = True
            shutil.rmtree(directory)
        self.locks.pop(identifier, None)

    def list_identifiers(self) -> list[str]:
        return [path.parent.name for path in self.directory.glob(f"[!.]*/{PROJECT_INDEX_NAME}")]

    def describe_projects(self, identifiers: list[str]) -> list[dict[str, Any]]:
        """Return those that exist, the most recently changed first."""
        projects: list[dict[str, Any]] = []
        for identifier in identifiers:
            with suppress(IntonacoError):
                directory = self.get_directory(identifier)
                index, paths = Project(directory).read_index(), (directory, directory / EDITOR_DIRECTORY_NAME)
                modified = max(path.stat().st_mtime for path in paths if path.exists())
                name, step_count = Path(index.original.path).name, len(index.steps)
                projects.append({"id": identifier, "name": name, "stepCount": step_count, "modified": modified})
        return sorted(projects, key=lambda project: -project["modified"])

    def collect_garbage(self) -> None:
        """Close idle sessions, and delete abandoned uploads and expired public projects."""
        deadline = time.monotonic() - SESSION_IDLE_SECONDS
        for identifier in [key for key, session in list(self.sessions.items()) if session.last_used < deadline]:
            self.release_session(identifier)
        if self.has_closed_sessions:
            self.has_closed_sessions = False
            return_free_memory()
        for directory in self.get_upload_directory("").glob("*"):
            if time.time() - directory.stat().st_mtime > UPLOAD_RETENTION_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)
        for identifier in self.list_identifiers() if self.is_public else []:
            if time.time() - (self.directory / identifier).stat().st_mtime > PUBLIC_RETENTION_SECONDS:
                self.delete_project(identifier)

    def read_models(self) -> dict[str, str]:
        """Return the models that were selected on the Models tab: mural, building, inpainter, lora and controlnet."""
        path = self.directory / "models.json"
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}

    def write_models(self, models: dict[str, str]) -> None:
        write_text(self.directory / "models.json", json.dumps(models, indent=1))


def return_free_memory() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # It would keep the freed tiles, which are too small to be mapped singly.
        ctypes.CDLL(None).malloc_trim(0)


def write_thumbnail(session: EditorSession) -> None:
    if not (path := session.project.directory / THUMBNAIL_PATH).exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(
            encode_picture(render_thumbnail(session, 0, "result", Box(0, 0, *session.versions.size)), "jpeg")
        )
