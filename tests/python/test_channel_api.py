"""Channels from Python: commands, errors by level, and the ends of things."""

import contextlib
import copy
import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from failures import BAD_INDEX, WHEN, failing
from numpy.testing import assert_allclose, assert_array_equal

import sluice

A = np.arange(6, dtype=np.float32).reshape(2, 3)
LARGE = np.arange(2**16, dtype=np.float32)


@pytest.fixture
def rt(tmp_path):
    with sluice.Runtime(threads=2, spill=tmp_path) as runtime:
        yield runtime


@pytest.fixture
def ch(rt):
    return rt.channel()


def assert_value(tensor, expected):
    assert_array_equal(tensor.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "array", [A, A.T, A[::-1, ::2], A.astype(">f4"), A[:0], A > 2, LARGE, np.array(3)]
)
def test_put_takes_a_snapshot(ch, array):
    given = array.copy(order="K")
    x, strided = ch.put(given), ch.put(array)
    given[...] = 1
    for tensor in (x, strided):
        assert (tensor.shape, tensor.ndim, tensor.size) == (array.shape, array.ndim, array.size)
        assert (tensor.device, tensor.channel, tensor.nbytes) == ("cpu", ch, array.nbytes)
        assert_value(tensor, array.astype(array.dtype.newbyteorder("=")))


def test_put_gives_numbers_and_lists_numpys_types(ch):
    for value in (1, 2.5, True, [[1, 2]], [0.5]):
        assert_value(ch.put(value), np.array(value))
    assert_value(ch.put([1, 2], dtype="float16"), np.float16([1, 2]))
    assert_value(ch.put(A, dtype=np.int8), A.astype(np.int8))


def test_small_values_are_shared_unless_the_caller_opts_out(ch):
    first, second, own = ch.put(A), ch.put(A), ch.put(A, shared=False)
    assert np.shares_memory(np.from_dlpack(first), np.from_dlpack(second))
    assert not np.shares_memory(np.from_dlpack(first), np.from_dlpack(own))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ch: ch.put("text"), "cannot hold <U4"),
        (lambda ch: ch.put(1j), "cannot hold complex128"),
        (lambda ch: ch.put([[1], [1, 2]]), "cannot make a tensor of this list"),
        (lambda ch: ch.put(300, dtype=np.int8), "int8 cannot hold"),
        (lambda ch: ch.put(1, dtype="real"), "is not a type"),
        (lambda ch: ch.put(np.ones((1,) * 9)), "8"),
        (lambda ch: ch.put(A, device="abacus"), "abacus"),
        (lambda ch: ch.put(A).to("abacus"), "abacus"),
        (lambda ch: ch.apply("Frobnicate", A), 'no operator "Frobnicate"'),
        (lambda ch: ch.apply("Relu", A, domain="mine"), "mine"),
        (lambda ch: ch.apply(3, A), "must be a string"),
        (lambda ch: ch.apply("Relu", A, outputs=0), "number of outputs"),
        (lambda ch: ch.apply("Softmax", A, axis={}), "attribute 'axis' must be"),
        (lambda ch: ch.apply("Softmax", A, axis=2**70), "attribute 'axis' must be"),
        (lambda ch: ch.apply("Split", A), "needs its sizes"),
        (lambda ch: ch.apply("Concat", [ch.put(A)] * 2, axis=0), "a list of tensors"),
        (lambda ch: ch.apply("Constant"), "Constant takes"),
        (lambda ch: setattr(ch, "async_level", 3), "async_level must be from 0 to 2"),
        (lambda ch: setattr(ch, "max_recomputes", -1), "max_recomputes"),
        (lambda ch: ch.trace(), "trace=True"),
        (lambda ch: ch.put(A).item(), "not a single number"),
        (lambda ch: len(ch.put(1)), "no length"),
    ],
)
def test_a_wrong_call_is_an_immediate_error(ch, call, message):
    with pytest.raises(sluice.Error, match=message):
        call(ch)
    ch.sync()


