"""One node while it is lowered: what a rule reads, and the means to add its standard meaning."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper

import plait
from popart._errors import NegativeSize, popart_exception, require
from popart._lowering.scope import Scope
from popart._lowering.tensors import Tensor, shape_of
from popart._protos import ONNX, attribute_value, make_attribute, schema_of
from popart._tensor_info import Array, DType, is_float, spaced, to_data_type

# A rule gives the node's outputs. A plain Value depends on all the inputs that the rule did not
# rule out; a Tensor says for itself what it depends on.
Outputs: TypeAlias = plait.Value | Tensor | Sequence[plait.Value | Tensor]
Rule: TypeAlias = Callable[["Site"], Outputs]


class Site:
    def __init__(
        self, scope: Scope, node: onnx.NodeProto, operands: Sequence[Tensor | None]
    ) -> None:
        self.scope = scope
        self.b = scope.b
        self.node = node
        self.op: str = node.op_type
        self.domain: str = node.domain or ONNX
        self.opset = scope.opset
        self.schema = schema_of(self.op, self.opset) if self.domain == ONNX else None
        self.attrs: dict[str, Any] = {
            attribute.name: attribute_value(attribute) for attribute in node.attribute
        }
        self.operands = operands
        # Rules may replace these before they call standard().
        self.inputs = [operand.value if operand else None for operand in operands]
        # Whether the outputs follow from the inputs alone.
        self.is_pure = True
        self._sources = {position: t for position, t in enumerate(operands) if t}

    def lower(self) -> list[Tensor]:
        rules = self.scope.lowering.rules
        name = self.op if self.domain == ONNX else f"{self.domain}.{self.op}"
        try:
            outputs = rules[name](self) if name in rules else self.standard()
        except plait.Error as error:
            raise self.error(str(error)) from error
        except (LookupError, TypeError, ValueError) as error:
            raise self.error(f"has inputs or attributes that do not suit it: {error!r}") from error
        if isinstance(outputs, plait.Value | Tensor):
            outputs = [outputs]
        wanted = len(self.node.output)
        self.require(len(outputs) >= wanted, f"has {len(outputs)} outputs, not {wanted}")
        return [self._own_tensor(output) for output in outputs[:wanted]]

    def _own_tensor(self, output: plait.Value | Tensor) -> Tensor:
        # Each id has a gradient of its own, so no two may share a Value.
        if isinstance(output, Tensor):
            return Tensor(self.b.identity(output.value), output.evaluate, [output])
        if any(operand and operand.value == output for operand in self.operands):
            output = self.b.identity(output)
        return Tensor(output, sources=list(self._sources.values()))

    # Faults

    def describe(self) -> str:
        version = self.schema.since_version if self.schema else 1
        inputs = ", ".join(
            f"{id} {_describe_type(operand.value)}"
            for id, operand in zip(self.node.input, self.operands, strict=True)
            if operand
        )
        label = f"{self.node.name} ({self.domain}.{self.op}:{version})".lstrip()
        return f"Op({label}, inputs=[{inputs}], outputs=[{', '.join(self.node.output)}])"

    def error(self, cause: str) -> popart_exception:
        return popart_exception(f"{self.describe()}: {cause}")

    def require(self, condition: object, cause: str) -> None:
        if not condition:
            raise self.error(cause)

    def require_sizes(self, shape: Sequence[int]) -> None:
        if min(shape, default=0) < 0:
            raise NegativeSize(
                f"{self.describe()} has an output of invalid shape, {spaced(shape)}. "
                "Values must be non-negative in each shape dimension."
            )

    # Inputs and attributes

    def attribute(self, name: str) -> Any:
        self.require(name in self.attrs, f"needs the attribute '{name}'")
        return self.attrs[name]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def operand(self, position: int) -> Tensor:
        operand = self.operands[position] if position < len(self.operands) else None
        if operand is None:
            raise self.error(f"needs input {position}")
        return operand

    def input(self, position: int) -> plait.Value:
        original = self.operand(position).value
        return self.inputs[position] or original

    def given(self) -> list[plait.Value]:
        return [value for value in self.inputs if value is not None]

    def shape(self, position: int) -> list[int]:
        return shape_of(self.input(position))

    def pass_no_gradient(self, *positions: int) -> None:
        for position in positions:
            self._sources.pop(position, None)

    def known(self, position: int) -> Array | None:
        """An input that configures the op, if it is given and known before the run."""
        self.pass_no_gradient(position)
        evaluate = self.has(position) and self.operand(position).evaluate
        return evaluate() if evaluate else None

    def constant(self, position: int) -> Array:
        """An input that must be known before the run."""
        self.operand(position)
        array = self.known(position)
        if array is None:
            raise self.error(f"the tensor '{self.node.input[position]}' must be of type Constant")
        return array

    def settle(self, position: int, dtype: npt.DTypeLike, shape: Sequence[int]) -> None:
        """Gives an input that configures the op the type and rank that ONNX wants it to have."""
        if not self.has(position):
            return
        array = self.known(position)
        value = self.input(position) if array is None else self.b.constant(array)
        self.inputs[position] = self.b.reshape(self.cast(value, dtype), list(shape))

    def store(self, position: int, value: plait.Value) -> None:
        """Makes a value the new content of the weight at that position."""
        weight = self.operand(position)
        if weight.weight is not None:
            self.require_main_graph("a weight cannot be written")
            self.scope.lowering.stores[weight.weight] = self.cast(value, weight.value.dtype)

    def require_main_graph(self, refusal: str) -> None:
        self.require(self.b is self.scope.lowering.b, f"{refusal} within a loop or a branch")

    # Adding nodes

    def cast(self, value: plait.Value, dtype: npt.DTypeLike) -> plait.Value:
        return value if value.dtype == dtype else self.b.cast(value, dtype)

    def widen(self, value: plait.Value) -> plait.Value:
        return self.cast(value, np.float32) if value.dtype == np.float16 else value

    def standard(self, **overrides: Any) -> list[plait.Value]:
        """Adds what the node means outside PopART. float16 is computed in float32."""
        self.require(self.schema or self.domain != ONNX, f"is not in opset {self.opset} of ONNX")
        attrs = {**self.attrs, **overrides}
        if self.schema is None:
            return self.engine_op(f"{self.domain}.{self.op}", self.inputs, attrs)
        attrs = {
            name: value
            for name, value in attrs.items()
            if name in self.schema.attributes and not _is_unset(value)
        }
        if any(value.type.kind != "tensor" for value in self.given()) or "Sequence" in self.op:
            return self.engine_op(self.op, self.inputs, attrs)
        floats = [value.dtype for value in self.given() if is_float(value.dtype)]
        if self.op == "Cast" or floats[:1] != [np.float16]:
            return self._imported(self.inputs, attrs)
        results = self._imported([value and self.widen(value) for value in self.inputs], attrs)
        return [self.cast(y, np.float16) if y.dtype == np.float32 else y for y in results]

    def engine_op(
        self, op: str, inputs: Sequence[plait.Value | None], attrs: dict[str, Any], outputs: int = 0
    ) -> list[plait.Value]:
        # PopART keeps hints in attributes that start with an underscore.
        attrs = {name: value for name, value in attrs.items() if not name.startswith("_")}
        results = self.b.op(op, list(inputs), outputs=outputs or len(self.node.output), **attrs)
        return results if isinstance(results, list) else [results]

    def _imported(
        self, inputs: Sequence[plait.Value | None], attrs: dict[str, Any]
    ) -> list[plait.Value]:
        """Only plait.load knows what each version of an op means, so it gets the node alone."""
        names = [f"input {i}" if value else "" for i, value in enumerate(inputs)]
        outputs = [f"output {i}" for i in range(len(self.node.output))]
        node = helper.make_node(self.op, names, outputs, name=self.op)
        node.attribute.extend(make_attribute(*item, self.schema) for item in attrs.items())
        graph = helper.make_graph(
            [node],
            self.op,
            [_value_info(name, value) for name, value in zip(names, inputs, strict=True) if value],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        callee = _loaded(model.SerializeToString())
        return self.b.call(callee, [value for value in inputs if value])


@functools.lru_cache(maxsize=256)
def _loaded(model: bytes) -> plait.Builder:
    try:
        return plait.Builder(model)
    except plait.Error as error:
        raise plait.Error(str(error).partition("): ")[2] or str(error)) from error


def _is_unset(attribute: object) -> bool:
    return attribute is None or (isinstance(attribute, list) and not attribute)


def _value_info(name: str, value: plait.Value) -> onnx.ValueInfoProto:
    shape = value.shape and [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _describe_type(value: plait.Value) -> str:
    return f"{type_name(value.dtype)} {'[?]' if value.shape is None else spaced(value.shape)}"


def type_name(dtype: DType) -> str:
    return to_data_type(dtype).name


def checked_axis(axis: int, rank: int) -> int:
    """The axis, counted from the start."""
    require(-rank <= axis < rank, f"Axis {axis} is out of acceptable range [{-rank}, {rank - 1}]")
    return axis % rank
