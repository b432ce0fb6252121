"""Control flow, sequences and optionals. Each case takes and gives tensors."""

import numpy as np

import plait
from op_cases import Case, normal


def body_of(b, types, compute):
    """A body whose inputs have the given types, and whose outputs compute() gives."""
    body = b.subgraph()
    formals = [body.input(f"in{i}", kind) for i, kind in enumerate(types)]
    for i, value in enumerate(compute(body, *formals)):
        body.output(f"out{i}", value)
    return body


def loop_body(b, carried, compute):
    return body_of(b, [plait.Type("int64", []), plait.Type("bool", []), *carried], compute)


def call_twice(b, x, w):
    callee = body_of(b, [x.type], lambda g, a: [g.tanh(a * w)])
    return b.call(callee, b.call(callee, [x]))


def branch(b, condition, x, w):
    then = body_of(b, [], lambda g: [g.mul(x, w), g.neg(x)])
    return b.if_(condition, then, body_of(b, [], lambda g: [g.sin(x), g.exp(x)]))


def recur(b, trips, h, w):
    body = loop_body(b, [h.type], lambda g, i, go, h: [g.identity(go), g.tanh(h * w), h * h])
    return b.loop(body, trips, np.array(True), [h])


def recurrence(trips, h, w):
    squares = np.zeros((trips, *h.shape), h.dtype)
    for i in range(trips):
        squares[i], h = h * h, np.tanh(h * w)
    return h, squares


def multiply_backwards(b, first, x):
    body = body_of(b, [first.type] * 2, lambda g, product, item: [product * item, g.neg(product)])
    return b.scan(body, [first, x], 1, scan_input_axes=[1], scan_input_directions=[1])


def backward_products(first, x):
    products = np.cumprod(np.vstack([first, x.T[::-1]]), 0)
    return products[-1], -products[:-1]


def edit_sequence(b, x, y):
    items = b.sequence_insert(b.sequence_construct([x, y * x]), y, 0)
    return b.concat_from_sequence(b.sequence_erase(items, 1), 0), b.sequence_at(items, -2)


def map_rows(b, x, w):
    rows = b.split_to_sequence(x, keepdims=False)
    body = body_of(b, [w.type] * 2, lambda g, row, w: [g.sin(row * w)])
    return b.concat_from_sequence(b.sequence_map(body, [rows, w])[0], 0, new_axis=True)


def flow(op, inputs, build, expected):
    return Case(op, inputs, build=build, expected=expected)


CASES = [
    flow("Call", [normal(2, 3), normal(3)], call_twice, lambda x, w: np.tanh(np.tanh(x * w) * w)),
    flow("If", [np.array(True), normal(2, 3), normal(3)], branch, lambda _, x, w: (x * w, -x)),
    flow(
        "If",
        [np.array([False]), normal(2, 3), normal(3)],
        branch,
        lambda _, x, w: (np.sin(x), np.exp(x)),
    ),
    flow("Loop", [np.array(3), normal(2, 3), normal(2, 3)], recur, recurrence),
    flow("Scan", [normal(2), normal(2, 4)], multiply_backwards, backward_products),
    flow(
        "SequenceInsert",
        [normal(2, 3), normal(2, 3)],
        edit_sequence,
        lambda x, y: (np.vstack([y, y * x]), x),
    ),
    flow(
        "SequenceEmpty",
        [normal(2)],
        lambda b, x: b.sequence_at(b.sequence_insert(b.sequence_empty(), x), 0),
        lambda x: x,
    ),
    flow(
        "SplitToSequence",
        [normal(2, 5)],
        lambda b, x: b.sequence_at(b.split_to_sequence(x, 2, axis=1), -1),
        lambda x: x[:, 4:],
    ),
    flow("SequenceMap", [normal(4, 3), normal(3)], map_rows, lambda x, w: np.sin(x * w)),
    flow("Optional", [normal(2)], lambda b, x: b.optional_get_element(b.optional(x)), lambda x: x),
]
