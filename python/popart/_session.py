"""Sessions. A step is B batches, each of A micro-batches on each of R replicas, run in turn."""

from __future__ import annotations

import secrets
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from popart import _protos
from popart._anchors import Anchor, add
from popart._data_flow import (
    DataFlow,
    reservedAccumPrefix,
    reservedGradientPrefix,
    reservedUpdatedVarPrefix,
)
from popart._devices import DeviceInfo
from popart._enums import ReductionType
from popart._errors import needs_ipu, popart_exception, popart_runtime_error, reported_as, require
from popart._optimizers import Optimizer
from popart._options import Patterns, SessionOptions
from popart._program import Program
from popart._protos import FilePath, ModelSource
from popart._step_io import IStepIO, PyWeightsIO, readable, writable
from popart._tensor_info import Array, InputShapeInfo, TensorInfo, to_numpy_type
from popart._update import Update, working_type

_SEEDS = 2**64
# An odd step visits every seed, and a large one keeps the runs of nearby seeds apart.
_SEED_STEP = 0xD1342543DE82EF95


class _Session:
    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow,
        loss: str | None,
        shapes: InputShapeInfo | None,
        userOptions: SessionOptions | None,
    ) -> None:
        options = userOptions or SessionOptions()
        self._data_flow = dataFlow
        self._accumulation = (
            int(options.accumulationFactor) if options.enableGradientAccumulation else 1
        )
        self._replicas = int(options.replicatedGraphCount) if options.enableReplicatedGraphs else 1
        require(
            min(self._accumulation, self._replicas) >= 1,
            "accumulationFactor and replicatedGraphCount must be at least 1",
        )
        # Left out in silence, it would have each process train on its own.
        require(
            not options.enableDistributedReplicatedGraphs,
            "enableDistributedReplicatedGraphs is not supported: "
            "use plait.Trainer(distributed=True)",
        )
        self._model = _protos.read_model(fnModel)
        with reported_as(popart_exception):
            self._program = Program(
                self._model, dataFlow.anchors(), loss, shapes or InputShapeInfo(), options
            )
        # Weights and optimiser state. Arrays are replaced, never changed, so both may share one.
        self._host = dict(self._program.weights)
        self._device = dict(self._host)
        # Further ids for those variables.
        self._aliases: dict[str, str] = {}
        self._loss_scaling = 1.0
        self._seed = secrets.randbelow(_SEEDS)
        self._is_prepared = False

    def _compile(self) -> None:
        self._anchors: dict[str, Anchor] = {}
        for id in self._data_flow.anchors():
            require(
                self._is_variable(id) or self._program.has(id),
                f"Anchor tensor `{id}' not in Ir Tensors. If it is a gradient, its tensor "
                "needs a differentiable path to the loss of a TrainingSession.",
            )
            counts = (self._data_flow.batchesPerStep(), self._accumulation, self._replicas)
            self._anchors[id] = Anchor(self.getInfo(id), self._data_flow.art(id), *counts)
        with reported_as(popart_exception):
            self._program.compile(id for id in self._anchors if not self._is_variable(id))

    def _is_variable(self, id: str) -> bool:
        return id in self._device or id in self._aliases

    @property
    def dataFlow(self) -> DataFlow:
        return self._data_flow

    @property
    def replicationFactor(self) -> int:
        return self._replicas

    @property
    def accumulationFactor(self) -> int:
        return self._accumulation

    def getInfo(self, id: str) -> TensorInfo:
        if self._is_variable(id):
            return TensorInfo(self._device[self._aliases.get(id, id)])
        return self._program.info(id)

    def initAnchorArrays(self) -> dict[str, Array]:
        """An array for each anchor, to give to PyStepIO."""
        return {
            id: np.zeros(anchor.array_shape, to_numpy_type(anchor.info.dataType()))
            for id, anchor in self._anchors.items()
        }

    def prepareDevice(self, loadEngine: bool = True) -> None:
        self._is_prepared = True

    def setRandomSeed(self, seedValue: int) -> None:
        self._seed = int(seedValue) % _SEEDS

    def getRandomSeed(self) -> int:
        """The seed as it is now: setting it again repeats the random numbers from here on."""
        return self._seed

    # Running

    def run(self, stepio: IStepIO, debugName: str = "") -> None:
        """Run one step, and fill the anchors' arrays in place."""
        require(self._is_prepared, "prepareDevice() must be called before run()")
        batches = self._data_flow.batchesPerStep()
        samples = batches * self._accumulation * self._replicas
        stepio._begin(
            {id: (info, samples) for id, info in self._program.inputs.items()},
            {id: (anchor.info, anchor.count) for id, anchor in self._anchors.items()},
        )
        for batch in range(batches):
            with reported_as(popart_runtime_error):
                for id, values in self._run_batch(stepio).items():
                    for value in self._anchors[id].select(batch, values):
                        stepio._write(id, value)

    def _run_batch(self, stepio: IStepIO) -> dict[str, list[Array]]:
        """For each anchor, its value in each micro-batch and replica."""
        values: dict[str, list[Array]] = {id: [] for id in self._anchors}
        sums: dict[str, Array] = {}
        for _ in range(self._accumulation):
            stores = []
            for _ in range(self._replicas):
                inputs = {id: stepio._read(id) for id in self._program.inputs}
                results = self._program.run(inputs, self._device, self._seed, self._loss_scaling)
                self._seed = (self._seed + _SEED_STEP) % _SEEDS
                stores.append(results.stores)
                self._accumulate(sums, results.tensors)
                for id in values.keys() & results.tensors.keys():
                    values[id].append(results.tensors[id])
            # The replicas share one copy of the weights, which the first of them writes.
            self._device |= stores[0]
        self._finish_batch(sums)
        for id in filter(self._is_variable, values):
            updated = self._device[self._aliases.get(id, id)]
            values[id] = [updated] * (self._accumulation * self._replicas)
        return values

    def _accumulate(self, sums: dict[str, Array], tensors: Mapping[str, Array]) -> None:
        for id in self._program.trained:
            gradient = tensors[reservedGradientPrefix() + id]
            if id in sums:
                sums[id] = add(sums[id], gradient)
            else:
                sums[id] = gradient.astype(working_type(gradient.dtype), copy=False)

    def _finish_batch(self, sums: Mapping[str, Array]) -> None:
        """Takes the sum of each trained weight's gradients."""

    # Weights

    def weightsFromHost(self) -> None:
        if not self._program.has_constant_weights:
            self._device = dict(self._host)

    def weightsToHost(self) -> None:
        self._host = dict(self._device)

    def _host_info(self, id: str) -> TensorInfo:
        require(id in self._host, f"Tensor '{id}' is not a weight")
        return TensorInfo(self._host[id])

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fill the arrays from the host's copy."""
        for id, array in weightsIo._arrays.items():
            writable(id, array, self._host_info(id))[0, ...] = self._host[id]

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Set the host's copy, which weightsFromHost() puts to use."""
        self._set_host(weightsIo._arrays)

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelSource,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Set the host's copy to the weights of a model."""
        require(
            not self._program.has_constant_weights,
            "Cannot call resetHostWeights when constantWeights is set",
        )
        weights = {
            stored.name: numpy_helper.to_array(stored)
            for stored in _protos.read_model(modelProtoOrFilename).graph.initializer
            if stored.name in self._host or not ignoreWeightsInModelWithoutCorrespondingHostWeight
        }
        self._set_host(weights)

    def _set_host(self, arrays: Mapping[str, Array]) -> None:
        self._host |= {
            id: readable(id, array, self._host_info(id))[0, ...].copy()
            for id, array in arrays.items()
        }

    def modelToHost(self, fn: FilePath) -> None:
        """Save the model with its current weights."""
        self.weightsToHost()
        for stored in self._model.graph.initializer:
            array = self._host[stored.name]
            stored.CopyFrom(numpy_helper.from_array(array, stored.name))
            if stored.data_type == onnx.TensorProto.FLOAT:
                stored.ClearField("raw_data")
                stored.float_data.extend(array.ravel().tolist())
        _protos.write_file(fn, self._model.SerializeToString())

    compileAndExport = needs_ipu("compileAndExport")
    getCycleCount = needs_ipu("getCycleCount")
    getReport = needs_ipu("getReport")
    getSummaryReport = needs_ipu("getSummaryReport")
    loadExecutable = needs_ipu("loadExecutable")
    saveExecutable = needs_ipu("saveExecutable")
    _serializeIr = needs_ipu("_serializeIr")


