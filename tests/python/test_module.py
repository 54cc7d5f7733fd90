"""ONNX files as modules: what becomes a parameter, and what each mode computes."""

import contextlib

import numpy as np
import pytest
from failures import BAD_INDEX, WHEN, failing
from modules import block, merged, node, normal, port, run_elsewhere, values, write
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import sluice


@pytest.fixture
def ch():
    with sluice.Runtime(threads=1) as runtime, runtime.channel() as channel:
        yield channel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("trainable", [False, True])
def test_a_loaded_file_is_a_layer_of_another_module(ch, path, trainable):
    body = ch.load(write(path, *block()), trainable=trainable)
    net = sluice.nn.Sequential(lambda x: {"x": x}, body, lambda outputs: outputs["y"])
    net.head = sluice.nn.Linear(ch, 4, 2)
    assert list(net.parameters()) == ["1.w", "1.scale", "1.bias", "head.weight", "head.bias"]
    assert set(net.state_dict()) - set(net.parameters()) == {"1.mean", "1.var"}
    assert net.train() and body.training
    assert net.eval() and not body.training
    before = values(net.parameters())
    net.head(net(normal(0, 8, 6))).sum().backward()
    sluice.optim.SGD(net.parameters(), lr=0.1).step()
    moved = [(x.numpy() != before[name]).any() for name, x in net.parameters().items()]
    assert moved == [trainable] * 3 + [True] * 2


def test_a_files_contents_are_refused_in_a_short_message(ch, path):
    with pytest.raises(sluice.ArgumentError, match="from a path, not bytes") as caught:
        ch.load(write(path, *block()).read_bytes())
    assert len(str(caught.value)) < 150


@pytest.mark.parametrize("exported_training", [False, True])
@pytest.mark.parametrize("opset", [6, 7, 9, 11, 12, 14, 17, 22])
def test_the_mode_is_the_modules_whatever_the_file_says(ch, path, opset, exported_training):
    nodes, w, shape, _ = block(opset, exported_training)
    net = ch.load(write(path, nodes, w, shape, opset), trainable=True)
    assert net.training
    assert list(net.parameters()) == ["w", "scale", "bias"]
    x = normal(0, 64, 6)
    p = x @ w["w"]

    def normalised(mean, var):
        return (p - mean) / np.sqrt(var + 1e-5) * w["scale"] + w["bias"]

    y = net.eval()({"x": x})["y"].numpy()
    assert_allclose(y, normalised(w["mean"], w["var"]), atol=1e-4)
    y = net.train()({"x": ch.put(x)})["y"].numpy()
    assert 0.35 < (y == 0).mean() < 0.65
    assert_allclose(y, 2 * normalised(p.mean(0), p.var(0)) * (y != 0), atol=1e-4)
    state = values(net.state_dict())
    assert_allclose(state["mean"], 0.75 * w["mean"] + 0.25 * p.mean(0), atol=1e-5)
    assert_allclose(state["var"], 0.75 * w["var"] + 0.25 * p.var(0), rtol=1e-5)
    assert ((net({"x": x})["y"].numpy() == 0) != (y == 0)).any()


def test_recomputing_does_not_update_the_statistics_again(ch, path):
    net = ch.load(write(path, *merged()), trainable=True)
    y = net({"x": normal(0, 4096, 4)})["y"]
    first, before = y.numpy(), values(net.state_dict())
    assert y.drop()
    assert_array_equal(y.numpy(), first)
    for name, value in values(net.state_dict()).items():
        assert_array_equal(value, before[name])


@pytest.mark.parametrize("when", WHEN)
@pytest.mark.parametrize("shape_depends_on_data", [False, True])
@pytest.mark.parametrize("records", [False, True])
def test_a_bad_batch_leaves_the_statistics(ch, path, when, shape_depends_on_data, records):
    nodes, weights, shape = merged()
    if shape_depends_on_data:
        nodes[4].input[0] = "rows"
        nodes[:0] = [
            node("ReduceMax", ["x"], ["greatest"], axes=[1], keepdims=0),
            node("NonZero", ["greatest"], ["found"]),
            node("Transpose", ["found"], ["places"]),
            node("GatherND", ["x", "places"], ["rows"]),
        ]
    write(path, nodes, weights, shape)
    spoilt, sound = (ch.load(path, trainable=True) for _ in range(2))
    first, second = ch.put(normal(0, 8, 4)), ch.put(normal(1, 8, 4))
    with contextlib.nullcontext() if records else sluice.no_grad():
        spoilt({"x": first})
        lost = spoilt({"x": failing(first, when)})["y"]
        spoilt({"x": second})
        sound({"x": first})
        sound({"x": second})
    with pytest.raises(sluice.Error, match=BAD_INDEX):
        ch.sync()
    with pytest.raises(sluice.Error, match=BAD_INDEX):
        lost.numpy()
    for name, expected in values(sound.state_dict()).items():
        assert_array_equal(spoilt.state_dict()[name].numpy(), expected)


