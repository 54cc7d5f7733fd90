"""A loaded model: what it takes and gives, and how to run it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sluice import _native
from sluice._closing import Closing
from sluice._convert import (
    NUMBERS,
    Array,
    DType,
    Outputs,
    encode,
    find_dtype,
    from_elements,
    to_array,
    whole_number,
)
from sluice._errors import ArgumentError, UnsupportedError
from sluice._future import Future, cancel_runs

_Shape = tuple[int | str | None, ...]
_Input = tuple[bytes, Array | tuple[Array, ...], int]
_Inputs = Mapping[str, ArrayLike | Sequence[ArrayLike] | None]
_KINDS = ("tensor", "sequence", "none", "other")


@dataclass(frozen=True)
class Port:
    """An input or output as the model declares it."""

    name: str
    dtype: DType | str
    """The type's name, where NumPy has no such type."""
    shape: _Shape | None
    """A free dimension is its name, or None. The whole is None if the rank is not declared."""
    kind: str = "tensor"
    """Or "sequence", a list of such tensors; or "other", which cannot be run."""
    optional: bool = False
    """If so, its value may be None."""

    def __str__(self) -> str:
        around = "optional " * self.optional + "sequence of " * (self.kind == "sequence")
        if self.shape is None:
            return f"{around}{self.dtype}"
        dims = ",".join("?" if dim is None else str(dim) for dim in self.shape)
        return f"{around}{self.dtype} [{dims}]"


@dataclass(frozen=True)
class Stretch:
    """Nodes that follow each other on one device."""

    device: str
    nodes: int
    first_node: str
    last_node: str


def make_port(name: str, number: int, shape: _Shape | None, kind: int, optional: int) -> Port:
    dtype = find_dtype(number)
    named = _native.dtype_name(number) if dtype is None else dtype
    return Port(name, named, shape, _KINDS[kind], bool(optional))


def describe_ports(inputs: list[Port], outputs: list[Port]) -> str:
    return " -> ".join(
        "(" + ", ".join(f"{port.name!r}: {port}" for port in ports) + ")"
        for ports in (inputs, outputs)
    )


def _seconds(timeout: object) -> float:
    if not isinstance(timeout, Real) or isinstance(timeout, bool) or not float(timeout) >= 0:
        raise ArgumentError(f"timeout must be None or seconds from 0 up, not {timeout!r:.80}")
    return max(float(timeout), 1e-9)  # to the library, zero means none


def _handles_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _name_outputs(
    names: list[str], out: Mapping[str, Array] | None, results: _native._Results
) -> Outputs:
    made, trace = results
    outputs = Outputs()
    for index, result in enumerate(made):
        name = names[index]
        if isinstance(result, list):
            outputs[name] = [from_elements(*item) for item in result]
        elif result is not None:
            outputs[name] = from_elements(*result) if result else None
        elif out is not None:
            outputs[name] = out[name]
    if trace is not None:
        outputs.trace = trace
    return outputs


