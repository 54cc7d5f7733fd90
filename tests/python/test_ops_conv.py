"""Conv."""

import platform

import numpy as np
import pytest
from agreement import by_onnxruntime, check, check_refused, node, randoms

CASES = [
    # pointwise
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((2, 33, 29, 31), (47, 33, 1, 1), {}),
    ((1, 130, 7, 7), (301, 130, 1, 1), {}),
    ((3, 17, 15, 14), (19, 17, 1, 1), {"strides": [2, 3]}),
    # depthwise
    ((2, 37, 29, 31), (37, 1, 3, 3), {"group": 37, "pads": [1, 1, 1, 1]}),
    ((1, 150, 14, 13), (150, 1, 5, 3), {"group": 150, "strides": [2, 2], "pads": [2, 0, 1, 4]}),
    ((1, 9, 5, 4), (9, 1, 3, 7), {"group": 9, "dilations": [3, 2], "pads": [3, 6, 3, 7]}),
    ((1, 300, 90), (300, 1, 31), {"group": 300, "pads": [30, 0]}),
    ((1, 5, 6, 7, 8), (5, 1, 2, 3, 3), {"group": 5, "auto_pad": "SAME_LOWER"}),
    # by Winograd's method: ragged blocks, odd channels, several passes and tiles, any padding
    ((1, 33, 14, 14), (37, 33, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((3, 131, 9, 11), (70, 131, 3, 3), {"pads": [0, 2, 5, 0]}),
    ((1, 24, 6, 259), (48, 24, 3, 3), {}),
    ((2, 48, 38, 41), (130, 48, 3, 3), {"auto_pad": "SAME_UPPER"}),
    # mostly padding, so clipped; in the second, some results have no tap at all
    ((2, 33, 24, 25), (70, 33, 3, 3), {"pads": [12, 24, 12, 24], "dilations": [12, 24]}),
    ((1, 32, 90), (5, 32, 2), {"pads": [260, 130], "dilations": [140], "strides": [2]}),
    # in small groups: sizes that divide a vector or straddle two, and more than a panel of them
    ((2, 136, 9, 11), (136, 4, 3, 3), {"group": 34, "pads": [1, 1, 1, 1]}),
    ((1, 168, 7, 7), (168, 8, 3, 3), {"group": 21, "pads": [1, 1, 1, 1], "strides": [2, 1]}),
    ((1, 75, 13, 14), (150, 1, 7, 7), {"group": 75, "pads": [3, 3, 3, 3], "strides": [2, 2]}),
    ((1, 94, 6, 12), (141, 2, 3, 2), {"group": 47, "dilations": [2, 3], "pads": [7, 0, 0, 9]}),
    ((3, 62, 50), (155, 2, 1), {"group": 31}),
    ((1, 6, 4, 5, 6), (2, 3, 2, 2, 2), {"group": 2}),
    # with so few results that the lanes go along the depth
    ((2, 37, 21, 23), (3, 37, 5, 5), {"pads": [2, 2, 2, 2]}),
    ((1, 70, 19, 18), (1, 70, 1, 1), {"strides": [1, 2]}),
    (
        (1, 64, 15, 17),
        (5, 64, 3, 3),
        {"dilations": [4, 1], "strides": [3, 4], "pads": [1, 2, 3, 0]},
    ),
    ((2, 33, 3001), (2, 33, 7), {"pads": [3, 3]}),
    # general
    ((1, 3, 65, 67), (21, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ((2, 3, 64, 48), (70, 3, 16, 16), {"strides": [16, 16]}),
    ((1, 67, 7, 7), (133, 67, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((5, 19, 23, 17), (18, 19, 3, 2), {"pads": [0, 2, 1, 0], "dilations": [2, 3]}),
    ((1, 6, 11, 13), (7, 6, 3, 3), {"pads": [24, 36, 24, 36], "dilations": [24, 36]}),
    ((1, 6, 31, 33), (7, 6, 2, 2), {"strides": [5, 7], "pads": [1, 0, 2, 3]}),
    ((1, 6, 9, 9), (7, 6, 1, 1), {"pads": [2, 1, 0, 3], "strides": [2, 1]}),
    ((2, 12, 17, 19), (15, 4, 3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
    ((1, 16, 17, 19), (256, 8, 1, 1), {"group": 2}),
    ((1, 7, 17, 19), (14, 1, 3, 3), {"group": 7}),
    ((2, 5, 9001), (6, 5, 9), {"strides": [2], "pads": [4, 1]}),
    ((2, 4, 7, 9, 11), (18, 4, 3, 2, 3), {"strides": [2, 1, 2], "pads": [1, 0, 1, 1, 1, 0]}),
    ((1, 4, 12, 13), (5, 4, 4, 3), {"auto_pad": "SAME_UPPER", "strides": [1, 2]}),
    ((1, 4, 12, 13), (5, 4, 4, 2), {"auto_pad": "SAME_LOWER", "strides": [3, 2]}),
    ((1, 4, 12, 13), (5, 4, 4, 3), {"auto_pad": "VALID", "kernel_shape": [4, 3]}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), CASES, ids=str)
def test_conv_matches_onnxruntime(x, w, attributes):
    check([node("Conv", "x,w,b", **attributes)], randoms(x=x, w=w, b=w[:1]))


@pytest.mark.parametrize(("x", "w", "attributes"), CASES, ids=str)
def test_conv_takes_a_bias_a_residual_and_a_clamp(x, w, attributes):
    conv = node("Conv", "x,w", "c", **attributes)
    shape = by_onnxruntime([conv], randoms(x=x, w=w))[0].shape
    arrays = randoms(x=x, w=w, bias=(w[0],) + (1,) * (len(x) - 2), skip=shape)
    nodes = [conv, node("Add", "c,bias", "d"), node("Add", "d,skip", "e"), node("Relu", "e")]
    check(nodes, arrays)


def test_an_infinity_stays_in_its_own_small_group():
    arrays = randoms(x=(1, 40, 6, 6), w=(40, 2, 3, 3))
    arrays["x"][0, 7] = np.inf
    conv = node("Conv", "x,w", "c", group=20)
    finite = np.broadcast_to((np.arange(40) // 2 != 3)[:, None, None], (1, 40, 4, 4))
    nodes = [conv, node("Sub", "c,c", "d"), node("IsNaN", "d", "e"), node("Not", "e")]
    check(nodes, arrays, [finite])


def test_convolutions_feed_each_other_through_a_residual_block():
    nodes = [
        node("Conv", "x,stem", "a", pads=[1, 1, 1, 1]),
        node("Conv", "a,wide", "b"),
        node("Relu", "b", "c"),
        node("Conv", "c,deep", "d", group=50, pads=[1, 1, 1, 1]),
        node("Conv", "d,back", "e", pads=[0, 1, 0, 1]),
        node("Add", "e,a", "f"),
        node("Relu", "f"),
    ]
    shapes = {"stem": (18, 3, 3, 3), "wide": (50, 18, 1, 1), "deep": (50, 1, 3, 3)}
    check(nodes, randoms(x=(2, 3, 27, 25), back=(18, 50, 1, 3), **shapes), opset=11)


@pytest.mark.parametrize("group", [1, 2])
def test_huge_dilations_and_pads_cost_nothing(group):
    arrays = randoms(x=(1, 2, 4, 5), w=(2, 2 // group, 3, 3))
    huge = 2**40
    conv = node("Conv", "x,w", group=group, dilations=[huge] * 2, pads=[huge] * 4)
    centre = arrays | {"w": arrays["w"][:, :, 1:2, 1:2].copy()}
    check([conv], arrays, by_onnxruntime([node("Conv", "x,w", group=group)], centre))


def test_empty_dimensions():
    conv = [node("Conv", "x,w,b")]
    check(conv, randoms(x=(0, 2, 5), w=(3, 2, 2), b=(3,)), [np.zeros((0, 3, 4), np.float32)])
    arrays = randoms(x=(2, 0, 5), w=(3, 0, 2), b=(3,))
    check(conv, arrays, [np.broadcast_to(arrays["b"][:, None], (2, 3, 4))])
    arrays = randoms(x=(2, 2, 0), w=(3, 2, 2), b=(3,))
    padded = [node("Conv", "x,w,b", pads=[2, 3])]
    check(padded, arrays, [np.broadcast_to(arrays["b"][:, None], (2, 3, 4))])


@pytest.mark.parametrize(
    ("w", "attributes", "message"),
    [
        ((6, 3, 3, 3), {}, "channels"),
        ((5, 2, 3, 3), {"group": 2}, "group 2"),
        ((6, 4, 3), {}, "rank"),
        ((6, 4, 0, 3), {}, "empty kernel"),
        ((6, 4, 9, 3), {}, "window of 9 does not fit"),
        ((5, 4, 3, 3), {}, "bias"),
        ((6, 4, 3, 3), {"group": 0}, '"group"'),
        ((6, 4, 3, 3), {"kernel_shape": [3, 2]}, "kernel_shape"),
        ((6, 4, 3, 3), {"strides": [0, 1]}, '"strides" holds 0'),
        ((6, 4, 3, 3), {"dilations": [1]}, '"dilations" has 1'),
        ((6, 4, 3, 3), {"pads": [0, 0, 0, -1]}, '"pads" holds -1'),
        ((6, 4, 3, 3), {"pads": [2**62] * 4}, '"pads" holds'),
        ((6, 4, 3, 3), {"pads": [2**39] * 4}, "limit"),
        ((6, 4, 3, 3), {"pads": [1] * 4, "auto_pad": "VALID"}, "both set"),
        ((6, 4, 3, 3), {"auto_pad": "SAME"}, "auto_pad"),
    ],
)
def test_bad_geometry_is_named(w, attributes, message):
    arrays = randoms(x=(1, 4, 8, 8), w=w, b=(6,))
    check_refused([node("Conv", "x,w,b", **attributes)], arrays, message)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("dilation", [1, 12])
def test_the_faster_methods_are_close_to_exact_sums_and_take_half_weights(dtype, dilation):
    arrays = randoms(x=(1, 130, 24, 24), w=(70, 130, 3, 3))
    arrays["w"] = arrays["w"].astype(dtype)
    padded = np.pad(arrays["x"][0].astype(float), [(0, 0), *[(dilation, dilation)] * 2])
    exact = sum(
        np.tensordot(
            arrays["w"][..., i, j], padded[:, i * dilation :, j * dilation :][:, :24, :24], 1
        )
        for i, j in np.ndindex(3, 3)
    )
    nodes = [
        node("Cast", "w", "wide", to=1),
        node("Conv", "x,wide", pads=[dilation] * 4, dilations=[dilation] * 2),
    ]
    check(nodes, arrays, [exact[None].astype(np.float32)])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 flushes them")
def test_subnormals_are_zero_in_a_convolution_and_nowhere_after_it():
    arrays = {"x": np.float32([[[2]]]), "w": np.float32([[[1e-40]]])}
    check([node("Conv", "x,w")], arrays, [np.float32([[[0]]])])
    assert np.float32(1e-40) * np.float32(2) > 0
    nodes = [node("Conv", "x,x", "four"), node("MatMul", "four,w")]
    check(nodes, arrays, [4 * arrays["w"]])