def test_merged_initializers_are_pulled_apart(ch, path):
    net = ch.load(write(path, *merged()), trainable=True)
    assert set(net.parameters()) == {"ones", "zeros", "w", "a.weight", "a.bias"}
    x = 3 + normal(0, 32, 4)
    net({"x": x})
    state = values(net.state_dict())
    assert len(state) == 9
    assert_allclose(state["a.mean"], 0.1 * x.mean(0), rtol=1e-5)
    assert_allclose(state["a.var"], 0.9 + 0.1 * x.var(0), rtol=1e-5)
    assert (state["y.running_var"] != 1).all()
    for name, value in {"ones": 1, "a.weight": 1, "zeros": 0, "a.bias": 0}.items():
        assert (state[name] == value).all()


def test_tied_weights_stay_tied(ch, path):
    nodes = [
        node("Identity", ["w"], ["again"]),
        node("MatMul", ["x", "w"], ["a"]),
        node("MatMul", ["x", "again"], ["b"]),
        node("Add", ["a", "b"], ["y"]),
    ]
    net = ch.load(write(path, nodes, {"w": normal(1, 3, 3)}, [2, 3]), trainable=True)
    x, seed = normal(2, 2, 3), normal(3, 2, 3)
    net({"x": x})["y"].backward(seed)
    assert list(net.parameters()) == ["w"]
    assert net.parameters()["w"] is net.parameters()["w"] is net.state_dict()["w"]
    assert_allclose(net.parameters()["w"].grad.numpy(), 2 * x.T @ seed, atol=1e-5)


def test_plain_constants_are_not_parameters(ch, path):
    one = np.ones(1, np.float32)
    constants = {
        "scalar": np.float32(2),
        "epsilon": one / 1000,
        "scales": np.ones(2, np.float32),
        "low": np.float32(-9),
        "exponents": np.ones(4, np.float32),
        "thresholds": normal(1, 4),
        "triangle": np.tri(4, dtype=np.float32),
        "barred": -1e4 * np.triu(np.ones((4, 4), np.float32), 1),
        "unused": normal(2, 4),
    }
    learnt = {"gain": np.ones(4, np.float32), "head": normal(3, 4, 1), "bias": one}
    nodes = [
        node("Mul", ["x", "scalar"], ["a"]),
        node("Add", ["a", "epsilon"], ["b"]),
        node("Resize", ["b", "", "scales"], ["c"]),
        node("Clip", ["c", "low"], ["d"]),
        node("Pow", ["d", "exponents"], ["e"]),
        node("Greater", ["e", "thresholds"], ["above"]),
        node("Where", ["above", "e", "x"], ["f"]),
        node("Mul", ["f", "triangle"], ["g"]),
        node("Add", ["g", "barred"], ["h"]),
        node("Softmax", ["h"], ["i"]),
        node("Mul", ["i", "gain"], ["j"]),
        node("MatMul", ["j", "head"], ["k"]),
        node("Add", ["bias", "k"], ["y"]),
    ]
    net = ch.load(write(path, nodes, constants | learnt, [4, 4]), trainable=True)
    assert list(net.state_dict()) == list(learnt)
    x = normal(4, 4, 4)
    assert_allclose(net({"x": x})["y"].numpy(), run_elsewhere(path, x), atol=1e-5)


def test_parameters_start_frozen_unless_it_is_trainable(ch, path):
    net = ch.load(write(path, *block()))
    assert not net.training
    assert not net({"x": normal(0, 2, 6)})["y"].requires_grad


