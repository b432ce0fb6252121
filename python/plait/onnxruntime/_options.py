"""The options of sessions and of runs."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from plait.onnxruntime._values import OrtValue
from plait.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


class GraphOptimizationLevel(enum.IntEnum):
    """Every level runs alike. ORT_DISABLE_ALL writes `optimized_model_filepath` unoptimised."""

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


_global_threads = 0


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """The threads of each later session whose `use_per_session_threads` is False."""
    global _global_threads
    _global_threads = intra_op_num_threads


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    """The first group takes effect. The second tunes ONNX Runtime's insides, and is only kept."""

    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False

    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _files: dict[str, memoryview] = field(default_factory=dict, init=False, repr=False)
    _providers: list[tuple[str, Mapping[str, Any]]] = field(
        default_factory=list, init=False, repr=False
    )

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session reports this size for the name. It plans for the sizes that it is fed."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Do nothing: a session plans for the sizes that it is fed."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """The session takes a copy of this in place of the model's. It needs the onnx package."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[os.path.normpath(name)] = memoryview(buffer).cast("B")[:length]

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        """Warn. A model that needs the library's ops then fails to load, and names the first."""
        warnings.warn(
            f"{path} is not loaded: custom ops have to be written for plait.load_plugin",
            stacklevel=2,
        )

    def _threads(self) -> int | None:
        threads = self.intra_op_num_threads if self.use_per_session_threads else _global_threads
        return threads if threads > 0 else None


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    """Setting `terminate` ends the runs that were given these options. The rest is only kept."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._config, key)


def _entry(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise InvalidArgument(f"the options have no entry {key!r}")
    return config[key]
