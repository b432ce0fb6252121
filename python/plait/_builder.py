"""The Builder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from plait import _core
from plait._core import Error, Model, Type, Value
from plait._op_methods import OpMethods
from plait._types import Data, DTypeLike, ModelLike, ShapeLike
from plait._types import OperandLike as Operand

__all__ = ["Builder", "Operand", "Type", "Value"]


class Builder(OpMethods):
    """Builds a graph, inferring each value's type as it goes.

    A call that makes a mistake raises plait.Error, and adds nothing. An op's input may be a Value,
    an array, or a number or list, which takes the element type that the op needs.
    """

    def __init__(
        self, model: ModelLike | None = None, *, up_to: str | Sequence[str] | None = None
    ) -> None:
        """Start an empty graph, or extend a model, whose inputs, weights and outputs are kept.

        up_to: keep only what computes these values, and no outputs, as for a new head.
        """
        if up_to is None:
            self._core = _core.Builder() if model is None else _core.Builder(model)
        elif model is None:
            raise Error("up_to names values of a model, but there is no model")
        else:
            self._core = _core.Builder(model, [up_to] if isinstance(up_to, str) else list(up_to))

    def input(self, name: str, dtype: DTypeLike | Type, shape: ShapeLike | None = None) -> Value:
        """Add an input, of an element type and a shape, or of a Type.

        A size is an integer, a name, or None if unknown. With no shape, even the rank is unknown.
        """
        if not isinstance(dtype, Type):
            return self._core.input(name, Type(dtype, shape))
        if shape is not None:
            raise Error(f"input '{name}' has a Type, so it takes no shape")
        return self._core.input(name, dtype)

    def weight(self, name: str, array: Data) -> Value:
        """Add a copy of an array, which is saved with the model and which training may change."""
        return self._core.weight(name, array)

    def output(self, name: str, value: Value) -> None:
        """Make a value an output."""
        self._core.output(name, _checked(value, f"output '{name}'"))

    def name(self, name: str, value: Value) -> Value:
        """Name a value, so that value() and a Session's `outputs` can find it, and return it."""
        return self._core.name(name, _checked(value, f"name '{name}'"))

    def value(self, name: str) -> Value:
        """The input, weight, output or intermediate of that name."""
        return self._core.value(name)

    def subgraph(self, name: str = "") -> Builder:
        """A builder for the body of call, if_, loop or scan. It may use this builder's values."""
        return Builder._around(self._core.subgraph(name))

    def op(
        self,
        op: str,
        inputs: Sequence[Operand | None] = (),
        *,
        outputs: int = 0,
        name: str = "",
        **attributes: Any,
    ) -> Any:
        """Add any op by its name, such as "Relu". Return its only output, or else a list.

        `outputs` is how many outputs the node has, where the op leaves a choice. `name` is shown
        in errors and profiles. An input may also be given by its name. An input or attribute that
        is None is left out.
        """
        if not isinstance(inputs, list | tuple):
            raise Error(f"{op}: needs a list of inputs, got {type(inputs).__name__}")
        results = self._core.op(op, inputs, attributes, outputs, name)
        return results[0] if len(results) == 1 else results

    def build(self) -> Model:
        """The graph so far. Building may go on."""
        return self._core.build()

    @staticmethod
    def _around(core: _core.Builder) -> Builder:
        builder = Builder()
        builder._core = core
        return builder

    def _add(
        self, op: str, inputs: Sequence[Operand | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        return self._core.op(op, inputs, dict(attributes), 0, "")


def _checked(value: object, subject: str) -> Value:
    if not isinstance(value, Value):
        raise Error(f"{subject} needs a Value, got {type(value).__name__}")
    return value
