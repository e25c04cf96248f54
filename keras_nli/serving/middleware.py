"""Authentication, request metrics, and the conversion of exceptions to TensorFlow Serving's error format."""

import asyncio
import hashlib
import hmac
import json
import logging
import time
import traceback
from collections.abc import Mapping
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keras_nli.serving.metrics import Metrics
from keras_nli.utils.errors import InputError

logger = logging.getLogger(__name__)

HEALTH_PATH = "/health"


def create_json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # Unlike `JSONResponse`, this encodes NaN as TensorFlow Serving does.
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")


def create_error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return create_json_response({"error": message}, status, headers)


class RequestMiddleware:
    """A plain ASGI middleware, since Starlette's `BaseHTTPMiddleware` adds a task and a stream to each request."""

    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._token_digest = None if token is None else _hash_token(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = time.perf_counter()

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                endpoint = getattr(scope.get("route"), "name", "none")
                self._metrics.request_count.labels(endpoint, int(message["status"])).inc()
                self._metrics.request_duration.labels(endpoint).observe(time.perf_counter() - start_time)
            await send(message)

        if not self._is_authorized(scope):
            response = create_error_response(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing or incorrect. Send the header `Authorization: Bearer TOKEN`.",
                {"WWW-Authenticate": "Bearer"},
            )
        else:
            try:
                await self._app(scope, receive, record_and_send)
                return
            except asyncio.CancelledError:  # uvicorn cancels the remaining requests after `drain_timeout`
                response = create_error_response(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")
            except InputError as error:
                response = create_error_response(HTTPStatus.BAD_REQUEST, str(error))
            except Exception as error:
                # The exception's message is omitted, because it can quote the request.
                stack_trace = "".join(traceback.format_tb(error.__traceback__)).rstrip()
                logger.error("A request failed with %s:\n%s", type(error).__name__, stack_trace)
                response = create_error_response(HTTPStatus.INTERNAL_SERVER_ERROR, "Internal server error.")
        await response(scope, receive, record_and_send)

    def _is_authorized(self, scope: Scope) -> bool:
        if self._token_digest is None or scope["path"] == HEALTH_PATH:
            return True
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        # Digests have a fixed size, so the comparison time is also independent of the expected token's length.
        return hmac.compare_digest(_hash_token(token.strip()), self._token_digest) and scheme.lower() == "bearer"


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
