"""The Python package: arrays in and out, errors, and lifetimes."""

import dataclasses
import gc
import json
import os
import pickle
import re
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import sluice

X = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
WIDTH = 512


@pytest.fixture
def runtime():
    with sluice.Runtime(threads=2) as runtime:
        yield runtime


@pytest.fixture
def pair_bytes(onnx_bytes):
    """Its outputs are not in alphabetical order."""
    return onnx_bytes(
        [("Add", ["x", "x"], "twice"), ("Mul", ["x", "x"], "square")],
        {"x": ["rows", 3]},
        {"twice": ["rows", 3], "square": [None, 3]},
        metadata={"author": "Zoë"},
    )


@pytest.fixture
def pair(runtime, pair_bytes):
    return runtime.load(pair_bytes)


@pytest.fixture
def identity(runtime, onnx_bytes):
    def load(dtype):
        port = (np.dtype(dtype), None)
        return runtime.load(onnx_bytes([("Identity", ["x"], "y")], {"x": port}, {"y": port}))

    return load


@pytest.fixture(scope="module")
def dense(onnx_bytes):
    """A model's bytes, an input that keeps it busy for some milliseconds, and the answer."""
    random = np.random.default_rng(0)
    weight = random.standard_normal((WIDTH, WIDTH), np.float32)
    x = random.standard_normal((1024, WIDTH), np.float32)
    source = onnx_bytes(
        [("MatMul", ["x", "w"], "y")], {"x": ["n", WIDTH]}, {"y": ["n", WIDTH]}, {"w": weight}
    )
    return source, x, x.astype(np.float64) @ weight


def test_the_version_is_the_distributions():
    root = Path(__file__).parents[2]
    tools = tomllib.loads((root / "pyproject.toml").read_text())["tool"]
    rule = tools["scikit-build"]["metadata"]["version"]
    parts = re.search(rule["regex"], (root / rule["input"]).read_text()).groups()
    assert sluice.__version__ == rule["result"].format(*parts)


def test_a_model_describes_itself(pair, identity):
    assert pair.inputs == [sluice.Port("x", np.float32, ("rows", 3), "tensor", False)]
    assert [(port.name, port.shape) for port in pair.outputs] == [
        ("twice", ("rows", 3)),
        ("square", (None, 3)),
    ]
    assert pair.metadata == {"author": "Zoë"}
    assert "'x': float32 [rows,3]" in repr(pair)
    assert identity(np.int8).inputs[0].shape is None


def test_descriptions_are_frozen_and_are_not_tuples(runtime, pair):
    device = runtime.devices()[0]
    for each in (pair.inputs[0], device, sluice.Stretch("cpu", 1, "a", "a")):
        assert {each} == {pickle.loads(pickle.dumps(each)), type(each)(**dataclasses.asdict(each))}
        with pytest.raises(TypeError):
            tuple(each)
        with pytest.raises(AttributeError):
            setattr(each, dataclasses.fields(each)[0].name, "other")
    assert json.loads(json.dumps(dataclasses.asdict(device)))["name"] == "cpu"


def test_a_model_says_what_wrote_it(runtime, pair_bytes):
    file = onnx.load_from_string(pair_bytes)
    about = {"producer_name": "a", "producer_version": "b", "domain": "c", "doc_string": "d"}
    file.MergeFrom(onnx.ModelProto(**about, model_version=7))
    model = runtime.load(file.SerializeToString())
    said = model.producer_name, model.producer_version, model.domain, model.description
    assert (*said, model.graph_name, model.version) == ("a", "b", "c", "d", "test", 7)


def test_a_runtime_describes_itself():
    with sluice.Runtime("8M", threads=1) as runtime:
        assert repr(runtime) == "<sluice.Runtime memory=8388608 threads=1>"
        assert runtime.stats().keys() == sluice.Stats.__annotations__.keys()
    assert repr(runtime) == "<sluice.Runtime, closed>"


def test_assigning_to_a_fixed_option_is_an_error(runtime):
    with pytest.raises(AttributeError, match="threads"):
        runtime.threads = 1


def test_making_a_model_directly_says_how_to_load_one():
    with pytest.raises(sluice.ArgumentError, match=r"sluice\.load"):
        sluice.Model("model.onnx")


def test_pickles_name_nothing_private(pair):
    pickled = pickle.dumps((pair.run({"x": X}), pair.inputs, sluice.Runtime().devices()))
    assert b"sluice._" not in pickled
    assert_array_equal(pickle.loads(pickled)[0]["twice"], X + X)


