"""A pandas DataFrame as the feeds of a model that has an input for each column."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from plait._core import Error, Port


def feeds_of(frame: Any, inputs: Sequence[Port]) -> dict[str, npt.NDArray[Any]]:
    """Columns that are no input, such as the target, are left out."""
    labels = [str(label) for label in frame.columns.tolist()]
    feeds = {}
    for port in inputs:
        places = [i for i, label in enumerate(labels) if label == port.name]
        places = places or [i for i, label in enumerate(labels) if _input_name(label) == port.name]
        if len(places) > 1:
            raise Error(f"input {port.name!r}: the DataFrame has {len(places)} such columns")
        if places:
            feeds[port.name] = _feed(frame.iloc[:, places[0]], port)
        elif not (port.has_default or port.type.optional):
            raise Error(
                f"input {port.name!r} is missing: the DataFrame has the columns {labels}. "
                f"To feed all of them as one matrix, pass {{{port.name!r}: frame.to_numpy(dtype)}}"
            )
    return feeds


def _input_name(label: str) -> str:
    """What skl2onnx calls the input for a column such as "home.dest"."""
    return re.sub(r"^(?=[0-9])|[^\w+]", "_", label)


def _feed(column: Any, port: Port) -> npt.NDArray[Any]:
    if port.type.kind != "tensor" or port.dtype is None:
        raise Error(f"input {port.name!r} is {port.type}, which a column cannot give")
    try:
        values = _strings(column) if port.dtype.kind == "O" else _numbers(column, port.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise Error(f"input {port.name!r}: {error}") from None
    return values.reshape(-1, *[1] * (len(port.shape or [None]) - 1))


def _strings(column: Any) -> npt.NDArray[Any]:
    """A missing one is "nan" or "None", which is how skl2onnx stores such a category."""
    values: npt.NDArray[Any] = column.to_numpy(object, copy=True)
    missing = column.isna().to_numpy()
    values[missing] = ["None" if value is None else "nan" for value in values[missing]]
    return values


def _numbers(column: Any, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """Floats may be rounded, and NaN stands for a missing one. Integers have to be exact."""
    is_exact = dtype.kind in "iub"
    missing = column.isna().to_numpy()
    if is_exact and missing.any():
        raise ValueError(f"needs {dtype}, but row {missing.argmax()} has no value")
    given: npt.NDArray[Any] = column.to_numpy()
    if given.dtype.kind == "O":
        given = np.array(np.where(missing, np.nan, given).tolist())
    if given.dtype.kind not in "iubf" or given.ndim != 1:
        raise ValueError(f"needs {dtype}, got a column of {column.dtype}")
    with np.errstate(invalid="ignore"):
        values = given.astype(dtype)
    if is_exact and (changed := values != given).any():
        raise ValueError(f"needs {dtype}, but row {changed.argmax()} has {given[changed.argmax()]}")
    return values
