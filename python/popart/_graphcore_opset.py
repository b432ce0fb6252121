"""builder.aiGraphcore. Each method records a node as PopART saves it."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeAlias

import onnx

from popart._enums import DataType, InitType, ReductionType, ScatterReduction
from popart._errors import needs_ipu, require
from popart._protos import GRAPHCORE, formal_inputs
from popart._recording import Recorder, Recording
from popart._tensor_info import to_data_type

Ids: TypeAlias = Sequence[str]
Ints: TypeAlias = Sequence[int]

_MEAN = ReductionType.Mean


def _reduction_name(reduction: ReductionType | ScatterReduction) -> str:
    return "None" if reduction.name == "NoReduction" else reduction.name


def _ints(values: Ints | None) -> list[int] | None:
    return None if values is None else [int(value) for value in values]


def _plain(op: str) -> Callable[..., str]:
    """The method of an op with no attributes and one output."""

    def method(self: AiGraphcoreOpset, args: Ids, debugContext: str = "") -> str:
        return self._add(op, args, debugContext)

    return method


class AiGraphcoreOpset:
    """docs/popart.md and docs/ops.md say what these ops compute."""

    version = 1

    def __init__(self, graph: Recording) -> None:
        self._graph = graph

    def _add_many(self, op: str, args: Ids, name: str, count: int, **attributes: Any) -> list[str]:
        return self._graph.add_node(GRAPHCORE, op, args, attributes, count, name)

    def _add(self, op: str, args: Ids, name: str, **attributes: Any) -> str:
        return self._add_many(op, args, name, 1, **attributes)[0]

    # Dynamic slicing

    def dynamicslice(
        self, args: Ids, axes: Ints, sizes: Ints, noOverlap: int = 0, debugContext: str = ""
    ) -> str:
        return self._add(
            "DynamicSlice", args, debugContext, axes=axes, sizes=sizes, noOverlap=noOverlap
        )

    def dynamicupdate(
        self, args: Ids, axes: Ints, sizes: Ints, noOverlap: int = 0, debugContext: str = ""
    ) -> str:
        return self._add(
            "DynamicUpdate", args, debugContext, axes=axes, sizes=sizes, noOverlap=noOverlap
        )

    def dynamicadd(self, args: Ids, axes: Ints, sizes: Ints, debugContext: str = "") -> str:
        return self._add("DynamicAdd", args, debugContext, axes=axes, sizes=sizes)

    def dynamiczero(self, args: Ids, axes: Ints, sizes: Ints, debugContext: str = "") -> str:
        return self._add("DynamicZero", args, debugContext, axes=axes, sizes=sizes)

    def init(
        self,
        shape: Ints,
        data_type: DataType | int,
        init_type: InitType | int,
        batch_axis: int | str = -1,
        debugContext: str = "",
    ) -> str:
        if isinstance(batch_axis, str):
            return self.init(shape, data_type, init_type, debugContext=batch_axis)
        types = {"data_type": DataType(data_type), "init_type": InitType(init_type)}
        return self._add(
            "Init", [], debugContext, shape=_ints(shape), batch_axis=batch_axis, **types
        )

    # Losses

    def identityloss(
        self, args: Ids, reduction: ReductionType = _MEAN, debugContext: str = ""
    ) -> str:
        return self._add("IdentityLoss", args, debugContext, reduction=_reduction_name(reduction))

    def l1loss(
        self,
        args: Ids,
        lambda_: float | None = None,
        reduction: ReductionType = _MEAN,
        debugContext: str = "",
        **keyword: float,
    ) -> str:
        """The factor's keyword is `lambda`, which Python lets only a dict spell."""
        factor = keyword.pop("lambda", lambda_)
        if factor is None or keyword:
            raise TypeError("l1loss() takes args, lambda, reduction and debugContext")
        attributes = {"lambda": float(factor), "reduction": _reduction_name(reduction)}
        return self._add("L1", args, debugContext, **attributes)

    def nllloss(
        self,
        args: Ids,
        reduction: ReductionType = _MEAN,
        ignoreIndex: int | None = None,
        inputIsLogProbability: bool = False,
        debugContext: str = "",
    ) -> str:
        return self._add(
            "Nll",
            args,
            debugContext,
            reduction=_reduction_name(reduction),
            ignoreIndex=ignoreIndex,
            inputIsLogProbability=inputIsLogProbability,
        )

    def ctcloss(
        self,
        args: Ids,
        reduction: ReductionType = _MEAN,
        blank: int = 0,
        outDataType: str = "UNDEFINED",
        zeroInfinity: bool = False,
        debugContext: str = "",
    ) -> str:
        return self._add(
            "Ctc",
            args,
            debugContext,
            reduction=_reduction_name(reduction),
            blank=blank,
            outDataType=onnx.TensorProto.DataType.Value(to_data_type(outDataType).name),
            zeroInfinity=zeroInfinity,
        )

    # Structure

    def call(
        self,
        args: Ids,
        num_outputs: int,
        callee: Recorder,
        debugName: str = "",
        *,
        debugContext: str = "",
    ) -> list[str]:
        body = callee._graph.as_body_of(self._graph)
        for what, given, needed in (
            ("inputs", len(args), len(formal_inputs(body))),
            ("outputs", num_outputs, len(body.output)),
        ):
            require(
                given == needed,
                f"For CallOp '{debugName or debugContext}', number of {what} ({given}) "
                f"does not match that of the callee ({needed})",
            )
        return self._add_many("Call", args, debugName or debugContext, num_outputs, callee=body)

    detach = _plain("Detach")
    nop = _plain("Nop")
    copyvarupdate = _plain("CopyVarUpdate")
    abort = _plain("Abort")

    def tensorremap(self, args: Ids, remap_type: int = 0, debugContext: str = "") -> str:
        return self._add("TensorRemap", args, debugContext, remap_type=int(remap_type))

    def printtensor(
        self,
        args: Ids,
        print_gradient: int = 1,
        debugContext: str = "",
        title: str = "",
        **layout: object,
    ) -> str:
        return self._add(
            "PrintTensor", args, debugContext, print_gradient=print_gradient, title=title
        )

    def reshape(self, args: str, shape: Ints, debugContext: str = "") -> str:
        return self._add("Reshape", [args], debugContext, shape=_ints(shape))

    def slice(
        self, args: Ids, ends: Ints, starts: Ints, axes: Ints | None = None, debugContext: str = ""
    ) -> str:
        return self._add(
            "Slice", args, debugContext, ends=ends, starts=starts, axes=_ints(axes) or None
        )

    def depthtospace(
        self, args: Ids, blocksize: int, mode: str = "DCR", debugContext: str = ""
    ) -> str:
        return self._add("DepthToSpace", args, debugContext, blocksize=blocksize, mode=mode)

    def reverse(self, args: Ids, dimensions: Ints, debugContext: str = "") -> str:
        return self._add("Reverse", args, debugContext, dimensions=dimensions)

    def subsample(self, args: Ids, strides: Ints, debugContext: str = "") -> str:
        for index, stride in enumerate(strides):
            require(stride != 0, f"Strides invalid. 0 stride at index {index}")
        return self._add("Subsample", args, debugContext, strides=strides)

    def sequenceslice(self, args: Ids, zeroUnused: int = 0, debugContext: str = "") -> str:
        return self._add("SequenceSlice", args, debugContext, zeroUnused=zeroUnused)

    def packedDataBlock(
        self,
        args: Ids,
        maxSequenceLengths: Ints,
        resultSize: int,
        callbackBatchSize: int,
        callback: Recorder,
        debugContext: str = "",
    ) -> str:
        return self._add(
            "PackedDataBlock",
            args,
            debugContext,
            maxSequenceLengths=maxSequenceLengths,
            resultSize=resultSize,
            callbackBatchSize=callbackBatchSize,
            callback=callback._graph.as_body_of(self._graph),
        )

    # Element-wise

    atan2 = _plain("Atan2")
    bitwiseand = _plain("BitwiseAnd")
    bitwisenot = _plain("BitwiseNot")
    bitwiseor = _plain("BitwiseOr")
    bitwisexnor = _plain("BitwiseXnor")
    bitwisexor = _plain("BitwiseXor")
    expm1 = _plain("Expm1")
    fmod = _plain("Fmod")
    gelu = _plain("Gelu")
    geluerf = _plain("GeluErf")
    log1p = _plain("Log1p")
    nearbyint = _plain("NearbyInt")
    remainder = _plain("Remainder")
    round = _plain("Round")
    swish = _plain("Swish")

    def scale(self, args: Ids, scale: float, debugContext: str = "") -> str:
        return self._add("Scale", args, debugContext, scale=float(scale))

    def scaledadd(
        self, args: Ids, scale0: float = 1.0, scale1: float = 1.0, debugContext: str = ""
    ) -> str:
        return self._add(
            "ScaledAdd", args, debugContext, scale0=float(scale0), scale1=float(scale1)
        )

    def incrementmod(
        self, args: Ids, increment: float, modulus: float, debugContext: str = ""
    ) -> str:
        return self._add(
            "IncrementMod", args, debugContext, increment=float(increment), modulus=float(modulus)
        )

    def shapeddropout(
        self, args: Ids, shape: Ints, ratio: float = 0.5, debugContext: str = ""
    ) -> str:
        return self._add("ShapedDropout", args, debugContext, shape=shape, ratio=float(ratio))

    def normalize_image(self, args: Ids, scale: float = 1.0, debugContext: str = "") -> str:
        return self._add("NormalizeImage", args, debugContext, scale=float(scale))

    # Layers

    def groupnormalization(
        self, args: Ids, num_groups: int, epsilon: float = 1e-5, debugContext: str = ""
    ) -> list[str]:
        return self._add_many(
            "GroupNormalization",
            args,
            debugContext,
            3,
            num_groups=num_groups,
            epsilon=float(epsilon),
        )

    def batchnormalization(
        self,
        args: Ids,
        num_outputs: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        debugContext: str = "",
    ) -> list[str]:
        return self._add_many(
            "BatchNormalization",
            args,
            debugContext,
            num_outputs,
            epsilon=float(epsilon),
            momentum=float(momentum),
        )

    def lstm(self, args: Ids, outputFullSequence: int = 1, debugContext: str = "") -> list[str]:
        return self._add_many(
            "LSTM", args, debugContext, 2, output_full_sequence=outputFullSequence
        )

    def multiconv(
        self,
        args: Sequence[Ids],
        dilations: Sequence[Ints] = (),
        inDilations: Sequence[Ints] = (),
        pads: Sequence[Ints] = (),
        outPads: Sequence[Ints] = (),
        strides: Sequence[Ints] = (),
        *unnamed_hints: object,
        debugContext: str = "",
        **hints: object,
    ) -> list[str]:
        count = len(args)
        for tensors in args:
            require(
                len(tensors) in (2, 3),
                f"Each convolution of MultiConv needs 2 or 3 inputs "
                f"(data, weights and an optional bias), got {len(tensors)}",
            )
        options = {
            "dilations": dilations,
            "inDilations": inDilations,
            "pads": pads,
            "outPads": outPads,
            "strides": strides,
        }
        for name, lists in (options | hints).items():
            if isinstance(lists, Sized) and not isinstance(lists, str):
                require(
                    len(lists) in (0, count),
                    f"For MultiConv, the number of {name} parameter sets ({len(lists)}) "
                    f"does not match the number of input sets ({count})",
                )
        inputs = [id for tensors in args for id in [*tensors, ""][:3]]
        joined = {
            name: [int(value) for values in lists for value in values] or None
            for name, lists in options.items()
        }
        return self._add_many("MultiConv", inputs, debugContext, count, numConvs=count, **joined)

    # Selection

    def reducemedian(
        self, args: Ids, axes: Ints | None = None, keepdims: int = 1, debugContext: str = ""
    ) -> list[str]:
        return self._add_many("ReduceMedian", args, debugContext, 2, axes=axes, keepdims=keepdims)

    def sort(
        self,
        args: Ids,
        axis: int = -1,
        descending: int = 0,
        stable: int = 0,
        debugContext: str = "",
    ) -> list[str]:
        return self._add_many(
            "Sort", args, debugContext, 2, axis=axis, descending=descending, stable=stable
        )

    def bucketize(self, args: Ids, right: int = 0, debugContext: str = "") -> str:
        return self._add("Bucketize", args, debugContext, right=right)

    def groupedgather(
        self, args: Ids, axis: int = 0, group_size: int = 1, debugContext: str = ""
    ) -> str:
        return self._add("GroupedGather", args, debugContext, axis=axis, group_size=group_size)

    def scatterreduce(
        self,
        args: Ids,
        axis_size: int,
        axis: int = -1,
        reduction: ScatterReduction = ScatterReduction.Sum,
        enable_index_broadcast: int = 1,
        debugContext: str = "",
    ) -> str:
        return self.groupedscatterreduce(
            args, axis_size, axis, reduction, 1, enable_index_broadcast, debugContext
        )

    def groupedscatterreduce(
        self,
        args: Ids,
        axis_size: int,
        axis: int = -1,
        reduction: ScatterReduction = ScatterReduction.Sum,
        group_size: int = 1,
        enable_index_broadcast: int = 1,
        debugContext: str = "",
    ) -> str:
        return self._add(
            "ScatterReduce",
            args,
            debugContext,
            axis_size=axis_size,
            axis=axis,
            reduction=_reduction_name(reduction).lower(),
            group_size=group_size,
            enable_index_broadcast=enable_index_broadcast,
        )

    def ctcbeamsearchdecoder(
        self,
        args: Ids,
        blank: int = 0,
        beam_width: int = 100,
        top_paths: int = 1,
        debugContext: str = "",
    ) -> list[str]:
        return self._add_many(
            "CtcBeamSearchDecoder",
            args,
            debugContext,
            3,
            blank=blank,
            beam_width=beam_width,
            top_paths=top_paths,
        )

    def splinebasis(self, args: Ids, degree: int = 1, debugContext: str = "") -> list[str]:
        return self._add_many("SplineBasis", args, debugContext, 2, degree=degree)

    splineweighting = _plain("SplineWeighting")

    replicatedallreduce = needs_ipu("replicatedallreduce")
    replicatedreducescatter = needs_ipu("replicatedreducescatter")
