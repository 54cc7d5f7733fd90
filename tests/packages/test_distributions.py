"""A wheel, an sdist and a git URL each give a working Sluice, in a clean environment.

`make test-packages` runs these. They compile the library three times, and need the package index
and, once, the model hub. The git URL has what is committed; the others have the working tree.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from serving import Server, tensor

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 32 << 20  # about a third of the model
TOKENS = np.array([[101, 2023, 2003, 1037, 3231, 1012, 102]])  # "This is a test."
INPUTS = {
    "input_ids": TOKENS,
    "attention_mask": np.ones_like(TOKENS),
    "token_type_ids": np.zeros_like(TOKENS),
}
# All that is on PATH for the bare build: the compiler with its binutils, and what a shell needs.
BARE_PROGRAMS = ("cc", "as", "ld", "ar", "ranlib", "strip", "sh", "uname")
OPTIONAL_HEADERS = ("png.h", "jpeglib.h", "microhttpd.h", "jansson.h")

USER_PROGRAM = f"""
import sys
import numpy as np
import sluice

assert sluice.__file__.startswith(sys.prefix)
with sluice.Runtime(memory={LIMIT}) as runtime:
    model = runtime.load("models/minilm.onnx")
    outputs = model.run({{port.name: np.load(port.name + ".npy") for port in model.inputs}})
