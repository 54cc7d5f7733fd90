"""What modules and optimisers share: checking settings, and updating and restoring state."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sluice._convert import DType
from sluice._errors import ArgumentError, DTypeError
from sluice._gradients import no_grad
from sluice._issue import FLOAT32, as_array, constant, issue
from sluice._tensor import Tensor

if TYPE_CHECKING:
    from sluice._channel import Channel

_DOMAIN = b"sluice.training"


def real_number(value: object, what: str, *, most: float = math.inf, below: bool = False) -> float:
    """Checks a finite setting from 0 to `most`, or to just `below` it."""
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"{what} must be a number, not {value!r:.80}")
    number = float(value)
    if not 0 <= number <= most or math.isinf(number) or (below and number == most):
        bound = "finite" if math.isinf(most) else f"{'below' if below else 'at most'} {most:g}"
        raise ArgumentError(f"{what} must be at least 0 and {bound}, not {number}")
    return number


def vector(channel: Channel, *values: float) -> Tensor:
    return constant(channel, np.array(values, FLOAT32))


def update(row: bytes, target: Tensor, *inputs: Tensor) -> None:
    """Issues a row of src/ops/training/optimizers.c. The caller has switched recording off."""
    target.channel._apply(row, (target, *inputs), (), 1, (target,), _DOMAIN, 0, b"")


def update_unless_failed(row: bytes, target: Tensor, *inputs: Tensor) -> None:
    """As `update`, but the target keeps its value if an input has failed, or later does."""
    new = target.copy()
    update(row, new, *inputs)
    target.channel._apply(b"OrElse", (new, target), (), 1, (target,), _DOMAIN, 0, b"")


def await_success(source: Tensor) -> None:
    """Raises its failure, which in an update would take the old value with it."""
    if source.residence == "pending":
        source[(slice(0, 1),) * source.ndim].numpy()
    if source.residence == "failed":
        source.numpy()


def check_names(state: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for problem, names in (
        ("lacks", [name for name in expected if name not in state]),
        ("has the unknown", [name for name in state if name not in expected]),
    ):
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise ArgumentError(f"the state {problem} entry {names[0]!r}{more}")


def checked_entry(
    channel: Channel, name: str, value: object, shape: tuple[int, ...], dtype: DType
) -> Tensor:
    """Returns a tensor of its own for one entry of a state, which may be an array."""
    given = value if isinstance(value, Tensor) else as_array(value)
    if given.shape != shape or given.dtype != dtype:
        raise ArgumentError(
            f"the state's {name!r} is {given.dtype} {list(given.shape)}, "
            f"and must be {dtype} {list(shape)}"
        )
    if not isinstance(given, Tensor) or given.channel is not channel:
        return channel.put(np.asarray(given))
    await_success(given)
    return given.detach()


def assign_state(own: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
    """Gives each tensor of `own` the value of its name; or raises, and changes nothing."""
    check_names(state, own)
    values = [
        checked_entry(x.channel, name, state[name], x.shape, x.dtype) for name, x in own.items()
    ]
    with no_grad():
        for tensor, value in zip(own.values(), values, strict=True):
            issue("Identity", value, into=tensor)
