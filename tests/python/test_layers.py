"""A folder includes only folders below it, and the front ends only the public headers."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERS = (
    *("base", "task", "kernels", "device", "memory", "ops"),
    *("graph", "formats", "plan", "frame", "net", "channel", "train", "runtime"),
)
GENERATED = ("families.inc", "expansions.inc")  # lists that the build writes
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)


def violations(folder, allowed):
    """Returns the includes under `folder` of project headers outside `allowed` and itself."""
    files = sorted(folder.rglob("*.[ch]"))
    assert files, f"no C files in {folder}"
    found = []
    for file in files:
        for opening, header in INCLUDE.findall(file.read_text()):
            first = header.split("/")[0]
            is_system = opening == "<" and first not in LAYERS
            is_sibling = first == header and (
                (file.parent / header).exists() or header in GENERATED
            )
            if ".." in header or not (is_system or is_sibling or first in ("sluice", *allowed)):
                found.append(f"{file.name}: {header}")
    return found


def test_every_source_folder_has_a_place_in_the_order():
    assert {path.name for path in (ROOT / "src").iterdir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_itself_and_those_below(layer):
    assert violations(ROOT / "src" / layer, LAYERS[: LAYERS.index(layer) + 1]) == []


@pytest.mark.parametrize("folder", ["apps", "python", "examples", "include"])
def test_public_code_includes_only_public_headers_and_its_own(folder):
    assert violations(ROOT / folder, ["common"] if folder == "apps" else []) == []


def test_back_ends_include_only_public_headers_and_their_own():
    own = [path.name for path in (ROOT / "backends").iterdir()]
    assert violations(ROOT / "backends", own) == []


@pytest.mark.parametrize("header", ['"plan/plan.h"', "<plan/plan.h>", '"base/../plan/plan.h"'])
def test_an_include_from_above_is_caught(tmp_path, header):
    (tmp_path / "a.c").write_text(f'#include <stdio.h>\n#include "base/a.h"\n# include {header}\n')
    assert violations(tmp_path, ["base"]) == [f"a.c: {header[1:-1]}"]
