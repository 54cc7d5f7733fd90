"""Random graphs give the same bits at every limit from their minimum up, and stay within it.

SLUICE_TEST_SEEDS=FIRST:END runs other seeds than the usual ones.
"""

import collections
import json
import os
import random

import numpy as np
import pytest
from large_graphs import LargeGraph
from random_graphs import bits

import sluice

FIRST, END = map(int, os.environ.get("SLUICE_TEST_SEEDS", "0:30").split(":"))
FOUND_FAULTS = (
    118,
    300,
)  # a later segment's weights took room that the next run's first one needed


class Subject:
    """A graph, its answer with no limit, and one way of running it."""

    def __init__(self, seed, folder):
        graph = LargeGraph(seed)
        self.path, self.feeds = folder / "model.onnx", graph.feeds
        self.path.write_bytes(graph.model())
        with sluice.Runtime(threads=1) as runtime:
            self.expected = runtime.load(self.path).run(self.feeds, trace=True)
            self.ample = runtime.stats()["memory_peak"]
        self.threads = 1 + seed % 3
        self.spill = folder / "missing" if seed % 4 == 3 else folder
        self.gives_outputs = seed % 5 != 4

    def runtime(self, limit):
        return sluice.Runtime(memory=limit, threads=self.threads, spill=self.spill)

    def run(self, limit, runs=1, trace=False):
        """Checks the answer and the peak. Returns the outputs and the counters."""
        with self.runtime(limit) as runtime:
            model = runtime.load(self.path)
            for _ in range(runs):
                out = {name: np.full_like(y, np.nan) for name, y in self.expected.items()}
                outputs = model.run(self.feeds, out=out if self.gives_outputs else {}, trace=trace)
                assert bits(outputs) == bits(self.expected), f"wrong at {limit} bytes"
            assert runtime.stats()["memory_peak"] <= limit
            return outputs, runtime.stats()

    def minimum(self):
        """A refusal in loading or in an early segment names only a lower bound."""
        limit = 1
        while limit < 2 * self.ample + 2**22:
            try:
                self.run(limit)
                return limit
            except sluice.BudgetError as error:
                assert error.minimum_bytes > limit
                limit = error.minimum_bytes
        raise AssertionError("the minimum keeps growing")


def count_steps(trace):
    """For each node and operator: how often it was run, and the arithmetic in all of that."""
    turns, flops = collections.Counter(), collections.Counter()
    for event in json.loads(trace)["traceEvents"]:
        if event.get("cat") == "operator":
            step = event["args"]["node"], event["name"]
            turns[step] += 1
            flops[step] += event["args"].get("flops", 0)
    return turns, flops


def test_the_graphs_are_swept_spilled_and_recomputed(tmp_path):
    seen = set()
    for seed in range(40):
        subject = Subject(seed, tmp_path)
        outputs, stats = subject.run(subject.minimum() * 21 // 20, trace=True)  # room for a trace
        turns, flops = count_steps(outputs.trace)
        _, needed = count_steps(subject.expected.trace)
        signs = {
            "swept": max(turns.values()) >= 16,
            "spilled": stats["bytes_spilled"] > 0,
            "recomputed": any(flops[step] > 1.5 * needed[step] for step in flops),
        }
        seen |= {name for name, shown in signs.items() if shown}
        if len(seen) == len(signs):
            break
    assert seen == {"swept", "spilled", "recomputed"}


@pytest.mark.parametrize("seed", sorted({*range(FIRST, END), *FOUND_FAULTS}))
def test_every_limit_from_the_minimum_up_gives_the_same_bits(seed, tmp_path):
    subject = Subject(seed, tmp_path)
    minimum = subject.minimum()
    with pytest.raises(sluice.BudgetError) as refusal:
        subject.run(minimum - 1)
    assert refusal.value.minimum_bytes == minimum

    subject.run(minimum, runs=2)
    chance = random.Random(seed)
    for share in (0.01, 0.1, 0.3, 1):
        subject.run(minimum + chance.randint(1, int(share * max(subject.ample - minimum, 2**20))))
