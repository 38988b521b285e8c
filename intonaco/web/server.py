"""The editor's HTTP application, which is mounted inside Gradio's."""

import logging
import mimetypes
import os
import re
import time
from pathlib import Path
from typing import NoReturn

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp

from ..pipelines.errors import IntonacoError
from . import project_routes, store_routes
from .store import ProjectNotFound, ProjectStore

EDITOR_PATH = "/editor"
STATIC_DIRECTORY = Path(__file__).with_name("static")
CLIENT_HEADER = "x-intonaco"
MAX_JSON_BYTES = 20_000_000
COLLECTION_INTERVAL_SECONDS = 5
logger = logging.getLogger(__name__)
mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say text/plain, which a module must not be.


async def check_request(request: Request) -> None:
    """Another site's form cannot set a header, and CORS stops its scripts."""
    if request.method != "GET" and CLIENT_HEADER not in request.headers:
        raise HTTPException(403, f"The header {CLIENT_HEADER} is required.")


def limit_json_size(app: ASGIApp) -> ASGIApp:
    """An upload, which is the only PUT, has its own limit."""
    limited_app = RequestBodyLimitMiddleware(app, MAX_JSON_BYTES)
    return lambda scope, receive, send: (app if scope.get("method") == "PUT" else limited_app)(scope, receive, send)


def create_editor_app(store: ProjectStore) -> FastAPI:
    app = FastAPI(dependencies=[Depends(check_request)], openapi_url=None)
    app.state.store = store
    app.add_middleware(limit_json_size)
    app.include_router(store_routes.router)
    app.include_router(project_routes.router)
    static_files = {path.name: path for path in STATIC_DIRECTORY.iterdir()}

    @app.get("/static/{name}")
    async def get_static_file(name: str) -> FileResponse:
        return FileResponse(static_files[name], headers={"Cache-Control": "no-cache"})

    @app.exception_handler(IntonacoError)
    async def report_error(request: Request, error: IntonacoError) -> JSONResponse:
        separator = re.escape(os.sep)
        message = re.sub(rf"{re.escape(str(store.directory))}{separator}[^\s{separator}]*{separator}?", "", str(error))
        return JSONResponse({"detail": message}, 404 if isinstance(error, ProjectNotFound) else 400)

    @app.exception_handler(LookupError)
    async def report_missing_item(request: Request, error: LookupError) -> JSONResponse:
        return JSONResponse({"detail": "The requested item does not exist."}, 404)

    @app.exception_handler(RequestValidationError)
    async def report_invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
        details = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, details['loc'][1:]))}: {details['msg']}."}, 422)

    return app


def collect_garbage_forever(store: ProjectStore) -> NoReturn:
    while True:
        try:
            store.collect_garbage()
        except (OSError, IntonacoError):
            logger.exception("Expired projects could not be deleted.")
        time.sleep(COLLECTION_INTERVAL_SECONDS)