@pytest.mark.parametrize(
    "option",
    [
        {"async_level": 3},
        {"device": "abacus"},
        {"max_commands": 2**21},
        {"max_bytes": 0},
        {"seed": -1},
        {"name": 1},
    ],
)
def test_a_wrong_option_is_named(rt, option):
    with pytest.raises(sluice.Error, match=r"{}|abacus".format(*option)):
        rt.channel(trace=True, **option)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Add", (A, 1), {}, A + 1),
        ("Clip", (A, None, 3), {}, A.clip(max=3)),
        ("Clip", (A,), {"min": 1, "max": 3}, A.clip(1, 3)),
        ("Where", (A > 2, 0, A), {}, np.where(A > 2, 0, A)),
        ("Range", (0, 1, 0.25), {}, np.arange(0, 1, 0.25, np.float32)),
        ("Reshape", (A, [3, -1]), {}, A.reshape(3, 2)),
        ("Pad", (A, [0, 1, 0, 0], 7), {}, np.pad(A, [(0, 0), (1, 0)], constant_values=7)),
        ("Pad", (A,), {"pads": (0, 1, 0, 0), "mode": "edge"}, np.pad(A, [(0, 0), (1, 0)], "edge")),
        ("Gemm", (A, A), {"alpha": 2, "transB": True}, 2 * A @ A.T),
        ("Transpose", (A,), {"perm": np.array([1, 0])}, A.T),
        ("ReduceSum", (A,), {"axes": [1], "keepdims": np.int32(0)}, A.sum(1)),
        ("ReduceMax", (A,), {"axes": 0, "keepdims": None}, A.max(0, keepdims=True)),
        ("ReduceMax", (A, [0]), {"opset": 18}, A.max(0, keepdims=True)),
        ("ReduceL1", (-A,), {"axes": 0, "keepdims": 0}, A.sum(0)),
        ("BitShift", (np.uint8([3]), 2), {"direction": "LEFT"}, np.uint8([12])),
        ("ScatterND", (np.int8([1, 2]), [[1]], [7]), {}, np.int8([1, 7])),
        ("Shrink", (A,), {"lambd": 2}, np.where(A > 2, A, 0)),
        ("Slice", (A,), {"starts": [1], "ends": [2]}, A[1:2]),
        ("Cast", (A,), {"to": np.int8}, A.astype(np.int8)),
        ("Cast", (A,), {"to": "float64"}, A.astype(np.float64)),
        ("Cast", (A,), {"to": 7}, A.astype(np.int64)),
        ("ConstantOfShape", ([2],), {"value": np.int8([5])}, np.int8([5, 5])),
        ("ConstantOfShape", ([2],), {"value": 0.5}, np.float32([0.5, 0.5])),
        ("Constant", (), {"value": A}, A),
        ("Constant", (), {"value_floats": [1, 2]}, np.float32([1, 2])),
    ],
)
def test_apply_takes_pythons_values(ch, op, inputs, attributes, expected):
    assert_value(ch.apply(op, *inputs, **attributes), expected)


def test_several_outputs_are_a_tuple(ch):
    thirds = np.split(A, 3, axis=1)
    for inputs, options in [
        ((), {"num_outputs": 3}),
        ((), {"outputs": 3}),
        ((), {"split": [1, 1, 1]}),
        (([1, 1, 1],), {}),
        ((ch.put([1, 1, 1]),), {}),
    ]:
        assert_array_equal(ch.apply("Split", A, *inputs, axis=1, **options), thirds)
    for values, positions in (ch.apply("TopK", A, [1]), ch.apply("TopK", A, k=1)):
        assert (values.tolist(), positions.tolist()) == ([[2], [5]], [[2], [2]])
    _, mean, _ = ch.apply("LayerNormalization", A, A[0], outputs=3)
    assert_allclose(mean, A.mean(1, keepdims=True))


def test_the_seed_decides_random_operators(rt):
    def draw(seed):
        return rt.channel(seed=seed).apply("RandomUniform", shape=[8], high=2).tolist()

    assert draw(1) == draw(1) != draw(2)


