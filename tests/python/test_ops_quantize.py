"""Linear quantisation."""

import numpy as np
import pytest
from graphs import check, make_model, node_model, run, run_node, run_onnxruntime, sample
from onnx import helper

import sluice


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((300,), {"axis": -1}), ((3, 3, 300), {"axis": 1, "block_size": 4})],
)
def test_every_granularity(shape, attributes, dtype):
    scale = np.asarray(np.abs(sample(shape, seed=1)) / 50 + np.float32(1e-5))
    zero = sample(shape, dtype, 2)
    check("QuantizeLinear", [sample((3, 10, 300)), scale, zero], **attributes)
    check("DequantizeLinear", [sample((3, 10, 300), dtype), scale, zero], **attributes)


def test_the_quotient_is_rounded_to_the_scales_type_first():
    scale = np.float32(0.1)
    x = (np.arange(255, dtype=np.float32) + np.float32(0.5)) * scale
    check("QuantizeLinear", [x, scale], np.rint(x / scale).astype(np.uint8))


def test_int32_biases_are_dequantised():
    x = np.array([-(2**31), 2**24, 3], np.int32)
    check("DequantizeLinear", [x, np.float32(0.5)], (x / 2).astype(np.float32))


@pytest.mark.parametrize(
    "x", [sample((7, 100)), np.zeros(3, np.float32), np.float32(-2), sample((0, 8))]
)
def test_dynamic_ranges(x):
    check("DynamicQuantizeLinear", [np.asarray(x)], outputs=3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [sample((2, 3)), sample(2)], {}, "does not fit"),
        ("QuantizeLinear", [sample((2, 3)), sample(3), np.uint8(0)], {}, "does not fit"),
        ("QuantizeLinear", [sample((2, 5)), sample((2, 2))], {"block_size": 2}, "does not fit"),
        ("QuantizeLinear", [sample(2), sample(())], {"output_dtype": 1}, "float32 to float32"),
        ("DequantizeLinear", [np.int8(1), sample(()), np.uint8(0)], {}, "must be int8"),
    ],
)
def test_bad_calls_are_named(op, inputs, attributes, message):
    with pytest.raises(sluice.Error, match=message):
        run_node(op, inputs, **attributes)


@pytest.mark.parametrize("shape", [(40001,), (3, 20, 31, 33)])
def test_a_large_dynamic_range_is_found_in_parts(shape):
    check("DynamicQuantizeLinear", [sample(shape)], outputs=3)


def levels(shape, dtype, seed=0, scale=0.05):
    return [sample(shape, dtype, seed), np.float32(scale), sample((), dtype, seed + 9)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_onnxruntimes_operators_on_levels(dtype):
    x, other = levels((2, 6, 7, 8), dtype), levels((2, 6, 7, 8), dtype, 1, 0.03)
    result = [np.float32(0.0713), dtype(3)]
    pool = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    calls = [
        ("QLinearAdd", [*x, *levels((8,), dtype, 1), *result], {}),
        ("QLinearMul", [*x, *other, *result], {}),
        ("QLinearSigmoid", [*x, np.float32(1 / 256), None], {}),
        ("QLinearLeakyRelu", [*x, *result], {"alpha": 0.2}),
        ("QLinearWhere", [sample((7, 8), bool), *x, *other, *result], {}),
        ("QLinearConcat", [*result, *x, *other], {"axis": -2}),
        ("QLinearAveragePool", [*x, *result], pool),
        ("QLinearAveragePool", [*x, *result], pool | {"channels_last": 1, "count_include_pad": 1}),
        ("QLinearGlobalAveragePool", [*x, *result], {}),
        ("QLinearGlobalAveragePool", [*x, *result], {"channels_last": 1}),
        ("QuantizeLinear", [sample((3, 2)), np.float32([0.1, 0.2]), sample(2, dtype)], {}),
        ("DequantizeLinear", x, {}),
    ]
    models = [
        node_model(op, inputs, domain="com.microsoft", **options) for op, inputs, options in calls
    ]
    for opset in 11, 13:
        inputs = [*x, np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
        constants = dict(zip("abcd", inputs[1:], strict=True))
        made = helper.make_node(
            "QLinearSoftmax", ["x", *constants], ["y"], domain="com.microsoft", axis=2, opset=opset
        )
        models.append((make_model([made], {"x": x[0]}, ["y"], constants), {"x": x[0]}))
    for model, feeds in models:
        (actual,), (expected,) = run(model, feeds), run_onnxruntime(model, feeds)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        gaps = np.abs(actual.astype(np.float32) - expected)  # a near half may go either way
        assert gaps.max() <= 1
        assert gaps.mean() < 0.02
