"""The ways that a model may store its tensors, and files that are not models."""

import errno
import gzip
import io
import pickle
import random
import struct
import zipfile

import numpy as np
import onnx
import pytest
from graphs import assert_matches, make_model, run
from onnx import TensorProto, helper, numpy_helper

import sluice

DTYPES = ["float16", "float32", "float64", "bool"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
SMALL, LARGE = 6, 20_000  # elements: read at load, and left in the file


def model_of(nodes, initializers=(), inputs=(), outputs=("y",), opsets=(("", 21),), **graph_fields):
    ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "g", list(inputs), ports, list(initializers), **graph_fields)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets])


def echo(tensor):
    return model_of([helper.make_node("Identity", ["w"], ["y"])], [tensor])


def load(model):
    return sluice.load(model.SerializeToString())


def sample(dtype, count):
    rng = np.random.default_rng(count)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, (2, count // 2), dtype, endpoint=True)
    values = rng.standard_normal((2, count // 2))
    return values > 0 if dtype == "bool" else values.astype(dtype)


def external(array, **entries):
    tensor = numpy_helper.from_array(array, "w")
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write(path, model):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("form", ["raw", "typed", "node", "external"])
@pytest.mark.parametrize("count", [SMALL, LARGE])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_storage_form_gives_the_elements_back(tmp_path, dtype, count, form):
    array = sample(dtype, count)
    tensor = numpy_helper.from_array(array, "w")
    if form == "typed":
        tensor = helper.make_tensor("w", tensor.data_type, array.shape, array.ravel())
    elif form == "external":
        (tmp_path / "data").write_bytes(b"odd" + array.tobytes() + b"more")
        tensor = external(array, location="data", offset=3, length=array.nbytes)
    model = echo(tensor)
    if form == "node":
        model = model_of([helper.make_node("Constant", [], ["y"], value=tensor)])
    result = sluice.load(write(tmp_path / "m.onnx", model)).run({})["y"]
    np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("value_int", np.int64(-5)),
        ("value_float", np.float32(0.25)),
        ("value_ints", np.array([1, -(2**62)])),
        ("value_floats", np.arange(LARGE, dtype=np.float32)),
    ],
)
def test_constant_nodes_may_hold_plain_attributes(name, expected):
    model = model_of([helper.make_node("Constant", [], ["y"], **{name: expected.tolist()})])
    np.testing.assert_array_equal(load(model).run({})["y"], expected, strict=True)


def test_ports_and_metadata_are_described():
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.INT32, ["batch", None, -1, 3]),
        helper.make_tensor_value_info("anything", TensorProto.FLOAT, None),
        helper.make_tensor_value_info("w", TensorProto.FLOAT, []),
    ]
    model = echo(numpy_helper.from_array(np.float32(1), "w"))
    model.graph.input.extend(inputs)
    helper.set_model_props(model, {"author": "Zoë"})
    loaded = load(model)
    assert loaded.inputs == [
        sluice.Port("x", np.int32, ("batch", None, None, 3), "tensor", False),
        sluice.Port("anything", np.float32, None, "tensor", False),
    ]
    assert loaded.metadata == {"author": "Zoë"}


def test_an_input_declared_without_axes_takes_any_shape():
    model = make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": np.float32(0)}, ["y"])
    assert run(model, {"x": np.ones((1, 2), np.float32)})[0].tolist() == [[-1, -1]]


def test_external_data_may_lie_past_4_gib(tmp_path):
    weight, offset = sample(np.float32, 64 * 200).reshape(64, 200), 2**32 + 4096
    with open(tmp_path / "weights", "wb") as file:  # all but its end is a hole
        file.seek(offset)
        file.write(weight.tobytes())
    x = sample(np.float32, 128).reshape(2, 64)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = onnx.load_from_string(make_model(nodes, {"x": x}, ["y"], {"w": weight}))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights", offset)
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_matches(run(tmp_path / "model.onnx", {"x": x})[0], x @ weight, 1e-4)


def test_external_data_is_found_through_a_hub_caches_links(tmp_path):
    array = sample("float32", LARGE)
    blob = write(tmp_path / "blobs" / "1", echo(external(array, location="model.onnx_data")))
    (tmp_path / "blobs" / "2").write_bytes(array.tobytes())
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "model.onnx_data").symlink_to("../blobs/2")
    np.testing.assert_array_equal(sluice.load(snapshot / "model.onnx").run({})["y"], array)


@pytest.mark.parametrize("location", ["../data", "a/../../data", "./..//data", "{folder}/data"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    array = sample("float32", SMALL)
    (tmp_path / "data").write_bytes(array.tobytes())
    model = echo(external(array, location=location.format(folder=tmp_path)))
    with pytest.raises(sluice.FormatError, match="outside the model's folder"):
        sluice.load(write(tmp_path / "inner" / "m.onnx", model))


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({}, "no location"),
        ({"location": "absent"}, "beside the model.*absent"),
        ({"location": "pointer"}, "Git LFS pointer"),
        ({"location": "data", "offset": 1}, "truncated"),
        ({"location": "data", "offset": 2**64 - 1}, "truncated"),
        ({"location": "data", "offset": 2**64}, "not a byte count"),
        ({"location": "data", "offset": -1}, "not a byte count"),
        ({"location": "data", "length": 20}, "takes 24 bytes"),
    ],
)
def test_faults_in_external_data_are_found_at_load(tmp_path, entries, message):
    array = sample("float32", SMALL)
    (tmp_path / "data").write_bytes(array.tobytes())
    (tmp_path / "pointer").write_bytes(LFS_POINTER)
    with pytest.raises(sluice.Error, match=f'm.onnx: initializer "w": .*{message}'):
        sluice.load(write(tmp_path / "m.onnx", echo(external(array, **entries))))


