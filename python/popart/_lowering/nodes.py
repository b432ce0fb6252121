"""Lowers the nodes of one graph, each by the rule for its op."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

import plait
from popart._errors import require
from popart._lowering.scope import KEY_INPUT, Lowering, Scope
from popart._lowering.site import Site
from popart._lowering.tensors import Tensor
from popart._protos import formal_inputs, opset_of_body
from popart._tensor_info import Array


def add_body(scope: Scope, body: onnx.GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Lowers a body. Formal inputs beyond the arguments stand for outer tensors of their id."""
    scope.opset = opset_of_body(body) or scope.opset
    formals = formal_inputs(body)
    require(
        len(arguments) <= len(formals),
        f"The body '{body.name}' has {len(formals)} inputs, but is given {len(arguments)}",
    )
    scope.tensors.update(zip((formal.name for formal in formals), arguments, strict=False))
    for stored in body.initializer:
        scope.tensors[stored.name] = scope.constant(numpy_helper.to_array(stored))
    for node in body.node:
        add_node(scope, node)
    return [scope.find(output.name) for output in body.output]


def add_node(scope: Scope, node: onnx.NodeProto) -> None:
    operands = [scope.find(id) if id else None for id in node.input]
    site = Site(scope, node, operands)
    results = site.lower()
    if site.is_pure and all(operand.evaluate for operand in operands if operand):
        evaluate_all = _evaluator(scope, node, operands)
        for position, result in enumerate(results):
            result.evaluate = result.evaluate or functools.partial(evaluate_all, position)
    scope.tensors.update(pair for pair in zip(node.output, results, strict=False) if pair[0])


def _evaluator(
    home: Scope, node: onnx.NodeProto, operands: Sequence[Tensor | None]
) -> Callable[[int], Array]:
    """Gives a node's outputs by position. When first asked, it runs the node on its own."""

    @functools.cache
    def outputs() -> list[Array]:
        scope = Scope(Lowering(home.lowering.rules, home.lowering.options, False), home.opset)
        constants = [scope.constant(t.evaluate()) if t and t.evaluate else None for t in operands]
        for position, result in enumerate(Site(scope, node, constants).lower()):
            scope.b.output(str(position), result.value)
        session = plait.Session(scope.b.build(), optimize=False)
        return list(session.run({KEY_INPUT: np.uint64(0)}).values())

    return lambda position: outputs()[position]
