"""Runs a Python program with `import onnxruntime` giving sluice.ort."""

import os
import re
import sys

from sluice.ort import install

_USAGE = """\
usage: python -m sluice.ort SCRIPT [ARGUMENT]...
       python -m sluice.ort -m MODULE [ARGUMENT]...

Runs a program, and the Python processes that it starts, with Sluice in place of onnxruntime.
SLUICE_MEMORY, such as 256M, caps all the models in each process together."""


def _interpreter_options(arguments: list[str]) -> list[str]:
    """What came before `-m sluice.ort`, whose letter may end a group, as in `-um`."""
    before = "\0".join(sys.orig_argv[1 : -len(arguments)])
    found = re.fullmatch(r"(.*\0)?(-[A-Za-z]*)m\0?sluice\.ort(\.__main__)?", before, re.DOTALL)
    if not found:
        return []
    options = (found[1] or "").split("\0")[:-1]
    return options if found[2] == "-" else [*options, found[2]]


def _main(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "-"
    if first in ("-h", "--help"):
        print(_USAGE)
        return 0
    if first.startswith("-") and not (first == "-m" and len(arguments) > 1):
        problem = _USAGE
    elif first != "-m" and not os.path.exists(first):
        problem = f"sluice.ort: there is no script {first!r}"
    elif sys.flags.ignore_environment:
        problem = (
            "sluice.ort: with -E or -I, Python ignores PYTHONPATH and would not find Sluice; "
            "leave that out, or call sluice.ort.install() in the program"
        )
    else:  # a new interpreter, in which the program is __main__ and nothing is imported yet
        install()
        os.execv(sys.executable, [sys.executable, *_interpreter_options(arguments), *arguments])
    print(problem, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
