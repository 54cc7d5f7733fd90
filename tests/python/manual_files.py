"""The small models and inputs that the manual's examples find in their folder."""

import numpy as np
from onnx import ModelProto, helper
from PIL import Image
from serving import model_file, noise, port, times

node = helper.make_node

SCRIPT = """
import numpy, onnxruntime
onnxruntime.InferenceSession("model.onnx").run(None, {"x": numpy.load("x.npy")})
"""


def classifier():
    """What docs/running.md exports from PyTorch."""
    nodes = [
        node("Gemm", ["x", "0.weight", "0.bias"], ["linear"], transB=1),
        node("Relu", ["linear"], ["relu"]),
        node("Gemm", ["relu", "2.weight", "2.bias"], ["y"], transB=1),
    ]
    shapes = {"0.weight": (32, 16), "0.bias": (32,), "2.weight": (4, 32), "2.bias": (4,)}
    weights = {name: noise(shape, seed) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    file = model_file(nodes, [port("x", ["batch", 16])], [port("y", ["batch", 4])], **weights)
    return file + ModelProto(producer_name="pytorch").SerializeToString()  # messages merge


def large():
    """64 MiB of weights."""
    names = ["x", *(f"h{layer}" for layer in range(15)), "y"]
    nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(16)]
    weight = noise((1024, 1024)) / 32
    weights = {f"w{i}": np.roll(weight, i) for i in range(16)}
    ports = [port("x", ["batch", 1024])], [port("y", ["batch", 1024])]
    return model_file(nodes, *ports, **weights)


def ranker(side, scores):
    """Takes a picture, and gives these scores whatever it shows."""
    nodes = [node("ReduceMean", ["pixels"], ["mean"], keepdims=0)]
    nodes += [node("Mul", ["mean", "zero"], ["none"]), node("Add", ["none", "scores"], ["logits"])]
    ports = [port("pixels", [1, 3, side, side])], [port("logits", [1, len(scores)])]
    return model_file(nodes, *ports, zero=np.float32(0), scores=np.float32([scores]))


def write_for_the_command_line(folder):
    ports = [port("a", [2, 3]), port("b", [2, 3])], [port("sum", [2, 3])]
    (folder / "add.onnx").write_bytes(model_file([node("Add", ["a", "b"], ["sum"])], *ports))
    np.save(folder / "a.npy", np.float32([[1, 2, 3], [4, 5, 6]]))
    np.save(folder / "b.npy", np.float32([[10, 20, 30], [-40, -50, -60]]))
    (folder / "pets.onnx").write_bytes(ranker(8, [2, 0, 3]))
    (folder / "pets.txt").write_text("beagle\ngoldfish\ntabby\n")
    (folder / "resnet50.onnx").write_bytes(ranker(224, range(1000)))
    (folder / "imagenet.txt").write_text("".join(f"class {i}\n" for i in range(1000)))
    for name in ("cat.jpg", "cat.png"):
        Image.new("RGB", (320, 240), "orange").save(folder / name)


def write(folder):
    (folder / "model.onnx").write_bytes(classifier())
    (folder / "large.onnx").write_bytes(large())
    (folder / "double.onnx").write_bytes(times(2))
    (folder / "script.py").write_text(SCRIPT)
    np.save(folder / "x.npy", noise((2, 16)))
    np.save(folder / "rows.npy", noise((8, 1024)))
    write_for_the_command_line(folder)
