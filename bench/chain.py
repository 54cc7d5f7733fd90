"""Times one engine on a chain of tiny operators, and prints the nanoseconds of each run."""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[np.float32]

SIDE = 4
X = np.linspace(-1, 1, SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)
# Orthogonal, so that a thousand products neither overflow nor reach slow subnormal numbers.
W = np.linalg.qr(np.random.default_rng(0).standard_normal((SIDE, SIDE)))[0].astype(np.float32)


def softmax(x: Array) -> Array:
    powers: Array = np.exp(x)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True), np.float32)


# Each operator's other inputs, and what it computes.
OPERATORS: dict[str, tuple[list[str], Callable[[Array], Array]]] = {
    "MatMul": (["w"], lambda x: x @ W),
    "Softmax": ([], softmax),
    "Add": (["w"], lambda x: x + W),
}
FUSED = {"Add"}  # Sluice joins these into fewer steps; the others must stay one step a node


def make_model(operator: str, length: int) -> bytes:
    others = OPERATORS[operator][0]
    graph = helper.make_graph(
        [helper.make_node(operator, [f"x{i}", *others], [f"x{i + 1}"]) for i in range(length)],
        "chain",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, X.shape)],
        [helper.make_tensor_value_info(f"x{length}", TensorProto.FLOAT, X.shape)],
        [numpy_helper.from_array(W, name) for name in others],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def open_sluice(source: bytes, threads: int, steps: int | None) -> Callable[[], Any]:
    model = importlib.import_module("sluice").Runtime(threads=threads).load(source)
    model.warm({"x0": X})
    events = json.loads(model.run({"x0": X}, trace=True).trace)["traceEvents"]
    found = sum(event["ph"] == "X" for event in events)
    if steps not in (None, found):
        sys.exit(f"Sluice ran {steps} nodes as {found} steps, so this is no cost per node")
    return partial(model.run, {"x0": X})


def open_onnxruntime(source: bytes, threads: int) -> Callable[[], Any]:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {"x0": X})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["sluice", "onnxruntime"])
    parser.add_argument("operator", choices=OPERATORS)
    for count in ("length", "threads", "runs"):
        parser.add_argument(count, type=int)
    options = parser.parse_args()

    source = make_model(options.operator, options.length)
    if options.engine == "sluice":
        steps = None if options.operator in FUSED else options.length
        run = open_sluice(source, options.threads, steps)
        (actual,) = run().values()
    else:
        run = open_onnxruntime(source, options.threads)
        (actual,) = run()
    expected = X
    for _ in range(options.length):
        expected = OPERATORS[options.operator][1](expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)

    times = []
    for _ in range(options.runs):
        start = time.perf_counter_ns()
        run()
        times.append(time.perf_counter_ns() - start)
    print(*times, sep="\n")


if __name__ == "__main__":
    main()
