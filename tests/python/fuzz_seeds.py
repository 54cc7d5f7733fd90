"""Writes the fuzzers' seeds and dictionaries: `fuzz_seeds.py FOLDER [TARGET]...`.

Most ONNX seeds are the small models that the tests of operators and passes load, recorded as those
tests run.
"""

import hashlib
import io
import itertools
import json
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from large_graphs import LargeGraph
from onnx import TensorProto, helper, numpy_helper
from random_graphs import RandomGraph
from typed_graphs import TypedGraph

import sluice

ROOT = Path(__file__).resolve().parents[2]
RECORDED = ("ops_*", "control*", "fusion", "half", "loading", "opsets", "passes", "types")
LARGEST_SEED = 24_000  # bytes
DTYPES = ("?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")
SHAPES = ((), (0,), (5,), (2, 3), (3, 0, 2), (2, 3, 2, 2))

# The strings in these are a target's dictionary.
SOURCES = {
    "onnx": ["src/ops/**/*.c", "src/graph/**/*.c", "src/formats/onnx_external.c"],
    "value": ["src/formats/npy.c", "src/formats/identify.c"],
    "safetensors": ["src/formats/safetensors.[ch]", "src/formats/json.c"],
    "request": [f"apps/server/{name}.c" for name in ("request", "elements", "datatypes")],
}
JSON_WORDS = ["null", "true", "[]", "{}", "\\u0000", "\\ud83d\\ude00", "1e400", "-0.5E-7"]
LARGE_NUMBERS = [str(2**bits - less) for bits in (31, 32, 40, 63, 64) for less in (0, 1)]


def arrays():
    for index, (dtype, shape) in enumerate(itertools.product(DTYPES, SHAPES)):
        yield np.asarray(np.random.default_rng(index).integers(0, 4, shape), dtype)


def value_seeds():
    for index, array in enumerate(arrays()):
        file = io.BytesIO()
        stored = array.astype(array.dtype.newbyteorder("<>"[index % 5 == 0]), "CF"[index % 4 == 1])
        np.lib.format.write_array(file, stored, version=(1 + index % 3, 0))
        yield file.getvalue()
        yield numpy_helper.from_array(array, "x").SerializeToString()
    for number in helper.get_all_tensor_dtypes():
        dtype = helper.tensor_dtype_to_np_dtype(number)
        if number != TensorProto.STRING:
            yield helper.make_tensor("x", number, [2, 3], np.ones(6, dtype)).SerializeToString()
            yield numpy_helper.from_array(np.ones(5, dtype)).SerializeToString()


def groups_of_arrays():
    """Named arrays, a few at a time."""
    every = list(arrays())
    for first in range(len(every)):
        yield {f"x{i}\N{GREEK SMALL LETTER PI}": x for i, x in enumerate(every[first::29])}


def type_name(array, prefixes):
    kind = array.dtype.kind
    return "BOOL" if kind == "b" else f"{prefixes['uif'.index(kind)]}{array.itemsize * 8}"


def safetensors_seeds():
    for index, group in enumerate(groups_of_arrays()):
        header, data = {}, b""
        if index % 2:
            header["__metadata__"] = {"sluice.format_version": "1", "note": 'a "b"\n'}
        for name, array in group.items():
            offsets = [len(data), len(data := data + array.tobytes())]
            dtype = type_name(array, "UIF")
            header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
            if index % 5 == 0:
                header[name]["other"] = [{"a": None}, -1.5e30, True]
        text = json.dumps(header, ensure_ascii=index % 3 == 0).encode()
        yield len(text).to_bytes(8, "little") + text + data


