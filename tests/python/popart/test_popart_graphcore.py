"""Each of PopART's aiGraphcore ops through op_tester, in inference and in training."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import popart
import torch_references as references
from popart import ReductionType, ScatterReduction

GRADIENT = popart.reservedGradientPrefix()
REDUCTIONS = {
    "sum": ReductionType.Sum,
    "mean": ReductionType.Mean,
    "none": ReductionType.NoReduction,
}
SCATTERINGS = dict(zip(["sum", "max", "min", "mul", "none"], ScatterReduction, strict=True))
# For results that are sums of terms of either sign, and so may be far smaller than their error.
CANCELLING = 1e-6

_generator = np.random.default_rng(0)


def normal(*shape):
    return np.asarray(_generator.standard_normal(shape), np.float32)


def uniform(low, high, *shape):
    return np.asarray(_generator.uniform(low, high, shape), np.float32)


def indices(limit, *shape):
    return _generator.integers(0, limit, shape).astype(np.uint32)


@dataclasses.dataclass
class Row:
    name: str
    #: add(builder, ids) adds the op, and gives its id or ids.
    add: Callable
    #: None is an input that is skipped.
    inputs: Sequence
    reference: Callable
    #: The inputs that have gradients; by default, all floats.
    wrt: Sequence[int] | None = None
    atol: float = 1e-8

    def differentiated(self):
        floats = [i for i, x in enumerate(self.inputs) if x is not None and x.dtype.kind == "f"]
        return floats if self.wrt is None else self.wrt


def row(method, inputs, reference, *arguments, wrt=None, atol=1e-8, **keywords):
    def add(builder, ids):
        return getattr(builder.aiGraphcore, method)(ids, *arguments, **keywords)

    return Row(method, add, inputs, reference, wrt, atol)


def dynamic(method, inputs, reference, axes, sizes):
    return row(method, inputs, partial(reference, axes=axes, sizes=sizes), axes, sizes)


def add_call(builder, ids):
    callee = builder.createSubgraphBuilder()
    product = callee.aiOnnx.mul([callee.addUntypedInputTensor(), ids[1]])
    callee.addOutputTensor(product)
    return builder.aiGraphcore.call(builder.aiGraphcore.call(ids[:1], 1, callee), 1, callee)


def packed_products(batch):
    def add(builder, ids):
        callback = builder.createSubgraphBuilder()
        left, right = callback.addUntypedInputTensor(), callback.addUntypedInputTensor()
        columns = callback.aiOnnx.transpose([right], [0, 2, 1])
        callback.addOutputTensor(callback.aiOnnx.matmul([left, columns]))
        return builder.aiGraphcore.packedDataBlock(ids, [3, 2], 8, batch, callback)

    left = [uniform(0, 1, 7, 4), *np.uint32([[0, 2, 5, 6], [2, 3, 1, 1]])]
    right = [uniform(0, 1, 6, 4), *np.uint32([[4, 0, 1, 3], [2, 1, 2, 1]])]
    inputs = [*left, *right, *np.uint32([[6, 0, 3, 5], [2, 3, 1, 1]])]
    settings = {"max_lengths": [3, 2], "size": 8, "callback": lambda a, b: a @ b.T}
    return Row("packedDataBlock", add, inputs, partial(references.packed_data_block, **settings))


def add_convolutions(builder, ids):
    return builder.aiGraphcore.multiconv(
        [ids[:3], ids[3:]],
        dilations=[[1, 2], [1, 1]],
        inDilations=[[1, 1], [2, 3]],
        pads=[[1, 0, 2, 1], [0, 0, 1, 1]],
        outPads=[[0, 0, 0, 0], [1, 2, 0, 1]],
        strides=[[2, 1], [1, 1]],
    )


def two_convolutions(x, w, bias, other_x, other_w):
    other = {"spread": (2, 3), "pads": (0, 0, 1, 1), "border": (1, 2, 0, 1)}
    return (
        references.convolution(x, w, bias, dilation=(1, 2), pads=(1, 0, 2, 1), stride=(2, 1)),
        references.convolution(other_x, other_w, **other),
    )


def beam_search(x, lengths):
    scores, sizes, labels = references.best_labellings(x, lengths, top_paths=3)
    return scores, sizes.to(torch.uint32), labels.to(torch.uint32)


def bucketize(x, boundaries, right):
    return torch.bucketize(x, boundaries, right=right, out_int32=True)


def log_probabilities(*shape):
    return torch.tensor(normal(*shape)).log_softmax(-1).numpy()


X = normal(2, 3, 4)
POSITIVE = uniform(0.5, 2, 2, 3, 4)
BITS = [np.int32([[-7, 0, 12], [2**31 - 1, 5, -1]]), np.int32([3, -1, 10])]
HALVES = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.6, 2**23 + 1])
CHANNELS = [normal(3), normal(3), normal(3), uniform(0.5, 2, 3)]
ROWS = [normal(6, 2), normal(7, 2), *np.uint32([[2, 0, 3], [4, 6, 0], [0, 2, 3]])]
CTC = [log_probabilities(6, 3, 4), np.uint32([[1, 1, 2], [3, 2, 0], [0, 0, 0]])]
CTC += [np.uint32([6, 4, 3]), np.uint32([3, 2, 0])]
LSTM = [normal(3, 2, 4), normal(4, 7, 3) / 2, normal(4, 3), normal(2, 2, 3)]
UNSORTED = np.float32([5, 3, 7, 1, 0, 4])

TABLE = [
    dynamic("dynamicslice", [X, np.uint32([1, 2])], references.dynamic_slice, [1, 2], [2, 1]),
    dynamic("dynamicslice", [X, np.array(1, np.int32)], references.dynamic_slice, [2], [3]),
    row("dynamicslice", [X, np.uint32([1]), X[0]], lambda x, *_: x[1], [0], [1], wrt=[0]),
    dynamic("dynamicupdate", [X, np.uint32([1]), X[0]], references.dynamic_update, [0], [1]),
    dynamic(
        "dynamicadd",
        [POSITIVE, np.uint32([1]), uniform(0, 1, 2, 3, 2)],
        partial(references.dynamic_update, add=True),
        [2],
        [2],
    ),
    dynamic("dynamiczero", [X, np.uint32([1, 0])], references.dynamic_update, [1, 2], [2, 3]),
    Row(
        "init",
        lambda b, ids: b.aiOnnx.add([b.aiGraphcore.init([5, 1, 1, 1], 11, 0, "zeros"), *ids]),
        [X],
        lambda x: x.expand(5, 2, 3, 4),
        atol=CANCELLING,
    ),
    *[
        one
        for name, how in REDUCTIONS.items()
        for one in (
            row("identityloss", [POSITIVE], partial(references.reduce, reduction=name), how),
            row(
                "l1loss", [X], lambda x, name=name: references.reduce(x.abs() / 10, name), 0.1, how
            ),
            row(
                "nllloss",
                [POSITIVE / 2, np.int32([[0, 3, 1], [1, 2, 0]])],
                partial(references.nll_loss, reduction=name, ignore_index=1),
                how,
                ignoreIndex=1,
            ),
            row("ctcloss", CTC, partial(references.ctc_loss, reduction=name), how, atol=CANCELLING),
        )
    ],
    row(
        "nllloss",
        [-POSITIVE, indices(4, 2, 3)],
        partial(references.nll_loss, log_input=True),
        inputIsLogProbability=True,
    ),
    row(
        "ctcloss",
        [CTC[0], CTC[1] % 3, np.uint32([3, 4, 3]), CTC[3]],
        partial(references.ctc_loss, blank=3, zero_infinity=True),
        blank=3,
        zeroInfinity=True,
        atol=CANCELLING,
    ),
    Row("call", add_call, [X, POSITIVE], lambda x, y: x * y * y),
    *[
        Row(
            name,
            lambda b, ids, name=name: b.aiOnnx.mul([getattr(b.aiGraphcore, name)(ids), *ids]),
            [X],
            lambda x: x.detach() * x,
        )
        for name in ("detach", "nop")
    ],
    row("tensorremap", [X], torch.clone),
    row("printtensor", [X], torch.clone, title="x"),
    Row(
        "reshape", lambda b, ids: b.aiGraphcore.reshape(*ids, [-1, 4]), [X], lambda x: x.view(6, 4)
    ),
    row("slice", [X], lambda x: x[:, 1:, -3:-1], [-1, 9], [-3, 1], [2, 1]),
    row("depthtospace", [normal(1, 8, 2, 3)], lambda x: functional.pixel_shuffle(x, 2), 2, "CRD"),
    row("reverse", [X], lambda x: x.flip(0, 2), [0, 2]),
    row("subsample", [X], lambda x: x[::5, ::2, ::3], [5, 2, 3]),
    row("sequenceslice", ROWS, references.sequence_slice),
    row("sequenceslice", ROWS, partial(references.sequence_slice, zero_unused=True), 1, wrt=[0]),
    packed_products(batch=1),
    packed_products(batch=2),
    row("scale", [X], lambda x: x * -0.3, -0.3),
    row("scaledadd", [POSITIVE, POSITIVE[0]], lambda a, b: 0.5 * a + 3 * b, 0.5, 3.0),
    row(
        "scaledadd",
        [POSITIVE, POSITIVE[::-1].copy(), uniform(1, 2), uniform(1, 2, 1)],
        lambda a, b, p, q: a * p + b * q,
    ),
    row("expm1", [np.float32([-3, -1e-6, 0, 1e-9, 2])], torch.expm1),
    row("log1p", [np.float32([-0.9, -1e-6, 0, 1e-9, 2])], torch.log1p),
    row("atan2", [X, normal(2, 3, 4)], torch.atan2),
    row("atan2", [*np.float32([[0, -0.0, 0, 1, np.inf], [-1, -1, 0, 0, 1]])], torch.atan2, wrt=[]),
    row("swish", [X], functional.silu),
    row("geluerf", [X], functional.gelu),
    row("gelu", [X], partial(functional.gelu, approximate="tanh")),
    row("bitwisenot", BITS[:1], torch.bitwise_not),
    row("bitwiseand", BITS, torch.bitwise_and),
    row("bitwiseor", BITS, torch.bitwise_or),
    row("bitwisexor", BITS, torch.bitwise_xor),
    row("bitwisexnor", BITS, lambda a, b: ~(a ^ b)),
    row("fmod", [X * 3, normal(2, 3, 4)], torch.fmod, wrt=[0]),
    row("remainder", [X * 3, normal(2, 3, 4)], torch.remainder, wrt=[0]),
    row("fmod", BITS, torch.fmod),
    row("remainder", BITS, torch.remainder),
    row("incrementmod", [HALVES[:3]], lambda x: (x - 2).fmod(3), -2, 3),
    row("incrementmod", [np.uint8([0, 250])], lambda x: x.new_tensor([3, 1]), 10, 7),
    row("round", [HALVES], references.round_halves_away),
    row("nearbyint", [HALVES], torch.round),
    row("shapeddropout", [X], torch.clone, [3, 1], wrt=[]),
    row(
        "normalize_image",
        [uniform(4, 9, 1, 2, 2, 3), uniform(0, 1, 3), uniform(1, 2, 3)],
        partial(references.normalize_image, scale=0.5),
        0.5,
        atol=CANCELLING,
    ),
    row(
        "normalize_image",
        [indices(256, 1, 2, 2, 3).astype(np.uint8), *np.float16([[0.5, 0.4, 0.3], [4, 5, 3]])],
        partial(references.normalize_image, scale=2**-8),
        2**-8,
        wrt=[],
    ),
    *[
        row(
            "groupnormalization",
            [x, normal(6), normal(6)],
            partial(references.group_norm, groups=2, epsilon=1e-3),
            2,
            1e-3,
            atol=CANCELLING,
        )
        for x in (normal(3, 6), normal(2, 6, 3, 2))
    ],
    row(
        "batchnormalization",
        [X, *CHANNELS],
        partial(references.batch_norm, training=False),
        1,
        wrt=[],
        atol=CANCELLING,
    ),
    row(
        "batchnormalization",
        [X, *CHANNELS],
        partial(references.batch_norm, training=True, momentum=0.75),
        5,
        momentum=0.75,
        wrt=[0, 1, 2],
        atol=CANCELLING,
    ),
    row("lstm", LSTM, references.lstm, atol=CANCELLING),
    row("lstm", LSTM[:2], partial(references.lstm, whole=False), 0, atol=CANCELLING),
    row("lstm", [*LSTM[:2], None, LSTM[3]], references.lstm, atol=CANCELLING),
    Row(
        "multiconv",
        add_convolutions,
        [normal(2, 2, 4, 5), normal(3, 2, 2, 2), normal(3), normal(1, 4, 3, 3), normal(2, 2, 2, 2)],
        two_convolutions,
        atol=CANCELLING,
    ),
    row("reducemedian", [X], partial(references.median, axes=[0, 1, 2])),
    row("reducemedian", [X], partial(references.median, axes=[0, 2], keepdims=False), [-1, 0], 0),
    row("reducemedian", [np.int32([[2, 1, 2, 2]])], partial(references.median, axes=[1]), [1]),
    row("reducemedian", [X], lambda x: (x, torch.zeros(x.shape, dtype=torch.int32)), []),
    row("sort", [X], references.sort),
    row("sort", [np.zeros((2, 0), np.float32)], references.sort),
    row("sort", [X.round()], partial(references.sort, axis=1, descending=True), 1, 1, 1),
    *[
        row("bucketize", inputs, partial(bucketize, right=right), right, wrt=[])
        for right in (False, True)
        for inputs in (
            [np.float32([[-np.inf, 1, 3], [np.nan, 4, np.inf]]), np.sort(UNSORTED)],
            [np.arange(9, dtype=np.float32), UNSORTED],
            [np.int32([1, 2]), np.float32([1, 1.5])],
            [X, np.float32([])],
        )
    ],
    row("groupedgather", [X, indices(3, 2, 2)], lambda x, at: x[:, at], 1, atol=CANCELLING),
    *[
        row(
            "groupedgather",
            [X, at],
            partial(references.grouped_gather, axis=axis),
            axis,
            2,
            atol=CANCELLING,
        )
        for axis, at in [(1, indices(3, 2, 5)), (2, indices(4, 2, 2, 3)), (1, indices(3, 2))]
    ],
    *[
        row(
            "scatterreduce",
            inputs,
            partial(references.scatter_reduce, size=5, axis=axis, reduction=name),
            5,
            axis,
            how,
            atol=CANCELLING,
        )
        for name, how in SCATTERINGS.items()
        for axis, inputs in [
            (-1, [X, indices(4, 2, 3, 4)]),
            (1, [X, np.uint32([3, 0, 3]), normal(2, 5, 4)]),
            (0, [-POSITIVE[0], np.uint32([[4], [1], [4]])]),
        ]
    ],
    row(
        "scatterreduce",
        [X, indices(3, 2, 2, 3), normal(3, 4, 3)],
        partial(references.scatter_reduce, size=3, broadcast=False),
        3,
        enable_index_broadcast=0,
        atol=CANCELLING,
    ),
    *[
        row(
            "groupedscatterreduce",
            [X, at],
            partial(references.grouped_scatter_reduce, size=3, axis=2, reduction="max"),
            3,
            2,
            ScatterReduction.Max,
            2,
        )
        for at in (indices(3, 2, 4), indices(3, 2, 3, 4))
    ],
    row("ctcbeamsearchdecoder", [CTC[0][:4], np.uint32([4, 2, 3])], beam_search, 0, 200, 3, wrt=[]),
    *[
        row(
            "splinebasis",
            [uniform(0, 1, 5, 2), np.int32([5, 6]), np.uint8([1, 0])],
            partial(references.spline_basis, degree=degree),
            degree,
            atol=CANCELLING,
        )
        for degree in (1, 2, 3)
    ],
    row(
        "splineweighting",
        [uniform(0, 1, 5, 3), POSITIVE, uniform(0, 1, 5, 4), indices(2, 5, 4).astype(np.int32)],
        references.spline_weighting,
        atol=CANCELLING,
    ),
]


def for_rows(wanted=lambda one: True):
    return pytest.mark.parametrize("one", [*filter(wanted, TABLE)], ids=lambda one: one.name)


def add_row(builder, one):
    """The ids of the inputs and of the outputs."""
    ids = ["" if x is None else builder.addInputTensor(x) for x in one.inputs]
    outputs = one.add(builder, ids)
    return ids, [outputs] if isinstance(outputs, str) else outputs


def exact_answer(one):
    """The reference's inputs and outputs, with float32 computed in float64."""
    inputs = [references.as_tensor(x) for x in one.inputs]
    inputs = [x.double() if x is not None and x.dtype == torch.float32 else x for x in inputs]
    for i in one.differentiated():
        inputs[i].requires_grad_()
    outputs = one.reference(*inputs)
    return inputs, [outputs] if isinstance(outputs, torch.Tensor) else outputs


