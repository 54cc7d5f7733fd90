"""A tensor's operators and methods give what NumPy's give, in value, shape and type."""

import itertools
import operator

import numpy as np
import pytest

import sluice

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
NUMPY_ERRORS = (IndexError, TypeError, OverflowError, ValueError)


@pytest.fixture(scope="module")
def ch():
    with sluice.Runtime(threads=2) as runtime:
        yield runtime.channel()


def samples(dtype):
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -1, 0.1, 7, -7.5, 3, 1000, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    values = {0, 1, -1, 2, 3, -3, 7, -7, limits.min, limits.max, limits.max // 2 + 1}
    return np.array(sorted(value for value in values if value >= limits.min), dtype)


def numbered(*shape, dtype=np.float32):
    return (
        np.random.default_rng(0).permutation(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    )


def assert_same(tensor, expected, ulps=0):
    assert isinstance(tensor, sluice.Tensor)
    expected = np.asarray(expected)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    if ulps and expected.dtype.kind == "f":
        np.testing.assert_allclose(tensor.numpy(), expected, ulps * np.finfo(expected.dtype).eps)
        return
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(tensor.numpy())[zeros], np.signbit(expected)[zeros])


def assert_agrees(ours, theirs, ulps=0):
    """Where NumPy refuses, so must Sluice, with an error that the same clause would catch."""
    try:
        expected = theirs()
    except NUMPY_ERRORS as error:
        with pytest.raises(tuple(k for k in NUMPY_ERRORS if isinstance(error, k))) as caught:
            ours().numpy()
        assert isinstance(caught.value, sluice.Error)
    else:
        assert_same(ours(), expected, ulps)


def check(ch, function, *operands, ulps=0):
    """Arrays among the operands become tensors; numbers stay as they are."""
    tensors = [ch.put(x) if isinstance(x, np.ndarray) else x for x in operands]
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
    assert_agrees(lambda: function(*tensors), lambda: function(*copies), ulps)


def right_samples(name, dtype):
    values = samples(dtype)
    return values[(values >= 0) & (values < 8)] if "pow" in name and dtype.kind != "f" else values


@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS, "and_", "or_", "xor"])
def test_every_pair_of_types(ch, name):
    for a, b in itertools.product(TYPES, TYPES):
        operands = samples(a)[:, None], right_samples(name, b)
        check(ch, getattr(operator, name), *operands, ulps=2 * (name == "pow"))


def test_unsigned_powers_wrap_whatever_the_exponent(ch):
    bases = samples(np.dtype(np.uint64))
    exponents = [0, 63, 64, 2**62 - 1, 2**62, 2**63 - 1, 2**63, 2**63 + 1, 3 * 2**62, 2**64 - 1]
    check(ch, operator.pow, bases[:, None], np.array(exponents, np.uint64))
    for exponent in exponents:
        check(ch, operator.pow, bases, exponent)
        check(ch, operator.ipow, bases, exponent)


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize(
    "number",
    [True, 3, -3, 300, 2**40, 2**70, 2.5, np.float32(3), np.float64(3), np.int8(3)],
    ids=repr,
)
def test_python_numbers_are_weak_and_numpy_scalars_are_not(ch, name, number):
    function, ulps = getattr(operator, name), 2 * (name == "pow")
    for dtype in TYPES:
        if dtype.kind == "b" and number == 2**70 and name in COMPARISONS:
            continue  # NumPy overflows, for booleans alone
        check(ch, function, samples(dtype), number, ulps=ulps)
        check(ch, function, number, right_samples(name, dtype), ulps=ulps)


@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS, "matmul"])
def test_an_array_or_a_list_on_either_side_gives_a_tensor(ch, name):
    function, a, b = getattr(operator, name), numbered(2, 2) + 1, numbered(2, 2).T + 2
    for other in (b, b.tolist()):
        assert_same(function(ch.put(a), other), function(a, other), ulps=2)
        assert_same(function(other, ch.put(a)), function(other, a), ulps=2)


@pytest.mark.parametrize("name", ["neg", "pos", "abs", "invert"])
def test_unary_operators(ch, name):
    for dtype in TYPES[name == "pos" :]:
        check(ch, getattr(operator, name), samples(dtype))


