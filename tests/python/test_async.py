"""Submitting, cancelling, closing, tracing, and what happens at an exit, a fork and a Ctrl-C."""

import asyncio
import concurrent.futures
import itertools
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import sluice

X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
SIDE = 2048
SHORT = {"x": np.ones((1, SIDE), np.float32)}
# Many minutes of work, so a test that leaves it running times out.
ENDLESS = {"x": np.broadcast_to(SHORT["x"], (SIDE, SIDE))}
PATIENCE = 60


@pytest.fixture(scope="module")
def square_bytes(onnx_bytes):
    node = helper.make_node("Mul", ["x", "x"], ["y"], name='a "name"\n')
    return onnx_bytes([node], {"x": ["n", 3]}, {"y": ["n", 3]})


@pytest.fixture(scope="module")
def slow_bytes(onnx_bytes):
    """x(i+1) = Softmax(x(i) x(i)T) x(i), which costs the square of the rows and keeps ones."""
    nodes = []
    names = ["x", *(f"x{i}" for i in range(1, 1000)), "y"]
    for old, new in itertools.pairwise(names):
        nodes += [
            helper.make_node("Gemm", [old, old], [f"{new}s"], transB=1),
            ("Softmax", [f"{new}s"], f"{new}p"),
            ("MatMul", [f"{new}p", old], new),
        ]
    return onnx_bytes(nodes, {"x": ["n", SIDE]}, {"y": ["n", SIDE]})


@pytest.fixture
def runtime():
    made = sluice.Runtime(threads=2, max_active=1, max_waiting=50)
    yield made
    made.close(cancel=True)


@pytest.fixture
def square(runtime, square_bytes):
    return runtime.load(square_bytes)


@pytest.fixture
def slow(runtime, slow_bytes):
    return runtime.load(slow_bytes)


@pytest.fixture
def blocker(slow):
    """A run that has started, and holds the Runtime's one place until it is cancelled."""
    future = slow.submit(ENDLESS)
    while not future.running():
        assert not concurrent.futures.wait([future], 0.001).done
    return future


def wait(*futures):
    assert not concurrent.futures.wait(futures, PATIENCE).not_done


def after(future, function):
    """Returns a future of what `function` does as a done-callback."""
    outcome = concurrent.futures.Future()

    def callback(_):
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    future.add_done_callback(callback)
    return outcome


def test_each_future_gives_its_own_outputs(square):
    futures = {square.submit({"x": X + shift}): shift for shift in range(40)}
    for future in concurrent.futures.as_completed(list(futures), PATIENCE):
        assert isinstance(future, concurrent.futures.Future)
        assert_array_equal(future.result()["y"], (X + futures.pop(future)) ** 2)
        assert not (future.cancel() or future.running() or future.exception())
    assert not futures


def test_a_submitted_run_fills_out_and_then_lets_go_of_its_inputs(square, blocker):
    x, y = X.copy(), np.zeros_like(X)
    held = weakref.ref(x)
    future = square.submit({"x": x}, out={"y": y})
    del x
    assert held() is not None
    blocker.cancel()
    assert future.result(PATIENCE)["y"] is y
    assert_array_equal(y, X**2)
    assert held() is None


def test_asyncio_awaits_and_cancels(square, slow):
    async def main():
        endless = slow.submit(ENDLESS)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(endless), 0.01)
        outputs = await asyncio.wait_for(asyncio.wrap_future(square.submit({"x": X})), PATIENCE)
        assert endless.cancelled()
        return outputs

    assert_array_equal(asyncio.run(main())["y"], X**2)


def test_cancel_stops_a_waiting_run_and_a_started_one(slow, blocker):
    for future in (slow.submit(ENDLESS), blocker):
        assert future.running() == (future is blocker)
        assert future.cancel() and future.cancelled() and future.cancel()
        wait(future)
        with pytest.raises(concurrent.futures.CancelledError):
            future.result()
    assert_array_equal(slow.run(SHORT)["y"], SHORT["x"])


