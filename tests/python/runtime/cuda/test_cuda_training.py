"""Whole models train on CUDA as they do on the CPU, and compute nothing on the host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from examples.test_char_model import EXAMPLES, EXPECTED, example
from plait import _core
from training_models import normal

pytestmark = pytest.mark.cuda

LOSS = plait.CrossEntropy("logits", "labels")


class Layers:
    def __init__(self):
        self.b = plait.Builder()
        self.count = 0

    def weight(self, *shape, scale=0.3, mean=0):
        self.count += 1
        return self.b.weight(f"w{self.count}", mean + scale * normal(self.count, *shape))


def convolutional_net():
    layers = Layers()
    b, weight = layers.b, layers.weight
    x = b.conv(b.input("x", "float32", ["batch", 3, 10, 10]), weight(8, 3, 3, 3), pads=[1] * 4)
    statistics = [weight(8, scale=0), weight(8, scale=0, mean=1)]
    x = b.batch_normalization(x, weight(8, mean=1), weight(8), *statistics, training_mode=True)
    x = b.max_pool(b.relu(x), kernel_shape=[2, 2], strides=[2, 2])
    x = x + b.relu(b.conv(x, weight(8, 4, 3, 3), weight(8), pads=[1] * 4, group=2))
    x = b.average_pool(b.conv(x, weight(6, 8, 2, 2)), kernel_shape=[2, 2], strides=[2, 2])
    x = b.dropout(b.flatten(x), 0.1, True)
    b.output("logits", b.gemm(x, weight(24, 4, scale=0.1), weight(4)))

    def batch(size):
        return {"x": normal(0, size, 3, 10, 10), "labels": np.arange(size) % 4}

    return b.build(), batch


def transformer(symbols=11, length=6, width=16, heads=2, depth=2):
    layers = Layers()
    b, weight = layers.b, layers.weight

    def normalized(x):
        return b.layer_normalization(x, weight(width, mean=1), weight(width))

    def split(x, perm):
        return b.transpose(b.reshape(x @ weight(width, width), [0, 0, heads, -1]), perm=perm)

    ids = b.input("ids", "int64", ["batch", length])
    x = b.gather(weight(symbols, width), ids) + weight(length, width)
    future = np.triu(np.full((length, length), -np.inf, np.float32), 1)
    for _ in range(depth):
        h = normalized(x)
        scores = split(h, [0, 2, 1, 3]) @ split(h, [0, 2, 3, 1]) * (width / heads) ** -0.5
        mixed = b.transpose(b.softmax(scores + future) @ split(h, [0, 2, 1, 3]), perm=[0, 2, 1, 3])
        x = x + b.reshape(mixed, [0, 0, width]) @ weight(width, width)
        x = x + b.gelu(normalized(x) @ weight(width, 64) + weight(64)) @ weight(64, width)
    b.output("logits", normalized(x) @ weight(width, symbols))

    def batch(size):
        ids = np.random.default_rng(size).integers(0, symbols, (size, length))
        return {"ids": ids, "labels": np.roll(ids, 1, axis=1)}

    return b.build(), batch


def test_the_character_model_follows_its_recorded_run():
    random = example.random_numbers()
    model = example.build_model(random)
    trainer = plait.Trainer(model, optimizer=plait.SGD(0.1), device="cuda")
    assert _core.host_nodes(_core.step_of(model, "loss", plait.SGD(0.1))) == []
    losses = [trainer.step(example.draw_batch(EXAMPLES, random))["loss"] for _ in range(100)]
    assert_allclose(losses[:10], EXPECTED["batch_loss_first_10_steps"], atol=1e-5)
    expected = EXPECTED["full_loss_after_steps"]["100"]
    assert_allclose(trainer.evaluate(EXAMPLES)["loss"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (convolutional_net, {"optimizer": plait.SGD(0.02, momentum=0.9)}),
        (transformer, {"optimizer": plait.Adam(0.01), "clip_norm": 1.0}),
    ],
    ids=["convolutional net", "transformer"],
)
def test_a_model_trains_as_on_the_cpu(make, options):
    model, batch = make()
    on_cpu, on_cuda = (plait.Trainer(model, LOSS, device=d, **options) for d in ("cpu", "cuda"))
    assert _core.host_nodes(_core.step_of(model, LOSS, **options)) == []
    # A size that comes again is replayed as a graph, also after another has come between.
    batches = [batch(size) for size in (4, 4, 4, 4, 3, 3, 3, 4)]
    expected, losses = ([t.step(feeds)["loss"] for feeds in batches] for t in (on_cpu, on_cuda))
    assert losses[-1] < 0.8 * losses[0]
    assert_allclose(losses, expected, rtol=1e-4)
    weights = on_cuda.weights()
    for name, weight in on_cpu.weights().items():
        assert_allclose(weights[name], weight, atol=1e-4, err_msg=name)
    logits = on_cuda.evaluate(batch(5))["logits"]
    assert_allclose(logits, on_cpu.evaluate(batch(5))["logits"], atol=1e-3)
