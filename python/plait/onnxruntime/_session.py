"""InferenceSession, and how it describes its model."""

from __future__ import annotations

import os
import traceback
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

import plait
from plait import _core
from plait._types import Data, Feeds, ModelLike
from plait.onnxruntime import _loading, _providers
from plait.onnxruntime._binding import IOBinding
from plait.onnxruntime._options import GraphOptimizationLevel, RunOptions, SessionOptions
from plait.onnxruntime._profiling import Profile
from plait.onnxruntime._providers import Placement, Provider
from plait.onnxruntime._values import OrtValue, element_name, on_device
from plait.onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    RuntimeException,
)


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, a name or None; `type` is as in "tensor(float)"."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""


class _NodeFailure(Fail, RuntimeException, InvalidArgument):
    """Which of these ONNX Runtime raises depends on the op, so each of them catches this."""


class _MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises a ValueError for this one."""


@dataclass(frozen=True)
class _Termination:
    options: RunOptions

    def is_set(self) -> bool:
        return self.options.terminate


class InferenceSession:
    """A compiled model. Its errors are ONNX Runtime's classes, which here are plait.Error too."""

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        # The source is kept rather than the Model, whose weights the Session may have replaced.
        # The attributes have ONNX Runtime's names, since some of its clients read them.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # type: ignore[arg-type]
        self._source = path_or_bytes
        self._model_bytes = None if is_path else path_or_bytes
        self._sess_options = options = sess_options or SessionOptions()
        self._workers = ThreadPoolExecutor(thread_name_prefix="plait.onnxruntime")
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profile_start_ns = self._profile.start_ns if self._profile else 0
        self._compile(_providers.choose(providers or options._providers, provider_options))
        if self._profile:
            self._profile.add("Session", "session_initialization", 0, self._profile.now())
            self._save_profile = weakref.finalize(self, self._profile.save)

    def _compile(self, placement: Placement) -> None:
        options = self._sess_options
        model = _loading.load(self._source, options)
        try:
            if options.optimized_model_filepath:
                as_is = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
                (model if as_is else _core.simplify(model)).save(options.optimized_model_filepath)
            self._session = plait.Session(
                model, placement.device, options._threads(), placement.precision
            )
        except plait.Error as error:
            raise Fail(str(error)) from None
        self._placement = placement
        self._providers = list(placement.options())
        self._metadata = _core.metadata(model)
        self._inputs = {port.name: port for port in model.inputs}
        self._outputs = {port.name: port for port in _core.declared_outputs(model)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[Data]:
        """Return the named outputs, or all of them."""
        outputs = self._select(output_names, input_feed, run_options)
        if self._placement.device == "cpu":
            return outputs
        return [on_device(output, cuda=False) for output in outputs]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value._data for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Data], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and then call `callback(outputs, user_data, error or "")`."""
        feeds = dict(input_feed) if isinstance(input_feed, Mapping) else input_feed

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:
                traceback.print_exc()

        self._workers.submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def _select(
        self, names: Sequence[str] | None, feeds: Feeds, options: RunOptions | None
    ) -> list[Data]:
        results = self._compute(feeds, options)
        if not names:
            return list(results.values())
        try:
            return [results[name] for name in names]
        except KeyError:
            self._check_output_names(names)
            raise

    def _compute(
        self, feeds: Feeds, options: RunOptions | None, buffers: Feeds | None = None
    ) -> dict[str, Data]:
        """All outputs. One that is not the very buffer given for it has yet to be copied there."""
        if self._placement.stream:
            _providers.wait_for_cuda(self._placement.stream)
        try:
            if self._profile and not (options and options.terminate):
                return self._profile.run(self._session, feeds, self._providers[0])
            if options is None and not buffers:
                return self._session.run(feeds)
            cancel = _Termination(options) if options else None
            return self._session.run(feeds, out=buffers, cancel=cancel)
        except plait.Error as error:
            text = str(error)
        if not text.startswith(("input '", "output '", "the model has no ", "the buffer")):
            raise (_NodeFailure if text.startswith("node ") else Fail)(text)
        # Few feeds need converting, so a small model is spared the search for them.
        if isinstance(feeds, Mapping):
            converted = {name: self._converted(name, value) for name, value in feeds.items()}
            if any(converted[name] is not value for name, value in feeds.items()):
                return self._compute(converted, options, buffers)
        raise (_MissingInput if text.endswith("is missing") else InvalidArgument)(text)

    def _converted(self, name: str, value: Data) -> Data:
        """A feed that ONNX Runtime takes and plait.Session does not, in a form that it does."""
        if isinstance(value, OrtValue):
            return value._data
        if isinstance(value, list) and any(isinstance(item, OrtValue) for item in value):
            return [self._converted(name, item) for item in value]
        port = self._inputs.get(name)
        if port is None:
            return value
        is_scalar = port.shape == () and port.type.kind == "tensor"
        if is_scalar and isinstance(value, np.ndarray) and value.ndim and value.size == 1:
            return value.reshape(())
        if is_scalar and isinstance(value, list) and len(value) == 1:
            return self._converted(name, value[0])
        is_text = port.dtype == object
        is_objects = isinstance(value, np.ndarray) and value.dtype == object
        if is_text and is_objects and not all(isinstance(x, str | bytes) for x in value.flat):
            items = [x if isinstance(x, str | bytes) else str(x) for x in value.flat]
            return np.array(items, object).reshape(value.shape)
        return value

    def _check_input_name(self, name: str) -> None:
        if name not in self._inputs:
            raise InvalidArgument(f"the model has no input {name!r}; it has {list(self._inputs)}")

    def _check_output_names(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self._outputs]:
            known = list(self._outputs)
            raise InvalidArgument(
                f"the model has no output {unknown[0]!r}; it has {known}"
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._inputs.values() if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._inputs.values() if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._outputs.values()]

    def _node_arg(self, port: plait.Port) -> NodeArg:
        text = f"tensor({element_name(port.dtype)})"
        if port.type.key is not None:
            text = f"map({element_name(port.type.key)},{text})"
        if port.type.kind == "sequence":
            text = f"seq({text})"
        if port.type.optional:
            text = f"optional({text})"
        sizes = port.shape if port.type.kind == "tensor" else None
        return NodeArg(port.name, text, [self._plain_size(size) for size in sizes or ()])

    def _plain_size(self, size: int | str | None) -> int | str | None:
        if not isinstance(size, str):
            return size
        # A size without a name is a symbol such as "?1".
        return None if "?" in size else self._sess_options._sizes.get(str(size), str(size))

    def get_modelmeta(self) -> ModelMetadata:
        properties = dict(self._metadata["custom_metadata_map"])
        return ModelMetadata(**self._metadata | {"custom_metadata_map": properties})

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that are in effect."""
        return self._placement.options()

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Run on the first provider that is available, with a warning for each that is not."""
        placement = _providers.choose(providers, provider_options)
        if placement != self._placement:
            self._compile(placement)

    def enable_fallback(self) -> None:
        """Do nothing: a run that fails is never repeated on another provider."""

    def disable_fallback(self) -> None:
        """Do nothing, as enable_fallback."""

    def end_profiling(self) -> str:
        """Write the profile and return its path, which is empty if there is none."""
        profile, self._profile = self._profile, None
        return str(self._save_profile()) if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start_ns
