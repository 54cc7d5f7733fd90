"""`sluice bench --sweep`."""

import json
import os

import numpy as np
import pytest
from onnx import TensorProto, helper

MEBIBYTE = 1 << 20
SWEEP = ("bench", "m.onnx", "--sweep", "--threads=1")
MEASURES_RSS = "asan" not in os.environ.get("LD_PRELOAD", "")


@pytest.fixture(autouse=True)
def model(onnx_bytes, tmp_path):
    """It has 12 MiB of weights."""
    weights = {f"w{i}": np.full((1024, 1024), i, np.float32) for i in range(3)}
    nodes = [("MatMul", [f"x{i}", f"w{i}"], f"x{i + 1}") for i in range(3)]
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(nodes, {"x0": ["n", 1024]}, {"x3": None}, weights))


def test_it_goes_from_no_limit_to_the_minimum_and_each_peak_is_its_own(cli):
    report = json.loads(cli(*SWEEP, "--dim=n=64", "--runs=2", "--json").stdout)
    inspected = json.loads(cli("inspect", "m.onnx", "--dim=n=64", "--threads=1", "--json").stdout)
    free, *limited = report["points"]
    budgets = [point["memory_bytes"] for point in limited]
    assert free["memory_bytes"] is None and free["weights_resident_bytes"] >= 12 * MEBIBYTE
    assert len(budgets) >= 7 and budgets == sorted(set(budgets), reverse=True)
    assert budgets[-1] == report["minimum_memory_bytes"] == inspected["minimum_memory_bytes"]
    for point in limited:
        assert point["runs"] == 2 and 0 < point["min_ms"] <= point["median_ms"]
        assert not MEASURES_RSS or 0 < point["peak_rss_bytes"] <= point["memory_bytes"]


def test_the_table_starts_at_the_given_budget(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 1024), np.float32))
    result = cli(*SWEEP, "-i", "x.npy", "--runs=1", "--memory=9M", "--direct-io")
    heading, first, *_, last = result.stdout.splitlines()
    assert heading.split()[:3] == ["budget", "median", "ms"]
    assert first.split()[:2] == ["9.0", "MiB"] and first.split()[3] == "1.00"
    assert last.endswith("the minimum") and result.stderr == ""


def test_at_the_minimum_there_is_one_point_and_below_it_a_refusal(cli):
    inspected = json.loads(cli("inspect", "m.onnx", "--dim=n=1", "--threads=1", "--json").stdout)
    minimum = inspected["minimum_memory_bytes"]
    result = cli(*SWEEP, "--json", "--memory", minimum)
    assert [point["memory_bytes"] for point in json.loads(result.stdout)["points"]] == [minimum]
    assert result.stderr.count("using --dim n=1") == 1
    assert "needs at least" in cli(*SWEEP, "--memory", minimum - 1, status=3).stderr


def test_it_ends_early_where_the_minimum_is_only_a_bound(cli, onnx_bytes, tmp_path):
    one = helper.make_tensor("one", TensorProto.FLOAT, [1], [1])
    nodes = [
        ("ReduceMax", ["s"], "n"),
        helper.make_node("ConstantOfShape", ["n"], ["x"], value=one),
        ("Softmax", ["x"], "y"),
    ]
    ports = {"s": (np.dtype(np.int64), [4096])}, {"y": None}
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(nodes, *ports))
    np.save(tmp_path / "s.npy", np.full(4096, MEBIBYTE))
    result = cli(*SWEEP, "-i", "s.npy", "--runs=1", "--json")
    report = json.loads(result.stdout)
    assert report["minimum_memory_is_lower_bound"] and "the sweep ends there" in result.stderr
    assert report["minimum_memory_bytes"] not in [each["memory_bytes"] for each in report["points"]]


@pytest.mark.parametrize("flag", ["--profile", "--trace=t.json"])
def test_it_does_not_go_with_observers(cli, flag):
    assert "--sweep does not go with" in cli(*SWEEP, flag, status=2).stderr
