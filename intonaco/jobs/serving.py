"""What the page and the hosted handler share: input limits, and results that name no server path."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..io.storage import write_text
from ..pipelines.errors import IntonacoError
from .job import Job
from .record import Record
from .results import Result, list_remarks
from .runner import run_job
from .tasks import ProgressCallback

MAX_SERVED_PIXELS = 150_000_000
MAX_SERVED_BYTES = 1_000_000_000


@contextmanager
def hide_directories(*directories: Path) -> Iterator[None]:
    """Remove `directories` from the message of an IntonacoError."""
    try:
        yield
    except IntonacoError as error:
        message = str(error)
        for directory in directories:
            message = message.replace(f"{directory}{os.sep}", "")
        raise IntonacoError(message) from None


def run_served_job(job: Job, on_progress: ProgressCallback | None = None) -> Result:
    with hide_directories(*(path.parent for path in (*job.inputs.values(), job.output, job.project) if path)):
        result = run_job(job, on_progress, MAX_SERVED_PIXELS)
    write_served_record(result.record, result.record_file)
    return result


def write_served_record(record: Record, path: Path) -> None:
    """Write `record` for a client, which keeps its files side by side and does not see the job's warnings."""
    entries = [*record.inputs.values(), *([] if record.model.path.startswith("hub:") else [record.model])]
    for entry in filter(None, [*entries, record.styles]):
        entry.path = entry.name
    content = record.model_dump(mode="json") | {"remarks": list_remarks(record)}
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False))
