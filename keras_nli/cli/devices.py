"""The message that names a command's device, and the reason why TensorFlow does not use an installed GPU."""

import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

logger = logging.getLogger(__name__)

_PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR_ID, _DISPLAY_CLASS_PREFIX = "0x10de", "0x03"
_PROBE_TIMEOUT_SECONDS = 120
_PROBE_CODE = "import tensorflow; tensorflow.config.list_physical_devices()"
_PROBE_VARIABLES = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}  # logs each missing library
_DRIVER_LIBRARY_PREFIXES = ("libcuda.", "libnvidia-ml.")


def report_device() -> None:
    """Log the device that TensorFlow uses and, if it is the CPU although the machine has an NVIDIA GPU, the reason."""
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        names = [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]
        logger.info("Device: GPU (%s%s)", f"{len(gpus)} visible: " if len(gpus) > 1 else "", ", ".join(names))
    elif _has_nvidia_gpu():
        logger.warning("Device: CPU. The NVIDIA GPU is not used: %s", _diagnose_unused_gpu())
    else:
        logger.info("Device: CPU")


def _has_nvidia_gpu() -> bool:
    """The PCI bus lists a GPU that has no driver. Windows and WSL have only the driver's `nvidia-smi`."""
    return bool(shutil.which("nvidia-smi")) or any(map(_is_nvidia_gpu, _PCI_DEVICES_DIRECTORY.glob("*")))


def _is_nvidia_gpu(device_directory: Path) -> bool:
    try:
        vendor_id, class_code = ((device_directory / name).read_text().strip() for name in ("vendor", "class"))
    except OSError:
        return False
    return vendor_id == _NVIDIA_VENDOR_ID and class_code.startswith(_DISPLAY_CLASS_PREFIX)


def _diagnose_unused_gpu() -> str:
    import tensorflow as tf

    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible_devices!r} hides it."
    if not tf.test.is_built_with_cuda():
        return "this TensorFlow build has no CUDA support. Use the Linux build, which also runs in WSL 2."
    return _explain_cuda_log(_capture_cuda_log())


def _capture_cuda_log() -> str:
    """Repeat the device discovery in a subprocess, because TensorFlow runs it once, and at a fixed log level."""
    try:
        return subprocess.run(
            [sys.executable, "-P", "-c", _PROBE_CODE],  # -P: import nothing from the working directory
            env=os.environ | _PROBE_VARIABLES,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_SECONDS,
        ).stderr
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _explain_cuda_log(log: str) -> str:
    libraries = list(dict.fromkeys(re.findall(r"Could not load dynamic library '(.+?)'", log)))
    if driver_libraries := [name for name in libraries if name.startswith(_DRIVER_LIBRARY_PREFIXES)]:
        return (
            f"{', '.join(driver_libraries)} cannot be loaded. Install the NVIDIA driver or, in a container, enable "
            "GPU access (docker run --gpus all)."
        )
    if match := re.search(r"failed call to cuInit: (?:.*cuInit: )?(.+)", log):
        return f"the driver failed to initialize ({match[1]}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if libraries:
        return f"{', '.join(libraries)} cannot be loaded. Install the gpu extra: pip install 'keras-nli[gpu]'"
    if match := re.search(r"Ignoring visible gpu device.*", log):
        return match[0]
    return "TensorFlow logged no known cause. Set TF_CPP_MIN_LOG_LEVEL=0 to see its messages."