def narrowed(tensors):
    return [x.detach().float() if x.dtype == torch.float64 else x for x in tensors]


@for_rows()
def test_inference(op_tester, one):
    op_tester.atol = one.atol
    op_tester.check_model = True
    op_tester.run(lambda b: add_row(b, one)[1], lambda _: narrowed(exact_answer(one)[1]))


@for_rows(Row.differentiated)
def test_training(op_tester, one):
    """The loss weights each element of each output that has a gradient."""
    inputs, outputs = exact_answer(one)
    generator = np.random.default_rng(1)
    weights = {
        i: np.asarray(generator.uniform(0.5, 1.5, y.shape), np.float32)
        for i, y in enumerate(outputs)
        if y.requires_grad and (i == 0 or one.name != "batchnormalization")
    }
    sum((outputs[i] * torch.tensor(weight)).sum() for i, weight in weights.items()).backward()

    def init_builder(b):
        ids, results = add_row(b, one)
        terms = [b.aiOnnx.mul([results[i], b.aiOnnx.constant(w)]) for i, w in weights.items()]
        loss = b.aiOnnx.sum([b.aiGraphcore.identityloss([x], ReductionType.Sum) for x in terms])
        return [loss, *results, *[GRADIENT + ids[i] for i in one.differentiated()]]

    gradients = [inputs[i].grad for i in one.differentiated()]
    op_tester.atol = one.atol
    op_tester.run(init_builder, lambda _: [None, *narrowed([*outputs, *gradients])], "train")


