"""NumPy's methods that rearrange a tensor's axes. All make views where the strides allow."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from sluice._convert import Array
from sluice._errors import DTypeError, IndexingError, RangeError
from sluice._issue import INT64, first_shapeless, issue

if TYPE_CHECKING:
    from sluice._tensor import Tensor


def integers(values: Any, what: str) -> Array:
    """Takes one whole number, or several."""
    listed = values if isinstance(values, tuple | list | range) or np.ndim(values) else [values]
    try:
        return np.array([operator.index(value) for value in listed], INT64)
    except TypeError:
        raise DTypeError(f"{what} must be whole numbers, not {values!r:.80}") from None
    except OverflowError:
        raise RangeError(f"{what} {values!r:.80} are out of range") from None


def resolve_axes(x: Tensor, axes: Any) -> list[int]:
    """Counts each from the front, which needs the shape."""
    listed: list[int] = integers(axes, "axes").tolist()
    if any(not -x.ndim <= axis < x.ndim for axis in listed):
        raise IndexingError(f"axis {axes} is out of range for a tensor of shape {x.shape}")
    return [axis % x.ndim for axis in listed]


def reshape(x: Tensor, *shape: Any) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    sizes = integers(shape[0] if len(shape) == 1 else shape, "sizes")
    return issue("Reshape", x, sizes, allowzero=1)


def ravel(x: Tensor) -> Tensor:
    """The elements along one axis, in row-major order."""
    return reshape(x, -1)


def transpose(x: Tensor, *axes: Any) -> Tensor:
    """Puts the axes in this order, or with none reverses them."""
    if not axes or axes[0] is None:
        return issue("Transpose", x)
    order: list[int] = integers(axes[0] if len(axes) == 1 else axes, "axes").tolist()
    return issue("Transpose", x, perm=[axis + len(order) if axis < 0 else axis for axis in order])


def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    if first_shapeless(x) is not None:
        return x.copy()
    order = list(range(x.ndim))
    first, second = resolve_axes(x, (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(x, order)


def squeeze(x: Tensor, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """Removes these axes of length 1, or all such."""
    return issue("Squeeze", x) if axis is None else issue("Squeeze", x, integers(axis, "axes"))
