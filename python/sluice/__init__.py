"""Runs ONNX models inside a memory limit.

model = sluice.Runtime(memory="64M").load("model.onnx")
outputs = model.run({"x": x})
"""

from sluice import _native
from sluice._convert import Outputs
from sluice._errors import (
    ArgumentError,
    BudgetError,
    BusyError,
    CancelledError,
    DeadlineError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    ResourceError,
    StateError,
    UnsupportedError,
)
from sluice._future import Future
from sluice._model import Model, Port
from sluice._runtime import Device, Runtime, Stats, load

__version__ = _native.version()

__all__ = [
    "ArgumentError",
    "BudgetError",
    "BusyError",
    "CancelledError",
    "DeadlineError",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "FormatError",
    "Future",
    "Model",
    "Outputs",
    "Port",
    "ResourceError",
    "Runtime",
    "StateError",
    "Stats",
    "UnsupportedError",
    "load",
]

# Tracebacks then show the public names.
for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = __name__