def is_float32_throughout(one):
    types = {x.dtype for x in one.inputs if x is not None and x.dtype.kind == "f"}
    return types == {np.dtype(np.float32)} and one.name not in ("init", "round", "nearbyint")


@for_rows(is_float32_throughout)
def test_float16_is_rounded_once(op_tester, one):
    def converted(arrays, dtype):
        return [x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for x in arrays]

    half = dataclasses.replace(one, inputs=converted(one.inputs, np.float16))
    exact = exact_answer(dataclasses.replace(one, inputs=converted(half.inputs, np.float32)))[1]
    op_tester.rtol, op_tester.atol = 2**-10, max(one.atol, 2**-24)
    op_tester.run(
        lambda b: add_row(b, half)[1],
        lambda _: converted([y.detach().numpy() for y in exact], np.float16),
    )


@pytest.mark.parametrize(
    ("dtype", "floors"), [(np.float32, (1e-7, 1e-10)), (np.float16, (6.104e-5, 6.104e-5))]
)
def test_nll_floors_the_probability(op_tester, dtype, floors):
    p = np.array([[0, 1], [1e-8, 1], [0.25, 0.75]], dtype)

    def init_builder(b):
        ids = [b.addInputTensor(p), b.addInputTensor(np.int32([0, 0, 0]))]
        return [b.aiGraphcore.nllloss(ids, ReductionType.NoReduction), GRADIENT + ids[0]]

    picked = p[:, 0].astype(np.float64)
    losses = -np.log(np.maximum(picked, floors[0]))
    gradient = np.stack([-1 / np.maximum(picked, floors[1]), np.zeros(3)], 1)
    op_tester.lossReduction = ReductionType.Sum
    op_tester.run(init_builder, lambda _: [losses.astype(dtype), gradient.astype(dtype)], "train")


