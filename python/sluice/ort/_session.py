"""InferenceSession: a sluice.Model behind onnxruntime's calls."""

import concurrent.futures
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import sluice
from sluice._convert import LARGEST_COUNT, Array
from sluice.ort import _errors
from sluice.ort._binding import IOBinding, OrtValue, unwrap
from sluice.ort._descriptions import ModelMetadata, NodeArg, describe_model, describe_port
from sluice.ort._options import RunOptions, SessionOptions

PROVIDER = "CPUExecutionProvider"

_Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
_ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None
_Run: TypeAlias = concurrent.futures.Future[sluice.Outputs]
_TERMINATED = "the run was stopped, as its terminate flag was set"


def _load(source: str | bytes, threads: int) -> sluice.Model:
    # One limit for every model needs one Runtime, and so one pool of threads.
    shared = threads <= 0 or os.environ.get("SLUICE_MEMORY") or os.environ.get("SLUICE_THREADS")
    try:
        if shared:
            return sluice.load(source)
        return sluice.Runtime(threads=threads, max_waiting=LARGEST_COUNT).load(source)
    except sluice.Error as error:
        if isinstance(source, str) and not os.path.exists(source):
            raise _errors.NoSuchFile(*error.args) from None
        raise _errors.translate(error) from None


def _check_providers(providers: _Providers) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != PROVIDER:
            warnings.warn(f"Sluice has no provider {name!r}, and uses {PROVIDER}", stacklevel=3)


def _check_not_terminated(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise _errors.Fail(_TERMINATED)


def _result(run: _Run) -> sluice.Outputs:
    try:
        return run.result()
    except concurrent.futures.CancelledError:
        raise _errors.Fail(_TERMINATED) from None
    except sluice.Error as error:
        raise _errors.translate(error) from None


class InferenceSession:
    """A loaded model, which any number of threads may run at once.

    Private attributes that have onnxruntime's names have its meanings, since packages read them.
    Sluice's own are mangled, to keep clear of those of subclasses.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: _ProviderOptions = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        _check_providers(providers)
        options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            _errors.warn_ignored("optimized_model_filepath", "no file is written")
        if options.enable_profiling:
            _errors.warn_ignored("enable_profiling", "use `sluice bench --profile`")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        model = _load(source, options.intra_op_num_threads)

        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = self._sess_options_initial = options
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._inputs_meta, self._outputs_meta, self._overridable_initializers = (
            [describe_port(port, options._dimensions) for port in ports]
            for ports in (model.inputs, model.outputs, model.overridable)
        )
        self._model_meta = describe_model(model)
        self.__model = model
        self.__required = {port.name for port in model.inputs if not port.optional}
        self.__output_names = dict.fromkeys(port.name for port in model.outputs)

    def get_inputs(self) -> list[NodeArg]:
        """Describes the inputs, without initializers."""
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        """Describes the outputs as the file declares them."""
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Describes the initializers that a run may be given."""
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        """Returns what the file says of itself."""
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        """Returns the options that it was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Only the CPU's."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's provider has none."""
        return self._provider_options

    def set_providers(
        self, providers: _Providers = None, provider_options: _ProviderOptions = None
    ) -> None:
        """Warns of any but the CPU's, and changes nothing."""
        _check_providers(providers)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    def end_profiling(self) -> str:
        """The name of the profile's file: empty, as none is written."""
        return ""

    def io_binding(self) -> IOBinding:
        """Returns a new binding, with nothing bound."""
        return IOBinding(self)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the outputs named, or with None all of them."""
        return self.__run(output_names, input_feed, None, run_options)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with OrtValues both ways."""
        outputs = self.__run(output_names, input_dict_ort_values, None, run_options)
        return [OrtValue(output) for output in outputs]

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs, into the bound outputs."""
        iobinding._run(lambda names, feed, out: self.__run(names, feed, out, run_options))

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Later calls `callback(outputs, user_data, error)`, where the error may be empty."""
        inputs = self.__feed(input_feed)

        def finish(run: _Run) -> None:
            try:
                outputs = _result(run)
            except sluice.Error as error:
                callback([], user_data, str(error))
            else:
                callback([outputs[name] for name in names], user_data, "")

        try:
            names = self.__select(output_names)
            _check_not_terminated(run_options)
            run = self.__model._submit_with(finish, inputs)
        except sluice.StateError as error:  # the interpreter is exiting, and waits for no thread
            raise _errors.translate(error) from None
        except sluice.Error as error:  # on another thread, since the caller may hold a lock
            threading.Thread(target=callback, args=([], user_data, str(error))).start()
        else:
            if run_options is not None:
                run_options._watch(run)

    def __select(self, given: Iterable[str] | None) -> list[str]:
        if isinstance(given, str):
            raise TypeError(f"output_names must be a list, such as [{given!r}], or None")
        if not given:
            return list(self.__output_names)
        names = list(given)
        if not names:  # an iterator that is empty, or has been used up
            raise _errors.InvalidArgument("output_names gives no name; None asks for every output")
        for name in names:
            if name not in self.__output_names:
                raise _errors.InvalidArgument(
                    f"no output {name!r}; the model gives {list(self.__output_names)}"
                )
        return names

    def __feed(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {name: unwrap(value) for name, value in feed.items()}
        if not self.__required <= inputs.keys():
            missing = sorted(self.__required - inputs.keys())
            raise ValueError(f"inputs {missing} are missing; the feed has {list(inputs)}")
        return inputs

    def __run(
        self,
        output_names: Iterable[str] | None,
        feed: Mapping[str, Any],
        out: dict[str, Array] | None,
        options: RunOptions | None,
    ) -> list[Any]:
        names, inputs = self.__select(output_names), self.__feed(feed)
        _check_not_terminated(options)
        # Never a submitted run: that ends on the callback thread, which may be this one.
        try:
            if options is None:
                outputs = self.__model.run(inputs, out=out)
            else:
                with options._stop_flag() as stop:
                    outputs = self.__model._run_until(stop, inputs, out)
        except sluice.CancelledError:
            raise _errors.Fail(_TERMINATED) from None
        except sluice.Error as error:
            raise _errors.translate(error) from None
        return [outputs[name] for name in names]
