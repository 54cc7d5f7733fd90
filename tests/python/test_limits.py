"""What docs/limits.md promises. The work that must be avoided here would take hours, or more
memory than there is, so no test reads a clock."""

import json

import numpy as np
import onnx
import pytest
from graphs import node_model
from onnx import TensorProto, helper
from test_control import parse

import sluice

MEBIBYTE = 1 << 20


def model_of(*statements, functions=""):
    """`n` is [2^38], `one` is float32 [1], and the result is `y`."""
    constants = f"<int64[1] n = {{{2**38}}}, float[1] one = {{1}}, int64[1] zero = {{0}}>"
    return parse(f"g () => (y) {constants} {{ {' '.join(statements)} }} {functions}")


def ints(name, *values):
    return f"{name} = Constant<value_ints: ints = {list(values)}>()"


def spread(name, *dims, like="one"):
    """A view, which takes no memory."""
    return f"{ints(f'{name}_dims', *dims)} {name} = Expand({like}, {name}_dims)"


def test_a_tensor_has_at_most_8_axes():
    def result(rank):
        return sluice.load(model_of(spread("y", *[1] * rank))).run({})["y"]

    assert result(8).ndim == 8
    with pytest.raises(sluice.UnsupportedError, match="the limit is 8"):
        result(9)


def test_a_tensor_has_at_most_2_to_the_40_elements():
    def size(*dims):
        return sluice.load(model_of(spread("x", *dims), "y = Size(x)")).run({})["y"]

    assert size(2**20, 2**20) == 2**40
    for dims in [(2**20, 2**20 + 1), (2**32, 2**32), (0, 2**41)]:
        with pytest.raises(sluice.UnsupportedError, match=r"limit of 2\^40"):
            size(*dims)


def test_an_einsum_has_at_most_8_operands():
    def load(count):
        return sluice.load(
            node_model("Einsum", [np.ones(2)] * count, equation=",".join("i" * count))[0]
        )

    assert len(load(8).inputs) == 8
    with pytest.raises(sluice.UnsupportedError, match="the limit is 8 operands"):
        load(9)


def test_a_model_has_at_most_2_to_the_20_nodes():
    graph = onnx.GraphProto(node=[onnx.NodeProto(op_type="A")]).SerializeToString() * (2**20 + 1)
    model = helper.make_model(onnx.GraphProto())
    model.graph.ParseFromString(graph)
    with pytest.raises(sluice.UnsupportedError, match="more nodes than the limit of 1048576"):
        sluice.load(model.SerializeToString())


def test_a_sequence_has_at_most_2_to_the_22_items():
    model = model_of(spread("x", 2**22 + 1, 0), "s = SplitToSequence(x) y = SequenceLength(s)")
    with pytest.raises(sluice.UnsupportedError, match="limit of 4194304"):
        sluice.load(model).run({})


def doubling(levels, body):
    """A model of 2^levels calls of a function."""
    bodies = [f"t = my.F{i + 1}(x) y = my.F{i + 1}(t)" for i in range(levels)] + [body]
    head = '<domain: "my", opset_import: ["" : 21, "my" : 1, "com.microsoft" : 1]>'
    functions = "".join(f"{head} F{i} (x) => (y) {{ {text} }}" for i, text in enumerate(bodies))
    return onnx.load_from_string(model_of("y = my.F0(one)", functions=functions))


def with_long_name(model):
    """It is kept once for each call, but read far more often."""
    function = model.functions[-1]
    function.input[0] = "x" * 1000
    function.node[0].input[:] = function.input[:1] * 1000
    return model


@pytest.mark.parametrize(
    "model",
    [
        doubling(30, "y = Neg(x)"),
        doubling(15, "y = com.microsoft.SkipLayerNormalization(x, x, x)"),
        with_long_name(doubling(8, "y = Sum(x)")),
    ],
    ids=["calls", "operators that are functions", "what is read again"],
)
def test_functions_come_to_at_most_64_mib(model):
    with sluice.Runtime() as runtime:
        with pytest.raises(sluice.UnsupportedError, match="more than the limit of 64 MiB"):
            runtime.load(model.SerializeToString())
        assert runtime.stats()["memory_peak"] < 100 * MEBIBYTE


