"""Virtual restoration of ancient murals and historical buildings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .pipelines.errors import IntonacoError
from .resources import BUILDING_MODEL, EXAMPLES, MURAL_MODEL

__version__ = "0.6.0"

if TYPE_CHECKING:
    from .api import clean, detect, enhance, rebuild, restore
    from .archive.package import package
    from .archive.verify import verify
    from .io.styles import load_styles
    from .jobs.job import Job
    from .jobs.runner import run_job
    from .pipelines.legacy.steps import FillSteps
    from .pipelines.pipeline_denoise import InterruptedDenoisePipeline
    from .pipelines.pipeline_inpaint import LosslessGuidedInpaintPipeline
    from .pipelines.pipeline_sketch import SketchGuidedGANPipeline
    from .projects.export import export_image
    from .projects.project import Project
    from .projects.steps import select_candidate
    from .reports.report import write_project_report
    from .surveys.runner import survey

# These are imported on first use, so that `intonaco --help` does not import torch.
_LAZY_MODULES = {
    "FillSteps": ".pipelines.legacy.steps",
    "InterruptedDenoisePipeline": ".pipelines.pipeline_denoise",
    "LosslessGuidedInpaintPipeline": ".pipelines.pipeline_inpaint",
    "SketchGuidedGANPipeline": ".pipelines.pipeline_sketch",
    "Job": ".jobs.job",
    "Project": ".projects.project",
    "export_image": ".projects.export",
    "select_candidate": ".projects.steps",
    "package": ".archive.package",
    "verify": ".archive.verify",
    "load_styles": ".io.styles",
    "run_job": ".jobs.runner",
    "survey": ".surveys.runner",
    "write_project_report": ".reports.report",
    **dict.fromkeys(("clean", "detect", "enhance", "rebuild", "restore"), ".api"),
}
__all__ = [
    "BUILDING_MODEL",
    "EXAMPLES",
    "MURAL_MODEL",
    "FillSteps",
    "InterruptedDenoisePipeline",
    "IntonacoError",
    "Job",
    "LosslessGuidedInpaintPipeline",
    "Project",
    "SketchGuidedGANPipeline",
    "clean",
    "detect",
    "enhance",
    "export_image",
    "load_styles",
    "package",
    "rebuild",
    "restore",
    "run_job",
    "select_candidate",
    "survey",
    "verify",
    "write_project_report",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'intonaco' has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
