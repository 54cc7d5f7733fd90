"""Channels: tensor code one operation at a time."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Self

from numpy.typing import DTypeLike

from sluice import _native, _operators
from sluice._convert import LARGEST_COUNT, FilePath, encode, text_option, whole_number
from sluice._errors import ArgumentError, Error, ExchangeError
from sluice._issue import as_array, as_dtype, constant, encode_attribute, type_number
from sluice._onnx_module import OnnxModule
from sluice._tensor import Tensor

_MOST_OUTPUTS = 2**20  # so that a wrong count is refused before its tables are allocated


def _capsule(source: Any) -> object:
    try:
        return source.__dlpack__(max_version=(1, 0))
    except TypeError:  # it is older than the versioned capsules
        return source.__dlpack__()


class Channel(_native.Channel):
    """Made by `Runtime.channel`. Calls return at once while a worker computes.

    Any thread may use it. It lives as long as any of its tensors does, or until it is closed.
    """

    __slots__ = ("__weakref__",)

    def put(
        self,
        value: object,
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        shared: bool = True,
        requires_grad: bool = False,
    ) -> Tensor:
        """Takes a snapshot of an array, a number or a list, with the type that NumPy gives it.

        Equal values of up to 256 bytes use the same memory, unless `shared` is false. With
        `requires_grad` it is a parameter.
        """
        array = as_array(value, None if dtype is None else as_dtype(dtype))
        tensor = self._put(array, type_number(array.dtype), text_option(device, "device"), shared)
        if requires_grad:
            tensor.requires_grad = True
        return tensor

    def from_dlpack(self, source: Any) -> Tensor:
        """Wraps an array's memory with no copy. `source` has `__dlpack__`, or is a capsule.

        The channel never writes to it, and it must not change while the tensor or its results are
        in use.
        """
        try:
            return self._wrap(_capsule(source) if hasattr(source, "__dlpack__") else source)
        except (ArgumentError, BufferError, RuntimeError) as error:
            raise ExchangeError(f"cannot share this {type(source).__name__}: {error}") from None

    def apply(
        self,
        op: str,
        /,
        *inputs: object,
        outputs: int | None = None,
        domain: str = "",
        opset: int | None = None,
        **attributes: object,
    ) -> Any:
        """Issues an ONNX operator. Returns a Tensor, or a tuple for a Split or several outputs.

        An input that is not a tensor is put, and None leaves one out. `opset` is by default the
        newest that has the attributes given.
        """
        name, domain_name = encode(op, "an operator"), encode(domain, "domain")
        given = {key: value for key, value in attributes.items() if value is not None}
        onnx_op = op if domain in ("", "ai.onnx") else ""
        if onnx_op == "Constant":
            return self.put(_operators.constant_value(inputs, given))
        if onnx_op:
            given = {key: _operators.typed_attribute(op, key, given[key]) for key in given}
        if opset is None:
            version = _operators.implied_opset(onnx_op, given)
        else:
            version = whole_number(opset, "opset", 1, LARGEST_COUNT)
        count = _operators.implied_outputs(onnx_op, inputs, given) if outputs is None else outputs
        results = self._apply(
            name,
            self._put_inputs(_operators.typed_inputs(onnx_op, inputs)),
            tuple(encode_attribute(key, value) for key, value in given.items()),
            whole_number(count, "the number of outputs", 1, _MOST_OUTPUTS),
            (),
            domain_name,
            version,
            b"",
        )
        return results if len(results) > 1 or onnx_op == "Split" else results[0]

    def _put_inputs(self, inputs: list[Any]) -> tuple[Tensor | None, ...]:
        """With no tensor to say where the result lives, the first goes to the channel's device."""
        if inputs and inputs[0] is not None and not any(isinstance(x, Tensor) for x in inputs):
            inputs[0] = self.put(inputs[0])
        return tuple(
            x if x is None or isinstance(x, Tensor) else constant(self, as_array(x)) for x in inputs
        )

    def load(self, path: FilePath, *, trainable: bool = False) -> OnnxModule:
        """Puts an ONNX file's weights on the channel, and returns a module that issues its graph.

        A trainable one starts in training mode. Otherwise its parameters start frozen.
        """
        return OnnxModule(self, path, trainable)

    def sync(self) -> None:
        """Waits for every command so far, and raises the first failure not yet seen."""
        self._sync()

    def close(self) -> None:
        """Syncs, and whatever that raises, deletes every tensor. May be repeated."""
        self._close()

    @property
    def closed(self) -> bool:
        """Whether it has been closed, by itself or with its Runtime."""
        return self._is_closed()

    def trace(self) -> str:
        """Returns Chrome trace JSON of what has ended so far. It also works after `close`."""
        text = self._trace()
        if text is None:
            raise ArgumentError("the channel has no trace; make it with trace=True")
        return text

    @property
    def async_level(self) -> int:
        """Which errors a call raises itself: none (2), the caller's (1) or all (0)."""
        return self._get_settings()[0]

    @async_level.setter
    def async_level(self, level: int) -> None:
        self._change_setting(0, whole_number(level, "async_level", 0, 2))

    @property
    def swap_enabled(self) -> bool:
        """Whether tensors may be swapped out, by `swap_out` or to make room."""
        return self._get_settings()[1]

    @swap_enabled.setter
    def swap_enabled(self, enabled: bool) -> None:
        self._change_setting(1, bool(enabled))

    @property
    def drop_enabled(self) -> bool:
        """Whether tensors may be dropped, by `drop` or to make room."""
        return self._get_settings()[2]

    @drop_enabled.setter
    def drop_enabled(self, enabled: bool) -> None:
        self._change_setting(2, bool(enabled))

    @property
    def max_recomputes(self) -> int:
        """How often one tensor is recomputed, before it is swapped instead."""
        return self._get_settings()[3]

    @max_recomputes.setter
    def max_recomputes(self, count: int) -> None:
        self._change_setting(3, whole_number(count, "max_recomputes", 0, LARGEST_COUNT))

    def __enter__(self) -> Self:
        return self

    def _close_quietly(self) -> None:
        with contextlib.suppress(Error):
            self.close()

    def _abandon(self) -> None:
        """Only a whole Runtime's commands can be cancelled, so another thread waits for these."""
        threading.Thread(target=self._close_quietly, name="sluice-close", daemon=True).start()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._abandon()
            return
        try:
            if kind is None:
                self.close()
            else:  # a deferred failure must not hide the exception that is on its way out
                self._close_quietly()
        except KeyboardInterrupt:
            self._abandon()
            raise
