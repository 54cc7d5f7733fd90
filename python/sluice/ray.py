"""Sluice on a Ray cluster: a Ray Data predictor and a Ray Serve deployment.

dataset.map_batches(Predictor, fn_constructor_args=[path], num_cpus=2, memory=2**30, ...)
serve.run(deployment(num_replicas=4, ray_actor_options={"memory": 2**30}).bind(path))
"""

from __future__ import annotations

import asyncio
import json
import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from sluice._convert import Array, size_option
from sluice._errors import ArgumentError, BudgetError, BusyError, Error
from sluice._model import Model
from sluice._runtime import Runtime, Stats

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

__all__ = ["Predictor", "Replica", "deployment", "runtime"]

_STATUSES = {ArgumentError: 400, BudgetError: 413, BusyError: 503}


def _private_bytes() -> int:
    """Leaves out libraries' code and Ray's object store, which a node's workers share."""
    _, resident, shared, *_ = Path("/proc/self/statm").read_text().split()
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def runtime(**options: Any) -> Runtime:
    """Returns a Runtime that fits the calling task or actor. `options` are Runtime's, and prevail.

    It has a thread for each whole CPU that Ray has granted. If Ray has granted memory, its limit is
    half of what the process leaves of that. The other half is for batches and results.
    """
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return Runtime(**options)
    granted = ray.get_runtime_context().get_assigned_resources()
    if options.get("threads") is None:
        options["threads"] = max(1, int(granted.get("CPU", 1)))
    if options.get("memory") is not None or not granted.get("memory"):
        return Runtime(**options)
    memory, used = int(granted["memory"]), _private_bytes()
    options["memory"] = max(1, (memory - used) // 2)
    try:
        return Runtime(**options)
    except BudgetError as cause:
        error = BudgetError(
            f"Ray has granted this worker {memory >> 20} MiB, and it uses {used >> 20} MiB before "
            f"any model is loaded; ask Ray for more memory"
        )
        error.minimum_bytes = used + 2 * cause.minimum_bytes
        raise error from None


def _load(source: Any, options: Mapping[str, Any]) -> tuple[Runtime, Model]:
    """A model's contents are fetched first, so that they count as used."""
    source = ray.get(source) if isinstance(source, ray.ObjectRef) else source
    made = runtime(**options)
    return made, made.load(source)


def _stack(batch: Mapping[str, Array], column: str) -> Array:
    """Ray gives a column of lists, as read from Parquet or JSON, as an array of arrays."""

    def stack(value: Any) -> Any:
        is_nested = isinstance(value, np.ndarray) and value.dtype == object and value.ndim
        return np.stack([stack(row) for row in value]) if is_nested else value

    try:
        return np.asarray(stack(batch[column]))
    except ValueError:
        raise ArgumentError(
            f"the rows of column {column!r} differ in shape, or are missing; pad them first"
        ) from None


class Predictor:
    """For `Dataset.map_batches`: replaces a model's input columns with its outputs.

    `model` is a path that every node can read, a file's contents, or an ObjectRef of those.
    `columns` maps inputs to columns of other names. `outputs` chooses among the model's. Other
    options are as for `runtime`. A subclass may use the attributes `runtime` and `model`.
    """

    runtime: Runtime
    model: Model

    def __init__(
        self,
        model: Any,
        *,
        columns: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self.runtime, self.model = _load(model, options)
        self._columns = {port.name: port.name for port in self.model.inputs} | dict(columns or {})
        self._optional = {port.name for port in self.model.inputs if port.optional}
        names = [port.name for port in self.model.outputs]
        self._outputs = names if outputs is None else list(outputs)
        for name in self._outputs:
            if name not in names:
                raise ArgumentError(f"the model has no output {name!r}; it gives {names}")

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        inputs = {}
        for name, column in self._columns.items():
            if column in batch:
                inputs[name] = _stack(batch, column)
            elif name not in self._optional:
                raise ArgumentError(
                    f"there is no column {column!r} for input {name!r}; the batch has {list(batch)}"
                )
        rows = max(map(len, batch.values()), default=0)
        result = {name: x for name, x in batch.items() if name not in self._columns.values()}
        outputs = self.model.run(inputs)
        for name in self._outputs:
            if name in result:
                raise ArgumentError(f"output {name!r} would replace a column; rename the column")
            if np.shape(outputs[name])[:1] != (rows,):
                raise ArgumentError(
                    f"output {name!r} is {list(np.shape(outputs[name]))}, not one item for each "
                    f"of {rows} rows; leave it out of `outputs`"
                )
            result[name] = outputs[name]
        return result


def _parse(body: bytearray) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"the body is not JSON: {error}") from None


class Replica:
    """One replica of a `deployment`. `model` and the options are as for `Predictor`."""

    runtime: Runtime
    model: Model

    def __init__(self, model: Any, *, max_body: int | str = "8M", **options: Any) -> None:
        self._max_body = size_option(max_body, "max_body")
        self.runtime, self.model = _load(model, options)

    async def run(self, inputs: Mapping[str, Any], **options: Any) -> dict[str, Array]:
        """As `Model.submit`, with its options. A request that is cancelled stops its run."""
        return dict(await asyncio.wrap_future(self.model.submit(inputs, **options)))

    async def stats(self) -> Stats:
        """Returns the counters of this replica's Runtime."""
        return self.runtime.stats()

    async def __call__(self, request: Request) -> Response:
        """Answers a POST of a JSON object of inputs with one of outputs."""
        from starlette.responses import Response

        status, answer = await self._answer(request)
        text = await asyncio.to_thread(json.dumps, answer, default=np.ndarray.tolist)
        headers = {"Allow": "POST"} if status == 405 else None
        return Response(text, status, headers, "application/json")

    async def _answer(self, request: Request) -> tuple[int, Mapping[str, object]]:
        if request.method != "POST":
            return 405, {"error": "POST a JSON object from the inputs' names to their values"}
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_body:
                return 413, {"error": f"the body is over the limit of {self._max_body} bytes"}
        try:
            return 200, await self.run(await asyncio.to_thread(_parse, body))
        except Error as error:
            status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 500)
            return status, {"error": str(error)}


def deployment(**options: Any) -> Any:
    """Returns a Ray Serve deployment of `Replica`s, with the options of `serve.deployment`."""
    from ray import serve  # which an installation for Ray Data alone cannot import

    return serve.deployment(Replica, **{"name": "sluice", **options})
