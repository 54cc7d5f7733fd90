"""NumPy's indexing: reading through views and gathers, and assigning through scatters."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sluice import _native
from sluice._arithmetic import broadcasts_to, to_tensor
from sluice._errors import ArgumentError, DTypeError, IndexingError
from sluice._issue import BOOL, INT64, LARGEST, as_array, first_shapeless, issue

if TYPE_CHECKING:
    from sluice._tensor import Tensor


class _Picks(NamedTuple):
    """Positions along one axis."""

    positions: Any  # an int64 array or tensor
    from_mask: bool

    @property
    def rank(self) -> int:
        """A tensor from a mask could tell only after a wait."""
        return 1 if self.from_mask else len(self.positions.shape)


class _Key(NamedTuple):
    """An index that has been checked, with an entry for each axis once the new ones are added."""

    new_axes: list[int]
    entries: list[int | range | _Picks]
    picked_at: int  # the axis of the result at which those of the index arrays begin


def _read_item(item: Any) -> Any:
    """Returns None, Ellipsis, a slice, an int, or an array or tensor of integers or booleans."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if not isinstance(item, _native.Tensor):
        item = as_array(item, INT64 if isinstance(item, list | tuple) and not item else None)
    if item.dtype.kind not in "biu":
        raise IndexingError(
            f"an index is an integer, a slice, None, ... or an array of integers or booleans, not "
            f"{item.dtype}"
        )
    is_number = isinstance(item, np.ndarray) and item.ndim == 0 and item.dtype != BOOL
    return int(item) if is_number else item


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype == BOOL


def _width(item: Any) -> int:
    """How many of the tensor's axes it stands for."""
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _check_bounds(lowest: int, highest: int, axis: int, size: int) -> None:
    if lowest < -size or highest >= size:
        wrong = lowest if lowest < -size else highest
        raise IndexingError(f"index {wrong} is out of bounds for axis {axis} with size {size}")


def _read_slice(item: slice, size: int) -> range:
    try:
        return range(size)[item]
    except TypeError:
        raise DTypeError(f"a slice takes integers or None, not {item}") from None
    except ValueError as error:
        raise ArgumentError(str(error)) from None


def _read_entry(item: Any, axis: int, size: int) -> int | range | _Picks:
    if isinstance(item, slice):
        return _read_slice(item, size)
    if isinstance(item, int):
        _check_bounds(item, item, axis, size)
        return item % size
    if isinstance(item, np.ndarray) and item.size:
        _check_bounds(int(item.min()), int(item.max()), axis, size)
    return _Picks(item.astype(INT64), False)


def _check_mask(mask: Any, sizes: tuple[int, ...]) -> None:
    if mask.shape != sizes:
        raise IndexingError(f"a mask of shape {mask.shape} does not match axes of sizes {sizes}")


def _read_mask(mask: Any, sizes: tuple[int, ...]) -> list[_Picks]:
    _check_mask(mask, sizes)
    mask = mask if sizes else mask.reshape(1)
    if isinstance(mask, np.ndarray):
        return [_Picks(positions, True) for positions in mask.nonzero()]
    found = issue("NonZero", mask)
    return [_Picks(issue("Gather", found, axis), True) for axis in range(mask.ndim)]


