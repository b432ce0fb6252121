"""Where PopART's ONNX ops depart from the standard. The table of all ops has the INT32 indices,
the flattened Softmax, the gradients of recurrent layers and OneHot, and the zero gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import plait
import popart
from popart_programs import GRADIENT, floats, session_of, step, total

OPSET_11 = {"ai.onnx": 11}


@pytest.fixture(params=["infer", "train"])
def check(request, op_tester):
    """check(build, arrays, reference) for a graph of float inputs, whose loss is its sum."""

    def run(build, arrays, reference, gradients=None, opsets=None):
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        y = reference(*tensors)
        if gradients is None:
            gradients = torch.autograd.grad(y.sum(), tensors)
        trains = request.param == "train"

        def init_builder(b):
            ids = [b.addInputTensor(array) for array in arrays]
            return [build(b, *ids), *(GRADIENT + id for id in ids if trains)]

        op_tester.lossReduction = popart.ReductionType.Sum
        op_tester.run(init_builder, lambda _: [y, *gradients], request.param, opsets)

    return run


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("source", ["constant", "weight"])
def test_integers_of_any_type_configure_ops(check, dtype, source):
    def build(b, x):
        def given(*values):
            add = b.aiOnnx.constant if source == "constant" else b.addInitializedInputTensor
            return add(np.array(values, dtype))

        ops = b.aiOnnx
        y = ops.tile([ops.reshape([x, given(3, 2)]), given(1, 2)])
        y = ops.slice([y, given(1), given(4), given(1)])
        y = ops.pad([ops.gather([y, b.addInputTensor(np.array([2, 0], dtype))]), given(0, 1, 0, 0)])
        y = ops.cumsum([ops.expand([y, given(2, 1, 1)]), given(2)])
        return ops.topk([y, given(2)])[0]

    def reference(x):
        y = F.pad(x.reshape(3, 2).repeat(1, 2)[[2, 0], 1:], (1, 0))
        return y.expand(2, 2, 4).cumsum(2).topk(2).values

    check(build, [floats(6)], reference, opsets=OPSET_11)


def test_shapes_may_be_computed_from_shapes_and_weights(check):
    def build(b, x):
        ops = b.aiOnnx
        last = ops.gather([ops.shape([x]), ops.constant(np.int32([1]))])
        half = ops.div([last, b.addInitializedInputTensor(np.int32([2]))])
        y = ops.slice([x, ops.constant(np.int64([0])), half, ops.constant(np.int64([1]))])
        return ops.reshape([y, ops.concat([half, ops.constant(np.int64([-1]))], 0)])

    check(build, [floats(3, 4)], lambda x: x[:, :2].reshape(2, 3))


def test_a_vector_of_one_element_serves_as_a_scalar(check):
    def build(b, x):
        one, two, five = (b.aiOnnx.constant(np.float32([value])) for value in (1, 2, 5))
        y = b.aiOnnx.mul([x, b.aiOnnx.range([one, five, two])])
        y = b.aiOnnx.clip([y, "", two])
        return b.aiOnnx.pad([y, b.aiOnnx.constant(np.int64([1, 0])), five])

    def reference(x):
        return F.pad((x * torch.tensor([1, 3])).clamp(max=2), (1, 0), value=5)

    check(build, [np.float32([0.5, 0.9])], reference, opsets=OPSET_11)


def test_integer_arithmetic_at_opset_6(op_tester):
    def init_builder(b):
        x = b.addInputTensor(np.int32([7, -7]))
        two = b.aiOnnx.constant(np.int32([2, 2]))
        methods = (b.aiOnnx.div, b.aiOnnx.pow, b.aiOnnx.max, b.aiOnnx.mean)
        return [*(method([x, two]) for method in methods), b.aiOnnx.clip([x], max=3e38, min=0)]

    op_tester.run(
        init_builder,
        lambda _: np.int32([[3, -3], [49, 49], [7, 2], [4, -2], [7, 0]]),
        opsets={"ai.onnx": 6},
    )


@pytest.mark.parametrize("order", [1, -1])
def test_float16_times_a_float32_scalar(op_tester, order):
    # The factor is beyond the range of float16.
    x, factor = np.float16([0.001, 0.002]), np.float32(1e5)

    def init_builder(b):
        return [b.aiOnnx.mul([b.addInputTensor(x), b.addInputTensor(factor)][::order])]

    op_tester.run(init_builder, lambda _: [(x.astype(np.float32) * factor).astype(np.float16)])


def test_float16_is_rounded_once(check):
    arrays = [floats(*shape).astype(np.float16) for shape in ((3, 40), (40, 2), (2,))]
    check(
        lambda b, *ids: b.aiOnnx.gemm(ids, alpha=0.25, beta=3),
        arrays,
        lambda a, b, c: (0.25 * a.float() @ b.float() + 3 * c.float()).half(),
    )


@pytest.mark.parametrize("step_type", ["infer", "train"])
@pytest.mark.parametrize("spatial", [0, 1])
def test_batch_norm_with_five_outputs(op_tester, step_type, spatial):
    x = floats(4, 2, 3)
    shape, axes = ((2,), (0, 2)) if spatial else ((2, 3), 0)
    scale, bias, *stored = (floats(*shape) for _ in range(4))
    of_batch = [x.mean(axes), x.var(axes)]
    running = [0.75 * old + 0.25 * new for old, new in zip(stored, of_batch, strict=True)]

    def init_builder(b):
        weights = [b.addInitializedInputTensor(array) for array in (scale, bias, *stored)]
        inputs = [b.addInputTensor(x), *weights]
        return b.aiOnnx.batchnormalization(inputs, 5, momentum=0.75, spatial=spatial) + weights[2:]

    def reference(_):
        mean, variance, factor, shift = (a.reshape(2, -1) for a in (*of_batch, scale, bias))
        y = (x - mean) / np.sqrt(variance + 1e-5) * factor + shift
        return [y, *running, *of_batch, *(running if step_type == "train" else stored)]

    op_tester.atol = 1e-6  # y is a difference of numbers near 1
    op_tester.run(init_builder, reference, step_type, {"ai.onnx": 8})


def test_batch_norm_with_one_output(op_tester):
    arrays = [floats(4, 2, 3), *(floats(2) for _ in range(4))]
    x, scale, bias, mean, variance = map(torch.tensor, arrays)
    op_tester.atol = 1e-6
    op_tester.run(
        lambda b: b.aiOnnx.batchnormalization([b.addInputTensor(array) for array in arrays], 1),
        lambda _: [F.batch_norm(x, mean, variance, scale, bias)],
    )


@pytest.mark.parametrize(("outputs", "step_type"), [(1, "infer"), (5, "infer"), (5, "train")])
@pytest.mark.parametrize("shape", [(0, 0, 0, 0), (0, 2, 3), (2, 2, 0)])
def test_batch_norm_of_nothing(op_tester, shape, outputs, step_type):
    x, parameter = floats(*shape), floats(shape[1])

    def init_builder(b):
        ids = [b.addInputTensor(x), *(b.addInitializedInputTensor(parameter) for _ in range(4))]
        y = b.aiOnnx.batchnormalization(ids, outputs)[0]
        return [y, *ids[1:], *([GRADIENT + ids[0]] if step_type == "train" else [])]

    op_tester.run(init_builder, lambda _: [x, *[parameter] * 4, x], step_type)


def dropout_model():
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [4000])
    y, mask = b.aiOnnx.dropout([x], 2, ratio=0.25)
    return b, x, y, mask


def test_dropout_is_the_identity_in_inference():
    b, x, y, mask = dropout_model()
    anchors = step(session_of(b, [x, y, mask]), {x: floats(4000)})
    assert_array_equal(anchors[y], anchors[x])
    assert anchors[mask].dtype == bool and anchors[mask].all()


def test_dropout_has_a_fresh_mask_that_its_gradient_shares():
    b, x, y, mask = dropout_model()
    session = session_of(b, [y, mask, GRADIENT + x], total(b, y), batches=2)
    session.setRandomSeed(1)
    data = floats(2, 4000)
    anchors = step(session, {x: data})
    assert_allclose(anchors[y], data * anchors[mask] / 0.75, rtol=1e-6)
    assert_allclose(anchors[GRADIENT + x], anchors[mask] / 0.75, rtol=1e-6)
    assert_allclose(anchors[mask].mean(), 0.75, atol=0.02)
    assert_allclose(anchors[mask].all(0).mean(), 0.75**2, atol=0.03)

    seed = session.getRandomSeed()
    following = step(session, {x: data})[mask]
    assert (following != anchors[mask]).any()
    for given, expected in ((seed, following), (1, anchors[mask])):
        session.setRandomSeed(given)
        assert_array_equal(step(session, {x: data})[mask], expected)


def loop_over(b, trips, first, make_outputs):
    """make_outputs(body, carried) gives the condition or None, the next value, and one to stack."""
    body = b.createSubgraphBuilder()
    body.addInputTensor("INT32", [])
    still = body.addInputTensor("BOOL", [])
    condition, *results = make_outputs(body, body.addUntypedInputTensor())
    for output in (condition or still, *results):
        body.addOutputTensor(output)
    constants = [b.aiOnnx.constant(np.uint32([trips])), b.aiOnnx.constant(np.array(True))]
    return b.aiOnnx.loop([*constants, first], 2, body)


def test_each_iteration_of_a_loop_has_its_own_mask():
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [200])
    y, masks = loop_over(b, 2, x, lambda body, value: [None, *body.aiOnnx.dropout([value], 2)])
    anchors = step(session_of(b, [masks, GRADIENT + x], total(b, y)), {x: floats(200)})
    assert (anchors[masks][0] != anchors[masks][1]).any()
    assert_array_equal(anchors[GRADIENT + x], 4 * anchors[masks].all(0))


def test_a_loop_that_ends_early_stacks_zeros(op_tester):
    def double_while_small(body, value):
        doubled = body.aiOnnx.add([value, value])
        return body.aiOnnx.less([doubled, body.aiOnnx.constant(np.float32(4))]), doubled, doubled

    op_tester.run(
        lambda b: loop_over(b, 4, b.addInputTensor(np.float32(1)), double_while_small),
        lambda _: [np.float32(4), np.float32([2, 4, 0, 0])],
    )


def test_distributions():
    b = popart.Builder()
    normal = b.aiOnnx.randomnormal([20000], mean=3, scale=2)
    uniform = b.aiOnnx.randomuniformlike([normal], low=-1, high=5)
    classes = b.aiOnnx.multinomial(
        [b.aiOnnx.constant(np.log(np.float32([[1, 3]])))], sample_size=20000
    )
    session = session_of(b, [normal, uniform, classes])
    session.setRandomSeed(0)
    anchors = step(session)
    assert_allclose([anchors[normal].mean(), anchors[normal].std()], [3, 2], atol=0.05)
    assert_allclose(np.quantile(anchors[uniform], [0, 0.25, 0.5, 1]), [-1, 0.5, 2, 5], atol=0.07)
    assert abs(np.corrcoef(anchors[normal], anchors[uniform])[0, 1]) < 0.03
    assert_allclose(anchors[classes].mean(), 0.75, atol=0.015)


@pytest.mark.parametrize(
    ("auto_pad", "kept"), [("NOTSET", slice(0, 6)), ("SAME_UPPER", slice(1, 7))]
)
def test_conv_transpose_crops_the_other_end(check, auto_pad, kept):
    def build(b, x, w):
        y = b.aiOnnx.convtranspose([x, w], strides=[2], output_shape=[6])
        b.addNodeAttribute("auto_pad", auto_pad, {y})
        return y

    check(
        build,
        [floats(1, 2, 3), floats(2, 1, 3)],
        lambda x, w: F.conv_transpose1d(x, w, stride=2)[..., kept],
    )


@pytest.mark.parametrize("scales", [(1.2, 0.5), (2.5, 0.75), (1.04, 3)])
@pytest.mark.parametrize("opset", [10, 11])
def test_resize_like_pytorch(check, opset, scales):
    def build(b, x):
        factors = b.aiOnnx.constant(np.float32([1, 1, *scales]))
        if opset == 10:
            return b.aiOnnx.resize([x, factors])
        empty = b.aiOnnx.constant(np.float32([]))
        return b.aiOnnx.resize(
            [x, empty, factors, b.aiOnnx.constant(np.int64([]))], nearest_mode="pytorch"
        )

    check(
        build,
        [floats(1, 2, 10, 6)],
        lambda x: F.interpolate(x, scale_factor=scales),
        opsets={"ai.onnx": opset},
    )


@pytest.mark.parametrize(
    ("scale", "positions"),
    [(0.625, [0, 2]), (1.125, np.arange(4) * 3 / 3.5), (1.75, np.arange(7) / 2)],
)
def test_align_corners_uses_the_fractional_size(check, scale, positions):
    def build(b, x):
        inputs = [x, "", b.aiOnnx.constant(np.float32([1, scale]))]
        return b.aiOnnx.resize(inputs, "align_corners", mode="linear")

    weights = np.float32([np.interp(positions, range(4), row) for row in np.eye(4)])
    check(build, [floats(2, 4)], lambda x: x @ torch.tensor(weights), opsets=OPSET_11)


def test_resize_takes_float16_scales(check):
    check(
        lambda b, x: b.aiOnnx.resize([x, b.aiOnnx.constant(np.float16([1, 1, 2]))]),
        [floats(1, 2, 3).astype(np.float16)],
        lambda x: x.repeat_interleave(2, 2),
    )


@pytest.mark.parametrize(("method", "sign"), [("max", 1), ("min", -1)])
def test_each_tied_element_gets_the_whole_gradient(check, method, sign):
    a, b = sign * np.float32([[1, 2, 3], [1, 3, 0]])
    check(
        lambda builder, *ids: getattr(builder.aiOnnx, method)(ids),
        [a, b],
        getattr(torch, method),
        gradients=np.float32([[1, 0, 1], [1, 1, 0]]),
    )
    check(
        lambda builder, x: getattr(builder.aiOnnx, f"reduce{method}")([x], keepdims=0),
        [sign * np.float32([3, 1, 3])],
        getattr(torch, method),
        gradients=np.float32([[1, 0, 1]]),
    )


def test_clip_passes_no_gradient_at_a_bound(check):
    check(
        lambda b, x: b.aiOnnx.clip([x], 3, 1),
        [np.float32([0, 1, 2, 3, 4])],
        lambda x: x.clamp(1, 3),
        gradients=np.float32([[0, 0, 1, 0, 0]]),
    )


def test_departures_do_not_change_what_the_file_means_to_plait():
    b = popart.Builder()
    x = b.addInputTensor("FLOAT", [2])
    outputs = [b.aiOnnx.reducemax([x]), b.aiOnnx.argmax([x])]
    for output in outputs:
        b.addOutputTensor(output)
    model = plait.grad(b.getModelProto(), of=outputs[0], wrt=[x])
    results = plait.Session(model).run({x: np.float32([1, 1])})
    assert results[outputs[1]].dtype == np.int64 and results[GRADIENT + x].tolist() == [0.5, 0.5]


def test_strided_channel_grouping(check, op_tester):
    def reference(x, scale, bias):
        order = [0, 2, 1, 3]
        return F.group_norm(x[:, order], 2, scale[order], bias[order])[:, order]

    op_tester.options.groupNormStridedChannelGrouping = True
    op_tester.atol = 1e-5  # gradients that sum to zero, scaled by an inverse deviation near 5
    check(
        lambda b, *ids: b.aiGraphcore.groupnormalization(ids, 2)[0],
        [floats(2, 4, 3), floats(4), floats(4)],
        reference,
    )


def scan(b, ids, count, step, **attributes):
    """step(body, *formals) gives the body's outputs."""
    body = b.createSubgraphBuilder()
    results = step(body, *(body.addUntypedInputTensor() for _ in ids))
    for result in results:
        body.addOutputTensor(result)
    return b.aiOnnx.scan(ids, len(results), body, count, **attributes)