@pytest.mark.parametrize("rows", [1, 3])
def test_functions_constants_and_branches_are_issued(ch, path, rows):
    opsets = [helper.make_opsetid("", 17)]
    body = [node("MatMul", ["a", "b"], ["c"])]
    linear = helper.make_function("local", "Linear", ["a", "b"], ["c"], body, opsets)

    def branch(op):
        return helper.make_graph([node(op, ["p", "b"], [op])], op, [], [port(op)])

    nodes = [
        node("Linear", ["x", "w"], ["p"], domain="local"),
        node("Constant", [], ["three"], value_int=3),
        node("Size", ["p"], ["size"]),
        node("Equal", ["size", "three"], ["is_one"]),
        node("If", ["is_one"], ["y"], then_branch=branch("Add"), else_branch=branch("Mul")),
    ]
    weights = {"w": normal(1, 3, 3), "b": normal(2, 3)}
    net = ch.load(write(path, nodes, weights, ["n", 3], functions=[linear]), trainable=True)
    x = normal(3, rows, 3)
    y = net({"x": x})["y"]
    assert_allclose(y.numpy(), run_elsewhere(path, x), atol=1e-5)
    y.backward(np.ones((rows, 3), np.float32))
    expected = np.ones(3) if rows == 1 else (x @ weights["w"]).sum(0)
    assert_allclose(net.parameters()["b"].grad.numpy(), expected, atol=1e-5)


def test_shape_arithmetic_is_known_at_the_call(ch, path):
    """Before the worker has run, only a shape that needs no data can be known."""
    nodes = [
        node("Shape", ["x"], ["shape"], end=1),
        node("Add", ["two", "two"], ["four"]),
        node("Concat", ["shape", "four", "rest"], ["target"], axis=0),
        node("Gather", ["x", "outside"], ["picked"], axis=1),
        node("Reshape", ["picked", "target"], ["y"]),
    ]
    weights = {"two": [2], "rest": [-1], "outside": np.full(4096, 9)}
    y = ch.load(write(path, nodes, weights, ["n", 2], rank=3))({"x": normal(0, 64, 2)})["y"]
    assert y.shape == (64, 4, 1024)
    with pytest.raises(sluice.Error, match="Gather"):
        y.numpy()


def test_feeds_are_checked(ch, path):
    net = ch.load(write(path, *block()), trainable=True)
    x = normal(0, 2, 6)
    for feeds, message in [
        ({}, '"x" is missing'),
        ({"x": x, "z": x}, '"z" is unknown'),
        ({"x": x.astype(np.float64)}, r"float64 \[2,6\]; the model takes float32 \[batch,6\]"),
        ({"x": ch.put(x.T)}, r"float32 \[6,2\]"),
        ([x], "must be a dict"),
    ]:
        with pytest.raises(sluice.ArgumentError, match=message):
            net(feeds)
    assert net({"x": x.tolist()})["y"].shape == (2, 4)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Frobnicate", ["x"], ["y"])], "Frobnicate"),
        (
            [node("SequenceConstruct", ["x"], ["s"]), node("SequenceAt", ["s", "i"], ["y"])],
            "SequenceConstruct",
        ),
        (
            [node("Abs", ["v"], ["a"]), node("BatchNormalization", [*"xvvva"], ["y"], name="bn")],
            '"bn".*"a" is computed',
        ),
    ],
)
def test_what_cannot_be_issued_is_refused_by_name(ch, path, nodes, message):
    write(path, nodes, {"i": 0, "v": normal(0, 3)}, [2, 3])
    with pytest.raises(sluice.UnsupportedError, match=message):
        ch.load(path, trainable=True)


def test_weights_larger_than_the_limit_are_loaded(path):
    w = normal(0, 1500, 1024)
    halves = normal(1, 64, 1024).astype(np.float16)
    in_varints = helper.make_tensor("h", TensorProto.FLOAT16, halves.shape, halves)
    nodes = [
        node("Add", ["x", "w"], ["y"]),
        node("Cast", ["h"], ["z"], to=TensorProto.FLOAT),
    ]
    write(path, nodes, {"w": w, "h": in_varints}, [1, 1024], outputs=("y", "z"))
    with sluice.Runtime(memory="4M", threads=1) as runtime, runtime.channel() as ch:
        state = values(ch.load(path, trainable=True).parameters())
        assert runtime.stats()["memory_peak"] <= 4 << 20
    assert_array_equal(state["w"], w)
    assert_array_equal(state["h"], halves)


def test_a_wrong_state_changes_nothing(ch, path):
    net = ch.load(write(path, *block()), trainable=True)
    before = values(net.state_dict())
    zeros = {name: 0 * value for name, value in before.items()}
    with pytest.raises(sluice.ArgumentError, match="'var' is float32"):
        net.load_state_dict(zeros | {"var": np.zeros(5, np.float32)})
    assert_array_equal(net.parameters()["w"].numpy(), before["w"])
    net.load_state_dict(zeros)
    assert net.parameters()["w"].requires_grad
    assert not net.parameters()["w"].numpy().any()