def test_cancel_tells_the_truth_when_it_races_with_the_end(square):
    for _ in range(500):
        future = square.submit({"x": X})
        os.sched_yield()
        cancelled = future.cancel()
        wait(future)
        assert future.cancelled() == cancelled


def test_waiting_runs_go_by_priority(runtime, square, blocker):
    order = []
    for label, priority in enumerate([500, -500, 0, 500]):
        future = square.submit({"x": X}, priority=priority)
        future.add_done_callback(lambda _, label=label: order.append(label))
    stats = runtime.stats()
    assert (stats["runs_active"], stats["runs_waiting"]) == (1, 4)
    blocker.cancel()
    runtime.close()
    assert order == [1, 2, 0, 3]


def test_a_full_queue_refuses(square, blocker):
    accepted = [square.submit({"x": X}) for _ in range(50)]
    for call in (square.submit, square.run):
        with pytest.raises(sluice.BusyError, match="50 runs are waiting"):
            call({"x": X})
    blocker.cancel()
    assert [future.exception(PATIENCE) for future in accepted] == [None] * 50


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_a_timeout_stops_a_run(slow, timeout):
    with pytest.raises(sluice.DeadlineError):
        slow.run(ENDLESS, timeout=timeout)
    error = slow.submit(ENDLESS, timeout=timeout).exception(PATIENCE)
    assert isinstance(error, sluice.DeadlineError)


def test_a_timeout_counts_waiting(square, blocker):
    with pytest.raises(sluice.DeadlineError):
        square.run({"x": X}, timeout=0.01)
    assert blocker.running()


@pytest.mark.parametrize(
    "options",
    [
        *({"timeout": timeout} for timeout in (-1, float("nan"), "1", True)),
        *({"priority": priority} for priority in (0.5, 2**31, None)),
        {"out": {"z": X}},
    ],
)
def test_wrong_options_are_refused_at_once(square, options):
    for call in (square.run, square.submit):
        with pytest.raises(sluice.ArgumentError, match=next(iter(options))):
            call({"x": X}, **options)


def test_wrong_inputs_are_refused_at_once(square):
    with pytest.raises(sluice.ArgumentError, match="float64"):
        square.submit({"x": X.astype(np.float64)})


@pytest.mark.parametrize("option", ["max_active", "max_waiting"])
def test_the_queue_has_room_for_at_least_one(option):
    with pytest.raises(sluice.ArgumentError, match=option):
        sluice.Runtime(**{option: 0})


def test_a_done_callback_may_use_the_api_on_the_callback_thread(runtime, square, blocker):
    def work():
        outputs = square.run({"x": X})
        later = square.submit({"x": X + 1})
        runtime.close()
        return Path("/proc/thread-self/comm").read_text(), outputs, later

    outcome = after(square.submit({"x": X}), work)
    blocker.cancel()
    thread, outputs, later = outcome.result(PATIENCE)
    assert thread == "sluice-callback\n" and runtime.closed
    assert_array_equal(outputs["y"], X**2)
    assert_array_equal(later.result(PATIENCE)["y"], (X + 1) ** 2)


def test_waiting_in_a_done_callback_is_an_error_and_not_a_deadlock(square, blocker):
    outcome = after(square.submit({"x": X}), lambda: square.submit({"x": X}).result())
    blocker.cancel()
    assert isinstance(outcome.exception(PATIENCE), sluice.StateError)


def test_runs_outlast_a_closed_model_and_its_bytes(runtime, onnx_bytes, blocker):
    weight = np.arange(2**18, dtype=np.float32)
    ports = [{"x": [1]}, {"y": [2**18]}]
    model = runtime.load(onnx_bytes([("Add", ["x", "w"], "y")], *ports, {"w": weight}))
    future = model.submit({"x": [1.0]})
    model.close()
    for call in (model.trim, lambda: model.submit({"x": [1.0]})):
        with pytest.raises(sluice.StateError, match="closed"):
            call()
    blocker.cancel()
    assert_array_equal(future.result(PATIENCE)["y"], weight + 1)


