"""Aliases for annotations. They are quoted, so that importing plait does not import NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Iterable, Mapping

    import numpy as np
    import numpy.typing as npt

    from plait._core import Model, Value
    from plait._dim import Dim


class Serializable(Protocol):
    """An onnx.ModelProto, without a dependency on onnx."""

    def SerializeToString(self) -> bytes: ...


class Event(Protocol):
    """Such as a threading.Event."""

    def is_set(self) -> bool: ...


# An array, a list for a sequence, a dict for a map, or None for an empty optional.
Data: TypeAlias = Any
DTypeLike: TypeAlias = "npt.DTypeLike"
Feeds: TypeAlias = "Mapping[str, Data]"
KnownShape: TypeAlias = "tuple[int | Dim | None, ...] | None"
ModelLike: TypeAlias = "Model | Path | bytearray | memoryview | Serializable"
Names: TypeAlias = "str | Iterable[str]"
NumpyDType: TypeAlias = "np.dtype[Any]"
OperandLike: TypeAlias = "Value | npt.ArrayLike | ShapeLike"
Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Reference: TypeAlias = "Feeds | Callable[[Feeds], Feeds]"
ShapeLike: TypeAlias = "Iterable[Size]"
Size: TypeAlias = "int | str | None"
