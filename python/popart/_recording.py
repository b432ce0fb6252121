"""The graph behind a Builder: its ids, its unchecked nodes, and what is inferred of them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from popart import _protos
from popart._errors import NegativeSize, popart_exception, require
from popart._lowering import Scope, Tensor, add_node, main_scope
from popart._protos import DEFAULT_OPSET, GRAPHCORE, ONNX
from popart._tensor_info import Array, TensorInfo

# That of opset 11, the newest that the Builder offers.
_IR_VERSION = 6
_INPUT_NUMBERS = itertools.count()


class Recording:
    def __init__(self, parent: Recording | None = None, model: onnx.ModelProto | None = None):
        self.parent = parent
        self.root: Recording = parent.root if parent else self
        self.children: list[Recording] = []
        if parent:
            parent.children.append(self)
        self.model = model or onnx.ModelProto(ir_version=_IR_VERSION, producer_name="plait")
        self.graph = self.model.graph
        self.graph.name = self.graph.name or "BuilderGraph"
        # The version of ONNX, once it is chosen.
        self.opset = _protos.onnx_opset_of(model) if model else None
        self.name_scopes: list[str] = []
        self.open_hints: dict[str, Any] = {}
        self._hints: dict[str, dict[str, Any]] = {}
        self._ids = _protos.ids_defined_by(self.graph)
        self._next_suffix: dict[str, int] = {}
        self._nodes_by_outputs: dict[frozenset[str], onnx.NodeProto] = {
            frozenset(node.output): node for node in self.graph.node
        }
        self._inferred: _Inferred | None = None

    def ancestry(self) -> Iterator[Recording]:
        """This graph, then those around it."""
        yield self
        if self.parent:
            yield from self.parent.ancestry()

    def descendants(self) -> Iterator[Recording]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def choose_opset(self, version: int) -> None:
        if self.opset not in (None, version):
            raise RuntimeError(
                f"Invalid opset {version} selected: opset {self.opset} of ai.onnx is already in use"
            )
        if self.opset is None:
            self.opset = version
            if self.parent:
                _protos.note_opset(self.graph, version)
            self.forget_inferences()

    def model_opset(self) -> int:
        """A model has one version: the main graph's, or else that of a body."""
        graphs = itertools.chain([self.root], self.root.descendants())
        return next((graph.opset for graph in graphs if graph.opset), DEFAULT_OPSET)

    # Ids

    def scoped(self, name: str) -> str:
        return "/".join([*self.name_scopes, name])

    def new_id(self, name: str, scopes: Sequence[str] | None = None) -> str:
        base = self.scoped(name) if scopes is None else "/".join([*scopes, name])
        relatives = [*self.ancestry(), *self.descendants()]
        for suffix in itertools.count(self._next_suffix.get(base, 0)):
            id = f"{base}/{suffix}" if suffix else base
            if not any(id in graph._ids for graph in relatives):
                break
        self._next_suffix[base] = suffix
        return id

    def require_id(self, id: str) -> None:
        if not isinstance(id, str):
            raise TypeError(f"a tensor id is a str, got {type(id).__name__}")
        require(any(id in graph._ids for graph in self.ancestry()), f"Unknown tensor '{id}'")

    # Recording

    def add_input(self, id: str, info: TensorInfo | None) -> str:
        self.graph.input.append(
            _protos.value_info(id, info) if info else onnx.ValueInfoProto(name=id)
        )
        self._ids.add(id)
        return id

    def add_weight(self, id: str, array: Array) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, id))
        return self.add_input(id, TensorInfo(array))

    def add_node(
        self,
        domain: str,
        op: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        outputs: int = 1,
        name: object = "",
    ) -> list[str]:
        """Attributes that are None are left out."""
        if isinstance(inputs, str):
            raise TypeError(f"{op} needs a list of tensor ids, got the one id '{inputs}'")
        for id in inputs:
            if id != "":
                self.require_id(id)
        schema = _protos.schema_of(op, self.opset or DEFAULT_OPSET) if domain == ONNX else None
        ids = [self.new_id(f"{op}:{i}") for i in range(outputs)]
        node = helper.make_node(op, inputs, ids, domain="" if domain == ONNX else domain)
        if name:
            node.name = self.scoped(str(name))
        for key, value in attributes.items():
            if value is not None:
                node.attribute.append(_protos.make_attribute(key, value, schema))
        self._inference().add(node)
        self.graph.node.append(node)
        self._ids.update(ids)
        self._hints.update(dict.fromkeys(ids, dict(self.open_hints)))
        self._nodes_by_outputs[frozenset(ids)] = self.graph.node[-1]
        return ids

    def node_of(self, outputs: Iterable[str]) -> onnx.NodeProto:
        key = frozenset([outputs] if isinstance(outputs, str) else outputs)
        require(key in self._nodes_by_outputs, f"Could not find a node with outputs {sorted(key)}")
        return self._nodes_by_outputs[key]

    def hints_of(self, outputs: str | Iterable[str]) -> dict[str, Any]:
        """The hints of the node that has these outputs, which all share them."""
        id = outputs if isinstance(outputs, str) else min(outputs)
        self.require_id(id)
        return self._hints.setdefault(id, {})

    def as_body_of(self, caller: Recording) -> onnx.GraphProto:
        """A copy of the graph as it is now, for one of the caller's nodes."""
        require(self not in caller.ancestry(), "A graph cannot be the body of one of its own nodes")
        body = self._typed_graph()
        if caller not in self.ancestry():
            # Its ids were chosen without regard to the caller's, and ONNX lets none be reused.
            _prefix_ids(body, f"body {len(caller.graph.node)}/")
        return body

    def serialized(self, references: Mapping[str, onnx.TensorProto]) -> bytes:
        """The model, with some weights replaced by references to their data."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.graph.CopyFrom(self._typed_graph())
        for stored in model.graph.initializer:
            if stored.name in references:
                stored.CopyFrom(references[stored.name])
        versions = {"": self.model_opset(), GRAPHCORE: 1}
        for graph in _protos.graphs_in(model.graph):
            versions.update({node.domain: 1 for node in graph.node if node.domain not in versions})
        for entry in model.opset_import:
            versions.pop("" if entry.domain == ONNX else entry.domain, None)
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
        return bytes(model.SerializeToString())

    def _typed_graph(self) -> onnx.GraphProto:
        graph = onnx.GraphProto()
        graph.CopyFrom(self.graph)
        for output in graph.output:
            if info := self.info(output.name):
                output.type.CopyFrom(_protos.value_info(output.name, info).type)
            elif self.parent is None and not output.HasField("type"):
                # onnx.checker wants a type of some sort. Sessions infer their own.
                output.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None]))
        return graph

    # Inference

    def info(self, id: str) -> TensorInfo | None:
        """None if inference failed, or a size depends on data."""
        tensor = self.tensor(id)
        return tensor.info() if tensor else None

    def tensor(self, id: str) -> Tensor | None:
        self.require_id(id)
        owner = next(graph for graph in self.ancestry() if id in graph._ids)
        return owner._inference().scope.tensors.get(id)

    def forget_inferences(self) -> None:
        for graph in (self.root, *self.root.descendants()):
            graph._inferred = None

    def _inference(self) -> _Inferred:
        outer = self.parent._inference().scope if self.parent else None
        if self._inferred is None:
            scope = outer.inner() if outer else main_scope(self.model_opset())
            scope.opset = self.opset or scope.opset
            self._inferred = _Inferred(self.graph, scope)
        self._inferred.catch_up()
        return self._inferred


class _Inferred:
    """A graph, lowered as far as it goes. A node at fault leaves its outputs unknown."""

    def __init__(self, graph: onnx.GraphProto, scope: Scope) -> None:
        self.scope = scope
        self._graph = graph
        self._inputs = self._weights = self._nodes = 0

    def catch_up(self) -> None:
        graph, scope = self._graph, self.scope
        for value in graph.input[self._inputs :]:
            if info := _protos.declared_info(value):
                scope.tensors[value.name] = scope.input(_unique_name(), info)
        for stored in graph.initializer[self._weights :]:
            scope.tensors[stored.name] = self._weight(stored)
        self._inputs, self._weights = len(graph.input), len(graph.initializer)
        for node in graph.node[self._nodes :]:
            with contextlib.suppress(popart_exception):
                add_node(scope, node)
        self._nodes = len(graph.node)

    def add(self, node: onnx.NodeProto) -> None:
        """Lowers the node that the graph is about to get."""
        try:
            add_node(self.scope, node)
        except NegativeSize as error:
            raise popart_exception(*error.args) from None
        except popart_exception:
            pass  # the session reports it
        self._nodes += 1

    def _weight(self, stored: onnx.TensorProto) -> Tensor:
        dtype = helper.tensor_dtype_to_np_dtype(stored.data_type)
        value = self.scope.b.input(_unique_name(), dtype, list(stored.dims))
        return Tensor(value, lambda: numpy_helper.to_array(stored), weight=stored.name)


def _unique_name() -> str:
    """Sibling bodies may share ids, and are inferred in one plait graph."""
    return str(next(_INPUT_NUMBERS))


def _prefix_ids(body: onnx.GraphProto, prefix: str) -> None:
    """Renames what a body defines. Its inputs stay, as they may stand for outer tensors."""
    graphs = list(_protos.graphs_in(body))
    own = {id for graph in graphs for node in graph.node for id in node.output if id}
    for graph in graphs:
        for value in (*graph.input, *graph.output):
            value.name = prefix + value.name if value.name in own else value.name
        for node in graph.node:
            node.input[:] = [prefix + id if id in own else id for id in node.input]
            node.output[:] = [prefix + id if id in own else id for id in node.output]


class Recorder:
    """What the opsets and the hints need of a Builder."""

    _graph: Recording
