"""Fixtures for the examples in docstrings: `pytest --doctest-modules keras_nli`."""

import pytest


@pytest.fixture(autouse=True)
def doctest_environment(request, monkeypatch):
    """Give each example an empty working directory, and discard the entries that it registers."""
    if isinstance(request.node, pytest.DoctestItem):
        from keras_nli.zoo import registry

        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
