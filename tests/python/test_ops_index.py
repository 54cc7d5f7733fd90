"""Gather, GatherElements and GatherND."""

import numpy as np
import pytest
from graphs import Known, assert_matches, check, node_model, run_node, sample

import sluice

X = sample((4, 5, 6))


def indices(shape, size, dtype=np.int64):
    return np.asarray(np.random.default_rng(1).integers(-size, size, shape), dtype)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3)])
@pytest.mark.parametrize(
    ("dtype", "index_type"), [(np.float32, np.int64), (bool, np.int32), (np.int64, np.int64)]
)
def test_gather_takes_slices_as_numpy_does(axis, shape, dtype, index_type):
    x = sample(X.shape, dtype)
    picked = indices(shape, x.shape[axis], index_type)
    check("Gather", [x, picked], np.take(x, picked, axis), axis=axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(700, 300), (9000, 3)])
@pytest.mark.parametrize("count", [1, 2, 500])
def test_gather_from_a_weight(axis, shape, count):
    table = sample(shape)
    picked = indices(count, shape[axis])
    picked[count // 2 :] = np.arange(count - count // 2) % shape[axis]
    check("Gather", [Known(table), picked], np.take(table, picked, axis), axis=axis)


def test_gather_reads_only_the_rows_it_needs_from_the_file(tmp_path):
    table = sample((4000, 256))
    picked = np.array([[5, 6, 7, -1, 5]])
    model, feeds = node_model("Gather", [Known(table), picked])
    path = tmp_path / "embedding.onnx"
    path.write_bytes(model)
    with sluice.Runtime(threads=1) as runtime:
        loaded = runtime.load(path)
        before = runtime.stats()["bytes_read"]
        assert_matches(loaded.run(feeds)["y0"], table[picked])
        assert runtime.stats()["bytes_read"] - before == table[picked].nbytes


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(4, 5, 6), (3, 2, 1), (1, 0, 2)])
def test_gather_elements_takes_indices_smaller_than_the_data(axis, shape):
    picked = indices(shape, X.shape[axis], np.int32)
    places = list(np.indices(shape))
    places[axis] = picked
    check("GatherElements", [X, picked], X[tuple(places)], axis=axis)


def test_gather_elements_in_tiles():
    x, picked = sample((300, 7)), indices((300, 400), 7)
    check("GatherElements", [x, picked], np.take_along_axis(x, picked, 1), axis=1)


@pytest.mark.parametrize(
    ("shape", "batch_dims"),
    [((3,), 0), ((2, 1), 0), ((2, 7, 2), 0), ((4, 3, 2), 1), ((4, 5, 1), 2), ((30000, 2), 0)],
)
def test_gather_nd_matches_onnxruntime(shape, batch_dims):
    check("GatherND", [X, indices(shape, 4)], batch_dims=batch_dims)


def test_gather_nd_takes_int32_and_empty_indices():
    check("GatherND", [X, np.int32([[1, -2]])], X[1, -2][None], opset=29)
    check("GatherND", [X, indices((0, 2), 4)], sample((0, 6)), opset=11)


@pytest.mark.parametrize("index", [4, -5, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("form", ["input", "constant"])
@pytest.mark.parametrize(
    ("op", "data", "shape"),
    [
        ("Gather", X, (1,)),
        ("Gather", Known(sample((4, 5000))), (1,)),
        ("GatherElements", X, (1, 1, 1)),
        ("GatherND", X, (1, 1)),
    ],
)
def test_an_index_out_of_range_is_an_error(index, form, op, data, shape):
    with pytest.raises(sluice.ArgumentError, match=f"index {index} is outside axis 0"):
        run_node(op, [data, np.full(shape, index)], form=form)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Gather", [X, np.float32([1])], {}, "int32 or int64"),
        ("Gather", [X, np.array([1])], {"axis": 3}, "axis 3"),
        ("Gather", [X[:0], np.array([0])], {}, "index 0 is outside"),
        ("Gather", [X, indices((1,) * 7, 4)], {}, "9 dimensions"),
        ("GatherElements", [X, indices((4, 5), 4)], {}, "do not fit"),
        ("GatherElements", [X, indices((4, 6, 6), 4)], {}, "do not fit"),
        ("GatherND", [X, indices((2, 4), 4)], {}, "do not fit"),
        ("GatherND", [X, indices((5, 1), 4)], {"batch_dims": 1}, "do not fit"),
        ("GatherND", [X, indices((4, 1), 4)], {"batch_dims": 2}, "batch_dims"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, message):
    with pytest.raises(sluice.Error, match=message):
        run_node(op, inputs, **attributes)
