"""The device message. The GPU is a fake, and the log lines were recorded from TensorFlow 2.22 with a stub driver."""

import logging
import shutil

import pytest
import tensorflow as tf

from keras_nli.cli import devices

MISSING_LIBRARY = "dso_loader.cc:73] Could not load dynamic library '{0}'; dlerror: {0}: cannot open shared object\n"
CUINIT_ERROR = "cuda_platform.cc:57] failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: {}\n"
TRAINING_OPTIONS = "--from-scratch --vectors vectors.txt --data pairs.csv"


@pytest.fixture
def add_pci_device(tmp_path, monkeypatch):
    """Simulate a Linux machine on which TensorFlow finds no GPU. The returned function adds a PCI device."""
    monkeypatch.setattr(devices, "_PCI_DEVICES_DIRECTORY", tmp_path)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def add_device(vendor_id="0x10de", class_code="0x030200"):
        (directory := tmp_path / f"{vendor_id}-{class_code}").mkdir()
        (directory / "vendor").write_text(f"{vendor_id}\n")
        (directory / "class").write_text(f"{class_code}\n")

    return add_device


@pytest.fixture
def get_message(caplog):
    def report_device():
        with caplog.at_level(logging.INFO, "keras_nli"):
            devices.report_device()
        (message,) = caplog.messages
        return message

    return report_device


def test_message_has_no_reason_without_nvidia_gpu(add_pci_device, get_message):
    add_pci_device(vendor_id="0x8086")
    add_pci_device(class_code="0x020700")  # an NVIDIA network adapter
    assert get_message() == "Device: CPU"


@pytest.mark.parametrize(("count", "expected"), [(1, "Device: GPU (H200)"), (2, "Device: GPU (2 visible: H200, H200)")])
def test_message_names_visible_gpus(get_message, monkeypatch, count, expected):
    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(count)]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type: gpus)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"device_name": "H200"})
    assert get_message() == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (
            "".join(map(MISSING_LIBRARY.format, ["libcudnn.so.9", "libcublas.so.12", "libcudnn.so.9"])),
            ": libcudnn.so.9, libcublas.so.12 cannot be loaded. Install the gpu extra",
        ),
        (
            MISSING_LIBRARY.format("libcuda.so.1") + CUINIT_ERROR.format("UNKNOWN ERROR (303)"),
            ": libcuda.so.1 cannot be loaded. Install the NVIDIA driver",
        ),
        (CUINIT_ERROR.format("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"), "initialize (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ("gpu_device.cc:2450] Ignoring visible gpu device (device: 0)\n", ": Ignoring visible gpu device (device: 0)"),
        ("", "TF_CPP_MIN_LOG_LEVEL=0"),
    ],
    ids=["libraries", "no_driver", "driver_error", "ignored_device", "unknown"],
)
def test_message_explains_unusable_gpu(add_pci_device, get_message, monkeypatch, log, expected):
    add_pci_device()
    monkeypatch.setattr(devices, "_PROBE_CODE", f"import sys; sys.stderr.write({log!r})")
    assert expected in get_message()


def test_message_explains_hidden_gpu(add_pci_device, get_message, monkeypatch):
    add_pci_device()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "CUDA_VISIBLE_DEVICES='-1' hides it" in get_message()


def test_message_explains_build_without_cuda(add_pci_device, get_message, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: f"C:/Windows/System32/{name}.exe")
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    assert "no CUDA support" in get_message()


@pytest.mark.slow
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")) or not tf.test.is_built_with_cuda(), reason="requires no driver")
def test_installed_tensorflow_logs_missing_driver(add_pci_device, get_message):
    add_pci_device()
    assert "libcuda.so.1 cannot be loaded" in get_message()


@pytest.mark.parametrize(
    ("command", "job"),
    [
        (f"train sum_of_words {TRAINING_OPTIONS} --out run", "training.train"),
        (f"tune sum_of_words {TRAINING_OPTIONS} --out run", "tuning.Search.run"),
        (f"distill sum_of_words {TRAINING_OPTIONS} --teacher model.keras --out run", "training.distill"),
        ("pretrain --corpus vectors.txt --out run", "skipthoughts.pretraining.pretrain"),
        ("compare model.keras --data pairs.csv", "training.comparison.compare"),
        (f"compare sum_of_words lstm --train {TRAINING_OPTIONS}", "training.comparison.train_and_compare"),
    ],
)
def test_command_reports_device_once_before_its_job(run_cli, working_directory, monkeypatch, command, job):
    def interrupt_job(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"keras_nli.{job}", interrupt_job)
    status, stdout, stderr = run_cli(*command.split())
    assert (status, stdout, stderr.count("Device: ")) == (130, "", 1)