def test_a_call_has_at_most_256_attributes():
    model = doubling(0, "y = Neg(x)")
    attributes = model.graph.node[0].attribute
    attributes.extend(helper.make_attribute(f"a{i}", i) for i in range(256))
    assert sluice.load(model.SerializeToString()).run({})["y"] == -1
    attributes.append(helper.make_attribute("more", 1))
    with pytest.raises(sluice.UnsupportedError, match="more attributes than the limit of 256"):
        sluice.load(model.SerializeToString())


@pytest.mark.parametrize("field", [{"raw_data": bytes(8)}, {"float_data": [1, 2]}, {}])
def test_a_tensor_that_lacks_its_elements_is_refused_before_they_are_allocated(field):
    model = onnx.load_from_string(model_of("y = Neg(w)"))
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[2**38], **field)
    with pytest.raises(sluice.FormatError, match='initializer "w"'):
        sluice.load(model.SerializeToString())


@pytest.mark.parametrize(
    ("dtype", "dims"), [(TensorProto.COMPLEX64, [3, 2**63 - 1]), (TensorProto.FLOAT, [1] * 10**6)]
)
def test_a_constant_past_the_limits_is_described_and_never_measured(cli, tmp_path, dtype, dims):
    model = onnx.load_from_string(model_of("y = Neg(w)"))
    model.graph.initializer.add(name="w", data_type=dtype, dims=dims)
    onnx.save(model, tmp_path / "m.onnx")
    assert json.loads(cli("inspect", "m.onnx", "--json").stdout)["unsupported"]


HUGE = {
    "ConstantOfShape": "y = ConstantOfShape(n)",
    "Expand": "y = Expand(one, n)",
    "Tile": "y = Tile(one, n)",
    "Range": "a = Squeeze(zero) b = Squeeze(n) c = Size(one) y = Range(a, b, c)",
    "Pad": "pads = Concat<axis = 0>(n, n) y = Pad(one, pads)",
    "Resize": 'y = Resize(one, "", "", n)',
    "OneHot": "values = Concat<axis = 0>(one, one) y = OneHot(zero, n, values)",
    "EyeLike": spread("x", 2**19, 2**19) + "y = EyeLike(x)",
    "RandomNormal": f"y = RandomNormal<shape = [{2**38}]>()",
    "HannWindow": "size = Squeeze(n) y = HannWindow(size)",
    "doubling": "x0 = Identity(one)"
    + "".join(f" x{i + 1} = Concat<axis = 0>(x{i}, x{i})" for i in range(38))
    + " y = Neg(x38)",
}


@pytest.mark.parametrize("name", HUGE)
def test_what_would_fold_into_a_huge_tensor_is_described_and_refused(cli, tmp_path, name):
    (tmp_path / "m.onnx").write_bytes(model_of(HUGE[name]))
    assert json.loads(cli("inspect", "m.onnx", "--json").stdout)["minimum_memory_bytes"] > 0
    with sluice.Runtime("1G", threads=1) as runtime:
        with pytest.raises(sluice.BudgetError) as refusal:
            runtime.load(tmp_path / "m.onnx").run({})
        assert refusal.value.minimum_bytes >= 2**40
        assert runtime.stats()["memory_peak"] < 8 * MEBIBYTE


def test_many_inputs_are_matched_in_any_order():
    count = 300
    names = [f"x{i}" for i in range(count)]
    declared = ", ".join(f"float[1] {name}" for name in names)
    model = sluice.load(
        parse(f"g ({declared}) => (y) {{ y = Concat<axis=0>({', '.join(names)}) }}")
    )
    feed = {names[i]: np.float32([i]) for i in np.random.default_rng(0).permutation(count)}
    np.testing.assert_array_equal(model.run(feed)["y"], np.arange(count))
    feed["other"] = feed.pop("x7")
    with pytest.raises(sluice.ArgumentError, match='input "other" is unknown'):
        model.run(feed)


