"""Weights stay in their file until keeping them pays, and the answer never depends on that.

Elements are small whole numbers, so every sum is exact and NumPy's answer is the only one.
"""

import os

import graphs
import numpy as np
import onnx
import pytest
from agreement import node
from onnx import helper, numpy_helper

import sluice

MIB = 2**20


def whole(*shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape, np.int8).astype(np.float32)


def with_free_dimensions(model):
    parsed = onnx.load_from_string(model)
    for port in parsed.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()
    return parsed.SerializeToString()


@pytest.fixture
def save(tmp_path):
    def write(nodes, feeds, weights, outputs=("y",), name="model.onnx"):
        model = graphs.make_model(nodes, feeds, outputs, weights)
        (tmp_path / name).write_bytes(with_free_dimensions(model))
        return tmp_path / name

    return write


@pytest.fixture
def runtime():
    with sluice.Runtime(threads=2) as made:
        yield made


class Layers:
    """Layers of 1 MiB each, clamped so that sums stay exact."""

    def __init__(self, save, count=12, seed=0, name="model.onnx"):
        weights = {f"w{i}": whole(512, 512, seed=seed + i) for i in range(count)}
        self.bytes = count * MIB
        self.feeds = {"h0": whole(4, 512)}
        self.expected = self.feeds["h0"]
        nodes = []
        for i, weight in enumerate(weights.values()):
            self.expected = (self.expected @ weight).clip(-3, 3)
            nodes.append(node("MatMul", f"h{i},w{i}", f"m{i}"))
            nodes.append(node("Clip", f"m{i},low,high", f"h{i + 1}" if i + 1 < count else "y"))
        weights |= {"low": np.float32(-3), "high": np.float32(3)}
        self.path = save(nodes, self.feeds, weights, name=name)

    def check(self, model):
        np.testing.assert_array_equal(model.run(self.feeds)["y"], self.expected)


def bytes_read_by(runtime, action, *arguments):
    before = runtime.stats()["bytes_read"]
    action(*arguments)
    return runtime.stats()["bytes_read"] - before


def check_streamed_and_kept(path, feeds, expected, limits=(None,)):
    for limit in limits:
        with sluice.Runtime(memory=limit, threads=3) as runtime:
            model = runtime.load(path)
            for warms in (False, False, True):
                if warms:
                    model.warm(feeds)
                np.testing.assert_array_equal(model.run(feeds)["y"], expected)
            assert limit is None or runtime.stats()["memory_peak"] <= limit


def test_loading_reads_no_weight(runtime, save):
    layers = Layers(save)
    assert bytes_read_by(runtime, runtime.load, layers.path) < layers.bytes / 20
    assert runtime.stats()["memory_peak"] < layers.bytes / 4


def test_the_first_run_streams_and_later_ones_keep_what_they_read(runtime, save):
    layers = Layers(save)
    model = runtime.load(layers.path)
    assert bytes_read_by(runtime, layers.check, model) == layers.bytes
    assert runtime.stats()["weights_resident"] == 0
    assert runtime.stats()["memory_peak"] < layers.bytes / 2
    # How large a share a run keeps depends on the clock, but it is never less than one weight.
    for _ in range(12):
        resident = runtime.stats()["weights_resident"]
        assert bytes_read_by(runtime, layers.check, model) == layers.bytes - resident
        assert runtime.stats()["weights_resident"] >= min(resident + MIB, layers.bytes)
    assert bytes_read_by(runtime, layers.check, model) == 0


def test_warm_reads_each_weight_once_for_all_shapes(runtime, save):
    layers = Layers(save)
    model = runtime.load(layers.path)
    assert bytes_read_by(runtime, model.warm, layers.feeds) == layers.bytes
    assert bytes_read_by(runtime, layers.check, model) == 0
    assert bytes_read_by(runtime, model.run, {"h0": whole(100, 512)}) == 0
    assert runtime.stats()["weights_resident"] == layers.bytes


