"""ONNX Runtime's inference interface, on plait: `import plait.onnxruntime as ort`."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import plait
from plait import _core

if TYPE_CHECKING:
    from plait._types import ModelLike

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

__version__ = plait.__version__

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"

# A provider's name, perhaps with its options.
_Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """ORT_DISABLE_ALL runs the graph as it is written. Any other level optimises fully."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """The first three take effect. The others tune ONNX Runtime's insides, and are only kept."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise plait.Error(f"the session options have no entry {key!r}")
        return self._config[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Do nothing: plait plans for the sizes that it is fed."""


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """Setting `terminate` ends the runs that were given these options. The rest has no effect."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Do nothing."""


@dataclass(frozen=True)
class _Termination:
    options: RunOptions

    def is_set(self) -> bool:
        return self.options.terminate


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


class InferenceSession:
    """A compiled model. Errors are plait.Error."""

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Sequence[_Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        # The source is kept rather than the Model, whose weights the Session may have replaced.
        self._source = path_or_bytes
        self._options = sess_options or SessionOptions()
        self._compile(_choose_device(providers, provider_options))

    def _compile(self, device: str) -> None:
        model, options = plait.load(self._source), self._options
        optimize = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        if options.optimized_model_filepath:
            (_core.simplify(model) if optimize else model).save(options.optimized_model_filepath)
        threads = options.intra_op_num_threads or None
        self._session = plait.Session(model, device, threads, optimize=optimize)
        self._device = device
        self._metadata = _core.metadata(model)
        self._inputs, self._outputs = model.inputs, _core.declared_outputs(model)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the named outputs, or all of them."""
        if run_options is None:
            results = self._session.run(input_feed)
        else:
            results = self._session.run(input_feed, cancel=_Termination(run_options))
        if not output_names:
            return list(results.values())
        if unknown := [name for name in output_names if name not in results]:
            raise plait.Error(f"the model has no output {unknown[0]!r}; it has {list(results)}")
        return [results[name] for name in output_names]

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(
            producer_name=self._metadata["producer"],
            graph_name=self._metadata["name"],
            domain=self._metadata["domain"],
            description=self._metadata["description"],
            version=self._metadata["version"],
            custom_metadata_map=dict(self._metadata["properties"]),
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CUDA, _CPU] if self._device == "cuda" else [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def set_providers(
        self,
        providers: Sequence[_Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Run on the first provider that is available, with a warning for each that is not."""
        device = _choose_device(providers, provider_options)
        if device != self._device:
            self._compile(device)


def get_available_providers() -> list[str]:
    return [_CPU] if _core.why_no_cuda() else [_CUDA, _CPU]


def get_all_providers() -> list[str]:
    return [_CUDA, _CPU]


def get_device() -> str:
    return "CPU" if _core.why_no_cuda() else "GPU"


def set_default_logger_severity(severity: int) -> None:
    """Do nothing: plait has no log."""


def _choose_device(
    providers: Sequence[_Provider] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> str:
    """That of the first provider that is available, or else the CPU."""
    wanted = [providers] if isinstance(providers, str) else providers or ()
    separate_options = dict(enumerate(provider_options or ()))
    devices = []
    for position, provider in enumerate(wanted):
        if isinstance(provider, str):
            provider = provider, separate_options.get(position, {})
        name, options = provider
        if reason := _why_unavailable(name, options):
            warnings.warn(f"provider {name!r} is left out: {reason}", stacklevel=3)
        else:
            devices.append("cuda" if name == _CUDA else "cpu")
    return devices[0] if devices else "cpu"


def _why_unavailable(provider: str, options: Mapping[str, Any]) -> str | None:
    if provider == _CPU:
        return None
    if provider != _CUDA:
        return f"plait has only {_CUDA} and {_CPU}"
    if int(options.get("device_id", 0)) != 0:
        return "plait runs on CUDA device 0"
    return _core.why_no_cuda()


def _element_name(dtype: Any) -> str:
    if dtype is None:
        return "undefined"
    special = {"float32": "float", "float64": "double", "object": "string"}
    name: str = special.get(dtype.name, dtype.name)
    return name.replace("_", "").replace("e8m0fnu", "e8m0").replace("e2m1fn", "e2m1")


def _plain_size(size: int | str | None) -> int | str | None:
    if not isinstance(size, str):
        return size
    return None if "?" in size else str(size)  # a size without a name is a symbol such as "?1"


def _node_arg(port: plait.Port) -> NodeArg:
    text = f"tensor({_element_name(port.dtype)})"
    if port.type.key is not None:
        text = f"map({_element_name(port.type.key)},{text})"
    if port.type.kind == "sequence":
        text = f"seq({text})"
    if port.type.optional:
        text = f"optional({text})"
    sizes = port.shape if port.type.kind == "tensor" else None
    return NodeArg(port.name, text, [_plain_size(size) for size in sizes or ()])
