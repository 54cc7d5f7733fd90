"""Checkpoints: resuming, the safetensors package on either side, kills and bad files."""

import json
import os
import signal
import struct
import subprocess
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from modules import block, normal, values, write
from numpy.testing import assert_array_equal, assert_equal

import sluice
from sluice import checkpoint, nn, optim


@pytest.fixture
def ch():
    with sluice.Runtime(threads=1) as runtime, runtime.channel() as channel:
        yield channel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def by_hand(ch, folder):
    net = nn.Sequential(
        *(nn.Conv2d(ch, 3, 16, 3), nn.BatchNorm2d(ch, 16), nn.relu, nn.Dropout(0.3)),
        *(nn.Conv2d(ch, 16, 24, 3), lambda x: x.reshape(8, -1), nn.Linear(ch, 24 * 64, 4)),
    )
    return net, lambda step: net(ch.put(normal(step, 8, 3, 12, 12)))


def from_file(ch, folder):
    net = ch.load(write(folder / "model.onnx", *block()), trainable=True)
    return net, lambda step: net({"x": normal(step, 8, 6)})["y"]


@pytest.mark.parametrize("optimizer", [optim.AdamW, partial(optim.SGD, momentum=0.9)])
@pytest.mark.parametrize("make", [by_hand, from_file])
def test_a_resumed_run_continues_bit_for_bit(path, make, optimizer):
    def run(seed, lr, **limits):
        with sluice.Runtime(**limits) as runtime, runtime.channel(seed=seed) as ch:
            net, forward = make(ch, path.parent)
            opt = optimizer(net.parameters(), lr=lr)
            first = checkpoint.restore(ch, path, net=net, opt=opt)["step"] if path.exists() else 0
            losses = []
            for step in range(first, 8):
                if step == 3:
                    checkpoint.save(ch, path, net=net, opt=opt, step=step)
                loss = nn.cross_entropy(forward(step), np.arange(8) % 4)
                loss.backward()
                optim.clip_grad_norm(net.parameters(), 0.1)
                opt.step()
                opt.zero_grad()
                opt.lr *= 0.9
                losses.append(loss.item())
            return losses, values(net.state_dict()), values(opt.state_dict())

    losses, *states = run(seed=2**63 + 5, lr=0.01, threads=1)
    assert_equal(run(seed=1, lr=0.5, threads=2, memory="4M"), (losses[3:], *states))


def test_values_and_tensors_come_back(ch, path):
    generator = np.random.default_rng(3).bit_generator.state
    plain = {"step": 7, "best": float("inf"), "note": 'é"\0\ud800', "rng": generator, "path": None}
    checkpoint.save(ch, path, mean=ch.put([1.5, 2]), seen=(np.int32(1), [0.1]), **plain)
    restored = checkpoint.restore(ch, path)
    assert restored.pop("mean").tolist() == [1.5, 2]
    assert restored == plain | {"seen": [1, [0.1]]}


def test_what_would_not_come_back_is_refused(ch, path):
    for entries, message in [
        ({"a": {1: 2}}, "keys must be strings"),
        ({"a": [np.zeros(2)]}, "'a' cannot be saved: JSON has no ndarray"),
        ({"a.b": 1}, "dot"),
    ]:
        with pytest.raises(sluice.ArgumentError, match=message):
            checkpoint.save(ch, path, **entries)
    for tensors, metadata, message in [
        ({"__metadata__": 1}, {}, "reserved"),
        ({}, {"sluice.format_version": "9"}, "reserved"),
        ({"\udcff": 1}, {}, "not UTF-8"),
        ({}, {"a": "\udcff"}, "not UTF-8"),
        ({}, {"a": 1}, "must be a string"),
        ({"é": 1, "\udcc3\udca9": 2}, {}, "given twice"),
        ({"a": np.zeros(2, ml_dtypes.int4)}, {}, "int4, which a checkpoint cannot hold"),
    ]:
        with pytest.raises(sluice.Error, match=message):
            checkpoint.write_tensors(ch, path, tensors, metadata=metadata)
    assert not os.listdir(path.parent)


