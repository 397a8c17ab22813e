"""The HTTP application: the player's files, and the endpoints that take and return JSON."""

import logging
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

import anyio
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from psychexp.errors import UserError
from psychexp.experiment.web.messages import (
    MAX_REQUEST_BYTES,
    Json,
    Message,
    OpenRequest,
    PreloadRequest,
    RequestError,
    StatusRequest,
    StepRequest,
)

PLAYER_DIRECTORY = Path(__file__).with_name("player")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_TOKEN_PATTERN = re.compile(r"[0-9a-f]{64}")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
        " img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Arrivals queue for few threads, so that many simultaneous ones delay no trial. Preloading has its
# own queue, so that it does not wait while an enrolment is flushed to the disk.
_TRIAL_THREAD_COUNT = 16
_ARRIVAL_THREAD_COUNT = 2
_PRELOAD_THREAD_COUNT = 1

Endpoint = Callable[[Request], Awaitable[Response]]
logger = logging.getLogger(__name__)


class Service(Protocol):
    """Answers the requests that carry a participant's `token`, or raises `RequestError`."""

    def describe_study(self) -> Json: ...

    def get_status(self, token: str, request: StatusRequest) -> Json: ...

    def open_session(self, token: str, request: OpenRequest) -> Json: ...

    def get_batch(self, token: str, request: PreloadRequest) -> Json: ...

    def take_step(self, token: str, request: StepRequest) -> Json: ...


def create_app(service: Service, allowed_hosts: list[str] | None = None) -> Starlette:
    """Return the application. With `allowed_hosts`, it refuses any other name for the server."""
    trial_limiter = anyio.CapacityLimiter(_TRIAL_THREAD_COUNT)
    arrival_limiter = anyio.CapacityLimiter(_ARRIVAL_THREAD_COUNT)
    preload_limiter = anyio.CapacityLimiter(_PRELOAD_THREAD_COUNT)
    endpoints = {
        "status": _create_endpoint(service.get_status, StatusRequest, arrival_limiter),
        "open": _create_endpoint(service.open_session, OpenRequest, arrival_limiter),
        "preload": _create_endpoint(service.get_batch, PreloadRequest, preload_limiter),
        "step": _create_endpoint(service.take_step, StepRequest, trial_limiter),
    }
    routes = [Route(f"/api/{name}", entry, methods=["POST"]) for name, entry in endpoints.items()]
    for path in PLAYER_DIRECTORY.iterdir():
        if path.suffix in _MEDIA_TYPES:
            url_path = "/" if path.name == "index.html" else f"/{path.name}"
            endpoint = _create_static_endpoint(path.read_bytes(), _MEDIA_TYPES[path.suffix])
            routes.append(Route(url_path, endpoint))
    study_endpoint = _create_static_endpoint(to_json(service.describe_study()), "application/json")
    routes.append(Route("/api/study", study_endpoint))
    middleware = [Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)]
    return Starlette(routes=routes, middleware=middleware, max_body_size=MAX_REQUEST_BYTES)


def _create_static_endpoint(content: bytes, media_type: str) -> Endpoint:
    async def send_content(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return send_content


def _create_endpoint(
    handle: Callable[[str, Any], Json], message_type: type[Message], limiter: anyio.CapacityLimiter
) -> Endpoint:
    """Return an endpoint that validates a message, and calls `handle` in a thread."""

    async def answer_request(request: Request) -> Response:
        status_code = 200
        try:
            token = _read_token(request)
            message = _parse_message(await request.body(), message_type)
            answer = await anyio.to_thread.run_sync(handle, token, message, limiter=limiter)
        except ClientDisconnect:
            return Response(status_code=400)
        except RequestError as error:
            status_code = error.status_code
            answer = {"text_name": error.text_name, "detail": error.detail}
        except (UserError, OSError) as error:
            # The participant's page keeps its trial and retries, until the cause is removed.
            logger.error("%s", error)
            status_code = 503
            answer = {"text_name": "error", "detail": ""}
        return Response(to_json(answer), status_code, _HEADERS, "application/json")

    return answer_request


def _read_token(request: Request) -> str:
    match = _TOKEN_PATTERN.fullmatch(request.headers.get("X-Session-Token", ""))
    if match is None:
        raise RequestError(403, detail="X-Session-Token needs 64 hexadecimal digits.")
    return match[0]


def _parse_message(body: bytes, message_type: type[Message]) -> Message:
    try:
        return message_type.model_validate_json(body)
    except ValidationError as error:
        details = error.errors()[0]
        key_path = ".".join(map(str, details["loc"]))
        raise RequestError(400, detail=f"{key_path}: {details['msg']}"[:300]) from None
