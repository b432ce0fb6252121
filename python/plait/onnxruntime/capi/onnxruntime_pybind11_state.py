"""ONNX Runtime's exceptions, each of which is a plait.Error too, and its classes by another way."""

from typing import Any

import plait
from plait.onnxruntime._install import native_module


class Fail(plait.Error):
    """A run has failed, or the model has an op that plait lacks."""


class InvalidArgument(plait.Error):
    """A name, type or shape does not suit the model."""


class InvalidGraph(plait.Error):
    """The file is ONNX, and its graph is faulty."""


class InvalidProtobuf(plait.Error):
    """The file is not ONNX, or is damaged."""


class NoSuchFile(plait.Error):
    """There is no file at the model's path."""


class NotImplemented(plait.Error):
    """This part of the interface is not in plait."""


# plait raises none of these, but programs catch them.
class EngineError(plait.Error): ...


class EPFail(plait.Error): ...


class ModelLoadCanceled(plait.Error): ...


class ModelLoaded(plait.Error): ...


class ModelRequiresCompilation(plait.Error): ...


class NoModel(plait.Error): ...


class NotFound(plait.Error): ...


class RuntimeException(plait.Error): ...


def __getattr__(name: str) -> Any:
    if name in getattr(plait.onnxruntime, "__all__", ()):
        return getattr(plait.onnxruntime, name)
    # The quantisation tools call these, which only rewrite weights.
    if name.startswith("quantize_") and (native := native_module()):
        return getattr(native, name)
    raise AttributeError(f"plait.onnxruntime.capi has no attribute {name!r}")
