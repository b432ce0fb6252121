"""popart's Builder, enumerations, options and lists of ops."""

import inspect

import numpy as np
import onnx
import pytest

import plait
import popart
import popart_core
from popart_programs import floats, session_of, step


def builder_with_input(*shape, **settings):
    b = popart.Builder(**settings)
    return b, b.addInputTensor("FLOAT", shape)


def opsets_of(builder):
    model = onnx.load_from_string(builder.getModelProto())
    return {entry.domain: entry.version for entry in model.opset_import}


def test_popart_core_has_the_same_objects():
    for name in popart.__all__:
        assert getattr(popart_core, name) is getattr(popart, name)


def test_the_first_opset_touched_is_the_only_one():
    b = popart.Builder()
    assert b.aiOnnxOpset9.version == b.aiOnnx.version == 9
    with pytest.raises(RuntimeError):
        _ = b.aiOnnxOpset10
    assert opsets_of(b) == {"": 9, "ai.graphcore": 1}
    assert b.createSubgraphBuilder().aiOnnx.version == popart.defaultAiOnnxOpset == 10
    assert popart.Builder(opsets={"ai.onnx": 11, "ai.onnx.ml": 1}).aiOnnx.version == 11


def test_ids():
    b, x = builder_with_input(2)
    assert [x, b.addInputTensor(popart.TensorInfo("FLOAT", [2]))] == ["input", "input/1"]
    assert b.addInputTensor("FLOAT", [2], debugContext="mine") == "mine"
    assert b.addInitializedInputTensor(floats(2)) == "init_input"
    assert [b.aiOnnx.add([x, x], "named") for _ in range(2)] == ["Add:0", "Add:0/1"]
    with b.nameScope("outer"), b.nameScope("inner"):
        assert b.aiOnnx.split([x], 2) == ["outer/inner/Split:0", "outer/inner/Split:1"]
        assert b.getNameScope("x") == "outer/inner/x"
    siblings = [b.createSubgraphBuilder() for _ in range(2)]
    assert [body.aiOnnx.add([x, x]) for body in siblings] == ["Add:0/2", "Add:0/2"]
    assert b.aiOnnx.add([x, x]) == "Add:0/3"


def test_lists_of_ids():
    b, x = builder_with_input(2)
    w, count = b.addInitializedInputTensor(floats(2)), b.addInitializedInputTensor(np.int32([1]))
    y = b.aiOnnx.mul([x, w])
    for output in (y, y, x):
        b.addOutputTensor(output)
    assert b.getInputTensorIds() == [x, w, count]
    assert b.getOutputTensorIds() == [y, y, x]
    assert b.getValueTensorIds() == [y]
    assert b.getTrainableTensorIds() == [w]
    assert b.isInitializer(w) and not b.isInitializer(x)
    onnx.checker.check_model(b.getModelProto())


def test_a_weight_is_copied_from_any_layout():
    b, weight = popart.Builder(), floats(2, 3)
    w, expected = b.addInitializedInputTensor(weight.T), weight.T.copy()
    weight[...] = 0
    np.testing.assert_array_equal(step(session_of(b, [w]))[w], expected)


@pytest.mark.parametrize(
    ("opset", "method", "parameters"),
    [
        (10, "conv", "args dilations group kernel_shape pads strides"),
        (10, "clip", "args max min"),
        (10, "logical_if", "args num_outputs else_branch then_branch"),
        (9, "slice", "args ends starts axes"),
        (7, "maxpool", "args kernel_shape pads strides"),
        (8, "maxpool", "args num_outputs kernel_shape pads storage_order strides"),
        (10, "randomnormal", "shape dtype mean scale seed"),
        (11, "topk", "args axis largest sorted"),
    ],
)
def test_order_of_parameters(opset, method, parameters):
    ops = popart.Builder(opsets={"ai.onnx": opset}).aiOnnx
    assert list(inspect.signature(getattr(ops, method)).parameters) == [
        *parameters.split(),
        "debugContext",
    ]


def test_forms_of_attributes():
    b, x = builder_with_input(2, 3, 4, opsets={"ai.onnx": 11})
    ops, shape = b.aiOnnx, b.getTensorShape
    assert shape(ops.reducesum([x], range(2), False)) == [4]
    assert shape(ops.reducesum([x], np.array([-1]), np.int64(0))) == [2, 3]
    assert shape(ops.reducesum([x], None)) == [1, 1, 1]
    assert shape(ops.reducesum([x], [])) == [2, 3, 4]
    assert shape(ops.transpose([x], [])) == [4, 3, 2]
    assert shape(ops.constant(np.float16(1), False, "one")) == []
    assert len(ops.dropout([x], 1)) == 1
    with pytest.raises(TypeError, match="'axis' needs INT"):
        ops.softmax([x], 0.5)