def test_a_state_that_does_not_fit_changes_nothing(ch, path):
    saved, first, second = nn.Linear(ch, 2, 3), nn.Linear(ch, 2, 3), nn.Linear(ch, 2, 4)
    checkpoint.save(ch, path, first=saved, second=saved)
    nn.Dropout()(saved.weight)
    before, random = values(first.state_dict()), ch._get_random()
    with pytest.raises(sluice.ArgumentError, match=r"does not fit 'second'.*\[3, 2\]"):
        checkpoint.restore(ch, path, first=first, second=second)
    with pytest.raises(sluice.ArgumentError, match="no state for 'third'"):
        checkpoint.restore(ch, path, first=first, third=saved)
    assert_equal(values(first.state_dict()), before)
    assert ch._get_random() == random
    assert checkpoint.restore(ch, path, first=first) == {}
    assert_equal(values(first.state_dict()), values(saved.state_dict()))


TEXT = 'a"b\\c/\n\t\x01\x7f é €𝄞'
ARRAYS = {
    **{code: (normal(0, 3, 5) ** 2).astype(code) for code in "?bBhHiIlLefd"},
    "scalar": np.array(2.5),
    "none": np.zeros((0, 3), np.float32),
    "": np.ones((1,) * 8, np.int8),
    TEXT * 50: normal(1, 300, 200),
}


def test_the_safetensors_package_reads_ours(ch, path):
    x = normal(2, 40, 30, 50)
    views = {"turned": ch.put(x).transpose(2, 0, 1), "reversed": ch.put(x)[::-1, 3:9]}
    checkpoint.write_tensors(ch, path, ARRAYS | views, metadata={TEXT: TEXT})
    read = safetensors.numpy.load_file(path)
    expected = ARRAYS | {"turned": x.transpose(2, 0, 1), "reversed": x[::-1, 3:9]}
    assert read.keys() == expected.keys()
    for name, array in expected.items():
        assert_array_equal(read[name], array, strict=True)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"sluice.format_version": "1", TEXT: TEXT}


def test_we_read_the_safetensors_packages(ch, path):
    narrow = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    arrays = ARRAYS | {name: normal(0, 7).astype(getattr(ml_dtypes, name)) for name in narrow}
    safetensors.numpy.save_file(arrays, path, {TEXT: TEXT})
    tensors, metadata = checkpoint.read_tensors(ch, path)
    assert metadata == {TEXT: TEXT}
    assert tensors.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_array_equal(tensors[name].numpy(), array, strict=True)
    with pytest.raises(sluice.FormatError, match="holds no run"):
        checkpoint.restore(ch, path)


def with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(2,), offsets=(0, 2), dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_any_spelling_of_json_is_read(ch, path):
    extra = {"later": [{"a": [None, True, False, -0.5e-30, 0, "\b\f\r"]}, {}, []]}
    header = {TEXT: extra | entry(dtype="BOOL"), "__metadata__": None}
    path.write_bytes(with_header(json.dumps(header, indent="\t").encode() + b"\r\n", b"\0\7"))
    tensors, _ = checkpoint.read_tensors(ch, path)
    assert tensors[TEXT].numpy().tobytes() == b"\0\1"


