"""How data enters and leaves a session, one micro-batch at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import numpy.typing as npt

from popart._errors import require
from popart._tensor_info import Array, TensorInfo, native_array, to_numpy_type, unmasked_array


def _referenced(arrays: Mapping[str, npt.ArrayLike], holder: str) -> dict[str, Array]:
    referenced = {id: unmasked_array(array) for id, array in arrays.items()}
    for id, array in referenced.items():
        require(
            array.flags.c_contiguous,
            f"{holder} is unable to use the numpy array for tensor '{id}' as it is not "
            "c-contiguous (a data conversion here could have a significant impact on "
            "performance and hence is not allowed)",
        )
    return referenced


def _samples(id: str, array: Array, info: TensorInfo, count: int) -> Array:
    """A view of the array as `count` tensors of the given shape."""
    require(
        array.size == count * info.nelms(),
        f"Unexpected number of elements for tensor '{id}': {count} of shape {info.shape()} "
        f"make {count * info.nelms()}, but the array has {array.size}",
    )
    return array.reshape(count, *info.shape())


def readable(id: str, array: Array, info: TensorInfo, count: int = 1) -> Array:
    array, dtype = native_array(array), to_numpy_type(info.dataType())
    if array.dtype == np.int64 and dtype == np.int32:
        array = array.astype(dtype)
    require(array.dtype == dtype, f"Tensor '{id}' is {dtype}, but its array is {array.dtype}")
    return _samples(id, array, info, count)


def writable(id: str, array: Array, info: TensorInfo, count: int = 1) -> Array:
    dtype = to_numpy_type(info.dataType())
    require(
        array.dtype == dtype and array.flags.writeable and array.flags.c_contiguous,
        f"Tensor '{id}' needs a writable, contiguous array of {dtype}, got one of {array.dtype}",
    )
    return _samples(id, array, info, count)


# For each tensor, its type and how many times it is read or written in a step.
Transfers = Mapping[str, tuple[TensorInfo, int]]


class IStepIO(ABC):
    """What Session.run takes."""

    @abstractmethod
    def _begin(self, inputs: Transfers, outputs: Transfers) -> None: ...

    @abstractmethod
    def _read(self, id: str) -> Array: ...

    @abstractmethod
    def _write(self, id: str, value: Array) -> None: ...


class PyStepIO(IStepIO):
    """References to arrays that hold a whole step's inputs and anchors."""

    def __init__(
        self, inputs: Mapping[str, npt.ArrayLike], outputs: Mapping[str, npt.ArrayLike]
    ) -> None:
        self._inputs = _referenced(inputs, "PyStepIO")
        self._outputs = _referenced(outputs, "PyStepIO")

    def enableRuntimeAsserts(self, enable: bool) -> None:
        """Has no effect: the arrays are always checked."""

    def _begin(self, inputs: Transfers, outputs: Transfers) -> None:
        for id in inputs:
            require(id in self._inputs, f"No input tensor '{id}' provided in PyStepIO")
        for id in outputs:
            require(id in self._outputs, f"No output tensor '{id}' provided in PyStepIO")
        self._sources = {id: readable(id, self._inputs[id], *inputs[id]) for id in inputs}
        self._targets = {id: writable(id, self._outputs[id], *outputs[id]) for id in outputs}
        self._reads: Counter[str] = Counter()
        self._writes: Counter[str] = Counter()

    def _read(self, id: str) -> Array:
        self._reads[id] += 1
        return self._sources[id][self._reads[id] - 1, ...]

    def _write(self, id: str, value: Array) -> None:
        self._targets[id][self._writes[id], ...] = value
        self._writes[id] += 1


class PyStepIOCallback(IStepIO):
    """Functions that supply each micro-batch's inputs, and an array for each of its anchors."""

    def __init__(
        self,
        input_callback: Callable[[str, bool], npt.ArrayLike],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self._input, self._input_complete = input_callback, input_complete_callback
        self._output, self._output_complete = output_callback, output_complete_callback

    def _begin(self, inputs: Transfers, outputs: Transfers) -> None:
        self._infos = {id: info for id, (info, _) in {**inputs, **outputs}.items()}

    def _read(self, id: str) -> Array:
        given = _referenced({id: self._input(id, False)}, "PyStepIOCallback")[id]
        # Once told that the input is complete, the caller may reuse its array.
        value = readable(id, given, self._infos[id])[0, ...].copy()
        self._input_complete(id)
        return value

    def _write(self, id: str, value: Array) -> None:
        writable(id, np.asarray(self._output(id)), self._infos[id])[0, ...] = value
        self._output_complete(id)


class PyWeightsIO:
    """References to arrays for readWeights to fill, or for writeWeights to read."""

    def __init__(self, weights: Mapping[str, npt.ArrayLike]) -> None:
        self._arrays = _referenced(weights, "PyWeightsIO")
