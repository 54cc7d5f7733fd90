"""Every C function that can report an error reports a missing handle, and does not crash."""

import re
from pathlib import Path

HEADERS = sorted((Path(__file__).parents[2] / "include/sluice").glob("*.h"))
FALLIBLE = re.compile(r"SL_API sl_status (sl_(?!status_)\w+)\(")
SL_CODE_ARGUMENT = 1


def test_a_call_with_nothing_but_nulls_is_refused(executable, run_script):
    names = [name for header in HEADERS for name in FALLIBLE.findall(header.read_text())]
    assert "sl_model_run" in names
    lines = run_script(f"""
        import ctypes
        library = ctypes.CDLL({str(executable.parent / "libsluice.so")!r})
        for name in {names!r}:
            function = getattr(library, name)
            function.restype = ctypes.c_void_p
            status = function(*[ctypes.c_void_p()] * 8)
            print(name, library.sl_status_code(ctypes.c_void_p(status)))
    """)
    assert lines == [f"{name} {SL_CODE_ARGUMENT}" for name in names]
