"""The headers declare the ABI that tests/abi.txt records."""

import difflib
import shutil

import abi
import pytest


def changes(compiler, include=abi.ROOT / "include"):
    lines = difflib.unified_diff(abi.recorded(), abi.describe(compiler, include), n=0)
    return [line for line in lines if not line.startswith(("@@", "---", "+++"))]


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_the_headers_match_the_record(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    found = changes(compiler)
    assert not found, "\n".join(["If old programs still work, run `make abi`.", *found])


@pytest.mark.parametrize(
    ("header", "old", "new", "noticed"),
    [
        ("run.h", "const char *name;", "int first; const char *name;", "sl_input.name at 8+8"),
        ("status.h", "SL_CODE_IO = 2", "SL_CODE_IO = 99", "constant SL_CODE_IO = 99"),
        ("status.h", "void sl_status_release", "int sl_status_release", ": int(sl_status)"),
        ("new.h", "", "struct stray { short a[3]; };", "field stray.a at 0+6: short int[3]"),
        ("new.h", "", "int hidden(void);", "function hidden: int()"),
        ("new.h", "", "#define STRAY 1", "macro STRAY 1"),
    ],
)
def test_a_change_is_noticed(tmp_path, header, old, new, noticed):
    path = shutil.copytree(abi.ROOT / "include/sluice", tmp_path / "sluice") / header
    path.write_text(path.read_text().replace(old, new, 1) if old else new)
    assert any(line.startswith("+") and noticed in line for line in changes("gcc", tmp_path))
