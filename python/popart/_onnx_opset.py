"""builder.aiOnnx: a method for each op of an opset, generated from ONNX's schemas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sized
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx.defs import OpSchema

from popart._errors import popart_exception, require
from popart._protos import ONNX, attribute_value, schema_of
from popart._recording import Recording
from popart._tensor_info import native_array, to_data_type

_KEYWORD_OPS = ("And", "If", "Not", "Or", "Xor")
# The ops whose callers always get every output. Others with several take `num_outputs`.
_FIXED_OUTPUTS = {"TopK": 2, "DynamicQuantizeLinear": 3}
_WINDOW_OPS = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")


@functools.cache
def schemas_of_opset(opset: int) -> dict[str, OpSchema]:
    """By the names of their methods."""
    ops = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain}
    return {
        ("logical_" if op in _KEYWORD_OPS else "") + op.lower(): schema
        for op in sorted(ops)
        if (schema := schema_of(op, opset))
    }


def _signature(schema: OpSchema) -> Signature:
    def parameter(name: str, default: object = Parameter.empty) -> Parameter:
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)

    parameters = [parameter("args")] if schema.max_input else []
    if schema.max_output > 1 and schema.name not in _FIXED_OUTPUTS:
        parameters.append(parameter("num_outputs"))
    names = sorted(schema.attributes.keys() - {"auto_pad"})
    attributes = [(name, schema.attributes[name]) for name in names]
    parameters += [parameter(name) for name, attribute in attributes if attribute.required]
    for name, attribute in attributes:
        if not attribute.required:
            default = attribute.default_value
            parameters.append(parameter(name, attribute_value(default) if default.type else None))
    return Signature([*parameters, parameter("debugContext", "")])


class AiOnnxOpset:
    """The ops of one version of ONNX, such as add([a, b]) or transpose([x], perm=[1, 0])."""

    def __init__(self, graph: Recording, version: int) -> None:
        self._graph = graph
        self.version = version

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *schemas_of_opset(self.version)})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        schema = None if name.startswith("_") else schemas_of_opset(self.version).get(name)
        if schema is None:
            raise AttributeError(f"'{name}' is not an op of this ONNX opset")
        signature = _signature(schema)

        def method(*args: Any, **kwargs: Any) -> str | list[str]:
            return self._add(schema, dict(signature.bind(*args, **kwargs).arguments))

        vars(method)["__signature__"] = signature
        method.__name__ = name
        setattr(self, name, method)
        return method

    def constant(self, value: npt.ArrayLike, *args: Any, **kwargs: Any) -> str:
        """constant(value, debugContext=""), with is_value_sparse between the two at opset 11."""
        takes_sparse = self.version >= 11 and not (args and isinstance(args[0], str))
        names = ["is_value_sparse", "debugContext"] if takes_sparse else ["debugContext"]
        options = dict(zip(names, args, strict=False)) | kwargs
        if len(args) > len(names) or not set(options) <= set(names):
            raise TypeError(f"constant() takes a value, and then {' and '.join(names)}")
        require(not options.get("is_value_sparse"), "Sparse constants are not supported")
        attributes = {"value": native_array(value)}
        name = options.get("debugContext", "")
        return self._graph.add_node(ONNX, "Constant", [], attributes, name=name)[0]

    def _add(self, schema: OpSchema, arguments: dict[str, Any]) -> str | list[str]:
        op = schema.name
        inputs = arguments.pop("args", [])
        name = arguments.pop("debugContext", "")
        outputs = arguments.pop("num_outputs", _FIXED_OUTPUTS.get(op, 1))
        attributes = {key: self._attribute(schema, key, value) for key, value in arguments.items()}
        if op in _WINDOW_OPS and inputs:
            self._check_window(inputs[0], attributes)
        ids = self._graph.add_node(ONNX, op, inputs, attributes, outputs, name)
        return ids if schema.max_output > 1 else ids[0]

    def _attribute(self, schema: OpSchema, name: str, value: Any) -> Any:
        """The value to record; None for none."""
        op = schema.name
        if name in ("body", "then_branch", "else_branch"):
            return value._graph.as_body_of(self._graph)
        if (op, name) == ("Cast", "to") and type(value) is not int:
            return onnx.TensorProto.DataType.Value(to_data_type(value).name)
        if (op, name) == ("ConstantOfShape", "value") and value is not None:
            return np.ravel(value)
        if isinstance(value, str | np.ndarray) and np.ndim(value) == 0:
            return value
        # A reduction over no axes is not one over the default axes.
        is_empty = isinstance(value, Sized) and len(value) == 0
        keeps_empty = op.startswith("Reduce") or schema.attributes[name].required
        return None if is_empty and not keeps_empty else value

    def _check_window(self, image: str, attributes: dict[str, Any]) -> None:
        info = self._graph.info(image)
        if info is None:
            return
        rank = info.rank() - 2
        if (pads := attributes.get("pads")) is not None and len(pads) != 2 * rank:
            raise popart_exception(
                f"Padding vector (length {len(pads)}) does not have 2 values for each "
                f"spatial dimension {rank}"
            )
        for name in ("strides", "dilations", "kernel_shape"):
            if (values := attributes.get(name)) is not None and len(values) != rank:
                raise popart_exception(
                    f"Length of {name} vector {len(values)} != number of spatial dimensions {rank}"
                )
