"""The FastAPI application: its routes and its OpenAPI document.

The endpoints parse their bodies themselves. FastAPI's parser has no size limit, and requires a JSON `Content-Type`,
which TensorFlow Serving's clients can omit.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from keras_nli import __version__
from keras_nli.predictor import Predictor
from keras_nli.serving.config import ServerConfig
from keras_nli.serving.limits import LimitedModel, check_count
from keras_nli.serving.metrics import Metrics
from keras_nli.serving.middleware import HEALTH_PATH, RequestMiddleware, create_error_response, create_json_response
from keras_nli.serving.scheduler import Scheduler
from keras_nli.serving.schemas import ErrorResponse, PredictRequest, PredictResponse, RequestBody, TaskResponse
from keras_nli.serving.task_requests import TASK_REQUEST_TYPES, TaskRequest
from keras_nli.utils.types import Config

_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_MODEL_VERSION = "1"

_Endpoint = Callable[[Request], Awaitable[Response]]


class _Endpoints:
    def __init__(self, model: Predictor, config: ServerConfig) -> None:
        self._model, self._config = model, config
        self.metrics = Metrics()
        self._scheduler = Scheduler(model, config.max_queue_length, self.metrics)

    @asynccontextmanager
    async def manage_lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        yield
        await self._scheduler.close()

    async def predict(self, request: Request) -> Response:
        """Classify pairs, in the request and response formats of TensorFlow Serving."""
        body = PredictRequest.parse_json(await self._read_body(request))
        premises, hypotheses = body.get_columns()
        check_count("pairs", len(premises), self._config.max_pairs)
        probabilities, warnings = await self._scheduler.predict(premises, hypotheses)
        labels = self._model.labels
        columns: Config = {
            "probabilities": probabilities.tolist(),
            "label": [labels[index] for index in probabilities.argmax(axis=1)],
            "labels": [labels] * len(probabilities),
        }
        if body.inputs:
            return _create_result_response("outputs", columns, warnings)
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        return _create_result_response("predictions", rows, warnings)

    def create_task_endpoint(self, request_type: type[TaskRequest]) -> _Endpoint:
        async def run_task(request: Request) -> Response:
            body = request_type.parse_json(await self._read_body(request))
            model = LimitedModel(self._model, self._config.max_pairs)
            rows, warnings = await self._scheduler.run_task(lambda: body.run_task(model).to_dict("records"))
            return _create_result_response("results", rows, warnings)

        return run_task

    async def get_model_status(self) -> Response:
        """Return the model status, in the format of TensorFlow Serving."""
        status = {"version": _MODEL_VERSION, "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return create_json_response({"model_version_status": [status]})

    async def get_health(self) -> Response:
        """Return status 200. The port is opened only after the model is loaded. No token is required."""
        return create_json_response({"status": "ok"})

    async def get_metrics(self) -> Response:
        """Return the metrics in the Prometheus text format."""
        return Response(generate_latest(self.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _read_body(self, request: Request) -> bytes:
        max_size = self._config.max_request_bytes
        is_oversized = int(request.headers.get("content-length", 0)) > max_size
        body = bytearray()
        try:
            if not is_oversized:
                async for chunk in request.stream():  # a chunked body has no `Content-Length`
                    body += chunk
                    if is_oversized := len(body) > max_size:
                        break
        except ClientDisconnect:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The request body is incomplete.") from None
        if is_oversized:
            raise HTTPException(413, f"The request body is over the limit of {max_size:,} bytes (--max-request-bytes).")
        return bytes(body)


def create_app(model: Predictor, config: ServerConfig) -> FastAPI:
    endpoints = _Endpoints(model, config)
    app = FastAPI(
        title="keras-nli",
        version=__version__,
        lifespan=endpoints.manage_lifespan,
        openapi_url=None,  # also disables the HTML documentation, which loads scripts from a CDN
        redirect_slashes=False,
        exception_handlers={HTTPException: _handle_http_error},
        # OpenTelemetry would record URLs and exception messages. FastAPI versions without it ignore this argument.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(RequestMiddleware, token=config.token, metrics=endpoints.metrics)
    body_types: list[type[BaseModel]] = [ErrorResponse]

    def add_post_route(
        path: str, name: str, endpoint: _Endpoint, request_type: type[RequestBody], response_type: type[BaseModel]
    ) -> None:
        body_types.extend([request_type, response_type])
        responses = {"200": _describe_body(response_type, "Success"), "4XX": _describe_body(ErrorResponse, "Error")}
        request_body = _describe_body(request_type, "UTF-8 JSON") | {"required": True}
        app.post(f"{path}:{name}", name=name, openapi_extra={"requestBody": request_body, "responses": responses})(
            endpoint
        )

    model_path = f"/v1/models/{config.name}"
    for path in (model_path, f"{model_path}/versions/{_MODEL_VERSION}"):
        add_post_route(path, "predict", endpoints.predict, PredictRequest, PredictResponse)
        for name, request_type in TASK_REQUEST_TYPES.items():
            add_post_route(path, name, endpoints.create_task_endpoint(request_type), request_type, TaskResponse)
        app.get(path)(endpoints.get_model_status)
    app.get(HEALTH_PATH, openapi_extra={"security": []})(endpoints.get_health)
    app.get("/metrics", response_class=Response)(endpoints.get_metrics)
    document = app.openapi() | _describe_components(body_types, config)

    @app.get("/openapi.json", include_in_schema=False)
    async def get_openapi() -> Response:
        return create_json_response(document)

    return app


def _create_result_response(key: str, result: object, warnings: list[str]) -> Response:
    return create_json_response({key: result, "warnings": warnings} if warnings else {key: result})


async def _handle_http_error(request: Request, error: HTTPException) -> Response:
    hint = ". GET /openapi.json lists the endpoints." if error.status_code in (404, 405) else ""
    return create_error_response(error.status_code, error.detail + hint, error.headers)


def _describe_body(body_type: type[BaseModel], description: str) -> Config:
    schema = {"$ref": _SCHEMA_REFERENCE.format(model=body_type.__name__)}
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _describe_components(body_types: list[type[BaseModel]], config: ServerConfig) -> Config:
    """Return the `components` and `security` entries of the OpenAPI document."""
    _, schema = models_json_schema([(cls, "validation") for cls in body_types], ref_template=_SCHEMA_REFERENCE)
    return {
        "components": {"schemas": schema["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if config.token else [],
    }
