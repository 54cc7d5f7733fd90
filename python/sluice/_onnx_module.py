"""An ONNX file as a trainable module on a channel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sluice._convert import FilePath, encode, encode_path, to_array
from sluice._errors import ArgumentError
from sluice._model import Port, describe_ports, make_port
from sluice._module import Module
from sluice._tensor import Tensor

if TYPE_CHECKING:
    from sluice._channel import Channel


class OnnxModule(Module):
    """Made by `Channel.load`. Calling it issues the file's graph, node by node.

    Its tensors have their initializers' names. It may be a layer of another module.
    """

    channel: Channel
    inputs: list[Port]
    outputs: list[Port]

    def __init__(self, channel: Channel, path: FilePath, trainable: bool) -> None:
        self._native, inputs, outputs, state, parameter_count = channel._load_module(
            encode_path(path, "a module is loaded from a path"), trainable
        )
        self.channel = channel
        self.inputs = [make_port(*port) for port in inputs]
        self.outputs = [make_port(*port) for port in outputs]
        self.training = bool(trainable)
        self._state = dict(state)
        for _, parameter in state[:parameter_count]:
            parameter._was_parameter = True

    def _members(self) -> dict[str, Any]:
        return self._state

    def forward(self, inputs: Mapping[str, object]) -> dict[str, Tensor]:
        """Takes tensors or arrays by name, and returns every output in the model's order."""
        if not isinstance(inputs, Mapping):
            raise ArgumentError(
                f"inputs must be a dict from names to tensors, not {type(inputs).__name__}; "
                f"the model takes {[port.name for port in self.inputs]}"
            )
        feeds = tuple(
            (encode(name, "an input's name"), self._as_tensor(name, value))
            for name, value in inputs.items()
        )
        return dict(self.channel._run_module(self._native, feeds, self.training))

    def _as_tensor(self, name: str, value: object) -> Tensor:
        if isinstance(value, Tensor):
            return value
        declared = next((port.dtype for port in self.inputs if port.name == name), None)
        try:
            array = to_array(value, None if isinstance(declared, str) else declared)
            return self.channel.put(array)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"input {name!r} cannot be converted: {error}") from error

    def save(self, path: FilePath) -> None:
        """Writes the loaded file with the present state, to compute what `eval` does.

        `path` may be that very file. It changes once the new one is on the disk, or not at all.
        """
        self.channel._save_module(self._native, encode_path(path, "a module is saved to a path"))

    def __repr__(self) -> str:
        return f"<sluice.OnnxModule {describe_ports(self.inputs, self.outputs)}>"
