"""Saving a module: what the file computes and keeps, and what a failure leaves."""

import contextlib
import os
import resource
import shutil

import numpy as np
import onnx
import pytest
from modules import (
    block,
    descend,
    make_model,
    merged,
    node,
    normal,
    port,
    run_elsewhere,
    values,
    write,
)
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import sluice


@pytest.fixture
def ch():
    with sluice.Runtime(threads=1) as runtime, runtime.channel() as channel:
        yield channel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def tuned(tmp_path):
    return tmp_path / "tuned.onnx"


def tune(ch, path, tuned, x):
    """Trains, saves and checks. Returns the module."""
    net = ch.load(path, trainable=True)
    untrained = net.eval()({"x": x})["y"].numpy()
    descend(net.train(), x)
    net.save(tuned)
    assert net.training
    onnx.checker.check_model(tuned)
    expected = net.eval()({"x": x})["y"].numpy()
    assert np.abs(expected - untrained).max() > 0.01
    assert_allclose(run_elsewhere(tuned, x), expected, rtol=1e-4, atol=1e-4)
    return net


def weights_of(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("exported_training", [False, True])
@pytest.mark.parametrize("opset", [7, 9, 11, 12, 14, 17, 22])
def test_the_file_infers_whatever_it_was_exported_for(ch, path, tuned, opset, exported_training):
    x = normal(0, 16, 6)
    net = tune(ch, write(path, *block(opset, exported_training)), tuned, x)
    assert len(onnx.load(tuned).graph.node) == 3
    again = ch.load(tuned, trainable=True)
    assert (again({"x": x})["y"].numpy() == 0).mean() > 0.3
    saved = weights_of(tuned)
    assert set(saved) - {"ratio"} == set(net.state_dict())
    for name, value in values(net.state_dict()).items():
        assert_array_equal(saved[name], value)


def test_the_oldest_opsets_are_switched_by_their_attribute(ch, path, tuned):
    ch.load(write(path, *block(6, True)), trainable=True).save(tuned)
    for each in onnx.load(tuned).graph.node[1:]:
        assert [found.i for found in each.attribute if found.name == "is_test"] == [1]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_merged_initializers_are_saved_apart(ch, path, tuned, ir_version):
    model = make_model(*merged(), opset=9)
    model.ir_version = ir_version
    if ir_version == 3:
        model.graph.input.extend(port(each.name, each.dims) for each in model.graph.initializer)
    onnx.save(model, path)
    net = tune(ch, path, tuned, normal(0, 16, 4))
    assert set(weights_of(tuned)) == set(net.state_dict())
    assert set(ch.load(tuned, trainable=True).state_dict()) == set(net.state_dict())


def test_tied_weights_are_saved_once(ch, path, tuned):
    nodes = [
        node("Identity", ["w"], ["again"]),
        node("MatMul", ["x", "w"], ["a"]),
        node("MatMul", ["a", "again"], ["y"]),
    ]
    tune(ch, write(path, nodes, {"w": normal(1, 3, 3)}, [2, 3]), tuned, normal(2, 2, 3))
    assert list(weights_of(tuned)) == ["w"]


def nested():
    """Training mode in a function that returns a statistic, and in a branch with a weight."""
    opsets = [helper.make_opsetid("", 17)]
    body = [node("BatchNormalization", [*"asbmv"], [*"nop"], training_mode=1)]
    norm = helper.make_function("local", "Norm", [*"asbmv"], [*"no"], body, opsets)
    spare = [node("Constant", [], ["c"], value=numpy_helper.from_array(normal(9, 300)))]
    uncalled = helper.make_function("local", "Spare", [], ["c"], spare, opsets)

    def branch(name):
        nodes = [node("Dropout", ["q", "", "yes"], [name + "1"])]
        nodes.append(node("Mul", [name + "1", name + "w"], [name]))
        weight = numpy_helper.from_array(normal(len(name), 300), name + "w")
        return helper.make_graph(nodes, name, [], [port(name)], [weight])

    nodes = [
        node("Constant", [], ["shift"], value=numpy_helper.from_array(normal(8, 300))),
        node("MatMul", ["x", "w"], ["p"]),
        node("Norm", ["p", "scale", "bias", "mean", "var"], ["n", "seen"], domain="local"),
        node("Add", ["n", "shift"], ["q"]),
        node("If", ["yes"], ["y"], then_branch=branch("left"), else_branch=branch("right")),
    ]
    weights = {name: normal(i, 300) for i, name in enumerate(["scale", "bias", "mean"])}
    weights |= {"var": 1 + normal(3, 300) ** 2, "w": normal(4, 20, 300), "yes": np.bool_(True)}
    return make_model(nodes, weights, ["batch", 20], functions=[norm, uncalled])


def test_functions_and_branches_are_switched_too(ch, path, tuned):
    onnx.save(nested(), path)
    tune(ch, path, tuned, normal(0, 8, 20))


def test_all_else_is_kept(ch, path, tuned):
    nodes = [node("Linear", ["x", "w"], ["y"], name="first", doc_string="é", domain="local")]
    body = [node("MatMul", ["a", "b"], ["c"])]
    linear = helper.make_function("local", "Linear", "ab", "c", body, [helper.make_opsetid("", 17)])
    weights = {"w": normal(1, 3, 3), "table": np.arange(9000), "words": np.array(["a", "b"])}
    model = make_model(nodes, weights, [2, 3], functions=[linear])
    model.graph.initializer[0].doc_string = "trained"
    model.graph.value_info.append(port("w", [3, 3]))
    model.doc_string, model.model_version = "about", 7
    helper.set_model_props(model, {"labels": "a\0b" * 20000})
    unknown = b"\xf8\x06\x2a"  # field 111
    path.write_bytes(model.SerializeToString() + unknown)
    net = ch.load(path, trainable=True)
    descend(net, normal(0, 2, 3))
    net.save(tuned)
    model.graph.initializer[0].raw_data = net.parameters()["w"].numpy().tobytes()
    assert onnx.load(tuned).SerializeToString() == model.SerializeToString() + unknown
    assert onnx.load(tuned) != onnx.load(path)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_weights_in_typed_fields_are_replaced(ch, path, tuned, dtype):
    old, new = normal(0, 100, 100).astype(dtype), normal(1, 100, 100).astype(dtype)
    typed = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(old.dtype), old.shape, old)
    nodes = [node("Cast", ["w"], ["c"], to=TensorProto.FLOAT), node("Add", ["x", "c"], ["y"])]
    net = ch.load(write(path, nodes, {"w": typed}, [1, 100]), trainable=True)
    net.load_state_dict({"w": ch.put(new.T.copy()).T})
    net.save(tuned)
    onnx.checker.check_model(tuned)
    assert_array_equal(weights_of(tuned)["w"], new)


