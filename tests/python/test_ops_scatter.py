"""Scattering, TopK, and the operators that mark or rearrange elements."""

import numpy as np
import pytest
from graphs import check, ints, run_node, sample

import sluice


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_repeated_indices_apply_in_order(reduction):
    data = sample((5, 4, 300), np.int32)
    picks = sample((3, 7, 2), np.int64) % 8 - 4
    check("ScatterND", [data, picks, sample((3, 7, 300), np.int32, 1)], reduction=reduction)
    picks = sample((4, 9, 200), np.int32) % 8 - 4
    updates = sample(picks.shape, np.int32, 1)
    check("ScatterElements", [data, picks, updates], axis=1, reduction=reduction)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.float64, np.int8])
@pytest.mark.parametrize("reduction", ["none", "add", "max", "min"])
def test_long_rows_of_scattered_elements(reduction, dtype):
    data, updates = sample((3, 40), dtype), sample((3, 600), dtype, 1)
    indices = sample((3, 600), np.int32, 2) % 80 - 40
    if data.dtype.kind == "f":
        data[0, 0] = updates[1, 1] = np.nan
    expected, places = data.copy(), (np.arange(3)[:, None], indices)
    if reduction == "none":
        expected[places] = updates
    else:
        with np.errstate(invalid="ignore"):
            rule = {"add": np.add, "max": np.maximum, "min": np.minimum}[reduction]
            rule.at(expected, places, updates)
    check("ScatterElements", [data, indices, updates], expected, axis=1, reduction=reduction)


def test_a_mean_over_several_tiles():
    data, updates = sample((70_000, 3)), sample((900, 3), seed=1)
    picks = np.arange(900)[:, None] % 350 * 200
    sums, counts = data.astype(np.float64), np.ones((70_000, 1))
    np.add.at(sums, picks[:, 0], updates)
    np.add.at(counts, picks[:, 0], 1)
    options = {"reduction": "mean", "opset": 29, "forms": ["input"], "tolerance": 1e-7}
    check("ScatterND", [data, picks, updates], (sums / counts).astype(np.float32), **options)


def test_a_mean_of_integers_rounds_down_and_does_not_overflow():
    inputs = [np.array([2**63 - 1, -2]), np.array([0, 1]), np.array([2**63 - 3, -1])]
    check("ScatterElements", inputs, np.array([2**63 - 2, -2]), reduction="mean", opset=29)


def test_a_cache_takes_no_update_past_its_end():
    with pytest.raises(sluice.ArgumentError, match="2 positions from 3 do not fit a cache of 4"):
        run_node("TensorScatter", [sample((1, 4, 2)), sample((1, 2, 2)), ints(3)], opset=24)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(("dtype", "axis"), [(np.float32, None), (np.int8, 1), (bool, -1)])
def test_unique_values_or_slices(dtype, axis, is_sorted):
    x = (sample((2, 67, 3), np.int8) % 3 - 1).astype(dtype)
    if axis is None:
        x[0, :5, 0], x[1, 3] = np.nan, -0.0
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    expected = [x.take(firsts[order], axis), firsts[order], np.argsort(order)[inverse.ravel()]]
    options = {} if axis is None else {"axis": axis}
    check("Unique", [x], [*expected, counts[order]], sorted=is_sorted, **options)


@pytest.mark.parametrize("x", [np.zeros((0, 3)), np.array(7.0)])
def test_unique_of_nothing_or_of_a_scalar(x):
    zeros = np.zeros(x.size, np.int64)
    check("Unique", [x], [x.ravel(), zeros, zeros, zeros + 1], forms=["input", "constant"])


def test_scatter_with_no_updates_or_no_indices():
    data = sample((3, 2))
    check("ScatterND", [data, np.zeros((0, 1), np.int64), sample((0, 2))], data)
    check("ScatterND", [data, np.zeros((0,), np.int64), data + 1], data + 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint64])
@pytest.mark.parametrize("k", [0, 1, 17, 300])
def test_top_k_is_a_stable_sort(k, dtype):
    x = sample((2, 300, 3), dtype)
    for largest, sign in enumerate((1, -1)):
        order = np.argsort(sign * x.astype(np.float64), 1, kind="stable")[:, :k]
        check(
            "TopK", [x, ints(k)], [np.take_along_axis(x, order, 1), order], axis=1, largest=largest
        )


