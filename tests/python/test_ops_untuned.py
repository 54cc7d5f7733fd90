"""Products, reductions and normalisations that are computed in float64 or 64-bit integers."""

import numpy as np
import pytest
from graphs import check, ints, make_model, run, run_node, sample
from onnx import helper

import sluice

TOLERANCES = {np.float16: 2e-3, np.float64: 1e-12, np.int8: 0, np.uint32: 0, np.int64: 0}
FLOATS = [np.float16, np.float64]


def wide(x):
    return x.astype(np.float64) if x.dtype.kind == "f" else x


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 1, 5, 7), (3, 7, 270)),
        ((300,), (2, 300, 3)),
        ((2, 9, 5), (5,)),
        ((5,), (5,)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ],
)
def test_matmul_is_numpys(shapes, dtype):
    a, b = sample(shapes[0], dtype), sample(shapes[1], dtype, 1)
    check("MatMul", [a, b], np.asarray(wide(a) @ wide(b), dtype), tolerance=TOLERANCES[dtype])


def test_integer_products_are_exact_past_53_bits():
    check("MatMul", [np.array([2**60, 1]), np.array([3, 1])], np.array(3 * 2**60 + 1))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_gemm_transposes_scales_and_adds(dtype):
    a, b, c = sample((7, 5), dtype), sample((9, 7), dtype, 1), sample((5, 1), dtype, 2)
    options = {"transA": 1, "transB": 1, "alpha": -2.0, "beta": 3.0}
    check("Gemm", [a, b, c], -2 * a.T @ b.T + 3 * c, tolerance=1e-12, **options)


def test_attention_in_float64_is_not_given_to_the_float32_kernel():
    feeds = {name: sample((6, 6), np.float64, seed) for seed, name in enumerate("qkv")}
    nodes = [
        helper.make_node("MatMul", ["q", "k"], ["s"]),
        helper.make_node("Softmax", ["s"], ["p"]),
        helper.make_node("MatMul", ["p", "v"], ["y"]),
    ]
    terms = np.exp(feeds["q"] @ feeds["k"])
    (y,) = run(make_model(nodes, feeds, ["y"]), feeds)
    np.testing.assert_allclose(y, terms / terms.sum(1, keepdims=True) @ feeds["v"], 1e-10)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 5, 7), (2, 3, 11, 7)]),
        ("...ij, ...jk", [(4, 1, 2, 3), (5, 3, 9)]),
        ("a...b,Bb", [(2, 3, 4), (5, 4)]),
        ("iji,j,->i", [(9, 4, 9), (4,), ()]),
        ("ij,ij->j", [(1, 9), (4, 1)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 9)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ii", [(5, 5)]),
    ],
)
def test_einsum_is_numpys(equation, shapes):
    inputs = [sample(shape, np.int64, seed) for seed, shape in enumerate(shapes)]
    check("Einsum", inputs, np.asarray(np.einsum(equation, *inputs)), equation=equation)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, 1)])
def test_softmax_and_its_kin(opset, axes, dtype):
    x = sample((3, 5, 7), dtype)
    logs = wide(x) - np.log(np.exp(wide(x)).sum(axes, keepdims=True))
    results = {"Softmax": np.exp(logs), "LogSoftmax": logs}
    results["Hardmax"] = x == x.max(axes, keepdims=True)
    for op, y in results.items():
        check(op, [x], y.astype(dtype), tolerance=TOLERANCES[dtype], opset=opset, axis=1)


@pytest.mark.parametrize("shape", [(2, 37, 45), (1, 600, 19), (1, 9000, 3), (300, 70, 1)])
def test_rows_across_memory_give_the_bits_of_rows_along_it(shape):
    x = sample(shape)
    logs = wide(x) - np.log(np.exp(wide(x)).sum(1, keepdims=True))
    results = [
        ("Softmax", {}, np.exp(logs)),
        ("LogSoftmax", {}, logs),
        ("Hardmax", {}, np.arange(shape[1])[:, None] == x.argmax(1, keepdims=True)),
        ("LpNormalization", {"p": 1}, x / np.abs(wide(x)).sum(1, keepdims=True)),
        ("LpNormalization", {"p": 2}, x / np.linalg.norm(wide(x), axis=1, keepdims=True)),
    ]
    for op, options, y in results:
        (along,) = run_node(op, [x.swapaxes(1, 2).copy()], axis=2, **options)
        np.testing.assert_allclose(along.swapaxes(1, 2), y, rtol=3e-6)
        check(op, [x], along.swapaxes(1, 2), axis=1, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hardmax_marks_the_first_nan_or_else_the_first_of_the_largest(dtype):
    x = np.array([[1, 3, 3], [np.inf, np.nan, np.nan], [-np.inf] * 3, [-0.0, 0, -1]], dtype)
    check("Hardmax", [x], np.eye(3, dtype=dtype)[[1, 1, 0, 0]])


@pytest.mark.parametrize("scale", [0, 2.0**-149, 1, 2.0**125])
def test_a_row_is_made_unit_length_where_float32_cannot_hold_its_norm(scale):
    x = np.float32([[7, -4, 4]]) * np.float32(scale)
    for p, norm in [(1, 15), (2, 9)]:
        y = np.float32([[7 / norm, -4 / norm, 4 / norm]]) * bool(scale)
        check("LpNormalization", [x], y, p=p, tolerance=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_log_sum_exp_shifts_each_result_by_its_own_greatest_term(dtype, axes):
    x = (sample((3, 11, 300)) * 2000).astype(dtype)
    greatest = wide(x).max(axes, keepdims=True)
    y = np.log(np.exp(x - greatest).sum(axes, keepdims=True)) + greatest
    check("ReduceLogSumExp", [x, ints(*axes)], y.astype(dtype), tolerance=1e-7)


def test_log_sum_exp_neither_overflows_nor_subtracts_infinities():
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, np.inf], [-np.inf, 2], [np.nan, 1]])
    y = np.array([1000 + np.log(2), -np.inf, np.inf, 2, np.nan])
    check("ReduceLogSumExp", [x, ints(1)], y, tolerance=1e-15, keepdims=0)
    x, y = x.astype(np.float32), y.astype(np.float32)
    check("ReduceLogSumExp", [x.T.copy(), ints(0)], y, tolerance=1e-7, keepdims=0)


