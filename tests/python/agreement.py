"""Checks chains of nodes whose sums are long, with a tolerance set by the largest output."""

import graphs
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import sluice


def node(operator, inputs, outputs="y", **attributes):
    """Names are separated by commas; an empty one leaves an optional value out."""
    return helper.make_node(operator, inputs.split(","), outputs.split(","), **attributes)


def randoms(**shapes):
    rng = np.random.default_rng(7)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _model(nodes, arrays, constants, opset):
    """Returns the model, whose outputs are the last node's, and its feeds."""
    feeds = {name: array for name, array in arrays.items() if name not in constants}
    weights = {name: arrays[name] for name in constants}
    outputs = [name for name in nodes[-1].output if name]
    return graphs.make_model(nodes, feeds, outputs, weights, opset), feeds


def by_onnxruntime(nodes, arrays, opset=21):
    return graphs.run_onnxruntime(*_model(nodes, arrays, (), opset))


def by_reference(nodes, arrays, opset=21):
    model, feeds = _model(nodes, arrays, (), opset)
    return ReferenceEvaluator(model).run(None, feeds)


def check(nodes, arrays, expected=None, opset=21):
    """Compares with `expected`, or else ONNX Runtime, on 1 to 3 threads that must agree exactly.

    Every array but the first is tried both as a graph input and as an initializer.
    """
    if expected is None:
        expected = by_onnxruntime(nodes, arrays, opset)
    for constants in {(), tuple(arrays)[1:]}:
        model, feeds = _model(nodes, arrays, constants, opset)
        outputs = graphs.run(model, feeds)
        for output, wanted in zip(outputs, map(np.asarray, expected), strict=True):
            assert (output.shape, output.dtype) == (wanted.shape, wanted.dtype)
            if wanted.dtype == np.float32:
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(output, wanted, rtol=0, atol=2e-5 * largest)
            else:
                np.testing.assert_array_equal(output, wanted)
        for threads in (2, 3):
            again = graphs.run(model, feeds, threads)
            assert [a.tobytes() for a in again] == [a.tobytes() for a in outputs]


def check_refused(nodes, arrays, message, error=sluice.Error, opset=21):
    with pytest.raises(error, match=message):
        graphs.run(*_model(nodes, arrays, (), opset))
