"""Loading files as PopART saves them, and what the ops that came with them refuse."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import plait
import torch_references as references
from onnx_files import assert_gives, floats, on_plait
from op_harness import apply


def node(op, inputs, outputs, **attributes):
    notes = {"__debug_info_id": 7, "__ipu_number": 0}
    return helper.make_node(op, inputs, outputs, domain="ai.graphcore", **attributes, **notes)


def body(nodes, inputs, output):
    """PopART lets a body leave its inputs and outputs without types."""
    untyped = helper.make_empty_tensor_value_info
    return helper.make_graph(nodes, "body", [*map(untyped, inputs)], [untyped(output)])


def popart_file(nodes, feeds, outputs, weights=None):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in (feeds | (weights or {})).items()
    ]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    stored = [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(nodes, "BuilderGraph_0", inputs, results, stored)
    opsets = [helper.make_opsetid("", 10), helper.make_opsetid("ai.graphcore", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=3)


def test_calls_and_dynamic_ops_load_run_train_and_save():
    x, w = floats(3, 4), floats(4, 4)
    callee = body(
        [
            helper.make_node("MatMul", ["row", "w"], ["MatMul:0"]),
            node("Swish", ["MatMul:0"], ["y"]),
        ],
        ["row"],
        "y",
    )
    window = {"axes": [0], "sizes": [1], "noOverlap": 1}
    nodes = [
        node("Init", [], ["Init:0"], shape=[3, 4], data_type=11, init_type=0, batch_axis=-1),
        node("DynamicSlice", ["x", "at"], ["DynamicSlice:0"], **window),
        node("Call", ["DynamicSlice:0"], ["Call:0"], callee=callee),
        node("DynamicUpdate", ["Init:0", "at", "Call:0"], ["table"], **window),
        node("L1", ["table"], ["loss"], **{"lambda": 0.5, "reduction": "Sum"}),
    ]
    feeds = {"x": x, "at": np.uint32([1])}
    model = plait.load(popart_file(nodes, feeds, ["table", "loss"], {"w": w}))

    weight = torch.tensor(w, requires_grad=True)
    table = torch.zeros(3, 4)
    table[1] = torch.nn.functional.silu(torch.tensor(x[1]) @ weight)
    loss = table.abs().sum() / 2
    loss.backward()
    expected = [table.detach().numpy(), loss.detach().numpy()]
    assert_gives(model, feeds, expected)
    assert_gives(model.to_bytes(), feeds, expected)
    assert_gives(plait.grad(model, of="loss", wrt=["w"]), feeds, [*expected, weight.grad.numpy()])


def test_packed_data_block_with_untyped_inputs_and_a_capture():
    callback = body([helper.make_node("Sum", ["a", "b", "shift"], ["sum"])], ["a", "b"], "sum")
    feeds = {"x": floats(5, 2), "z": floats(5, 2, seed=1), "shift": floats(2)}
    feeds |= {"offsets": np.uint32([0, 2]), "lengths": np.uint32([2, 3])}
    layout = ["offsets", "lengths"]
    settings = {"maxSequenceLengths": [3, 3], "resultSize": 5, "callbackBatchSize": 1}
    inputs = ["x", *layout, "z", *layout, *layout]
    block = node("PackedDataBlock", inputs, ["y"], callback=callback, **settings)
    expected = feeds["x"] + feeds["z"] + feeds["shift"]
    assert_gives(popart_file([block], feeds, ["y"]), feeds, [expected])


@pytest.mark.parametrize("inputs", [["x", "w", "x", "w"], ["x", "w", "", "x", "w", ""]])
def test_multi_conv_with_and_without_places_for_biases(inputs):
    feeds = {"x": floats(1, 2, 5, 5), "w": floats(3, 2, 2, 2)}
    both = node("MultiConv", inputs, ["y", "z"], numConvs=2, strides=[1, 1, 2, 2])
    expected = [references.on_arrays(torch.conv2d, stride=n)(*feeds.values()) for n in (1, 2)]
    assert_gives(popart_file([both], feeds, ["y", "z"]), feeds, expected)


def test_ctc_with_its_second_output():
    feeds = {"x": floats(4, 1, 3), "targets": np.uint32([[1, 2]])}
    feeds |= {"steps": np.uint32([4]), "labels": np.uint32([2])}
    ctc = node("Ctc", list(feeds), ["Ctc:0", "Ctc:1"], reduction="Mean", blank=0, outDataType=0)
    expected = references.on_arrays(references.ctc_loss)(*feeds.values())
    assert_gives(popart_file([ctc], feeds, ["Ctc:0"]), feeds, [expected])


def test_abort_runs_although_it_has_no_outputs():
    feeds = {"x": floats(2), "stop": np.int32([0])}
    model = popart_file([node("Abort", ["stop"], []), node("Nop", ["x"], ["y"])], feeds, ["y"])
    np.testing.assert_array_equal(on_plait(model, feeds)[0], feeds["x"])
    with pytest.raises(plait.Error, match="aborted the run"):
        on_plait(model, feeds | {"stop": np.int32([2])})
    session = plait.Session(popart_file([node("Abort", [], [])], feeds, ["x"]))
    with pytest.raises(plait.Error, match="aborted the run"):
        session.run(feeds)


@pytest.mark.parametrize(("op", "share"), [("ai.graphcore.ReduceMax", 1), ("ReduceMax", 0.5)])
def test_only_the_graphcore_op_gives_each_tie_the_whole_gradient(op, share):
    b = plait.Builder()
    b.output("y", b.op(op, [b.input("x", "float32", [3])], keepdims=False))
    _, gradient = on_plait(plait.grad(b.build(), of="y", wrt=["x"]), {"x": np.float32([2, 1, 2])})
    assert gradient.tolist() == [share, 0, share]


def test_a_narrow_beam_keeps_only_the_best_prefix_of_each_step():
    # The paths that spell "1" add up to 0.64, but it never leads after the first step.
    x = np.log(np.float32([[[0.6, 0.4]], [[0.6, 0.4]]]))
    for width, best in [(1, 0.36), (2, 0.64)]:
        score = apply("CTCBeamSearch", x, np.int32([2]), beam_width=width)
        np.testing.assert_allclose(np.exp(score), [[best]], rtol=1e-6)


def test_a_target_that_does_not_fit_has_an_infinite_loss():
    loss = apply("CTCLoss", floats(2, 1, 3), np.int32([[1, 1]]), *np.int32([[2], [2]]))
    assert loss == np.inf


SCORES = floats(4, 1, 3)
ONE = np.int32([1])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("CTCLoss", [SCORES, np.int32([[3]]), ONE, ONE], {}, "target 3 is not one of the 3"),
        ("CTCLoss", [SCORES, np.int32([[1]]), ONE * 5, ONE], {}, "from 0 to 4, got 5"),
        ("CTCLoss", [SCORES, np.int32([[1]]), ONE, ONE * 2], {}, "from 0 to 1, got 2"),
        ("CTCBeamSearch", [SCORES, ONE], {"blank": 3}, "blank 3 is not one of the 3"),
        ("CTCBeamSearch", [SCORES, -ONE], {}, "from 0 to 4, got -1"),
        ("CTCBeamSearch", [SCORES, ONE], {"top_paths": 101}, "top_paths"),
        ("NLLLoss", [SCORES, np.int32([0, 0, 0, 0])], {}, r"labels need shape \[4, 1\]"),
        ("Bucketize", [SCORES, SCORES], {}, "need to be a vector"),
        ("ScatterReduce", [SCORES, np.int32([0, 1])], {"size": 2}, "lie along its axis 2"),
        ("ScatterReduce", [SCORES, np.int32([0, 1, 2])], {"size": 2}, "out of range"),
        ("ai.graphcore.SequenceSlice", [SCORES, SCORES, ONE * 4, ONE * 0, ONE], {}, "out of range"),
        ("ai.graphcore.ReduceMedian", [SCORES[:0]], {}, "has no median"),
        ("ai.graphcore.Reverse", [SCORES], {"dimensions": [1, 1]}, "appears multiple times"),
        ("ai.graphcore.Init", [], {"shape": [1], "data_type": 18}, "not a type of numbers"),
        ("ai.graphcore.LSTM", [SCORES, floats(4, 3, 2)], {}, r"weights needs shape \[4, 5, 2\]"),
        ("ai.graphcore.MultiConv", [SCORES] * 2, {"numConvs": 1, "pads": [1]}, "too short"),
    ],
)
def test_refusals_name_the_cause(op, inputs, attributes, cause):
    with pytest.raises(plait.Error, match=cause):
        apply(op, *inputs, **attributes)
