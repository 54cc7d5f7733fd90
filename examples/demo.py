"""Ranks sentences against a question with all-MiniLM-L6-v2, and shows the time and memory taken."""

import os
import sys
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sluice

Arrays = dict[str, NDArray[Any]]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model.onnx", "tokenizer.json")
HUB_PATIENCE_SECONDS = 10
MEBIBYTE = 1 << 20

QUESTION = "How can I run a large neural network on a computer with little memory?"
SENTENCES = (
    "The bakery on the corner sells out of bread by nine.",
    "A sluice gate controls how much water enters a canal.",
    "Streaming a model's weights from disk keeps its RAM use low.",
    "She has a poor memory for names.",
    "Deep learning models are trained by gradient descent.",
)


def check_hub(url: str) -> None:
    """Raises OSError unless the hub answers soon; its own client can retry for minutes."""
    failures: list[OSError] = []

    def ask() -> None:
        try:
            urllib.request.urlopen(urllib.request.Request(url, method="HEAD")).close()
        except OSError as error:
            failures.append(error)

    # A thread, because a socket's timeout does not cover the name look-up.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(HUB_PATIENCE_SECONDS)
    if thread.is_alive():
        raise TimeoutError(f"no answer in {HUB_PATIENCE_SECONDS} seconds")
    if failures:
        raise failures[0]


def fetch() -> list[str]:
    """Returns the paths of FILES, downloading those that the hub's cache lacks."""
    from huggingface_hub import hf_hub_download, hf_hub_url, is_offline_mode, try_to_load_from_cache

    cached = [try_to_load_from_cache(REPOSITORY, file) for file in FILES]
    if all(isinstance(path, str) for path in cached):
        return [str(path) for path in cached]
    if is_offline_mode():
        raise ConnectionError("HF_HUB_OFFLINE is set")
    check_hub(hf_hub_url(REPOSITORY, FILES[-1]))
    print(f"Downloading {REPOSITORY}", file=sys.stderr)
    return [hf_hub_download(REPOSITORY, file) for file in FILES]


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def run(source: str | bytes, inputs: Arrays) -> tuple[Arrays, str]:
    """Runs a model once, and returns its outputs and a description of what that took."""
    start = time.perf_counter()
    with sluice.Runtime() as runtime:
        outputs = runtime.load(source).run(inputs)
        seconds = time.perf_counter() - start
        peak_bytes = runtime.stats()["memory_peak"]
    model_bytes = len(source) if isinstance(source, bytes) else os.path.getsize(source)
    return outputs, (
        f"Model size       {model_bytes / MEBIBYTE:7.1f} MiB\n"
        f"Load and run     {seconds * 1e3:7.1f} ms\n"
        f"Runtime's peak   {peak_bytes / MEBIBYTE:7.1f} MiB\n"
        f"Process's peak   {peak_resident_bytes() / MEBIBYTE:7.1f} MiB, with Python and its modules"
    )


def rank_sentences(model_path: str, tokenizer_path: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.enable_padding()  # to the longest sentence, not the file's fixed length
    encodings = tokenizer.encode_batch([QUESTION, *SENTENCES])
    inputs = {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }
    outputs, cost = run(model_path, inputs)

    # A sentence's embedding is the direction of the mean of its tokens, padding left out.
    embeddings = (outputs["last_hidden_state"] * inputs["attention_mask"][:, :, None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    similarities = embeddings[1:] @ embeddings[0]

    print(f"{REPOSITORY}: cosine similarity to\n\n  {QUESTION}\n")
    for similarity, sentence in sorted(zip(similarities, SENTENCES, strict=True), reverse=True):
        print(f"  {similarity:6.3f}  {sentence}")
    print(f"\n{cost}")


def build_classifier(weights: Arrays) -> bytes:
    """Returns the ONNX file for softmax(relu(x @ w1 + b1) @ w2 + b2)."""
    from onnx import TensorProto, helper, numpy_helper

    features, classes = weights["w1"].shape[0], weights["w2"].shape[1]
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w1"], ["product1"]),
            helper.make_node("Add", ["product1", "b1"], ["sum1"]),
            helper.make_node("Relu", ["sum1"], ["hidden"]),
            helper.make_node("MatMul", ["hidden", "w2"], ["product2"]),
            helper.make_node("Add", ["product2", "b2"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"], axis=-1),
        ],
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", features])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", classes])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def run_classifier() -> bool:
    """Runs a small network with random weights, and returns whether NumPy agrees with it."""
    random = np.random.default_rng(0)
    shapes = {"w1": (256, 1024), "b1": (1024,), "w2": (1024, 10), "b2": (10,)}
    weights = {
        name: random.normal(0, 0.06, shape).astype(np.float32) for name, shape in shapes.items()
    }
    x = random.standard_normal((4, 256), np.float32)
    outputs, cost = run(build_classifier(weights), {"x": x})
    probabilities = outputs["probabilities"]

    hidden = np.maximum(x.astype(np.float64) @ weights["w1"] + weights["b1"], 0)
    exponentials = np.exp(hidden @ weights["w2"] + weights["b2"])
    expected = exponentials / exponentials.sum(axis=1, keepdims=True)
    difference = float(np.abs(probabilities - expected).max())
    agrees = difference <= 1e-5

    for number, row in enumerate(probabilities):
        print(f"  input {number}: class {row.argmax()}, probability {row.max():.3f}")
    verdict = "Matches NumPy" if agrees else "DOES NOT MATCH NumPy"
    print(f"\n{verdict}: the largest difference is {difference:.1e}.\n\n{cost}")
    return agrees


def main() -> int:
    try:
        model_path, tokenizer_path = fetch()
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        print(f"Could not fetch {REPOSITORY} from Hugging Face: {error}")
        print("Running a small classifier with random weights instead.\n")
        return 0 if run_classifier() else 1
    rank_sentences(model_path, tokenizer_path)
    return 0


if __name__ == "__main__":
    sys.exit(main())
