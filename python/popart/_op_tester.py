"""What the op_tester fixture gives a test: builds a graph, runs it once and checks the results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

import popart
from popart._tensor_info import Array


class FeedingBuilder:
    """A Builder whose addInputTensor takes the data to feed."""

    def __init__(self, opsets: Mapping[str, int] | None) -> None:
        self._builder = popart.Builder(opsets=opsets)
        self._feeds: dict[str, Array] = {}
        self._outputs: list[str] = []

    def addInputTensor(
        self, data: npt.ArrayLike, debugName: str = "", debugContext: str = ""
    ) -> str:
        id = self._builder.addInputTensor(popart.TensorInfo(data), debugName or debugContext)
        self._feeds[id] = np.asanyarray(data)
        return id

    def addInitializedInputTensor(
        self, data: npt.ArrayLike, debugName: str = "", debugContext: str = ""
    ) -> str:
        return self._builder.addInitializedInputTensor(data, debugName or debugContext)

    def addOutputTensor(self, id: str) -> None:
        self._builder.addOutputTensor(id)
        self._outputs.append(id)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._builder, name)


class RefData:
    """What a reference may ask about the i-th call of addOutputTensor, if that was anchored."""

    def __init__(self, outputs: Sequence[str], anchors: Mapping[str, Array]) -> None:
        self._outputs = outputs
        self._anchors = anchors

    def getOutputTensor(self, index: int) -> Array:
        return self._anchors[self._outputs[index]]

    def getOutputTensorGrad(self, index: int) -> Array:
        return self._anchors[popart.reservedGradientPrefix() + self._outputs[index]]


class OpTester:
    """Tests may set any attribute."""

    def __init__(self) -> None:
        np.random.seed(0)
        self.rtol = 1e-5
        self.atol = 1e-8
        self.equal_nan = False
        self.check_shapes = True
        self.check_dtypes = True
        self.check_model = False
        self.inplacing = True
        self.lossReduction = popart.ReductionType.Mean
        self.options = popart.SessionOptions()
        self.patterns = popart.Patterns(popart.PatternsLevel.Minimal)
        self.numIPUs = 1
        self.tilesPerIPU: int | None = None
        self.device: popart.DeviceInfo | None = None

    def setPatterns(
        self,
        patterns: popart.Patterns | popart.PatternsLevel | Iterable[str],
        enableRuntimeAsserts: bool | None = None,
    ) -> None:
        self.patterns = (
            patterns if isinstance(patterns, popart.Patterns) else popart.Patterns(patterns)
        )
        if enableRuntimeAsserts is not None:
            self.patterns.enableRuntimeAsserts(enableRuntimeAsserts)

    def tearDown(self) -> None:
        if self.device is not None:
            self.device.detach()

    def verifyTensor(self, got: Any, want: Any) -> None:
        got, want = _as_array(got), _as_array(want)
        if self.check_shapes and got.shape != want.shape:
            raise AssertionError(f"the shape is {got.shape}, but should be {want.shape}")
        if self.check_dtypes and got.dtype != want.dtype:
            raise AssertionError(f"the type is {got.dtype}, but should be {want.dtype}")
        close = np.isclose(got, want, self.rtol, self.atol, self.equal_nan)
        if not close.all():
            got, want = np.broadcast_arrays(got, want)
            raise AssertionError(
                f"{np.sum(~close)} of {close.size} elements differ by more than rtol={self.rtol}, "
                f"atol={self.atol}:\ngot  {got[~close]!r}\nwant {want[~close]!r}"
            )

    def run(
        self,
        init_builder: Callable[[Any], Sequence[str]],
        reference: Callable[[RefData], Sequence[Any]] | None,
        step_type: str = "infer",
        opsets: Mapping[str, int] | None = None,
        optimizer: popart.Optimizer | None = None,
        seed: int | None = None,
    ) -> popart.InferenceSession | popart.TrainingSession:
        """Check the ids that init_builder lists against the items that the reference gives.

        For "train", the loss is that of the first id, and the default optimiser ConstSGD(0.01).
        """
        if step_type not in ("infer", "train"):
            raise ValueError(f'step_type must be "infer" or "train", got {step_type!r}')
        trains = step_type == "train"
        builder = FeedingBuilder(opsets)
        ids = list(init_builder(builder))
        session = self._session(
            builder, ids, (optimizer or popart.ConstSGD(0.01)) if trains else None
        )
        anchors = session.initAnchorArrays()
        session.prepareDevice()
        if seed is not None:
            session.setRandomSeed(seed)
        feeds = {
            id: _replicated(data, session.replicationFactor) for id, data in builder._feeds.items()
        }
        stepio = popart.PyStepIO(feeds, anchors)
        if trains:
            session.weightsFromHost()
        session.run(stepio)
        if trains:
            session.weightsToHost()

        if reference is None:
            raise AssertionError("the graph ran, and there is no reference to check it against")
        wanted = reference(RefData(builder._outputs, anchors))
        if len(wanted) < len(ids):
            raise AssertionError(f"the reference gives {len(wanted)} items for {len(ids)} ids")
        for id, want in zip(ids, wanted, strict=False):
            if want is None:
                continue
            try:
                self.verifyTensor(anchors[id] if id in anchors else _read_weight(session, id), want)
            except AssertionError as error:
                raise AssertionError(f"tensor '{id}': {error}") from None
        return session

    def _session(
        self, builder: FeedingBuilder, ids: list[str], optimizer: popart.Optimizer | None
    ) -> popart.InferenceSession | popart.TrainingSession:
        flow = popart.DataFlow(1, [id for id in ids if not builder.isInitializer(id)])
        loss = optimizer and builder.aiGraphcore.identityloss([ids[0]], self.lossReduction)
        model = builder.getModelProto()
        if self.check_model:
            onnx.checker.check_model(model)
        self.device = self.device or popart.DeviceManager().createCpuDevice()
        self.patterns.InPlace = self.inplacing
        settings: dict[str, Any] = {"patterns": self.patterns, "userOptions": self.options}
        if optimizer and loss:
            return popart.TrainingSession(model, flow, loss, optimizer, self.device, **settings)
        return popart.InferenceSession(model, flow, self.device, **settings)


def _as_array(value: Any) -> Array:
    """From an array, a scalar or a torch tensor."""
    return np.asarray(value.detach().numpy() if hasattr(value, "detach") else value)


def _replicated(data: Array, replicas: int) -> Array:
    """A copy for each replica, with the replica's number added so that they differ."""
    if replicas == 1:
        return data
    return np.stack([data + np.asarray(replica).astype(data.dtype) for replica in range(replicas)])


def _read_weight(session: popart.InferenceSession | popart.TrainingSession, id: str) -> Array:
    info = session.getInfo(id)
    weight = np.empty(info.shape(), info.data_type_lcase())
    session.readWeights(popart.PyWeightsIO({id: weight}))
    return weight
