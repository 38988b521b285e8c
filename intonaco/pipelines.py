"""Makes the repository's `pipelines` directory this package. A wheel has that directory here instead of this file."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "pipelines")]
