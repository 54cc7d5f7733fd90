"""Times single operators beside ONNX Runtime's, to find those that would slow a model."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from engines import Engine, OnnxRuntime, Sluice
from harness import count, describe_machine, print_table

SHAPE = (8, 256, 256)
RANDOM = np.random.default_rng(0)


class Given(NamedTuple):
    """An input of each run, drawn evenly from its range. Any other operand is a constant."""

    dtype: str = "float32"
    shape: tuple[int, ...] = SHAPE
    low: float = -4
    high: float = 4

    def draw(self) -> NDArray[Any]:
        values = RANDOM.uniform(self.low, self.high, self.shape)
        return values > 0 if self.dtype == "bool" else values.astype(self.dtype)


class Case:
    def __init__(self, title: str, *operands: object, **attributes: Any) -> None:
        """The title's first word is the operator."""
        self.title, self.operands, self.attributes = title, operands, attributes

    def write(self, path: Path) -> dict[str, NDArray[Any]]:
        """Saves the model, and returns its inputs."""
        named = {f"x{i}": each for i, each in enumerate(self.operands)}
        feed = {name: each.draw() for name, each in named.items() if isinstance(each, Given)}
        operator = self.title.split()[0]
        outputs = ["y", "where"] if operator == "TopK" else ["y"]
        graph = helper.make_graph(
            [helper.make_node(operator, list(named), outputs, **self.attributes)],
            operator,
            [
                helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for k, x in feed.items()
            ],
            [helper.make_empty_tensor_value_info("y")],
            [numpy_helper.from_array(np.asarray(x), k) for k, x in named.items() if k not in feed],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        path.write_bytes(model.SerializeToString())
        return feed


X = Given()
POSITIVE = Given(low=0.5, high=1.5)
FRACTION = Given(low=-0.9, high=0.9)
FLAGS = Given("bool")


def elementwise() -> Iterator[Case]:
    for name in ("Exp", "Erf", "Sin", "Tan", "Atan", "Sinh", "Asinh", "Softplus", "Elu", "Round"):
        yield Case(name, X)
    for name in ("ThresholdedRelu", "Shrink", "IsNaN", "IsInf"):
        yield Case(name, X)
    yield from (Case(name, FRACTION) for name in ("Asin", "Atanh"))
    yield Case("Log", POSITIVE)
    yield Case("Pow", POSITIVE, X)
    yield Case("Pow by 0.3", POSITIVE, np.float32(0.3))
    yield Case("Mod", X, POSITIVE, fmod=1)
    yield from (Case(name, FLAGS, FLAGS) for name in ("And", "Xor"))
    for dtype in ("float32", "float64", "int32", "int64"):
        x, scalar = Given(dtype, low=-100, high=100), np.dtype(dtype).type
        for name in ("Add", "Max", "Greater", "Equal"):
            yield Case(f"{name} {dtype}", x, x)
        yield from (Case(f"{name} {dtype}", x) for name in ("Neg", "Abs", "Sign"))
        yield Case(f"Div {dtype}", x, scalar(7))
        yield Case(f"Less {dtype} by a scalar", x, scalar(7))
        yield Case(f"Clip {dtype}", x, scalar(-9), scalar(9))
        yield Case(f"Where {dtype}", FLAGS, x, x)
    yield Case("Mod int64", Given("int64", low=-100, high=100), np.int64(7))
    yield Case("BitwiseAnd int32", *[Given("int32", high=1000)] * 2)
    yield Case("Add uint8", *[Given("uint8", low=0, high=100)] * 2)
    yield Case("Equal uint8", *[Given("uint8", low=0)] * 2)
    types = ("float32", "float16", "uint8", "int32", "int64", "bool")
    for source in types:
        for target in types:
            if source != target and {source, target} & {"float32", "int64", "bool"}:
                to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
                yield Case(f"Cast {source} to {target}", Given(source, low=0, high=200), to=to)


def along_axes() -> Iterator[Case]:
    for axis in (1, 2):
        on = f"along axis {axis}"
        for name in ("Sum", "Max", "L2", "Prod", "LogSum", "LogSumExp"):
            yield Case(f"Reduce{name} {on}", POSITIVE, [axis])
        yield from (
            Case(f"Reduce{name} int64 {on}", Given("int64"), [axis]) for name in ("Sum", "Max")
        )
        for name in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "ArgMax"):
            yield Case(f"{name} {on}", X, axis=axis)
        for dtype in ("float32", "int64"):
            yield Case(f"CumSum {dtype} {on}", Given(dtype), axis)
        yield Case(f"TopK {on}", X, [10], axis=axis)


