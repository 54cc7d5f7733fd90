"""The C extension. Text goes in as bytes without NULs; element types are ONNX's numbers."""

from collections.abc import Callable
from typing import Any, Self, TypeAlias, final

from numpy.typing import NDArray

_Port: TypeAlias = tuple[str, int, tuple[int | str | None, ...] | None]

# The inputs, the arrays to fill, the priority, the timeout or 0, and whether to trace.
_Request: TypeAlias = tuple[
    tuple[tuple[bytes, NDArray[Any], int], ...],
    tuple[tuple[NDArray[Any], int] | None, ...] | None,
    int,
    float,
    bool,
]

# Each output's shape, type and memory, or None where an array was given; and the trace.
_Results: TypeAlias = tuple[tuple[tuple[tuple[int, ...], int, Elements] | None, ...], str | None]

def version() -> str: ...
def parse_size(text: bytes, /) -> int: ...
def dtype_name(dtype: int, /) -> str: ...
def is_called_back() -> bool:
    """Whether the library called this thread into Python, and is waiting for it."""

def refuse_submissions() -> None: ...
def await_callbacks() -> None:
    """Returns once every submission's `on_end` has returned, and let go of the GIL."""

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
    def describe(self) -> tuple[tuple[_Port, ...], tuple[_Port, ...], tuple[tuple[str, str], ...]]:
        """Returns the inputs, the outputs and the metadata."""

    def run(self, request: _Request, warm: bool, handles_signals: bool, /) -> _Results: ...
    def submit(
        self, request: _Request, on_end: Callable[[_Results | BaseException], None], /
    ) -> Submission:
        """Unless this raises, `on_end` is called exactly once, on the callback thread."""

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
        /,
    ) -> Self:
        """Zero and empty arguments take the library's defaults."""

    def load(self, source: bytes, is_path: bool, /) -> Model: ...
    def set_memory(self, memory: int, /) -> None: ...
    def stats(self) -> dict[str, Any]: ...
    def devices(self) -> tuple[tuple[str, str, str, int], ...]: ...
    def close(self) -> None: ...
    def is_closed(self) -> bool: ...
