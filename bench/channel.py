"""Measures what one operation on a channel costs, from Python and from C, beside PyTorch.

The engines take turns, and each measurement follows an untimed pass of the same work.
"""

import argparse
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns as now
from typing import Any, NamedTuple

import numpy as np
import torch

import sluice
from scheduler import positive

# As in bench/channel.c.
TINY = 4
LARGE = 2**16
FIRST_SIDE = 1024
MOST_COMMANDS = 2**20


class Case(NamedTuple):
    key: str  # for the C program
    name: str
    adds: int
    length: int


def ones(rows: int, columns: int) -> Any:
    return np.ones((rows, columns), np.float32)


def add_many(x: Any, y: Any, count: int) -> Any:
    for _ in range(count):
        x = x + y
    return x


def chain(x: Any, y: Any, count: int, sync: Callable[[], None]) -> int:
    start = now()
    x = add_many(x, y, count)
    sync()
    elapsed = now() - start
    assert x.numpy()[0, 0] == count + 1
    return elapsed


def round_trips(x: Any, y: Any, count: int) -> int:
    start = now()
    for i in range(count):
        x = x + y
        assert x.numpy()[0, 0] == i + 2
    return now() - start


def slow_one(channel: sluice.Channel, products: int) -> sluice.Tensor:
    """A 1 that the worker takes a while to compute."""
    x = square = channel.put(ones(FIRST_SIDE, FIRST_SIDE))
    for _ in range(products):
        x = channel.apply("Min", x @ square, square)
    return x.max(keepdims=True)


def queued(channel: sluice.Channel, count: int, products: int = 8) -> int:
    """The time to issue the adds, and then to run them. The wait in between is left out.

    A tiny operation whose inputs are ready runs on the caller, so these get one that is not.
    """
    x, gate = channel.put(ones(1, TINY)), slow_one(channel, products)
    start = now()
    x = add_many(x, gate, count)
    issuing = now() - start
    if gate.residence != "pending":
        channel.sync()
        return queued(channel, count, 2 * products)
    gate.numpy()
    start = now()
    channel.sync()
    running = now() - start
    assert x.numpy()[0, 0] == count + 1
    return issuing + running


def from_python(case: Case, threads: int) -> float:
    def measure() -> int:
        if case.key == "queued":
            return queued(channel, case.adds)
        x, y = (channel.put(ones(1, case.length)) for _ in range(2))
        if case.key == "chain":
            return chain(x, y, case.adds, channel.sync)
        return round_trips(x, y, case.adds)

    with sluice.Runtime(threads=threads) as runtime:
        channel = runtime.channel(max_commands=MOST_COMMANDS if case.key == "queued" else None)
        measure()
        return measure() / case.adds


def from_pytorch(case: Case) -> float:
    def measure() -> int:
        x, y = torch.ones(1, case.length), torch.ones(1, case.length)
        if case.key in ("chain", "queued"):
            return chain(x, y, case.adds, lambda: None)
        return round_trips(x, y, case.adds)

    measure()
    return measure() / case.adds


def compare(case: Case, program: Path, threads: int, rounds: int) -> str:
    command = [str(program), case.key, str(case.adds), str(threads)]
    python: list[float] = []
    c: list[float] = []
    theirs: list[float] = []
    turns: list[tuple[Callable[[], float], list[float]]] = [
        (lambda: from_python(case, threads), python),
        (lambda: from_pytorch(case), theirs),
        (lambda: float(subprocess.check_output(command)), c),
    ]
    for _ in range(rounds):
        for measure, times in turns:
            times.append(measure())
        turns.reverse()
    cells = [case.name, f"{statistics.median(theirs):,.0f}"]
    for ours in (python, c):
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        cells.append(f"{statistics.median(ours):,.0f}")
        cells.append(f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return f"| {' | '.join(cells)} |"


def overlap(rounds: int) -> str:
    """With one compute thread, so that a second core is left for the caller's own Python."""

    def timed(products: int, steps: int) -> int:
        start = now()
        if products:
            slow_one(channel, products)
        add_many(0, 1, steps)
        channel.sync()
        return now() - start

    with sluice.Runtime(threads=1) as runtime:
        channel = runtime.channel()
        products = 8
        timed(products, 0)
        steps = 10**6 * timed(products, 0) // timed(0, 10**6)  # as long as the products take
        times = [
            (timed(products, 0), timed(0, steps), timed(products, steps)) for _ in range(rounds)
        ]
    worker, caller, both = (statistics.median(each) / 1e6 for each in zip(*times, strict=True))
    return (
        f"The worker's products alone take {worker:.0f} ms and the caller's loop alone "
        f"{caller:.0f} ms. Together they take {both:.0f} ms, "
        f"{both / (worker + caller):.2f} of the sum."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="built from bench/channel.c")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--adds", type=positive, default=100_000)
    options = parser.parse_args()
    if options.adds > MOST_COMMANDS // 2:
        parser.error(f"--adds can be at most {MOST_COMMANDS // 2}, to fit in the queue")
    torch.set_num_threads(options.threads)
    cases = [
        Case("chain", f"{options.adds:,} dependent tiny adds, one sync", options.adds, TINY),
        Case("queued", "the same, all through the queue", options.adds, TINY),
        Case("tiny", "round trip: a tiny add, and its value", 10_000, TINY),
        Case("large", f"round trip through the worker: {LARGE:,} elements", 1000, LARGE),
    ]
    print(f"Nanoseconds an add; medians of {options.rounds} rounds, {options.threads} threads.")
    print("\n| Case | PyTorch | From Python | Ratio (range) | From C | Ratio (range) |")
    print("|---|--:|--:|---|--:|---|")
    for case in cases:
        print(compare(case, options.program.resolve(), options.threads, options.rounds), flush=True)
    print(f"\n{overlap(options.rounds)}")


if __name__ == "__main__":
    main()
