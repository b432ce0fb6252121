"""Element-wise ops and reductions."""

import numpy as np
import torch
import torch.nn.functional as F

from popart_onnx_cases.common import (
    CANCELS,
    Case,
    before,
    booleans,
    bytes_,
    scalar,
    signed,
    since,
    uniform,
)

UNARY = {
    "abs": torch.abs,
    "acos": torch.acos,
    "asin": torch.asin,
    "asinh": torch.asinh,
    "atan": torch.atan,
    "atanh": torch.atanh,
    "ceil": torch.ceil,
    "cos": torch.cos,
    "cosh": torch.cosh,
    "elu": F.elu,
    "erf": torch.erf,
    "exp": torch.exp,
    "floor": torch.floor,
    "identity": torch.clone,
    "neg": torch.neg,
    "reciprocal": torch.reciprocal,
    "relu": F.relu,
    "round": torch.round,
    "selu": F.selu,
    "sigmoid": torch.sigmoid,
    "sign": torch.sign,
    "sin": torch.sin,
    "sinh": torch.sinh,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "tan": torch.tan,
    "tanh": torch.tanh,
}
BINARY = {
    "add": torch.add,
    "div": torch.div,
    "mul": torch.mul,
    "pow": torch.pow,
    "sub": torch.sub,
    "greater": torch.gt,
    "less": torch.lt,
}
LOGIC = {
    "logical_and": torch.logical_and,
    "logical_or": torch.logical_or,
    "logical_xor": torch.logical_xor,
}
VARIADIC = {
    "max": lambda a, b, c: a.maximum(b).maximum(c),
    "min": lambda a, b, c: a.minimum(b).minimum(c),
    "mean": lambda a, b, c: (a + b + c) / 3,
    "sum": lambda a, b, c: a + b + c,
}
REDUCTIONS = {
    "reducel1": lambda x, axis: x.abs().sum(axis),
    "reducel2": lambda x, axis: x.square().sum(axis).sqrt(),
    "reducelogsum": lambda x, axis: x.sum(axis).log(),
    "reducelogsumexp": torch.logsumexp,
    "reducemax": torch.amax,
    "reducemean": torch.mean,
    "reducemin": torch.amin,
    "reduceprod": torch.prod,
    "reducesum": torch.sum,
    "reducesumsquare": lambda x, axis: x.square().sum(axis),
}


def over_rows(function):
    return lambda x: function(x.flatten(1), 1).reshape(x.shape)


def reduction_cases(method, function):
    return [
        Case(method, [uniform(2, 3, 4)], lambda x: function(x, 1), {"axes": [1], "keepdims": 0}),
        Case(method, [uniform(2, 3)], lambda x: function(x.flatten(), 0).reshape(1, 1)),
        Case(method, [uniform(2, 3)], lambda x: function(x[None], 0), {"axes": []}),
    ]


CASES = [
    *(Case(method, [signed(3, 4) * 0.9], function) for method, function in UNARY.items()),
    *(Case(m, [uniform(3, 4), uniform(3, 4)], f) for m, f in BINARY.items()),
    *(Case(m, [uniform(3, 1), uniform(2, 1, 4)], f, opsets=since(7)) for m, f in BINARY.items()),
    *(Case(m, [booleans(3, 4), booleans(3, 4)], f) for m, f in LOGIC.items()),
    *(Case(m, [uniform(3, 4) for _ in range(3)], f) for m, f in VARIADIC.items()),
    *(
        Case(m, [uniform(3, 4), uniform(4), uniform(3, 1)], f, opsets=since(8))
        for m, f in VARIADIC.items()
    ),
    *(
        case
        for method, function in REDUCTIONS.items()
        for case in reduction_cases(method, function)
    ),
    Case(
        "add",
        [uniform(2, 3, 4), uniform(3)],
        lambda a, b: a + b[:, None],
        {"axis": 1, "broadcast": 1},
        before(7),
    ),
    Case("acosh", [uniform(5, low=1.5, high=3)], torch.acosh),
    Case("log", [uniform(5)], torch.log),
    Case("sqrt", [uniform(5)], torch.sqrt),
    Case("logical_not", [booleans(5)], torch.logical_not),
    Case("equal", [np.int32([1, 2, 3]), np.int32([1, 0, 3])], torch.eq),
    Case("isnan", [np.float32([1, np.nan])], torch.isnan),
    Case("isinf", [np.float32([1, np.inf, -np.inf])], torch.isposinf, {"detect_negative": False}),
    Case(
        "bitshift",
        [bytes_(5), np.uint8([0, 1, 2, 3, 4])],
        lambda a, b: a << b,
        {"direction": "LEFT"},
    ),
    Case("mod", [np.int32([7, -7]), np.int32([3, 3])], torch.remainder),
    Case("mod", [signed(6) * 5, uniform(6)], torch.fmod, {"fmod": 1}),
    Case("where", [booleans(3, 4), uniform(4), uniform(3, 1)], torch.where),
    Case("cast", [signed(5) * 9], lambda x: x.int(), {"to": "INT32"}),
    Case("cast", [signed(5)], lambda x: x.half(), {"to": "FLOAT16"}),
    Case("clip", [signed(9)], lambda x: x.clamp(-0.5, 0.6), {"min": -0.5, "max": 0.6}, before(11)),
    Case("clip", [signed(9), scalar(-0.5), scalar(0.6)], torch.clamp, opsets=since(11)),
    Case("hardsigmoid", [signed(9) * 4], lambda x: (0.2 * x + 0.5).clamp(0, 1), atol=CANCELS),
    Case("leakyrelu", [signed(9)], lambda x: F.leaky_relu(x, 0.3), {"alpha": 0.3}),
    Case("prelu", [signed(2, 3, 4), uniform(3, 1)], lambda x, a: F.prelu(x, a.flatten())),
    Case("shrink", [signed(9)], lambda x: F.softshrink(x, 0.5), {"bias": 0.5, "lambd": 0.5}),
    Case("thresholdedrelu", [signed(9)], lambda x: F.threshold(x, 0.5, 0), {"alpha": 0.5}),
    Case("softmax", [signed(2, 3, 2)], over_rows(F.softmax)),
    Case("logsoftmax", [signed(2, 3, 2)], over_rows(F.log_softmax), atol=CANCELS),
    Case(
        "hardmax", [signed(2, 3, 2)], over_rows(lambda x, axis: (x == x.amax(axis, True)) + 0 * x)
    ),
    Case("argmax", [signed(3, 4)], lambda x: x.argmax(0, True).int()),
    Case("argmin", [signed(3, 4)], lambda x: x.argmin(1).int(), {"axis": 1, "keepdims": 0}),
    Case("cumsum", [uniform(3, 4), scalar(1, np.int32)], lambda x, _: x.cumsum(1)),
]
