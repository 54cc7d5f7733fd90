"""NumPy's arithmetic and comparisons, made of ONNX's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sluice import _native
from sluice._convert import DType
from sluice._errors import ArgumentError, DTypeError, RangeError
from sluice._issue import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    as_array,
    cast,
    constant,
    first_shapeless,
    is_float,
    issue,
)

if TYPE_CHECKING:
    from sluice._channel import Channel
    from sluice._tensor import Tensor

_INT8 = np.dtype(np.int8)
_UINT64 = np.dtype(np.uint64)

# Modulo 2**64 the powers of an odd number repeat after this many, and an even one's are 0 by then.
_POWER_PERIOD = 2**62

# Python's own numbers are weak: they take the type of the other operand if it is of their kind.
_WEAK = (bool, int, float)


def _operand(value: Any) -> Any:
    """Returns a tensor, an array or a weak number; None for anything else."""
    if isinstance(value, _native.Tensor) or type(value) in _WEAK:
        return value
    is_array = isinstance(value, list | tuple | int | float) or hasattr(value, "__array__")
    return as_array(value) if is_array else None


def _promote(a: Any, b: Any) -> DType:
    if type(a) in _WEAK:
        a, b = b, a
    dtype: DType = a.dtype
    if type(b) is float:
        return dtype if is_float(dtype) else FLOAT64
    if type(b) in _WEAK:
        return INT64 if dtype == BOOL and type(b) is int else dtype
    try:
        return np.promote_types(dtype, b.dtype)
    except TypeError:
        raise DTypeError(f"{dtype} and {b.dtype} have no type in common") from None


def _fits(number: int, dtype: DType) -> bool:
    return dtype.kind not in "iu" or np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def to_tensor(channel: Channel, value: Any, dtype: DType) -> Tensor:
    """Casts as NumPy does in an assignment."""
    if isinstance(value, _native.Tensor):
        tensor: Any = value
        return cast(tensor, dtype)
    try:
        if type(value) is int and not _fits(value, dtype):
            raise OverflowError
        with np.errstate(over="ignore"):
            array = np.array(value, dtype) if type(value) in _WEAK else as_array(value)
    except (OverflowError, ValueError):
        raise RangeError(f"{value!r:.80} is out of range for {dtype}") from None
    return constant(channel, as_array(array, dtype))


def _zero(x: Tensor) -> Any:
    return np.zeros((), x.dtype)


def _simple(op: str, on_booleans: str | None, a: Tensor, b: Tensor, into: Tensor | None) -> Tensor:
    if a.dtype != BOOL:
        return issue(op, a, b, into=into)
    if on_booleans is None:
        raise DTypeError("booleans cannot be subtracted; use ^")
    return issue(on_booleans, a, b, into=into)


def _bitwise(op: str, a: Tensor, b: Tensor, into: Tensor | None) -> Tensor:
    if is_float(a.dtype):
        raise DTypeError(f"&, | and ^ take booleans or integers, not {a.dtype}")
    return issue(op if a.dtype == BOOL else f"Bitwise{op}", a, b, into=into)


def _nonzero_divisor(b: Tensor) -> Tensor:
    """Dividing an integer by zero gives zero in NumPy, and is an error to the operators."""
    return issue("Where", issue("Equal", b, _zero(b)), np.ones((), b.dtype), b)


def _remainder(a: Tensor, b: Tensor, into: Tensor | None) -> Tensor:
    return issue("Mod", a, b if is_float(b.dtype) else _nonzero_divisor(b), into=into)


def _rounds_up(a: Tensor, b: Tensor, rest: Tensor) -> Tensor:
    """1 where the truncated quotient, which leaves `rest`, is above the floored one."""
    return cast(issue("Not", issue("Equal", rest, issue("Mod", a, b))), a.dtype)


def _floor_divide_floats(a: Tensor, b: Tensor) -> Tensor:
    """Flooring a / b would be wrong where it rounds up to a whole number, as in 1 // 0.1."""
    rest = issue("Mod", a, b, fmod=1)
    nearly = (a - rest) / b - _rounds_up(a, b, rest)
    floor = issue("Floor", nearly)
    whole = floor + cast(nearly - floor > 0.5, a.dtype)
    quotient = a / b
    return issue("Where", b == 0, quotient, issue("Where", nearly == 0, quotient * 0, whole))


def _floor_divide(a: Tensor, b: Tensor, into: Tensor | None) -> Tensor:
    if is_float(a.dtype):
        wide = FLOAT64 if a.dtype == FLOAT64 else FLOAT32
        return _store(cast(_floor_divide_floats(cast(a, wide), cast(b, wide)), a.dtype), into)
    divisor = _nonzero_divisor(b)
    floor = issue("Div", a, divisor) - _rounds_up(a, divisor, issue("Mod", a, divisor, fmod=1))
    return issue("Where", b == 0, _zero(a), floor, into=into)


def _power(a: Tensor, b: Tensor, into: Tensor | None) -> Tensor:
    if a.dtype.kind != "u":
        return issue("Pow", a, b, into=into)
    if b.dtype == _UINT64:  # so that it is not negative as an int64
        b = issue("Min", b, b % _POWER_PERIOD + _POWER_PERIOD)
    return _store(cast(issue("Pow", cast(a, INT64), cast(b, INT64)), a.dtype), into)  # both wrap


