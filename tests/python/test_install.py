"""C and C++ programs build against an installed tree, in each way that users are offered."""

import os
import re
import shlex
import subprocess

import abi
import numpy as np
import pytest

SOURCES = {"C": abi.ROOT / "examples/run_model.c", "CXX": abi.ROOT / "tests/install/user.cpp"}
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")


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
def compilers(settings):
    return {"C": settings["CMAKE_C_COMPILER"], "CXX": os.getenv("CXX", "c++")}


@pytest.fixture(scope="module")
def prefix(executable, settings, call, tmp_path_factory):
    """Moved after installing, so nothing in it can depend on where it was put."""
    folder = tmp_path_factory.mktemp("installed")
    call(settings["CMAKE_COMMAND"], "--install", executable.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def libraries(prefix, settings):
    return prefix / settings["CMAKE_INSTALL_LIBDIR"]


@pytest.fixture(scope="module")
def version():
    header = (abi.ROOT / "include/sluice/version.h").read_text()
    return ".".join(re.findall(r"#define SL_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header))


@pytest.fixture(scope="module")
def symbols(settings, call):
    """The global names that a file defines, but for a sanitizer's own."""

    def read(path, *flags):
        listed = call(settings["CMAKE_NM"], "--extern-only", "--defined-only", *flags, path)
        return set(re.findall(r"^\w+ \w (?!__odr_asan)(\S+)$", listed, re.MULTILINE))

    return read


@pytest.fixture
def check_program(settings, call, onnx_bytes, tmp_path):
    model = onnx_bytes([("Mul", ["x", "x"], "y")], {"x": ["n", 2]}, {"y": ["n", 2]})
    (tmp_path / "square.onnx").write_bytes(model)
    np.save(tmp_path / "x.npy", np.full((3, 2), 1.5, np.float32))

    def check(program, is_shared, **env):
        printed = call(program, tmp_path / "square.onnx", tmp_path / "x.npy", **env)
        assert printed == "y: float32 [3,2], starting with 2.25\n"
        dynamic = call(settings["CMAKE_READELF"], "--dynamic", program)
        assert re.findall(r"\[(libsluice.*)\]", dynamic) == ["libsluice.so.1"] * is_shared

    return check


@pytest.mark.parametrize("language", SOURCES)
@pytest.mark.parametrize("is_shared", [True, False])
def test_pkg_config_gives_the_flags(
    libraries, compilers, c_flags, call, check_program, tmp_path, language, is_shared
):
    if c_flags and not is_shared:
        pytest.skip("a sanitizer's runtime cannot be linked statically")
    static = [] if is_shared else ["--static"]
    found_in = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = shlex.split(call("pkg-config", *static, "--cflags", "--libs", "sluice", **found_in))
    program = tmp_path / "example"
    call(compilers[language], *STRICT, *c_flags, *static, SOURCES[language], *flags, "-o", program)
    check_program(program, is_shared, LD_LIBRARY_PATH=str(libraries))


@pytest.mark.parametrize("language", SOURCES)
def test_cmake_finds_both_libraries(
    prefix, settings, compilers, c_flags, call, check_program, tmp_path, language
):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(User {language})
        foreach(other 0.1 2.0)
            find_package(Sluice ${{other}} QUIET)
            if(Sluice_FOUND)
                message(FATAL_ERROR "it passes for version ${{other}}")
            endif()
        endforeach()
        find_package(Sluice 1 REQUIRED)
        foreach(library sluice sluice_static)
            add_executable(with_${{library}} "{SOURCES[language]}")
            target_link_libraries(with_${{library}} Sluice::${{library}})
        endforeach()
    """)
    cmake, build = settings["CMAKE_COMMAND"], tmp_path / "build"
    call(
        *(cmake, "-S", tmp_path, "-B", build, "-G", settings["CMAKE_GENERATOR"]),
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_{language}_COMPILER={compilers[language]}",
        f"-DCMAKE_{language}_FLAGS={' '.join(c_flags)}",
    )
    call(cmake, "--build", build)
    check_program(build / "with_sluice", is_shared=True)
    check_program(build / "with_sluice_static", is_shared=False)


@pytest.mark.parametrize(("language", "standard"), [("C", "c11"), ("CXX", "c++11")])
def test_each_header_compiles_alone(prefix, compilers, call, tmp_path, language, standard):
    sources = []
    for header in (abi.ROOT / "include/sluice").iterdir():
        sources.append(tmp_path / f"{header.stem}.{'c' if language == 'C' else 'cpp'}")
        sources[-1].write_text(f"#include <sluice/{header.name}>\n" * 2 + "int main(void);\n")
    flags = (f"-std={standard}", *STRICT, "-fsyntax-only", f"-I{prefix / 'include'}")
    call(compilers[language], *flags, *sources)


def test_every_function_links_from_cpp(prefix, libraries, compilers, c_flags, call, tmp_path):
    headers = (prefix / "include/sluice").iterdir()
    lines = [f"#include <sluice/{header.name}>" for header in headers]
    lines += [f"auto use_{name} = {name};" for name in abi.recorded_functions()]
    (tmp_path / "all.cpp").write_text("\n".join([*lines, "int main() {}\n"]))
    flags = (f"-I{prefix / 'include'}", f"-L{libraries}", "-lsluice", "-o", tmp_path / "all")
    call(compilers["CXX"], *c_flags, tmp_path / "all.cpp", *flags)


def test_everything_gives_the_version_of_the_header(prefix, libraries, version, call):
    assert call(prefix / "bin/sluice", "--version") == f"sluice {version}\n"
    assert (libraries / "libsluice.so").resolve().name == f"libsluice.so.{version}"
    assert f"\nVersion: {version}\n" in (libraries / "pkgconfig/sluice.pc").read_text()
    assert f'"Sluice {version}"' in (prefix / "share/man/man1/sluice.1").read_text()


def test_the_shared_library_exports_exactly_the_recorded_functions(libraries, symbols):
    exported = symbols(libraries / "libsluice.so", "--dynamic")
    assert exported == abi.recorded_functions()
    assert all(name.startswith("sl_") for name in exported)


def test_the_static_library_takes_no_name_from_its_user(libraries, symbols):
    defined = symbols(libraries / "libsluice.a")
    assert defined > abi.recorded_functions()
    assert {name for name in defined if not name.startswith("sl_")} == set()


def test_the_module_and_the_plug_ins_export_only_their_entries(executable, libraries, symbols):
    module = executable.parent / "python/sluice/_native.abi3.so"
    assert symbols(module, "--dynamic") == {"PyInit__native"}
    for built in executable.parent.glob("libsluice-*.so"):
        assert symbols(libraries / "sluice" / built.name, "--dynamic") == {"sl_backend_entry"}
