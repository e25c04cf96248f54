"""keras-tuner's chief service and worker client, extended with authentication and a heartbeat.

Without a heartbeat, the chief waits indefinitely for a killed worker, and a worker waits an hour for a killed chief.
"""

import ipaddress
import logging
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import grpc
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer
from keras_tuner.src.distribute.oracle_client import OracleClient

from keras_nli.tuning import authentication
from keras_nli.tuning.hypermodel import SearchError
from keras_nli.tuning.oracles import SearchOracle
from keras_nli.tuning.tuner import SearchTuner
from keras_nli.tuning.worker_pool import WorkerPool, WorkerSpec
from keras_nli.utils.errors import ConfigurationError, InputError

logger = logging.getLogger(__name__)

LOOPBACK_HOST = "127.0.0.1"
HEARTBEAT_SECONDS = 0.5
# A count rather than a duration, so that workers do not time out while a machine is suspended.
MAX_MISSED_HEARTBEATS = 120
# One heartbeat can carry a stale token, if the chief restarts while it is in flight.
MAX_REJECTED_HEARTBEATS = 1


def parse_address(address: str) -> tuple[str, int]:
    """Parse HOST:PORT or PORT. The default host is loopback."""
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ConfigurationError(f"An address must be HOST:PORT, such as 10.0.0.5:8470. Received: {address!r}.")
    return host or LOOPBACK_HOST, int(port)


@contextmanager
def ignore_keras_tuner_variables() -> Iterator[None]:
    """Unset the `KERASTUNER_*` variables, with which keras-tuner would start or contact an unauthenticated chief."""
    variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("KERASTUNER_")}
    try:
        yield
    finally:
        os.environ.update(variables)


class ChiefService(OracleServicer):
    def __init__(self, oracle: SearchOracle) -> None:
        super().__init__(oracle)
        self.missed_heartbeats: dict[str, int] = {}  # by worker name

    def GetSpace(self, request: object, context: grpc.ServicerContext) -> object:
        """Handle a heartbeat. The response is empty, because each trial includes the space."""
        if name := dict(context.invocation_metadata()).get("worker"):
            self.missed_heartbeats[name] = 0
        return protos.get_service().GetSpaceResponse()

    def CreateTrial(self, request: Any, context: grpc.ServicerContext) -> object:
        self.missed_heartbeats[request.tuner_id] = 0
        return super().CreateTrial(request, context)


def run_chief(tuner: SearchTuner, listen_address: str | None, workers: WorkerSpec) -> None:
    """Serve trials to the local `workers`, and to remote workers that join, until the search is finished."""
    oracle, project_directory = tuner.oracle, Path(tuner.project_dir)
    service = ChiefService(oracle)
    with (
        authentication.issue_token(project_directory) as token,
        start_server(service, listen_address, token) as address,
        WorkerPool(workers, address, project_directory) as pool,
    ):
        while not oracle.is_finished():
            time.sleep(HEARTBEAT_SECONDS)
            for name, slot, status in pool.reap_workers():
                service.missed_heartbeats.pop(name, None)
                if oracle.abort_worker_trial(name, f"The worker exited with status {status}, possibly out of memory."):
                    pool.start_worker(slot)
                elif status:
                    pool.log_failure(name, status)
            for name in service.missed_heartbeats.keys() - pool.processes.keys():
                service.missed_heartbeats[name] += 1
                if service.missed_heartbeats[name] > MAX_MISSED_HEARTBEATS:
                    del service.missed_heartbeats[name]
                    if oracle.abort_worker_trial(name, "The worker's heartbeat timed out.") and not pool.processes:
                        pool.start_worker(0)
            if not (pool.processes or service.missed_heartbeats or oracle.is_finished()):
                raise InputError(f"All workers exited. See the logs in {project_directory}, then rerun with --resume.")
        tuner.write_status(0, finished=True)


@contextmanager
def start_server(service: ChiefService, listen_address: str | None, token: bytes) -> Iterator[str]:
    """Serve `service` for the duration of the block, and yield the address for local workers."""
    host, port = parse_address(listen_address or "0")
    # By default gRPC lets two servers bind one port, and each would receive some of the other's workers.
    options = [("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(64), interceptors=[authentication.TokenVerifier(token)], options=options)
    protos.get_service_grpc().add_OracleServicer_to_server(service, server)
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError as error:
        raise ConfigurationError(f"Cannot listen on {host}:{port}: it is in use, or is not a local address.") from error
    server.start()
    logger.info("The chief listens on %s:%d.", host, port)
    if not _is_loopback(host):
        logger.warning("Workers must authenticate, but traffic to that port is not encrypted: use a trusted network.")
    local_host = {"0.0.0.0": LOOPBACK_HOST, "[::]": "[::1]"}.get(host, host)
    try:
        yield f"{local_host}:{port}"
    finally:
        server.stop(HEARTBEAT_SECONDS).wait()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class ChiefClient(OracleClient):
    """A worker's proxy for the chief's oracle. When heartbeats time out, pending calls are canceled."""

    def __init__(self, tuner: SearchTuner, address: str) -> None:
        self._oracle, self.multi_worker, self.should_report = tuner.oracle, False, True
        self._tuner, self._address = tuner, "{}:{}".format(*parse_address(address))
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
        self._channel = grpc.insecure_channel(self._address, options)
        self._token_sender = authentication.TokenSender(Path(tuner.project_dir))
        self.stub = protos.get_service_grpc().OracleStub(grpc.intercept_channel(self._channel, self._token_sender))
        self._closed, self._handshake_done, self._rejection_count = threading.Event(), threading.Event(), 0
        self._heartbeat_thread = threading.Thread(target=self._run_heartbeat, daemon=True)

    def __enter__(self) -> Self:
        self._heartbeat_thread.start()
        # A call that was queued before the chief started would carry no token, or that of an earlier chief.
        self._handshake_done.wait()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        is_disconnected = self._closed.is_set() or isinstance(error, grpc.RpcError)
        self._closed.set()
        self._heartbeat_thread.join()
        if not (is_disconnected and isinstance(error, Exception)):
            return False
        if self._rejection_count:
            raise ConfigurationError(
                f"The chief at {self._address} rejected this worker's authentication token. --out must be the chief's "
                f"output directory, and this user must be able to read {self._token_sender.path}."
            ) from None
        if not self._tuner.read_status().get("finished"):
            raise ConfigurationError(f"The chief at {self._address} is unreachable.") from None
        logger.info("The search has finished.")
        return True

    def check_connection(self) -> None:
        if self._closed.is_set():
            raise SearchError(f"The connection to the chief at {self._address} is closed.")

    def _run_heartbeat(self) -> None:
        try:
            self._send_heartbeats()
        finally:
            self._closed.set()
            self._channel.close()
            self._handshake_done.set()

    def _send_heartbeats(self) -> None:
        request, missed_count = protos.get_service().GetSpaceRequest(), 0
        while missed_count <= MAX_MISSED_HEARTBEATS and not self._closed.wait(HEARTBEAT_SECONDS):
            try:
                self.stub.GetSpace(request, metadata=[("worker", self._tuner.tuner_id)], timeout=2 * HEARTBEAT_SECONDS)
                missed_count = self._rejection_count = 0
                self._handshake_done.set()
            except grpc.RpcError as error:
                missed_count += 1
                is_rejected = error.code() == grpc.StatusCode.UNAUTHENTICATED
                self._rejection_count = self._rejection_count + 1 if is_rejected else 0
                if self._rejection_count > MAX_REJECTED_HEARTBEATS or self._tuner.read_status().get("finished"):
                    break
