"""Turns Python's arrays, types and text into the library's, and back."""

import operator
import os
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sluice import _native
from sluice._errors import ArgumentError, UnsupportedError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
FilePath: TypeAlias = str | os.PathLike[str] | os.PathLike[bytes]

LARGEST_COUNT = 2**31 - 1  # so that a count survives the trip to C; the library has the limit

# bfloat16 and the narrower types, which NumPy has only through ml_dtypes.
_EXTRA_NUMBERS = {_native.dtype_name(number): number for number in range(16, 29)}

# Both ways between ONNX's type numbers and NumPy's types, in this machine's byte order.
_DTYPES: dict[int, DType] = {
    number: np.dtype(_native.dtype_name(number))
    for number in (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13)
}
NUMBERS: dict[DType, int] = {dtype: number for number, dtype in _DTYPES.items()}


class Outputs(dict[str, Any]):
    """A run's outputs by name, in the model's order: arrays, lists of them, or None."""

    trace: str | None = None
    """Chrome trace JSON, if the run had `trace=True`."""


def whole_number(value: int, what: str, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be a whole number, not {value!r:.80}") from None
    if isinstance(value, bool) or not least <= number <= most:
        raise ArgumentError(f"{what} must be from {least} to {most}, not {value!r:.80}")
    return number


def count_option(value: int | None, what: str) -> int:
    """To the library, zero means the default."""
    return 0 if value is None else whole_number(value, what, 1, LARGEST_COUNT)


def size_option(value: int | str | None, what: str) -> int:
    if value is None:
        return 0
    size = _native.parse_size(encode(value, what)) if isinstance(value, str) else value
    return whole_number(size, what, 1, sys.maxsize)


def text_option(text: str | None, what: str) -> bytes:
    return b"" if text is None else encode(text, what)


def find_dtype(number: int) -> DType | None:
    """Returns NumPy's type for an ONNX type number, if it has one."""
    if number not in _DTYPES and number in _EXTRA_NUMBERS.values():
        try:
            import ml_dtypes  # only here: it is optional, and slow to import
        except ImportError:
            return None
        scalar = getattr(ml_dtypes, _native.dtype_name(number), None)  # older ones have fewer
        if scalar is None:
            return None
        dtype = np.dtype(scalar)
        NUMBERS[dtype] = number
        _DTYPES[number] = dtype
    return _DTYPES.get(number)


def find_number(dtype: DType) -> int | None:
    """Returns ONNX's number for a NumPy type, if it has one."""
    if dtype not in NUMBERS and dtype.name in _EXTRA_NUMBERS:
        find_dtype(_EXTRA_NUMBERS[dtype.name])
    return NUMBERS.get(dtype)


def encode(text: str, what: str) -> bytes:
    """Returns `text` as a C string. Surrogates become the bytes that they were decoded from."""
    if not isinstance(text, str) or "\0" in text:
        raise ArgumentError(f"{what} must be a string without NUL characters, not {text!r:.80}")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ArgumentError(f"{what} {text!r:.80} cannot be encoded") from None


def encode_path(path: FilePath, what: str) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeEncodeError):
        encoded = None
    if encoded is not None and b"\0" not in encoded:
        return encoded
    if encoded is None or isinstance(path, bytes):  # a file's contents, most likely
        raise ArgumentError(f"{what}, not {type(path).__name__} {path!r:.80}")
    raise ArgumentError(f"the path {path!r:.80} has a NUL character")


def is_untyped(value: object) -> bool:
    """Python's numbers and lists have no element type of their own."""
    return isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)


def to_array(value: object, declared: DType | None) -> Array:
    """Returns `value` in this machine's byte order, or raises ValueError.

    One that is untyped takes the `declared` type.
    """
    array = np.asarray(value)
    if not is_untyped(value) or declared is None or array.dtype.kind not in "biuf":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    with np.errstate(all="ignore"):
        converted = array.astype(declared)
    if declared.kind in "biu" or "int" in declared.name:
        kept = np.array_equal(converted, array)
    else:  # floats may round, but not overflow
        kept = np.array_equal(np.isfinite(converted), np.isfinite(array))
    if not kept:
        raise ValueError(f"it has values that {declared} cannot hold")
    return converted


def from_elements(shape: tuple[int, ...], number: int, elements: Any) -> Array:
    """Returns an array over an output's memory, which lives as long as the array does."""
    dtype = find_dtype(number)
    if dtype is None:
        hint = "; install ml_dtypes" if number in _EXTRA_NUMBERS.values() else ""
        raise UnsupportedError(f"NumPy cannot hold a {_native.dtype_name(number)} output{hint}")
    return np.ndarray(shape, dtype, elements)
