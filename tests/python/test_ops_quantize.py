"""Linear quantisation."""

import numpy as np
import pytest
from graphs import check, run_node, sample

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


@pytest.mark.parametrize("x", [sample((7, 100)), np.zeros(3, np.float32), np.float32(-2)])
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
        ("DynamicQuantizeLinear", [sample(0)], {}, "no range"),
    ],
)
def test_bad_calls_are_named(op, inputs, attributes, message):
    with pytest.raises(sluice.Error, match=message):
        run_node(op, inputs, **attributes)