def test_scan_zips(check):
    def build(b, x, y):
        return scan(b, [x, y], 2, lambda body, *pair: [body.aiOnnx.concat(pair, 0)])[0]

    check(build, np.float32([[0, 2], [1, 3]]), lambda x, y: torch.stack([x, y], 1).flatten())


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_keeps_the_scanned_axis_and_joins_along_it(check, axis, backwards):
    def twice(body, part):
        return [body.aiOnnx.concat([part, body.aiOnnx.mul([part, part])], axis)]

    def build(b, x):
        axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
        return scan(b, [x], 1, twice, scan_output_directions=[backwards], **axes)[0]

    def reference(x):
        parts = [torch.cat([part, part * part], axis) for part in x.split(1, axis)]
        return torch.cat(parts[:: 1 - 2 * backwards], axis)

    check(build, [floats(2, 3, 4)], reference, opsets=OPSET_11)


@pytest.mark.parametrize("state_shape", [(1, 2), (2,)])
def test_scan_carries_a_state_with_or_without_the_axis(check, state_shape):
    def build(b, first, rows):
        return scan(b, [first, rows], 1, lambda body, *pair: [body.aiOnnx.add(pair)] * 2)[1]

    arrays = [np.ones(state_shape, np.float32), np.float32([[1, 2], [3, 4], [5, 6]])]
    check(build, arrays, lambda first, rows: first + rows.cumsum(0))