def test_under_a_limit_a_fixed_part_stays_and_the_rest_is_read(save):
    layers = Layers(save, count=20)
    with sluice.Runtime(memory=12 * MIB, threads=2) as runtime:
        model = runtime.load(layers.path)
        model.warm(layers.feeds)
        resident = runtime.stats()["weights_resident"]
        assert resident >= 6 * MIB
        for _ in range(4):
            assert bytes_read_by(runtime, layers.check, model) == layers.bytes - resident
        # A larger run takes the place of weights.
        batch = np.tile(layers.feeds["h0"], (200, 1))
        y = model.run({"h0": batch})["y"]
        np.testing.assert_array_equal(y, np.tile(layers.expected, (200, 1)))
        assert runtime.stats()["memory_peak"] <= 12 * MIB


def test_models_share_one_limit(save):
    all_layers = [Layers(save, 6, seed=10 * i, name=f"{i}.onnx") for i in range(3)]
    with sluice.Runtime(memory=9 * MIB, threads=2) as runtime:
        models = [runtime.load(layers.path) for layers in all_layers]
        for _ in range(3):
            for layers, model in zip(all_layers, models, strict=True):
                layers.check(model)
                model.warm(layers.feeds)
                layers.check(model)
        assert runtime.stats()["memory_peak"] <= 9 * MIB


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_embedding_is_read_a_row_at_a_time(runtime, save, dtype):
    table = whole(20000, 128).astype(dtype)
    feeds = {"i": np.array([[19999, 0, -7], [5, 5, 12345]])}
    nodes = [node("Cast", "table", "w", to=1), node("Gather", "w,i")]
    path = save(nodes, feeds, {"table": table})
    model = runtime.load(path)
    assert bytes_read_by(runtime, model.run, feeds) <= 6 * table[0].nbytes
    check_streamed_and_kept(path, feeds, table[feeds["i"]], (None, 3 * MIB))


@pytest.mark.parametrize("form", ["MatMul", "Gemm", "Conv"])
def test_a_weight_larger_than_a_pass_or_the_limit(save, form):
    w, bias, residual = whole(1030, 4507), whole(4507, seed=1), whole(7, 4507, seed=2)
    assert w.nbytes > 17 * MIB
    x = whole(7, 1030, seed=3)
    expected = np.abs((x @ w + bias + residual).clip(0) - bias)
    head = node(form, "x,w", "a", **({"transB": 1} if form == "Gemm" else {}))
    w = w if form == "MatMul" else w.T
    if form == "Conv":
        x, w, bias, residual, expected = (a[..., None] for a in (x, w, bias, residual, expected))
    tail = [("Add", "a,bias", "b"), ("Add", "b,r", "c"), ("Relu", "c", "d"), ("Sub", "d,bias", "e")]
    nodes = [head, *(node(*each) for each in tail), node("Abs", "e")]
    path = save(nodes, {"x": x}, {"w": w, "bias": bias, "r": residual})
    check_streamed_and_kept(path, {"x": x}, expected, (None, 4 * MIB, 21 * MIB))


def slice_of(start, end, axis, step=1):
    lists = {"start": start, "end": end, "axis": axis, "step": step}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array([number])))
        for name, number in lists.items()
    ]
    return [*nodes, node("Slice", "w,start,end,axis,step", "b")]


VIEWS = {
    "transposed": ([node("Transpose", "w", "b")], lambda w: w.T),
    "rows": (slice_of(7, 300, 0), lambda w: w[7:300]),
    "columns": (slice_of(33, 4900, 1), lambda w: w[:, 33:4900]),
    "one column": (slice_of(33, 34, 1), lambda w: w[:, 33:34]),
    "one row": (slice_of(33, 34, 0), lambda w: w[33:34]),
    "alternate rows": (slice_of(1, 999, 0, 2), lambda w: w[1::2]),
    "alternate columns": (slice_of(1, 9999, 1, 2), lambda w: w[:, 1::2]),
    "backwards": (slice_of(-1, -9999, 1, -1), lambda w: w[:, ::-1]),
    "computed": ([node("Neg", "w", "b")], lambda w: -w),
}


