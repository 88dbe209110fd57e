"""The routes of ``pyg-rec serve``."""

import asyncio
import hmac
import logging
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import pyg_rec
from pyg_rec.cli.http_json import CALLS, Call, Json, TooLargeError, decode, encode, frame_content
from pyg_rec.cli.messages import one_line
from pyg_rec.cli.reloading import WatchedModel

# Enough that one slow request holds up no other. More would only compete for the GIL.
_RECOMMEND_WORKERS, _OTHER_WORKERS = 4, 2
_MAX_WAITING = 512
_RETRY_AFTER = {"Retry-After": "1"}
_MAX_MESSAGE_LENGTH = 500  # An error may quote the value that it refuses.
_ROWS = {"type": "array", "items": {"type": "object"}}
_REPLIES: dict[int | str, Json] = {
    200: {
        "description": "The result's rows as `results`, with any counts and warnings beside them.",
        "content": {
            "application/json": {"schema": {"type": "object", "properties": {"results": _ROWS}}}
        },
    },
    400: {"description": "The body is not JSON."},
    413: {"description": "The request exceeds a limit, which `detail` states."},
    422: {"description": "A field is unknown, missing or invalid; `detail` says which."},
    503: {"description": "The route's queue is full, or the server is shutting down."},
}

_log = logging.getLogger(__name__)
_request_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class _Queue:
    """The threads of one route and the requests that wait for them, apart from other routes'."""

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="pyg_rec-request")
        self._free_threads = asyncio.Semaphore(workers)
        self._places = asyncio.Semaphore(workers + _MAX_WAITING)

    async def run(self, request: Request, answer: Callable[[], Response]) -> Response:
        # uvicorn stops reading after a large body. This makes it read on, and so notice a hang-up.
        await _require_client(request)
        if self._places.locked():
            detail = f"{_MAX_WAITING} requests are already waiting for this route; try again later"
            raise HTTPException(503, detail, _RETRY_AFTER)
        async with self._places, self._free_threads:
            await _require_client(request)
            return await asyncio.get_running_loop().run_in_executor(self._threads, answer)


def build_app(
    watched: WatchedModel, token: bytes | None, *, max_rows: int, max_bytes: int
) -> FastAPI:
    app = FastAPI(title="pyg-rec", version=pyg_rec.__version__, redoc_url=None)
    _send_warnings_to_clients()

    async def has_token(
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> bool:
        sent = b"" if given is None else given.credentials.encode("latin-1")
        return token is None or hmac.compare_digest(sent, token)

    async def require_token(allowed: Annotated[bool, Depends(has_token)]) -> None:
        if not allowed:
            detail = "the token is wrong or missing; send the header 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    @app.get("/health", summary="Report which model is served, and whether its last reload failed")
    async def health(allowed: Annotated[bool, Depends(has_token)]) -> Response:
        loaded = watched.current
        content: Json = {"status": "ok" if loaded.reload_error is None else "stale"}
        if allowed:  # A load balancer needs no token, and learns no more.
            content |= {"model": loaded.summary, "reload_error": loaded.reload_error}
        return _reply(200, content)

    def add_route(path: str, call: Call) -> None:
        queue = _Queue(_RECOMMEND_WORKERS if path == "/recommend" else _OTHER_WORKERS)

        # The route reads its own body. FastAPI would read one of any length, before the token is
        # checked, and would validate it on the thread that answers /health.
        async def route(request: Request) -> Response:
            if request.scope["query_string"]:
                raise HTTPException(422, "send the arguments in the JSON body, not in the URL")
            try:
                body = await _read_body(request, max_bytes)
                return await queue.run(request, lambda: _answer(watched, call, body, max_rows))
            except asyncio.CancelledError:  # uvicorn's time limit for a shutdown has passed.
                detail = "the server shut down before it could answer; try again"
                raise HTTPException(503, detail, _RETRY_AFTER) from None

        content = {"application/json": {"schema": call.schema(), "example": call.example}}
        app.post(
            path,
            summary=call.summary,
            operation_id=path.lstrip("/"),
            dependencies=[] if token is None else [Depends(require_token)],
            responses=_REPLIES,
            openapi_extra={"requestBody": {"required": True, "content": content}},
        )(route)

    for path, call in CALLS.items():
        add_route(path, call)
    return app


async def _require_client(request: Request) -> None:
    if await request.is_disconnected():
        raise HTTPException(400, "the connection closed before the request's turn came")


async def _read_body(request: Request, max_bytes: int) -> bytes:
    declared, body, more = int(request.headers.get("content-length", 0)), bytearray(), True
    while more and max(declared, len(body)) <= max_bytes:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "the connection closed before the body ended")
        body += message.get("body", b"")
        more = message.get("more_body", False)
    if max(declared, len(body)) > max_bytes:
        raise HTTPException(
            413,
            f"the body is over the limit of {max_bytes:,} bytes (--max-bytes); split it into "
            "several requests",
        )
    return bytes(body)


def _answer(watched: WatchedModel, call: Call, body: bytes, max_rows: int) -> Response:
    try:
        parsed = decode(body)
    except ValueError as error:
        return _refusal(400, f"the body is not JSON: {error}")
    loaded, warned = watched.current, list[str]()
    _request_warnings.set(warned)
    try:
        arguments = call.arguments(parsed, loaded.model, max_rows)
        frame = getattr(loaded.model, call.method)(**arguments)
        content = frame_content(frame, loaded.wide_ids)
    except TooLargeError as error:
        return _refusal(413, error)
    except (ValueError, TypeError, KeyError, ImportError, NotImplementedError) as error:
        return _refusal(422, error.args[0] if isinstance(error, KeyError) else error)
    except Exception:
        _log.exception("%s failed", call.method)
        return _refusal(500, "the server had an internal error; see its log for the cause")
    if arguments.get("index") == "faiss":
        watched.uses_faiss = True
    return _reply(200, content | {"warnings": warned} if warned else content)


def _send_warnings_to_clients() -> None:
    """Add each warning to its own request's reply. ``catch_warnings`` is not thread-safe."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if (warned := _request_warnings.get()) is None:
            _log.warning("%s", one_line(message))
        else:
            warned.append(_shortened(message))

    warnings.showwarning = show
    warnings.simplefilter("always", UserWarning)


def _shortened(message: object) -> str:
    text, half = one_line(message), _MAX_MESSAGE_LENGTH // 2
    return text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _refusal(status: int, message: object) -> Response:
    return _reply(status, {"detail": _shortened(message)})


def _reply(status: int, content: Json) -> Response:
    return Response(encode(content), status, media_type="application/json")