def moves() -> Iterator[Case]:
    places = Given("int64", low=0, high=256)
    rows = RANDOM.permutation(2048)[:, None]
    yield Case("Gather along axis 2", X, Given("int64", (256,), 0, 256), axis=2)
    yield Case("GatherElements", X, places, axis=2)
    yield Case("GatherND", Given(shape=(2048, 256)), rows)
    yield Case("ScatterElements that adds", X, places, X, axis=2, reduction="add")
    for reduction in ("none", "add"):
        table = Given(shape=(2048, 256))
        yield Case(f"ScatterND with {reduction}", table, rows, table, reduction=reduction)
    yield Case("Transpose", X, perm=[0, 2, 1])
    yield Case("Transpose uint8", Given("uint8", (512, 512, 3), 0), perm=[2, 0, 1])
    yield Case("Slice with a step", X, [0], [256], [2], [2])
    yield Case("Pad by reflection", X, [0, 2, 2, 0, 2, 2], mode="reflect")
    yield Case("Tile", Given(shape=(8, 256, 16)), [1, 1, 16])
    yield Case("Trilu", X)
    yield Case("OneHot", Given("int64", (2048,), 0, 256), 256, np.array([0, 1], np.float32))
    yield Case("NonZero", FLAGS)
    yield Case("Compress", X, Given("bool", (int(np.prod(SHAPE)),)))


def products() -> Iterator[Case]:
    yield Case("MatMul float64", *[Given("float64", (256, 256))] * 2)
    yield Case("MatMul of dot products", Given(shape=(2048, 1, 256)), Given(shape=(2048, 256, 1)))
    yield Case("MatMul of a row", Given(shape=(1, 1024)), Given(shape=(1024, 1024)))
    basis = Given(shape=(514, 1, 512)).draw()
    yield Case("ConvTranspose as an inverse STFT", Given(shape=(1, 514, 100)), basis, strides=[128])


def measure(case: Case, threads: int, rounds: int) -> list[float]:
    """Each engine's median seconds. They take turns, after their outputs have been compared."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        path = Path(folder, "case.onnx")
        feed = case.write(path)
        kinds = (Sluice, OnnxRuntime)
        pair: list[Engine] = [stack.enter_context(closing(kind(path, threads))) for kind in kinds]
        ours, theirs = (engine.run(feed)["y"] for engine in pair)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, err_msg=case.title)
        times: list[list[float]] = [[], []]
        for _ in range(rounds):
            for engine, taken in zip(pair, times, strict=True):
                start = time.perf_counter()
                engine.run(feed)
                taken.append(time.perf_counter() - start)
        return list(map(statistics.median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose titles have one of these")
    parser.add_argument("--threads", type=count, default=1)
    parser.add_argument("--rounds", type=count, default=41)
    options = parser.parse_args()
    cases = [*elementwise(), *along_axes(), *moves(), *products()]
    cases = [c for c in cases if not options.words or any(w in c.title for w in options.words)]
    if not cases:
        parser.error("no case's title has any of those words")
    results = {case.title: measure(case, options.threads, options.rounds) for case in cases}
    ratios = {title: ours / theirs for title, (ours, theirs) in results.items()}
    print(describe_machine())
    rows = [["", "Sluice, ms", "ONNX Runtime", "times as long"]]
    for title in sorted(ratios, key=lambda title: -ratios[title]):
        rows.append([title, *(f"{t * 1e3:.3f}" for t in results[title]), f"{ratios[title]:.2f}"])
    print_table(rows)
    print(f"geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}")


if __name__ == "__main__":
    main()