def test_a_tensor_converts_to_pythons_values(ch):
    x = ch.put(2.5)
    assert (x.item(), float(x), int(x), bool(x), f"{x:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert (ch.put(A).tolist(), len(ch.put(A)), "abc"[ch.put(1)]) == (A.tolist(), 2, "b")
    assert (4 in ch.put(A), 9 in ch.put(A), {x: 1}[x]) == (True, False, 1)
    assert_array_equal(np.asarray(ch.put(A), np.int8), A.astype(np.int8), strict=True)
    for same in (x.to("cpu"), x.astype(x.dtype), copy.deepcopy(x)):
        same += 1
        assert (same.item(), x.item()) == (3.5, 2.5)


def test_repr_shows_the_value_or_why_there_is_none(ch):
    x = ch.put(A)
    assert str(x) == "Tensor([[0., 1., 2.],\n        [3., 4., 5.]], dtype=float32)"
    assert repr(ch.put(LARGE)).endswith("shape=(65536,), dtype=float32)")
    assert "no value: Add, issued at" in repr(x + x.T)
    ch.close()
    assert repr(x) == "<Tensor with no value: the channel is closed>"


def test_swapping_and_dropping_keep_the_value_and_are_counted(rt, ch):
    x = ch.put(LARGE)
    y = x * 2
    x.swap_out()
    ch.sync()
    assert x.residence == "disk"
    x.swap_in()
    assert (x.drop(), y.drop()) == (False, True)
    ch.sync()
    assert (x.residence, y.residence) == ("resident", "dropped")
    assert_value(y, LARGE * 2)
    stats = rt.stats()
    assert [stats[k] for k in ("swapped_out", "swapped_in", "dropped", "recomputed")] == [1] * 4


def test_settings_are_read_back_and_obeyed(rt):
    def settings():
        return ch.async_level, ch.swap_enabled, ch.drop_enabled, ch.max_recomputes

    ch = rt.channel(
        async_level=1, swap_enabled=False, drop_enabled=False, max_recomputes=0, max_bytes="1M"
    )
    assert settings() == (1, False, False, 0)
    y = ch.put(LARGE) * 2
    y.swap_out()
    assert not y.drop()
    ch.sync()
    assert y.residence == "resident"
    ch.async_level, ch.drop_enabled, ch.max_recomputes = 0, True, 3
    assert settings() == (0, False, True, 3)


@pytest.mark.parametrize(
    ("op", "fail"),
    [
        ("Add", lambda x: x + x.T),
        ("Add", lambda x: A.T + x),
        ("Less", lambda x: x < x.T),
        ("MatMul", lambda x: x @ x),
        ("MatMul", lambda x: x.astype(int) @ x),
        ("ReduceSum", lambda x: np.sum(x, axis=2)),
        ("Gather", lambda x: x.channel.apply("Gather", x, [5])),
    ],
)
def test_a_deferred_failure_names_the_operation_and_the_users_line(ch, op, fail):
    for _ in range(2):  # the second time the line is known already
        result = fail(ch.put(A)) * 2
        with pytest.raises(sluice.ArgumentError) as caught:
            result.numpy()
        assert str(caught.value).startswith(
            f"{op}, issued at {__file__}:{fail.__code__.co_firstlineno}:"
        )


def test_a_failure_passes_on_and_sync_reports_it_once(ch):
    x = ch.put(A)
    bad = (x + x.T) * 2
    updated = x.copy()
    updated += bad
    results = [bad[0, 1], x[bad > 0], bad.swapaxes(0, 1), bad.var(ddof=1), bad.sum(), updated]
    results += [bad.argmax(keepdims=True), bad.astype(int) @ bad.astype(int)]
    with pytest.raises(sluice.ArgumentError, match="cannot be broadcast"):
        ch.sync()
    ch.sync()
    for result in results:
        with pytest.raises(sluice.ArgumentError, match=r"^Add, issued at"):
            result.numpy()
    assert_value(x + x, A + A)


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


NEEDING_SHAPES = {
    "slice": lambda bad, good: bad[:, :2],
    "number": lambda bad, good: bad[0],
    "new axis": lambda bad, good: bad[None, ..., ::-1],
    "picks": lambda bad, good: bad[[0, 1, 1], [2, 0, 1]],
    "assigned value": lambda bad, good: assigned(good, 0, bad.ravel()[:3]),
    "assigned to": lambda bad, good: assigned(bad, 0, good[0]),
    "assigned at": lambda bad, good: assigned(good, bad.ravel()[:1].astype(int), 7),
    "filled": lambda bad, good: assigned(good, bad.ravel()[:2] > 0, 7),
    "swapaxes": lambda bad, good: bad.swapaxes(0, 1),
    "argmax": lambda bad, good: bad.argmax(keepdims=True),
    "var": lambda bad, good: bad.var(1, ddof=1),
}


@pytest.mark.parametrize("when", WHEN)
@pytest.mark.parametrize("use", NEEDING_SHAPES.values(), ids=NEEDING_SHAPES)
def test_a_failure_of_known_shape_passes_on_with_the_right_shape(ch, use, when):
    good, expected = ch.put(A), use(A, A)
    result = use(failing(good, when), good)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    with pytest.raises(sluice.ArgumentError, match=BAD_INDEX):
        ch.sync()
    with pytest.raises(sluice.ArgumentError, match=BAD_INDEX):
        (result + expected).numpy()


@pytest.mark.parametrize("when", WHEN)
def test_a_failed_mask_passes_on_through_an_assignment(ch, when):
    x = ch.put(A)
    x[:, failing(x, when)[0] > 0] = 7
    with pytest.raises(sluice.ArgumentError, match=BAD_INDEX):
        ch.sync()
    with pytest.raises(sluice.ArgumentError, match=BAD_INDEX):
        x.numpy()


@pytest.mark.parametrize("when", WHEN)
def test_a_failed_operand_of_the_wrong_shape_is_refused_in_place(ch, when):
    x = ch.put(A[0])
    with pytest.raises(sluice.ArgumentError, match="in place needs a result of shape"):
        x += failing(ch.put(A), when)
    assert_value(x, A[0])
    with pytest.raises(sluice.ArgumentError, match=BAD_INDEX):
        ch.sync()


@pytest.mark.parametrize("level", [0, 1])
def test_at_the_lower_levels_the_call_raises(rt, level):
    x = rt.channel(async_level=level).put(A)
    for call in (lambda: x + x.T, lambda: x @ x, lambda: x[x.channel.put([5])], lambda: x.sum(2)):
        with pytest.raises(sluice.ArgumentError, match="test_channel_api"):
            call()
    x.channel.close()


USES = [
    lambda x, good: x + good,
    lambda x, good: good * x,
    lambda x, good: good.__iadd__(x),
    lambda x, good: good < x,
    lambda x, good: good.channel.apply("Clip", good, x),
]


def test_a_deleted_tensor_is_an_error(ch):
    x, good = ch.put(A), ch.put(A)
    assert x.shape == good.shape
    x.delete()
    own = [x.numpy, x.drop, x.swap_in, x.delete, lambda: x.shape, lambda: 1 - x, lambda: x[0]]
    for use in [*own, *(lambda use=use: use(x, good) for use in USES)]:
        with pytest.raises(sluice.ArgumentError, match="has been deleted"):
            use()


@pytest.mark.parametrize("use", USES)
def test_a_tensor_of_another_channel_is_an_error(rt, ch, use):
    with pytest.raises(sluice.ArgumentError, match="another channel"):
        use(rt.channel().put(A), ch.put(A))


def test_tensors_come_only_from_channels():
    with pytest.raises(TypeError):
        sluice.Tensor()


def test_garbage_collection_deletes(rt):
    ch = rt.channel(drop_enabled=False)
    before = rt.stats()["memory_used"]
    for _ in range(200):
        ch.put(LARGE)
    assert rt.stats()["memory_used"] - before < 20 * LARGE.nbytes


def test_a_channel_lives_as_long_as_its_tensors():
    x = sluice.Runtime().channel(trace=True).put(LARGE) + 1
    channel = weakref.ref(x.channel)
    gc.collect()
    assert_value(x * x, (LARGE + 1) ** 2)
    del x
    assert channel() is None


def test_close_reports_and_may_be_repeated(ch):
    x = ch.put(A)
    _ = x @ x
    with pytest.raises(sluice.ArgumentError, match="MatMul"):
        ch.close()
    ch.close()
    assert ch.closed
    for call in (x.numpy, ch.sync, lambda: x + 1, lambda: ch.put(A), lambda: ch.async_level):
        with pytest.raises(sluice.StateError, match="the channel is closed"):
            call()


def test_a_with_block_reports_a_failure_unless_it_is_raising(rt):
    with pytest.raises(sluice.ArgumentError), rt.channel() as ch:
        ch.put(A).reshape(5)
    with pytest.raises(KeyError), rt.channel() as ch:
        ch.put(A).reshape(5)
        raise KeyError
    assert ch.closed


def test_closing_the_runtime_closes_its_channels_without_raising(rt, ch):
    ch.put(A).reshape(5)
    rt.close()
    assert ch.closed
    with pytest.raises(sluice.StateError, match="the Runtime is closed"):
        rt.channel()


def test_the_trace_shows_the_caller_and_the_worker_and_outlasts_the_channel(rt):
    with rt.channel(trace=True, name="my-worker") as ch:
        (ch.put(LARGE) + 1).numpy()
        assert "Put" in ch.trace()
    events = json.loads(ch.trace())["traceEvents"]
    assert "my-worker" in [event["args"]["name"] for event in events if event["ph"] == "M"]
    assert len({event["tid"] for event in events if "Add" in json.dumps(event)}) == 2


def test_threads_share_a_channel_with_a_short_queue(rt):
    ch = rt.channel(max_commands=2)
    step = ch.put(np.ones_like(LARGE))

    def count(start):
        x = ch.put(LARGE + start)
        for _ in range(50):
            x = x + step
        return x.numpy()

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(count, range(4))), [LARGE + i + 50 for i in range(4)])


