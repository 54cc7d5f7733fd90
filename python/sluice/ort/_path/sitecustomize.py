"""Puts this folder's onnxruntime ahead of one beside the script, which PYTHONPATH does not."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

_FOLDER = os.path.dirname(__file__)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [_FOLDER]) if name == "onnxruntime" else None


sys.meta_path.insert(0, _Finder)

# Python imports only the first sitecustomize, so this runs the one that it hides.
_later = sys.path[sys.path.index(_FOLDER) + 1 :] if _FOLDER in sys.path else []
_spec = PathFinder.find_spec("sitecustomize", [each for each in _later if each != _FOLDER])
if _spec and _spec.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