def write_external(path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(nested(), path, save_as_external_data=True, convert_attribute=True, **options)
    return path


def test_a_model_is_not_saved_over_its_own_weights(ch, tmp_path):
    source = write_external(tmp_path / "source/model.onnx", all_tensors_to_one_file=True)
    before = contents(source.parent)
    net = ch.load(source, trainable=True)
    (data,) = set(source.parent.iterdir()) - {source}
    with pytest.raises(sluice.ArgumentError, match="holds the weights of"):
        net.save(data)
    assert contents(source.parent) == before


@pytest.mark.parametrize("in_one_file", [False, True])
def test_external_data_is_all_taken_along(ch, tmp_path, tuned, in_one_file):
    source = write_external(tmp_path / "source/model.onnx", all_tensors_to_one_file=in_one_file)
    x = normal(0, 8, 20)
    net = tune(ch, source, tuned, x)
    shutil.rmtree(source.parent)
    assert len(contents(tmp_path)) == 2
    assert tuned.stat().st_size < 4000
    assert_allclose(run_elsewhere(tuned, x), net({"x": x})["y"].numpy(), atol=1e-4)
    spare = onnx.load(tuned).functions[1].node[0].attribute[0].t
    assert_array_equal(numpy_helper.to_array(spare), normal(9, 300))


@pytest.mark.parametrize("external", [False, True])
def test_it_trains_on_after_a_save_over_its_own_file(ch, path, external):
    write_external(path, location="weights") if external else onnx.save(nested(), path)
    path.chmod(0o600)
    x = normal(0, 8, 20)
    for _ in range(2):  # the second loses the very data file that it reads constants from
        net = ch.load(path, trainable=True)
        for _ in range(2):
            descend(net.train(), x, steps=1)
            net.save(path)
            expected = net.eval()({"x": x})["y"].numpy()
            assert_allclose(run_elsewhere(path, x), expected, rtol=1e-4, atol=1e-4)
    ours = set(path.parent.iterdir()) - {path.parent / "weights"}
    assert [file.stat().st_mode & 0o777 for file in ours] == [0o600] * (1 + external)
    assert (path.parent / "weights").exists() == external


def test_a_renamed_model_keeps_its_data(ch, path, tuned):
    x = normal(0, 8, 20)
    net = tune(ch, write_external(path), tuned, x)
    best = tuned.rename(tuned.with_name("best.onnx"))
    expected = run_elsewhere(best, x)
    descend(net.train(), x)
    net.save(tuned)
    net.save(tuned)
    assert_array_equal(run_elsewhere(best, x), expected)


def test_weights_larger_than_the_limit_are_saved(path, tuned):
    w = normal(0, 1500, 1024)
    write(path, [node("Add", ["x", "w"], ["y"])], {"w": w}, [1, 1024])
    with sluice.Runtime(memory="4M", threads=1) as runtime, runtime.channel() as ch:
        net = ch.load(path, trainable=True)
        with sluice.no_grad():
            net.parameters()["w"] *= 2
        net.save(tuned)
        assert net.parameters()["w"].residence == "disk"
        assert runtime.stats()["memory_peak"] <= 4 << 20
    assert_array_equal(weights_of(tuned)["w"], 2 * w)


@contextlib.contextmanager
def files_of_at_most(size):
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old)