def test_closing_under_busy_threads_gives_them_an_error(ch):
    def work(x):
        with contextlib.suppress(sluice.StateError):
            while True:
                x = abs(x - 1)
                x.numpy()
                started.release()

    started = threading.Semaphore(0)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(work, ch.put(LARGE)) for _ in range(3)]
        for _ in range(20):
            assert started.acquire(timeout=60)
        ch.close()
    assert [future.exception() for future in futures] == [None] * 3


# Far more work than a script could wait for.
BACKLOG = """
    ch = sluice.Runtime(threads=1).channel(max_commands=2**16)
    x = m = ch.put(np.eye(512, dtype=np.float32))
    for _ in range(50_000):
        x = x @ m
    """


def test_nothing_waits_for_a_shape_that_it_does_not_need_and_neither_does_the_exit(run_script):
    script = """
        y = x[x > 0]
        y += 1
        y = (y[1:] * 2 + y[:-1]).reshape(-1, 1).T.squeeze(0)
        results = [y.sum(), y.mean(0), y.std(), y.argmax(), y.cumsum(), y // 2, y.any()]
        results.append(m[y.astype(int)])
        print({result.residence for result in results}, y.dtype, y.device)
        """
    assert run_script(BACKLOG, script) == ["{'pending'} float32 cpu"]


