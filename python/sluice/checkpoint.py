"""Checkpoints: safetensors files that change in one step, written and read within the limit.

checkpoint.save(ch, "run.safetensors", net=net, opt=opt, step=step)
step = checkpoint.restore(ch, "run.safetensors", net=net, opt=opt)["step"]
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from sluice._channel import Channel
from sluice._convert import FilePath, encode, encode_path
from sluice._errors import ArgumentError, DTypeError, FormatError
from sluice._tensor import Tensor

__all__ = ["Stateful", "read_tensors", "restore", "save", "write_tensors"]

_RUN = "sluice.run"  # the key, in the metadata, of a `_Run` in JSON


@runtime_checkable
class Stateful(Protocol):
    """A module, an optimiser, or anything else that keeps its state in tensors."""

    def state_dict(self) -> Mapping[str, Tensor]:
        """Returns its live tensors by name."""

    def load_state_dict(self, state: Mapping[str, Any], /) -> None:
        """Takes new values for them all; or raises, and changes nothing."""


class _Run(NamedTuple):
    """What a checkpoint holds beside tensors."""

    seed: int
    draws: int
    parts: list[str]  # their tensors are called PART.NAME
    values: dict[str, Any]


def _encode_path(channel: Channel, path: FilePath) -> bytes:
    if not isinstance(channel, Channel):
        raise DTypeError(f"a channel must come first, not a {type(channel).__name__}")
    return encode_path(path, "a checkpoint needs a path")


def write_tensors(
    channel: Channel,
    path: FilePath,
    tensors: Mapping[str, object],
    *,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes tensors or arrays by name. The file changes once the new one is on the disk."""
    encoded = _encode_path(channel, path)
    channel._write_tensors(
        encoded,
        tuple(
            (encode(name, "a tensor's name"), x if isinstance(x, Tensor) else channel.put(x))
            for name, x in tensors.items()
        ),
        tuple(
            (encode(key, "a key of the metadata"), encode(value, f"the value of {key!r}"))
            for key, value in (metadata or {}).items()
        ),
    )


def read_tensors(channel: Channel, path: FilePath) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Puts the tensors of any safetensors file on a channel. Returns them, and its metadata."""
    metadata: dict[str, str] = {}

    def choose(pairs: Iterable[tuple[str, str]]) -> Callable[[str], bool]:
        metadata.update(pairs)
        return lambda _: True

    encoded = _encode_path(channel, path)
    return channel._read_tensors(encoded, choose), metadata


def _plain(value: object) -> object:
    """Returns what JSON keeps of a value, and refuses what would come back as another."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a dict's keys must be strings")
        return {key: _plain(item) for key, item in value.items()}
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"JSON has no {type(value).__name__}")


def save(channel: Channel, path: FilePath, /, **entries: object) -> None:
    """Saves the channel's random state, and each entry under its name.

    An entry is a module, an optimiser, a tensor, or a small value that JSON can hold.
    """
    _encode_path(channel, path)
    run = _Run(*channel._get_random(), [], {})
    tensors: dict[str, Tensor] = {}
    for name, entry in entries.items():
        if "." in name:
            raise ArgumentError(f"an entry's name cannot have a dot, as {name!r} has")
        if isinstance(entry, Stateful):
            run.parts.append(name)
            tensors |= {f"{name}.{key}": x for key, x in entry.state_dict().items()}
        elif isinstance(entry, Tensor):
            tensors[name] = entry
        else:
            try:
                run.values[name] = _plain(entry)
            except (TypeError, RecursionError) as error:
                raise DTypeError(f"{name!r} cannot be saved: {error}") from None
    write_tensors(channel, path, tensors, metadata={_RUN: json.dumps(run._asdict())})


def _parse_run(file: str, text: str | None) -> _Run:
    if text is None:
        raise FormatError(f"{file}: holds no run, only tensors; read it with read_tensors")
    try:
        run = _Run(**json.loads(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"{file}: is damaged: its {_RUN!r} cannot be read: {error}") from None
    are_counts = all(type(number) is int and 0 <= number < 2**64 for number in run[:2])
    if not (are_counts and isinstance(run.parts, list) and isinstance(run.values, dict)):
        raise FormatError(f"{file}: is damaged: its {_RUN!r} has a field of the wrong type")
    return run


def _load_all(file: str, parts: Mapping[str, Stateful], tensors: Mapping[str, Tensor]) -> None:
    """A part that raises has changed nothing, and those before it are put back."""
    loaded: list[tuple[Stateful, dict[str, Tensor]]] = []
    try:
        for name, part in parts.items():
            prefix = f"{name}."
            state = {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}
            before = {key: x.detach() for key, x in part.state_dict().items()}
            try:
                part.load_state_dict(state)
            except ArgumentError as error:
                raise ArgumentError(f"{file}: does not fit {name!r}: {error}") from None
            loaded.append((part, before))
    except BaseException:
        for part, before in reversed(loaded):
            part.load_state_dict(before)
        raise


def restore(channel: Channel, path: FilePath, /, **parts: Stateful) -> dict[str, Any]:
    """Gives the channel its saved random state, and each module or optimiser that of its name.

    Returns the saved values and tensors by name. If it raises, nothing has changed.
    """
    encoded = _encode_path(channel, path)
    file = os.fsdecode(encoded)
    for name, part in parts.items():
        if not isinstance(part, Stateful):
            raise DTypeError(f"{name!r} has no state_dict to restore; values are returned instead")
    runs: list[_Run] = []

    def choose(metadata: Iterable[tuple[str, str]]) -> Callable[[str], bool]:
        runs.append(_parse_run(file, dict(metadata).get(_RUN)))
        for name in parts:
            if name not in runs[0].parts:
                raise ArgumentError(f"{file}: has no state for {name!r}, only for {runs[0].parts}")
        return lambda name: "." not in name or name.partition(".")[0] in parts

    tensors = channel._read_tensors(encoded, choose)
    _load_all(file, parts, tensors)
    channel._set_random(runs[0].seed, runs[0].draws)
    return runs[0].values | {name: x for name, x in tensors.items() if "." not in name}
