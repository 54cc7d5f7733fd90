"""MatMul and Gemm."""

import itertools

import numpy as np
import pytest
from agreement import check, check_refused, node, randoms

import sluice

SHAPES = [
    ((1, 1), (1, 1)),
    ((7, 13), (13, 17)),
    ((1, 515), (515, 1001)),
    ((131, 259), (259, 333)),
    ((5001, 9), (9, 35)),
    ((3, 67, 129), (129, 131)),
    ((2, 3, 41, 33), (2, 3, 33, 50)),
    ((2, 1, 41, 33), (3, 33, 50)),
    ((41, 33), (4, 33, 50)),
    ((3, 41, 33), (1, 1, 33, 50)),
    ((33,), (33, 50)),
    ((33,), (2, 3, 33, 50)),
    ((41, 33), (33,)),
    ((5, 401, 133), (133,)),
    ((33,), (33,)),
    ((0, 5), (5, 7)),
    ((4, 5), (5, 0)),
    ((2, 4, 0), (0, 7)),
    ((0, 4, 5), (1, 5, 7)),
]


def product(a, b):
    return np.asarray(a.astype(np.float64) @ b, np.float32)


@pytest.mark.parametrize(("a", "b"), SHAPES, ids=str)
def test_matmul_follows_numpy(a, b):
    arrays = randoms(a=a, b=b)
    check([node("MatMul", "a,b")], arrays, [product(**arrays)])


@pytest.mark.parametrize(("a", "b"), SHAPES, ids=str)
def test_matmul_takes_a_bias_a_residual_and_a_clamp(a, b):
    shape = (np.zeros(a) @ np.zeros(b)).shape
    arrays = randoms(a=a, b=b, bias=shape[-1:], skip=shape)
    nodes = [
        node("MatMul", "a,b", "p"),
        node("Add", "bias,p", "q"),
        node("Add", "q,skip", "r"),
        node("Relu", "r"),
    ]
    expected = product(arrays["a"], arrays["b"]) + arrays["bias"] + arrays["skip"]
    check(nodes, arrays, [np.maximum(expected, 0)])


def test_matmul_reads_transposed_operands():
    nodes = [
        node("Transpose", "a", "at", perm=[0, 2, 1, 3]),
        node("Transpose", "b", "bt", perm=[0, 2, 3, 1]),
        node("MatMul", "at,bt"),
    ]
    check(nodes, randoms(a=(2, 37, 3, 19), b=(2, 45, 3, 19)))


@pytest.mark.parametrize("c", [None, (), (1,), (83,), (1, 83), (201, 1), (201, 83)], ids=str)
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (0.5, 1.0), (1.0, -2.0), (3.0, 0.0)])
def test_gemm_scales_and_broadcasts(c, alpha, beta):
    arrays = randoms(a=(201, 45), b=(45, 83), **({} if c is None else {"c": c}))
    gemm = node("Gemm", ",".join(arrays), "p", alpha=alpha, beta=beta)
    arrays |= randoms(skip=(201, 83))
    check([gemm, node("Add", "p,skip", "q"), node("Relu", "q")], arrays)


@pytest.mark.parametrize(("across_a", "across_b"), list(itertools.product([0, 1], repeat=2)))
@pytest.mark.parametrize(("m", "k", "n"), [(1, 70, 1), (203, 70, 99), (5, 0, 3)])
def test_gemm_transposes(across_a, across_b, m, k, n):
    a, b, c = randoms(a=(m, k), b=(k, n), c=(n,)).values()
    arrays = {"a": a.T.copy() if across_a else a, "b": b.T.copy() if across_b else b, "c": c}
    gemm = node("Gemm", "a,b,c", transA=across_a, transB=across_b)
    check([gemm], arrays, [product(a, b) + c], opset=7)


@pytest.mark.parametrize("across", [0, 1])
@pytest.mark.parametrize(
    ("a", "c"), [((45,), (83,)), ((3, 201, 45), (83,)), ((2, 3, 7, 45), (3, 1, 1))], ids=str
)
def test_gemm_keeps_leading_axes_from_opset_29(a, c, across):
    arrays = randoms(a=a, b=(45, 83), c=c)
    expected = product(arrays["a"], arrays["b"]) + arrays["c"]
    if across and len(a) > 1:
        arrays["a"] = arrays["a"].swapaxes(-1, -2).copy()
    check([node("Gemm", "a,b,c", transA=across)], arrays, [expected], opset=29)


@pytest.mark.parametrize(
    ("operator", "shapes", "message"),
    [
        ("MatMul", {"a": (3, 4), "b": (5, 6)}, r"\[3,4\] and float32 \[5,6\] cannot be multiplied"),
        ("MatMul", {"a": (), "b": (1,)}, "cannot be multiplied"),
        ("MatMul", {"a": (2, 3, 4), "b": (3, 4, 5)}, "batch axes"),
        ("Gemm", {"a": (2, 3, 4), "b": (4, 5)}, "cannot be multiplied"),
        ("Gemm", {"a": (3, 4), "b": (4, 5), "c": (3,)}, r"C is float32 \[3\]"),
    ],
)
def test_wrong_shapes_are_named(operator, shapes, message):
    check_refused([node(operator, ",".join(shapes))], randoms(**shapes), message)


def test_bools_are_unsupported():
    arrays = {"a": np.ones((2, 2), bool), "b": np.ones((2, 2), bool)}
    check_refused([node("MatMul", "a,b")], arrays, "must hold numbers", sluice.UnsupportedError)
