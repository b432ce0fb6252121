"""The one list of op cases. test_ops.py puts each through every comparison.

Each module of this package holds a list named CASES, and is found automatically.
"""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

ONNX_RUNTIME = "onnxruntime"
ONNX_REFERENCE = "onnx.reference"
RANDOM = "random"
NO_NUMPY_TYPE = "its Python API does not take the types of ml_dtypes"


class Const:
    """An input that is known when the graph is built, such as axes. It is also tried as a feed."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


@dataclass
class Case:
    op: str
    #: An array is fed, a Const is a constant, and None is an absent input.
    inputs: Sequence[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    #: The independent answer: a function from the inputs' arrays to an array or a tuple of arrays,
    #: ONNX_RUNTIME or ONNX_REFERENCE on the same node, or RANDOM if there is none.
    expected: Callable[..., Any] | str = ONNX_RUNTIME
    #: How many outputs the node has, where the op leaves a choice.
    outputs: int = 0
    #: Used in place of b.op(), as for an op with a body: build(b, *values) gives the outputs.
    build: Callable[..., Any] | None = None
    #: The inputs whose gradients are checked; by default, all floats that are fed. Leave out those
    #: that lie on a kink or hold NaN.
    wrt: Sequence[int] | None = None
    #: The relative error allowed in float32 and float64 results.
    tolerance: float = 1e-5
    #: Why ONNX Runtime gives another answer for the saved model, or cannot run it.
    onnxruntime_differs: str = ""
    #: Why the case cannot be repeated in the other element types that the op allows.
    fixed_types: str = ""
    #: Shown in the test's name, in place of a number.
    name: str = ""


_generator = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return _generator.standard_normal(shape).astype(dtype)


def uniform(low, high, *shape, dtype=np.float32):
    return np.asarray(_generator.uniform(low, high, shape), dtype)


def integers(low, high, *shape, dtype=np.int64):
    """From low up to but without high."""
    return np.asarray(_generator.integers(low, high, shape), dtype)


def booleans(*shape):
    return np.asarray(_generator.random(shape) < 0.5)


def _collect():
    global _generator
    cases = {}
    counts = Counter()
    for module in pkgutil.iter_modules(__path__):
        # Each module's numbers are its own, whatever the others draw.
        _generator = np.random.default_rng(list(module.name.encode()))
        for case in importlib.import_module(f"{__name__}.{module.name}").CASES:
            stem = f"{case.op}-{case.name}" if case.name else case.op
            counts[stem] += 1
            cases[stem if case.name and counts[stem] == 1 else f"{stem}-{counts[stem]}"] = case
    return cases


#: Every case, by a name such as "Add-2".
ALL_CASES = _collect()