def zipped(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, b"contents")
    return buffer.getvalue()


def saved(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


WHOLE = echo(numpy_helper.from_array(sample("float32", LARGE), "w")).SerializeToString()
NOT_MODELS = {
    "is empty": b"",
    "truncated": WHOLE[: len(WHOLE) // 2],
    "Git LFS pointer.*git lfs pull": LFS_POINTER,
    "HTML page": b"\n<!DOCTYPE html>\n<html><body>404</body></html>",
    "is a PyTorch checkpoint.*torch.onnx.export": zipped("archive/data.pkl"),
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "zip archive": zipped("model.onnx"),
    "safetensors": struct.pack("<Q", 8) + b'{"a":{}}',
    "GGUF": b"GGUF\x03\0\0\0" + bytes(16),
    "gzip": gzip.compress(WHOLE),
    "ORT format": b"\x14\0\0\0ORTM" + bytes(16),
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(16),
    "NumPy .npy": saved(np.ones(3)),
    "JSON": b'{"architectures": ["BertModel"]}',
    "text file": b"Entry not found",
    "tensor, not a model": numpy_helper.from_array(np.ones(3)).SerializeToString(),
    "is not an ONNX model": random.Random(1).randbytes(1000),
}


@pytest.mark.parametrize("message", NOT_MODELS)
def test_a_file_that_is_not_a_model_is_named_for_what_it_is(tmp_path, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(NOT_MODELS[message])
    with pytest.raises(sluice.FormatError, match=f"model.onnx: .*{message}") as error:
        sluice.load(path)
    assert str(error.value).count(str(path)) == 1


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(sluice.FileError, match=r"absent\.onnx: .*No such file"):
        sluice.load(tmp_path / "absent.onnx")
    with pytest.raises(sluice.FileError, match="is a folder"):
        sluice.load(tmp_path)


def test_unsupported_operators_are_listed_together():
    body = helper.make_graph([helper.make_node("Inner", [], ["i"], "deep")], "body", [], [])
    nodes = [
        helper.make_node("Outer", [], ["a"], "first", domain="com.example", body=body),
        helper.make_node("Relu", ["a"], ["b"], "second", surprise=1),
        helper.make_node("Relu", ["b"], ["y"], "third", domain="not.imported"),
    ]
    with pytest.raises(sluice.UnsupportedError) as error:
        load(model_of(nodes, opsets=[("", 21), ("com.example", 3)]))
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        'Outer (com.example, opset 3) at node "first"',
        'Inner (ai.onnx, opset 21) at node "deep"',
        'Relu (ai.onnx, opset 21) at node "second": attribute "surprise" is not supported',
        'Relu (not.imported, opset 0) at node "third": the model does not import its domain',
    ]


UNUSABLE = {
    "string": helper.make_tensor("w", TensorProto.STRING, [1], [b"a"]),
    "complex64": helper.make_tensor("w", TensorProto.COMPLEX64, [1], [1j]),
    "9 dimensions": helper.make_tensor("w", TensorProto.FLOAT, [1] * 9, [1.0]),
    "sparse": helper.make_sparse_tensor(
        helper.make_tensor("w", TensorProto.FLOAT, [1], [1.0]),
        helper.make_tensor("i", TensorProto.INT64, [1], [0]),
        [4],
    ),
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_an_unusable_constant_matters_only_if_it_is_used(kind):
    def reading(name, outputs=("y",)):
        usable = numpy_helper.from_array(np.float32(3), "usable")
        model = model_of([helper.make_node("Identity", [name], ["y"])], [usable], outputs=outputs)
        sparse = isinstance(UNUSABLE[kind], onnx.SparseTensorProto)
        getattr(model.graph, "sparse_initializer" if sparse else "initializer").append(
            UNUSABLE[kind]
        )
        return model

    assert load(reading("usable")).run({})["y"] == 3
    for model in reading("w"), reading("usable", outputs=["w"]):
        with pytest.raises(sluice.UnsupportedError, match=kind):
            load(model)


def test_a_value_may_be_defined_only_once():
    constant = helper.make_node("Constant", [], ["y"], value_int=1)
    port = helper.make_tensor_value_info("y", TensorProto.INT64, [])
    for model in (
        model_of([constant, constant]),
        model_of([constant], inputs=[port]),
        model_of([constant], [numpy_helper.from_array(np.int64(2), "y")]),
    ):
        with pytest.raises(sluice.FormatError, match='"y" is defined twice'):
            load(model)


def test_a_file_error_has_the_system_s_number(tmp_path):
    with pytest.raises(FileNotFoundError) as missing:
        sluice.load(tmp_path / "absent.onnx")
    copy = pickle.loads(pickle.dumps(missing.value))
    assert isinstance(copy, sluice.FileError)
    assert (copy.errno, str(copy)) == (errno.ENOENT, str(missing.value))
    with pytest.raises(sluice.FileError) as too_long:
        sluice.load(tmp_path / ("n" * 300))
    assert too_long.value.errno == errno.ENAMETOOLONG
    assert not isinstance(too_long.value, FileNotFoundError)
