"""Element types and shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx

from popart._enums import DataType
from popart._errors import popart_exception, require

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
TypeLike: TypeAlias = "DataType | str | npt.DTypeLike"

# PopART and ONNX give the types the same names, but other numbers.
_NUMPY_TYPES: dict[DataType, DType] = {
    kind: onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind.name))
    for kind in DataType
    if kind not in (DataType.FLOAT8_143, DataType.FLOAT8_152, DataType.UNDEFINED)
}
_DATA_TYPES = {dtype: kind for kind, dtype in _NUMPY_TYPES.items()}


def to_data_type(kind: TypeLike) -> DataType:
    """From a DataType, its name, or anything that names a NumPy type."""
    if isinstance(kind, DataType):
        return kind
    if isinstance(kind, str) and kind in DataType.__members__:
        return DataType[kind]
    try:
        return _DATA_TYPES[np.dtype(kind)]
    except (KeyError, TypeError):
        raise popart_exception(f"Unrecognised data type {kind!r}") from None


def to_numpy_type(kind: TypeLike) -> DType:
    data_type = to_data_type(kind)
    require(data_type in _NUMPY_TYPES, f"The data type {data_type.name} is not supported")
    return _NUMPY_TYPES[data_type]


def unmasked_array(value: npt.ArrayLike) -> Array:
    """As np.asarray, which would drop a mask and leave whatever numbers lie under it."""
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if isinstance(item, list | tuple):
            unmasked_array(item)
        require(not np.ma.is_masked(item), "The array has masked values; use .filled(value)")
    return np.asarray(value)


def native_array(value: npt.ArrayLike) -> Array:
    """The value as an array, which is a copy only if its byte order is not this machine's."""
    array = unmasked_array(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == _NUMPY_TYPES[DataType.BFLOAT16]


def spaced(shape: Iterable[object]) -> str:
    """A shape as most of PopART's messages print it: [2 3]."""
    return f"[{' '.join(map(str, shape))}]"


class TensorInfo:
    """An element type and a shape: TensorInfo("FLOAT", [2, 3]), or TensorInfo(array)."""

    def __init__(self, dataType: Any, shape: Iterable[int] | None = None) -> None:
        if shape is None:
            require(not isinstance(dataType, str | DataType | type), "TensorInfo needs a shape")
            array = native_array(dataType)
            dataType, shape = array.dtype, array.shape
        self._type = to_data_type(dataType)
        self._shape = [int(size) for size in shape]

    def shape(self) -> list[int]:
        return list(self._shape)

    def rank(self) -> int:
        return len(self._shape)

    def dim(self, axis: int) -> int:
        require(0 <= axis < self.rank(), f"Invalid dimension {axis} of the shape {self._shape}")
        return self._shape[axis]

    def nelms(self) -> int:
        return math.prod(self._shape)

    def nbytes(self) -> int:
        return self.nelms() * to_numpy_type(self._type).itemsize

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        """PopART's name of the type, such as "FLOAT"."""
        return self._type.name

    def data_type_lcase(self) -> str:
        """NumPy's name of the type, such as "float32"."""
        return to_numpy_type(self._type).name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"TensorInfo({self.data_type()!r}, {self._shape})"


class InputShapeInfo:
    """Types and shapes for the inputs of a model that leaves them open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, id: str, info: TensorInfo) -> None:
        self._infos[id] = info

    def has(self, id: str) -> bool:
        return id in self._infos

    def get(self, id: str) -> TensorInfo:
        require(self.has(id), f"No shape was given for '{id}'")
        return self._infos[id]
