"""The graph that a session runs for each micro-batch: forward, and in training backward."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

import plait
from popart import _protos
from popart._data_flow import reservedGradientPrefix
from popart._errors import popart_exception, popart_runtime_error, require
from popart._lowering import KEY_INPUT, Tensor, add_node, gradient_ancestors, main_scope
from popart._options import SessionOptions
from popart._tensor_info import Array, InputShapeInfo, TensorInfo, to_numpy_type

_SCALING_INPUT = "popart:loss scaling"
_OBJECTIVE = "popart:objective"
# Ops that matter even if nothing reads their outputs.
_EFFECTS = ("Abort", "BatchNormalization", "CopyVarUpdate")


@dataclass
class Results:
    # The tensors that were asked for, gradients among them, by id.
    tensors: dict[str, Array]
    # New values for the weights that ops write to.
    stores: dict[str, Array]


class Program:
    def __init__(
        self,
        model: onnx.ModelProto,
        anchors: Iterable[str],
        loss: str | None,
        shapes: InputShapeInfo,
        options: SessionOptions,
    ) -> None:
        """Lowers the model, and raises what is wrong with it. With no loss, it is for inference."""
        graph = model.graph
        self._scope = main_scope(_protos.onnx_opset_of(model), options, training=loss is not None)
        self.weights = {stored.name: numpy_helper.to_array(stored) for stored in graph.initializer}
        self.has_constant_weights = (
            loss is None and options.constantWeights and "CopyVarUpdate" not in _ops_in(graph.node)
        )
        # The inputs that a run has to be given.
        self.inputs: dict[str, TensorInfo] = {}
        roots = [id.removeprefix(reservedGradientPrefix()) for id in anchors]
        self._add_inputs(graph, shapes, _needed_ids(graph, {*anchors, *roots, loss or ""}))
        self._add_weights()
        for node in graph.node:
            add_node(self._scope, node)

        self._loss = None if loss is None else self._checked_loss(loss)
        reached = gradient_ancestors(self._loss) if self._loss else set()
        tensors = self._scope.tensors
        # For the id of each gradient that exists, that of its tensor.
        self._gradients = {
            reservedGradientPrefix() + id: id for id in tensors if tensors[id] in reached
        }
        self.trained = [id for id in self.weights if tensors[id] in reached]

    def _add_inputs(self, graph: onnx.GraphProto, shapes: InputShapeInfo, needed: set[str]) -> None:
        for formal in _protos.formal_inputs(graph):
            id = formal.name
            info = shapes.get(id) if shapes.has(id) else _protos.declared_info(formal)
            if info is None:
                raise popart_exception(
                    f"Input '{id}' has no static shape; give it one in an InputShapeInfo"
                )
            if id in needed:
                self.inputs[id] = info
                self._scope.tensors[id] = self._scope.input(id, info)
            else:
                unused = self._scope.b.init(info.shape(), to_numpy_type(info.dataType()))
                self._scope.tensors[id] = Tensor(unused)

    def _add_weights(self) -> None:
        b = self._scope.b
        for id, array in self.weights.items():
            is_fixed = self.has_constant_weights
            value = b.weight(id, array) if is_fixed else b.input(id, array.dtype, array.shape)
            self._scope.tensors[id] = Tensor(value, evaluate=array.view, weight=id)

    def _checked_loss(self, id: str) -> Tensor:
        require(
            id in self._scope.tensors, f"Could not find loss tensor '{id}' in main graph tensors"
        )
        info = self._scope.tensors[id].info()
        require(info and info.nelms() == 1, f"Loss tensor, '{id}', must be a scalar tensor")
        return self._scope.tensors[id]

    def has(self, id: str) -> bool:
        return id in self._scope.tensors or id in self._gradients

    def info(self, id: str) -> TensorInfo:
        require(self.has(id), f"There is no tensor '{id}' in the main graph")
        info = self._scope.tensors[self._gradients.get(id, id)].info()
        if info is None:
            raise popart_exception(f"Tensor '{id}' has no static shape: it depends on the data")
        return info

    def compile(self, wanted: Iterable[str]) -> None:
        """Prepares run() to give these tensors, and the gradients of the trained weights."""
        b, lowering = self._scope.b, self._scope.lowering
        self._wanted = list(
            dict.fromkeys([*wanted, *(reservedGradientPrefix() + id for id in self.trained)])
        )
        # plait.grad names a gradient as PopART does.
        differentiated = [self._gradients[id] for id in self._wanted if id in self._gradients]
        for id in dict.fromkeys(self._gradients.get(id, id) for id in self._wanted):
            b.output(id, self._scope.tensors[id].value)
        self._stores = {id: f"popart:store {id}" for id in lowering.stores}
        self._aborts = [f"popart:abort {i}" for i in range(len(lowering.aborts))]
        effects = [*self._stores.values(), *self._aborts]
        for name, value in zip(effects, [*lowering.stores.values(), *lowering.aborts], strict=True):
            b.output(name, b.identity(value))

        scaling = b.input(_SCALING_INPUT, np.float32, [])
        if self._loss and differentiated:
            b.output(_OBJECTIVE, self._loss.value * b.cast(scaling, self._loss.value.dtype))
            model = plait.grad(b.build(), of=_OBJECTIVE, wrt=differentiated)
        else:
            model = b.build()
        outputs = [*self._wanted, *effects]
        self._session = (
            plait.Session(model, outputs=outputs, optimize=lowering.options.enableFastKernels)
            if outputs
            else None
        )

    def run(
        self, inputs: Mapping[str, Array], weights: Mapping[str, Array], key: int, scaling: float
    ) -> Results:
        feeds = {**inputs, KEY_INPUT: np.uint64(key), _SCALING_INPUT: np.float32(scaling)}
        if not self.has_constant_weights:
            feeds |= {id: weights[id] for id in self.weights}
        values = self._session.run(feeds) if self._session else {}
        if any(values[name] for name in self._aborts):
            raise popart_runtime_error("The run was ended by an Abort op")
        stores = {id: values[name] for id, name in self._stores.items()}
        return Results({id: values[id] for id in self._wanted}, stores)


def _nodes_within(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The node, and those of its bodies."""
    bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [node, *(inner for body in bodies for g in _protos.graphs_in(body) for inner in g.node)]


def _ops_in(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {inner.op_type for node in nodes for inner in _nodes_within(node)}


def _needed_ids(graph: onnx.GraphProto, roots: set[str]) -> set[str]:
    """The ids that the roots, or an op with an effect, may depend on."""
    needed = set(roots) - {""}
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output) and _ops_in([node]).isdisjoint(_EFFECTS):
            continue
        for inner in _nodes_within(node):
            needed.update(inner.input)
            needed.update(
                output.name for attribute in inner.attribute for output in attribute.g.output
            )
    return needed
