"""PopART's Builder. It records nodes unchecked; a session reports what is wrong with them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import AttributeProto

from popart import _protos
from popart._errors import popart_exception, require
from popart._graphcore_opset import AiGraphcoreOpset
from popart._hints import Hints
from popart._onnx_opset import AiOnnxOpset
from popart._protos import DEFAULT_OPSET, ONNX, OPSETS, FilePath, ModelSource
from popart._recording import Recording
from popart._tensor_info import TensorInfo, is_float, native_array


def _opset_property(version: int) -> property:
    return property(lambda builder: builder._onnx_opset(version))


class Builder(Hints):
    def __init__(
        self,
        modelProtoOrFilename: ModelSource | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        """Start a model, or extend one. `opsets` is like {"ai.onnx": 11, "ai.graphcore": 1}."""
        model = None if modelProtoOrFilename is None else _protos.read_model(modelProtoOrFilename)
        self._graph = Recording(model=model)
        self._side_file_references: dict[str, onnx.TensorProto] = {}
        if opsets and ONNX in opsets:
            require(opsets[ONNX] in OPSETS, f"Unsupported ai.onnx version {opsets[ONNX]}")
            self._graph.choose_opset(opsets[ONNX])

    def createSubgraphBuilder(self) -> Builder:
        """A builder for a body, which may use this builder's tensors."""
        body = Builder()
        body._graph = Recording(parent=self._graph)
        return body

    # Ops

    def _onnx_opset(self, version: int) -> AiOnnxOpset:
        self._graph.choose_opset(version)
        return AiOnnxOpset(self._graph, version)

    @property
    def aiOnnx(self) -> AiOnnxOpset:
        return self._onnx_opset(self._graph.opset or DEFAULT_OPSET)

    aiOnnxOpset6 = _opset_property(6)
    aiOnnxOpset7 = _opset_property(7)
    aiOnnxOpset8 = _opset_property(8)
    aiOnnxOpset9 = _opset_property(9)
    aiOnnxOpset10 = _opset_property(10)
    aiOnnxOpset11 = _opset_property(11)

    @property
    def aiGraphcore(self) -> AiGraphcoreOpset:
        return AiGraphcoreOpset(self._graph)

    aiGraphcoreOpset1 = aiGraphcore

    def reshape_const(
        self, aiOnnx: AiOnnxOpset, args: Sequence[str], shape: Iterable[int], debugContext: str = ""
    ) -> str:
        sizes = aiOnnx.constant(np.array(list(shape), np.int64))
        return str(aiOnnx.reshape([*args, sizes], debugContext))

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        numOutputs: int = 1,
        name: str = "",
    ) -> list[str]:
        """Add any op: one of ONNX, of Graphcore, or one that plait knows as "domain.opName"."""
        return self._graph.add_node(domain or ONNX, opName, inputs, attributes, numOutputs, name)

    def checkpointOutput(self, nodeOutputNames: Iterable[str]) -> list[str]:
        return [self._graph.add_node(ONNX, "Identity", [id], {})[0] for id in nodeOutputNames]

    # Inputs and outputs

    def addInputTensor(
        self, tensorInfo: TensorInfo | str | None = None, *args: Any, **kwargs: Any
    ) -> str:
        """Takes a TensorInfo, or a type's name and a shape; and then debugContext."""
        if isinstance(tensorInfo, TensorInfo):
            return self._add_input(tensorInfo, *args, **kwargs)
        types: list[Any] = [] if tensorInfo is None else [tensorInfo]
        return self._add_input_of_type(*types, *args, **kwargs)

    def _add_input(self, info: TensorInfo | None, debugContext: str = "") -> str:
        return self._graph.add_input(self._graph.new_id(debugContext or "input"), info)

    def _add_input_of_type(
        self, dataType: str, shape: Iterable[int], debugContext: str = ""
    ) -> str:
        return self._add_input(TensorInfo(dataType, shape), debugContext)

    def addUntypedInputTensor(self, debugContext: str = "") -> str:
        """A body's input, which has the type of whatever is passed."""
        return self._add_input(None, debugContext)

    def addInputTensorFromParentGraph(self, tensorId: str) -> str:
        """A body's input that hides the outer tensor of that id."""
        parent = self._graph.parent
        if parent is None:
            raise popart_exception(f"Cannot take '{tensorId}' from a parent: this is a main graph")
        return self._graph.add_input(tensorId, parent.info(tensorId))

    def addInitializedInputTensor(self, initVal: npt.ArrayLike, debugContext: str = "") -> str:
        """A weight. It belongs to the main graph, whichever builder adds it."""
        root = self._graph.root
        id = root.new_id(debugContext or "init_input", self._graph.name_scopes)
        return root.add_weight(id, native_array(initVal))

    def addOutputTensor(self, outputName: str) -> None:
        self._graph.require_id(outputName)
        self._graph.graph.output.add(name=outputName)

    # Names

    def setGraphName(self, name: str) -> None:
        self._graph.graph.name = name

    @contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        self._graph.name_scopes.append(name)
        try:
            yield
        finally:
            self._graph.name_scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        return self._graph.scoped(name)

    # Queries

    def _info(self, id: str) -> TensorInfo:
        info = self._graph.info(id)
        if info is None:
            raise popart_exception(f"The type and shape of tensor '{id}' could not be inferred")
        return info

    def getTensorShape(self, id: str) -> list[int]:
        return self._info(id).shape()

    def getTensorDtypeString(self, id: str) -> str:
        tensor = self._graph.tensor(id)
        return tensor.value.dtype.name if tensor else self._info(id).data_type_lcase()

    def getInputTensorIds(self) -> list[str]:
        """The inputs, weights among them."""
        return [value.name for value in self._graph.graph.input]

    def getOutputTensorIds(self) -> list[str]:
        return [value.name for value in self._graph.graph.output]

    def getValueTensorIds(self) -> list[str]:
        """The outputs of all nodes."""
        return [id for node in self._graph.graph.node for id in node.output]

    def getTrainableTensorIds(self) -> list[str]:
        return [
            stored.name
            for stored in self._graph.graph.initializer
            if is_float(onnx.helper.tensor_dtype_to_np_dtype(stored.data_type))
        ]

    def isInitializer(self, id: str) -> bool:
        return any(stored.name == id for stored in self._graph.root.graph.initializer)

    # Attributes of the node that has the given set of outputs

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Iterable[str]
    ) -> None:
        node = self._graph.node_of(nodeOutputNames)
        schema = (
            None
            if node.domain
            else _protos.schema_of(node.op_type, self._graph.opset or DEFAULT_OPSET)
        )
        attribute = _protos.make_attribute(attributeName, attributeValue, schema)
        if self.nodeHasAttribute(attributeName, node.output):
            self.removeNodeAttribute(attributeName, node.output)
        node.attribute.append(attribute)
        self._graph.forget_inferences()

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Iterable[str]) -> None:
        node = self._graph.node_of(nodeOutputNames)
        node.attribute.remove(self._attribute(attributeName, node.output))
        self._graph.forget_inferences()

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Iterable[str]) -> bool:
        return attributeName in self.getAllNodeAttributeNames(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Iterable[str]) -> list[str]:
        return [attribute.name for attribute in self._graph.node_of(nodeOutputNames).attribute]

    def _attribute(self, name: str, outputs: Iterable[str]) -> AttributeProto:
        attribute: AttributeProto
        for attribute in self._graph.node_of(outputs).attribute:
            if attribute.name == name:
                return attribute
        raise popart_exception(f"Node does not have an attribute {name}.")

    def _attribute_of_kind(self, name: str, outputs: Iterable[str], kind: int) -> Any:
        attribute = self._attribute(name, outputs)
        value = _protos.attribute_value(attribute)
        is_list = kind in (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)
        require(
            attribute.type == kind or (is_list and value == []),
            f"Attribute {name} is not of type {AttributeProto.AttributeType.Name(kind)}.",
        )
        return value

    def getInt64NodeAttribute(self, attributeName: str, nodeOutputNames: Iterable[str]) -> int:
        return int(self._attribute_of_kind(attributeName, nodeOutputNames, AttributeProto.INT))

    def getInt64VectorNodeAttribute(
        self, attributeName: str, nodeOutputNames: Iterable[str]
    ) -> list[int]:
        return list(self._attribute_of_kind(attributeName, nodeOutputNames, AttributeProto.INTS))

    def getFloatNodeAttribute(self, attributeName: str, nodeOutputNames: Iterable[str]) -> float:
        return float(self._attribute_of_kind(attributeName, nodeOutputNames, AttributeProto.FLOAT))

    def getFloatVectorNodeAttribute(
        self, attributeName: str, nodeOutputNames: Iterable[str]
    ) -> list[float]:
        return list(self._attribute_of_kind(attributeName, nodeOutputNames, AttributeProto.FLOATS))

    def getStringNodeAttribute(self, attributeName: str, nodeOutputNames: Iterable[str]) -> str:
        return str(self._attribute_of_kind(attributeName, nodeOutputNames, AttributeProto.STRING))

    def getStringVectorNodeAttribute(
        self, attributeName: str, nodeOutputNames: Iterable[str]
    ) -> list[str]:
        return list(self._attribute_of_kind(attributeName, nodeOutputNames, AttributeProto.STRINGS))

    # Saving

    def getModelProto(self) -> bytes:
        """The model so far. Building may go on."""
        return self._graph.serialized(self._side_file_references)

    def saveModelProto(self, filename: FilePath) -> None:
        _protos.write_file(filename, self.getModelProto())

    def saveInitializersExternally(self, ids: Iterable[str], filename: FilePath) -> None:
        """Write some weights to a file, to which the model refers from now on."""
        weights = {stored.name: stored for stored in self._graph.graph.initializer}
        ids = list(ids)
        for id in ids:
            require(id in weights, f"Tensor '{id}' is not an initializer")
        references = _protos.write_side_file([weights[id] for id in ids], filename)
        self._side_file_references.update(zip(ids, references, strict=True))
