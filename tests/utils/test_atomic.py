import os
import sys
from pathlib import Path

import pytest

from keras_nli import InputError
from keras_nli.utils import atomic
from keras_nli.utils.atomic import atomic_write


def write_directory(target_path, text):
    with atomic_write(target_path) as temporary_path:
        (temporary_path / "inner").mkdir(parents=True)
        (temporary_path / "inner" / text).write_text(text)


def list_relative_paths(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@pytest.fixture(params=["exchange", "two renames"])
def rename_method(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(atomic, "_exchange_paths", lambda *_: False)


def test_directory_is_replaced_completely(tmp_path, rename_method):
    write_directory(tmp_path / "out", "old")
    write_directory(tmp_path / "out", "new")
    assert list_relative_paths(tmp_path) == ["out", "out/inner", "out/inner/new"]


def test_context_without_write_keeps_previous_directory(tmp_path, rename_method):
    write_directory(tmp_path / "out", "old")
    with pytest.raises(FileNotFoundError), atomic_write(tmp_path / "out"):
        pass
    assert list_relative_paths(tmp_path) == ["out", "out/inner", "out/inner/old"]


def test_interrupt_between_renames_restores_previous_directory(tmp_path, monkeypatch):
    write_directory(tmp_path / "out", "old")

    def rename_then_interrupt(source, target):
        os.rename(source, target)  # noqa: PTH104
        if source == tmp_path / "out":
            raise KeyboardInterrupt

    monkeypatch.setattr(atomic, "_exchange_paths", lambda *_: False)
    monkeypatch.setattr(Path, "rename", rename_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / "out", "new")
    assert list_relative_paths(tmp_path) == ["out", "out/inner", "out/inner/old"]


@pytest.mark.skipif(sys.platform != "linux", reason="requires RENAME_EXCHANGE")
def test_directory_is_replaced_without_rename_on_linux(tmp_path, monkeypatch):
    write_directory(tmp_path / "out", "old")
    monkeypatch.delattr(Path, "rename")
    write_directory(tmp_path / "out", "new")
    assert (tmp_path / "out/inner/new").is_file()


def test_failure_keeps_previous_file_and_deletes_temporary_files(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert list_relative_paths(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"


def test_file_cannot_replace_directory(tmp_path):
    write_directory(tmp_path / "out", "old")
    with pytest.raises(OSError), atomic_write(tmp_path / "out") as temporary_path:
        temporary_path.write_text("new")
    assert list_relative_paths(tmp_path) == ["out", "out/inner", "out/inner/old"]


def test_write_through_symlink_preserves_link_and_permissions(tmp_path):
    (tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to("target")
    with atomic_write(tmp_path / "link") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "new"
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o600


def test_named_pipe_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe or a device"), atomic_write(tmp_path / "pipe"):
        pass
