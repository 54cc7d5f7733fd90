"""Makes `import onnxruntime` give sluice.ort, without touching any installed file."""

import os
import sys
import warnings

# Holds a module named onnxruntime, and the metadata by which packages tell that it is installed.
# That is an .egg-info file, since build back ends leave a .dist-info folder out of a wheel.
_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_path")


def install() -> None:
    """From now on `import onnxruntime` gives this module, here and in child processes.

    Call it before importing the packages that use onnxruntime. Children get it through PYTHONPATH.
    """
    ours = sys.modules["sluice.ort"]
    if sys.modules.get("onnxruntime") not in (ours, None):
        warnings.warn(
            "onnxruntime was imported before sluice.ort.install(), and the modules that imported "
            "it go on using it",
            RuntimeWarning,
            stacklevel=2,
        )
        for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
            del sys.modules[name]
    sys.modules["onnxruntime"] = ours

    if _FOLDER not in sys.path:
        sys.path.insert(0, _FOLDER)
    inherited = os.environ.get("PYTHONPATH")
    others = [each for each in inherited.split(os.pathsep) if each != _FOLDER] if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_FOLDER, *others])
