"""Training with recompute=True takes the same steps, in less memory."""

import subprocess
import sys

import numpy as np
import pytest

import plait


def residual_network(layers, width, dropout=0.0):
    random = np.random.default_rng(0)
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", width])
    for i in range(layers):
        w = b.weight(f"w{i}", random.normal(0, width**-0.5, (width, width)).astype("f"))
        hidden = b.gelu(b.layer_normalization(x, b.weight(f"scale{i}", np.ones(width, "f"))) @ w)
        if dropout:
            hidden = b.op("Dropout", [hidden, np.float32(dropout), np.True_])
        x = x + b.tanh(hidden) * b.sigmoid(hidden)
    b.output("loss", b.reduce_mean(x * x, keepdims=False))
    return b.build()


@pytest.mark.parametrize("layers", [1, 2, 9])
@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("optimize", [True, False])
def test_the_weights_move_alike(layers, dropout, optimize):
    model = residual_network(layers, 12, dropout)
    feeds = {"x": np.random.default_rng(1).normal(size=(10, 12)).astype("f")}
    results = []
    for recompute in (False, True):
        trainer = plait.Trainer(
            model, "loss", plait.SGD(0.01), recompute=recompute, optimize=optimize
        )
        for _ in range(3):
            trainer.step(feeds)
        results.append(trainer.weights())
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, 1e-5, 1e-6)


PEAK_OF_A_STEP = """
import sys, numpy, plait
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
trainer = plait.Trainer(sys.argv[1], "loss", recompute=sys.argv[2] == "True")
before = peak()
trainer.step({"x": numpy.random.default_rng(0).random((16384, 16), "f")})
print(peak() - before)
"""


def test_a_deep_network_needs_less_than_half_the_memory(tmp_path):
    residual_network(25, 16).save(tmp_path / "model.onnx")
    command = [sys.executable, "-c", PEAK_OF_A_STEP, tmp_path / "model.onnx"]
    kept, recomputed = (int(subprocess.check_output([*command, str(r)])) for r in (False, True))
    assert recomputed < kept / 2
