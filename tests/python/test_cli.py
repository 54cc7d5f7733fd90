"""The sluice executable, as a shell script would see it."""

import json
import os
import subprocess

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import sluice

A = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
B = np.array([[10, 20, 30], [-40, -50, -60]], np.float32)
ADD = ("add.onnx", "-i", "a=a.npy", "-i", "b=b.npy")
INT64 = np.dtype(np.int64)

measures_rss = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan adds its own memory"
)


def parse(result):
    """Python's parser accepts NaN, which JSON does not."""
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.fixture
def write_model(onnx_bytes, tmp_path):
    def write(name, *arguments, **options):
        (tmp_path / name).write_bytes(onnx_bytes(*arguments, **options))

    return write


@pytest.fixture(autouse=True)
def files(write_model, tmp_path):
    rows = ["rows", 3]
    write_model("add.onnx", [("Add", ["a", "b"], "sum")], {"a": rows, "b": rows}, {"sum": rows})
    write_model("relu.onnx", [("Relu", ["x"], "y")], {"x": [None, 3]}, {"y": [None, 3]})
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "b.npy", B)


@pytest.fixture
def layers(write_model, tmp_path):
    """Writes layers.onnx, with 24 MiB of weights, and x.npy. Returns the answer."""
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.standard_normal((1024, 1024), np.float32) / 32 for i in range(6)}
    nodes = [("MatMul", [f"x{i}", f"w{i}"], f"x{i + 1}") for i in range(6)]
    write_model("layers.onnx", nodes, {"x0": ["n", 1024]}, {"x6": ["n", 1024]}, weights)
    x = random.standard_normal((32, 1024), np.float32)
    np.save(tmp_path / "x.npy", x)
    return np.linalg.multi_dot([x, *weights.values()])


def test_run_summarises_each_output(cli):
    result = cli("run", *ADD)
    assert result.stdout.splitlines() == [
        "sum: float32 [2,3]",
        "  [11, 22, 33, -36, -45, -54]",
        "  min -54, max 33, mean -11.5",
    ]
    assert result.stderr == ""


def test_run_reads_pb_and_foreign_npy_and_makes_the_folder(cli, tmp_path):
    (tmp_path / "a.pb").write_bytes(numpy_helper.from_array(A).SerializeToString())
    np.save(tmp_path / "b.npy", np.asfortranarray(B.astype(">f4")))
    cli("run", "--input=b=b.npy", "-ia=a.pb", "--output=new/folder/", "--", "add.onnx")
    assert_array_equal(np.load(tmp_path / "new/folder/sum.npy"), A + B, strict=True)


@pytest.mark.parametrize("argument", ["b.npy", "k=v.npy", "x=k=v.npy"])
def test_a_lone_input_needs_no_name_and_paths_may_hold_equals(cli, tmp_path, argument):
    np.save(tmp_path / "k=v.npy", B)
    cli("run", "relu.onnx", "-i", argument, "-o", ".")
    assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(B, 0))