def request_seeds():
    for index, group in enumerate(groups_of_arrays()):
        inputs, binary = [], b""
        for form, (name, array) in enumerate(group.items(), index):
            datatype = type_name(array, ("UINT", "INT", "FP"))
            inputs.append({"name": name, "datatype": datatype, "shape": array.shape})
            if form % 3 == 0:
                inputs[-1]["parameters"] = {"binary_data_size": array.nbytes}
                binary += array.tobytes()
            else:
                nested = form % 3 == 1 and array.ndim > 0
                inputs[-1]["data"] = (array if nested else array.ravel()).tolist()
        request = {"inputs": inputs}
        if index % 2:
            request["id"] = "first"
            request["parameters"] = {"priority": 2, "timeout": 9, "binary_data_output": index < 9}
            request["outputs"] = [{"name": "y", "parameters": {"binary_data": True}}]
        yield json.dumps(request).encode() + b"\0" + binary


def random_models(count):
    for seed in range(count):
        typed, plain = TypedGraph(seed), RandomGraph(2 * seed)
        yield with_defaults(typed.model(), typed.feeds).SerializeToString()
        yield with_defaults(onnx.load_from_string(plain.model()), plain.feeds).SerializeToString()


def with_defaults(model, feeds):
    """Makes short inputs into initializers that a run may override. They are sizes, indices and
    scales, which the target could not make up."""
    for port in model.graph.input:
        array = feeds.get(port.name)
        if isinstance(array, np.ndarray) and array.size <= (64 if array.dtype.kind == "i" else 2):
            model.graph.initializer.append(numpy_helper.from_array(array, port.name))
    return model


def likeness(model):
    nodes = model.graph.node
    return frozenset((node.op_type, *(each.name for each in node.attribute)) for node in nodes)


class Recorder:
    """A pytest plug-in. It keeps a few models for each set of operators and attributes."""

    def __init__(self):
        self.models, self.counts = [], Counter()

    def keep(self, source, feeds):
        try:
            data = source if isinstance(source, bytes) else Path(source).read_bytes()
            if len(data) > LARGEST_SEED:
                return
            model = onnx.ModelProto.FromString(data)
            key = likeness(model), feeds is None
            self.counts[key] += 1
            if self.counts[key].bit_count() == 1:
                self.models.append(with_defaults(model, feeds or {}).SerializeToString())
        except (OSError, TypeError, ValueError, DecodeError):
            pass  # a test of bad input

    @pytest.fixture(autouse=True)
    def record(self, monkeypatch):
        load, run, sources = sluice.Runtime.load, sluice.Model.run, {}

        def recording_load(runtime, source, **options):
            try:
                model = load(runtime, source, **options)
            except sluice.Error:
                self.keep(source, None)
                raise
            sources[id(model)] = source
            return model

        def recording_run(model, feeds, **options):
            self.keep(sources.pop(id(model), None), feeds)
            return run(model, feeds, **options)

        monkeypatch.setattr(sluice.Runtime, "load", recording_load)
        monkeypatch.setattr(sluice.Model, "run", recording_run)


def onnx_seeds():
    recorder = Recorder()
    files = [path for name in RECORDED for path in Path(__file__).parent.glob(f"test_{name}.py")]
    if pytest.main(["-q", "-x", *map(str, sorted(files))], [recorder]):
        sys.exit("the tests that give the seeds have failed")
    models = [*random_models(100), *(LargeGraph(seed).model() for seed in range(30))]
    return recorder.models + [model for model in models if len(model) <= LARGEST_SEED]


def dictionary(target):
    text = "".join(path.read_text() for each in SOURCES[target] for path in ROOT.glob(each))
    words = set(re.findall(r'"([\w.:<>|-]{2,40})"', text))
    if target in ("safetensors", "request"):
        words |= {f'"{word}"' for word in words} | set(JSON_WORDS)
    if target != "onnx":
        words |= set(LARGE_NUMBERS)
    return "".join(f"{json.dumps(word)}\n" for word in sorted(words))


def write_seeds(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


SEEDS = {
    "onnx": onnx_seeds,
    "value": value_seeds,
    "safetensors": safetensors_seeds,
    "request": request_seeds,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or SEEDS:
        write_seeds(Path(sys.argv[1], name, "corpus"), SEEDS[name]())
        Path(sys.argv[1], name, "dictionary").write_text(dictionary(name))
