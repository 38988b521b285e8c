"""Paths of the bundled weights and examples."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has them inside the package; a checkout or a Space has them beside it.
RESOURCE_DIRECTORY = PACKAGE_DIRECTORY if (PACKAGE_DIRECTORY / "checkpoints").is_dir() else PACKAGE_DIRECTORY.parent

MURAL_MODEL = RESOURCE_DIRECTORY / "checkpoints" / "mural"
BUILDING_MODEL = RESOURCE_DIRECTORY / "checkpoints" / "building"
EXAMPLES = RESOURCE_DIRECTORY / "examples"
