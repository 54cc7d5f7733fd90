"""What `Channel.apply` knows about ONNX's operators, so that it can take Python's values."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from sluice import _native
from sluice._convert import Array, DType, is_untyped
from sluice._errors import ArgumentError
from sluice._issue import FLOAT32, INT64, as_array, as_dtype

_ALL = slice(None)

# The inputs that share one type, which Python's numbers and lists then take too.
_SAME_TYPE: dict[str, slice] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Sum", "Mean"), _ALL),
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"), _ALL),
    **dict.fromkeys(("PRelu", "Clip", "Range", "Concat", "MatMul", "Gemm", "Conv"), _ALL),
    "Where": slice(1, None),
    **dict.fromkeys(("Pad", "Scatter", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    **dict.fromkeys(("Einsum", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"), _ALL),
}

# ONNX gives each of these names one kind, whatever the operator; but Dropout's seed is an integer.
_FLOAT_ATTRIBUTES = {
    *("alpha", "beta", "gamma", "bias", "epsilon", "momentum", "ratio", "softcap", "min", "max"),
    *("cubic_coeff_a", "extrapolation_value", "scale", "scales", "mean", "low", "high", "seed"),
    *("lambd", "clip", "activation_alpha", "activation_beta", "spatial_scale"),
}
_TYPE_ATTRIBUTES = {
    "to",
    "dtype",
    "stash_type",
    "softmax_precision",
    "output_dtype",
    "precision",
    "output_datatype",
}

# Attributes that later became inputs, and the last opset that has them.
_FORMER_ATTRIBUTES: dict[str, tuple[set[str], int]] = {
    **dict.fromkeys(("ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax"), ({"axes"}, 17)),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), ({"axes"}, 17)),
    **dict.fromkeys(("ReduceLogSum", "ReduceLogSumExp"), ({"axes"}, 17)),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), ({"axes"}, 12)),
    "Split": ({"split"}, 12),
    "Dropout": ({"ratio"}, 11),
    "Clip": ({"min", "max"}, 10),
    "Pad": ({"pads"}, 10),
    "Slice": ({"starts", "ends"}, 9),
    "TopK": ({"k"}, 9),
    "Upsample": ({"scales"}, 8),
}

_REQUIRED_OUTPUTS = {
    "TopK": 2,
    "CausalConvWithState": 2,
    "LinearAttention": 2,
    "DynamicQuantizeLinear": 3,
}

_CONSTANT_TYPES: dict[str, DType | None] = {
    "value": None,
    "value_int": INT64,
    "value_ints": INT64,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
}


def _usual_type(value: object) -> DType:
    """Operators are written for float32, where NumPy would choose float64."""
    array = as_array(value)
    return INT64 if array.size == 0 else FLOAT32 if array.dtype.kind == "f" else array.dtype


def typed_inputs(op: str, inputs: Sequence[Any]) -> list[Any]:
    """Turns Python's numbers and lists into arrays of the type that the operator expects."""
    typed = list(inputs)
    peers = [i for i in range(len(inputs))[_SAME_TYPE.get(op, slice(0))] if inputs[i] is not None]
    for i, value in enumerate(inputs):
        if isinstance(value, list | tuple) and any(isinstance(x, _native.Tensor) for x in value):
            raise ArgumentError(f"input {i} is a list of tensors; give each as an input of its own")
        if is_untyped(value):
            typed[i] = as_array(
                value, _shared_type([inputs[k] for k in peers if i in peers], value)
            )
    return typed


def _shared_type(peers: list[Any], value: object) -> DType:
    for peer in peers:
        if isinstance(dtype := getattr(peer, "dtype", None), np.dtype):
            return dtype.newbyteorder("=")
    usual = [_usual_type(each) for each in (value, *peers)]
    return FLOAT32 if FLOAT32 in usual else usual[0]


def typed_attribute(op: str, name: str, value: Any) -> Any:
    """Gives a value the kind that the attribute has in ONNX, where Python's is close to it."""
    is_number = isinstance(value, numbers.Real)
    if name == "value" and op == "ConstantOfShape":
        return as_array(value, _usual_type(value) if is_untyped(value) else None).reshape(-1)
    if isinstance(value, np.ndarray):
        return typed_attribute(op, name, value.tolist())
    if (name in _FLOAT_ATTRIBUTES or name == "value") and (op, name) != ("Dropout", "seed"):
        is_list = isinstance(value, list | tuple)
        return as_array(value, FLOAT32).tolist() if is_number or is_list else value
    if name in _TYPE_ATTRIBUTES and isinstance(value, str):
        return as_dtype(value)
    return [value] if name == "axes" and is_number else value


def implied_opset(op: str, attributes: dict[str, Any]) -> int:
    """Returns the last opset that has these attributes, or 0 for the newest."""
    names, opset = _FORMER_ATTRIBUTES.get(op, (set(), 0))
    return 0 if names.isdisjoint(attributes) else opset


def implied_outputs(op: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Returns how many outputs the operator must have."""
    if op != "Split":
        return _REQUIRED_OUTPUTS.get(op, 1)
    sizes = attributes.get("split", inputs[1] if len(inputs) > 1 else None)
    if sizes is None and "num_outputs" not in attributes:
        raise ArgumentError("Split needs its sizes, `num_outputs` or `outputs`")
    return attributes["num_outputs"] if sizes is None else np.size(sizes)


def constant_value(inputs: Sequence[Any], attributes: dict[str, Any]) -> Array:
    if inputs or len(attributes) != 1 or not attributes.keys() <= _CONSTANT_TYPES.keys():
        raise ArgumentError(f"Constant takes no inputs, and one of {', '.join(_CONSTANT_TYPES)}")
    ((name, value),) = attributes.items()
    return as_array(value, _CONSTANT_TYPES[name])