def test_sequences_and_optionals_are_shown_and_written(cli, tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    g (float[N,3] x) => (seq(float[]) rows, optional(float[]) some, optional(float[]) no) {
        rows = SplitToSequence<keepdims=0>(x)  some = Optional(x)  no = Optional<type=float[]>()
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "kinds.onnx")
    lines = cli("run", "kinds.onnx", "-i", "a.npy", "--top", "1").stdout.splitlines()
    assert lines[:3] == ["rows: sequence of 2 float32", " item 0: float32 [3]", "  [1, 2, 3]"]
    assert lines[-1] == "no: none"

    rows, some, no = parse(cli("run", "kinds.onnx", "-ia.npy", "-o", "out", "--json"))["outputs"]
    assert (rows["kind"], rows["file"]) == ("sequence", "out/rows.items")
    assert [item["first"] for item in rows["items"]] == A.tolist()
    assert (some["kind"], some["shape"]) == ("tensor", [2, 3])
    assert no == {"name": "no", "kind": "none", "file": None}
    assert sorted(os.listdir(tmp_path / "out")) == ["rows.items", "some.npy"]
    assert_array_equal([np.load(tmp_path / f"out/rows.items/{i}.npy") for i in range(2)], A)


def test_a_shorter_sequence_leaves_no_item_of_the_last(cli, tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21]>
    g (float[N] x) => (seq(float[]) y) { y = SplitToSequence(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "split.onnx")
    cli("run", "split.onnx", "-i", "x=1,2,3,4", "-o", "out")
    cli("run", "split.onnx", "-i", "x=7,8", "-o", "out")
    assert sorted(os.listdir(tmp_path / "out/y.items")) == ["0.npy", "1.npy"]


def test_an_output_that_is_replaced_keeps_its_permissions(cli, tmp_path):
    cli("run", *ADD, "-o", "out")
    written = next((tmp_path / "out").iterdir())
    written.chmod(0o600)
    cli("run", *ADD, "-o", "out")
    assert written.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("kind", "start"), [("WebP", b"RIFF\x24\0\0\0WEBPVP8 "), ("BMP", b"BM\x46"), ("GIF", b"GIF89a")]
)
def test_a_picture_of_another_format_is_named(cli, tmp_path, kind, start):
    (tmp_path / "photo").write_bytes(start + bytes(32))
    result = cli("run", "add.onnx", "-i", "a=photo", "-i", "b=b.npy", status=1)
    assert f"is a {kind} image" in result.stderr
    assert "only PNG and JPEG" in result.stderr


def test_every_output_gets_a_harmless_file_of_its_own(cli, write_model, tmp_path):
    stems = {
        "a/b": "a_b_3",
        "a:b": "a_b_4",
        "a_b": "a_b",
        "a_b_2": "a_b_2",
        "../up": ".._up",
        "größe": "gr__e",
        "n" * 300: "n" * 200,
        "n" * 301: "n" * 200 + "_2",
    }
    nodes = [("Add", ["x", f"w{i}"], name) for i, name in enumerate(stems)]
    weights = {f"w{i}": np.array(i, np.float32) for i in range(len(stems))}
    write_model("many.onnx", nodes, {"x": [2, 3]}, {name: [2, 3] for name in stems}, weights)
    outputs = parse(cli("run", "many.onnx", "-i", "a.npy", "-o", "out", "--json"))["outputs"]
    assert len(os.listdir(tmp_path / "out")) == len(stems)
    for i, (name, stem) in enumerate(stems.items()):
        assert (outputs[i]["name"], outputs[i]["file"]) == (name, f"out/{stem}.npy")
        assert_array_equal(np.load(tmp_path / outputs[i]["file"]), A + i)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float32([np.nan, 1, 4]), {"first": [None, 1, 4], "mean": 2.5, "nan_count": 1}),
        (np.float64([-np.inf, 0.1]), {"min": None, "max": 0.1, "mean": None}),
        (np.float16([2**-24, -65504, np.inf]), {"min": -65504, "max": None}),
        (np.float32([]), {"first": [], "min": None, "shape": [0]}),
        (np.int64([2**63 - 1, -(2**63) + 1]), {"max": 2**63 - 1, "min": -(2**63) + 1}),
        (np.uint64(2**64 - 1), {"first": [2**64 - 1], "shape": []}),
        (np.arange(-9, 3, dtype=np.int8), {"first": list(range(-9, -1)), "max": 2}),
        (np.array([True, False]), {"dtype": "bool", "mean": 0.5}),
    ],
)
def test_summaries_are_exact_and_valid_json(cli, write_model, tmp_path, x, expected):
    port = (x.dtype, None)
    write_model("same.onnx", [("Identity", ["x"], "y")], {"x": port}, {"y": port})
    np.save(tmp_path / "x.npy", x)
    (output,) = parse(cli("run", "same.onnx", "-i", "x.npy", "--json"))["outputs"]
    assert {key: output[key] for key in expected} == expected


