"""The future of a submitted run, and what becomes of pending ones at a close, an exit or a fork."""

from __future__ import annotations

import atexit
import concurrent.futures
import math
import os
import threading
import time
from collections.abc import Callable

from sluice import _native
from sluice._convert import Outputs
from sluice._errors import CancelledError, StateError

# From submission until their done-callbacks have returned. Only atomic operations are used on it,
# so there is no lock for a fork or a signal handler to find held.
_pending: set[Future] = set()

# The most seconds for one sleep. A signal that comes a moment before it, or goes to another thread,
# does not end it, and Python runs the handler only afterwards.
_SIGNAL_INTERVAL = 0.05


class Future(concurrent.futures.Future[Outputs]):
    """Made by `Model.submit`. Done-callbacks run on the Runtime's callback thread.

    To the base class it stays pending until it ends, which is what lets a started run be cancelled.
    """

    def __init__(
        self, owners: tuple[object, ...], convert: Callable[[_native._Results], Outputs]
    ) -> None:
        super().__init__()
        self._owners = owners  # the tokens of its Runtime and its model
        self._convert = convert
        self._submission: _native.Submission | None = None
        self._over = threading.Event()

    def cancel(self) -> bool:
        """Stops the run, also inside an operator. Returns False if it has already ended.

        The run lets go of its arrays a moment later; `concurrent.futures.wait` waits for that.
        """
        if self._submission is not None and self._submission.cancel():
            return super().cancel()
        return self.cancelled()

    def running(self) -> bool:
        """Whether the run has started, and the future is not done."""
        return self._submission is not None and self._submission.has_started() and not self.done()

    def result(self, timeout: float | None = None) -> Outputs:
        """Waits for the outputs. A `timeout` ends only the wait, not the run."""
        try:
            self._wait(timeout)
            return super().result(0)
        finally:
            del self  # or the exception's traceback would hold the future that holds it

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits as `result` does, and returns the run's error or None."""
        self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout: float | None) -> None:
        if timeout is None and _native.is_called_back() and not self.done():
            raise StateError(
                "waiting for a run in a done-callback, or in a signal handler during a run, could "
                "deadlock; use add_done_callback instead"
            )
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self._condition:
            while not self.done() and (left := deadline - time.monotonic()) > 0:
                self._condition.wait(min(left, _SIGNAL_INTERVAL))

    def _start(self, model: _native.Model, request: _native._Request) -> None:
        _pending.add(self)  # first, since the run may end before `submit` returns
        try:
            self._submission = model.submit(request, self._end)
        except BaseException:
            self._retire()
            raise

    def _end(self, ending: _native._Results | BaseException) -> None:
        try:
            self._settle(ending)
        finally:
            self._retire()

    def _settle(self, ending: _native._Results | BaseException) -> None:
        if isinstance(ending, CancelledError):
            try:
                super().cancel()
            finally:
                self.set_running_or_notify_cancel()
        elif isinstance(ending, BaseException):
            self.set_exception(ending)
        else:
            try:
                outputs = self._convert(ending)
            except Exception as error:
                self.set_exception(error)
            else:
                self.set_result(outputs)

    def _retire(self) -> None:
        _pending.discard(self)
        self._over.set()

    def _disown(self) -> None:
        """In a forked child. The waiters and done-callbacks are the parent's, and are dropped."""
        self._condition = threading.Condition()  # a thread that is not here may hold the old one
        if self.cancelled():
            super().__init__()
            self._settle(CancelledError())
        elif not self.done():
            super().__init__()
            self._settle(StateError("the run was pending at a fork; only the parent has it"))
        if self._submission is not None:
            self._submission.disown()


def _runs_of(owner: object) -> list[Future]:
    return [future for future in _pending.copy() if owner in future._owners]


def cancel_runs(owner: object) -> None:
    _cancel(_runs_of(owner))


def drain(owner: object, cancel: bool) -> None:
    """Waits for `owner`'s runs and their done-callbacks, unless they may need this thread."""
    futures = _runs_of(owner)
    if cancel:
        _cancel(futures)
    if not _native.is_called_back():
        for future in futures:
            while not future._over.wait(_SIGNAL_INTERVAL):
                pass


def _cancel(futures: list[Future]) -> None:
    # Waiting runs first, so that none starts in the place of one that was cancelled.
    for future in sorted(futures, key=Future.running):
        future.cancel()


def _at_exit() -> None:
    """A thread that asks for the GIL after this would be killed inside the library."""
    _native.refuse_submissions()
    try:
        _cancel(list(_pending.copy()))
    finally:
        _native.await_callbacks()


def _in_forked_child() -> None:
    _native.forget_callbacks()
    while _pending:
        _pending.pop()._disown()


atexit.register(_at_exit)
os.register_at_fork(
    before=_native.hold_callbacks,
    after_in_parent=_native.resume_callbacks,
    after_in_child=_in_forked_child,
)
