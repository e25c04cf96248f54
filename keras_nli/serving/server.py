"""The listening socket and the uvicorn server."""

import logging
import os
import signal
import socket

import uvicorn

from keras_nli.predictor import Predictor
from keras_nli.serving.app import create_app
from keras_nli.serving.config import ServerConfig
from keras_nli.utils.errors import ConfigurationError

logger = logging.getLogger(__name__)


def open_listener(config: ServerConfig) -> socket.socket:
    host = "127.0.0.1" if config.host == "localhost" else config.host  # a resolver could return any address
    try:
        listener = socket.create_server((host, config.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigurationError(f"Cannot listen on --host {config.host} --port {config.port}: {cause}.") from error
    # Connections inherit this option. asyncio sets it only if `proto` is IPPROTO_TCP, and `create_server` leaves it 0.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(model: Predictor, config: ServerConfig) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            create_app(model, config),
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="warning",
            access_log=False,  # a URL can contain user text
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=config.drain_timeout,
        )
    )


def run_server(model: Predictor, config: ServerConfig) -> None:
    """Serve `model` until SIGTERM or SIGINT, and then complete the accepted requests."""
    # Trace the model, and raise any error that every request would get, before the port is opened.
    model.predict({"premise": ["a"], "hypothesis": ["a"]}, verbose=0)
    server = create_server(model, config)
    # uvicorn raises the signal again after draining. With the default handler, the exit status would not be 0.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    try:
        with open_listener(config) as listener:
            host, port = listener.getsockname()[:2]
            logger.info("Serving http://%s:%d/v1/models/%s", f"[{host}]" if ":" in host else host, port, config.name)
            server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
