"""Turns recorded nodes into a plait graph, with the meaning that PopART gives them."""

from popart._lowering import (
    control_flow,
    elementwise,
    graphcore,
    layers,
    randomness,
    resizing,
    selection,
)
from popart._lowering.nodes import add_node
from popart._lowering.scope import KEY_INPUT, Lowering, Scope
from popart._lowering.tensors import Tensor, gradient_ancestors
from popart._options import SessionOptions

__all__ = ["KEY_INPUT", "Scope", "Tensor", "add_node", "gradient_ancestors", "main_scope"]

_RULES = {
    **control_flow.RULES,
    **elementwise.RULES,
    **graphcore.RULES,
    **layers.RULES,
    **randomness.RULES,
    **resizing.RULES,
    **selection.RULES,
}


def main_scope(opset: int, options: SessionOptions | None = None, training: bool = False) -> Scope:
    """The scope of a new, empty graph."""
    return Scope(Lowering(_RULES, options or SessionOptions(), training), opset)
