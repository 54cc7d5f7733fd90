"""A tensor on a channel, with the methods of a NumPy array."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from sluice import _arithmetic, _indexing, _native, _reductions, _shapes
from sluice._convert import Array, DType, encode, find_dtype, from_elements
from sluice._errors import ArgumentError, DTypeError, Error, ExchangeError, UnsupportedError
from sluice._gradients import no_grad
from sluice._issue import as_dtype, cast, issue

# In the order of sl_residence.
Residence: TypeAlias = Literal["pending", "resident", "host", "disk", "dropped", "failed"]
_RESIDENCES: tuple[Residence, ...] = get_args(Residence)

_DLPACK_CPU = (1, 0)

_Binary: TypeAlias = Callable[["Tensor", Any], "Tensor"]


def _binary(name: str, *, reflected: bool = False, in_place: bool = False) -> _Binary:
    def method(self: Tensor, other: Any) -> Any:
        left, right = (other, self) if reflected else (self, other)
        return _arithmetic.operate(self, name, left, right, in_place)

    return method


def _all_forms(name: str) -> tuple[_Binary, _Binary, _Binary]:
    return _binary(name), _binary(name, reflected=True), _binary(name, in_place=True)


class Tensor(_native.Tensor):
    """Made by a `Channel`. A tensor is a value: updating it in place changes no other tensor."""

    __slots__ = ("__weakref__", "_was_parameter")
    _was_parameter: bool  # unset in most tensors

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        dtype = find_dtype(self._dtype)
        if dtype is None:
            raise UnsupportedError(f"NumPy has no type for {_native.dtype_name(self._dtype)}")
        return dtype

    @property
    def device(self) -> str:
        """The name of the device that it belongs to."""
        return self._describe()[0]

    @property
    def residence(self) -> Residence:
        """Where its value is at this moment."""
        return _RESIDENCES[self._describe()[1]]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of its elements together."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def requires_grad(self) -> bool:
        """Whether it is a parameter, or was computed from one. Clearing it freezes a parameter."""
        return self._tracking()[0]

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self._require_gradient(bool(required))
        if self._tracking()[1]:
            self._was_parameter = True

    @property
    def _is_parameter(self) -> bool:
        """Frozen or not; the library knows only of those that are not."""
        return hasattr(self, "_was_parameter")

    @property
    def grad(self) -> Tensor | None:
        """A parameter's gradient, summed over each `backward` since it was last set to None."""
        return self._get_gradient()

    @grad.setter
    def grad(self, gradient: Tensor | Array | None) -> None:
        self._set_gradient(self._like_itself(gradient))

    def backward(
        self, gradient: Tensor | Array | None = None, *, retain_graph: bool = False
    ) -> None:
        """Queues the commands that add to the `grad` of each parameter that it was computed from.

        `gradient` is its own, and may be left out if it has one element. What was saved for this is
        let go as it is used, unless `retain_graph` is true.
        """
        self._backward(self._like_itself(gradient), retain_graph)

    def _like_itself(self, value: Tensor | Array | None) -> Tensor | None:
        if value is None or isinstance(value, Tensor):
            return value
        return self.channel.put(value, dtype=self.dtype)

    def detach(self) -> Tensor:
        """Returns a tensor of the same value, through which no gradient passes."""
        with no_grad():
            return self.copy()

    def numpy(self) -> Array:
        """Returns a copy of its value. Waits for nothing that was issued after it."""
        return from_elements(*self._get())

    def tolist(self) -> Any:
        """Returns its value as nested lists."""
        return self.numpy().tolist()

    def item(self) -> Any:
        """Returns its only element as a Python number."""
        if self.size != 1:
            raise ArgumentError(f"a tensor of shape {self.shape} is not a single number")
        return self.numpy().item()

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Returns a tensor of its elements cast to `dtype`."""
        converted = cast(self, as_dtype(dtype))
        return self.copy() if converted is self else converted

    def copy(self) -> Tensor:
        """Returns a tensor of the same value. The two share memory until one is updated."""
        return issue("Identity", self)

    def to(self, device: str) -> Tensor:
        """Returns a tensor of the same value on `device`."""
        place = encode(device, "device")
        return self.channel._apply(b"Identity", (self,), (), 1, (), b"", 0, place)[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("this would copy the tensor; numpy.from_dlpack does not")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Keeps `array + tensor` on the channel. Any other function is given the values."""
        name = "divide" if ufunc is np.true_divide else ufunc.__name__
        if method == "__call__" and not options and name in _arithmetic.NAMES:
            return self._operate(name, inputs[0], inputs[1], False)
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(x, Tensor) for x in written):
            return NotImplemented
        arrays = [x.numpy() if isinstance(x, Tensor) else x for x in inputs]
        options = {key: x.numpy() if isinstance(x, Tensor) else x for key, x in options.items()}
        return getattr(ufunc, method)(*arrays, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """A tensor on another device is lent as a copy on the CPU."""
        return _DLPACK_CPU

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Lends its memory for reading. It stays in place until the consumer lets go."""
        if stream not in (None, -1) or dl_device not in (None, _DLPACK_CPU):
            raise ExchangeError("a tensor can be lent only on the CPU, and with no stream")
        if copy is False and self.device != "cpu":
            raise ExchangeError(f"a tensor on {self.device} cannot be lent without a copy")
        versioned = max_version is not None and max_version[0] >= 1
        on_cpu = self.to("cpu")
        if not copy:
            capsule, goes_backwards = on_cpu._lend(versioned, False)
            if copy is False or not goes_backwards:  # PyTorch cannot take negative strides
                return capsule
        fresh = issue("Where", self.channel.put(True, device="cpu"), on_cpu, on_cpu)
        return fresh._lend(versioned, True)[0]

    def __repr__(self) -> str:
        try:
            text = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
            device = "" if self.device == "cpu" else f", device={self.device!r}"
        except Error as error:
            return f"<Tensor with no value: {error}>"
        shape = f", shape={self.shape}" if self.size == 0 or "..." in text else ""
        return f"Tensor({text}{shape}, dtype={self.dtype}{device})"

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in self.numpy()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise DTypeError("only an integer tensor with no axes can stand for an integer")
        return operator.index(self.item())

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        """That of a parameter is one of its own, so that a module's copy can be trained."""
        if not self._is_parameter:
            return self.copy()
        copied = self.detach()
        copied.requires_grad, copied._was_parameter = self.requires_grad, True
        return copied

    # +, -, *, / and @ are the base class's, which calls this for what it cannot do itself.
    _operate = _arithmetic.operate

    __imatmul__ = _binary("matmul", in_place=True)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_forms("floor_divide")
    __mod__, __rmod__, __imod__ = _all_forms("remainder")
    __pow__, __rpow__, __ipow__ = _all_forms("power")
    __and__, __rand__, __iand__ = _all_forms("bitwise_and")
    __or__, __ror__, __ior__ = _all_forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _all_forms("bitwise_xor")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")
    __hash__ = object.__hash__
    __neg__ = _arithmetic.negative
    __pos__ = copy
    __abs__ = _arithmetic.absolute
    __invert__ = _arithmetic.invert

    __getitem__ = _indexing.get_item
    __setitem__ = _indexing.set_item

    reshape = _shapes.reshape
    ravel = flatten = _shapes.ravel
    transpose = _shapes.transpose
    swapaxes = _shapes.swapaxes
    squeeze = _shapes.squeeze

    sum = _reductions.sum
    prod = _reductions.prod
    mean = _reductions.mean
    min = _reductions.min
    max = _reductions.max
    argmin = _reductions.argmin
    argmax = _reductions.argmax
    any = _reductions.any
    all = _reductions.all
    var = _reductions.var
    std = _reductions.std
    cumsum = _reductions.cumsum
