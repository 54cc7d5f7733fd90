"""How little memory graphs of familiar kinds take, and what it costs them."""

import json

import graphs
import numpy as np
import pytest
from large_graphs import LargeGraph
from onnx.helper import make_node
from random_graphs import bits

import sluice


def run_within(limit, model, feeds, **options):
    """Checks the answer against that with no limit. Returns the counters."""
    with sluice.Runtime(memory=limit, threads=2, **options) as runtime:
        outputs = runtime.load(model).run(feeds)
        stats = runtime.stats()
    assert bits(outputs) == bits(dict(enumerate(graphs.run(model, feeds, threads=2))))
    return stats


def test_a_chain_far_larger_than_the_limit_needs_no_spill_folder(tmp_path):
    nodes = [
        make_node("Add", ["column", "row"], ["a"]),  # 64 MiB, as are the next two
        make_node("Softmax", ["a"], ["b"]),
        make_node("LayerNormalization", ["b", "row"], ["c"]),
        make_node("MatMul", ["c", "row"], ["y"]),
    ]
    feeds = {"column": graphs.sample((4096, 1)), "row": graphs.sample((4096,), seed=1)}
    run_within("3M", graphs.make_model(nodes, feeds, ["y"]), feeds, spill=tmp_path / "missing")


def test_each_refusal_gets_as_far_as_the_next_stage_of_the_work(tmp_path):
    weights = {f"w{i}": graphs.sample((72, 72), seed=i) for i in range(80)}
    nodes = [make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(80)]
    feeds = {"x0": graphs.sample((2, 72))}
    (tmp_path / "model.onnx").write_bytes(graphs.make_model(nodes, feeds, ["x80"], weights))

    def run(limit):
        with sluice.Runtime(memory=limit, threads=1) as runtime:
            runtime.load(tmp_path / "model.onnx").run(feeds)

    limit = 1 << 20
    for stage in ("the Runtime needs", "to load", "for these shapes"):
        with pytest.raises(sluice.BudgetError, match=stage) as refusal:
            run(limit)
        limit = refusal.value.minimum_bytes
    run(limit)


def test_a_relative_spill_folder_stays_where_it_was(tmp_path, monkeypatch):
    (tmp_path / "spill").mkdir()
    monkeypatch.chdir(tmp_path)
    with sluice.Runtime(memory="4M", threads=1, spill="spill") as runtime:
        monkeypatch.chdir("spill")
        channel = runtime.channel()
        held = [channel.put(np.full(1 << 17, i, np.float32)) for i in range(16)]
        assert [each.numpy()[-1] for each in held] == list(range(16))
        assert runtime.stats()["bytes_spilled"] > 0


def test_the_scores_of_a_long_sequence_are_never_whole(tmp_path):
    nodes = [
        make_node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        make_node("MatMul", ["x", "keys"], ["scores"]),  # 64 MiB
        make_node("Softmax", ["scores"], ["shares"]),
        make_node("MatMul", ["shares", "x"], ["y"]),
    ]
    feeds = {"x": graphs.sample((1, 4096, 16))}
    run_within("4M", graphs.make_model(nodes, feeds, ["y"]), feeds, spill=tmp_path / "missing")


def test_bands_do_not_read_heavy_weights_again_and_again(tmp_path):
    """A sweep of all the layers would need so many bands that spilling between them is cheaper."""
    count, nodes = 8, []
    weights = {f"w{i}": graphs.sample((512, 512), seed=i) / 40 for i in range(count)}
    for i in range(count):
        nodes.append(make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
    nodes.append(make_node("ReduceMax", [f"x{count}"], ["y"], axes=[1]))
    feeds = {"x0": graphs.sample((1024, 512))}
    path = tmp_path / "model.onnx"
    path.write_bytes(graphs.make_model(nodes, feeds, ["y"], weights, opset=17))
    assert run_within("3712K", path, feeds, spill=tmp_path)["bytes_read"] <= 9 * path.stat().st_size


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_the_executable_gives_the_same_bits_from_and_to_files(cli, tmp_path, seed):
    graph = LargeGraph(seed)
    (tmp_path / "model.onnx").write_bytes(graph.model())
    arguments = ["model.onnx", "--threads", 2, "--spill", tmp_path]
    for name, array in graph.feeds.items():
        np.save(tmp_path / f"{name}.npy", array)
        arguments += ["-i", f"{name}={name}.npy"]
    report = json.loads(cli("inspect", *arguments, "--json").stdout)
    is_exact = not any(array.dtype == np.int64 for array in graph.feeds.values())
    limit = report["minimum_memory_bytes"] if is_exact else "24M"
    cli("run", *arguments, "-o", "out", "--memory", limit)
    outputs = {name: np.load(tmp_path / "out" / f"{name}.npy") for name in graph.outputs}
    assert bits(outputs) == bits(dict(enumerate(graphs.run(graph.model(), graph.feeds))))
