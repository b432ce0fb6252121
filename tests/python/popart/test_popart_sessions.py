"""popart's sessions: anchors, batches, weights and gradients."""

import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import popart
from onnx_files import parse
from popart_programs import GRADIENT, floats, host_weight, linear_model, session_of, step, total

A_AND_R = {
    "enableGradientAccumulation": True,
    "accumulationFactor": 3,
    "enableReplicatedGraphs": True,
    "replicatedGraphCount": 2,
}


@pytest.mark.parametrize(
    ("kind", "select"),
    [
        (("ALL",), lambda x: x),
        (("EveryN", 2), lambda x: x[1::2]),
        (("EveryN", 4), lambda x: x[3]),
        (("Final",), lambda x: x[-1, -1]),
        (("sum",), lambda x: x.sum((0, 1))),
    ],
)
def test_anchors_have_batches_then_micro_batches_then_replicas(kind, select):
    b, x, _, loss = linear_model(floats(5))
    session = session_of(b, {x: popart.AnchorReturnType(*kind)}, loss, batches=4, **A_AND_R)
    assert (session.accumulationFactor, session.replicationFactor) == (3, 2)
    for _ in range(2):
        data = floats(4, 3, 2, 5)
        assert_allclose(step(session, {x: data.ravel()})[x], select(data), rtol=1e-6, strict=True)


def test_factors_count_only_when_they_are_enabled():
    b, x, _, loss = linear_model(floats(5))
    session = session_of(b, [x, loss], loss, accumulationFactor=3, replicatedGraphCount=2)
    assert {id: a.shape for id, a in session.initAnchorArrays().items()} == {x: (5,), loss: ()}


def test_data_flow():
    flow = popart.DataFlow(6, ["a", "b"], popart.AnchorReturnType("EveryN", 3))
    assert (flow.anchors(), flow.nAnchors(), flow.batchesPerStep()) == (["a", "b"], 2, 6)
    assert (flow.art("a").id(), flow.art("a").rp()) == (popart.AnchorReturnTypeId.EveryN, 3)
    assert flow.isAnchored("b") and not flow.isAnchored("c")
    with pytest.raises(popart.popart_exception, match="factor of the batches"):
        popart.DataFlow(4, ["a"], flow.art("a"))


@pytest.mark.parametrize(("reduction", "share"), [("Sum", 1), ("Mean", 1 / 6)])
def test_one_update_for_all_micro_batches_and_replicas(reduction, share):
    weight, data = floats(5), floats(2, 3, 2, 5)
    b, x, w, loss = linear_model(weight)
    accumulator = popart.reservedAccumPrefix() + w
    session = session_of(
        b,
        [w, accumulator],
        loss,
        batches=2,
        accumulationAndReplicationReductionType=popart.ReductionType[reduction],
        **A_AND_R,
    )
    anchors = step(session, {x: data})
    assert_allclose(anchors[accumulator][:, -1, 0], data.sum((1, 2)), rtol=1e-6)
    assert_allclose(
        anchors[w][:, -1, 0], weight - 0.5 * share * data.sum((1, 2)).cumsum(0), atol=1e-6
    )


@pytest.mark.parametrize("fast", [False, True])
def test_a_classifier_learns(fast):
    points = np.random.default_rng(0).normal(size=(64, 2)).astype(np.float32)
    b = popart.Builder()
    x, labels = b.addInputTensor("FLOAT", [64, 2]), b.addInputTensor("INT32", [64])
    scores = b.aiOnnx.matmul([x, b.addInitializedInputTensor(np.zeros((2, 2), np.float32))])
    loss = b.aiGraphcore.nllloss([b.aiOnnx.softmax([scores]), labels])
    session = session_of(b, [loss], loss, popart.Adam({}), enableFastKernels=fast)
    losses = [step(session, {x: points, labels: points.argmax(1)})[loss] for _ in range(40)]
    assert losses[0] == pytest.approx(np.log(2)) and losses[-1] < 0.15


