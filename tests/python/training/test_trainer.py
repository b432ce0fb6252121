"""Trainer: losses, what is trained, modes, refused steps, LoRA and saving."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper, parser

import plait
from op_harness import run_onnxruntime
from training_models import (
    assert_same_bits,
    batch,
    classifier,
    noisy_classifier,
    normal,
    train,
    trainer_of,
)


def changed(trainer, model):
    before = model.weights()
    return [
        name for name, w in trainer.weights().items() if not np.array_equal(w, before.get(name))
    ]


def test_a_step_returns_the_outputs_from_before_its_update():
    model = classifier()
    trainer = trainer_of(model)
    feeds = batch(0)
    first = trainer.step(feeds)
    kept = {name: value.copy() for name, value in first.items()}
    assert list(first) == [port.name for port in trainer.outputs] == ["logits", "loss"]
    assert_allclose(first["logits"], plait.Session(model).run({"x": feeds["x"]})["logits"], 1e-5)
    assert trainer.step(feeds)["loss"] < first["loss"]
    assert trainer.steps == 2
    assert_same_bits(first, kept)
    assert_same_bits(feeds, batch(0))
    assert_same_bits(model.weights(), classifier().weights())


def test_an_output_that_is_a_weight_shows_its_old_value():
    b = plait.Builder()
    w = b.weight("w", np.ones(4, np.float32))
    b.output("view", b.reshape(w, [2, 2]))
    b.output("loss", b.reduce_sum(w))
    trainer = plait.Trainer(b.build(), optimizer=plait.SGD(0.25))
    views = [trainer.step({})["view"] for _ in range(3)]
    assert [view[0, 0] for view in views] == [1, 0.75, 0.5]


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


SCORES = normal(0, 2, 3, 4)
SHARES = 1 / (1 + np.exp(-SCORES))
LABELS = np.array([[0, 3, -100], [2, 2, 1]])
PIXEL_LABELS = np.array([[0, 1, 2, 0], [2, 2, 1, 0]])
TARGETS = (normal(1, 2, 3, 4) > 0).astype(np.float32)
BINARY = -np.mean(TARGETS * np.log(SHARES) + (1 - TARGETS) * np.log(1 - SHARES))


@pytest.mark.parametrize(
    ("loss", "targets", "expected"),
    [
        (
            plait.CrossEntropy("scores", "targets"),
            LABELS,
            -log_softmax(SCORES, -1)[np.arange(4) == LABELS[..., None]].mean(),
        ),
        (
            plait.CrossEntropy("scores", "targets", axis=1),
            PIXEL_LABELS,
            -np.take_along_axis(log_softmax(SCORES, 1), PIXEL_LABELS[:, None], 1).mean(),
        ),
        (plait.MeanSquaredError("scores"), TARGETS, np.mean((SCORES - TARGETS) ** 2)),
        (plait.BinaryCrossEntropy("scores"), TARGETS, BINARY),
        (plait.BinaryCrossEntropy("shares", from_logits=False), TARGETS, BINARY),
    ],
)
def test_attached_losses(loss, targets, expected):
    b = plait.Builder()
    scores = b.input("x", "float32", ["n", 3, 4]) * b.weight("w", np.ones(4, np.float32))
    b.output("shares", b.sigmoid(b.name("scores", scores)))
    trainer = plait.Trainer(b.build(), loss, plait.SGD(0.1))
    feeds = {"x": SCORES, "targets": targets}
    assert_allclose(trainer.step(feeds)["loss"], expected, rtol=1e-5)
    assert trainer.evaluate(feeds)["loss"] < expected
    with pytest.raises(plait.Error, match="'n' is 2 in input 'x' but 1 in input 'targets'"):
        trainer.step({"x": SCORES, "targets": targets[:1]})


SETTINGS_MODEL = """
<ir_version: 9, opset_import: ["" : 19]>
settings (float[n, 1, 2, 2] x, float[1] bias) => (float loss)
<float[1] scale = {2}, float[1] bias = {1}, float[1] mean = {0.5}, float[1] variance = {2},
 float[4] scales = {1, 1, 2, 2}, float epsilon = {0.125}, float[1] threshold = {0.25},
 float[1] unused = {1}, int64[1] flat = {-1}>
{
  normalized = BatchNormalization(x, scale, bias, mean, variance)
  large = Resize(normalized, , scales)
  kept = Greater(large, threshold)
  filled = Where(kept, large, epsilon)
  all = Reshape(filled, flat)
  loss = ReduceMean<keepdims = 0>(all)
}"""


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (None, {"scale", "bias"}),
        ("*", {"scale", "bias"}),
        (["s*"], {"scale"}),
        (["epsilon", "b?as"], {"epsilon", "bias"}),
    ],
)
def test_what_is_trained(trainable, expected, tmp_path):
    source = parser.parse_model(SETTINGS_MODEL)
    trainer = plait.Trainer(source, optimizer=plait.AdamW(0.1), trainable=trainable)
    before = trainer.weights()
    feeds = {"x": normal(0, 8, 1, 2, 2)}
    trainer.step(feeds)
    moved = {name for name, w in trainer.weights().items() if not np.array_equal(w, before[name])}
    assert moved == set(trainer.trainable) == expected

    trainer.save(tmp_path / "trained.onnx")
    saved = onnx.load(tmp_path / "trained.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [port.name for port in saved.graph.input] == ["x", "bias"]
    (loss,) = run_onnxruntime(saved.SerializeToString(), feeds)
    assert_allclose(loss, trainer.evaluate(feeds)["loss"], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trainable": ["encoder.*"]}, r"'encoder.\*' matches none .*scale"),
        ({"trainable": ["flat"]}, "only floats can be trained"),
        ({"trainable": ["threshold"]}, "'threshold' cannot be trained"),
        ({"loss": "lost"}, "lost"),
        ({"loss": "large"}, "must be one number"),
        ({"loss": plait.CrossEntropy("kept")}, "needs a tensor of floats"),
        ({"lora": plait.LoRA(["scale"])}, "match no matrix"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(plait.Error, match=complaint):
        plait.Trainer(parser.parse_model(SETTINGS_MODEL), **options)


def test_a_frozen_part_is_not_differentiated():
    b = plait.Builder()
    # The root's slope at 0 is infinite, which would spoil any gradient that passed through it.
    root = b.sqrt(b.relu(b.weight("frozen", np.array([-1, 4], np.float32))) * 0)
    b.output("loss", b.reduce_sum((root + 1) * b.weight("head", np.ones(2, np.float32))))
    with pytest.raises(plait.Error, match="gradient of 'frozen' is not finite"):
        plait.Trainer(b.build()).step({})
    trainer = plait.Trainer(b.build(), trainable="head")
    trainer.step({})
    assert changed(trainer, b.build()) == ["head"]


def test_parameters_that_pytorch_merged_are_trained_apart():
    source = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19], producer_name: "pytorch">
        merged (float[1] x) => (float[1] loss) <float[1] first = {1}> {
          second = Identity(first)
          product = Mul(x, first)
          loss = Add(product, second)
        }""")
    trainer = plait.Trainer(source, optimizer=plait.SGD(0.25))
    trainer.step({"x": [2]})
    saved = onnx.load_from_string(trainer.model().to_bytes()).graph.initializer
    assert {w.name: numpy_helper.to_array(w)[0] for w in saved} == {"first": 0.5, "second": 0.75}