def test_text_from_a_file_is_escaped(cli, onnx_bytes, tmp_path):
    name = 'q"\\\n\x1b[2Jé😀 @@@@@@'
    source = onnx_bytes([("Relu", ["x"], name)], {"x": [2, 3]}, {name: [2, 3]})
    # A stray byte, an overlong NUL and a surrogate.
    (tmp_path / "odd.onnx").write_bytes(source.replace(b"@@@@@@", b"\xff\xc0\x80\xed\xa0\x80"))
    for command in ("run", "inspect"):
        report = parse(cli(command, "odd.onnx", "-i", "a.npy", "--json"))
        assert report["outputs"][0]["name"] == name.replace("@", "\ufffd")
        printed = cli(command, "odd.onnx", "-i", "a.npy").stdout
        assert r'q"\\x0a\x1b[2Jé😀 \xff\xc0\x80\xed\xa0\x80' in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a command"),
        ("add.onnx", "not a command"),
        ("run", "needs a model"),
        ("run add.onnx relu.onnx", "unexpected"),
        ("run add.onnx --fast", "no option --fast"),
        ("run add.onnx --runs 3", "no option --runs"),
        ("run add.onnx -o", "needs a value"),
        ("run add.onnx -o --json", "needs a value"),
        ("run add.onnx --json=1", "takes no value"),
        ("run add.onnx -i a=", "NAME=FILE"),
        ("run add.onnx -i a.npy", "takes 2 inputs"),
        ("run add.onnx -i a.npy -i b.npy", "NAME=FILE"),
        ("run add.onnx -i a=a.npy -i a=b.npy", "twice"),
        ("run add.onnx --memory lots", "not a size"),
        ("run add.onnx --memory 0", "cannot be 0"),
        ("run add.onnx --threads 0", "--threads"),
        ("run add.onnx --threads 2x", "--threads"),
        ("run add.onnx --threads 2000000000", "threads"),
        ("bench add.onnx --runs 0", "--runs"),
        ("bench add.onnx --dim rows", "NAME=N"),
        ("bench add.onnx --dim rows=-1", "--dim"),
        ("bench add.onnx --dim columns=1", "no free dimension"),
        ("bench add.onnx --dim rows=3 -i b=b.npy", "disagrees"),
        ("devices add.onnx", "unexpected"),
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments, message):
    result = cli(*arguments.split(), status=2)
    assert message in result.stderr and result.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run add.onnx --device abacus", "abacus"),
        ("inspect a.npy --json", "a.npy"),
        ("run relu.onnx -i absent.npy", "absent.npy"),
        ("run relu.onnx -i z=a.npy", '"x"'),
        ("run add.onnx -i a=a.npy", '"b"'),
        ("run relu.onnx -i a.npy -o a.npy/out", "cannot make the folder"),
        ("bench relu.onnx --dim x:0=9000000000000000000", "cannot make up"),
    ],
)
def test_failures_exit_with_1(cli, arguments, message):
    result = cli(*arguments.split(), status=1)
    assert message in result.stderr and result.stdout == ""


def test_help_lists_only_what_a_command_takes(cli):
    assert "sluice inspect MODEL" in cli("--help").stdout
    assert "--runs" in cli("bench", "-h").stdout
    assert "--runs" not in cli("run", "--help").stdout
    assert cli("--version").stdout == f"sluice {sluice.__version__}\n"


def test_output_that_cannot_be_written_is_an_error(cli, executable, native_environment):
    with open("/dev/full", "w") as full:
        assert "No space left" in cli("run", *ADD, stdout=full, status=1).stderr
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as broken:
        assert "Broken pipe" in cli("run", *ADD, stdout=broken, status=1).stderr
    command = ["sh", "-c", '"$0" devices >&-', executable]
    closed = subprocess.run(command, env=native_environment, capture_output=True, text=True)
    assert closed.returncode == 1 and "closed" in closed.stderr


