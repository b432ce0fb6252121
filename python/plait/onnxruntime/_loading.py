"""Reads a session's model, with what its options add to the file."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import plait
from plait._types import ModelLike
from plait.onnxruntime._options import SessionOptions
from plait.onnxruntime.capi import onnxruntime_pybind11_state as errors

_FOLDER = "session.model_external_initializers_file_folder_path"


def load(source: ModelLike, options: SessionOptions) -> plait.Model:
    path = Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    if path and not path.exists():
        raise errors.NoSuchFile(f"cannot load '{path}': there is no such file")
    folder: str | Path | None = path.parent if path else options._config.get(_FOLDER)
    if options._initializers:
        source = _with_initializers(path.read_bytes() if path else source, options)
    try:
        if not options._files:
            return plait.load(source, folder)
        with tempfile.TemporaryDirectory() as folder:
            _write_files(options._files, Path(folder))
            return plait.load(
                path.read_bytes() if path and not options._initializers else source, folder
            )
    except plait.Error as error:
        raise load_error(error) from None


def load_error(error: plait.Error) -> plait.Error:
    text = str(error)
    if isinstance(error, errors.InvalidArgument):
        return error
    if "ONNX model" in text:
        return errors.InvalidProtobuf(text)
    return errors.Fail(text) if "no op named" in text else errors.InvalidGraph(text)


def _write_files(files: dict[str, memoryview], folder: Path) -> None:
    for name, content in files.items():
        if os.path.isabs(name) or name.split(os.sep)[0] == os.pardir:
            raise errors.InvalidArgument(
                f"external data has to lie beside the model, not at {name!r}"
            )
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _with_initializers(source: ModelLike, options: SessionOptions) -> ModelLike:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise errors.NotImplemented("replacing initializers needs the onnx package") from None
    if isinstance(source, plait.Model):
        source = source.to_bytes()
    elif hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(source)
    except DecodeError:
        raise errors.InvalidProtobuf("the file is not an ONNX model, or it is damaged") from None
    for stored in model.graph.initializer:
        if value := options._initializers.get(stored.name):
            given = onnx.numpy_helper.from_array(value.numpy(), stored.name)
            if (given.data_type, given.dims) != (stored.data_type, stored.dims):
                raise errors.InvalidArgument(
                    f"initializer {stored.name!r} needs the model's type and its shape "
                    f"{list(stored.dims)}, got {value.data_type()} of {value.shape()}"
                )
            stored.CopyFrom(given)
    return model
