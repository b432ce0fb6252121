"""I/O binding: inputs and outputs that are named once, and lie in the caller's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._types import Data
from plait.onnxruntime._memory import is_cuda
from plait.onnxruntime._providers import wait_for_cuda
from plait.onnxruntime._values import OrtValue, array_at, copy_into, on_device
from plait.onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

if TYPE_CHECKING:
    from plait.onnxruntime._options import RunOptions
    from plait.onnxruntime._session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Data] = {}
        self._outputs: dict[str, OrtValue] = {}
        # For each output that a run allocates, whether it is wanted on the CUDA device.
        self._allocated: dict[str, bool] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Data) -> None:
        self._session._check_input_name(name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._data)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        on_cuda = is_cuda(device_type, device_id)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape, on_cuda))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._session._check_output_names([name])
        self._outputs[name] = ortvalue
        self._allocated.pop(name, None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        on_cuda = is_cuda(device_type, device_id)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
            self._allocated[name] = on_cuda
        elif element_type is None or shape is None:
            raise ValueError("`buffer_ptr` needs an `element_type` and a `shape`")
        else:
            buffer = array_at(buffer_ptr, element_type, shape, on_cuda)
            self.bind_ortvalue_output(name, OrtValue(buffer))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Data]:
        return [
            np.array(value._data) if value.is_tensor() else value._data
            for value in self._outputs.values()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._allocated.clear()

    def synchronize_inputs(self) -> None:
        if any(OrtValue(data).device_name() == "cuda" for data in self._inputs.values()):
            wait_for_cuda()

    def synchronize_outputs(self) -> None:
        """Do nothing: a run has ended when it returns."""

    def _run(self, session: InferenceSession, options: RunOptions | None) -> None:
        if not self._outputs:
            raise Fail("no output is bound")
        buffers = {n: v._tensor for n, v in self._outputs.items() if n not in self._allocated}
        inputs = [span for span in map(_span, self._inputs.values()) if span]
        # A run never writes to its inputs, so an output that replaces one is copied there.
        direct = {name: x for name, x in buffers.items() if _is_apart(_span(x), inputs)}
        results = session._compute(self._inputs, options, direct)
        for name, buffer in buffers.items():
            if results[name] is not buffer:
                try:
                    copy_into(buffer, results[name])
                except InvalidArgument as error:
                    raise InvalidArgument(f"the buffer for output {name!r} {error}") from None
        for name, on_cuda in self._allocated.items():
            self._outputs[name] = OrtValue(on_device(results[name], on_cuda))


def _span(data: Data) -> tuple[int, int] | None:
    """The addresses of a numeric tensor, as if it were contiguous."""
    value = OrtValue(data)
    if not value.is_tensor() or data.dtype.kind in "OSU":
        return None
    start = value.data_ptr()
    return start, start + math.prod(data.shape) * data.dtype.itemsize


def _is_apart(span: tuple[int, int] | None, others: list[tuple[int, int]]) -> bool:
    return span is not None and all(end <= span[0] or span[1] <= start for start, end in others)
