"""Arithmetic, activations, logic and casts."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest
from graphs import Known, assert_matches, check, make_model, run, run_node, sample
from onnx import TensorProto, helper

import sluice

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
TOLERANCES = {np.float32: 2e-6, np.float64: 1e-12, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}
SPECIALS = np.array([0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan], np.float32)
SHAPE_PAIRS = [
    ((), ()),
    ((3, 4), ()),
    ((1,), (2, 3, 5)),
    ((2, 1, 5), (3, 1)),
    ((0, 3), (1, 3)),
    ((5, 67, 301), (67, 1)),
]


def extremes(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.max - 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}


@pytest.mark.parametrize("op", ["Sub", "Less"])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(("left", "right"), SHAPE_PAIRS)
def test_operands_broadcast(op, dtype, left, right):
    a, b = sample(left, dtype), sample(right, dtype, seed=1)
    check(op, [a, b], BINARY[op](a, b))


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_compare_over_their_whole_range(op, dtype):
    b = extremes(dtype)
    check(op, [b[:, None], b], BINARY[op](b[:, None], b))


@pytest.mark.parametrize("op", [*BINARY, "Div"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_follow_ieee_on_special_values(op, dtype):
    b = SPECIALS.astype(dtype)
    check(op, [b[:, None], b], BINARY.get(op, np.divide)(b[:, None], b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_truncates_and_never_traps(dtype):
    a = extremes(dtype)
    b = a[a != 0]

    def table(function):
        rows = [[function(x, y) % 2**64 for y in b.tolist()] for x in a.tolist()]
        return np.array(rows, np.uint64).astype(dtype)

    def quotient(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    check("Div", [a[:, None], b], table(quotient))
    check("Mod", [a[:, None], b], table(lambda x, y: x % y))
    check("Mod", [a[:, None], b], table(lambda x, y: x - quotient(x, y) * y), fmod=1)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("form", ["input", "constant"])
def test_integer_division_by_zero_is_an_error(op, form):
    with pytest.raises(sluice.ArgumentError, match="division by zero"):
        run_node(op, [np.array([4, 5]), np.array([2, 0])], form=form)


@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_mod_of_floats_takes_the_sign_of_the_right_operand(fmod, function):
    expected = function(SPECIALS[:, None], SPECIALS)
    check("Mod", [SPECIALS[:, None], SPECIALS], expected, fmod=fmod, opset=28)
    (actual,) = run_node("Mod", [SPECIALS[:, None], SPECIALS], fmod=fmod, opset=28)
    assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("exponent", [2, 3, 0.5, 1, -1, 0, -1.25, -0.5, 1.5, -3, 8])
@pytest.mark.parametrize("shape", [(), (1, 1, 1)])
def test_pow_gives_the_same_bits_whether_or_not_the_exponent_is_known(exponent, shape):
    x = np.concatenate([SPECIALS, sample(300)])
    power = np.full(shape, exponent, np.float32)
    expected = np.power(x.astype(np.float64), np.full(x.shape, exponent, np.float64))
    if exponent == 0.5:  # as C has it; some of NumPy's loops take a square root
        expected[np.isneginf(x)] = np.inf
    expected = expected.astype(np.float32).reshape(np.broadcast_shapes(shape, x.shape))
    check("Pow", [x, power], expected, tolerance=1e-7)
    assert_matches(run_node("Pow", [x, Known(power)])[0], run_node("Pow", [x, power])[0])


def test_pow_mixes_types_and_keeps_that_of_the_base():
    check("Pow", [np.array([3, -3, 2]), np.array([39, 3, 0], np.uint8)], np.array([3**39, -27, 1]))
    check("Pow", [np.array([2, 1, -1, -1]), np.array([-1, -5, -3, -2])], np.array([0, 1, -1, 1]))
    check("Pow", [np.int32([9, 2]), np.float32([0.5, 3.5])], np.int32([3, 11]))
    check("Pow", [np.float32([1.5, -2]), np.array([2, -3])], np.float32([2.25, -0.125]))


@pytest.mark.parametrize("count", [1, 2, 3, 14])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_variadic_operators_take_any_number_of_inputs(count, dtype):
    shapes = [(4,), (3, 1), (2, 1, 1), ()]
    inputs = [sample(shapes[i % 4], dtype, seed=i) for i in range(count)]
    total = functools.reduce(np.add, inputs)
    check("Sum", inputs, total)
    check("Mean", inputs, total / dtype(count))
    check("Min", inputs, functools.reduce(np.minimum, inputs))
    check("Max", inputs, functools.reduce(np.maximum, inputs))


erf = np.vectorize(math.erf)
UNARY = [
    ("Neg", {}, np.negative),
    ("Abs", {}, np.abs),
    ("Sign", {}, np.sign),
    ("Reciprocal", {}, np.reciprocal),
    ("Sqrt", {}, np.sqrt),
    ("Exp", {}, np.exp),
    ("Log", {}, np.log),
    ("Sin", {}, np.sin),
    ("Cos", {}, np.cos),
    ("Floor", {}, np.floor),
    ("Ceil", {}, np.ceil),
    ("Round", {}, np.round),
    ("Erf", {}, erf),
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("LeakyRelu", {}, lambda x: np.where(x < 0, x * float(np.float32(0.01)), x)),
    ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * (np.exp(x) - 1), x)),
    ("Sigmoid", {}, lambda x: (1 + np.tanh(x / 2)) / 2),
    ("Tanh", {}, np.tanh),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.75}, lambda x: np.clip(x / 4 + 0.75, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("Celu", {"alpha": 3.0}, lambda x: np.where(x < 0, 3 * np.expm1(x / 3), x)),
    ("Celu", {"alpha": -2.0}, lambda x: np.where(x < 0, -2 * np.expm1(x / -2), x)),
    ("Gelu", {}, lambda x: x / 2 * (1 + erf(x / math.sqrt(2)))),
    (
        "Gelu",
        {"approximate": "tanh"},
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    ),
    ("Asin", {}, np.arcsin),
    ("Acos", {}, np.arccos),
    ("Atan", {}, np.arctan),
]


@pytest.mark.parametrize(("op", "attributes", "function"), UNARY)
@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_functions_match_float64(op, attributes, function, dtype):
    x = sample((3, 7, 31), dtype)
    x[0, 0, :8] = [0, 0.5, 1.5, -2.5, 1000, -1000, np.nan, np.inf]
    expected = function(x.astype(np.float64)).astype(dtype)
    check(op, [x], expected, tolerance=TOLERANCES[dtype], **attributes)


@pytest.mark.parametrize(("op", "attributes", "function"), [*UNARY[:3], UNARY[13]])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_unary_functions_of_integers(op, attributes, function, dtype):
    check(op, [extremes(dtype)], function(extremes(dtype)), **attributes)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_long_rows_of_integers_meet_a_number_that_is_repeated(dtype):
    x, column = np.resize(extremes(dtype), (3, 4500)), extremes(dtype)[-3:, None]
    functions = BINARY | {"BitwiseAnd": np.bitwise_and, "BitwiseXor": np.bitwise_xor}
    for op, function in functions.items():
        check(op, [x, column], function(x, column), forms=["input"])
        check(op, [column, x], function(column, x), forms=["input"])
    check("Abs", [x], np.abs(x))
    check("Sign", [x], np.sign(x))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_a_zero_divisor_is_found_wherever_it_is(dtype):
    x = np.full((2, 4500), 64, dtype)
    for shape, place in [((4500,), 0), ((4500,), 4499), ((2, 1), 1), ((), 0)]:
        divisor = np.full(shape, 2, dtype)
        check("Div", [x, divisor], x // 2, forms=["input"])
        divisor.flat[place] = 0
        with pytest.raises(sluice.ArgumentError, match="division by zero"):
            run_node("Div", [x, divisor])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_prelu_broadcasts_its_slope(dtype):
    x, slope = sample((2, 3, 4, 5), dtype), sample((3, 1, 1), dtype, seed=1)
    check("PRelu", [x, slope], np.where(x < 0, x * slope, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint64])
@pytest.mark.parametrize(("low", "high"), [(1, 3), (None, 2), (2, None), (None, None), (3, 1)])
@pytest.mark.parametrize("wrap", [np.asarray, Known])
def test_clip_takes_optional_bounds(dtype, low, high, wrap):
    x = sample((4, 33), dtype)
    expected = x if low is None else np.maximum(x, dtype(low))
    expected = expected if high is None else np.minimum(expected, dtype(high))
    bounds = [None if bound is None else wrap(bound, dtype) for bound in (low, high)]
    check("Clip", [x, *bounds], expected)


def test_clip_defaults_to_the_finite_range_and_keeps_nan():
    check("Clip", [SPECIALS])
    check("Clip", [SPECIALS], opset=10, min=-1.0)
    check("Clip", [extremes(np.int64)], extremes(np.int64))


def test_dropout_at_inference_keeps_everything():
    x = sample((3, 5))
    check("Dropout", [x], x, opset=7, ratio=0.3)
    check("Dropout", [x], [x, np.ones_like(x)], opset=9)
    check("Dropout", [x, np.float32(0.5), np.False_], [x, np.ones(x.shape, bool)], seed=1)


@pytest.mark.parametrize(("left", "right"), SHAPE_PAIRS)
def test_boolean_operators(left, right):
    a, b = sample(left, bool), sample(right, bool, seed=1)
    check("And", [a, b], a & b)
    check("Or", [a, b], a | b)
    check("Xor", [a, b], a ^ b)
    check("Equal", [a, b], a == b)
    check("Not", [a], ~a)


def test_long_rows_of_bools_are_combined_in_place():
    feed = {"a": sample((3, 5000), bool), "b": sample((3, 1), bool, seed=1)}
    nodes = [
        helper.make_node("Not", ["a"], ["c"]),
        helper.make_node("Xor", ["c", "b"], ["d"]),
        helper.make_node("Equal", ["d", "b"], ["e"]),
        helper.make_node("Or", ["e", "b"], ["y"]),
    ]
    (y,) = run(make_model(nodes, feed, ["y"]), feed)
    assert_matches(y, ((~feed["a"] ^ feed["b"]) == feed["b"]) | feed["b"])


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values_are_told_apart(dtype):
    x = np.tile(SPECIALS, (3, 50))
    check("IsNaN", [x.astype(dtype)], np.isnan(x))
    check("IsInf", [x.astype(dtype)], np.isinf(x))
    check("IsInf", [x.astype(dtype)], np.isposinf(x), detect_negative=0)
    check("IsInf", [x.astype(dtype)], np.isneginf(x), detect_positive=0)


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 70, 301)] * 3,
        [(5, 301), (), (2, 5, 301)],
        [(5, 301), (5, 301), ()],
        [(5, 301), (), ()],
        [(5, 1), (4,), (2, 1, 1)],
        [(), (), ()],
        [(0, 1), (4,), ()],
    ],
)
def test_where_broadcasts_all_three_inputs(dtype, shapes):
    inputs = [sample(shapes[0], bool), sample(shapes[1], dtype, 1), sample(shapes[2], dtype, 2)]
    check("Where", inputs, np.where(*inputs))


@pytest.mark.parametrize(
    "source", [bool, np.int8, np.uint8, np.int32, np.uint32, np.int64, *FLOATS]
)
@pytest.mark.parametrize("target", [bool, np.uint8, np.int32, np.int64, *FLOATS])
def test_cast_matches_numpy(source, target):
    x = sample((5, 37), source)
    x = np.abs(x) if target is np.uint8 and source in FLOATS else x
    expected = x.astype(target)
    check("Cast", [x], expected, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))
    check("CastLike", [x, np.zeros((2, 1, 3), target)], expected, forms=["input", "constant"])


@pytest.mark.parametrize("target", [np.uint8, np.int32])
def test_a_float_is_cast_alike_whatever_its_neighbours_are(target):
    x = sample(1000) * 300
    x[[130, 131, 400, 640, 999]] = 2**31, -(2**31), 2**33 + 1024, np.nan, -3e9
    expected = np.nan_to_num(x).astype(np.int64).astype(target)
    check("Cast", [x], expected, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


def test_only_the_zeros_of_a_half_are_false():
    x = np.arange(2**16).astype(np.uint16).view(np.float16)
    check("Cast", [x], x != 0, to=TensorProto.BOOL)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_results_are_right_when_they_take_the_memory_of_an_operand(dtype):
    x = sample((50, 999), dtype)
    nodes = [
        helper.make_node("Neg", ["x"], ["a"]),
        helper.make_node("Abs", ["x"], ["b"]),
        helper.make_node("Max", ["x", "x", "a"], ["c"]),
        helper.make_node("Less", ["x", "b"], ["d"]),
        helper.make_node("Not", ["d"], ["e"]),
        helper.make_node("Where", ["e", "x", "b"], ["f"]),
        helper.make_node("Add", ["c", "f"], ["y"]),
    ]
    (y,) = run(make_model(nodes, {"x": x}, ["y"]), {"x": x}, threads=3)
    assert_matches(y, 2 * np.abs(x))


X = sample((2, 3))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "error", "message"),
    [
        ("Add", [X, sample(4)], {}, sluice.ArgumentError, "cannot be broadcast"),
        ("Add", [X, sample(3, np.int32)], {}, sluice.ArgumentError, "same type"),
        ("Add", [X > 0, X > 0], {}, sluice.UnsupportedError, "must hold numbers"),
        ("Add", [X, X], {"opset": 6, "broadcast": 1}, sluice.UnsupportedError, "broadcast"),
        ("Sum", [X, None, X], {}, sluice.FormatError, "input 1"),
        ("Sqrt", [sample(3, np.int32)], {}, sluice.UnsupportedError, "must hold floats"),
        ("Mod", [X, X], {"fmod": 2}, sluice.FormatError, "0 or 1"),
        ("PRelu", [X[0], X], {}, sluice.ArgumentError, "slope"),
        ("Clip", [X, X[0]], {}, sluice.ArgumentError, "single float32"),
        ("Gelu", [X], {"approximate": "fast"}, sluice.UnsupportedError, "fast"),
        ("And", [X, X], {}, sluice.UnsupportedError, "bools"),
        ("Where", [X, X, X], {}, sluice.UnsupportedError, "bools"),
        ("Cast", [X], {"to": TensorProto.STRING}, sluice.UnsupportedError, "string"),
        ("Cast", [X], {}, sluice.FormatError, '"to"'),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        run_node(op, inputs, **attributes)