def test_outputs_come_in_the_models_order(pair):
    outputs = pair.run(MappingProxyType({"x": X}))
    assert list(outputs) == ["twice", "square"]
    assert_array_equal(outputs["twice"], X + X, strict=True)
    assert_array_equal(outputs["square"], X * X, strict=True)


@pytest.mark.parametrize("wrap", [str, Path])
def test_a_model_loads_from_a_path_that_is_not_utf8(pair_bytes, tmp_path, wrap):
    path = tmp_path / os.fsdecode(b"mod\xe8le.onnx")
    path.write_bytes(pair_bytes)
    with sluice.load(wrap(path)) as model:
        assert_array_equal(model.run({"x": X})["twice"], X + X)


def test_a_model_keeps_its_bytes_and_its_runtime(dense):
    source, x, expected = dense
    buffer = bytearray(source)
    model = sluice.Runtime().load(buffer)
    buffer[:] = bytes(len(buffer))
    gc.collect()
    assert_allclose(model.run({"x": x})["y"], expected, atol=1e-3)


def test_outputs_are_writable_views_that_outlive_everything(pair_bytes):
    with sluice.Runtime() as runtime:
        model = runtime.load(pair_bytes)
        first = model.run({"x": X})["twice"]
        model.run({"x": X + 1})
    del runtime, model
    gc.collect()
    assert type(first) is np.ndarray and not first.flags.owndata
    first += 1
    assert_array_equal(first, X + X + 1)


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    assert not copy.flags.aligned
    return copy


def record_field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


WRITABLE_LAYOUTS = {
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array.copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "odd strides": record_field,
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "empty": lambda array: array[:0],
    "subclass": np.ma.array,
    "memoryview": memoryview,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_input_may_have_any_layout(pair, layout):
    given = LAYOUTS[layout](X)
    dense = np.array(given, np.float32)
    assert_array_equal(pair.run({"x": given})["square"], dense * dense, strict=True)
    assert_array_equal(given, dense)


@pytest.mark.parametrize(
    "dtype", [*"?bBhHiIlLqQefd", ml_dtypes.bfloat16], ids=lambda dtype: np.dtype(dtype).char
)
def test_every_type_makes_the_round_trip(identity, dtype):
    x = np.array([[0, 1, 100]]).astype(dtype)
    assert_array_equal(identity(dtype).run({"x": x})["y"], x, strict=True)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        (np.float32, np.array(2.5, np.float32)),
        (np.float32, np.float32(2.5)),
        (np.float32, 0.1),
        (np.float32, [1, float("inf"), float("nan")]),
        (np.int32, 7),
        (np.int32, []),
        (np.int64, [[2**63 - 1], [-1]]),
        (np.uint8, (0, 255)),
        (np.bool_, [1, 0]),
    ],
)
def test_scalars_and_lists_take_the_declared_type(identity, dtype, given):
    y = identity(dtype).run({"x": given})["y"]
    assert type(y) is np.ndarray
    assert_array_equal(y, np.array(given, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        (np.int64, [1.5]),
        (np.int64, [2**63]),
        (np.int64, [2**70]),
        (np.uint8, [-1]),
        (np.bool_, [2]),
        (np.float32, [1e300]),
        (np.float32, [[1], [2, 3]]),
        (np.float32, ["1"]),
        (np.float32, [1j]),
        (np.float32, None),
        (np.float32, np.float64(1)),
        (np.float32, np.ones(2)),
        (np.float32, np.ones(2, np.complex64)),
        (np.int64, np.ones(2, np.int32)),
        (np.int64, np.ones(2, "datetime64[s]")),
    ],
)
def test_nothing_is_cast_silently(identity, dtype, given):
    with pytest.raises(sluice.ArgumentError, match=f"model takes {np.dtype(dtype)}"):
        identity(dtype).run({"x": given})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, '"x"'),
        ({"z": X}, '"x"'),
        ({"x": X, "z": X}, '"z"'),
        ({"x": X.T}, r"\[3,4\].*\[rows,3\]"),
        ({"x\0": X}, "NUL"),
        ({0: X}, "string"),
        ([X], "dict"),
    ],
)
def test_wrong_inputs_are_named_and_the_model_still_runs(pair, inputs, message):
    with pytest.raises(sluice.ArgumentError, match=message):
        pair.run(inputs)
    assert_array_equal(pair.run({"x": X})["twice"], X + X)