@pytest.mark.parametrize("method", ["trim", "close"])
def test_trim_and_close_give_the_weights_back(runtime, onnx_bytes, method):
    weight = np.eye(512, dtype=np.float32)
    ports = [{"x": [8, 512]}, {"y": [8, 512]}]
    model = runtime.load(onnx_bytes([("MatMul", ["x", "w"], "y")], *ports, {"w": weight}))
    model.warm({"x": weight[:8]})
    before = runtime.stats()
    getattr(model, method)()
    stats = runtime.stats()
    assert before["weights_resident"] >= weight.nbytes and stats["weights_resident"] == 0
    assert stats["memory_used"] <= before["memory_used"] - weight.nbytes
    if method == "trim":
        assert_array_equal(model.run({"x": weight[:8]})["y"], weight[:8])


def test_closing_a_runtime_waits_for_its_runs(runtime, slow):
    futures = [slow.submit(SHORT) for _ in range(3)]
    runtime.close()
    assert [future.result(0)["y"].sum() for future in futures] == [SIDE] * 3


def test_closing_a_runtime_can_cancel_its_runs_and_no_others(runtime, slow, slow_bytes, blocker):
    other = sluice.Runtime(threads=1).load(slow_bytes).submit(ENDLESS)
    waiting = slow.submit(ENDLESS)
    runtime.close(cancel=True)
    assert blocker.cancelled() and waiting.cancelled() and not other.done()
    other.cancel()
    wait(other)


def test_closing_a_runtime_can_cancel_another_threads_blocking_run(runtime, slow):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        run = pool.submit(slow.run, ENDLESS, timeout=PATIENCE)
        while not runtime.stats()["runs_active"]:
            assert not concurrent.futures.wait([run], 0.001).done
        runtime.close(cancel=True)
        assert isinstance(run.exception(), sluice.CancelledError)


def test_ctrl_c_in_a_runtimes_block_cancels_its_runs(runtime, slow):
    with pytest.raises(KeyboardInterrupt), runtime:
        futures = [slow.submit(ENDLESS, timeout=PATIENCE) for _ in range(2)]
        raise KeyboardInterrupt
    assert runtime.closed and all(future.cancelled() for future in futures)


def test_ctrl_c_in_a_models_block_cancels_its_runs_and_no_others(slow, square, blocker):
    other = square.submit({"x": X})
    with pytest.raises(KeyboardInterrupt), slow:
        raise KeyboardInterrupt
    assert slow.closed and blocker.cancelled()
    assert_array_equal(other.result(PATIENCE)["y"], X**2)


def test_another_exception_lets_a_blocks_runs_finish(runtime, slow):
    with pytest.raises(ZeroDivisionError), runtime, slow:
        future = slow.submit(SHORT)
        raise ZeroDivisionError
    assert future.result(0)["y"].sum() == SIDE


def test_a_run_outlasts_every_handle(square_bytes):
    for _ in range(100):
        future = sluice.Runtime(threads=2).load(square_bytes).submit({"x": X}, trace=True)
        assert_array_equal(future.result(PATIENCE)["y"], X**2)


def test_threads_submit_while_the_runtime_closes(square_bytes):
    runtime = sluice.Runtime(threads=2)
    model = runtime.load(square_bytes)
    under_way = threading.Barrier(4)

    def submit_until_closed():
        model.submit({"x": X}).result(PATIENCE)
        under_way.wait(PATIENCE)
        with pytest.raises(sluice.StateError, match="closed"):
            while True:
                assert_array_equal(model.submit({"x": X}).result(PATIENCE)["y"], X**2)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        submitters = [pool.submit(submit_until_closed) for _ in range(3)]
        under_way.wait(PATIENCE)
        runtime.close()
        assert [each.exception() for each in submitters] == [None] * 3


def events(trace, phase):
    return [event for event in json.loads(trace)["traceEvents"] if event["ph"] == phase]


