"""Writes a transformer encoder with over 4 GiB of seeded weights, a few MiB at a time."""

import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from models import VOCABULARY_SIZE

LAYERS, HIDDEN, HEADS, FEED_FORWARD, POSITIONS = 22, 2048, 16, 8192, 2048
OPSET, IR_VERSION = 17, 8
CHUNK_ELEMENTS = 1 << 20


class Encoder:
    """Collects nodes, and appends each weight to the data file as it is made."""

    def __init__(self, data: BinaryIO, location: str) -> None:
        self.data, self.location = data, location
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type[np.generic] = np.int64) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(self, name: str, shape: tuple[int, ...], deviation: float, mean: float = 0) -> str:
        """Uniform values, which are several times quicker to draw than normal ones."""
        offset, count, width = self.data.tell(), math.prod(shape), deviation * math.sqrt(12)
        for first in range(0, count, CHUNK_ELEMENTS):
            chunk = self.random.random(min(CHUNK_ELEMENTS, count - first), np.float32)
            self.data.write((chunk * width + (mean - width / 2)).astype("<f4", copy=False).data)
        tensor = TensorProto(
            name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
        )
        place = {"location": self.location, "offset": offset, "length": self.data.tell() - offset}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.initializers.append(tensor)
        return name

    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        """Keeps the variance of its input."""
        weight = self.weight(f"{name}.weight", (inputs, outputs), inputs**-0.5)
        bias = self.weight(f"{name}.bias", (outputs,), 0.02)
        return self.node("Add", bias, self.node("MatMul", x, weight))

    def norm(self, name: str, x: str) -> str:
        scale = self.weight(f"{name}.weight", (HIDDEN,), 0.1, mean=1)
        bias = self.weight(f"{name}.bias", (HIDDEN,), 0.02)
        return self.node("LayerNormalization", x, scale, bias)

    def heads(self, name: str, x: str, order: list[int]) -> str:
        shape = self.constant([0, 0, HEADS, HIDDEN // HEADS])
        split = self.node("Reshape", self.linear(name, x, HIDDEN, HIDDEN), shape)
        return self.node("Transpose", split, perm=order)

    def attention(self, name: str, x: str) -> str:
        queries = self.heads(f"{name}.query", x, [0, 2, 1, 3])
        keys = self.heads(f"{name}.key", x, [0, 2, 3, 1])
        values = self.heads(f"{name}.value", x, [0, 2, 1, 3])
        scale = self.constant((HIDDEN // HEADS) ** -0.5, np.float32)
        scores = self.node("Mul", self.node("MatMul", queries, keys), scale)
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), values)
        ordered = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        merged = self.node("Reshape", ordered, self.constant([0, 0, HIDDEN]))
        return self.linear(f"{name}.output", merged, HIDDEN, HIDDEN)

    def feed_forward(self, name: str, x: str) -> str:
        """With GELU spelt out, as exporters write it at this opset."""
        wide = self.linear(f"{name}.up", x, HIDDEN, FEED_FORWARD)
        erf = self.node("Erf", self.node("Div", wide, self.constant(math.sqrt(2), np.float32)))
        doubled = self.node("Mul", wide, self.node("Add", erf, self.constant(1, np.float32)))
        gelu = self.node("Mul", doubled, self.constant(0.5, np.float32))
        return self.linear(f"{name}.down", gelu, FEED_FORWARD, HIDDEN)

    def embed(self, ids: str) -> str:
        tokens = self.node("Gather", self.weight("tokens", (VOCABULARY_SIZE, HIDDEN), 1), ids)
        length = self.node("Gather", self.node("Shape", ids), self.constant(1))
        places = self.node("Range", self.constant(0), length, self.constant(1))
        positions = self.weight("positions", (POSITIONS, HIDDEN), 0.5)
        return self.node("Add", tokens, self.node("Gather", positions, places))

    def encode(self, ids: str) -> str:
        x = self.embed(ids)
        for layer in range(LAYERS):
            for block in (self.attention, self.feed_forward):
                name = f"layers.{layer}.{block.__name__}"
                x = self.node("Add", x, block(name, self.norm(f"{name}.norm", x)))
        return self.norm("norm", x)


def write(path: Path) -> None:
    """Writes the model to `path`, and its weights to one file beside it."""
    location = f"{path.name}.data"
    with (path.parent / location).open("wb") as data:
        encoder = Encoder(data, location)
        encoder.encode("input_ids")
    encoder.nodes[-1].output[0] = "last_hidden_state"
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence"])
    hidden = helper.make_tensor_value_info(
        "last_hidden_state", TensorProto.FLOAT, ["batch", "sequence", HIDDEN]
    )
    graph = helper.make_graph(encoder.nodes, "large", [ids], [hidden], encoder.initializers)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    path.write_bytes(model.SerializeToString())