@pytest.mark.parametrize("layout", ["plain", *WRITABLE_LAYOUTS])
def test_out_fills_the_callers_array(pair, layout):
    target = WRITABLE_LAYOUTS.get(layout, np.copy)(np.zeros_like(X))
    outputs = pair.run({"x": X}, out={"square": target})
    assert list(outputs) == ["twice", "square"] and outputs["square"] is target
    assert_array_equal(target, X * X)
    assert_array_equal(outputs["twice"], X + X)


def test_out_may_be_the_input(pair):
    x = X.copy()
    outputs = pair.run({"x": x}, out={"twice": x})
    assert_array_equal(x, X + X)
    assert_array_equal(outputs["square"], X * X)


@pytest.mark.parametrize(
    "out",
    [
        {"other": np.zeros((4, 3), np.float32)},
        {"twice": np.zeros((3, 4), np.float32)},
        {"twice": np.zeros((4, 3), np.float64)},
        {"twice": np.zeros((4, 3), ">f4")},
        {"twice": np.broadcast_to(np.float32(0), (4, 3))},
        {"twice": [[0.0] * 3] * 4},
    ],
)
def test_a_wrong_out_is_refused_and_left_alone(pair, out):
    with pytest.raises(sluice.ArgumentError, match="twice"):
        pair.run({"x": X}, out=out)
    assert not np.any(*out.values())


def test_runs_keep_no_reference_to_their_arrays(pair):
    x, target = X.copy(), np.zeros_like(X)
    before = sys.getrefcount(x), sys.getrefcount(target)
    pair.run({"x": x}, out={"twice": target})
    with pytest.raises(sluice.ArgumentError):
        pair.run({"x": x, "z": x}, out={"twice": target})
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(target)) == before


def test_warm_keeps_the_weights_and_the_plan(runtime, dense):
    source, x, expected = dense
    model = runtime.load(source)
    model.warm({"x": x})
    warmed = runtime.stats()
    assert warmed["weights_resident"] >= WIDTH * WIDTH * 4
    assert_allclose(model.run({"x": x})["y"], expected, atol=1e-3)
    assert runtime.stats()["plans"] == warmed["plans"]
    assert runtime.stats()["runs"] == warmed["runs"] + 1


@pytest.mark.parametrize("memory", [3 << 29, np.int64(3 << 29), "1.5G", "1536 MiB"])
def test_memory_is_a_number_or_a_size(memory):
    stats = sluice.Runtime(memory=memory, threads=3).stats()
    assert stats.keys() == sluice.Stats.__annotations__.keys()
    assert (stats["memory_limit"], stats["threads"]) == (3 << 29, 3)
    assert stats["memory_used"] + stats["memory_available"] == 3 << 29


def test_the_environment_gives_the_defaults(monkeypatch):
    assert sluice.Runtime().stats()["memory_limit"] is None
    monkeypatch.setenv("SLUICE_MEMORY", "48m")
    assert sluice.Runtime().stats()["memory_limit"] == 48 << 20
    assert sluice.Runtime(memory="32M").stats()["memory_limit"] == 32 << 20


@pytest.mark.parametrize(
    "options",
    [
        *({"memory": memory} for memory in (0, "0", -1, 1.5, True, 2**64, "lots", "64M\0")),
        *({"threads": threads} for threads in (0, -1, "2", 2**32 + 1)),
        {"device": 0},
        {"spill": 3},
    ],
    ids=str,
)
def test_wrong_options_are_value_errors(options):
    with pytest.raises(ValueError) as caught:
        sluice.Runtime(**options)
    assert isinstance(caught.value, sluice.ArgumentError)


@pytest.mark.parametrize("option", ["memory", "threads", "device", "spill"])
@pytest.mark.parametrize("value", [[0] * 9999, "\0" * 9999], ids=["list", "text"])
def test_a_long_wrong_option_gives_a_short_message(option, value):
    with pytest.raises(sluice.ArgumentError) as caught:
        sluice.Runtime(**{option: value})
    assert len(str(caught.value)) < 150


def test_the_first_device_is_the_cpu_and_an_absent_one_is_refused(pair_bytes):
    assert sluice.Runtime(device="cpu").devices()[0].name == "cpu"
    with pytest.raises(sluice.UnsupportedError, match='"abacus"; `sluice devices` lists'):
        sluice.Runtime(device="abacus")
    with pytest.raises(sluice.Error, match="abacus"):
        sluice.load(pair_bytes, device="abacus")


