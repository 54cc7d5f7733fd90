"""The C extension. Text goes in as bytes without NULs; element types are ONNX's numbers."""

from collections.abc import Callable
from typing import Any, Self, TypeAlias, final

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from sluice import _channel, _tensor

_Port: TypeAlias = tuple[str, int, tuple[int | str | None, ...] | None, int, int]
_Ports: TypeAlias = tuple[_Port, ...]
_Named: TypeAlias = list[tuple[str, _tensor.Tensor]]
_About: TypeAlias = tuple[str, str, str, str, str, str, int]

# The inputs, the arrays to fill, the priority, the timeout or 0, and whether to trace.
_Request: TypeAlias = tuple[
    tuple[tuple[bytes, NDArray[Any] | tuple[NDArray[Any], ...], int], ...],
    tuple[tuple[NDArray[Any], int] | None, ...] | None,
    int,
    float,
    bool,
]

# Each output's shape, type and memory, or None where an array was given; and the trace.
_Tensor: TypeAlias = tuple[tuple[int, ...], int, Elements]
_Results: TypeAlias = tuple[tuple[_Tensor | list[_Tensor] | tuple[()] | None, ...], str | None]

# The name, the sl_spec_kind, the value, and its type if it is an array.
_Attribute: TypeAlias = tuple[
    bytes, int, int | float | bytes | tuple[bytes, ...] | NDArray[Any], int
]

def version() -> str: ...
def record_gradients(records: bool, /) -> bool: ...
def parse_size(text: bytes, /) -> int: ...
def dtype_name(dtype: int, /) -> str: ...
def is_called_back() -> bool:
    """Whether the library called this thread into Python, and is waiting for it."""

def refuse_submissions() -> None: ...
def await_callbacks() -> None:
    """Returns once every submission's `on_end` has returned, and let go of the GIL."""

def hold_callbacks() -> None: ...
def resume_callbacks() -> None: ...
def forget_callbacks() -> None:
    """In a forked child, where the parent's will never come."""

@final
class Elements:
    """Owns the memory of one output."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Submission:
    def cancel(self) -> bool:
        """Returns True if the run will end, or has ended, as cancelled."""

    def has_started(self) -> bool: ...
    def disown(self) -> None:
        """In a forked child, lets go of what the parent's run holds."""

@final
class Model:
    def describe(self) -> tuple[_Ports, _Ports, _Ports, tuple[tuple[str, str], ...], _About]:
        """Returns the inputs, outputs and overridable initializers, the metadata and the rest."""

    def run(
        self, request: _Request, warm: bool, handles_signals: bool, stop: bytearray = ..., /
    ) -> _Results:
        """Any thread may cancel the run, by setting the first byte of `stop`."""

    def submit(
        self, request: _Request, on_end: Callable[[_Results | BaseException], None], /
    ) -> Submission:
        """Unless this raises, `on_end` is called exactly once, on the callback thread."""

    def split(self, request: _Request, /) -> tuple[tuple[str, int, str, str], ...]: ...
    def trim(self) -> None: ...
    def close(self) -> None: ...
    def is_closed(self) -> bool: ...

@final
class Runtime:
    def __new__(
        cls,
        memory: int,
        threads: int,
        device: bytes,
        spill: bytes,
        direct_io: bool,
        max_active: int,
        max_waiting: int,
        device_memory: int,
        /,
    ) -> Self:
        """Zero and empty arguments take the library's defaults."""

    def load(self, source: bytes, is_path: bool, device: bytes, /) -> Model: ...
    def set_memory(self, memory: int, /) -> None: ...
    def stats(self) -> dict[str, Any]: ...
    def devices(self) -> tuple[tuple[str, str, str, int, int, int], ...]: ...
    def cancel_runtime(self) -> None:
        """Unless this is closed, cancels every run and command, and refuses new ones."""

    def close(self) -> None: ...
    def is_closed(self) -> bool: ...

