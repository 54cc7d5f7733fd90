"""Views, joining and padding, and operators that make tensors from descriptions."""

import itertools

import numpy as np
import pytest
from graphs import Known, assert_matches, check, ints, make_model, run, run_node, sample
from onnx import helper, numpy_helper

import sluice

LOWEST, HIGHEST = -(2**63), 2**63 - 1
X = sample((2, 3, 4))
LARGE = sample((3, 131, 257))


@pytest.mark.parametrize(
    ("shape", "asked", "result"),
    [
        ((2, 3, 4), [4, -1], (4, 6)),
        ((2, 3, 4), [0, -1, 1, 2], (2, 6, 1, 2)),
        ((1, 1), [], ()),
        ((), [1, -1], (1, 1)),
        ((0, 3), [-1, 3], (0, 3)),
        ((2, 0), [0, 0, 5], (2, 0, 5)),
    ],
)
def test_reshape_copies_zeros_and_infers_minus_one(shape, asked, result):
    x = sample(shape)
    check("Reshape", [x, np.array(asked, np.int64)], x.reshape(result))


def test_reshape_with_allowzero_keeps_zeros():
    check("Reshape", [sample((3, 0)), ints(0, 7)], sample((0, 7)), allowzero=1)


@pytest.mark.parametrize("perm", list(itertools.permutations(range(4))))
def test_reshape_of_a_permuted_and_expanded_view(perm):
    x = sample((4, 1, 1, 6))
    seen = np.broadcast_to(x, (4, 3, 1, 6)).transpose(perm)
    shapes = [(72,), (2, 36), (12, 6), (4, 18), (2, 2, 3, 2, 3), (6, 1, 12), (3, 24), (9, 8)]
    nodes = [
        helper.make_node("Expand", ["x", "wide"], ["e"]),
        helper.make_node("Transpose", ["e"], ["t"], perm=perm),
        *(helper.make_node("Reshape", ["t", f"s{i}"], [f"y{i}"]) for i in range(len(shapes))),
    ]
    constants = {f"s{i}": np.array(shape) for i, shape in enumerate(shapes)}
    constants["wide"] = np.array([3, 1, 1])
    model = make_model(nodes, {"x": x}, [f"y{i}" for i in range(len(shapes))], constants)
    for y, shape in zip(run(model, {"x": x}), shapes, strict=True):
        assert_matches(y, seen.reshape(shape))


@pytest.mark.parametrize(("axis", "rows"), [(0, 1), (1, 2), (3, 24), (-1, 6), (-3, 1)])
def test_flatten_splits_at_any_axis(axis, rows):
    check("Flatten", [X], X.reshape(rows, -1), axis=axis)


def test_squeeze_and_unsqueeze_take_axes_in_both_forms():
    x = sample((1, 3, 1, 2))
    check("Squeeze", [x], x.squeeze())
    check("Squeeze", [x, ints(-2)], x.squeeze(2))
    check("Squeeze", [x, ints()], x)
    check("Squeeze", [x], x.squeeze(0), opset=11, axes=[0])
    check("Unsqueeze", [X, ints(-1, 1)], X[:, None, :, :, None])
    check("Unsqueeze", [np.int64(7)], np.array([7]), opset=11, axes=[0])


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.int64])
def test_identity_transpose_and_expand_move_any_type(dtype):
    x = sample((5, 1, 37, 19), dtype)
    check("Identity", [x], x)
    check("Transpose", [x], x.T)
    check("Transpose", [x], x.transpose(2, 0, 3, 1), perm=[2, 0, 3, 1])
    check("Expand", [x, ints(2, 1, 3, 1, 19)], np.broadcast_to(x, (2, 5, 3, 37, 19)))
    check("Expand", [x, ints(0, 1, 1)], x[:, :0])


@pytest.mark.parametrize("step", [1, 2, -1, -3, HIGHEST, LOWEST])
def test_slice_clamps_its_bounds(step):
    x = sample((2, 5))
    bounds = [LOWEST, -6, -5, -1, 0, 2, 5, HIGHEST]
    for start, end in itertools.product(bounds, bounds):
        # Unlike Python, ONNX moves a start before the first element onto it, going backwards too.
        expected = x[:, max(start, -5) : end : step]
        lists = [ints(start), ints(end), ints(-1), ints(step)]
        check("Slice", [x, *lists], expected, forms=["transposed", "constant"])


def test_slice_takes_its_lists_in_every_form():
    check("Slice", [X, np.int32([1, 1]), np.int32([2, -1])], X[1:2, 1:-1])
    check("Slice", [X, ints(1, 2), ints(0, 0), None, ints(-1, -1)], X[1:0:-1, 2:0:-1])
    check("Slice", [X], X[:1, :, 1:], opset=9, starts=[1, 0], ends=[99, 1], axes=[2, 0])
    check("Slice", [X[:0], ints(-1), ints(LOWEST), ints(0), ints(-1)], X[:0])