def test_integer_norms_are_exact():
    check("ReduceL1", [np.array([-(2**60), 1])], np.array([2**60 + 1]))
    check("ReduceSumSquare", [np.array([-(2**30), 1])], np.array([2**60 + 1]))


def standardized(x, axes):
    x = wide(x)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.125)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normalisations(dtype):
    x = sample((2, 6, 5), dtype)
    scale, bias, mean = (sample((6, 1), dtype, seed) for seed in (1, 2, 3))
    variance = np.abs(mean)
    flat = [value[:, 0] for value in (scale, bias, mean, variance)]
    options = {"tolerance": TOLERANCES[dtype], "epsilon": 0.125}

    y = standardized(x, (1, 2)) * scale + bias
    check("LayerNormalization", [x, scale, bias], y.astype(dtype), axis=1, **options)
    y = x / np.sqrt(np.mean(wide(x) ** 2, 2, keepdims=True) + 0.125) * scale
    check("RMSNormalization", [x, scale], y.astype(dtype), opset=23, **options)
    y = standardized(x, 2) * scale + bias
    check("InstanceNormalization", [x, *flat[:2]], y.astype(dtype), **options)
    y = (wide(x) - mean) / np.sqrt(wide(variance) + 0.125) * scale + bias
    check("BatchNormalization", [x, *flat], y.astype(dtype), **options)


def test_layer_statistics_are_float32():
    x = np.array([[1.0, 5.0]])
    statistics = [np.full((1, 1), value, np.float32) for value in (3, 0.5)]
    check("LayerNormalization", [x, np.ones(2)], [(x - 3) / 2, *statistics], epsilon=0.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_coefficients_were_once_for_each_group(opset, count, dtype):
    x, scale, bias = sample((2, 6, 5), dtype), sample(count, dtype, 1), sample(count, dtype, 2)
    y = standardized(x.reshape(2, 2, -1), 2).reshape(2, count, -1) * scale[:, None] + bias[:, None]
    options = {"tolerance": 1e-5, "opset": opset, "num_groups": 2, "epsilon": 0.125}
    check("GroupNormalization", [x, scale, bias], y.reshape(x.shape).astype(dtype), **options)


def test_global_lp_pool():
    check("GlobalLpPool", [sample((2, 5, 3, 4))], tolerance=1e-5, p=3)


def test_shrink_takes_integers():
    check(
        "Shrink",
        [np.array([-5, 1, 5], np.int8)],
        np.array([-3, 0, 3], np.int8),
        bias=2.0,
        lambd=1.5,
    )


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("Gemm", [(2, 2), (2, 2)], {"alpha": 0.5}, "whole numbers"),
        ("Einsum", [(2,)], {"equation": "i-i"}, 'from "-i" on'),
        ("Einsum", [(2,)], {"equation": "i,i"}, "2 operands"),
        ("Einsum", [(2, 2)], {"equation": "i"}, "names 1 of its axes"),
        ("Einsum", [(2,), (3,)], {"equation": "i,i"}, "differs from another"),
        ("Einsum", [(1, 3)], {"equation": "ii"}, "differs from another"),
        ("Einsum", [(2,)], {"equation": "i->ii"}, "'i' is repeated"),
        ("Einsum", [(2,)], {"equation": "i->j"}, "in no input"),
        ("Einsum", [(2,)], {"equation": "abcdefghi"}, "the limit is 8"),
        ("Einsum", [(2,)] * 9, {"equation": ",".join("i" * 9)}, "8 operands"),
        ("BitShift", [(2,), (2,)], {}, '"direction" is missing'),
    ],
)
def test_bad_calls_are_named(op, shapes, attributes, message):
    with pytest.raises(sluice.Error, match=message):
        run_node(op, [sample(shape, np.int32) for shape in shapes], **attributes)
