"""Locks, atomic writes, hashes and directory listings."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..pipelines.errors import IntonacoError

SUFFIXES_BY_FORMAT = {
    "tiff": (".tif", ".tiff", ".btf", ".tf8", ".ptif", ".gtif"),
    "png": (".png",),
    "jpeg": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "webp": (".webp",),
    "jp2": (".jp2", ".jpf", ".jpx", ".j2k", ".j2c"),
    "psd": (".psd", ".psb"),
    "ora": (".ora",),
}
FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in SUFFIXES_BY_FORMAT.items() for suffix in suffixes}
FORMAT_NAMES = "TIFF, PNG, JPEG, JPEG 2000, WebP, PSD or OpenRaster"
SIGNATURES = re.compile(
    rb"(?P<tiff>II[*+]\0|MM\0[*+])|(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<webp>RIFF....WEBP)|(?P<psd>8BPS)"
    rb"|(?P<jp2>\0\0\0\x0cjP  |\xff\x4f\xff\x51)"
    rb"|(?P<ora>PK\x03\x04.{26}(mimetype.*openraster|stack\.xml|data/|mergedimage))",
    re.DOTALL,
)
SIGNATURE_LENGTH = 128
ANNOTATION_SUFFIXES = (".json", ".geojson", ".xml")
LOCK_PREFIX, LOCK_TIMEOUT_SECONDS = ".intonaco-", 0.3


@contextmanager
def hold_lock(lock_path: Path, timeout: float) -> Iterator[Path]:
    """Yield the lock's temporary directory, not yet created. Both are removed on exit."""

    def check_linked(descriptor: int) -> None:
        if not os.fstat(descriptor).st_nlink:  # The previous holder removed the file after it was opened here.
            raise Timeout(str(lock_path))

    temporary_directory = lock_path.with_suffix(".part")
    with FileLock(lock_path, timeout, on_acquired=check_linked, thread_local=False):
        try:
            shutil.rmtree(temporary_directory, ignore_errors=True)
            yield temporary_directory
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
            with suppress(OSError):
                lock_path.unlink()


@contextmanager
def lock_destination(path: Path) -> Iterator[Path]:
    """Reserve `path` for this process, and yield a temporary directory beside it.

    Temporary files that killed processes left in the same directory are removed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    for stale_path in path.parent.glob(f"{LOCK_PREFIX}*.lock"):
        with suppress(OSError), hold_lock(stale_path, 0):
            pass
    key = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:16]
    with ExitStack() as stack:
        try:
            directory = stack.enter_context(hold_lock(path.with_name(f"{LOCK_PREFIX}{key}.lock"), LOCK_TIMEOUT_SECONDS))
            directory.mkdir()
        except Timeout as error:
            raise IntonacoError(f"Another run is writing to {path.parent}; wait for it to finish.") from error
        except OSError as error:
            raise IntonacoError(f"Cannot write to {path.parent}: {error.strerror}.") from error
        yield directory


def flush_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block completes."""
    with lock_destination(path) as directory:
        yield directory / "file"
        flush_file(directory / "file")
        (directory / "file").replace(path)


@contextmanager
def create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, which becomes `directory` once the block completes."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise IntonacoError(f"{directory} is not empty; choose a new directory.")
    with lock_destination(directory := directory.resolve()) as parent:
        (parent / "directory").mkdir()
        yield parent / "directory"
        if directory.exists():
            directory.rmdir()
        (parent / "directory").rename(directory)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise IntonacoError(
            f"{path} is not UTF-8 text (byte {error.start}); save it with the encoding UTF-8."
        ) from error
    except (ValueError, RecursionError) as error:
        raise IntonacoError(f"{path} is not valid JSON: {error}.") from error
    except OSError as error:
        raise IntonacoError(f"Cannot read {path}: {error.strerror}.") from error


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def move_exclusively(source: Path, target: Path) -> None:
    """Move a file in one step, or raise FileExistsError."""
    try:
        target.hardlink_to(source)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links.
        if os.path.lexists(target):
            raise FileExistsError(target) from None
        source.replace(target)


def escape_name(name: str) -> str:
    """Percent-encode the bytes of a file name that are not UTF-8, which JSON and terminals cannot hold."""
    return re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) - 0xDC00:02X}", name)


def identify_format(header: bytes) -> str | None:
    match = SIGNATURES.match(header)
    return match.lastgroup if match else None


def is_layered_name(path: Path | None) -> bool:
    return path is not None and FORMAT_BY_SUFFIX.get(path.suffix.lower()) in ("psd", "ora")


def is_hidden_name(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def is_image_name(path: Path) -> bool:
    """Hidden files do not count: on some drives macOS writes a `._name.jpg` beside each image."""
    return path.suffix.lower() in FORMAT_BY_SUFFIX and not is_hidden_name(path)


def list_files(directory: Path) -> list[Path]:
    """Return sorted paths, relative to `directory`, following links.

    A broken link is listed, and so is a directory that is hidden, is unreadable, or links to one of its ancestors.
    """

    def walk_directory(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        try:
            is_entered = path.is_dir() and path.resolve() not in ancestors and not (ancestors and path.name[0] == ".")
            children = list(path.iterdir()) if is_entered else None
        except OSError:
            children = None
        if children is None and ancestors:
            yield path.relative_to(directory)
        elif children:
            ancestors |= {path.resolve()}
            for child in children:
                yield from walk_directory(child, ancestors)

    return sorted(walk_directory(directory, frozenset()))


def list_images(directory: Path) -> list[Path]:
    """Return sorted paths, relative to `directory`."""
    return [name for name in list_files(directory) if is_image_name(name) and (directory / name).is_file()]
