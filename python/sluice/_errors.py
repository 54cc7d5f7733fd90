"""One exception class for each of the library's status codes, and where errors are blamed."""

import errno
import os
from types import FrameType
from typing import Any


class Error(Exception):
    """The base of every error that Sluice raises."""

    trace: str | None = None
    """Chrome trace JSON, if this is how a run with `trace=True` ended."""


class ArgumentError(Error, ValueError):
    """A wrong option, or an input with the wrong name, type or shape."""


class IndexingError(ArgumentError, IndexError):
    """An index or an axis that the tensor does not have."""


class DTypeError(ArgumentError, TypeError):
    """An operation that is not defined for this kind of tensor."""


class RangeError(ArgumentError, OverflowError):
    """A Python number that the tensor's type cannot hold."""


class ExchangeError(ArgumentError, BufferError):
    """Memory cannot be shared over DLPack in the way that was asked."""


class FileError(Error, OSError):
    """A file could not be opened, read or written, or it changed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {"errno": self.errno}


class _MissingFileError(FileError, FileNotFoundError):
    """For `except FileNotFoundError`."""


class FormatError(Error):
    """A file or graph is malformed."""


class UnsupportedError(Error):
    """The model is valid, but Sluice cannot run it."""


class BudgetError(Error):
    """The memory limit is too small; the work needs a limit of at least `minimum_bytes`."""

    minimum_bytes: int = 0


class ResourceError(Error):
    """The system refused memory or a thread."""


class CancelledError(Error):
    """The run was cancelled."""


class DeadlineError(Error, TimeoutError):
    """The run's time ran out."""


class BusyError(Error):
    """A bounded queue is full; try again later."""


class StateError(Error):
    """The model, channel or Runtime is closed, or cannot take this call now."""


class DeviceError(Error):
    """A device or a user's operator failed."""


# Keyed by sl_code.
_CLASSES: dict[int, type[Error]] = {
    1: ArgumentError,
    2: FileError,
    3: FormatError,
    4: UnsupportedError,
    5: BudgetError,
    6: ResourceError,
    7: CancelledError,
    8: DeadlineError,
    9: BusyError,
    10: StateError,
    11: DeviceError,
}


def make_error(
    code: int, messages: list[bytes], number: int, minimum_bytes: int, trace: str | None
) -> Error:
    """Returns the exception for a status. Later errors of the same run become its notes."""
    first, *later = (message.decode(errors="backslashreplace") for message in messages)
    kind = _CLASSES.get(code, Error)
    error = (_MissingFileError if kind is FileError and number == errno.ENOENT else kind)(first)
    error.trace = trace
    if isinstance(error, FileError):
        error.errno = number or None
    if isinstance(error, BudgetError):
        error.minimum_bytes = minimum_bytes
    for message in later:
        error.add_note(f"and later: {message}")
    return error


def users_file(frame: FrameType) -> bytes | None:
    """Returns the file that a frame runs, unless it only passes the user's call on."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return None if package in ("sluice", "numpy") else os.fsencode(frame.f_code.co_filename)
