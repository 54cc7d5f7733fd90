"""sluice.ort and sluice.backend. A test that takes `ort` also runs on the real onnxruntime."""

import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import sluice
import sluice.backend
import sluice.ort

X = np.array([[1, -2], [-3, 4]], np.float32)
RELU = np.maximum(X, 0)


def parse(graph, fields=""):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]{fields}> {graph}')


PAIR = parse("pair (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Relu(x) z = Neg(x) }")
MODEL = PAIR.SerializeToString()


@pytest.fixture(params=[sluice.ort, onnxruntime], ids=["sluice", "real"])
def ort(request):
    return request.param


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def assert_outputs(outputs, *expected):
    assert type(outputs) is list
    for output, each in zip(outputs, expected, strict=True):
        assert_array_equal(output, each, strict=True)


def python(*arguments, cwd=None, path=()):
    folders = [str(Path(sluice.__file__).parents[1]), *map(str, path)]
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_subclass_loads_a_path_and_runs_the_outputs_asked_for(ort, tmp_path):
    class Session(ort.InferenceSession):
        def __init__(self, path):
            super().__init__(path, providers=[("CPUExecutionProvider", {})])
            self._model = self._run = self.model = None

    (tmp_path / "m.onnx").write_bytes(MODEL)
    session = Session(tmp_path / "m.onnx")
    assert (session._model_path, session._model_bytes) == (str(tmp_path / "m.onnx"), None)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert_outputs(session.run(None, {"x": X}), RELU, -X)
    assert_outputs(session.run([], {"x": X.astype(int).tolist()}), RELU, -X)
    assert_outputs(session.run(["z", "y", "z"], {"x": list(X)}, ort.RunOptions()), -X, RELU, -X)


def test_names_and_shapes_may_be_iterators(ort, errors):
    session, calls = threaded_session(ort), queue.Queue()
    assert_outputs(session.run((name for name in "zy"), {"x": X}), -X, RELU)
    with pytest.raises(errors.InvalidArgument):
        session.run(map(str, ""), {"x": X})
    feed = {"x": X}
    session.run_async(map(str, "z"), feed, lambda *call: calls.put(call), None)
    assert_outputs(calls.get(timeout=60)[0], -X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, map(int, X.shape), X.ctypes.data)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_outputs(binding.copy_outputs_to_cpu(), -X)


@pytest.mark.filterwarnings("ignore:Specified provider", "ignore:Duplicate provider")
@pytest.mark.parametrize(
    ("providers", "options"), [("CPUExecutionProvider", None), (["CPUExecutionProvider"], [])]
)
def test_providers_that_are_given_loosely_still_run(ort, providers, options):
    session = ort.InferenceSession(MODEL, providers=providers, provider_options=options)
    assert_outputs(session.run(["z"], {"x": X}), -X)


def test_ports_and_metadata_are_described_as_onnxruntime_does():
    model = parse(
        """g (float[n, 2] x, int64[?] i, seq(double[n]) s, optional(bool[2]) o, float[2] w)
        => (float[n, 2] y) <float[2] w = {1, 2}> { y = Add(x, w) }""",
        ', producer_name: "an exporter", producer_version: "2", domain: "d", model_version: 3,'
        ' doc_string: "about", metadata_props: ["key": "value"]',
    )

    def describe(ort):
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_name("n", 5)
        session = ort.InferenceSession(model.SerializeToString(), options)
        groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        about = session.get_modelmeta()
        keys = [key for key in dir(onnxruntime.ModelMetadata) if not key.startswith("_")]
        return [[str(port) for port in ports] for ports in groups], {
            key: getattr(about, key) for key in keys
        }

    assert describe(sluice.ort) == describe(onnxruntime)


def test_sequences_optionals_and_overridden_weights_are_fed(ort):
    model = parse("""g (seq(float[n]) s, optional(float[2]) o, float[2] w)
        => (seq(float[n]) t, bool has) <float[2] w = {1, 2}>
        { t = SequenceInsert(s, w) has = OptionalHasElement(o) }""")
    session = ort.InferenceSession(model.SerializeToString())
    longer, has = session.run(None, {"s": [X[0]]})
    assert_outputs([*longer, has], X[0], np.float32([1, 2]), np.False_)
    longer, has = session.run(None, {"s": [X[0]], "o": X[0], "w": X[1]})
    assert_outputs([*longer, has], *X, np.True_)


