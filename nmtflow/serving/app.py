"""The HTTP routes, and the server that runs them."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from nmtflow.errors import NmtflowError
from nmtflow.serving.access import LocalOnly, check_key
from nmtflow.serving.batcher import QueueFull
from nmtflow.serving.models import Models
from nmtflow.serving.requests import DetectRequest, TranslateRequest, read_parameters, validated
from nmtflow.serving.service import Service

_PAGE = Path(__file__).with_name("page.html")
_SHUTDOWN_SECONDS = 30


def create_app(models: Models, key: str | None = None) -> FastAPI:
    service = Service(models)
    page = _PAGE.read_text(encoding="utf-8")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batching = asyncio.create_task(service.batcher.run())
        with models.kept_fresh():
            yield
        batching.cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None)  # its pages of documentation load scripts from another site
    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"])
    if not key:
        app.add_middleware(LocalOnly)
    for kind in (HTTPException, NmtflowError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _error_response)

    async def authorized_parameters(request: Request) -> dict[str, Any]:
        parameters = await read_parameters(request)
        check_key(key, parameters.get("api_key"))
        return parameters

    @app.post("/translate")
    async def translate(request: Request) -> Response:
        asked = validated(TranslateRequest, await authorized_parameters(request))
        return JSONResponse(await _while_connected(request, service.translate(asked)))

    @app.post("/detect")
    async def detect(request: Request) -> Response:
        asked = validated(DetectRequest, await authorized_parameters(request))
        return JSONResponse(await service.detect(asked))

    @app.api_route("/languages", methods=["GET", "POST"])  # older clients post
    async def languages() -> Response:
        return JSONResponse(service.languages())

    @app.get("/frontend/settings")
    async def frontend_settings() -> Response:
        return JSONResponse(service.frontend_settings(key_required=bool(key)))

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse(service.health())

    @app.get("/")
    async def index() -> Response:
        return HTMLResponse(page)

    return app


def create_server(models: Models, key: str | None = None) -> uvicorn.Server:
    # An access log would hold the texts and keys that clients put in the address.
    config = uvicorn.Config(
        create_app(models, key),
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Any]) -> Any:
    """The result of `work`, which is cancelled if the client leaves first."""
    working = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())  # after the body, the only message left is the disconnection
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _error_response(_: Request, fault: Exception) -> Response:
    match fault:
        case HTTPException():
            return JSONResponse({"error": fault.detail}, fault.status_code, fault.headers)
        case QueueFull():
            return JSONResponse({"error": f"Slowdown: {fault}"}, 429, {"Retry-After": "1"})
        case NmtflowError():
            return JSONResponse({"error": f"Invalid request: {fault}"}, 400)
        case ClientDisconnect():
            return Response(status_code=400)  # nobody reads it
    return JSONResponse({"error": "Cannot translate the text; the server's log says why"}, 500)
