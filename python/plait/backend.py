"""plait behind ONNX's backend interface. The module itself can stand for the `Backend` class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import plait
from plait import _core

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: plait.Session) -> None:
        self._session = session
        self._outputs = base.namedtupledict("Outputs", [port.name for port in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a dict, a list in the inputs' order, or one array. Index the result either way."""
        return self._outputs(*self._session.run(self._feeds(inputs)).values())

    def _feeds(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        ports = self._session.inputs
        if len(values) != len(ports):
            ports = [port for port in ports if not port.has_default]
        names = [port.name for port in ports]
        if len(values) != len(names):
            raise plait.Error(f"the model takes the inputs {names}, but got {len(values)} values")
        return dict(zip(names, values, strict=True))


class Backend(base.Backend):
    """Runs ONNX models and single nodes on a plait.Session."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for "CPU", and for "CUDA" or "CUDA:0" if there is a GPU that plait can use."""
        if device in ("CUDA", "CUDA:0"):
            return _core.why_no_cuda() is None
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is supported. `prepare` says what is wrong with a model."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compile the model. `threads`, `precision` and `optimize` go to the Session."""
        options = {
            key: kwargs[key] for key in ("threads", "precision", "optimize") if key in kwargs
        }
        kind, _, number = device.lower().partition(":")
        if kind == "cuda" and number not in ("", "0"):
            raise plait.Error(f"plait runs on CUDA device 0, not on '{device}'")
        return BackendRep(plait.Session(model, device=kind, **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, with the meaning that it has at `opset_version`, or else the newest."""
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]
            if len(inputs) != len(names):
                raise plait.Error(f"the node takes {names}, but got {len(inputs)} values")
            inputs = dict(zip(names, inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_describe(name, value) for name, value in inputs.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, inputs, device, **kwargs)


def _describe(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element_type = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return onnx.helper.make_tensor_sequence_value_info(name, element_type, None)
    array = np.asarray(value)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
