"""Optimisers, with PyTorch's arithmetic. They queue updates in place, and do not wait for them."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from sluice._errors import ArgumentError, DTypeError
from sluice._gradients import no_grad
from sluice._issue import FLOAT32, FLOAT64, INT64, issue
from sluice._state import await_success, check_names, checked_entry, real_number, update, vector
from sluice._tensor import Tensor

__all__ = ["SGD", "AdamW", "Optimizer", "clip_grad_norm"]

_Parameters: TypeAlias = Mapping[str, Tensor] | Iterable[Tensor]


def _by_name(parameters: _Parameters) -> dict[str, Tensor]:
    """A tensor that is given twice, as tied weights are, keeps only its first name."""
    if isinstance(parameters, Tensor) or not isinstance(parameters, Iterable):
        raise DTypeError("parameters must be a dict or an iterable of tensors")
    pairs = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
    unique: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in pairs:
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"parameter {name!r} is a {type(tensor).__name__}, not a Tensor")
        if tensor.dtype != FLOAT32:
            raise DTypeError(f"parameter {name!r} is {tensor.dtype}; only float32 can be optimised")
        if tensor._tracking() == (True, False):
            raise ArgumentError(f"{name!r} is computed from a parameter, and is not one itself")
        unique.setdefault(id(tensor), (str(name), tensor))
    if len({tensor.channel for _, tensor in unique.values()}) != 1:
        raise ArgumentError("there must be some parameters, and all on one channel")
    return dict(unique.values())


class Optimizer(abc.ABC):
    """What the optimisers share. A parameter gets its state at its first step with a gradient."""

    # Slots, so that assigning to a setting that is fixed, or misspelt, is an error.
    __slots__ = ("__weakref__", "_channel", "_lr", "_parameters", "_slots", "_state", "_steps")

    def __init__(self, parameters: _Parameters, lr: float, slots: tuple[str, ...]) -> None:
        self._parameters = _by_name(parameters)
        self._channel = next(iter(self._parameters.values())).channel
        self._slots = slots  # the names of each parameter's state
        self._state: dict[str, list[Tensor]] = {}
        self._steps: dict[str, int] = {}
        self.lr = lr

    @property
    def lr(self) -> float:
        """The learning rate, which may be set between steps."""
        return self._lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self._lr = real_number(rate, "lr")

    @abc.abstractmethod
    def _update(self, parameter: Tensor, gradient: Tensor, state: list[Tensor], step: int) -> None:
        """Steps are counted from 1, for each parameter."""

    def step(self) -> None:
        """Queues the update of each parameter that has a gradient, once all are computed.

        If one has failed, as after a bad label, it raises that and changes nothing.
        """
        with no_grad():
            for parameter in self._parameters.values():
                if (gradient := parameter.grad) is not None:
                    await_success(gradient)
            for name, parameter in self._parameters.items():
                if (gradient := parameter.grad) is None:
                    continue
                if name not in self._state:  # views of one zero, until the update writes them
                    zero = self._channel.put(np.float32(0), device=parameter.device)
                    shape = np.array(parameter.shape, INT64)
                    self._state[name] = [issue("Expand", zero, shape) for _ in self._slots]
                self._steps[name] = self._steps.get(name, 0) + 1
                self._update(parameter, gradient, self._state[name], self._steps[name])

    def zero_grad(self) -> None:
        """Sets each parameter's `grad` to None."""
        for parameter in self._parameters.values():
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        """Returns the learning rate, the step counts, and the live tensors of the state."""
        state = {"lr": self._channel.put(self._lr)}
        for name, step in self._steps.items():
            state[f"{name}.step"] = self._channel.put(step, dtype=INT64)
            for slot, tensor in zip(self._slots, self._state[name], strict=True):
                state[f"{name}.{slot}"] = tensor
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the place of all that `state_dict` returns; or raises, and changes nothing."""
        stepped = [name for name in self._parameters if f"{name}.step" in state]
        forms: dict[str, Any] = {"lr": ((), FLOAT64)}
        for name in stepped:
            forms[f"{name}.step"] = (), INT64
            for slot in self._slots:
                forms[f"{name}.{slot}"] = self._parameters[name].shape, FLOAT32
        check_names(state, forms)
        given = {key: checked_entry(self._channel, key, state[key], *forms[key]) for key in forms}
        steps = {name: int(given[f"{name}.step"]) for name in stepped}
        for name, step in steps.items():
            real_number(step, f"the state's '{name}.step'")
        self.lr = float(given["lr"])
        self._steps = steps
        self._state = {name: [given[f"{name}.{slot}"] for slot in self._slots] for name in stepped}


class SGD(Optimizer):
    """Stochastic gradient descent. Weight decay is added to the gradient."""

    __slots__ = ("_decay", "_momentum", "_nesterov")

    def __init__(
        self,
        parameters: _Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        self._momentum = real_number(momentum, "momentum")
        self._decay = real_number(weight_decay, "weight_decay")
        self._nesterov = nesterov
        if nesterov and not momentum:
            raise ArgumentError("nesterov needs a momentum")
        super().__init__(parameters, lr, ("momentum_buffer",) if momentum else ())

    def _update(self, parameter: Tensor, gradient: Tensor, state: list[Tensor], step: int) -> None:
        channel, momentum, decay = self._channel, self._momentum, self._decay
        if momentum:
            decayed = [parameter] if decay else []
            update(b"Velocity", state[0], vector(channel, momentum, decay), gradient, *decayed)
        if momentum and not self._nesterov:
            update(b"SgdStep", parameter, vector(channel, self._lr, 0, 0), *state)
        else:
            numbers = vector(channel, self._lr, decay, momentum)
            update(b"SgdStep", parameter, numbers, gradient, *state)


class AdamW(Optimizer):
    """Adam, with weight decay that is kept apart from the gradient."""

    __slots__ = ("_betas", "_decay", "_eps")

    def __init__(
        self,
        parameters: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        if np.shape(betas) != (2,):
            raise ArgumentError(f"betas must be two numbers, not {betas!r:.80}")
        self._betas = [real_number(beta, "each of betas", most=1, below=True) for beta in betas]
        self._eps = real_number(eps, "eps")
        self._decay = real_number(weight_decay, "weight_decay")
        super().__init__(parameters, lr, ("exp_avg", "exp_avg_sq"))

    def _update(self, parameter: Tensor, gradient: Tensor, state: list[Tensor], step: int) -> None:
        channel, (first, second), (mean, square) = self._channel, self._betas, state
        update(b"MovingAverage", mean, vector(channel, 1 - first, 1), gradient)
        update(b"MovingSquare", square, vector(channel, second, 1 - second), gradient)
        size, root = self._lr / (1 - first**step), math.sqrt(1 - second**step)
        numbers = vector(channel, 1 - self._lr * self._decay, size, root, self._eps)
        update(b"AdamStep", parameter, numbers, mean, square)


def _sum_of_squares(x: Tensor) -> Tensor:
    """Row by row, so that a tensor which does not fit can be sliced."""
    if x.ndim < 2:
        return issue("ReduceSumSquare", x, keepdims=0).astype(FLOAT64)
    rows = issue("ReduceSumSquare", x, np.arange(1, x.ndim), keepdims=0)
    return rows.astype(FLOAT64).sum()


def clip_grad_norm(parameters: _Parameters, max_norm: float) -> Tensor:
    """Scales the gradients so that their joint Euclidean norm is at most `max_norm`.

    Returns the norm that they had, and does not wait for it.
    """
    limit = math.inf if max_norm == math.inf else real_number(max_norm, "max_norm")
    tensors = list(_by_name(parameters).values())
    with no_grad():
        total = tensors[0].channel.put(0.0)
        for parameter in tensors:
            if (gradient := parameter.grad) is not None:
                total = total + _sum_of_squares(gradient)
        norm = issue("Sqrt", total).astype(FLOAT32)
        factor = issue("Min", limit / (norm + 1e-6), np.float32(1))
        for parameter in tensors:
            if (gradient := parameter.grad) is not None:
                parameter.grad = None  # so that the update may reuse its memory
                try:
                    update(b"Rescale", gradient, factor)
                finally:
                    parameter.grad = gradient
    return norm
