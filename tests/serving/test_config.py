"""`ServerConfig` opens no socket, so these tests bind no address."""

import pytest

from keras_nli import ConfigurationError
from keras_nli.serving.config import TOKEN_VARIABLE, ServerConfig, read_token

TOKEN = "0123456789abcdef"


def test_default_host_is_loopback():
    assert ServerConfig().host == "127.0.0.1"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1.2.3", "::1", "localhost"])
def test_loopback_host_requires_no_token(host):
    assert ServerConfig(host=host).token is None


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.invalid", "127.0.0.1.invalid"])
def test_other_host_requires_token(host):
    with pytest.raises(ConfigurationError, match=TOKEN_VARIABLE):
        ServerConfig(host=host)
    assert ServerConfig(host=host, token=TOKEN).host == host


@pytest.mark.parametrize("token", ["", TOKEN[:-1], f"{TOKEN} a", f"{TOKEN}é"])
def test_invalid_token_is_rejected_without_being_quoted(token):
    with pytest.raises(ConfigurationError, match="at least 16") as exception_info:
        ServerConfig(token=token)
    assert TOKEN[:-1] not in str(exception_info.value)


def test_repr_excludes_token():
    assert TOKEN not in repr(ServerConfig(token=TOKEN))


@pytest.mark.parametrize("name", ["", "a/b", "{name}", "a:b", ".."])
def test_invalid_name_is_rejected(name):
    with pytest.raises(ConfigurationError, match="--name"):
        ServerConfig(name=name)


def test_read_token_reads_environment_variable(monkeypatch):
    assert read_token(None) is None
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert read_token(None) == TOKEN


def test_token_file_overrides_environment_variable(monkeypatch, tmp_path):
    monkeypatch.setenv(TOKEN_VARIABLE, "other")
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    assert read_token(tmp_path / "token") == TOKEN
