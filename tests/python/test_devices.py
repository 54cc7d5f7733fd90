"""Models and channels on a plug-in's device, against the CPU."""

import json
import re

import device_cases
import numpy as np
import pytest
from accelerators import DEVICE, require_device, thorough
from graphs import assert_matches, make_model, run, sample
from onnx import helper

import sluice

TOLERANCE = 1e-4
WIDTH = 128
LAYER_BYTES = WIDTH * WIDTH * 4
X = {"x": sample((2, WIDTH))}

on_pocl = pytest.mark.skipif(DEVICE != "opencl", reason="it sets PoCL's variables")


@pytest.fixture(scope="module")
def device():
    return require_device()


@pytest.fixture(scope="module")
def runtime(device):
    with sluice.Runtime(device=device) as opened:
        yield opened


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], name=output, **attributes)


def layers(count, between="Relu"):
    """Returns a model of dense layers, whose weights stay in its file. `between` follows one."""
    nodes, weights, last = [], {}, "x"
    for i in range(count):
        weights[f"w{i}"] = sample((WIDTH, WIDTH), seed=i) / 16
        nodes.append(node("MatMul", f"{last} w{i}", f"layer{i}/product"))
        last = f"layer{i}/result"
        nodes.append(node(between if i == count // 2 else "Relu", f"layer{i}/product", last))
    return make_model(nodes, X, [last], weights)


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "layers.onnx"
    path.write_bytes(layers(8))
    np.save(tmp_path / "x.npy", X["x"])
    return path


def check(model, source, feeds):
    for actual, expected in zip(model.run(feeds).values(), run(source, feeds), strict=True):
        assert_matches(actual, expected, TOLERANCE)


def devices_of(model, feeds):
    return [stretch.device for stretch in model.split(feeds)]


@pytest.mark.parametrize(
    "case",
    [
        *device_cases.COMMON,
        *(pytest.param(case, marks=thorough) for case in device_cases.LARGE + device_cases.RARE),
    ],
    ids=lambda case: case[0],
)
def test_a_node_runs_there_and_matches_the_cpu(runtime, device, case):
    source, feeds = device_cases.build(case)
    with runtime.load(source) as model:
        assert devices_of(model, feeds) == [device]
        check(model, source, feeds)


def steps_of(outputs):
    """The names of the steps in a run's trace."""
    events = json.loads(outputs.trace)["traceEvents"]
    return [event["name"] for event in events if event["ph"] == "X" and "node" in event["args"]]


def test_an_element_wise_run_is_one_kernel_and_views_cost_nothing(runtime):
    nodes = [
        node("Softmax", "x", "shares"),
        node("Transpose", "shares", "t"),
        node("Mul", "t half", "scaled"),
        node("Sigmoid", "scaled", "gate"),
        node("Mul", "gate t", "gated"),
        node("Clip", "gated half", "y"),
    ]
    source = make_model(nodes, X, ["y"], {"half": np.float32(0.5)})
    with runtime.load(source) as model:
        check(model, source, X)
        steps = steps_of(model.run(X, trace=True))
        assert steps == ["Upload", "Softmax", "Elementwise", "Download"]


def test_an_index_out_of_range_fails_that_run_alone(runtime):
    table, good, bad = sample((6, 5, 4)), np.int64([[4, -5]]), np.int64([[0, 5]])
    source = make_model([node("Gather", "t i", "y", axis=1)], {"t": table, "i": good}, ["y"])
    with runtime.load(source) as model:
        runs = [model.submit({"t": table, "i": i}) for i in (good, bad) * 4]
        for future in runs[1::2]:
            with pytest.raises(sluice.ArgumentError, match=r'"y".*an index is out of range'):
                future.result()
        for future in runs[::2]:
            assert_matches(future.result()["y"], table[:, good])


def test_a_channel_at_level_1_reports_such_an_index_at_the_call(runtime):
    with runtime.channel(async_level=1) as channel:
        table = channel.put(sample((6, 5, 4)))
        with pytest.raises(sluice.ArgumentError, match="an index is out of range"):
            channel.apply("Gather", table, np.int64([[0, 5]]), axis=1)


def test_the_cpu_takes_other_operators_and_types(runtime, device):
    source = layers(3, between="Hardmax")
    with runtime.load(source) as model:
        assert devices_of(model, X) == [device, "cpu", device]
        check(model, source, X)
    wide = {"x": X["x"].astype(np.float64)}
    source = make_model([node("Softmax", "x", "y")], wide, ["y"])
    with runtime.load(source) as model:
        assert devices_of(model, wide) == ["cpu"]
        check(model, source, wide)


def test_light_work_between_two_parts_on_the_cpu_stays_there(runtime, device):
    ops = ["Relu", "Asinh", "Relu", "Transpose", "Softmax", "Asinh", "Relu"]
    nodes = [node(op, f"v{i - 1}" if i else "x", f"v{i}") for i, op in enumerate(ops)]
    source = make_model(nodes, X, ["v6"])
    with runtime.load(source) as model:
        assert model.split(X) == [
            sluice.Stretch(device, 1, "v0", "v0"),
            sluice.Stretch("cpu", 4, "v1", "v5"),
            sluice.Stretch(device, 1, "v6", "v6"),
        ]
        check(model, source, X)


def test_prefixes_choose_the_nodes_devices(runtime, device, model_file):
    with runtime.load(model_file, device=f"{device},layer3=cpu,layer3/r={device}") as model:
        assert model.split(X)[1] == sluice.Stretch("cpu", 1, "layer3/product", "layer3/product")
        check(model, model_file, X)
    with pytest.raises(sluice.ArgumentError, match='no node\'s name starts with "tower"'):
        runtime.load(model_file, device=f"tower={device}")


def test_weights_are_read_once_and_stay_until_trimmed(device, model_file):
    with sluice.Runtime(device=device) as runtime:
        model = runtime.load(model_file)
        check(model, model_file, X)
        read = runtime.stats()["bytes_read"]
        assert steps_of(model.run(X, trace=True)).count("Upload") == 1
        assert runtime.stats()["bytes_read"] == read
        assert runtime.devices()[1].memory_used == 8 * LAYER_BYTES
        model.trim()
        check(model, model_file, X)
        assert runtime.stats()["bytes_read"] == read + 8 * LAYER_BYTES


@pytest.mark.parametrize(("room", "streamed"), [(1, 8), (2, 8), (5, 5), (8, 0)])
@pytest.mark.parametrize("memory", [None, "4M"])
def test_weights_that_do_not_fit_stream_in_every_run(device, model_file, room, streamed, memory):
    limit = room * LAYER_BYTES + 8192
    with sluice.Runtime(memory, device=device, device_memory=limit) as runtime:
        model = runtime.load(model_file)
        check(model, model_file, X)
        read = runtime.stats()["bytes_read"]
        for future in [model.submit(X) for _ in range(4)]:
            assert_matches(*future.result().values(), *run(model_file, X), TOLERANCE)
        assert runtime.stats()["bytes_read"] - read == 4 * streamed * LAYER_BYTES
        assert room * LAYER_BYTES <= runtime.devices()[1].memory_peak <= limit


def test_a_table_is_read_by_rows_where_weights_stream(device, tmp_path):
    table, rows = sample((4096, WIDTH)), {"i": np.int64([5, 4000])}
    nodes = [node("Gather", "table i", "rows"), node("Relu", "rows", "y")]
    (tmp_path / "table.onnx").write_bytes(make_model(nodes, rows, ["y"], {"table": table}))
    with sluice.Runtime(device=device, device_memory=table.nbytes // 4) as runtime:
        model = runtime.load(tmp_path / "table.onnx")
        assert devices_of(model, rows) == ["cpu", device]
        assert_matches(model.run(rows)["y"], np.maximum(table[rows["i"]], 0))


def test_a_limit_that_is_too_small_names_one_that_works(cli, device, model_file):
    command = ("run", model_file, "-i", "x.npy", "--device", device, "--device-memory")
    for more in ([], ["--memory", "64M"]):
        refusal = cli(*command, "16K", *more, status=3).stderr
        least = re.search(f'device "{device}": needs at least (.*) for these shapes', refusal)
        assert least, refusal
        cli(*command, least[1], *more)


def test_inspect_shows_the_split(cli, device, tmp_path):
    (tmp_path / "m.onnx").write_bytes(layers(3, between="Hardmax"))
    command = ("inspect", "m.onnx", "--device", device)
    assert re.search(r'\n +1  cpu +"layer1/result" \(Hardmax\)\n', cli(*command).stdout)
    report = json.loads(cli(*command, "--json").stdout)
    counts = [(stretch["device"], stretch["nodes"]) for stretch in report["split"]]
    assert counts == [(device, 3), ("cpu", 1), (device, 2)]
    assert report["devices"][device]["resident_bytes"] == 3 * LAYER_BYTES


@on_pocl
def test_a_model_runs_split_over_two_devices_and_the_cpu(cli, device, tmp_path):
    source = layers(8, between="Hardmax")
    (tmp_path / "m.onnx").write_bytes(source)
    np.save(tmp_path / "x.npy", X["x"])
    options = ("m.onnx", "-i", "x.npy", "--device", "opencl:0,opencl:1", "--device-memory", "1M")
    two = {"POCL_DEVICES": "pthread pthread"}
    split = json.loads(cli("inspect", *options, "--json", env=two).stdout)["split"]
    assert [part["device"] for part in split] == ["opencl:0", "opencl:1", "cpu", "opencl:1"]
    assert split[1]["first_node"] in ("layer3/result", "layer4/product")
    cli("run", *options, "-o", "out", env=two)
    assert_matches(np.load(tmp_path / "out/layer7_result.npy"), *run(source, X), TOLERANCE)


def test_devices_lists_it(cli, device):
    assert re.search(rf"^{device} +\S.* kernels$", cli("devices").stdout, re.MULTILINE)
    assert device not in cli("devices", "--device", "cpu").stdout
    assert "the last is" in cli("devices", "--device", f"{device[:-2]}:99", status=1).stderr


def test_a_missing_plug_in_is_explained(cli, tmp_path):
    elsewhere = {"SLUICE_BACKENDS": str(tmp_path)}
    (tmp_path / "libsluice-cuda.so").write_text("not a library")
    absent = json.loads(cli("devices", "--json", env=elsewhere).stdout)["unavailable"]
    assert absent["opencl"].startswith(f"libsluice-opencl.so is not in {tmp_path}")
    assert absent["cuda"].startswith("its plug-in cannot be loaded: ")
    failure = cli("devices", "--device", "opencl", env=elsewhere, status=1).stderr
    assert 'device "opencl:0" is not available: libsluice-opencl.so' in failure


@on_pocl
def test_a_missing_driver_is_explained(cli, device, tmp_path):
    listing = cli("devices", env={"OCL_ICD_VENDORS": str(tmp_path)}).stdout
    assert re.search("^opencl +not available: no OpenCL driver is installed", listing, re.MULTILINE)


@on_pocl
def test_a_kernel_that_does_not_compile_fails_and_leaves_the_cpu(device, model_file, run_script):
    lines = run_script(f"""
        os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-Dinner_product=+"
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the compiler counts its errors there
        runtime, x = sluice.Runtime(), dict(x=np.ones((2, {WIDTH}), np.float32))
        try:
            runtime.load("{model_file}", device="opencl").run(x)
        except sluice.DeviceError as error:
            print(repr(error))
        print(len(runtime.load("{model_file}").run(x)))
    """)
    assert re.search(r"layer0/product.*a kernel did not compile: .*error", lines[0])
    assert lines[1:] == ["1"]


def test_a_child_is_refused_and_an_exit_with_work_in_flight_is_clean(
    device, model_file, run_script
):
    lines = run_script(f"""
        model = sluice.Runtime(device="{device}").load("{model_file}")
        x = dict(x=np.ones((2, {WIDTH}), np.float32))
        model.run(x)
        if os.fork() == 0:
            for attempt in (lambda: model.run(x), lambda: sluice.Runtime(device="{device}")):
                try:
                    attempt()
                except sluice.StateError as error:
                    print("only in the parent" in str(error))
            print(len(sluice.load("{model_file}").run(x)), flush=True)
            os._exit(0)
        os.wait()
        runs = [model.submit(x) for _ in range(200)]
    """)
    assert lines == ["True", "True", "1"]


def test_a_channel_computes_there_and_swaps_to_the_host(device):
    array = sample((64, WIDTH))
    with sluice.Runtime(device_memory=4 * array.nbytes) as runtime:
        channel = runtime.channel()
        tensors = [channel.put(array, device=device)]
        for _ in range(8):
            tensors.append(channel.apply("Softmax", tensors[-1].T.reshape(array.shape)))
        for tensor in tensors:
            assert tensor.device == device
            assert_matches(tensor.to("cpu").numpy(), array, TOLERANCE)
            powers = np.exp(array.T.reshape(array.shape))
            array = powers / powers.sum(axis=-1, keepdims=True)
        assert runtime.stats()["swapped_out"] > 0


def test_training_there_follows_training_on_the_cpu(device):
    images, labels = sample((16, 1, 8, 8)), np.arange(16) % 4

    def losses(where):
        with sluice.Runtime(device=where) as runtime:
            channel = runtime.channel()
            filters = channel.put(sample((4, 1, 3, 3)) / 8, requires_grad=True)
            dense = channel.put(sample((144, 4)) / 32, requires_grad=True)
            optimizer = sluice.optim.SGD([filters, dense], lr=0.05, momentum=0.9)
            for _ in range(20):
                maps = channel.apply("Relu", channel.apply("Conv", channel.put(images), filters))
                loss = sluice.nn.cross_entropy(maps.reshape(16, 144) @ dense, channel.put(labels))
                loss.backward()
                assert dense.device == dense.grad.device == where
                optimizer.step()
                optimizer.zero_grad()
                yield loss.numpy()

    there, here = np.array([*losses(device)]), np.array([*losses("cpu")])
    assert there[-1] < there[0] / 10
    assert_matches(there, here, 1e-3)
