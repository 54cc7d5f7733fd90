"""`--memory` as a promise: inputs and outputs larger than it, the minimum, refusals and disks."""

import json
import os
import re
import resource
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

MEBIBYTE = 1 << 20
ROWS, COLUMNS = 4099, 1024  # 16 MiB of float32: several times the minimum
RUN = ("run", "m.onnx", "-i", "x.npy")
DIM = ("m.onnx", f"--dim=n={ROWS}")
NO_SPILL = ("--spill", "x.npy/folder")  # which not even root can write to
MEASURES_RSS = "asan" not in os.environ.get("LD_PRELOAD", "")


def figures(result):
    return json.loads(result.stdout)


def assert_within(result, limit):
    assert not MEASURES_RSS or 0 < figures(result)["peak_rss_bytes"] <= limit


def named_minimum(result):
    """The rounded figure, and the exact one."""
    found = re.search(r'needs at least (.+?) \((\d+) bytes\) .* \(node "\w+", \w+\)', result.stderr)
    assert found and result.stdout == "", result.stderr
    return found[1], int(found[2])


@pytest.fixture
def minimum(cli):
    return lambda *given: figures(cli("inspect", *given, "--json"))["minimum_memory_bytes"]


@pytest.fixture
def write_model(onnx_bytes, tmp_path):
    def write(nodes, inputs, outputs, weights=None):
        named = [
            helper.make_node(kind, reads, [writes], f"makes_{writes}", **dict(*attributes))
            for kind, reads, writes, *attributes in nodes
        ]
        (tmp_path / "m.onnx").write_bytes(onnx_bytes(named, inputs, outputs, weights))

    return write


@pytest.fixture
def x(write_model, tmp_path):
    """Writes x.npy, and a model that works on one row at a time."""
    write_model(
        [("Softmax", ["x"], "a"), ("Add", ["a", "x"], "y")], {"x": ["n", COLUMNS]}, {"y": None}
    )
    array = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
    np.save(tmp_path / "x.npy", array)
    return array


@pytest.fixture
def spills(write_model, x):
    """A model that needs all of a large tensor before it can use any."""
    nodes = [
        ("Softmax", ["x"], "a"),
        ("ReduceMax", ["a"], "b", {"axes": [1]}),
        ("Softmax", ["b"], "c", {"axis": 0}),
        ("Mul", ["a", "c"], "y"),
    ]
    write_model(nodes, {"x": ["n", COLUMNS]}, {"y": None})


def test_an_input_and_an_output_stream_and_give_the_same_bits(cli, minimum, x, tmp_path):
    limit = minimum(*DIM)
    assert 3 * limit < x.nbytes
    (free,) = figures(cli(*RUN, "-o", "free", "--json"))["outputs"]
    y = np.load(tmp_path / "free/y.npy")
    assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True) + x, rtol=1e-5)
    assert_allclose([free["min"], free["max"], free["mean"]], [y.min(), y.max(), y.mean()], 1e-6)
    for flags in (("-o", "tight"), (), ("--direct-io",)):
        result = cli(*RUN, *flags, "--json", "--memory", limit)
        assert_within(result, limit)
        assert figures(result)["outputs"][0] | {"file": None} == free | {"file": None}
    assert os.listdir(tmp_path / "tight") == ["y.npy"]
    assert_array_equal(np.load(tmp_path / "tight/y.npy"), y, strict=True)


def save_varints(path, array):
    tensor = numpy_helper.from_array(array)
    tensor.ClearField("raw_data")
    tensor.int32_data.extend(array.ravel().tolist())
    path.write_bytes(tensor.SerializeToString())


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


