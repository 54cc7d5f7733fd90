"""SessionOptions, RunOptions and their enumerations."""

import contextlib
import enum
from collections.abc import Callable, Iterator
from typing import NoReturn

import sluice
from sluice.ort import _errors


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect: Sluice always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect: branches overlap where they can."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect: Sluice chooses the order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """Slots, so that a misspelt option is an error."""

    __slots__ = ("_entries", "log_severity_level", "log_verbosity_level", "logid")

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"these {type(self).__name__} have no entry {key!r}")
        return self._entries[key]


def _refuse(what: str) -> NoReturn:
    raise _errors.NotImplemented(f"Sluice does not support {what}")


class SessionOptions(_Options):
    """Most of these only tune onnxruntime's speed or memory, and are just kept."""

    __slots__ = (
        "_dimensions",
        "enable_cpu_mem_arena",
        "enable_mem_pattern",
        "enable_mem_reuse",
        "enable_profiling",
        "execution_mode",
        "execution_order",
        "graph_optimization_level",
        "inter_op_num_threads",
        "intra_op_num_threads",
        "optimized_model_filepath",
        "profile_file_prefix",
        "use_deterministic_compute",
        "use_per_session_threads",
    )

    def __init__(self) -> None:
        super().__init__()
        self._dimensions: dict[str, int] = {}
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.inter_op_num_threads = 0
        self.intra_op_num_threads = 0
        self.optimized_model_filepath = ""
        self.profile_file_prefix = "onnxruntime_profile_"
        self.use_deterministic_compute = False
        self.use_per_session_threads = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps it, with no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Returns an entry that was added."""
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        """Sessions describe the dimension as having this length."""
        self._dimensions[name] = length

    def add_free_dimension_override_by_denotation(self, denotation: str, length: int) -> None:
        """Warns, and has no effect."""
        _errors.warn_ignored("dimensions' denotations", "override the dimension by its name")

    def has_providers(self) -> bool:
        """Never: providers are given to the session."""
        return False

    def add_initializer(self, name: str, value: object) -> None:
        """Raises NotImplemented."""
        _refuse("replacing a model's weights through SessionOptions")

    def add_external_initializers(self, names: object, values: object) -> None:
        """Raises NotImplemented."""
        _refuse("replacing a model's weights through SessionOptions")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        """Raises NotImplemented."""
        _refuse("external data in memory; load the model from its path")

    def register_custom_ops_library(self, path: str) -> None:
        """Raises NotImplemented."""
        _refuse("onnxruntime's libraries of custom operators")


class RunOptions(_Options):
    """One object may serve any number of runs at once."""

    __slots__ = ("_stoppers", "_terminate", "only_execute_path_to_fetches")

    def __init__(self) -> None:
        super().__init__()
        # One for each run that has not ended. Only atomic operations are used on it.
        self._stoppers: set[Callable[[], object]] = set()
        self._terminate = False
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """Setting it, on any thread, stops the runs that have these options, and later ones."""
        return self._terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._terminate = bool(terminate)
        if terminate:
            for stop in self._stoppers.copy():
                stop()

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps it, with no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Returns an entry that was added."""
        return self._entry(key)

    def add_active_adapter(self, adapter: object) -> None:
        """Raises NotImplemented."""
        _refuse("LoRA adapters")

    def _enrol(self, stop: Callable[[], object]) -> None:
        # Added before the flag is read, so that either this or the setter sees the other.
        self._stoppers.add(stop)
        if self._terminate:
            stop()

    def _watch(self, run: sluice.Future) -> None:
        self._enrol(run.cancel)
        run.add_done_callback(lambda ended: self._stoppers.discard(ended.cancel))

    @contextlib.contextmanager
    def _stop_flag(self) -> Iterator[bytearray]:
        """A blocking run's own byte, which stays set even if `terminate` is cleared at once."""
        flag = bytearray(1)

        def stop() -> None:
            flag[0] = 1

        try:
            self._enrol(stop)
            yield flag
        finally:
            self._stoppers.discard(stop)