ENTRY = json.dumps(entry()).encode()
BAD_HEADERS = [
    ({"__metadata__": {"sluice.format_version": "2"}, "a": 1}, "format version 2, and this"),
    ({"__metadata__": {"sluice.format_version": "9" * 30}}, "format version 999"),
    ({"__metadata__": {"sluice.format_version": "-1"}}, "not a positive number"),
    ({"__metadata__": {"a": 1}}, "expected a string at byte 31"),
    (b" []", "expected an object"),
    ({}, "2 bytes follow"),
    ({"a": entry([3], [0, 3])}, "is truncated"),
    ({"a": entry([1], [1, 2])}, '"a" comes after a gap'),
    ({"a": entry(), "b": entry([1], [1, 2])}, '"b" overlaps'),
    ({"a": entry([1])}, r"declared as uint8 \[1\], but holds 2 bytes"),
    ({"a": entry(offsets=[2, 0])}, "holds -2 bytes"),
    ({"a": entry(offsets=[0])}, 'two "data_offsets"'),
    ({"a": entry(offsets=[0, 1, 2])}, 'two "data_offsets"'),
    ({"a": entry(offsets=[0, 2**64 + 2])}, "whole number"),
    ({"a": entry([-2])}, "whole number"),
    ({"a": entry([2.0])}, "whole number"),
    ({"a": entry([2**32, 2**32], [0, 0])}, r"limit of 2\^40"),
    ({"a": entry([1] * 8 + [2])}, "limit of 8"),
    ({"a": entry(dtype="C64")}, 'tensor "a": its type "C64"'),
    ({"a": {"dtype": "U8", "shape": [2]}}, '"data_offsets" once'),
    ({"a\0": entry()}, "no zero"),
    ({"\ud800": entry()}, "surrogate"),
    ({"\udc00": entry()}, "UTF-8"),
    (b'{"\xff":%s}' % ENTRY, "UTF-8"),
    (b'{"\\x":%s}' % ENTRY, "an escape"),
    (b'{"a":%s,}' % ENTRY, "expected a string"),
    (b'{"a":%s}\0' % ENTRY, "the end of the JSON"),
    (b'{"a":%s,"a":%s}' % (ENTRY, json.dumps(entry([0], [2, 2])).encode()), '"a" twice'),
    (b'{"a":{"shape":[02]}}', "whole number"),
    (b'{"a":{"x":%s' % (b"[" * 100000), "limit of 32 levels"),
]
BAD_FILES = [(with_header(header, b"ab"), message) for header, message in BAD_HEADERS] + [
    (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer, not a safetensors"),
    (b"PK\3\4" + bytes(26) + b"a/data.pkl", "is a PyTorch checkpoint, not a safetensors"),
    (struct.pack("<Q", 100_000_001) + b"{", "limit of 100000000 bytes"),
    (b"\xff" * 20, "is not a safetensors file"),
    (with_header({"__metadata__": {"sluice.run": "[" * 100000}}), "damaged: its 'sluice.run'"),
    (with_header({"__metadata__": {"sluice.run": '{"seed": 1}'}}), "damaged: its 'sluice.run'"),
]


def test_a_malformed_file_is_refused_by_its_cause(ch, path):
    for contents, message in BAD_FILES:
        path.write_bytes(contents)
        with pytest.raises(
            (sluice.FormatError, sluice.UnsupportedError), match=rf"run\.safetensors: .*{message}"
        ):
            checkpoint.restore(ch, path)


def test_a_file_cut_anywhere_is_refused_and_changes_nothing(ch, path):
    checkpoint.save(ch, path, net=nn.Linear(ch, 2, 3), step=1)
    net = nn.Linear(ch, 2, 3)
    before = values(net.state_dict())
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(sluice.FormatError, match="is truncated"):
            checkpoint.restore(ch, path, net=net)
    assert_equal(values(net.state_dict()), before)


def test_tensors_larger_than_the_limit_go_both_ways(path):
    x = normal(0, 1500, 1024)
    with sluice.Runtime(memory="4M", threads=1) as runtime, runtime.channel() as ch:
        source = ch.put(x[:100])
        dropped = source + 1
        assert dropped.drop()
        checkpoint.save(ch, path, turned=ch.put(x).T, mask=ch.put(x.repeat(4) > 0), small=dropped)
        restored = values(checkpoint.restore(ch, path))
        assert runtime.stats()["memory_peak"] <= 4 << 20
    for name, array in {"turned": x.T, "mask": x.repeat(4) > 0, "small": x[:100] + 1}.items():
        assert_array_equal(restored[name], array)


# It would write 1 GiB, from a view of one number.
LONG_SAVE = """
import sys, numpy as np, sluice
ch = sluice.Runtime(threads=1).channel()
huge = ch.apply("Expand", np.float32(1), [1 << 14, 1 << 14])
sluice.checkpoint.save(ch, sys.argv[1], x=huge, step=2)
"""


def test_a_kill_during_a_save_leaves_the_previous_checkpoint(ch, path):
    def written(process):
        with open(f"/proc/{process.pid}/io") as counters:
            return int(dict(line.split() for line in counters)["wchar:"])

    checkpoint.save(ch, path, x=ch.put([1, 2]), step=1)
    before = path.read_bytes()
    with subprocess.Popen([sys.executable, "-B", "-c", LONG_SAVE, path]) as process:
        while process.poll() is None and written(process) < 1 << 20:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]
    assert checkpoint.restore(ch, path)["step"] == 1
