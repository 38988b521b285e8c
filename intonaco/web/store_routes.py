"""The editor's routes that need no open project: the catalog, uploads, and the list of projects."""

import shutil
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Request, Response
from fastapi.responses import FileResponse

from ..jobs.serving import MAX_SERVED_BYTES
from ..pipelines.errors import IntonacoError
from .catalog import EXAMPLE_STYLES, describe_catalog, list_examples, render_example, render_swatch
from .journal import Identifier, Operation, create_identifier
from .store import SESSION_IDLE_SECONDS, THUMBNAIL_PATH, ProjectStore
from .uploads import MAX_ARCHIVE_BYTES

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
MAX_FILE_NAME_BYTES = 180
CLOSE_DELAY_SECONDS = 10
router = APIRouter()


async def get_store(request: Request) -> ProjectStore:
    store: ProjectStore = request.app.state.store
    return store


Store = Annotated[ProjectStore, Depends(get_store)]


def is_local_request(request: Request, store: ProjectStore) -> bool:
    """Under another host name, the request came through a proxy, or from a site that resolves to this machine."""
    return not store.is_public and request.url.hostname in LOOPBACK_HOSTS


@router.get("/catalog")
def get_catalog(request: Request, store: Store) -> dict[str, Any]:
    return describe_catalog(store, is_local_request(request, store))


@router.get("/examples/{name:path}")
def get_example_thumbnail(name: str) -> Response:
    return Response(render_example(name), media_type="image/jpeg")


@router.get("/swatches/{name:path}")
def get_swatch(name: str, store: Store) -> Response:
    return Response(render_swatch(store.read_models().get("building"), name), media_type="image/jpeg")


@router.post("/examples/{name:path}")
def open_example(name: str, store: Store) -> dict[str, Any]:
    paths, upload = list_examples()[name], create_identifier()
    store.check_free_space()
    (directory := store.get_upload_directory(upload)).mkdir(parents=True)
    for path in paths:
        shutil.copyfile(path, directory / path.name)
    with store.consume_upload(upload) as copies:
        session = store.create_project(copies)
    if name in EXAMPLE_STYLES:
        session.apply_operations([Operation(settings={"style": EXAMPLE_STYLES[name]})])
    return session.get_state()


@router.put("/uploads/{upload}/{name}")
async def receive_file(upload: Identifier, name: str, request: Request, store: Store) -> None:
    """The body is the file's content. It is written once, to the file system of the projects."""
    if name.startswith(".") or set(name) & set("/\\:\0") or len(name.encode()) > MAX_FILE_NAME_BYTES:
        raise IntonacoError(f"Rename {name!r}: use at most {MAX_FILE_NAME_BYTES} bytes, no leading dot and no : or \\.")
    max_bytes = MAX_ARCHIVE_BYTES if name.lower().endswith(".zip") else MAX_SERVED_BYTES
    store.check_free_space()
    (directory := store.get_upload_directory(upload)).mkdir(parents=True, exist_ok=True)
    with (directory / name).open("wb") as file:
        async for chunk in request.stream():
            if max(int(request.headers.get("content-length", 0)), file.tell() + len(chunk)) > max_bytes:
                raise IntonacoError(f"{name} is past the limit of {max_bytes / 1e9:.0f} GB.")
            file.write(chunk)


@router.post("/uploads/{upload}")
def open_upload(upload: Identifier, store: Store) -> dict[str, Any]:
    with store.consume_upload(upload) as paths:
        return store.create_project(paths).get_state()


@router.post("/projects")
def list_projects(known: Annotated[list[str], Body(max_length=1000)], request: Request, store: Store) -> Any:
    """A local user gets every project. A visitor gets those whose ids the browser has kept."""
    return store.describe_projects(store.list_identifiers() if is_local_request(request, store) else known)


@router.get("/projects/{identifier}/thumbnail")
def get_project_thumbnail(identifier: str, store: Store) -> Response:
    path = store.get_directory(identifier) / THUMBNAIL_PATH
    return FileResponse(path) if path.is_file() else Response(status_code=204)


@router.post("/projects/{identifier}/close")
def close_project(identifier: str, store: Store) -> None:
    """The session is released shortly, unless the page was only reloaded or another window uses it."""
    if session := store.sessions.get(identifier):
        session.last_used -= SESSION_IDLE_SECONDS - CLOSE_DELAY_SECONDS


@router.delete("/projects/{identifier}")
def delete_project(identifier: str, store: Store) -> None:
    store.delete_project(identifier)
