"""The editor's routes for an open project: edits, jobs, tiles and downloads."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import FileResponse
from PIL import Image

from ..io.georeference import find_sidecars
from ..io.images import read_image
from ..jobs.serving import MAX_SERVED_PIXELS
from ..pipelines.image_ops import Box
from .downloads import DOWNLOADS
from .job_executor import Phase
from .job_request import JobContext, JobRequest
from .journal import Coordinate, Identifier, Operation
from .mark_actions import detect_damage, suggest_sketch
from .regions import describe_region, find_region
from .session import EditorSession
from .step_actions import clean_image, enhance_image, fill_mask, select_candidate
from .store_routes import Store
from .surveys import survey_damage
from .uploads import create_loaded_mark, read_layer
from .views import encode_picture, render_raster_tile, render_thumbnail, render_tile

POLL_TIMEOUT_SECONDS = 0.4
ACTIONS: dict[str, Callable[[JobContext], None]] = {
    "restore": partial(fill_mask, task="restore"),
    "rebuild": partial(fill_mask, task="rebuild"),
    "clean": clean_image,
    "enhance": enhance_image,
    "survey": survey_damage,
    "select": select_candidate,
    "detect": partial(detect_damage, uses_spots=False),
    "detect-similar": partial(detect_damage, uses_spots=True),
    "suggest": suggest_sketch,
}
router = APIRouter(prefix="/projects/{identifier}")


def get_session(identifier: str, store: Store) -> EditorSession:
    return store.get_session(identifier)


Session = Annotated[EditorSession, Depends(get_session)]


def create_image_response(image: Image.Image, file_format: str) -> Response:
    content, headers = encode_picture(image, file_format), {"Cache-Control": "no-store"}
    return Response(content, headers=headers, media_type=f"image/{file_format}")


@router.get("")
def get_state(session: Session) -> dict[str, Any]:
    session.adopt_project_head()
    return session.get_state()


@router.post("/operations")
def apply_operations(operations: list[Operation], session: Session) -> dict[str, Any]:
    with session.lock:
        session.apply_operations(operations)
        return {"epoch": session.epoch, "revision": session.journal.revision}


@router.post("/layers/{layer}/{upload}")
def load_layer(
    layer: Literal["mask", "sketch", "protect"],
    upload: Identifier,
    session: Session,
    store: Store,
    invert: bool = False,
) -> Any:
    """Return the marks for the uploaded files. The browser adds them to the history."""
    with store.consume_upload(upload) as paths:
        masks = [read_layer(path, layer, session.versions.original, Path(session.name), invert) for path in paths]
    return [create_loaded_mark(session, layer, mask) for mask in masks]


@router.post("/assets/{upload}")
def add_asset(upload: Identifier, session: Session, store: Store) -> dict[str, Any]:
    with store.consume_upload(upload) as paths:
        size = read_image(paths[0], max_pixels=MAX_SERVED_PIXELS).size
        return {"name": session.assets.add_file(paths[0]), "size": size[::-1]}


@router.get("/previews/{size}/{name:path}")
def get_asset_preview(size: int, name: str, session: Session) -> Response:
    preview = read_image(session.assets.get_path(name), max_pixels=MAX_SERVED_PIXELS).create_preview(max(1, size))
    return Response(
        encode_picture(preview, "jpeg"), headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg"
    )


@router.get("/surveys/{name:path}")
def get_survey(name: str, session: Session) -> FileResponse:
    return FileResponse(session.assets.get_path(name), media_type="application/json")


@router.post("/jobs")
def start_job(request: JobRequest, session: Session, store: Store) -> dict[str, Any]:
    run_action, models = ACTIONS[request.action], store.read_models()
    with session.lock:
        snapshot = session.journal.list_marks(), session.journal.head, session.journal.get_head_entry().live
        status = session.start_job(
            request.action, lambda status: run_action(JobContext(session, request, status, models, *snapshot))
        )
    return status.to_json() | {"phase": "running"}


@router.get("/jobs/{job}")
def poll_job(job: str, phase: Phase, session: Session) -> dict[str, Any]:
    """Wait briefly for the job to leave `phase`. If it has, the reply includes the project's state."""
    status = session.jobs[job]
    event = status.phase_changed
    if status.phase == phase:
        event.wait(POLL_TIMEOUT_SECONDS)
    with session.lock:
        return {"job": status.to_json(), "state": None if status.phase == phase else session.get_state()}


@router.delete("/jobs/{job}")
def cancel_job(job: str, session: Session) -> None:
    session.cancel_job(session.jobs[job])


@router.get("/steps/{step}/tiles/{view}/{level}/{row}/{column}")
def get_tile(step: int, view: str, level: int, row: int, column: int, session: Session) -> Response:
    """Tiles of full resolution are lossless."""
    return create_image_response(render_tile(session, step, view, level, (row, column)), "jpeg" if level else "png")


@router.get("/rasters/{level}/{row}/{column}/{name:path}")
def get_raster_tile(name: str, level: int, row: int, column: int, session: Session) -> Response:
    return create_image_response(render_raster_tile(session, name, level, (row, column)), "png")


@router.get("/steps/{step}/thumbnails/{role}/{top}/{left}/{bottom}/{right}")
def get_thumbnail(step: int, role: str, top: int, left: int, bottom: int, right: int, session: Session) -> Response:
    return create_image_response(render_thumbnail(session, step, role, Box(top, left, bottom, right)), "jpeg")


@router.get("/steps/{step}/region")
def get_region(
    step: int,
    session: Session,
    x: Coordinate | None = None,
    y: Coordinate = 0,
    radius: Annotated[int, Query(ge=0, le=500)] = 0,
) -> dict[str, Any] | None:
    region = find_region(session, step, None if x is None else (x, y), radius)
    return None if region is None else describe_region(session, step, region)


@router.post("/steps/{step}/downloads/{kind}")
def prepare_download(step: int, kind: str, session: Session) -> list[str]:
    """Return the paths of the file and of its world file, if any, under the route `downloads`."""
    path = session.worker.submit(DOWNLOADS[kind], session, step).result()
    return [f"{file.parent.name}/{file.name}" for file in (path, *find_sidecars(path).values())]


@router.get("/downloads/{directory}/{name}")
def get_download(directory: Identifier, name: str, session: Session) -> FileResponse:
    paths = {path.name: path for path in Path(session.export_directory.name).glob(f"{directory}/*")}
    return FileResponse(paths[name], filename=name)
