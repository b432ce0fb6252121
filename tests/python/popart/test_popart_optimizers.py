"""popart's optimisers follow PyTorch's, or formulas in float64 where it has none, for ten steps."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import popart
from popart import AdamMode, AdaptiveMode, WeightDecayMode
from popart_programs import linear_model, session_of, step, total

rng = np.random.default_rng(0)
WEIGHT = rng.normal(size=6).astype(np.float32)
GRADIENTS = rng.normal(size=(10, 6)).astype(np.float32)
L2 = {"weight_decay_mode": WeightDecayMode.L2Regularization}


def settings(**values):
    """Also scales the loss, which must make no difference."""
    named = {f"default{key[0].upper()}{key[1:]}": (value, False) for key, value in values.items()}
    return named | {"lossScaling": (16, True)}


def with_torch(optimizer_class, **options):
    w = torch.tensor(WEIGHT, dtype=torch.float64, requires_grad=True)
    optimizer = optimizer_class([w], **options)
    for gradient in GRADIENTS:
        w.grad = torch.tensor(gradient, dtype=torch.float64)
        optimizer.step()
        yield w.detach().numpy().copy()


def dampened_sgd():
    w, velocity = WEIGHT.astype(float), 0
    for g in GRADIENTS:
        velocity = 0.9 * velocity + 0.7 * (g + 0.2 * w)
        yield (w := w - 0.1 * velocity)


def adam_like(corrects_bias, largest_norm=None):
    w, m, v = WEIGHT.astype(float), 0, 0
    for t, g in enumerate(GRADIENTS.astype(float), start=1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        first, second = (1 - 0.9**t, 1 - 0.999**t) if corrects_bias else (1, 1)
        update = m / first / (np.sqrt(v / second) + 1e-6) + 0.2 * w
        if largest_norm:
            update *= min(np.linalg.norm(w), largest_norm) / np.linalg.norm(update)
        yield (w := w - 0.1 * update)


def rmsprop(momentum, like_tensorflow):
    w, square, velocity = WEIGHT.astype(float), float(like_tensorflow), 0
    for g in GRADIENTS.astype(float):
        square = 0.99 * square + 0.01 * g**2
        update = g / (np.sqrt(square + 0.1) if like_tensorflow else np.sqrt(square) + 0.1)
        if like_tensorflow and momentum:
            velocity = momentum * velocity + 0.01 * update
            yield (w := w - velocity - 0.2 * w)
        else:
            velocity = momentum * velocity + update
            yield (w := w - 0.01 * (velocity + 0.2 * w))


DECAYS = settings(weightDecay=0.2)
optim = torch.optim
CASES = {
    "ConstSGD": (popart.ConstSGD(0.3, 0.2, 4), with_torch(optim.SGD, lr=0.3, weight_decay=0.2)),
    "SGD": (popart.SGD({}), with_torch(optim.SGD, lr=0.1)),
    "momentum": (
        popart.SGD(
            settings(momentum=0.9, weightDecay=0.2, velocityScaling=4),
            accumulatorAndMomentum=popart.SGDAccumulatorAndMomentum.Separate,
        ),
        with_torch(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.2),
    ),
    "Nesterov": (
        popart.SGD(settings(momentum=0.9, weightDecay=0.2) | {"nesterov": (True, True)}),
        with_torch(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.2, nesterov=True),
    ),
    "dampening": (
        popart.SGD(settings(momentum=0.9, dampening=0.3, weightDecay=0.2)),
        dampened_sgd(),
    ),
    "AdamW": (
        popart.Adam(DECAYS, accum_type=popart.DataType.FLOAT16),
        with_torch(optim.AdamW, lr=0.1, eps=1e-6, weight_decay=0.2),
    ),
    "Adam": (
        popart.Adam(settings(weightDecay=0.2, beta1=0.5, beta2=0.8, eps=0.1), **L2),
        with_torch(optim.Adam, lr=0.1, betas=(0.5, 0.8), eps=0.1, weight_decay=0.2),
    ),
    "AdamNoBias": (popart.Adam(DECAYS, AdamMode.AdamNoBias), adam_like(False)),
    "AdaMax": (
        popart.Adam(settings(eps=1e-9), AdamMode.AdaMax),
        with_torch(optim.Adamax, lr=0.1, eps=1e-9),
    ),
    "Lamb": (popart.Adam(DECAYS, AdamMode.Lamb), adam_like(True, 10)),
    "Lamb without a limit": (
        popart.Adam(settings(weightDecay=0.2, maxWeightNorm=0), AdamMode.Lamb),
        adam_like(True),
    ),
    "LambNoBias": (
        popart.Adam(settings(weightDecay=0.2, maxWeightNorm=0.5), AdamMode.LambNoBias),
        adam_like(False, 0.5),
    ),
    "AdaGrad": (
        popart.Adaptive(DECAYS, AdaptiveMode.AdaGrad, **L2),
        with_torch(optim.Adagrad, eps=1e-6, weight_decay=0.2),
    ),
    "RMSProp": (
        popart.Adaptive(settings(momentum=0.5)),
        with_torch(optim.RMSprop, eps=1e-6, momentum=0.5),
    ),
    "CenteredRMSProp": (
        popart.Adaptive(settings(alpha=0.9), AdaptiveMode.CenteredRMSProp),
        with_torch(optim.RMSprop, eps=1e-6, alpha=0.9, centered=True),
    ),
    "AdaDelta": (
        popart.Adaptive(settings(learningRate=1), AdaptiveMode.AdaDelta),
        with_torch(optim.Adadelta, rho=0.99),
    ),
    **{
        f"RMSProp with decay, momentum={momentum}, tf={variant}": (
            popart.Adaptive(
                settings(weightDecay=0.2, eps=0.1, momentum=momentum), rmsprop_tf_variant=variant
            ),
            rmsprop(momentum, variant),
        )
        for momentum in (0, 0.5)
        for variant in (False, True)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_ten_steps(name):
    optimizer, reference = CASES[name]
    b, x, w, loss = linear_model(WEIGHT)
    session = session_of(b, [w], loss, optimizer, batches=5)
    weights = [step(session, {x: half})[w] for half in np.split(GRADIENTS, 2)]
    assert_allclose(np.concatenate(weights), list(reference), rtol=1e-5, atol=1e-6)


def test_float16_weights_are_updated_in_float32():
    b, x, w, loss = linear_model(np.float16([1]))
    # The square of this gradient is zero in float16.
    anchors = step(
        session_of(b, [w], loss, popart.Adam({"defaultEps": (0, True)})), {x: np.float16([1e-4])}
    )
    assert anchors[w] == np.float16(0.9)


def test_new_settings_keep_the_state():
    b, x, w, loss = linear_model(np.float32([0]))
    velocity = popart.reservedAcclPrefix() + w
    session = session_of(b, [w, velocity], loss, popart.SGD(settings(learningRate=1, momentum=0.5)))
    step(session, {x: np.float32([4])})
    session.updateOptimizerFromHost(
        popart.SGD({"defaultLearningRate": (2, False), "defaultMomentum": (0.25, False)})
    )
    anchors = step(session, {x: np.float32([4])})
    assert (anchors[velocity], anchors[w]) == (5, -14)


def two_weights(optimizer_for):
    """Where two weights that start at zero end up, with the gradients 3 and 4."""
    b = popart.Builder()
    weights = [b.addInitializedInputTensor(np.float32([0])) for _ in range(2)]
    loss = total(
        b, b.aiOnnx.mul([b.aiOnnx.concat(weights, 0), b.aiOnnx.constant(np.float32([3, 4]))])
    )
    return [a.item() for a in step(session_of(b, weights, loss, optimizer_for(*weights))).values()]


def test_settings_for_one_weight():
    def optimizer_for(first, second):
        optimizer = popart.SGD(settings(learningRate=1))
        optimizer.insertSpecific(second, {"learningRate": (0.5, True)})
        return optimizer

    assert two_weights(optimizer_for) == [-3, -2]
    with pytest.raises(popart.popart_exception, match="Invalid key 'beta1'"):
        popart.SGD(settings(beta1=0.5))


@pytest.mark.parametrize(
    ("clips", "expected"),
    [
        (lambda a, b: [popart.ClipNormSettings.clipAllWeights(2.5)], [-1.5, -2]),
        (
            lambda a, b: [popart.ClipNormSettings([a], 10), popart.ClipNormSettings([b], 1)],
            [-3, -1],
        ),
    ],
)
def test_clipping(clips, expected):
    def optimizer_for(*ids):
        return popart.SGD(settings(learningRate=1), clip_norm_settings=clips(*ids))

    assert two_weights(optimizer_for) == expected


def test_adam_clips_if_the_settings_come_by_position():
    def optimizer_for(*ids):
        # With so large an epsilon, the first step is in proportion to the gradient.
        values = settings(learningRate=1e6, eps=1e6)
        types = [popart.DataType.FLOAT] * 3
        clips = [popart.ClipNormSettings.clipAllWeights(2.5)]
        return popart.Adam(values, AdamMode.Adam, WeightDecayMode.Decay, *types, clips)

    assert_allclose(two_weights(optimizer_for), [-1.5, -2], rtol=1e-4)


def test_only_choices_of_storage_are_ignored():
    half = popart.DataType.FLOAT16
    popart.SGD(accumType=half, accumulatorAndMomentum=popart.SGDAccumulatorAndMomentum.Separate)
    popart.Adam(accl1_type=half, scaled_optimizer_state=True, debug_context="adam")
    for make, culprit in [
        (lambda: popart.SGD(learning_rate=0.01), "learning_rate"),
        (lambda: popart.ConstSGD(0.01, weightDecay=0.1), "weightDecay"),
        (lambda: popart.Adam(clip_norm=1), "clip_norm"),
        (lambda: popart.Adaptive(momentum=0.9), "momentum"),
        (lambda: popart.Adaptive({}, AdaptiveMode.RMSProp, WeightDecayMode.Decay, half), "accum"),
    ]:
        with pytest.raises(popart.popart_exception, match=culprit):
            make()


def test_training_across_processes_is_refused():
    b, _, w, loss = linear_model(np.float32([0]))
    with pytest.raises(popart.popart_exception, match="enableDistributedReplicatedGraphs"):
        session_of(b, [w], loss, popart.ConstSGD(1), enableDistributedReplicatedGraphs=True)
