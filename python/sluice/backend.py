"""Sluice as an ONNX backend. Both this module and its `Backend` suit ONNX's test runner."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

import sluice

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_Source: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]


def _plain(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    """From a mapping, a list in the order of `names`, or a lone array."""
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) > len(names):
            raise sluice.ArgumentError(f"{len(values)} inputs are given for {list(names)}")
        inputs = dict(zip(names, values, strict=False))
    return {name: _plain(value) for name, value in inputs.items()}


class BackendRep(base.BackendRep):
    """A loaded model."""

    def __init__(self, model: sluice.Model) -> None:
        self._model = model
        self._names = [port.name for port in model.inputs + model.overridable]
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Returns a tuple that may also be indexed by an output's name.

        A list has the inputs in the model's order, then any initializers that are overridden.
        """
        outputs = self._model.run(_by_name(inputs, self._names))
        return self._outputs(*(outputs[port.name] for port in self._model.outputs))


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        if not value:
            raise sluice.ArgumentError(f"the type of the empty sequence {name!r} is not known")
        number = helper.np_dtype_to_tensor_dtype(np.asarray(value[0]).dtype)
        return helper.make_tensor_sequence_value_info(name, number, None)
    array = np.asarray(value)
    number = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, number, array.shape)


def _model_of(node: onnx.NodeProto, inputs: Mapping[str, Any], opset: int) -> onnx.ModelProto:
    graph = helper.make_graph(
        [node],
        node.op_type,
        [_declare(name, value) for name, value in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1} | {"": opset}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=imports))


class Backend(base.Backend):
    """Runs models and single nodes."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Always, so that a model which cannot run raises UnsupportedError and is not skipped."""
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only "CPU" is."""
        return device.upper() in ("CPU", "CPU:0")

    @classmethod
    def prepare(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads into the sluice.Runtime given as `runtime`, or else the default one."""
        if not cls.supports_device(device):
            raise sluice.UnsupportedError(f"sluice.backend runs on 'CPU', not on {device!r}")
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(kwargs.get("runtime", sluice).load(source))

    @classmethod
    def run_model(
        cls, model: _Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Prepares a model, and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at `opset_version` or the newest. An omitted input has no entry."""
        feed = _by_name(inputs, [name for name in node.input if name])
        model = _model_of(node, feed, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
