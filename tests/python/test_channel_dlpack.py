"""Sharing memory with NumPy and PyTorch over DLPack."""

import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sluice

A = np.arange(2**12, dtype=np.float32).reshape(4, 32, 32)
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.swapaxes(0, 2),
    "sliced": lambda a: a[1:, ::2, 3],
    "scalar": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:0],
}


class Legacy:
    """A producer from before the versioned capsules."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


@pytest.fixture
def rt(tmp_path):
    with sluice.Runtime(threads=2, spill=tmp_path) as runtime:
        yield runtime


@pytest.fixture
def ch(rt):
    return rt.channel()


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def freed(array):
    event = threading.Event()
    weakref.finalize(array, event.set)
    return event


@pytest.mark.parametrize("offer", [lambda x: x, Legacy], ids=["versioned", "legacy"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_round_trip_copies_nothing(ch, view, offer):
    array = view(A)
    x = ch.from_dlpack(offer(array))
    back = np.from_dlpack(offer(x))
    assert_array_equal((x + 1).numpy(), array + 1, strict=True)
    assert_array_equal(back, array, strict=True)
    assert array.size == 0 or (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)


@pytest.mark.parametrize("code", "?bBhHiIlLefd")
def test_every_type(ch, code):
    array = A[0, 0].astype(code)
    assert_array_equal(ch.from_dlpack(array).numpy(), array, strict=True)
    assert_array_equal(np.from_dlpack(ch.put(array)), array, strict=True)


def test_reversed_and_broadcast_arrays_are_wrapped(ch):
    for array in (A[::-1, :, ::-3], np.broadcast_to(A[0, 0], (5, 32))):
        x = ch.from_dlpack(array)
        assert_array_equal(x.sum(0), array.sum(0))
        assert np.shares_memory(np.from_dlpack(x, copy=False), A)


def test_a_loan_is_read_only_and_a_copy_is_the_consumers(ch):
    x = ch.put(A) + 1
    lent, own = np.from_dlpack(x), np.from_dlpack(x, copy=True)
    assert not lent.flags.writeable
    assert np.shares_memory(lent, np.from_dlpack(x))
    own[...] = 0
    assert_array_equal(x, A + 1)


def test_updating_in_place_changes_neither_a_loan_nor_a_wrapped_array(ch):
    array = A.copy()
    x, y = ch.from_dlpack(array), ch.put(A) + 0
    lent = np.from_dlpack(y)
    x += 1
    y += 1
    assert_array_equal([x, y, array, lent], [A + 1, A + 1, A, A])


def test_a_loan_restores_the_tensor_and_outlasts_the_runtime(rt, ch):
    x = ch.put(A) * 2
    assert x.drop()
    lent = np.from_dlpack(x)
    x.swap_out()
    x.delete()
    rt.close()
    assert_array_equal(lent, A * 2)


@pytest.mark.parametrize("offer", [lambda x: x, Legacy], ids=["versioned", "legacy"])
def test_the_producer_gets_its_memory_back_after_the_last_use(ch, offer):
    array = A.copy()
    was_freed = freed(array)
    x = ch.from_dlpack(offer(array))
    unused = [x.__dlpack__(), x.__dlpack__(max_version=(1, 0))]
    del array, x
    ch.sync()
    assert not was_freed.is_set()
    unused.clear()
    assert was_freed.wait(60)


def test_the_last_loan_may_end_a_runtime_whose_deleter_needs_the_gil():
    array = A.copy()
    was_freed = freed(array)
    inner = sluice.Runtime().channel().from_dlpack(array)
    lent = np.from_dlpack(sluice.Runtime().channel().from_dlpack(inner))
    del array, inner, lent
    assert was_freed.wait(60)


def test_a_capsule_is_used_once(ch):
    capsule = A.__dlpack__()
    assert_array_equal(ch.from_dlpack(capsule), A)
    with pytest.raises(sluice.ExchangeError, match="unused"):
        ch.from_dlpack(capsule)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.ones(2, np.complex64), "type of element"),
        (lambda: np.ones((1,) * 9), "more axes"),
        (lambda: np.ones(2, ">f4"), "byte order"),
        (lambda: np.ndarray(2, np.float32, bytearray(12), 1), "not aligned"),
    ],
)
def test_an_array_that_is_refused_is_not_kept(ch, make, message):
    array = make()
    was_freed = freed(array)
    with pytest.raises(sluice.ExchangeError, match=message):
        ch.from_dlpack(array)
    del array
    assert was_freed.is_set()


def test_what_cannot_be_lent_is_an_error(ch):
    with pytest.raises(sluice.ArgumentError, match="Reshape"):
        np.from_dlpack(ch.put(A).reshape(5))
    with pytest.raises(BufferError, match="only on the CPU"):
        ch.put(A).__dlpack__(dl_device=(2, 0))


def test_the_interpreter_exits_with_memory_lent_both_ways(run_script):
    script = """
        ch = sluice.Runtime().channel()
        kept = [np.from_dlpack(ch.from_dlpack(np.ones(10**5)) * 2) for _ in range(20)]
        kept += [ch.from_dlpack(array) for array in kept]
        for _ in range(200):
            ch.from_dlpack(np.ones(10**5)).sum()
        print("done")
        """
    assert run_script(script) == ["done"]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_round_trip_with_pytorch_copies_nothing(ch, torch, view):
    theirs = view(torch.tensor(A))
    x = ch.from_dlpack(theirs)
    back = torch.from_dlpack(x)
    assert torch.equal(torch.from_dlpack(x * 2), theirs * 2)
    assert back.data_ptr() == theirs.data_ptr() or theirs.numel() == 0


def test_pytorch_is_given_no_negative_strides(ch, torch):
    assert_array_equal(torch.from_dlpack(ch.put(A)[::-1, :, ::-2]), A[::-1, :, ::-2])


def test_bfloat16_goes_to_and_from_pytorch(ch, torch):
    theirs = torch.arange(6, dtype=torch.bfloat16)
    x = ch.from_dlpack(theirs)
    assert torch.equal(torch.from_dlpack(x + x), theirs * 2)


def test_put_takes_a_snapshot_of_a_pytorch_tensor(ch, torch):
    theirs = torch.tensor(A)
    x = ch.put(theirs.mT)
    theirs.zero_()
    assert_array_equal(x.numpy(), A.swapaxes(1, 2), strict=True)
