"""Measures how the CPU time of loading and planning grows with the number of nodes."""

import argparse
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from harness import count, describe_machine, execute, print_table

SHAPE = (4, 4)  # so that a run adds little to its planning

# Each runs the executable to its end, on one thread.
COMMANDS = {
    "run": ["bench", "--runs", "1"],
    "run, 4G limit": ["bench", "--runs", "1", "--memory", "4G"],
    "inspect": ["inspect"],
}


class Graph:
    """Names its values as they are made."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.inputs: list[str] = []
        self.weights: list[TensorProto] = []

    def input(self) -> str:
        self.inputs.append(f"x{len(self.inputs)}")
        return self.inputs[-1]

    def weight(self) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.eye(*SHAPE, dtype=np.float32), name))
        return name

    def add(self, operator: str, *inputs: str) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name]))
        return name

    def model(self, outputs: list[str]) -> ModelProto:
        inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, SHAPE) for x in self.inputs]
        ports = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "scaling", inputs, ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def repeated(
    nodes_each: int, step: Callable[[Graph, str], str]
) -> Callable[[Graph, int], list[str]]:
    def grow(graph: Graph, nodes: int) -> list[str]:
        value = graph.input()
        for _ in range(nodes // nodes_each):
            value = step(graph, value)
        return [value]

    return grow


def residual_block(graph: Graph, x: str) -> str:
    hidden = graph.add("Relu", graph.add("MatMul", graph.add("Softmax", x), graph.weight()))
    return graph.add("Add", x, graph.add("MatMul", hidden, graph.weight()))


def reshape_by_data(graph: Graph, x: str) -> str:
    """NonZero's shape depends on its input's contents, so it ends a segment."""
    places = graph.add("CastLike", graph.add("NonZero", graph.add("Add", x, graph.input())), x)
    return graph.add("ReduceMax", places)


def many_outputs(graph: Graph, nodes: int) -> list[str]:
    x = graph.input()
    return [graph.add("Softmax", x) for _ in range(nodes)]


def sum_up(graph: Graph, values: list[str]) -> list[str]:
    total = values[0]
    for value in values[1:]:
        total = graph.add("Add", total, value)
    return [total]


def long_skips(graph: Graph, nodes: int) -> list[str]:
    values = [graph.input()]
    for _ in range(nodes // 2):
        values.append(graph.add("Softmax", values[-1]))
    return sum_up(graph, values[::-1])


SHAPES: dict[str, Callable[[Graph, int], list[str]]] = {
    "chain": repeated(1, lambda graph, x: graph.add("Softmax", x)),
    "element-wise chain": repeated(1, lambda graph, x: graph.add("Tanh", x)),
    "chain of views": repeated(1, lambda graph, x: graph.add("Transpose", x)),
    "initializers": repeated(1, lambda graph, x: graph.add("MatMul", x, graph.weight())),
    "residual blocks": repeated(5, residual_block),
    "segments": repeated(4, reshape_by_data),
    "long skips": long_skips,
    "fan out and in": lambda graph, nodes: [graph.add("Sum", *many_outputs(graph, nodes))],
    "outputs": many_outputs,
    "inputs": lambda graph, nodes: sum_up(graph, [graph.input() for _ in range(nodes)]),
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(command: list[object]) -> float:
    before = children_seconds()
    execute(command)
    return children_seconds() - before


def measure(options: argparse.Namespace, shape: str, nodes: int) -> list[float]:
    graph = Graph()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(graph.model(SHAPES[shape](graph, nodes)).SerializeToString())
        commands = [[options.sluice, *words, path, "--threads", 1] for words in COMMANDS.values()]
        return [min(cpu_seconds(each) for _ in range(options.rounds)) for each in commands]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sluice", type=Path, required=True, help="the executable")
    parser.add_argument("--nodes", type=count, default=10_000, help="in the smaller graph")
    parser.add_argument("--rounds", type=count, default=3, help="the quickest counts")
    parser.add_argument("--shape", action="append", choices=SHAPES)
    options = parser.parse_args()
    print(describe_machine())
    print(f"CPU milliseconds for {options.nodes:,} nodes and for ten times as many, and the ratio")
    rows = [["shape", *COMMANDS]]
    for shape in options.shape or SHAPES:
        times = (measure(options, shape, options.nodes * factor) for factor in (1, 10))
        pairs = zip(*times, strict=True)
        rows.append([shape, *(f"{a * 1e3:.0f} {b * 1e3:6.0f} {b / a:5.1f}x" for a, b in pairs)])
    print_table(rows)


if __name__ == "__main__":
    main()
