"""ConvTranspose."""

import numpy as np
import pytest
from agreement import by_onnxruntime, check, check_refused, node, randoms

CASES = [
    # one tap for each result
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((2, 33, 19, 21), (33, 70, 2, 2), {"strides": [2, 2]}),
    ((1, 130, 3, 3), (130, 150, 3, 2), {"strides": [3, 2]}),
    # results with no taps
    ((1, 5, 6, 7), (5, 4, 2, 1), {"strides": [3, 4], "output_padding": [2, 1]}),
    ((1, 5, 6, 7), (5, 4, 3, 3), {"strides": [2, 4], "dilations": [2, 6]}),
    ((1, 5, 2, 3), (5, 4, 3, 3), {"dilations": [7, 5]}),
    # overlapping windows
    ((2, 17, 15, 14), (17, 19, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 9, 8, 9), (9, 7, 3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
    ((1, 9, 8, 9), (9, 7, 3, 5), {"pads": [0, 5, 3, 1]}),
    ((1, 6, 11, 13), (6, 7, 5, 4), {"strides": [2, 3], "dilations": [3, 2], "pads": [4, 0, 1, 7]}),
    ((2, 5, 3001), (5, 6, 16), {"strides": [8], "pads": [4, 4]}),
    ((2, 4, 3, 5, 6), (4, 18, 3, 2, 4), {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 0]}),
    # groups
    ((2, 12, 7, 9), (12, 5, 3, 3), {"group": 3, "strides": [2, 1]}),
    ((1, 16, 7, 9), (16, 128, 2, 2), {"group": 2, "strides": [2, 2]}),
    ((1, 7, 7, 9), (7, 2, 3, 3), {"group": 7}),
    ((2, 70, 9, 11), (70, 1, 4, 4), {"group": 70, "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 70, 40), (70, 1, 2), {"group": 70, "strides": [3]}),
    # padding that is worked out
    ((1, 4, 5, 6), (4, 5, 3, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
    ((1, 4, 5, 6), (4, 5, 3, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ((1, 4, 5, 6), (4, 5, 2, 1), {"auto_pad": "SAME_UPPER", "strides": [3, 2]}),
    ((1, 4, 5, 6), (4, 5, 3, 4), {"auto_pad": "VALID", "kernel_shape": [3, 4]}),
    ((1, 4, 5, 6), (4, 5, 3, 4), {"output_shape": [10, 15], "strides": [2, 2]}),
    # so few results that the lanes go along the depth
    ((1, 130, 90), (130, 1, 64), {"strides": [16], "pads": [24, 24]}),
    ((2, 70, 19, 21), (70, 3, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 67, 6, 7), (67, 2, 2, 3), {"strides": [3, 2], "dilations": [2, 4]}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), CASES, ids=str)
def test_conv_transpose_matches_onnxruntime(x, w, attributes):
    channels = w[1] * attributes.get("group", 1)
    check([node("ConvTranspose", "x,w,b", **attributes)], randoms(x=x, w=w, b=(channels,)))


@pytest.mark.parametrize(("x", "w", "attributes"), CASES[1::3], ids=str)
def test_conv_transpose_takes_a_bias_a_residual_and_a_clamp(x, w, attributes):
    conv = node("ConvTranspose", "x,w", "c", **attributes)
    shape = by_onnxruntime([conv], randoms(x=x, w=w))[0].shape
    arrays = randoms(x=x, w=w, bias=(shape[1],) + (1,) * (len(x) - 2), skip=shape)
    nodes = [conv, node("Add", "c,bias", "d"), node("Add", "d,skip", "e"), node("Relu", "e")]
    check(nodes, arrays)


def test_a_batch_norm_after_it_scales_the_output_channels():
    arrays = randoms(x=(1, 6, 4, 5), w=(6, 6, 2, 2), gain=(6,), shift=(6,), mean=(6,))
    arrays["variance"] = np.arange(1, 7, dtype=np.float32)
    norm = node("BatchNormalization", "c,gain,shift,mean,variance")
    check([node("ConvTranspose", "x,w", "c", strides=[2, 2]), norm], arrays)


def test_huge_dilations_and_pads_cost_nothing():
    arrays = randoms(x=(1, 2, 4, 5), w=(2, 3, 3, 3))
    conv = node("ConvTranspose", "x,w", dilations=[2**40] * 2, pads=[2**40] * 4)
    centre = arrays | {"w": arrays["w"][:, :, 1:2, 1:2].copy()}
    check([conv], arrays, by_onnxruntime([node("ConvTranspose", "x,w")], centre))


def test_empty_dimensions():
    conv = [node("ConvTranspose", "x,w,b")]
    check(conv, randoms(x=(0, 2, 5), w=(2, 3, 2), b=(3,)), [np.zeros((0, 3, 6), np.float32)])
    arrays = randoms(x=(2, 0, 5), w=(0, 3, 2), b=(3,))
    check(conv, arrays, [np.broadcast_to(arrays["b"][:, None], (2, 3, 6))])
    arrays = randoms(x=(2, 2, 0), w=(2, 3, 3), b=(3,))
    check(conv, arrays, [np.broadcast_to(arrays["b"][:, None], (2, 3, 2))])


@pytest.mark.parametrize(
    ("w", "attributes", "message"),
    [
        ((3, 6, 3, 3), {}, "channels"),
        ((4, 2, 3, 3), {"group": 3}, "group 3"),
        ((4, 6, 3), {}, "rank"),
        ((4, 5, 3, 3), {}, "bias"),
        ((4, 6, 3, 3), {"group": 0}, '"group"'),
        ((4, 6, 3, 3), {"pads": [9, 0, 9, 0]}, "output of length -8"),
        ((4, 6, 3, 3), {"output_padding": [-1, 0]}, '"output_padding" holds -1'),
        ((4, 6, 3, 3), {"output_shape": [9]}, '"output_shape" has 1'),
        ((4, 6, 3, 3), {"strides": [2**40] * 2}, "limit"),
    ],
)
def test_bad_geometry_is_named(w, attributes, message):
    arrays = randoms(x=(1, 4, 8, 8), w=w, b=(6,))
    check_refused([node("ConvTranspose", "x,w,b", **attributes)], arrays, message)