def test_devices_lists_the_cpu_and_flags_override_the_environment(cli):
    assert cli("devices").stdout.startswith("cpu ")
    three = {"SLUICE_THREADS": "3"}
    assert parse(cli("devices", "--json", env=three))["threads"] == 3
    report = parse(cli("devices", "--json", "--threads=1", env=three))
    assert (report["devices"][0]["name"], report["threads"]) == ("cpu", 1)


def test_bench_reports_ordered_times(cli):
    report = parse(cli("bench", "add.onnx", "--dim", "rows=5", "--runs", 7, "--json"))
    assert report["runs"] == 7
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert min(report["load_ms"], report["first_run_ms"], report["peak_rss_bytes"]) > 0
    assert [port["shape"] for port in report["inputs"]] == [[5, 3], [5, 3]]


def test_bench_takes_dimensions_from_given_inputs_or_says_it_guessed(cli):
    result = cli("bench", "add.onnx", "-i", "b=b.npy")
    assert "a: float32 [2,3], made up" in result.stdout and result.stderr == ""
    assert cli("bench", "add.onnx").stderr.count("rows=1") == 1
    assert "x:0=1" in cli("bench", "relu.onnx").stderr
    assert "x: float32 [4,3]" in cli("bench", "relu.onnx", "--dim", "x:0=4").stdout


def test_bench_makes_up_valid_indices(cli, write_model):
    write_model(
        "embed.onnx",
        [("Gather", ["words", "ids"], "a"), ("Gather", ["types", "token_type_ids"], "b")],
        {"ids": (INT64, [64]), "token_type_ids": (INT64, [64])},
        {"a": [64, 3], "b": [64, 3]},
        {"words": A, "types": B[:1]},
    )
    cli("bench", "embed.onnx", "--runs", 1)


def test_bench_warms_the_model(cli, layers):
    report = parse(cli("bench", "layers.onnx", "--runs", 1, "--json"))
    assert report["weights_resident_bytes"] >= 24 << 20


def test_inspect_describes_a_model(cli, write_model):
    nodes = [("Add", ["x", "w"], "a"), ("Relu", ["a"], "b"), ("Add", ["b", "w"], "y")]
    ports = {"x": ["n", None, 3]}, {"y": None}
    write_model("m.onnx", nodes, *ports, {"w": A}, metadata={"licence": "none"})
    report = parse(cli("inspect", "m.onnx", "--json"))
    assert report["inputs"] == [
        {"name": "x", "kind": "tensor", "dtype": "float32", "shape": ["n", None, 3]}
    ]
    assert report["outputs"][0]["shape"] is None
    assert report["operators"] == {"Add": 2, "Relu": 1}
    assert (report["unsupported"], report["weight_bytes"]) == ([], A.nbytes)
    assert report["metadata"] == {"licence": "none"}
    assert "minimum_memory_bytes" not in report
    assert "x: float32 [n,?,3]" in cli("inspect", "m.onnx").stdout


def test_inspect_lists_what_run_refuses(cli, write_model):
    node = helper.make_node("Conjure", ["x"], ["y"], "wand", domain="org.example")
    write_model("m.onnx", [node], {"x": [2, 3]}, {"y": [2, 3]})
    report = parse(cli("inspect", "m.onnx", "--json"))
    assert report["unsupported"] == [
        {"name": "Conjure", "domain": "org.example", "version": 1, "count": 1, "first_node": "wand"}
    ]
    assert report["operators"] == {"org.example.Conjure": 1}
    assert "unsupported operators" in cli("inspect", "m.onnx").stdout
    assert "Conjure" in cli("run", "m.onnx", "-i", "a.npy", status=1).stderr


def test_inspect_marks_a_minimum_that_depends_on_data(cli, write_model):
    one = helper.make_tensor("one", TensorProto.FLOAT, [1], [1])
    node = helper.make_node("ConstantOfShape", ["shape"], ["y"], value=one)
    write_model("fill.onnx", [node], {"shape": (INT64, [2])}, {"y": None})
    assert parse(cli("inspect", "fill.onnx", "--json"))["minimum_memory_is_lower_bound"]


