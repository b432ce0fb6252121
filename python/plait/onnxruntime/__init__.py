"""ONNX Runtime's Python interface, on plait. After `install()`, it is `import onnxruntime`."""

import importlib as _importlib
import types as _types
import warnings as _warnings

import plait as _plait
from plait.onnxruntime import capi
from plait.onnxruntime._binding import IOBinding
from plait.onnxruntime._install import VERSION as _VERSION
from plait.onnxruntime._install import install
from plait.onnxruntime._memory import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    OrtMemType,
)
from plait.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_global_thread_pool_sizes,
)
from plait.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from plait.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from plait.onnxruntime._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = _VERSION


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"plait {_plait.__version__}, with the interface of ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info(), "\nproviders:", get_available_providers())


def has_collective_ops() -> bool:
    return False


def get_ep_devices() -> list[object]:
    """None: providers are chosen by name."""
    return []


def set_seed(seed: int) -> None:
    """Warn: only its attribute `seed` makes a random op repeat itself."""
    _warnings.warn("set_seed has no effect: give the model's random ops a seed", stacklevel=2)


def set_default_logger_severity(severity: int) -> None:
    """Do nothing: plait has no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Do nothing: plait has no log."""


def enable_telemetry_events() -> None:
    """Do nothing: plait has no telemetry."""


def disable_telemetry_events() -> None:
    """Do nothing: plait has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Do nothing: plait loads NVIDIA's libraries when it needs them."""


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Do nothing: each session plans its own memory."""


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: dict[str, str], arena: OrtArenaCfg | None
) -> None:
    """Do nothing: each session plans its own memory."""


def __getattr__(name: str) -> _types.ModuleType:
    """ONNX Runtime's tools, so that `from onnxruntime import quantization` finds them."""
    if name in ("backend", "datasets", "quantization", "tools", "transformers"):
        try:
            return _importlib.import_module(f"onnxruntime.{name}")
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("onnxruntime"):
                raise
    raise AttributeError(f"plait.onnxruntime has no attribute {name!r}")