def test_wrong_calls_raise_the_classes_that_programs_catch(ort, errors, tmp_path):
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"not a model")
    with pytest.raises(TypeError):
        ort.InferenceSession(PAIR)
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 1
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider"])
    for feed in ({"x": X.astype(float)}, {"x": X[0]}, {"x": X[:, :1]}, {"x": X, "w": X}):
        for options in (None, ort.RunOptions()):
            with pytest.raises(errors.InvalidArgument):
                session.run(None, feed, options)
    with pytest.raises(errors.InvalidArgument):
        session.run(["w"], {"x": X})
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})


def test_terminate_stops_every_run_until_it_is_cleared(ort, errors):
    session, options = ort.InferenceSession(MODEL), ort.RunOptions()
    options.terminate = True
    for _ in range(2):
        with pytest.raises(errors.Fail, match="terminate flag"):
            session.run(None, {"x": X}, options)
    options.terminate = False
    assert_outputs(session.run(["y"], {"x": X}, options), RELU)


@pytest.fixture(scope="module")
def slow():
    """A model that is a minute's work for LARGE."""
    steps = " ".join(f"x{i + 1} = MatMul(x{i}, x{i})" for i in range(400))
    model = parse(f"slow (float[n, n] x0) => (float[n, n] x400) {{ {steps} }}")
    return model.SerializeToString()


LARGE = {"x0": np.zeros((2048, 2048), np.float32)}


def threaded_session(ort, model=MODEL):
    """The real run_async needs a pool."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    return ort.InferenceSession(model, options)


@pytest.mark.parametrize("stays_set", [True, False])
def test_terminate_stops_a_run_from_another_thread(slow, stays_set):
    session, options = sluice.ort.InferenceSession(slow), sluice.ort.RunOptions()

    def terminate_once_running():
        while not sluice._runtime._default_runtime().stats()["runs_active"]:
            os.sched_yield()
        options.terminate = True
        options.terminate = stays_set

    threading.Thread(target=terminate_once_running, daemon=True).start()
    with pytest.raises(sluice.ort.capi.onnxruntime_pybind11_state.Fail, match="terminate flag"):
        session.run(None, LARGE, options)


NEGATE = f"""
import sluice.ort
session = sluice.ort.InferenceSession(bytes.fromhex("{MODEL.hex()}"))
feed = {{"x": np.ones((1, 2), "f")}}
def negate(*_):
    print(session.run(["z"], feed, sluice.ort.RunOptions())[0].item(0), flush=True)
