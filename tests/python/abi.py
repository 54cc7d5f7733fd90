"""Describes the C ABI that the public headers declare, as the compiler sees it.

Run as a program, it rewrites tests/abi.txt.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

ROOT = Path(__file__).resolve().parents[2]
RECORD = ROOT / "tests" / "abi.txt"
PREAMBLE = """\
# The C ABI, on x86-64 and AArch64 alike. `make abi` rewrites this list from the headers.
# Within a major version lines are only added, and only a struct that starts with its size may grow.
# A field is STRUCT.NAME at OFFSET+BYTES.
"""
# With SL_API or without, so that one which lacks it is missed among the library's exports.
SYMBOL = re.compile(r"^(?!typedef|static|struct \w+;)\w[^(;{]*?[ *\n](\w+)[(;]", re.MULTILINE)
PROBE = "address_of_"
QUALIFIERS = {"const_type": "const", "volatile_type": "volatile", "atomic_type": "_Atomic"}
TAGS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}


def kind_of(entry):
    return entry.tag.removeprefix("DW_TAG_")


def value_of(entry, attribute, absent=None):
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found.value if found else absent


def name_of(entry):
    return value_of(entry, "name", b"").decode()


def type_of(entry):
    return entry.get_DIE_from_attribute("DW_AT_type") if value_of(entry, "type") else None


def lengths_of(array):
    ranges = array.iter_children()
    return [value_of(each, "count", value_of(each, "upper_bound", -1) + 1) for each in ranges]


def size_of(entry):
    if kind_of(entry) == "pointer_type":
        return entry.cu["address_size"]
    size = value_of(entry, "byte_size") or size_of(type_of(entry))
    for length in lengths_of(entry) if kind_of(entry) == "array_type" else ():
        size *= length
    return size


def spell(entry):
    """A type in C's words, but read from right to left: `char const*[4]`, `int(float)*`."""
    if entry is None:
        return "void"
    kind, inner = kind_of(entry), type_of(entry)
    if kind == "pointer_type":
        return spell(inner) + "*"
    if kind in QUALIFIERS:
        if inner is not None and kind_of(inner) == "array_type":  # gcc qualifies its elements too
            return spell(inner)
        return f"{spell(inner)} {QUALIFIERS[kind]}"
    if kind == "array_type":
        return spell(inner) + "".join(f"[{length}]" for length in lengths_of(entry))
    if kind == "subroutine_type":
        parameters = (
            spell(type_of(each)) if kind_of(each) == "formal_parameter" else "..."
            for each in entry.iter_children()
        )
        return f"{spell(inner)}({', '.join(parameters)})"
    return f"{TAGS[kind]} {name_of(entry)}" if kind in TAGS else name_of(entry)


def describe_fields(owner, entry, start=0):
    for field in entry.iter_children():
        if kind_of(field) != "member":
            continue
        assert not value_of(field, "bit_size"), f"{owner} has a bit-field, which has no offset"
        offset, held = start + value_of(field, "data_member_location", 0), type_of(field)
        path = f"{owner}.{name_of(field)}".rstrip(".")
        if kind_of(held) in ("structure_type", "union_type") and not name_of(held):
            yield from describe_fields(path, held, offset)
        else:
            yield f"field {path} at {offset}+{size_of(held)}: {spell(held)}"


def describe_entry(entry):
    kind, name = kind_of(entry), name_of(entry)
    if kind == "typedef":
        if spell(type_of(entry)) not in (f"struct {name}", f"enum {name}"):
            yield f"typedef {name}: {spell(type_of(entry))}"
    elif kind == "enumeration_type":
        if name:
            yield f"enum {name}: {size_of(entry)} bytes"
        for each in entry.iter_children():
            yield f"constant {name_of(each)} = {value_of(each, 'const_value')}"
    elif kind in TAGS and value_of(entry, "declaration"):
        yield f"{TAGS[kind]} {name}: opaque"
    elif kind in TAGS and name:
        yield f"{TAGS[kind]} {name}: {size_of(entry)} bytes"
        yield from describe_fields(name, entry)
    elif kind == "variable" and name.startswith(PROBE):
        declared = type_of(type_of(entry))
        what = "function" if kind_of(declared) == "subroutine_type" else "variable"
        yield f"{what} {name.removeprefix(PROBE)}: {spell(declared)}"


def compile_source(compiler, include, source, *flags):
    command = [compiler, "-std=c17", f"-I{include}", *flags, "-x", "c", "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)


def describe_source(compiler, include, source):
    """Returns a list of lines for each declaration."""
    macros = compile_source(compiler, include, source, "-E", "-dM").stdout
    groups = [
        [f"macro {line.removeprefix('#define ')}"]
        for line in macros.splitlines()
        if not re.match(r"#define (SLUICE_\w+_H|SL_VERSION\w*)\b", line)
    ]
    with tempfile.NamedTemporaryFile(suffix=".o") as output:
        flags = ("-c", "-g", "-fno-eliminate-unused-debug-types", "-o", output.name)
        compile_source(compiler, include, source, *flags)
        with open(output.name, "rb") as compiled:
            for unit in ELFFile(compiled).get_dwarf_info().iter_CUs():
                groups += map(list, map(describe_entry, unit.get_top_DIE().iter_children()))
    return [lines for lines in groups if lines]


def describe(compiler, include=ROOT / "include"):
    """Returns a line for all that Sluice's headers declare, and the system's do not."""
    headers = sorted((include / "sluice").glob("*.h"))
    text = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, headers)), flags=re.DOTALL)
    system = "".join(re.findall(r"^#include <.*\n", text, re.MULTILINE))
    source = "".join(f"#include <sluice/{header.name}>\n" for header in headers)
    symbols = SYMBOL.findall(text)
    source += "".join(f"__typeof__({name}) *{PROBE}{name};\n" for name in symbols)
    theirs = describe_source(compiler, include, system)
    ours = [lines for lines in describe_source(compiler, include, source) if lines not in theirs]
    return [line for lines in sorted(ours) for line in lines]


def recorded():
    return [line for line in RECORD.read_text().splitlines() if not line.startswith("#")]


def recorded_functions():
    return {line.split()[1].rstrip(":") for line in recorded() if line.startswith("function ")}


if __name__ == "__main__":
    RECORD.write_text(PREAMBLE + "".join(f"{line}\n" for line in describe(os.getenv("CC", "gcc"))))
