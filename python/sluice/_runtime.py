"""The Runtime, and the default one that `sluice.load` uses."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypedDict, TypeVar, cast

from sluice import _native
from sluice._channel import Channel
from sluice._closing import Closing
from sluice._convert import (
    LARGEST_COUNT,
    FilePath,
    count_option,
    encode_path,
    size_option,
    text_option,
    whole_number,
)
from sluice._future import cancel_runs, drain
from sluice._model import Model
from sluice._tensor import Tensor

_Source: TypeAlias = FilePath | bytes | bytearray | memoryview
_Item = TypeVar("_Item")


class Stats(TypedDict):
    """A Runtime's counters. Sizes are in bytes."""

    memory_limit: int | None
    memory_used: int
    memory_kept: int
    memory_peak: int
    memory_available: int | None
    weights_resident: int
    bytes_read: int
    bytes_spilled: int
    evictions: int
    swapped_out: int
    swapped_in: int
    dropped: int
    recomputed: int
    runs: int
    runs_active: int
    runs_waiting: int
    plans: int
    threads: int


@dataclass(frozen=True)
class Device:
    """Somewhere that models can run. `kernels` is its instruction set; sizes are in bytes."""

    name: str
    description: str
    kernels: str
    memory: int
    memory_used: int
    memory_peak: int


def _take_all(items: weakref.WeakSet[_Item]) -> Iterator[_Item]:
    """Empties a set that other threads may be adding to."""
    with contextlib.suppress(KeyError):
        while True:
            yield items.pop()


class Runtime(Closing):
    """One memory limit and one pool of threads, shared by any number of models.

    `memory` is bytes, or a size such as "64M"; `device_memory` is the same for each device but the
    CPU. An option left out comes from SLUICE_MEMORY, SLUICE_THREADS, SLUICE_DEVICE, SLUICE_SPILL,
    SLUICE_DEVICE_MEMORY or SLUICE_DIRECT_IO. `direct_io` keeps model and spill files out of the
    page cache. At most `max_active` runs are in progress at once, and `max_waiting` more wait for
    their turn; any others raise BusyError.
    """

    # Slots, so that assigning to an option that is fixed, or misspelt, is an error.
    __slots__ = ("_channels", "_models", "_token")

    def __init__(
        self,
        memory: int | str | None = None,
        *,
        threads: int | None = None,
        device: str | None = None,
        device_memory: int | str | None = None,
        spill: FilePath | None = None,
        direct_io: bool = False,
        max_active: int | None = None,
        max_waiting: int | None = None,
    ) -> None:
        self._native: _native.Runtime = _native.Runtime(
            size_option(memory, "memory"),
            count_option(threads, "threads"),
            text_option(device, "device"),
            b"" if spill is None else encode_path(spill, "spill must be a path"),
            direct_io,
            count_option(max_active, "max_active"),
            count_option(max_waiting, "max_waiting"),
            size_option(device_memory, "device_memory"),
        )
        self._token = object()  # marks its futures, without keeping the Runtime alive
        self._models: weakref.WeakSet[Model] = weakref.WeakSet()
        self._channels: weakref.WeakSet[Channel] = weakref.WeakSet()

    def load(self, source: _Source, *, device: str | None = None) -> Model:
        """Loads an ONNX model from a path, or from the contents of its file."""
        devices = text_option(device, "device")
        if isinstance(source, bytes | bytearray | memoryview):
            # Weights are read from these on every run, so mutable ones are copied.
            native = self._native.load(bytes(source), False, devices)
        else:
            path = encode_path(source, "a model is a path or bytes")
            native = self._native.load(path, True, devices)
        model = Model(native, self._token)
        self._models.add(model)
        if self.closed:  # by another thread, which may not have seen this model
            model.close()
        return model

    def channel(
        self,
        *,
        async_level: int = 2,
        name: str | None = None,
        device: str | None = None,
        seed: int = 0,
        max_commands: int | None = None,
        max_bytes: int | str | None = None,
        trace: bool = False,
        swap_enabled: bool = True,
        drop_enabled: bool = True,
        max_recomputes: int | None = None,
    ) -> Channel:
        """Opens a channel, with a worker thread called `name`.

        Values are put on `device`, and random operators draw from `seed`. A caller waits while
        `max_commands` commands, or `max_bytes` of values, are queued.
        """
        channel = Channel(
            self._native,
            Tensor,
            text_option(name, "name"),
            text_option(device, "device"),
            whole_number(seed, "seed", 0, 2**64 - 1),
            count_option(max_commands, "max_commands"),
            size_option(max_bytes, "max_bytes"),
            trace,
        )
        channel.async_level = async_level
        channel.swap_enabled = swap_enabled
        channel.drop_enabled = drop_enabled
        if max_recomputes is not None:
            channel.max_recomputes = max_recomputes
        self._channels.add(channel)
        if self.closed:  # by another thread, which may not have seen this channel
            channel.close()
        return channel

    @property
    def memory(self) -> int | None:
        """The limit in bytes, or None. It may be set, in any form that the constructor takes.

        A higher limit holds at once. Any other waits for the runs in progress, and returns when the
        memory above it is back with the system; or it raises BudgetError and changes nothing.
        """
        return self.stats()["memory_limit"]

    @memory.setter
    def memory(self, memory: int | str | None) -> None:
        self._native.set_memory(size_option(memory, "memory"))

    def stats(self) -> Stats:
        """Returns its counters, as a dict."""
        return cast(Stats, self._native.stats())

    def devices(self) -> list[Device]:
        """Returns the devices that are open, the CPU first."""
        return [Device(*device) for device in self._native.devices()]

    def close(self, *, cancel: bool = False) -> None:
        """Closes the Runtime, its models and channels, and waits for runs and their callbacks.

        With `cancel`, every run and command is cancelled first. In a done-callback it does not
        wait for runs. Channels' failures are not raised.
        """
        if cancel:
            cancel_runs(self._token)  # so that their futures say so at once
            self._native.cancel_runtime()
        super().close()
        for model in _take_all(self._models):
            model.close()
        for channel in _take_all(self._channels):
            try:
                if cancel:  # after a close that was interrupted, only channels have a handle
                    channel._cancel_runtime()
                channel._close_quietly()
            except BaseException:
                self._channels.add(channel)
                raise
        drain(self._token, cancel)

    def _abandon(self) -> None:
        self.close(cancel=True)

    def __repr__(self) -> str:
        if self.closed:
            return "<sluice.Runtime, closed>"
        return "<sluice.Runtime memory={memory_limit} threads={threads}>".format_map(self.stats())


_default: Runtime | None = None
_default_lock = threading.Lock()  # two default Runtimes would each take the whole limit
os.register_at_fork(
    before=_default_lock.acquire,
    after_in_parent=_default_lock.release,
    after_in_child=_default_lock.release,
)


def _default_runtime() -> Runtime:
    global _default
    with _default_lock:
        if _default is None:
            # Its users have no way to raise the bound, and onnxruntime has none.
            _default = Runtime(max_waiting=LARGEST_COUNT)
        return _default


def load(source: _Source, *, device: str | None = None) -> Model:
    """Loads a model into the default Runtime, which the SLUICE_* variables configure."""
    return _default_runtime().load(source, device=device)
