"""Runs a Python program with `import onnxruntime` giving sluice.ort."""

import os
import runpy
import sys

from sluice.ort import install

_USAGE = """\
usage: python -m sluice.ort SCRIPT [ARGUMENT]...
       python -m sluice.ort -m MODULE [ARGUMENT]...

Runs a program, and the Python processes that it starts, with Sluice in place of onnxruntime.
SLUICE_MEMORY, such as 256M, caps all the models in each process together."""


def _main(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "-"
    if first in ("-h", "--help"):
        print(_USAGE)
    elif first == "-m" and len(arguments) > 1:
        install()
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif first.startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    elif not os.path.exists(first):
        print(f"sluice.ort: there is no script {first!r}", file=sys.stderr)
        return 2
    else:
        if not sys.flags.safe_path:  # Python put the current folder here, for -m
            sys.path[0] = os.path.dirname(os.path.realpath(first))
        install()
        sys.argv = arguments
        runpy.run_path(first, run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