class InferenceSession(_Session):
    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        super().__init__(fnModel, dataFlow, None, inputShapeInfo, userOptions)
        self._compile()


class TrainingSession(_Session):
    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        require(isinstance(loss, str), f"The loss must be a tensor id, got {loss!r}")
        super().__init__(fnModel, dataFlow, loss, inputShapeInfo, userOptions)
        options = userOptions or SessionOptions()
        self._optimize = options.enableFastKernels
        reduction = options.accumulationAndReplicationReductionType
        self._divisor = (
            self._accumulation * self._replicas if reduction == ReductionType.Mean else 1
        )
        for id in self._program.trained:
            self._aliases[reservedUpdatedVarPrefix() + id] = id
            weight = self._host[id]
            if self._accumulation > 1:
                self._add_variable(
                    reservedAccumPrefix() + id, np.zeros(weight.shape, working_type(weight.dtype))
                )
        self.updateOptimizerFromHost(optimizer)
        self._compile()

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Use new settings from the next run on. The optimiser's state is kept."""
        weights = {id: self.getInfo(id) for id in self._program.trained}
        with reported_as(popart_exception):
            self._update = Update(optimizer, weights, self._divisor, self._optimize)
        self._loss_scaling = optimizer.getLossScalingVal()
        for id, array in self._update.initial_state.items():
            self._add_variable(id, array)

    def _add_variable(self, id: str, initial: Array) -> None:
        self._host.setdefault(id, initial)
        self._device.setdefault(id, initial)

    def _finish_batch(self, sums: Mapping[str, Array]) -> None:
        self._device |= self._update.run(self._device, sums)
        if self._accumulation > 1:
            self._device |= {reservedAccumPrefix() + id: total for id, total in sums.items()}
