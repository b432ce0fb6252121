"""From execution providers and their options to a device of plait's."""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plait import _core
from plait.onnxruntime.capi.onnxruntime_pybind11_state import Fail

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

# A provider's name, perhaps with its options.
Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Placement:
    """Where and how a session runs."""

    device: str = "cpu"
    precision: str = "fp32"
    stream: int = 0
    """The caller's CUDA stream, which each run waits for."""

    def options(self) -> dict[str, dict[str, str]]:
        """Those in effect, for each provider."""
        if self.device == "cpu":
            return {CPU: {}}
        cuda = {
            "device_id": 0,
            "use_tf32": int(self.precision == "tf32"),
            "has_user_compute_stream": int(bool(self.stream)),
            "user_compute_stream": self.stream,
        }
        return {CUDA: {key: str(value) for key, value in cuda.items()}, CPU: {}}


def get_available_providers() -> list[str]:
    return [CPU] if _core.why_no_cuda() else [CUDA, CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "CPU" if _core.why_no_cuda() else "GPU"


def choose(
    providers: Sequence[Provider] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> Placement:
    """That of the first provider that is available, or else the CPU.

    A provider that is not available gives a warning, and so do the options that have no effect.
    """
    wanted = [providers] if isinstance(providers, str) else providers or ()
    if provider_options and wanted and len(provider_options) != len(wanted):
        raise ValueError("`providers` and `provider_options` need the same length")
    chosen = None
    for position, provider in enumerate(wanted):
        if isinstance(provider, str):
            provider = provider, provider_options[position] if provider_options else {}
        name, options = provider[0], dict(provider[1] or {})
        if reason := _why_unavailable(name, options):
            warnings.warn(f"provider {name!r} is left out: {reason}", stacklevel=3)
        elif not chosen:
            chosen = _take_cuda_options(options) if name == CUDA else Placement()
            if options:
                warnings.warn(
                    f"these options of {name} have no effect in plait: {', '.join(options)}",
                    stacklevel=3,
                )
    return chosen or Placement()


def _why_unavailable(provider: str, options: Mapping[str, Any]) -> str | None:
    if provider == CPU:
        return None
    if provider != CUDA:
        return f"plait has only {CUDA} and {CPU}"
    if int(options.get("device_id") or 0) != 0:
        return "plait runs on CUDA device 0"
    return _core.why_no_cuda()


def _take_cuda_options(options: dict[str, Any]) -> Placement:
    """Removes those that take effect."""
    options.pop("device_id", None)
    use_tf32 = str(options.pop("use_tf32", "0")).lower()
    if use_tf32 not in ("0", "1", "false", "true"):
        raise ValueError(f"use_tf32 needs 0 or 1, got {use_tf32!r}")
    stream = 0
    if _driver():
        options.pop("has_user_compute_stream", None)
        stream = int(options.pop("user_compute_stream", 0))
    return Placement("cuda", "tf32" if use_tf32 in ("1", "true") else "fp32", stream)


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def wait_for_cuda(stream: int = 0) -> None:
    """Wait for the work on a stream, or by default for all on the device."""
    if driver := _driver():
        is_all, no_context = stream == 0, 201
        code = (
            driver.cuCtxSynchronize()
            if is_all
            else driver.cuStreamSynchronize(ctypes.c_void_p(stream))
        )
        # A thread without a context has queued nothing.
        if code != 0 and not (is_all and code == no_context):
            raise Fail(f"waiting for CUDA has failed with the driver's error {code}")