def test_anchored_gradients_carry_the_loss_scaling_and_updates_do_not():
    weight, data = floats(3), floats(3)
    b, x, w, loss = linear_model(weight)
    updated = popart.reservedUpdatedVarPrefix() + w
    optimizer = popart.ConstSGD(0.5, loss_scaling=8)
    anchors = step(
        session_of(b, [GRADIENT + loss, GRADIENT + x, w, updated], loss, optimizer), {x: data}
    )
    assert anchors[GRADIENT + loss] == 8
    assert_array_equal(anchors[GRADIENT + x], 8 * weight)
    assert_array_equal(anchors[w], weight - 0.5 * data)
    assert_array_equal(anchors[updated], anchors[w])


def test_only_tensors_with_a_path_to_the_loss_have_gradients_or_decay():
    b = popart.Builder()
    used, detached, rounded, idle = (
        b.addInitializedInputTensor(np.float32([1.5])) for _ in range(4)
    )
    constant = b.aiOnnx.constant(np.float32([2]))
    through_integers = b.aiOnnx.cast([b.aiOnnx.cast([rounded], "INT32")], "FLOAT")
    terms = [b.aiOnnx.mul([used, constant]), b.aiGraphcore.detach([detached]), through_integers]
    loss = total(b, b.aiOnnx.sum(terms))
    others = [detached, rounded, idle]
    session = session_of(b, [used, *others, GRADIENT + constant], loss, popart.ConstSGD(0.5, 1))
    assert [array.item() for array in step(session).values()] == [-0.25, 1.5, 1.5, 1.5, 1.5]
    for id in others:
        with pytest.raises(popart.popart_exception, match="not in Ir Tensors"):
            session_of(b, [GRADIENT + id], loss)


def test_the_host_and_the_device_each_have_weights(tmp_path):
    b, x, w, loss = linear_model(np.float32([1, 2]))
    session, feeds = session_of(b, [loss], loss), {x: np.float32([2, 2])}
    assert [step(session, feeds)[loss] for _ in range(2)] == [6, 2]
    assert host_weight(session, w).tolist() == [1, 2]
    session.weightsToHost()
    assert host_weight(session, w).tolist() == [-1, 0]
    session.writeWeights(popart.PyWeightsIO({w: np.float32([5, 5])}))
    assert step(session, feeds)[loss] == -2
    session.resetHostWeights(b.getModelProto())
    session.weightsFromHost()
    assert step(session, feeds)[loss] == 6

    session.modelToHost(tmp_path / "trained.onnx")
    [stored] = onnx.load(tmp_path / "trained.onnx").graph.initializer
    assert list(stored.float_data) == [0, 1] and not stored.raw_data
    assert step(session_of(str(tmp_path / "trained.onnx"), [loss]), feeds)[loss] == 2


@pytest.mark.parametrize(("constant", "expected"), [(True, 3), (False, 10)])
def test_weights_are_constants_in_inference_by_default(constant, expected):
    b, x, w, y = linear_model(np.float32([1, 2]))
    session = session_of(b, [y], constantWeights=constant)
    session.writeWeights(popart.PyWeightsIO({w: np.float32([5, 5])}))
    session.weightsFromHost()
    assert step(session, {x: np.float32([1, 1])})[y] == expected


def test_step_io_keeps_references_and_takes_scalars_and_int64():
    b = popart.Builder()
    x, n = b.addInputTensor("INT32", [2]), b.addInputTensor("INT32", [])
    b.addInputTensor("FLOAT", [3], "unused, and so not fed")
    y = b.aiOnnx.mul([x, n])
    session, data = session_of(b, [y]), np.int64([1, 2])
    anchors = session.initAnchorArrays()
    stepio = popart.PyStepIO({x: data, n: np.int32(3)}, anchors)
    data += 10
    session.run(stepio)
    assert anchors[y].tolist() == [33, 36]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": floats(4)[::2]}, "c-contiguous"),
        ({"x": floats(3)}, "number of elements"),
        ({"x": np.zeros(2)}, "is float32, but its array is float64"),
        ({}, "No input tensor 'x'"),
    ],
)
def test_bad_feeds(feeds, message):
    b, _, _, y = linear_model(floats(2))
    with pytest.raises(popart.popart_exception, match=message):
        step(session_of(b, [y]), feeds)


