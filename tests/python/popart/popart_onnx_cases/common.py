"""What a case is, and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

rng = np.random.default_rng(0)


@dataclass
class Const:
    """An input that is a constant. Plain arrays are fed."""

    array: np.ndarray


@dataclass
class Case:
    method: str
    inputs: list
    # From a torch tensor for each input to the outputs. Autograd gives the gradients to expect.
    reference: Callable
    attributes: dict = field(default_factory=dict)
    opsets: range = range(6, 12)
    # Takes the place of the plain call: (builder, ids) -> outputs.
    build: Callable | None = None
    # For sums of terms of both signs, whose small results have no five digits in float32.
    atol: float = 1e-8


def uniform(*shape, low=0.25, high=1.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def signed(*shape):
    return uniform(*shape) * rng.choice(np.float32([-1, 1]), shape)


def booleans(*shape):
    return rng.random(shape) < 0.5


def bytes_(*shape):
    return rng.integers(0, 12, shape).astype(np.uint8)


def ints(*values):
    return Const(np.array(values, np.int64))


def scalar(value, dtype=np.float32):
    return Const(np.array(value, dtype))


def since(opset):
    return range(opset, 12)


def before(opset):
    return range(6, opset)


def with_shapes(method, *shapes, **attributes):
    """Builds an op whose shapes depend on its data, and states them, as anchors need."""

    def build(b, ids):
        outputs = getattr(b.aiOnnx, method)(ids, **attributes)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        return [b.reshape_const(b.aiOnnx, [y], s) for y, s in zip(outputs, shapes, strict=True)]

    return build


CANCELS = 1e-6
