"""Checks that Sluice agrees with ONNX Runtime, and gives the same bits however it is run."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import models
from engines import TOLERANCE, OnnxRuntime, Sluice, relative_error, same_bits

THREAD_COUNTS = (1, 2, 3)
# Batch and length: the benchmark's shape, then shapes that leave tails in every kernel's tiles.
TEXT_SHAPES = ((1, models.DEFAULT_LENGTH), (1, 7), (3, 33), (2, 200))
IMAGE_BATCHES = (1, 2)


def cases(name: str) -> dict[str, models.Arrays]:
    if name in models.TEXT_MODELS:
        return {
            f"{batch}x{length}": models.make_inputs(name, batch, length)
            for batch, length in TEXT_SHAPES
        }
    return {f"batch {batch}": models.make_inputs(name, batch) for batch in IMAGE_BATCHES}


def sluice_runs(path: Path, inputs: models.Arrays) -> Iterator[tuple[str, models.Arrays]]:
    """Yields the outputs of each way of running that promises the same bits."""
    for threads in THREAD_COUNTS:
        with closing(Sluice(path, threads)) as engine:
            yield f"threads={threads} streamed", engine.run(inputs)
            engine.warm(inputs)
            yield f"threads={threads} warmed", engine.run(inputs)


def check(path: Path, inputs: models.Arrays, expected: models.Arrays) -> tuple[bool, str]:
    """Returns whether one case passed, and what was found."""
    try:
        (baseline_label, baseline), *others = sluice_runs(path, inputs)
    except Exception as failure:  # one model's failure should not hide the others' results
        return False, f"{type(failure).__name__}: {failure}"
    error = relative_error(baseline, expected)
    different = [label for label, outputs in others if not same_bits(outputs, baseline)]
    if different:
        return (
            False,
            f"error {error:.1e}, bits differ from {baseline_label}: {', '.join(different)}",
        )
    return error <= TOLERANCE, f"error {error:.1e}, same bits in {1 + len(others)} runs"


def verify(path: Path) -> Iterator[tuple[bool, str, str]]:
    """Yields whether it passed, its label and what was found, for each case of one file."""
    try:
        inputs = cases(models.name_of(path))
        with closing(OnnxRuntime(path, threads=2)) as reference:
            expected = {label: reference.run(arrays) for label, arrays in inputs.items()}
    except Exception as failure:  # ONNX Runtime's errors share no other base class
        yield False, "", f"no reference result: {failure}"
        return
    for label, arrays in inputs.items():
        passed, finding = check(path, arrays, expected[label])
        yield passed, label, finding


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="files made by models.py (default: all in the folder)",
    )
    parser.add_argument(
        "--export", action="store_true", help="first make each model at each exporter and opset"
    )
    models.add_folder_option(parser)
    options = parser.parse_args()

    exported = not options.export or models.ensure_all(models.NAMES, options.folder, models.MATRIX)
    found = sorted(options.folder.glob("*.onnx"))
    files = options.files or [f for f in found if f.name.split(".")[0] not in models.ON_REQUEST]
    if not files:
        parser.error(f"no models in {options.folder}; run bench/models.py or give --export")

    width = max(len(path.name) for path in files)
    verdicts = []
    for path in files:
        for passed, label, finding in verify(path):
            verdict = "ok  " if passed else "FAIL"
            print(f"{verdict}  {path.name:{width}}  {label:7}  {finding}", flush=True)
            verdicts.append(passed)
    print(f"{sum(verdicts)} of {len(verdicts)} cases passed")
    return 0 if exported and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