def test_shapes_follow_from_the_values_of_weights_and_pass_through_calls():
    b, x = builder_with_input(2, 6)
    body = b.createSubgraphBuilder()
    formals = [body.addUntypedInputTensor(), body.addUntypedInputTensor()]
    body.addOutputTensor(body.aiOnnx.argmax([body.aiOnnx.reshape(formals)], axis=1, keepdims=0))
    [y] = b.aiGraphcore.call([x, b.addInitializedInputTensor(np.int32([3, 4]))], 1, body)
    assert (b.getTensorShape(y), b.getTensorDtypeString(y)) == ([3], "int32")


def test_bodies_capture_shadow_and_call_their_siblings():
    b, x = builder_with_input(2)
    y = b.addInputTensor("FLOAT", [2])
    less_x = b.createSubgraphBuilder()
    shadow = less_x.addInputTensorFromParentGraph(y)
    less_x.addOutputTensor(less_x.aiOnnx.sub([shadow, x]))
    twice = b.createSubgraphBuilder()
    value = twice.addUntypedInputTensor()
    value = twice.aiOnnx.sub([value, twice.aiOnnx.constant(np.float32(1))])
    for _ in range(2):
        [value] = twice.aiGraphcore.call([value], 1, less_x)
    twice.addOutputTensor(value)
    [result] = b.aiGraphcore.call([b.aiOnnx.neg([y])], 1, twice)
    onnx.checker.check_model(b.getModelProto())
    anchors = step(session_of(b, [result]), {x: np.float32([1, 2]), y: np.float32([10, 20])})
    assert shadow == y and anchors[result].tolist() == [-13, -25]


def test_a_body_keeps_the_meaning_of_its_own_opset():
    b, x = builder_with_input(2, opsets={"ai.onnx": 11})
    body = b.createSubgraphBuilder()
    body.addOutputTensor(body.aiOnnxOpset9.slice([x], [2], [1]))
    [y] = b.aiGraphcore.call([], 1, body)
    assert step(session_of(b, [y]), {x: np.float32([1, 2])})[y].tolist() == [2]


def test_a_branch_may_declare_the_outer_tensors_that_it_uses():
    b, x = builder_with_input(2)
    branches = [b.createSubgraphBuilder() for _ in range(2)]
    for branch, op in zip(branches, ("neg", "abs"), strict=True):
        branch.addOutputTensor(
            getattr(branch.aiOnnx, op)([branch.addInputTensorFromParentGraph(x)])
        )
    [y] = b.aiOnnx.logical_if([b.aiOnnx.constant(np.array(False))], 1, *branches)
    assert step(session_of(b, [y]), {x: np.float32([1, -2])})[y].tolist() == [-1, 2]


def test_attributes_change_after_the_fact():
    b, x = builder_with_input(1, 1, 5, 5)
    y = b.aiOnnx.conv([x, b.addInitializedInputTensor(floats(1, 1, 3, 3))])
    assert b.getTensorShape(y) == [1, 1, 3, 3]
    b.addNodeAttribute("auto_pad", "SAME_UPPER", {y})
    b.addNodeAttribute("strides", [], {y})
    b.addNodeAttribute("a note", 3, {y})
    assert b.getTensorShape(y) == session_of(b, [y]).getInfo(y).shape() == [1, 1, 5, 5]
    b.removeNodeAttribute("auto_pad", {y})
    assert b.getTensorShape(y) == [1, 1, 3, 3]
    assert b.getAllNodeAttributeNames({y}) == ["strides", "a note"]
    assert b.nodeHasAttribute("strides", {y}) and not b.nodeHasAttribute("auto_pad", {y})


@pytest.mark.parametrize(("kind", "value"), [("Int64", 3), ("Float", 0.5), ("String", "text")])
def test_attributes_read_back(kind, value):
    b, x = builder_with_input(2)
    outputs = set(b.aiOnnx.split([x], 2))
    for name, given, form in (
        ("one", value, ""),
        ("two", [value] * 2, "Vector"),
        ("none", [], "Vector"),
    ):
        b.addNodeAttribute(name, given, outputs)
        assert getattr(b, f"get{kind}{form}NodeAttribute")(name, outputs) == given
    with pytest.raises(popart.popart_exception, match="not of type"):
        getattr(b, f"get{kind}NodeAttribute")("two", outputs)


def test_custom_ops_and_checkpoints():
    b, x = builder_with_input(2)
    [y] = b.checkpointOutput(b.customOp("LeakyRelu", 6, "ai.onnx", [x], {"alpha": 0.5}))
    assert step(session_of(b, [y]), {x: np.float32([2, -2])})[y].tolist() == [2, -1]
    unknown = b.customOp("Mystery", 1, "com.example", [x], {}, numOutputs=2)
    with pytest.raises(popart.popart_exception, match="com.example.Mystery"):
        session_of(b, unknown)


