"""Converts between the names of element types, for optimum."""

from typing import Any

import numpy as np

from sluice._convert import NUMBERS
from sluice.ort._descriptions import tensor_type

__all__ = ["TypeHelper"]

_NAMES = {tensor_type(dtype): dtype.name for dtype in NUMBERS} | {"tensor(bfloat16)": "bfloat16"}


def _name(ort_type: str) -> str:
    if ort_type not in _NAMES:
        raise ValueError(f"{ort_type} is not one of {', '.join(_NAMES)}")
    return _NAMES[ort_type]


class TypeHelper:
    """Takes names such as "tensor(float)", as a NodeArg has them."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        """Returns NumPy's scalar type."""
        return np.dtype(_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """Returns PyTorch's dtype."""
        import torch  # the caller has it; Sluice does not depend on it

        return getattr(torch, _name(ort_type))