"""


def test_a_callback_may_run_with_options(run_script):
    script = """
        import faulthandler
        faulthandler.dump_traceback_later(30, exit=True)
        done = threading.Event()
        def inner(*_):
            negate()
            done.set()
        def outer(*_):  # no run is reported until this returns
            session.run_async(None, feed, inner, None)
        session.run_async(None, feed, outer, None)
        done.wait()
        """
    assert run_script(NEGATE, script) == ["-1.0"]


def test_an_exit_handler_may_run_with_options():
    first = "import atexit, numpy as np; atexit.register(lambda: negate())"  # so it is called last
    result = python("-c", first + NEGATE)
    assert (result.stdout, result.stderr) == ("-1.0\n", "")


def test_run_async_raises_once_the_exit_could_not_wait_for_its_callback():
    late = "lambda: session.run_async(None, feed, print, None)"
    result = python("-c", f"import atexit, numpy as np; atexit.register({late})" + NEGATE)
    assert result.stdout == "" and "Fail: cannot submit a run while" in result.stderr


def test_run_async_calls_back_with_outputs_or_an_error(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    add = parse("add (float[n] a, float[m] b) => (float[k] y) { y = Add(a, b) }")
    session = ort.InferenceSession(add.SerializeToString(), options)
    feeds = {"a": X[0], "b": X[1]}, {"a": X[0], "b": X.ravel()}
    session.run_async(None, feeds[0], lambda *call: calls.put(call), "first")
    outputs, *rest = calls.get(timeout=60)
    assert_outputs(outputs, X[0] + X[1])
    assert rest == ["first", ""]
    session.run_async(None, feeds[1], lambda *call: calls.put(call), None)
    assert "Add" in calls.get(timeout=60)[2]


def test_run_async_gives_refusals_to_the_callback_on_another_thread(ort):
    session, calls, stopped = threaded_session(ort), queue.Queue(), ort.RunOptions()
    stopped.terminate = True

    def callback(*call):
        calls.put((*call, threading.get_ident()))

    for names, feed, options, word in [
        (None, {"x": X.astype(float)}, None, "float"),
        (None, {"x": X, "other": X}, None, "other"),
        (["other"], {"x": X}, None, "other"),
        (None, {"x": X}, stopped, "terminate flag"),
    ]:
        session.run_async(names, feed, callback, 7, options)
        outputs, data, error, thread = calls.get(timeout=60)
        assert (outputs, data) == ([], 7) and word in error and thread != threading.get_ident()
    with pytest.raises(ValueError, match="missing"):
        session.run_async(None, {}, callback, 7)


def test_a_run_that_ends_at_once_does_not_call_back_on_the_caller(monkeypatch):
    start, threads = sluice.Future._start, queue.Queue()

    def start_and_wait(future, *arguments):
        start(future, *arguments)
        future.result(60)

    monkeypatch.setattr(sluice.Future, "_start", start_and_wait)
    session = sluice.ort.InferenceSession(MODEL)
    session.run_async(None, {"x": X}, lambda *_: threads.put(threading.get_ident()), None)
    assert threads.get(timeout=60) != threading.get_ident()


@pytest.mark.parametrize("threads", [0, 1])
def test_any_number_of_runs_may_wait(slow, threads):
    settings, options, errors = sluice.ort.SessionOptions(), sluice.ort.RunOptions(), queue.Queue()
    settings.intra_op_num_threads = threads
    session = sluice.ort.InferenceSession(slow, settings)
    count = 1100 + 2 * os.cpu_count()
    try:
        for _ in range(count):
            session.run_async(None, LARGE, lambda *call: errors.put(call[2]), None, options)
    finally:
        options.terminate = True
    assert all("terminate flag" in errors.get(timeout=60) for _ in range(count))


def test_a_binding_reads_and_writes_the_callers_memory_on_every_run(ort):
    session = ort.InferenceSession(MODEL)
    x, z = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        session.run_with_iobinding(binding)
        assert_array_equal(z, -x)
        assert_outputs(binding.copy_outputs_to_cpu(), -x, np.maximum(x, 0))
        x *= -2
    value = binding.get_outputs()[0]
    assert (value.data_ptr(), value.shape()) == (z.ctypes.data, [2, 2])
    assert (value.data_type(), value.element_type()) == ("tensor(float)", 1)


@pytest.mark.parametrize(("order", "factor"), [("C", -2), ("F", -1)])
def test_a_bound_array_shows_later_changes_only_if_it_is_row_major(ort, order, factor):
    session, x = ort.InferenceSession(MODEL), X.copy(order)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    x *= 2
    session.run_with_iobinding(binding)
    assert_outputs(binding.copy_outputs_to_cpu(), factor * X)


def test_a_value_shares_its_array_and_is_an_input_anywhere(ort):
    session, x = ort.InferenceSession(MODEL), np.zeros_like(X)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    value.update_inplace(X)
    assert_array_equal(x, X)
    assert_outputs(session.run(["z"], {"x": value}), -X)
    assert_array_equal(session.run_with_ort_values(["y"], {"x": value})[0].numpy(), RELU)


def test_an_output_may_be_bound_over_an_input():
    turn = parse(
        "turn (float[2, 2] x) => (float[2, 2] y, float[2, 2] z) { y = Transpose(x) z = Add(x, y) }"
    )
    session = sluice.ort.InferenceSession(turn.SerializeToString())
    state = sluice.ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = sluice.ort.IOBinding(session)
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_outputs(binding.copy_outputs_to_cpu(), X.T, X + X.T)


def test_what_cannot_be_honoured_is_refused_or_warned_of():
    refusal = sluice.ort.capi.onnxruntime_pybind11_state.NotImplemented
    options = sluice.ort.SessionOptions()
    with pytest.raises(refusal):
        options.add_initializer("w", sluice.ort.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(refusal, match="cuda"):
        sluice.ort.InferenceSession(MODEL).io_binding().bind_output("y", "cuda")
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.warns(RuntimeWarning, match="optimized_model_filepath"):
        sluice.ort.InferenceSession(MODEL, options)


SCRIPT = """
import importlib.metadata, importlib.util, multiprocessing, os, subprocess, sys
import beside

def name():
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    assert onnxruntime.capi.onnxruntime_pybind11_state.Fail is Fail
    assert importlib.util.find_spec("onnxruntime")
    found = importlib.metadata.metadata("onnxruntime")
    assert "Sluice" in found["Summary"] and found["Version"] == onnxruntime.__version__
    return onnxruntime.__name__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(name(), pool.apply(name), sys.argv[1:], flush=True)
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0]
    child = "import onnxruntime; print(onnxruntime.__name__)"
    subprocess.run([sys.executable, "-c", child], check=True)
    sys.exit(7)
