"""The server's settings. This module imports no optional dependency."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from keras_nli.utils.errors import ConfigurationError

TOKEN_VARIABLE = "KERAS_NLI_TOKEN"
MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """The validated options of `keras-nli serve`. A `host` that is not a loopback address requires a `token`."""

    host: str = "127.0.0.1"
    port: int = 8501
    name: str = "nli"
    token: str | None = field(default=None, repr=False)
    max_request_bytes: int = 1 << 20
    max_pairs: int = 10_000
    max_queue_length: int = 256
    drain_timeout: int = 25  # seconds; below the 30 after which Kubernetes sends SIGKILL

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise ConfigurationError(
                "--name must consist of ASCII letters, digits and underscores, with dots and hyphens allowed after "
                f"the first character. Received: {self.name!r}."
            )
        if self.token is None:
            if not is_loopback(self.host):
                raise ConfigurationError(
                    f"--host {self.host!r} is not a loopback address, so it requires a token. Set the environment "
                    f"variable {TOKEN_VARIABLE}, or pass --token-file."
                )
        elif len(self.token) < MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", self.token):
            raise ConfigurationError(
                f"The token in {TOKEN_VARIABLE} or --token-file must be at least {MIN_TOKEN_LENGTH} printable ASCII "
                f"characters, without spaces. Received: {len(self.token)} characters."
            )


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address. Other host names are not resolved."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_token(token_path: Path | None) -> str | None:
    """Return the content of `token_path`, or else the value of `TOKEN_VARIABLE`, or None if that is not set."""
    if token_path:
        return token_path.expanduser().read_text(encoding="utf-8-sig", errors="replace").strip()
    return os.environ[TOKEN_VARIABLE].strip() if TOKEN_VARIABLE in os.environ else None
