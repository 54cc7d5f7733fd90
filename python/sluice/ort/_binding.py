"""OrtValue and IOBinding. Both are NumPy arrays underneath, over the caller's memory if given."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sluice._convert import NUMBERS, Array, DType, find_dtype
from sluice.ort import _errors
from sluice.ort._descriptions import tensor_type

if TYPE_CHECKING:
    from sluice.ort._session import InferenceSession


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(f"sluice.ort takes memory on 'cpu', not on {device_type!r}")


def _dtype(element_type: Any) -> DType:
    """From a NumPy type, or ONNX's number for one."""
    dtype = find_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    if dtype is None or dtype.kind in "OSU":
        raise _errors.NotImplemented(f"Sluice has no tensors of type {element_type!r}")
    return dtype


def _array_at(address: int, element_type: Any, dims: Iterable[int]) -> Array:
    dtype, shape = _dtype(element_type), tuple(dims)
    size = math.prod(shape) * dtype.itemsize
    if size < 0 or (size and not address):
        raise _errors.InvalidArgument(f"no tensor of shape {list(shape)} is at address {address}")
    memory = (ctypes.c_char * size).from_address(address or 1)
    return np.ndarray(shape, dtype, memoryview(memory))


class OrtValue:
    """A tensor, a sequence of them, or an optional that is absent."""

    def __init__(self, contents: Array | list[Array] | None) -> None:
        self._contents = contents

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Shares the array's memory, if it is contiguous."""
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """Reads the array's bytes as another type of the same size."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise _errors.InvalidArgument(f"{data.dtype} is not the size of {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Makes a tensor of zeros."""
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Shares the memory of anything that has `__dlpack__`."""
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """Returns the tensor's own array, with no copy."""
        if not isinstance(self._contents, np.ndarray):
            raise _errors.Fail("this OrtValue is not a tensor")
        return self._contents

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copies in elements of the same type and number."""
        np.copyto(self.numpy(), np.reshape(unwrap(data), self.shape()), casting="no")

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self.numpy().ctypes.data

    def shape(self) -> list[int]:
        """The tensor's dimensions."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """Such as "tensor(float)", or a sequence of those."""
        if isinstance(self._contents, list) and self._contents:
            return f"seq({tensor_type(self._contents[0].dtype)})"
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int:
        """ONNX's number for the elements' type."""
        return NUMBERS[self.numpy().dtype]

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements together."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Always "cpu", the host."""
        return "cpu"

    def has_value(self) -> bool:
        """False for an optional that is absent."""
        return self._contents is not None

    def is_tensor(self) -> bool:
        """Whether it holds one array."""
        return isinstance(self._contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a list of arrays."""
        return isinstance(self._contents, list)

    def is_sparse_tensor(self) -> bool:
        """Never."""
        return False

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return self.numpy().astype(dtype or self.numpy().dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrap(value: Any) -> Any:
    return value._contents if isinstance(value, OrtValue) else value


class IOBinding:
    """Inputs and outputs that stay bound from one run to the next."""

    def __init__(self, session: InferenceSession) -> None:
        feedable = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [each.name for each in feedable]
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Array | None] = {}  # None where each run makes a new array
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an array's memory if it is row-major, and otherwise a copy."""
        if name not in self._input_names:
            raise RuntimeError(f"no input {name!r}; the model takes {self._input_names}")
        is_array = isinstance(arr_on_cpu, np.ndarray)
        self._inputs[name] = np.asarray(arr_on_cpu, order="C") if is_array else arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds the value's memory."""
        self.bind_cpu_input(name, unwrap(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory is row-major, and the caller keeps it alive."""
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds the memory at `buffer_ptr`; without one, each run makes a new array."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_target(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self._bind_target(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has runs write into the value's memory."""
        self._bind_target(name, ortvalue.numpy())

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [OrtValue(self._results[name]) for name in self._targets]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Returns copies, in the order in which they were bound."""
        results = (self._results[name] for name in self._targets)
        return [None if result is None else result.copy() for result in results]

    def clear_binding_inputs(self) -> None:
        """Unbinds every input."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbinds every output."""
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: the memory is the host's."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for: the memory is the host's."""

    def _bind_target(self, name: str, target: Array | None) -> None:
        self._targets[name] = self._results[name] = target

    def _run(self, run: Callable[[list[str], dict[str, Any], dict[str, Array]], list[Any]]) -> None:
        if not self._targets:
            raise RuntimeError("no output is bound")
        direct = {name: target for name, target in self._targets.items() if target is not None}
        results = run(list(self._targets), self._inputs, direct)
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if target is None:
                self._results[name] = result