def test_split_takes_its_sizes_in_every_form():
    x = sample((3, 7, 4))
    check("Split", [x], np.split(x, 2, -1), opset=13, axis=-1)
    check("Split", [x], np.split(x, [2], 1), opset=11, axis=1, split=[2, 5])
    check("Split", [x, np.array([0, 4, 0, 3])], np.split(x, [0, 4, 4], 1), axis=1)
    check("Split", [x], np.split(x, [3, 6], 1), axis=1, num_outputs=3)


def test_split_places_parts_after_one_that_is_not_wanted():
    node = helper.make_node("Split", ["x"], ["a", "", "c"], axis=1, num_outputs=3)
    (c,) = run(make_model([node], {"x": X}, ["c"]), {"x": X})
    assert_matches(c, X[:, 2:])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_concat_joins_parts_of_any_size(axis, dtype):
    whole = sample((40, 41, 130), dtype)
    check("Concat", np.split(whole, [0, 1, 14, 14, 39], axis), whole, axis=axis)


def test_concat_joins_thousands_of_inputs():
    node = helper.make_node("Concat", ["x"] * 5000, ["y"], axis=1)
    (y,) = run(make_model([node], {"x": X}, ["y"]), {"x": X}, threads=3)
    assert_matches(y, np.tile(X, (1, 5000, 1)))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize(
    ("x", "before", "after"),
    [
        (X, [0, 1, 2], [1, 0, 3]),
        (X, [5, 0, 9], [0, 8, 11]),
        (X, [0, -1, 2], [-1, 3, -1]),
        (sample((1, 2), np.int64), [2, 0], [3, 1]),
        (LARGE, [1, 3, 70], [0, 40, 2]),
    ],
)
def test_pad_crops_and_then_pads_as_numpy_does(mode, x, before, after):
    ends = list(zip(before, after, strict=True))
    kept = x[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in ends)]
    expected = np.pad(kept, np.maximum(ends, 0), mode)
    check("Pad", [x, ints(*before, *after)], expected, mode=mode)


def test_pad_takes_its_value_and_axes_in_every_form():
    expected = np.pad(X, [(0, 0), (0, 0), (1, 2)], constant_values=7)
    check("Pad", [X], expected, opset=10, pads=[0, 0, 1, 0, 0, 2], value=7.0)
    check("Pad", [X, ints(1, 2), np.float32(7), ints(-1)], expected)
    check("Pad", [sample((0, 2)), ints(1, 0, 1, 0)], np.zeros((2, 2), np.float32))
    check("Pad", [np.float32([1, 2, 3]), ints(-4, 3)], np.zeros(2, np.float32))
    check("Pad", [np.float32(3), ints()], np.float32(3))


@pytest.mark.parametrize(
    ("x", "repeats"),
    [(X, [2, 1, 3]), (X, [1, 0, 2]), (X[:1, :, :1], [4, 2, 5]), (LARGE, [1, 2, 2])],
)
def test_tile_repeats_each_axis(x, repeats):
    check("Tile", [x, np.array(repeats)], np.tile(x, repeats))


@pytest.mark.parametrize("diagonal", [0, 2, -3, 300, -300])
@pytest.mark.parametrize("x", [X.astype(np.int64), LARGE, X[:, :0]])
def test_trilu_keeps_one_side_of_a_diagonal(x, diagonal):
    check("Trilu", [x, np.int64(diagonal)], np.triu(x, diagonal))
    check("Trilu", [x, np.int64(diagonal)], np.tril(x, diagonal), upper=0)


def test_trilu_takes_absent_and_extreme_diagonals():
    check("Trilu", [X], np.triu(X))
    check("Trilu", [X, np.int64(LOWEST)], X)
    check("Trilu", [X, np.int64(HIGHEST)], X, upper=0)


@pytest.mark.parametrize(("start", "end"), [(0, 3), (1, -1), (-2, HIGHEST), (LOWEST, 1), (2, 1)])
def test_shape_is_sliced_as_in_python(start, end):
    check("Shape", [X], np.array(X.shape[start:end], np.int64), start=start, end=end)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_shape_and_size_describe_the_input(shape):
    check("Shape", [sample(shape)], np.array(shape, np.int64), opset=13)
    check("Size", [sample(shape)], np.int64(sample(shape).size))


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (300, 301)])
def test_constant_of_shape_fills_with_its_value(shape):
    dims = np.array(shape, np.int64)
    check("ConstantOfShape", [dims], np.zeros(shape, np.float32))
    for value in (np.array([-(2**40)]), np.array([True]), np.float16([1.5])):
        attribute = numpy_helper.from_array(value)
        check("ConstantOfShape", [dims], np.full(shape, value[0]), value=attribute)


