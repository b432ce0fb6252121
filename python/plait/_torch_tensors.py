"""Running a Session on PyTorch's tensors, without copying them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from plait._core import CudaArray, Error, Session


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_torch(array: Any) -> torch.Tensor:
    """A tensor over the array's memory."""
    if isinstance(array, CudaArray):
        return torch.from_dlpack(array)
    dtype = getattr(torch, getattr(getattr(array, "dtype", None), "name", ""), None)
    if not isinstance(dtype, torch.dtype):
        raise Error(f"PyTorch has no tensor for {getattr(array, 'dtype', type(array).__name__)}")
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    # from_numpy knows none of the types that ml_dtypes adds, such as bfloat16.
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(dtype)


def run(session: Session, feeds: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
    """The session's outputs, in order."""
    results = session.run({name: tensor.detach() for name, tensor in feeds.items()})
    return [to_torch(array) for array in results.values()]
