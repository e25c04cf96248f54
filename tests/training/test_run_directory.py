import json

import pytest

from keras_nli import StorageError
from keras_nli.training import run_directory
from keras_nli.utils import format_versions


def start_run(path, identity, resume=False):
    with run_directory.lock_run_directory(path, resume) as run:
        run.check_identity(identity)


def test_existing_run_requires_resume(tmp_path):
    start_run(tmp_path, {"seed": 0, "labels": ("a", "b")})
    with pytest.raises(StorageError, match=r"already contains a run.*--resume"):
        start_run(tmp_path, {"seed": 0, "labels": ("a", "b")})


def test_resume_requires_same_identity(tmp_path):
    start_run(tmp_path, {"seed": 0, "labels": ("a", "b")})
    with pytest.raises(StorageError, match=r"this has changed: seed\."):
        start_run(tmp_path, {"seed": 1, "labels": ("a", "b")}, resume=True)
    start_run(tmp_path, {"seed": 0, "labels": ("a", "b")}, resume=True)


@pytest.mark.parametrize("resume", [False, True])
def test_non_empty_directory_is_rejected_and_unmodified(tmp_path, resume):
    (tmp_path / "model.keras").write_text("user data")
    for output_path in (tmp_path, tmp_path / "model.keras"):
        with pytest.raises(StorageError, match="not an empty directory"):
            start_run(output_path, {}, resume)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_locked_directory_rejects_second_run(tmp_path):
    with run_directory.lock_run_directory(tmp_path, resume=False):
        (tmp_path / ".partial-x").mkdir()
        with pytest.raises(StorageError, match="Another run is writing"):
            start_run(tmp_path, {}, resume=True)
        assert (tmp_path / ".partial-x").exists()


def test_new_run_deletes_stale_temporary_directories(tmp_path):
    (tmp_path / ".partial-x").mkdir()
    start_run(tmp_path, {})
    assert not (tmp_path / ".partial-x").exists()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"format_version": format_versions.RUN + 1}, f"format version {format_versions.RUN + 1}.*Upgrade"),
        ({"format_version": "1", "identity": {}}, "damaged"),
        ({"format_version": 1, "identity": []}, "damaged"),
        ([], "damaged"),
    ],
)
def test_newer_or_invalid_record_is_rejected(tmp_path, record, message):
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(StorageError, match=message):
        start_run(tmp_path, {}, resume=True)
