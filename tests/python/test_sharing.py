"""One limit, shared by many shapes, models and threads, and changed while they run."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import sluice

MIB = 1 << 20
WIDTH = 256
LAYERS = 8  # of a quarter of a MiB each

measures_rss = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan adds its own memory"
)


@pytest.fixture(scope="module")
def paths(onnx_bytes, tmp_path_factory):
    """Twenty models. Each gives the sum of its input's rows, times its number from 1."""
    folder = tmp_path_factory.mktemp("models")
    nodes = [("MatMul", [f"h{i}", f"w{i}"], f"h{i + 1}") for i in range(LAYERS)]
    nodes.append(("ReduceSum", [f"h{LAYERS}", "axes"], "y"))
    weights = {f"w{i}": np.eye(WIDTH, dtype=np.float32) for i in range(LAYERS)}
    weights["axes"] = np.array([0, 1])
    for number in range(1, 21):
        weights["w0"] = number * np.eye(WIDTH, dtype=np.float32)
        model = onnx_bytes(nodes, {"h0": ["a", "b", WIDTH]}, {"y": [1, 1, WIDTH]}, weights)
        (folder / f"{number:02}.onnx").write_bytes(model)
    return sorted(folder.iterdir())


ONES = np.ones((4096, WIDTH), np.float32)


def check(model, number, batch, length, call=sluice.Model.run):
    feeds = {"h0": ONES[: batch * length].reshape(batch, length, WIDTH)}
    assert (call(model, feeds)["y"] == number * batch * length).all()


def size(field):
    lines = Path("/proc/self/status").read_text(encoding="ascii").splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def in_fresh_process(scenario, limit, paths):
    """What the scenario returns, and by how much it raised the process's peak."""
    command = [sys.executable, __file__, scenario.__name__, str(limit), *paths]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300)
    return json.loads(done.stdout)


def many_shapes(runtime, paths, pool):
    model = runtime.load(paths[0])
    shapes = [(a, b) for a in range(1, 801) for b in range(1, 800 // a + 1)]
    for batch, length in shapes[:5000]:
        y = model.run({"x": ONES[: batch * length, :8].reshape(batch, length, 8)})["y"]
        assert y.shape == (batch, length, length) and y.min() == y.max() == 8
        del y  # or it would be counted beside the next
    return runtime.stats()


def many_models(runtime, paths, pool):
    models = [runtime.load(path) for path in paths]

    def take_turns(thread):
        for turn in range(2 * len(models)):
            index = (thread * 3 + turn) % len(models)
            call = sluice.Model.run if turn % 2 else lambda m, feeds: m.submit(feeds).result()
            check(models[index], index + 1, 1 + thread, 128 >> turn % 7, call)

    list(pool.map(take_turns, range(8)))
    return runtime.stats()


def lowering(runtime, paths, pool):
    models = [runtime.load(path) for path in paths]
    for model in models:
        model.warm({"h0": ONES[None, :1]})
    sizes = [size("VmRSS")]
    runtime.memory = 8 * MIB
    sizes.append(size("VmRSS"))
    check(models[0], 1, 1, 4096)
    return [each - BASELINE for each in (*sizes, size("VmRSS"))]


@measures_rss
def test_5000_shapes_stay_within_one_limit(onnx_bytes, tmp_path):
    nodes = [  # a weight that is cut to the input's length, so that each length packs another
        helper.make_node("Shape", ["x"], ["length"], start=1, end=2),
        ("Slice", ["w", "zero", "length", "one"], "cut"),
        ("MatMul", ["x", "cut"], "y"),
    ]
    weights = {"w": np.ones((8, 1024), np.float32), "zero": np.array([0]), "one": np.array([1])}
    path = tmp_path / "cut.onnx"
    path.write_bytes(onnx_bytes(nodes, {"x": ["a", "b", 8]}, {"y": ["a", "b", "b"]}, weights))
    stats, growth = in_fresh_process(many_shapes, 6 * MIB, [path])
    assert stats["runs"] == 5000 and stats["plans"] >= 5000
    assert growth <= 6 * MIB


@measures_rss
def test_20_models_used_in_turn_from_8_threads_stay_within_one_limit(paths):
    stats, growth = in_fresh_process(many_models, 12 * MIB, paths)
    assert stats["runs"] == 8 * 40 and stats["memory_peak"] > 11 * MIB
    assert growth <= 12 * MIB


@measures_rss
def test_a_lower_limit_gives_memory_back_to_the_system(paths):
    (before, after, after_a_run), _ = in_fresh_process(lowering, 64 * MIB, paths)
    assert before >= 40 * MIB and max(after, after_a_run) <= 8 * MIB


def test_an_idle_models_weights_give_way_to_a_run(paths):
    with sluice.Runtime(memory=16 * MIB, threads=2) as runtime:
        idle = [runtime.load(path) for path in paths[:6]]
        for model in idle:
            model.warm({"h0": ONES[None, :1]})
        assert runtime.stats()["weights_resident"] == 12 * MIB
        check(runtime.load(paths[6]), 7, 1, 4096)
        assert 0 < runtime.stats()["weights_resident"] <= 8 * MIB
        for index, model in enumerate(idle):
            check(model, index + 1, 2, 3)


def test_runs_do_not_fail_while_others_are_loaded_traced_and_closed(paths):
    def churn(number):
        for _ in range(4):
            with runtime.load(paths[number - 1]) as model:
                check(model, number, 1, 512, lambda m, feeds: m.run(feeds, trace=True))
                model.warm({"h0": ONES[None, :1]})

    with sluice.Runtime(memory="2688K", threads=2) as runtime, ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(1, 5)))


def test_the_limit_is_set_in_the_forms_that_the_constructor_takes():
    with sluice.Runtime(memory="8M", direct_io=True) as runtime:
        assert runtime.memory == 8 << 20
        for given, limit in [("1.5 GiB", 3 << 29), (None, None), (4 << 20, 4 << 20)]:
            runtime.memory = given
            assert runtime.memory == runtime.stats()["memory_limit"] == limit
        for wrong in [0, -1, "plenty", 1.5]:
            with pytest.raises(sluice.ArgumentError):
                runtime.memory = wrong
        with pytest.raises(sluice.BudgetError) as refusal:
            runtime.memory = 1
        assert runtime.memory == 4 << 20 and runtime.stats()["bytes_spilled"] == 0
        runtime.memory = refusal.value.minimum_bytes
    with pytest.raises(sluice.StateError):
        runtime.memory = "8M"


if __name__ == "__main__":
    with ThreadPoolExecutor(8) as callers:
        together = threading.Barrier(8)  # the callers' threads are not the Runtime's
        list(callers.map(lambda _: (ONES[:8] == together.wait()).all(), range(8)))
        BASELINE = size("VmRSS")
        with sluice.Runtime(memory=int(sys.argv[2]), threads=2) as fresh:
            result = globals()[sys.argv[1]](fresh, sys.argv[3:], callers)
        print(json.dumps([result, size("VmHWM") - BASELINE]))
