"""The C example builds against an installed tree, in each way that users are offered, and runs."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "run_model.c"


@pytest.fixture(scope="module")
def call(native_environment):
    def run(*command, **env):
        result = subprocess.run(
            command, env=native_environment | env, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def settings(executable):
    cache = executable.parent / "CMakeCache.txt"
    if not cache.exists():
        pytest.skip("the executable under test is not in a build folder")
    return dict(re.findall(r"^(\w+):\w+=(.*)$", cache.read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def c_flags(settings):
    return [f"-fsanitize={settings['SLUICE_SANITIZE']}"] if settings["SLUICE_SANITIZE"] else []


@pytest.fixture(scope="module")
def prefix(executable, settings, call, tmp_path_factory):
    """Moved after installing, so nothing in it can depend on where it was put."""
    folder = tmp_path_factory.mktemp("installed")
    call(settings["CMAKE_COMMAND"], "--install", executable.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def check_example(call, onnx_bytes, tmp_path):
    def check(program, **env):
        model = onnx_bytes([("Mul", ["x", "x"], "y")], {"x": ["n", 2]}, {"y": ["n", 2]})
        (tmp_path / "square.onnx").write_bytes(model)
        np.save(tmp_path / "x.npy", np.full((3, 2), 1.5, np.float32))
        printed = call(program, tmp_path / "square.onnx", tmp_path / "x.npy", **env)
        assert printed == "y: float32 [3,2], starting with 2.25\n"

    return check


def test_pkg_config_gives_the_flags(prefix, settings, c_flags, call, check_example, tmp_path):
    libraries = prefix / settings["CMAKE_INSTALL_LIBDIR"]
    flags = call(
        "pkg-config", "--cflags", "--libs", "sluice", PKG_CONFIG_PATH=str(libraries / "pkgconfig")
    )
    program = tmp_path / "example"
    call(settings["CMAKE_C_COMPILER"], *c_flags, EXAMPLE, *flags.split(), "-o", program)
    check_example(program, LD_LIBRARY_PATH=str(libraries))


def test_cmake_finds_both_libraries(prefix, settings, c_flags, call, check_example, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(User C)
        find_package(Sluice 0.1 REQUIRED)
        foreach(library sluice sluice_static)
            add_executable(with_${{library}} "{EXAMPLE}")
            target_link_libraries(with_${{library}} Sluice::${{library}})
        endforeach()
    """)
    cmake, build = settings["CMAKE_COMMAND"], tmp_path / "build"
    call(
        *(cmake, "-S", tmp_path, "-B", build, "-G", settings["CMAKE_GENERATOR"]),
        f"-DCMAKE_PREFIX_PATH={prefix}",
        CC=settings["CMAKE_C_COMPILER"],
        CFLAGS=" ".join(c_flags),
    )
    call(cmake, "--build", build)
    check_example(build / "with_sluice")
    check_example(build / "with_sluice_static")


def test_the_installed_executable_runs(prefix, call):
    assert call(prefix / "bin" / "sluice", "--version").startswith("sluice ")


def test_the_shared_library_exports_exactly_what_the_headers_declare(prefix, settings, call):
    headers = "".join(path.read_text() for path in (prefix / "include" / "sluice").iterdir())
    declared = set(re.findall(r"^SL_API [^(;]*?(\w+)\(", headers, re.MULTILINE))
    library = prefix / settings["CMAKE_INSTALL_LIBDIR"] / "libsluice.so"
    symbols = call(settings["CMAKE_NM"], "--dynamic", "--defined-only", library)
    assert set(re.findall(r" ([a-zA-Z]\w*)$", symbols, re.MULTILINE)) == declared
