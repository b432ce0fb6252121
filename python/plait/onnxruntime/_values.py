"""OrtValue, and the names and numbers by which ONNX Runtime knows types."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import plait
from plait import _core
from plait._types import Data
from plait.onnxruntime._memory import is_cuda
from plait.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


def numpy_type(element_type: Any) -> np.dtype[Any]:
    """From one of NumPy's types, or ONNX's number for it."""
    if isinstance(element_type, int):
        return _core.dtype_of_number(element_type)
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype


def element_name(dtype: np.dtype[Any] | None) -> str:
    if dtype is None:
        return "undefined"
    special = {"float32": "float", "float64": "double", "object": "string"}
    name = special.get(dtype.name, dtype.name)
    return name.replace("_", "").replace("e8m0fnu", "e8m0").replace("e2m1fn", "e2m1")


def array_at(address: int, element_type: Any, shape: Sequence[int], on_cuda: bool) -> Data:
    """An array over the caller's memory."""
    dtype = numpy_type(element_type)
    if dtype.kind in "OSU" or min(shape, default=0) < 0:
        raise InvalidArgument(f"memory cannot be bound as {dtype} of shape {list(shape)}")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return on_device(np.empty(shape, dtype), on_cuda)
    if not address:
        raise InvalidArgument("the address of the memory to bind is 0")
    if on_cuda:
        return plait.CudaArray._at(address, dtype, list(shape))
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))


def on_device(data: Data, cuda: bool) -> Data:
    """A tensor where it is wanted. Strings and containers stay on the host."""
    if isinstance(data, plait.CudaArray):
        return data if cuda else np.asarray(data)
    is_numeric = isinstance(data, np.ndarray) and data.dtype.kind not in "OSU"
    return plait.CudaArray(data) if cuda and is_numeric else data


def copy_into(target: Data, source: Data) -> None:
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        raise InvalidArgument(
            f"needs {target.dtype}{list(target.shape)}, got {source.dtype}{list(source.shape)}"
        )
    if isinstance(target, plait.CudaArray):
        target._assign(source)
    else:
        target[...] = np.asarray(source)


class OrtValue:
    """A tensor on the host or the CUDA device, a sequence, a map or an empty optional."""

    def __init__(self, data: Data) -> None:
        self._data = data

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Data, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the CPU it shares the array's memory, if that is contiguous."""
        array = np.asarray(numpy_obj, order="C")
        array = array.astype(object) if array.dtype.kind in "SU" else array
        return cls(on_device(array, is_cuda(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Data, onnx_element_type: int) -> OrtValue:
        """The array's bytes as another type of that width, such as bfloat16."""
        dtype = numpy_type(onnx_element_type)
        if dtype.itemsize != data.itemsize or dtype.name.startswith(_PACKED):
            raise InvalidArgument(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        zeros = np.zeros(shape, numpy_type(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """It shares the memory of a contiguous tensor, such as PyTorch's."""
        return cls(_core.view_of(data))

    @property
    def _tensor(self) -> Data:
        if not self.is_tensor():
            raise InvalidArgument("the value is not a tensor")
        return self._data

    def numpy(self) -> Data:
        return on_device(self._data, cuda=False)

    def data_ptr(self) -> int:
        tensor = self._tensor
        return int(tensor._address if self.device_name() == "cuda" else tensor.ctypes.data)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._data, plait.CudaArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return _type_text(self._data)

    def element_type(self) -> int:
        tensor = self._data[0] if self.is_tensor_sequence() and self._data else self._tensor
        return _core.number_of_dtype(tensor.dtype)

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self.shape()) * self._tensor.dtype.itemsize)

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | plait.CudaArray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list) and not any(isinstance(x, dict) for x in self._data)

    def update_inplace(self, data: Data) -> None:
        """Overwrite the elements with those of an array or OrtValue of as many."""
        if isinstance(data, OrtValue):
            data = data._tensor
        elif np.size(data) == math.prod(self.shape()):
            data = np.reshape(data, self.shape())
        copy_into(self._tensor, data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        array = np.asarray(on_device(self._tensor, cuda=False), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._data.__dlpack_device__() if self.is_tensor() else (1, 0)


# ONNX Runtime packs several of these into a byte, and plait gives each its own.
_PACKED = ("int4", "uint4", "int2", "uint2", "float4")


def _type_text(data: Data) -> str:
    if isinstance(data, list):
        return f"seq({_type_text(data[0] if data else None)})"
    if isinstance(data, dict):
        names = {str: "string", int: "int64", float: "float"}
        key, value = (
            names.get(type(x), "undefined") for x in next(iter(data.items()), (None,) * 2)
        )
        return f"map({key},tensor({value}))"
    return f"tensor({element_name(getattr(data, 'dtype', None))})"