def test_inspects_minimum_is_exactly_what_run_needs(cli, layers, tmp_path):
    report = parse(cli("inspect", "layers.onnx", "--dim", "n=32", "--json"))
    minimum = report["minimum_memory_bytes"]
    assert minimum < 12 << 20 and not report["minimum_memory_is_lower_bound"]
    assert f"({minimum} bytes)" in cli("inspect", "layers.onnx", "-i", "x.npy").stdout

    run = ("run", "layers.onnx", "-i", "x.npy")
    assert "needs at least" in cli(*run, "--memory", minimum - 1, status=3).stderr
    cli(*run, env={"SLUICE_MEMORY": str(minimum - 1)}, status=3)
    cli(*run, env={"SLUICE_MEMORY": str(minimum)})
    cli(*run, "--memory", minimum, "-o", ".")
    assert_allclose(np.load(tmp_path / "x6.npy"), layers, atol=1e-4)


def test_the_minimum_is_exact_where_branches_could_overlap(cli, write_model, tmp_path):
    weight = np.ones((256, 256), np.float32)
    nodes = []
    for i in range(4):
        nodes += [("MatMul", ["x", f"w{i}"], f"a{i}"), ("MatMul", [f"a{i}", "narrow"], f"y{i}")]
    weights = {f"w{i}": weight * i for i in range(4)} | {"narrow": weight[:, :2].copy()}
    write_model("wide.onnx", nodes, {"x": [512, 256]}, {f"y{i}": None for i in range(4)}, weights)
    np.save(tmp_path / "x.npy", np.ones((512, 256), np.float32))
    minimum = parse(cli("inspect", "wide.onnx", "--json"))["minimum_memory_bytes"]
    cli("run", "wide.onnx", "-i", "x.npy", "--memory", minimum)
    cli("run", "wide.onnx", "-i", "x.npy", "--memory", minimum - 1, status=3)


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
@pytest.mark.parametrize("memory", ["1", "1M", "3M"])
def test_a_hopeless_limit_exits_with_3(cli, command, memory):
    assert "needs at least" in cli(command, *ADD, "--memory", memory, status=3).stderr


@measures_rss
@pytest.mark.parametrize("command", [("run", "-o", "out"), ("bench", "--runs", 5)], ids=str)
@pytest.mark.parametrize("spare", [0, 8 << 20])
@pytest.mark.parametrize("model", ["layers", "relu"])
def test_memory_caps_the_whole_process(cli, layers, tmp_path, command, spare, model):
    if model == "relu":  # where the input and the output are nearly everything
        np.save(tmp_path / "x.npy", np.ones((1 << 20, 3), np.float32))
    given = (f"{model}.onnx", "-i", "x.npy", "--json")
    limit = parse(cli("inspect", *given))["minimum_memory_bytes"] + spare
    assert parse(cli(*command, *given, "--memory", limit))["peak_rss_bytes"] <= limit


def read_trace(path):
    """Returns the events by phase."""
    phases = {}
    for event in json.loads(path.read_text(), parse_constant=pytest.fail)["traceEvents"]:
        phases.setdefault(event["ph"], []).append(event)
    return phases


@measures_rss
def test_a_traced_run_stays_inside_the_limit(cli, layers):
    result = cli("run", "layers.onnx", "-i", "x.npy", "--trace=t.json", "--memory=12M", "--json")
    assert parse(result)["peak_rss_bytes"] <= 12 << 20


def test_run_traces_its_steps_on_named_tracks(cli, layers, tmp_path):
    cli("run", "layers.onnx", "-i", "x.npy", "--trace=t.json", "--memory=12M")
    trace = read_trace(tmp_path / "t.json")
    steps = [(step["name"], step["args"]["flops"]) for step in trace["X"]]
    assert steps == [("MatMul", 2 * 32 * 1024 * 1024)] * 6
    named = {event["tid"] for event in trace["M"] if event["name"] == "thread_name"}
    assert named == {step["tid"] for step in trace["X"]}
    (begin,), (end,) = trace["b"], trace["e"]
    assert all(begin["ts"] <= step["ts"] <= end["ts"] - step["dur"] for step in trace["X"])
    memory = [sample["args"]["bytes"] for sample in trace["C"]]
    assert 3 << 20 < min(memory) < max(memory) <= 12 << 20


