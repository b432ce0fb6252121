"""PopART's optimisers: their settings, and the nodes that update one weight."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Protocol, TypeAlias

import numpy as np

import plait
from popart import _data_flow as names
from popart._enums import AdamMode, AdaptiveMode, DataType, WeightDecayMode
from popart._errors import require

# Each setting is (value, isConst). Whether it is constant makes no difference here.
Settings: TypeAlias = Mapping[str, tuple[float, bool] | float]
# Such as accum_type and scaled_optimizer_state. Any other keyword would be a setting that is lost.
_STORAGE_KEYWORD = re.compile("type$|^accumulator|_state$|^debug", re.IGNORECASE)


class ClipNormSettings:
    """Scales the gradients of some weights down, until their joint norm is at most maxNorm."""

    def __init__(self, weightIds: Iterable[str] | None, maxNorm: float) -> None:
        require(maxNorm > 0, f"maxNorm must be positive, got {maxNorm}")
        # None stands for all weights.
        self.weightIds = None if weightIds is None else list(weightIds)
        self.maxNorm = float(maxNorm)

    @staticmethod
    def clipWeights(weightIds: Iterable[str], maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(weightIds, maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(None, maxNorm)


class State(Protocol):
    """What an optimiser keeps for one weight, by the prefix of its id."""

    def read(self, prefix: str, first: float = 0, scalar: bool = False) -> plait.Value: ...

    def write(self, prefix: str, value: plait.Value) -> plait.Value: ...


class Optimizer(ABC):
    _DEFAULTS: ClassVar[dict[str, float]]

    def __init__(
        self,
        values: Settings | None,
        clip_norm_settings: Sequence[ClipNormSettings],
        storage: Iterable[str],
    ) -> None:
        for keyword in storage:
            require(
                _STORAGE_KEYWORD.search(keyword) is not None,
                f"Invalid argument '{keyword}' for {type(self).__name__}, whose settings are "
                + ", ".join(self._DEFAULTS),
            )
        shared = {_without_default(key): value for key, value in (values or {}).items()}
        self._loss_scaling = _number(shared.pop("lossScaling", 1))
        require(self._loss_scaling > 0, "The loss scaling must be positive")
        self._shared = self._DEFAULTS | self._checked(shared)
        self._specific: dict[str, dict[str, float]] = {}
        self._clips = list(clip_norm_settings)

    def insertSpecific(self, id: str, values: Settings) -> None:
        """Override settings for one weight, with keys such as "learningRate"."""
        self._specific[id] = self._checked(values)

    def getLossScalingVal(self) -> float:
        return self._loss_scaling

    def _checked(self, values: Settings) -> dict[str, float]:
        for key in values:
            require(
                key in self._DEFAULTS,
                f"Invalid key '{key}' for {type(self).__name__}, whose settings are "
                + ", ".join(self._DEFAULTS),
            )
        return {key: _number(value) for key, value in values.items()}

    def _settings(self, id: str) -> dict[str, float]:
        return self._shared | self._specific.get(id, {})

    @abstractmethod
    def _step(
        self, b: plait.Builder, s: dict[str, float], w: plait.Value, g: plait.Value, state: State
    ) -> plait.Value:
        """What to subtract from the weight w, given the settings s and the gradient g."""


def _number(setting: tuple[float, bool] | float) -> float:
    return float(setting[0] if isinstance(setting, tuple | list) else setting)


def _without_default(key: str) -> str:
    """ "defaultLearningRate" gives "learningRate"."""
    rest = key.removeprefix("default")
    return rest[:1].lower() + rest[1:]


def _decayed(value: plait.Value, decay: float, w: plait.Value) -> plait.Value:
    return value + decay * w if decay else value


def _moving_average(old: plait.Value, new: plait.Value, keep: float) -> plait.Value:
    return keep * old + (1 - keep) * new


class SGD(Optimizer):
    _DEFAULTS = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "momentum": 0,
        "dampening": 0,
        "velocityScaling": 1,
        "nesterov": 0,
    }

    def __init__(
        self,
        values: Settings | None = None,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        *storage: object,
        **named_storage: object,
    ) -> None:
        super().__init__(values, clip_norm_settings, named_storage)

    def _step(
        self, b: plait.Builder, s: dict[str, float], w: plait.Value, g: plait.Value, state: State
    ) -> plait.Value:
        descent = _decayed(g, s["weightDecay"], w)
        velocity = (
            s["momentum"] * state.read(names.reservedAcclPrefix()) + (1 - s["dampening"]) * descent
        )
        state.write(names.reservedAcclPrefix(), velocity)
        return s["learningRate"] * (
            descent + s["momentum"] * velocity if s["nesterov"] else velocity
        )


class ConstSGD(SGD):
    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0,
        loss_scaling: float = 1,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        **storage: object,
    ) -> None:
        values = {
            "learningRate": learning_rate,
            "weightDecay": weight_decay,
            "lossScaling": loss_scaling,
        }
        super().__init__(values, clip_norm_settings, **storage)

    def _step(
        self, b: plait.Builder, s: dict[str, float], w: plait.Value, g: plait.Value, state: State
    ) -> plait.Value:
        return s["learningRate"] * _decayed(g, s["weightDecay"], w)


def _decays(mode: WeightDecayMode, decay: float) -> tuple[float, float]:
    """The multiples of the weight that join the gradient, and the update."""
    return (decay, 0) if mode == WeightDecayMode.L2Regularization else (0, decay)


class Adam(Optimizer):
    _DEFAULTS = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "maxWeightNorm": 10,
    }

    def __init__(
        self,
        values: Settings | None = None,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        *storage: object,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        **named_storage: object,
    ) -> None:
        # In PopART's own order, the clipping comes after the types of the state.
        by_position = [clip for item in storage if isinstance(item, list | tuple) for clip in item]
        super().__init__(values, [*by_position, *clip_norm_settings], named_storage)
        self._mode = AdamMode(mode)
        self._decay_mode = weight_decay_mode

    def _step(
        self, b: plait.Builder, s: dict[str, float], w: plait.Value, g: plait.Value, state: State
    ) -> plait.Value:
        first, second, steps = (
            names.reservedAccl1Prefix(),
            names.reservedAccl2Prefix(),
            names.reservedStepPrefix(),
        )
        l2, decay = _decays(self._decay_mode, s["weightDecay"])
        g = _decayed(g, l2, w)
        t = state.write(steps, state.read(steps, scalar=True) + 1)

        def unbiased(moment: plait.Value, beta: float) -> plait.Value:
            if self._mode in (AdamMode.AdamNoBias, AdamMode.LambNoBias):
                return moment
            # In float32, 1 - 0.999 ** t would keep only a few digits.
            return moment / b.cast(1 - b.pow(np.array(beta, np.float64), t), moment.dtype)

        m = state.write(first, _moving_average(state.read(first), g, s["beta1"]))
        if self._mode == AdamMode.AdaMax:
            size = state.write(second, b.max([s["beta2"] * state.read(second), b.abs(g)]))
        else:
            v = state.write(second, _moving_average(state.read(second), g * g, s["beta2"]))
            size = b.sqrt(unbiased(v, s["beta2"]))
        update = _decayed(unbiased(m, s["beta1"]) / (size + s["eps"]), decay, w)
        if self._mode in (AdamMode.Lamb, AdamMode.LambNoBias):
            update = update * _trust_ratio(b, w, update, s["maxWeightNorm"])
        return s["learningRate"] * update


def _trust_ratio(
    b: plait.Builder, w: plait.Value, update: plait.Value, limit: float
) -> plait.Value:
    above = b.min([b.reduce_l2(w, keepdims=False), limit])
    below = b.reduce_l2(update, keepdims=False)
    return b.where(b.logical_or(b.equal(above, 0), b.equal(below, 0)), 1, above / below)


class Adaptive(Optimizer):
    _DEFAULTS = {"learningRate": 0.01, "weightDecay": 0, "alpha": 0.99, "momentum": 0, "eps": 1e-6}

    def __init__(
        self,
        values: Settings | None = None,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        rmsprop_tf_variant: bool = False,
        *,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        **storage: object,
    ) -> None:
        super().__init__(values, clip_norm_settings, storage)
        require(not isinstance(rmsprop_tf_variant, DataType), "Give accum_type as a keyword")
        self._mode = AdaptiveMode(mode)
        self._decay_mode = weight_decay_mode
        self._like_tensorflow = rmsprop_tf_variant
        is_rmsprop = self._mode in (AdaptiveMode.RMSProp, AdaptiveMode.CenteredRMSProp)
        require(is_rmsprop or not rmsprop_tf_variant, "The TensorFlow variant is one of RMSProp")

    def _step(
        self, b: plait.Builder, s: dict[str, float], w: plait.Value, g: plait.Value, state: State
    ) -> plait.Value:
        l2, decay = _decays(self._decay_mode, s["weightDecay"])
        update = self._normalized(b, s, _decayed(g, l2, w), state)
        rate, third = s["learningRate"], names.reservedAccl3Prefix()
        if not s["momentum"]:
            return rate * _decayed(update, decay, w)
        kept = s["momentum"] * state.read(third)
        if self._like_tensorflow:
            return _decayed(state.write(third, kept + rate * update), decay, w)
        return rate * _decayed(state.write(third, kept + update), decay, w)

    def _normalized(
        self, b: plait.Builder, s: dict[str, float], g: plait.Value, state: State
    ) -> plait.Value:
        first, second = names.reservedAccl1Prefix(), names.reservedAccl2Prefix()
        alpha, eps = s["alpha"], s["eps"]
        old = state.read(first, first=1 if self._like_tensorflow else 0)
        is_adagrad = self._mode == AdaptiveMode.AdaGrad
        square = state.write(
            first, old + g * g if is_adagrad else _moving_average(old, g * g, alpha)
        )
        if self._mode == AdaptiveMode.AdaDelta:
            update = g * b.sqrt(state.read(second) + eps) / b.sqrt(square + eps)
            state.write(second, _moving_average(state.read(second), update * update, alpha))
            return update
        if self._mode == AdaptiveMode.CenteredRMSProp:
            mean = state.write(second, _moving_average(state.read(second), g, alpha))
            square = square - mean * mean
        return g / (b.sqrt(square + eps) if self._like_tensorflow else b.sqrt(square) + eps)
