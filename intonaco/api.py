"""A file-in, file-out function for each task. Keyword arguments are the fields of `Job`.

With an existing `project`, `image` may be None. A PSD or ORA `image` that has a layer named mask needs no `mask`.
"""

from os import PathLike
from typing import Any

from .jobs.job import Job
from .jobs.results import Result
from .jobs.runner import run_job

File = str | PathLike[str]


def restore(image: File | None, mask: File | None = None, output: File | None = None, **settings: Any) -> Result:
    """Fill a mural where `mask` is white, or where damage is detected if it is "auto"."""
    return run_job(Job(task="restore", image=image, mask=mask, output=output, **settings))


def clean(image: File | None, output: File | None = None, **settings: Any) -> Result:
    """Remove faint, dense degradation from a mural."""
    return run_job(Job(task="clean", image=image, output=output, **settings))


def enhance(image: File | None, output: File | None = None, **settings: Any) -> Result:
    """Correct `illumination`, a `veil` or faded color, or stretch to `false_color`, without a model."""
    return run_job(Job(task="enhance", image=image, output=output, **settings))


def detect(image: File | None, output: File | None = None, **settings: Any) -> Result:
    """Write a mask of a mural's cracks, flakes and bare plaster."""
    return run_job(Job(task="detect", image=image, output=output, **settings))


def rebuild(image: File | None, mask: File | None = None, output: File | None = None, **settings: Any) -> Result:
    """Rebuild a building where `mask` is white, following an optional `sketch` and `style`."""
    return run_job(Job(task="rebuild", image=image, mask=mask, output=output, **settings))
