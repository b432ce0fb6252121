"""What is known while a graph is lowered: its tensors, and those of the graphs around it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import plait
from popart._errors import popart_exception
from popart._lowering.tensors import Tensor
from popart._options import SessionOptions
from popart._tensor_info import Array, TensorInfo, to_numpy_type

KEY_INPUT = "popart:random key"


class Lowering:
    """What all the scopes of a model share."""

    def __init__(
        self, rules: Mapping[str, Callable[..., Any]], options: SessionOptions, training: bool
    ) -> None:
        self.rules = rules
        self.options = options
        self.training = training
        self.b = plait.Builder()
        self.key = self.b.input(KEY_INPUT, np.uint64, [])
        self.random_streams = itertools.count(1)
        # New values for weights, which take effect once the batch has run.
        self.stores: dict[str, plait.Value] = {}
        # Booleans that fail the run if they are true.
        self.aborts: list[plait.Value] = []


class Scope:
    """The tensors of a graph by their ids. It also sees those of the graphs around it."""

    def __init__(self, lowering: Lowering, opset: int, parent: Scope | None = None) -> None:
        self.lowering = lowering
        self.opset = opset
        self.parent = parent
        self.b: plait.Builder = parent.b if parent else lowering.b
        # All random numbers are functions of this.
        self.key: plait.Value = parent.key if parent else lowering.key
        self.tensors: dict[str, Tensor] = {}

    def inner(self, b: plait.Builder | None = None) -> Scope:
        """The scope of a body, whose nodes go to `b`, or else among this scope's own."""
        scope = Scope(self.lowering, self.opset, self)
        scope.b = b or self.b
        return scope

    def find(self, id: str) -> Tensor:
        if id in self.tensors:
            return self.tensors[id]
        if self.parent is None:
            raise popart_exception(f"No tensor '{id}' of a known type is in scope")
        return self.parent.find(id)

    def input(self, name: str, info: TensorInfo) -> Tensor:
        return Tensor(self.b.input(name, to_numpy_type(info.dataType()), info.shape()))

    def constant(self, array: Array) -> Tensor:
        return Tensor(self.b.constant(array), evaluate=lambda: array)