FORMS = {
    "fortran": lambda path, array: save_npy(path, np.asfortranarray(array)),
    "big-endian": lambda path, array: save_npy(path, array.astype(">i4")),
    "both": lambda path, array: save_npy(path, np.asfortranarray(array.astype(">i4"))),
    "pb": lambda path, array: path.write_bytes(numpy_helper.from_array(array).SerializeToString()),
    "varints": save_varints,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_has_the_same_minimum(cli, minimum, write_model, tmp_path, form):
    shape = [3, 1, 1025, 5, 129]
    array = np.random.default_rng(0).integers(0, 1 << 30, shape, np.int32)
    write_model([("Neg", ["x"], "y")], {"x": (array.dtype, shape)}, {"y": (array.dtype, shape)})
    FORMS[form](tmp_path / "x", array)
    limit = minimum("m.onnx")
    assert minimum("m.onnx", "-i", "x") == limit < array.nbytes
    assert named_minimum(cli("run", "m.onnx", "-ix", "--memory", limit - 1, status=3))[1] == limit
    for memory in (limit, 80 * MEBIBYTE):
        assert_within(cli("run", "m.onnx", "-ix", "-o.", "--json", "--memory", memory), memory)
        assert_array_equal(np.load(tmp_path / "y.npy"), -array)


def test_booleans_stream_too(cli, minimum, write_model, tmp_path):
    array = np.arange(8 * MEBIBYTE) % 3 == 0
    port = (array.dtype, array.shape)
    write_model([("Not", ["x"], "y")], {"x": port}, {"y": port})
    np.save(tmp_path / "x.npy", array)
    limit = minimum("m.onnx")
    assert limit < array.nbytes
    assert_within(cli(*RUN, "-o.", "--json", "--memory", limit), limit)
    assert_array_equal(np.load(tmp_path / "y.npy"), ~array)


@pytest.mark.parametrize("threads", ["--threads=1", "--threads=16"])
def test_the_minimum_is_exact_for_run_and_bench(cli, minimum, spills, threads):
    limit = minimum(*DIM, threads)
    assert limit == minimum(*RUN[1:], threads) < 8 * MEBIBYTE
    for command in (RUN, (*RUN, "-o", "out"), ("bench", *DIM, "--runs=1")):
        assert_within(cli(*command, threads, "--json", "--memory", limit), limit)
        refusal = cli(*command, threads, "--memory", limit - 1, status=3)
        assert named_minimum(refusal)[1] == limit


@pytest.mark.parametrize("memory", [24, 136])
def test_bench_keeps_the_limit_whether_it_holds_its_inputs_or_not(cli, x, memory):
    for given in (DIM, RUN[1:]):
        result = cli("bench", *given, "--runs=1", "--json", f"--memory={memory}M")
        assert_within(result, memory * MEBIBYTE)


def test_a_sweep_reaches_the_minimum_with_large_inputs(cli, minimum, x):
    limit = minimum(*DIM)
    result = cli("bench", *DIM, "--sweep", "--runs=1", "--json", "--memory", limit + 4096)
    assert [point["memory_bytes"] for point in figures(result)["points"]] == [limit + 4096, limit]


@pytest.mark.parametrize("memory", ["1", "1M", "3M", "3300K", "3500K"])
def test_any_small_limit_names_the_true_minimum(cli, minimum, x, tmp_path, memory):
    limit = minimum(*DIM)
    for command in ((*RUN, "-o", "out"), ("bench", *DIM), ("bench", *DIM, "--sweep")):
        assert named_minimum(cli(*command, "--memory", memory, status=3))[1] == limit
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize("flags", [(), ("--trace=t.json",), NO_SPILL], ids=str)
def test_the_figure_in_a_refusal_works(cli, x, flags):
    for figure in named_minimum(cli(*RUN, *flags, "--memory=1", status=3)):
        cli(*RUN, *flags, "--memory", figure)


def test_many_small_inputs_are_counted_without_being_kept(cli, minimum, write_model, tmp_path):
    names = [f"x{i}" for i in range(12)]
    write_model([("Sum", names, "y")], {name: [256, 1024] for name in names}, {"y": None})
    np.save(tmp_path / "x.npy", np.ones((256, 1024), np.float32))
    run = ("run", "m.onnx", *(f"-i{name}=x.npy" for name in names))
    _, limit = named_minimum(cli(*run, "--memory=6M", status=3))
    assert limit == minimum("m.onnx") > 12 * MEBIBYTE
    assert_within(cli(*run, "--json", "--memory", limit), limit)


def test_what_spills_has_the_same_bits_and_leaves_nothing(cli, spills, tmp_path):
    (tmp_path / "spill").mkdir()
    cli(*RUN, "-o", "free")
    for flags in ((), ("--direct-io",)):
        cli(*RUN, "-o", "tight", "--memory=8M", "--spill=spill", *flags)
        assert (tmp_path / "tight/y.npy").read_bytes() == (tmp_path / "free/y.npy").read_bytes()
    assert os.listdir(tmp_path / "spill") == []


def test_with_nowhere_to_spill_the_minimum_is_higher_and_says_why(cli, minimum, spills, x):
    limit = minimum(*DIM, *NO_SPILL)
    refusal = cli(*RUN, "--memory", limit - 1, env={"SLUICE_SPILL": NO_SPILL[1]}, status=3)
    assert named_minimum(refusal)[1] == limit > x.nbytes
    assert "nothing can be spilled" in refusal.stderr and NO_SPILL[1] in refusal.stderr
    assert_within(cli(*RUN, *NO_SPILL, "--json", "--memory", limit), limit)


def test_streaming_to_the_output_folder_needs_no_spill_folder(cli, minimum, x):
    limit = minimum(*DIM)
    assert_within(cli(*RUN, *NO_SPILL, "-o", "out", "--json", "--memory", limit), limit)


def test_with_nowhere_to_spill_other_inputs_are_held_within_the_limit(cli, x, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    for command in (RUN, ("bench", *DIM, "--runs=1")):
        _, limit = named_minimum(cli(*command, *NO_SPILL, "--memory=8M", status=3))
        assert limit > 2 * x.nbytes
        assert_within(cli(*command, *NO_SPILL, "--json", "--memory", limit), limit)
        cli(*command, *NO_SPILL, "--memory", limit - 1, status=3)


@pytest.mark.parametrize("command", [(*RUN, "-o", "out"), RUN, ("bench", *DIM)], ids=str)
def test_a_full_disk_is_a_clear_error(executable, native_environment, spills, tmp_path, command):
    (tmp_path / "out").mkdir()
    result = subprocess.run(
        [executable, *command, "--memory=8M", "--spill=out"],
        cwd=tmp_path,
        env=native_environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MEBIBYTE, MEBIBYTE)),
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "file in out" in result.stderr and "ulimit -f" in result.stderr
    assert os.listdir(tmp_path / "out") == []