def _matmul(a: Tensor, b: Tensor, into: Tensor | None) -> Tensor:
    """Sums in int64 wrap as those of any narrower or unsigned type do."""
    real = FLOAT64 if a.dtype == FLOAT64 else FLOAT32
    wide = real if is_float(a.dtype) else INT64
    return _store(cast(issue("MatMul", cast(a, wide), cast(b, wide)), a.dtype), into)


def _store(x: Tensor, into: Tensor | None) -> Tensor:
    return x if into is None else issue("Identity", x, into=into)


# By NumPy's names. Each takes operands of the result's type, and where to store it.
_OPERATIONS: dict[str, Callable[[Tensor, Tensor, Tensor | None], Tensor]] = {
    "add": partial(_simple, "Add", "Or"),
    "subtract": partial(_simple, "Sub", None),
    "multiply": partial(_simple, "Mul", "And"),
    "divide": partial(_simple, "Div", None),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "power": _power,
    "matmul": _matmul,
    "bitwise_and": partial(_bitwise, "And"),
    "bitwise_or": partial(_bitwise, "Or"),
    "bitwise_xor": partial(_bitwise, "Xor"),
}

_COMPARISONS = {
    "equal": "Equal",
    "not_equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}

NAMES = frozenset({*_OPERATIONS, *_COMPARISONS})


def _compare_signs(op: str, a: Tensor, b: Tensor) -> Tensor:
    """For int64 beside uint64, which float64 tells apart only where one is negative."""
    negative = (a if a.dtype.kind == "i" else b) < 0
    rough = issue(op, cast(a, FLOAT64), cast(b, FLOAT64))
    return issue("Where", negative, rough, issue(op, cast(a, _UINT64), cast(b, _UINT64)))


def _compare(channel: Channel, name: str, a: Any, b: Any) -> Tensor:
    op, dtype = _COMPARISONS[name], _promote(a, b)
    if any(type(x) is int and not _fits(x, dtype) for x in (a, b)):
        a, b = ((math.inf if x > 0 else -math.inf) if type(x) is int else x for x in (a, b))
        dtype = FLOAT64
    if dtype == FLOAT64 and all(type(x) not in _WEAK and x.dtype.kind in "iu" for x in (a, b)):
        result = _compare_signs(op, to_tensor(channel, a, a.dtype), to_tensor(channel, b, b.dtype))
    else:
        dtype = _INT8 if dtype == BOOL else dtype
        result = issue(op, to_tensor(channel, a, dtype), to_tensor(channel, b, dtype))
    return issue("Not", result) if name == "not_equal" else result


def _result_type(name: str, a: Any, b: Any) -> DType:
    dtype = _promote(a, b)
    if name == "divide" and not is_float(dtype):
        return FLOAT64
    is_known = not isinstance(b, _native.Tensor)
    if name == "power" and dtype.kind == "i" and is_known and np.any(b < 0):
        raise ArgumentError("integers cannot be raised to negative powers")
    return _INT8 if dtype == BOOL and name in ("floor_divide", "remainder", "power") else dtype


def _check_in_place(name: str, target: Tensor, other: Any, dtype: DType) -> None:
    """These are raised at every level, since deferring them would lose the target's value."""
    both_floats = is_float(dtype) and is_float(target.dtype)
    if not both_floats and not np.can_cast(dtype, target.dtype, "same_kind"):
        raise DTypeError(f"the result of {name} is {dtype}, and cannot be stored in {target.dtype}")
    if type(other) in _WEAK or first_shapeless(target, other) is not None:
        return
    shape = other.shape
    if name == "matmul" and shape:
        fits = shape[-2:] == target.shape[-1:] * 2 and broadcasts_to(shape[:-2], target.shape[:-2])
    else:
        fits = broadcasts_to(shape, target.shape)
    if not fits:
        raise ArgumentError(
            f"{name} in place needs a result of shape {target.shape}; the other operand is {shape}"
        )


def broadcasts_to(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size in (1, full) for size, full in pairs)


def operate(own: Tensor, name: str, left: Any, right: Any, in_place: bool) -> Any:
    """`own` is one of the two operands. Returns NotImplemented if the other is no kind of array."""
    a, b = _operand(left), _operand(right)
    if a is None or b is None:
        return NotImplemented
    channel = own.channel
    if any(isinstance(x, _native.Tensor) and x.channel is not channel for x in (a, b)):
        raise ArgumentError("the tensor belongs to another channel")
    if name in _COMPARISONS:
        return _compare(channel, name, a, b)
    dtype = _result_type(name, a, b)
    if in_place:
        _check_in_place(name, own, b, dtype)
    into = own if in_place and dtype == own.dtype else None
    result = _OPERATIONS[name](to_tensor(channel, a, dtype), to_tensor(channel, b, dtype), into)
    return _store(cast(result, own.dtype), own) if in_place and into is None else result


def negative(x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        raise DTypeError("booleans cannot be negated; use ~")
    return 0 - x if x.dtype.kind == "u" else issue("Neg", x)


def absolute(x: Tensor) -> Tensor:
    return issue("Identity" if x.dtype == BOOL else "Abs", x)


def invert(x: Tensor) -> Tensor:
    if is_float(x.dtype):
        raise DTypeError(f"~ takes booleans or integers, not {x.dtype}")
    return issue("Not" if x.dtype == BOOL else "BitwiseNot", x)
