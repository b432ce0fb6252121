"""How ONNX Runtime's callers describe devices and allocators."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from plait.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """Ignored: a session knows how much memory a run needs."""

    def __init__(self, *settings: int | dict[str, int]) -> None:
        pass


@dataclass(frozen=True)
class OrtDevice:
    name: str

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice("cuda" if is_cuda(ort_device_name, device_id) else "cpu")

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return int(self.name == "cuda")


def is_cuda(device_type: str, device_id: int | None) -> bool:
    """Refuses a device that is neither that nor the CPU."""
    if device_type.lower() == "cpu":
        return False
    if device_type.lower() not in ("cuda", "gpu") or device_id:
        raise InvalidArgument(f"plait has the CPU and CUDA device 0, not {device_type} {device_id}")
    return True