@disjoint_base
class Channel:
    def __new__(
        cls,
        runtime: Runtime,
        tensor_class: type[Tensor],
        name: bytes,
        device: bytes,
        seed: int,
        max_commands: int,
        max_bytes: int,
        trace: bool,
        /,
    ) -> Self: ...
    def _put(
        self, array: NDArray[Any], dtype: int, device: bytes, shared: bool, /
    ) -> _tensor.Tensor: ...
    def _apply(
        self,
        op: bytes,
        inputs: tuple[Tensor | None, ...],
        attributes: tuple[_Attribute, ...],
        output_count: int,
        targets: tuple[Tensor, ...],
        domain: bytes,
        opset: int,
        device: bytes,
        /,
    ) -> tuple[_tensor.Tensor, ...]:
        """Any `targets` take the results in place of their values, and must keep shape and type."""

    def _wrap(self, capsule: object, /) -> _tensor.Tensor: ...
    def _load_module(
        self, path: bytes, trainable: bool, /
    ) -> tuple[object, _Ports, _Ports, _Named, int]:
        """Returns the module, its inputs, outputs and state, and how many are parameters."""

    def _run_module(
        self, module: object, inputs: tuple[tuple[bytes, Tensor], ...], training: bool, /
    ) -> _Named: ...
    def _save_module(self, module: object, path: bytes, /) -> None: ...
    def _write_tensors(
        self,
        path: bytes,
        tensors: tuple[tuple[bytes, Tensor], ...],
        metadata: tuple[tuple[bytes, bytes], ...],
        /,
    ) -> None: ...
    def _read_tensors(
        self,
        path: bytes,
        choose: Callable[[tuple[tuple[str, str], ...]], Callable[[str], bool]],
        /,
    ) -> dict[str, _tensor.Tensor]:
        """`choose` is given the metadata, and returns a test of which names to read."""

    def _get_random(self) -> tuple[int, int]: ...
    def _set_random(self, seed: int, draws: int, /) -> None: ...
    def _sync(self) -> None: ...
    def _cancel_runtime(self) -> None: ...
    def _close(self) -> None: ...
    def _is_closed(self) -> bool: ...
    def _trace(self) -> str | None: ...
    def _get_settings(self) -> tuple[int, bool, bool, int]:
        """Returns the fields of sl_channel_settings."""

    def _change_setting(self, index: int, value: int, /) -> None: ...

@disjoint_base
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def channel(self) -> _channel.Channel: ...
    @property
    def _dtype(self) -> int: ...
    def swap_out(self) -> None: ...
    def swap_in(self) -> None: ...
    def drop(self) -> bool: ...
    def delete(self) -> None: ...
    def _describe(self) -> tuple[str, int]:
        """Returns the device and the sl_residence."""

    def _has_failed(self) -> bool:
        """Waits as `shape` does, and leaves the failure for a later call to report."""

    def _lend(self, versioned: bool, is_copy: bool, /) -> tuple[object, bool]:
        """Returns a DLPack capsule, and whether any of its strides is negative."""

    def _get(self) -> tuple[tuple[int, ...], int, Elements]: ...
    def _tracking(self) -> tuple[bool, bool]:
        """Returns whether it is tracked, and whether it is a parameter."""

    def _require_gradient(self, required: bool, /) -> None: ...
    def _backward(self, gradient: Tensor | None, retain_graph: bool, /) -> None: ...
    def _get_gradient(self) -> _tensor.Tensor | None: ...
    def _set_gradient(self, gradient: Tensor | None, /) -> None: ...
    def __add__(self, other: Any, /) -> _tensor.Tensor: ...
    def __radd__(self, other: Any, /) -> _tensor.Tensor: ...
    def __iadd__(self, other: Any, /) -> Self: ...
    def __sub__(self, other: Any, /) -> _tensor.Tensor: ...
    def __rsub__(self, other: Any, /) -> _tensor.Tensor: ...
    def __isub__(self, other: Any, /) -> Self: ...
    def __mul__(self, other: Any, /) -> _tensor.Tensor: ...
    def __rmul__(self, other: Any, /) -> _tensor.Tensor: ...
    def __imul__(self, other: Any, /) -> Self: ...
    def __truediv__(self, other: Any, /) -> _tensor.Tensor: ...
    def __rtruediv__(self, other: Any, /) -> _tensor.Tensor: ...
    def __itruediv__(self, other: Any, /) -> Self: ...
    def __matmul__(self, other: Any, /) -> _tensor.Tensor: ...
    def __rmatmul__(self, other: Any, /) -> _tensor.Tensor: ...