def test_top_k_takes_nan_as_the_largest_and_zeros_as_equal():
    x = np.array([-0.0, -np.nan, 0.0, np.inf, -np.inf, np.nan])
    order = np.array([1, 5, 3, 0, 2, 4])
    check("TopK", [x], [x[order], order], opset=9, k=6)
    order = np.array([4, 0, 2, 3, 1, 5])
    check("TopK", [x, ints(6)], [x[order], order], largest=0)


@pytest.mark.parametrize(("opset", "row"), [(9, [5, 5, 5]), (11, [5, 5, 7])])
def test_one_hot_wraps_negative_indices_from_opset_11(opset, row):
    check("OneHot", [np.array(-1), ints(3), np.array([5, 7])], np.array(row), opset=opset)


@pytest.mark.parametrize("k", [-9, -2, 0, 3, 9])
def test_eye_like(k):
    check("EyeLike", [sample((4, 6), bool)], np.eye(4, 6, k, bool), k=k)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocks_in_every_layout(dtype):
    check("SpaceToDepth", [sample((2, 3, 6, 9), dtype)], blocksize=3)
    for mode in ("DCR", "CRD"):
        check("DepthToSpace", [sample((2, 18, 2, 5), dtype)], blocksize=3, mode=mode)


def test_slices_in_every_layout():
    x = sample((4, 6, 5))
    flags = np.array([0, 1, 1, 0, 1], bool)
    check("Compress", [x, flags], x.compress(flags, 1), axis=-2)
    check("Compress", [x, flags], x.compress(flags))
    check("Compress", [x, flags & False], x[:, :0], axis=1)
    check("ReverseSequence", [x, np.array([6, 1, 3, 2])], batch_axis=0, time_axis=1)
    check("CenterCropPad", [x, ints(8, 1)], np.pad(x[1:2], [(0, 0), (0, 0), (1, 2)]), axes=[2, 0])
    check("CenterCropPad", [x[:0], ints(1, 2, 3)], np.zeros((1, 2, 3), np.float32))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("last", [False, True])
def test_compress_keeps_single_elements(dtype, last):
    x, flags = sample(700, dtype), np.append(sample(600, bool), [last] * 3)
    for kept in (flags, flags & False, flags | True):
        check("Compress", [x, kept], x.compress(kept), axis=0)
    check("Compress", [x[:603], np.append(flags, False)], x[:603].compress(flags))


X = sample((3, 2))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ScatterND", [X, np.array([3]), X[0]], {}, "index 3 is outside axis 0"),
        ("ScatterND", [X, np.array([1]), X], {}, "do not fit"),
        ("ScatterND", [X, np.array(1), X], {}, "do not fit"),
        ("ScatterElements", [X, np.array([[-4]]), X[:1, :1]], {}, "index -4 is outside"),
        ("ScatterElements", [X, np.zeros((2, 3), np.int64), X.T], {}, "do not fit"),
        ("TopK", [X, ints(3)], {}, "k is 3"),
        ("OneHot", [X, ints(-1), X[0]], {}, "depth is -1"),
        ("OneHot", [X, ints(2), X], {}, "off and on"),
        ("EyeLike", [X[0]], {}, "must be a matrix"),
        ("DepthToSpace", [X[None, None]], {"blocksize": 2}, "blocks of size 2"),
        ("SpaceToDepth", [X[None, None]], {"blocksize": 2**40}, "blocksize"),
        ("Compress", [X, np.ones(4, bool)], {"axis": 0}, "index 3 is outside"),
        ("ReverseSequence", [X, np.array([1, 4])], {}, "length of 4"),
        ("CenterCropPad", [X, ints(1)], {}, "1 lengths for 2 axes"),
        ("CenterCropPad", [X, ints(1, -1)], {}, "-1"),
    ],
)
def test_bad_calls_are_named(op, inputs, attributes, message):
    with pytest.raises(sluice.Error, match=message):
        run_node(op, inputs, **attributes)