def test_the_mean_of_only_ignored_samples_is_zero(op_tester):
    def init_builder(b):
        ids = [b.addInputTensor(POSITIVE[0]), b.addInputTensor(np.uint32([2**32 - 1] * 3))]
        return [b.aiGraphcore.nllloss(ids, ignoreIndex=-1), GRADIENT + ids[0]]

    op_tester.run(init_builder, lambda _: [np.float32(0), np.zeros_like(POSITIVE[0])], "train")


def test_ctc_gives_the_type_that_is_asked_for(op_tester):
    inputs = [CTC[0].astype(np.float16), *CTC[1:]]
    expected = references.on_arrays(references.ctc_loss)(inputs[0].astype(np.float32), *CTC[1:])
    op_tester.run(
        lambda b: [b.aiGraphcore.ctcloss([*map(b.addInputTensor, inputs)], outDataType="FLOAT")],
        lambda _: [expected],
    )


@pytest.mark.parametrize(("no_overlap", "expected"), [(0, [2, 5, 3, 0]), (1, [2, 3, 3, 0])])
def test_gradients_of_slices_add_or_overwrite(op_tester, no_overlap, expected):
    def init_builder(b):
        x = b.addInputTensor(normal(4))
        parts = []
        for start, factor in [(0, 2), (1, 3)]:
            at = b.addInputTensor(np.uint32([start]))
            part = b.aiGraphcore.dynamicslice([x, at], [0], [2], no_overlap)
            parts.append(b.aiGraphcore.scale([part], factor))
        return [b.aiOnnx.add(parts), GRADIENT + x]

    op_tester.lossReduction = ReductionType.Sum
    op_tester.run(init_builder, lambda _: [None, np.float32(expected)], "train")


