"""Operators run in bands, between tensors that are far larger than the limit."""

import numpy as np
import pytest
from graphs import Known, make_model, node_model, run, sample
from onnx.helper import make_node

import sluice

CONSTANTS = {
    "picks": np.array([[900], [3], [-1]]),
    "slices": sample((3, 8, 8, 32)),
    "channels": sample(8),
    "matrix": sample((32, 2)),
    "scale": np.array(0.1, np.float32),
    "three": np.array([3]),
    "shape": np.array([1030, 8, 4, 32]),
    "grid": sample((1024, 2, 16, 2)),
    "lengths": np.arange(1024) % 9,
}

NODES = [
    make_node("ScatterND", ["x", "picks", "slices"], ["y"]),
    make_node("TopK", ["x", "three"], ["y", "places"]),
    make_node("Einsum", ["x", "matrix"], ["y"], equation="...i,ij"),
    make_node("Softmax", ["x"], ["y"], axis=1),
    make_node("LogSoftmax", ["x"], ["y"]),
    make_node("GroupNormalization", ["x", "channels", "channels"], ["y"], num_groups=2),
    make_node("SpaceToDepth", ["x"], ["y"], blocksize=2),
    make_node("DepthToSpace", ["x"], ["y"], blocksize=2),
    make_node("CenterCropPad", ["x", "shape"], ["y"]),
    make_node("ReverseSequence", ["x", "lengths"], ["y"], batch_axis=0, time_axis=1),
    make_node("GridSample", ["x", "grid"], ["y"]),
    make_node("QuantizeLinear", ["x", "scale"], ["y"]),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.op_type)
def test_a_small_limit_changes_no_bit(node, tmp_path):
    feeds = {"column": sample((1024, 1, 1, 1)), "image": sample((8, 8, 32), seed=1)}
    nodes = [
        make_node("Mul", ["column", "image"], ["x"]),  # 8 MiB
        node,
        make_node("ReduceSum", ["y", "axes"], ["z"]),
    ]
    model = make_model(nodes, feeds, ["z"], {**CONSTANTS, "axes": np.array([2, 3])})
    with sluice.Runtime(memory="3456K", threads=2, spill=tmp_path / "missing") as runtime:
        banded = runtime.load(model).run(feeds)["z"]
    assert banded.tobytes() == run(model, feeds)[0].tobytes()


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("DeformConv", [(1, 128, 4, 4), (1000, 128, 3, 3), (1, 18, 2, 2)], {}),
        ("DeformConv", [(1, 256, 4, 4), (1000, 128, 3, 3), (1, 18, 2, 2)], {"group": 2}),
        ("Conv", [(1, 8192, 6, 6), (12288, 2, 6, 6), (12288,)], {"group": 4096}),
        ("GroupedMatMul", [(5, 128), (4, 128, 2500), (5, 2)], {"opset": 29}),
    ],
)
def test_weights_larger_than_the_limit_change_no_bit(op, shapes, attributes, tmp_path):
    x, weights, third = map(sample, shapes)
    third = third.astype(np.int64) % 4 if op == "GroupedMatMul" else third
    model, feeds = node_model(op, [x, Known(weights), third], **attributes)
    (tmp_path / "model.onnx").write_bytes(model)
    with sluice.Runtime(memory="4M", threads=2) as runtime:
        streamed = runtime.load(tmp_path / "model.onnx").run(feeds)["y0"]
    assert streamed.tobytes() == run(model, feeds)[0].tobytes()


def test_a_channel_normalises_a_channels_last_image_larger_than_its_limit():
    x, weights, scale = sample((1, 1, 128, 128)), sample((128, 1, 1, 1), seed=1), sample((128,))
    results = []
    for memory in (None, "6M"):
        with sluice.Runtime(memory=memory, threads=2) as runtime:
            channel = runtime.channel()
            image = channel.apply("Conv", x, weights)  # 8 MiB
            image = channel.apply("InstanceNormalization", image, scale, scale)
            results.append(np.array(channel.apply("Conv", image, weights.reshape(1, -1, 1, 1))))
    assert results[0].tobytes() == results[1].tobytes()
