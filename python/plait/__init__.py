"""Build or load an ONNX graph, run it, and train it."""

import importlib as _importlib
import types as _module_types

from plait import _core, distributed
from plait._builder import Builder
from plait._core import (
    LAMB,
    SGD,
    Adagrad,
    Adam,
    AdamW,
    BinaryCrossEntropy,
    CrossEntropy,
    CudaArray,
    Error,
    GradientReport,
    LoRA,
    MeanSquaredError,
    Model,
    Port,
    RMSProp,
    Session,
    Trainer,
    Type,
    Usage,
    Value,
    check_gradients,
    cosine_schedule,
    grad,
    linear_schedule,
    load,
    load_plugin,
    step_schedule,
)
from plait._custom_op import CustomOp, check_op, composite, op
from plait._dim import Dim
from plait._generator import Generator, Reply

__version__: str = _core.version()

__all__ = [
    "Adagrad",
    "Adam",
    "AdamW",
    "BinaryCrossEntropy",
    "Builder",
    "CrossEntropy",
    "CudaArray",
    "CustomOp",
    "Dim",
    "Error",
    "Generator",
    "GradientReport",
    "LAMB",
    "LoRA",
    "MeanSquaredError",
    "Model",
    "Port",
    "RMSProp",
    "Reply",
    "SGD",
    "Session",
    "Trainer",
    "Type",
    "Usage",
    "Value",
    "check_gradients",
    "check_op",
    "composite",
    "cosine_schedule",
    "distributed",
    "grad",
    "linear_schedule",
    "load",
    "load_plugin",
    "op",
    "step_schedule",
]


def __getattr__(name: str) -> _module_types.ModuleType:
    """These modules, two of which need PyTorch, are imported on first use."""
    if name not in ("bpe", "torch", "transducer"):
        raise AttributeError(f"module 'plait' has no attribute '{name}'")
    return _importlib.import_module(f"plait.{name}")