def test_hints_are_remembered_and_change_nothing():
    b, x = builder_with_input(2)
    with b.virtualGraph(1), b.pipelineStage(2), b.executionPhase(3), b.schedulePriority(1.0):
        assert (b.getVirtualGraph(), b.getPipelineStage(), b.getExecutionPhase()) == (1, 2, 3)
        with b.recomputeOutput(popart.RecomputeType.Recompute), b.outlineAttributes({"a": "b"}):
            y = b.aiOnnx.neg([x])
    assert not (b.hasVirtualGraph() or b.hasPipelineStage() or b.hasExecutionPhase())
    assert (b.getVirtualGraph(y), b.getPipelineStage({y})) == (1, 2)
    before = b.getModelProto()
    b.virtualGraph(y, 0)
    b.setInplacePreferences(y, {"NegInplace": 1.0})
    b.setAvailableMemoryProportion(y, 0.5)
    assert b.getVirtualGraph(y) == 0 and b.getModelProto() == before


def test_a_saved_model_can_be_extended_and_is_an_ordinary_file(tmp_path):
    b, x = builder_with_input(2, opsets={"ai.onnx": 9})
    w = b.addInitializedInputTensor(np.float32([3, 4]))
    y = b.aiOnnx.mul([x, w])
    b.addOutputTensor(y)
    b.setGraphName("product")
    b.saveModelProto(tmp_path / "model.onnx")
    feeds = {x: np.float32([1, 2])}
    assert plait.Session(tmp_path / "model.onnx").run(feeds)[y].tolist() == [3, 8]
    extended = popart.Builder(str(tmp_path / "model.onnx"))
    z = extended.aiOnnx.mul([y, w])
    assert (z, extended.aiOnnx.version) == ("Mul:0/1", 9)
    assert step(session_of(extended, [z]), feeds)[z].tolist() == [9, 32]


def test_weights_in_a_side_file(tmp_path):
    b, weight = popart.Builder(), floats(300)
    ids = [b.addInitializedInputTensor(weight), b.addInitializedInputTensor(weight * 2)]
    y = b.aiOnnx.sub(ids)
    b.saveInitializersExternally(ids, tmp_path / "weights")
    assert len(b.getModelProto()) < weight.nbytes == (tmp_path / "weights").stat().st_size / 2
    np.testing.assert_array_equal(step(session_of(b, [y]))[y], -weight)

    model = onnx.load_from_string(b.getModelProto())
    model.graph.initializer[0].external_data[0].value = "../elsewhere"
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(popart.popart_exception, match="outside the model's folder"):
        popart.Builder(tmp_path / "model.onnx")


def test_tensor_info():
    infos = [
        popart.TensorInfo(kind, (2, 3)) for kind in ("FLOAT", popart.DataType.FLOAT, np.float32)
    ]
    for info in (*infos, popart.TensorInfo(floats(2, 3))):
        assert (info.shape(), info.rank(), info.dim(1), info.nelms(), info.nbytes()) == (
            [2, 3],
            2,
            3,
            6,
            24,
        )
        assert (int(info.dataType()), info.data_type(), info.data_type_lcase()) == (
            11,
            "FLOAT",
            "float32",
        )


def test_enumerations_count_from_zero():
    assert [int(popart.DataType[name]) for name in ("UINT8", "INT32", "BOOL", "UNDEFINED")] == [
        0,
        6,
        10,
        18,
    ]
    assert {popart.ReductionType.NoReduction: "hashed"}[popart.ReductionType(2)] == "hashed"
    assert [kind.name for kind in popart.AnchorReturnTypeId] == ["Final", "EveryN", "All", "Sum"]


def test_options_and_patterns_take_anything():
    options = popart.SessionOptions()
    options.engineOptions["debug.instrument"] = "true"
    options.batchSerializationSettings.factor = 2
    assert options.batchSerializationSettings.factor == 2 and not options.enablePipelining
    assert options.virtualGraphMode == popart.VirtualGraphMode.Off and options.constantWeights
    patterns = popart.Patterns(["Anything"])
    assert patterns.enablePattern("Other", True).enableRuntimeAsserts(False) is patterns
    patterns.InPlace = True
    assert patterns.Anything and patterns.Other and patterns.InPlace and not patterns.Unnamed
    popart.getLogger().setLevel("TRACE")


def test_devices():
    manager = popart.DeviceManager()
    assert manager.enumerateDevices(numIpus=1) == []
    device = manager.createIpuModelDevice({"numIPUs": 2})
    with device as entered:
        assert entered is device and device.attach()
    device.detach()
    assert (device.type, device.numIpus) == (popart.DeviceType.Cpu, 2)
    with pytest.raises(popart.popart_exception, match="needs an IPU"):
        manager.acquireAvailableDevice(1)


def test_supported_operations():
    public = popart.getSupportedOperations(False)
    assert set(public) < set(popart.getSupportedOperations(True))
    definitions = popart.getSupportedOperationsDefinition(False)
    by_name = {(op.domain, op.type, op.version): definitions[op] for op in public}
    conv = by_name["ai.onnx", "Conv", 11]
    assert [tensor.name for tensor in conv.inputs + conv.outputs] == ["X", "W", "B", "Y"]
    assert popart.DataType.FLOAT16 in conv.inputs[0].supportedTensors
    assert by_name["ai.graphcore", "Scale", 1].attributes["scale"].supportedValuesRegex == ".*"
