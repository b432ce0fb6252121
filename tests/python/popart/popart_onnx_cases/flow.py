"""Control flow and sequences."""

import numpy as np
import torch

import popart
from popart_onnx_cases.common import Case, scalar, since, uniform


def branch(b, ids):
    condition, x, y = ids
    product, total = b.createSubgraphBuilder(), b.createSubgraphBuilder()
    product.addOutputTensor(product.aiOnnx.mul([x, y]))
    total.addOutputTensor(total.aiOnnx.add([x, y]))
    return b.aiOnnx.logical_if([condition], 1, total, product)


def powers(b, ids):
    trips, condition, first, factor = ids
    body = b.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    product = body.aiOnnx.mul([body.addUntypedInputTensor(), factor])
    body.addOutputTensor(product)
    body.addOutputTensor(product)
    return b.aiOnnx.loop([trips, condition, first], 2, body)


def running_products(b, ids):
    body = b.createSubgraphBuilder()
    info = popart.TensorInfo("FLOAT", [2])
    product = body.aiOnnx.mul([body.addInputTensor(info), body.addInputTensor(info)])
    body.addOutputTensor(product)
    body.addOutputTensor(product)
    lengths = [""] if b.aiOnnx.version == 8 else []
    return b.aiOnnx.scan([*lengths, *ids], 2, body, 1)


def cumulative(first, rows):
    products = first.unsqueeze(-2) * rows.cumprod(-2)
    return products[..., -1, :], products


def stacked(b, sequence, *shape):
    return b.reshape_const(b.aiOnnx, [b.aiOnnx.concatfromsequence([sequence], 0, 1)], shape)


def pair():
    return [uniform(3), uniform(3)]


def in_sequence(b, ids):
    return b.aiOnnx.sequenceconstruct(ids[:2])


CASES = [
    Case("logical_if", [np.array(True), *pair()], lambda _, x, y: x * y, build=branch),
    Case("logical_if", [np.array([False]), *pair()], lambda _, x, y: x + y, build=branch),
    Case(
        "loop",
        [scalar(2, np.int32), scalar(True, bool), *pair()],
        lambda n, c, x, f: (x * f * f, torch.stack([x * f, x * f * f])),
        build=powers,
    ),
    Case(
        "scan",
        [uniform(4, 2), uniform(4, 3, 2)],
        cumulative,
        opsets=range(8, 9),
        build=running_products,
    ),
    Case("scan", [uniform(2), uniform(3, 2)], cumulative, opsets=since(9), build=running_products),
    *(
        Case(
            method,
            pair(),
            lambda *xs: torch.stack(xs),
            build=lambda b, ids: stacked(b, in_sequence(b, ids), 2, 3),
        )
        for method in ("sequenceconstruct", "concatfromsequence")
    ),
    Case(
        "sequenceat",
        [*pair(), scalar(1, np.int64)],
        lambda x, y, _: y + 0 * x,
        build=lambda b, ids: b.aiOnnx.sequenceat([in_sequence(b, ids), ids[2]]),
    ),
    Case(
        "sequencelength",
        pair(),
        lambda *_: torch.tensor(2),
        build=lambda b, ids: b.aiOnnx.sequencelength([in_sequence(b, ids)]),
    ),
    Case(
        "sequenceerase",
        pair(),
        lambda x, y: (x + 0 * y)[None],
        build=lambda b, ids: stacked(b, b.aiOnnx.sequenceerase([in_sequence(b, ids)]), 1, 3),
    ),
    *(
        Case(
            method,
            [uniform(3)],
            lambda x: x[None],
            build=lambda b, ids: stacked(
                b, b.aiOnnx.sequenceinsert([b.aiOnnx.sequenceempty(), *ids]), 1, 3
            ),
        )
        for method in ("sequenceempty", "sequenceinsert")
    ),
    Case(
        "splittosequence",
        [uniform(2, 3)],
        lambda x: x.T,
        build=lambda b, ids: stacked(b, b.aiOnnx.splittosequence(ids, axis=1, keepdims=0), 3, 2),
    ),
]
