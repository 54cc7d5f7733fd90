"""NumPy's reductions, with its types. Most never need the shape, and so never wait for it.

They are a tensor's methods, and have those names, which hide some of Python's own.
"""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sluice._convert import DType
from sluice._errors import DTypeError, UnsupportedError
from sluice._issue import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    as_dtype,
    cast,
    first_shapeless,
    is_float,
    issue,
)
from sluice._shapes import integers, resolve_axes

if TYPE_CHECKING:
    from sluice._tensor import Tensor

Axes: TypeAlias = int | tuple[int, ...] | None
_Type: TypeAlias = DTypeLike | None


def _refuse(out: object) -> None:
    """The parameter is there because `numpy.sum(tensor)` and its kin always pass it."""
    if out is not None:
        raise UnsupportedError("a tensor's reductions take no `out`")


def _reduce(op: str, x: Tensor, axis: Axes, out: None, keepdims: bool) -> Tensor:
    _refuse(out)
    if axis is None:
        return issue(op, x, keepdims=bool(keepdims))
    return issue(op, x, integers(axis, "axes"), keepdims=bool(keepdims), noop_with_empty_axes=1)


def _for_total(x: Tensor, dtype: _Type) -> Tensor:
    if dtype is not None:
        return cast(x, as_dtype(dtype))
    return (
        x if is_float(x.dtype) else cast(x, np.dtype(np.uint64) if x.dtype.kind == "u" else INT64)
    )


def _average_type(x: Tensor, dtype: _Type) -> DType:
    return as_dtype(dtype) if dtype is not None else x.dtype if is_float(x.dtype) else FLOAT64


def _one_axis(axis: Any) -> int:
    if np.ndim(axis) != 0:
        raise DTypeError(f"this takes one axis or None, not {axis!r:.80}")
    return int(integers(axis, "axes")[0])


def sum(
    x: Tensor, axis: Axes = None, dtype: _Type = None, out: None = None, keepdims: bool = False
) -> Tensor:
    """Adds up along the axes, or all of them."""
    return _reduce("ReduceSum", _for_total(x, dtype), axis, out, keepdims)


def prod(
    x: Tensor, axis: Axes = None, dtype: _Type = None, out: None = None, keepdims: bool = False
) -> Tensor:
    """Multiplies along the axes, or all of them."""
    return _reduce("ReduceProd", _for_total(x, dtype), axis, out, keepdims)


def mean(
    x: Tensor, axis: Axes = None, dtype: _Type = None, out: None = None, keepdims: bool = False
) -> Tensor:
    """Averages along the axes, or all of them."""
    return _reduce("ReduceMean", cast(x, _average_type(x, dtype)), axis, out, keepdims)


def min(x: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    """The least along the axes, or all of them."""
    return _reduce("ReduceMin", x, axis, out, keepdims)


def max(x: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    """The greatest along the axes, or all of them."""
    return _reduce("ReduceMax", x, axis, out, keepdims)


def any(x: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    """Whether any along the axes is not zero."""
    return max(cast(x, BOOL), axis, out, keepdims)


def all(x: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    """Whether none along the axes is zero."""
    return min(cast(x, BOOL), axis, out, keepdims)


def _find(op: str, x: Tensor, axis: int | None, out: None, keepdims: bool) -> Tensor:
    _refuse(out)
    numbers = cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
    if axis is not None:
        return issue(op, numbers, axis=_one_axis(axis), keepdims=bool(keepdims))
    found = issue(op, numbers.ravel(), keepdims=0)
    return found.reshape((1,) * x.ndim) if keepdims and first_shapeless(x) is None else found


def argmin(x: Tensor, axis: int | None = None, out: None = None, keepdims: bool = False) -> Tensor:
    """The index of the first least along an axis, or among all in row-major order."""
    return _find("ArgMin", x, axis, out, keepdims)


def argmax(x: Tensor, axis: int | None = None, out: None = None, keepdims: bool = False) -> Tensor:
    """The index of the first greatest along an axis, or among all in row-major order."""
    return _find("ArgMax", x, axis, out, keepdims)


def _wide_variance(x: Tensor, axis: Axes, out: None, ddof: float, keepdims: bool) -> Tensor:
    """In float32 at least, since squares soon overflow float16."""
    wide = cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    deviations = wide - mean(wide, axis, keepdims=True)
    squares = deviations * deviations
    if ddof == 0 or first_shapeless(x) is not None:
        return mean(squares, axis, None, out, keepdims)
    count = x.size if axis is None else math.prod(x.shape[i] for i in resolve_axes(x, axis))
    return sum(squares, axis, None, out, keepdims) / float(builtins.max(count - ddof, 0))


def var(
    x: Tensor,
    axis: Axes = None,
    dtype: _Type = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance, with a divisor of the count less `ddof`."""
    x = cast(x, _average_type(x, dtype))
    return cast(_wide_variance(x, axis, out, ddof, keepdims), x.dtype)


def std(
    x: Tensor,
    axis: Axes = None,
    dtype: _Type = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`."""
    x = cast(x, _average_type(x, dtype))
    return cast(issue("Sqrt", _wide_variance(x, axis, out, ddof, keepdims)), x.dtype)


def cumsum(x: Tensor, axis: int | None = None, dtype: _Type = None, out: None = None) -> Tensor:
    """The running totals along an axis, or of all in row-major order."""
    _refuse(out)
    terms = _for_total(x, dtype)
    return (
        issue("CumSum", terms.ravel(), 0)
        if axis is None
        else issue("CumSum", terms, _one_axis(axis))
    )