@pytest.mark.parametrize(
    "bounds",
    [(0, 5, 1), (10, 4, -2), (3, 3, 1), (5, 0, 1), (-7, 200_000, 3), (LOWEST, HIGHEST, 2**62)],
)
def test_range_of_integers_is_pythons(bounds):
    check("Range", [np.int64(n) for n in bounds], np.array(range(*bounds), np.int64))


def test_range_of_floats_stops_before_its_limit():
    check("Range", list(np.float64([1, -1, -0.5])), np.array([1, 0.5, 0, -0.5]))
    expected = np.arange(100, dtype=np.float32) / 100
    check("Range", list(np.float32([0, 1, 0.01])), expected, tolerance=1e-7)


@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64])
@pytest.mark.parametrize("shape", [(7,), (3, 0), (4, 5, 41)])
def test_non_zero_lists_places_in_row_major_order(dtype, shape):
    x = sample(shape, dtype) * sample(shape, bool, seed=1)
    check("NonZero", [x], np.array(np.nonzero(x)))


def test_a_shape_that_depends_on_data_follows_each_run():
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        helper.make_node("NonZero", ["positive"], ["places"]),
        helper.make_node("Transpose", ["places"], ["tuples"]),
        helper.make_node("GatherND", ["x", "tuples"], ["y"]),
    ]
    with sluice.load(make_model(nodes, {"x": X}, ["y"])) as model:
        for x in (X, -X, -np.abs(X), X + 1):
            assert_matches(model.run({"x": x})["y"], x[x > 0])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Reshape", [X, ints(5, -1)], {}, "cannot be reshaped"),
        ("Reshape", [X, ints(-1, -1)], {}, "cannot be reshaped"),
        ("Reshape", [X, ints(-2, -12)], {}, "cannot be reshaped"),
        ("Reshape", [X, ints(2, 3, 4, 0)], {}, "cannot be reshaped"),
        ("Reshape", [X, ints(2**61 + 3, 8)], {}, "cannot be reshaped"),
        ("Reshape", [X[:0], ints(0, -1)], {"allowzero": 1}, "cannot be reshaped"),
        ("Reshape", [X, Known([24.0])], {}, "list of integers"),
        ("Flatten", [X], {"axis": 4}, "axis 4"),
        ("Squeeze", [X, ints(1)], {}, "cannot be squeezed"),
        ("Unsqueeze", [X, ints(0, -5)], {}, "listed twice"),
        ("Unsqueeze", [X, ints(*range(6))], {}, "9 dimensions"),
        ("Transpose", [X], {"perm": [1, 0]}, "perm lists 2"),
        ("Transpose", [X], {"perm": [1, 1, 0]}, "listed twice"),
        ("Expand", [X, ints(5)], {}, "cannot be broadcast"),
        ("Expand", [X, ints(-1, 1, 1, 1)], {}, "negative"),
        ("Expand", [X, ints(2**39, 1, 1, 1)], {}, "limit"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step"),
        ("Slice", [X, ints(0), ints(1, 1)], {}, "one length"),
        ("Slice", [X, ints(0), ints(1), ints(3)], {}, "axis 3"),
        ("Split", [X, ints(1, 1)], {"axis": 1, "outputs": 2}, "do not add up"),
        ("Split", [X, ints(-1, 4)], {"axis": 1, "outputs": 2}, "do not add up"),
        ("Split", [X, ints(1, 1, 1)], {"axis": 1, "outputs": 2}, "3 parts"),
        ("Split", [X], {"axis": 1, "outputs": 2, "opset": 13}, "equal parts"),
        ("Concat", [X, X[:1]], {"axis": 1}, "cannot be joined"),
        ("Concat", [X, X[0]], {"axis": 0}, "cannot be joined"),
        ("Concat", [X, X > 0], {"axis": 0}, "same type"),
        ("Concat", [X, X], {}, '"axis"'),
        ("Pad", [X, ints(1, 1)], {}, "2 pads"),
        ("Pad", [X[0, 0], ints(HIGHEST, HIGHEST)], {}, "cannot be padded"),
        ("Pad", [X[0, 0], ints(-3, -2)], {}, "cannot be padded"),
        ("Pad", [X[0, 0], ints(-4, 1)], {"mode": "edge"}, "no elements"),
        ("Tile", [X, ints(2)], {}, "1 repeats"),
        ("Tile", [X, ints(1, 1, 2**62)], {}, "cannot be repeated"),
        ("Trilu", [X[0, 0]], {}, "matrices"),
        ("ConstantOfShape", [ints(2, -1)], {}, "negative"),
        ("Range", list(np.int64([0, 5, 0])), {}, "delta is 0"),
        ("Range", list(np.int64([LOWEST, HIGHEST, 1])), {}, "limit"),
        ("Range", list(np.float32([0, np.nan, 1])), {}, "nan"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, message):
    with pytest.raises(sluice.Error, match=message):
        run_node(op, inputs, **attributes)