np.save("from_python.npy", outputs["last_hidden_state"])
"""
ORT_PROGRAM = """
import importlib.metadata, numpy as np, onnxruntime
importlib.metadata.version("onnxruntime")
session = onnxruntime.InferenceSession("models/minilm.onnx")
feed = {port.name: np.load(port.name + ".npy") for port in session.get_inputs()}
np.save("from_ort.npy", session.run(None, feed)[0])
"""


class Home:
    """A new virtual environment, and a folder to work in, that know nothing of the checkout."""

    def __init__(self, folder, model):
        self.venv, self.folder = folder / "clean é venv", folder / "work"
        (self.folder / "models").mkdir(parents=True)
        (self.folder / "models/minilm.onnx").symlink_to(model)
        for name, array in INPUTS.items():
            np.save(self.folder / f"{name}.npy", array)
        ours = re.compile("PYTHON|SLUICE_|LD_")
        self.environment = {k: v for k, v in os.environ.items() if not ours.match(k)}
        self.call(sys.executable, "-m", "venv", self.venv)
        self.environment["PATH"] = f"{self.venv / 'bin'}:{os.environ['PATH']}"

    def call(self, *command, status=0, **env):
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment | env,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def install(self, *requirements, **env):
        self.call("python", "-m", "pip", "install", *requirements, **env)
        return self


@pytest.fixture(scope="module")
def model():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).resolve()


@pytest.fixture(scope="module")
def check_embedding(model):
    (expected,) = onnxruntime.InferenceSession(model).run(None, INPUTS)
    return lambda found: assert_allclose(found, expected, atol=1e-4)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is made from the sdist, so neither can lack a file."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist}


@pytest.fixture(scope="module")
def from_wheel(built, model, tmp_path_factory):
    return Home(tmp_path_factory.mktemp("wheel"), model).install(built["wheel"])


@pytest.fixture(scope="module")
def from_git(model, tmp_path_factory):
    return Home(tmp_path_factory.mktemp("git"), model).install(f"git+{ROOT.as_uri()}")


@pytest.fixture(scope="module")
def from_sdist(built, model, tmp_path_factory):
    """As on a machine with a C compiler, but no CMake, Make, C++ or optional library."""
    folder = tmp_path_factory.mktemp("sdist")
    home, bare = Home(folder, model), folder / "bare"
    bare.mkdir()
    for program in BARE_PROGRAMS:
        (bare / program).symlink_to(shutil.which(program))
    if shutil.which("ccache"):  # for whoever has set it as CMake's launcher
        (bare / "ccache").symlink_to(shutil.which("ccache"))
    for header in OPTIONAL_HEADERS:
        (bare / header).write_text("#error not installed\n")
    hidden = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("OpenCL", "CUDAToolkit"))
    home.environment["PATH"] = f"{home.venv / 'bin'}:{bare}"
    return home.install(built["sdist"], CC="cc", CFLAGS=f"-I{bare}", CMAKE_ARGS=" ".join(hidden))


@pytest.fixture(params=["from_wheel", "from_sdist", "from_git"])
def home(request):
    return request.getfixturevalue(request.param)


def test_python_runs_a_real_model(home, check_embedding):
    home.call("python", "-c", USER_PROGRAM)
    check_embedding(np.load(home.folder / "from_python.npy"))


def test_a_program_for_onnxruntime_runs(home, check_embedding):
    (home.folder / "program.py").write_text(ORT_PROGRAM)
    home.call("python", "-m", "sluice.ort", "program.py")
    check_embedding(np.load(home.folder / "from_ort.npy"))


def test_the_native_executable_runs_a_real_model(home, check_embedding):
    found = Path(shutil.which("sluice", path=home.environment["PATH"]))
    assert found.parent == home.venv / "bin" and found.read_bytes().startswith(b"\x7fELF")
    inputs = (f"--input={name}={name}.npy" for name in INPUTS)
    options = ("-o", "out", "--memory", LIMIT, "--json")
    printed = home.call("sluice", "run", "models/minilm.onnx", *inputs, *options).stdout
    assert 0 < json.loads(printed)["peak_rss_bytes"] <= LIMIT
    check_embedding(np.load(home.folder / "out/last_hidden_state.npy"))


def test_every_part_has_the_same_version(home):
    program = "import importlib.metadata as m, sluice\n"
    program += "print(m.version('sluice-runtime'), sluice.__version__)"
    distribution, module = home.call("python", "-c", program).stdout.split()
    assert home.call("sluice", "--version").stdout == f"sluice {module}\n"
    assert f'"Sluice {module}"' in (home.venv / "share/man/man1/sluice.1").read_text()
    assert distribution == module


def test_the_wheel_serves(from_wheel, check_embedding):
    inputs = [tensor(array.tolist(), name, "INT64") for name, array in INPUTS.items()]
    executable = from_wheel.venv / "bin/sluice"
    with Server(executable, from_wheel.folder, (), from_wheel.environment) as server:
        (output,) = server.infer("minilm", {"inputs": inputs}).json["outputs"]
    check_embedding(np.reshape(output["data"], output["shape"]))


def test_both_front_ends_of_the_wheel_find_its_plug_ins(from_wheel):
    assert "opencl:0" in from_wheel.call("sluice", "devices", "--device=opencl").stdout
    from_wheel.call("python", "-c", "import sluice; sluice.Runtime(device='opencl').close()")


def test_a_bare_build_says_what_it_lacks(from_sdist):
    (from_sdist.folder / "cat.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(64))
    missing = {
        "libmicrohttpd-dev libjansson-dev": ("serve", "models"),
        "libpng's headers": ("run", "models/minilm.onnx", "-i", "input_ids=cat.png"),
        "CLBlast": ("devices", "--device=opencl"),
    }
    for advice, arguments in missing.items():
        assert advice in from_sdist.call("sluice", *arguments, status=1).stderr


def test_the_wheel_keeps_to_the_stable_abi(built):
    assert "-cp311-abi3-" in built["wheel"].name
    audit = [sys.executable, "-m", "abi3audit", "--strict", "--report", built["wheel"]]
    report = json.loads(subprocess.run(audit, stdout=subprocess.PIPE, check=True).stdout)
    (audited,) = report["specs"].values()
    results = {each["name"]: each["result"] for each in audited["wheel"]}
    assert results["_native.abi3.so"]["is_abi3_baseline_compatible"]
    assert results["_native.abi3.so"]["non_abi3_symbols"] == []


def test_the_wheel_has_the_whole_package_and_nothing_stray(built):
    listing = ["git", "-C", ROOT / "python", "ls-files", "-co", "--exclude-standard", "sluice"]
    sources = set(subprocess.check_output(listing, text=True).splitlines())
    names = {name for name in zipfile.ZipFile(built["wheel"]).namelist() if name[-1] != "/"}
    assert "sluice/py.typed" in sources and sources <= names
    made = r"sluice/(_native\.abi3|libsluice-\w+)\.so|sluice_runtime-[\d.]+\.(data|dist-info)/.*"
    assert [name for name in names - sources if not re.fullmatch(made, name)] == []


def test_the_types_agree_with_the_module_and_reach_its_users(built, model, tmp_path):
    home = Home(tmp_path, model).install(built["wheel"], "mypy")
    (home.folder / "mypy.ini").write_text("[mypy]\nignore_missing_imports = True\n")
    # The buffer protocol has this name only from Python 3.12.
    (home.folder / "allowed").write_text("(sluice._native.Elements.__buffer__)?\n")
    options = ("--mypy-config-file=mypy.ini", "--allowlist=allowed")
    home.call("python", "-m", "mypy.stubtest", *options, "sluice._native")
    home.call("python", "-m", "mypy", "--strict", "-c", USER_PROGRAM)
    wrong = "import sluice; sluice.Runtime(threads='two')"
    assert "[arg-type]" in home.call("python", "-m", "mypy", "-c", wrong, status=1).stdout
