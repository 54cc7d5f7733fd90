"""The inner modules of onnxruntime that programs import from.

They define nothing themselves, since each is loaded again under its `onnxruntime.` name.
"""

from sluice.ort.capi import _pybind_state as _pybind_state
from sluice.ort.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
