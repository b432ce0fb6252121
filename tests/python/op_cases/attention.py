"""Recurrence and attention."""

import numpy as np

from op_cases import ONNX_REFERENCE, Case, Const, booleans, integers, normal, uniform

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5
LENGTHS = np.array([4, 1, 3], np.int32)


def layer(op, attributes, *, extras=True, lengths=None, wrap=np.asarray, **options):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[op] * HIDDEN
    order = (1, 0, 2) if attributes.get("layout") else (0, 1, 2)

    def weight(*shape):
        return wrap(normal(directions, *shape) / 2)

    def state():
        return normal(directions, BATCH, HIDDEN).transpose(order).copy()

    x = normal(STEPS, BATCH, FEATURES).transpose(order).copy()
    inputs = [x, weight(rows, FEATURES), weight(rows, HIDDEN)]
    if extras:
        inputs += [weight(2 * rows), lengths, state()]
        inputs += [state(), weight(3 * HIDDEN)] if op == "LSTM" else []
    return Case(op, inputs, {"hidden_size": HIDDEN, **attributes}, tolerance=5e-5, **options)


def batch_first(op):
    """ONNX Runtime's answer for layout 1, which it lacks, from its answer for layout 0."""

    def expected(*arrays):
        from op_harness import independent_answer  # late, since it imports this package

        swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(arrays)]
        y, *states = independent_answer(
            Case(op, swapped, {"hidden_size": HIDDEN}), 3 if op == "LSTM" else 2
        )
        return y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)

    return expected


def dot_product_attention(inputs, **attributes):
    def expected(q, k, v, bias=None, keep=None):
        scale = np.float32(attributes.get("scale", q.shape[-1] ** -0.5))
        scores = q @ k.swapaxes(-1, -2) * scale
        if keep is not None:
            scores = np.where(keep, scores, np.float32(attributes.get("fill", -np.inf)))
        if bias is not None:
            scores = scores + bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return (np.nan_to_num(weights) if attributes.get("nan_to_zero") else weights) @ v

    return Case("ScaledDotProductAttention", inputs, attributes, expected=expected, tolerance=5e-5)


def attention(inputs, attributes=None, **options):
    return Case(
        "Attention", inputs, attributes or {}, expected=ONNX_REFERENCE, tolerance=5e-5, **options
    )


def heads(query_heads=2, key_heads=2):
    return [normal(2, query_heads, 3, 4), normal(2, key_heads, 5, 4), normal(2, key_heads, 5, 3)]


def cache():
    return [normal(2, 2, 2, 4), normal(2, 2, 2, 3)]


def linear_attention(rule, *extras):
    inputs = [normal(2, 3, 12), normal(2, 3, 6) / 2, normal(2, 3, 4), *extras]
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    return Case(
        "LinearAttention",
        inputs,
        attributes,
        expected=ONNX_REFERENCE,
        tolerance=5e-5,
    )


CAUSAL = np.tril(np.ones((7, 7), bool))
FIRST_ROW_MASKED = np.tril(np.ones((7, 7), bool), -1)
SQUARE = [normal(2, 3, 7, 5) for _ in range(3)]

CASES = [
    *[layer(op, {}, extras=False) for op in GATES],
    *[layer(op, {"direction": "bidirectional"}, lengths=LENGTHS) for op in GATES],
    *[layer(op, {"direction": "reverse", "clip": 1.5}, wrap=Const) for op in GATES],
    *[
        layer(
            op,
            {"layout": 1},
            expected=batch_first(op),
            onnxruntime_differs="it refuses layout 1",
        )
        for op in GATES
    ],
    Case("CheckedLengths", [np.array([4, 0, 3]), np.zeros((4, 3), int)], expected=lambda x, _: x),
    layer("RNN", {"activations": ["Softsign"]}),
    layer("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
    layer("LSTM", {"input_forget": 1}),
    layer(
        "LSTM",
        {
            "activations": ["HardSigmoid", "Elu", "ScaledTanh"],
            "activation_alpha": [0.25, 0.5, 1.5],
            "activation_beta": [0.375, 0.75],
        },
    ),
    dot_product_attention([normal(2, 3, 19, 17), normal(2, 3, 37, 17), normal(2, 3, 37, 7)]),
    dot_product_attention([normal(3, 4), normal(5, 4), normal(5, 2)], scale=0.75),
    dot_product_attention(
        [normal(2, 3, 1, 4), normal(2, 1, 5, 4), normal(5, 2), normal(2, 1, 1, 5)]
    ),
    dot_product_attention([normal(1, 4), normal(5, 4), normal(5, 2), normal(2, 3, 5)]),
    dot_product_attention([*SQUARE, None, Const(CAUSAL)]),
    dot_product_attention([*SQUARE, normal(7, 7), FIRST_ROW_MASKED], fill=-8.0),
    dot_product_attention([*SQUARE, None, FIRST_ROW_MASKED], nan_to_zero=True),
    attention(heads()),
    attention([*heads(6, 2), normal(2, 6, 3, 5)], {"scale": 0.25}),
    Case("Attention", [*heads(4, 1), booleans(3, 5) | np.eye(3, 5, dtype=bool)], {"is_causal": 1}),
    attention([*heads(4, 2), None, *cache()], {"is_causal": 1}, outputs=3),
    attention([*heads(), normal(2, 1, 3, 5), None, None, np.array([2, 5])]),
    attention(
        [normal(2, 3, 16), normal(2, 5, 8), normal(2, 5, 6)], {"q_num_heads": 4, "kv_num_heads": 2}
    ),
    *[
        attention(
            [*heads(4, 2), normal(3, 7), *cache()],
            {"softcap": 2.0, "qk_matmul_output_mode": mode},
            outputs=4,
            onnxruntime_differs="it caps the scores after masking them",
        )
        for mode in (1, 2, 3)
    ],
    linear_attention("linear"),
    linear_attention("gated", normal(2, 2, 3, 2), -uniform(0, 1, 2, 3, 6)),
    linear_attention("delta", None, None, uniform(0, 1, 2, 3, 1)),
    linear_attention("gated_delta", None, -uniform(0, 1, 2, 3, 2), uniform(0, 1, 2, 3, 2)),
    Case("RotaryEmbedding", [normal(2, 3, 4, 6), normal(2, 4, 3), normal(2, 4, 3)]),
    Case(
        "RotaryEmbedding",
        [normal(2, 3, 12), normal(9, 2), normal(9, 2), integers(0, 9, 2, 3)],
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 4},
    ),
]
