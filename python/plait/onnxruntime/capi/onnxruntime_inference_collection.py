"""Where ONNX Runtime defines its sessions and values."""

from typing import Any

from plait.onnxruntime.capi import onnxruntime_pybind11_state as _state


def __getattr__(name: str) -> Any:
    return getattr(_state, "InferenceSession" if name == "Session" else name)
