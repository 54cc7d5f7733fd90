"""The C extension. Text goes in as bytes without NULs; element types are ONNX's numbers."""

from typing import Any, Self, TypeAlias, final

from numpy.typing import NDArray

_Port: TypeAlias = tuple[str, int, tuple[int | str | None, ...] | None]

def version() -> str: ...
def parse_size(text: bytes, /) -> int: ...
def dtype_name(dtype: int, /) -> str: ...

@final
class Elements:
    """Owns the memory of one output."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Model:
    def describe(self) -> tuple[tuple[_Port, ...], tuple[_Port, ...], tuple[tuple[str, str], ...]]:
        """Returns the inputs, the outputs and the metadata."""

    def run(
        self,
        inputs: tuple[tuple[bytes, NDArray[Any], int], ...],
        outputs: tuple[tuple[NDArray[Any], int] | None, ...] | None,
        warm: bool,
        /,
    ) -> tuple[tuple[tuple[int, ...], int, Elements] | None, ...]:
        """Returns each output's shape, type and memory, or None where `outputs` gave an array."""

    def close(self) -> None: ...
    def is_closed(self) -> bool: ...

@final
class Runtime:
    def __new__(cls, memory: int, threads: int, device: bytes, spill: bytes, /) -> Self:
        """Zero and empty arguments take the library's defaults."""

    def load(self, source: bytes, is_path: bool, /) -> Model: ...
    def stats(self) -> dict[str, Any]: ...
    def devices(self) -> tuple[tuple[str, str, str, int], ...]: ...
    def close(self) -> None: ...
    def is_closed(self) -> bool: ...
