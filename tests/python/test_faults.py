"""Fails each allocation, read, write and thread start in turn, and ends the work at each moment.

tests/faults/sweep.c says what must hold. `make test-faults` tries every call; here it is a sample.
"""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from modules import node, normal, port, write
from onnx import TensorProto, helper

SAMPLE = os.environ.get("SLUICE_FAULT_SAMPLE", "3")
WIDTH = 32


def network(path, shape):
    """Convolutions, a skip connection, and attention over the pixels that are left."""
    weights = {
        "lift": normal(1, WIDTH, shape[1], 3, 3) / 4,
        "filters": normal(2, WIDTH, WIDTH, 3, 3) / 16,
        **{name: 1 + normal(3 + i, WIDTH) ** 2 for i, name in enumerate(["s", "b", "m", "v"])},
        "w": normal(7, WIDTH, WIDTH) / 6,
        "rows": np.array([0, WIDTH, -1]),
        "ratio": np.float32(0.25),
    }
    nodes = [
        node("Conv", ["x", "lift"], ["a"], pads=[1] * 4),
        node("BatchNormalization", ["a", "s", "b", "m", "v"], ["n"]),
        node("Relu", ["n"], ["r"]),
        node("Conv", ["r", "filters"], ["c"], pads=[1] * 4),
        node("GlobalAveragePool", ["c"], ["g"]),
        node("Mul", ["c", "g"], ["e"]),
        node("Add", ["e", "r"], ["sum"]),
        node("MaxPool", ["sum"], ["p"], kernel_shape=[8, 8], strides=[8, 8]),
        node("Reshape", ["p", "rows"], ["k"]),
        node("Transpose", ["k"], ["t"], perm=[0, 2, 1]),
        node("LayerNormalization", ["t", "s"], ["l"]),
        node("MatMul", ["l", "w"], ["q"]),
        node("MatMul", ["q", "k"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "l"], ["mixed"]),
        node("Dropout", ["mixed", "ratio"], ["y"]),
    ]
    return write(path, nodes, weights, shape, rank=3)


def crossing(path, shape):
    """A large tensor that is dear to recompute is needed on both sides of a barrier."""
    nodes = [
        node("MatMul", ["x", "lift"], ["wide"]),
        node("MatMul", ["wide", "w"], ["dear"]),
        node("MatMul", ["dear", "v"], ["scores"]),
        node("Softmax", ["scores"], ["shares"], axis=0),
        node("Mul", ["dear", "shares"], ["weighed"]),
        node("MatMul", ["weighed", "v"], ["y"]),
    ]
    weights = {"lift": normal(1, shape[1], 400), "w": normal(2, 400, 400), "v": normal(3, 400, 1)}
    return write(path, nodes, {name: x / 20 for name, x in weights.items()}, shape)


def external(path, shape):
    """Its weights are in a file of their own."""
    model = onnx.load(crossing(path, shape))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def looping(path, shape):
    """A loop that grows a sequence, and then a shape that depends on data."""
    flag, count = TensorProto.BOOL, TensorProto.INT64
    items, more = (helper.make_tensor_sequence_value_info(n, 1, None) for n in ("items", "more"))
    body = helper.make_graph(
        [
            node("MatMul", ["h", "w"], ["next"]),
            node("SequenceInsert", ["items", "next"], ["more"]),
            node("Identity", ["go"], ["again"]),
        ],
        "body",
        [port("lap", [], count), port("go", [], flag), port("h"), items],
        [port("again", [], flag), port("next"), more],
    )
    nodes = [
        node("SequenceEmpty", [], ["none"]),
        node("Loop", ["laps", "", "x", "none"], ["last", "all"], body=body),
        node("ConcatFromSequence", ["all"], ["joined"], axis=0),
        node("Relu", ["joined"], ["positive"]),
        node("NonZero", ["positive"], ["places"]),
        node("Cast", ["places"], ["y"], to=TensorProto.FLOAT),
    ]
    return write(path, nodes, {"w": normal(1, shape[1], shape[1]), "laps": np.int64(3)}, shape)


@pytest.mark.parametrize(
    ("scenario", "make", "shape", "memory", "spills"),
    [
        ("load", external, [4, 8], "16M", False),
        ("run", network, [1, 3, 32, 32], "1G", False),
        ("run", network, [1, 3, 96, 96], None, False),
        ("run", crossing, [1536, 4], None, True),
        ("run", looping, [4, 40], "16M", False),
        ("channel", crossing, [192, 256], "3M", True),
        ("train", network, [2, 3, 32, 32], "1G", False),
        ("train", network, [2, 3, 40, 40], "4M", True),
        ("save", external, [4, 8], "16M", False),
    ],
)
def test_every_fault_gives_the_answer_or_an_error(
    scenario, make, shape, memory, spills, executable, native_environment, cli, tmp_path
):
    model = make(tmp_path / "model.onnx", shape)
    np.save(tmp_path / "x.npy", normal(0, *shape))
    given = {each.name for each in tmp_path.iterdir()}
    if memory is None:  # the executable's figure, less its own allowance beyond a Runtime's
        stated = json.loads(cli("inspect", model, "--json", "--threads=2").stdout)
        memory = str(stated["minimum_memory_bytes"] - (10 << 18))
    command = [executable.parent / "tests/fault_sweep", scenario, model, "x.npy", memory, SAMPLE]
    done = subprocess.run(
        command, cwd=tmp_path, env=native_environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    print(scenario, make.__name__, memory, done.stdout, end="")
    found = json.loads(done.stdout)
    assert (found["bytes_spilled"] > 0) == spills
    assert found["memory"]["errors"] > 0
    assert found["arena"]["errors"] > 0
    assert found["thread"]["trials"] > 0
    saves = scenario in ("train", "save")
    assert (found["write"]["trials"] > 0) == (spills or saves)
    assert (found["kill"]["errors"] > 0) == saves
    means = ["cancel", "evict"] if scenario in ("load", "run") else ["close", "release", "abandon"]
    for each in [*means, "stop", "teardown"]:
        assert found[each]["errors"] > 0, each
    assert {each.name for each in tmp_path.iterdir()} == given | {"saved"}
