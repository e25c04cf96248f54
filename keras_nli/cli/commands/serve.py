from pathlib import Path
from typing import Annotated

from typer import Option

import keras_nli
from keras_nli.cli import loading, options
from keras_nli.serving.config import TOKEN_VARIABLE, ServerConfig, read_token
from keras_nli.utils.errors import ConfigurationError
from keras_nli.utils.optional_imports import import_optional


def serve_model(
    model: options.Model,
    host: Annotated[str, Option(help="The bind address. A non-loopback address requires a token.")] = ServerConfig.host,
    port: Annotated[int, Option(min=0, max=65535, help="The TCP port. 0 selects an unused one.")] = ServerConfig.port,
    name: Annotated[str, Option(help="The model's name in URLs.")] = ServerConfig.name,
    token_path: Annotated[
        Path | None, Option("--token-file", help=f"A file with the bearer token. Overrides {TOKEN_VARIABLE}.")
    ] = None,
    max_request_bytes: Annotated[
        int, Option(min=1, help="The maximum size of a request body.")
    ] = ServerConfig.max_request_bytes,
    max_pairs: Annotated[
        int, Option(min=1, help="The maximum number of pairs that one request may evaluate.")
    ] = ServerConfig.max_pairs,
    max_queue_length: Annotated[
        int, Option(min=1, help="The maximum number of waiting and running requests.")
    ] = ServerConfig.max_queue_length,
    drain_timeout: Annotated[
        int, Option(min=1, help="The seconds to wait for accepted requests after SIGTERM.")
    ] = ServerConfig.drain_timeout,
    threads: Annotated[
        int | None, Option(min=1, help="The inference threads of an .onnx file. By default one per CPU.")
    ] = None,
    convention: options.Convention = None,
    imports: options.Imports = None,
) -> None:
    """Serve a model over HTTP, with TensorFlow Serving's :predict API and an endpoint for each task."""
    config = ServerConfig(
        host=host,
        port=port,
        name=name,
        token=read_token(token_path),
        max_request_bytes=max_request_bytes,
        max_pairs=max_pairs,
        max_queue_length=max_queue_length,
        drain_timeout=drain_timeout,
    )
    if threads and (Path(model).suffix != ".onnx" or convention):
        raise ConfigurationError(f"--threads requires an .onnx file, without --convention. Received: {model}.")
    server = import_optional("keras_nli.serving.server", "serve")
    predictor = keras_nli.onnx.load(model, threads) if threads else loading.load_predictor(model, imports, convention)
    server.run_server(predictor, config)
