import os

import pytest

from keras_nli.utils.tensorflow_logs import filter_startup_messages

# Recorded from TensorFlow 2.22.
PREFIX = "0000 00:00:1799577060.702042   14144"
SOURCE_TRACE = "=== Source Location Trace: === \nexternal/xla/xla/stream_executor/cuda/cuda_status.cc:50\n\n"
CUINIT_ERROR = f"E{PREFIX} cuda_platform.cc:57] failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: "
STARTUP_MESSAGES = (
    "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR\n"
    f"I{PREFIX} cpu_feature_guard.cc:227] This TensorFlow binary is optimized to use available CPU instructions\n"
    "To enable the following instructions: AVX2 FMA, in other operations, rebuild TensorFlow\n"
    f"{CUINIT_ERROR}UNKNOWN ERROR (303)\n{SOURCE_TRACE}"
)


@pytest.mark.parametrize(
    "message",
    [
        "A message from another thread.\n",
        f"W{PREFIX} gpu_device.cc:2359] Cannot dlopen some GPU libraries.\nSkipping registering GPU devices...\n",
        f"{CUINIT_ERROR}CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\n{SOURCE_TRACE}",
    ],
)
def test_filter_removes_only_startup_messages(message, capfd, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    with filter_startup_messages():
        os.write(2, (STARTUP_MESSAGES + message).encode())
    assert capfd.readouterr().err == message


def test_log_level_0_disables_filter(capfd, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    with filter_startup_messages():
        os.write(2, STARTUP_MESSAGES.encode())
    assert capfd.readouterr().err == STARTUP_MESSAGES


def test_exception_restores_stderr(capfd):
    with pytest.raises(OSError, match="failure"), filter_startup_messages():
        os.write(2, b"before\n")
        raise OSError("failure")
    os.write(2, b"after\n")
    assert capfd.readouterr().err == "before\nafter\n"


def test_block_runs_without_temporary_directory(capfd, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
        with filter_startup_messages():
            os.write(2, b"message\n")
    assert capfd.readouterr().err == "message\n"
