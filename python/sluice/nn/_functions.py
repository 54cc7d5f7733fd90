"""Losses, activations and pools: what has no state."""

from __future__ import annotations

from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from sluice._convert import whole_number
from sluice._errors import ArgumentError, DTypeError, IndexingError
from sluice._issue import LARGEST, as_array, issue
from sluice._tensor import Tensor

Pair: TypeAlias = int | tuple[int, int]
Reduction: TypeAlias = Literal["mean", "sum", "none"]


def pair(value: Pair, what: str, least: int = 1) -> list[int]:
    both = value if isinstance(value, tuple | list) else (value, value)
    if len(both) != 2:
        raise ArgumentError(f"{what} must be one number or two, not {value!r:.80}")
    return [whole_number(each, what, least, LARGEST) for each in both]


def tensor(value: object, what: str = "the input") -> Tensor:
    if not isinstance(value, Tensor):
        raise DTypeError(f"{what} is a {type(value).__name__}; make it a Tensor with Channel.put")
    return value


def _check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r:.80}")


def cross_entropy(
    logits: Tensor,
    labels: Tensor | ArrayLike,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """The loss of logits [batch, classes, ...] for integer labels [batch, ...].

    Labels that are given as an array are checked at once, and a tensor's only when it runs.
    """
    _check_reduction(reduction)
    shape = tensor(logits, "logits").shape
    given = labels if isinstance(labels, Tensor) else as_array(labels)
    if given.dtype.kind not in "iu":
        raise DTypeError(f"labels must be integers, not {given.dtype}")
    if len(shape) < 2 or given.shape != shape[:1] + shape[2:]:
        raise ArgumentError(
            f"logits {list(shape)} and labels {list(given.shape)} must be "
            "[batch, classes, ...] and [batch, ...]"
        )
    if not isinstance(given, Tensor):
        wrong = given[((given < 0) | (given >= shape[1])) & (given != ignore_index)]
        if wrong.size:
            raise IndexingError(f"label {wrong[0]} is not one of {shape[1]} classes")
    return issue(
        "SoftmaxCrossEntropyLoss",
        logits,
        given.astype("int64"),
        ignore_index=ignore_index,
        reduction=reduction,
    )


def mse_loss(
    prediction: Tensor, target: Tensor | ArrayLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """The squared error. The shapes must be equal: nothing is broadcast."""
    _check_reduction(reduction)
    channel = tensor(prediction, "the prediction").channel
    wanted = target if isinstance(target, Tensor) else channel.put(target, dtype=prediction.dtype)
    if wanted.shape != prediction.shape:
        raise ArgumentError(
            f"the prediction is {list(prediction.shape)}, and the target {list(wanted.shape)}"
        )
    error = prediction - wanted
    squares = error * error
    return (
        squares if reduction == "none" else squares.sum() if reduction == "sum" else squares.mean()
    )


def relu(x: Tensor) -> Tensor:
    """The larger of each element and zero."""
    return issue("Relu", tensor(x))


def gelu(x: Tensor) -> Tensor:
    """The exact form, with the error function."""
    return issue("Gelu", tensor(x))


def _pool(
    op: str, x: Tensor, size: Pair, stride: Pair | None, padding: Pair, **more: int
) -> Tensor:
    return issue(
        op,
        tensor(x),
        into=None,
        kernel_shape=pair(size, "kernel_size"),
        strides=pair(size if stride is None else stride, "stride"),
        pads=pair(padding, "padding", 0) * 2,
        **more,
    )


def max_pool2d(
    x: Tensor, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0
) -> Tensor:
    """The stride is by default the kernel's size."""
    return _pool("MaxPool", x, kernel_size, stride, padding)


def avg_pool2d(
    x: Tensor, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0
) -> Tensor:
    """The stride is by default the kernel's size. Padding counts as zeros."""
    return _pool("AveragePool", x, kernel_size, stride, padding, count_include_pad=1)