def test_a_trace_comes_back_with_its_own_run(runtime, square):
    assert square.run({"x": X}).trace is None
    used = runtime.stats()["memory_used"]
    results = [square.run({"x": X}, trace=True)]
    assert runtime.stats()["memory_used"] == used
    futures = [square.submit({"x": X}, trace=True) for _ in range(2)]
    for run, outputs in enumerate(results + [each.result(PATIENCE) for each in futures], 2):
        (step,) = events(outputs.trace, "X")
        assert step["args"] == {"run": run, "node": 'a "name"\n'}


def test_a_failed_run_has_its_trace_on_the_error(slow):
    with pytest.raises(sluice.DeadlineError) as raised:
        slow.run(ENDLESS, timeout=0.02, trace=True)
    assert [run["args"]["outcome"] for run in events(raised.value.trace, "b")] == ["timed out"]


PRELUDE = f"""
import concurrent.futures, os, signal, sys, threading
import numpy as np
import sluice
runtime = sluice.Runtime(threads=int(sys.argv[1]), max_active=1)
square, slow = runtime.load("square.onnx"), runtime.load("slow.onnx")
X = {{"x": [[1, 2, 3]]}}
ENDLESS = {{"x": np.ones(({SIDE}, {SIDE}), np.float32)}}

def once_running(action):
    def watch():
        while not runtime.stats()["runs_active"]:
            os.sched_yield()
        action()
    thread = threading.Thread(target=watch)
    thread.start()
    return thread
"""


@pytest.fixture
def script(square_bytes, slow_bytes, tmp_path):
    """Runs code in an interpreter of its own, which must exit cleanly. Returns its lines."""
    (tmp_path / "square.onnx").write_bytes(square_bytes)
    (tmp_path / "slow.onnx").write_bytes(slow_bytes)

    def run(code, threads=2):
        program = f"import os; os.chdir({str(tmp_path)!r})" + PRELUDE + textwrap.dedent(code)
        # Python 3.12 warns of any fork in a process that has threads.
        command = [sys.executable, "-uWignore::DeprecationWarning", "-c", program, str(threads)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.splitlines()

    return run


def test_exit_cancels_work_in_flight_and_calls_back(script):
    code = """
        def say(future):  # in one write, since two threads call it
            os.write(1, b"%r\\n" % future.cancelled())
        for _ in range(3):
            slow.submit(ENDLESS).add_done_callback(say)
        once_running(lambda: None).join()
        """
    assert script(code) == ["True"] * 3


def test_exit_is_clean_while_daemon_threads_and_callbacks_keep_working(script):
    code = """
        under_way = threading.Semaphore(0)
        def again(_):
            try:
                square.submit(X).add_done_callback(lambda _: under_way.release())
            except sluice.StateError:
                pass
        def keep(work):
            try:
                while True:
                    work()
            except (sluice.Error, concurrent.futures.CancelledError):
                pass
        def submit():
            future = square.submit(X)
            future.add_done_callback(again)
            future.result()
        for work in (submit, submit, lambda: square.run(X)):
            threading.Thread(target=keep, args=[work], daemon=True).start()
        for _ in range(20):
            under_way.acquire()
        """
    assert script(code) == []


def test_a_forked_child_runs_the_model_and_fails_the_parents_futures(script):
    code = """
        square.submit(X).result()
        blocker, waiting = slow.submit(ENDLESS), square.submit(X, trace=True)
        waiting.add_done_callback(lambda _: print("called back"))
        once_running(lambda: None).join()
        if child := os.fork():
            print("child exited with", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            print(blocker.cancel(), waiting.result()["y"].sum(), file=open("parent", "w"))
            runtime.close()
            print(open("parent").read(), end="")
        else:
            for future in (blocker, waiting):
                print(repr(future.exception()), future.cancel())
            print(square.run(X)["y"].sum(), square.submit(X).result()["y"].sum())
            runtime.close()
        """
    failed = "StateError('the run was pending at a fork; only the parent has it') False"
    expected = [failed, failed, "14.0 14.0", "child exited with 0", "called back", "True 14.0"]
    assert script(code) == expected


@pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="a child inherits the lock of ASan's allocator from a thread that is inside it",
)
def test_forks_amid_submissions_all_give_working_children(script):
    code = """
        stop = threading.Event()
        def submit():
            while not stop.is_set():
                square.submit(X, trace=True).result()
        thread = threading.Thread(target=submit)
        thread.start()
        for _ in range(20):
            if not (child := os.fork()):
                total = square.submit(X).result()["y"].sum()
                runtime.close()
                os._exit(int(total))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        stop.set()
        """
    assert script(code) == ["14"] * 20