@pytest.mark.parametrize("transposes", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_a_weight(save, view, dtype, transposes):
    nodes, function = VIEWS[view]
    w = whole(310, 5000)
    b = function(w).T if transposes else function(w)
    feeds = {"x": whole(3, len(b), seed=1)}
    nodes = [node("Cast", "stored", "w", to=1), *nodes, node("Gemm", "x,b", transB=transposes)]
    path = save(nodes, feeds, {"stored": w.astype(dtype)})
    # Only a view that keeps runs of the file, in order, can be read in passes.
    streams = view not in ("alternate columns", "backwards", "computed")
    check_streamed_and_kept(path, feeds, feeds["x"] @ b, (None, (4 if streams else 24) * MIB))


def test_one_weight_serves_as_a_table_two_matrices_and_a_term(save):
    w, feeds = whole(700, 300), {"i": np.arange(700)[::-1].copy()}
    nodes = [
        node("Gather", "w,i", "rows"),
        node("Transpose", "w", "t"),
        node("MatMul", "rows,t", "a"),
        node("MatMul", "a,w", "b"),
        node("Add", "b,w"),
    ]
    expected = w[::-1] @ w.T @ w + w
    check_streamed_and_kept(save(nodes, feeds, {"w": w}), feeds, expected, (None, 8 * MIB))


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "kernel"),
    [
        (96, 150, 3, 3),
        (128, 128, 4, 3),
        (1001, 1001, 1001, 3),
        (40000, 40000, 40000, 3),
        (300, 600, 300, 3),
        (301, 450, 1, 3),
    ],
)
def test_convolution_weights(save, channels, outputs, groups, kernel):
    feeds = {"x": whole(1, channels, 3, 3)}
    weights = {"w": whole(outputs, channels // groups, kernel, kernel, seed=1), "b": whole(outputs)}
    path = save([node("Conv", "x,w,b", group=groups, pads=[0, 1, 0, 1])], feeds, weights)
    (expected,) = graphs.run_onnxruntime(path.read_bytes(), feeds)
    check_streamed_and_kept(path, feeds, expected, (None, 6 * MIB))


def test_a_shape_is_planned_once(runtime, save):
    model = runtime.load(Layers(save, 2).path)
    for rows in (1, 2, 3, 1, 2, 3, 3):
        model.run({"h0": whole(rows, 512)})
    assert runtime.stats()["plans"] == 3


def test_a_plan_that_rests_on_contents_is_not_used_for_others(runtime, save):
    x = whole(24)
    nodes = [node("Abs", "s", "t"), node("Reshape", "x,t", "a"), node("Expand", "a,e")]
    model = runtime.load(save(nodes, {"x": x, "s": np.array([2, 12]), "e": np.array([1] * 3)}, {}))
    for _ in range(2):
        plans = runtime.stats()["plans"]
        for shape, copies in [((2, 12), 1), ((6, 4), 1), ((6, 4), 3)]:
            y = model.run({"x": x, "s": -np.array(shape), "e": np.array([copies, 1, 1])})["y"]
            np.testing.assert_array_equal(y, np.tile(x.reshape(shape), (copies, 1, 1)))
    assert runtime.stats()["plans"] == plans


def memory_after_lengths(runtime, run, lengths):
    for length in lengths:
        run(length)
    stats = runtime.stats()
    return stats["memory_used"] + stats["memory_kept"]


def test_plans_for_many_shapes_take_bounded_memory(runtime, save):
    model = runtime.load(save([node("Softmax", "x")], {"x": whole(1)}, {}))

    def run(length):
        assert model.run({"x": whole(length)})["y"].shape == (length,)

    settled = memory_after_lengths(runtime, run, range(1, 500))
    assert memory_after_lengths(runtime, run, range(500, 2500)) <= settled * 1.05


def test_slices_of_a_weight_for_many_shapes_take_bounded_memory(runtime, save):
    w = whole(1000, 64)
    nodes = [node("Shape", "x", "n"), node("Slice", "w,zero,n", "b"), node("MatMul", "x,b")]
    model = runtime.load(save(nodes, {"x": whole(1)}, {"w": w, "zero": np.array([0])}))

    def run(length):
        x = whole(length)
        model.warm({"x": x})
        np.testing.assert_array_equal(model.run({"x": x})["y"], x @ w[:length])

    settled = memory_after_lengths(runtime, run, range(100, 400))
    assert memory_after_lengths(runtime, run, range(400, 1000)) <= settled + 4 * w.nbytes
    assert runtime.stats()["weights_resident"] <= 5 * w.nbytes


@pytest.mark.parametrize("target", ["strided", "input", "shifted input", "other input", "both"])
def test_out_may_be_strided_or_overlap_the_inputs(runtime, save, target):
    memory, r, w = whole(301, 300), whole(300, 300, seed=1), whole(300, 300, seed=2)
    feeds = {"x": memory[:300], "r": r}
    nodes = [node("MatMul", "x,w", "y"), node("Transpose", "x", "t"), node("Add", "t,r", "z")]
    model = runtime.load(save(nodes, feeds, {"w": w}, ["y", "z"]))
    expected = {"y": feeds["x"] @ w, "z": feeds["x"].T + r}
    out = {
        "strided": {"y": np.empty((300, 600), np.float32)[::-1, ::2], "z": r.copy().T},
        "input": {"y": memory[:300]},
        "shifted input": {"z": memory[1:]},
        "other input": {"y": r},
        "both": {"y": r, "z": memory[:300]},
    }[target]
    outputs = model.run(feeds, out=out)
    for name, wanted in expected.items():
        np.testing.assert_array_equal(out.get(name, outputs[name]), wanted)


def truncate(path, other):
    os.truncate(path, path.stat().st_size // 2)


def overwrite(path, other):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))  # clocks may be coarse


@pytest.mark.parametrize("change", [truncate, overwrite])
@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_file_that_changes_is_an_error_and_nothing_of_it_is_kept(
    runtime, save, change, runs_before
):
    layers, other = Layers(save, 4), Layers(save, 4, seed=50, name="other.onnx")
    model = runtime.load(layers.path)
    for _ in range(runs_before):
        layers.check(model)
    change(layers.path, other.path)
    for action in (model.run, model.warm, model.run, model.warm, model.run):
        with pytest.raises(sluice.Error, match=r"model\.onnx.*(changed|shorter|truncated)"):
            action(layers.feeds)


@pytest.mark.parametrize("change", [truncate, overwrite])
def test_a_warmed_model_does_not_need_its_file(runtime, save, change):
    layers, other = Layers(save, 4), Layers(save, 4, seed=50, name="other.onnx")
    model = runtime.load(layers.path)
    model.warm(layers.feeds)
    change(layers.path, other.path)
    layers.check(model)


def test_a_replaced_file_leaves_the_old_model_and_loads_as_a_new_one(runtime, save):
    layers, other = Layers(save, 4), Layers(save, 4, seed=50, name="other.onnx")
    model = runtime.load(layers.path)
    other.path.replace(layers.path)
    layers.check(model)
    other.check(runtime.load(layers.path))
    layers.check(model)


def test_an_embedding_in_a_file_that_changes_is_an_error(runtime, save):
    feeds = {"i": np.array([3, 900])}
    path = save([node("Gather", "w,i")], feeds, {"w": whole(1000, 64)})
    other = save([node("Gather", "w,i")], feeds, {"w": whole(1000, 64, seed=1)}, name="other.onnx")
    model = runtime.load(path)
    overwrite(path, other)
    with pytest.raises(sluice.Error, match="changed"):
        model.run(feeds)
