"""The HTTP server of an endpoint's custom container: uvicorn --factory intonaco.hub.server:create_app"""

import asyncio
import os

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from ..jobs.serving import MAX_SERVED_BYTES
from ..pipelines.errors import IntonacoError
from .endpoint import EndpointHandler

MAX_REQUEST_BYTES = 2 * MAX_SERVED_BYTES  # The largest image and its annotations, in base64.


def create_app() -> Starlette:
    """Load the model first, so that `/health` answers only when requests can be served."""
    handler, lock = EndpointHandler(os.environ["MODEL_DIRECTORY"]), asyncio.Lock()

    async def get_health(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def run_request(request: Request) -> JSONResponse:
        async with lock:  # One request at a time bounds the memory. Health checks do not wait.
            try:
                data = await request.json()
            except ValueError:
                data = None
            try:
                return JSONResponse(await run_in_threadpool(handler, data))
            except IntonacoError as error:
                return JSONResponse({"error": str(error)}, 400)

    routes = [Route("/health", get_health), Route("/", run_request, methods=["POST"])]
    return Starlette(routes=routes, max_body_size=MAX_REQUEST_BYTES)