def test_ctrl_c_interrupts_every_wait(run_script):
    script = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in (x.numpy, ch.sync, ch.close, lambda: x[x > 0].shape, x.__dlpack__):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                wait()
            except KeyboardInterrupt:
                print(x.residence)
        """
    assert run_script(BACKLOG, script) == ["pending"] * 5


# Hours of work, and a watchdog for whatever waits for it.
OVERLOAD = """
    import faulthandler
    faulthandler.dump_traceback_later(30, exit=True)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    rt = sluice.Runtime(threads=1)
    ch = rt.channel(max_commands=2**14)
    x = m = ch.put(np.eye(2048, dtype=np.float32))
    for _ in range(10_000):
        x = x @ m
    """


@pytest.mark.parametrize(
    "body", ["raise KeyboardInterrupt", "signal.setitimer(signal.ITIMER_REAL, 0.1)"]
)
@pytest.mark.parametrize(("blocks", "closed"), [("rt", True), ("rt, ch", True), ("ch", False)])
def test_ctrl_c_leaves_a_block_without_waiting_for_the_queue(run_script, blocks, closed, body):
    script = f"""
        try:
            with {blocks}:
                {body}
        except KeyboardInterrupt:
            print(ch.closed)
        """
    assert run_script(OVERLOAD, script) == [str(closed)]


def test_a_channel_that_ctrl_c_has_left_closes_after_its_commands():
    with sluice.Runtime(threads=1) as rt:
        with pytest.raises(KeyboardInterrupt), rt.channel() as ch:
            raise KeyboardInterrupt
        for thread in threading.enumerate():
            if thread.name == "sluice-close":
                thread.join(60)
        assert ch.closed


def test_a_caller_at_a_full_queue_does_not_wait_for_half_of_it(run_script):
    script = """
        ch = sluice.Runtime(threads=1).channel(max_commands=1024)
        m = ch.put(np.eye(512, dtype=np.float32))
        products = [m @ m for _ in range(1024 + 8)]
        print(products[500].residence)
        """
    assert run_script(script) == ["pending"]


def test_a_wait_releases_the_gil_and_a_waiting_daemon_does_not_stop_the_exit(run_script):
    script = """
        sys.setswitchinterval(1000)  # so that only the wait can give this thread its turn
        threading.Thread(target=x.numpy, daemon=True).start()
        print(m[0, 0].item())
        """
    assert run_script(BACKLOG, script) == ["1.0"]


def test_after_a_fork_old_channels_fail_and_new_ones_work(run_script):
    script = """
        rt = sluice.Runtime()
        ch = rt.channel(trace=True)
        x = ch.put(np.ones(100_000)) + 1
        if os.fork() == 0:
            for use in (x.numpy, ch.sync, lambda: x + x):
                try:
                    use()
                except sluice.StateError as error:
                    print("fork" in str(error))
            print((rt.channel().put(np.ones(100_000)) * 3).max().item())
            del x
            rt.close()
        else:
            print(os.wait()[1], x.max().item())
        """
    assert run_script(script) == ["True", "True", "True", "3.0", "0 2.0"]