def test_each_way_that_loading_fails_has_its_class(runtime, onnx_bytes, tmp_path):
    with pytest.raises(OSError, match=r"absent\\xff\.onnx") as caught:
        runtime.load(tmp_path / os.fsdecode(b"absent\xff.onnx"))
    assert isinstance(caught.value, sluice.FileError)
    with pytest.raises(sluice.FormatError):
        runtime.load(b"<!DOCTYPE html><html>Not found</html>")
    with pytest.raises(sluice.FormatError):
        runtime.load(b"")
    node = helper.make_node("Conjure", ["x"], ["y"], domain="org.example")
    with pytest.raises(sluice.UnsupportedError, match="Conjure"):
        runtime.load(onnx_bytes([node], {"x": [1]}, {"y": [1]}))
    for source in (None, 3, "a\0b"):
        with pytest.raises(sluice.ArgumentError):
            runtime.load(source)


def test_a_budget_error_names_a_limit_that_works(dense):
    source, x, expected = dense
    with pytest.raises(sluice.BudgetError) as caught:
        sluice.Runtime(memory="1500K", threads=1).load(source).run({"x": x})
    minimum = pickle.loads(pickle.dumps(caught.value)).minimum_bytes
    with sluice.Runtime(memory=minimum, threads=1) as runtime:
        assert_allclose(runtime.load(source).run({"x": x})["y"], expected, atol=1e-3)
        assert runtime.stats()["memory_peak"] <= minimum


def test_names_that_are_not_utf8_still_work(runtime, onnx_bytes):
    source = onnx_bytes([("Relu", ["in@"], "out@")], {"in@": [4, 3]}, {"out@": [4, 3]})
    model = runtime.load(source.replace(b"in@", b"in\xff").replace(b"out@", b"out\xfe"))
    assert model.inputs[0].name == "in\udcff"
    assert_array_equal(model.run({"in\udcff": X})["out\udcfe"], np.maximum(X, 0))
    with pytest.raises(sluice.ArgumentError, match=r"in\\xff"):
        model.run({})


def test_closing_a_runtime_closes_its_models(runtime, pair, pair_bytes):
    assert not (runtime.closed or pair.closed)
    runtime.close()
    runtime.close()
    assert runtime.closed and pair.closed
    for call in (runtime.stats, lambda: runtime.load(pair_bytes), lambda: pair.run({"x": X})):
        with pytest.raises(sluice.StateError, match="closed"):
            call()


def test_closing_or_dropping_a_model_closes_its_file(runtime, dense, tmp_path):
    path = tmp_path / "dense.onnx"
    path.write_bytes(dense[0])

    def times_open():
        return sum(link.resolve() == path for link in Path("/proc/self/fd").iterdir())

    with runtime.load(path) as model:
        assert times_open() == 1
    assert model.closed and times_open() == 0
    runtime.load(path)
    assert times_open() == 0


def test_threads_share_a_model(pair):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda shift: pair.run({"x": X + shift}), range(200)))
    for shift, outputs in enumerate(results):
        assert_array_equal(outputs["square"], (X + shift) ** 2)


@pytest.fixture
def no_preemption():
    """Another thread then runs only when this one lets go of the GIL by itself."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("method", ["run", "warm"])
def test_a_run_releases_the_gil_and_survives_being_closed(dense, no_preemption, method):
    source, x, expected = dense
    runtime = sluice.Runtime(threads=2)
    model = runtime.load(source)
    go = threading.Event()
    closer = threading.Thread(target=lambda: (go.wait(), runtime.close()))
    closer.start()
    go.set()
    for _ in range(1000):
        outputs = getattr(model, method)({"x": x})
        if model.closed:
            break
    closed_during_a_run = model.closed
    closer.join()
    assert closed_during_a_run
    if method == "run":
        assert_allclose(outputs["y"], expected, atol=1e-3)


def test_the_interpreter_exits_cleanly_with_everything_open(pair_bytes, tmp_path):
    (tmp_path / "pair.onnx").write_bytes(pair_bytes)
    script = (
        "import sluice, sys; m = sluice.load(sys.argv[1]); y = m.run({'x': [[1, 2, 3]]});"
        "print(y['twice'].sum())"
    )
    command = [sys.executable, "-c", script, tmp_path / "pair.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (0, "12.0\n", "")
