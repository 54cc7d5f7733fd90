"""What channels add to a fresh process's resident size. Run a scenario by hand with

test_channel_memory.py SCENARIO SIZE
"""

import json
import subprocess
import sys

import numpy as np
from test_sharing import MIB, measures_rss, size

import sluice

LIMIT = 128 * MIB
TENSOR_BYTES = 4 * MIB


def in_fresh_process(scenario, count):
    command = [sys.executable, __file__, scenario.__name__, str(count)]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300)
    return json.loads(done.stdout)


def read_back_in_reverse(count):
    """Half of the tensors are put, and so have to be swapped; the others have recipes."""
    ramp = np.arange(TENSOR_BYTES // 4, dtype=np.float32)
    mine = ramp.copy()
    baseline = size("VmRSS") + TENSOR_BYTES  # the copy that `numpy` returns is the caller's too
    with sluice.Runtime(memory=LIMIT, threads=2) as runtime:
        channel = runtime.channel()
        tensors = []
        for i in range(count):
            tensors.append(tensors[-1] + 1 if i % 2 else channel.put(np.add(ramp, i, out=mine)))
        for i in reversed(range(count)):
            assert np.subtract(tensors[i].numpy(), ramp, out=mine).min() == mine.max() == i
        return {"growth": size("VmHWM") - baseline, **runtime.stats()}


def restore_a_dropped_chain(count):
    baseline = size("VmRSS")
    with sluice.Runtime(memory=LIMIT, threads=2) as runtime:
        chain = [runtime.channel().put(np.zeros(1000, np.float32))]
        for _ in range(count):
            chain.append(chain[-1] + 1)
            assert len(chain) == 2 or chain[-2].drop()
        assert chain[-1].drop()
        chain[0].channel.sync()
        assert all(tensor.residence == "dropped" for tensor in chain[1:])
        before = runtime.stats()["recomputed"]
        assert (chain[-1].numpy() == count).all()
        restored = runtime.stats()["recomputed"] - before
        return {"growth": size("VmHWM") - baseline, "restored": restored}


def loop(count):
    """With no limit, so that nothing but the channel keeps it flat."""
    with sluice.Runtime(threads=2) as runtime:
        channel = runtime.channel()
        small, large = (channel.put(np.zeros(length, np.float32)) for length in (4, 20_000))
        one, sizes = channel.put(np.float32(1)), []
        for _ in range(10):
            for _ in range(count // 10_000):
                for _ in range(999):
                    small = small + one
                large = large + one
            channel.sync()
            sizes.append(size("VmRSS"))
        assert (small.numpy() == count // 1000 * 999).all()
        assert (large.numpy() == count // 1000).all()
        return {"growth": max(sizes) - sizes[0]}


@measures_rss
def test_tensors_of_four_times_the_limit_are_read_back_in_reverse_within_it():
    result = in_fresh_process(read_back_in_reverse, 4 * LIMIT // TENSOR_BYTES)
    assert result["growth"] <= LIMIT
    assert result["swapped_out"] > 0


@measures_rss
def test_a_dropped_chain_of_a_hundred_thousand_is_restored_within_the_limit():
    result = in_fresh_process(restore_a_dropped_chain, 100_000)
    assert result["restored"] == 100_000
    assert result["growth"] <= LIMIT + 100_000 * 100  # Python's objects are the caller's


@measures_rss
def test_a_long_loop_leaves_memory_flat():
    assert in_fresh_process(loop, 1_000_000)["growth"] < MIB


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
