"""Resize and Upsample."""

import numpy as np
import pytest
from agreement import by_reference, check, check_refused, node, randoms

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
FILTERS = [
    {"nearest_mode": "round_prefer_floor"},
    {"nearest_mode": "round_prefer_ceil"},
    {"nearest_mode": "floor"},
    {"nearest_mode": "ceil"},
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    {"mode": "cubic", "antialias": 1},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
]


def floats(*values):
    return np.array(values, np.float32)


def check_both_layouts(inputs, arrays, **attributes):
    """Against ONNX's reference, with the input row-major and channels-last."""
    expected = by_reference([node("Resize", f"x,{inputs}", **attributes)], arrays)
    check([node("Resize", f"x,{inputs}", **attributes)], arrays, expected)
    rank = arrays["x"].ndim
    nodes = [
        node("Transpose", "x", "t", perm=[0, rank - 1, *range(1, rank - 1)]),
        node("Resize", f"t,{inputs}", **attributes),
    ]
    check(nodes, arrays | {"x": np.moveaxis(arrays["x"], 1, -1).copy()}, expected)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("attributes", FILTERS, ids=str)
def test_every_filter_with_every_mapping(attributes, mapping):
    attributes = attributes | {"coordinate_transformation_mode": mapping}
    x = randoms(x=(2, 5, 16, 8))
    check_both_layouts(",scales", x | {"scales": floats(1, 1, 0.25, 2)}, **attributes)
    check_both_layouts(",,sizes", x | {"sizes": np.array([2, 5, 32, 1])}, **attributes)
    if "mode" in attributes:  # a nearest input would hang on how a tie was rounded
        check_both_layouts(",scales", x | {"scales": floats(1, 1, 1.7, 0.45)}, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        ((1, 70, 40, 50), (1, 1, 2, 2)),
        ((1, 2, 9000), (1, 1, 0.25)),
        ((1, 7000, 3), (1, 1, 2)),
        ((2, 3, 4, 5, 6), (1, 1, 2, 4, 0.5)),
        ((2, 6, 4, 5), (2, 0.5, 1, 1)),
        ((1, 9, 1, 1), (1, 1, 4, 8)),
        ((2, 3, 4), (1, 1, 1)),
    ],
    ids=str,
)
def test_any_axes_can_be_resized(shape, scales, mode):
    check_both_layouts(",scales", randoms(x=shape) | {"scales": floats(*scales)}, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("roi", [(0.1, 0.3, 0.7, 0.8), (-0.3, 1.4, 1.2, 0.1)], ids=str)
def test_a_crop_may_run_backwards_and_past_the_edges(roi, mode):
    arrays = randoms(x=(2, 3, 12, 14)) | {"roi": floats(*roi), "sizes": np.array([18, 8])}
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 2.5}
    check_both_layouts("roi,,sizes", arrays, mode=mode, axes=[-1, 2], **crop)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_the_aspect_ratio_can_be_kept(policy):
    arrays = randoms(x=(1, 3, 10, 7)) | {"sizes": np.array([15, 15])}
    check_both_layouts(
        ",,sizes", arrays, mode="linear", axes=[2, 3], keep_aspect_ratio_policy=policy
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, np.int32, np.int64, np.float64])
def test_nearest_takes_any_type(dtype):
    x = (np.arange(60).reshape(1, 3, 4, 5) % 7).astype(dtype)
    arrays = {"x": x, "scales": floats(1, 1, 2, 3)}
    check([node("Resize", "x,,scales")], arrays, [x.repeat(2, axis=2).repeat(3, axis=3)])


@pytest.mark.parametrize("nearest_mode", ["floor", "ceil"])
def test_decimal_scales_round_as_in_onnxruntime(nearest_mode):
    mapping = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": nearest_mode}
    arrays = randoms(x=(1, 2, 10, 20)) | {"scales": floats(1, 1, 0.7, 0.6)}
    check([node("Resize", "x,,scales", **mapping)], arrays)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_opsets(mode):
    x = randoms(x=(1, 2, 7, 9))
    check([node("Upsample", "x", mode=mode, scales=[1.0, 1.0, 2.0, 2.5])], x, opset=7)
    growing = x | {"scales": floats(1, 1, 3, 1.5)}
    check([node("Upsample", "x,scales", mode=mode)], growing, opset=9)
    mixed = x | {"scales": floats(1, 1, 0.6, 1.5)}
    check([node("Resize", "x,scales", mode=mode)], mixed, opset=10)
    mapping = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    resize = node("Resize", "x,roi,scales", **(mapping if mode == "nearest" else {"mode": mode}))
    check([resize], mixed | {"roi": floats()}, opset=11)


def test_empty_tensors():
    arrays = randoms(x=(0, 2, 4)) | {"scales": floats(1, 1, 2)}
    check([node("Resize", "x,,scales")], arrays, [np.zeros((0, 2, 8), np.float32)])
    arrays = randoms(x=(1, 2, 4)) | {"scales": floats(1, 1, 0.1)}
    check([node("Resize", "x,,scales")], arrays, [np.zeros((1, 2, 0), np.float32)])
    arrays = randoms(x=(1, 0)) | {"sizes": np.array([1, 3])}
    check_refused([node("Resize", "x,,,sizes")], arrays, "length of 0 cannot be resized to 3")


CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ({}, {}, "exactly one"),
        ({"scales": floats(1, 2), "sizes": np.array([2, 2])}, {}, "exactly one"),
        ({"scales": floats(2)}, {}, "must list 2 floats"),
        ({"scales": floats(1, 0)}, {}, "positive"),
        ({"scales": floats(1, np.nan)}, {}, "positive"),
        ({"scales": floats(1, 1e30)}, {}, "limit"),
        ({"sizes": np.array([2])}, {}, "needs 2"),
        ({"sizes": np.array([2, -1])}, {}, "resized to -1"),
        ({"sizes": np.array([2, 2**62])}, {}, "limit"),
        ({"sizes": np.array([2, 2])}, {"axes": [1, -1]}, "twice"),
        ({"sizes": np.array([2])}, {"axes": [2]}, "axis 2"),
        ({"sizes": np.array([2, 2])}, {"mode": "area"}, '"mode"'),
        ({"sizes": np.array([2, 2])}, CROP, '"roi"'),
        ({"sizes": np.array([2, 2]), "roi": floats(0, 0, 1, np.nan)}, CROP, '"roi" holds'),
        ({"scales": floats(1, 2), "x": np.ones((3, 4), np.int32)}, {"mode": "linear"}, "float32"),
    ],
)
def test_bad_arguments_are_named(inputs, attributes, message):
    names = ",".join(name if name in inputs else "" for name in ("roi", "scales", "sizes"))
    resize = node("Resize", f"x,{names}", **attributes)
    check_refused([resize], randoms(x=(3, 4)) | inputs, message)
