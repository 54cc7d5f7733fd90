"""ONNX's own node tests: each gives the right answer or is refused as unsupported."""

import re
import warnings

import numpy as np
import onnx
import pytest
from graphs import run, run_onnxruntime
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import sluice

LEAST_PASSING = 1197

# These carry LogSoftmax's own results, which its expansion cannot reach: there the sum rounds to 1
# before the logarithm. ONNX's reference evaluator says what the expansion gives.
UNREACHABLE = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded")

# Here ONNX counts taps that ceil_mode puts beyond the padding. ONNX Runtime does not, nor do we.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

# These expect NumPy's random numbers, so only their types and shapes can be compared.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def run_case(case):
    """Raises UnsupportedError, or compares every output."""
    model = case.model.SerializeToString()
    names = [port.name for port in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feeds = dict(zip(names, map(as_array, inputs), strict=True))
        if UNREACHABLE.match(case.name):
            outputs = ReferenceEvaluator(case.model).run(None, feeds)
        elif case.name == DISPUTED:
            outputs = run_onnxruntime(model, feeds)
        for actual, expected in zip(run(model, feeds), map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if RANDOM.fullmatch(case.name):
                continue
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected)
                continue
            # As ONNX's runner does, allow bfloat16 two units in its last place.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            wide, wanted = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(wide, wanted, rtol=rtol, atol=case.atol)


@pytest.fixture(scope="module")
def outcomes():
    """Each case's exception, or None if it passed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow on purpose as they are made
        cases = load_model_tests(kind="node")
    results = {}
    for case in cases:
        try:
            run_case(case)
            results[case.name] = None
        except (sluice.Error, AssertionError) as error:
            results[case.name] = error
    return results


def test_every_case_passes_or_is_unsupported(outcomes):
    wrong = [
        f"{name}: {type(error).__name__}: {error}"
        for name, error in outcomes.items()
        if error and not isinstance(error, sluice.UnsupportedError)
    ]
    assert not wrong, "\n".join(wrong)


def test_supported_cases_stay_supported(outcomes):
    assert sum(error is None for error in outcomes.values()) >= LEAST_PASSING
