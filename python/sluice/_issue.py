"""Puts values and issues operators, for `Channel` and for a tensor's own methods."""

from __future__ import annotations

import enum
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from sluice import _native
from sluice._convert import (
    NUMBERS,
    Array,
    DType,
    encode,
    find_number,
    to_array,
    whole_number,
)
from sluice._errors import ArgumentError, DTypeError

if TYPE_CHECKING:
    from sluice._channel import Channel
    from sluice._tensor import Tensor

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

LARGEST = 2**63 - 1


class _Kind(enum.IntEnum):
    """As sl_spec_kind."""

    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    TENSOR = 5
    STRINGS = 6


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or "float" in dtype.name  # ml_dtypes' are of kind "V"


def type_number(dtype: DType) -> int:
    number = find_number(dtype)
    if number is None:
        raise DTypeError(f"a tensor cannot hold {dtype}")
    return number


def as_dtype(dtype: DTypeLike) -> DType:
    try:
        return np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise DTypeError(f"{dtype!r:.80} is not a type of element") from None


def as_array(value: object, dtype: DType | None = None) -> Array:
    """Python's numbers must fit in `dtype`; an array is cast to it."""
    try:
        array = to_array(value, dtype)
        return array if dtype is None else array.astype(dtype, copy=False)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        if isinstance(value, _native.Tensor):
            raise
        raise ArgumentError(
            f"cannot make a tensor of this {type(value).__name__}: {error}"
        ) from None


def constant(channel: Channel, array: Array) -> Tensor:
    """Puts an operand on the CPU, where an operator that takes a shape from it can read it."""
    return channel._put(array, type_number(array.dtype), b"cpu", True)


def encode_attribute(name: str, value: Any) -> _native._Attribute:
    label = encode(name, "an attribute's name")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int):
        number = whole_number(int(value), f"attribute {name!r}", -LARGEST - 1, LARGEST)
        return label, _Kind.INT, number, 0
    if isinstance(value, float):
        return label, _Kind.FLOAT, value, 0
    if isinstance(value, str | bytes):
        return label, _Kind.STRING, encode(os.fsdecode(value), f"attribute {name!r}"), 0
    if isinstance(value, np.dtype | type):
        return label, _Kind.INT, type_number(as_dtype(value)), 0
    if isinstance(value, list | tuple) and value and all(isinstance(x, str | bytes) for x in value):
        strings = tuple(encode(os.fsdecode(x), f"attribute {name!r}") for x in value)
        return label, _Kind.STRINGS, strings, 0
    array = as_array(value)
    if isinstance(value, np.ndarray | _native.Tensor):
        return label, _Kind.TENSOR, array.copy(order="C"), type_number(array.dtype)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ArgumentError(
            f"attribute {name!r} must be a number, a string, a list of either, a type or an "
            f"array, not {value!r:.80}"
        )
    has_floats = array.dtype.kind == "f" and array.size > 0
    kind, dtype = (_Kind.FLOATS, FLOAT32) if has_floats else (_Kind.INTS, INT64)
    return label, kind, as_array(array.tolist(), dtype), NUMBERS[dtype]


def issue(
    op: str, first: Tensor, *others: Any, into: Tensor | None = None, **attributes: Any
) -> Tensor:
    """Applies an operator of one output, which takes the place of `into`'s value if that is given.

    Inputs that are not tensors are put with the type that NumPy gives them.
    """
    channel = first.channel
    inputs = [
        x if isinstance(x, _native.Tensor) else constant(channel, np.asarray(x)) for x in others
    ]
    encoded = tuple([encode_attribute(name, value) for name, value in attributes.items()])
    targets = () if into is None else (into,)
    return channel._apply(op.encode(), (first, *inputs), encoded, 1, targets, b"", 0, b"")[0]


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Returns `x` itself if it has that type."""
    return x if x.dtype == dtype else issue("Cast", x, to=type_number(dtype))


def _is_shapeless(x: Tensor) -> bool:
    """Asking for `shape` would count as reporting the failure, which a sync would then leave out.
    The Shape operator fails just where that would raise."""
    return x._has_failed() and issue("Shape", x)._has_failed()


def first_shapeless(*values: object) -> Tensor | None:
    """Finds a tensor that failed before it had a shape, for an operation that needs shapes and
    would otherwise raise the failure instead of passing it on. It waits for those shapes."""
    tensors: list[Any] = [value for value in values if isinstance(value, _native.Tensor)]
    return next(filter(_is_shapeless, tensors), None)