def _read_key(items: list[Any], shape: tuple[int, ...]) -> _Key:
    spare = len(shape) - sum(map(_width, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexingError(f"too many indices, or ellipses, for a tensor of shape {shape}")
    new_axes: list[int] = []
    entries: list[int | range | _Picks] = []
    advanced: list[tuple[int, int]] = []  # each one's place in the key, and the ranges before it
    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(entries) - len(new_axes)
        if item is not None and item is not Ellipsis and not isinstance(item, slice):
            advanced.append((place, sum(isinstance(entry, range) for entry in entries)))
        if item is not Ellipsis and _width(item) == 0:
            new_axes.append(len(entries))
        if item is None or item is Ellipsis:
            entries += map(range, (1,) if item is None else shape[axis : axis + spare])
        elif _is_mask(item):
            entries += _read_mask(item, shape[axis : axis + item.ndim])
        else:
            entries.append(_read_entry(item, axis, shape[axis]))
    are_adjacent = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return _Key(new_axes, entries, advanced[0][1] if are_adjacent else 0)


def _bounds(entry: int | range) -> tuple[int, int, int]:
    """As Slice takes them: to it an end of -1 is the last element."""
    if isinstance(entry, int):
        return entry, entry + 1, 1
    if len(entry) <= 1:
        return _bounds(entry[0]) if entry else (0, 0, 1)
    return entry.start, entry.stop if entry.stop >= 0 else -LARGEST, entry.step


def _view(x: Tensor, key: _Key) -> Tensor:
    """Applies all but the index arrays."""
    x = issue("Unsqueeze", x, key.new_axes) if key.new_axes else x
    cuts = {i: _bounds(e) for i, e in enumerate(key.entries) if not isinstance(e, _Picks)}
    if not cuts:
        return x.copy()
    starts, ends, steps = zip(*cuts.values(), strict=True)
    x = issue("Slice", x, starts, ends, list(cuts), steps)
    gone = [axis for axis, entry in enumerate(key.entries) if isinstance(entry, int)]
    return issue("Squeeze", x, gone) if gone else x


def _coordinates(x: Tensor, picks: list[_Picks]) -> Tensor:
    """Broadcasts the index arrays together, and stacks them along a new last axis."""
    shapes = [each.positions.shape for each in picks if isinstance(each.positions, np.ndarray)]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexingError(f"index arrays of shapes {shapes} cannot be broadcast") from None
    columns = [issue("Unsqueeze", to_tensor(x.channel, p.positions, INT64), [-1]) for p in picks]
    zeros = functools.reduce(operator.add, columns) * 0
    return issue("Concat", *(column + zeros for column in columns), axis=-1)


def _gather(x: Tensor, key: _Key) -> Tensor:
    entries = [entry for entry in key.entries if not isinstance(entry, int)]
    picks = {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, _Picks)}
    others = [axis for axis in range(len(entries)) if axis not in picks]
    at = key.picked_at
    if len(picks) == 1:
        ((axis, only),) = picks.items()
        placed = x if axis == at else x.transpose(*others[:at], axis, *others[at:])
        return issue("Gather", placed, only.positions, axis=at)
    result = issue("GatherND", x.transpose(*picks, *others), _coordinates(x, list(picks.values())))
    if at == 0:
        return result
    rank = max(each.rank for each in picks.values())
    rest = range(rank, rank + len(others))
    return result.transpose(*rest[:at], *range(rank), *rest[at:])


def _items(key: Any) -> list[Any]:
    return [_read_item(item) for item in (key if isinstance(key, tuple) else (key,))]


def _slice_forwards(x: Tensor, key: slice) -> Tensor | None:
    """Slice clamps such bounds as Python does, so this need not wait for the shape."""
    bounds = (
        0 if key.start is None else key.start,
        LARGEST if key.stop is None else key.stop,
        1 if key.step is None else key.step,
    )
    if not all(type(bound) is int and abs(bound) <= LARGEST for bound in bounds) or bounds[2] < 1:
        return None
    start, stop, step = bounds
    return issue("Slice", x, [start], [stop], [0], [step])


def _passed_on(failed: Tensor, x: Tensor, into: Tensor | None = None) -> Tensor:
    """A tensor of `x`'s type that carries the failure."""
    return issue("CastLike", failed, x, into=into)


def get_item(x: Tensor, key: Any) -> Tensor:
    if isinstance(key, slice) and (part := _slice_forwards(x, key)) is not None:
        return part
    items = _items(key)
    if (failed := first_shapeless(x, *filter(_is_mask, items))) is not None:
        return _passed_on(failed, x)
    checked = _read_key(items, x.shape)
    has_picks = any(isinstance(entry, _Picks) for entry in checked.entries)
    return _gather(_view(x, checked), checked) if has_picks else _view(x, checked)


def _fit(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Returns `value` with as many axes as the part that it is assigned to."""
    padded = (1,) * len(shape) + value.shape
    extra, sizes = padded[: value.ndim], padded[value.ndim :]
    if math.prod(extra) != 1 or not broadcasts_to(sizes, shape):
        raise ArgumentError(f"a value of shape {value.shape} cannot be assigned to {shape}")
    return value.reshape(sizes)


def _fill(x: Tensor, mask: Tensor, value: Tensor) -> None:
    """Every chosen part gets the same value, so there is no need to wait for their count."""
    _check_mask(mask, x.shape[: mask.ndim])
    rest = x.shape[mask.ndim :]
    issue("Where", mask.reshape(mask.shape + (1,) * len(rest)), _fit(value, rest), x, into=x)


def _scatter(x: Tensor, items: list[Any], value: Tensor) -> None:
    """Indexing the elements' own numbers tells where each value goes, whatever the key."""
    numbers = issue("Range", to_tensor(x.channel, 0, INT64), x.size, 1).reshape(x.shape)
    places = get_item(numbers, tuple(items))
    if first_shapeless(places) is not None:  # a mask has failed
        _passed_on(places, x, into=x)
        return
    values = issue("Expand", _fit(value, places.shape), np.array(places.shape, INT64))
    if places.size:
        flat = issue("ScatterElements", x.ravel(), places.ravel(), values.ravel())
        issue("Identity", flat.reshape(x.shape), into=x)


def set_item(x: Tensor, key: Any, value: Any) -> None:
    items = _items(key)
    given = to_tensor(x.channel, value, x.dtype)
    if (failed := first_shapeless(x, given, *items)) is not None:
        _passed_on(failed, x, into=x)
    elif len(items) == 1 and _is_mask(items[0]) and given.ndim <= x.ndim - items[0].ndim:
        _fill(x, to_tensor(x.channel, items[0], BOOL), given)
    else:
        _scatter(x, items, given)
