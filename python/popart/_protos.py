"""ONNX's messages, in which the Builder records a model: files, schemas and attributes."""

import contextlib
import functools
import numbers
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, helper, inliner, numpy_helper

from popart._errors import popart_exception, require
from popart._tensor_info import TensorInfo, native_array, to_numpy_type

ONNX = "ai.onnx"
GRAPHCORE = "ai.graphcore"
DEFAULT_OPSET = 10
OPSETS = range(6, 12)
_BODY_OPSET = "popart.opset"

FilePath: TypeAlias = str | bytes | os.PathLike[str]
# Here bytes are the model itself.
ModelSource: TypeAlias = FilePath

# Files of weights that this process wrote. Others are read only from the model's own folder.
_own_side_files: set[Path] = set()


def read_model(source: ModelSource) -> onnx.ModelProto:
    """A model from its bytes or its path, with all of its weights in memory."""
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
        require(model.HasField("graph"), "Failed to load a model: it has no graph")
        folders = _folders_of(source)
        for graph in graphs_in(model.graph):
            for tensor in graph.initializer:
                if tensor.data_location == onnx.TensorProto.EXTERNAL:
                    _read_side_file(tensor, folders)
        if model.functions:
            model = inliner.inline_local_functions(model)
    except (OSError, DecodeError, ValueError, RuntimeError) as error:
        raise popart_exception(f"Failed to load a model: {error}") from error
    return model


def _folders_of(source: ModelSource) -> list[Path]:
    """Where a model's weights may lie: beside it, and if it is a link, beside what that names.

    In a Hugging Face cache, a model and its weights are both links into one folder of blobs.
    """
    if isinstance(source, bytes):
        return [Path.cwd()]
    return [Path(source).parent.resolve(), Path(source).resolve().parent]


def _read_side_file(tensor: onnx.TensorProto, folders: list[Path]) -> None:
    place = {entry.key: entry.value for entry in tensor.external_data}
    candidates = [(folder / place.get("location", "")).resolve() for folder in folders]
    path = next(filter(Path.exists, candidates), candidates[0])
    require(
        any(map(path.is_relative_to, folders)) or path in _own_side_files,
        f"The data of '{tensor.name}' is in '{path}', outside the model's folder",
    )
    with path.open("rb") as file:
        file.seek(int(place.get("offset", 0)))
        tensor.raw_data = file.read(int(place.get("length", -1)))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def write_file(path: FilePath, data: bytes) -> None:
    """Replaces a file whole, or not at all. So too a link, which may lead into a download cache."""
    name = Path(os.fsdecode(path))
    try:
        if _is_stream(name):
            name.write_bytes(data)
        else:
            _replace_file(name, data)
    except OSError as error:
        raise popart_exception(f"Failed to write '{name}': {error.strerror}") from error


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a name for a file that is already open, such as /dev/stdout."""
    is_descriptor = path.is_symlink() and path.absolute().parts[1] in ("dev", "proc")
    return is_descriptor or (path.exists() and not path.is_file())


def _replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_side_file(tensors: list[onnx.TensorProto], path: FilePath) -> list[onnx.TensorProto]:
    """Writes the tensors' data, and returns tensors that refer to it."""
    data = bytearray()
    references = []
    for tensor in tensors:
        raw = numpy_helper.to_array(tensor).tobytes()
        reference = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        reference.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": os.fsdecode(path), "offset": len(data), "length": len(raw)}
        for key, value in place.items():
            reference.external_data.add(key=key, value=str(value))
        references.append(reference)
        data += raw
    write_file(path, bytes(data))
    _own_side_files.add(Path(os.fsdecode(path)).resolve())
    return references


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies within it at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def ids_defined_by(graph: onnx.GraphProto) -> set[str]:
    named = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return named | {id for node in graph.node for id in node.output if id}


def formal_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that are not weights."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def onnx_opset_of(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", ONNX)]
    return max(versions, default=DEFAULT_OPSET)


def note_opset(body: onnx.GraphProto, version: int) -> None:
    """ONNX has one version for a whole model, but a sub-builder chooses its own."""
    body.metadata_props.add(key=_BODY_OPSET, value=str(version))


def opset_of_body(body: onnx.GraphProto) -> int | None:
    return next((int(note.value) for note in body.metadata_props if note.key == _BODY_OPSET), None)


@functools.cache
def schema_of(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def value_info(id: str, info: TensorInfo) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(to_numpy_type(info.dataType()))
    return helper.make_tensor_value_info(id, element_type, info.shape())


def declared_info(value: onnx.ValueInfoProto) -> TensorInfo | None:
    """None unless the type and every size are given."""
    declared = value.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim]
    if not declared.elem_type or not declared.HasField("shape") or min(sizes, default=0) < 0:
        return None
    return TensorInfo(onnx.TensorProto.DataType.Name(declared.elem_type), sizes)


def _kind_of(value: Any) -> int:
    if isinstance(value, str | bytes):
        return AttributeProto.STRING
    if isinstance(value, onnx.GraphProto):
        return AttributeProto.GRAPH
    if isinstance(value, onnx.TensorProto):
        return AttributeProto.TENSOR
    if isinstance(value, np.ndarray):
        return _kind_of(value.tolist())
    if isinstance(value, numbers.Integral | np.bool_):
        return AttributeProto.INT
    if not isinstance(value, Iterable):
        return AttributeProto.FLOAT
    kinds = {_kind_of(item) for item in value}
    if AttributeProto.STRING in kinds:
        return AttributeProto.STRINGS
    return AttributeProto.FLOATS if AttributeProto.FLOAT in kinds else AttributeProto.INTS


def _whole(number: Any) -> int:
    whole = int(np.asarray(number).item())
    if whole != number:
        raise ValueError(f"{number!r} is not a whole number")
    return whole


_CONVERSIONS: dict[int, Any] = {
    AttributeProto.INT: _whole,
    AttributeProto.FLOAT: lambda value: float(np.asarray(value).item()),
    AttributeProto.INTS: lambda values: [_whole(value) for value in values],
    AttributeProto.FLOATS: lambda values: [float(value) for value in values],
    AttributeProto.STRINGS: list,
}


def make_attribute(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> AttributeProto:
    """Of the kind that the schema asks for, or else of the value's own."""
    declared: Any = schema.attributes.get(name) if schema else None
    kind: Any = int(declared.type) if declared else _kind_of(value)
    try:
        if kind == AttributeProto.TENSOR and not isinstance(value, onnx.TensorProto):
            value = numpy_helper.from_array(native_array(value))
        elif kind in _CONVERSIONS:
            value = _CONVERSIONS[kind](value)
        return helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError) as error:
        needed = AttributeProto.AttributeType.Name(kind)
        raise TypeError(f"attribute '{name}' needs {needed}, got {value!r}") from error


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode()
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return numpy_helper.to_array(value) if attribute.type == AttributeProto.TENSOR else value