# Preloaded: the callback thread tarries in the first lock that it takes, which is the one on
# Python's list of threads, and says so with a signal.
TARRY = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

int sem_wait(sem_t *lock) {
    static int times;
    int result = ((int (*)(sem_t *))dlsym(RTLD_NEXT, "sem_wait"))(lock);
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    if (strcmp(name, "sluice-callback") == 0 && times++ == 0) {
        kill(getpid(), SIGUSR1);
        usleep(300000);
    }
    return result;
}
"""


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="that lock is no longer a semaphore")
@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer has its own sem_wait")
def test_a_fork_while_the_callback_thread_joins_python_gives_a_working_child(
    script, tmp_path, monkeypatch
):
    library = tmp_path / "tarry.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=TARRY, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    code = """
        tarrying = []
        signal.signal(signal.SIGUSR1, lambda *_: tarrying.append(True))
        future = square.submit(X)
        while not tarrying:
            os.sched_yield()
        if not (child := os.fork()):
            os._exit(int(square.submit(X).result()["y"].sum()))
        signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
        signal.alarm(30)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), future.result()["y"].sum())
        """
    assert script(code) == ["14 14.0"]


@pytest.mark.parametrize(("method", "threads"), [("run", 1), ("run", 2), ("warm", 2)])
def test_ctrl_c_interrupts_a_run(script, method, threads):
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        once_running(lambda: os.kill(os.getpid(), signal.SIGINT))
        try:
            slow.{method}(ENDLESS)
        except KeyboardInterrupt:
            print("interrupted", runtime.stats()["runs_active"], square.run(X)["y"].sum())
        """
    assert script(code, threads) == ["interrupted 0 14.0"]


def test_ctrl_c_in_the_wait_at_a_blocks_end_cancels_too(script):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            while not slow.closed:
                os.sched_yield()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            with runtime:
                future = slow.submit(ENDLESS)
                once_running(lambda: None).join()
                threading.Thread(target=interrupt).start()
        except KeyboardInterrupt:
            print(future.cancelled())
        """
    assert script(code) == ["True"]


@pytest.mark.parametrize(
    "wait",
    ["future.result()", "future.result(1000)", "future.exception()", "runtime.close()"],
)
def test_a_wait_heeds_a_ctrl_c_that_does_not_wake_it(script, wait):
    """As with one that comes a moment before the thread sleeps, or goes to another thread."""
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            main = threading.main_thread().ident
            while not (armed and sys._current_frames()[main].f_code.co_name == "wait"):
                os.sched_yield()
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        sys.setswitchinterval(1000)  # so that only a wait gives the other thread its turn
        future, armed = slow.submit(ENDLESS), False
        threading.Thread(target=interrupt).start()
        try:
            armed = True
            {wait}
        except KeyboardInterrupt:
            print(future.done())
        """
    assert script(code) == ["False"]


def test_a_wait_for_a_future_ends_at_its_timeout_and_leaves_the_run(blocker):
    for wait, timeout in itertools.product((blocker.result, blocker.exception), (-1, 0, 0.12)):
        started = time.monotonic()
        with pytest.raises(TimeoutError):
            wait(timeout)
        assert time.monotonic() >= started + timeout and blocker.running()


def test_a_signal_handler_may_close_the_runtime_during_a_run(script):
    code = """
        def leave(*_):
            waiting = square.submit(X)
            runtime.close()
            print(waiting.done())
            sys.exit()
        signal.signal(signal.SIGTERM, leave)
        once_running(lambda: os.kill(os.getpid(), signal.SIGTERM))
        slow.run(ENDLESS)
        """
    assert script(code, threads=1) == ["False"]
