"""Runs every linter, or with --format rewrites the files that the formatters would change."""

import argparse
import json
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(sys.executable).parent  # the pinned versions, not those on PATH
# Without the Python launcher in front of it, which would be a tenth of its time.
TIDY = Path(sysconfig.get_path("platlib"), "clang_tidy", "data", "bin", "clang-tidy")
C_FOLDERS = ("apps", "backends", "bench", "examples", "include", "python", "src", "tests")
TIDY_JOBS = 2
# The states that the static analyzer explores from each function. At its default, 225,000,
# clang-tidy alone takes half of the time that CI has.
ANALYZER_NODES = 40_000
ANALYZER_NODES_IN_TESTS = 10_000


def c_files() -> list[Path]:
    paths = (path for folder in C_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in paths if path.suffix in (".c", ".h", ".cpp"))


def run(tool: str, *arguments: str | Path) -> bool:
    print(tool, flush=True)
    return subprocess.run([TOOLS / tool, *arguments], cwd=ROOT, check=False).returncode == 0


def one_command_each(build: Path) -> list[dict[str, str]]:
    """Kernels are compiled once for each instruction set; this keeps AVX2, or else the first."""
    chosen: dict[str, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"] not in chosen or "-DSL_ISA_AVX2" in entry["command"].split():
            chosen[entry["file"]] = entry
    built_outside_cmake = ("bench/**/*.c", "bench/**/*.cpp", "tests/install/*.cpp")
    for source in (str(path) for pattern in built_outside_cmake for path in ROOT.glob(pattern)):
        compiler = "c++ -std=c++17" if source.endswith(".cpp") else "cc"
        command = f"{compiler} -Iinclude -c {shlex.quote(source)}"
        chosen[source] = {"directory": str(ROOT), "file": source, "command": command}
    return list(chosen.values())


def tidy_file(database: str, source: Path) -> bool:
    # gcc may have written the commands, with warnings that clang does not know.
    options = ["--quiet", "-p", database, "--extra-arg=-Wno-unknown-warning-option"]
    nodes = ANALYZER_NODES_IN_TESTS if source.is_relative_to(ROOT / "tests") else ANALYZER_NODES
    analyzer = ("-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={nodes}")
    options += [f"--extra-arg={word}" for word in analyzer]
    if source.suffix == ".c":  # they would be asked at every step, and have nothing to say
        options.append("--checks=-clang-analyzer-*cplusplus*")
    result = subprocess.run([TIDY, *options, source], capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def tidy(build: Path) -> bool:
    print("clang-tidy", flush=True)
    commands = one_command_each(build)
    sources = [path for path in c_files() if path.suffix != ".h"]
    if not any("backends/cuda/" in entry["file"] for entry in commands):  # there is no toolkit
        sources = [path for path in sources if not path.parent.name.endswith("cuda")]
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(TIDY_JOBS) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(commands))
        passed = list(pool.map(lambda source: tidy_file(database, source), sources))
    return all(passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="configured with tests")
    parser.add_argument("--format", action="store_true", help="rewrite files in place")
    options = parser.parse_args()
    if options.format:
        passed = [
            run("clang-format", "-i", *c_files()),
            run("ruff", "check", "--quiet", "--select=I", "--fix"),
            run("ruff", "format"),
        ]
    else:
        passed = [
            run("clang-format", "--dry-run", "--Werror", *c_files()),
            run("ruff", "check"),
            run("ruff", "format", "--check"),
            run("mypy"),
            tidy(options.build),
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