@pytest.mark.parametrize("external", [False, True])
def test_a_failed_save_leaves_the_folder_as_it_was(ch, path, tuned, external):
    write_external(path) if external else onnx.save(nested(), path)
    net = tune(ch, path, tuned, normal(0, 8, 20))
    before = contents(path.parent)
    with files_of_at_most(8000), pytest.raises(sluice.FileError, match=r"tuned\.onnx: cannot be w"):
        net.save(tuned)
    with sluice.no_grad():
        net.parameters()["w"] += ch.put(normal(0, 2))[ch.put(5)]
    with pytest.raises(sluice.Error, match=r'tuned\.onnx: "w": Gather'):
        net.save(tuned)
    assert contents(path.parent) == before


def test_a_path_that_cannot_be_a_file_is_refused(ch, path, tmp_path):
    net = ch.load(write(path, *block()))
    os.mkfifo(tmp_path / "pipe")
    for wrong, message in [
        (tmp_path / "absent/a.onnx", "No such file"),
        (path / "a.onnx", "Not a directory"),
        (tmp_path / ("a" * 300), "too long"),
        (tmp_path, "is a folder"),
        (tmp_path / "pipe", "not a regular file"),
        ("", "No such file"),
    ]:
        with pytest.raises(sluice.FileError, match=message):
            net.save(wrong)
    assert len(os.listdir(tmp_path)) == 2


def test_a_source_that_was_written_to_is_not_copied(ch, path, tuned):
    net = ch.load(write(path, *block()))
    write(path, *merged())
    with pytest.raises(sluice.FileError, match=r"model\.onnx: has changed"):
        net.save(tuned)
    assert not tuned.exists()
