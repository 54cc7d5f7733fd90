"""The CUDA plug-in on tests/mock_cuda, which runs no kernel. NVRTC is the real one."""

import textwrap
from pathlib import Path

import pytest

PROLOGUE = f"""
import ctypes
sys.path.insert(0, {str(Path(__file__).parent)!r})
from device_cases import COMMON, LARGE, RARE, build, conv, product
from graphs import assert_matches, make_model, run, sample
from onnx import helper

mock = ctypes.CDLL(None)
count = lambda function: mock.mock_count(function.encode())
fail = lambda function, result: mock.mock_fail(function.encode(), result)
runtime = sluice.Runtime(device="cuda")

def check(model, source, feeds):
    assert_matches(*model.run(feeds).values(), *run(source, feeds), 1e-4)

def check_case(case):
    source, feeds = build(case)
    check(runtime.load(source), source, feeds)

# Five products, each large enough for cuBLAS.
nodes = [helper.make_node("MatMul", [f"v{{i}}", f"w{{i}}"], [f"v{{i + 1}}"]) for i in range(5)]
weights = {{f"w{{i}}": sample((128, 128), seed=i) / 24 for i in range(5)}}
feeds = lambda seed=0: dict(v0=sample((64, 128), seed=seed))
source = make_model(nodes, feeds(), ["v5"], weights)
model = runtime.load(source)

def error_of_a_run():
    try:
        model.run(feeds())
    except sluice.DeviceError as error:
        return str(error)
"""


@pytest.fixture
def on_mock(executable, run_script, monkeypatch):
    mock = executable.parent / "tests/libcuda.so.1"
    if not mock.exists():
        pytest.skip("it takes the CUDA toolkit, cuDNN and a build with tests")
    monkeypatch.setenv("LD_PRELOAD", str(mock))
    monkeypatch.delenv("SLUICE_TF32", raising=False)
    return lambda code: run_script(PROLOGUE, textwrap.dedent(code))


def test_every_kernel_compiles(on_mock):
    compiled, launched = on_mock("""
        for case in COMMON + LARGE + RARE:
            source, feeds = build(case)
            runtime.load(source).run(feeds)
        print(count("cubin"), count("cuLaunchKernel"), sep="\\n")
    """)
    assert int(launched) > int(compiled) > 60


def test_products_and_convolutions_are_asked_for_rightly_and_without_tf32(on_mock):
    assert on_mock("""
        check_case(product("MatMul", (2, 65, 130), (130, 70)))
        check_case(product("MatMul", (3, 65, 90), (3, 90, 70)))
        check_case(product("Gemm", (130, 90), (130, 100), transA=1, alpha=0.5))
        check_case(product("Gemm", (90, 130), (100, 130), transB=1))
        check_case(conv((2, 40, 23, 21), (48, 40, 1, 1), bias=False))
        check_case(conv((2, 64, 23, 21), (48, 32, 1, 1), group=2, bias=False))
        options = dict(group=2, pads=[1, 2, 1, 2], strides=[2, 1], dilations=[1, 2], bias=False)
        check_case(conv((2, 16, 40, 33), (32, 8, 3, 2), **options))
        check_case(conv((1, 16, 900), (32, 16, 5), pads=[2, 2], bias=False))
        for name in ("cublasSgemmStridedBatched", "cudnnConvolutionForward"):
            print(count(name))
        print(count("cuBLAS with TF32") + count("cuDNN with TF32"))
    """) == ["7", "2", "0"]


def test_an_algorithm_that_cudnn_ranks_and_then_refuses_is_given_up(on_mock):
    assert on_mock("""
        fail("ranked algorithm", 3002)  # a kind of CUDNN_STATUS_NOT_SUPPORTED
        for _ in range(2):
            check_case(conv((1, 16, 900), (32, 16, 5), pads=[2, 2], bias=False))
        print(count("ranked algorithm"))
    """) == ["1"]


def test_tf32_when_asked_and_ptx_for_a_gpu_newer_than_the_toolkit(on_mock, monkeypatch):
    monkeypatch.setenv("SLUICE_TF32", "1")
    monkeypatch.setenv("MOCK_CUDA_MAJOR", "99")
    assert on_mock("""
        model.run(feeds())
        source, feeds = build(conv((1, 16, 900), (32, 16, 5)))
        runtime.load(source).run(feeds)
        print(*map(count, ("cuBLAS with TF32", "cuDNN with TF32", "ptx", "cubin")))
    """) == ["1 1 1 0"]


def test_a_run_that_comes_again_is_replayed_as_a_graph_or_else_launched(on_mock):
    assert on_mock(
        """
        def report():
            for seed in range(4):
                check(model, source, feeds(seed))
            print(*map(count, ("cuStreamBeginCapture_v2", "cuGraphLaunch", "cuMemAlloc_v2")))
        report()
        fail("cuStreamEndCapture", 901)
        weights["w0"] *= 2
        source = make_model(nodes, feeds(), ["v5"], weights)
        first, model = model, runtime.load(source)  # or its blocks might be taken over
        report()
        runtime.close()
        print(count("cuGraphExecDestroy"), count("cuMemFree_v2"))
    """
    ) == ["1 3 7", "2 3 12", "1 11"]


def test_failures_are_named_and_leave_the_cpu(on_mock):
    lines = on_mock("""
        for function, result in (("cuMemAlloc_v2", 2), ("cublasSgemmStridedBatched", 13)):
            fail(function, result)
            print(error_of_a_run())
            fail(function, 0)
            check(model, source, feeds())
            model.trim()
        fail("work", 700)
        print(error_of_a_run())
        print(error_of_a_run())
        check(runtime.load(source, device="cpu"), source, feeds())
        fail("cuCtxPushCurrent_v2", 4)  # as after the driver has shut down
    """)
    assert 'device "cuda:0": the device\'s memory is exhausted (cuMemAlloc gave 2)' in lines[0]
    assert 'device "cuda:0": cublasSgemmStridedBatched: ' in lines[1]
    assert ["the device is lost to this process" in line for line in lines[2:]] == [True, True]