def test_a_run_that_fails_still_writes_its_trace(cli, write_model, tmp_path):
    weights = {"i": np.array([7])}
    write_model("bad.onnx", [("Gather", ["x", "i"], "y")], {"x": ["n", 3]}, {"y": [1, 3]}, weights)
    cli("run", "bad.onnx", "-i", "a.npy", "--trace", "t.json", status=1)
    assert read_trace(tmp_path / "t.json")["b"][0]["args"]["outcome"] == "failed"


@pytest.mark.parametrize("command", [("run", *ADD), ("bench", *ADD), ("serve", ".", "--port=0")])
@pytest.mark.parametrize("victim", ["add.onnx", "a.npy"])
def test_a_trace_replaces_no_other_kind_of_file(cli, tmp_path, command, victim):
    before = (tmp_path / victim).read_bytes()
    assert "is not a trace" in cli(*command, "--trace", victim, status=2).stderr
    assert (tmp_path / victim).read_bytes() == before


def test_a_trace_replaces_an_earlier_one(cli, tmp_path):
    cli("bench", *ADD, "--runs", "1", "--trace", "t.json")
    cli("run", *ADD, "--trace", "t.json")
    assert len(read_trace(tmp_path / "t.json")["b"]) == 1


def test_a_trace_that_cannot_be_written_is_an_error(cli):
    result = cli("run", *ADD, "--trace", "missing/t.json", status=1)
    assert "missing/t.json: cannot be written" in result.stderr


def test_bench_traces_three_runs_after_the_timed_ones(cli, tmp_path):
    cli("bench", *ADD, "--runs", 5, "--trace", "t.json")
    assert [run["args"]["run"] for run in read_trace(tmp_path / "t.json")["b"]] == [8, 9, 10]


@pytest.fixture
def mixed(write_model):
    nodes = [
        helper.make_node("Softmax", ["x"], ["a"], name="soft\x1bmax"),
        helper.make_node("MatMul", ["a", "w"], ["b"], name="first"),
        helper.make_node("MatMul", ["b", "w"], ["y"], name="second"),
    ]
    weights = {"w": np.eye(64, dtype=np.float32)}
    write_model("mixed.onnx", nodes, {"x": [64, 64]}, {"y": [64, 64]}, weights)


def test_a_profile_adds_up(cli, mixed):
    found = parse(cli("bench", "mixed.onnx", "--runs", 4, "--profile", "--json"))["profile"]
    steps = {step["node"]: step for step in found["steps"]}
    types = {row["type"]: row for row in found["types"]}
    assert set(steps) == {"first", "soft\x1bmax", "second"} and found["runs"] == 4
    assert {name: row["steps"] for name, row in types.items()} == {"MatMul": 2, "Softmax": 1}
    for rows in (found["steps"], found["types"]):
        times = [row["mean_ms"] for row in rows]
        assert times == sorted(times, reverse=True)
        assert_allclose(sum(times), found["step_ms"], rtol=1e-4)
        assert_allclose([row["share"] * sum(times) for row in rows], times, rtol=1e-4)
    assert found["step_ms"] <= found["run_ms"]
    assert_allclose(steps["first"]["gflops"] * steps["first"]["mean_ms"], 2 * 64**3 / 1e6, 1e-4)
    assert types["Softmax"]["gflops"] is None


def test_a_profile_is_printed_only_when_asked_for(cli, mixed):
    assert "GFLOP/s" not in cli("bench", "mixed.onnx", "--runs", 1).stdout
    lines = cli("bench", "mixed.onnx", "--runs", 1, "--profile").stdout.splitlines()
    endings = [line.split()[2:] for line in lines if "Softmax" in line]
    assert endings == [["-", "Softmax", r"soft\x1bmax"], ["-", "Softmax", "1"]]
