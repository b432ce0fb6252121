"""A plait model as a PyTorch module. Plait itself never imports PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

import plait
from plait import _core
from plait._torch_tensors import run, to_torch
from plait._types import ModelLike

__all__ = ["Module"]


class _Function:
    """A model that autograd can call, and the models of its gradients, made when needed."""

    def __init__(
        self, model: plait.Model, outputs: Sequence[str], options: dict[str, Any], order: int = 1
    ) -> None:
        self._model, self._outputs, self._options, self._order = model, outputs, options, order
        self._gradients: dict[tuple[tuple[int, ...], tuple[str, ...]], _Function] = {}

    @cached_property
    def session(self) -> plait.Session:
        return plait.Session(self._model, outputs=self._outputs, **self._options)

    def __call__(self, feeds: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        results: tuple[torch.Tensor, ...] = _Call.apply(self, list(feeds), *feeds.values())
        return results

    def seed_name(self, output: int) -> str:
        """The input of a gradient's model that takes the gradient of an output."""
        return f"seed {output} of derivative {self._order}"

    def gradient(self, seeded: tuple[int, ...], wrt: tuple[str, ...]) -> _Function:
        """The function from the inputs and the gradients of some outputs to those of `wrt`."""
        if (seeded, wrt) not in self._gradients:
            b = plait.Builder(self._model)
            total = b.constant(0.0)
            for position in seeded:
                output = b.value(self._outputs[position])
                shape = None if output.rank is None else [None] * output.rank
                seed = b.input(self.seed_name(position), output.dtype, shape)
                product = output * b.reshape(seed, b.shape(output), allowzero=True)
                total = total + b.cast(b.reduce_sum(product, keepdims=False), total.dtype)
            name = f"objective of derivative {self._order}"
            b.output(name, total)
            model = plait.grad(b.build(), of=name, wrt=wrt)
            outputs = [f"Gradient___{variable}" for variable in wrt]
            self._gradients[seeded, wrt] = _Function(model, outputs, self._options, self._order + 1)
        return self._gradients[seeded, wrt]


class _Call(torch.autograd.Function):
    """Only the inputs are kept. The backward pass computes again what it needs of the forward."""

    @staticmethod
    def forward(
        ctx: Any, function: _Function, names: list[str], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.function, ctx.names = function, names
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(run(function.session, dict(zip(names, tensors, strict=True))))

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        given = {position: seed for position, seed in enumerate(seeds) if seed is not None}
        needed = zip(ctx.names, ctx.needs_input_grad[2:], strict=True)
        wrt = tuple(name for name, is_needed in needed if is_needed)
        gradients = {}
        if given:
            feeds = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
            feeds |= {ctx.function.seed_name(position): seed for position, seed in given.items()}
            results = ctx.function.gradient(tuple(given), wrt)(feeds)
            gradients = dict(zip(wrt, results, strict=True))
        return None, None, *(gradients.get(name) for name in ctx.names)


class Module(torch.nn.Module):
    """Runs a model in plait, forwards and backwards, on PyTorch's own memory.

    What a Trainer would train becomes its parameters, and the model's running statistics its
    buffers. It runs as it is written; after eval(), with dropout and batch normalisation in
    inference mode. Its random numbers follow torch.manual_seed.
    """

    def __init__(self, model: ModelLike, **options: Any) -> None:
        """Take a Model, or anything that plait.load takes, and Session's options but `outputs`."""
        super().__init__()
        model = plait.load(model)
        self._form = _core.FunctionForm(model)
        self._options = options
        self._functions: dict[bool, _Function] = {}
        self._paths: dict[str, tuple[str, str]] = {}
        stored = [*self._form.parameters, *self._form.statistics]
        self._inputs = [port.name for port in model.inputs if port.name not in stored]
        self._output_count = len(model.outputs)
        for name in self._form.parameters:
            owner, attribute = self._make_room(name)
            owner.register_parameter(
                attribute, torch.nn.Parameter(to_torch(self._form.stored(name)))
            )
        for name in self._form.statistics:
            owner, attribute = self._make_room(name)
            owner.register_buffer(attribute, to_torch(self._form.stored(name)))

    def forward(self, /, *inputs: torch.Tensor, **named: torch.Tensor) -> Any:
        """Take the model's inputs by position or name. Return its only output, or else a tuple."""
        if len(inputs) > len(self._inputs) or named.keys() & self._inputs[: len(inputs)]:
            raise plait.Error(f"the model takes each of the inputs {self._inputs} once")
        feeds = dict(zip(self._inputs, inputs, strict=False)) | named
        for name, tensor in feeds.items():
            if not isinstance(tensor, torch.Tensor):
                raise plait.Error(f"input '{name}' needs a tensor, got {type(tensor).__name__}")
        feeds |= {name: self._stored(name) for name in self._form.parameters}
        # Copies, since the backward pass must see them as they were before the update below.
        feeds |= {name: self._stored(name).clone() for name in self._form.statistics}
        # The key makes the backward pass draw the same numbers as the forward pass.
        is_random = self._form.is_random
        feeds[self._form.key] = torch.randint(2**62, ()) if is_random else torch.tensor(0)

        results = self._function()(feeds)
        with torch.no_grad():
            for name, value in zip(
                self._form.statistics, results[self._output_count :], strict=False
            ):
                self._stored(name).copy_(value)
        return results[0] if self._output_count == 1 else results[: self._output_count]

    def to_model(self) -> plait.Model:
        """The model, with the weights as they are now."""
        return self._form.with_weights({name: self._stored(name).detach() for name in self._paths})

    def __getstate__(self) -> dict[str, Any]:
        """For pickle and deepcopy, to which the compiled parts are the bytes of a model."""
        return {**super().__getstate__(), "_form": self.to_model().to_bytes(), "_functions": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_form": _core.FunctionForm(state["_form"])})

    def _function(self) -> _Function:
        if self.training not in self._functions:
            model = self._form.function(self.training)
            outputs = [port.name for port in model.outputs]
            self._functions[self.training] = _Function(model, outputs, self._options)
        return self._functions[self.training]

    def _make_room(self, name: str) -> tuple[torch.nn.Module, str]:
        """Find a place for a weight: "fc.bias" is the attribute "bias" of the submodule "fc".

        A part of the name that is empty, or that a module already has, gets an underscore.
        """
        *folders, attribute = name.split(".")
        owner: torch.nn.Module = self
        path = []
        for folder in folders:
            while not folder or (hasattr(owner, folder) and folder not in owner._modules):
                folder += "_"
            if folder not in owner._modules:
                owner.add_module(folder, torch.nn.Module())
            owner = owner.get_submodule(folder)
            path.append(folder)
        while not attribute or hasattr(owner, attribute):
            attribute += "_"
        self._paths[name] = ".".join(path), attribute
        return owner, attribute

    def _stored(self, name: str) -> torch.Tensor:
        folder, attribute = self._paths[name]
        tensor: torch.Tensor = getattr(self.get_submodule(folder), attribute)
        return tensor