"""


@pytest.mark.parametrize(("folder", "program"), [("/", ["{}/app.py"]), ("{}", ["-m", "app"])])
def test_a_program_and_its_children_get_sluice_for_onnxruntime(tmp_path, folder, program):
    (tmp_path / "app.py").write_text(SCRIPT)
    (tmp_path / "beside.py").touch()
    result = subprocess.run(
        [sys.executable, "-m", "sluice.ort", *(each.format(tmp_path) for each in program), "-h"],
        cwd=folder.format(tmp_path),
        env=os.environ | {"PYTHONPATH": str(Path(sluice.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout.splitlines() == ["sluice.ort sluice.ort ['-h']", "sluice.ort"]


WITNESS = """
import atexit, pickle, sys, threading
class State: pass
def late():
    threading.main_thread().join()
    print(pickle.dumps(State()))
print(__file__, __package__, __spec__ and __spec__.name, type(__builtins__), sorted(globals()))
print(sys.argv, sys.path[0], sys.flags, sys.warnoptions, "numpy" in sys.modules)
threading.Thread(target=late).start()
atexit.register(lambda: print(pickle.dumps(State())))
raise RuntimeError("with a traceback")
"""


@pytest.mark.parametrize(
    ("options", "launch", "program"),
    [
        ([], ["-m", "sluice.ort"], ["app/__main__.py"]),
        (["-W", "ignore", "-O"], ["-W", "ignore", "-Om", "sluice.ort"], ["-m", "app"]),
        (["-B"], ["-B", "-msluice.ort"], ["app"]),
    ],
)
def test_a_program_runs_exactly_as_python_runs_it(tmp_path, options, launch, program):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(WITNESS)
    plain, ours = (python(*each, *program, "", "-m", cwd=tmp_path) for each in (options, launch))
    assert plain.stdout.count("State") == 3
    assert (ours.stdout, ours.stderr, ours.returncode) == (plain.stdout, plain.stderr, 1)


def test_a_copy_beside_the_script_is_passed_over_and_a_sitecustomize_is_not(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("mine = True")
    (tmp_path / "onnxruntime.py").touch()
    (tmp_path / "app.py").write_text(
        "import onnxruntime, sitecustomize; print(onnxruntime.__name__, sitecustomize.mine)"
    )
    result = python("-m", "sluice.ort", tmp_path / "app.py", path=[tmp_path / "site"])
    assert (result.stdout, result.stderr) == ("sluice.ort True\n", "")


def test_a_python_that_would_not_find_sluice_is_refused():
    result = python("-E", "-m", "sluice.ort", "-m", "this", cwd=Path(sluice.__file__).parents[1])
    assert (result.returncode, result.stdout) == (2, "") and "install()" in result.stderr


def test_one_limit_covers_every_session_whatever_threads_it_asks_for(
    run_script, onnx_bytes, tmp_path
):
    for i in range(3):  # each fits alone, with its weights kept
        weights = {"w": np.full((1024, 1024), i, np.float32)}
        ports = {"x": ["n", 1024]}, {"y": ["n", 1024]}
        (tmp_path / f"{i}.onnx").write_bytes(onnx_bytes([("MatMul", "xw", "y")], *ports, weights))
    lines = run_script(f"""
        os.environ["SLUICE_MEMORY"] = "9M"
        import sluice.ort
        assert "onnx" not in sys.modules
        sessions, options = [], sluice.ort.SessionOptions()
        for options.intra_op_num_threads in range(3):
            path = f"{tmp_path}/{{len(sessions)}}.onnx"
            sessions.append(sluice.ort.InferenceSession(path, options))
        for session in 2 * sessions:
            print(session.run(None, {{"x": np.ones((1, 1024), "f")}})[0].max())
        stats = sluice._runtime._default_runtime().stats()
        print(stats["runs"], stats["memory_peak"] <= 9 << 20)
    """)
    assert lines == 2 * ["0.0", "1024.0", "2048.0"] + ["6 True"]


def test_the_backend_takes_inputs_in_any_form_and_names_its_outputs():
    prepared = sluice.backend.prepare(PAIR)
    for inputs in ([X], {"x": X}, X):
        outputs = prepared.run(inputs)
        assert_outputs([*outputs, outputs["z"]], RELU, -X, -X)
    with pytest.raises(sluice.ArgumentError, match="2 inputs"):
        prepared.run([X, X])
    assert not sluice.backend.Backend.supports_device("CUDA")


def test_the_backend_runs_a_node_at_the_opset_asked_for():
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert_outputs([*sluice.backend.run_node(clip, [X, np.float32(0)])], np.minimum(X, 0))
    softmax, zeros = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert sluice.backend.run_node(softmax, [zeros], opset_version=11).y.max() == 0.25
    assert sluice.backend.run_node(softmax, [zeros], opset_version=13).y.max() == 0.5
