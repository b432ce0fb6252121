"""MoE and QMoE, against a loop over each token's experts."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

import plait
from plait import _core

EXPERTS, WIDTH, HIDDEN = 12, 64, 96


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def limited_swiglu(gate, linear):
    gate = np.minimum(gate, 1.5)
    return gate * expit(1.702 * gate) * (np.clip(linear, -1.5, 1.5) + 1)


LIMITED = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}
SWIGLU = {"activation_type": "swiglu"}
# The attributes; fc1's outputs for each hidden unit, or "fc3"; and the function of their results.
FORMS = {
    "relu": ({}, 1, lambda x: np.maximum(x, 0)),
    "gelu": ({"activation_type": "gelu"}, 1, gelu),
    "identity": ({"activation_type": "identity"}, 1, lambda x: x),
    "relu2": ({"activation_type": "relu2"}, 1, lambda x: np.maximum(x, 0) ** 2),
    "mixtral": ({"activation_type": "silu"}, "fc3", lambda x, linear: x * expit(x) * linear),
    "apart": (SWIGLU | LIMITED, "fc3", limited_swiglu),
    "interleaved": (
        SWIGLU | LIMITED | {"swiglu_fusion": 1},
        2,
        lambda x: limited_swiglu(x[::2], x[1::2]),
    ),
    "halves": (
        SWIGLU | {"swiglu_fusion": 2},
        2,
        lambda x: x[:HIDDEN] * expit(x[:HIDDEN]) * x[HIDDEN:],
    ),
    "geglu": (
        {"activation_type": "geglu", "swiglu_fusion": 1},
        2,
        lambda x: gelu(x[::2]) * x[1::2],
    ),
}


def packed(values, bits):
    per_byte = 8 // bits
    values = np.pad(values, [(0, 0), (0, 0), (0, -values.shape[2] % per_byte)])
    return sum(values[..., i::per_byte] << i * bits for i in range(per_byte)).astype(np.uint8)


class Mixture:
    def __init__(self, form="relu", tokens=6, bits=0, block=0, has_zeros=False):
        self.random = random = np.random.default_rng(0)
        self.attributes, fc1, self.function = FORMS[form]
        shapes = [(HIDDEN * (2 if fc1 == 2 else 1), WIDTH), (WIDTH, HIDDEN)]
        shapes += [(HIDDEN, WIDTH)] * (fc1 == "fc3")
        self.x = random.normal(size=(1, tokens, WIDTH)).astype("f")
        self.logits = random.normal(size=(tokens, EXPERTS)).astype("f")
        self.op = "com.microsoft.QMoE" if bits else "com.microsoft.MoE"
        self.layers, self.inputs, zero_points = [], [], []
        for outputs, inputs in shapes:
            bias = random.normal(size=(EXPERTS, outputs)).astype("f")
            w = random.normal(size=(EXPERTS, outputs, inputs)).astype("f") / 8
            if bits:
                by_block = (EXPERTS, outputs, inputs // block if block else 1)
                values, zeros = (random.integers(2**bits, size=s) for s in (w.shape, by_block))
                scales = random.uniform(-0.5, 0.5, by_block).astype("f") / 2**bits
                centre = zeros[..., None] if has_zeros else 2 ** (bits - 1)
                w = ((values.reshape(*by_block, -1) - centre) * scales[..., None]).reshape(w.shape)
                self.inputs += [packed(values, bits), scales if block else scales[..., 0], bias]
                zero_points.append(packed(zeros, bits) if has_zeros else None)
            else:
                self.inputs += [w, bias]
            self.layers.append((w.astype("d"), bias))
        if bits:
            self.inputs += [None] * (9 - len(self.inputs)) + (zero_points + [None])[:3]
            self.attributes = self.attributes | {"expert_weight_bits": bits, "block_size": block}

    def model(self, *more_inputs, **attributes):
        b = plait.Builder()
        x = b.input("x", "float32", ["batch", "length", WIDTH])
        logits = b.input("logits", "float32", ["tokens", EXPERTS])
        inputs = [x, logits, *self.inputs, *more_inputs]
        b.output("y", b.op(self.op, inputs, **{"k": 3} | self.attributes | attributes))
        return b.build()

    def run(self, *more_inputs, optimize=True, **attributes):
        session = plait.Session(self.model(*more_inputs, **attributes), optimize=optimize)
        return session.run({"x": self.x, "logits": self.logits})["y"]

    def best(self):
        return np.argsort(-self.logits, axis=1, kind="stable")[:, :3]

    def mixed(self, chosen, weights):
        def result(x, expert):
            up, down, *linear = ((w[expert], bias[expert]) for w, bias in self.layers)
            return down[0] @ self.function(*(w @ x + bias for w, bias in [up, *linear])) + down[1]

        results = [[result(x, e) for e in row] for x, row in zip(self.x[0], chosen, strict=True)]
        return np.einsum("tk,tkw->tw", weights, np.array(results))[None]

    def expected(self, normalize=True):
        weights = np.take_along_axis(softmax(self.logits, axis=1), self.best(), 1)
        return self.mixed(self.best(), weights / weights.sum(1, keepdims=True) ** normalize)


def assert_close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(got, expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("optimize", [False, True])
def test_each_activation(form, normalize, optimize):
    mixture = Mixture(form)
    y = mixture.run(optimize=optimize, normalize_routing_weights=normalize)
    assert_close(y, mixture.expected(normalize))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("block", "has_zeros"), [(0, False), (0, True), (32, False), (32, True)])
@pytest.mark.parametrize(("tokens", "optimize"), [(1, True), (70, True), (3, False)])
def test_quantised_experts(bits, block, has_zeros, tokens, optimize):
    mixture = Mixture("mixtral", tokens, bits, block, has_zeros)
    assert_close(mixture.run(optimize=optimize), mixture.expected())


def test_accuracy_level_4_rounds_the_activations():
    mixture = Mixture("interleaved", 9, bits=4, block=32)
    y, expected = mixture.run(accuracy_level=4), mixture.expected()
    assert 1e-4 < np.linalg.norm(y - expected) / np.linalg.norm(expected) < 1e-2


@pytest.mark.parametrize("bits", [0, 4, 8])
def test_only_the_chosen_experts_are_computed(bits):
    ops = _core.op_counts(_core.lower(Mixture("mixtral", bits=bits).model(), ()))
    assert ops["cpu.ExpertMatMul"] == 3


@pytest.mark.parametrize("optimize", [False, True])
def test_an_expert_that_is_not_chosen_leaves_no_trace(optimize):
    mixture = Mixture()
    mixture.logits[:, 5] = -np.inf
    mixture.inputs[0][5] = np.nan
    assert_close(mixture.run(optimize=optimize), mixture.expected(normalize=False))


@pytest.mark.parametrize("normalize", [False, True])
def test_weights_of_their_own_mix_what_the_logits_choose(normalize):
    mixture = Mixture(bits=4)
    given = mixture.random.random(mixture.logits.shape, "f")
    weights = np.take_along_axis(given, mixture.best(), 1)
    expected = mixture.mixed(mixture.best(), weights / weights.sum(1, keepdims=True) ** normalize)
    assert_close(mixture.run(given, normalize_routing_weights=normalize), expected)


def test_the_sparse_mixer_routes_as_phi_does():
    from transformers.models.phimoe.modeling_phimoe import sparsemixer

    mixture = Mixture(tokens=40)
    mixture.logits = 3 + mixture.logits / 10
    weights, chosen = sparsemixer(torch.from_numpy(mixture.logits), 0.01, training=False)
    assert weights.min() < 0.9
    expected = mixture.mixed(chosen.numpy(), weights.numpy())
    assert_close(mixture.run(k=2, use_sparse_mixer=True), expected)


def test_no_tokens():
    assert Mixture(tokens=0).run().shape == (1, 0, WIDTH)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"k": 13}, "k must be from 1 to the number of experts"),
        ({"activation_type": "mish"}, "mish"),
        ({"activation_type": "swiglu"}, "the weights of fc2 must be"),
        ({"quant_type": "fp4"}, "fp4"),
        ({"expert_weight_bits": 3}, "2, 4 or 8 bits"),
        ({"block_size": 16}, "the scales of fc1 must be"),
        ({"weights_prepacked": 1}, "another device"),
    ],
)
def test_what_does_not_fit_is_refused(attributes, message):
    with pytest.raises(plait.Error, match=message):
        Mixture(bits=4, block=32).run(**attributes)


def test_a_router_with_too_few_rows_is_refused():
    mixture = Mixture()
    mixture.logits = mixture.logits[:-1]
    with pytest.raises(plait.Error, match=r"router_logits must be|Reshape"):
        mixture.run()