@pytest.mark.parametrize(("no_overlap", "expected"), [(0, [1, 0, 0, 1]), (1, [1, 1, 1, 1])])
def test_gradient_of_an_overwritten_window(op_tester, no_overlap, expected):
    def init_builder(b):
        ids = [*map(b.addInputTensor, [normal(4), np.uint32([1]), normal(2)])]
        return [b.aiGraphcore.dynamicupdate(ids, [0], [2], no_overlap), GRADIENT + ids[0]]

    op_tester.lossReduction = ReductionType.Sum
    op_tester.run(init_builder, lambda _: [None, np.float32(expected)], "train")


def test_shaped_dropout_broadcasts_its_mask_in_training(op_tester):
    x = uniform(1, 2, 3, 64)

    def init_builder(b):
        id = b.addInputTensor(x)
        y = b.aiGraphcore.shapeddropout([id], [1, 64], 0.25)
        b.addOutputTensor(y)
        return [y, GRADIENT + id]

    def reference(data):
        kept = data.getOutputTensor(0)[0] != 0
        assert 32 < kept.sum() < 64
        factors = np.broadcast_to(kept / np.float32(0.75), x.shape)
        return [x * factors, factors / x.size]

    op_tester.run(init_builder, reference, "train", seed=1)


@pytest.mark.parametrize("step_type", ["infer", "train"])
def test_copy_var_update_stores_its_value(op_tester, step_type):
    def init_builder(b):
        weight, x = b.addInitializedInputTensor(X), b.addInputTensor(POSITIVE)
        return [b.aiOnnx.add([b.aiGraphcore.copyvarupdate([weight, x]), x]), weight]

    op_tester.options.constantWeights = False
    stored = POSITIVE if step_type == "train" else None
    op_tester.run(init_builder, lambda _: [2 * POSITIVE, stored], step_type)


@pytest.mark.parametrize("step_type", ["infer", "train"])
def test_abort_fails_the_run_unless_its_condition_is_zero(op_tester, step_type):
    def run(*conditions):
        def init_builder(b):
            b.aiGraphcore.abort([b.addInputTensor(np.int32(one)) for one in conditions])
            return [b.aiGraphcore.scale([b.addInputTensor(X)], 2)]

        op_tester.run(init_builder, lambda _: [2 * X], step_type)

    run(0)
    for conditions in ([3], []):
        with pytest.raises(popart.popart_exception, match="(?i)abort"):
            run(*conditions)