def test_a_file_that_holds_its_weights_in_constant_nodes():
    source = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        constants (float[1] x) => (float[1] loss) {
          w = Constant<value = float[1] {1}>()
          loss = Mul(x, w)
        }""")
    trainer = plait.Trainer(source, optimizer=plait.SGD(0.25))
    trainer.step({"x": [2]})
    assert run_onnxruntime(trainer.model().to_bytes(), {"x": np.ones(1, np.float32)}) == [0.5]


def test_a_layer_that_is_called_twice_updates_its_statistics_twice():
    b = plait.Builder()
    norm = [b.weight(name, np.ones(4, np.float32)) for name in ("scale", "bias", "mean", "var")]
    layer = b.subgraph()
    layer.output("y", layer.batch_normalization(layer.input("h", "float32", ["n", 4]), *norm))
    x = b.input("x", "float32", ["n", 4])
    b.output("logits", b.call(layer, [x])[0] + b.call(layer, [x + 5])[0])
    trainer = trainer_of(b.build(), training_mode=True)
    train(trainer, [0])
    mean = batch(0)["x"].mean(0)
    assert_allclose(trainer.weights()["mean"], 0.9 * (0.9 + 0.1 * mean) + 0.1 * (mean + 5), 1e-5)


@pytest.mark.parametrize("in_file", [False, True])
def test_training_mode_updates_statistics_and_evaluation_does_not(in_file):
    trainer = trainer_of(
        noisy_classifier(in_file),
        plait.SGD(0),
        training_mode=not in_file,
        outputs=["normalized", "dropped"],
    )
    assert trainer.trainable == ["scale", "bias", "w"]
    feeds = batch(0, size=500)
    x = feeds["x"]
    results = trainer.step(feeds)
    expected = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * 1.5 + 0.25
    assert_allclose(results["normalized"], expected, atol=1e-5)
    kept = results["dropped"] != 0
    assert 0.7 < kept.mean() < 0.8
    assert_allclose(results["dropped"], kept * expected / 0.75, atol=1e-5)

    weights = trainer.weights()
    assert_allclose(weights["mean"], 0.9 * 0.5 + 0.1 * x.mean(0), rtol=1e-5)
    assert_allclose(weights["variance"], 0.9 * 2 + 0.1 * x.var(0), rtol=1e-5)
    expected = (x - weights["mean"]) / np.sqrt(weights["variance"] + 1e-5) * 1.5 + 0.25
    assert_allclose(trainer.evaluate(feeds)["dropped"], expected, atol=1e-5)
    assert_same_bits(trainer.weights(), weights)
    assert_same_bits(trainer.model().weights(), weights)


def test_an_inference_file_keeps_its_modes():
    model = noisy_classifier()
    trainer = trainer_of(model)
    expected = trainer.evaluate(batch(0))["loss"]
    assert_allclose(trainer.step(batch(0))["loss"], expected, rtol=1e-6)
    assert changed(trainer, model) == ["scale", "bias", "w"]


def test_a_seed_gives_the_same_run_again():
    def losses(**options):
        trainer = trainer_of(noisy_classifier(True), plait.SGD(0), **options)
        return train(trainer, [0, 0, 0])

    assert losses(seed=1) == losses(seed=1, threads=1)
    assert len({*losses(seed=1), *losses(seed=2)}) == 6


def test_dropout_in_a_loop_has_the_gradient_of_the_masks_that_it_drew():
    b = plait.Builder()
    body = b.subgraph()
    body.input("i", "int64", [])
    body.output("going", body.input("still_going", "bool", []))
    body.output("next", body.dropout(body.input("h", "float32", [400]), 0.5, True))
    (y,) = b.loop(body, 2, True, [b.weight("w", np.ones(400, np.float32))])
    b.output("y", y)
    b.output("loss", b.reduce_sum(y))
    trainer = plait.Trainer(b.build(), optimizer=plait.SGD(1))
    y = trainer.step({})["y"]
    assert 0.15 < np.mean(y != 0) < 0.35
    assert_array_equal(trainer.weights()["w"], 1 - y)


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"x": np.full((8, 4), np.nan, np.float32)}, r"step 4 .* the loss 'loss' is not finite"),
        ({"labels": np.full(8, 7)}, "7"),
        ({"x": np.zeros((8, 5), np.float32)}, "input 'x' must be"),
        ({"y": np.zeros(8)}, "no input named 'y'"),
    ],
)
def test_a_refused_step_leaves_no_trace(damage, complaint, accumulate):
    steady, troubled = (trainer_of(noisy_classifier(True), accumulate=accumulate) for _ in range(2))
    train(troubled, range(3))
    with pytest.raises(plait.Error, match=complaint):
        troubled.step({**batch(9), **damage})
    assert train(troubled, range(3, 6)) == train(steady, range(6))[3:]
    assert_same_bits(troubled.weights(), steady.weights())


def test_a_huge_but_finite_gradient_is_clipped():
    b = plait.Builder()
    b.output("loss", b.reduce_sum(b.weight("w", np.zeros(4, np.float32)) * 1e30))
    trainer = plait.Trainer(b.build(), optimizer=plait.SGD(1), clip_norm=2)
    trainer.step({})
    assert_allclose(trainer.weights()["w"], -np.ones(4), rtol=1e-6)


def test_float16_weights_do_not_lose_small_updates():
    b = plait.Builder()
    b.output("loss", b.reduce_sum(b.weight("w", np.ones(2, np.float16))))
    trainer = plait.Trainer(b.build(), optimizer=plait.Adam(1e-4))
    for _ in range(100):
        trainer.step({})
    assert_array_equal(trainer.weights()["w"], np.full(2, 0.99, np.float16), strict=True)
    assert_same_bits(trainer.model().weights(), trainer.weights())


def test_set_weights_takes_trained_and_frozen_weights_alike():
    source = trainer_of(classifier())
    train(source, range(3))
    target = trainer_of(classifier(), trainable="second.*")
    target.evaluate(batch(5))
    target.set_weights(source.weights())
    assert_same_bits(target.weights(), source.weights())
    expected = source.evaluate(batch(5))["loss"]
    assert_allclose([target.evaluate(batch(5))["loss"], *train(target, [5])], expected, rtol=1e-5)

    before = target.weights()
    for bad, complaint in [
        ("first.b", r"'first.b' must be float32\[5\]"),
        ("logits", "not a weight"),
    ]:
        with pytest.raises(plait.Error, match=complaint):
            target.set_weights({"second.w": np.zeros((5, 3)), bad: np.zeros(4)})
    assert_same_bits(target.weights(), before)


def test_threads_take_turns():
    shared, alone = (trainer_of(classifier(), schedule=lambda step: 0.99**step) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (train(shared, [0] * 10), shared.weights()), range(4)))
    train(alone, [0] * 40)
    assert_same_bits(shared.weights(), alone.weights())


def called_product(b, x, w):
    layer = b.subgraph()
    layer.output("y", layer.matmul(x, w))
    return b.call(layer, [])[0]


PRODUCTS = {
    "called": ((4, 3), called_product),
    "matmul": ((4, 3), lambda b, x, w: x @ w),
    "transposed": ((3, 4), lambda b, x, w: x @ b.transpose(w)),
    "gemm": ((3, 4), lambda b, x, w: b.gemm(x, w, normal(1, 3), alpha=0.5, trans_b=True)),
    "on_the_left": ((3, 4), lambda b, x, w: b.transpose(w @ b.transpose(x))),
    "tied": ((3, 4), lambda b, x, w: (x + b.gather(w, [1])) @ b.transpose(w)),
}


@pytest.mark.parametrize("form", PRODUCTS)
def test_lora_trains_a_low_rank_change_that_is_merged_on_saving(form):
    shape, product = PRODUCTS[form]
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", 4]) * b.weight("gain", normal(2, 4))
    b.output("logits", product(b, x, b.weight("layer.w", normal(0, *shape))))
    model, feeds = b.build(), batch(0)
    trainer = trainer_of(model, lora=plait.LoRA(["layer.*"], rank=1, alpha=3))
    assert trainer.trainable == ["layer.w.lora_A", "layer.w.lora_B"]
    losses = train(trainer, [0] * 10)
    assert_allclose(losses[0], trainer_of(model).evaluate(feeds)["loss"], rtol=1e-6)
    assert losses[-1] < 0.9 * losses[0]
    assert changed(trainer, model) == trainer.trainable

    weights, merged = trainer.weights(), trainer.model()
    assert list(merged.weights()) == ["gain", "layer.w"]
    change = 3 * weights["layer.w.lora_B"] @ weights["layer.w.lora_A"]
    expected = weights["layer.w"] + (change if change.shape == shape else change.T)
    assert_allclose(merged.weights()["layer.w"], expected, atol=1e-6)
    (logits,) = run_onnxruntime(merged.to_bytes(), feeds)
    assert_allclose(logits, trainer.evaluate(feeds)["logits"], atol=1e-5)


def test_a_trainer_whose_schedule_is_its_owners_method_is_collected():
    class Owner:
        def __init__(self):
            self.trainer = trainer_of(classifier(), schedule=self.factor)

        def factor(self, step):
            return 1.0

    owner = Owner()
    gc.collect()
    owner.trainer.step(batch(0))
    trainer = weakref.ref(owner.trainer)
    del owner
    gc.collect()
    assert trainer() is None


def test_a_weight_that_is_no_array_is_named():
    trainer = trainer_of(classifier())
    name = trainer.trainable[0]
    with pytest.raises(plait.Error, match=f"weight '{name}'"):
        trainer.set_weights({name: [[1.0], [2.0, 3.0]]})
