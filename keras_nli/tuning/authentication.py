"""Bearer-token authentication of tuner workers to their chief.

The chief and its workers already share the search's directory, so the token is distributed as a file in it.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from keras_nli.utils.atomic import atomic_write

TOKEN_FILE_NAME = "worker_token"
_METADATA_KEY = "worker-token-bin"  # gRPC requires the suffix for a value of type bytes


@contextmanager
def issue_token(project_directory: Path) -> Iterator[bytes]:
    """Yield a new random token. For the duration of the block, it is in a file that only this user can read."""
    path, token = project_directory / TOKEN_FILE_NAME, secrets.token_hex(32).encode()
    path.unlink(missing_ok=True)  # a file left by a killed chief would keep its permissions
    with atomic_write(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_bytes(token)
    try:
        yield token
    finally:
        path.unlink(missing_ok=True)


class TokenVerifier(grpc.ServerInterceptor):
    """Fails every call that lacks `token` with the status UNAUTHENTICATED, without parsing its request."""

    def __init__(self, token: bytes) -> None:
        self._token = token

    def intercept_service(
        self, continuation: Callable[..., grpc.RpcMethodHandler], call_details: grpc.HandlerCallDetails
    ) -> grpc.RpcMethodHandler:
        received_token = dict(call_details.invocation_metadata).get(_METADATA_KEY, b"")
        if secrets.compare_digest(received_token, self._token):
            return continuation(call_details)
        return grpc.unary_unary_rpc_method_handler(_reject_call)


def _reject_call(request: bytes, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "The worker token is missing or invalid.")


class TokenSender(grpc.UnaryUnaryClientInterceptor):
    """Adds the token to every call. It reads the file each time, since a restarted chief issues a new token."""

    def __init__(self, project_directory: Path) -> None:
        self.path = project_directory / TOKEN_FILE_NAME

    def intercept_unary_unary(
        self, continuation: Callable[..., grpc.Call], call_details: grpc.ClientCallDetails, request: object
    ) -> grpc.Call:
        try:
            token = self.path.read_bytes()
        except OSError:  # the call's status then distinguishes an unreachable chief from a rejected token
            token = b""
        metadata = [*(call_details.metadata or ()), (_METADATA_KEY, token)]
        return continuation(call_details._replace(metadata=metadata), request)