def test_what_is_no_array_is_left_to_python(ch):
    x = ch.put([1.0])
    assert (x == None, x != "text") == (False, True)  # noqa: E711
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "text"


def test_numpys_other_functions_take_the_value(ch):
    a = numbered(2, 3)
    np.testing.assert_array_equal(np.exp(ch.put(a)), np.exp(a), strict=True)
    assert_same(np.sum(ch.put(a), axis=1), a.sum(axis=1))
    total = kept = np.ones_like(a)
    total += ch.put(a)
    assert total is kept
    np.testing.assert_array_equal(total, a + 1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i8", "u1", "?"])
def test_matmul(ch, dtype):
    shapes = [(), (3,), (2, 3), (3, 4), (3, 0), (0, 2), (5, 2, 3), (4, 1, 3, 2), (2, 3, 3)]
    for a, b in itertools.product(shapes, shapes):
        check(ch, operator.matmul, *(np.array(numbered(*s) % 5, dtype) for s in (a, b)))


def test_a_float64_product_in_several_parts_keeps_its_precision(ch):
    check(
        ch,
        operator.matmul,
        numbered(120, 200, dtype="f8") + 2**26,
        numbered(200, 110, dtype="f8") % 7,
    )


@pytest.mark.parametrize("name", ARITHMETIC)
def test_in_place_operators_follow_numpys_casting(ch, name):
    function = getattr(operator, "i" + name)
    for a, b in itertools.product(["?", "u1", "i4", "i8", "f4", "f8"], repeat=2):
        check(ch, function, numbered(2, 3, dtype=a), numbered(3, dtype=b), ulps=2)
    for dtype, number in itertools.product(["i4", "f4"], [2, 2.5]):
        check(ch, function, numbered(2, 3, dtype=dtype), number, ulps=2)


def test_updating_in_place_keeps_the_object_and_changes_no_other_tensor(ch):
    a = numbered(3, 3)
    x = same = ch.put(a)
    y, view = ch.put(a), x[0]
    for _ in range(3):  # the first goes through Python, the others do not
        x += y
    x @= y
    assert x is same
    assert_same(x, 4 * a @ a)
    assert_same(view, a[0])
    assert_same(y, a)


def test_an_update_that_would_change_the_shape_is_refused_and_loses_nothing(ch):
    x, larger = ch.put(numbered(1, 3)), ch.put(numbered(3, 2, 3))
    for function in (operator.iadd, operator.iadd, operator.imatmul):
        with pytest.raises(sluice.ArgumentError, match=r"needs a result of shape \(1, 3\)"):
            function(x, larger)
    assert_same(x, numbered(1, 3))


BOUNDS = [None, 0, 2, -1, -3, 9, -9, 2**70]
MASK = numbered(3, 4) % 3 == 0
BASIC = [
    0,
    -1,
    np.int8(1),
    None,
    ...,
    slice(None),
    slice(1, None),
    slice(None, None, -2),
    slice(0, 0),
]
ADVANCED = [
    np.array([2, 0, -1]),
    np.array([[1], [0]], np.uint8),
    np.array(1),
    np.array([], np.int64),
    MASK[:, 0],
    MASK[0],
    MASK,
    np.array(True),
]


def random_keys(items, count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        yield tuple(items[i] for i in rng.integers(len(items), size=rng.integers(5)))


def on_channel(ch, key):
    return tuple(ch.put(item) if isinstance(item, np.ndarray) else item for item in key)


def test_slices_with_any_bounds_and_step(ch):
    for bounds in itertools.product(BOUNDS, BOUNDS, [None, 2, -1, -3, 2**70, -(2**70), 0]):
        check(ch, operator.getitem, numbered(5), slice(*bounds))


def test_mixed_indices_as_arrays_and_as_tensors(ch):
    a = numbered(3, 4, 3, 4)
    x = ch.put(a)
    for key in random_keys(BASIC + ADVANCED, 1500):
        assert_agrees(lambda k=key: x[k], lambda k=key: a[k])
        try:
            expected = a[key]
        except IndexError:
            with pytest.raises(sluice.ArgumentError):
                x[on_channel(ch, key)].numpy()
        else:
            assert_same(x[on_channel(ch, key)], expected)


@pytest.mark.parametrize(
    "key",
    [
        3,
        -4,
        (0, 0, 0),
        [0, 3],
        1.5,
        "a",
        [0.5],
        slice(0.5),
        slice(0.0, 1),
        [],
        [[0, 1]],
        False,
        2**70,
    ],
    ids=repr,
)
def test_odd_indices(ch, key):
    check(ch, operator.getitem, numbered(3, 2), key)


def test_iteration_goes_along_the_first_axis(ch):
    a = numbered(3, 2)
    for row, expected in zip(ch.put(a), a, strict=True):
        assert_same(row, expected)


def assigned(x, key, value):
    x[key] = value
    return x


def test_assigning_to_a_part(ch):
    a = numbered(3, 4, 3)
    lists = [[2, 0, 2], (slice(None), [-1, 1]), (0, MASK[0])]
    for key in [
        *random_keys(BASIC + ADVANCED[:3], 200),
        *lists,
        MASK,
        MASK[:, 0],
        MASK & False,
        a > 9,
    ]:
        try:
            shape = a[key].shape
        except IndexError:
            shape = ()
        for value in (-1, -numbered(*shape, dtype="f8"), -numbered(*shape[-1:]), np.ones(7)):
            if np.ndim(value) == 0 or shape:
                check(ch, assigned, a, key, np.asarray(value) if np.ndim(value) else value)


def test_updating_a_part_in_place(ch):
    def update(x):
        x[1:, ::2] += 10
        x[x > 9] *= 2
        return x

    check(ch, update, numbered(3, 4))


REARRANGEMENTS = {
    "reshape": [(-1,), (4, -1), ((3, 8),), ([2, 12],), (5, -1), (-1, -1), (0, 24), (2.0, 12)],
    "transpose": [(), (None,), (1, 0, 3, 2), ((-1, 0, 1, 2),), (0, 0, 1, 2), (0, 1)],
    "swapaxes": [(0, -1), (1, 1), (0, 4)],
    "squeeze": [(), (1,), (-3,), ((1,),), ((),), (0,)],
    "ravel": [()],
    "flatten": [()],
}


@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearranging(ch, name):
    for arguments in REARRANGEMENTS[name]:
        method = operator.methodcaller(name, *arguments)
        check(ch, method, numbered(2, 1, 3, 4))
        check(ch, lambda x, method=method: method(x.T.swapaxes(1, 2)), numbered(2, 1, 3, 4))


def test_a_zero_in_a_shape_means_zero(ch):
    check(ch, lambda x: x.reshape(3, 0), np.ones((0, 5)))
    check(ch, lambda x: x.ravel(), np.ones((2, 0)))
    check(ch, lambda x: x.reshape(()), np.ones((1, 1)))


@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "min", "max", "any", "all", "var", "std", "argmin", "argmax"]
)
def test_reductions(ch, name):
    for dtype, axis, keepdims in itertools.product(
        TYPES, [None, 0, -1, (0, 2), (), 3], [False, True]
    ):
        method = operator.methodcaller(name, axis=axis, keepdims=keepdims)
        check(ch, method, (numbered(2, 3, 4) % 3 + (name == "prod") * 0.5).astype(dtype), ulps=4)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "any", "all", "var", "argmax", "cumsum"])
def test_reductions_of_nothing_and_of_nan(ch, name):
    for a in (np.ones((0, 2), np.float32), np.array([1, np.nan, 0]), np.array(2.0)):
        check(ch, operator.methodcaller(name), a)


def test_cumsum_and_the_options_of_reductions(ch):
    for dtype, axis in itertools.product(TYPES, [None, 0, -1]):
        check(ch, operator.methodcaller("cumsum", axis), numbered(3, 4, dtype=dtype))
    check(ch, lambda x: x.sum(dtype=np.float64), numbered(3, 4))
    check(ch, lambda x: x.var(ddof=1), numbered(3, 4), ulps=4)
    check(ch, lambda x: x.std(-1, ddof=2), numbered(3, 4), ulps=4)


def test_astype(ch):
    for a, b in itertools.product(TYPES, TYPES):
        check(ch, operator.methodcaller("astype", b), (numbered(6) * 1.5).astype(a))