def test_callbacks_are_called_for_each_micro_batch():
    b, x, _, y = linear_model(np.float32([1, 2]))
    buffer, result, events = np.zeros(2, np.float32), np.zeros((), np.float32), []

    def supply(id, prefetch):
        buffer[...] += 1
        return buffer

    stepio = popart.PyStepIOCallback(
        supply, events.append, lambda id: result, lambda id: events.append((id, result.item()))
    )
    session_of(b, [y], batches=2).run(stepio)
    assert events == [x, (y, 3), x, (y, 6)]


def test_a_model_of_another_producer_with_open_shapes():
    model = parse(
        """g (float[N, 2] x) => (float[N] y) <int64[1] axes = {1}> {
             p = Softmax(x)
             y = ReduceMax <keepdims = 0> (p, axes)
           }"""
    ).SerializeToString()
    flow, device = popart.DataFlow(1, ["y"]), popart.DeviceManager().createCpuDevice()
    with pytest.raises(popart.popart_exception, match="InputShapeInfo"):
        popart.InferenceSession(model, flow, device)
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo("FLOAT", [3, 2]))
    session = popart.InferenceSession(
        fnModel=model, dataFlow=flow, deviceInfo=device, inputShapeInfo=shapes
    )
    assert session.getInfo("p") == popart.TensorInfo("FLOAT", [3, 2]) and session.dataFlow is flow
    session.prepareDevice()
    assert step(session, {"x": np.ones((3, 2), np.float32)})["y"].tolist() == [0.5] * 3


@pytest.mark.parametrize("source", [b"\xff\xff\xff", b"", "no such file.onnx"])
def test_what_is_no_model_is_refused(source):
    with pytest.raises(popart.popart_exception, match="Failed to load"):
        session_of(source, [])


def test_a_fault_in_the_data_is_a_runtime_error_and_the_session_goes_on():
    b = popart.Builder()
    index = b.addInputTensor("UINT32", [])
    y = b.aiOnnx.gather([b.addInitializedInputTensor(np.float32([5, 6])), index])
    session = session_of(b, [y])
    with pytest.raises(popart.popart_runtime_error, match="out of range"):
        step(session, {index: np.uint32(2)})
    assert step(session, {index: np.uint32(1)})[y] == 6


def test_big_endian_arrays_are_read():
    b, x, _, loss = linear_model(np.array([1, 2], ">f4"))
    scaled = b.aiOnnx.mul([loss, b.aiOnnx.constant(np.array(2, ">f4"))])
    assert step(session_of(b, [scaled]), {x: np.array([3, 4], ">f4")})[scaled] == 22


def test_a_model_and_its_weights_may_be_links_as_in_a_hugging_face_cache(tmp_path):
    b, x, _, loss = linear_model(np.float32([1, 2]))
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    model = onnx.load_from_string(b.getModelProto())
    onnx.save(model, snapshot / "model", save_as_external_data=True, location="w", size_threshold=0)
    for name in ("model", "w"):
        (snapshot / name).symlink_to((snapshot / name).rename(blobs / f"hash of {name}"))
    assert step(session_of(snapshot / "model", [loss]), {x: np.float32([3, 4])})[loss] == 11


def test_saving_replaces_a_link_and_keeps_the_permissions(tmp_path):
    b, *_ = linear_model(floats(2))
    file, link = tmp_path / "file", tmp_path / "naïve link"
    file.touch(0o600)
    link.symlink_to(file)
    b.saveModelProto(os.fsencode(link))
    assert (link.read_bytes(), link.stat().st_mode & 0o777) == (b.getModelProto(), 0o600)
    assert sorted(tmp_path.iterdir()) == [file, link] and file.read_bytes() == b""


def test_saving_to_an_open_file_writes_to_it(tmp_path):
    b, *_ = linear_model(floats(2))
    with (tmp_path / "file").open("w+b") as file:
        b.saveModelProto(f"/dev/fd/{file.fileno()}")
        assert file.read() == b.getModelProto()
