"""Compares the cost of scheduling a task with oneTBB's, and of a tiny operator with ONNX Runtime's.

Every measurement is a fresh process, so one engine is alive at a time, and they take turns.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SIDE = 128
LENGTH = 1000

Command = list[str | Path]


class Case(NamedTuple):
    """Each command takes THREADS and RUNS after these arguments, and prints each run's time."""

    name: str
    tasks: int
    ours: Command
    rival: str
    theirs: Command


def list_cases(programs: Path) -> list[Case]:
    def chain(operator: str, remark: str = "") -> Case:
        script: Command = [sys.executable, Path(__file__).with_name("chain.py")]
        return Case(
            f"chain of {LENGTH:,} 4x4 {operator} nodes{remark}",
            LENGTH,
            [*script, "sluice", operator, str(LENGTH)],
            "ONNX Runtime",
            [*script, "onnxruntime", operator, str(LENGTH)],
        )

    wavefront = Case(
        f"{SIDE}x{SIDE} wavefront of empty tasks",
        SIDE * SIDE,
        [programs / "wavefront-sluice", str(SIDE)],
        "oneTBB",
        [programs / "wavefront-tbb", str(SIDE)],
    )
    return [wavefront, chain("MatMul"), chain("Softmax"), chain("Add", ", which Sluice fuses")]


def median_run(command: Command, threads: int, runs: int) -> float:
    """Returns nanoseconds. As many runs again come first, to settle, and are left out."""
    arguments = [*command, str(threads), str(2 * runs)]
    output = subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout
    return statistics.median(map(int, output.split()[runs:]))


def compare(case: Case, threads: int, rounds: int, runs: int) -> str:
    ours: list[float] = []
    theirs: list[float] = []
    turns = [(case.ours, ours), (case.theirs, theirs)]
    for _ in range(rounds):
        for command, times in turns:
            times.append(median_run(command, threads, runs) / case.tasks)
        turns.reverse()
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return (
        f"| {case.name} | {statistics.median(ours):.1f} "
        f"| {case.rival} | {statistics.median(theirs):.1f} "
        f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help="where the wavefronts are")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--runs", type=positive, default=200, help="timed in each round")
    parser.add_argument("--only", default="", help="the cases whose name contains this")
    options = parser.parse_args()
    print(f"Medians of {options.rounds} rounds of {options.runs} runs, {options.threads} threads.")
    print("\n| Graph | Sluice, ns a node | Beside | ns a node | Ratio (range) |")
    print("|---|--:|---|--:|---|")
    for case in list_cases(options.programs.resolve()):
        if options.only in case.name:
            print(compare(case, options.threads, options.rounds, options.runs), flush=True)


if __name__ == "__main__":
    main()