def test_many_small_constants_do_not_add_up_in_folding():
    """Each is small enough to fold, and together they are 128 MiB."""
    steps = (f"x{i + 1} = Add(x{i}, one)" for i in range(8192))
    with sluice.Runtime(threads=1) as runtime:
        model = runtime.load(model_of(spread("x0", 4096), *steps, "y = ReduceMin(x8192)"))
        assert model.run({})["y"] == 8193
        assert runtime.stats()["memory_peak"] < 48 * MEBIBYTE


def test_an_einsum_of_small_constants_is_not_folded_term_by_term():
    model = model_of(spread("x", 32, 32), 'y = Einsum<equation = "ab,cd,ef,gh->">(x, x, x, x)')
    assert sluice.load(model).run({})["y"] == 2**40


SLOW = {
    "planning": spread("x0", 2**34, 16)
    + "".join(f"x{i + 1} = Softmax(x{i}) " for i in range(2000))
    + "y = ReduceMax(x2000)",
    "Loop": "go = Cast<to = 9>(one) y = Loop<body = b (i, c, s) => (d, t) "
    "{ d = Identity(c) t = Add(s, one) }>(n, go, one)",
    "ReduceSum": spread("x", 2**40) + "y = ReduceSum(x)",
    "ReduceProd": spread("x", 2**40) + "y = ReduceProd(x)",
    "ArgMax": spread("x", 2**40) + "y = ArgMax(x)",
    "ArgMax across": spread("x", 2**30, 1024) + "y = ArgMax(x)",
    "TopK": spread("x", 2**40) + ints("k", 1) + "y, i = TopK(x, k)",
    "MatMul": spread("x", 2**40, like="zero") + "y = MatMul(x, x)",
    "MatMul in blocks": spread("x", 2**37, 8, like="zero") + "t = Transpose(x) y = MatMul(t, x)",
    "ScatterElements": spread("x", 2**40)
    + spread("i", 2**40, like="zero")
    + "y = ScatterElements(one, i, x)",
    "NegativeLogLikelihoodLoss": spread("x", 2**40, 1)
    + spread("i", 2**40, like="zero")
    + "y = NegativeLogLikelihoodLoss(x, i)",
    "LpPool": spread("x", 1, 1, 2**20)
    + f"y = LpPool<kernel_shape = [{2**20}], pads = [{2**19}, {2**19}], p = 3>(x)",
    "LRN": spread("x", 1, 2**21, 1) + f"y = LRN<size = {2**22}>(x)",
    "RoiAlign of small constants": spread("x", 1, 1, 2, 2)
    + spread("box", 1, 4)
    + "y = RoiAlign<sampling_ratio = 1024, output_height = 64, output_width = 64>(x, box, zero)",
}


@pytest.mark.parametrize("name", SLOW)
def test_long_work_is_left_for_the_run_and_stops_at_its_timeout(cli, tmp_path, name):
    (tmp_path / "m.onnx").write_bytes(model_of(SLOW[name]))
    if name != "planning":
        cli("inspect", "m.onnx")
    with sluice.Runtime("256M", threads=1) as runtime, pytest.raises(sluice.DeadlineError):
        runtime.load(tmp_path / "m.onnx").run({}, timeout=0.05)


def test_a_npy_header_has_at_most_10000_bytes(cli, onnx_bytes, tmp_path):
    (tmp_path / "m.onnx").write_bytes(onnx_bytes([("Neg", ["x"], "y")], {"x": None}, {"y": None}))

    def run(length, status):
        header = b"{'descr': '<f4', 'fortran_order': False, 'shape': ()".ljust(length - 1) + b"}"
        start = b"\x93NUMPY\1\0" + length.to_bytes(2, "little")
        (tmp_path / "x.npy").write_bytes(start + header + bytes(4))
        return cli("run", "m.onnx", "-i", "x.npy", status=status)

    run(10_000, 0)
    assert "limit of 10000 bytes" in run(10_001, 1).stderr