class Model(Closing):
    """Made by `Runtime.load`. Any number of threads may run one model at once.

    Its attributes are what the file declares. `overridable` are the initializers that a run may be
    given in place of the file's.
    """

    inputs: list[Port]
    outputs: list[Port]
    overridable: list[Port]
    metadata: dict[str, str]
    producer_name: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int

    def __init__(self, native: _native.Model, owner: object = None) -> None:
        if not isinstance(native, _native.Model):
            raise ArgumentError("a Model is made by sluice.load(path), or by a Runtime's load")
        inputs, outputs, overridable, metadata, about = native.describe()
        self.inputs = [make_port(*port) for port in inputs]
        self.outputs = [make_port(*port) for port in outputs]
        self.overridable = [make_port(*port) for port in overridable]
        self.metadata = dict(metadata)
        self.producer_name, self.producer_version, self.domain, self.description = about[:4]
        self.graph_name, self.graph_description, self.version = about[4:]
        self._native: _native.Model = native
        self._owner = owner
        self._token = object()  # marks its futures, without keeping the model alive
        self._ports = {port.name: port for port in self.inputs + self.overridable}
        self._unusual = {
            port.name for port in self.inputs if port.kind != "tensor" or port.optional
        }
        self._encoded_names = {name: encode(name, "an input's name") for name in self._ports}
        self._output_names = [port.name for port in self.outputs]

    def run(
        self,
        inputs: _Inputs,
        *,
        out: Mapping[str, Array] | None = None,
        priority: int = 0,
        timeout: float | None = None,
        trace: bool = False,
    ) -> Outputs:
        """Runs the model on this thread, with the pool's help and without the GIL.

        Returns every output, in the model's order. Those named in `out` are written into the
        arrays given there, which must have the output's exact type and shape. Among waiting runs,
        the smaller `priority` goes first. After `timeout` seconds, waiting included, the run stops
        with DeadlineError. With `trace`, the result's or the error's `trace` is Chrome trace JSON.
        """
        request = self._request(inputs, out, priority, timeout, trace)
        results = self._native.run(request, False, _handles_signals())
        return _name_outputs(self._output_names, out, results)

    def submit(
        self,
        inputs: _Inputs,
        *,
        out: Mapping[str, Array] | None = None,
        priority: int = 0,
        timeout: float | None = None,
        trace: bool = False,
    ) -> Future:
        """As `run`, but returns at once. The arrays are in use until the run has ended."""
        request = self._request(inputs, out, priority, timeout, trace)
        future = self._future(out)
        future._start(self._native, request)
        return future

    def warm(self, inputs: _Inputs) -> None:
        """Plans for these shapes and packs the weights now, as far as the memory limit allows."""
        self._native.run(self._request(inputs, None, 0, None, False), True, _handles_signals())

    def split(self, inputs: _Inputs) -> list[Stretch]:
        """Says where inputs of these shapes would be computed. Empty if no device is asked for."""
        request = self._request(inputs, None, 0, None, False)
        return [Stretch(*stretch) for stretch in self._native.split(request)]

    def trim(self) -> None:
        """Gives back packed weights and plans, now or when its runs end. Later runs still work."""
        self._native.trim()

    def close(self) -> None:
        """Refuses new runs, and gives back its memory and file once the earlier ones are over."""
        super().close()

    def _abandon(self) -> None:
        self.close()
        cancel_runs(self._token)

    def __repr__(self) -> str:
        return f"<sluice.Model {describe_ports(self.inputs, self.outputs)}>"

    def _future(self, out: Mapping[str, Array] | None) -> Future:
        convert = partial(_name_outputs, self._output_names, dict(out or {}))
        return Future((self._owner, self._token), convert)

    def _submit_with(self, callback: Callable[[Any], object], inputs: _Inputs) -> Future:
        """As `submit`. A done-callback added afterwards would run here if the run had ended."""
        future = self._future(None)
        future.add_done_callback(callback)
        future._start(self._native, self._request(inputs, None, 0, None, False))
        return future

    def _run_until(
        self, stop: bytearray, inputs: _Inputs, out: Mapping[str, Array] | None
    ) -> Outputs:
        """As `run`, but raises CancelledError once any thread has set the byte in `stop`."""
        request = self._request(inputs, out, 0, None, False)
        results = self._native.run(request, False, _handles_signals(), stop)
        return _name_outputs(self._output_names, out, results)

    def _request(
        self,
        inputs: _Inputs,
        out: Mapping[str, Array] | None,
        priority: int,
        timeout: float | None,
        trace: bool,
    ) -> _native._Request:
        return (
            self._operands(inputs),
            None if out is None else self._targets(out),
            whole_number(priority, "priority", -(2**31), 2**31 - 1),
            0.0 if timeout is None else _seconds(timeout),
            trace,
        )

    def _operands(self, inputs: _Inputs) -> tuple[_Input, ...]:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise ArgumentError(
                f"inputs must be a dict from names to arrays, not {type(inputs).__name__}; "
                f"the model takes {list(self._ports)}"
            )
        operands: list[_Input] = []
        for name, value in inputs.items():
            # The library judges names, so that both front ends give the same message.
            encoded = self._encoded_names.get(name) or encode(name, "an input's name")
            if name in self._unusual:
                port = self._ports[name]
                if value is None and port.optional:
                    continue
                if port.kind == "sequence" and isinstance(value, list | tuple):
                    operands.append((encoded, *self._convert_sequence(port, value)))
                    continue
            if type(value) is not np.ndarray or value.dtype not in NUMBERS:
                value = self._convert(name, value)
            operands.append((encoded, value, NUMBERS[value.dtype]))
        return tuple(operands)

    def _convert_sequence(
        self, port: Port, items: Sequence[object]
    ) -> tuple[tuple[Array, ...], int]:
        arrays = tuple(self._convert(port.name, item) for item in items)
        dtypes: set[DType | str] = {array.dtype for array in arrays} or {port.dtype}
        dtype = dtypes.pop()
        if dtypes or isinstance(dtype, str):
            raise ArgumentError(f"input {port.name!r} has no one type; the model takes {port}")
        return arrays, NUMBERS[dtype]

    def _convert(self, name: str, value: object) -> Array:
        port = self._ports.get(name)
        takes = f"the model takes {list(self._ports) if port is None else port}"
        declared = None if port is None or isinstance(port.dtype, str) else port.dtype
        try:
            array = to_array(value, declared)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"input {name!r} cannot be converted: {error}; {takes}") from error
        if array.dtype not in NUMBERS:
            if port is not None and declared is None:
                raise UnsupportedError(f"input {name!r} is {array.dtype}, which is not supported")
            raise ArgumentError(f"input {name!r} is {array.dtype} {list(array.shape)}; {takes}")
        return array

    def _targets(self, out: Mapping[str, Array]) -> tuple[tuple[Array, int] | None, ...]:
        if not isinstance(out, Mapping):
            raise ArgumentError(
                f"out must be a dict from names to arrays, not {type(out).__name__}"
            )
        for name, array in out.items():
            if name not in self._output_names:
                raise ArgumentError(f"no output {name!r}; the model gives {self._output_names}")
            if not isinstance(array, np.ndarray) or not array.flags.writeable:
                raise ArgumentError(f"out[{name!r}] must be a writable NumPy array")
            if array.dtype not in NUMBERS:
                port = self.outputs[self._output_names.index(name)]
                raise ArgumentError(f"out[{name!r}] is {array.dtype}; the model gives {port}")
        return tuple(
            (out[name], NUMBERS[out[name].dtype]) if name in out else None
            for name in self._output_names
        )
