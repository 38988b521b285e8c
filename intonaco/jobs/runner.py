"""Runs a job: files in, files and a record out."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ..io.images import MAX_PIXELS, ColorManagedImage, select_file_format
from ..models import load_pipeline
from ..pipelines.errors import IntonacoError
from ..projects.steps import run_project_job
from .inputs import JobInputs, attach_layer_inputs, read_job_inputs
from .job import Job
from .outputs import get_output_paths, open_outputs
from .results import Result, build_record, build_request
from .tasks import ProgressCallback, TaskRunner


@contextmanager
def wrap_memory_errors(name: object) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error).lower():
            raise
        raise IntonacoError(f"There is not enough memory to process {name}.") from error


def start_job(job: Job, inputs: JobInputs, on_progress: ProgressCallback | None = None) -> Callable[[], Result]:
    """Run the model. Return a function that encodes and publishes the result, which must be called, in any thread."""
    inputs.image.metadata.add_attribution(**job.attribution)
    paths = get_output_paths(job)
    if job.task != "detect":
        select_file_format(inputs.image, paths["result"])
    with ExitStack() as stack:
        outputs = stack.enter_context(open_outputs(paths, list(job.inputs.values()), job.overwrite))
        pipeline = load_pipeline(job.task, job.model)
        request = build_request(job, pipeline, inputs.hashes, outputs.directory)
        outputs.check_existing_files(request)
        results: list[ColorManagedImage] = []

        def add_image(role: str, image: ColorManagedImage) -> None:
            # The other versions share the result's array, so they are encoded before it changes.
            return results.append(image) if role == "result" else outputs.add_image(role, image)

        fields = TaskRunner(job, pipeline, inputs, add_image, on_progress).run_task()
        lock = stack.pop_all()

    def finish_job() -> Result:
        with lock:
            outputs.add_image("result", results.pop())
            record = outputs.publish_files(build_record(job, request, pipeline, inputs, outputs.entries, fields))
        return Result(job, paths, record, outputs.record_path)

    return finish_job


def run_job(job: Job, on_progress: ProgressCallback | None = None, max_pixels: int = MAX_PIXELS) -> Result:
    with wrap_memory_errors(job.image):
        job = attach_layer_inputs(job)
        if job.project:
            return run_project_job(job, job.project, on_progress, max_pixels)
        return start_job(job, read_job_inputs(job, max_pixels), on_progress)()
