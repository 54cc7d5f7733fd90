"""The onnxruntime API, on Sluice.

import sluice.ort as ort      # in your own code
sluice.ort.install()          # for packages that import onnxruntime themselves
"""

from sluice import _native
from sluice.ort import capi as capi
from sluice.ort._binding import IOBinding, OrtValue
from sluice.ort._descriptions import ModelMetadata, NodeArg
from sluice.ort._errors import warn_ignored
from sluice.ort._install import install
from sluice.ort._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from sluice.ort._session import PROVIDER, InferenceSession

# The release whose API this follows, which is what packages compare. _path repeats it.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_available_providers() -> list[str]:
    """Only the CPU's."""
    return [PROVIDER]


def get_all_providers() -> list[str]:
    """Only the CPU's."""
    return [PROVIDER]


def get_device() -> str:
    """Always "CPU", whatever SLUICE_DEVICE says."""
    return "CPU"


def get_version_string() -> str:
    """The release of onnxruntime whose API this follows."""
    return __version__


def get_build_info() -> str:
    """Names Sluice and its version."""
    return f"Sluice {_native.version()}"


def set_seed(seed: int) -> None:
    """Warns, and has no effect."""
    warn_ignored("set_seed", "give a random operator a seed attribute instead")


def set_default_logger_severity(severity: int) -> None:
    """Sluice logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Sluice logs nothing."""


def disable_telemetry_events() -> None:
    """Sluice has no telemetry."""


def enable_telemetry_events() -> None:
    """Sluice has no telemetry."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Sluice needs no libraries loaded ahead."""
