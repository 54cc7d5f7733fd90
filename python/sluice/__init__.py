"""Runs ONNX models inside a memory limit.

model = sluice.Runtime(memory="64M").load("model.onnx")
outputs = model.run({"x": x})
"""

from sluice import _native, checkpoint, nn, optim
from sluice._channel import Channel
from sluice._convert import Outputs
from sluice._errors import (
    ArgumentError,
    BudgetError,
    BusyError,
    CancelledError,
    DeadlineError,
    DeviceError,
    DTypeError,
    Error,
    ExchangeError,
    FileError,
    FormatError,
    IndexingError,
    RangeError,
    ResourceError,
    StateError,
    UnsupportedError,
)
from sluice._future import Future
from sluice._gradients import no_grad
from sluice._model import Model, Port, Stretch
from sluice._onnx_module import OnnxModule
from sluice._runtime import Device, Runtime, Stats, load
from sluice._tensor import Tensor

__version__ = _native.version()

__all__ = [
    "ArgumentError",
    "BudgetError",
    "BusyError",
    "CancelledError",
    "Channel",
    "DTypeError",
    "DeadlineError",
    "Device",
    "DeviceError",
    "Error",
    "ExchangeError",
    "FileError",
    "FormatError",
    "Future",
    "IndexingError",
    "Model",
    "OnnxModule",
    "Outputs",
    "Port",
    "RangeError",
    "ResourceError",
    "Runtime",
    "StateError",
    "Stats",
    "Stretch",
    "Tensor",
    "UnsupportedError",
    "checkpoint",
    "load",
    "nn",
    "no_grad",
    "optim",
]

# Tracebacks and pickles then have the public names.
for _class in (Error, *Error.__subclasses__(), *ArgumentError.__subclasses__()):
    _class.__module__ = __name__
for _public in (Channel, Device, Outputs, Port, Stretch, Tensor):
    _public.__module__ = __name__
